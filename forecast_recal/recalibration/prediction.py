"""Applying the fitted model of one variable to a forecast."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from forecast_recal import limits
from forecast_recal.cases import labels, times
from forecast_recal.cases.covariates import COVARIATE, column_owners, given_names
from forecast_recal.cases.groups import BlockFunction, Output, map_blocks
from forecast_recal.cases.pairing import case_coords
from forecast_recal.cases.roles import case_dims, group_dims
from forecast_recal.cases.validation import check_units
from forecast_recal.core import samples
from forecast_recal.core.compute import Array
from forecast_recal.core.features.recent import Habits
from forecast_recal.core.shared.model import Shared
from forecast_recal.errors import InputError, warn
from forecast_recal.recalibration import neighbours
from forecast_recal.recalibration.block_prediction import Predictor
from forecast_recal.recalibration.distribution import ATOM
from forecast_recal.recalibration.frame import Frame, block_cases, place_codes
from forecast_recal.recalibration.history import History
from forecast_recal.recalibration.matching import match_groups, positions, select
from forecast_recal.recalibration.part import Part, prediction_layout
from forecast_recal.recalibration.unlike import Watch

_ADVICE = "Select the ones it has, or refit with them, or with that dimension pooled."


@dataclass(frozen=True)
class Application:
    """A forecast, matched with the model's groups."""

    frame: Frame
    part: Part
    inputs: dict[str, xr.DataArray | xr.Variable]
    state: dict[str, xr.Variable]
    cases: tuple[str, ...]
    predictor: Predictor
    watch: Watch | None

    @classmethod
    def of(
        cls, part: Part, frame: Frame, found: dict[str, xr.Variable], covariates: Any, history: History | None, *, watchful: bool
    ) -> "Application":
        """`found` is from `find_groups`. If `watchful`, it warns of a faulty history and of an odd run."""
        recipe, pooled = part.recipe, {}
        for dim in recipe.pool:
            where = positions(frame, part.state[dim], dim, dim == recipe.lead, "model")
            pooled[dim] = xr.Variable((), -1) if where is None else where
        cases = case_dims(
            frame.data, frame.roles, [str(dim) for where in pooled.values() for dim in where.dims]
        )
        _refuse_other_places(
            part, frame, {*cases, *(str(dim) for where in found.values() for dim in where.dims)}
        )

        inputs = frame.inputs(recipe, covariates, _remembered_coordinates(part, found | pooled))
        codes = place_codes(found | pooled, recipe, part.state)
        inputs |= codes | {"time_key": _hash(frame.line.issue), "key": case_keys(frame, part)}
        if history is not None:
            habits = {
                name: _of_series(select(part.state[name].variable, found), codes["series"])
                for name in Habits.layout()
            }
            inputs["recent"] = history.recent_errors(frame, habits, watchful=watchful)
        state = {name: select(part.state[name].variable, found) for name in prediction_layout(recipe)}
        inputs |= neighbours.unknown(recipe)
        if recipe.shared_terms and (part.state["shared_weight"].chunks is not None or part.shared_weight):
            state |= {name: part.state[name].variable for name in Shared.layout()}
            inputs |= neighbours.of(frame, recipe)

        watch = Watch.of(frame, recipe, [*inputs.values(), *state.values()]) if watchful else None
        places = _member_places(recipe.members, frame.member_labels)
        predictor = Predictor(
            recipe, places, frame.source_numbers(recipe.sources), watch.alarm if watch else None
        )
        return cls(frame, part, inputs, state, cases, predictor, watch)

    def warn_of_gaps(self) -> None:
        """A covariate that ends early, or lacks a site, is more often an oversight than a gap."""
        covariates, encoding, frame = self.inputs["covariates"], self.part.recipe.covariates, self.frame
        given = np.isin(list(encoding), given_names(encoding))[list(column_owners(encoding))]
        if covariates.chunks is not None or not given.any():
            return
        missing = xr.Variable(covariates.dims, np.isnan(covariates.values[..., given]))
        timed = [dim for dim in missing.dims if dim in (*frame.line.issue.dims, frame.lead_dim)]
        sites = [dim for dim in missing.dims[:-1] if dim not in timed]
        if timed and (share := float(missing.all(sites).any(COVARIATE).mean())):
            warn(f"A covariate is missing for {share:.1%} of the valid times. There it counts as average.")
        elif sites and (lacking := missing.all(timed).any(COVARIATE)).any():
            place = labels.show_place(frame.data, labels.first_place(xr.DataArray(lacking)))
            count = f"{int(lacking.sum()):,} of {lacking.size:,}"
            warn(f"A covariate is missing at {count} sites, first at {place}. There it counts as average.")

    def members(self, count: int, by_history: bool) -> xr.Variable:
        """`count` members of each case, along the forecast's own dimension for them."""
        function = partial(self.predictor.members, count, by_history)
        values = self._map(function, {"members": Output({"_new": count}, per_case=True)})["members"]
        return xr.Variable([*values.dims[:-1], self.frame.member], values.data)

    def atoms(self) -> tuple[xr.Variable, xr.Variable]:
        """The values and the weights of each case's distribution."""
        frame, recipe = self.frame, self.part.recipe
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
        return result["atoms"], result["weights"]

    def _map(self, function: BlockFunction, outputs: dict[str, Output]) -> dict[str, xr.Variable]:
        data = self.frame.data
        results = map_blocks(
            function,
            self.inputs,
            {**outputs, "oddities": Output(per_case=True, dtype=np.int8)},
            groups=[str(dim) for dim in data.dims if dim not in (*self.cases, self.frame.member)],
            cases=self.cases,
            block_cases=block_cases(max(size for out in outputs.values() for size in out.sizes.values())),
            per_group=self.state,
            independent_cases=True,
            label="predicting",
        )
        if self.watch is not None:
            self.watch.report(xr.DataArray(results["oddities"], case_coords(data, self.frame.roles)))
        return results


def find_groups(part: Part, frame: Frame) -> dict[str, xr.Variable]:
    """Where the forecast's leads and sites stand among the model's groups. Raises if the two do not match."""
    recipe, skeleton = part.recipe, part.state["status"]
    check_units(recipe.units, frame.data.attrs.get("units"), "model", "forecast")
    if (recipe.calendar is None) != (frame.line.calendar is None):
        raise InputError("One of the model and the forecast has dates, and the other plain numbers as times.")
    labels.check_scalars(frame.data, skeleton, "model")
    return match_groups(frame, skeleton, _matched_dims(part, frame), recipe.lead, "model", _ADVICE)


def _matched_dims(part: Part, frame: Frame) -> list[str]:
    """The group dimensions, and the one lead or site that a model was fitted on: it serves that one only."""
    recipe, skeleton = part.recipe, part.state["status"]
    selected = [name for name in skeleton.coords if name == recipe.lead or name in frame.data.dims]
    return list(dict.fromkeys([*recipe.groups, *(str(name) for name in selected if not skeleton[name].ndim)]))


def _refuse_other_places(part: Part, frame: Frame, matched: set[str]) -> None:
    """A further dimension may hold scenarios, but not leads or sites."""
    data, known = frame.data, matched | set(_matched_dims(part, frame))
    for dim in group_dims(data, frame.roles):
        unknown_lead = dim == frame.lead_dim and part.recipe.lead is None
        is_site = labels.is_identifier(data[dim]) or dim in ("lat", "lon", "latitude", "longitude")
        if dim not in known and data.sizes[dim] > 1 and (unknown_lead or is_site):
            raise InputError(
                f"The model has not seen {dim} {labels.show_labels(data[dim].values)}. {_ADVICE}"
            )


def _remembered_coordinates(part: Part, found: dict[str, xr.Variable]) -> dict[str, xr.Variable]:
    """Those of the sites that the model knows, on the forecast's dimensions; NaN at others."""
    remembered = {}
    for name, entry in part.recipe.covariates.items():
        if "coordinate" in entry and name in part.state.coords:
            stored = part.state[name].variable.to_base_variable().astype(float)
            values = stored.isel({dim: found[str(dim)] for dim in stored.dims})
            for dim in stored.dims:
                values = values.where(found[str(dim)] >= 0)
            remembered[name] = values
    return remembered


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


def _hash(values: xr.Variable) -> xr.Variable:
    flat = labels.plain(values.values).ravel()
    flat = flat.astype(object) if flat.dtype.kind in "UT" else flat
    return xr.Variable(values.dims, pd.util.hash_array(flat).reshape(values.shape))


def case_keys(frame: Frame, part: Part) -> xr.Variable:
    """A number for each case that depends on its labels alone, whether they are dimensions or scalars."""
    data, lead = frame.data, frame.roles.lead
    names = {*_matched_dims(part, frame), *part.recipe.pool, *group_dims(data, frame.roles)}
    names -= {part.recipe.lead, lead, frame.lead_dim}
    parts = [
        data[name].variable for name in sorted(map(str, names)) if name in data.dims or name in data.coords
    ]
    key = _hash(frame.line.issue)
    for each in [*([times.lead_numbers(data[lead])[0]] if lead else []), *parts]:
        key = key.copy(data=samples.scramble(key.values)) ^ _hash(each)
    return key
