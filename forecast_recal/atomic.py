"""Files that appear whole or not at all."""

import errno
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

import xarray as xr

from forecast_recal.errors import InputError

_APPROVE: ContextVar[Callable[[], None]] = ContextVar("approve", default=lambda: None)


def is_zarr_store(path: Path) -> bool:
    """Whether `path` is the root of a Zarr group, of format 2 or 3."""
    return any((path / marker).is_file() for marker in ("zarr.json", ".zgroup"))


def check_target(path: str | os.PathLike[str]) -> Path:
    """Return the absolute path, if a file can be written there."""
    target = Path(path).expanduser().resolve()
    if not target.parent.is_dir():
        raise InputError(f"Cannot write {path}: the folder {target.parent} does not exist. Create it first.")
    if target.exists() and not target.is_file() and not (target.suffix == ".zarr" and is_zarr_store(target)):
        raise InputError(f"Cannot write {path}: it is a folder or a device. Give a file name.")
    if not os.access(target.parent, os.W_OK):
        raise InputError(f"Cannot write {path}: the folder {target.parent} is read-only. Choose another.")
    if target.exists() and not os.access(target, os.W_OK):
        raise InputError(f"Cannot write {path}: it is read-only. Choose another name.")
    return target


def input_files(*inputs: object) -> tuple[str, ...]:
    """The files that labelled arrays, or their coordinates, were read from. Other objects have none."""
    found: list[str] = []
    for data in inputs:
        if isinstance(data, xr.DataArray | xr.Dataset):
            variables = (data if isinstance(data, xr.Dataset) else data.coords).variables
            for encoding in [data.encoding, *(variable.encoding for variable in variables.values())]:
                found += [encoding.get("source", ""), *encoding.get("input_files", ())]
    return tuple(dict.fromkeys(str(source) for source in found if source))


def refuse_inputs(path: str | os.PathLike[str], inputs: Iterable[str | os.PathLike[str]]) -> None:
    """Raise if writing `path` would change one of the files or stores `inputs`, under any of its names."""
    target = Path(path).expanduser().resolve()
    for source in (Path(given).resolve() for given in inputs if os.path.exists(given)):
        nested = source in target.parents or target in source.parents
        if nested or (target.exists() and target.samefile(source)):
            raise InputError(f"The output {path} would overwrite the input {source}. Choose another name.")


@contextmanager
def approved_by(approve: Callable[[], None]) -> Iterator[None]:
    """Within the block, call `approve` before a finished file is moved into place. It raises to refuse."""
    token = _APPROVE.set(approve)
    try:
        yield
    finally:
        _APPROVE.reset(token)


@contextmanager
def atomic_path(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a scratch path beside `path`, and move it into place if the block succeeds.

    The block may write a file or a Zarr store. A killed process leaves a hidden ``.partial-`` folder.
    """
    target = check_target(path)
    folder = Path(tempfile.mkdtemp(prefix=".partial-", dir=target.parent))
    scratch, previous = folder / target.name, folder / f"{target.name}.previous"
    try:
        yield scratch
        _APPROVE.get()()
        for file in filter(Path.is_file, [scratch, *scratch.rglob("*")]):
            with file.open("rb+") as written:
                os.fsync(written.fileno())
        if target.exists():
            if scratch.is_dir():  # A rename cannot replace a folder.
                target.rename(previous)
            else:
                shutil.copymode(target, scratch)
        scratch.replace(target)
    except RuntimeError as error:  # How the NetCDF library reports a failed write.
        if not str(error).startswith("NetCDF"):
            raise
        if "illegal characters" in str(error):
            raise InputError(
                f"Cannot write {path} ({error}). A name must begin with a letter, a digit or an underscore, "
                "and not end in a space. Rename it."
            ) from error
        raise OSError(f"Could not write {path} ({error}). Is the disk full?") from error
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise OSError(error.errno, f"Could not write {path}: {os.strerror(error.errno)}.") from error
    finally:
        if previous.exists() and not target.exists():
            previous.rename(target)
        shutil.rmtree(folder, ignore_errors=True)
