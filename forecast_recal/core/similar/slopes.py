"""What a departure from a series' usual forecast is worth, as its neighbours show.

A slope for all series together learns the differences between climates. One for each is mostly noise, if
the record is short. So each series takes that of the series around it, in space and along the lead.
"""

from dataclasses import dataclass, replace

import numpy as np

from forecast_recal.core.arrays import Array
from forecast_recal.core.cases import LEAD, Cases
from forecast_recal.core.numerics import masked
from forecast_recal.core.numerics.sphere import nearest, on_sphere
from forecast_recal.core.spec import ModelSpec
from forecast_recal.core.stage_arrays import StageArrays, stored

AXES = 4  # of a position

_NEIGHBOURS = 64
_LEAD_STEP = 4.0  # So the next lead is further off than any place on the unit sphere.


def positions(cases: Cases, spec: ModelSpec) -> Array:
    """``(group, series, axis)``: each series' place and lead. Sites without a place are all at the centre."""
    groups = np.arange(len(cases.series))[:, None]
    found = np.zeros((len(groups), spec.series, AXES))
    found[groups, cases.series, -1] = _LEAD_STEP * cases.place[..., LEAD]
    if spec.position_columns:
        columns = [spec.coordinate_columns[each] for each in spec.position_columns]
        degrees = np.zeros((*found.shape[:2], 2))
        degrees[groups, cases.series] = cases.covariates[..., columns]
        found[..., :-1] = np.nan_to_num(on_sphere(degrees[..., 0], degrees[..., 1]))
    return found


@dataclass(frozen=True)
class Slopes(StageArrays):
    """The sums of a regression at each position in a sample. Its arrays have one row."""

    slope_position: Array = stored("slope_place", "slope_axis")
    slope_products: Array = stored("slope_place")  # of the departures and the errors
    slope_squares: Array = stored("slope_place")  # of the departures; NaN in unused places

    @classmethod
    def of(cls, positions: Array, series: Array, departure: Array, error: Array, rows: Array) -> "Slopes":
        """From one group's cases in `rows`. Both values are over the size of the error."""
        places, place = np.unique(positions[0], axis=0, return_inverse=True)
        label = place.ravel()[series]
        sums = (masked.totals_by(departure * each, label, rows, len(places)) for each in (error, departure))
        return cls(places[None], *sums)

    def times(self, share: float) -> "Slopes":
        return replace(self, slope_products=share * self.slope_products)

    def at(self, positions: Array) -> Array:
        """The slope at each of the ``positions: (..., axis)``."""
        is_used = self.slope_squares[0] > 0
        products, squares = self.slope_products[0, is_used], self.slope_squares[0, is_used]
        if not products.any():
            return np.zeros(positions.shape[:-1])
        places, place = np.unique(positions.reshape(-1, AXES), axis=0, return_inverse=True)
        distance, number = nearest(self.slope_position[0, is_used], places, _NEIGHBOURS)
        weight = np.exp(-3 * (distance / (distance[:, -1:] + 1e-300)) ** 2)
        slope = np.sum(weight * products[number], axis=1) / np.sum(weight * squares[number], axis=1)
        return np.asarray(slope[place].reshape(positions.shape[:-1]))
