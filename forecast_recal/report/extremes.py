"""How forecasts do at thresholds, and for the heaviest amounts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import xarray as xr

from forecast_recal.core.arrays import Array
from forecast_recal.errors import InputError
from forecast_recal.execution import progress
from forecast_recal.labelled.checks import as_array
from forecast_recal.labelled.roles import group_dims
from forecast_recal.labelled.units import conversion
from forecast_recal.report import charts, panels, plot, tables
from forecast_recal.report.answer import Finding
from forecast_recal.report.findings import LEVEL, Findings
from forecast_recal.report.panels import Section
from forecast_recal.report.text import change_text, event_text
from forecast_recal.verification.common_cases import shared_values
from forecast_recal.verification.comparison import difference_of
from forecast_recal.verification.evaluation import evaluation_of
from forecast_recal.verification.events import Event, weighted_crps_of
from forecast_recal.verification.grouping import Grouping
from forecast_recal.verification.inputs import Paired, units_of

_DRY_SHARE = 0.1  # of the observations. With so many at zero, a variable is taken to be like rain.
_USUAL, _HEAVY = 0.6, 0.95  # levels among the wet cases
_HIGH = 0.75  # a level among all cases, for other variables: the event is frequent enough to judge
_HOT = (30, 25)  # °C: a hot day, and a summer day
_LEAST_SHARE = 0.02  # of the observations, on each side of a temperature, for the event to be judged
_ROUND_STEPS = np.array([1, 2, 5])
_BINS = 10


@dataclass(frozen=True)
class Extremes:
    """Results over all leads and sites."""

    events: list[Event]
    scores: xr.Dataset  # of `evaluate`, at their thresholds
    heaviest: float  # of those that were observed
    heavy: dict[str, xr.Dataset]  # each forecast against the reference, by the CRPS above that
    sample: Mapping[str, Paired]
    is_frost: bool  # Then the opposite of the event is shown, which has the same Brier score.

    @classmethod
    def of(
        cls,
        found: Mapping[str, Paired],
        findings: Findings,
        given: float | Sequence[float] | None,
        inclusive: bool,
    ) -> "Extremes":
        first = next(iter(found.values()))
        observed = next(iter(findings.sample.values())).observation.values
        observed = observed[~np.isnan(observed)]
        frost = _temperature(observed, units_of(first), [0]) if given is None else None
        if frost is not None:
            given, inclusive = frost, True
        elif given is None:
            given = _temperature(observed, units_of(first), _HOT)
        thresholds = _usual_thresholds(observed, inclusive) if given is None else np.unique(as_array(given))
        if thresholds.dtype.kind not in "fiu":
            raise InputError("A report's threshold must be a number, or a list of them.")
        pool = group_dims(first.members, first.roles)
        scores = evaluation_of(
            found, reference=findings.reference, pool=pool, event=Event(thresholds, inclusive)
        )
        scores = progress.compute(
            scores[["crps", "weight", "brier_score", "event_frequency"]], "Scoring events"
        )
        if frost is not None:
            scores["event_frequency"] = 1 - scores["event_frequency"]
        heavy, reached = {}, thresholds[thresholds < observed.max(initial=-np.inf)]
        heaviest = float(reached[-1] if reached.size else thresholds[-1])
        if len(thresholds) > 1:
            above = shared_values(
                {name: weighted_crps_of(own, heaviest, None) for name, own in found.items()}
            )
            base = above.pop(findings.reference)
            grouping = Grouping.of(base, first.roles, pool, first.case_weights)
            heavy = {name: difference_of(own, base, grouping).compute() for name, own in above.items()}
        events = [Event(float(each), inclusive) for each in thresholds]
        return cls(events, scores, heaviest, heavy, findings.sample, frost is not None)

    def findings(self, name: str) -> list[Finding]:
        result = self.heavy.get(name)
        if result is None or not result["score_b"] > 0:
            return []
        change = float(result["difference"] / result["score_b"])
        amounts = event_text(Event(self.heaviest), units_of(self.sample[name]))
        text = f"For amounts {amounts} alone, its error is {change_text(change)}"
        if not result["p_value"] < LEVEL:
            return [Finding(f"{text}, which chance could explain.")]
        return [
            Finding(f"{text}.", f"Do not use it for warnings of amounts {amounts}." if change > 0 else "")
        ]

    def section(self) -> Section:
        axes = [
            plot.reliability_chart_of(panels.new_axes(), self.sample, event, _BINS, self.is_frost)
            for event in self.events
        ]
        drawn = [panels.of(charts.lift_legend(ax)) for ax in axes]
        units = units_of(next(iter(self.sample.values())))
        words = [event_text(event, units, self.is_frost) for event in self.events]
        caption = (
            "On the dashed line, an event happens as often as forecast. Larger dots hold more cases, and "
            "bars are 95% intervals. The Brier score is the squared error of the probability, and skill is "
            "its reduction. The base rate is a forecast that always gives the observed share."
        )
        return Section("Events", caption, drawn, tables.event_rows(self.scores, words))


def _temperature(observed: Array, units: str | None, celsius: Sequence[float]) -> float | None:
    """The first of these with observations on both sides, in their units. None for other quantities."""
    change = conversion("degC", str(units)) if units and observed.size else None
    if change is None:
        return None
    for degrees in celsius:
        threshold = change.factor * degrees + change.offset
        if _LEAST_SHARE <= np.mean(observed < threshold) <= 1 - _LEAST_SHARE:
            return threshold
    return None


def _usual_thresholds(observed: Array, inclusive: bool) -> Array:
    """Any, usual and heavy amounts of something like rain; otherwise the upper quartile."""
    if not observed.size:  # The sampled sites have no observation.
        return np.zeros(1)
    wet = observed[observed > 0]
    if observed.min() != 0 or np.mean(observed == 0) < _DRY_SHARE or not wet.size:
        return np.array([float(f"{np.quantile(observed, _HIGH):.3g}")])
    least = float(f"{wet.min():.1g}") if inclusive else 0.0
    return np.unique([least, *map(_rounded_down, np.quantile(wet, [_USUAL, _HEAVY]))])


def _rounded_down(amount: float) -> float:
    """To 1, 2 or 5 times a power of ten."""
    candidates = _ROUND_STEPS * 10.0 ** np.floor(np.log10(amount))
    return float(f"{candidates[candidates <= amount * (1 + 1e-6)].max():.1g}")
