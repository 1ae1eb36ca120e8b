"""``bounds="auto"``: the bounds that a variable's standard name or its observations show.

The observations may pile up on one end, or never pass a zero that their errors would reach.
"""

import re
from dataclasses import replace
from math import prod

import numpy as np
import xarray as xr

from forecast_recal.core.arrays import Array
from forecast_recal.core.features.ensembles import SCALE_PER_SIZE
from forecast_recal.core.methods.of_spec import with_terms
from forecast_recal.core.numerics import bounds, masked
from forecast_recal.execution import progress
from forecast_recal.labelled import units
from forecast_recal.labelled.attributes import standard_name, stated_units
from forecast_recal.labelled.pairing import scales
from forecast_recal.recalibration.fit.training_data import SLACK_SHARE, TrainingData

_EXPECTED = 2.0  # observations below zero. If they were possible, none would come once in seven records.
_GROWTH = 3.0  # of the level and the errors, from the lowest third of the forecasts to the highest
_APART = 0.5  # of the other values' range. A pile that lies further from them is a code.

_NEVER_NEGATIVE = re.compile(
    r"(\w+_)?(precipitation|rainfall|snowfall)_(amount|flux|rate)|(\w+_)?speed(_of_gust)?|\w+_area_fraction"
    r"|relative_humidity|specific_humidity|visibility_in_air|duration_of_sunshine|surface_snow_\w+"
    r"|water_volume_transport_in_river_channel"
    r"|surface_downwelling_shortwave_flux_in_air|\w+_significant_height|(mass|mole)_(concentration|fraction)_of_\w+"
)
_SHARE_OF_WHOLE = re.compile(r"relative_humidity|\w+_area_fraction")
_WHOLE = {"%": 100.0, "percent": 100.0, "1": 1.0}  # by the units
_CODE = 4.0  # times a large value. What lies so far from zero may be no reading.


def with_found_bounds(training: TrainingData) -> TrainingData:
    """With the bounds that it shows, if they are still to be found. A temperature has none."""
    spec, sides = training.spec, (training.forecast.data, training.observed.data)
    unit = next(filter(None, map(stated_units, sides)), "")
    name = next(filter(None, map(standard_name, sides)), "")
    is_temperature = name.endswith("temperature") or (unit and units.conversion(unit, "K"))
    if not training.finds_bounds or is_temperature:
        return training

    cases = training.sample.load().transpose(..., *training.run_dims)
    forecast, observation = (cases[side].values.ravel() for side in ("forecast", "observation"))
    size = max(scales.large(np.abs(forecast)), float(masked.median(np.abs(observation))))
    is_paired = ~np.isnan(forecast) & (np.abs(observation) <= _CODE * size)
    if not is_paired.any():
        return training
    by_series = observation.reshape(-1, prod(cases.sizes[dim] for dim in training.run_dims))
    lowest, highest, is_signed = _ends(training, np.nanmin(forecast), size)

    lower = upper = None
    shows_zero = (
        test(forecast[is_paired], observation[is_paired])
        for test in (_never_passes_zero, _has_relative_errors)
    )
    if not is_signed and (_NEVER_NEGATIVE.fullmatch(name) or any(shows_zero)):
        lower = 0.0
    elif _piles_on(lowest, by_series):
        lower = float(f"{lowest:.7g}")
    whole = _WHOLE.get(unit, np.nan) if _SHARE_OF_WHOLE.fullmatch(name) else np.nan
    if highest <= whole * (1 + SLACK_SHARE):
        upper = whole
    elif _piles_on(highest, by_series):
        upper = float(f"{highest:.7g}")
    found = with_terms(replace(spec, bounds=(lower, upper), has_found_bounds=True))
    return training if (lower, upper) == (None, None) else replace(training, spec=found)


def _ends(training: TrainingData, lowest_forecast: float, size: float) -> tuple[float, float, bool]:
    """The least and the greatest of all observations, and whether some series is really negative at times.

    A sensor may read a little below zero, and a code such as −999 lies far below it.
    """
    observation, runs = xr.as_variable(training.paired["observation"]), training.run_dims
    real = observation.where(observation > min(lowest_forecast, 0) - _CODE * size)
    ends = xr.Dataset({"low": real.fillna(np.inf).min(runs), "high": real.fillna(-np.inf).max(runs)})
    low, high = (each.values for each in progress.compute(ends, "reading").values())
    return low.min(), high.max(), bool((low < -SLACK_SHARE * np.clip(high, 0, size)).any())


def _never_passes_zero(forecast: Array, observation: Array) -> bool:
    """Whether the forecasts, with their errors, expect some observations below zero. None has come.

    Both are ``(case,)``. A summer's temperatures are far from zero beside their errors, and expect none.
    """
    expected = 0.0
    for alike in np.array_split(np.argsort(forecast), max(len(forecast) // scales.ENOUGH, 1)):
        errors = observation[alike] - forecast[alike]
        bias = np.median(errors)
        scale = SCALE_PER_SIZE * np.abs(errors - bias).mean()
        if scale > 0:
            expected += np.sum(1 - np.tanh((forecast[alike] + bias) / scale / 2)) / 2
    return expected > _EXPECTED


def _has_relative_errors(forecast: Array, observation: Array) -> bool:
    """Whether the errors grow with the level, as those of a river do. A temperature's do not."""
    if len(forecast) < scales.ENOUGH:
        return False
    low, _, high = np.array_split(np.argsort(forecast), 3)
    sizes = (np.abs(observation - forecast), np.abs(observation))
    return all(each[high].mean() > _GROWTH * each[low].mean() for each in sizes)


def _piles_on(end: float, observations: Array) -> bool:
    """Whether the values of some of ``observations: (series, case)`` pile up on the `end` of them all.

    Rounding gives ties too, but those grow toward the middle.
    """
    is_known = ~np.isnan(observations)
    rows = is_known.any(axis=1)
    has_pile = (bounds.point_masses_at_ends(observations[rows], is_known[rows]) == end).any(axis=1)
    values, counts = np.unique(observations[rows][has_pile][is_known[rows][has_pile]], return_counts=True)
    if len(values) < 2:
        return False
    pile, beside = np.argsort(np.abs(values - end))[:2]
    is_near = abs(values[beside] - end) <= _APART * np.ptp(np.delete(values, pile))
    return bool(counts[pile] > counts[beside] and is_near)
