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
from forecast_recal.report import panels, plot, tables
from forecast_recal.report.findings import LEVEL, Findings
from forecast_recal.report.panels import Section
from forecast_recal.report.text import event_text
from forecast_recal.verification.common_cases import shared_values
from forecast_recal.verification.comparison import difference_of
from forecast_recal.verification.evaluation import evaluation_of
from forecast_recal.verification.events import Event, weighted_crps_of
from forecast_recal.verification.grouping import Grouping
from forecast_recal.verification.inputs import Paired, units_of

_DRY_SHARE = 0.1  # of the observations. With so many at zero, a variable is taken to be like rain.
_USUAL, _HEAVY = 0.6, 0.95  # levels among the wet cases
_HIGH = 0.75  # a level among all cases, for other variables: the event is frequent enough to judge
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
        heavy, reached = {}, thresholds[thresholds < observed.max(initial=-np.inf)]
        heaviest = float(reached[-1] if reached.size else thresholds[-1])
        if len(thresholds) > 1:
            above = shared_values(
                {name: weighted_crps_of(own, heaviest, None) for name, own in found.items()}
            )
            base = above.pop(findings.reference)
            grouping = Grouping.of(base, first.roles, pool, first.case_weights)
            heavy = {name: difference_of(own, base, grouping).compute() for name, own in above.items()}
        return cls(
            [Event(float(each), inclusive) for each in thresholds], scores, heaviest, heavy, findings.sample
        )

    def sentences(self, name: str) -> list[str]:
        result = self.heavy.get(name)
        if result is None or not result["score_b"] > 0:
            return []
        change = float(result["difference"] / result["score_b"])
        amounts = event_text(Event(self.heaviest), units_of(self.sample[name]))
        doubt = "" if result["p_value"] < LEVEL else ", which chance could explain"
        return [
            f"For amounts {amounts} alone, its CRPS is {abs(change):.1%} "
            f"{'lower' if change < 0 else 'higher'}{doubt}."
        ]

    def section(self) -> Section:
        drawn = [
            panels.of(plot.reliability_chart_of(panels.new_axes(), self.sample, event, _BINS))
            for event in self.events
        ]
        caption = (
            f"The event is a value {self.events[0].relation} the threshold. "
            "Reliable probabilities follow the dashed line. "
            "Larger dots hold more cases, and bars are 95% intervals. "
            "The Brier score is the mean squared error of the probability; "
            "the base rate is the forecast that is always the observed share."
        )
        return Section("Events", caption, drawn, tables.event_rows(self.scores))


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
