"""The bias and the size of error to expect of a case, on the latent scale.

All groups share a formula for each. A series departs from them as far as its own errors show.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from forecast_recal.core import stages
from forecast_recal.core.arrays import Array, Rows, take_rows
from forecast_recal.core.cases import Cases
from forecast_recal.core.features.ensembles import Ensembles
from forecast_recal.core.numerics.sphere import nearest
from forecast_recal.core.spec import ModelSpec
from forecast_recal.core.stage_arrays import StageArrays, stored

POSITION_AXES = 4  # three on the sphere, and the lead

_NEIGHBOURS = 64  # positions, from which a series takes its slope

LARGEST_ERROR = 20.0  # in sizes: a larger one counts as this much

_LEAST_SIZE = 0.01  # far below the lowest level of the training, as a share of the size there


@dataclass(frozen=True)
class OwnErrors(StageArrays):
    """What is known of each series, ``(group, series)``, or of each case's series, ``(group, case)``."""

    own_cases: Array = stored("pooled_unit")
    own_bias: Array = stored("pooled_unit")  # its mean error, beyond the common bias
    own_size: Array = stored("pooled_unit")  # its mean absolute error, over the common size
    own_common_size: Array = stored("pooled_unit")  # the mean of that common size
    own_level: Array = stored("pooled_unit")  # the mean of its ensemble means
    own_slope: Array = stored("pooled_unit")  # of its bias in departures from that, beyond the common line
    own_mean_error: Array = stored("pooled_unit")  # beyond the bias that a new series would get
    earlier_cases: Array = stored("pooled_unit")  # how many changes were observed before the first forecast
    earlier_size: Array = stored("pooled_unit")  # their mean size, over the common size

    def of_cases(self, series: Array) -> "OwnErrors":
        """Nothing is known of a new series, −1, nor where the arrays are NaN."""
        tables = np.nan_to_num(np.stack(list(self.to_arrays().values()), axis=2))
        return OwnErrors(*np.moveaxis(take_rows(np.pad(tables, ((0, 0), (0, 1), (0, 0))), series), 2, 0))


class Expected(NamedTuple):
    """For each case, ``(group, case)``."""

    location: Array
    size: Array  # the mean absolute error about that, if the series' bias were known
    doubt: Array  # the variance of that bias, over that of one error

    @property
    def full_size(self) -> Array:
        """The mean absolute error, with that of the bias."""
        return np.asarray(self.size * np.sqrt(1 + self.doubt))

    def take(self, rows: Rows) -> "Expected":
        """Each group's own ``rows: (group, row)``."""
        return Expected(*(take_rows(each, rows) for each in self))


@dataclass(frozen=True)
class CommonBias(StageArrays):
    """A straight line in the ensemble mean and the sites' coordinates. Its arrays have one row."""

    bias_centre: Array = stored("bias_input")
    bias_range: Array = stored("bias_input", "range_end")  # that each input is held to, about its centre
    bias_slope: Array = stored("bias_input")
    bias_new_slope: Array = stored("bias_input")  # for a series of which no error is known
    bias_offset: Array = stored()

    def of(self, inputs: Array, is_new: Array | bool = False) -> Array:
        """For the `bias_inputs`. One that is missing counts as average."""
        centred = inputs - self.bias_centre[0]
        centred[np.isnan(centred)] = 0
        np.clip(centred, *self.bias_range[0].T, out=centred)
        slope = np.where(np.asarray(is_new)[..., None], self.bias_new_slope[0], self.bias_slope[0])
        return np.asarray(np.einsum("...k,...k->...", centred, slope) + self.bias_offset)

    def held_level(self, level: Array) -> Array:
        """The ensemble means, within the range that the line has seen."""
        return np.asarray(np.clip(level, *(self.bias_centre[0, 0] + self.bias_range[0, 0])))


def bias_inputs(cases: Cases, level: Array, spec: ModelSpec) -> Array:
    """``(group, case, input)``, for these ensemble means."""
    coordinates = cases.covariates[..., list(spec.coordinate_columns)]
    return np.concatenate([level[..., None], coordinates], axis=2)


@dataclass(frozen=True)
class CommonSize(StageArrays):
    """A constant, plus parts that grow with the level, the spread and any effect. Its arrays have one row."""

    size_coefficient: Array = stored("size_part")
    lowest_level: Array = stored()
    widest_spread: Array = stored()

    def parts(self, ensembles: Ensembles, spec: ModelSpec) -> Array:
        """``(part, group, case)``: what the coefficients multiply."""
        if spec.model_bounds.bounded:
            # The latent scale is a root already. With one more, errors in the variable's own units grow as
            # the power 3/4 of the level, which is between counting noise and errors in proportion.
            room = spec.model_bounds.slope(ensembles.mean) - np.sqrt(spec.bound_margin)
            level = np.sqrt(np.maximum(room, 0))
        else:
            level = ensembles.mean - self.lowest_level
        spread = np.minimum(np.nan_to_num(ensembles.spread), self.widest_spread)
        effect = [np.abs(ensembles.effect)] if stages.COVARIATE_EFFECTS in spec.stages else []
        return np.stack([np.ones_like(level), level, spread, *effect])

    def of(self, parts: Array) -> Array:
        """``(group, case)``, from the `parts`."""
        constant, of_level, *others = parts * self.size_coefficient.T[..., None]
        return np.asarray(np.maximum(constant + of_level, _LEAST_SIZE * constant) + sum(others))


@dataclass(frozen=True)
class Credibility(StageArrays):
    """What a series' own errors are worth beside the common formulas. Its arrays have one row.

    The weights are those of Bühlmann (1967), doi:10.1017/S0515036100008989.
    """

    bias_cases: Array = stored()  # The common bias counts for so many own errors,
    bias_new_cases: Array = stored()  # or so many for a series that has none,
    size_cases: Array = stored()  # and the common size for so many.
    earlier_worth: Array = stored()  # One earlier change counts for so many,
    earlier_factor: Array = stored()  # and this turns its size into that of an error.

    def bias(self, own: OwnErrors) -> Array:
        """What to add to the common bias."""
        return np.asarray(own.own_bias * own.own_cases / (own.own_cases + self.bias_cases))

    def doubt(self, own: OwnErrors) -> Array:
        """See `Expected.doubt`."""
        return 1 / np.where(own.own_cases > 0, own.own_cases + self.bias_cases, self.bias_new_cases)

    def size(self, own: OwnErrors, common: Array) -> Array:
        """The `common` size times the series' factor: a weighted mean of one, and of its two measures.

        A series whose small forecasts missed by many times their size need not miss so when they are large.
        So what a factor adds stops growing beyond the series' usual size.
        """
        earlier_cases = self.earlier_worth * own.earlier_cases
        earlier_size = np.minimum(self.earlier_factor * own.earlier_size, LARGEST_ERROR)
        total = self.size_cases + own.own_cases * own.own_size + earlier_cases * earlier_size
        factor = total / (self.size_cases + own.own_cases + earlier_cases)
        most = common + np.maximum(factor - 1, 0) * own.own_common_size
        return np.asarray(np.minimum(factor * common, most))


@dataclass(frozen=True)
class Slopes(StageArrays):
    """What a departure from a series' usual forecast is worth, as its neighbours show.

    A slope for all series together learns the differences between climates. One for each is mostly noise, if
    the record is short. So each series takes that of the series around it, in space and along the lead. The
    arrays have one row, with the sums of a regression at each position in a sample.
    """

    slope_position: Array = stored("slope_place", "slope_axis")
    slope_products: Array = stored("slope_place")  # of the departures and the errors
    slope_squares: Array = stored("slope_place")  # of the departures; NaN in unused places

    def at(self, positions: Array) -> Array:
        """The slope at each of the ``positions: (..., axis)``."""
        is_used = self.slope_squares[0] > 0
        products, squares = self.slope_products[0, is_used], self.slope_squares[0, is_used]
        if not products.any():
            return np.zeros(positions.shape[:-1])
        places, place = np.unique(positions.reshape(-1, POSITION_AXES), axis=0, return_inverse=True)
        distance, number = nearest(self.slope_position[0, is_used], places, _NEIGHBOURS)
        weight = np.exp(-3 * (distance / (distance[:, -1:] + 1e-300)) ** 2)
        slope = np.sum(weight * products[number], axis=1) / np.sum(weight * squares[number], axis=1)
        return np.asarray(slope[place].reshape(positions.shape[:-1]))


@dataclass(frozen=True)
class Formulas(StageArrays):
    """All that turns a forecast, and its series' own errors, into what to expect."""

    bias: CommonBias
    size: CommonSize
    credibility: Credibility
    slopes: Slopes

    def expect(
        self, own: OwnErrors, cases: Cases, ensembles: Ensembles, level: Array, spec: ModelSpec
    ) -> Expected:
        """`own` is by series. The bias is that of a forecast at this `level`."""
        own, credibility = own.of_cases(cases.series), self.credibility
        common_bias = self.bias.of(bias_inputs(cases, level, spec), is_new=own.own_cases == 0)
        borrowed, explained = np.moveaxis(cases.borrowed_bias, 2, 0)
        by_slope = own.own_slope * (self.bias.held_level(level) - own.own_level)
        bias = common_bias + credibility.bias(own) + by_slope + borrowed
        size = credibility.size(own, self.size.of(self.size.parts(ensembles, spec)))
        return Expected(ensembles.mean + bias, size, credibility.doubt(own) * (1 - explained))
