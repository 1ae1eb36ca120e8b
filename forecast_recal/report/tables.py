"""An evaluation as rows of text, for the terminal and the report."""

from collections.abc import Mapping
from itertools import product

import numpy as np
import xarray as xr

from forecast_recal.report.text import label_text, lead_names, with_units
from forecast_recal.verification.evaluation import FORECAST, INTERVAL_SCORE, INTERVAL_SKILL, overall
from forecast_recal.verification.events import THRESHOLD
from forecast_recal.verification.grouping import skill_of


def rows(evaluation: xr.Dataset, lead: str | None) -> list[list[str]]:
    """A header, then one row for each group and forecast. `lead` names the lead coordinate."""
    interval = f"{evaluation.attrs['interval']:.0%}"
    columns = {
        "count": ("cases", ",d"),
        "crps": ("CRPS", ""),
        "skill": ("skill", ".1%"),
        INTERVAL_SCORE: ("WIS", ""),
        INTERVAL_SKILL: ("WIS skill", ".1%"),
        "energy_score": ("energy", ""),
        "energy_skill": ("energy skill", ".1%"),
        "bias": ("bias", ""),
        "rmse": ("RMSE", ""),
        "spread_error_ratio": ("spread/RMSE", ".2f"),
        "coverage": (f"in {interval}", ".1%"),
        "width": (f"{interval} width", ""),
    }
    if evaluation.sizes[FORECAST] == 1:
        columns = {name: column for name, column in columns.items() if not name.endswith("skill")}
    by_group = [name for name, values in evaluation.items() if values.ndim == evaluation["crps"].ndim]
    columns = {name: column for name, column in columns.items() if name in by_group}
    if lead is not None and not evaluation[lead].ndim:
        evaluation = evaluation.expand_dims(lead)
    template = evaluation["crps"].transpose(..., FORECAST)
    lead_dim = None if lead is None else evaluation[lead].dims[0]
    labels = {str(dim): list(map(label_text, template[dim].values)) for dim in template.dims}
    if lead is not None:
        labels[str(lead_dim)] = lead_names(evaluation[lead])
    usual = usual_format(template.values)
    cells = {}
    for name, (title, spec) in columns.items():
        values = evaluation[name].broadcast_like(template).transpose(*template.dims)
        cells[title] = _formatted(values, spec or usual)
    titles = ["lead" if dim == lead_dim else dim for dim in labels]
    return _table(titles, list(labels.values()), cells)


def usual_format(scores: np.ndarray) -> str:
    """As many decimals as give the typical score four digits."""
    sizes = np.abs(scores[np.isfinite(scores) & (scores != 0)])
    magnitude = int(np.floor(np.log10(np.median(sizes)))) if sizes.size else 0
    return f".{max(0, 3 - magnitude)}f"


def _formatted(values: xr.DataArray, spec: str) -> list[str]:
    return ["-" if np.isnan(value) else format(value, spec) for value in values.values.flat]


def _table(titles: list[str], labels: list[list[str]], cells: dict[str, list[str]]) -> list[list[str]]:
    """A header, and a row for each combination of the `labels`. The `cells` are columns, by title."""
    table = [titles + list(cells)]
    for row, place in enumerate(product(*labels)):
        table.append(list(place) + [column[row] for column in cells.values()])
    return table


def event_rows(evaluation: xr.Dataset, events: list[str]) -> list[list[str]]:
    """A header, then one row for each threshold and forecast, over all groups. `events` has their words."""
    brier, frequency = (overall(evaluation, name) for name in ("brier_score", "event_frequency"))
    columns = {"observed": (frequency, ".1%"), "Brier score": (brier, ".4f")}
    if evaluation.sizes[FORECAST] > 1:
        base = brier.sel({FORECAST: evaluation.attrs["reference"]}, drop=True)
        columns["skill"] = (skill_of(brier, base), ".1%")
    chance = frequency * (1 - frequency)
    columns["skill against the base rate"] = (skill_of(brier, chance), ".1%")
    cells = {
        title: _formatted(own.transpose(THRESHOLD, FORECAST), spec) for title, (own, spec) in columns.items()
    }
    return _table(["event", FORECAST], [events, list(map(str, evaluation[FORECAST].values))], cells)


def ranking(
    evaluation: xr.Dataset, units: str | None, more: Mapping[str, xr.DataArray] = {}
) -> list[list[str]]:
    """A header, then the forecasts from the lowest mean CRPS on. `more` has columns of shares."""
    crps, reference = overall(evaluation), evaluation.attrs["reference"]
    spec = usual_format(crps.values)
    columns = {with_units("CRPS", units): (crps, spec)}
    if crps.size > 1:
        skill = skill_of(crps, crps.sel({FORECAST: reference}, drop=True))
        columns[f"skill against {reference}"] = (skill, ".1%")
    columns |= {title: (own, ".1%") for title, own in more.items()}
    if INTERVAL_SCORE in evaluation:
        columns[with_units("WIS", units)] = (overall(evaluation, INTERVAL_SCORE), spec)
    if "coverage" in evaluation:
        has_interval = evaluation["coverage"].notnull().any(set(evaluation["coverage"].dims) - {FORECAST})
        covered = overall(evaluation, "coverage").where(has_interval)
        columns[f"in {evaluation.attrs['interval']:.0%}"] = (covered, ".1%")
    cells = {title: _formatted(*column) for title, column in columns.items()}
    header, *body = _table([FORECAST], [list(map(str, crps[FORECAST].values))], cells)
    ranks = [1 + int((crps < own).sum()) for own in crps.values]
    return [["rank", *header], *([str(ranks[k]), *body[k]] for k in np.argsort(ranks, kind="stable"))]


def energy_line(evaluation: xr.Dataset, units: str | None) -> str:
    """An energy score that belongs to no one row, such as that over the leads; empty if there is none."""
    if "energy_score" not in evaluation or evaluation["energy_score"].ndim == evaluation["crps"].ndim:
        return ""
    energy = evaluation["energy_score"]
    means = energy.mean([dim for dim in energy.dims if dim != FORECAST])
    return by_forecast(with_units(energy.attrs["long_name"].capitalize(), units), means)


def by_forecast(title: str, means: xr.DataArray) -> str:
    """Such as "Mean CRPS: raw 1.24, new 0.6"."""
    each = (f"{name} {mean:.4g}" for name, mean in zip(means[FORECAST].values, means.values, strict=True))
    return f"{title}: {', '.join(each)}"


def aligned(table: list[list[str]]) -> str:
    """Rows as lines of text, in columns."""
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return "\n".join("  ".join(map(str.rjust, row, widths)) for row in table)
