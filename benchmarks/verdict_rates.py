"""How often a report's verdict says no, on simulated forecasts whose truth is known.

python benchmarks/verdict_rates.py [RUNS] [WORD]

With a word, only the rows that have it are run. It asks for the verdict alone, since pictures are slow.
"""

import sys
from functools import partial

import numpy as np
import pandas as pd
import xarray as xr
from scipy import stats
from scipy.signal import lfilter

from forecast_recal.report.findings import Findings
from forecast_recal.report.verdict import NO, Verdict
from forecast_recal.verification.common_cases import on_common_cases
from forecast_recal.verification.questions import Record
from forecast_recal.verification.scaling import unlike_sizes

RUNS = int(sys.argv[1]) if len(sys.argv) > 1 else 100
MEMBERS = 20
LEVELS = (np.arange(50) + 0.5) / 50
DECILES = np.arange(1, 10) / 10
rng = np.random.default_rng(0)


def field(times, series, memory, shared):
    """Standard normal, with this correlation from day to day, and between any two series."""
    noise = shared**0.5 * rng.normal(size=(times + 100, 1))
    noise = noise + (1 - shared) ** 0.5 * rng.normal(size=(times + 100, series))
    return lfilter([np.sqrt(1 - memory**2)], [1, -memory], noise, axis=0)[100:]


def labelled(values, last="member", **coords):
    coords["time"] = pd.date_range("2000-01-01", periods=len(values))
    return xr.DataArray(values, coords, ["time", "series", last][: values.ndim])


def sound(times=300, series=1, memory=0.0, shared=0.0, form=np.asarray, draws=False, level=2.0):
    """The new forecast is the truth's distribution. The raw one has a bias, and too little spread."""
    signal = 1.5 * field(times, series, max(memory, 0.5), shared)[..., None]
    observation = signal[..., 0] + field(times, series, memory, shared)
    raw = signal + 0.4 + 0.6 * rng.normal(size=(times, series, MEMBERS))
    new = signal + (rng.normal(size=raw.shape) if draws else stats.norm.ppf(LEVELS))
    raw, new, observation = (labelled(form(each)) for each in (raw, new, observation))
    return (
        raw,
        new.assign_attrs({} if draws else {"ensemble_sampling": "quantiles"}),
        observation,
        form(level),
    )


def rain(values):
    return np.maximum(values, 0) ** 2


def flow(values):
    return np.exp(values / 2)


def sales(times=24, series=200, shared=0.2):
    """Rare sales, as deciles. The raw forecast misjudges each series' rate."""
    rate = rng.gamma(1, 0.5, series)
    observation = stats.poisson.ppf(stats.norm.cdf(field(times, series, 0.3, shared)), rate)
    raw, new = (
        np.tile(stats.poisson.ppf(DECILES, own[:, None]), (times, 1, 1))
        for own in (rate * np.exp(rng.normal(0, 1, series)), rate)
    )
    return *(labelled(each, "quantile", quantile=DECILES) for each in (raw, new)), labelled(observation), 1


def walks(times=24, series=200):
    """Each series' highest values are then few, and far from those of other dates."""
    steps = field(times, series, 0, 0.2)
    observation = steps.cumsum(axis=0)
    last = (observation - steps)[..., None]
    raw, new = (
        labelled(last + spread * stats.norm.ppf(LEVELS)).assign_attrs(ensemble_sampling="quantiles")
        for spread in (0.4, 1)
    )
    return raw, new, labelled(observation), None


def rare_sales_against_zero(times=24, series=200):
    rate = rng.gamma(1, 0.15, series)
    observation = labelled(rng.poisson(rate, (times, series)).astype(float))
    new = labelled(np.tile(stats.poisson.ppf(LEVELS, rate[:, None]), (times, 1, 1)))
    return 0 * new, new.assign_attrs(ensemble_sampling="quantiles"), observation, 0


def small_series_worse():
    _, new, observation, _ = sound(100, 20, 0.5, 0.3)
    is_large = xr.DataArray(np.arange(20) == 0, dims="series")
    raw, new, observation = (
        each * (1 + 999 * is_large) for each in (new + 1.5 * is_large, new + 2 * ~is_large, observation)
    )
    return raw, new, observation, None


def event_worse():
    _, new, observation, _ = sound(1000, 1, 0.5)
    centre = new.mean("member")
    return new - 2 * (centre < 1), new - 3 * (centre > 1.5), observation, 2


def floods_capped(times):
    _, new, observation, _ = sound(times, 1, 0.5, form=flow)
    raw = new.where(new > 2, new / 3)  # It is right only in high water.
    return raw, new.clip(max=0.55 * observation.quantile(0.99).item()), observation, None


def rain_overstated():
    raw, new, observation, _ = sound(130, 40, 0.5, 0.3, form=rain)
    return (
        2 * raw,
        new.where(new.quantile(0.7, "member", method="lower").drop_vars("quantile") == 0, new + 0.1),
        observation,
        None,
    )


def tail_short():
    raw, new, observation, _ = sound(300, 1, 0.5, form=flow)
    return 1.5 * raw, new.clip(max=new.isel(member=44)), observation, None


def much_worse_on_few_dates(times):
    _, new, observation, _ = sound(times, 250, 0.5, 0.3)
    return new, new + 2.2, observation, None


SOUND = {
    "One series, independent errors": sound,
    "One series, persistent errors (0.8)": partial(sound, memory=0.8),
    "One series, 60 days, persistent errors (0.8)": partial(sound, 60, memory=0.8),
    "One river, persistent errors (0.9)": partial(sound, memory=0.9, form=flow),
    "30 series, persistent (0.7) and shared (0.6) errors": partial(sound, 200, 30, 0.7, 0.6),
    "30 rain gauges, 20 random members, errors (0.5, 0.5)": partial(sound, 200, 30, 0.5, 0.5, rain, True),
    "200 series, 20 dates, persistent errors (0.5)": partial(sound, 20, 200, 0.5),
    "200 series, 4 dates, errors (0.3, 0.3)": partial(sound, 4, 200, 0.3, 0.3),
    "200 series, 1 date, shared errors (0.3)": partial(sound, 1, 200, 0, 0.3),
    "200 series of rare sales, as deciles": sales,
    "200 series of rarer sales, against a forecast of zero": rare_sales_against_zero,
    "200 series that are random walks": walks,
    "One series, a named event in 1% of cases": partial(sound, memory=0.5, level=4.2),
}
FAULTY = {
    "19 small series of 20 are worse": small_series_worse,
    "The named event is missed": event_worse,
    "Floods are capped at 55%, 1,000 days": partial(floods_capped, 1000),
    "Floods are capped at 55%, 300 days": partial(floods_capped, 300),
    "The chance of rain is overstated": rain_overstated,
    "The 99% quantile is passed in 11% of cases": tail_short,
    "250 series are much worse, on 3 dates": partial(much_worse_on_few_dates, 3),
    "250 series are much worse, on 1 date": partial(much_worse_on_few_dates, 1),
}


def outcomes(make):
    raw, new, observation, threshold = make()
    found = on_common_cases({"raw": raw, "new": new}, observation)
    record = Record(found, "raw", unlike_sizes(observation, found["raw"], None))
    verdict = Verdict.of(Findings(record, threshold=threshold), "new")
    is_no = [each.word == NO for each in verdict.answers]
    return *is_no[:3], any(is_no[3:]), any(is_no), verdict.kind == "mixed", verdict.kind == "better"


for title, rows in {"Calibrated and better": SOUND, "Faulty": FAULTY}.items():
    print(f"\n| {title} | No to 1 | To 2 | To 3 | To 4 | To any | Mixed | Better |\n{'|---' * 8}|")
    for name, make in rows.items():
        if "".join(sys.argv[2:]) in name:
            rates = np.mean([outcomes(make) for _ in range(RUNS)], axis=0)
            print(f"| {name} | {' | '.join(f'{rate:.0%}' for rate in rates)} |", flush=True)
