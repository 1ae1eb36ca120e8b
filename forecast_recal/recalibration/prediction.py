"""Applying the fitted model of one variable to a forecast."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from forecast_recal import limits
from forecast_recal.cases import labels, times
from forecast_recal.cases.groups import BlockFunction, Output, map_blocks
from forecast_recal.cases.pairing import case_coords
from forecast_recal.cases.roles import case_dims, group_dims
from forecast_recal.cases.validation import check_choice, check_count, check_units
from forecast_recal.core import samples
from forecast_recal.core.compute import Array
from forecast_recal.core.features.recent import Habits
from forecast_recal.errors import InputError, warn
from forecast_recal.recalibration.block_prediction import Predictor
from forecast_recal.recalibration.distribution import ATOM, Distribution
from forecast_recal.recalibration.frame import Frame, block_cases, unit_codes
from forecast_recal.recalibration.history import History
from forecast_recal.recalibration.matching import match_groups, positions, select
from forecast_recal.recalibration.part import Part, prediction_layout
from forecast_recal.recalibration.recipe import Recipe
from forecast_recal.recalibration.unlike import Watch

FEW_MEMBERS = 10  # Fewer raw members than this cannot order a larger ensemble.
DEFAULT_MEMBERS = 50

# Attributes that describe the raw values or their packing, and would be wrong for the new ones.
_STALE_ATTRS = ("valid_min", "valid_max", "valid_range", "actual_range", "ensemble_sampling")


@dataclass(frozen=True)
class Application:
    """A forecast, matched with the model's groups."""

    frame: Frame
    recipe: Recipe
    inputs: dict[str, xr.DataArray | xr.Variable]
    state: dict[str, xr.Variable]
    cases: tuple[str, ...]
    predictor: Predictor
    watch: Watch | None

    @classmethod
    def of(
        cls, part: Part, frame: Frame, covariates: Any, history: History | None, *, watchful: bool
    ) -> "Application":
        """If `watchful`, it warns of a faulty history and of a run that is unlike the training."""
        recipe, data = part.recipe, frame.data
        check_units(recipe.units, data.attrs.get("units"), "model", "forecast")
        if (recipe.calendar is None) != (frame.line.calendar is None):
            raise InputError(
                "One of the model and the forecast has dates, and the other plain numbers as times."
            )
        skeleton = part.state["status"]
        labels.check_scalars(data, skeleton, "model")
        # A model fitted on one selected lead or site serves that one only.
        selected = [name for name in skeleton.coords if name == recipe.lead or name in data.dims]
        dims = dict.fromkeys([*recipe.groups, *(str(name) for name in selected if not skeleton[name].ndim)])
        advice = "Select the ones it has, or refit with them, or with that dimension pooled."
        found = match_groups(frame, skeleton, dims, recipe.lead, "model", advice)

        pooled = {}
        for dim in recipe.pool:
            where = positions(frame, part.state[dim], dim, dim == recipe.lead, "model")
            pooled[dim] = xr.Variable((), -1) if where is None else where
        cases = case_dims(data, frame.roles, [str(dim) for where in pooled.values() for dim in where.dims])
        known = {*cases, *dims, *(dim for where in found.values() for dim in where.dims)}
        for dim in group_dims(data, frame.roles):
            unknown_lead = dim == frame.lead_dim and recipe.lead is None
            is_site = labels.is_identifier(data[dim]) or dim in ("lat", "lon", "latitude", "longitude")
            if dim not in known and data.sizes[dim] > 1 and (unknown_lead or is_site):
                raise InputError(
                    f"The model has not seen {dim} {labels.show_labels(data[dim].values)}. {advice}"
                )

        inputs = frame.inputs(recipe, covariates, pooled)
        _warn_of_gaps(inputs["covariates"], frame)
        inputs["time_key"] = _hash(frame.line.issue)
        inputs["key"] = _case_keys(frame, [*dims, *recipe.pool], recipe.lead)
        if history is not None:
            series = unit_codes(recipe.pool, pooled, recipe)
            habits = {
                name: _of_series(select(part.state[name].variable, found), series) for name in Habits.layout()
            }
            inputs["recent"] = history.recent_errors(frame, habits, watchful=watchful)
        state = {name: select(part.state[name].variable, found) for name in prediction_layout(recipe)}
        watch = Watch.of(frame, recipe, [*inputs.values(), *state.values()]) if watchful else None
        places = _member_places(recipe.members, frame.member_labels)
        predictor = Predictor(recipe, places, watch.alarm if watch else None)
        return cls(frame, recipe, inputs, state, cases, predictor, watch)

    def members(self, count: int | None, how: str) -> xr.DataArray:
        """See `Model.predict`."""
        check_choice(how, ("auto", "ensemble", "history"), "coupling")
        data, member = self.frame.data, self.frame.member
        raw = data.sizes[member]
        count = check_count(
            (raw if raw >= FEW_MEMBERS else DEFAULT_MEMBERS) if count is None else count, "members"
        )
        by_history = how == "history" or (how == "auto" and raw < min(FEW_MEMBERS, count))
        function = partial(self.predictor.members, count, by_history)
        values = self._map(function, {"members": Output({"_new": count}, per_case=True)})["members"]
        values = xr.Variable([*values.dims[:-1], member], values.data).transpose(*data.dims)
        result = self._label(values).assign_attrs(ensemble_sampling="quantiles")
        if count == raw:
            return result.assign_coords(
                {name: c.variable for name, c in data.coords.items() if member in c.dims}
            )
        return result.assign_coords({member: (member, np.arange(count), data[member].attrs)})

    def distribution(self) -> Distribution:
        """See `Model.distribution`."""
        frame, recipe = self.frame, self.recipe
        size = max(recipe.method.atom_count(recipe.setup), frame.data.sizes[frame.member])
        if frame.data.chunks is None:
            limits.refuse_above(
                frame.data.size // frame.data.sizes[frame.member] * size,
                limits.DISTRIBUTION_ATOMS,
                f"atoms, at {size:,} a case",
                "Pass forecast.chunk(), and the distribution is worked out piece by piece.",
            )
        outputs = dict.fromkeys(("atoms", "weights"), Output({ATOM: size}, per_case=True))
        result = self._map(partial(self.predictor.atoms, size), outputs)
        order = [dim for dim in frame.data.dims if dim != frame.member]
        atoms, weights = (self._label(result[name].transpose(*order, ATOM)) for name in outputs)
        keys = self.inputs["key"]
        assert isinstance(keys, xr.Variable)
        roles = {role: name for role in ("time", "lead") if (name := getattr(frame.roles, role))}
        return Distribution(atoms, weights.drop_attrs(deep=False).rename("weight"), keys, frame.member, roles)

    def _map(self, function: BlockFunction, outputs: dict[str, Output]) -> dict[str, xr.Variable]:
        groups = [str(dim) for dim in self.frame.data.dims if dim not in (*self.cases, self.frame.member)]
        results = map_blocks(
            function,
            self.inputs,
            {**outputs, "oddities": Output(per_case=True, dtype=np.int8)},
            groups=groups,
            cases=self.cases,
            block_cases=block_cases(max(size for out in outputs.values() for size in out.sizes.values())),
            per_group=self.state,
            independent_cases=True,
            label="predicting",
        )
        if self.watch is not None:
            self.watch.report(self._label(results["oddities"]))
        return results

    def _label(self, values: xr.Variable) -> xr.DataArray:
        data = self.frame.data
        attrs = {key: value for key, value in data.attrs.items() if key not in _STALE_ATTRS}
        coords = case_coords(data, self.frame.roles)
        return xr.DataArray(values, coords, name=data.name, attrs=attrs).drop_vars(
            "recalibrated", errors="ignore"
        )


def apply(part: Part, forecast: Any, covariates: Any, history: Any, dims: Any) -> Application:
    """Match a forecast that the user gave with a model."""
    frame = Frame.of(forecast, dims)
    if "recalibration_method" in frame.data.attrs and not part.recipe.second_pass:
        warn(
            "The forecast is recalibrated already, and the model was fitted on raw ones. Give it the raw one."
        )
    past = History.given(history, frame, part.recipe) if part.recipe.adaptive else None
    return Application.of(part, frame, covariates, past, watchful=True)


def _of_series(table: xr.Variable, series: xr.Variable) -> xr.Variable:
    """Each series' entry, along the forecast's own dimensions. A new series, −1, gets the last."""
    if not series.ndim:
        return table.isel(known_series=int(series))
    return table.isel(known_series=series.values.ravel()).unstack(known_series=dict(series.sizes))


def _member_places(trained: tuple[str, ...], given: tuple[str, ...]) -> Array:
    """Members are known by their labels. Sets that only overlap were numbered differently."""
    if trained == given:
        return np.arange(len(given))
    place = {label: position for position, label in enumerate(given)}
    nested = place.keys() <= set(trained) or place.keys() >= set(trained)
    known = nested and len(place) == len(given) and len(set(trained)) == len(trained)
    return np.array([place.get(label, -1) if known else -1 for label in trained])


def _warn_of_gaps(covariates: xr.DataArray | xr.Variable, frame: Frame) -> None:
    """A covariate that ends before the forecast does is more often an oversight than a gap."""
    timed = set(frame.line.issue.dims) | {frame.lead_dim}
    if covariates.chunks is None and timed & set(covariates.dims):
        gaps = covariates.isnull().all([dim for dim in covariates.dims[:-1] if dim not in timed])
        if share := float(gaps.any([covariates.dims[-1]]).values.mean()):
            warn(f"A covariate is missing for {share:.1%} of the valid times. There it counts as average.")


def _hash(values: xr.Variable) -> xr.Variable:
    flat = labels.plain(values.values).ravel()
    flat = flat.astype(object) if flat.dtype.kind in "UT" else flat
    return xr.Variable(values.dims, pd.util.hash_array(flat).reshape(values.shape))


def _case_keys(frame: Frame, model_dims: list[str], model_lead: str | None) -> xr.Variable:
    """A number for each case that depends on its labels alone, whether they are dimensions or scalars."""
    data, lead = frame.data, frame.roles.lead
    names = {*model_dims, *group_dims(data, frame.roles)} - {model_lead, lead, frame.lead_dim}
    parts = [
        data[name].variable for name in sorted(map(str, names)) if name in data.dims or name in data.coords
    ]
    key = _hash(frame.line.issue)
    for part in [*([times.lead_numbers(data[lead])[0]] if lead else []), *parts]:
        key = key.copy(data=samples.scramble(key.values)) ^ _hash(part)
    return key
