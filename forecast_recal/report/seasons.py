"""When a forecast gains, and whether it beats climatology."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import xarray as xr

from forecast_recal.core.numerics.sampling import Sampling
from forecast_recal.errors import InputError
from forecast_recal.execution import progress
from forecast_recal.labelled.roles import Dims, group_dims
from forecast_recal.report import charts, panels
from forecast_recal.report.findings import Findings
from forecast_recal.report.panels import Section
from forecast_recal.report.text import season_text, skill_title, with_units
from forecast_recal.verification.calendar_groups import by_calendar
from forecast_recal.verification.climatology import climatology
from forecast_recal.verification.common_cases import shared_values
from forecast_recal.verification.evaluation import FORECAST
from forecast_recal.verification.grouping import Grouping, skill_of
from forecast_recal.verification.inputs import Paired, units_of
from forecast_recal.verification.scaling import divided
from forecast_recal.verification.scores import crps_of

_LEAST_COVER = 0.5  # of the cases, for which other years must have been observed


def sections(findings: Findings, parts: Sequence[str]) -> Iterator[Section]:
    """One for each part of the valid time that has several values."""
    for part in parts:
        with suppress(InputError):  # Times that are no dates have no seasons.
            means = progress.compute(by_calendar(_means, findings.sized, [part]), f"Scoring by {part}")
            if (means["count"] > 0).sum() > 1:
                yield _section(findings, means["crps"].isel({part: means["count"].values > 0}), part)


def _section(findings: Findings, crps: xr.DataArray, part: str) -> Section:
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
