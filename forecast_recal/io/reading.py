"""Forecasts, observations and covariates from users' files."""

from collections.abc import Hashable
from contextlib import ExitStack
from pathlib import Path
from typing import Literal

import numpy as np
import xarray as xr

from forecast_recal.cases import times
from forecast_recal.cases.roles import Dims, find_roles
from forecast_recal.errors import InputError
from forecast_recal.io.arrays import open_arrays, set_aside_metadata
from forecast_recal.io.joining import Piece, join
from forecast_recal.io.sources import Paths, expand, format_of

Side = Literal["forecast", "observation"]


def open_forecast(paths: Paths, variable: str | None = None, *, dims: Dims = None) -> xr.DataArray:
    """Read an ensemble forecast."""
    return _open(expand(paths), "forecast", variable, dims)


def open_observation(paths: Paths, variable: str | None = None, *, dims: Dims = None) -> xr.DataArray:
    """Read observations."""
    return _open(expand(paths), "observation", variable, dims)


def _open(files: list[Path], side: Side, variable: str | None, dims: Dims) -> xr.DataArray:
    with ExitStack() as opened:
        pieces: dict[Hashable, list[Piece]] = {}
        for path in files:
            for dataset in open_arrays(path, format_of(path)):
                for name, data in set_aside_metadata(opened.enter_context(dataset)).items():
                    pieces.setdefault(name, []).append(Piece(data, path))
        fitting = [
            n
            for n, own in pieces.items()
            if (find_roles(own[0].data, dims).member in own[0].data.dims) == (side == "forecast")
        ] or list(pieces)
        if (variable is None and len(fitting) != 1) or (variable is not None and variable not in pieces):
            raise InputError(f"{files[0]} holds {list(pieces)}. Name the {side} with --{side}-var.")
        data = join(pieces[variable or fitting[0]], dims)
    lead = find_roles(data, dims).lead
    if lead and (found := times.lead_numbers(data[lead]))[1] == "seconds":
        attrs = {k: v for k, v in data[lead].attrs.items() if k not in ("units", "dtype")}
        data = data.assign_coords(
            {lead: (data[lead].dims, np.round(found[0].values * 1e9).astype("m8[ns]"), attrs)}
        )
    return data
