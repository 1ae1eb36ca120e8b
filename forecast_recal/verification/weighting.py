"""What each case counts for in a mean."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Literal

import xarray as xr

from forecast_recal.errors import InputError, note
from forecast_recal.labelled import geography
from forecast_recal.labelled.checks import check_values, is_negative, refuse
from forecast_recal.labelled.pairing.pairs import lay_out
from forecast_recal.labelled.roles import resolve
from forecast_recal.verification.grouping import Pool
from forecast_recal.verification.inputs import Paired

CaseWeights = Literal["area", "equal"] | xr.DataArray | None


def weighted(found: Mapping[str, Paired], weights: CaseWeights, pool: Pool) -> dict[str, Paired]:
    """`with_weights`, for forecasts on their common cases."""
    by_case = with_weights(next(iter(found.values())), weights, pool).case_weights
    return {name: replace(pairs, case_weights=by_case) for name, pairs in found.items()}


def with_weights(pairs: Paired, weights: CaseWeights, pool: Pool) -> Paired:
    """With the user's `weights` on the cases. Without any, the cells of a pooled grid count by their area."""
    if isinstance(weights, xr.DataArray):
        given = refuse(
            check_values(weights, "weights"), is_negative, "A weight is negative", "Use 0 or more."
        )
        by_case = lay_out(pairs.members, pairs.roles, given, None, owner="weights", by_day=True).compute()
        if by_case.isnull().any():
            note(f"{float(by_case.isnull().mean()):.1%} of the cases have no weight, and are left out.")
        return replace(pairs, case_weights=by_case.fillna(0).astype(float))
    if weights is None:
        weights = usual_weights(pairs, pool)
    if not isinstance(weights, str) or weights not in ("area", "equal"):
        raise InputError(f'weights is {weights!r}. It must be "area", "equal" or a DataArray.')
    if weights == "equal":
        return pairs
    if not _has_cells(pairs.observation):
        raise InputError('weights="area" needs a grid with latitudes. For stations, give a DataArray.')
    return replace(pairs, case_weights=geography.areas(pairs.observation))


def usual_weights(pairs: Paired, pool: Pool) -> Literal["area", "equal"]:
    """By area, if the `pool` takes together the latitudes of a grid."""
    cases = pairs.observation
    pooled = set(resolve(cases, pairs.roles, pool, "pool"))
    has_latitudes = pooled and _has_cells(cases) and pooled & set(cases[geography.latitude(cases)].dims)
    return "area" if has_latitudes else "equal"


def _has_cells(cases: xr.DataArray) -> bool:
    """Whether it lies on a grid, or on a meridian or the zonal means of one."""
    return geography.is_grid(cases) or geography.latitude(cases) in cases.dims
