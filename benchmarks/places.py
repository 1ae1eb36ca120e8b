"""Where places must learn from each other: a grid with few issue times, and stations that the fit never saw.

A record needs the coordinates latitude and longitude, or lat and lon. Stations may have an elevation, in m.
"""

import numpy as np
import xarray as xr
from records import command_line, on_each, require, split
from scipy import ndimage, stats
from scoring import LEVELS, MEMBERS, mean_crps, mean_score, truth_of
from tables import show

import forecast_recal as fr

FOLDS = 4
KM_PER_DEGREE = 111
KM_PER_METRE_OF_HEIGHT = 0.1
LOWEST_LAND = -500  # m. Anything lower is a code for a missing height.


def recalibrated(train, test, bounds):
    model = fr.fit(train.forecast, train.observation, bounds=bounds)
    return model.predict(test.forecast, members=MEMBERS)


def smoothed(field):
    """By a Gaussian of two grid steps."""
    widths = [2 if dim in ("latitude", "longitude") else 0 for dim in field.dims]
    return field.copy(data=ndimage.gaussian_filter(field.fillna(0).values, widths))


def anomaly_regression(train, test):
    """A normal forecast at each point, from a regression whose slope is smoothed over the neighbours."""
    mean = train.forecast.mean("member")
    usual_forecast, climate = mean.mean("time"), train.observation.mean("time")
    predictor, anomaly = mean - usual_forecast, train.observation - climate
    variance = anomaly.var("time")
    variance = variance.where(variance > 0)
    covariance = smoothed((predictor * anomaly).mean("time") / variance)
    slope = covariance / smoothed((predictor**2).mean("time") / variance)
    residual = anomaly - slope * predictor
    spread = residual.std("time", ddof=1) * np.sqrt(1 + 1 / train.sizes["time"])
    centre = climate + slope * (test.forecast.mean("member") - usual_forecast)
    return centre + spread * xr.DataArray(stats.norm.ppf(LEVELS), dims="member")


def on_grid(data, bounds):
    """Every fourth issue time is left out in turn. Points count by their area."""
    area = np.cos(np.deg2rad(data.latitude))
    fold_of = np.arange(data.sizes["time"]) % FOLDS
    ours = theirs = 0
    for fold in range(FOLDS):
        train, test = data.isel(time=fold_of != fold), data.isel(time=fold_of == fold)
        truth = truth_of(test).where(truth_of(train).notnull().all("time"))
        ours += mean_score(area * fr.crps(recalibrated(train, test, bounds), truth), truth).item()
        theirs += mean_score(area * fr.crps(anomaly_regression(train, test), truth), truth).item()
    return ours / theirs


def distances(data, site):
    """Between all stations, in km, as (station, station). A difference in height counts too."""
    north = KM_PER_DEGREE * data.latitude
    east = KM_PER_DEGREE * data.longitude * np.cos(np.deg2rad(data.latitude.mean()))
    axes = [north, east]
    if "elevation" in data.coords:
        height = data.elevation.where(data.elevation > LOWEST_LAND)
        axes.append(KM_PER_METRE_OF_HEIGHT * height.fillna(height.median()).fillna(0))
    squares = sum(np.subtract.outer(axis.values, axis.values) ** 2 for axis in axes)
    return xr.DataArray(np.sqrt(squares), dims=[site, "neighbour"])


def at_new_stations(data, site, bounds):
    """Every third station is left out. The peer adds the mean error of the stations near it."""
    is_new = np.arange(data.sizes[site]) % 3 == 0
    train, test = split(data, 0.7)
    train, test = train.isel({site: ~is_new}), test.isel({site: is_new})

    errors = train.observation - train.forecast.mean("member")
    as_neighbours = errors.drop_vars(list(errors.coords)).rename({site: "neighbour"})
    count = as_neighbours.count("time")
    reliability = count / (count + 5)
    distance = distances(data, site).isel(neighbour=~is_new)
    weights = (distance > 0) * reliability / (distance + 10) ** 3
    bias = as_neighbours.mean("time").weighted(weights).mean("neighbour")
    residuals = errors - bias.isel({site: ~is_new})
    offsets = residuals.quantile(LEVELS, ["time", site]).drop_vars("quantile").rename(quantile="member")
    peer = test.forecast.mean("member") + bias.isel({site: is_new}) + offsets

    truth = truth_of(test)
    return mean_crps(recalibrated(train, test, bounds), truth) / mean_crps(peer, truth)


def trial(record):
    record.require("member", times=20)
    long_names = {"lat": "latitude", "lon": "longitude"}
    data = record.data.rename({old: new for old, new in long_names.items() if old in record.data.coords})
    require({"latitude", "longitude"} <= set(data.coords), "it has no latitude and longitude")
    if {"latitude", "longitude"} <= set(data.dims):
        return {"Left out": "Every fourth issue time", "CRPS ÷ peer": on_grid(data, record.bounds)}
    require(len(record.site_dims) == 1, "it is neither a regular grid nor a list of stations")
    (site,) = record.site_dims
    require(data.sizes[site] >= 20, f"it has {data.sizes[site]} stations, and 20 are needed")
    return {"Left out": "Every third station", "CRPS ÷ peer": at_new_stations(data, site, record.bounds)}


if __name__ == "__main__":
    options = command_line(__doc__).parse_args()
    show("Places", on_each(trial, options), options.page)
