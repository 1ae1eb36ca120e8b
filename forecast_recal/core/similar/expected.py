"""JOINED

What a departure from a series' usual forecast is worth, as its neighbours show.

A slope for all series together learns the differences between climates. One for each is mostly noise, if
the record is short. So each series takes that of the series around it, in space and along the lead.

The bias and the size of error to expect of a case, on the latent scale.

All groups share a formula for each. A series departs from them as far as its own errors show.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from forecast_recal.core import stages
from forecast_recal.core.arrays import Array, take_rows
from forecast_recal.core.cases import LEAD, Cases
from forecast_recal.core.features.ensembles import Ensembles
from forecast_recal.core.numerics import masked
from forecast_recal.core.numerics.sphere import nearest, on_sphere
from forecast_recal.core.spec import ModelSpec
from forecast_recal.core.stage_arrays import StageArrays, stored

AXES = 4  # of a position

_NEIGHBOURS = 64
_LEAD_STEP = 4.0  # So the next lead is further off than any place on the unit sphere.


def slope_positions(cases: Cases, spec: ModelSpec) -> Array:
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
    own_slope: Array = stored(
        "pooled_unit"
    )  # what the bias gains with each departure from that, beyond the line
    own_mean_error: Array = stored("pooled_unit")  # beyond the bias that a new series would get
    earlier_cases: Array = stored("pooled_unit")  # how many changes were observed before the first forecast
    earlier_size: Array = stored("pooled_unit")  # their mean size, over the common size

    def slope_part(self, level: Array) -> Array:
        """What each case's departure adds to the bias. The arrays must be by case."""
        return np.asarray(self.own_slope * (level - self.own_level))

    def of_cases(self, series: Array) -> "OwnErrors":
        """Nothing is known of a new series, −1, nor where the arrays are NaN."""
        tables = self.to_arrays().values()
        return OwnErrors(*(np.nan_to_num(take_rows(table, series)) * (series >= 0) for table in tables))


class Expected(NamedTuple):
    """For each case, ``(group, case)``."""

    location: Array
    size: Array  # the mean absolute error about that, if the series' bias were known
    doubt: Array  # the variance of that bias, over that of one error

    @property
    def full_size(self) -> Array:
        """The mean absolute error, with that of the bias."""
        return np.asarray(self.size * np.sqrt(1 + self.doubt))

    def take(self, rows: Array) -> "Expected":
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
        centred = np.clip(np.nan_to_num(inputs - self.bias_centre[0]), *self.bias_range[0].T)
        slope = np.where(np.asarray(is_new)[..., None], self.bias_new_slope[0], self.bias_slope[0])
        change = np.einsum("...k,...k->...", centred, slope)
        return np.asarray(change + self.bias_offset)

    def held_level(self, ensembles: Ensembles) -> Array:
        """The ensemble means, within the range that the line has seen."""
        return np.asarray(np.clip(ensembles.mean, *(self.bias_centre[0, 0] + self.bias_range[0, 0])))


def bias_inputs(cases: Cases, ensembles: Ensembles, spec: ModelSpec) -> Array:
    """``(group, case, input)``."""
    coordinates = cases.covariates[..., list(spec.coordinate_columns)]
    return np.concatenate([ensembles.mean[..., None], coordinates], axis=2)


@dataclass(frozen=True)
class CommonSize(StageArrays):
    """A constant, plus parts that grow with the level, the spread and any effect. Its arrays have one row."""

    size_coefficient: Array = stored("size_part")
    lowest_level: Array = stored()
    widest_spread: Array = stored()

    def parts(self, ensembles: Ensembles, spec: ModelSpec) -> Array:
        """``(group, case, part)``: what the coefficients multiply."""
        if spec.model_bounds.bounded:
            # The latent scale is a root already. With one more, errors in the variable's own units grow as
            # the power 3/4 of the level, which is between counting noise and errors in proportion.
            room = spec.model_bounds.slope(ensembles.mean) - np.sqrt(spec.bound_margin)
            level = np.sqrt(np.maximum(room, 0))
        else:
            level = ensembles.mean - self.lowest_level
        spread = np.minimum(np.nan_to_num(ensembles.spread), self.widest_spread)
        effect = [np.abs(ensembles.effect)] if stages.COVARIATE_EFFECTS in spec.stages else []
        return np.stack([np.ones_like(level), level, spread, *effect], axis=2)

    def of(self, ensembles: Ensembles, spec: ModelSpec) -> Array:
        """``(group, case)``."""
        parts = self.parts(ensembles, spec) * self.size_coefficient
        constant, of_level, *others = np.moveaxis(parts, 2, 0)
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
        return np.asarray(
            1 / np.where(own.own_cases > 0, own.own_cases + self.bias_cases, self.bias_new_cases)
        )

    def size(self, own: OwnErrors, common: Array) -> Array:
        """The `common` size times the series' factor.

        A series whose small forecasts missed by many times their size need not miss so when they are large.
        So what a factor adds stops growing beyond the series' usual size.
        """
        factor = self._size_factor(own)
        return np.asarray(
            np.minimum(factor * common, common + np.maximum(factor - 1, 0) * own.own_common_size)
        )

    def _size_factor(self, own: OwnErrors) -> Array:
        """What to multiply the common size by: a weighted mean of one, and the series' two measures."""
        earlier_cases = self.earlier_worth * own.earlier_cases
        earlier_size = np.minimum(self.earlier_factor * own.earlier_size, LARGEST_ERROR)
        total = self.size_cases + own.own_cases * own.own_size + earlier_cases * earlier_size
        return np.asarray(total / (self.size_cases + own.own_cases + earlier_cases))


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
        held = replace(ensembles, mean=level)
        common_bias = self.bias.of(bias_inputs(cases, held, spec), is_new=own.own_cases == 0)
        borrowed, explained = np.moveaxis(cases.borrowed_bias, 2, 0)
        bias = common_bias + credibility.bias(own) + own.slope_part(self.bias.held_level(held)) + borrowed
        size = credibility.size(own, self.size.of(ensembles, spec))
        return Expected(ensembles.mean + bias, size, credibility.doubt(own) * (1 - explained))
