"""Skill and interval coverage of each method, as Markdown tables, for a folder of real forecasts.

python benchmarks/skill.py FOLDER

Each NetCDF file holds forecast(time, lead_time, member) and the matching observation; files with further
dimensions are passed over. The first 70% of issue times train, less the observations that verify after the
first test issue. Test cases have every member and an observation. Each method issues 100 members.

If FOLDER has a baselines.csv (dataset, lead_index, non_negative, raw, and a column of mean CRPS for each
peer), its leads are scored, its bounds used, and the best peer shown. Otherwise all leads are scored, with a
bound at zero where no observation is negative.
"""

import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

import forecast_recal as fr

STEPS = {
    "Plain CKME": {"method": "ckme"},
    "Textbook EMOS": {"method": fr.EMOS(calendar=False)},
    "Anchor": {"method": "emos"},
    "+ kernel": {"method": fr.Anchored(shared=False)},
    "+ shared = default": {},
    "Default, no kernels": {"method": fr.Anchored(kernel=False)},
    "Default, adaptive": {"adaptive": True},
}
VARIANTS = {"Default": "+ shared = default", "Adaptive": "Default, adaptive"}


def geometric_mean(values):
    return float(np.exp(np.log(values).mean()))


def split(record):
    """The training forecasts, their observations as known at the first test issue, and the test record."""
    cut = int(0.7 * record.sizes["time"])
    train, test = record.isel(time=slice(cut)), record.isel(time=slice(cut, None))
    return train.forecast, train.observation.where(train.time + train.lead_time <= test.time[0]), test


def assess(record, peers):
    """One data set's rows of the three tables."""
    past, known, test = split(record)
    scored = {"lead_time": peers.lead_index.values if len(peers) else slice(None)}
    truth = test.observation.where(test.forecast.notnull().all("member"))[scored]
    non_negative = peers.non_negative.iloc[0] if len(peers) else record.observation.min() >= 0

    def predict(options):
        is_shared = getattr(options.get("method", fr.Anchored()), "shared", False)
        leads = {} if is_shared else scored
        model = fr.fit(past[leads], known[leads], bounds=(0 if non_negative else None, None), **options)
        history = (record.forecast, record.observation) if options.get("adaptive") else None
        members = model.predict(test.forecast[leads], members=100, history=history)
        return members.sel(lead_time=truth.lead_time)

    def crps(forecast):
        return fr.crps(forecast, truth).mean("time").values

    def coverage(forecast):
        """From the PIT, so that a dry day inside a range of dry quantiles counts in part."""
        counts = fr.pit_histogram(forecast, truth, bins=40, pool="lead").values
        return counts[4:-4].sum() / counts.sum(), counts[1:-1].sum() / counts.sum()

    forecasts = {name: predict(options) for name, options in STEPS.items()}
    steps = {
        name: geometric_mean(crps(each) / crps(test.forecast[scored])) for name, each in forecasts.items()
    }
    against, covered = {}, {}
    for name, step in VARIANTS.items():
        for level, share in zip(("80%", "95%"), coverage(forecasts[step]), strict=True):
            covered[f"{name} {level}"] = f"{share:.0%}"
        if rivals := [c for c in peers.columns[4:] if "adaptive" not in c or name == "Adaptive"]:
            ratios = {rival: geometric_mean(crps(forecasts[step]) / peers[rival].values) for rival in rivals}
            against.setdefault("Best peer", max(ratios, key=ratios.get))
            against[name] = max(ratios.values())
    return steps, against, covered


def show(title, rows):
    table = pd.DataFrame.from_dict(rows, orient="index")
    if len(ratios := table.select_dtypes(float).columns):
        table.loc["**Geometric mean**"] = table[ratios].apply(geometric_mean)
        table[ratios] = table[ratios].map("{:.3f}".format)
    print(f"\n{title}\n\n| Data set | {' | '.join(table.columns)} |\n{'|---' * (table.shape[1] + 1)}|")
    for name, row in table.fillna("").iterrows():
        print(f"| {name} | {' | '.join(row)} |")


if __name__ == "__main__":
    warnings.simplefilter("ignore", fr.RecalWarning)  # Real records have gaps, and prices that surge.
    folder = Path(sys.argv[1])
    listed = (folder / "baselines.csv").exists()
    baselines = pd.read_csv(folder / "baselines.csv") if listed else pd.DataFrame({"dataset": []})
    results, sources = {}, {}
    for path in sorted(folder.glob("*.nc")):
        record, peers = (
            xr.load_dataset(path, decode_timedelta=True),
            baselines[baselines.dataset == path.stem],
        )
        sources[path.stem] = {
            key.title(): record.attrs.get(key, "") for key in ("title", "source", "citation")
        }
        if record.forecast.ndim == 3:
            results[path.stem] = assess(record, peers)
    for position, title in enumerate(("CRPS ÷ raw", "CRPS ÷ best peer", "Coverage of central intervals")):
        if rows := {name: tables[position] for name, tables in results.items() if tables[position]}:
            show(title, rows)
    show("Sources", sources)
