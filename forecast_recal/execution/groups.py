"""The one map over groups: on threads for arrays in memory, and lazily for dask arrays."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from math import prod
from typing import Any

import numpy as np
import xarray as xr

from forecast_recal.core.arrays import Array
from forecast_recal.core.numerics.threads import as_task
from forecast_recal.execution.blocks import Arrays, BlockFunction, Output, Task
from forecast_recal.execution.chunking import InputSlices, bundled, plan

Labelled = xr.DataArray | xr.Variable
GroupFunction = Callable[[Arrays], Mapping[str, Any]]

_FLOAT_BYTES = 8


def map_groups(
    function: GroupFunction, per_case: Mapping[str, Labelled], outputs: Mapping[str, Output], **options: Any
) -> dict[str, xr.Variable]:
    """`map_blocks` for a function of one group, which takes all its inputs together and no group axis."""
    return map_blocks(partial(_one_group, function), per_case, outputs, block_cases=1, **options)


def _one_group(function: GroupFunction, per_case: Arrays, per_group: Arrays) -> Arrays:
    results = function({name: values[0, ...] for name, values in (per_case | per_group).items()})
    return {name: np.asarray(values)[None] for name, values in results.items()}


def map_blocks(
    function: BlockFunction,
    per_case: Mapping[str, Labelled],
    outputs: Mapping[str, Output],
    *,
    groups: Sequence[str],
    cases: Sequence[str],
    block_cases: int,
    per_group: Mapping[str, Labelled] | None = None,
    independent_cases: bool = False,
    label: str | None = None,
) -> dict[str, xr.Variable]:
    """Call `function` with the plain arrays of each block of groups, and stack what it returns.

    Args:
        function: Takes `per_case` and `per_group`, and returns arrays by name. All have the groups as
            their first axis. A float result that it leaves out is NaN, and one that is smaller than
            declared is padded with NaN. It must pickle, to run on a cluster.
        per_case: Aligned inputs. Each reaches the function as ``(group, case, *own dimensions)``,
            broadcast over `cases` and flattened in their order.
        outputs: The results. They come back as ``(*groups, [*cases,] *own dimensions)``.
        groups: The dimensions to loop over.
        cases: The dimensions that hold one group's cases.
        block_cases: How many cases a block may hold. It has at least one group.
        per_group: Aligned inputs without a case axis, such as a model's arrays.
        independent_cases: Whether the function may be given any subset of a group's cases, so that
            dask need not bring them together. All outputs must then be `per_case`.
        label: The caption of the progress bar.
    """
    inputs = {name: _variable(data) for name, data in {**per_case, **(per_group or {})}.items()}
    dimensions = _Dimensions(inputs, set(per_case), outputs, list(groups), list(cases), independent_cases)
    task = Task(
        function=function,
        names=list(inputs),
        lazy=[name for name, data in inputs.items() if data.__dask_graph__() is not None],
        per_case_count=len(per_case),
        outputs=outputs,
        group_axes=len(groups),
        case_axes=len(cases),
        independent_cases=independent_cases,
        block_cases=block_cases,
    )
    if task.lazy:
        results = _lazily(task, dimensions)
    else:
        arrays = InputSlices(inputs, dimensions.input_dims).open()
        results = task.run(list(arrays.values()), label)
    dims = dimensions.output_dims
    return {name: xr.Variable(dims[name], result) for name, result in zip(outputs, results, strict=True)}


@dataclass(frozen=True)
class _Dimensions:
    """The dimensions of what `map_blocks` takes and gives."""

    inputs: Mapping[str, xr.Variable]
    per_case: set[str]
    outputs: Mapping[str, Output]
    groups: list[str]
    cases: list[str]
    independent_cases: bool

    @property
    def loop(self) -> list[str]:
        """Those that may be cut into chunks."""
        return self.groups + self.cases if self.independent_cases else self.groups

    @cached_property
    def sizes(self) -> dict[Hashable, int]:
        found: dict[Hashable, int] = {}
        for data in self.inputs.values():
            found |= data.sizes
        return found

    @cached_property
    def input_dims(self) -> dict[str, list[Hashable]]:
        dims = {}
        for name, data in self.inputs.items():
            leading = self.groups + self.cases if name in self.per_case else self.loop
            own = [dim for dim in data.dims if dim not in self.groups + self.cases]
            dims[name] = [*leading, *own]
        return dims

    @property
    def output_dims(self) -> dict[str, tuple[str, ...]]:
        return {
            name: out.axes(self.groups, self.cases, list(out.sizes)) for name, out in self.outputs.items()
        }

    @property
    def entry_bytes(self) -> int:
        """What a task takes in and gives out for each entry of the `loop`."""
        whole_cases = tuple(self.sizes[dim] for dim in self.cases if dim not in self.loop)
        total = 0
        for out in self.outputs.values():
            total += np.dtype(out.dtype).itemsize * prod(out.shape((), whole_cases))
        for name, data in self.inputs.items():
            if name in self.per_case or not self.independent_cases:
                whole = [size for dim, size in data.sizes.items() if dim not in self.loop]
                total += data.dtype.itemsize * prod(whole)
        return total


def _variable(data: Labelled) -> xr.Variable:
    return (data.variable if isinstance(data, xr.DataArray) else data).to_base_variable()


def _dask_inputs(dimensions: _Dimensions) -> list[Any]:
    """The lazy inputs in their chunks, then the others in two bundles: per case, and per group."""
    chunks = plan(list(dimensions.inputs.values()), dimensions.loop, dimensions.sizes, dimensions.entry_bytes)
    arrays, per_case, per_group = [], {}, {}
    for name, data in dimensions.inputs.items():
        if data.chunks is not None:
            chunked = data.chunk({dim: chunks.get(dim, -1) for dim in data.dims})
            arrays.append(chunked.set_dims(dimensions.input_dims[name]).data)
        elif name in dimensions.per_case:
            per_case[name] = data
        else:
            per_group[name] = data
    by_group = {dim: own if dim in dimensions.groups else (1,) for dim, own in chunks.items()}
    return [
        *arrays,
        bundled(per_case, dimensions.input_dims, chunks),
        bundled(per_group, dimensions.input_dims, by_group),
    ]


def _lazily(task: Task, dimensions: _Dimensions) -> list[Any]:
    import dask.array

    arrays, looped = _dask_inputs(dimensions), len(dimensions.loop)
    # Every axis that is not looped over is one chunk, and gets a name of its own.
    cores = [[f"in{i}_{k}" for k in range(array.ndim - looped)] for i, array in enumerate(arrays)]
    made = []
    for i, (name, out) in enumerate(dimensions.outputs.items()):
        sizes: dict[Any, int] = {**dimensions.sizes, **out.sizes}
        made.append(
            {f"out{i}_{k}": sizes[dim] for k, dim in enumerate(dimensions.output_dims[name][looped:])}
        )
    signature = f"{_in_signature(cores)}->{_in_signature(made)}"
    meta = tuple(np.empty((0,), out.dtype) for out in task.outputs.values())
    results = dask.array.apply_gufunc(
        task,
        signature,
        *arrays,
        output_sizes={axis: size for axes in made for axis, size in axes.items()},
        meta=meta if len(meta) > 1 else meta[0],
    )
    return list(results) if len(meta) > 1 else [results]


def _in_signature(arrays: Iterable[Iterable[str]]) -> str:
    """The core axes of some arrays, as in ``(a,b),(c)``."""
    return ",".join(f"({','.join(axes)})" for axes in arrays)


def map_cases(
    function: Callable[..., Array], *inputs: xr.DataArray, core: Sequence[Sequence[Hashable]]
) -> xr.DataArray:
    """Apply a function that reduces each aligned input's `core` dimensions to one number per case."""
    lazy = any(data.chunks is not None for data in inputs)
    if lazy:
        variables = [data.variable for data in inputs]
        sizes = {dim: size for data in inputs for dim, size in data.sizes.items()}
        loop = [str(dim) for dim in sizes if not any(dim in dims for dims in core)]
        widest = max(prod(sizes[dim] for dim in dims) for dims in core)
        chunks = plan(variables, loop, sizes, _FLOAT_BYTES * widest)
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
        with as_task():
            return self.function(*arrays)
