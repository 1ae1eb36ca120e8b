"""Writing a Zarr store from memory or from dask."""

import asyncio
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import xarray as xr

from forecast_recal.execution.chunking import with_equal_chunks
from forecast_recal.execution.progress import WRITING, store


def write_zarr(dataset: xr.Dataset, path: Path, caption: str, **options: Any) -> None:
    """The `options` are those of ``to_zarr``."""
    dataset = with_equal_chunks(dataset)
    with WRITING, warnings.catch_warnings(), _finished_on_failure():
        warnings.filterwarnings("ignore", message=".*Zarr (V3|format 3) specification")
        store(dataset, partial(dataset.to_zarr, path, **options), caption)


@contextmanager
def _finished_on_failure() -> Iterator[None]:
    """If one write fails, wait for the others that Zarr has begun. They would bring a removed folder back."""
    from zarr.core.sync import sync

    async def others() -> None:
        while running := asyncio.all_tasks() - {asyncio.current_task()}:
            await asyncio.wait(running)

    try:
        yield
    except BaseException:
        sync(others())
        raise
