"""Models of format 1, rewritten in today's form. They predict the same values, by the same code.

Format 1 stored neither the names of its terms nor its constants, so they are spelled out here. The limits
that it did not have are set to infinity.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from forecast_recal.core.arrays import Array
from forecast_recal.core.spec import ModelSpec, Term
from forecast_recal.labelled.time.times import counts_months_from_one
from forecast_recal.recalibration.storage.earlier.format_2 import stages_of
from forecast_recal.recalibration.storage.earlier.local_fit import blend_of
from forecast_recal.recalibration.variable_model import FITTED, group_slots

_CONSTANTS = {
    "half_lives": [0.5, 5.0, 30.0],
    "error_limit": 1.0,  # of usual errors that are infinite
    "log_scale_limit": 12.0,
    "knot_reach": 7.5,
    "grid_steps": 400,
    "grid_tail": [2e-5, 1e-4, 2.5e-4, 5e-4, 1e-3, 1.75e-3],
    "most_atoms": 5000,
    "jitter": 1e-10,
}
_KNOTS = (-1.0, 0.0, 1.0)
_WAVES = ((1, 0.0), (1, 0.25), (2, 0.0), (2, 0.25))
_REPLACED = [
    "reference",
    "covariate_moments",
    "term_range",
    "location_coefficient",
    "scale_coefficient",
    "member_moments",
    "member_coefficient",
]
_UNLIMITED = (-np.inf, np.inf)


def migrate(plain: dict[str, Any], stored: xr.Dataset) -> tuple[ModelSpec, xr.Dataset]:
    """One variable's spec and arrays. The large arrays are kept as they are, on disk if they were."""
    new_keys: dict[str, Any] = {
        "standard_name": None,
        "sampling": "random",
        "group_sizes": [stored.sizes[dim] for dim in plain["groups"]],
        "settings": plain["settings"] | ({"shared": False} if plain["method"] == "anchored" else {}),
        "terms": [],
        "shared_terms": [],
        "constants": _CONSTANTS,
        "tracking": None,
        "periods": {},
        "preparation": {},
        "ignores_forecast_month": any(map(counts_months_from_one, stored.coords)),
    }
    plain = plain | new_keys
    spec = ModelSpec.from_plain(plain | {"stages": stages_of(plain)})
    arrays: dict[str, Any] = {
        "mean_fence": np.nan,
        "spread_fence": np.nan,
        "usual_members": np.nan,
        "covariate_fence": np.nan,
        "effective_cases": np.nan,
        "converged": stored["status"].values == FITTED,
        "covariate_worth": np.nan,
        "covariate_part": 0.0,
        "record_range": np.nan,
        "raw_widening": 0.0,
        "least_amount": np.nan,
        "steady_value": np.nan,
        "steady_fence": np.nan,
        "neighbour_mean": np.nan,
        "neighbour_spread": np.nan,
        "usual_error": 0.0,
        "usual_error_size": np.inf,
        "absurd_error": np.inf,
        "stuck_run": np.inf,
    }
    if "reference" in stored:
        terms, regression = _regression(
            _terms(spec, textbook=not plain["settings"].get("calendar", True)), stored
        )
        spec = replace(spec, terms=terms)
        arrays |= regression | _reference(stored) | {"weight_raw": 0.0, "local_share": 1.0}

    state = stored.drop_vars(_REPLACED, errors="ignore")
    sizes = {str(dim): size for dim, size in stored.sizes.items()} | spec.axes
    for name, slot in group_slots(replace(spec, local_fit=blend_of(spec))).items():
        if name not in state:
            dims = (*spec.groups, *slot.axes)
            state[name] = (
                dims,
                np.broadcast_to(np.asarray(arrays[name], slot.dtype), [sizes[dim] for dim in dims]),
            )
    return spec, state


def _terms(spec: ModelSpec, *, textbook: bool) -> list[Term]:
    """The term behind each position of the coefficients."""
    terms = [Term("constant"), Term("level")]
    if textbook:
        terms.append(Term("log_spread", (0.02,)))
    else:
        terms += [Term("log_spread", (0.3,)), Term("log_spread", (1.0,))]
        if spec.model_bounds.bounded:
            terms.append(Term("log_room", (0.5,)))
        else:
            terms += [Term("level_bend", (knot,)) for knot in _KNOTS]
        terms += [Term("season", wave) for wave in _WAVES]
        terms += [Term("season_by_level", wave) for wave in _WAVES[:2]]
        terms += [Term("weekday", (day,)) for day in range(7)]
        terms += [Term(name, wave) for name in ("issue_hour", "valid_hour") for wave in _WAVES]
    for column, owner in enumerate(spec.columns):
        terms.append(Term("covariate", (column,)))
        if spec.columns.count(owner) == 1 and not textbook:
            terms += [Term("covariate_bend", (column, knot)) for knot in _KNOTS]
    if spec.adaptive:
        terms += [Term("recent_error", (memory, 2.0)) for memory in range(3)]
        terms += [Term("recent_size", (memory, 2.0, 0.1)) for memory in range(3)]
        terms += [Term("recent_move", (memory, 2.0)) for memory in range(3)]
        terms.append(Term("recent_move_size", (0, 2.0, 0.1)))
    return terms


def _items(stored: xr.Dataset, name: str, axis: str) -> Array:
    return np.moveaxis(stored[name].values, stored[name].get_axis_num(axis), 0)


def _reference(stored: xr.Dataset) -> dict[str, Any]:
    level, level_spread, lowest, highest, spread, unit, seasonal, _ = _items(
        stored, "reference", "reference_item"
    )
    covariate_mean, covariate_spread = _items(stored, "covariate_moments", "moment_item")
    covariates = covariate_mean.shape[-1]
    covariate_weight = np.full(covariate_mean.shape, 0.4 / np.sqrt(max(covariates, 1)))
    season_weight = np.stack([seasonal / 2, seasonal / 2], axis=-1)
    return {
        "level_mean": level,
        "level_spread": level_spread,
        "level_range": np.stack([lowest, highest], axis=-1),
        "typical_spread": spread,
        "typical_error": unit,
        "covariate_mean": covariate_mean,
        "covariate_spread": covariate_spread,
        "context_weight": np.concatenate([season_weight, covariate_weight], axis=-1),
        "series_centre": 0.0,
        "series_size": 1.0,
        "size_law": np.nan,
    }


def _regression(terms: list[Term], stored: xr.Dataset) -> tuple[tuple[Term, ...], dict[str, Any]]:
    """The spread had a range for each side, so it becomes two terms. Members become terms too."""
    centre, lowest, highest, scale_highest = _items(stored, "term_range", "range_item")
    location, scale = stored["location_coefficient"].values, stored["scale_coefficient"].values
    if location.shape[-1] != len(terms):
        raise ValueError(f"it has {location.shape[-1]} coefficients for {len(terms)} terms")
    is_spread = np.array([term.name == "log_spread" for term in terms])
    given = [location, scale * ~is_spread, centre, lowest, highest, 0.0]
    spreads = [0.0, *(each[..., is_spread] for each in (scale, centre, lowest, scale_highest)), 0.0]

    weight = stored["member_coefficient"].values
    used = np.flatnonzero(np.nan_to_num(weight).reshape(-1, weight.shape[-1]).any(axis=0))
    unit = _reference(stored)["typical_error"][..., None]
    usual, deviation = _items(stored, "member_moments", "moment_item")[..., used] / unit
    members = [weight[..., used], 0.0, usual, *_UNLIMITED, (weight[..., used] * deviation) ** 2]

    columns = np.concatenate([np.broadcast_arrays(*each) for each in (given, spreads, members)], axis=-1)
    location, scale, centre, lowest, highest, missing_variance = columns
    terms = [*terms, *(term for term in terms if term.name == "log_spread")]
    terms += [Term("member", (int(number),)) for number in used]
    return tuple(terms), {
        "coefficient": np.stack([location, scale], axis=-2),
        "term_centre": centre,
        "term_spread": 1.0,
        "term_range": np.stack([lowest, highest], axis=-1),
        "missing_variance": missing_variance,
        "total_range": _UNLIMITED,
        "widest_spread": np.inf,
        "excess_share": 0.0,
    }
