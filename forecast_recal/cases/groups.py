"""The one map over groups: on threads for arrays in memory, and lazily for dask arrays."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from math import ceil, prod
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import DTypeLike

from forecast_recal.cases.chunking import Bundle, bundled, plan
from forecast_recal.cases.progress import bar
from forecast_recal.core.compute import Array, as_task, batches, run, thread_count
from forecast_recal.core.state import Slot

Labelled = xr.DataArray | xr.Variable
Arrays = dict[str, Array]
BlockFunction = Callable[[Arrays, Arrays], Mapping[str, Array]]
GroupFunction = Callable[[Arrays], Mapping[str, Any]]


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
    task = _Task(
        function,
        list(inputs),
        lazy,
        len(per_case),
        outputs,
        len(groups),
        len(cases),
        independent_cases,
        block_cases,
    )
    dims = {name: [*groups, *(cases if out.per_case else ()), *out.sizes] for name, out in outputs.items()}
    if not lazy:
        results = task.run(list(Bundle(inputs, axes).open().values()), label)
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
    results = _lazily(task, arrays, loop, sizes, dims)
    return {name: xr.Variable(dims[name], result) for name, result in zip(outputs, results, strict=True)}


def _variable(data: Labelled) -> xr.Variable:
    return (data.variable if isinstance(data, xr.DataArray) else data).to_base_variable()


def _lazily(
    task: "_Task",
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
    meta = tuple(np.empty((0,), out.dtype) for out in task.outputs.values())
    results = dask.array.apply_gufunc(
        task,
        signature,
        *arrays,
        output_sizes={axis: size for axes in made for axis, size in axes.items()},
        meta=meta if len(meta) > 1 else meta[0],
    )
    return list(results) if len(meta) > 1 else [results]


@dataclass(frozen=True)
class _Task:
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
        shapes = {
            name: (*((prod(cases),) if out.per_case else ()), *out.sizes.values())
            for name, out in self.outputs.items()
        }
        count = prod(groups)
        results = {name: np.empty((count, *shapes[name]), out.dtype) for name, out in self.outputs.items()}

        def work(block: slice) -> None:
            values = self.function(*self._inputs(arrays, groups, cases, block)) if prod(cases) else {}
            for name, result in results.items():
                value = values.get(name)
                if value is not None and value.shape == result.shape and _is_new(value, arrays):
                    results[name] = value.astype(result.dtype, copy=False)  # A large result is not copied.
                else:
                    _fill(result[block], value)
            shown.update(block.stop - block.start)

        with bar(count, label) as shown:
            run(work, _even_blocks(count, self.block_cases // max(prod(cases), 1)))
        return [
            results[name].reshape((*groups, *(cases if out.per_case else ()), *out.sizes.values()))
            for name, out in self.outputs.items()
        ]

    def _inputs(
        self, arrays: Sequence[Array], groups: tuple[int, ...], cases: tuple[int, ...], block: slice
    ) -> tuple[Arrays, Arrays]:
        count, per_case, per_group = block.stop - block.start, {}, {}
        index = np.unravel_index(np.arange(block.start, block.stop), groups) if groups else ()
        for position, (name, array) in enumerate(zip(self.names, arrays, strict=True)):
            # One group, or an input that all share, is a view.
            place: Any = [
                0 if size == 1 else i if count > 1 else i[0]
                for i, size in zip(index, array.shape, strict=False)
            ]
            rest = array.shape[self.group_axes :]
            part = np.broadcast_to(array[(*place, ...)], (count, *rest))
            own = rest[self.case_axes :]
            if position < self.per_case_count:
                per_case[name] = np.broadcast_to(part, (count, *cases, *own)).reshape(
                    count, prod(cases), *own
                )
            else:
                per_group[name] = part.reshape(count, *own) if self.independent_cases else part
        return per_case, per_group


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
        with as_task():
            return self.function(*arrays)
