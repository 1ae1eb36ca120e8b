"""Wind direction: calibrate the u and v components, then turn each member into a direction.

python examples/wind_direction.py

A direction lies on a circle, so `fit` refuses it. Its components lie on a line. The wind here is simulated:
it blows from about north, and the raw forecast is turned by 20° and too sure of itself.
"""

import numpy as np
import pandas as pd
import xarray as xr

import forecast_recal as fr


def components(wind: xr.DataArray) -> xr.Dataset:
    """From complex numbers, u + iv. A speed s from the direction d has u = −s sin d and v = −s cos d."""
    return xr.Dataset(
        {
            "u": wind.real.assign_attrs(standard_name="eastward_wind", units="m s-1"),
            "v": wind.imag.assign_attrs(standard_name="northward_wind", units="m s-1"),
        }
    )


def direction(wind: xr.Dataset) -> xr.DataArray:
    """Where the wind comes from, clockwise from north. The standard name makes its CRPS circular."""
    degrees = np.degrees(np.arctan2(-wind.u, -wind.v)) % 360
    degrees.attrs = {"standard_name": "wind_from_direction", "units": "degree"}
    return degrees.rename("direction")


def noise(*shape: int) -> np.ndarray:
    return rng.normal(size=shape) + 1j * rng.normal(size=shape)


rng = np.random.default_rng(0)
time = {"time": pd.date_range("2020-01-01", periods=1500)}
expected = xr.DataArray(-4j + 3 * noise(1500), time)
members = expected * np.exp(1j * np.radians(20)) + xr.DataArray(
    0.6 * noise(1500, 20), time, ["time", "member"]
)
forecast, observation = components(members), components(expected + 1.5 * noise(1500))

# Each component is fitted by itself. Its members keep the raw ones' order, so they still pair up as vectors.
model = fr.fit(forecast.isel(time=slice(1000)), observation)
raw = forecast.isel(time=slice(1000, None))
calibrated = model.predict(raw)

for name, wind in {"raw": raw, "recalibrated": calibrated}.items():
    score = fr.crps(direction(wind), direction(observation)).mean().item()
    print(f"Simulated wind, {name}: circular CRPS {score:.1f} degrees")
