"""What a report measures, and its answer in plain words."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from math import prod

import numpy as np
import xarray as xr
from scipy.special import ndtri

from forecast_recal.core.arrays import Array
from forecast_recal.core.numerics.samples import evenly
from forecast_recal.errors import InputError
from forecast_recal.execution import progress
from forecast_recal.labelled.roles import dimension_of, group_dims
from forecast_recal.report.answer import RECALIBRATE, Finding, Verdict
from forecast_recal.report.by_period import ByPeriod, nominal_coverage
from forecast_recal.report.sites import BySite
from forecast_recal.report.text import amount_text, change_text, lead_names, runs
from forecast_recal.verification.calibration import calibration_of
from forecast_recal.verification.common_cases import in_sample, select, shared_values
from forecast_recal.verification.comparison import difference_of
from forecast_recal.verification.evaluation import FORECAST, evaluation_of, overall
from forecast_recal.verification.grouping import Grouping, Pool
from forecast_recal.verification.histograms import coverage_of
from forecast_recal.verification.inputs import Paired, units_of
from forecast_recal.verification.scores import crps_of

LEVEL = 0.05  # of every test on the page
_RIGHT_WIDTH = 0.05  # Coverage this close to the nominal is no reason to act, whatever the test finds.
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
    units: str | None
    by_period: ByPeriod | None  # None where the record is too short
    by_site: BySite | None  # None where there are few sites
    in_sample: list[str]  # the forecasts that are scored on dates of their training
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
            units=units_of(first),
            by_period=ByPeriod.of(found, evaluation.attrs["interval"]),
            by_site=by_site,
            in_sample=[name for name, own in found.items() if in_sample({name: own})],
            nominal=nominal,
        )

    @property
    def reference(self) -> str:
        return str(self.evaluation.attrs["reference"])

    def verdict(self, name: str) -> Verdict:
        """A gain counts only if it is beyond chance, and on dates that the model has not seen."""
        own = self._amount(self._mean(name, "crps"))
        if name == self.reference:
            evidence = "There is no other forecast to compare it with."
            return Verdict("alone", f"“{name}” has a mean error (CRPS) of {own}.", evidence)
        new, old = f"“{name}”", f"“{self.reference}”"
        change = self._change(name, "difference")
        if self.overall[name]["difference"] == 0:
            evidence = f"{new} has the same error (CRPS) as {old}: {own}."
            return Verdict("unknown", f"Not known: keep {old} for now.", evidence)
        base = self._amount(self._mean(self.reference, "crps"))
        scores = f"its error (CRPS) is {change_text(change)}, at {own} against {base}."
        if self._is_clear(name) and change > 0:
            return Verdict("worse", f"Worse: do not use {new}.", f"{new} is worse than {old}: {scores}")
        if self._is_clear(name) and name not in self.in_sample:
            return Verdict("better", f"Better: use {new}.", f"{new} is better than {old}: {scores}")
        if change > 0:
            headline = f"Not known, and may be worse: keep {old} for now."
            return Verdict("unknown", headline, f"{new} may be worse than {old}: {scores}")
        return Verdict(
            "unknown", f"Not known: keep {old} for now.", f"{new} may be better than {old}: {scores}"
        )

    def on_comparison(self, name: str) -> Iterator[Finding]:
        """How sure the verdict is, and the leads at which it differs."""
        if name in self.in_sample:
            yield Finding(
                "Scores on training dates flatter it.", "Test it on dates that it was not trained on."
            )
        if name == self.reference:
            return
        low, high = self._change(name, "lower"), self._change(name, "upper")
        more_dates = "" if self._is_clear(name) else "Test it on more dates."
        if np.isnan(low):
            yield Finding("There are too few issue times to tell a real difference from chance.", more_dates)
            return
        ends = f"{change_text(max(low, -1))} and {change_text(high)}"
        if low != high:
            yield Finding(f"In the long run, its error is between {ends}, with 95% confidence.", more_dates)
        if self.verdict(name).kind == "worse":
            yield Finding(
                "A change of season, site, units or forecasting system can spoil a correction.",
                "If it was recalibrated, check that the training runs were like these.",
            )
        if self.by_lead[name]["difference"].size > 1:
            yield self._on_leads(name)

    def _is_clear(self, name: str) -> bool:
        return bool(self.overall[name]["p_value"] < LEVEL)

    def _change(self, name: str, key: str) -> float:
        """The difference over all leads, or an end of its interval, as a share of the reference's CRPS."""
        result = self.overall[name]
        return float(result[key] / result["score_b"])

    def _on_leads(self, name: str) -> Finding:
        difference = self.by_lead[name]["difference"].values
        is_clear = self.by_lead[name]["p_adjusted"].values < LEVEL
        better, worse = is_clear & (difference < 0), is_clear & (difference > 0)
        if not is_clear.any():
            return Finding("No single lead shows a clear difference.")
        action = "Choose the forecast lead by lead." if better.any() and worse.any() else ""
        return Finding(f"It is clearly better {self._at(better)}, and worse {self._at(worse)}.", action)

    def _mean(self, name: str, score: str) -> xr.DataArray:
        return overall(self.evaluation, score).sel({FORECAST: name})

    def on_calibration(self, name: str) -> Iterator[Finding]:
        """Its bias, its coverage of late, and its calibration over the whole record."""
        bias = float(self._mean(name, "bias"))
        if abs(bias) > _NOTABLE_BIAS * self._mean(name, "rmse"):
            amount = amount_text(abs(bias), self.units, digits=2)
            yield Finding(f"On average it is {amount} too {'low' if bias < 0 else 'high'}.", RECALIBRATE)
        if self.by_period is not None and name in self.by_period.covered:
            yield self.by_period.latest(name)
        yield self._on_calibration_test(name)

    def _on_calibration_test(self, name: str) -> Finding:
        if name not in self.calibration:
            return Finding("It has one member, so its calibration cannot be tested.")
        p_value = self.calibration[name]["p_adjusted"].values
        if np.isnan(p_value).all():
            has_levels = self.sample[name].roles.has_levels
            lack = "issue times, or levels for values that tie so often," if has_levels else "issue times"
            return Finding(f"There are too few {lack} to test its calibration.")
        coverage = float(self._mean(name, "coverage"))
        covered = f"Overall, its 80% intervals held {coverage:.0%} of the observations."
        if (nominal := self.nominal[name]) < self.evaluation.attrs["interval"]:
            covered = f"Its range held {coverage:.0%} of the observations, and should hold {nominal:.0%}."
        if not (p_value < LEVEL).any():
            return Finding(f"{covered} It passes the calibration test.")
        where = f" {self._at(p_value < LEVEL)}" if p_value.size > 1 else ""
        found = f"{covered} It fails the calibration test{where}"
        if abs(coverage - nominal) < _RIGHT_WIDTH:
            return Finding(f"{found}, although its width is about right on average.")
        if coverage > nominal or coverage < _RIGHT_WIDTH:
            return Finding(f"{found}.", RECALIBRATE)
        factor = ndtri((1 + nominal) / 2) / ndtri((1 + coverage) / 2)  # as for normal errors
        return Finding(f"{found}.", f"If you use its intervals, make them about {factor:.1f} times as wide.")

    def _amount(self, value: xr.DataArray) -> str:
        return amount_text(float(value), self.units)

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
