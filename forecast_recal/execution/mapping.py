"""Running a function of plain arrays over labelled ones: on threads in memory, and lazily for dask arrays."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate, pairwise
from math import ceil, prod
from types import SimpleNamespace
from typing import Any
from uuid import uuid4

import numpy as np
import xarray as xr
from numpy.typing import DTypeLike

from forecast_recal.core.arrays import Array
from forecast_recal.core.numerics.threads import as_task, batches, run, thread_count
from forecast_recal.core.stage_arrays import Slot
from forecast_recal.execution.chunking import Chunks, task_chunks
from forecast_recal.execution.progress import bar

Labelled = xr.DataArray | xr.Variable
Arrays = dict[str, Array]
BlockFunction = Callable[[Arrays, Arrays], Mapping[str, Array]]
GroupFunction = Callable[[Arrays], Mapping[str, Any]]
Variables = Mapping[str, xr.Variable]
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

    def axes(self, groups: Sequence[Any], cases: Sequence[Any], own: Iterable[Any]) -> tuple[Any, ...]:
        """The names or the lengths of its axes, in order."""
        return (*groups, *cases, *own) if self.per_case else (*groups, *own)

    def shape(self, groups: Shape, cases: Shape) -> Shape:
        return self.axes(groups, cases, self.sizes.values())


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
    loop = [*groups, *cases] if independent_cases else [*groups]
    task = _Task(function, list(inputs), set(per_case), outputs, [*groups], [*cases], loop, block_cases)
    if any(map(_is_lazy, inputs.values())):
        results = _lazily(task, inputs)
    else:
        results = task.run(task.opened(inputs), label)
    dims = (out.axes(groups, cases, out.sizes) for out in outputs.values())
    return dict(zip(outputs, map(xr.Variable, dims, results), strict=True))


def _variable(data: Labelled) -> xr.Variable:
    return (data.variable if isinstance(data, xr.DataArray) else data).to_base_variable()


def _is_lazy(data: xr.Variable) -> bool:
    return data.__dask_graph__() is not None  # To ask for its chunks takes many times as long.


def map_groups(
    function: GroupFunction, per_case: Mapping[str, Labelled], outputs: Mapping[str, Output], **options: Any
) -> dict[str, xr.Variable]:
    """`map_blocks` for a function of one group, which takes all its inputs together and no group axis."""
    return map_blocks(partial(_one_group, function), per_case, outputs, block_cases=1, **options)


def _one_group(function: GroupFunction, per_case: Arrays, per_group: Arrays) -> Arrays:
    results = function({name: values[0, ...] for name, values in (per_case | per_group).items()})
    return {name: np.asarray(values)[None] for name, values in results.items()}


def map_cases(
    function: Callable[..., Array], *inputs: xr.DataArray, core: Sequence[Sequence[Hashable]]
) -> xr.DataArray:
    """Apply a function that reduces each aligned input's `core` dimensions to one number per case."""
    variables = [data.variable for data in inputs]
    if any(map(_is_lazy, variables)):
        sizes = _sizes(variables)
        loop = [str(dim) for dim in sizes if not any(dim in dims for dims in core)]
        widest = max(prod(sizes[dim] for dim in dims) for dims in core)
        chunks = task_chunks(variables, loop, sizes, np.float64().itemsize * widest)
        variables = [_in_chunks(data.to_base_variable(), chunks) for data in variables]
        function = partial(_serially, function)
    result = xr.apply_ufunc(
        function, *variables, input_core_dims=core, dask="parallelized", output_dtypes=[float]
    )
    coords = {name: each for data in inputs[::-1] for name, each in data.coords.variables.items()}
    kept = {name: each for name, each in coords.items() if set(each.dims) <= set(result.dims)}
    return xr.DataArray(result, kept, attrs={})


def _serially(function: Callable[..., Array], *arrays: Array) -> Array:
    with as_task():
        return function(*arrays)


@dataclass(frozen=True)
class _Task:
    """What `map_blocks` does, without its data. It serves all of that in memory, or one dask block."""

    function: BlockFunction
    names: list[str]  # of all inputs
    per_case: set[str]
    outputs: Mapping[str, Output]
    groups: list[str]
    cases: list[str]
    loop: list[str]  # the dimensions that may be cut into chunks
    block_cases: int

    def dims(self, name: str, data: xr.Variable) -> list[Hashable]:
        """Those of an input's plain array. Any that the input lacks has a length of one."""
        shared = self.groups + self.cases
        own = [dim for dim in data.dims if dim not in shared]
        return [*(shared if name in self.per_case else self.loop), *own]

    def opened(self, inputs: Variables) -> Arrays:
        """As plain arrays. ``set_dims`` takes many times as long, and a model has dozens of arrays."""
        arrays = {}
        for name, data in inputs.items():
            dims = self.dims(name, data)
            values = data.values.transpose([data.dims.index(dim) for dim in dims if dim in data.dims])
            arrays[name] = values[(*(slice(None) if dim in data.dims else None for dim in dims), ...)]
        return arrays

    def run(self, arrays: Arrays, label: str | None) -> list[Array]:
        """The outputs, worked out a block of groups at a time."""
        first, last = len(self.groups), len(self.groups + self.cases)
        groups = np.broadcast_shapes(*(array.shape[:first] for array in arrays.values()))
        cases = np.broadcast_shapes(*(arrays[name].shape[first:last] for name in self.per_case))
        count, size = prod(groups), prod(cases)
        results = {
            name: np.empty(out.shape((count,), (size,)), out.dtype) for name, out in self.outputs.items()
        }

        def work(block: slice) -> None:
            values = self.function(*self._block(arrays, groups, cases, block)) if size else {}
            for name, result in results.items():
                value = values.get(name)
                if value is not None and value.shape == result.shape and _is_new(value, arrays.values()):
                    results[name] = value.astype(result.dtype, copy=False)  # A large result is not copied.
                else:
                    _fill(result[block], value)
            shown.update(block.stop - block.start)

        with bar(count, label) as shown:
            run(work, _even_blocks(count, self.block_cases // max(size, 1)))
        return [results[name].reshape(out.shape(groups, cases)) for name, out in self.outputs.items()]

    def _block(self, arrays: Arrays, groups: Shape, cases: Shape, block: slice) -> tuple[Arrays, Arrays]:
        count = block.stop - block.start
        index = np.unravel_index(np.arange(block.start, block.stop), groups) if groups else ()
        per_case, per_group = {}, {}
        for name in self.names:
            part = _of_groups(arrays[name], index, count)
            if name in self.per_case:
                own = part.shape[1 + len(cases) :]
                on_cases = np.broadcast_to(part, (count, *cases, *own))
                per_case[name] = on_cases.reshape(count, prod(cases), *own)
            else:
                per_group[name] = part.reshape(count, *arrays[name].shape[len(self.loop) :])
        return per_case, per_group


def _of_groups(array: Array, index: Sequence[Array], count: int) -> Array:
    """``(group, ...)``. One group, or an input that all groups share, gives a view."""
    rows = index if count > 1 else [positions[0] for positions in index]
    place: list[Any] = [0 if size == 1 else own for own, size in zip(rows, array.shape, strict=False)]
    return np.broadcast_to(array[(*place, ...)], (count, *array.shape[len(index) :]))


def _even_blocks(groups: int, most: int) -> list[slice]:
    """Of at most `most` groups, and as many for each thread, so that all finish together."""
    rounds = ceil(groups / max(most, 1) / thread_count())
    return batches(groups, ceil(groups / max(rounds * thread_count(), 1)))


def _is_new(value: Array, inputs: Iterable[Array]) -> bool:
    return value.flags.writeable and not any(np.may_share_memory(value, array) for array in inputs)


def _fill(result: Array, value: Array | None) -> None:
    if value is None or value.shape != result.shape:
        result[...] = np.nan if result.dtype.kind == "f" else 0
    if value is not None:
        result[tuple(map(slice, value.shape))] = value


def _lazily(task: _Task, inputs: Variables) -> list[Any]:
    """The outputs as dask arrays."""
    import dask.array

    sizes = _sizes(inputs.values())
    chunks = task_chunks(list(inputs.values()), task.loop, sizes, _entry_bytes(task, inputs))
    lazy = {name: _in_chunks(data, chunks) for name, data in inputs.items() if _is_lazy(data)}
    per_case = {name: data for name, data in inputs.items() if name not in lazy and name in task.per_case}
    per_group = {name: data for name, data in inputs.items() if name not in lazy | per_case}
    by_group = {dim: own if dim in task.groups else (1,) for dim, own in chunks.items()}
    arrays = [data.set_dims(task.dims(name, data)).data for name, data in lazy.items()]
    arrays += [_bundled(per_case, chunks), _bundled(per_group, by_group)]

    # Every axis that is not looped over is one chunk, and gets a name of its own.
    taken = [[f"in{i}_{k}" for k in range(array.ndim - len(task.loop))] for i, array in enumerate(arrays)]
    made = [
        {f"out{i}_{k}": size for k, size in enumerate(out.shape((), _whole_cases(task, sizes)))}
        for i, out in enumerate(task.outputs.values())
    ]
    meta = tuple(np.empty((0,), out.dtype) for out in task.outputs.values())
    results = dask.array.apply_gufunc(
        partial(_run_block, task, list(lazy)),
        f"{_signature(taken)}->{_signature(made)}",
        *arrays,
        output_sizes={axis: size for axes in made for axis, size in axes.items()},
        meta=meta if len(meta) > 1 else meta[0],
    )
    return list(results) if len(meta) > 1 else [results]


def _run_block(task: _Task, lazy: list[str], *blocks: Any) -> Any:
    """The `blocks` are those of the `lazy` inputs, and then the two bundles of the others."""
    *own, per_case, per_group = blocks
    arrays = dict(zip(lazy, own, strict=True)) | task.opened({**per_case.inputs, **per_group.inputs})
    with as_task():
        results = task.run(arrays, None)
    return tuple(results) if len(results) > 1 else results[0]


def _bundled(inputs: Variables, chunks: Chunks) -> Any:
    """A dask array whose blocks each hold a slice of all the `inputs`. Those may still be on disk.

    As arrays of their own, a model's twenty inputs would multiply the tasks by five.
    """
    import dask.array

    cuts = [[slice(*ends) for ends in pairwise(accumulate(sizes, initial=0))] for sizes in chunks.values()]
    name, graph = f"bundle-{uuid4().hex}", {}
    for index in np.ndindex(*map(len, cuts)):
        block = {dim: cut[i] for dim, cut, i in zip(chunks, cuts, index, strict=True) if len(cut) > 1}
        slices = {key: data.isel(block, missing_dims="ignore") for key, data in inputs.items()}
        graph[(name, *index)] = SimpleNamespace(inputs=slices)  # Dask would search a dictionary for tasks.
    return dask.array.Array(graph, name, tuple(chunks.values()), meta=np.empty((0,) * len(chunks), object))


def _entry_bytes(task: _Task, inputs: Variables) -> int:
    """What a task takes in and gives out for each entry of its loop."""
    cases = _whole_cases(task, _sizes(inputs.values()))
    total = sum(np.dtype(out.dtype).itemsize * prod(out.shape((), cases)) for out in task.outputs.values())
    for name, data in inputs.items():
        if name in task.per_case or task.loop == task.groups:
            whole = [size for dim, size in data.sizes.items() if dim not in task.loop]
            total += data.dtype.itemsize * prod(whole)
    return total


def _whole_cases(task: _Task, sizes: Mapping[Hashable, int]) -> Shape:
    return tuple(sizes[dim] for dim in task.cases if dim not in task.loop)


def _sizes(variables: Iterable[xr.Variable]) -> dict[Hashable, int]:
    return {dim: size for data in variables for dim, size in data.sizes.items()}


def _in_chunks(data: xr.Variable, chunks: Chunks) -> xr.Variable:
    """Any other dimension is one chunk."""
    return data.chunk({dim: chunks.get(dim, -1) for dim in data.dims})


def _signature(arrays: Iterable[Iterable[str]]) -> str:
    """The core axes of some arrays, as in ``(a,b),(c)``."""
    return ",".join(f"({','.join(axes)})" for axes in arrays)
