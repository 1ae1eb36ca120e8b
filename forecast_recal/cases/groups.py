"""The one map over groups: on threads for arrays in memory, and lazily for dask arrays."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from math import prod
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import DTypeLike

from forecast_recal.cases.chunking import Bundle, bundled, plan
from forecast_recal.cases.progress import bar
from forecast_recal.core.compute import Array, run, threads

Labelled = xr.DataArray | xr.Variable
GroupFunction = Callable[[dict[str, Array]], Mapping[str, Any]]


@dataclass(frozen=True)
class Output:
    """One result of a group function: its own dimensions, after a case axis if it is `per_case`."""

    sizes: Mapping[str, int] = field(default_factory=dict)
    per_case: bool = False
    dtype: DTypeLike = np.float64


def map_groups(
    function: GroupFunction,
    per_case: Mapping[str, Labelled],
    outputs: Mapping[str, Output],
    *,
    groups: Sequence[str],
    cases: Sequence[str],
    per_group: Mapping[str, Labelled] | None = None,
    independent_cases: bool = False,
    label: str | None = None,
) -> dict[str, xr.Variable]:
    """Call `function` with the plain arrays of each group, and stack what it returns.

    Args:
        function: Takes and returns arrays by name. A float result that it leaves out is NaN, and one
            that is smaller than declared is padded with NaN. It must pickle, to run on a cluster.
        per_case: Aligned inputs. Each reaches the function as ``(case, *own dimensions)``, broadcast
            over `cases` and flattened in their order.
        outputs: The results. They come back as ``(*groups, [*cases,] *own dimensions)``.
        groups: The dimensions to loop over.
        cases: The dimensions that hold one group's cases.
        per_group: Aligned inputs without a case axis, such as a model's arrays.
        independent_cases: Whether the function may be given any subset of a group's cases, so that
            dask need not bring them together. All outputs must then be `per_case`.
        label: The caption of the progress bar.
    """
    inputs = {name: _variable(data) for name, data in {**per_case, **(per_group or {})}.items()}
    sizes = {dim: size for data in inputs.values() for dim, size in data.sizes.items()}
    loop = [*groups, *cases] if independent_cases else list(groups)
    whole = [] if independent_cases else list(cases)
    axes = {
        name: [
            *groups,
            *(cases if name in per_case or independent_cases else ()),
            *(dim for dim in data.dims if dim not in (*groups, *cases)),
        ]
        for name, data in inputs.items()
    }
    lazy = [name for name, data in inputs.items() if data.chunks is not None]
    block = _Block(
        function, list(inputs), lazy, len(per_case), outputs, len(groups), len(cases), independent_cases
    )
    dims = {name: [*groups, *(cases if out.per_case else ()), *out.sizes] for name, out in outputs.items()}
    if not lazy:
        results = block.run(list(Bundle(inputs, axes).open().values()), label)
        return {name: xr.Variable(dims[name], result) for name, result in zip(outputs, results, strict=True)}

    per_entry = sum(
        np.dtype(out.dtype).itemsize * prod([*out.sizes.values(), *(sizes[d] for d in whole if out.per_case)])
        for out in outputs.values()
    ) + sum(
        data.dtype.itemsize * prod(size for dim, size in data.sizes.items() if dim not in loop)
        for name, data in inputs.items()
        if name in per_case or not independent_cases
    )
    chunks = plan(list(inputs.values()), loop, sizes, per_entry)
    arrays = [
        inputs[n].chunk({d: chunks.get(d, -1) for d in inputs[n].dims}).set_dims(axes[n]).data for n in lazy
    ]
    by_group = {dim: own if dim in groups else (1,) for dim, own in chunks.items()}
    for given, own in ((per_case, chunks), (per_group or {}, by_group)):
        arrays.append(bundled({name: inputs[name] for name in given if name not in lazy}, axes, own))
    sizes |= {dim: size for out in outputs.values() for dim, size in out.sizes.items()}
    results = _lazily(block, arrays, loop, sizes, dims)
    return {name: xr.Variable(dims[name], result) for name, result in zip(outputs, results, strict=True)}


def _variable(data: Labelled) -> xr.Variable:
    return (data.variable if isinstance(data, xr.DataArray) else data).to_base_variable()


def _lazily(
    block: "_Block",
    arrays: list[Any],
    loop: list[str],
    sizes: Mapping[Hashable, int],
    dims: Mapping[str, list[str]],
) -> list[Any]:
    import dask.array

    # Every axis that is not looped over is one chunk, and gets a name of its own.
    cores = [[f"in{i}_{k}" for k in range(array.ndim - len(loop))] for i, array in enumerate(arrays)]
    made = [
        {f"out{i}_{k}": sizes[d] for k, d in enumerate(own[len(loop) :])}
        for i, own in enumerate(dims.values())
    ]
    signature = "->".join(",".join(f"({','.join(axes)})" for axes in side) for side in (cores, made))
    meta = tuple(np.empty((0,), out.dtype) for out in block.outputs.values())
    results = dask.array.apply_gufunc(
        block,
        signature,
        *arrays,
        output_sizes={axis: size for axes in made for axis, size in axes.items()},
        meta=meta if len(meta) > 1 else meta[0],
    )
    return list(results) if len(meta) > 1 else [results]


@dataclass(frozen=True)
class _Block:
    """Loops over the groups of one block of arrays."""

    function: GroupFunction
    names: list[str]
    lazy: list[str]  # the inputs that come as dask blocks; the others follow in bundles
    per_case_count: int
    outputs: Mapping[str, Output]
    group_axes: int
    case_axes: int
    independent_cases: bool

    def __call__(self, *blocks: Any) -> Any:
        arrays = dict(zip(self.lazy, blocks, strict=False))
        for bundle in blocks[len(self.lazy) :]:
            arrays |= bundle.open()
        with threads(1):  # dask runs the blocks side by side.
            results = self.run([arrays[name] for name in self.names], None)
        return tuple(results) if len(results) > 1 else results[0]

    def run(self, arrays: Sequence[Array], label: str | None) -> list[Array]:
        first, last = self.group_axes, self.group_axes + self.case_axes
        groups = np.broadcast_shapes(*(array.shape[:first] for array in arrays))
        cases = np.broadcast_shapes(*(array.shape[first:last] for array in arrays[: self.per_case_count]))
        shapes = {
            name: (*((prod(cases),) if out.per_case else ()), *out.sizes.values())
            for name, out in self.outputs.items()
        }
        results: dict[str, Any] = {
            name: np.empty(groups + shapes[name], out.dtype) for name, out in self.outputs.items()
        }

        def work(index: tuple[int, ...]) -> None:
            inputs = {}
            for position, (name, array) in enumerate(zip(self.names, arrays, strict=True)):
                place: Any = (
                    *(i if size > 1 else 0 for i, size in zip(index, array.shape, strict=False)),
                    ...,
                )
                part = array[place]
                if position < self.per_case_count:
                    own = part.shape[self.case_axes :]
                    part = np.broadcast_to(part, cases + own).reshape(prod(cases), *own)
                elif self.independent_cases:
                    part = part[(0,) * self.case_axes + (...,)]
                inputs[name] = part
            values = self.function(inputs) if prod(cases) else {}
            for name, result in results.items():
                value = values.get(name)
                whole = value is not None and np.shape(value) == shapes[name]
                if whole and prod(groups) == 1 and isinstance(value, np.ndarray) and value.flags.owndata:
                    results[name] = value.astype(result.dtype, copy=False).reshape(result.shape)
                    continue
                if not whole:
                    result[index] = np.nan if result.dtype.kind == "f" else 0
                if value is not None:
                    result[(*index, *map(slice, np.shape(value)))] = value
            shown.update()

        with bar(prod(groups), label) as shown:
            run(work, list(np.ndindex(groups)))
        return [
            results[name].reshape((*groups, *cases, *out.sizes.values())) if out.per_case else results[name]
            for name, out in self.outputs.items()
        ]


def map_cases(
    function: Callable[..., Array], *inputs: xr.DataArray, core: Sequence[Sequence[Hashable]]
) -> xr.DataArray:
    """Apply a function that reduces each aligned input's `core` dimensions to one number per case."""
    lazy = any(data.chunks is not None for data in inputs)
    if lazy:
        variables = [data.variable for data in inputs]
        sizes = {dim: size for data in inputs for dim, size in data.sizes.items()}
        loop = [str(dim) for dim in sizes if not any(dim in dims for dims in core)]
        chunks = plan(variables, loop, sizes, 8 * max(prod(sizes[dim] for dim in dims) for dims in core))
        inputs = tuple(data.chunk({dim: chunks.get(dim, -1) for dim in data.dims}) for data in inputs)
    result = xr.apply_ufunc(
        _Serial(function) if lazy else function,
        *(data.variable for data in inputs),
        input_core_dims=core,
        dask="parallelized",
        output_dtypes=[np.float64],
        keep_attrs=False,
    )
    coords = {name: c.variable for data in inputs[::-1] for name, c in data.coords.items()}
    return xr.DataArray(result, {name: c for name, c in coords.items() if set(c.dims) <= set(result.dims)})


@dataclass(frozen=True)
class _Serial:
    function: Callable[..., Array]

    def __call__(self, *arrays: Array) -> Array:
        with threads(1):
            return self.function(*arrays)
