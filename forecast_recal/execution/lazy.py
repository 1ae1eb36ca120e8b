"""Checks that need values, and so must wait until a lazy result is computed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import xarray as xr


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
