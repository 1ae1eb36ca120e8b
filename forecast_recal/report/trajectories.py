"""Totals and peaks over the leads, which are right only if each member is a plausible trajectory."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial

import numpy as np
import xarray as xr

from forecast_recal.core.numerics.sampling import Sampling
from forecast_recal.execution import progress
from forecast_recal.labelled.pairing.scales import rises_and_falls
from forecast_recal.labelled.quantiles import UNORDERED
from forecast_recal.labelled.roles import dimension_of
from forecast_recal.report.sections import Section
from forecast_recal.report.tables import usual_format
from forecast_recal.report.text import counted, with_units
from forecast_recal.verification.case_scores import shared_crps
from forecast_recal.verification.grouping import Grouping
from forecast_recal.verification.histograms import coverage_of, nominal_coverage
from forecast_recal.verification.paired_forecast import Paired
from forecast_recal.verification.questions import HIGH_CONFIDENCE

_REDUCTIONS = {"total": xr.DataArray.sum, "peak": xr.DataArray.max}
_INTERVAL = 0.9
_CLEARLY_OFF = 0.05  # With many runs a few points are beyond chance, and yet no reason to act.
_FALLS = 0.05  # of the changes of a running total, as where evaporation outweighs a day's inflow


def sections(found: Mapping[str, Paired]) -> Iterator[Section]:
    """One, if there are several leads, and a forecast with several trajectories."""
    first = next(iter(found.values()))
    usable = {name: own for name, own in found.items() if _has_trajectories(own)}
    leads = first.members.sizes[first.lead_dim] if first.lead_dim in first.groups else 0
    if leads < 2 or all(own.members.sizes[own.member] == 1 for own in usable.values()):
        return
    results = dict(_scored(usable))
    if not (runs := int([*results.values()][-1]["count"])):
        caption = f"No run has forecasts and observations at all {leads} leads, so none is scored."
        yield Section("Totals and peaks", caption, [])
        return
    caption = (
        f"Each member's sum and highest value over the {leads} leads are scored against the observed ones, "
        f"in {counted(runs, 'complete run')}. They can be wrong even if each lead is calibrated."
    )
    if any(0 < own["nominal"] < _INTERVAL for own in results.values()):
        caption += f" Too few members to mark a {_INTERVAL:.0%} interval give their range."
    caption += "".join(
        f" “{name}” has no trajectories, and is left out." for name in found if name not in usable
    )
    for name, pairs in usable.items():
        if off := [quantity for quantity in _REDUCTIONS if _is_off(results[quantity, name], pairs)]:
            caption += f" Do not rely on the intervals of “{name}” for {'s or '.join(off)}s."
    yield Section("Totals and peaks", caption, [], _rows(results, first.units))


def _scored(found: Mapping[str, Paired]) -> Iterator[tuple[tuple[str, str], xr.Dataset]]:
    """By quantity and forecast: the `crps`, and the `mean_test` of a `nominal` interval's coverage.

    They are over all sites, on the runs that the observations and all these forecasts have complete. A member
    that lacks a lead is left out. Ties count in part, as for a run that stays dry.
    """
    first = next(iter(found.values()))
    grouping = Grouping.of(first, first.groups).without([str(first.lead_dim)])
    for quantity, reduction in _REDUCTIONS.items():
        over_leads = partial(reduction, dim=first.lead_dim, skipna=False)
        # Totals and peaks of quantiles are no quantiles, so they count as draws.
        reduced = {
            name: replace(own.transformed(over_leads), sampling=Sampling.RANDOM)
            for name, own in found.items()
        }
        for name, crps in shared_crps(reduced).items():
            nominal = nominal_coverage(reduced[name], _INTERVAL)
            covered = coverage_of(reduced[name], nominal).where(crps.notnull())
            means = grouping.mean_test(covered, HIGH_CONFIDENCE).assign(
                crps=grouping.mean(crps), nominal=nominal
            )
            yield (quantity, name), progress.compute(means, f"Scoring {quantity}s")


def _rows(results: Mapping[tuple[str, str], xr.Dataset], units: str | None) -> list[list[str]]:
    spec = usual_format(np.array([own["crps"] for own in results.values()]))
    rows = [["over the leads", "forecast", with_units("CRPS", units), "interval", "held"]]
    for (quantity, name), own in results.items():
        shares = [f"{own['nominal']:.0%}", f"{own['mean']:.1%}"] if own["nominal"] else ["-", "-"]
        rows.append([quantity, name, format(own["crps"], spec), *shares])
    return rows


def is_running_total(observed: xr.DataArray, lead: str | None) -> bool:
    """Whether observations hardly ever fall from one `lead` to the next. Their sum would mean nothing."""
    if (dim := dimension_of(observed, lead)) is None:
        return False
    rises, falling_share = rises_and_falls(observed.sortby(str(lead)).transpose(dim, ...).values)
    return rises > 0 and falling_share < _FALLS


def _has_trajectories(pairs: Paired) -> bool:
    """Quantiles and a `Distribution` have none, nor do members that were filled in lead by lead."""
    is_unordered = pairs.members.attrs.items() >= UNORDERED.items()
    return not (pairs.roles.has_levels or pairs.sampling.is_exact or is_unordered)


def _is_off(coverage: xr.Dataset, pairs: Paired) -> bool:
    """Whether the result of a `mean_test` is both far from its `nominal`, and beyond chance."""
    nominal, count = float(coverage["nominal"]), pairs.members.sizes[pairs.member]
    # Where the leads move as one, quantiles stay quantiles, and the same ranks hold more than among draws.
    most = nominal if pairs.sampling.is_random else nominal * (count + 1) / count
    is_low = coverage["mean"] < nominal - _CLEARLY_OFF and coverage["upper"] < nominal
    is_high = coverage["mean"] > most + _CLEARLY_OFF and coverage["lower"] > most
    return bool(is_low or is_high)
