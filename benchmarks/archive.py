"""Fit, apply and score a simulated NetCDF archive with the commands, and watch their memory.

python benchmarks/archive.py [STATIONS [CHECKOUT]]

It has 21 leads × 4,180 issue times × 51 members as float32, which is 4.1 GB for the default 229 stations.
The temporary folder needs room for three times that. Another checkout, such as the last release, also fits
and applies its own model.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import netCDF4
import numpy as np
import psutil

STATIONS = int(sys.argv[1]) if len(sys.argv) > 1 else 229
TIMES, LEADS, MEMBERS = 4180, 21, 51


def simulate(path):
    """Write the archive one issue time after another, as a forecasting system does."""
    rng = np.random.default_rng(0)
    sizes = {"time": TIMES, "lead_time": LEADS, "station": STATIONS, "member": MEMBERS}
    with netCDF4.Dataset(path, "w") as file:
        for name, size in sizes.items():
            file.createDimension(name, size)
            file.createVariable(name, "i4", name)[:] = np.arange(size) * (6 if name == "lead_time" else 1)
        file["time"].units, file["lead_time"].units = "days since 2000-01-01", "hours"
        forecast = file.createVariable("forecast", "f4", tuple(sizes))
        observation = file.createVariable("observation", "f4", tuple(sizes)[:3])
        for day in range(TIMES):
            signal = rng.normal(10, 5, (LEADS, STATIONS))
            forecast[day] = (
                signal[..., None] + 1 + 0.5 * rng.standard_normal((*signal.shape, MEMBERS), np.float32)
            )
            observation[day] = rng.normal(signal)


def measure(folder, *arguments, checkout=None):
    environment = os.environ | ({"PYTHONPATH": str(Path(checkout).resolve())} if checkout else {})
    start, most = time.perf_counter(), 0
    process = psutil.Popen(
        [sys.executable, *arguments], cwd=folder, env=environment, stdout=subprocess.DEVNULL
    )
    while process.poll() is None:
        most = max(most, process.memory_info().rss)
        time.sleep(0.02)
    if process.returncode:
        sys.exit(f"{arguments} failed")
    return time.perf_counter() - start, most


with tempfile.TemporaryDirectory() as folder:
    simulate(archive := Path(folder, "archive.nc"))
    size = archive.stat().st_size
    print(
        f"{STATIONS} stations, {size / 1e9:.1f} GB\n\n"
        "| Step | Time | Peak memory | ÷ archive |\n|---|---|---|---|"
    )
    steps = {
        "xarray loads it (the peer)": [
            "-c",
            "import xarray; xarray.load_dataset('archive.nc', decode_times=False)",
        ],
        **{
            line.split()[0]: ["-m", "forecast_recal", *line.split()]
            for line in (
                "fit archive.nc archive.nc -o model.nc",
                "apply model.nc archive.nc -o calibrated.nc",
                "score archive.nc calibrated.nc archive.nc",
            )
        },
    }
    turns = [(name, None) for name in steps]
    turns += [(name, checkout) for checkout in sys.argv[2:] for name in ("fit", "apply")]
    for name, checkout in turns:
        seconds, memory = measure(folder, *steps[name], checkout=checkout)
        title = f"{name}, by the other checkout" if checkout else name
        print(f"| {title} | {seconds:.0f} s | {memory / 1e9:.2f} GB | {memory / size:.2f} |", flush=True)
