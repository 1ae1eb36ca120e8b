"""The state file: NetCDF-4, with two groups of arrays for each fit. See docs/model-format.md."""

import hashlib
import json
import os
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

import numpy as np
import xarray as xr

from forecast_recal.atomic import atomic_path
from forecast_recal.errors import InputError
from forecast_recal.execution.netcdf import NetCDFGroup, write_netcdf
from forecast_recal.recalibration.recent_runs import RecentRuns
from forecast_recal.recalibration.variable_model import VariableModel

FORMAT, VERSION = "forecast_recal state", 1
REBUILD = "To rebuild it, remove it and run update with an archive of past forecasts and observations."

_PARTS = ("past", "latest")
# Each fit has these arrays in every format, and no other fit has the same values.
_TELLING = ("cases", "first_issue", "last_issue", "crps_raw", "crps_recalibrated")


class FitName(NamedTuple):
    """What tells one fit of one variable from any other, also after it is saved and loaded."""

    variable: str | None
    calendar: str | None
    checksum: str

    @classmethod
    def of(cls, fit: VariableModel) -> "FitName":
        spec = fit.spec
        digest = hashlib.sha256(json.dumps([spec.sources, spec.delay, spec.delay_months]).encode())
        for name in _TELLING:
            digest.update(np.nan_to_num(fit.state[name].values).astype("<f8").tobytes())
        return cls(spec.name, spec.calendar, digest.hexdigest())


def write(runs: Mapping[FitName, RecentRuns], path: str | os.PathLike[str]) -> None:
    """Whole or not at all."""
    header = {"format": FORMAT, "format_version": VERSION, "fits": json.dumps(list(runs))}
    header["package_version"] = metadata.version("forecast-recal")
    with atomic_path(path) as scratch:
        write_netcdf(xr.Dataset(attrs=header), scratch)
        for number, own in enumerate(runs.values()):
            for part in _PARTS:
                data = getattr(own, part)
                numeric = [
                    name for name, each in data.variables.items() if each.size and each.dtype.kind != "U"
                ]
                encoding = {name: {"fletcher32": True} for name in numeric}  # They catch a damaged file.
                write_netcdf(data, scratch, f"{part}_{number}", encoding)


def read(path: str | os.PathLike[str]) -> dict[FitName, RecentRuns]:
    """All of it, so that the file can be replaced afterwards."""
    path = Path(path).expanduser()
    if not path.is_file():
        raise InputError(f"There is no state file {path}. The first update makes one.")
    try:
        with NetCDFGroup(path) as root:
            header = xr.open_dataset(root, decode_cf=False).attrs
        if str(header.get("format")) != FORMAT:
            raise InputError(
                f"{path} is not a forecast_recal state. Give a file written by update or State.save."
            )
        if (version := header["format_version"]) > VERSION:
            raise InputError(
                f"{path} has state format {version}, which is newer than this package. Upgrade it."
            )
        return {
            FitName(*name): RecentRuns(*(_read_group(path, f"{part}_{number}") for part in _PARTS))
            for number, name in enumerate(json.loads(header["fits"]))
        }
    except InputError:
        raise
    except (OSError, RuntimeError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is not a whole forecast_recal state ({error}). {REBUILD}") from error


def _read_group(path: Path, group: str) -> xr.Dataset:
    with NetCDFGroup(path, group) as stored:
        return xr.load_dataset(stored).drop_encoding()
