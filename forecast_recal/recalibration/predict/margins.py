"""Step 5: the distribution of each case by itself, as quantiles or as weighted atoms."""

from functools import partial
from typing import NamedTuple

import numpy as np
import xarray as xr

from forecast_recal import limits
from forecast_recal.core.arrays import Array
from forecast_recal.core.methods.forecaster import atom_levels
from forecast_recal.core.methods.of_spec import method_of
from forecast_recal.execution.blocks import BlockFunction, Output
from forecast_recal.execution.lazy import unless_lazy
from forecast_recal.recalibration.distribution import ATOM
from forecast_recal.recalibration.predict.matching import MatchedForecast

LEVEL = "_level"


class Quantiles(NamedTuple):
    """Those of each case, in the model's units."""

    values: xr.Variable  # ascending along `LEVEL`
    is_constant: xr.Variable  # the cases that get the one value which their group has ever observed
    quality: xr.Variable


def quantiles(matched: MatchedForecast, levels: Array) -> Quantiles:
    """At each of the different `levels`."""
    ascending = np.unique(levels)
    outputs = {
        "values": Output({LEVEL: len(ascending)}, per_case=True),
        "is_constant": Output(per_case=True, dtype=np.bool_),
    }
    results = _map(matched, partial(matched.predictor(matched.forecast).quantiles, ascending), outputs)
    return Quantiles(**results)


def atoms(matched: MatchedForecast) -> tuple[xr.Variable, xr.Variable, xr.Variable]:
    """The values and the weights of each case's distribution, along `ATOM`; and its quality."""
    forecast, spec = matched.forecast, matched.model.spec
    members = forecast.data.sizes[forecast.member]
    levels, ends = atom_levels(spec.constants)
    size = len(levels) if spec.ordered else max(method_of(spec).atom_count, members)
    cases_at_once = unless_lazy(lambda data: data.size // members, forecast.data) or 0
    advice = "Pass forecast.chunk(), and the distribution is worked out piece by piece."
    limits.refuse_above(cases_at_once * size, limits.DISTRIBUTION_ATOMS, f"atoms, at {size:,} a case", advice)
    if spec.ordered:  # Atoms can be sorted across cases only if they all stand for the same levels.
        at_levels, _, quality = quantiles(matched, levels)
        values = xr.Variable([*at_levels.dims[:-1], ATOM], at_levels.data)
        return values, 0 * values + xr.Variable(ATOM, np.diff(ends, prepend=0.0)), quality
    outputs = dict.fromkeys(("values", "weights"), Output({ATOM: size}, per_case=True))
    results = _map(matched, partial(matched.predictor(forecast).atoms, size), outputs)
    return results["values"], results["weights"], results["quality"]


def _map(
    matched: MatchedForecast, function: BlockFunction, outputs: dict[str, Output]
) -> dict[str, xr.Variable]:
    outputs = outputs | {"quality": Output(per_case=True, dtype=np.int8)}
    return matched.map(function, matched.inputs, matched.arrays, outputs)
