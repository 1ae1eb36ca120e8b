"""The section on how forecasts do at thresholds."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from forecast_recal.core.arrays import Array
from forecast_recal.execution import progress
from forecast_recal.labelled.roles import group_dims
from forecast_recal.labelled.units import conversion
from forecast_recal.report import charts, panels, plot, tables
from forecast_recal.report.findings import Findings
from forecast_recal.report.panels import Section
from forecast_recal.report.text import event_text
from forecast_recal.verification.evaluation import evaluation_of
from forecast_recal.verification.events import Event

_USUAL, _HEAVY = 0.6, 0.95  # levels among the wet cases
_HOT = (30, 25)  # °C: a hot day, and a summer day
_LEAST_SHARE = 0.02  # of the observations, on each side of a temperature, for the event to be shown
_ROUND_STEPS = np.array([1, 2, 5])
_BINS = 10


def sections(findings: Findings) -> Iterator[Section]:
    """One, if there are events to show."""
    events, found, first = (
        findings.named_events or _usual_events(findings),
        findings.record.found,
        findings.record.first,
    )
    if not events:
        return
    together = replace(events[0], threshold=np.array([each.threshold for each in events]))
    pool = group_dims(first.members, first.roles)
    scores = evaluation_of(found, reference=findings.reference, pool=pool, event=together)
    scores = progress.compute(scores[["crps", "weight", "brier_score", "event_frequency"]], "Scoring events")
    axes = [plot.reliability_chart_of(panels.new_axes(), found, event, _BINS) for event in events]
    caption = (
        "On the dashed line, an event happens as often as forecast. Larger dots hold more cases, and "
        "bars are 95% intervals. Skill is the reduction of the Brier score."
    )
    table = tables.event_rows(scores, [event_text(event, findings.units) for event in events])
    yield Section("Events", caption, [panels.of(charts.lift_legend(ax)) for ax in axes], table)


def _usual_events(findings: Findings) -> list[Event]:
    """Frost or heat, or amounts of something like rain. Series of very different size share only zero."""
    observed, inclusive, below = findings.observed, findings.inclusive, findings.below
    if (frost := _temperature(observed, findings.units, [0])) is not None:
        return [Event(frost, below=True)]
    if (heat := _temperature(observed, findings.units, _HOT)) is not None:
        return [Event(heat, inclusive, below)]
    wet = observed[observed > 0]
    if not findings.is_often_zero or not wet.size:
        return []
    if findings.is_scaled or below:
        return [Event(0.0, below=below)]
    least = float(f"{wet.min():.1g}") if inclusive else 0.0
    amounts = np.unique([least, *map(_rounded_down, np.quantile(wet, [_USUAL, _HEAVY]))])
    return [Event(float(each), inclusive) for each in amounts]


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


def _rounded_down(amount: float) -> float:
    """To 1, 2 or 5 times a power of ten."""
    candidates = _ROUND_STEPS * 10.0 ** np.floor(np.log10(amount))
    return float(f"{candidates[candidates <= amount * (1 + 1e-6)].max():.1g}")
