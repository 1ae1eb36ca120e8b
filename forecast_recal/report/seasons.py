"""When a forecast gains, and whether it beats climatology."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import xarray as xr

from forecast_recal.core.numerics.sampling import Sampling
from forecast_recal.errors import InputError
from forecast_recal.execution import progress
from forecast_recal.labelled.roles import Dims, group_dims
from forecast_recal.report import charts, panels
from forecast_recal.report.answer import Finding
from forecast_recal.report.panels import Section
from forecast_recal.report.text import change_text, season_text, skill_title, with_units
from forecast_recal.verification.calendar_groups import by_calendar
from forecast_recal.verification.climatology import climatology
from forecast_recal.verification.common_cases import shared_values
from forecast_recal.verification.evaluation import FORECAST
from forecast_recal.verification.grouping import Grouping, skill_of
from forecast_recal.verification.inputs import Paired, units_of
from forecast_recal.verification.scores import crps_of

_CLIMATE = "climatology"
_LEAST_COVER = 0.5  # of the cases, for which other years must have been observed
_FEWEST_CASES = 20  # in a season, for it to be named the best or the worst


@dataclass(frozen=True)
class Seasons:
    """Mean scores over all leads and sites, as from `_means`."""

    by_part: dict[str, xr.Dataset]  # of the valid time, where it has several values
    climate: xr.Dataset | None  # on the cases that a climatology has, with its own score last
    reference: str
    units: str | None

    @classmethod
    def of(
        cls,
        found: Mapping[str, Paired],
        observation: xr.DataArray,
        reference: str,
        parts: Sequence[str],
        dims: Dims,
    ) -> "Seasons":
        first, by_part, climate = next(iter(found.values())), {}, None
        for part in parts:
            with suppress(InputError):  # Times that are no dates have no seasons.
                means = progress.compute(by_calendar(_means, found, [part]), f"Scoring by {part}")
                if (means["count"] > 0).sum() > 1:
                    by_part[part] = means.isel({part: means["count"].values > 0})
        with suppress(InputError):  # One year has no climatology.
            members = climatology(observation, first.members, dims={**(dims or {}), "member": first.member})
            assert isinstance(members, xr.DataArray)
            pairs = replace(
                first,
                members=members,
                member=str(members.dims[-1]),
                weights=None,
                sampling=Sampling.QUANTILES,
            )
            unused_name = f"{_CLIMATE} of {max(found, key=len)}"
            climate = progress.compute(_means({**found, unused_name: pairs}), "Scoring climatology")
            if climate["count"] < _LEAST_COVER * _means(found)["count"]:
                climate = None
        return cls(by_part, climate, reference, units_of(first))

    def findings(self, name: str) -> Iterator[Finding]:
        if self.climate is not None:
            change = float(self.climate["crps"].sel({FORECAST: name}) / self.climate["crps"][-1]) - 1
            if np.isfinite(change):
                text = f"Its error is {change_text(change)} than that of climatology (other years)."
                yield Finding(text, "Consider climatology in its place." if change > 0 else "")
        if name != self.reference and "season" in self.by_part:
            means = self.by_part["season"]
            skill = self._skill(means).sel({FORECAST: name}).where(means["count"] >= _FEWEST_CASES, drop=True)
            if skill.size > 1:
                worst, best = (
                    f"{change_text(-float(each))} in {season_text(each.season.item())}"
                    for each in skill.sortby(skill)[[0, -1]]
                )
                yield Finding(f"Against “{self.reference}”, its error runs from {best} to {worst}.")

    def sections(self) -> Iterator[Section]:
        for part, means in self.by_part.items():
            labels = xr.DataArray([season_text(each) for each in means[part].values], dims=part, name=part)
            draw = partial(charts.bars, labels=labels, colour=charts.colours(means[FORECAST].values))
            crps = means["crps"].transpose(FORECAST, part)
            axes = [draw(panels.new_axes(), crps, title=with_units("CRPS", self.units))]
            if means.sizes[FORECAST] > 1:
                skill = self._skill(means).drop_sel({FORECAST: self.reference}).transpose(FORECAST, part)
                ax = panels.new_axes()
                charts.shares_about(ax, 0)
                axes.append(draw(ax, skill, title=skill_title(self.reference)))
            caption = f"The {part} is that of the valid time, in UTC. Leads and sites are taken together."
            yield Section(f"By {part}", caption, [panels.of(ax) for ax in axes])

    def _skill(self, means: xr.Dataset) -> xr.DataArray:
        base = means["crps"].sel({FORECAST: self.reference}, drop=True)
        return skill_of(means["crps"], base)


def _means(found: Mapping[str, Paired]) -> xr.Dataset:
    """The `count` of the common cases, and each forecast's mean `crps`."""
    first = next(iter(found.values()))
    crps = shared_values({name: crps_of(own) for name, own in found.items()})
    base = next(iter(crps.values()))
    grouping = Grouping.of(base, first.roles, group_dims(base, first.roles), first.case_weights)
    means = xr.Variable.concat([grouping.mean(own).variable for own in crps.values()], FORECAST)
    count = (grouping.weight_of(base) > 0).sum().variable
    return xr.Dataset({"crps": means, "count": count}, {FORECAST: list(crps)})
