"""Putting pooled series of very different size on one scale.

Terms are shared within a group, in units of its typical error. That is right for the temperatures of many
stations, and wrong for a shop that sells seven beside one that sells 900,000. Where the series' errors differ
that much, each is centred on its own level and divided by its own typical error.
"""

from dataclasses import dataclass

import numpy as np

from forecast_recal.core import masked
from forecast_recal.core.compute import Array
from forecast_recal.core.features.cases import take_rows
from forecast_recal.core.state import State, stored

_UNLIKE = 10.0  # the ratio of the largest to the smallest typical error, past which series are sized
_NOISE = 2.0  # the variance of the log of a typical error, times its cases, with some persistence
_SURE = 2.0  # standard errors by which a series must be large or small to count toward that ratio
_FEWEST_CASES = 3


@dataclass(frozen=True)
class Sizes(State):
    """Each series' centre and size on the latent scale, and Taylor's power law for a series without any."""

    series_centre: Array = stored("pooled_unit")
    series_size: Array = stored("pooled_unit")  # NaN where unknown
    size_law: Array = stored("size_law_item")  # size = a · max(|level|, c)ᵇ; NaN if series are not sized

    def of_cases(self, series: Array, level: Array) -> tuple[Array, Array]:
        """The centre and size of cases with the ensemble mean `level`; 0 and 1 if series are not sized."""
        factor, exponent, least = self.size_law.T[..., None]
        size = take_rows(self.series_size, series)
        known = (series >= 0) & ~np.isnan(size)
        centre = np.where(known, take_rows(self.series_centre, series), level)
        size = np.where(known, size, factor * np.maximum(np.abs(level), least) ** exponent)
        sized = ~np.isnan(factor)
        return np.where(sized, centre, 0.0), np.where(sized, size, 1.0)


def measure(level: Array, error: Array, series: Array, present: Array, count: int) -> Sizes:
    """The sizes of `count` series, from each case's latent ensemble mean and its error."""
    slot = series + count * np.arange(len(series))[:, None]

    def totals(values: Array) -> Array:
        return np.bincount(slot.ravel(), (values * present).ravel(), len(slot) * count).reshape(-1, count)

    cases = totals(np.ones(slot.shape))
    centre = totals(level) / np.maximum(cases, 1)
    bias = totals(error) / np.maximum(cases, 1)
    size = totals(np.abs(error - take_rows(bias, series))) / np.maximum(cases - 0.5, 0.5)
    magnitude = totals(np.abs(level) + np.abs(level + error)) / np.maximum(2 * cases, 1)
    known = (cases >= _FEWEST_CASES) & (size > 1e-9 * magnitude)
    log_size = np.log(np.where(known, size, 1.0))
    noise = _NOISE / np.maximum(cases, 1)

    largest = masked.extremes(log_size - _SURE * np.sqrt(noise), known)[:, 1]
    smallest = masked.extremes(log_size + _SURE * np.sqrt(noise), known)[:, 0]
    sized = largest - smallest > np.log(_UNLIKE)

    log_level = np.log(np.where(known, magnitude, 1.0))
    intercept, exponent = _power_law(log_level, log_size, known)
    expected = intercept[:, None] + exponent[:, None] * log_level
    between = np.maximum(masked.mean((log_size - expected) ** 2 - noise, known), 0)[:, None]
    shrunk = expected + (log_size - expected) * between / (between + noise)
    law = np.stack([np.exp(intercept), exponent, masked.extremes(magnitude, known)[:, 0]], axis=1)
    return Sizes(centre, np.where(known, np.exp(shrunk), np.nan), np.where(sized[:, None], law, np.nan))


def _power_law(log_level: Array, log_size: Array, known: Array) -> tuple[Array, Array]:
    """Least squares, with a slope between that of errors of one size and that of proportional ones."""
    centred = log_level - masked.mean(log_level, known)[:, None]
    slope = masked.mean(centred * log_size, known) / (masked.mean(centred**2, known) + 1e-9)
    slope = np.clip(slope, 0, 1)
    return masked.mean(log_size - slope[:, None] * log_level, known), slope
