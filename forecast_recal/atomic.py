"""Files that appear whole or not at all."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from forecast_recal.errors import InputError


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
    return target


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
        for file in filter(Path.is_file, [scratch, *scratch.rglob("*")]):
            with file.open("rb+") as written:
                os.fsync(written.fileno())
        if target.exists():
            if scratch.is_dir():  # A rename cannot replace a folder.
                target.rename(previous)
            else:
                shutil.copymode(target, scratch)
        scratch.replace(target)
    finally:
        if previous.exists() and not target.exists():
            previous.rename(target)
        shutil.rmtree(folder, ignore_errors=True)
