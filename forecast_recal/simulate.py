"""Simulated ensembles, for the demo, the examples and the tests."""

import numpy as np
import pandas as pd
import xarray as xr


def _persistent(noise: np.ndarray, memory: float, axis: int) -> np.ndarray:
    """Turn white noise into an AR(1) series along an axis, in place."""
    series = np.moveaxis(noise, axis, 0)
    for step in range(1, len(series)):
        series[step] += memory * series[step - 1]
    return noise


def temperature(
    *, times: int = 900, leads: int = 5, stations: int = 4, members: int = 20, seed: int = 0
) -> tuple[xr.DataArray, xr.DataArray]:
    """A daily temperature ensemble that is biased and too narrow.

    Args:
        times: The number of daily issue times.
        leads: The number of leads, which are 1, 2, … days.
        stations: The number of stations.
        members: The number of members.
        seed: Sets the random numbers.

    Returns:
        The forecast ``(time, lead_time, station, member)`` and the observations ``(time, station)`` by valid
        time. Both are in °C.
    """
    rng = np.random.default_rng(seed)
    days = np.arange(times + leads)
    season = np.cos(2 * np.pi * days / 365.25)[:, None]
    weather = _persistent(rng.normal(0, 2.2, (len(days), stations)), 0.75, 0)
    truth = 10 - 8 * season + rng.normal(0, 2, stations) + weather

    def trajectories(*shape: int) -> np.ndarray:
        noise = _persistent(rng.normal(size=(times, leads, *shape)), 0.7, 1)
        return np.asarray(noise * (0.8 + 0.1 * np.arange(leads)).reshape(-1, *[1] * len(shape)))

    valid = np.arange(times)[:, None] + np.arange(1, leads + 1)
    difficulty = np.exp(rng.normal(0, 0.3, (times, 1, stations)))
    bias = rng.normal(0.8, 0.5, stations) + 0.7 * season[valid]
    centre = truth[valid] + bias + difficulty * trajectories(stations)
    values = centre[..., None] + 0.45 * difficulty[..., None] * trajectories(stations, members)

    dates = pd.date_range("2020-01-01", periods=len(days))
    sites = {"station": [f"S{number:02d}" for number in range(1, stations + 1)]}
    coords = {"time": dates[:times], "lead_time": pd.to_timedelta(np.arange(1, leads + 1), "D"), **sites}
    attrs = {"long_name": "simulated 2 m temperature", "units": "degC"}
    return (
        xr.DataArray(values, {**coords, "member": np.arange(members)}, name="t2m", attrs=attrs),
        xr.DataArray(truth, {"time": dates, **sites}, name="t2m", attrs=attrs),
    )


def rain(*, times: int = 1500, members: int = 20, seed: int = 0) -> tuple[xr.DataArray, xr.DataArray]:
    """A day-ahead rain ensemble that drizzles too often and is too sure.

    Args:
        times: The number of daily issue times.
        members: The number of members.
        seed: Sets the random numbers.

    Returns:
        The forecast ``(time, member)`` and the observations ``(time,)`` by valid time. Both are in mm.
    """
    rng = np.random.default_rng(seed)
    signal = _persistent(rng.normal(0, 1.2, times), 0.4, 0)
    truth = np.maximum(signal + 0.8 * rng.logistic(0, 0.55, times), 0) ** 2
    values = np.maximum(signal[:, None] + 0.4 + 0.35 * rng.normal(size=(times, members)), 0) ** 2
    dates, day = pd.date_range("2020-01-01", periods=times), pd.Timedelta(days=1)
    attrs = {"long_name": "simulated daily rain", "units": "mm"}
    forecast = xr.DataArray(values, {"time": dates, "member": np.arange(members)}, name="rain", attrs=attrs)
    observation = xr.DataArray(truth.round(1), {"time": dates + day}, name="rain", attrs=attrs)
    return forecast.assign_coords(lead_time=day), observation


def rain_grid(*, times: int = 200, stations: int = 12, seed: int = 0) -> tuple[xr.DataArray, xr.DataArray]:
    """A centre's grid of rain, and gauges within it.

    The forecast drizzles too often and is too sure, and each gauge catches a share of its own.

    Args:
        times: The number of daily issue times.
        stations: The number of gauges.
        seed: Sets the random numbers.

    Returns:
        The forecast ``(time, member, step, latitude, longitude)`` in metres since the start of the run, and
        the gauges ``(time, station)`` in millimetres per six hours.
    """
    rng, leads, members = np.random.default_rng(seed), 4, 10
    north, east = np.arange(54.0, 47, -1), np.arange(-2.0, 7)
    places = {
        "latitude": rng.uniform(48, 54, stations).round(2),
        "longitude": rng.uniform(-2, 6, stations).round(2),
    }
    waves = _persistent(rng.normal(0, 0.7, (times * leads, 3)), 0.6, 0)

    def weather(latitude: np.ndarray, longitude: np.ndarray) -> np.ndarray:
        patterns = np.broadcast_arrays(1.0, np.sin(latitude / 2), np.cos(longitude / 2))
        return np.tensordot(waves, patterns, 1)

    signal = weather(north[:, None], east).reshape(times, 1, leads, len(north), len(east))
    amounts = np.maximum(signal + 0.4 + rng.normal(0, 0.3, (times, members, leads, 1, 1)), 0) ** 2
    totals = np.pad(amounts.cumsum(axis=2) / 1000, [(0, 0), (0, 0), (1, 0), (0, 0), (0, 0)])
    noise = rng.normal(0, 0.6, (times * leads, stations))
    caught = rng.uniform(0.7, 1.5, stations) * np.maximum(weather(*places.values()) + noise, 0) ** 2

    grid = {
        "time": pd.date_range("2024-01-01", periods=times),
        "member": np.arange(members),
        "step": pd.to_timedelta(6 * np.arange(leads + 1), "h"),
        "latitude": north,
        "longitude": east,
    }
    gauges = {
        "time": pd.date_range("2024-01-01T06", periods=times * leads, freq="6h"),
        "station": [f"G{number:02d}" for number in range(1, stations + 1)],
    }
    attrs = {"long_name": "simulated rain"}
    forecast = xr.DataArray(totals.astype(np.float32), grid, name="tp", attrs=attrs | {"units": "m"})
    observation = xr.DataArray(caught.round(1), gauges, name="rain", attrs=attrs | {"units": "mm"})
    return forecast, observation.assign_coords({name: ("station", own) for name, own in places.items()})


def seasonal(*, years: int = 28, members: int = 15, seed: int = 0) -> tuple[xr.DataArray, xr.DataArray]:
    """A global hindcast of a season's temperature, with skill in the tropics and none near the poles.

    Each point has a bias of its own.

    Args:
        years: The number of yearly issue times.
        members: The number of members.
        seed: Sets the random numbers.

    Returns:
        The forecast ``(time, lat, lon, member)`` and the observations ``(time, lat, lon)`` by valid time.
        Both are in °C.
    """
    rng, north, east = np.random.default_rng(seed), np.arange(-70.0, 71, 10), np.arange(0.0, 360, 15)
    shape = len(north), len(east)

    def fields(*leading: int) -> np.ndarray:
        noise = _persistent(_persistent(rng.normal(size=(*leading, *shape)), 0.5, -1), 0.5, -2)
        return np.asarray(noise / noise.std())

    climate = 30 * np.cos(np.radians(north))[:, None] - 5 + 2 * fields()
    signal, skill = fields(years), np.exp(-((north[:, None] / 30) ** 2))
    truth = climate + skill * signal + 0.6 * fields(years)
    values = climate + 2 * fields() + signal + 0.4 * fields(members, years)

    dates, lead = pd.date_range("1991-11-01", periods=years, freq="YS-NOV"), pd.Timedelta(days=75)
    grid, attrs = {"lat": north, "lon": east}, {"long_name": "simulated winter temperature", "units": "degC"}
    coords = {"time": dates, **grid, "member": np.arange(members)}
    forecast = xr.DataArray(np.moveaxis(values, 0, -1), coords, name="t2m", attrs=attrs)
    observation = xr.DataArray(truth, {"time": dates + lead, **grid}, name="t2m", attrs=attrs)
    return forecast.assign_coords(lead_time=lead), observation


def demand(*, times: int = 700, seed: int = 0) -> tuple[xr.DataArray, xr.DataArray, xr.Dataset]:
    """A point forecast of tomorrow's 24 hourly loads, issued at noon.

    The forecast underrates heating and knows nothing of holidays, and its errors last all day.

    Args:
        times: The number of daily issue times.
        seed: Sets the random numbers.

    Returns:
        The forecast ``(time, lead_time, member)`` with one member, the observed loads, and the covariates
        ``temperature`` and ``holiday``. Loads and covariates are by valid time. Loads are in MW.
    """
    rng = np.random.default_rng(seed)
    days, hours = np.arange(times)[:, None], np.arange(24)
    warmth = 10 - 9 * np.cos(2 * np.pi * days / 365.25) + _persistent(rng.normal(0, 2.5, (times, 1)), 0.7, 0)
    warmth = warmth - 3 * np.cos(2 * np.pi * (hours - 3) / 24)
    holiday, heating = rng.random((times, 1)) < 0.04, np.maximum(14 - warmth, 0)
    expected = 5000 - 900 * np.cos(2 * np.pi * (hours - 2) / 24) - 500 * (days % 7 > 4) + 50 * heating
    noise = rng.normal(0, 70, (times, 1)) + _persistent(rng.normal(0, 25, (times, 24)), 0.8, 1)
    load = expected + 15 * heating - 450 * holiday + noise

    valid = pd.date_range("2024-01-01", periods=24 * times, freq="h")
    issue = valid[::24] - pd.Timedelta(hours=12)
    coords = {"time": issue, "lead_time": pd.to_timedelta(hours + 12, "h"), "member": [0]}
    attrs = {"long_name": "simulated electricity demand", "units": "MW"}
    covariates = {"temperature": ("time", warmth.ravel()), "holiday": ("time", holiday.repeat(24))}
    return (
        xr.DataArray(expected[..., None], coords, name="load", attrs=attrs),
        xr.DataArray(load.ravel(), {"time": valid}, name="load", attrs=attrs),
        xr.Dataset(covariates, {"time": valid}),
    )


def bimodal(cases: int = 2000, *, seed: int = 0) -> tuple[xr.DataArray, xr.DataArray, xr.DataArray]:
    """A narrow forecast of an outcome that splits in two.

    With x uniform on (−2, 2) and g = 1.5 max(x, 0), the outcome is x ± g + 0.25 ε, and the forecast is 30
    draws from N(x, 0.01 (0.0625 + g²)).

    Args:
        cases: The number of daily issue times.
        seed: Sets the random numbers. It also moves the dates, so that samples of one size do not overlap.

    Returns:
        The forecast ``(time, member)``, the observations ``(time,)``, and a perfect forecast whose 400
        members are drawn as the outcome is.
    """
    rng = np.random.default_rng(seed)
    x = rng.uniform(-2, 2, (cases, 1))
    gap = 1.5 * np.maximum(x, 0)
    members = x + 0.1 * np.sqrt(0.0625 + gap**2) * rng.normal(size=(cases, 30))
    outcomes = x + gap * rng.choice([-1, 1], (cases, 401)) + 0.25 * rng.normal(size=(cases, 401))
    time = {"time": pd.date_range("2000-01-01", periods=cases) + pd.Timedelta(days=seed * cases)}
    return (
        xr.DataArray(members, time, ["time", "member"], name="outcome"),
        xr.DataArray(outcomes[:, 0], time, name="outcome"),
        xr.DataArray(outcomes[:, 1:], time, ["time", "member"], name="outcome"),
    )
