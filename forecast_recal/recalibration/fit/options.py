"""Checks of the options of a fit, and of the observations against them."""

import zoneinfo
from typing import Any

import numpy as np

from forecast_recal.core.numerics.arrays import Array
from forecast_recal.core.numerics.bounds import Bounds
from forecast_recal.errors import Argument, InputError
from forecast_recal.recalibration.spec import ModelSpec

Limits = tuple[float | None, float | None]

_ROUNDING = 1e-3  # by which a count may miss a whole number, as after packing
_SLACK_SHARE, _LEAST_SLACK, _FLOAT32_ERROR = 0.01, 1e-4, 1e-6  # by which a value may pass a bound


def check_capabilities(spec: ModelSpec) -> None:
    method = spec.method
    if (spec.covariates and not method.takes_covariates) or (spec.adaptive and not method.takes_history):
        raise InputError(
            f'method="{method.name}" uses the ensemble alone. For covariates or adaptive, use "anchored".'
        )


def implied_bounds(given: Any, integer: bool, has_capacity: bool) -> Limits:
    """Counts start at zero, unless a lower bound is given, which may be −inf. Shares lie between 0 and 1."""
    lower, upper = _check_bounds(given)
    if has_capacity:
        if lower not in (None, 0) or upper is not None:
            raise InputError(
                "With a capacity the variable lies between 0 and that. Leave out ",
                bounds_argument(lower, upper),
                ".",
            )
        return 0.0, 1.0
    if integer and (given is None or given[0] is None):
        return _check_bounds((0, upper))
    return lower, upper


def is_fractional(values: Array) -> Array:
    return np.asarray(np.abs(values - np.round(values)) > _ROUNDING)


def _check_bounds(bounds: Any) -> Limits:
    try:
        lower, upper = (None, None) if bounds is None else map(_limit, bounds)
        edges = Bounds.of(lower, upper)
        if edges.lower < edges.upper:
            return lower, upper
    except (TypeError, ValueError):
        pass
    raise InputError(
        f"bounds is {bounds!r}. It must be (lower, upper) with lower < upper, and None for no bound."
    )


def _limit(given: Any) -> float | None:
    return None if given is None or np.isinf(given) else float(given)


def outside(spec: ModelSpec, values: Array) -> Array:
    """Violations too large to be rounding: over 1% of the values' range."""
    bounds = Bounds.of(*spec.bounds)
    inside = bounds.clip(values)
    span = np.nanmax(inside, initial=-np.inf) - np.nanmin(inside, initial=np.inf)
    slack = np.maximum(max(_SLACK_SHARE * span, _LEAST_SLACK), _FLOAT32_ERROR * np.abs(inside))
    return np.asarray(np.abs(values - inside) > slack)


def check_timezone(timezone: str | None) -> str | None:
    try:
        return None if timezone is None else zoneinfo.ZoneInfo(str(timezone)).key
    except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
        raise InputError(f'timezone is {timezone!r}. It must be a name such as "Europe/Berlin".') from None


def bounds_argument(lower: float | None, upper: float | None) -> Argument:
    """For a message."""
    flags = [
        f"{flag} {bound}" for flag, bound in (("--lower", lower), ("--upper", upper)) if bound is not None
    ]
    return Argument(f"bounds={(lower, upper)}", " ".join(flags))
