"""Where a forecast gains, and where it loses."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

from forecast_recal.core.arrays import Array
from forecast_recal.execution import progress
from forecast_recal.labelled import geography
from forecast_recal.report import charts, panels, tables
from forecast_recal.report.answer import Finding
from forecast_recal.report.panels import Section
from forecast_recal.report.text import label_text, skill_title
from forecast_recal.verification.grouping import Grouping, skill_of
from forecast_recal.verification.inputs import Paired

_FEWEST_SITES = 2
_FEWEST_MAPPED = 8
_FEWEST_CASES = 10  # at a site, unless most have fewer. With one or two, a ratio of scores is chance.
_LISTED = 10  # of the sites that got worse
_NOTABLE_LOSS = 0.1  # at one site. A smaller loss is not worth a look at its data.
_COLOURED_SHARE = 0.98  # of the sites. A few extreme ones must not wash out the rest.
_LEAST_LIMIT = 0.02  # of the colour scale
_ROUNDING = 1e-6  # A smaller change is none, as where the raw forecast was passed through.
_NARROWEST = 0.2  # that a degree of longitude is drawn, or a polar map would be a sliver
_MAP_HEIGHT = 4.2  # inches
_TOTAL_DOT_AREA = 12_000  # square points, of all dots together
_DOT_SIZES, _LEAST_RINGED = (2, 60), 5  # square points, of one dot
_LOSS_COLOUR = "#C0392B"


@dataclass(frozen=True)
class BySite:
    """Each forecast's mean CRPS at each site, over all its leads and times."""

    crps: dict[str, xr.DataArray]
    count: xr.DataArray
    fewest: int  # cases that a site needs to be judged
    reference: str

    @classmethod
    def of(
        cls, crps: Mapping[str, xr.DataArray], reference: str, first: Paired, sites: tuple[str, ...]
    ) -> "BySite | None":
        """From the scores of the cases. None if there is nothing to compare."""
        base = crps[reference]
        if len(crps) < 2 or np.prod([base.sizes[dim] for dim in sites]) < _FEWEST_SITES:
            return None
        grouping = Grouping.of(
            base, first.roles, [str(dim) for dim in base.dims if dim not in sites], first.case_weights
        )
        means = xr.Dataset({number: grouping.mean(own) for number, own in enumerate(crps.values())})
        means["count"] = (grouping.weight_of(base) > 0).sum(grouping.cases)
        means = progress.compute(means, "Scoring by site")
        count = means["count"]
        if not count.any():
            return None
        fewest = min(_FEWEST_CASES, int(count.where(count > 0).median()))
        by_name = {name: means[number].where(count >= fewest) for number, name in enumerate(crps)}
        return cls(by_name, count, fewest, reference)

    def skill(self, name: str) -> xr.DataArray:
        """NaN at a site with too few cases."""
        return skill_of(self.crps[name], self.crps[self.reference])

    def finding(self, name: str) -> Finding:
        skill = self.skill(name)
        worse, sites = int((skill < -_ROUNDING).sum()), int(skill.count())
        noun = "grid points" if geography.is_grid(skill) else "sites"
        if ((self.count > 0) & (self.count < self.fewest)).any():
            noun += f" with {self.fewest} cases or more"
        if not worse:
            return Finding(f"It is worse at none of the {sites:,} {noun}.")
        loss = -float(skill.min())
        text = f"It is worse at {worse:,} of the {sites:,} {noun}, by up to {max(loss, 0.01):.0%}."
        is_local = loss > _NOTABLE_LOSS and worse < sites / 2
        return Finding(text, "Check the data of the worst sites, listed under “By site”." if is_local else "")

    def section(self, name: str, is_alone: bool) -> Section:
        """A map, or without places the sites in order; and a table of those that got worse."""
        skill, title = self.skill(name), skill_title(self.reference)
        is_mapped = set(geography.spans(skill)) == set(skill.dims) and skill.count() >= _FEWEST_MAPPED
        drawn = [panels.of(_map(skill, title), text=f"Map of the {title}")] if is_mapped else []
        drawn.append(panels.of(_in_order(skill, title)))
        table = self._worst(name)
        caption = "Blue sites gain, and red ones lose. With few cases, some lose by chance."
        caption += (
            " The table lists those that lose most, with each forecast's mean CRPS." if len(table) > 1 else ""
        )
        return Section(
            "By site" if is_alone else f"By site: {name}", caption, drawn, table if len(table) > 1 else ()
        )

    def _worst(self, name: str) -> list[list[str]]:
        skill = self.skill(name)
        order = np.argsort(skill.values, axis=None)[:_LISTED]
        losers = order[skill.values.ravel()[order] < -_ROUNDING]
        spec = tables.usual_format(self.crps[self.reference].values.ravel()[losers])
        rows = [[*map(str, skill.dims), "CRPS reduction", "cases", self.reference, name]]
        for flat in losers:
            place = np.unravel_index(flat, skill.shape)
            where = [label_text(skill[dim].values[k]) for dim, k in zip(skill.dims, place, strict=True)]
            scores = [format(self.crps[each].values[place], spec) for each in (self.reference, name)]
            rows.append([*where, f"{skill.values[place]:.1%}", f"{self.count.values[place]:,}", *scores])
        return rows


def _colour_limit(skill: Array) -> float:
    return float(max(np.nanquantile(np.abs(skill), _COLOURED_SHARE), _LEAST_LIMIT))


def _map(skill: xr.DataArray, title: str) -> Axes:
    names = geography.find(skill)
    assert names is not None
    north, east = (each.transpose(*skill.dims).values for each in geography.positions(skill, names))
    east, values, ax = _in_one_piece(east), skill.values, panels.new_axes(_MAP_HEIGHT)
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
        loses = colours < -_ROUNDING
        edges = np.where(loses, _LOSS_COLOUR, "#595959")
        widths = np.where(loses, 1.0, 0.3) * (size > _LEAST_RINGED)
        shown = ax.scatter(x, y, size, colours, edgecolors=edges, linewidths=widths, **style)  # type: ignore[arg-type,assignment]
    degree_east = np.cos(np.radians(np.nanmean(north)))  # in degrees north
    ax.set_aspect(1 / max(degree_east, _NARROWEST))
    bar = ax.figure.colorbar(
        shown, orientation="horizontal", format=PercentFormatter(1), aspect=30, extend="both"
    )
    bar.set_label(charts.wrapped(title), parse_math=False)
    return charts.finish(ax, {}, "Latitude", "Longitude")


def _in_one_piece(longitudes: Array) -> Array:
    """In the convention whose seam does not cut the sites apart."""
    eastward, centred = longitudes % 360, (longitudes + 180) % 360 - 180
    return min(centred, eastward, key=lambda each: round(np.nanmax(each) - np.nanmin(each)))


def _in_order(skill: xr.DataArray, title: str) -> Axes:
    order = np.argsort(skill.values, axis=None)[: int(skill.count())]
    ordered, ax = skill.values.ravel()[order], panels.new_axes()
    edges = np.arange(len(ordered) + 1) - 0.5
    ax.stairs(np.minimum(ordered, 0), edges, fill=True, color=_LOSS_COLOUR)
    ax.stairs(np.maximum(ordered, 0), edges, fill=True, color="#0072B2")
    if skill.ndim == 1 and len(order) < _FEWEST_MAPPED:
        names = [label_text(label) for label in skill[skill.dims[0]].values[order]]
        charts.along(ax, xr.DataArray(names, dims="site", name="site"), False)
    else:
        ax.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    charts.shares_about(ax, 0)
    return charts.finish(ax, {}, title, "Sites, from worst to best")
