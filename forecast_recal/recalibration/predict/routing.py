"""Giving each case to the first of a variable's fits that can serve it, and labelling the result."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from forecast_recal.core.numerics.arrays import Array
from forecast_recal.core.numerics.bounds import Bounds
from forecast_recal.core.numerics.sampling import Sampling
from forecast_recal.errors import InputError, warn
from forecast_recal.labelled import labels
from forecast_recal.labelled.checks import check_choice, check_count
from forecast_recal.labelled.missing import RANGE_ATTRS
from forecast_recal.labelled.pairing.pairs import case_coords
from forecast_recal.labelled.quantiles import (
    LEVEL_ATTRS,
    UNORDERED,
    Levels,
    at_levels,
    check_levels,
    levels_of,
)
from forecast_recal.labelled.roles import QUANTILE, find_roles
from forecast_recal.recalibration.capacity import as_shares
from forecast_recal.recalibration.distribution import ATOM, Distribution
from forecast_recal.recalibration.forecast import CheckedForecast
from forecast_recal.recalibration.predict.block_margins import Ordering
from forecast_recal.recalibration.predict.history import History
from forecast_recal.recalibration.predict.margins import Application, case_keys
from forecast_recal.recalibration.predict.matching import Placement, find_groups
from forecast_recal.recalibration.predict.positions import positions, select
from forecast_recal.recalibration.variable_model import VariableModel, is_served

FEW_MEMBERS = 10  # Fewer raw members than this cannot order a larger ensemble.
DEFAULT_MEMBERS = 50

# Attributes that describe the raw values or their packing, and would be wrong for the new ones.
_STALE_ATTRS = (*RANGE_ATTRS, "actual_range", "ensemble_sampling", *UNORDERED)
_FLAG_ATTRS = {"long_name": "whether the forecast was recalibrated, and not passed through raw"}

Known = Mapping[str, xr.Variable]  # For each coordinate with new entries, which of them a model has seen.


class _Offer(NamedTuple):
    """What one fit can do for a forecast."""

    part: VariableModel
    known: Known  # the leads and sites to apply it to
    found: dict[str, xr.Variable]  # where those stand among its groups
    able: xr.Variable  # the cases that it has the sources and places for
    fitted: xr.Variable  # the groups that it does not merely pass through


class _Leg(NamedTuple):
    application: Application
    known: Known
    claim: xr.Variable  # the cases that it serves


@dataclass(frozen=True)
class Relay:
    """A forecast, shared out among a `VariableModel` and its deputies."""

    frame: CheckedForecast
    legs: list[_Leg]
    recalibrated: xr.Variable  # False where the raw forecast passes through
    capacity: xr.Variable | None = None  # on the cases, if the frame holds shares of one

    @classmethod
    def of(
        cls,
        part: VariableModel,
        frame: CheckedForecast,
        covariates: Any,
        history: History | None,
        *,
        watchful: bool,
    ) -> "Relay":
        """If `watchful`, it warns of a faulty history and of a run that is unlike the training."""
        offers = _offers(part, frame)
        claims = _claims(offers)
        legs: list[_Leg] = []
        for offer, claim in zip(offers, claims, strict=True):
            is_last_resort = offer is offers[-1] and not legs
            if claim.chunks is not None or claim.any() or is_last_resort:
                spec = offer.part.spec
                runs = _known_part(frame, offer.known).of_sources(spec.sources)
                past = history.for_model(spec) if history is not None and spec.adaptive else None
                placement = Placement.of(offer.part, runs, offer.found)
                application = Application.of(placement, covariates, past, watchful=watchful and not legs)
                legs.append(_Leg(application, offer.known, claim))
        legs[0].application.warn_of_gaps()
        recalibrated = offers[0].fitted
        for offer in offers[1:]:
            recalibrated = recalibrated | offer.fitted
        return cls(frame, legs, xr.Variable(recalibrated.dims, recalibrated.data, _FLAG_ATTRS))

    def predict(self, count: int | None, coupling: str, levels: Levels | None) -> xr.DataArray:
        """See `Model.predict`."""
        check_choice(coupling, ("auto", "ensemble", "history"), "coupling")
        stated = self.frame.stated
        if levels is not None and count is not None:
            raise InputError("Ask for members or for quantiles, not both.")
        if levels is not None:
            chosen = check_levels(levels, "quantiles")
            result = self._quantiles(chosen.ravel())
            return result if chosen.ndim else result.isel({QUANTILE: 0})
        if stated is None or count is not None:
            return self._members(count, coupling)
        dim = str(find_roles(stated, self.frame.dims).member)
        result = self._quantiles(levels_of(stated, dim)).drop_vars(QUANTILE).rename({QUANTILE: dim})
        own = {name: each.variable for name, each in stated.coords.items() if dim in each.dims}
        return result.assign_coords(own).transpose(*stated.dims)

    def _quantiles(self, levels: Array) -> xr.DataArray:
        ascending, place = np.unique(levels, return_inverse=True)
        values = self._merge([leg.application.quantiles(ascending) for leg in self.legs])
        if self.frame.stated is not None and (self.recalibrated.chunks or not self.recalibrated.all()):
            is_steady = values.max(QUANTILE, skipna=False) == values.min(QUANTILE, skipna=False)
            values = values.where(self.recalibrated | is_steady, self._as_stated(ascending))
        order = [dim for dim in self.frame.data.dims if dim != self.frame.member]
        result = self._label(self._in_units(values).transpose(*order, QUANTILE).isel({QUANTILE: place}))
        return result.assign_coords({QUANTILE: (QUANTILE, levels, LEVEL_ATTRS)})

    def _as_stated(self, levels: Array) -> xr.Variable:
        """A quantile forecast that passes through keeps exactly its values, within the bounds."""
        stated = self.frame.stated
        assert stated is not None
        if self.capacity is not None:
            stated = as_shares(stated, self.capacity)
        bounds = Bounds.of(*self.legs[0].application.part.spec.bounds)
        values = at_levels(stated, str(find_roles(stated, self.frame.dims).member), levels)
        clipped: xr.Variable = values.clip(bounds.lower, bounds.upper)
        return clipped

    def _ordering(self, count: int, coupling: str) -> Ordering:
        data = self.frame.data
        if coupling != "auto":
            return Ordering[coupling.upper()]
        if self.frame.has_no_order or data.sizes[self.frame.member] < min(FEW_MEMBERS, count):
            return Ordering.HISTORY
        return Ordering.ENSEMBLE if Sampling.of(data.attrs).is_random else Ordering.ENSEMBLE_UNLESS_SORTED

    def _members(self, count: int | None, coupling: str) -> xr.DataArray:
        data, member = self.frame.data, self.frame.member
        raw = data.sizes[member]
        default = raw if raw >= FEW_MEMBERS else DEFAULT_MEMBERS
        count = check_count(default if count is None else count, "members")
        if coupling == "ensemble" and self.frame.stated is not None:
            raise InputError('Quantiles have no order to take. Leave out coupling="ensemble".')
        ordering = self._ordering(count, coupling)
        values = self._in_units(self._merge([leg.application.members(count, ordering) for leg in self.legs]))
        result = self._label(values.transpose(*data.dims)).assign_attrs(ensemble_sampling="quantiles")
        if count == raw and self.frame.stated is None:
            return result.assign_coords(
                {name: c.variable for name, c in data.coords.items() if member in c.dims}
            )
        return result.assign_coords({member: (member, np.arange(count), data[member].attrs)})

    def distribution(self) -> Distribution:
        """See `Model.distribution`."""
        frame = self.frame
        order = [dim for dim in frame.data.dims if dim != frame.member]
        by_leg = [leg.application.atoms() for leg in self.legs]
        values, mass = (self._merge(list(each)) for each in zip(*by_leg, strict=True))
        atoms, weights = (
            self._label(each.transpose(*order, ATOM)) for each in (self._in_units(values), mass)
        )
        keys = case_keys(frame, self.legs[0].application.part)
        roles = {role: name for role in ("time", "lead") if (name := getattr(frame.roles, role))}
        return Distribution(atoms, weights.drop_attrs(deep=False).rename("weight"), keys, frame.member, roles)

    def _in_units(self, values: xr.Variable) -> xr.Variable:
        """From shares of the capacity, and as whole numbers, where the model was fitted so."""
        spec = self.legs[0].application.part.spec
        bounds = Bounds.of(*spec.bounds)
        lower, upper = bounds.lower, xr.Variable((), bounds.upper)
        if self.capacity is not None:
            values, upper = values * self.capacity, self.capacity
        if spec.integer:
            nearest = (values + 0.5) // 1
            values = np.minimum(np.maximum(nearest, np.ceil(lower)), np.floor(upper))  # type: ignore[assignment]
        return values

    def _merge(self, by_leg: list[xr.Variable]) -> xr.Variable:
        merged = _in_place(by_leg[0], self.legs[0].known, np.nan)
        for leg, values in zip(self.legs[1:], by_leg[1:], strict=True):
            merged = _in_place(values, leg.known, np.nan).where(leg.claim, merged)
        return merged

    def _label(self, values: xr.Variable) -> xr.DataArray:
        data = self.frame.data
        attrs = {key: value for key, value in data.attrs.items() if key not in _STALE_ATTRS}
        result = xr.DataArray(values, case_coords(data, self.frame.roles), name=data.name, attrs=attrs)
        return result.drop_vars("recalibrated", errors="ignore")


def _offers(part: VariableModel, frame: CheckedForecast) -> list[_Offer]:
    """Of the fits whose sources the forecast has, those with more of them first."""
    given = frame.check_sources(part.spec.sources, "forecast")
    parts = [each for each in (part, *part.backups) if set(each.spec.sources) <= given]
    if not parts:
        raise InputError(f"The model had too few cases to learn from the sources {sorted(given)} alone.")
    seen = _known_places(part, frame)
    known = seen if any(each.spec.for_new_places for each in parts) else {}
    is_known = xr.Variable((), True)
    for own in known.values():
        is_known = is_known & own

    offers = []
    for each in parts:
        is_for_new = each.spec.for_new_places
        place, own_known = (~is_known, {}) if is_for_new else (is_known, known)
        if place.any():
            found = find_groups(each, _known_part(frame, own_known))
            served = is_served(select(each.state["status"].variable, found))
            for where in found.values():
                served = served | (where < 0)
            fitted = _in_place(served, own_known, False)
            able = frame.has_sources(each.spec.sources) & place
            offers.append(_Offer(each, own_known, found, able, fitted & place))
    if seen:
        new = (
            f"{name} {labels.show_labels(labels.plain(frame.data[name])[~own.values])}"
            for name, own in seen.items()
        )
        warn(f"The model has not seen {' or '.join(new)}. There it uses what all its leads and sites share.")
    return offers


def _claims(offers: list[_Offer]) -> list[xr.Variable]:
    """Each case goes to the first that is able and fitted, or else to the first that is able."""
    if len(offers) == 1:
        return [xr.Variable((), True)]
    taken, claims = xr.Variable((), False), []
    for offer in offers:
        claims.append(offer.able & offer.fitted & ~taken)
        taken = taken | claims[-1]
    for k, offer in enumerate(offers):
        claims[k] = claims[k] | (offer.able & ~taken)
        taken = taken | claims[k]
    return claims


def _known_places(part: VariableModel, frame: CheckedForecast) -> Known:
    spec, known = part.spec, {}
    for dim in spec.groups:
        is_lead = dim == spec.lead
        where = positions(frame, part.state["status"], dim, is_lead, "model")
        if where is not None and (where < 0).any():
            known[str(frame.roles.lead) if is_lead else dim] = where >= 0
    return known


def _known_part(frame: CheckedForecast, known: Known) -> CheckedForecast:
    return frame.select({dim: np.flatnonzero(own) for dim, own in _by_dimension(known).items()})


def _in_place(values: xr.Variable, known: Known, fill: float) -> xr.Variable:
    """Values for the known leads and sites, among all."""
    for dim, own in _by_dimension(known).items():
        if dim in values.dims:
            among_known = np.maximum(np.cumsum(own) - 1, 0)
            values = values.isel({dim: among_known}).where(xr.Variable(dim, own), fill)
    return values


def _by_dimension(known: Known) -> dict[str, Array]:
    masks: dict[str, Array] = {}
    for own in known.values():
        dim = str(own.dims[0])
        masks[dim] = own.values & masks.get(dim, True)
    return masks
