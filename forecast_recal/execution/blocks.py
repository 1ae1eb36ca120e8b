"""Working through plain arrays a block of groups at a time: all of them in memory, or one dask task's."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from math import ceil, prod
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from forecast_recal.core.arrays import Array
from forecast_recal.core.numerics.threads import as_task, batches, run, thread_count
from forecast_recal.core.stage_arrays import Slot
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
