"""What a site without observations takes from those near it: their bias, and their past errors."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from math import prod
from operator import add, or_
from typing import Any

import numpy as np
import xarray as xr

from forecast_recal.core.arrays import Array
from forecast_recal.core.similar import nearby
from forecast_recal.core.spec import ModelSpec
from forecast_recal.execution.lazy import may_be_any
from forecast_recal.execution.mapping import Arrays, Output, map_groups
from forecast_recal.labelled import geography, labels
from forecast_recal.labelled.covariates import plausible
from forecast_recal.recalibration.forecast import CheckedForecast
from forecast_recal.recalibration.predict.positions import Positions, find_entries, select_or
from forecast_recal.recalibration.variable_model import VariableModel, unpooled

BORROWED = "borrowed_bias"  # the input of `make_cases`

_ITEM = "_borrowed_item"


def site_coordinates(model: VariableModel, runs: CheckedForecast) -> dict[str, xr.Variable]:
    """The coordinates that the model knows, under its names: as it has them, or as a new site's are given."""
    found = {}
    for name, entry in model.spec.covariates.items():
        if "coordinate" in entry and name in model.state.coords:
            stored = model.state.variables[name].to_base_variable().astype(float)
            where = find_entries(model, runs, map(str, stored.dims))
            is_new = reduce(or_, (each < 0 for each in where.values()))
            found[name] = stored.isel(where).where(~is_new, _as_given(name, stored, model.spec, runs.data))
    return found


def _as_given(name: str, stored: xr.Variable, spec: ModelSpec, data: xr.DataArray) -> xr.Variable:
    """A forecast may call the coordinate otherwise, and count its longitudes from elsewhere."""
    if not spec.learns_from_nearby:
        return xr.Variable((), np.nan)
    names = dict(zip(spec.position_names, geography.find(data) or (), strict=False))
    heights = (str(each) for each in data.coords if labels.is_elevation(name) and labels.is_elevation(each))
    given = name if name in data.coords else names.get(name, next(heights, None))
    if given is None:
        return xr.Variable((), np.nan)
    values = data[given].variable.to_base_variable().compute().astype(float)
    if name == spec.position_names[1]:
        middle = float(stored.max() + stored.min()) / 2
        values = values - 360 * ((values - middle) / 360).round()
    return values


@dataclass(frozen=True)
class Sites:
    """A forecast's series beside those of a model."""

    model: VariableModel
    runs: CheckedForecast
    found: Positions  # along all the dimensions of the model's series

    def of_series(self, name: str) -> xr.Variable:
        """One of the model's arrays by series, on the forecast's dimensions. It is NaN for a new one."""
        return select_or(unpooled(self.model.state.variables[name], self.model.spec), self.found, np.nan)

    def borrowed_bias(self) -> dict[str, xr.Variable]:
        """The input for the series that have no errors of their own; none if there are no such series."""
        spec = self.model.spec
        if not spec.learns_from_nearby or self._points is None:
            return {}
        is_unknown = ~(self.of_series("own_cases") > 0)
        if not may_be_any(is_unknown):
            return {}
        known, wanted, sizes = self._points
        inputs = {name: self._by_site(name) for name in ("own_cases", "own_mean_error")}
        leads = [dim for dim in inputs["own_cases"].dims if dim not in self._renamed.values()]
        borrowed = map_groups(
            partial(_borrow, known, wanted, (*sizes.values(), 2)),
            {},
            {BORROWED: Output({**sizes, _ITEM: 2})},
            groups=list(map(str, leads)),
            cases=(),
            per_group=inputs,
        )[BORROWED]
        return {BORROWED: borrowed.where(is_unknown, 0.0)}

    def past_errors(self, paths: int) -> xr.Variable:
        """The first `paths` of the model's template. A new site gets those of others."""
        spec, first = self.model.spec, {"template_date": slice(paths)}
        own = self.of_series("template").isel(first)
        is_new = reduce(or_, (self.found[dim] < 0 for dim in spec.site_dims), xr.Variable((), False))
        if not spec.has_coupling or not is_new.any():
            return own
        table = self._by_site("template").isel(first)
        shape = [spec.sizes[dim] for dim in spec.site_dims]

        def of_donor(number: xr.Variable) -> xr.Variable:
            places = (number.copy(data=each) for each in np.unravel_index(number.values, shape))
            return table.isel(dict(zip(self._renamed.values(), places, strict=True)))

        borrowed = reduce(add, (of_donor(number) * weight for number, weight in self._donors()))
        mixed: xr.Variable = borrowed.where(is_new, own)
        return mixed

    def _donors(self) -> list[tuple[xr.Variable, xr.Variable]]:
        """Numbers of the model's sites, with weights: the nearest, or else one that the label picks."""
        spec, data = self.model.spec, self.runs.data
        if self._points is not None:
            known, wanted, sizes = self._points
            numbers, weights = (each.T.reshape(-1, *sizes.values()) for each in nearby.donors(known, wanted))
            return [
                (xr.Variable(sizes, number), xr.Variable(sizes, weight.astype(np.float32)))
                for number, weight in zip(numbers, weights, strict=True)
            ]
        keys = [
            labels.hashed(data[dim].variable) % np.uint64(2**32)
            for dim in spec.site_dims
            if dim in data.coords
        ]
        number = reduce(add, keys, xr.Variable((), np.uint64(0))).astype(np.int64) % spec.site_count
        return [(number, xr.Variable((), np.float32(1)))]

    @property
    def _renamed(self) -> dict[str, str]:
        """The model's site dimensions need names that the forecast's do not have."""
        return {dim: f"_known_{dim}" for dim in self.model.spec.site_dims}

    def _by_site(self, name: str) -> xr.Variable:
        """One of the model's arrays, at all its own sites and at the forecast's leads."""
        spec = self.model.spec
        values = unpooled(self.model.state.variables[name], spec).transpose(*spec.site_dims, ...)
        values = xr.Variable([self._renamed.get(str(dim), dim) for dim in values.dims], values.data)
        return select_or(
            values, {dim: where for dim, where in self.found.items() if dim == spec.lead}, np.nan
        )

    @cached_property
    def _points(self) -> tuple[Array, Array, dict[str, int]] | None:
        """The model's sites and the forecast's, with the sizes of the latter; None if either lacks places."""
        spec, state, given = self.model.spec, self.model.state, site_coordinates(self.model, self.runs)
        if not spec.position_names or not given.keys() >= set(spec.position_names):
            return None
        names = [*spec.position_names, next(filter(labels.is_elevation, given), None)]
        sizes = {str(dim): size for name in filter(None, names) for dim, size in given[name].sizes.items()}
        known = _table(names, state.variables, {dim: spec.sizes[dim] for dim in spec.site_dims})
        wanted = _table(names, given, sizes)
        if np.isnan(known[:, :2].sum(axis=1)).all() or np.isnan(wanted[:, :2].sum(axis=1)).all():
            return None
        return *nearby.as_points(known, wanted), sizes


def _table(names: list[str | None], coordinates: Mapping[Any, xr.Variable], sizes: dict[str, int]) -> Array:
    """``(site, coordinate)``."""
    table = np.full((prod(sizes.values()), len(names)), np.nan)
    for column, name in enumerate(names):
        if name is not None:
            values = plausible(name, coordinates[name].to_base_variable().astype(float))
            table[:, column] = values.set_dims(sizes).values.ravel()
    return table


def _borrow(known: Array, wanted: Array, shape: tuple[int, ...], arrays: Arrays) -> Arrays:
    bias, cases = arrays["own_mean_error"].ravel(), arrays["own_cases"].ravel()
    return {BORROWED: nearby.borrowed_bias(known, bias, cases, wanted).reshape(shape)}
