"""What the package is timed and scored against, where no library offers it."""

import numba
import numpy as np
import pandas as pd
import xarray as xr
from quantile_forest import RandomForestQuantileRegressor
from scipy import optimize, special

import forecast_recal as fr


@numba.njit(fastmath=True)
def _merge(a, b):
    i = j = 0
    total, previous = 0.0, min(a[0], b[0])
    while i < len(a) and j < len(b):
        value = min(a[i], b[j])
        total += (i - j) ** 2 * (value - previous)
        first = a[i] <= b[j]
        i, j, previous = i + first, j + (not first), value
    rest, k = (a, i) if i < len(a) else (b, j)
    for position in range(k, len(a)):
        total += (len(a) - position) ** 2 * (rest[position] - previous)
        previous = rest[position]
    return total / len(a) ** 2


@numba.njit(parallel=True)
def _merge_all(ordered):
    count = len(ordered)
    out = np.zeros((count, count))
    for half in numba.prange(
        (count + 1) // 2
    ):  # A short row and a long one, so that threads finish together.
        for row in (np.int64(half), np.int64(count - 1 - half)):
            for column in range(row):
                out[row, column] = out[column, row] = _merge(ordered[row], ordered[column])
    return out


def pairwise_merge(members):
    """Energy distances by merging each pair of sorted ensembles once, on all cores."""
    return _merge_all(np.sort(members))


def _forest(trees):
    """Each split tries half of the predictors, which is usual, and faster than the library's default."""
    return RandomForestQuantileRegressor(
        trees, min_samples_leaf=10, max_features=0.5, n_jobs=-1, random_state=0
    )


def forest(train, observed, test, levels):
    """A quantile regression forest on the ensemble's mean, spread and median, and the season."""

    def summaries(forecast):
        angle = 2 * np.pi * forecast.time.dt.dayofyear.values / 365.25
        x = forecast.values
        return np.column_stack([x.mean(1), x.std(1), np.median(x, 1), np.cos(angle), np.sin(angle)])

    model = _forest(100)
    return model.fit(summaries(train), observed.values).predict(summaries(test), list(levels))


def forest_of_predictors(train, test, levels):
    """One quantile regression forest for all leads and sites, on every variable and the season."""

    def rows(record):
        valid = (record.time + record.lead_time).dt
        angle = 2 * np.pi * valid.dayofyear / 365.25
        columns = record.assign(
            forecast=record.forecast.mean("member"), cosine=np.cos(angle), sine=np.sin(angle), hour=valid.hour
        )
        return columns.drop_vars("member", errors="ignore").to_dataframe().dropna()

    past, new = rows(train), rows(test)
    model = _forest(100)
    model.fit(past.drop(columns="observation"), past["observation"])
    return model.predict(new.drop(columns="observation"), list(levels))


def forest_members(train, test, members):
    """The test's members from one quantile regression forest, for a record that has no listed peers."""
    past, new = _forest_inputs(train), _forest_inputs(test)
    observed = train.observation.values.ravel()
    is_known = ~np.isnan(observed)
    usual = past.median().fillna(0)
    model = _forest(200)
    model.fit(past.fillna(usual)[is_known], observed[is_known])
    levels = (np.arange(members) + 0.5) / members
    values = model.predict(new.fillna(usual), list(levels)).reshape(*test.observation.shape, members)
    return xr.DataArray(values, test.observation.coords, [*test.observation.dims, "member"])


def _forest_inputs(record):
    """For each case: the spread, the season, the lead and site, and the mean of each numeric variable."""
    cases = record.observation
    angle = 2 * np.pi * (record.time + record.lead_time).dt.dayofyear / 365.25
    columns = [record.forecast.std("member"), np.cos(angle), np.sin(angle)]
    columns += [xr.DataArray(np.arange(cases.sizes[dim]), dims=dim) for dim in cases.dims if dim != "time"]
    for values in record.drop_vars("observation").values():
        if values.dtype.kind in "fiub":
            columns.append(values.mean([dim for dim in values.dims if dim not in cases.dims]))
    flat = [column.variable.set_dims(cases.sizes).values.ravel() for column in columns]
    return pd.DataFrame(np.column_stack(flat))


def dense_ckme(train, observed, test, levels):
    """CKME at the median bandwidth, with one eigendecomposition that chooses λ by leave-one-out error."""
    distance = fr.pairwise_energy_distance(train).values
    sigma = np.median(distance[np.triu_indices(len(train), 1)])
    values, vectors = np.linalg.eigh(np.exp(-distance / sigma))

    def error(ridge):
        shrink = values / (values + ridge)
        fitted = vectors @ (shrink * (observed.values @ vectors))
        return np.mean(((observed.values - fitted) / (1 - vectors**2 @ shrink)) ** 2)

    ridge = min((0.01, 0.1, 1, 10, 100), key=error)
    order = np.argsort(observed.values)
    beta = np.exp(-fr.pairwise_energy_distance(test, train).values / sigma) @ vectors / (values + ridge)
    beta = beta @ vectors[order].T
    threshold = ((np.cumsum(-np.sort(-beta), 1) - 1) / np.arange(1, len(train) + 1)).max(1, keepdims=True)
    cdf = np.cumsum(np.maximum(beta - threshold, 0), 1)
    return observed.values[order][[np.searchsorted(row, levels) for row in cdf]]


def emos_loop(forecast, observation):
    """Gaussian EMOS by minimum CRPS for each station, by SciPy's L-BFGS-B with exact gradients.

    Its inputs are centred, which saves steps.
    """

    def crps(theta, mean, log_spread, y):
        scale = np.exp(theta[2] + theta[3] * log_spread)
        z = (y - theta[0] - theta[1] * mean) / scale
        by_location = 1 - 2 * special.ndtr(z)
        by_log_scale = scale * (2 * np.exp(-z * z / 2) / np.sqrt(2 * np.pi) - 1 / np.sqrt(np.pi))
        loss = np.mean(by_log_scale - scale * z * by_location)
        gradient = [by_location.sum(), by_location @ mean, by_log_scale.sum(), by_log_scale @ log_spread]
        return loss, np.array(gradient) / len(y)

    x = forecast.transpose("station", "time", "member").values
    columns = x.mean(2), np.log(x.std(2)), observation.transpose("station", "time").values
    inputs = zip(*(each - each.mean(1, keepdims=True) for each in columns), strict=True)
    return [optimize.minimize(crps, [0, 1, 0, 1], args, method="L-BFGS-B", jac=True).x for args in inputs]
