"""JOINED

The sections on leads, on time and on calibration, and an example.

When a forecast gains, and whether it beats climatology.
"""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from textwrap import fill
from typing import Any

import numpy as np
import xarray as xr

from forecast_recal.core.arrays import Array
from forecast_recal.core.numerics.sampling import Sampling
from forecast_recal.errors import InputError
from forecast_recal.execution import progress
from forecast_recal.labelled.roles import Dims, dimension_of, group_dims
from forecast_recal.labelled.time import times
from forecast_recal.report import charts, panels, plot
from forecast_recal.report.by_period import ByPeriod
from forecast_recal.report.findings import Findings
from forecast_recal.report.panels import Section
from forecast_recal.report.text import label_text, lead_names, season_text, skill_title, with_units
from forecast_recal.verification.case_scores import crps_of
from forecast_recal.verification.climatology import climatology
from forecast_recal.verification.common_cases import select, shared_values
from forecast_recal.verification.evaluation import FORECAST, by_calendar
from forecast_recal.verification.grouping import Grouping, skill_of
from forecast_recal.verification.paired_forecast import Paired, units_of
from forecast_recal.verification.scaling import divided

_FAN_TIMES = 45  # More would blur on a phone.
_FAN_LEADS = 5  # With fewer, the example runs through time.
_FAN_GAP = 5  # usual steps between issues
_PIT_BINS = 10
_TIME_PANEL_HEIGHT = 2.1  # inches. The panels through time are stacked, so that their dates line up.
_TIME_PANEL_TITLE = 20  # characters in a line of such a panel's axis title


def by_lead(findings: Findings, dims: Dims) -> Iterator[Section]:
    evaluation, usual = findings.evaluation.isel(findings.usual_leads), findings.usual_leads
    if findings.lead is None or not usual or (lead := findings.lead.isel(usual)).size < 2:
        return
    axes = [plot.score_by_lead(evaluation, ax=panels.new_axes(), dims=dims)]
    caption = f"{'A bar' if lead.size <= charts.MOST_BARS else 'Shading'} is a 95% confidence interval."
    if findings.by_lead:
        gains = {
            name: [
                (-own[key] / own["score_b"]).isel(usual).values for key in ("difference", "upper", "lower")
            ]
            for name, own in findings.by_lead.items()
        }
        ax, title = panels.new_axes(), skill_title(findings.reference)
        axes.append(
            charts.skill(ax, charts.along(ax, lead, True), gains, title, charts.colours(findings.sized))
        )
        caption += f" Above the dashed line, a forecast beats “{findings.reference}”."
    yield Section("By lead time", caption, [panels.of(charts.lift_legend(ax)) for ax in axes])


def through_time(by_period: ByPeriod, reference: str) -> Section:
    scores = ["crps"]
    caption = "Each point takes all the cases of one period."
    if by_period.covered:
        scores.insert(0, "coverage")
        caption += " A calibrated forecast stays near the dashed 80%."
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


def example(sample: Mapping[str, Paired], quantity: str) -> Iterator[Section]:
    """The latest run that is observed as usual, along the leads; with few leads, the latest weeks."""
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
        elif dim == time:
            issue, calendar = times.to_numbers(counts[first.roles.time])
            clock = times.local(issue.values, calendar, first.timezone)[position]
            where.append(f"issued {times.show(clock, calendar).removesuffix('T00:00').replace('T', ' ')}")
        else:
            where.append(f"{dim} {label_text(counts[dim].values[position])}")
    if along == time:
        index[time] = np.flatnonzero(usable.isel(index).values.ravel())[-_FAN_TIMES:]
        if len(index[time]) < 2:
            return
        index[time] = _longest_stretch(index[time], times.to_numbers(first.members[first.roles.time])[0])
    colours = charts.colours(sample)
    axes = [
        plot.fan_of(
            panels.new_axes(), {name: select(own, index)}, colours, by_valid_time=True, title=quantity
        )
        for name, own in sample.items()
    ]
    caption = "The latest verified forecasts" if along == time else "The latest verified forecast"
    caption += f": {', '.join(where)}." if where else "."
    yield Section("An example", caption, panels.on_one_scale([charts.lift_legend(ax) for ax in axes]))


def _best_place(counts: xr.DataArray, time: Hashable | None) -> Array:
    """Of the latest with a usual number of cases, the middle one. A grid's last is often a pole."""
    places = np.argwhere(counts.values >= np.median(counts.values[counts.values > 0]))
    if time in counts.dims:
        when = places[:, counts.dims.index(time)]
        places = places[when == when.max()]
    return np.asarray(places[len(places) // 2])


def _longest_stretch(rows: Array, issue: xr.Variable) -> Array:
    """A fan must not bridge a gap, such as a summer without forecasts."""
    steps = np.abs(np.diff(issue.values[rows]))
    stretches = np.split(rows, 1 + np.flatnonzero(steps > _FAN_GAP * np.median(steps)))
    return np.asarray(max(reversed(stretches), key=len))


def calibration(found: Mapping[str, Paired]) -> Section:
    caption = "A calibrated forecast has a flat histogram. A U means too little spread, and a slope a bias."
    ax = plot.pit_chart_of(panels.new_axes(), found, _PIT_BINS)
    return Section("Calibration", caption, [panels.of(charts.lift_legend(ax))])


_LEAST_COVER = 0.5  # of the cases, for which other years must have been observed


def by_season(findings: Findings, parts: Sequence[str]) -> Iterator[Section]:
    """One for each part of the valid time that has several values."""
    for part in parts:
        with suppress(InputError):  # Times that are no dates have no seasons.
            means = progress.compute(by_calendar(_means, findings.sized, [part]), f"Scoring by {part}")
            if (means["count"] > 0).sum() > 1:
                yield _season_section(findings, means["crps"].isel({part: means["count"].values > 0}), part)


def _season_section(findings: Findings, crps: xr.DataArray, part: str) -> Section:
    labels = xr.DataArray([season_text(each) for each in crps[part].values], dims=part, name=part)
    draw = partial(charts.bars, labels=labels, colour=charts.colours(findings.sized))
    crps, first = crps.transpose(FORECAST, part), findings.sized[findings.reference]
    axes = [draw(panels.new_axes(), crps, title=with_units("CRPS", units_of(first)))]
    if crps.sizes[FORECAST] > 1:
        reference = {FORECAST: findings.reference}
        skill, ax = skill_of(crps.drop_sel(reference), crps.sel(reference, drop=True)), panels.new_axes()
        charts.shares_about(ax, 0)
        axes.append(draw(ax, skill, title=skill_title(findings.reference)))
    caption = f"The {part} is that of the valid time, in {first.timezone or 'UTC'}."
    return Section(f"By {part}", caption, [panels.of(ax) for ax in axes])


def skill_against_climatology(
    findings: Findings, observation: xr.DataArray, dims: Dims
) -> xr.DataArray | None:
    """Each forecast's, on the cases that other years were observed for. None if those are few."""
    found, first = findings.record.found, findings.record.first
    try:
        members = climatology(observation, first.members, dims={**(dims or {}), "member": first.member})
    except InputError:  # One year has no climatology.
        return None
    assert isinstance(members, xr.DataArray)
    pairs = replace(
        first, members=members, member=str(members.dims[-1]), weights=None, sampling=Sampling.QUANTILES
    )
    unused_name = f"climatology of {max(found, key=len)}"
    sized = divided({**found, unused_name: pairs}, findings.record.sizes)
    means = progress.compute(_means(sized), "Scoring climatology")
    if means["count"] < _LEAST_COVER * findings.record.cases.sum():
        return None
    return skill_of(means["crps"][:-1], means["crps"][-1].drop_vars(FORECAST))


def _means(found: Mapping[str, Paired]) -> xr.Dataset:
    """The `count` of the common cases, and each forecast's mean `crps`."""
    first = next(iter(found.values()))
    crps = shared_values({name: crps_of(own) for name, own in found.items()})
    base = next(iter(crps.values()))
    grouping = Grouping.of(base, first.roles, group_dims(base, first.roles), first.case_weights)
    means = xr.Variable.concat([grouping.mean(own).variable for own in crps.values()], FORECAST)
    count = (grouping.weight_of(base) > 0).sum().variable
    return xr.Dataset({"crps": means, "count": count}, {FORECAST: list(crps)})
