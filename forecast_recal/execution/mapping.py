"""JOINED

Working through plain arrays a block of groups at a time: all of them in memory, or one dask task's.

The one map over groups: on threads for arrays in memory, and lazily for dask arrays.
"""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from math import ceil, prod
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import DTypeLike

from forecast_recal.core.arrays import Array
from forecast_recal.core.numerics.threads import as_task, batches, run, thread_count
from forecast_recal.core.stage_arrays import Slot
from forecast_recal.execution.chunking import InputSlices, bundled, plan
from forecast_recal.execution.progress import bar

Arrays = dict[str, Array]
BlockFunction = Callable[[Arrays, Arrays], Mapping[str, Array]]
Shape = tuple[int, ...]


@dataclass(frozen=True)
class Output:
    """One result of a group function: its own dimensions, after a case axis if it is `per_case`."""

    sizes: Mapping[str, int] = field(default_factory=dict)
    per_case: bool = False
    dtype: DTypeLike = np.float64

    @classmethod
    def of(cls, slot: Slot, sizes: Mapping[str, int]) -> "Output":
        """For one of a model's arrays, given the `sizes` of all axes."""
        return cls({axis: sizes[axis] for axis in slot.axes}, dtype=slot.dtype)

    def axes(self, groups: Sequence[Any], cases: Sequence[Any], own: Sequence[Any]) -> tuple[Any, ...]:
        """The names or the lengths of its axes, in order."""
        return (*groups, *cases, *own) if self.per_case else (*groups, *own)

    def shape(self, groups: Shape, cases: Shape) -> Shape:
        return self.axes(groups, cases, list(self.sizes.values()))


@dataclass(frozen=True)
class Task:
    """Works through arrays in memory, or one dask block of them, a block of groups at a time."""

    function: BlockFunction
    names: list[str]
    lazy: list[str]  # the inputs that come as dask blocks; the others follow in bundles
    per_case_count: int
    outputs: Mapping[str, Output]
    group_axes: int
    case_axes: int
    independent_cases: bool
    block_cases: int

    def __call__(self, *blocks: Any) -> Any:
        arrays = dict(zip(self.lazy, blocks, strict=False))
        for bundle in blocks[len(self.lazy) :]:
            arrays |= bundle.open()
        with as_task():
            results = self.run([arrays[name] for name in self.names], None)
        return tuple(results) if len(results) > 1 else results[0]

    def run(self, arrays: Sequence[Array], label: str | None) -> list[Array]:
        first, last = self.group_axes, self.group_axes + self.case_axes
        groups = np.broadcast_shapes(*(array.shape[:first] for array in arrays))
        cases = np.broadcast_shapes(*(array.shape[first:last] for array in arrays[: self.per_case_count]))
        count, size = prod(groups), prod(cases)
        results = {
            name: np.empty(out.shape((count,), (size,)), out.dtype) for name, out in self.outputs.items()
        }

        def work(block: slice) -> None:
            values = self.function(*self._inputs(arrays, groups, cases, block)) if size else {}
            for name, result in results.items():
                value = values.get(name)
                if value is not None and value.shape == result.shape and _is_new(value, arrays):
                    results[name] = value.astype(result.dtype, copy=False)  # A large result is not copied.
                else:
                    _fill(result[block], value)
            shown.update(block.stop - block.start)

        with bar(count, label) as shown:
            run(work, _even_blocks(count, self.block_cases // max(size, 1)))
        return [results[name].reshape(out.shape(groups, cases)) for name, out in self.outputs.items()]

    def _inputs(
        self, arrays: Sequence[Array], groups: Shape, cases: Shape, block: slice
    ) -> tuple[Arrays, Arrays]:
        count = block.stop - block.start
        index = np.unravel_index(np.arange(block.start, block.stop), groups) if groups else ()
        per_case, per_group = {}, {}
        for position, (name, array) in enumerate(zip(self.names, arrays, strict=True)):
            part = _of_groups(array, index, count)
            own = part.shape[1 + self.case_axes :]
            if position < self.per_case_count:
                on_cases = np.broadcast_to(part, (count, *cases, *own))
                per_case[name] = on_cases.reshape(count, prod(cases), *own)
            elif self.independent_cases:
                per_group[name] = part.reshape(count, *own)
            else:
                per_group[name] = part
        return per_case, per_group


def _of_groups(array: Array, index: Sequence[Array], count: int) -> Array:
    """``(group, ...)``. One group, or an input that all groups share, gives a view."""
    place: list[Any] = []
    for positions, size in zip(index, array.shape, strict=False):
        if size == 1:
            place.append(0)
        else:
            place.append(positions if count > 1 else positions[0])
    return np.broadcast_to(array[(*place, ...)], (count, *array.shape[len(index) :]))


def _even_blocks(groups: int, most: int) -> list[slice]:
    """Of at most `most` groups, and as many for each thread, so that all finish together."""
    rounds = ceil(groups / max(most, 1) / thread_count())
    return batches(groups, ceil(groups / max(rounds * thread_count(), 1)))


def _is_new(value: Array, inputs: Sequence[Array]) -> bool:
    return value.flags.writeable and not any(np.may_share_memory(value, array) for array in inputs)


def _fill(result: Array, value: Array | None) -> None:
    if value is None or value.shape != result.shape:
        result[...] = np.nan if result.dtype.kind == "f" else 0
    if value is not None:
        result[tuple(map(slice, value.shape))] = value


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
