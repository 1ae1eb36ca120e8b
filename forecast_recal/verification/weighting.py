"""What each case counts for in a mean."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Literal

import xarray as xr

from forecast_recal.errors import InputError, warn
from forecast_recal.labelled import geography
from forecast_recal.labelled.checks import check_values, is_negative, refuse
from forecast_recal.labelled.pairing.pairs import lay_out
from forecast_recal.labelled.roles import resolve
from forecast_recal.verification.grouping import Pool
from forecast_recal.verification.inputs import Paired

CaseWeights = Literal["area", "equal"] | xr.DataArray | None

_UNEQUAL_AREAS = 1.5  # The largest cell is this many times the smallest, as from the equator to 48°.


def weighted(found: Mapping[str, Paired], weights: CaseWeights, pool: Pool) -> dict[str, Paired]:
    """`with_weights`, for forecasts on their common cases."""
    by_case = with_weights(next(iter(found.values())), weights, pool).case_weights
    return {name: replace(pairs, case_weights=by_case) for name, pairs in found.items()}


def with_weights(pairs: Paired, weights: CaseWeights, pool: Pool) -> Paired:
    """With the user's `weights` on the cases. Without any, a mean over unequal cells gets a warning."""
    if isinstance(weights, xr.DataArray):
        given = refuse(
            check_values(weights, "weights"), is_negative, "A weight is negative", "Use 0 or more."
        )
        by_case = lay_out(pairs.members, pairs.roles, given, None, owner="weights", by_day=True).compute()
        if by_case.isnull().any():
            warn(
                "missing_weights",
                f"{float(by_case.isnull().mean()):.1%} of the cases have no weight, and are left out.",
            )
        return replace(pairs, case_weights=by_case.fillna(0).astype(float))
    if weights is None:
        if caution := unweighted(pairs, pool):
            warn("unweighted_grid", caution)
        return pairs
    if not isinstance(weights, str) or weights not in ("area", "equal"):
        raise InputError(f'weights is {weights!r}. It must be "area", "equal" or a DataArray.')
    if weights == "equal":
        return pairs
    if not _has_cells(pairs.observation):
        raise InputError('weights="area" needs a grid with latitudes. For stations, give a DataArray.')
    return replace(pairs, case_weights=geography.areas(pairs.observation))


def unweighted(pairs: Paired, pool: Pool) -> str:
    """A caution, if the `pool` takes together grid cells of very different size; else empty."""
    cases = pairs.observation
    pooled = resolve(cases, pairs.roles, pool, "pool")
    if not pooled or not _has_cells(cases):
        return ""
    areas = geography.areas(cases)
    if not set(areas.dims) & set(pooled) or areas.max() < _UNEQUAL_AREAS * areas.min():
        return ""
    latitude = cases[geography.latitude(cases)]
    return (
        f"The means are not weighted by area, although the latitudes run from {float(latitude.min()):g}° to "
        f'{float(latitude.max()):g}°. Choose "area" or "equal" with weights= or --weights.'
    )


def _has_cells(cases: xr.DataArray) -> bool:
    """Whether it lies on a grid, or on a meridian or the zonal means of one."""
    return geography.is_grid(cases) or geography.latitude(cases) in cases.dims
