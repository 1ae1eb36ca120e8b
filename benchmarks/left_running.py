"""The default in the troubles that an unattended job meets: little data, bad data, and new conditions.

Up to three leads of each record are used, as in skill.py.
"""

import sys
from functools import partial

import numpy as np
import xarray as xr
from records import command_line, on_each, require
from scipy.signal import lfilter
from scoring import MEMBERS, geometric_mean, mean_crps, truth_of
from tables import show

import forecast_recal as fr


class Scorer:
    """Fits and scores parts of one record, and counts the fits that give a wild forecast."""

    def __init__(self, data, bounds):
        self.bounds, self.wild = bounds, 0
        lowest = np.fmin(data.forecast.min(["time", "member"]), data.observation.min("time"))
        highest = np.fmax(data.forecast.max(["time", "member"]), data.observation.max("time"))
        width = highest - lowest
        self.floor, self.ceiling = lowest - width, highest + width

    def crps(self, train, test, covariates=None):
        model = fr.fit(train.forecast, train.observation, bounds=self.bounds, covariates=covariates)
        members = model.predict(test.forecast, members=MEMBERS, covariates=covariates)
        self.wild += bool(((members < self.floor) | (members > self.ceiling)).any())
        return mean_crps(members, truth_of(test))


def raw_crps(test):
    return mean_crps(test.forecast, truth_of(test))


def windows(data, size, count, ahead):
    """Evenly spaced trainings of `size` issue times, each with a test of `ahead` after it has verified."""
    last_start = max(data.sizes["time"] - size - ahead, 0)
    found = []
    for start in np.unique(np.linspace(0, last_start, count, dtype=int)):
        train, later = data.isel(time=slice(start, start + size)), data.isel(time=slice(start + size, None))
        all_known = train.time.values[-1] + data.lead_time.values.max()
        test = later.sel(time=slice(all_known, None)).head(time=ahead)
        if truth_of(train).count("time").median() >= 30 and truth_of(test).count() >= 10:
            found.append((train, test))
    require(found, f"it has no {size} issue times with enough observations and a test after them")
    return found


def short_training(data, scorer, count):
    for size in (32, 60, 150):
        parts = windows(data, size, count, ahead=60)
        ours = sum(scorer.crps(train, test) for train, test in parts)
        yield ours / sum(raw_crps(test) for _, test in parts)


def with_spike(train, size, rng):
    """One observation of each lead and site, at a random time, is `size` too high."""
    truth = truth_of(train)
    lots = truth.copy(data=rng.random(truth.shape)).where(truth.notnull())
    is_drawn = lots == lots.max("time")
    return train.assign(observation=train.observation.where(~is_drawn, train.observation + size))


def wrong_observation(data, scorer, count):
    rng, spike = np.random.default_rng(0), 100 * data.observation.std("time")
    for size in (60, 250):
        parts = windows(data, size, count, ahead=100)
        spoilt = sum(scorer.crps(with_spike(train, spike, rng), test) for train, test in parts)
        yield spoilt / sum(scorer.crps(train, test) for train, test in parts)


def weak_covariates(data):
    """Six from earlier runs, and six of persistent noise."""
    rng, covariates = np.random.default_rng(0), xr.Dataset()
    mean, spread = data.forecast.mean("member"), data.forecast.std("member")
    for lag in (2, 3, 5, 8):
        covariates[f"change_{lag}"] = mean.shift(time=lag) - mean
    for lag in (5, 8):
        covariates[f"spread_{lag}"] = spread.shift(time=lag)
    for number in range(6):
        noise = lfilter([1], [1, -0.9], rng.normal(size=mean.shape), axis=0)
        covariates[f"noise_{number}"] = mean.copy(data=noise)
    return covariates


def useless_covariates(data, scorer, count):
    covariates, times = weak_covariates(data), data.sizes["time"]
    for parts in (windows(data, 100, count, ahead=100), windows(data, int(0.7 * times), 1, ahead=times)):
        with_them = sum(scorer.crps(train, test, covariates) for train, test in parts)
        yield with_them / sum(scorer.crps(train, test) for train, test in parts)


def new_conditions(data, scorer, _):
    late = data.isel(time=slice(data.sizes["time"] // 2, None))
    early = data.sel(time=slice(late.time.values[0] - data.lead_time.values.max()))
    mean = data.forecast.mean("member")
    is_usual = mean <= mean.quantile(0.75, "time").drop_vars("quantile")
    is_high = mean > mean.quantile(0.9, "time").drop_vars("quantile")
    usual = early.assign(observation=early.observation.where(is_usual))
    high = late.assign(observation=late.observation.where(is_high))
    for train, test in ((early, late), (late, early), (usual, high)):
        if truth_of(test).count():  # The highest forecasts may all be early.
            yield scorer.crps(train, test) / raw_crps(test)


# Each trouble gives ratios of mean CRPS, over that of what it is set against.
TROUBLES = {
    "Only 32, 60 or 150 issue times to train on": (short_training, "Raw"),
    "One training observation wrong by 100 standard deviations": (wrong_observation, "The clean fit"),
    "Twelve covariates that say little or nothing": (useless_covariates, "The fit without them"),
    "A test unlike the training": (new_conditions, "Raw"),
}


def trial(record, count):
    """For each trouble, its ratios and its number of wild fits."""
    record.require("member", times=300)
    data = record.data.isel(lead_time=record.scored_leads)
    results = {}
    for name, (trouble, _) in TROUBLES.items():
        scorer = Scorer(data, record.bounds)
        ratios = list(trouble(data, scorer, count))
        results[name] = ratios, scorer.wild
        print(f"  {name}:", *(f"{ratio:.3f}" for ratio in ratios), file=sys.stderr)
    return results


def summary(name, results):
    ratios = np.concatenate([own[name][0] for own in results])
    wild = sum(own[name][1] for own in results)
    return {
        "Against": TROUBLES[name][1],
        "Mean": geometric_mean(ratios),
        "Worst": ratios.max(),
        "Wild": str(wild),
    }


if __name__ == "__main__":
    parser = command_line(__doc__)
    parser.add_argument("--windows", type=int, default=6, help="training periods of each length (default: 6)")
    options = parser.parse_args()
    results = on_each(partial(trial, count=options.windows), options).values()
    show("Left running", {name: summary(name, results) for name in TROUBLES}, options.page, first="Trouble")
