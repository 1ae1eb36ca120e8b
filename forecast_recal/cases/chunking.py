"""How lazy work is cut into dask tasks."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from math import prod
from typing import Any
from uuid import uuid4

import numpy as np
import xarray as xr

from forecast_recal.core.compute import Array

BLOCK_BYTES = 64 * 2**20  # What one task may take in and give out.

Chunks = dict[Hashable, tuple[int, ...]]


def plan(
    inputs: Sequence[xr.Variable], loop: Sequence[str], sizes: Mapping[Hashable, int], per_entry: int
) -> Chunks:
    """Keep the chunks that the inputs came with, and halve them until a block fits in `BLOCK_BYTES`."""
    chunks: Chunks = {}
    for dim in loop:
        given = (data.chunksizes[dim] for data in inputs if data.chunks is not None and dim in data.dims)
        chunks[dim] = next(given, (sizes[dim],))
    while (entries := prod(map(max, chunks.values()))) > 1 and entries * per_entry > BLOCK_BYTES:
        widest = max(chunks, key=lambda dim: max(chunks[dim]))
        chunks[widest] = tuple(half for n in chunks[widest] for half in (n - n // 2, n // 2) if half)
    return chunks


@dataclass(frozen=True)
class Bundle:
    """One block's slices of the inputs that are not dask arrays. They may still be on disk."""

    slices: Mapping[str, xr.Variable]
    dims: Mapping[str, Sequence[Hashable]]

    def open(self) -> dict[str, Array]:
        return {name: data.compute().set_dims(self.dims[name]).values for name, data in self.slices.items()}


def bundled(inputs: Mapping[str, xr.Variable], dims: Mapping[str, Sequence[Hashable]], chunks: Chunks) -> Any:
    """A dask array whose blocks are `Bundle`s, which open to arrays with the given `dims`.

    As arrays of their own, a model's twenty inputs would multiply the tasks by five.
    """
    import dask.array

    cuts = [[slice(*ends) for ends in pairwise(accumulate(sizes, initial=0))] for sizes in chunks.values()]
    name, graph = f"bundle-{uuid4().hex}", {}
    for index in np.ndindex(*map(len, cuts)):
        block = {dim: cut[i] for dim, cut, i in zip(chunks, cuts, index, strict=True)}
        slices = {
            key: data.isel({dim: block[dim] for dim in data.dims if dim in block and len(chunks[dim]) > 1})
            for key, data in inputs.items()
        }
        graph[(name, *index)] = Bundle(slices, dims)
    return dask.array.Array(graph, name, tuple(chunks.values()), meta=np.empty((0,) * len(chunks), object))
