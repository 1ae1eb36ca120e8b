"""Scoring held-out forecasts as they would be issued: within the bounds, and in the variable's own units."""

import numpy as np

from forecast_recal.core import trust
from forecast_recal.core.arrays import Array
from forecast_recal.core.cases import Cases
from forecast_recal.core.numerics import scores
from forecast_recal.core.numerics.folds import TimeOrder
from forecast_recal.core.numerics.samples import even_rows, midpoint_levels
from forecast_recal.core.spec import ModelSpec

LEVELS = midpoint_levels(20)  # at which held-out forecasts are worked out
MOST_SCORED = 20_000  # cases of one group


def is_long(cases: Cases) -> bool:
    """Whether the `scored_rows` are only a sample."""
    return bool(cases.present.shape[1] > MOST_SCORED)


def scored_rows(cases: Cases) -> Array:
    """``(group, row)``: all of each group's training cases, or an even sample of a very long record."""
    return even_rows(cases.present.sum(axis=1), min(cases.present.shape[1], MOST_SCORED))


def crps(latent: Array, cases: Cases, spec: ModelSpec) -> Array:
    """``(group, case)``, for the quantiles ``latent: (group, case, level)``."""
    issued = spec.model_bounds.from_latent(latent)
    if spec.bound_margin:  # a count
        issued = np.floor(issued + 0.5)
    return scores.crps(issued, cases.observation)


def share(below: Array, rung: Array, weight: Array, cases: Cases, spec: ModelSpec) -> Array:
    """``(group,)``: how far to go from the held-out quantiles `below` to those of a `rung`."""
    losses = [crps(trust.toward(below, rung, tried), cases, spec) for tried in trust.TRIED]
    return trust.share(np.array(losses), weight, TimeOrder.of(cases.issue, cases.present))
