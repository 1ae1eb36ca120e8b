"""The peak memory of `fit(store=)`, for ten times the groups, on a simulated grid that is read from disk.

python benchmarks/store.py [LATITUDES]
"""

import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import xarray as xr
from harness import ensemble

import forecast_recal as fr

LONGITUDES, RUNS, MEMBERS = 400, 200, 11


def write_grid(folder, latitudes):
    """A row at a time, each with weather of its own."""
    for row in range(latitudes):
        forecast, observation = ensemble(RUNS, MEMBERS, LONGITUDES, seed=row, dtype=np.float32)
        part = xr.Dataset({"forecast": forecast, "observation": observation}).rename(station="lon")
        part = part.assign_coords(lon=part.lon * 0.25).expand_dims(lat=[row * 0.25], axis=1)
        part.to_zarr(folder / "grid.zarr", consolidated=False, append_dim="lat" if row else None)


def fit(folder, store):
    """In a process of its own, so that the peak is this fit's."""
    grid, start = xr.open_zarr(folder / "grid.zarr", consolidated=False), time.perf_counter()
    grid = grid.chunk(time=-1, lon=-1, member=-1, lat=1)
    fr.fit(grid.forecast, grid.observation, store=folder / "model.zarr" if store == "store" else None)
    print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3, time.perf_counter() - start)


if __name__ == "__main__" and len(sys.argv) == 3:
    fit(Path(sys.argv[1]), sys.argv[2])
elif __name__ == "__main__":
    fewer, peaks = int(sys.argv[1]) if sys.argv[1:] else 8, {}
    print("| Groups | Model | Peak memory | Over that of the fewer groups | Time |\n|---|---|---|---|---|")
    for latitudes in (fewer, 10 * fewer):
        with tempfile.TemporaryDirectory() as name:
            write_grid(Path(name), latitudes)
            for store in ("store", "memory"):
                printed = subprocess.check_output([sys.executable, __file__, name, store], text=True)
                peak, seconds = map(float, printed.split())
                ratio = peak / peaks.setdefault(store, peak)
                cells = (
                    f"{latitudes * LONGITUDES:,}",
                    f"In {store}",
                    f"{peak:,.0f} MB",
                    f"{ratio:.2f}",
                    f"{seconds:.0f} s",
                )
                print("|", " | ".join(cells), "|", flush=True)
