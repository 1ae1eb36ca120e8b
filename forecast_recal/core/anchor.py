"""The anchor: a censored logistic regression that corrects the ensemble's location and scale."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit, ndtri

from forecast_recal.core import logistic, recent, shrinkage, terms
from forecast_recal.core.compute import Array, run
from forecast_recal.core.folds import blocked_folds, time_blocks
from forecast_recal.core.logistic import Problem
from forecast_recal.core.method import Cases, Layout, Setup, State
from forecast_recal.core.terms import Ensembles, Reference, X

_LOGISTIC_VARIANCE = np.pi**2 / 3
_SCALE_INFORMATION = (3 + np.pi**2) / 9  # Fisher information on the log scale, per case
_MOST_MEMBER_TERMS = 8


class Anchor(NamedTuple):
    """The anchor's distribution for each case, on the latent scale."""

    location: Array
    scale: Array


class AnchorFit(NamedTuple):
    state: State
    held_out: Anchor  # each case from the fold that left it out
    by_fold: Anchor
    rows: Array
    target: Array  # the observation on the latent scale
    censored: Array
    weight: Array
    block: Array
    train: Array


def layout(setup: Setup) -> Layout:
    """The arrays that hold a fitted anchor."""
    zeros = np.zeros((1, 1))
    probe = Cases(
        zeros, zeros[0], zeros[0], np.zeros((1, 4)), np.zeros((1, len(setup.covariates))), zeros,
        np.zeros((1, recent.FEATURES)), zeros[0],
    )  # fmt: skip
    found = terms.blocks(probe, Ensembles.of(probe, setup), probe.covariates, Reference(*np.ones(len(Reference._fields))), setup)
    term = {"anchor_term": 1 + sum(len(block.columns) for block in found)}
    axes = {
        "reference": {"reference_item": len(Reference._fields)},
        "covariate_moments": {"moment": 2, "covariate_column": len(setup.covariates)},
        "term_range": {"range_item": 4, **term},
        "location_coefficient": term,
        "scale_coefficient": term,
        "member_coefficient": {"training_member": setup.members},
        "unit_effect": {"effect_item": 3, "pooled_effect": sum(size + 1 for size in setup.factors)},
    }
    return {name: (sizes, np.float64) for name, sizes in axes.items()}


def standard_covariates(state: State, cases: Cases) -> Array:
    """The covariates in standard deviations from their training mean."""
    centre, spread = state["covariate_moments"]
    return np.asarray((cases.covariates - centre) / spread)


def _columns(blocks: list[terms.Block]) -> Array:
    return np.vstack([np.ones((1, blocks[0].columns.shape[1])), *(block.columns for block in blocks)])


def _moments(columns: Array) -> tuple[Array, Array]:
    known = ~np.isnan(columns)
    count = np.maximum(known.sum(axis=1), 1)
    mean = np.where(known, columns, 0).sum(axis=1) / count
    return mean, np.sqrt((np.where(known, columns - mean[:, None], 0) ** 2).sum(axis=1) / count)


def _anomalies(ensembles: Ensembles) -> Array:
    anomalies = ensembles.members - ensembles.mean[:, None]
    anomalies[np.isnan(anomalies)] = 0
    return anomalies


def predict(state: State, cases: Cases, ensembles: Ensembles, setup: Setup) -> Anchor:
    """Apply a fitted anchor."""
    ref = Reference(*state["reference"])
    columns = _columns(terms.blocks(cases, ensembles, standard_covariates(state, cases), ref, setup)).T
    centre, lowest, highest, scale_highest = state["term_range"]
    columns = np.where(np.isnan(columns), 0, columns - centre)
    shift = np.clip(columns, lowest, highest) @ state["location_coefficient"]
    log_scale = np.clip(columns, lowest, scale_highest) @ state["scale_coefficient"]
    log_scale = np.minimum(log_scale, state.get('cap', np.inf))
    starts = np.cumsum([0, *(size + 1 for size in setup.factors)])
    slots = np.where(cases.units < 0, starts[1:] - 1, starts[:-1] + cases.units)
    own_shift, own_log_scale, variance = state["unit_effect"][:, slots].sum(axis=2)
    location = ensembles.mean + ref.unit * (shift + own_shift)
    if cases.same_members and state["member_coefficient"].any():
        location += _anomalies(ensembles) @ state["member_coefficient"]
    return Anchor(location, ref.unit * _scale(log_scale + own_log_scale + np.log1p(variance) / 2))


def _scale(log_scale: Array) -> Array:
    return np.asarray(np.exp(np.clip(log_scale, -logistic.LOG_SCALE_LIMIT, logistic.LOG_SCALE_LIMIT)))


def fit(cases: Cases, ensembles: Ensembles, setup: Setup, *, textbook: bool = False) -> AnchorFit:
    """Fit the anchor by penalised likelihood, and again without each block of time."""
    target = setup.bounds.to_latent(cases.observation)
    low, high = setup.bounds.edges
    censored = (target >= high) * 1.0 - (target <= low)
    ref = terms.reference(cases, ensembles, target)
    centre, spread = _moments(cases.covariates.T)
    varies = spread > 1e-9 * np.abs(centre)
    state = {
        "reference": np.array(ref),
        "covariate_moments": np.array([centre, np.where(varies, spread, np.inf)]),
    }

    blocks = terms.blocks(cases, ensembles, standard_covariates(state, cases), ref, setup)
    columns = _columns(blocks)
    centre, spread = _moments(columns)
    centre[0], spread[0] = 0, 1
    columns -= centre[:, None]
    columns[np.isnan(columns)] = 0
    owner = np.repeat(np.arange(len(blocks) + 1), [1, *(len(block.columns) for block in blocks)])
    needs = np.array(
        [(X.get("bias", terms.FREE), terms.FREE), *((b.location, b.scale) for b in blocks)], float
    )
    allowed = (spread > 1e-6) & np.array([True, *(b.textbook or not textbook for b in blocks)])[owner]
    in_x, in_z = (np.flatnonzero(allowed & ~np.isnan(need[owner])) for need in needs.T)
    highest = columns.max(axis=1)
    open_ended = np.array([False, *(block.open_ended for block in blocks)])[owner]
    state["term_range"] = np.array(
        [centre, columns.min(axis=1), highest, np.where(open_ended, np.inf, highest)]
    )

    error = (target - ensembles.mean) / ref.unit
    weight = np.ones(len(cases)) if textbook else _recency(cases)
    x, z = (np.ascontiguousarray((columns[used] / spread[used, None]).T) for used in (in_x, in_z))
    del columns, blocks
    problem = Problem(x, z, error, censored, np.zeros(len(cases)), weight)
    theta = np.zeros(len(in_x) + len(in_z))
    theta[0], theta[len(in_x)] = np.median(error), -0.3
    theta = logistic.minimise(problem, _weak(problem), theta, 0.3)
    if X.get("gamma"):
        level = np.clip(ensembles.mean, *np.quantile(ensembles.mean, [0.0, 0.98]))
        stake = (np.nan_to_num(ensembles.spread) + ref.spread * X.get("g0", 1)) * (setup.bounds.slope(level) + setup.bounds.slope(level).mean())
        stake = weight * stake ** X["gamma"]
        problem = problem._replace(weight=stake * stake.sum() / (stake**2).sum())
        theta = logistic.minimise(problem, _weak(problem), theta, 0.3)
    block, train = blocked_folds(cases.issue, cases.valid, X.get("folds", 5))
    problem, theta, state["unit_effect"] = _fit_units(problem, theta, cases, block, setup)

    period = time_blocks(cases.issue, max(5, round(len(np.unique(cases.issue)) ** X.get("period", 0.5))))
    chosen, extra = np.empty(0, int), np.empty((len(cases), 0))
    if not textbook and X.get("members", True):
        anomalies = _anomalies(ensembles) / ref.unit
        parts = logistic.derivatives(problem, theta)
        weighted = problem.x.T * parts.location_location
        own = anomalies - problem.x @ np.linalg.solve(weighted @ problem.x + 1e-3 * np.eye(len(weighted)), weighted @ anomalies)
        chosen = _standout_members(own, parts, period)
        extra = anomalies[:, chosen]
    if chosen.size:
        problem = problem._replace(x=np.hstack([problem.x, extra]))
        theta = logistic.minimise(
            problem, _weak(problem), np.insert(theta, len(in_x), np.zeros(len(chosen))), 0.3
        )
    split = problem.x.shape[1]

    penalty, kept = _weak(problem), np.ones(len(theta), bool)
    if not textbook:
        parts = logistic.derivatives(problem, theta)
        scores = [shrinkage.block_sums(period, *pair) for pair in zip(parts[:2], problem[:2], strict=True)]
        label = np.concatenate([owner[in_x], len(needs) + np.arange(len(chosen)), -1 - owner[in_z]])
        need = np.concatenate(
            [needs[owner[in_x], 0], np.full(len(chosen), terms.LIKELY), needs[owner[in_z], 1]]
        )
        _, first, label = np.unique(label, return_index=True, return_inverse=True)
        penalty[0] = X.get('w0', 1e-6)
        curvature = logistic.hessian(problem, parts)
        penalty = shrinkage.penalties(theta, curvature, np.hstack(scores), label, need[first], penalty)
        penalty[split] = _weak(problem)[split]
        kept = penalty < 1e3 * np.diag(curvature)
        kept[[0, split]] = True
        theta = np.linalg.solve(curvature + np.diag(penalty), curvature @ theta)
        problem = problem._replace(
            x=problem.x.compress(kept[:split], 1), z=problem.z.compress(kept[split:], 1)
        )
    fitted = logistic.minimise(problem, penalty[kept], theta[kept])

    thetas = np.array([*run(lambda rows: logistic.minimise(problem._replace(weight=problem.weight * rows), penalty[kept], fitted, 1.0), list(train)), fitted])
    k = problem.x.shape[1]
    location = target - ref.unit * problem.target + ref.unit * (thetas[:, :k] @ problem.x.T)
    log_scale = problem.log_scale + thetas[:, k:] @ problem.z.T
    if X.get("cap"):
        for f, rows in enumerate(train):
            log_scale[f] = np.minimum(log_scale[f], np.quantile(log_scale[f, rows], X["cap"]) + X.get("margin", 0))
        state["cap"] = np.quantile(log_scale[-1], X["cap"]) + X.get("margin", 0)
    by_fold = Anchor(location, ref.unit * _scale(log_scale))
    held_out = Anchor(*(part[block, np.arange(len(block))] for part in by_fold))
    theta = np.zeros(len(kept))
    theta[kept] = fitted
    state["location_coefficient"] = np.bincount(in_x, theta[: len(in_x)] / spread[in_x], len(spread))
    state["scale_coefficient"] = np.bincount(in_z, theta[split:] / spread[in_z], len(spread))
    state["member_coefficient"] = np.bincount(chosen, theta[len(in_x) : split], setup.members)
    return AnchorFit(state, held_out, by_fold, None, target, censored, weight, block, train)


def residuals(fitted: AnchorFit, anchor=None) -> Array:
    """Standardised out-of-fold errors. A censored one is imputed from the anchor beyond the bound."""
    standard = (fitted.target - (anchor or fitted.held_out).location) / (anchor or fitted.held_out).scale
    side = fitted.censored
    spread_out = (np.arange(len(side)) * 0.6180339887498949 + 0.3) % 1
    beyond = np.clip(expit(-side * standard) * spread_out, 1e-6, 1 - 1e-6)
    return np.where(side == 0, standard, -side * logit(beyond))


def _weak(problem: Problem) -> Array:
    """Enough penalty to keep the fit defined, and next to none on the two intercepts."""
    penalty = np.full(problem.x.shape[1] + problem.z.shape[1], shrinkage.WEAK)
    penalty[problem.x.shape[1]:] = X.get('wz', 10)
    penalty[:problem.x.shape[1]] = X.get('wx', 5)
    penalty[[0, problem.x.shape[1]]] = 1e-6
    return penalty


def _recency(cases: Cases) -> Array:
    years = cases.calendar[:, 0]
    if np.isnan(years[0]) or not X.get("tau", 1):
        return np.ones(len(cases))
    weight = np.exp((years - years.max()) / max(X.get("tau", 1) * np.ptp(years), X.get("taumin", 3)))
    return np.asarray(weight * weight.sum() / (weight**2).sum())


def _standout_members(anomalies: Array, parts: logistic.Derivatives, period: Array) -> Array:
    """The members whose departure from the mean predicts the error beyond doubt, by a score test each."""
    scores = shrinkage.block_sums(period, parts.location, anomalies)
    variance = np.maximum(len(scores) * scores.var(axis=0), parts.location**2 @ anomalies**2) + 1e-9
    z = np.abs(scores.sum(axis=0)) / np.sqrt(variance)
    if X.get('dbg'): print(np.sort(z)[-3:])
    standing = np.flatnonzero(z > -ndtri(X.get("alpha", 0.01) / 2 / len(z)))
    return np.sort(standing[np.argsort(-z[standing])[:_MOST_MEMBER_TERMS]])


def _fit_units(
    problem: Problem, theta: Array, cases: Cases, block: Array, setup: Setup
) -> tuple[Problem, Array, Array]:
    """Backfit each pooled unit's own shift and log scale.

    The shared coefficients see a unit's effect only as estimated from other blocks of time, so the scale
    includes its error. That error is larger where a unit has few cases, and largest for a new one.
    """
    if not setup.factors:
        return problem, theta, np.empty((3, 0))
    error = problem.target
    shifts, log_scales, variances = np.zeros((3, len(setup.factors), len(cases)))
    tables = [np.empty(0)] * len(setup.factors)
    for _ in range(4):
        for k, count in enumerate(setup.factors):
            parts = logistic.derivatives(problem, theta)
            residual = problem.target - problem.x @ theta[: problem.x.shape[1]]
            exact = (problem.censored == 0) & (np.abs(residual) > 1e-9)
            weight = np.divide(-parts.location, residual, out=parts.location_location.copy(), where=exact)
            shift = shrinkage.unit_effects(
                cases.units[:, k], count, block, weight, weight * shifts[k] - parts.location
            )
            typical = parts.location_location.mean() * 3 / problem.weight.mean() / _LOGISTIC_VARIANCE
            weight = np.where(problem.censored == 0, _SCALE_INFORMATION * problem.weight, parts.scale_scale)
            scale = shrinkage.unit_effects(
                cases.units[:, k], count, block, weight, weight * log_scales[k] - np.maximum(parts.scale, -6)
            )
            shifts[k], log_scales[k], variances[k] = (
                shift.held_out,
                scale.held_out,
                typical * shift.held_out_variance,
            )
            tables[k] = np.array([shift.effect, scale.effect, typical * shift.variance])
            problem = problem._replace(
                target=error - shifts.sum(axis=0),
                log_scale=log_scales.sum(axis=0) + np.log1p(variances.sum(axis=0)) / 2,
            )
        theta = logistic.minimise(problem, _weak(problem), theta, 0.3)
    return problem, theta, np.hstack(tables)
