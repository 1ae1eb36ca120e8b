"""The report: one HTML file that needs nothing else."""

import base64
import io
import os
from collections.abc import Iterable, Iterator, Mapping
from importlib.metadata import version
from math import prod
from textwrap import fill
from typing import Any

import numpy as np
import xarray as xr
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure

from forecast_recal.atomic import atomic_path, check_target
from forecast_recal.cases import progress, times
from forecast_recal.cases.roles import Dims, dimension_of
from forecast_recal.errors import warn
from forecast_recal.report import charts, plot, tables
from forecast_recal.report.course import Course
from forecast_recal.report.findings import Findings
from forecast_recal.report.text import label_text, lead_names, quantity
from forecast_recal.verification.common import Forecasts, in_sample, on_common_cases, select
from forecast_recal.verification.decomposition import decomposition_of
from forecast_recal.verification.evaluation import FORECAST
from forecast_recal.verification.inputs import Paired

_DECOMPOSED_LEADS = 12
_FAN_TIMES = 45
_WIDTH = 9.4  # inches, which fill the page's column
_COURSE_HEIGHT = 2.1  # inches. The panels through time are stacked, so that their dates line up.
_COURSE_TITLE = 26  # characters in a line of such a panel's axis title


def write_report(
    forecasts: Forecasts,
    observation: xr.DataArray,
    path: str | os.PathLike[str],
    *,
    reference: str | None = None,
    over: str | Iterable[str] | None = None,
    threshold: float | None = None,
    title: str | None = None,
    dims: Dims = None,
) -> str:
    """Write an HTML page that says which forecast is better, where, and whether it is still calibrated.

    Args:
        forecasts: Ensembles, quantiles or `Distribution`s by name, as in ``{"raw": raw, "new": new}``.
        observation: Paired with each as in `pair`.
        path: The file to write, whole or not at all.
        reference: The name of the forecast that the others are measured against. By default the first.
        over: Dimensions that form a vector, for the energy score.
        threshold: The event of the reliability diagram. By default, the observations' upper quartile.
        title: The heading. By default, the forecast's long name.
        dims: Names for the roles ``"member"``, ``"time"`` and ``"lead"``, to override detection.

    Returns:
        The answer with which the page opens, as plain text.

    Examples:
        >>> import tempfile
        >>> from forecast_recal import simulate
        >>> forecast, observation, truth = simulate.bimodal(100)
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     write_report({"narrow": forecast, "truth": truth}, observation, f"{folder}/report.html")[:31]
        '“truth” is better than “narrow”'
    """
    check_target(path)
    found = on_common_cases(forecasts, observation, dims=dims)
    cautions = in_sample(found)
    for caution in cautions:
        warn(caution)
    findings, first = Findings.of(found, reference, over), next(iter(found.values()))
    answers = [findings.answer(name) for name in findings.overall or found]
    environment = Environment(
        loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined
    )
    page = environment.get_template("page.html").render(
        title=title or f"Forecast verification: {quantity(first.members)}",
        scope=_scope(findings, first),
        cautions=cautions,
        answers=answers,
        on_reference=findings.miscalibration(findings.reference) if findings.overall else "",
        figures=list(_figures(findings, threshold, dims)),
        table=tables.rows(findings.evaluation, None if findings.lead is None else str(findings.lead.name)),
        totals=tables.totals(findings.evaluation),
        units=findings.units,
        version=version("forecast-recal"),
    )
    with atomic_path(path) as scratch:
        scratch.write_text(page, encoding="utf-8")
    return "\n".join(line for headline, details in answers for line in (headline, *details))


def _scope(findings: Findings, first: Paired) -> str:
    line = times.timeline(first.members, first.roles)
    start, end = (
        times.show(pick(line.issue.values), line.calendar).replace("T", " ") for pick in (np.min, np.max)
    )
    count = int(findings.evaluation["count"].isel({FORECAST: 0}).sum())
    sizes = (first.observation.sizes, next(iter(findings.sample.values())).observation.sizes)
    sites, sampled = (prod(own[dim] for dim in findings.sites) for own in sizes)
    text = f"{count:,} cases, issued from {start} to {end}"
    text += f", over {sites:,} values of {' × '.join(findings.sites)}." if sites > 1 else "."
    return text + f" Calibration is checked on {sampled:,} of them." * (sampled < sites)


def _figures(findings: Findings, threshold: float | None, dims: Dims) -> Iterator[dict[str, str]]:
    sample, colours = findings.sample, charts.colours(findings.sample)
    figure, axes = _figure(2 if findings.by_lead else 1)
    plot.score_by_lead(findings.evaluation, ax=axes[0], dims=dims)
    if findings.by_lead:
        gains = {
            name: [(-own[key] / own["score_b"]).values for key in ("difference", "upper", "lower")]
            for name, own in findings.by_lead.items()
        }
        x = charts.along(axes[1], findings.lead, True)
        charts.skill(axes[1], x, gains, f"CRPS reduction against {findings.reference}", colours)
    yield _section(
        figure,
        "Score by lead time",
        "The continuous ranked probability score (CRPS) is the error of the whole distribution: lower is "
        "better. Shading is a 95% confidence interval that allows for errors that persist from day to day.",
    )

    if findings.course is not None:
        yield _through_time(findings.course, findings.reference)

    if example := _example(sample):
        figure, axes = _figure(len(sample), sharey=True)
        for ax, (name, own) in zip(axes, example[0].items(), strict=True):
            plot.fan_of(ax, {name: own}, colours)
        yield _section(figure, "An example", example[1])

    observed = next(iter(sample.values())).observation
    if threshold is None:
        threshold = float(f"{np.nanquantile(observed.values, 0.75):.3g}")
    figure, axes = _figure(2)
    plot.pit_chart_of(axes[0], sample, 10)
    plot.reliability_chart_of(axes[1], sample, threshold, 10)
    yield _section(
        figure,
        "Calibration",
        "A calibrated forecast follows the dashed lines. On the left, a U means too little spread and a "
        "slope a bias. On the right, larger dots hold more cases. Both take all leads together.",
    )

    figure, axes = _figure(len(sample), sharey=True)
    decomposed = False
    for ax, (name, own) in zip(axes, sample.items(), strict=True):
        if lead := dimension_of(own.members, own.roles.lead):
            own = select(
                own, {lead: slice(None, None, (own.members.sizes[lead] - 1) // _DECOMPOSED_LEADS + 1)}
            )
        result = decomposition_of(own, None, "crps", findings.sites, dims)
        result = progress.compute(result, "Decomposing")
        decomposed |= bool(result["calibration_error"].notnull().any())
        plot.decomposition(result, ax=ax, dims=dims).set_title(name, parse_math=False, fontsize=10)
    axes[0].set_ylim(top=max(1.5 * ax.dataLim.y1 for ax in axes) or None)
    if decomposed:
        yield _section(
            figure,
            "What recalibration can remove",
            "Calibration error is the CRPS that a cross-validated recalibration on these same cases "
            "removes. It is a lower bound, and can fall a little below zero where nothing is left.",
        )


def _through_time(course: Course, reference: str) -> dict[str, str]:
    scores = ["crps"]
    caption = "Each point takes one period's leads and sites together."
    if course.covered:
        scores.insert(0, "coverage")
        caption += (
            " A calibrated forecast stays near the dashed 80%, and one that has gone stale falls away. An "
            "observation that ties with members, as on a dry day, counts in part."
        )
    for name, nominal in course.nominal.items():
        if nominal < course.interval:
            caption += f" “{name}” has few members, so their range is used: it should hold {nominal:.0%}."
    if len(course.crps) > 1:
        scores.append("skill")
        caption += " The CRPS also follows how hard a period was to forecast; its reduction does so less."
    figure = Figure(figsize=(_WIDTH, 0.6 + _COURSE_HEIGHT * len(scores)), layout="constrained")
    axes = figure.subplots(len(scores), sharex=True, squeeze=False)[:, 0]
    for ax, score in zip(axes, scores, strict=True):
        plot.course_chart_of(ax, course, score, reference)
        ax.set_ylabel(fill(ax.get_ylabel(), _COURSE_TITLE), parse_math=False)
        ax.label_outer()
    figure.align_ylabels()
    return _section(figure, "Through time", caption)


def _example(sample: Mapping[str, Paired]) -> tuple[dict[str, Paired], str] | None:
    """The latest of the best-observed issue times along the leads; with few leads, the latest weeks."""
    first = next(iter(sample.values()))
    time, lead = (dimension_of(first.members, role) for role in (first.roles.time, first.roles.lead))
    along = lead if lead and (first.members.sizes[lead] >= 5 or not time) else time
    if along is None or first.members.sizes[along] < 2:
        return None
    usable = first.observation.notnull()
    for own in sample.values():
        usable = usable & own.members.notnull().any(own.member)
    counts = usable.sum(along).compute()
    best = np.unravel_index(counts.size - 1 - np.argmax(counts.values.ravel()[::-1]), counts.shape)
    index: dict[Any, Any] = {dim: [position] for dim, position in zip(counts.dims, best, strict=True)}
    where = [
        f"lead {lead_names(counts[first.roles.lead])[i]}"
        if dim == lead
        else f"{'issued' if dim == time else dim} {label_text(counts[dim].values[i])}"
        for dim, (i,) in index.items()
    ]
    if along == time:
        index[time] = np.flatnonzero(usable.isel(index).values.ravel())[-_FAN_TIMES:]
        if len(index[time]) < 2:
            return None
    caption = f"The latest verified forecast{'s' * (along == time)}{': ' * bool(where)}{', '.join(where)}."
    return {name: select(own, index) for name, own in sample.items()}, caption


def _figure(panels: int, **options: Any) -> tuple[Figure, list[Any]]:
    columns, rows = min(panels, 2), (panels + 1) // 2
    figure = Figure(figsize=(_WIDTH, 3.5 * rows), layout="constrained")
    axes = list(figure.subplots(rows, columns, squeeze=False, **options).flat)
    for spare in axes[panels:]:
        spare.remove()
    return figure, axes[:panels]


def _section(figure: Figure, heading: str, caption: str) -> dict[str, str]:
    figure.savefig(picture := io.BytesIO(), format="png", dpi=170)
    return {"heading": heading, "caption": caption, "png": base64.b64encode(picture.getvalue()).decode()}
