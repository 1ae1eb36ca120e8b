"""An evaluation as rows of text, for the terminal and the report."""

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


def event_rows(evaluation: xr.Dataset, events: list[str] | None = None) -> list[list[str]]:
    """A header, then one row for each threshold and forecast, over all groups; none without thresholds.

    The thresholds are shown as numbers, unless `events` has words for them.
    """
    if THRESHOLD not in evaluation.dims:
        return []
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
    thresholds = [f"{each:g}" for each in evaluation[THRESHOLD].values]
    names = list(map(str, evaluation[FORECAST].values))
    title = "event" if events else with_units(THRESHOLD, evaluation["crps"].attrs.get("units"))
    return _table([title, FORECAST], [events or thresholds, names], cells)


def totals(evaluation: xr.Dataset) -> list[str]:
    """The scores that belong to no one row: the mean CRPS, and an energy score over the leads."""
    means = {"Mean CRPS": overall(evaluation)}
    if INTERVAL_SCORE in evaluation:
        means["Mean weighted interval score"] = overall(evaluation, INTERVAL_SCORE)
    if "energy_score" in evaluation and evaluation["energy_score"].ndim < evaluation["crps"].ndim:
        energy = evaluation["energy_score"]
        means[energy.attrs["long_name"].capitalize()] = energy.mean([d for d in energy.dims if d != FORECAST])
    names, units = evaluation[FORECAST].values, evaluation["crps"].attrs.get("units")

    def listed(values: xr.DataArray, spec: str) -> str:
        return ", ".join(f"{name} {value:{spec}}" for name, value in zip(names, values.values, strict=True))

    lines = [f"{with_units(title, units)}: {listed(mean, '.4g')}" for title, mean in means.items()]
    if INTERVAL_SCORE in evaluation:
        covered = listed(overall(evaluation, "coverage"), ".1%")
        lines.append(f"In the central {evaluation.attrs['interval']:.0%} interval: {covered}")
    return lines


def aligned(table: list[list[str]]) -> str:
    """Rows as lines of text, in columns."""
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return "\n".join("  ".join(map(str.rjust, row, widths)) for row in table)
