"""Replacing a Zarr store without loss or litter."""

import json
from pathlib import Path
from typing import Any

import xarray as xr

from forecast_recal.errors import InputError
from forecast_recal.io.arrays.conventions import WRITTEN
from forecast_recal.labelled.labels import show_labels

_ZARR_METADATA = ("zarr.json", ".zgroup", ".zattrs", ".zmetadata")


def refuse_foreign_contents(root: Path, dataset: xr.Dataset) -> None:
    """A store is replaced whole. It may hold only arrays that get new values, or that `write` put there."""
    if not root.is_dir():
        return
    replaced = {*map(str, dataset.variables), *_written_here(root)}
    foreign = [
        entry.name
        for entry in sorted(root.iterdir())
        if entry.name not in _ZARR_METADATA and not (entry.name in replaced and _is_zarr_array(entry))
    ]
    if foreign:
        raise InputError(
            f"Cannot write {root}: the store also holds {show_labels(foreign)}, which would be lost. "
            "Choose another name, or remove it first."
        )


def _zarr_metadata(node: Path) -> dict[str, Any]:
    """That of format 3; none for format 2."""
    file = node / "zarr.json"
    try:
        return dict(json.loads(file.read_bytes())) if file.is_file() else {}
    except ValueError:
        raise InputError(
            f"Cannot tell what {node} holds, as {file.name} is damaged. Remove it first."
        ) from None


def _is_zarr_array(node: Path) -> bool:
    return (node / ".zarray").is_file() or _zarr_metadata(node).get("node_type") == "array"


def _written_here(root: Path) -> list[str]:
    return str(_zarr_metadata(root).get("attributes", {}).get(WRITTEN, "")).splitlines()
