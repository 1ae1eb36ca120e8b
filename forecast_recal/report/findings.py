"""What a report measures, and its answer in plain words."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from math import prod

import numpy as np
import xarray as xr

from forecast_recal.core.arrays import Array
from forecast_recal.core.numerics.samples import evenly
from forecast_recal.errors import InputError
from forecast_recal.execution import progress
from forecast_recal.labelled.roles import dimension_of, group_dims
from forecast_recal.report.by_period import ByPeriod, nominal_coverage
from forecast_recal.report.sites import BySite
from forecast_recal.report.text import lead_names, runs, signed, units_text
from forecast_recal.verification.calibration import calibration_of
from forecast_recal.verification.common_cases import select, shared_values
from forecast_recal.verification.comparison import difference_of
from forecast_recal.verification.evaluation import FORECAST, INTERVAL_SCORE, evaluation_of, overall
from forecast_recal.verification.grouping import Grouping, Pool
from forecast_recal.verification.histograms import coverage_of
from forecast_recal.verification.inputs import Paired, units_of
from forecast_recal.verification.scores import crps_of

LEVEL = 0.05  # of every test on the page
_RIGHT_WIDTH = 0.025  # Coverage this close to the nominal seems to contradict the test.
_NOTABLE_BIAS = 0.15  # of the RMSE. Such a bias costs about 1% of the CRPS.
_SAMPLED_CASES = 30_000  # at each lead; larger networks are thinned by site for the calibration checks


@dataclass(frozen=True)
class Findings:
    """Results by lead, over all sites together."""

    evaluation: xr.Dataset
    by_lead: dict[str, xr.Dataset]  # each other forecast against the reference
    overall: dict[str, xr.Dataset]  # the same over all leads
    calibration: dict[str, xr.Dataset]  # for the forecasts that have several members
    sample: dict[str, Paired]  # the sites on which calibration is checked
    sites: tuple[str, ...]  # their dimensions
    lead: xr.DataArray | None
    units: str
    by_period: ByPeriod | None  # None where the record is too short
    by_site: BySite | None  # None where there are few sites
    nominal: dict[str, float]  # the probability of each forecast's intervals, as in `ByPeriod`

    @classmethod
    def of(
        cls, found: Mapping[str, Paired], reference: str | None, over: str | Iterable[str] | None
    ) -> "Findings":
        first = next(iter(found.values()))
        roles, lead, sites = first.roles, dimension_of(first.members, first.roles.lead), site_dims(first)
        evaluation = evaluation_of(found, reference=reference, over=over, pool=sites)
        crps = shared_values({name: crps_of(own) for name, own in found.items()})
        nominal = {name: nominal_coverage(own, evaluation.attrs["interval"]) for name, own in found.items()}
        evaluation = progress.compute(_with_ties_in_part(evaluation, found, crps, nominal), "Scoring")
        if not evaluation["count"].any():
            raise InputError("No case has every forecast and an observation, so there is nothing to report.")
        by_site = BySite.of(crps, evaluation.attrs["reference"], first, sites)
        base = crps.pop(evaluation.attrs["reference"])

        def compared(pool: Pool) -> dict[str, xr.Dataset]:
            grouping = Grouping.of(base, roles, pool, first.case_weights)
            return {
                name: progress.compute(difference_of(own, base, grouping), "Comparing")
                for name, own in crps.items()
            }

        by_lead, over_leads = compared(sites), compared(group_dims(first.members, roles))
        index = _some_sites(first.observation, sites, lead)
        sample = {name: select(own, index) for name, own in found.items()}
        calibration = {
            name: progress.compute(calibration_of(own, sites), "Testing calibration")
            for name, own in sample.items()
            if own.members.sizes[own.member] > 1
        }
        return cls(
            evaluation=evaluation,
            by_lead=by_lead,
            overall=over_leads,
            calibration=calibration,
            sample=sample,
            sites=sites,
            lead=None if roles.lead is None else first.members[roles.lead],
            units=units_text(units_of(first)),
            by_period=ByPeriod.of(found, evaluation.attrs["interval"]),
            by_site=by_site,
            nominal=nominal,
        )

    @property
    def reference(self) -> str:
        return str(self.evaluation.attrs["reference"])

    def answer(self, name: str, further: list[str]) -> tuple[str, list[str]]:
        """A headline on one forecast, and the sentences that back it, among them some `further` ones."""
        closing = [*further, *self._on_bias(name), *self._on_calibration(name)]
        if name == self.reference:
            headline = f"“{name}” has a mean CRPS of {self._amount(self._mean(name, 'crps'))}."
            return headline, [*self._on_intervals(name), *closing]
        details = [self._on_scores(name), *self._on_intervals(name), *self._on_leads(name)]
        if self.by_site is not None:
            details.append(self.by_site.sentence(name))
        return self._headline(name), [*details, *closing]

    def _change(self, name: str, key: str) -> float:
        """The difference over all leads, or an end of its interval, as a share of the reference's CRPS."""
        result = self.overall[name]
        return float(result[key] / result["score_b"])

    def _headline(self, name: str) -> str:
        change = self._change(name, "difference")
        verdict, direction = ("better than", "lower") if change < 0 else ("worse than", "higher")
        if not float(self.overall[name]["p_value"]) < LEVEL:
            verdict = "not clearly different from"
        size = f"its CRPS is {abs(change):.1%} {direction}" if change else "equal CRPS"
        return f"“{name}” is {verdict} “{self.reference}”: {size}."

    def _on_scores(self, name: str) -> str:
        result = self.overall[name]
        own, reference = self._amount(result["score_a"]), self._amount(result["score_b"])
        scores = f"The mean CRPS is {own} against {reference}."
        low, high = self._change(name, "lower"), self._change(name, "upper")
        if np.isnan(low):
            return f"{scores} There are too few issue times to tell a real difference from chance."
        ends = f"{signed(max(low, -1), '+.1%')} and {signed(high, '+.1%')}"
        return f"{scores} The change lies between {ends}, with 95% confidence."

    def _on_leads(self, name: str) -> list[str]:
        difference = self.by_lead[name]["difference"].values
        if difference.size <= 1 or np.isnan(self._change(name, "lower")):
            return []
        is_clear = self.by_lead[name]["p_adjusted"].values < LEVEL
        better, worse = is_clear & (difference < 0), is_clear & (difference > 0)
        if not (better | worse).any():
            return ["No single lead shows a clear difference."]
        return [f"It is clearly better {self._at(better)}, and worse {self._at(worse)}."]

    def _mean(self, name: str, score: str) -> xr.DataArray:
        return overall(self.evaluation, score).sel({FORECAST: name})

    def _on_intervals(self, name: str) -> list[str]:
        if INTERVAL_SCORE not in self.evaluation:
            return []
        amounts = (
            self._amount(self._mean(each, INTERVAL_SCORE)) for each in dict.fromkeys([name, self.reference])
        )
        return [f"The weighted interval score is {' against '.join(amounts)}."]

    def _on_bias(self, name: str) -> list[str]:
        bias = float(self._mean(name, "bias"))
        if not abs(bias) > _NOTABLE_BIAS * self._mean(name, "rmse"):
            return []
        number = signed(bias, "+.2g" if abs(bias) < 1 else "+,.4g")
        amount = f"{number} {self.units}".strip()
        found = f"It has a bias of {amount}" if name == self.reference else f"A bias of {amount} remains"
        return [f"{found}: it is too {'low' if bias < 0 else 'high'}."]

    def _on_calibration(self, name: str) -> list[str]:
        if self.by_period is None or name not in self.by_period.covered:
            return [self.miscalibration(name)]
        return [self.miscalibration(name), self.by_period.latest(name)]

    def miscalibration(self, name: str) -> str:
        """Whether the calibration test rejects a forecast, and where."""
        if name not in self.calibration:
            return f"“{name}” has one member, so its calibration cannot be tested."
        p_value = self.calibration[name]["p_adjusted"].values
        if np.isnan(p_value).all():
            has_levels = self.sample[name].roles.has_levels
            lack = "issue times, or levels for values that tie so often," if has_levels else "issue times"
            return f"There are too few {lack} to test the calibration of “{name}”."
        coverage = float(self._mean(name, "coverage"))
        covered = f"Its central 80% intervals held {coverage:.0%} of the observations."
        if (nominal := self.nominal[name]) < self.evaluation.attrs["interval"]:
            covered = f"Its range held {coverage:.0%} of the observations, and should hold {nominal:.0%}."
        if not (p_value < LEVEL).any():
            return f"No miscalibration is detected in “{name}”. {covered}"
        where = f" {self._at(p_value < LEVEL)}" if p_value.size > 1 else ""
        verb = "is detected" if name == self.reference else "remains"
        if abs(coverage - nominal) < _RIGHT_WIDTH:
            covered += " So its width is about right, and the fault lies in its shape or in some cases."
        return f"Miscalibration {verb} in “{name}”{where}. {covered}"

    def _amount(self, value: xr.DataArray) -> str:
        return f"{float(value):.4g} {self.units}".strip()

    def _at(self, chosen: Array) -> str:
        assert self.lead is not None
        if chosen.all():
            return "at both leads" if chosen.size == 2 else f"at all {chosen.size} leads"
        if not chosen.any():
            return "at no lead"
        return f"at {chosen.sum()} of {chosen.size} leads ({runs(lead_names(self.lead), chosen)})"


def site_dims(pairs: Paired) -> tuple[str, ...]:
    """The group dimensions but the lead's."""
    lead = dimension_of(pairs.members, pairs.roles.lead)
    return tuple(dim for dim in group_dims(pairs.members, pairs.roles) if dim != lead)


def _with_ties_in_part(
    evaluation: xr.Dataset,
    found: Mapping[str, Paired],
    crps: Mapping[str, xr.DataArray],
    nominal: Mapping[str, float],
) -> xr.Dataset:
    """With the coverage of `ByPeriod`. Otherwise every dry day would count as covered."""
    shares = []
    for name, pairs in found.items():
        grouping = Grouping.of(crps[name], pairs.roles, site_dims(pairs), pairs.case_weights)
        covered = coverage_of(pairs, nominal[name]).where(crps[name].notnull() & (nominal[name] > 0))
        shares.append(grouping.mean(covered).variable)
    coverage = xr.Variable.concat(shares, FORECAST).transpose(*evaluation["coverage"].dims)
    return evaluation.assign(coverage=evaluation["coverage"].copy(data=coverage.data))


def _some_sites(cases: xr.DataArray, sites: tuple[str, ...], lead: str | None) -> dict[str, Array]:
    sizes = {dim: cases.sizes[dim] for dim in sites}
    per_site = prod(size for dim, size in cases.sizes.items() if dim not in (*sites, lead))
    while prod(sizes.values()) > max(1, _SAMPLED_CASES // per_site):
        widest = max(sizes, key=sizes.__getitem__)
        sizes[widest] = sizes[widest] * 4 // 5
    return {dim: evenly(cases.sizes[dim], size) for dim, size in sizes.items() if size < cases.sizes[dim]}
