"""A seasonal hindcast: the chances of a cold, a normal and a warm season, and their skill.

python examples/seasonal_terciles.py [FORECAST [OBSERVATION]]

The hindcast needs the dimensions time, lat, lon and member, and one lead. Without arguments the data is
simulated. Results go to the current folder.
"""

import sys

import matplotlib.pyplot as plt
import numpy as np
import xarray as xr

import forecast_recal as fr
from forecast_recal import simulate

if paths := sys.argv[1:]:
    forecast, observation = fr.open_forecast(paths[0]), fr.open_observation(paths[-1])
else:
    forecast, observation = simulate.seasonal(years=20)

# Each year is forecast by a model that has not seen it.
recalibrated = fr.cross_validate(forecast, observation, members=60)
observed = fr.pair(forecast, observation)

LEVELS = xr.DataArray([1 / 3, 2 / 3], dims="edge")


def terciles(values, dims):
    """For each year, those of the other years."""
    others = (values.drop_sel(time=year) for year in values.time.values)
    by_year = xr.concat((each.quantile(LEVELS.values, dims, skipna=False) for each in others), values.time)
    return by_year.rename(quantile="edge").drop_vars("edge")


def below(members, edges):
    return (members <= edges).mean("member")


def ranked_probability_score(chances):
    """From the chances of lying below each edge."""
    outcome = (observed <= edges).where(observed.notnull())
    return ((chances - outcome) ** 2).sum("edge", skipna=False).mean("time")


edges = terciles(observed, "time")
chances = {
    # The raw members are set against their own climate, which removes their bias.
    "raw": below(forecast, terciles(forecast, ["time", "member"])),
    "recalibrated": below(recalibrated, edges),
}
scores = xr.Dataset({name: ranked_probability_score(each) for name, each in chances.items()})
of_climate = ranked_probability_score(LEVELS)

print(f"Ranked probability skill\n{'':10}{'raw':>8}{'recalibrated':>14}")
for region, is_inside in {"tropics": abs(scores.lat) < 25, "elsewhere": abs(scores.lat) >= 25}.items():
    area = np.cos(np.radians(scores.lat)) * is_inside
    skill = 1 - scores.weighted(area).mean() / of_climate.weighted(area).mean()
    print(f"{region:10}{skill.raw.item():8.2f}{skill.recalibrated.item():14.2f}")

lower, upper = chances["recalibrated"].transpose("edge", ...)
categories = xr.Dataset({"cold": lower, "normal": upper - lower, "warm": 1 - upper}).drop_attrs()
fr.write(categories, "tercile_probabilities.nc")

figure, axes = plt.subplots(1, 2, figsize=(11, 3.5), layout="constrained", sharey=True)
for ax, (name, score) in zip(axes, scores.items(), strict=True):
    skill = (1 - score / of_climate).squeeze(drop=True).drop_attrs()
    image = skill.plot(ax=ax, vmin=-0.6, vmax=0.6, cmap="RdBu", add_colorbar=False)
    ax.set_title(name)
figure.colorbar(image, label="ranked probability skill", extend="both")
figure.savefig("tercile_skill.png")
