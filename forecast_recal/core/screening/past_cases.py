"""Screening a history. Each case is judged when it becomes known, by the training and the cases before it."""

from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from forecast_recal.core.arrays import Array, floats, take_rows
from forecast_recal.core.compiled import compiled
from forecast_recal.core.numerics import masked
from forecast_recal.core.screening.far import AMOUNT, OBSERVATION_GAP, REPEATED, is_all_nines, is_outside
from forecast_recal.core.spec import ModelSpec
from forecast_recal.core.stage_arrays import StageArrays, stored

_SHORT = 20  # A series with fewer cases has no limits of its own.
_ALONE = 8.0  # times the recent changes from one error to the next
_LASTING = 3  # far errors in a row are a new level
_AGAINST_FORECAST = 3.0  # usual errors. A long run on a bound, so far from the forecast, is a new level.
_BEYOND_BOUND = 0.1  # of the record's range: an observation that is less far beyond a bound counts as on it


class Ruling(IntEnum):
    """What becomes of a past case."""

    COUNTS = 0
    FAR = 1
    STUCK = 2
    NEW_LEVEL = 3  # It counts, and the errors before it no longer do.


@dataclass(frozen=True)
class ErrorLimits(StageArrays):
    """How each series' errors behaved in training, on the latent scale. The last is a new series."""

    usual_error: Array = stored("known_series")
    usual_error_size: Array = stored("known_series")
    absurd_error: Array = stored("known_series")  # An error further than this from the usual is far.
    stuck_run: Array = stored("known_series")  # So many equal observations in a row are stuck.

    @classmethod
    def of(cls, past: "Past", stuck_run: Array, spec: ModelSpec) -> "ErrorLimits":
        """A short, still or new series gets the widest limits of its group. `stuck_run` is by group."""
        error = past.observation - past.mean
        usual, known = np.nan_to_num(masked.median(error)), ~np.isnan(error)
        size = masked.mean(np.abs(error - usual[:, None]), known)
        far = _far_error(past, usual, spec) if spec.screen else np.full_like(size, np.inf)
        has_limits = (known.sum(axis=1) >= _SHORT) & (size > 0)
        usual, size, far, has_limits = (
            each.reshape(stuck_run.shape) for each in (usual, size, far, has_limits)
        )

        def limits(own: Array, room: Array | float = 0.0) -> Array:
            widest = np.nan_to_num(masked.extremes(own + room, has_limits)[:, 1:], nan=np.inf)
            return np.hstack([np.where(has_limits, own, np.fmax(own, widest)), widest])

        return cls(
            np.pad(usual, ((0, 0), (0, 1))), limits(size), limits(far, np.abs(usual)), limits(stuck_run)
        )

    def of_trained_series(self) -> "ErrorLimits":
        """As ``(series,)``, for all groups' series in turn."""
        return ErrorLimits(*(table[:, :-1].ravel() for table in self.to_arrays().values()))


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


class Judged(NamedTuple):
    """What `judge` makes of a past, ``(series, case)``."""

    verdict: Array
    counts_from: Array  # infinite for a case that never counts
    counts_until: Array  # when its run became known to be stuck; else infinite


def beyond_bounds(observation: Array, record: Array, spec: ModelSpec) -> Array:
    """Which of ``observation: (series, case)`` cannot be, given the range ``record: (series, 2)``."""
    slack, bounds = _BEYOND_BOUND * np.diff(record, axis=1), spec.model_bounds
    is_beyond = (observation < bounds.lower - slack) | (observation > bounds.upper + slack)
    return np.asarray(is_beyond & spec.screen)


def unseen(observation: Array, record: Array) -> Array:
    """Likewise, those that are so far outside the record that they are a code if they come twice."""
    return is_outside(observation, record, REPEATED * OBSERVATION_GAP)


def tolerance(observation: Array, forecast: Array, record: Array, spec: ModelSpec) -> Array:
    """Likewise, the factor on the error from which one of them alone is left out.

    A storm or a flood may go far above a quiet record. Nothing goes so far below it, or above one that
    has both signs, unless its forecast does too. Rain may come or fail, whatever was forecast.
    """
    low, high = np.minimum(record[:, :1], forecast), np.maximum(record[:, 1:], forecast)
    width, is_amount = high - low, np.isfinite(spec.model_bounds.lower)
    reach = REPEATED * OBSERVATION_GAP * width
    is_code = (observation < low - reach / 2) | ((observation > high + reach) & (low < 0) & (not is_amount))
    is_code |= is_all_nines(observation) & ~(observation <= high + reach)
    is_too_high = observation > high + OBSERVATION_GAP * width * (AMOUNT if is_amount else 1)
    has_been_dry = is_amount & ~(record[:, :1] > spec.model_bounds.lower)
    may_be_dry_or_wet = has_been_dry & ~is_outside(forecast, record, OBSERVATION_GAP)
    may_surprise = (observation > record[:, 1:]) | may_be_dry_or_wet
    return np.select([is_code & (observation != 0), may_surprise & ~is_too_high], [REPEATED, np.inf], 1.0)


def judge(
    past: Past,
    limits: ErrorLimits,
    spec: ModelSpec,
    is_unseen: Array | bool = False,
    factor: Array | float = 1.0,
) -> Judged:
    """`limits` has one entry for each series. The last two come from `unseen` and `tolerance`."""
    known = np.where(np.isnan(past.observation + past.mean + past.known), np.inf, past.usable)
    order = np.argsort(known, axis=1, kind="stable")
    edges = spec.model_bounds.to_latent(np.array([spec.given_bounds.lower, spec.given_bounds.upper]))
    columns = [past.observation, past.mean, known, np.isin(past.observation, edges)]
    columns += [np.broadcast_to(each, known.shape) for each in (np.where(is_unseen, REPEATED, 1.0), factor)]
    in_order = np.array([take_rows(each, order) for each in columns], float)
    own_limits = floats(np.stack(list(limits.to_arrays().values()), axis=1))
    verdict, until = (take_rows(each, np.argsort(order)) for each in _judge(in_order, own_limits))
    return Judged(verdict, np.where(verdict == Ruling.FAR, np.inf, known), until)


def _far_error(past: Past, usual: Array, spec: ModelSpec) -> Array:
    """The error of an observation that would have been far in the training."""
    bounds = spec.model_bounds
    values = np.hstack([past.observation, past.mean + usual[:, None]])
    ends = bounds.from_latent(masked.extremes(values, ~np.isnan(values)))
    fence = bounds.to_latent(ends + OBSERVATION_GAP * np.diff(ends, axis=1) * [-1, 1])
    return np.asarray(np.abs(fence - masked.median(past.observation)[:, None]).max(axis=1))


@compiled
def _judge(columns: Array, limits: Array) -> tuple[Array, Array]:
    """The cases are in the order in which they became known."""
    verdict, until = np.zeros(columns.shape[1:], np.int8), np.full(columns.shape[1:], np.inf)
    for s in range(len(limits)):
        count = np.sum(columns[2, s] < np.inf)
        observation, mean, known = columns[0, s, :count], columns[1, s, :count], columns[2, s, :count]
        on_bound, usual, size = columns[3, s, :count] > 0, limits[s, 0], limits[s, 1]
        _find_far(observation, mean, on_bound, columns[4, s], columns[5, s], usual, limits[s, 2], verdict[s])

        resting = 0  # cases in a row on a bound, far from the forecast
        run, first, last = 0, 0, 0  # of equal observations, among those that count
        for case in range(count):
            if verdict[s, case] == Ruling.FAR:
                continue
            if run and observation[case] == observation[last]:
                run += 1
            else:
                run, first = 1, case
            last = case
            is_against = abs(observation[case] - mean[case] - usual) > _AGAINST_FORECAST * size
            resting = resting + 1 if on_bound[case] and is_against else 0
            if resting == np.ceil(limits[s, 3]):
                verdict[s, case] = Ruling.NEW_LEVEL
            elif run >= limits[s, 3] and not on_bound[case]:
                verdict[s, case] = Ruling.STUCK
                for earlier in range(first if until[s, first] == np.inf else case, case + 1):
                    until[s, earlier] = known[case]
    return verdict, until


@compiled
def _find_far(
    observation: Array,
    mean: Array,
    on_bound: Array,
    odd_factor: Array,
    factor: Array,
    usual: float,
    far: float,
    out: Array,
) -> None:
    """A far error is left out, unless it lasts. Zero joins `on_bound`, until a value below it counts."""
    level, streak, side, is_signed, suspect = usual, 0, 0.0, False, np.nan
    last_error, usual_change = usual, 0.0  # among those that count
    for case in range(len(observation)):
        value, error = observation[case], observation[case] - mean[case]
        on_bound[case] |= value == 0 and not is_signed
        limit = max(far, abs(level - usual) / 2)
        is_odd = min(abs(error - level), abs(error - usual)) > odd_factor[case] * limit
        is_code = is_odd and value == suspect and not on_bound[case]
        suspect = value if is_odd else suspect
        is_alone = abs(error - last_error) > max(far * factor[case], _ALONE * usual_change)
        own_factor = factor[case] if is_alone else max(factor[case], 1.0)
        if is_code:
            out[case] = Ruling.FAR
        elif abs(error - level) <= limit * min(own_factor, 1.0):
            streak = 0
        else:
            streak = streak + 1 if np.sign(error - level) == side else 1
            side = np.sign(error - level)
            start = case + 1 - streak
            forecast_jumped = start > 0 and mean[start - 1] != mean[start]
            forecast_is_code = forecast_jumped and mean[start] == mean[case]
            if streak >= _LASTING and not forecast_is_code:
                out[case], level, streak = Ruling.NEW_LEVEL, error, 0
            elif abs(error - usual) > far * own_factor:
                out[case] = Ruling.FAR
        if out[case] != Ruling.FAR:
            is_signed |= value < 0
            usual_change += (abs(error - last_error) - usual_change) / _LASTING
            last_error = error
