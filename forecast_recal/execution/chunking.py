"""How arrays are cut into blocks, for reading, for dask tasks and for writing."""

from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from math import ceil, prod
from typing import Any

import xarray as xr
from numpy.typing import NDArray

BLOCK_BYTES = 64 * 2**20  # What one task may take in and give out.

Chunks = dict[Hashable, tuple[int, ...]]


def block_sizes(
    sizes: Mapping[Hashable, int], whole: Collection[Hashable], most: int, stored: Mapping[Hashable, int]
) -> dict[Hashable, int]:
    """Blocks of at most `most` values, unless one group is larger.

    Outer dimensions are cut first, which keeps reads long. Cuts follow the `stored` chunks for as long as
    that suffices, since each block that touches a compressed chunk must unpack all of it. Blocks are as
    equal as can be, since a file that is stored in them fills up the last.
    """
    chunks = dict(sizes)
    for steps in (stored, {}):
        for dim in sizes:
            if dim not in whole and (total := prod(chunks.values())) > most:
                step = steps.get(dim, 1)
                fitting = chunks[dim] * most // total
                count = ceil(chunks[dim] / (max(fitting // step, 1) * step))
                chunks[dim] = min(chunks[dim], ceil(chunks[dim] / count / step) * step)
    return chunks


def task_chunks(
    inputs: Sequence[xr.Variable], loop: Sequence[str], sizes: Mapping[Hashable, int], per_entry: int
) -> Chunks:
    """Keep the chunks that the inputs came with, and split those that would not fit in `BLOCK_BYTES`."""
    chunks: Chunks = {}
    for dim in loop:
        given = (data.chunksizes[dim] for data in inputs if data.chunks is not None and dim in data.dims)
        chunks[dim] = next(given, (sizes[dim],))
    largest = {dim: max(own) for dim, own in chunks.items()}
    allowed = block_sizes(largest, (), max(BLOCK_BYTES // max(per_entry, 1), 1), {})
    return {dim: _split(own, allowed[dim]) for dim, own in chunks.items()}


def _split(chunks: tuple[int, ...], most: int) -> tuple[int, ...]:
    """Each in as few and as equal parts as keep to `most`."""
    parts: list[int] = []
    for size in chunks:
        count = ceil(size / most) if size else 1
        parts += [(size + place) // count for place in reversed(range(count))]
    return tuple(parts)


def in_blocks(data: Any, like: xr.DataArray, whole: Collection[Hashable], most: int) -> Any:
    """An array or a Dataset, in blocks of at most `most` values of `like`. Lazy data keeps its own."""
    return data if like.chunks is not None else data.chunk(block_sizes(like.sizes, whole, most, {}))


def storage_chunks(variable: xr.Variable, most_bytes: int) -> tuple[int, ...] | None:
    """For a NetCDF file: parts of the dask blocks, so that each of those is written in a few long runs."""
    if variable.chunks is None or not variable.size or variable.dtype.kind not in "iuf":
        return None
    blocks = {dim: max(own) for dim, own in variable.chunksizes.items()}
    return tuple(block_sizes(blocks, (), most_bytes // variable.dtype.itemsize, {}).values())


def chunked_like(data: xr.DataArray, others: Iterable[Any]) -> xr.DataArray:
    """With the chunks of the first lazy array among the `others`, along the dimensions that they share."""
    like = next((each for each in others if getattr(each, "chunks", None)), None)
    if like is None:
        return data
    return data.chunk(
        {dim: like.chunksizes[dim] for dim, size in data.sizes.items() if like.sizes.get(dim) == size}
    )


def first_chunk(data: xr.DataArray, other: xr.DataArray) -> dict[Hashable, slice]:
    """Along the dimensions of `data`, the first chunk of the `other` if that is lazy, or else its own."""
    chunks = other.chunksizes or data.chunksizes
    return {dim: slice(chunks[dim][0]) for dim in data.dims if dim in chunks}


def map_along(
    function: Callable[[NDArray[Any]], NDArray[Any]], data: xr.Variable, dim: str, sizes: Mapping[str, int]
) -> xr.Variable:
    """Apply a function that takes `dim` whole, as its last axis, and gives floats along `sizes` instead."""
    if data.chunks is not None:
        data = data.chunk({dim: -1})
    scratch = {f"_new_{name}": size for name, size in sizes.items()}  # One of them may be `dim` again.
    result: xr.Variable = xr.apply_ufunc(
        function,
        data.to_base_variable().astype(float, copy=False),
        input_core_dims=[[dim]],
        output_core_dims=[list(scratch)],
        dask="parallelized",
        output_dtypes=[float],
        dask_gufunc_kwargs={"output_sizes": scratch},
    )
    return xr.Variable([*(each for each in data.dims if each != dim), *sizes], result.data)
