"""Which files a path stands for, and their formats."""

import glob
import os
import re
from collections.abc import Iterable
from importlib import import_module
from pathlib import Path
from typing import Any

from forecast_recal.atomic import is_zarr_store
from forecast_recal.errors import InputError

PathLike = str | os.PathLike[str]
Paths = PathLike | Iterable[PathLike]

_FORMATS = {
    **dict.fromkeys([".nc", ".nc3", ".nc4", ".cdf", ".netcdf"], "NetCDF"),
    **dict.fromkeys([".grib", ".grib1", ".grib2", ".grb", ".grb1", ".grb2"], "GRIB"),
    **dict.fromkeys([".csv", ".tsv", ".txt", ".csv.gz"], "CSV"),
    **dict.fromkeys([".parquet", ".pq"], "Parquet"),
    ".zarr": "Zarr",
}
TABLES = ("CSV", "Parquet")
ARRAYS = ("NetCDF", "Zarr")
PARTITION = re.compile(r"(\w[^=]*)=(.*)")  # a folder such as station=Ulm
_EXTRAS = {"cfgrib": "grib", "zarr": "zarr", "distributed": "distributed"}
_PACKAGES = {"cfgrib": "cfgrib eccodes"}


def require(module: str, purpose: str) -> Any:
    """Import an optional dependency, or say how to install it."""
    try:
        return import_module(module)
    except ImportError:
        raise InputError(
            f"{purpose} needs the extra forecast-recal[{_EXTRAS[module]}]. "
            f"Install it with: python -m pip install {_PACKAGES.get(module, module)}"
        ) from None


def format_by_suffix(path: Path) -> str | None:
    """The format that a file's name claims."""
    return next((name for suffix, name in _FORMATS.items() if path.name.lower().endswith(suffix)), None)


def _format_by_start(path: Path) -> str | None:
    """Centres give their GRIB files names such as gep01.t00z.pgrb2a.0p50.f006."""
    if not path.is_file():
        return None
    with path.open("rb") as file:
        return "GRIB" if file.read(4) == b"GRIB" else None


def format_of(path: Path) -> str:
    """The format of an existing file or store."""
    found = "Zarr" if is_zarr_store(path) else format_by_suffix(path) or _format_by_start(path)
    if found is None:
        raise InputError(
            f"Cannot tell the format of {path}. Its name must end in .nc, .zarr, .grib, .csv or .parquet."
        )
    return found


def expand(paths: Paths) -> list[Path]:
    """The files behind a path, a glob pattern, a folder, or several of them."""
    found: list[Path] = []
    for given in paths if isinstance(paths, Iterable) and not isinstance(paths, str) else [paths]:
        if not isinstance(given, str | os.PathLike):
            raise InputError(
                f"Expected the path of a file, not a {type(given).__name__}. A table in memory must be a "
                "DataFrame of pandas or polars."
            )
        path = Path(given).expanduser()
        matches = [path] if path.exists() else sorted(map(Path, glob.glob(str(path), recursive=True)))
        if not matches:
            raise InputError(f"No such file: {given}")
        if not path.exists():  # A pattern also matches what GRIB tools and Spark leave beside their files.
            matches = [match for match in matches if match.suffix != ".idx" and match.name != "_SUCCESS"]
        found += [file for match in matches for file in _contents(match)]
    if not found:
        raise InputError("No files were given.")
    return list({path.resolve(): path for path in found}.values())


def _contents(path: Path) -> list[Path]:
    if not path.is_dir() or is_zarr_store(path):
        return [path]
    files = _in_folder(path) or list(filter(_format_by_start, _visible(path)))
    if not files:
        raise InputError(f"The folder {path} holds no NetCDF, Zarr, GRIB, CSV or Parquet file.")
    return files


def _visible(folder: Path) -> list[Path]:
    return [path for path in sorted(folder.iterdir()) if path.name[0] not in "._"]


def _in_folder(folder: Path) -> list[Path]:
    """Its files of a known format, and the tables in its partitions."""
    files = []
    for path in _visible(folder):
        if path.is_dir() and (PARTITION.fullmatch(path.name) or format_by_suffix(path) in TABLES):
            files += [file for file in _in_folder(path) if format_by_suffix(file) in TABLES]
        elif format_by_suffix(path):
            files.append(path)
    return files
