"""Putting pooled series of very different size on one scale.

Terms are shared within a group, in units of its typical error. That is right for the temperatures of many
stations, and wrong for a shop that sells seven beside one that sells 900,000. Where the series' errors differ
that much, each is centred on its own level and divided by its own typical error.

The power law is that of Taylor (1961), doi:10.1038/189732a0.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from forecast_recal.core import masked
from forecast_recal.core.compute import Array
from forecast_recal.core.features.cases import take_rows
from forecast_recal.core.state import State, stored

_UNLIKE = 10.0  # the ratio of the largest to the smallest typical error, past which series are sized
_PROPORTIONAL = 0.5  # So are series whose errors surely grow faster than this power of their level.
_NOISE = 2.0  # the variance of the log of a typical error, times its cases, with some persistence
_SURE = 2.0  # standard errors
_OWN_BIAS_CASES = 3  # With fewer, a series' bias counts as part of its error.
_LEAST_EXPONENT = 0.75  # below the smallest series: between counting noise and errors in proportion
_MOST_USUAL = 10.0  # times its series' median, that one error counts for
_LEAST_SCATTER = 0.02  # the variance of log sizes about the law, however well a few series fit it
_LEAST_VARIANCE = 0.15  # of the log levels, from which they say anything of the exponent
_SMALLEST = 1e-6  # a level that counts, as a share of the smallest series'


@dataclass(frozen=True)
class Sizes(State):
    """Each series' centre and size on the latent scale, and Taylor's power law for a series without any."""

    series_centre: Array = stored("pooled_unit")
    series_size: Array = stored("pooled_unit")  # NaN where unknown
    # The smallest series' level, its size by the law, and the exponents below and above it. NaN if not sized.
    size_law: Array = stored("size_law_item")

    def of_cases(self, series: Array, mean: Array, spread: Array) -> tuple[Array, Array]:
        """The centre and size of cases with these ensembles; 0 and 1 if series are not sized."""
        least, least_size, below, above = self.size_law.T[..., None]
        relative = np.maximum((np.abs(mean) + np.nan_to_num(spread)) / least, _SMALLEST)
        size = take_rows(self.series_size, series)
        known = (series >= 0) & ~np.isnan(size)
        centre = np.where(known, take_rows(self.series_centre, series), mean)
        size = np.where(known, size, least_size * relative ** np.where(relative < 1, below, above))
        sized = ~np.isnan(least)
        return np.where(sized, centre, 0.0), np.where(sized, size, 1.0)


def measure(level: Array, error: Array, series: Array, present: Array, count: int) -> Sizes:
    """The sizes of `count` series, from each case's latent ensemble mean and its error."""
    cases = masked.totals_by(1.0, series, present, count)

    def means(values: Array) -> Array:
        return np.asarray(masked.totals_by(values, series, present, count) / np.maximum(cases, 1))

    has_bias = cases >= _OWN_BIAS_CASES
    bias = masked.medians_by(error, series, present, count) * has_bias
    deviation = np.abs(error - take_rows(bias, series))
    usual = take_rows(masked.medians_by(deviation, series, present & (deviation > 0), count), series)
    size = means(np.minimum(deviation, _MOST_USUAL * usual)) * cases / np.maximum(cases - has_bias, 1)
    magnitude = means(np.abs(level))
    known = (size > 1e-9 * magnitude) & (magnitude > 0)
    log_size, log_level = (np.log(np.where(known, each, 1.0)) for each in (size, magnitude))
    noise = _NOISE / np.maximum(cases, 1)

    law = _PowerLaw.of(log_level, log_size, known)
    expected = law.intercept[:, None] + law.exponent[:, None] * log_level
    between = np.maximum(masked.mean((log_size - expected) ** 2 - noise, known), 0)[:, None]
    shrunk = expected + (log_size - expected) * between / (between + noise)

    largest = masked.extremes(log_size - _SURE * np.sqrt(noise), known)[:, 1]
    smallest = masked.extremes(log_size + _SURE * np.sqrt(noise), known)[:, 0]
    sized = (largest - smallest > np.log(_UNLIKE)) | (law.least_exponent > _PROPORTIONAL)
    least = masked.extremes(log_level, known)[:, 0]
    below = np.maximum(law.exponent, _LEAST_EXPONENT * (law.least_exponent > 0))
    items = np.stack(
        [np.exp(least), np.exp(law.intercept + law.exponent * least), below, law.exponent], axis=1
    )
    return Sizes(
        means(level), np.where(known, np.exp(shrunk), np.nan), np.where(sized[:, None], items, np.nan)
    )


class _PowerLaw(NamedTuple):
    """By least squares, with an exponent between that of errors of one size and that of proportional ones."""

    intercept: Array
    exponent: Array
    least_exponent: Array  # that the data allows, if the levels differ enough to tell

    @classmethod
    def of(cls, log_level: Array, log_size: Array, known: Array) -> "_PowerLaw":
        level, size = (each - masked.mean(each, known)[:, None] for each in (log_level, log_size))
        variance = masked.mean(level**2, known) + 1e-9
        slope = masked.mean(level * size, known) / variance
        scatter = masked.mean((size - slope[:, None] * level) ** 2, known) + _LEAST_SCATTER
        error = np.sqrt(scatter / variance / np.maximum(known.sum(axis=1) - 2, 0.5))
        exponent = np.clip(slope, 0, 1)
        intercept = masked.mean(log_size - exponent[:, None] * log_level, known)
        return cls(intercept, exponent, np.where(variance > _LEAST_VARIANCE, slope - _SURE * error, 0.0))
