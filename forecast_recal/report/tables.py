"""An evaluation as rows of text, for the terminal and the report."""

from itertools import product

import numpy as np
import xarray as xr

from forecast_recal.report.text import label_text, lead_names, with_units
from forecast_recal.verification.evaluation import FORECAST, INTERVAL_SCORE, INTERVAL_SKILL, overall
from forecast_recal.verification.events import THRESHOLD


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
    labels = [
        lead_names(evaluation[lead])
        if dim == lead_dim
        else [label_text(each) for each in template[dim].values]
        for dim in template.dims
    ]
    typical = np.abs(template.values[np.isfinite(template.values) & (template.values != 0)])
    plain = f".{max(0, 3 - int(np.floor(np.log10(np.median(typical))))) if typical.size else 3}f"
    cells = [
        [
            "-" if np.isnan(value) else format(value, spec or plain)
            for value in evaluation[name].broadcast_like(template).transpose(*template.dims).values.ravel()
        ]
        for name, (_, spec) in columns.items()
    ]
    header = ["lead" if dim == lead_dim else str(dim) for dim in template.dims]
    return [
        [*header, *(title for title, _ in columns.values())],
        *([*where, *values] for where, *values in zip(product(*labels), *cells, strict=True)),
    ]


def event_rows(evaluation: xr.Dataset) -> list[list[str]]:
    """A header, then one row for each threshold and forecast, over all groups; none without thresholds."""
    if THRESHOLD not in evaluation.dims:
        return []
    brier, frequency = (overall(evaluation, name) for name in ("brier_score", "event_frequency"))
    columns = {"observed": (frequency, ".1%"), "Brier score": (brier, ".4f")}
    if evaluation.sizes[FORECAST] > 1:
        base = brier.sel({FORECAST: evaluation.attrs["reference"]}, drop=True)
        columns["skill"] = (1 - brier / base.where(base > 0), ".1%")
    chance = frequency * (1 - frequency)
    columns["skill against the base rate"] = (1 - brier / chance.where(chance > 0), ".1%")
    cells = [
        [
            "-" if np.isnan(value) else format(value, spec)
            for value in own.transpose(THRESHOLD, FORECAST).values.flat
        ]
        for own, spec in columns.values()
    ]
    places = product(
        [f"{each:g}" for each in evaluation[THRESHOLD].values], map(str, evaluation[FORECAST].values)
    )
    header = [with_units(THRESHOLD, evaluation["crps"].attrs.get("units")), FORECAST, *columns]
    return [header, *([*where, *values] for where, *values in zip(places, *cells, strict=True))]


def totals(evaluation: xr.Dataset) -> list[str]:
    """The scores that belong to no one row: the mean CRPS, and an energy score over the leads."""
    means = {"Mean CRPS": overall(evaluation)}
    if INTERVAL_SCORE in evaluation:
        means["Mean weighted interval score"] = overall(evaluation, INTERVAL_SCORE)
    if "energy_score" in evaluation and evaluation["energy_score"].ndim < evaluation["crps"].ndim:
        energy = evaluation["energy_score"]
        means[energy.attrs["long_name"].capitalize()] = energy.mean([d for d in energy.dims if d != FORECAST])
    names, units = evaluation[FORECAST].values, evaluation["crps"].attrs.get("units")
    covered = ", ".join(
        f"{name} {share:.1%}"
        for name, share in zip(names, overall(evaluation, "coverage").values, strict=True)
    )
    return [
        f"{with_units(title, units)}: "
        + ", ".join(f"{name} {value:.4g}" for name, value in zip(names, mean.values, strict=True))
        for title, mean in means.items()
    ] + [f"In the central {evaluation.attrs['interval']:.0%} interval: {covered}"] * (
        INTERVAL_SCORE in evaluation
    )


def aligned(table: list[list[str]]) -> str:
    """Rows as lines of text, in columns."""
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return "\n".join("  ".join(map(str.rjust, row, widths)) for row in table)
