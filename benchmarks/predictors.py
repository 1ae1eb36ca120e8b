"""Skill with further predictors, as Markdown tables, for a folder of real forecasts.

python benchmarks/predictors.py FOLDER

Each NetCDF file holds forecast, observation, and covariates. FOLDER's baselines.csv gives each one's dataset,
test_from, lower and upper bound, and the mean CRPS of a forest, a network and the best_published method.
"""

import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr
from skill import show

import forecast_recal as fr


def assess(record, row):
    test = record.sel(time=slice(row.test_from, None))
    train = record.sel(time=record.time < test.time[0])
    known = train.observation.where(train.time + train.lead_time <= test.time[0])
    truth = test.observation.where(test.forecast.notnull().all("member"))
    bounds = tuple(None if np.isnan(bound) else bound for bound in (row.lower, row.upper))
    given = record.drop_vars(["forecast", "observation"])

    def crps(covariates, **options):
        model = fr.fit(train.forecast, known, bounds=bounds, covariates=covariates, **options)
        return fr.crps(model.predict(test.forecast, covariates=covariates, members=50), truth).mean().item()

    local, ours = fr.Anchored(shared=False), crps(given)
    scores = {
        "No covariates": crps(None),
        "Covariates, `shared=False`": crps(given, method=local),
        "Default": ours,
        "Forest": row.forest,
        "Network": row.network,
        "Best published": row.best_published,
    }
    texts = {name: "" if np.isnan(score) else f"{score:.4g}" for name, score in scores.items()}
    return texts | {"Default ÷ better peer": ours / min(row.forest, row.network)}


if __name__ == "__main__":
    warnings.simplefilter("ignore", fr.RecalWarning)  # Real records have gaps.
    folder = Path(sys.argv[1])
    results, sources = {}, {}
    for row in pd.read_csv(folder / "baselines.csv").itertuples():
        record = xr.load_dataset(folder / f"{row.dataset}.nc", decode_timedelta=True)
        results[row.dataset] = assess(record, row)
        sources[row.dataset] = {
            key.title(): record.attrs.get(key, "") for key in ("title", "source", "citation")
        }
    show("Mean CRPS", results)
    show("Sources", sources)
