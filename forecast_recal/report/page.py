"""The report: one HTML file that needs nothing else."""

import os
from collections.abc import Iterable, Iterator, Sequence
from importlib.metadata import version
from math import prod

import numpy as np
import xarray as xr
from jinja2 import Environment, PackageLoader, StrictUndefined

from forecast_recal.atomic import atomic_path, check_target
from forecast_recal.errors import warn
from forecast_recal.labelled.checks import check_choice
from forecast_recal.labelled.roles import Dims, names
from forecast_recal.labelled.time import times
from forecast_recal.labelled.variables import pick
from forecast_recal.report import sections, tables
from forecast_recal.report.answer import Answer, Finding
from forecast_recal.report.extremes import Extremes
from forecast_recal.report.findings import Findings, site_dims
from forecast_recal.report.seasons import Seasons
from forecast_recal.report.text import quantity, units_text
from forecast_recal.report.trajectories import Trajectories
from forecast_recal.verification.calendar_groups import PARTS
from forecast_recal.verification.caveats import caveats
from forecast_recal.verification.common_cases import Forecasts, in_sample, on_common_cases
from forecast_recal.verification.evaluation import FORECAST
from forecast_recal.verification.inputs import Paired
from forecast_recal.verification.weighting import CaseWeights, usual_weights, weighted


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
    title: str | None = None,
    dims: Dims = None,
) -> str:
    """Write an HTML page that says whether to use each forecast, and shows where and when it does well.

    The verdict is "Better" or "Worse" if the test of `compare` finds a difference in CRPS at the 5% level,
    over all leads and sites. Otherwise it is "Not known", as it is for a gain on the model's training dates.
    With members and several leads, the page also checks their totals and peaks over the leads. Scores use all
    sites, but on a large network calibration is checked on an even sample of them.

    Args:
        forecasts: Ensembles, quantiles or `Distribution`s by name, as in ``{"raw": raw, "new": new}``.
        observation: Paired with each as in `pair`.
        path: The file to write, whole or not at all.
        reference: The name of the forecast that the others are measured against. By default the first.
        over: Dimensions that form a vector, for the energy score.
        weights: As in `evaluate`. The calibration test and the decomposition weigh all cases alike.
        by: The parts of the valid time to draw the scores by, as in `evaluate`.
        threshold: One or several events to judge. By default, for a temperature, the first that occurs of
            frost, over 30 °C and over 25 °C; three amounts for a variable that is often zero, such as rain;
            and otherwise the observations' upper quartile.
        inclusive: Whether a value on a threshold counts as above it. Frost is always below 0 °C.
        title: The heading. By default, the forecast's long name.
        dims: Names for the roles ``"member"``, ``"time"`` and ``"lead"``, to override detection.

    Returns:
        The verdicts and actions with which the page opens, as plain text. A blank line parts the forecasts.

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
    found = on_common_cases(forecasts, observation, dims=dims)
    first = next(iter(found.values()))
    cautions = in_sample(found)
    for caution in cautions:
        warn("in_sample", caution)
    if weights is None:
        weights = usual_weights(first, site_dims(first))
    found = weighted(found, weights, ())
    findings = Findings.of(found, reference, over)
    record = pick(observation, first.members.name, "observation", alone=True)
    seasons = Seasons.of(found, record, findings.reference, names(by), dims)
    extremes = Extremes.of(found, findings, threshold, inclusive)
    trajectories = Trajectories.of(found)

    def on_forecast(name: str) -> Iterator[Finding]:
        """With the most urgent first."""
        yield from findings.on_comparison(name)
        yield from findings.on_calibration(name)
        for part in (extremes, seasons, trajectories):
            yield from part.findings(name)
        if findings.by_site is not None and name != findings.reference:
            yield findings.by_site.finding(name)

    answers = {
        name: Answer.of(findings.verdict(name), on_forecast(name)) for name in findings.overall or found
    }
    others = {name: answer.others for name, answer in answers.items()}
    others.setdefault(findings.reference, [each.text for each in on_forecast(findings.reference)])
    environment = Environment(
        loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined
    )
    page = environment.get_template("page.html").render(
        title=title or f"Forecast verification: {quantity(first.members)}".removesuffix(": forecast"),
        scope=_scope(findings, first) + _on_weights(weights),
        cautions=cautions,
        caveats=caveats(found),
        answers=answers.values(),
        others=others,
        sections=[*sections.every(findings, seasons, extremes, dims), *trajectories.sections()],
        table=tables.rows(findings.evaluation, None if findings.lead is None else str(findings.lead.name)),
        totals=tables.totals(findings.evaluation),
        units=units_text(findings.units),
        version=version("forecast-recal"),
    )
    with atomic_path(path) as scratch:
        scratch.write_text(page, encoding="utf-8")
    return "\n\n".join(answer.text() for answer in answers.values())


def _scope(findings: Findings, first: Paired) -> str:
    line = times.timeline(first.members, first.roles)
    ends = np.min(line.issue.values), np.max(line.issue.values)
    start, end = (times.show(each, line.calendar).partition("T")[0] for each in ends)
    count = int(findings.evaluation["count"].isel({FORECAST: 0}).sum())
    sizes = (first.observation.sizes, next(iter(findings.sample.values())).observation.sizes)
    sites, sampled = (prod(own[dim] for dim in findings.sites) for own in sizes)
    text = f"{count:,} cases, issued from {start} to {end}"
    text += f", for {sites:,} series by {' and '.join(findings.sites)}." if sites > 1 else "."
    if sampled < sites:
        text += f" Calibration is checked on {sampled:,} of them."
    return text


def _on_weights(weights: CaseWeights) -> str:
    if isinstance(weights, xr.DataArray):
        return " The means are weighted."
    return " The means are weighted by area." if weights == "area" else ""
