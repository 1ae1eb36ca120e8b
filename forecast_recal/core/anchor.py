"""The anchor: a censored logistic regression that corrects the ensemble's location and scale.

Errors are modelled in units of the typical error and terms are standardised, so the penalties mean the
same for every variable, in any units.
"""

from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from forecast_recal.core import logistic, pooling, recent, shrinkage, terms
from forecast_recal.core.compute import Array, floats, run
from forecast_recal.core.distance import evenly
from forecast_recal.core.folds import blocked_folds, short_periods
from forecast_recal.core.logistic import Problem
from forecast_recal.core.method import Cases, Layout, Setup, State
from forecast_recal.core.samples import GOLDEN, mean_and_spread
from forecast_recal.core.terms import Ensembles, Reference

MOST_SCORED = 20_000  # cases that cross-validation predicts
_LEAST_PENALTY = (5.0, 10.0)  # on a standardised term of the location, and of the log scale
_TEXTBOOK_PENALTY = (0.3, 0.3)  # just enough to keep the fit defined
_MEMORY_YEARS = 3.0  # Old cases fade by e over the training period, or over this if it is longer.


class Anchor(NamedTuple):
    """The anchor's distribution for each case, on the latent scale."""

    location: Array
    scale: Array


@dataclass(frozen=True)
class AnchorFit:
    """A fitted anchor, and its cross-validation on a sample of the cases."""

    state: State
    residual: Array  # (case,): standardised out-of-fold errors
    scored: Array  # (scored,): the sample, to which the rest belongs
    by_fold: Anchor  # (fold + 1, scored): from each fold's fit, and last from the whole one
    held_out: Anchor  # from the fold that left the case out
    target: Array  # the observation on the latent scale
    censored: Array
    weight: Array
    block: Array
    train: Array  # (fold, scored)


def layout(setup: Setup, *, textbook: bool = False) -> Layout:
    """The arrays that hold a fitted anchor."""
    term = {"anchor_term": _term_count(setup, textbook)}
    axes = {
        "reference": {"reference_item": len(Reference._fields)},
        "covariate_moments": {"moment_item": 2, "covariate_column": len(setup.covariates)},
        "term_range": {"range_item": 4, **term},
        "location_coefficient": term,
        "scale_coefficient": term,
        "member_moments": {"moment_item": 2, "training_member": setup.members},
        "member_coefficient": {"training_member": setup.members},
        "unit_effect": {"effect_item": 3, "pooled_effect": sum(size + 1 for size in setup.factors)},
    }
    return {name: (sizes, np.float64) for name, sizes in axes.items()}


@cache
def _term_count(setup: Setup, textbook: bool) -> int:
    one, covariates = np.zeros((1, 1)), np.zeros((1, len(setup.covariates)))
    probe = Cases(
        one, one[0], one[0], np.zeros((1, 4)), covariates, one, np.zeros((1, recent.FEATURES)), one[0]
    )
    ref = Reference(*np.ones(len(Reference._fields)))
    return len(
        _columns(terms.blocks(probe, Ensembles(one, one[0], one[0]), covariates, ref, setup, textbook))
    )


def standard_covariates(state: State, cases: Cases) -> Array:
    """The covariates in standard deviations from their training mean."""
    centre, spread = state["covariate_moments"]
    return np.asarray((cases.covariates - centre) / spread)


def predict(
    state: State, cases: Cases, ensembles: Ensembles, setup: Setup, *, textbook: bool = False
) -> Anchor:
    """Apply a fitted anchor. Terms are clipped to their training range."""
    ref = Reference(*state["reference"])
    columns = _columns(
        terms.blocks(cases, ensembles, standard_covariates(state, cases), ref, setup, textbook)
    ).T
    centre, lowest, highest, scale_highest = state["term_range"]
    columns = np.where(np.isnan(columns), 0, columns - centre)
    shift, log_scale = pooling.look_up(state["unit_effect"], cases.units, setup.factors)
    shift += np.clip(columns, lowest, highest) @ state["location_coefficient"]
    log_scale += np.clip(columns, lowest, scale_highest) @ state["scale_coefficient"]
    location, scale = ensembles.mean + ref.unit * shift, ref.unit * _scale(log_scale)
    if (used := np.flatnonzero(state["member_coefficient"])).size:
        places = used if cases.member_places is None else cases.member_places[used]
        coefficient, (usual, spread) = state["member_coefficient"][used], state["member_moments"][:, used]
        anomalies = np.where(places < 0, np.nan, ensembles.anomalies()[:, places] - usual)
        location += np.nan_to_num(anomalies) @ coefficient
        # Where such a member is missing, what it would have told goes back into the uncertainty.
        scale = np.sqrt(scale**2 + np.isnan(anomalies) @ (coefficient * spread) ** 2 / logistic.VARIANCE)
    return Anchor(location, scale)


class _Design(NamedTuple):
    """The standardised terms that vary in training, for the location or the scale."""

    values: Array  # (case, used)
    used: Array  # their positions among all terms
    spread: Array  # (term,): of all terms
    block: Array  # (used,)
    evidence: Array  # (used,)

    def coefficients(self, theta: Array) -> Array:
        return np.bincount(self.used, theta / self.spread[self.used], len(self.spread))


def fit(
    cases: Cases, ensembles: Ensembles, setup: Setup, *, textbook: bool = False, member_terms: bool = True
) -> AnchorFit:
    """Fit the anchor by penalised likelihood, and again without each block of time."""
    target = setup.bounds.to_latent(cases.observation)
    low, high = setup.bounds.edges
    censored = (target >= high) * 1.0 - (target <= low)
    ref = terms.reference(cases, ensembles, target)
    centre, spread = _moments(cases.covariates.T)
    spread[~(spread > 1e-9 * np.abs(centre))] = np.inf
    state = {"reference": np.array(ref), "covariate_moments": np.array([centre, spread])}
    anomalies = ensembles.anomalies()
    state["member_moments"] = np.array(_moments(anomalies.T))
    state["term_range"], x, z = _designs(
        terms.blocks(cases, ensembles, standard_covariates(state, cases), ref, setup, textbook)
    )

    error = (target - ensembles.mean) / ref.unit
    weight = np.ones(len(cases)) if textbook else _recency(cases.calendar[:, 0])
    problem = Problem(x.values, z.values, error, censored, np.zeros(len(cases)), weight)
    penalty = _least_penalty(problem, _TEXTBOOK_PENALTY if textbook else _LEAST_PENALTY)
    theta = np.zeros(len(penalty))
    theta[0], theta[len(x.used)] = np.median(error), -0.3
    theta = logistic.minimise(problem, penalty, theta, 0.3)
    block, train = blocked_folds(cases.issue, cases.valid)
    problem, theta, state["unit_effect"] = pooling.backfit(problem, theta, penalty, cases, setup.factors)

    members, kept = np.empty(0, int), np.ones(len(theta), bool)
    if not textbook:
        period = short_periods(cases.issue)
        if member_terms:
            anomalies -= state["member_moments"][0]
            anomalies /= ref.unit
            anomalies[np.isnan(anomalies)] = 0
            problem, theta, members = _add_members(problem, theta, anomalies, period)
        problem, theta, penalty, kept = _shrink(problem, theta, x, z, period)
    theta = logistic.minimise(problem, penalty, theta)
    everything = np.zeros(len(kept))
    everything[kept] = theta
    location, own, scale = np.split(everything, [len(x.used), len(x.used) + len(members)])
    state["location_coefficient"], state["scale_coefficient"] = (
        x.coefficients(location),
        z.coefficients(scale),
    )
    state["member_coefficient"] = np.bincount(members, own, setup.members)

    def refit(rows: Array) -> Array:
        return logistic.minimise(problem._replace(weight=weight * rows), penalty, theta, 1.0)

    locations, scales = np.split(np.array([*run(refit, list(train)), theta]), [problem.x.shape[1]], axis=1)
    base = target - ref.unit * problem.target
    held_out = Anchor(
        base + ref.unit * np.einsum("ij,ij->i", problem.x, locations[block]),
        ref.unit * _scale(problem.log_scale + np.einsum("ij,ij->i", problem.z, scales[block])),
    )
    rows = evenly(len(cases), MOST_SCORED)
    by_fold = Anchor(
        base[rows] + ref.unit * locations @ problem.x[rows].T,
        ref.unit * _scale(problem.log_scale[rows] + scales @ problem.z[rows].T),
    )
    return AnchorFit(
        state,
        residuals(held_out, target, censored),
        rows,
        by_fold,
        Anchor(held_out.location[rows], held_out.scale[rows]),
        *(values[..., rows] for values in (target, censored, weight, block, train)),
    )


def residuals(anchor: Anchor, target: Array, censored: Array) -> Array:
    """Standardised errors. A censored one is imputed from the anchor's distribution beyond the bound."""
    standard: Array = (target - anchor.location) / anchor.scale
    rows = np.flatnonzero(censored)
    beyond = expit(-censored[rows] * standard[..., rows]) * ((rows * GOLDEN + 0.3) % 1)
    standard[..., rows] = -censored[rows] * logit(np.clip(beyond, 1e-6, 1 - 1e-6))
    return standard


def _columns(blocks: list[terms.Block]) -> Array:
    return np.vstack([np.ones((1, blocks[0].columns.shape[1])), *(block.columns for block in blocks)])


def _moments(columns: Array) -> tuple[Array, Array]:
    """The mean and standard deviation of each row's known values; zero without any."""
    mean, spread = mean_and_spread(floats(columns))
    return np.where(np.isnan(mean), 0, mean), np.where(np.isnan(mean), 0, spread)


def _designs(blocks: list[terms.Block]) -> tuple[Array, _Design, _Design]:
    """The terms' centres and ranges, and the designs of the location and the scale."""
    columns = _columns(blocks)
    centre, spread = _moments(columns)
    centre[0], spread[0] = 0, 1
    columns -= centre[:, None]
    columns[np.isnan(columns)] = 0
    owner = np.repeat(np.arange(len(blocks) + 1), [1, *(len(block.columns) for block in blocks)])
    highest = columns.max(axis=1)
    open_ended = np.array([False, *(block.open_ended for block in blocks)])[owner]
    ranges = np.array([centre, columns.min(axis=1), highest, np.where(open_ended, np.inf, highest)])

    def design(needs: list[float | None]) -> _Design:
        evidence = np.array([terms.FREE, *needs], float)[owner]
        used = np.flatnonzero((spread > 1e-6) & ~np.isnan(evidence))
        values = np.divide(columns[used].T, spread[used], order="C")
        return _Design(values, used, spread, owner[used], evidence[used])

    return ranges, design([block.location for block in blocks]), design([block.scale for block in blocks])


def _least_penalty(problem: Problem, sizes: tuple[float, float] = _LEAST_PENALTY) -> Array:
    penalty = np.repeat(sizes, [problem.x.shape[1], problem.z.shape[1]])
    penalty[[0, problem.x.shape[1]]] = 1e-6  # the intercepts
    return penalty


def _add_members(
    problem: Problem, theta: Array, anomalies: Array, period: Array
) -> tuple[Problem, Array, Array]:
    """Give a term of the location to each member that is better or worse than the rest."""
    members = shrinkage.standout_members(anomalies, problem, logistic.derivatives(problem, theta), period)
    if members.size:
        theta = np.insert(theta, problem.x.shape[1], np.zeros(len(members)))
        problem = problem._replace(x=np.ascontiguousarray(np.hstack([problem.x, anomalies[:, members]])))
        theta = logistic.minimise(problem, _least_penalty(problem), theta, 0.3)
    return problem, theta, members


def _shrink(
    problem: Problem, theta: Array, x: _Design, z: _Design, period: Array
) -> tuple[Problem, Array, Array, Array]:
    """Return the problem, coefficients and penalties of the terms that survive, and which those are."""
    split, least = problem.x.shape[1], _least_penalty(problem)
    members = split - len(x.used)
    parts = logistic.derivatives(problem, theta)
    scores = [shrinkage.period_sums(period, *pair) for pair in zip(parts[:2], problem[:2], strict=True)]
    labels = np.concatenate([x.block, x.block[-1] + 1 + np.arange(members), -1 - z.block])
    evidence = np.concatenate([x.evidence, np.full(members, terms.LIKELY), z.evidence])
    _, first, owner = np.unique(labels, return_index=True, return_inverse=True)
    curvature = logistic.hessian(problem, parts)
    penalty = shrinkage.penalties(theta, curvature, np.hstack(scores), owner, evidence[first], least)
    kept = penalty < 1e3 * np.diag(curvature)
    kept[[0, split]] = True
    theta = np.linalg.solve(curvature + np.diag(penalty), curvature @ theta)
    problem = problem._replace(x=problem.x.compress(kept[:split], 1), z=problem.z.compress(kept[split:], 1))
    return problem, theta[kept], penalty[kept], kept


def _scale(log_scale: Array) -> Array:
    return np.asarray(np.exp(np.clip(log_scale, -logistic.LOG_SCALE_LIMIT, logistic.LOG_SCALE_LIMIT)))


def _recency(years: Array) -> Array:
    """Weights that favour recent cases, since forecasting systems change. They sum to the effective size."""
    if np.isnan(years[0]):
        return np.ones(len(years))
    weight = np.exp((years - years.max()) / max(np.ptp(years), _MEMORY_YEARS))
    return np.asarray(weight * weight.sum() / (weight**2).sum())
