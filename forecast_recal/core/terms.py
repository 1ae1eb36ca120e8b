"""The inputs that the anchor may use, in blocks that are kept or shrunk together."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from forecast_recal.core import recent
from forecast_recal.core.compute import Array, floats
from forecast_recal.core.method import Cases, Setup
from forecast_recal.core.samples import mean_and_spread

# How much evidence a block needs to stay in the regression; see `core.shrinkage`.
FREE, LIKELY, DOUBTFUL = 0.0, 1.0, 2.0

_KNOTS = np.array([[-1.0], [0.0], [1.0]])  # in standard deviations
_SEASONAL_YEARS = 1.5  # In less, the season cannot be told from the weather of one year.
_WEEKLY_DAYS = 20  # Nor, in less than this, a weekday or an hour from the weather that it happened to have.


class Block(NamedTuple):
    """Columns, and the evidence that they need in the location and in the scale; None keeps them out."""

    columns: Array  # (column, case); NaN counts as the training mean
    location: float | None
    scale: float | None
    open_ended: bool = False  # whether the scale follows it above the training range


@dataclass(frozen=True)
class Ensembles:
    """The cases' members on the latent scale."""

    members: Array
    mean: Array
    spread: Array  # NaN with fewer than two members

    @classmethod
    def of(cls, cases: Cases, setup: Setup) -> "Ensembles":
        members = floats(setup.bounds.to_latent(cases.members))
        mean, spread = mean_and_spread(members)
        count = members.shape[1] - np.isnan(members).sum(axis=1)
        return cls(members, mean, spread * np.sqrt(count / np.where(count > 1, count - 1, np.nan)))

    def __getitem__(self, rows: Array) -> "Ensembles":
        return Ensembles(self.members[rows], self.mean[rows], self.spread[rows])

    def anomalies(self) -> Array:
        """Each member's departure from the mean."""
        return np.asarray(self.members - self.mean[:, None])


class Reference(NamedTuple):
    """What the terms need to know of the training cases."""

    level: float  # mean of the ensemble means
    level_spread: float
    lowest: float
    highest: float
    spread: float  # typical ensemble spread
    unit: float  # typical error
    seasonal: float  # 1 if the cases cover the seasons, else 0
    weekly: float  # likewise, for the days of the week and the hours of the day


def reference(cases: Cases, ensembles: Ensembles, target: Array) -> Reference:
    """Summarise the training cases; `target` is the observation on the latent scale."""
    error = target - ensembles.mean
    unit = max(np.abs(error - error.mean()).mean(), 1e-6 * target.std(), 1e-300)
    spread = ensembles.spread[ensembles.spread > 1e-9 * unit]
    years = cases.calendar[:, 0]
    covered = np.isfinite(years[0]) and len(np.unique(years % 1 // (1 / 12))) >= 11
    return Reference(
        ensembles.mean.mean(),
        max(ensembles.mean.std(), 1e-3 * unit),
        ensembles.mean.min(),
        ensembles.mean.max(),
        spread.mean() if spread.size else unit,
        unit,
        float(covered and np.ptp(years) >= _SEASONAL_YEARS),
        float(np.ptp(years) * 365.25 >= _WEEKLY_DAYS),
    )


def blocks(
    cases: Cases, ensembles: Ensembles, covariates: Array, ref: Reference, setup: Setup, textbook: bool
) -> list[Block]:
    """Every block, in an order and with widths that depend on `setup` and `textbook` alone."""
    level = (np.clip(ensembles.mean, ref.lowest, ref.highest) - ref.level) / ref.level_spread
    spread = ensembles.spread / ref.spread
    if textbook:
        found = [Block(level[None], FREE, None), Block(np.log(spread + 0.02)[None], None, FREE, True)]
    else:
        found = [
            Block(level[None], LIKELY, None),
            # Two floors under the spread let the data say how far to trust a very narrow ensemble.
            Block(np.log(spread + 0.3)[None], DOUBTFUL, FREE, True),
            Block(np.log(spread + 1.0)[None], None, LIKELY, True),
            _shape_block(level, ensembles.mean, ref, setup),
            *_calendar_blocks(cases.calendar, level, ref),
        ]
    owners = np.array(setup.covariates)
    for owner in np.unique(owners):
        columns = covariates[:, owners == owner].T
        found.append(Block(columns, LIKELY, DOUBTFUL))
        if len(columns) == 1 and not textbook:
            found.append(Block(np.abs(columns - _KNOTS), DOUBTFUL, DOUBTFUL))
    if setup.adaptive:
        found += _recent_blocks(cases.recent.T, ensembles.mean, ref)
    return found


def _shape_block(level: Array, mean: Array, ref: Reference, setup: Setup) -> Block:
    """Bends in the bias of an unbounded variable; for a bounded one, how near the bound is."""
    if not setup.bounds.bounded:
        return Block(np.abs(level - _KNOTS), DOUBTFUL, None)
    room = setup.bounds.slope(mean) / (setup.bounds.slope(np.array(ref.level)) + 1e-9 * ref.unit)
    return Block(np.log(room + 0.5)[None], DOUBTFUL, LIKELY)


def _calendar_blocks(calendar: Array, level: Array, ref: Reference) -> list[Block]:
    years, (weekday, issue_hour, valid_hour) = calendar[:, 0], calendar.T[1:] * ref.weekly
    annual, half_yearly = np.split(_harmonics(years) * ref.seasonal, 2)
    return [
        Block(annual, LIKELY, LIKELY),
        Block(half_yearly, DOUBTFUL, DOUBTFUL),
        Block(annual * level, DOUBTFUL, None),
        Block(weekday == np.arange(7)[:, None], DOUBTFUL, DOUBTFUL),
        Block(_harmonics(issue_hour / 24), LIKELY, DOUBTFUL),
        Block(_harmonics(valid_hour / 24), LIKELY, DOUBTFUL),
    ]


def _harmonics(cycles: Array) -> Array:
    """The cosine and sine of the first harmonic, then of the second."""
    cosine, sine = np.cos(2 * np.pi * cycles), np.sin(2 * np.pi * cycles)
    return np.array([cosine, sine, cosine**2 - sine**2, 2 * cosine * sine])


def _recent_blocks(features: Array, mean: Array, ref: Reference) -> list[Block]:
    """Each quick mean enters as its excess over the next slower one, which fades across a gap."""
    overdue = np.maximum(features[recent.AGE] - 1, 0)
    fresh = 0.5 ** (overdue / np.maximum(recent.HALF_LIVES, 2.0)[:, None])
    fresh[-1] = 1
    errors = -np.diff(features[recent.ERROR], axis=0, append=0) * fresh / ref.unit
    sizes = -np.diff(np.log(features[recent.SIZE] / ref.unit + 0.1), axis=0, append=0) * fresh
    # How far the forecast has moved from the level at which those errors were made.
    moves = (features[recent.LEVEL] - mean) * fresh / ref.level_spread
    return [
        *(Block(column[None], LIKELY, None) for column in errors),
        *(Block(column[None], None, DOUBTFUL) for column in sizes),
        *(Block(column[None], DOUBTFUL, None) for column in moves),
        Block(np.log(np.abs(moves[:1]) + 0.1), None, DOUBTFUL),
    ]
