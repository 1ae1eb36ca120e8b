"""The default's fit and prediction on real records, beside quantile forests on the same cores.

python benchmarks/real_speed.py FOLDER

FOLDER holds magdeburg_t2m.nc and predictors/surfrad_solar.nc; see docs/results.md.
"""

import sys
from pathlib import Path

import peers
import xarray as xr
from harness import race
from scoring import LEVELS, MEMBERS
from speed import HEADER, show

import forecast_recal as fr


def halves(path, share):
    record = xr.load_dataset(path, decode_timedelta=True)
    cut = int(share * record.sizes["time"])
    return record.isel(time=slice(cut)), record.isel(time=slice(cut, None))


def magdeburg(folder):
    train, test = halves(folder / "magdeburg_t2m.nc", 0.7)

    def forests():
        for lead in train.lead_time:
            past, new = (each.sel(lead_time=lead).dropna("time") for each in (train, test))
            peers.forest(past.forecast, past.observation, new.forecast, LEVELS)

    times = race(
        lambda: fr.fit(train.forecast, train.observation).predict(test.forecast, members=MEMBERS),
        forests,
        rounds=2,
    )
    show("Fit and predict, magdeburg_t2m", "quantile-forest, 100 trees for each lead", *times)


def surfrad(folder):
    train, test = halves(folder / "predictors" / "surfrad_solar.nc", 0.75)
    past, new = (each.drop_vars(["forecast", "observation"]) for each in (train, test))

    def ours():
        model = fr.fit(train.forecast, train.observation, covariates=past, bounds=(0, None))
        model.predict(test.forecast, covariates=new, members=MEMBERS)

    times = race(ours, lambda: peers.forest_of_predictors(train, test, LEVELS), rounds=1)
    show("Fit and predict, surfrad_solar with its predictors", "quantile-forest, 100 trees for all", *times)


if __name__ == "__main__":
    print(HEADER)
    magdeburg(Path(sys.argv[1]))
    surfrad(Path(sys.argv[1]))
