"""Figures that need a protocol of their own: pooling, dry days, trajectories, a published score, two modes.

python benchmarks/special_cases.py FOLDER
"""

import sys
from pathlib import Path

import numpy as np
import xarray as xr
from skill import split

import forecast_recal as fr


def load(name):
    return xr.load_dataset(Path(sys.argv[1], f"{name}.nc"), decode_timedelta=True)


def crps(forecast, observation, **options):
    return fr.crps(forecast, observation, **options).mean().item()


def show(what, result):
    print(f"| {what} | {result} |", flush=True)


def pooled():
    data = load("pnw_t2m_stations")
    test = data.forecast.isel(time=slice(38, None))
    ours = fr.fit(data.forecast.isel(time=slice(36)), data.observation, pool="station").predict(test)
    result = f"{crps(ours, data.observation):.3f}; raw {crps(test, data.observation):.3f}"
    show("pnw_t2m_stations, pooled, trained on 36 issue times and tested from the 39th: CRPS", result)

    data = load("meps_wind")
    train, test = (
        data.isel(time=slice(3), station=slice(0, None, 2)),
        data.isel(time=[3], station=slice(1, None, 2)),
    )
    ours = fr.fit(train.forecast, train.observation, bounds=(0, None), pool=("station", "lead")).predict(
        test.forecast
    )
    result = f"{crps(ours, test.observation):.3f}; raw {crps(test.forecast, test.observation):.3f}"
    show(
        "meps_wind, pooled over half the stations and three runs: CRPS of the last run at the others", result
    )


def dry_days():
    forecast, observation, test = split(load("frankfurt_rain"))
    ours = fr.fit(forecast, observation, bounds=(0, None)).predict(test.forecast)
    result = f"{(ours == 0).mean().item():.3f}; observed {(test.observation == 0).mean().item():.3f}"
    show("frankfurt_rain: probability of exactly zero", result)


def trajectories():
    for name in ("epex_price_de", "nyiso_load_lagged"):
        forecast, observation, test = split(load(name))
        ours = fr.fit(forecast, observation).predict(test.forecast)
        shuffled = ours.copy(data=np.random.default_rng(0).permuted(ours, axis=ours.get_axis_num("member")))
        scores = fr.evaluate({"a": ours, "b": shuffled, "c": test.forecast}, test.observation, over="lead")
        result = "{:.5g}; the same margins shuffled {:.5g}; raw {:.5g}".format(*scores.energy_score.values)
        show(f"{name}: energy score over all leads", result)

    forecast, observation, test = split(load("nyiso_load_lagged").isel(member=[0], lead_time=slice(24)))
    days = xr.Dataset(
        {"ours": fr.fit(forecast, observation).predict(test.forecast), "observation": test.observation}
    )
    days = days.sum("lead_time", skipna=False).dropna("time")
    low, high = days.ours.quantile([0.1, 0.9], "member")
    covered = ((low <= days.observation) & (days.observation <= high)).mean().item()
    show(
        "nyiso_load_lagged, first member alone: coverage of the 80% interval for the day's total",
        f"{covered:.1%}",
    )


def published():
    data = load("innsbruck_rain3d").isel(lead_time=0)
    data = data.isel(time=data.forecast.std("member") > 0)
    valid = data.time + data.lead_time
    train, test = (
        data.isel(time=valid < np.datetime64("2004-12")),
        data.isel(time=valid >= np.datetime64("2005")),
    )
    model = fr.fit(train.forecast, train.observation, method=fr.EMOS(calendar=False), bounds=(0, None))
    score = crps(model.predict(test.forecast, members=100) ** 0.5, test.observation**0.5)
    show("innsbruck_rain3d, textbook EMOS on the published split: CRPS of square roots", f"{score:.4f}")


def two_modes():
    ratios = {method: [] for method in ("anchored", "ckme", "emos")}
    for seed in range(0, 10, 2):
        forecast, observation, truth = fr.simulate.bimodal(seed=seed + 1)
        for method, own in ratios.items():
            ours = fr.fit(*fr.simulate.bimodal(seed=seed)[:2], method=method).predict(forecast, members=100)
            own.append(crps(ours, observation) / crps(truth, observation, fair=True))
    result = "; ".join(f"{method} {min(own):.3f} to {max(own):.3f}" for method, own in ratios.items())
    show("Simulated bimodal outcome, five seeds: CRPS ÷ the truth's", result)


print("| Case | Result |\n|---|---|")
for case in (pooled, dry_days, trajectories, published, two_modes):
    case()
