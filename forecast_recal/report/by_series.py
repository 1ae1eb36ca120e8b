"""Where a forecast gains, and where it loses."""

from collections.abc import Iterator

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

from forecast_recal.core.arrays import Array
from forecast_recal.labelled import geography
from forecast_recal.report import charts, tables
from forecast_recal.report.findings import Findings
from forecast_recal.report.sections import Section, new_axes, panel
from forecast_recal.report.text import label_text, with_units

_FEWEST_MAPPED = 8
_LISTED = 10  # of the series that got worse
_COLOURED_SHARE = 0.98  # of the sites. A few extreme ones must not wash out the rest.
_LEAST_LIMIT = 0.02  # of the colour scale
_NARROWEST = 0.2  # that a degree of longitude is drawn, or a polar map would be a sliver
_MAP_HEIGHT = 4.2  # inches
_TOTAL_DOT_AREA = 12_000  # square points, of all dots together
_DOT_SIZES, _LEAST_RINGED = (2, 60), 5  # square points, of one dot
_LOSS_COLOUR = "#C0392B"


def sections(findings: Findings) -> Iterator[Section]:
    """For each forecast, a map if there are places, the series in order, and those that lose most."""
    record, noun = findings.record, findings.noun
    for name in findings.ranked if record.series > 1 else ():
        if name == findings.reference:
            continue
        gains, base = record.gains(name), record.by_series["crps"].sel(forecast=findings.reference, drop=True)
        skill = (gains / base.where(gains != 0, 1)).clip(-1)
        title = f"CRPS reduction of {name} against {findings.reference}"
        is_mapped = set(geography.spans(skill)) == set(skill.dims) and skill.count() >= _FEWEST_MAPPED
        drawn = [panel(_map(skill, title), text=f"Map of the {title}")] if is_mapped else []
        drawn.append(panel(_in_order(skill, title, noun)))
        caption = f"Blue {noun} gain, and red ones lose. With few cases, some lose by chance."
        caption += " Losses of over 100% are drawn as 100%." * bool((-gains > base).any())
        table = _worst(findings, name, gains, base)
        caption += " The table lists those that lose most." * bool(table)
        yield Section(f"Where “{name}” gains and loses", caption, drawn, table)


def _worst(findings: Findings, name: str, gains: xr.DataArray, base: xr.DataArray) -> list[list[str]]:
    skill, count = (gains / base).values, findings.record.by_series["count"].transpose(*gains.dims).values
    order = np.lexsort((gains.values.ravel(), skill.ravel()))[:_LISTED]
    losers = order[gains.values.ravel()[order] < 0]
    spec = tables.usual_format((base - gains).values.ravel()[losers])
    scored = [with_units(f"CRPS of {each}", findings.units) for each in (findings.reference, name)]
    rows = [[*map(str, gains.dims), "CRPS reduction", "cases", *scored]]
    for flat in losers:
        place = np.unravel_index(flat, gains.shape)
        where = [label_text(gains[dim].values[k]) for dim, k in zip(gains.dims, place, strict=True)]
        old, gain = base.values[place], gains.values[place]
        scores = format(old, spec), format(old - gain, spec)
        reduction = f"{skill[place]:,.1%}" if float(scores[0]) else "-"
        rows.append([*where, reduction, f"{count[place]:,}", *scores])
    return rows if losers.size else []


def _colour_limit(skill: Array) -> float:
    return float(max(np.nanquantile(np.abs(skill), _COLOURED_SHARE), _LEAST_LIMIT))


def _map(skill: xr.DataArray, title: str) -> Axes:
    names = geography.find(skill)
    assert names is not None
    north, east = (each.transpose(*skill.dims).values for each in geography.positions(skill, names))
    east, values, ax = _in_one_piece(east), skill.values, new_axes(_MAP_HEIGHT)
    style = {"cmap": "RdBu", "vmin": -_colour_limit(values), "vmax": _colour_limit(values)}
    if all(skill[name].ndim == 1 for name in names) and skill.ndim == 2 and min(skill.shape) > 1:
        ordered = skill.assign_coords({names[1]: _in_one_piece(skill[names[1]].values)}).sortby(list(names))
        ordered = ordered.transpose(*geography.spans(skill))
        shown = ax.pcolormesh(ordered[names[1]], ordered[names[0]], ordered, **style)  # type: ignore[arg-type]
    else:
        order = np.argsort(-values, axis=None)  # The sites that lose are drawn last.
        order = order[~np.isnan(values.ravel()[order])]
        x, y, colours = (each.ravel()[order] for each in (east, north, values))
        size = float(np.clip(_TOTAL_DOT_AREA / len(order), *_DOT_SIZES))
        loses = colours < 0
        edges = np.where(loses, _LOSS_COLOUR, "#595959")
        widths = np.where(loses, 1.0, 0.3) * (size > _LEAST_RINGED)
        shown = ax.scatter(x, y, size, colours, edgecolors=edges, linewidths=widths, **style)  # type: ignore[arg-type,assignment]
    degree_east = np.cos(np.radians(np.nanmean(north)))  # in degrees north
    ax.set_aspect(1 / max(degree_east, _NARROWEST))
    ax.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 3, 5]))  # A narrow map has room for few labels.
    bar = ax.figure.colorbar(
        shown, orientation="horizontal", format=PercentFormatter(1), aspect=30, extend="both"
    )
    bar.set_label(charts.wrapped(title), parse_math=False)
    return charts.finish(ax, {}, "Latitude", "Longitude")


def _in_one_piece(longitudes: Array) -> Array:
    """In the convention whose seam does not cut the sites apart."""
    eastward, centred = longitudes % 360, (longitudes + 180) % 360 - 180
    return min(centred, eastward, key=lambda each: round(np.nanmax(each) - np.nanmin(each)))


def _in_order(skill: xr.DataArray, title: str, noun: str) -> Axes:
    order = np.argsort(skill.values, axis=None)[: int(skill.count())]
    ordered, ax = skill.values.ravel()[order], new_axes()
    edges = np.arange(len(ordered) + 1) - 0.5
    ax.stairs(np.minimum(ordered, 0), edges, fill=True, color=_LOSS_COLOUR)
    ax.stairs(np.maximum(ordered, 0), edges, fill=True, color="#0072B2")
    if skill.ndim == 1 and len(order) < _FEWEST_MAPPED:
        names = [label_text(label) for label in skill[skill.dims[0]].values[order]]
        charts.along(ax, xr.DataArray(names, dims="site", name="site"), False)
    else:
        ax.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    charts.shares_about(ax, 0)
    return charts.finish(ax, {}, title, f"{noun.capitalize()}, from worst to best")
