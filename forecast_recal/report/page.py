"""The report: one HTML file that needs nothing else."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from importlib.metadata import version
from typing import Any

import numpy as np
import xarray as xr
from jinja2 import Environment, PackageLoader, StrictUndefined

from forecast_recal.atomic import atomic_path, check_target
from forecast_recal.core.numerics.sampling import Sampling
from forecast_recal.errors import InputError
from forecast_recal.labelled.checks import check_choice
from forecast_recal.labelled.roles import Dims, dimension_of, find_roles, names
from forecast_recal.labelled.time import times
from forecast_recal.labelled.variables import pick
from forecast_recal.report import by_series, sections, tables
from forecast_recal.report.findings import Findings
from forecast_recal.report.sections import Section
from forecast_recal.report.text import counted, dates_text, quantity, units_text, with_units
from forecast_recal.report.verdict import Verdict, on_probabilities
from forecast_recal.verification.case_scores import crps_of
from forecast_recal.verification.caveats import caveats, warn_in_sample
from forecast_recal.verification.climatology import climatology
from forecast_recal.verification.common_cases import Forecasts, on_common_cases
from forecast_recal.verification.evaluation import FORECAST, PARTS
from forecast_recal.verification.grouping import CaseWeights, skill_of, usual_weights, weighted
from forecast_recal.verification.questions import Record
from forecast_recal.verification.scaling import FLOORED, floored, sizes_of, unlike_sizes

_SAY_NOTHING = ("forecast", "observation", "observed", "actual", "obs", "value", "y")  # as a quantity's name
_LEAST_COVER = 0.5  # of the cases, for which other years must have been observed
_PAGES = Environment(loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined)


def write_report(
    forecasts: Forecasts,
    observation: xr.DataArray,
    path: str | os.PathLike[str],
    *,
    reference: str | None = None,
    over: str | Iterable[str] | None = None,
    weights: CaseWeights = None,
    by: str | Iterable[str] = "season",
    threshold: float | Sequence[float] | None = None,
    inclusive: bool = False,
    below: bool = False,
    scaled: bool | None = None,
    title: str | None = None,
    dims: Dims = None,
) -> str:
    """Write an HTML page that says whether to use each forecast, and shows where and when it does well.

    The verdict answers four questions. Is the forecast better overall? Is it better for most series? Can its
    probabilities be taken at their word? Is it better for your events, and for the highest values? Its first
    line starts with "Better", "Mixed", "Worse" or "Not known". A clear no to any question rules out "Better".

    Args:
        forecasts: Ensembles, quantiles or `Distribution`s by name, as in ``{"raw": raw, "new": new}``.
        observation: Paired with each as in `pair`.
        path: The file to write, whole or not at all.
        reference: The name of the forecast that the others are measured against. By default the first.
        over: Dimensions that form a vector, for the energy score.
        weights: As in `evaluate`.
        by: The parts of the valid time to draw the scores by, as in `evaluate`.
        threshold: One or several events for the verdict to judge. Without any, the page only draws frost or
            heat for a temperature, and some amounts for a variable that is often zero, such as rain.
        inclusive: Whether a value on a threshold counts as above it.
        below: Whether the event is a value at or under a threshold. The lowest values are then judged too.
        scaled: As in `evaluate`, but no series is left out, and no size is under a tenth of the median. By
            default, scores are scaled if a size is over ten times the median and no `weights` are given.
        title: The heading. By default it names the quantity and its units.
        dims: Names for the roles ``"member"``, ``"time"`` and ``"lead"``, to override detection.

    Returns:
        The verdicts with which the page opens, as plain text. The forecast with the lowest error comes first,
        and a blank line parts it from the next.

    Examples:
        >>> import tempfile
        >>> from forecast_recal import simulate
        >>> forecast, observation, truth = simulate.bimodal(100)
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     text = write_report({"narrow": forecast, "truth": truth}, observation, f"{folder}/page.html")
        >>> text.splitlines()[0]
        'Better: use “truth”.'
    """
    check_target(path)
    for part in names(by):
        check_choice(part, PARTS, "by")
    check_choice(scaled, (None, False, True), "scaled")
    found = on_common_cases(forecasts, observation, dims=dims)
    first = next(iter(found.values()))
    cautions = warn_in_sample(found)
    observed = pick(observation, first.members.name, "observation", alone=True)
    sizes = floored(sizes_of(observed, first, dims)) if scaled else None
    if scaled is None and weights is None:
        sizes = unlike_sizes(observed, first, dims)
    if weights is None:
        weights = usual_weights(first, first.series_dims)
    reference = next(iter(found)) if reference is None else reference
    record = Record(weighted(found, weights, ()), reference, sizes)
    findings = Findings(record, over, threshold, inclusive, below)
    judged = [name for name in findings.ranked if name != reference or len(found) == 1]
    verdicts = [Verdict.of(findings, name) for name in judged]

    content = _content(findings, observed, names(by), dims)
    content["scope"] += _on_weights(weights)
    page = _PAGES.get_template("page.html").render(content, title=title, cautions=cautions, verdicts=verdicts)
    with atomic_path(path) as scratch:
        scratch.write_text(page, encoding="utf-8")
    return "\n\n".join(verdict.text() for verdict in verdicts)


def _content(findings: Findings, observed: xr.DataArray, parts: Sequence[str], dims: Dims) -> dict[str, Any]:
    """What the page shows besides the verdicts."""
    record, evaluation, units = findings.record, findings.evaluation, findings.score_units
    what = _quantity(findings, observed)
    return {
        "subject": with_units(f"Forecasts of {what}" if what else "Forecast verification", findings.units),
        "scope": _scope(findings),
        "caveats": [FLOORED] * findings.is_scaled + caveats(record.found),
        "reference": record.reference,
        "on_reference": on_probabilities(findings, record.reference) if len(record.found) > 1 else None,
        "ranking": tables.ranking(evaluation, units, _against_climatology(record, observed, dims)),
        "sections": list(_sections(findings, observed, parts, what or "value", dims)),
        "table": tables.rows(evaluation, None if findings.lead is None else str(findings.lead.name)),
        "energy": tables.energy_line(evaluation, units),
        "units": units_text(units),
        "version": version("forecast-recal"),
    }


def _sections(
    findings: Findings, observed: xr.DataArray, parts: Sequence[str], what: str, dims: Dims
) -> Iterator[Section]:
    """Those that have something to show, in order."""
    record, usual = findings.record, findings.usual_leads
    yield from sections.by_lead(findings, dims)
    yield from by_series.sections(findings)
    for part in parts:
        yield from sections.by_calendar(findings, part)
    if findings.by_period:
        yield sections.through_time(findings.by_period, findings.score_units)
    yield from sections.example(record.found, what)
    yield from sections.events(findings)
    yield sections.calibration(record.found)
    is_by_lead = dimension_of(observed, find_roles(observed, dims).lead) is not None
    if not (is_by_lead and sections.is_running_total(findings.sample, record.first.roles.lead)):
        yield from sections.totals_and_peaks(
            {name: own.select(usual) for name, own in findings.sized.items()}
        )


def _against_climatology(record: Record, observed: xr.DataArray, dims: Dims) -> dict[str, xr.DataArray]:
    """A column of skills, on the cases that other years were observed for. There is none if those are few."""
    first = record.first
    try:
        members = climatology(observed, first.members, dims={**(dims or {}), "member": first.member})
    except InputError:  # One year has no climatology.
        return {}
    assert isinstance(members, xr.DataArray)
    climate = replace(
        first, members=members, member=str(members.dims[-1]), weights=None, sampling=Sampling.QUANTILES
    )
    error = crps_of(climate)
    scores = (error, *(own.where(error.notnull()) for own in record.crps.values()))
    base, *others = record.sums(*map(record.scaled, scores))
    if base.counts.sum() < _LEAST_COVER * record.cases.sum():
        return {}
    means = xr.DataArray([own.mean for own in others], {FORECAST: list(record.found)})
    return {"against climatology": skill_of(means, xr.DataArray(base.mean))}


def _quantity(findings: Findings, observed: xr.DataArray) -> str:
    """Empty if nothing names it. The columns of a table of several forecasts are named after their models."""
    found = findings.record.found
    own = {quantity(each.members) for each in found.values()}
    described = [*(own if len(own) == 1 else ()), quantity(observed)]
    return next((each for each in described if each.lower() not in _SAY_NOTHING and each not in found), "")


def _scope(findings: Findings) -> str:
    record, first = findings.record, findings.record.first
    line = first.timeline
    scored = times.local(np.unique(line.issue.values)[record.cases > 0], line.calendar, first.timezone)
    text = f"{counted(int(record.cases.sum()), 'case')}, issued from {dates_text(scored, line.calendar)}"
    return f"{text}, for {record.series:,} {findings.noun}." if record.series > 1 else f"{text}."


def _on_weights(weights: CaseWeights) -> str:
    if isinstance(weights, xr.DataArray):
        return " The means are weighted."
    return " The means are weighted by area." if weights == "area" else ""
