"""JOINED

A sample as a smooth curve, for the eye.

Drawing results that are already computed. Users' text is never read as mathematics.
"""

from collections.abc import Mapping
from textwrap import fill
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.ticker import MaxNLocator, MultipleLocator, PercentFormatter

from forecast_recal.core.arrays import Array
from forecast_recal.core.numerics import bounds
from forecast_recal.core.verification.sample_scores import silverman
from forecast_recal.core.verification.summaries import normalised
from forecast_recal.labelled.roles import find_roles
from forecast_recal.labelled.time import times
from forecast_recal.report.text import label_text, lead_scale, with_units

_NARROWING = 0.7  # Silverman's rule is made for one mode, and would blur two.
_SHOWN_LEVELS = (0.003, 0.997)  # A far atom of little weight must not stretch the picture.
_TAIL = 2.5  # bandwidths, beyond which a kernel has all but vanished


class Smoothed(NamedTuple):
    """One case's members, with the point masses set apart.

    A point mass is an extreme value that many members share. It marks a bound, such as no rain.
    """

    values: Array  # ascending
    weights: Array
    width: float
    masses: dict[float, float]

    @classmethod
    def of(cls, members: Array, weights: Array) -> "Smoothed":
        members, weights = normalised(members, weights)
        values, position, count = np.unique(members[weights > 0], return_inverse=True, return_counts=True)
        mass = np.bincount(position, weights[weights > 0])
        beyond_rounding = 2 * np.median(count) + 1
        is_apart = np.isin(values, bounds.point_masses_at_ends(members, weights, fewest=beyond_rounding))
        is_apart |= (~is_apart).sum() < 2
        masses = dict(zip(values[is_apart].tolist(), mass[is_apart].tolist(), strict=True))
        values, mass = values[~is_apart], mass[~is_apart]
        width = _NARROWING * float(silverman(values[None], mass[None])[0]) if len(values) else 1.0
        return cls(values, mass, width, masses)

    @property
    def extent(self) -> list[float]:
        """Values that a picture should reach."""
        if not len(self.values):
            return [*self.masses]
        low, high = np.interp(_SHOWN_LEVELS, np.cumsum(self.weights) / self.weights.sum(), self.values)
        ends = np.array([low - _TAIL * self.width, high + _TAIL * self.width])
        return [*self.masses, *ends[self._inside(ends)]]

    def density(self, grid: Array) -> Array:
        """The Gaussian kernel density, folded back at the point masses."""
        images = (self.values, *(2 * bound - self.values for bound in self.masses))
        total = sum(np.exp(-0.5 * ((grid[:, None] - x) / self.width) ** 2) @ self.weights for x in images)
        return np.asarray(total * self._inside(grid) / (self.width * np.sqrt(2 * np.pi)))

    def _inside(self, points: Array) -> Array:
        bounds = np.array([*self.masses])[:, None, None]
        return np.asarray(((points[:, None] - bounds) * (self.values[:1] - bounds) >= 0).all(axis=(0, 2)))


FAN_LEVELS = np.array([0.05, 0.25, 0.5, 0.75, 0.95])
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


def _hours_between_ticks(span: float) -> float:
    """3, 6, 12, 24 and so on, which keep to the clock."""
    doublings = np.ceil(np.log2(span / (3 * (_MOST_TICKS - 1)))).clip(0)
    return float(3 * 2**doublings)


def _from_middle(number: int, count: int) -> float:
    """How many places one of `count` things in a row stands from their middle."""
    return number - (count - 1) / 2


def fan(
    ax: Axes, x: Array, quantiles: Mapping[str, Array], observed: Array, title: str, colour: Colours
) -> Axes:
    """``quantiles: (x, level)`` at `FAN_LEVELS`, by forecast."""
    order, handles = np.argsort(x), dict[str, Any]()
    for name, values in quantiles.items():
        q = values[order].T
        bands = [
            ax.fill_between(x[order], q[i], q[-1 - i], color=colour[name], alpha=0.25, lw=0) for i in (0, 1)
        ]
        handles[f"{name}: median, 50% and 90%"] = (bands[0], ax.plot(x[order], q[2], color=colour[name])[0])
    if not np.isnan(observed).all():
        (handles["observed"],) = ax.plot(
            x, observed, "o", color="black", markersize=4 if len(x) < 30 else 2.5
        )
    return finish(ax, handles, title)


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


def skill(ax: Axes, x: Array, series: Mapping[str, list[Array]], title: str, colour: Colours) -> Axes:
    """`intervals` of shares, about a line at zero."""
    shares_about(ax, 0)
    return intervals(ax, x, series, title, colour)


def bars(ax: Axes, values: xr.DataArray, labels: xr.DataArray, title: str, colour: Colours) -> Axes:
    """``values: (forecast, label)``, side by side."""
    x, handles = along(ax, labels.astype(str), False), dict[str, Any]()
    width = 0.8 / len(values)
    for number, own in enumerate(values):
        name = str(own[values.dims[0]].item())
        handles[name] = ax.bar(x + _from_middle(number, len(values)) * width, own, width, color=colour[name])
    ax.set_axisbelow(True)
    ax.grid(axis="y", color="0.9")
    return lift_legend(finish(ax, handles, title, str(labels.name).capitalize()))


def along_times(ax: Axes, numbers: Array, calendar: str | None, title: str) -> Array:
    """Lay the x axis out for times given as numbers, and return where they go."""
    if calendar == times.STANDARD:
        x = along(ax, xr.DataArray(times.to_dates(numbers, calendar), dims="time", name="time"), False)
        ax.set_xlabel(title)
        return x
    ax.set_xlabel(title if calendar is None else f"{title} (year)")
    ax.ticklabel_format(axis="x", useOffset=False)
    # Matplotlib knows no other calendar. Years with a fraction keep the gaps to scale.
    return numbers if calendar is None else np.asarray(_EPOCH_YEAR + numbers / times.year_length(calendar))


def through_time(
    ax: Axes, x: Array, stretch: Array, series: Mapping[str, Array], title: str, colour: Colours
) -> Axes:
    """Each forecast's value in each period. The line is broken wherever `stretch` changes."""
    breaks = 1 + np.flatnonzero(np.diff(stretch))
    at, handles = np.insert(x, breaks, x[breaks]), dict[str, Any]()
    for name, values in series.items():
        broken = np.insert(values, breaks, np.nan)
        (handles[name],) = ax.plot(at, broken, "o-", color=colour[name], ms=3.5, clip_on=False)
    ax.grid(axis="y", color="0.9")
    return lift_legend(finish(ax, handles, title))


def coverage(
    ax: Axes,
    x: Array,
    stretch: Array,
    series: Mapping[str, Array],
    nominal: Mapping[str, float],
    interval: float,
    colour: Colours,
) -> Axes:
    """`through_time` of the shares in the central `interval`. A lower `nominal` gets a line of its own."""
    shares_about(ax, interval)
    ax.set_ylim(0, 1)
    through_time(ax, x, stretch, series, f"Observations in the central {100 * interval:g}% interval", colour)
    legend = ax.get_legend()
    assert legend is not None
    for name, text in zip(series, legend.get_texts(), strict=True):
        if nominal[name] < interval:
            ax.axhline(nominal[name], color=colour[name], linewidth=1.2, linestyle=":")
            text.set_text(wrapped(f"{name}: its range, which should hold {nominal[name]:.0%}"))
    return ax


def shares_about(ax: Axes, level: float) -> None:
    """Label the y axis in percent, with a dashed line at `level`."""
    ax.axhline(level, **_GUIDE)
    ax.yaxis.set_major_formatter(PercentFormatter(1))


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


def reliability(ax: Axes, curves: Mapping[str, xr.Dataset], event: str) -> Axes:
    """Observed frequency against forecast probability. A marker's area follows its number of cases."""
    ax.plot([0, 1], [0, 1], **_GUIDE)
    colour, handles = colours(curves), dict[str, Any]()
    for name, curve in curves.items():
        filled = curve.isel(bin=curve["count"].values > 0)
        count, x, y = (filled[key].values for key in ("count", "probability", "frequency"))
        ax.vlines(x, filled["lower"], filled["upper"], color=colour[name], alpha=0.45, lw=1.5)
        (handles[name],) = ax.plot(x, y, color=colour[name])
        ax.scatter(
            x, y, 6 + 250 * count / count.sum(), colour[name], clip_on=False, zorder=3, alpha=0.8, lw=0
        )
    ax.set(xlim=(0, 1), ylim=(0, 1))
    return finish(ax, handles, "Observed frequency", f"Forecast probability of a value\n{event}")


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


def densities(ax: Axes, curves: Mapping[str, Smoothed], observed: float, title: str) -> Axes:
    """Each forecast's density, and the probabilities of single values that stand apart from it."""
    colour, handles = colours(curves), dict[str, Any]()
    ends = [end for curve in curves.values() for end in curve.extent]
    x = np.linspace(min(ends), max(ends), 500)
    for name, curve in curves.items():
        density, masses = curve.density(x), curve.masses
        ax.fill_between(x, density, color=colour[name], alpha=0.2, lw=0)
        (line,) = ax.plot(x, density, color=colour[name])
        notes = [f"{mass:.0%} at exactly {value:.4g}" for value, mass in masses.items()]
        handles[", ".join([name, *notes])] = line
        for value in masses:
            ax.plot(value, 0, "o", color=colour[name], clip_on=False, zorder=3)
    if not np.isnan(observed):
        handles["observed"] = ax.axvline(observed, color="black", lw=1.2)
    ax.set_ylim(0, 1.2 * ax.get_ylim()[1])
    return finish(ax, handles, "Probability density", title)


def worth(ax: Axes, descending: xr.DataArray, most: int) -> Axes:
    """Horizontal bars for the first `most` covariates."""
    shown = descending[:most]
    rows = -np.arange(shown.size)
    ax.barh(rows, shown.values, color=_PALETTE[1])
    ax.set_yticks(
        rows, [label_text(name) for name in shown[shown.dims[0]].values], parse_math=False, fontsize=9
    )
    ax.axvline(0, color=_GUIDE["color"], linewidth=1)
    ax.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5]))
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    ax.margins(y=0.02)
    title = f"The {shown.size} of {descending.size} worth most" if shown.size < descending.size else ""
    return finish(ax, {}, title, "Rise in out-of-fold CRPS without the covariate")
