"""The charts of `plot` and of the report. Users' text is never read as mathematics."""

from collections.abc import Mapping
from textwrap import fill
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.ticker import MaxNLocator, MultipleLocator, PercentFormatter

from forecast_recal.core.arrays import Array
from forecast_recal.core.numerics.bounds import point_masses_at_ends
from forecast_recal.core.verification.sample_scores import silverman
from forecast_recal.core.verification.summaries import normalised, quantiles_of
from forecast_recal.labelled.roles import find_roles
from forecast_recal.labelled.time import times
from forecast_recal.report.findings import ByPeriod
from forecast_recal.report.text import event_text, label_text, lead_scale, quantity, skill_title, with_units
from forecast_recal.verification.events import Event, reliability_of
from forecast_recal.verification.histograms import pit_of
from forecast_recal.verification.paired_forecast import Paired

_NARROWING = 0.7  # Silverman's rule is made for one mode, and would blur two.
_SHOWN_LEVELS = (0.003, 0.997)  # A far atom of little weight must not stretch the picture.
_TAIL = 2.5  # bandwidths, beyond which a kernel has all but vanished
_FAN_LEVELS = np.array([0.05, 0.25, 0.5, 0.75, 0.95])
_PALETTE = ("#E69F00", "#0072B2", "#009E73", "#CC79A7", "#D55E00", "#56B4E9", "#777777")  # Okabe and Ito
_GUIDE: dict[str, Any] = {"color": "0.25", "linewidth": 1, "linestyle": "--"}
_LEVEL_LETTERS = 36  # So many fit side by side along an axis.
_LABEL_LETTERS = 24  # in a line of one label there
_TITLE_LETTERS = 40  # So many fit in a line of an axis title or a legend.
_MOST_TICKS, _MOST_LABELS, _MOST_DOTS = 10, 12, 16  # along an x axis, before they crowd
_HALF_A_DAY = 12  # hours. Longer ranges of leads get ticks that keep to the clock.
MOST_BARS = 3  # With more points, intervals are drawn as a band.
_BAR_GAP, _BAR_MARGIN = 0.04, 0.3  # of the x range: between the forecasts' bars, and beside the outermost
_EPOCH_YEAR = 1970  # from which `times.to_numbers` counts

Colours = Mapping[str, str]


def colours(names: Any) -> Colours:
    """One colour for each forecast, which colour-blind readers can tell apart."""
    return {str(name): _PALETTE[i % len(_PALETTE)] for i, name in enumerate(names)}


def wrapped(text: str) -> str:
    """In lines that leave room for the axes, however long a user's name is."""
    return fill(text, _TITLE_LETTERS)


def finish(ax: Axes, handles: Mapping[str, Any], y: str, x: str | None = None) -> Axes:
    ax.set_ylabel(wrapped(y), parse_math=False)
    if x is not None:
        ax.set_xlabel(x, parse_math=False)
    ax.spines[["top", "right"]].set_visible(False)
    if handles:
        legend = ax.legend(
            [*handles.values()], ["" for _ in handles], framealpha=0.7, edgecolor="none", fontsize=9
        )
        for text, name in zip(legend.get_texts(), handles, strict=True):
            text.set(text=wrapped(name), parse_math=False)
    return ax


def lift_legend(ax: Axes) -> Axes:
    """Move it above axes that have no title, where it hides nothing."""
    legend = ax.get_legend()
    assert legend is not None
    legend.set_loc("lower left")
    legend.set_bbox_to_anchor((0, 1))
    return ax


def shares_about(ax: Axes, level: float) -> None:
    """Label the y axis in percent, with a dashed line at `level`."""
    ax.axhline(level, **_GUIDE)
    ax.yaxis.set_major_formatter(PercentFormatter(1))


def along(ax: Axes, coordinate: xr.DataArray | None, is_lead: bool) -> Array:
    """Lay the x axis out for a coordinate, and return where its labels go."""
    if coordinate is None:
        ax.set_xticks([])
        return np.zeros(1)
    if is_lead:
        values, unit = lead_scale(coordinate)
        ax.set_xlabel(with_units("Lead time", unit))
        if len(values) <= _MOST_TICKS:
            ax.set_xticks(values, [f"{value:g}" for value in values])
        elif unit == "h" and np.ptp(values) >= _HALF_A_DAY:
            ax.xaxis.set_major_locator(MultipleLocator(_hours_between_ticks(np.ptp(values))))
        else:
            ax.xaxis.set_major_locator(MaxNLocator(integer=True))
        return values
    is_time = find_roles(coordinate).time == coordinate.name
    ax.set_xlabel("Issue time" if is_time else str(coordinate.name), parse_math=False)
    if coordinate.dtype.kind in "iuf":
        return np.atleast_1d(coordinate.values)
    if coordinate.dtype.kind == "M":
        ax.xaxis.set_major_locator(locator := AutoDateLocator(minticks=3, maxticks=7))
        ax.xaxis.set_major_formatter(ConciseDateFormatter(locator))
        numbers, calendar = times.to_numbers(coordinate)
        return np.atleast_1d(times.to_dates(numbers.values, calendar))
    shown = np.arange(0, coordinate.size, coordinate.size // _MOST_LABELS + 1)
    names = [fill(label_text(label), _LABEL_LETTERS) for label in np.atleast_1d(coordinate.values)[shown]]
    is_crowded = len(names) * max(map(len, names), default=0) > _LEVEL_LETTERS
    slant: dict[str, Any] = {"rotation": 30, "ha": "right"} if is_crowded else {}
    ax.set_xticks(shown, names, parse_math=False, **slant)
    return np.arange(coordinate.size)


def _along_times(ax: Axes, numbers: Array, calendar: str | None, title: str) -> Array:
    """Lay the x axis out for times given as numbers, and return where they go."""
    if calendar == times.STANDARD:
        x = along(ax, xr.DataArray(times.to_dates(numbers, calendar), dims="time", name="time"), False)
        ax.set_xlabel(title)
        return x
    ax.set_xlabel(title if calendar is None else f"{title} (year)")
    ax.ticklabel_format(axis="x", useOffset=False)
    # Matplotlib knows no other calendar. Years with a fraction keep the gaps to scale.
    return numbers if calendar is None else np.asarray(_EPOCH_YEAR + numbers / times.year_length(calendar))


def along_valid_time(ax: Axes, pairs: Paired) -> Array:
    """Lay the x axis out for the cases' valid times, or else their issue times."""
    line = pairs.timeline
    clock = times.local(line.valid_or_issue.values.ravel(), line.calendar, pairs.timezone)
    return _along_times(ax, clock, line.calendar, "Issue time" if line.valid is None else "Valid time")


def _hours_between_ticks(span: float) -> float:
    """3, 6, 12, 24 and so on, which keep to the clock."""
    doublings = np.ceil(np.log2(span / (3 * (_MOST_TICKS - 1)))).clip(0)
    return float(3 * 2**doublings)


def _from_middle(number: int, count: int) -> float:
    """How many places one of `count` things in a row stands from their middle."""
    return number - (count - 1) / 2


def fan(ax: Axes, x: Array, found: Mapping[str, Paired], title: str, colour: Colours) -> Axes:
    """Each forecast's median and central intervals, and the observations, for one case at each `x`."""
    order, handles, first = np.argsort(x), dict[str, Any](), next(iter(found.values()))
    for name, own in found.items():
        q = quantiles_of(own.sampling, _FAN_LEVELS, *_rows(own))[order].T
        for i in (0, 1):
            band = ax.fill_between(x[order], q[i], q[-1 - i], color=colour[name], alpha=0.25, lw=0)
        handles[f"{name}: median, 50% and 90%"] = (band, ax.plot(x[order], q[2], color=colour[name])[0])
    if not np.isnan(observed := first.observation.values.ravel()).all():
        (handles["observed"],) = ax.plot(x, observed, "o", color="black", ms=4 if len(x) < 30 else 2.5)
    return finish(ax, handles, with_units(title, first.units))


def _rows(pairs: Paired) -> tuple[Array, Array]:
    """The members and their weights, as ``(case, member)``."""
    members = pairs.members.transpose(..., pairs.member)
    weights = xr.ones_like(members) if pairs.weights is None else pairs.weights.transpose(*members.dims)
    shape = (-1, members.shape[-1])
    return members.values.astype(float).reshape(shape), weights.values.astype(float).reshape(shape)


def intervals(ax: Axes, x: Array, series: Mapping[str, list[Array]], title: str, colour: Colours) -> Axes:
    """Each forecast's value, and then the lower and upper end of its interval if it has one."""
    order, handles = np.argsort(x), dict[str, Any]()
    span = np.ptp(x) or 1
    for number, (name, arrays) in enumerate(series.items()):
        value, *ends = (np.atleast_1d(array)[order] for array in arrays)
        at = x[order]
        if ends and len(x) > MOST_BARS:
            ax.fill_between(at, ends[0], ends[1], color=colour[name], alpha=0.2, lw=0)
        elif ends:  # Bars stand side by side.
            at = at + _from_middle(number, len(series)) * _BAR_GAP * span
            ax.vlines(at, ends[0], ends[1], color=colour[name], alpha=0.45, lw=4)
        (handles[name],) = ax.plot(at, value, "o-" if len(x) <= _MOST_DOTS else "-", color=colour[name], ms=4)
    if len(x) <= MOST_BARS:
        ax.set_xlim(x.min() - _BAR_MARGIN * span, x.max() + _BAR_MARGIN * span)
    ax.grid(axis="y", color="0.9")
    return finish(ax, handles, title)


def bars(ax: Axes, values: xr.DataArray, title: str, colour: Colours) -> Axes:
    """``values: (forecast, label)``, side by side."""
    labels = values[values.dims[1]]
    x, handles = along(ax, labels, False), dict[str, Any]()
    width = 0.8 / len(values)
    for number, own in enumerate(values):
        name = str(own[values.dims[0]].item())
        handles[name] = ax.bar(x + _from_middle(number, len(values)) * width, own, width, color=colour[name])
    ax.set_axisbelow(True)
    ax.grid(axis="y", color="0.9")
    return lift_legend(finish(ax, handles, title, str(labels.name).capitalize()))


def through_time(ax: Axes, periods: ByPeriod, score: str, units: str | None) -> Axes:
    """Each forecast's `ByPeriod.means`. The lines are broken at long gaps."""
    middles, gaps = periods.middles()
    x, title = _along_times(ax, middles, periods.calendar, "Issue time"), with_units("CRPS", units)
    if score == "coverage":
        shares_about(ax, periods.interval)
        ax.set_ylim(0, 1)
        title = f"Observations in the central {100 * periods.interval:g}% interval"
    elif score == "skill":
        shares_about(ax, 0)
        title = skill_title(periods.record.reference)
    breaks, colour = 1 + np.flatnonzero(np.diff(gaps)), colours(periods.record.found)
    at, handles = np.insert(x, breaks, x[breaks]), dict[str, Any]()
    for name, values in periods.means(score).items():
        label, broken = name, np.insert(values, breaks, np.nan)
        if score == "coverage" and (nominal := periods.nominal[name]) < periods.interval:
            ax.axhline(nominal, color=colour[name], linewidth=1.2, linestyle=":")
            label = f"{name}: its range, which should hold {nominal:.0%}"
        (handles[label],) = ax.plot(at, broken, "o-", color=colour[name], ms=3.5, clip_on=False)
    ax.grid(axis="y", color="0.9")
    return lift_legend(finish(ax, handles, title))


def histogram(ax: Axes, counts: Mapping[str, xr.DataArray], x_title: str) -> Axes:
    """Counts over what a calibrated forecast would have, on bins as wide as that share."""
    colour, handles = colours(counts), dict[str, Any]()
    for name, own in counts.items():
        expected = own["expected"].values
        ratio, edges = own.values / max(own.values.sum(), 1) / expected, np.append(0, np.cumsum(expected))
        ax.stairs(ratio, edges, fill=True, color=colour[name], alpha=0.2)
        handles[name] = ax.stairs(ratio, edges, baseline=None, color=colour[name], lw=1.6)
    ax.axhline(1, **_GUIDE)
    ax.set(xlim=(0, 1), ylim=(0, max(ax.get_ylim()[1], 1.6)))
    return finish(ax, handles, "Cases ÷ expected", x_title)


def pit(ax: Axes, found: Mapping[str, Paired], bins: int) -> Axes:
    """The PIT `histogram` of all cases."""
    counts = {name: pit_of(own, own.groups, bins).compute() for name, own in found.items()}
    return histogram(ax, counts, "Forecast probability of less than was observed")


def reliability(ax: Axes, found: Mapping[str, Paired], event: Event, bins: int) -> Axes:
    """Observed frequency against forecast probability. A marker's area follows its number of cases."""
    ax.plot([0, 1], [0, 1], **_GUIDE)
    colour, handles = colours(found), dict[str, Any]()
    for name, own in found.items():
        curve = reliability_of(own, event, bins).compute()
        curve = curve.isel(bin=curve["count"].values > 0)
        count, x, y = (curve[key].values for key in ("count", "probability", "frequency"))
        ax.vlines(x, curve["lower"], curve["upper"], color=colour[name], alpha=0.45, lw=1.5)
        (handles[name],) = ax.plot(x, y, color=colour[name])
        areas = 6 + 250 * count / count.sum()
        ax.scatter(x, y, areas, colour[name], clip_on=False, zorder=3, alpha=0.8, lw=0)
    ax.set(xlim=(0, 1), ylim=(0, 1))
    words = event_text(event, next(iter(found.values())).units)
    return finish(ax, handles, "Observed frequency", f"Forecast probability of a value\n{words}")


def decomposition(ax: Axes, x: Array, result: xr.Dataset) -> Axes:
    """The terms as stacked bars, with negative estimates below zero, and the score as a dash."""
    if result["aleatoric"].notnull().any():
        terms = {
            "aleatoric": ("aleatoric uncertainty", "#BBBBBB"),
            "lack_of_sharpness": ("lack of sharpness", "#56B4E9"),
        }
    else:
        terms = {"recalibrated_score": ("remains after recalibration", "#BBBBBB")}
    terms["calibration_error"] = ("calibration error", "#D55E00")
    width = 0.7 * np.diff(np.sort(x)).min() if len(x) > 1 else 0.5
    above, below, handles = np.zeros(len(x)), np.zeros(len(x)), dict[str, Any]()
    for name, (title, colour) in terms.items():
        values = np.nan_to_num(np.atleast_1d(result[name].values))
        handles[title] = ax.bar(x, values, width, np.where(values < 0, below, above), color=colour)
        above, below = above + values.clip(0), below + values.clip(None, 0)
    handles["score"] = ax.hlines(np.atleast_1d(result["score"].values), x - width / 2, x + width / 2, "black")
    ax.margins(x=0.05 if len(x) > 2 else 0.4)
    ax.set_ylim(top=1.45 * above.max() or None)
    title = "Log score" if "logarithmic" in result["score"].attrs["long_name"] else "CRPS"
    return finish(ax, dict(reversed(handles.items())), with_units(title, result["score"].attrs.get("units")))


def densities(ax: Axes, found: Mapping[str, Paired]) -> Axes:
    """Each forecast's density in one case, and the probabilities of its point masses."""
    colour, handles, first = colours(found), dict[str, Any](), next(iter(found.values()))
    for name, own in found.items():
        values, weights, masses = _masses_apart(*normalised(*_rows(own.filled())))
        x, density = _smoothed(values, weights, [*masses]) if len(values) else (values, weights)
        ax.fill_between(x, density, color=colour[name], alpha=0.2, lw=0)
        notes = [f"{mass:.0%} at exactly {value:.4g}" for value, mass in masses.items()]
        (handles[", ".join([name, *notes])],) = ax.plot(x, density, color=colour[name])
        for value in masses:
            ax.plot(value, 0, "o", color=colour[name], clip_on=False, zorder=3)
    if not np.isnan(observed := first.observation.values.item()):
        handles["observed"] = ax.axvline(observed, color="black", lw=1.2)
    ax.set_ylim(0, 1.2 * ax.get_ylim()[1])
    return finish(ax, handles, "Probability density", with_units(quantity(first.members), first.units))


def _masses_apart(members: Array, weights: Array) -> tuple[Array, Array, dict[float, float]]:
    """The other values in order, their weights, and the point masses.

    A point mass is an extreme value that many members share. It marks a bound, such as no rain.
    """
    values, position, count = np.unique(members[weights > 0], return_inverse=True, return_counts=True)
    mass = np.bincount(position, weights[weights > 0])
    beyond_rounding = 2 * np.median(count) + 1
    is_apart = np.isin(values, point_masses_at_ends(members, weights, fewest=beyond_rounding))
    is_apart |= (~is_apart).sum() < 2
    return values[~is_apart], mass[~is_apart], dict(zip(values[is_apart], mass[is_apart], strict=True))


def _smoothed(values: Array, weights: Array, bounds: list[float]) -> tuple[Array, Array]:
    """A grid, and on it the Gaussian kernel density of ascending values, folded back at the `bounds`."""
    width = _NARROWING * silverman(values[None], weights[None])[0]
    low, high = np.interp(_SHOWN_LEVELS, np.cumsum(weights) / weights.sum(), values)
    start = max((each for each in bounds if each < low), default=low - _TAIL * width)
    end = min((each for each in bounds if each > high), default=high + _TAIL * width)
    grid, images = np.linspace(start, end, 500), (values, *(2 * bound - values for bound in bounds))
    total = sum(np.exp(-0.5 * ((grid[:, None] - x) / width) ** 2) @ weights for x in images)
    return grid, np.asarray(total / (width * np.sqrt(2 * np.pi)))


def worth(ax: Axes, descending: xr.DataArray, most: int) -> Axes:
    """Horizontal bars for the first `most` covariates."""
    shown = descending[:most]
    rows = -np.arange(shown.size)
    ax.barh(rows, shown.values, color=_PALETTE[1])
    names = [label_text(name) for name in shown[shown.dims[0]].values]
    ax.set_yticks(rows, names, parse_math=False, fontsize=9)
    ax.axvline(0, color=_GUIDE["color"], linewidth=1)
    ax.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5]))
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    ax.margins(y=0.02)
    title = f"The {shown.size} of {descending.size} worth most" if shown.size < descending.size else ""
    return finish(ax, {}, title, "Rise in out-of-fold CRPS without the covariate")
