"""Where a forecast's leads, sites and members stand in a model, and the model's arrays there."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import xarray as xr

from forecast_recal.core.network.model import NetworkStage
from forecast_recal.core.numerics.arrays import Array
from forecast_recal.core.similar.expected import OwnErrors
from forecast_recal.errors import InputError, WarnOnce
from forecast_recal.labelled import labels
from forecast_recal.labelled.checks import check_units
from forecast_recal.labelled.roles import case_dims, group_dims
from forecast_recal.recalibration import neighbours
from forecast_recal.recalibration.forecast import CheckedForecast, place_codes
from forecast_recal.recalibration.predict.block_margins import Predictor
from forecast_recal.recalibration.predict.positions import match_groups, positions, select
from forecast_recal.recalibration.variable_model import SHORT, VariableModel, prediction_slots, similar_slots

# What a new site or lead has in place of the arrays that are read for a group without a local fit
_OF_NEW_GROUP = {"status": SHORT, **dict.fromkeys([*OwnErrors.slots(), "template", "least_amount"], np.nan)}
_ADVICE = "Select the ones it has, or refit with them, or with that dimension pooled."


@dataclass(frozen=True)
class Placement:
    """A forecast, matched with the model's groups and pooled entries."""

    part: VariableModel
    frame: CheckedForecast
    found: dict[str, xr.Variable]  # along the group dimensions, from `find_groups`
    pooled: dict[str, xr.Variable]  # likewise along the pooled ones; −1 for a new entry
    cases: tuple[str, ...]  # the forecast's dimensions that hold one group's cases

    @classmethod
    def of(cls, part: VariableModel, frame: CheckedForecast, found: dict[str, xr.Variable]) -> "Placement":
        pooled = _positions(part, frame, part.spec.pool)
        cases = case_dims(frame.data, frame.roles, _dims_of(pooled))
        _refuse_other_places(part, frame, {*cases, *_dims_of(found)})
        return cls(part, frame, found, pooled, cases)

    @cached_property
    def codes(self) -> dict[str, xr.Variable]:
        """See `place_codes`."""
        return place_codes(self.found | self.pooled, self.part.spec, self.part.state)

    @property
    def _is_shared(self) -> bool:
        part = self.part
        if not part.spec.shared_terms:
            return False
        return part.state["shared_weight"].chunks is not None or part.shared_weight > 0

    def state(self) -> dict[str, xr.Variable]:
        """The arrays that a `Predictor` takes, along the forecast's dimensions."""
        spec = self.part.spec
        state = {name: self.of_groups(name, _OF_NEW_GROUP.get(name)) for name in prediction_slots(spec)}
        shared = [*similar_slots(spec), *(NetworkStage.slots() if self._is_shared else ())]
        return state | {name: self.part.state[name].variable for name in shared}

    def of_groups(self, name: str, of_new: float | None) -> xr.Variable:
        """One array there. A new site or lead gets the value `of_new`, or with None that of any group."""
        values = select(self.part.state[name].variable, self.found)
        for where in self.found.values():
            if of_new is not None and (where < 0).any():
                values = values.where(where >= 0, of_new)
        return values

    def of_series(self, name: str) -> xr.Variable:
        """Each series' entry in one of the `ErrorLimits`. A new series gets the last; a new group none."""
        table, series = self.of_groups(name, 0 if name == "usual_error" else np.inf), self.codes["series"]
        if not series.ndim:
            return table.isel(known_series=int(series))
        return table.isel(known_series=series.values.ravel()).unstack(known_series=dict(series.sizes))

    def neighbours(self, runs: CheckedForecast) -> dict[str, xr.Variable]:
        """Those of the forecast's or the history's cases, if the model looks at them."""
        spec = self.part.spec
        if not self._is_shared:
            return neighbours.unknown(spec)
        ends = self.part.state["record_range"].variable
        lowest, highest = ends.fillna(np.inf).min(), ends.fillna(-np.inf).max()
        return neighbours.of(runs, spec, xr.Variable.concat([lowest, highest], "range_end"))

    def coordinates(self, runs: CheckedForecast) -> dict[str, xr.Variable]:
        """Likewise, those that the model remembers of the sites; NaN at others."""
        part, remembered = self.part, {}
        for name, entry in part.spec.covariates.items():
            if "coordinate" in entry and name in part.state.coords:
                stored = part.state[name].variable.to_base_variable().astype(float)
                found = _positions(part, runs, tuple(map(str, stored.dims)))
                values = stored.isel(found)
                for where in found.values():
                    values = values.where(where >= 0)
                remembered[name] = values
        return remembered

    def predictor(self, runs: CheckedForecast, once: WarnOnce | None) -> Predictor:
        """Likewise, what turns blocks of their cases into forecasts."""
        spec = self.part.spec
        places = _member_places(spec.members, runs.member_labels)
        return Predictor(spec, places, runs.source_numbers(spec.sources), once, runs.has_no_order)


def _positions(part: VariableModel, frame: CheckedForecast, dims: tuple[str, ...]) -> dict[str, xr.Variable]:
    found = {}
    for dim in dims:
        where = positions(frame, part.state[dim], dim, dim == part.spec.lead, "model")
        found[dim] = xr.Variable((), -1) if where is None else where
    return found


def _dims_of(found: dict[str, xr.Variable]) -> list[str]:
    return [str(dim) for where in found.values() for dim in where.dims]


def find_groups(part: VariableModel, frame: CheckedForecast) -> dict[str, xr.Variable]:
    """Where the forecast's leads and sites stand among the model's groups. Raises if the two do not match."""
    spec, skeleton = part.spec, part.state["status"]
    check_units(spec.units, frame.data.attrs.get("units"), "model", "forecast")
    if (spec.calendar is None) != (frame.line.calendar is None):
        raise InputError("One of the model and the forecast has dates, and the other plain numbers as times.")
    labels.check_scalars(frame.data, skeleton, "model")
    may_be_new = [dim for dim in spec.groups if part.serves_new_places and spec.sizes[dim] > 1]
    return match_groups(frame, skeleton, matched_dims(part, frame), spec.lead, "model", _ADVICE, may_be_new)


def matched_dims(part: VariableModel, frame: CheckedForecast) -> list[str]:
    """The group dimensions, and the one lead or site that a model was fitted on: it serves that one only."""
    spec, skeleton = part.spec, part.state["status"]
    selected = [name for name in skeleton.coords if name == spec.lead or name in frame.data.dims]
    return list(dict.fromkeys([*spec.groups, *(str(name) for name in selected if not skeleton[name].ndim)]))


def _refuse_other_places(part: VariableModel, frame: CheckedForecast, matched: set[str]) -> None:
    """A further dimension may hold scenarios, but not leads or sites."""
    data, known = frame.data, matched | set(matched_dims(part, frame))
    for dim in group_dims(data, frame.roles):
        unknown_lead = dim == frame.lead_dim and part.spec.lead is None
        is_site = labels.is_identifier(data[dim]) or dim in ("lat", "lon", "latitude", "longitude")
        if dim not in known and data.sizes[dim] > 1 and (unknown_lead or is_site):
            raise InputError(
                f"The model has not seen {dim} {labels.show_labels(data[dim].values)}. {_ADVICE}"
            )


def _member_places(trained: tuple[str, ...], given: tuple[str, ...]) -> Array:
    """Members are known by their labels. Sets that only overlap were numbered differently."""
    if trained == given:
        return np.arange(len(given))
    place = {label: position for position, label in enumerate(given)}
    nested = place.keys() <= set(trained) or place.keys() >= set(trained)
    known = nested and len(place) == len(given) and len(set(trained)) == len(trained)
    return np.array([place.get(label, -1) if known else -1 for label in trained])
