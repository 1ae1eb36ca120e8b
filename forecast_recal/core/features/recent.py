"""Summaries of the errors that were known when a forecast was issued."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from forecast_recal.core.compute import Array, compiled, floats
from forecast_recal.core.features.cases import Setup, take_rows
from forecast_recal.core.state import State, stored

COUNTED, ABSURD, STUCK, FOLLOWED = 0, 1, 2, 3  # What became of a past case. The last counts, but is odd.
AGE = -1  # the last feature
_FAR_FROM_BOUND = 3.0  # usual errors
_LASTING = 3  # absurd errors in a row are a new level


class Recent(NamedTuple):
    """The features that `recent_errors` gives, as ``(group, half-life, case)``, on the latent scale."""

    error: Array  # mean error
    level: Array  # mean ensemble mean of the same cases
    size: Array  # mean absolute error, about the slowest mean error
    age: Array  # (group, 1, case): issue intervals since the latest error became known

    @classmethod
    def of(cls, features: Array) -> "Recent":
        """Name the parts of ``features: (group, case, feature)``."""
        columns = features.transpose(0, 2, 1)
        error, level, size = np.split(columns[:, :-1], 3, axis=1)
        return cls(error, level, size, columns[:, -1:])


def feature_count(setup: Setup) -> int:
    """How many numbers `recent_errors` gives for a case."""
    return 3 * len(setup.constants.half_lives) + 1


@dataclass(frozen=True)
class Habits(State):
    """How each series' errors behaved in training, on the latent scale. The last is a new series."""

    usual_error: Array = stored("known_series")
    usual_error_size: Array = stored("known_series")
    absurd_error: Array = stored("known_series")  # An error further than this from the usual is left out.
    stuck_run: Array = stored("known_series")  # So many equal observations in a row are a stuck sensor.


class Past(NamedTuple):
    """Past cases, as ``(series, case)``, on the latent scale."""

    mean: Array  # of the ensemble
    observation: Array
    issue: Array
    known: Array  # when the observation became known

    @property
    def usable(self) -> Array:
        """When each can be used: it is never known to its own issue, even at a lead of zero."""
        return np.asarray(np.maximum(self.known, np.nextafter(self.issue, np.inf)))


class Digest(NamedTuple):
    """What `recent_errors` makes of a past."""

    features: Array  # (series, time, feature): NaN before any error is known
    fate: Array  # (series, case): what became of each past case when it became known
    revoked: Array  # (series, case): from when it was known to be part of a stuck run; infinite if never


def recent_errors(past: Past, habits: Habits, issue: Array, step: float, setup: Setup) -> Digest:
    """Exponentially weighted means of the errors that were known at each of ``issue: (series, time)``.

    `habits` has one entry for each series, and `step` is the usual time between issues.
    """
    error = past.observation - past.mean
    surprise = error - habits.usual_error[:, None]
    known = np.where(np.isnan(error + past.known), np.inf, past.usable)
    order = np.argsort(known, axis=1, kind="stable")
    is_resting = _is_on_bound(past.observation, setup)

    # What lasts is real, unless it is one value again and again, away from any bound.
    side = np.sign(surprise) * (np.abs(surprise) > habits.absurd_error[:, None])
    length = _run_lengths(side, order)
    is_one_value = _run_lengths(past.observation, order) >= length
    is_new_level = (side != 0) & (length >= _LASTING) & (is_resting | ~is_one_value)
    absurd = (side != 0) & ~is_new_level & ~np.isnan(error)
    is_against_forecast = is_resting & (np.abs(surprise) > _FAR_FROM_BOUND * habits.usual_error_size[:, None])
    is_long_rest = is_against_forecast & (
        _run_lengths(is_against_forecast, order) >= habits.stuck_run[:, None]
    )

    known[absurd] = np.inf
    order = np.argsort(known, axis=1, kind="stable")
    could_stick = np.where(is_resting, np.nan, past.observation)
    columns = np.stack([known, error, past.mean, could_stick])
    limits = np.stack([habits.usual_error, habits.usual_error_size, habits.stuck_run], axis=1)
    constants = setup.constants
    decays = 0.5 ** (1 / np.array(constants.half_lives))
    features, revoked = _smooth(columns, order, floats(limits), floats(issue), decays, constants.error_limit)
    features[..., AGE] = (issue - features[..., AGE]) / step
    is_stuck = np.isfinite(revoked) & (revoked <= known)
    fate = np.select([absurd, is_stuck, is_new_level | is_long_rest], [ABSURD, STUCK, FOLLOWED], COUNTED)
    return Digest(features, fate, revoked)


def _is_on_bound(observation: Array, setup: Setup) -> Array:
    """Zero is a bound too, for a series that has never been below it."""
    bounds, margin = setup.bounds, setup.bound_margin
    is_declared = np.isin(
        observation, bounds.to_latent(np.array([bounds.lower + margin, bounds.upper - margin]))
    )
    if bounds.bounded:
        return is_declared
    below = np.fmin.reduce(observation, axis=1, keepdims=True, initial=0.0) < 0
    return np.asarray((observation == 0) & ~below)


def _run_lengths(values: Array, order: Array) -> Array:
    """``(series, case)``: how many equal values in a row end with each case, in this `order`."""
    ordered, position = take_rows(values, order), np.arange(values.shape[1])
    is_start = np.ones(values.shape, bool)
    is_start[:, 1:] = ordered[:, 1:] != ordered[:, :-1]
    start = np.maximum.accumulate(position * is_start, axis=1)
    lengths = np.empty(values.shape, int)
    np.put_along_axis(lengths, order, position - start + 1, axis=1)
    return lengths


@compiled
def _smooth(
    columns: Array, order: Array, limits: Array, issue: Array, decays: Array, error_limit: float
) -> tuple[Array, Array]:
    """Row r of `table` holds the means after r errors, and the time at which the last became known."""
    known, errors, levels, observed = columns[0], columns[1], columns[2], columns[3]
    series, cases = order.shape
    count = len(decays)
    width = 3 * count + 1
    out, revoked = np.empty((series, issue.shape[1], width)), np.full((series, cases), np.inf)
    table, mass = np.zeros((cases + 1, width)), np.zeros((cases + 1, count))
    source = np.zeros(cases + 1, np.int64)  # the row that stands for each: an earlier one, once stuck
    for s in range(series):
        usual, usual_size, longest = limits[s, 0], limits[s, 1], limits[s, 2]
        run_start = 0
        for r in range(cases):
            case = order[s, r]
            if known[s, case] == np.inf:
                break
            if r == 0 or observed[s, case] != observed[s, order[s, r - 1]]:
                run_start = r
            if r + 1 - run_start >= longest:
                source[r + 1] = source[run_start]
                first = run_start if r - run_start < longest else r
                revoked[s, order[s, first : r + 1]] = known[s, case]
                continue
            last, source[r + 1] = source[r], r + 1
            slow = table[last, count - 1]
            centre = slow if last else usual
            reach = error_limit * max(table[last, 3 * count - 1], usual_size)
            error = min(max(errors[s, case], centre - reach), centre + reach)
            for k in range(count):
                mass[r + 1, k] = decays[k] * mass[last, k] + 1
                for part in range(3):
                    value = error if part == 0 else levels[s, case] if part == 1 else abs(error - slow)
                    before = table[last, part * count + k]
                    table[r + 1, part * count + k] = before + (value - before) / mass[r + 1, k]
            table[r + 1, width - 1] = known[s, case]
        for t in range(issue.shape[1]):
            low, high = 0, cases  # Bisect for the number of errors that were known.
            while low < high:
                middle = (low + high) // 2
                if known[s, order[s, middle]] <= issue[s, t]:
                    low = middle + 1
                else:
                    high = middle
            for j in range(width):
                out[s, t, j] = table[source[low], j] if source[low] else np.nan
    return out, revoked
