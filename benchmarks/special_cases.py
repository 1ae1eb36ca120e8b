"""Two cases whose answer is known: a published score, and a simulated outcome with two modes.

The published score is for one record, innsbruck_rain3d.nc. Without that file, its row is skipped.
"""

import sys

import numpy as np
from records import command_line, files, read
from tables import show

import forecast_recal as fr

PUBLISHED_RECORD = "innsbruck_rain3d"


def crps(forecast, observation, **options):
    return fr.crps(forecast, observation, **options).mean().item()


def published_split(record):
    """That of Jordan, Krüger and Lerch (2019), which leaves out the cases without spread."""
    data = record.data.isel(lead_time=0)
    data = data.isel(time=data.forecast.std("member") > 0)
    valid = data.time + data.lead_time
    train = data.isel(time=valid < np.datetime64("2004-12"))
    test = data.isel(time=valid >= np.datetime64("2005"))
    model = fr.fit(train.forecast, train.observation, method=fr.EMOS(calendar=False), bounds=(0, None))
    members = model.predict(test.forecast, members=100)
    return f"{crps(members**0.5, test.observation**0.5):.4f}"


def two_modes(method):
    ratios = []
    for seed in range(0, 10, 2):
        past, observed, _ = fr.simulate.bimodal(seed=seed)
        forecast, observation, truth = fr.simulate.bimodal(seed=seed + 1)
        members = fr.fit(past, observed, method=method).predict(forecast, members=100)
        ratios.append(crps(members, observation) / crps(truth, observation, fair=True))
    return f"{min(ratios):.3f} to {max(ratios):.3f}"


if __name__ == "__main__":
    options = command_line(__doc__).parse_args()
    results = {}
    if path := files(options.paths).get(PUBLISHED_RECORD):
        case = f"{PUBLISHED_RECORD}, textbook EMOS: CRPS of square roots"
        results[case] = published_split(read(path, options))
    else:
        print(f"Skipped the published score: there is no {PUBLISHED_RECORD}.nc", file=sys.stderr)
    for name, method in {"default": "anchored", "kernels alone": "ckme", "regression": "emos"}.items():
        results[f"Two modes, {name}: CRPS ÷ the true distribution's"] = two_modes(method)
    show(
        "Special cases",
        {case: {"Result": each} for case, each in results.items()},
        options.page,
        first="Case",
    )
