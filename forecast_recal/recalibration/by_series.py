"""A model's arrays with a dimension for each kind of site and for the lead, whether or not it was pooled."""

from collections.abc import Mapping

import xarray as xr

from forecast_recal.core.spec import ModelSpec

POOLED = "pooled_unit"


def unpooled(values: xr.Variable, spec: ModelSpec) -> xr.Variable:
    """With the pooled dimensions in place of the axis that numbers their entries."""
    if not spec.pool:
        return values.isel({POOLED: 0})  # It may be on disk, and stays there.
    values = values.to_base_variable().transpose(..., POOLED)
    return _reshaped(values, 1, dict(zip(spec.pool, spec.pool_sizes, strict=True)))


def pooled(values: xr.Variable, spec: ModelSpec) -> xr.Variable:
    """The inverse of `unpooled`, with the groups first."""
    values = values.transpose(*spec.groups, ..., *spec.pool)
    return _reshaped(values, len(spec.pool), {POOLED: spec.series})


def _reshaped(values: xr.Variable, axes: int, sizes: Mapping[str, int]) -> xr.Variable:
    """With other dimensions in place of the last `axes`."""
    kept = {dim: values.sizes[dim] for dim in values.dims[: values.ndim - axes]}
    return xr.Variable([*kept, *sizes], values.data.reshape(*kept.values(), *sizes.values()))
