"""The inputs that the anchor may use, in blocks that are kept or shrunk together."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from forecast_recal.core import recent
from forecast_recal.core.compute import Array, floats
from forecast_recal.core.method import Cases, Setup
from forecast_recal.core.samples import mean_and_spread

X: dict = {}

# How much evidence a block needs to stay in the regression; see `core.shrinkage`.
FREE, LIKELY, DOUBTFUL = 0.0, 1.0, 2.0

_KNOTS = np.array([[-1.0], [0.0], [1.0]])  # in standard deviations


class Block(NamedTuple):
    """Columns, and the evidence that they need in the location and in the scale; None keeps them out."""

    columns: Array  # (column, case); NaN counts as the training mean
    location: float | None
    scale: float | None
    textbook: bool = False  # whether textbook EMOS has it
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


class Reference(NamedTuple):
    """What the terms need to know of the training cases."""

    level: float  # mean of the ensemble means
    level_spread: float
    lowest: float
    highest: float
    spread: float  # typical ensemble spread
    unit: float  # typical error
    seasonal: float  # 1 if the cases cover the seasons, else 0
    count: float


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
        float(covered and np.ptp(years) >= X.get("years", 1.5)),
        len(years),
    )


def blocks(
    cases: Cases, ensembles: Ensembles, covariates: Array, ref: Reference, setup: Setup
) -> list[Block]:
    """Every block, in an order and with widths that depend on `setup` alone."""
    DOUBTFUL = X.get("doubt", 2.0)
    LIKELY = X.get("likely", 1.0)
    bounded = setup.bounds.bounded
    level = (np.clip(ensembles.mean, ref.lowest, ref.highest) - ref.level) / ref.level_spread
    spread = ensembles.spread / ref.spread
    years, weekday, issue_hour, valid_hour = cases.calendar.T
    annual = _harmonic(years) * ref.seasonal
    found = [
        Block(
            level[None], X.get("level", LIKELY), LIKELY if bounded and X.get("lin") else X.get("level_scale"), textbook=True
        ),
        Block(
            np.log(spread + X.get("floor", 0.3))[None],
            X.get("spread_loc", DOUBTFUL),
            FREE,
            textbook=True,
            open_ended=X.get("open", True),
        ),
        Block(np.log(spread + 1.0)[None], None, X.get("soft", LIKELY), open_ended=X.get("open", True)),
        Block(
            np.abs(level - _KNOTS),
            X.get("hinge", DOUBTFUL) if not bounded else X.get("hingeb"),
            None if bounded else None,
        ),
        Block(annual, LIKELY, LIKELY),
        Block(_harmonic(2 * years) * ref.seasonal, DOUBTFUL, DOUBTFUL),
        Block(_harmonic(3 * years) * ref.seasonal, X.get("third"), X.get("third")),
        Block(annual * level, X.get("inter", DOUBTFUL), None),
        Block(weekday == np.arange(7)[:, None], DOUBTFUL, DOUBTFUL),
        Block(np.vstack([_harmonic(issue_hour / 24), _harmonic(issue_hour / 12)]), LIKELY, DOUBTFUL),
        Block(np.vstack([_harmonic(valid_hour / 24), _harmonic(valid_hour / 12)]), LIKELY, DOUBTFUL),
    ]
    if bounded:
        count = (~np.isnan(ensembles.members)).sum(axis=1)
        on_edges = [(ensembles.members == edge).sum(axis=1) / count for edge in setup.bounds.edges]
        found.append(Block(np.array(on_edges), X.get("edge"), None))
        room = setup.bounds.slope(ensembles.mean) / (setup.bounds.slope(np.array(ref.level)) + 1e-9 * ref.unit)
        found.append(Block(np.log(room + X.get("r0", 0.5))[None], X.get("roomloc", 2), X.get("room", LIKELY)))
    owners = np.array(setup.covariates)
    for owner in np.unique(owners):
        columns = covariates[:, owners == owner].T
        found.append(Block(columns, LIKELY, DOUBTFUL, textbook=True))
        if len(columns) == 1:
            found.append(Block(np.abs(columns - _KNOTS), DOUBTFUL, DOUBTFUL))
    if setup.adaptive:
        found += _recent_blocks(cases.recent.T, ensembles.mean, ref)
    return found


def _harmonic(cycles: Array) -> Array:
    return np.array([np.cos(2 * np.pi * cycles), np.sin(2 * np.pi * cycles)])


def _recent_blocks(features: Array, mean: Array, ref: Reference) -> list[Block]:
    """Each quick mean enters as its excess over the next slower one, which fades across a gap."""
    overdue = np.maximum(features[recent.AGE] - 1, 0)
    fresh = 0.5 ** (overdue / np.maximum(recent.HALF_LIVES, 2.0)[:, None])
    fresh[-1] = 1
    fresh *= ref.count >= X.get('need', 0) * np.array(recent.HALF_LIVES)[:, None]
    errors, levels = (-np.diff(features[part], axis=0, append=0) for part in (recent.ERROR, recent.LEVEL))
    levels[-1] -= mean
    sizes = -np.diff(np.log(features[recent.SIZE] / ref.unit + X.get("sfloor", 0.1)), axis=0, append=0)
    found = [Block(column[None], X.get("rerr", LIKELY), None, True) for column in errors * fresh / ref.unit]
    found += [
        Block(column[None], None, X.get("rsize", 2), True, X.get("opens", False))
        for column in sizes * fresh
    ]
    gaps = (features[recent.LEVEL] - mean) * fresh / ref.level_spread
    found += [Block(column[None], X.get("rlevel", DOUBTFUL), None) for column in gaps]
    if X.get("jump", 1):
        found += [Block(np.log(np.abs(gaps[:1]) + 0.1), None, DOUBTFUL)]
    return found
