"""The coordinate ``quality``: each case's flags, as a CF bit field."""

from collections.abc import Iterable
from functools import reduce
from operator import or_
from typing import Any

import numpy as np
import xarray as xr

from forecast_recal.core.quality import Quality
from forecast_recal.errors import InputError
from forecast_recal.labelled.labels import plain

QUALITY = "quality"

_MEANINGS = {str(flag.name).lower(): flag for flag in Quality}
_NAMED_SITES = 100  # for each flag, at most


def flag(which: Quality, cases: xr.Variable) -> xr.Variable:
    """The flag in some cases, and 0 in the others."""
    return cases.copy(data=which.where(cases.data))


def with_quality(data: Any, parts: Iterable[xr.Variable]) -> Any:
    """An array or a Dataset, with the flags that any of the `parts` has."""
    if QUALITY in data.dims or QUALITY in getattr(data, "data_vars", ()):
        raise InputError(f"The result's flags need the name {QUALITY!r}. Rename that of the forecast.")
    first = next(iter(data.values())) if isinstance(data, xr.Dataset) else data
    flags = reduce(or_, parts).transpose(*first.dims, ..., missing_dims="ignore")
    flags.attrs = {
        "standard_name": "quality_flag",
        "long_name": "why the forecast deserves care",
        "flag_masks": np.array(list(Quality), np.int8),
        "flag_meanings": " ".join(_MEANINGS),
    }
    return data.assign_coords({QUALITY: flags})


def has_quality(data: xr.DataArray | xr.Dataset) -> bool:
    """Whether it has the coordinate, and not one of the user's with that name."""
    return QUALITY in data.coords and data[QUALITY].attrs.get("flag_meanings") == " ".join(_MEANINGS)


def without_quality(data: Any) -> Any:
    """Scores and tables do without it."""
    return data.drop_vars(QUALITY) if has_quality(data) else data


def count_flags(quality: xr.DataArray, site_dims: Iterable[str]) -> dict[str, dict[str, Any]]:
    """For each flag that occurs, the number of its cases, and the labels of the first sites."""
    sites, counts = list(site_dims), {}
    for name, own in _MEANINGS.items():
        by_site = (quality.variable & int(own) > 0).sum([dim for dim in quality.dims if dim not in sites])
        if len(places := np.argwhere(by_site.values)):
            labels = [plain(quality[dim]) for dim in by_site.dims]
            named = [
                ", ".join(str(own[k]) for own, k in zip(labels, each, strict=True))
                for each in places[:_NAMED_SITES]
            ]
            counts[name] = {"cases": int(by_site.sum()), "sites": list(filter(None, named))}
    return counts
