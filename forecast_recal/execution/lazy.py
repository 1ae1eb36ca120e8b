"""Checks that need values. For data in memory they run at once, and for lazy data when it is computed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import numpy as np
import xarray as xr

from forecast_recal.core.arrays import Array
from forecast_recal.errors import Phrase, WarningCode, WarnOnce

Place = tuple[slice, ...]  # of a chunk in its array
Result = TypeVar("Result")


def may_be_any(mask: xr.DataArray | xr.Variable) -> bool:
    """Whether some entry is true. A lazy mask is not computed to find out, and counts as true."""
    return mask.chunks is not None or bool(mask.any())


def unless_lazy(function: Callable[..., Result], *arrays: xr.DataArray | xr.Variable) -> Result | None:
    """``function(*arrays)``, for a look at the values that is not worth reading them for."""
    return function(*arrays) if all(each.chunks is None for each in arrays) else None


def inspect(data: xr.DataArray, look: Callable[[Array, Place], None]) -> xr.DataArray:
    """The same data. `look` is called with the values of each chunk, and its place."""
    if data.chunks is None:
        look(data.values, tuple(slice(0, size) for size in data.shape))
        return data
    return data.copy(deep=False, data=data.data.map_blocks(partial(_look_at, look), meta=data.data._meta))


def _look_at(look: Callable[[Array, Place], None], block: Array, block_info: Any = None) -> Array:
    look(block, tuple(slice(*ends) for ends in block_info[0]["array-location"]))
    return block


def with_warning(
    values: xr.Variable,
    notes: xr.DataArray,
    code: WarningCode,
    describe: Callable[[xr.DataArray, bool], Sequence[Phrase]],
) -> xr.Variable:
    """The same values, with one warning from the first chunk of `notes` that gives reason for it.

    `describe` gets that chunk with its labels, and whether it is whole. If all is well, it gives nothing.
    """
    labels = {dim: notes[dim].variable for dim in notes.dims}
    read = inspect(notes, partial(_warn_of_chunk, code, describe, labels, WarnOnce()))
    if read.chunks is None:
        return values
    own_dims = [dim for dim in notes.dims if dim not in values.dims]
    dependent: xr.Variable = xr.apply_ufunc(
        _first,
        values,
        read.variable,
        input_core_dims=[[], own_dims],
        dask="parallelized",
        output_dtypes=[values.dtype],
    )
    return dependent


def _warn_of_chunk(
    code: WarningCode,
    describe: Callable[..., Sequence[Phrase]],
    labels: dict[Any, xr.Variable],
    once: WarnOnce,
    block: Array,
    place: Place,
) -> None:
    coords = {dim: own[part] for (dim, own), part in zip(labels.items(), place, strict=True)}
    is_whole = block.shape == tuple(own.size for own in labels.values())
    if phrases := describe(xr.DataArray(block, coords, list(labels)), is_whole):
        once.warn(code, *phrases)


def _first(values: Array, _: Array) -> Array:
    return values


@dataclass(frozen=True)
class Check:
    """A function that warns or raises, and the small Datasets that it takes. They may be lazy."""

    function: Callable[..., None]
    arguments: Sequence[xr.Dataset]

    def now(self) -> None:
        self.function(*(each.compute() for each in self.arguments))

    def along_with(self, result: xr.DataArray) -> xr.DataArray:
        """The same result. If the arguments are lazy, computing it runs the check; else that is done now."""
        lazy = {
            (number, name): values.variable
            for number, each in enumerate(self.arguments)
            for name, values in each.items()
            if values.chunks is not None
        }
        if not lazy:
            self.now()
            return result

        import dask.array

        known = [
            each.drop_vars(name for k, name in lazy if k == number)
            for number, each in enumerate(self.arguments)
        ]
        labels = {key: (values.dims, values.attrs) for key, values in lazy.items()}
        operands: list[Any] = []
        for number, values in enumerate(lazy.values()):
            operands += [values.data.rechunk(-1), [f"{number}_{axis}" for axis in range(values.ndim)]]
        run = partial(_run, self.function, known, labels)
        passed = dask.array.blockwise(run, (), *operands, concatenate=True, meta=np.empty((), bool))
        return result.where(xr.Variable((), passed))


def _run(function: Callable[..., None], known: list[xr.Dataset], labels: dict[Any, Any], *arrays: Any) -> Any:
    arguments = list(known)
    for ((number, name), (dims, attrs)), values in zip(labels.items(), arrays, strict=True):
        arguments[number] = arguments[number].assign({name: (dims, values, attrs)})
    function(*arguments)
    return np.array(True)
