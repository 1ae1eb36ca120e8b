"""The illustrated sections of the report, in order."""

from collections.abc import Hashable, Iterator, Mapping
from textwrap import fill
from typing import Any

import numpy as np
import xarray as xr

from forecast_recal.core.arrays import Array
from forecast_recal.execution import progress
from forecast_recal.labelled.roles import Dims, dimension_of
from forecast_recal.labelled.time import times
from forecast_recal.report import charts, panels, plot
from forecast_recal.report.by_period import ByPeriod
from forecast_recal.report.extremes import Extremes
from forecast_recal.report.findings import Findings
from forecast_recal.report.panels import Section
from forecast_recal.report.seasons import Seasons
from forecast_recal.report.text import label_text, lead_names, skill_title
from forecast_recal.verification.common_cases import select
from forecast_recal.verification.decomposition import decomposition_of
from forecast_recal.verification.evaluation import FORECAST
from forecast_recal.verification.inputs import Paired

_DECOMPOSED_LEADS = 12  # at most, since each costs a cross-validated fit
_FAN_TIMES = 45  # More would blur on a phone.
_FAN_LEADS = 5  # With fewer, the example runs through time.
_FAN_GAP = 5  # usual steps between issues
_PIT_BINS = 10
_TIME_PANEL_HEIGHT = 2.1  # inches. The panels through time are stacked, so that their dates line up.
_TIME_PANEL_TITLE = 20  # characters in a line of such a panel's axis title


def every(findings: Findings, seasons: Seasons, extremes: Extremes, dims: Dims) -> Iterator[Section]:
    """Those that have something to show."""
    if findings.lead is not None and findings.lead.size > 1:
        yield _by_lead(findings, dims)
    if findings.by_site is not None:
        for name in findings.overall:
            yield findings.by_site.section(name, len(findings.overall) == 1)
    yield from seasons.sections()
    if findings.by_period is not None:
        yield _through_time(findings.by_period, findings.reference)
    yield from _example(findings.sample)
    yield extremes.section()
    yield _calibration(findings, dims)


def _by_lead(findings: Findings, dims: Dims) -> Section:
    axes = [plot.score_by_lead(findings.evaluation, ax=panels.new_axes(), dims=dims)]
    if findings.by_lead:
        gains = {
            name: [(-own[key] / own["score_b"]).values for key in ("difference", "upper", "lower")]
            for name, own in findings.by_lead.items()
        }
        ax, title = panels.new_axes(), skill_title(findings.reference)
        charts.skill(ax, charts.along(ax, findings.lead, True), gains, title, charts.colours(findings.sample))
        axes.append(ax)
    has_bars = findings.lead is not None and findings.lead.size <= charts.MOST_BARS
    mark = "A bar" if has_bars else "Shading"
    caption = f"{mark} is a 95% confidence interval."
    if findings.by_lead:
        caption += f" Above the dashed line, a forecast beats “{findings.reference}”."
    return Section("By lead time", caption, [panels.of(charts.lift_legend(ax)) for ax in axes])


def _through_time(by_period: ByPeriod, reference: str) -> Section:
    scores = ["crps"]
    caption = "Each point takes one period's leads and sites together."
    if by_period.covered:
        scores.insert(0, "coverage")
        caption += " A calibrated forecast stays near the dashed 80%. If it falls away, refit."
    for name, nominal in by_period.nominal.items():
        if nominal < by_period.interval:
            caption += f" “{name}” has few members, so their range is used: it should hold {nominal:.0%}."
    if len(by_period.crps) > 1:
        scores.append("skill")
    figure = panels.new_figure(0.6 + _TIME_PANEL_HEIGHT * len(scores))
    axes = figure.subplots(len(scores), sharex=True, squeeze=False)[:, 0]
    for ax, score in zip(axes, scores, strict=True):
        plot.time_chart_of(ax, by_period, score, reference)
        ax.set_ylabel(fill(ax.get_ylabel(), _TIME_PANEL_TITLE), parse_math=False)
        ax.label_outer()
    figure.align_ylabels()
    return Section("Through time", caption, [panels.of(axes[0], is_wide=True)])


def _example(sample: Mapping[str, Paired]) -> Iterator[Section]:
    """The latest of the best-observed issue times along the leads; with few leads, the latest weeks."""
    first = next(iter(sample.values()))
    time, lead = (dimension_of(first.members, role) for role in (first.roles.time, first.roles.lead))
    along = lead if lead and (first.members.sizes[lead] >= _FAN_LEADS or not time) else time
    if along is None or first.members.sizes[along] < 2:
        return
    usable = first.observation.notnull()
    for own in sample.values():
        usable = usable & own.members.notnull().any(own.member)
    counts = usable.sum(along).compute()
    best = _best_place(counts, time)
    index: dict[Any, Any] = {dim: [position] for dim, position in zip(counts.dims, best, strict=True)}
    where = []
    for dim, (position,) in index.items():
        if dim == lead:
            where.append(f"lead {lead_names(counts[first.roles.lead])[position]}")
        else:
            where.append(f"{'issued' if dim == time else dim} {label_text(counts[dim].values[position])}")
    if along == time:
        index[time] = np.flatnonzero(usable.isel(index).values.ravel())[-_FAN_TIMES:]
        if len(index[time]) < 2:
            return
        index[time] = _longest_stretch(index[time], times.to_numbers(first.members[first.roles.time])[0])
    colours = charts.colours(sample)
    axes = [
        plot.fan_of(panels.new_axes(), {name: select(own, index)}, colours, by_valid_time=True)
        for name, own in sample.items()
    ]
    caption = "The latest verified forecasts" if along == time else "The latest verified forecast"
    caption += f": {', '.join(where)}." if where else "."
    yield Section("An example", caption, panels.on_one_scale([charts.lift_legend(ax) for ax in axes]))


def _best_place(counts: xr.DataArray, time: Hashable | None) -> Array:
    """Of those with the most cases at the latest time, the middle one. A grid's last is often a pole."""
    places = np.argwhere(counts.values == counts.values.max())
    if time in counts.dims:
        when = places[:, counts.dims.index(time)]
        places = places[when == when.max()]
    return np.asarray(places[len(places) // 2])


def _longest_stretch(rows: Array, issue: xr.Variable) -> Array:
    """A fan must not bridge a gap, such as a summer without forecasts."""
    steps = np.abs(np.diff(issue.values[rows]))
    stretches = np.split(rows, 1 + np.flatnonzero(steps > _FAN_GAP * np.median(steps)))
    return np.asarray(max(reversed(stretches), key=len))


def _calibration(findings: Findings, dims: Dims) -> Section:
    drawn = [panels.of(charts.lift_legend(plot.pit_chart_of(panels.new_axes(), findings.sample, _PIT_BINS)))]
    caption = (
        "A forecast is calibrated if things happen as often as it says. Its histogram is then flat. "
        "A U means too little spread, and a slope a bias."
    )
    terms = {name: _decomposed(own, findings.sites, dims) for name, own in findings.sample.items()}
    # Each forecast's terms, as means over its leads.
    means = xr.concat([own.mean(keep_attrs=True).reset_coords(drop=True) for own in terms.values()], FORECAST)
    if means["calibration_error"].notnull().any():
        ax = plot.decomposition(means.assign_coords({FORECAST: list(terms)}), ax=panels.new_axes())
        ax.set_xlabel("")
        drawn.append(panels.of(ax))
        caption += (
            " Calibration error is the part of the CRPS that recalibrating on these cases would remove. "
            "The bars are unweighted, and may rest on a sample of the leads and sites."
        )
    return Section("Calibration", caption, drawn)


def _decomposed(pairs: Paired, sites: tuple[str, ...], dims: Dims) -> xr.Dataset:
    if lead := dimension_of(pairs.members, pairs.roles.lead):
        stride = (pairs.members.sizes[lead] - 1) // _DECOMPOSED_LEADS + 1
        pairs = select(pairs, {lead: slice(None, None, stride)})
    terms: xr.Dataset = progress.compute(decomposition_of(pairs, None, "crps", sites, dims), "Decomposing")
    return terms
