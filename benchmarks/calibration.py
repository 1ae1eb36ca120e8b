"""Whether the default's probabilities can be taken at their word, with and without its CKME step.

The first 70% of issue times train. Each record gives up to 5 leads and 20 sites, evenly spread.
"""

import numpy as np
from records import command_line, on_each, split
from scoring import truth_of
from tables import show

import forecast_recal as fr

MOST = {"lead_time": 5, "station": 20}
FITS = ({"method": fr.Anchored(kernel=False)}, {}, {"adaptive": True})
STYLES = {"In the 80% interval": ".0%", "Beyond 1% and 99%": ".1%", "Error in the chance of zero": ".1%"}
STYLES["CRPS ÷ raw"] = ".3f"


def thinned(data):
    rows = {dim: np.linspace(0, data.sizes[dim] - 1, most) for dim, most in MOST.items() if dim in data.dims}
    return data.isel({dim: np.unique(each.round().astype(int)) for dim, each in rows.items()})


def figures(data, bounds, options):
    """In the order of the `STYLES`. A tie, such as a dry day, counts in part."""
    train, test = split(data, 0.7)
    model = fr.fit(train.forecast, train.observation, bounds=bounds, **options)
    history = (data.forecast, data.observation) if options.get("adaptive") else None
    issued, truth = model.distribution(test.forecast, history=history), truth_of(test)
    low, high = 1 - issued.exceedance(truth, inclusive=True), issued.cdf(truth)

    def below(level):
        return ((level - low) / (high - low).clip(min=1e-9)).clip(0, 1).mean().item()

    gap = (issued.cdf(0) - (truth <= 0)).where(truth.notnull()).mean(["time", "lead_time"])
    zero = abs(gap).mean().item() if (truth == 0).sum() > 0.1 * truth.count() else np.nan
    ratio = fr.crps(issued, truth).mean().item() / fr.crps(test.forecast, truth).mean().item()
    return below(0.9) - below(0.1), below(0.01) + 1 - below(0.99), zero, ratio


def trial(record):
    record.require("member", times=200)
    return np.array([figures(thinned(record.data), record.bounds, options) for options in FITS]).T


def cell(values, style):
    """Without the step, with it, and adaptive."""
    return (
        ""
        if np.isnan(values).any()
        else f"{values[0]:{style}} → **{values[1]:{style}}** ({values[2]:{style}})"
    )


if __name__ == "__main__":
    options = command_line(__doc__).parse_args()
    results = on_each(trial, options)
    coverage, tails, zero, ratio = np.stack(list(results.values()), axis=1)
    misses = np.abs(coverage - 0.8).mean(axis=0), np.abs(tails - 0.02).mean(axis=0), np.nanmean(zero, axis=0)
    rows = {
        name: {
            column: cell(values, style) for (column, style), values in zip(STYLES.items(), own, strict=True)
        }
        for name, own in results.items()
    }
    overall = [*(cell(each, ".1%") for each in misses), cell(np.exp(np.log(ratio).mean(axis=0)), ".3f")]
    rows["**Mean miss, and mean CRPS**"] = dict(zip(STYLES, overall, strict=True))
    show("Calibration", rows, options.page)
