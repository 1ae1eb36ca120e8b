"""A model as a Zarr store, which is written as it is fitted and is never whole in memory."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from tempfile import mkdtemp

import xarray as xr

from forecast_recal.atomic import atomic_path, check_target, refuse_inputs
from forecast_recal.errors import InputError
from forecast_recal.execution.zarr_writes import write_zarr
from forecast_recal.recalibration.storage import file
from forecast_recal.recalibration.variable_model import VariableModel


@dataclass(frozen=True)
class NewStore:
    """A store that is being written, in a scratch folder."""

    path: Path

    def set_aside(self, arrays: Mapping[str, xr.Variable]) -> dict[str, xr.Variable]:
        """Compute lazy arrays onto the disk, so that later steps can read them without fitting again."""
        folder = Path(mkdtemp(dir=self.path.parent))
        _write(xr.Dataset(arrays), folder, None, "fitting")
        stored = xr.open_zarr(folder, consolidated=False, decode_cf=False)
        return {name: xr.Variable(stored[name].dims, stored[name].data) for name in arrays}

    def write(self, models: Sequence[VariableModel]) -> None:
        """In the layout of a model file."""
        _write(xr.Dataset(), self.path, None, "writing")
        for group, _, state in file.groups(models):
            _write(state, self.path, group, "writing")
        header = file.header(models) | {file.FILE_COUNT: file.count_files(self.path)}
        _write(xr.Dataset(attrs=header), self.path, None, "writing")


@contextmanager
def new_store(path: str | os.PathLike[str], inputs: Sequence[str]) -> Iterator[NewStore]:
    """It appears at `path` whole, or not at all. It replaces only another model."""
    if Path(path).suffix != ".zarr":
        raise InputError(
            f"The store is {str(path)!r}. End its name in .zarr, or use Model.save for one file."
        )
    if find_spec("zarr") is None:
        raise InputError("A store needs Zarr. Install it with: python -m pip install zarr")
    refuse_inputs(path, inputs)
    target = check_target(path)
    if target.exists() and not file.is_model_store(target):
        raise InputError(
            f"{path} exists, and is not the store of a model. Choose another name, or remove it."
        )
    with atomic_path(path) as scratch:
        yield NewStore(scratch)


def _write(dataset: xr.Dataset, path: Path, group: str | None, caption: str) -> None:
    write_zarr(dataset.drop_encoding(), path, caption, group=group, mode="a", consolidated=False)
