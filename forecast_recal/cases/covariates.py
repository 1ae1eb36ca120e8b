"""Covariates as columns of numbers on a forecast's cases."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from forecast_recal import limits
from forecast_recal.cases.labels import plain
from forecast_recal.cases.pairing import lay_out
from forecast_recal.cases.roles import Dims, Roles, find_roles
from forecast_recal.cases.validation import check_units, check_values
from forecast_recal.errors import InputError, warn

COVARIATE = "covariate"

# For each covariate, its "units" if it is numeric or its "categories" if it is not. JSON can hold it.
Encoding = dict[str, dict[str, Any]]


def _variables(covariates: Any) -> dict[str, xr.DataArray]:
    if isinstance(covariates, xr.DataArray) and covariates.name is not None:
        return {str(covariates.name): covariates}
    if not isinstance(covariates, xr.Dataset):
        raise InputError(f"Covariates are a {type(covariates).__name__}. Give an xarray Dataset of them.")
    return {str(name): data for name, data in covariates.items()}


def _is_numeric(data: xr.DataArray) -> bool:
    return isinstance(data.dtype, np.dtype) and data.dtype.kind in "fiub"


def _text(data: xr.DataArray) -> np.ndarray:
    values = plain(data.values)
    return np.where(pd.isna(values), "", values.astype(str))


def encode(covariates: Any) -> Encoding:
    """Note what each covariate is: numbers and flags are numeric, text and categoricals are categories."""
    encoding: Encoding = {}
    for name, data in ({} if covariates is None else _variables(covariates)).items():
        if _is_numeric(data):
            encoding[name] = {"units": str(data.attrs.get("units", ""))}
            continue
        if data.dtype.kind in "mM":
            raise InputError(f"The covariate {name!r} holds times. Give numbers or categories.")
        categories = np.unique(_text(data)).tolist()
        limits.refuse_above(len(categories), limits.CATEGORIES, f"categories in {name!r}", "Merge some.")
        encoding[name] = {"categories": categories}
    return encoding


def column_owners(encoding: Encoding) -> tuple[int, ...]:
    """For each column of `covariate_matrix`, the position of the covariate that it comes from."""
    return tuple(i for i, entry in enumerate(encoding.values()) for _ in entry.get("categories", [None]))


def covariate_matrix(
    forecast: xr.DataArray,
    roles: Roles,
    covariates: Any,
    encoding: Encoding,
    dims: Dims,
    timezone: str | None = None,
) -> xr.Variable:
    """The covariates along ``covariate``, one column per category; NaN where missing or never seen."""
    given = {} if covariates is None else _variables(covariates)
    if lacking := [name for name in encoding if name not in given]:
        raise InputError(f"The model needs the covariates {lacking}. Pass them with covariates=.")
    columns = []
    for name, entry in encoding.items():
        data, owner = given[name], f"covariate {name!r}"
        if "categories" in entry:
            codes = pd.Index(entry["categories"]).get_indexer(_text(data).ravel()).reshape(data.shape)
            if (codes < 0).any():
                new = np.unique(_text(data)[codes < 0]).tolist()[:5]
                warn(f"The {owner} has categories not seen in training, {new}. They count as average.")
            data = xr.DataArray(codes, data.coords, data.dims)
        else:
            check_units(entry["units"], data.attrs.get("units"), f"model's {owner}", "one given")
            data = check_values(data, owner)
            if (member := find_roles(data, dims).member) in data.dims:
                data = data.mean(member)
        values = lay_out(forecast, roles, data, dims, owner=owner, by_day=True, timezone=timezone)
        if "categories" in entry:
            columns += [(values == code).where(values >= 0) for code in range(len(entry["categories"]))]
        else:
            columns.append(values)
    if not columns:
        return xr.Variable(COVARIATE, np.empty(0))
    sizes = {dim: size for column in columns for dim, size in column.sizes.items()}
    whole = [column.astype(float).set_dims(sizes) for column in columns]
    stacked: xr.Variable = xr.Variable.concat(whole, COVARIATE)
    return stacked.transpose(..., COVARIATE)
