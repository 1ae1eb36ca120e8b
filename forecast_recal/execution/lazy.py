"""Checks that need values. For data in memory they run at once, and for lazy data when it is computed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import numpy as np
import xarray as xr

from forecast_recal.core.arrays import Array

Look = Callable[[Array, list[int]], None]  # at a chunk, given where in its array that begins
Result = TypeVar("Result")


def may_be_any(mask: xr.DataArray | xr.Variable) -> bool:
    """Whether some entry is true. A lazy mask is not computed to find out, and counts as true."""
    return mask.chunks is not None or bool(mask.values.any())


def unless_lazy(function: Callable[..., Result], *arrays: xr.DataArray | xr.Variable) -> Result | None:
    """``function(*arrays)``, for a look at the values that is not worth reading them for."""
    return function(*arrays) if all(each.chunks is None for each in arrays) else None


def inspect(data: xr.DataArray, look: Look) -> xr.DataArray:
    """The same data, with a `look` at the values of each chunk."""
    if data.chunks is None:
        look(data.values, [0] * data.ndim)
        return data
    return data.copy(deep=False, data=data.data.map_blocks(partial(_look_at, look), meta=data.data._meta))


def _look_at(look: Look, block: Array, block_info: Any = None) -> Array:
    look(block, [start for start, _ in block_info[0]["array-location"]])
    return block


@dataclass(frozen=True)
class Check:
    """A function that raises, and the small Datasets that it takes. They may be lazy."""

    function: Callable[..., None]
    arguments: Sequence[xr.Dataset]

    def now(self) -> None:
        self.function(*(each.compute() for each in self.arguments))

    def along_with(self, result: xr.DataArray) -> xr.DataArray:
        """The same result. If the arguments are lazy, computing it runs the check; else that is done now.

        Only its first chunk waits for the check. The others would otherwise all be held in memory.
        """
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
        whole = dask.array.asarray(result.data).copy()
        first = tuple(slice(sizes[0]) for sizes in whole.chunks)
        whole[first] = dask.array.where(passed, whole[first], whole[first])
        return result.copy(deep=False, data=whole)


def _run(function: Callable[..., None], known: list[xr.Dataset], labels: dict[Any, Any], *arrays: Any) -> Any:
    arguments = list(known)
    for ((number, name), (dims, attrs)), values in zip(labels.items(), arrays, strict=True):
        arguments[number] = arguments[number].assign({name: (dims, values, attrs)})
    function(*arguments)
    return np.array(True)
