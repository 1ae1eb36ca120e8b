"""The sections of the report that follow the verdict. That on the series is in `by_series`.

Each picture fits a phone, and two stand side by side on a wider screen.
"""

import base64
import io
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from textwrap import fill
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from forecast_recal.core.arrays import Array
from forecast_recal.core.numerics.sampling import Sampling
from forecast_recal.errors import InputError
from forecast_recal.execution import progress
from forecast_recal.labelled.pairing.scales import rises_and_falls
from forecast_recal.labelled.quantiles import UNORDERED
from forecast_recal.labelled.roles import Dims, dimension_of
from forecast_recal.labelled.time import times
from forecast_recal.labelled.units import conversion
from forecast_recal.report import charts, plot, tables
from forecast_recal.report.findings import ByPeriod, Findings
from forecast_recal.report.text import counted, event_text, label_text, lead_names, skill_title, with_units
from forecast_recal.verification.case_scores import shared_crps
from forecast_recal.verification.evaluation import FORECAST, evaluation_of, part_of_valid_time
from forecast_recal.verification.events import Event
from forecast_recal.verification.grouping import Grouping, skill_of
from forecast_recal.verification.histograms import coverage_of, nominal_coverage
from forecast_recal.verification.paired_forecast import Paired
from forecast_recal.verification.questions import HIGH_CONFIDENCE

_FAN_TIMES = 45  # More would blur on a phone.
_FAN_LEADS = 5  # With fewer, the example runs through time.
_FAN_GAP = 5  # usual steps between issues
_BINS = 10  # of probability
_SEASONS = ("Dec–Feb", "Mar–May", "Jun–Aug", "Sep–Nov")
_TIME_PANEL_HEIGHT = 2.1  # inches. The panels through time are stacked, so that their dates line up.
_TIME_PANEL_TITLE = 20  # characters in a line of such a panel's axis title
_WIDTH, _HEIGHT = 4.7, 3.5  # inches
_DOTS_PER_INCH = 170
_USUAL, _HEAVY = 0.6, 0.95  # levels among the wet cases
_HOT = (30, 25)  # °C: a hot day, and a summer day
_LEAST_SHARE = 0.02  # of the observations, on each side of a temperature, for the event to be shown
_ROUND_STEPS = np.array([1, 2, 5])
_REDUCTIONS = {"total": xr.DataArray.sum, "peak": xr.DataArray.max}
_TOTALS_INTERVAL = 0.9
_CLEARLY_OFF = 0.05  # With many runs a few points are beyond chance, and yet no reason to act.
_FALLS = 0.05  # of the changes of a running total, as where evaporation outweighs a day's inflow


class Panel(NamedTuple):
    """A picture as base64 text."""

    text: str  # for those who cannot see it
    png: str
    wide_png: str = ""  # the same across the whole page, where there is room


class Section(NamedTuple):
    """Pictures under one heading, and any table, with its header first."""

    heading: str
    caption: str
    panels: list[Panel]
    table: Sequence[Sequence[str]] = ()


def _new_figure(height: float = _HEIGHT) -> Figure:
    return Figure(figsize=(_WIDTH, height), layout="constrained")


def new_axes(height: float = _HEIGHT) -> Axes:
    return _new_figure(height).subplots()


def panel(ax: Axes, *, is_wide: bool = False, text: str = "") -> Panel:
    """The figure that the axes are on. Their titles describe it, unless a `text` is given."""
    figure = ax.get_figure()
    assert isinstance(figure, Figure)
    titles = " by ".join(title for title in (ax.get_ylabel(), ax.get_xlabel()) if title)
    text = text or titles.replace("\n", " ")
    narrow = _png(figure)
    if not is_wide:
        return Panel(text, narrow)
    figure.set_figwidth(2 * _WIDTH)
    return Panel(text, narrow, _png(figure))


def _png(figure: Figure) -> str:
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=_DOTS_PER_INCH)
    return base64.b64encode(picture.getvalue()).decode()


def by_lead(findings: Findings, dims: Dims) -> Iterator[Section]:
    evaluation, usual = findings.evaluation.isel(findings.usual_leads), findings.usual_leads
    if findings.lead is None or not usual or (lead := findings.lead.isel(usual)).size < 2:
        return
    axes = [plot.score_by_lead(evaluation, ax=new_axes(), dims=dims)]
    caption = f"{'A bar' if lead.size <= charts.MOST_BARS else 'Shading'} is a 95% confidence interval."
    gains = {
        name: [(-own[key] / own["score_b"]).isel(usual).values for key in ("difference", "upper", "lower")]
        for name, own in findings.by_lead.items()
    }
    if gains:
        ax, title, colours = (
            new_axes(),
            skill_title(findings.reference),
            charts.colours(findings.record.found),
        )
        charts.shares_about(ax, 0)
        axes.append(charts.intervals(ax, charts.along(ax, lead, True), gains, title, colours))
        caption += f" Above the dashed line, a forecast beats “{findings.reference}”."
    yield Section("By lead time", caption, [panel(charts.lift_legend(ax)) for ax in axes])


def by_calendar(findings: Findings, part: str) -> Iterator[Section]:
    """By one part of the valid time, if that has several values."""
    record, reference = findings.record, findings.reference
    try:
        numbers = part_of_valid_time(record.first, part)
    except InputError:  # Times that are no dates have no seasons.
        return
    distinct, scores = np.unique(numbers.values), map(record.scaled, record.crps.values())
    sums = record.sums(*(own.where(numbers == each) for own in scores for each in distinct))
    means = np.reshape([own.mean for own in sums], (-1, len(distinct)))
    labels = [_SEASONS[each] if part == "season" else str(each) for each in distinct]
    crps = xr.DataArray(means, {FORECAST: list(record.found), part: labels}).dropna(part)
    if crps.sizes[part] < 2:
        return
    colours = charts.colours(record.found)
    axes = [charts.bars(new_axes(), crps, with_units("CRPS", findings.score_units), colours)]
    if len(crps) > 1:
        skill = skill_of(crps.drop_sel(forecast=reference), crps.sel(forecast=reference, drop=True))
        ax = new_axes()
        charts.shares_about(ax, 0)
        axes.append(charts.bars(ax, skill, skill_title(reference), colours))
    caption = f"The {part} is that of the valid time, in {record.first.timezone or 'UTC'}."
    yield Section(f"By {part}", caption, [panel(ax) for ax in axes])


def through_time(periods: ByPeriod, units: str | None) -> Section:
    scores = ["crps"]
    caption = "Each point takes all the cases of one period."
    if periods.nominal:
        scores.insert(0, "coverage")
        caption += " A calibrated forecast stays near the dashed 80%."
    for name, nominal in periods.nominal.items():
        if nominal < periods.interval:
            caption += f" “{name}” has few members, so their range is used: it should hold {nominal:.0%}."
    if len(periods.record.found) > 1:
        scores.append("skill")
    figure = _new_figure(0.6 + _TIME_PANEL_HEIGHT * len(scores))
    axes = figure.subplots(len(scores), sharex=True, squeeze=False)[:, 0]
    for ax, score in zip(axes, scores, strict=True):
        charts.through_time(ax, periods, score, units)
        ax.set_ylabel(fill(ax.get_ylabel(), _TIME_PANEL_TITLE), parse_math=False)
        ax.label_outer()
    figure.align_ylabels()
    return Section("Through time", caption, [panel(axes[0], is_wide=True)])


def example(found: Mapping[str, Paired], quantity: str) -> Iterator[Section]:
    """The latest run that is observed as usual, along the leads; with few leads, the latest weeks."""
    first = next(iter(found.values()))
    time, lead = dimension_of(first.members, first.roles.time), first.lead_dim
    along = lead if lead and (first.members.sizes[lead] >= _FAN_LEADS or not time) else time
    if along is None or first.members.sizes[along] < 2:
        return
    usable = first.observation.notnull()
    for own in found.values():
        usable = usable & own.members.notnull().any(own.member)
    index = _best_place(usable.sum(along).compute(), time)
    where = ", ".join(_place_text(first, dim, position) for dim, (position,) in index.items())
    if along == time:
        rows = np.flatnonzero(usable.isel(index).values.ravel())[-_FAN_TIMES:]
        if len(rows) < 2:
            return
        index[time] = _longest_stretch(rows, first.timeline.issue)
    has_dates = along == time or first.timeline.valid is not None
    caption = "The latest verified forecasts" if along == time else "The latest verified forecast"
    caption += f": {where}." if where else "."
    shown = {name: own.select(index) for name, own in found.items()}
    yield Section("An example", caption, _fans(shown, quantity, has_dates))


def _fans(found: Mapping[str, Paired], quantity: str, has_dates: bool) -> list[Panel]:
    """One for each forecast, with the same range of values."""
    axes = [new_axes() for _ in found]
    for ax, (name, own) in zip(axes, found.items(), strict=True):
        if has_dates:
            x = charts.along_valid_time(ax, own)
        else:
            x = charts.along(ax, own.members[own.roles.lead], True)
        charts.fan(ax, x, {name: own}, quantity, charts.colours(found))
    lowest, highest = zip(*(ax.get_ylim() for ax in axes), strict=True)
    for ax in axes:
        ax.set_ylim(min(lowest), max(highest))
    return [panel(charts.lift_legend(ax)) for ax in axes]


def _place_text(pairs: Paired, dim: Hashable, position: int) -> str:
    if dim == pairs.lead_dim:
        return f"lead {lead_names(pairs.members[pairs.roles.lead])[position]}"
    if dim != dimension_of(pairs.members, pairs.roles.time):
        return f"{dim} {label_text(pairs.members[dim].values[position])}"
    line = pairs.timeline
    clock = times.local(line.issue.values, line.calendar, pairs.timezone)[position]
    return f"issued {times.show(clock, line.calendar).removesuffix('T00:00').replace('T', ' ')}"


def _best_place(counts: xr.DataArray, time: Hashable | None) -> dict[Hashable, Any]:
    """Of the latest with a usual number of cases, the middle one. A grid's last is often a pole."""
    places = np.argwhere(counts.values >= np.median(counts.values[counts.values > 0]))
    if time in counts.dims:
        when = places[:, counts.dims.index(time)]
        places = places[when == when.max()]
    return {dim: [position] for dim, position in zip(counts.dims, places[len(places) // 2], strict=True)}


def _longest_stretch(rows: Array, issue: xr.Variable) -> Array:
    """A fan must not bridge a gap, such as a summer without forecasts."""
    steps = np.abs(np.diff(issue.values[rows]))
    stretches = np.split(rows, 1 + np.flatnonzero(steps > _FAN_GAP * np.median(steps)))
    return np.asarray(max(reversed(stretches), key=len))


def calibration(found: Mapping[str, Paired]) -> Section:
    caption = "A calibrated forecast has a flat histogram. A U means too little spread, and a slope a bias."
    ax = charts.pit(new_axes(), found, _BINS)
    return Section("Calibration", caption, [panel(charts.lift_legend(ax))])


def events(findings: Findings) -> Iterator[Section]:
    """How the forecasts do at the named thresholds, or else at any usual ones."""
    shown = findings.named_events or _usual_events(findings)
    if not shown:
        return
    found, pool = findings.record.found, findings.record.first.groups
    together = replace(shown[0], threshold=np.array([each.threshold for each in shown]))
    scores = evaluation_of(found, reference=findings.reference, pool=pool, event=together)
    scores = progress.compute(scores[["crps", "weight", "brier_score", "event_frequency"]], "Scoring events")
    axes = [charts.reliability(new_axes(), found, event, _BINS) for event in shown]
    caption = (
        "On the dashed line, an event happens as often as forecast. Larger dots hold more cases, and "
        "bars are 95% intervals. Skill is the reduction of the Brier score."
    )
    table = tables.event_rows(scores, [event_text(event, findings.units) for event in shown])
    yield Section("Events", caption, [panel(charts.lift_legend(ax)) for ax in axes], table)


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


def totals_and_peaks(found: Mapping[str, Paired]) -> Iterator[Section]:
    """Those over the leads, which are right only if each member is a plausible trajectory.

    It needs several leads, and a forecast with several trajectories.
    """
    first = next(iter(found.values()))
    usable = {name: own for name, own in found.items() if _has_trajectories(own)}
    leads = first.members.sizes[first.lead_dim] if first.lead_dim in first.groups else 0
    if leads < 2 or all(own.members.sizes[own.member] == 1 for own in usable.values()):
        return
    results = dict(_scored_over_leads(usable))
    if not (runs := int([*results.values()][-1]["count"])):
        caption = f"No run has forecasts and observations at all {leads} leads, so none is scored."
        yield Section("Totals and peaks", caption, [])
        return
    caption = (
        f"Each member's sum and highest value over the {leads} leads are scored against the observed ones, "
        f"in {counted(runs, 'complete run')}. They can be wrong even if each lead is calibrated."
    )
    if any(0 < own["nominal"] < _TOTALS_INTERVAL for own in results.values()):
        caption += f" Too few members to mark a {_TOTALS_INTERVAL:.0%} interval give their range."
    caption += "".join(
        f" “{name}” has no trajectories, and is left out." for name in found if name not in usable
    )
    for name, pairs in usable.items():
        if off := [quantity for quantity in _REDUCTIONS if _is_off(results[quantity, name], pairs)]:
            caption += f" Do not rely on the intervals of “{name}” for {'s or '.join(off)}s."
    yield Section("Totals and peaks", caption, [], _totals_table(results, first.units))


def _scored_over_leads(found: Mapping[str, Paired]) -> Iterator[tuple[tuple[str, str], xr.Dataset]]:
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
            nominal = nominal_coverage(reduced[name], _TOTALS_INTERVAL)
            covered = coverage_of(reduced[name], nominal).where(crps.notnull())
            means = grouping.mean_test(covered, HIGH_CONFIDENCE).assign(
                crps=grouping.mean(crps), nominal=nominal
            )
            yield (quantity, name), progress.compute(means, f"Scoring {quantity}s")


def _totals_table(results: Mapping[tuple[str, str], xr.Dataset], units: str | None) -> list[list[str]]:
    spec = tables.usual_format(np.array([own["crps"] for own in results.values()]))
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
