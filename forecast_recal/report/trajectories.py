"""Totals and peaks over the leads, which are right only if each member is a plausible trajectory."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import xarray as xr

from forecast_recal.core.numerics.sampling import Sampling
from forecast_recal.execution import progress
from forecast_recal.labelled.quantiles import UNORDERED
from forecast_recal.labelled.roles import Dims, dimension_of, find_roles, group_dims
from forecast_recal.report.panels import Section
from forecast_recal.report.tables import usual_format
from forecast_recal.report.text import counted, with_units
from forecast_recal.verification.case_scores import crps_of
from forecast_recal.verification.common_cases import shared_values
from forecast_recal.verification.grouping import Grouping
from forecast_recal.verification.histograms import coverage_of, nominal_coverage
from forecast_recal.verification.paired_forecast import Paired, units_of

_REDUCTIONS = {"total": xr.DataArray.sum, "peak": xr.DataArray.max}
_INTERVAL = 0.9
_CLEARLY_OFF = 0.05  # With many runs a few points are beyond chance, and yet no reason to act.
_CONFIDENCE = 0.99  # Each forecast is tested twice, and a page has several.
_FALLS = 0.05  # for each rise of a running total, as where evaporation outweighs a day's inflow


class _Reduced(NamedTuple):
    """Of one forecast's totals, or of its peaks."""

    crps: float
    coverage: float
    nominal: float  # the probability of the interval; zero for one member
    is_off: bool


@dataclass(frozen=True)
class Trajectories:
    """Results over all sites, on the runs that the observations and all these forecasts have complete.

    A member that lacks a lead is left out. Ties count in part, as for a run that stays dry.
    """

    results: dict[tuple[str, str], _Reduced]  # by "total" or "peak", and by forecast
    left_out: list[str]  # the forecasts that have no trajectories
    leads: int
    runs: int  # Each series counts by itself.
    units: str | None

    @classmethod
    def of(cls, found: Mapping[str, Paired]) -> "Trajectories":
        """It has no results unless there are several leads, and a forecast with several trajectories."""
        first = next(iter(found.values()))
        lead = dimension_of(first.members, first.roles.lead)
        pool = group_dims(first.members, first.roles)
        usable = {name: own for name, own in found.items() if _has_trajectories(own)}
        are_points = all(own.members.sizes[own.member] == 1 for own in usable.values())
        if lead is None or lead not in pool or first.members.sizes[lead] < 2 or are_points:
            return cls({}, [], 0, 0, None)
        grouping = Grouping.of(first.observation, first.roles, pool, first.case_weights).without([lead])
        results = {}
        for quantity in _REDUCTIONS:
            reduced = {name: _reduced(own, quantity, lead) for name, own in usable.items()}
            for name, crps in shared_values({name: crps_of(own) for name, own in reduced.items()}).items():
                nominal = nominal_coverage(reduced[name], _INTERVAL)
                covered = coverage_of(reduced[name], nominal).where(crps.notnull())
                means = grouping.mean_test(covered, _CONFIDENCE).assign(crps=grouping.mean(crps))
                means = progress.compute(means, f"Scoring {quantity}s")
                is_off = _is_off(means, nominal, usable[name])
                results[quantity, name] = _Reduced(
                    float(means["crps"]), float(means["mean"]), nominal, is_off
                )
        left_out = [name for name in found if name not in usable]
        return cls(results, left_out, first.members.sizes[lead], int(means["count"]), units_of(first))

    def warning(self, name: str) -> str:
        """A sentence, if a forecast's intervals are clearly off."""
        off = [quantity for (quantity, each), own in self.results.items() if each == name and own.is_off]
        return f" Do not rely on the intervals of “{name}” for {'s or '.join(off)}s." if off else ""

    def sections(self) -> Iterator[Section]:
        if not self.results:
            return
        if not self.runs:
            caption = f"No run has forecasts and observations at all {self.leads} leads, so none is scored."
            yield Section("Totals and peaks", caption, [])
            return
        caption = (
            f"Each member's sum and highest value over the {self.leads} leads are scored against the "
            f"observed ones, in {counted(self.runs, 'complete run')}. "
            "They can be wrong even if each lead is calibrated."
        )
        if any(0 < own.nominal < _INTERVAL for own in self.results.values()):
            caption += f" Too few members to mark a {_INTERVAL:.0%} interval give their range."
        for name in self.left_out:
            caption += f" “{name}” has no trajectories, and is left out."
        caption += "".join(map(self.warning, dict.fromkeys(name for _, name in self.results)))
        yield Section("Totals and peaks", caption, [], self._rows())

    def _rows(self) -> list[list[str]]:
        spec = usual_format(np.array([own.crps for own in self.results.values()]))
        rows = [["over the leads", "forecast", with_units("CRPS", self.units), "interval", "held"]]
        for (quantity, name), own in self.results.items():
            shares = [f"{own.nominal:.0%}", f"{own.coverage:.1%}"] if own.nominal else ["-", "-"]
            rows.append([quantity, name, format(own.crps, spec), *shares])
        return rows


def is_running_total(observation: xr.DataArray, dims: Dims) -> bool:
    """Whether observations by lead hardly ever fall from one to the next. Their sum would mean nothing."""
    name = find_roles(observation, dims).lead
    if (lead := dimension_of(observation, name)) is None:
        return False
    steps = observation.sortby(str(name)).diff(lead)
    return bool((steps < 0).sum() < _FALLS * (steps > 0).sum())


def _has_trajectories(pairs: Paired) -> bool:
    """Quantiles and a `Distribution` have none, nor do members that were filled in lead by lead."""
    is_unordered = pairs.members.attrs.items() >= UNORDERED.items()
    return not (pairs.roles.has_levels or pairs.sampling.is_exact or is_unordered)


def _reduced(pairs: Paired, quantity: str, lead: str) -> Paired:
    """NaN where a lead is missing. Totals and peaks of quantiles are no quantiles, so they count as draws."""
    members, observation = (
        _REDUCTIONS[quantity](data, lead, skipna=False) for data in (pairs.members, pairs.observation)
    )
    return replace(pairs, members=members, observation=observation, sampling=Sampling.RANDOM)


def _is_off(coverage: xr.Dataset, nominal: float, pairs: Paired) -> bool:
    """Whether the result of a `mean_test` is both far from the `nominal`, and beyond chance."""
    count = pairs.members.sizes[pairs.member]
    # Where the leads move as one, quantiles stay quantiles, and the same ranks hold more than among draws.
    most = nominal if pairs.sampling.is_random else nominal * (count + 1) / count
    is_low = coverage["mean"] < nominal - _CLEARLY_OFF and coverage["upper"] < nominal
    is_high = coverage["mean"] > most + _CLEARLY_OFF and coverage["lower"] > most
    return bool(is_low or is_high)
