"""Scoring held-out forecasts as they would be issued: within the bounds, and in the variable's own units."""

import numpy as np

from forecast_recal.core import trust
from forecast_recal.core.arrays import Array, Rows
from forecast_recal.core.cases import LEAD, SITE, Cases
from forecast_recal.core.numerics import scores
from forecast_recal.core.numerics.folds import TimeOrder
from forecast_recal.core.numerics.samples import GOLDEN, evenly, midpoint_levels
from forecast_recal.core.spec import ModelSpec

LEVELS = midpoint_levels(20)  # at which held-out forecasts are worked out
AMPLE_CASES = 20_000  # A sample of so many tells nearly as much as any larger one.
MOST_SAMPLED = 120_000  # of all groups together, for the steps that learn across them


def scored_rows(cases: Cases) -> Rows:
    """All of each group's training cases, or an even sample of a very long record."""
    if cases.present.shape[1] <= AMPLE_CASES:
        return slice(None)
    return np.array([evenly(max(count, AMPLE_CASES), AMPLE_CASES) for count in cases.present.sum(axis=1)])


def sample_size(spec: ModelSpec) -> int:
    """Each group gives so many cases that all together are a bounded sample."""
    return min(spec.cases, AMPLE_CASES, -(-MOST_SAMPLED // spec.group_count))


def sampled_rows(cases: Cases, spec: ModelSpec) -> Array:
    """``(group, row)``: one from each stretch. Groups take different ones, and together cover every date."""
    count = sample_size(spec)
    present, number = cases.present.sum(axis=1, keepdims=True), np.arange(count)
    place = cases.place[:, :1]
    offset = (place[..., SITE] * 3**0.5 + place[..., LEAD] * 2**0.5 + number * GOLDEN) % 1
    present = np.maximum(present, count)
    start, stop = number * present // count, (number + 1) * present // count
    return np.asarray(start + (offset * (stop - start)).astype(int))


def crps(latent: Array, observation: Array, spec: ModelSpec) -> Array:
    """``(group, case)``, for the quantiles ``latent: (group, case, level)``."""
    issued = spec.model_bounds.from_latent(latent)
    if spec.bound_margin:  # a count
        issued = np.floor(issued + 0.5)
    return scores.crps(issued, observation)


def step_weight(below: Array, step: Array, case_weight: Array, cases: Cases, spec: ModelSpec) -> Array:
    """``(group,)``: how far to go from the held-out quantiles `below` to those of a `step`."""
    tried = below, (below + step) / 2, step  # at the weights `trust.TRIED`
    losses = np.array([crps(each, cases.observation, spec) for each in tried])
    return trust.best_weight(losses, case_weight, TimeOrder.of(cases.issue, cases.present))
