"""Step 3: giving each case to the first of a variable's fits that can serve it, with the arrays of its group.

Most models have one fit. One of several sources has backup fits, for the runs in which a source is late. A
saved model may also have one for new leads and sites. A fit serves each `local_clock` by itself.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import and_, or_
from typing import NamedTuple

import numpy as np
import xarray as xr

from forecast_recal.core.arrays import Array
from forecast_recal.core.features.training_record import ConstantGroup, TrainingRange
from forecast_recal.core.network.network_model import NetworkStage
from forecast_recal.core.numerics import samples
from forecast_recal.core.numerics.threads import batches, run
from forecast_recal.core.similar.expected import OwnErrors
from forecast_recal.core.similar.similar_errors import SIMILAR_PREFIX
from forecast_recal.errors import InputError
from forecast_recal.execution.lazy import may_be_any
from forecast_recal.execution.mapping import Arrays, BlockFunction, Labelled, Output, map_blocks
from forecast_recal.labelled import labels
from forecast_recal.labelled.roles import case_dims, group_dims
from forecast_recal.labelled.time import times
from forecast_recal.recalibration import local_clock, neighbours
from forecast_recal.recalibration.forecast import CheckedForecast, block_cases, place_codes
from forecast_recal.recalibration.predict.margins import BlockPredictor
from forecast_recal.recalibration.predict.new_sites import Sites, site_coordinates
from forecast_recal.recalibration.predict.positions import (
    Positions,
    find_entries,
    find_groups,
    matched_dims,
    refuse_all_new,
    refuse_other_places,
    select,
    select_or,
)
from forecast_recal.recalibration.predict.run_inputs import Prepared
from forecast_recal.recalibration.variable_model import (
    SHORT,
    TOO_FEW,
    VariableModel,
    calibration_slots,
    is_served,
    prediction_slots,
    similar_slots,
)

# These arrays are read for a group without a fit of its own too. They are NaN for a new one.
_UNKNOWN_IF_NEW = {
    *OwnErrors.slots(),
    *TrainingRange.slots(),
    *ConstantGroup.slots(),
    "least_amount",
}

_ALL_CASES = xr.Variable((), True)


@dataclass(frozen=True)
class MatchedForecast:
    """All that the later steps need. Its arrays lie along the forecast's dimensions."""

    model: VariableModel
    forecast: CheckedForecast  # with only the members of the model's sources
    groups: Positions
    sites: Sites
    case_dims: tuple[str, ...]  # the forecast's dimensions that hold one group's cases
    is_served: xr.Variable  # the cases for which this fit is used
    codes: dict[str, xr.Variable]  # see `place_codes`
    inputs: dict[str, Labelled]  # see `make_cases`, and "quality" for the flags that a history gives
    clock_change: float = 0.0  # that of the cases which it serves; see `local_clock.changes`

    @classmethod
    def of(
        cls,
        model: VariableModel,
        groups: Positions,
        is_served: xr.Variable,
        prepared: Prepared,
    ) -> "MatchedForecast":
        spec, forecast = model.spec, prepared.forecast.of_sources(model.spec.sources)
        pooled = find_entries(model, forecast, spec.pool)
        cases = case_dims(forecast.data, forecast.roles, _dims_of(pooled))
        refuse_other_places(model, forecast, {*cases, *_dims_of(groups)})
        refuse_all_new(model, forecast, groups | pooled)
        codes = place_codes(groups | pooled, spec, model.state)
        inputs = forecast.inputs(spec, prepared.covariates, site_coordinates(model, forecast))
        sites = Sites(model, forecast, groups | pooled)
        inputs |= codes | neighbours.for_model(model, forecast) | sites.borrowed_bias()
        return cls(model, forecast, groups, sites, cases, is_served, codes, inputs)

    @classmethod
    def on_own_groups(
        cls, model: VariableModel, forecast: CheckedForecast, columns: xr.Variable
    ) -> "MatchedForecast":
        """For a forecast on the model's own leads and sites, whose covariates are `columns` already."""
        spec = model.spec
        found = {dim: xr.Variable(dim, np.arange(size)) for dim, size in spec.sizes.items()}
        groups, codes = {dim: found[dim] for dim in spec.groups}, place_codes(found, spec, model.state)
        sites, cases = Sites(model, forecast, found), case_dims(forecast.data, forecast.roles, spec.pool)
        inputs = forecast.inputs(replace(spec, covariates={}), None, {}) | {"covariates": columns}
        inputs |= codes | neighbours.for_model(model, forecast) | sites.borrowed_bias()
        return cls(model, forecast, groups, sites, cases, xr.Variable((), True), codes, inputs)

    def by_clock(self) -> list["MatchedForecast"]:
        """One for each local clock that its cases are on, with the leads that serve them."""
        changes = local_clock.changes(self.forecast, self.model.spec)
        if not changes.any():
            return [self]
        return [self._on_clock(change, changes == change) for change in np.unique(changes.values)]

    def _on_clock(self, change: float, cases: xr.Variable) -> "MatchedForecast":
        spec, found = self.model.spec, dict(self.sites.found)
        if spec.lead in found:
            found[spec.lead] = local_clock.serving_leads(spec, found[spec.lead], change)
        sites, codes = replace(self.sites, found=found), place_codes(found, spec, self.model.state)
        return replace(
            self,
            groups={dim: found[dim] for dim in self.groups},
            sites=sites,
            is_served=self.is_served & cases,
            codes=codes,
            inputs=self.inputs | codes | sites.borrowed_bias(),
            clock_change=change,
        )

    @property
    def arrays(self) -> dict[str, xr.Variable]:
        """The model's arrays that a `BlockPredictor` takes."""
        model = self.model
        own = {
            name: self.of_groups(name, np.nan if name in _UNKNOWN_IF_NEW else None)
            for name in prediction_slots(model.spec)
        }
        network = NetworkStage.slots() if model.uses_network else {}
        shared = similar_slots(model.spec) | network | calibration_slots(model.spec)
        return own | {"status": self.status} | {name: model.state.variables[name] for name in shared}

    @property
    def screening_arrays(self) -> dict[str, xr.Variable]:
        """Those of them that `record_of` takes."""
        ranges, state = TrainingRange.slots(), self.model.state
        shared = {
            SIMILAR_PREFIX + name: state.variables[SIMILAR_PREFIX + name]
            for name in ranges
            if SIMILAR_PREFIX + name in state
        }
        return {name: self.of_groups(name, np.nan) for name in ranges} | shared | {"status": self.status}

    @property
    def status(self) -> xr.Variable:
        """How each group is served. A new one is like a short one, if the model can serve those."""
        return self.of_groups("status", SHORT if self.model.serves_new_places else TOO_FEW)

    def of_groups(self, name: str, if_new: float | None) -> xr.Variable:
        """One of the model's arrays. A new site or lead gets the value `if_new`, or with None any group's."""
        values = self.model.state.variables[name]
        return select(values, self.groups) if if_new is None else select_or(values, self.groups, if_new)

    @property
    def keys(self) -> xr.Variable:
        """A number for each case that depends on its labels alone, as dimensions or as scalars."""
        forecast, spec = self.forecast, self.model.spec
        data, lead = forecast.data, forecast.roles.lead
        names = {*matched_dims(self.model, forecast), *spec.pool, *group_dims(data, forecast.roles)}
        names -= {spec.lead, lead, forecast.lead_dim}
        parts = [times.lead_numbers(data[lead])[0]] if lead else []
        parts += [
            data[name].variable for name in sorted(map(str, names)) if name in (*data.dims, *data.coords)
        ]
        key = labels.hashed(forecast.line.issue)
        for each in parts:
            key = key.copy(data=samples.scramble(key.values)) ^ labels.hashed(each)
        return key

    def predictor(self, runs: CheckedForecast) -> BlockPredictor:
        """For the cases of the forecast, or of its history."""
        spec = self.model.spec
        places = _member_places(spec.members, runs.member_labels)
        return BlockPredictor(spec, places, runs.source_numbers(spec.sources), runs.has_no_order)

    def map(
        self,
        function: BlockFunction,
        per_case: Mapping[str, Labelled],
        per_group: dict[str, xr.Variable],
        outputs: dict[str, Output],
        width: int,
    ) -> dict[str, xr.Variable]:
        """`map_blocks`, for a function that treats each case by itself and has `width` values for each."""
        most_cases = block_cases(width + self.forecast.data.sizes[self.forecast.member])
        return map_blocks(
            partial(_in_batches, function, most_cases),
            per_case,
            outputs,
            groups=[
                str(dim)
                for dim in self.forecast.data.dims
                if dim not in (*self.case_dims, self.forecast.member)
            ],
            cases=self.case_dims,
            block_cases=most_cases,
            per_group=per_group,
            independent_cases=True,
            label="predicting",
        )


def _in_batches(
    function: BlockFunction, most_cases: int, cases: Arrays, model: Arrays
) -> Mapping[str, Array]:
    """A group that is too long for one block is worked through in parts."""

    def of_part(rows: slice) -> Mapping[str, Array]:
        return function({name: values[:, rows] for name, values in cases.items()}, model)

    first, *rest = parts = run(of_part, batches(next(iter(cases.values())).shape[1], most_cases))
    return {name: np.concatenate([each[name] for each in parts], axis=1) for name in first} if rest else first


def _dims_of(found: Positions) -> list[str]:
    return [str(dim) for where in found.values() for dim in where.dims]


def _member_places(trained: tuple[str, ...], given: tuple[str, ...]) -> Array:
    """Members are known by their labels. Sets that only overlap were numbered differently."""
    if trained == given:
        return np.arange(len(given))
    place = {label: position for position, label in enumerate(given)}
    nested = place.keys() <= set(trained) or place.keys() >= set(trained)
    known = nested and len(place) == len(given) and len(set(trained)) == len(trained)
    return np.array([place.get(label, -1) if known else -1 for label in trained])


class _Offer(NamedTuple):
    """What one fit can do for a forecast."""

    model: VariableModel
    groups: Positions
    is_able: xr.Variable  # the cases that it has the sources and the places for
    is_fitted: xr.Variable  # the groups that it does not merely pass through


def match(prepared: Prepared) -> tuple[list[MatchedForecast], xr.Variable]:
    """The forecast, matched with each fit that is needed; and which of its groups are recalibrated."""
    offers = _offers(prepared.model, prepared.forecast)
    pairs = list(zip(offers, _served_cases(offers), strict=True))
    needed = [(offer, cases) for offer, cases in pairs if may_be_any(cases)] or pairs[-1:]
    matches = [MatchedForecast.of(offer.model, offer.groups, cases, prepared) for offer, cases in needed]
    matches = [each for matched in matches for each in matched.by_clock()]
    return matches, reduce(or_, (offer.is_fitted for offer in offers))


def merge(matches: Sequence[MatchedForecast], values: Sequence[xr.Variable]) -> xr.Variable:
    """Each case's values from the match that serves it."""
    merged = values[0]
    for matched, own in zip(matches[1:], values[1:], strict=True):
        merged = own.where(matched.is_served, merged)
    return merged


def _offers(model: VariableModel, forecast: CheckedForecast) -> list[_Offer]:
    """Of the fits whose sources the forecast has, those with more of them first."""
    given = forecast.check_sources(model.spec.sources, "forecast")
    fits = [each for each in (model, *model.backups) if set(each.spec.sources) <= given]
    if not fits:
        raise InputError(f"The model had too few cases to learn from the sources {sorted(given)} alone.")
    has_fit_for_new = any(each.spec.for_new_places for each in fits)
    is_seen = _ALL_CASES
    if has_fit_for_new:
        is_seen = reduce(
            and_, (where >= 0 for where in find_groups(model, forecast, leaves_new=True).values()), is_seen
        )

    offers = []
    for each in fits:
        is_own_place = ~is_seen if each.spec.for_new_places else is_seen
        if is_own_place.any():
            groups = find_groups(each, forecast, leaves_new=has_fit_for_new and not each.spec.for_new_places)
            is_fitted = is_served(select(each.state.variables["status"], groups))
            is_new = reduce(or_, (where < 0 for where in groups.values()), ~_ALL_CASES)
            is_fitted = (is_fitted & ~is_new) | (is_new & each.serves_new_places)
            is_able = forecast.has_sources(each.spec.sources) & is_own_place
            offers.append(_Offer(each, groups, is_able, is_fitted & is_own_place))
    return offers


def _served_cases(offers: list[_Offer]) -> list[xr.Variable]:
    """Each case goes to the first that is able and fitted, or else to the first that is able."""
    if len(offers) == 1:
        return [_ALL_CASES]
    taken, served = ~_ALL_CASES, []
    for offer in offers:
        served.append(offer.is_able & offer.is_fitted & ~taken)
        taken = taken | served[-1]
    for k, offer in enumerate(offers):
        served[k] = served[k] | (offer.is_able & ~taken)
        taken = taken | served[k]
    return served
