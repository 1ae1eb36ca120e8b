"""Anchored CKME, the default method: a blend of the raw ensemble, the anchor and two embeddings."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy.special import logit

from forecast_recal.core import anchor, binned, distance, scores
from forecast_recal.core.anchor import Anchor, AnchorFit
from forecast_recal.core.blend import blend_weights
from forecast_recal.core.compute import Array, batches, compiled, run
from forecast_recal.core.embedding import whitener
from forecast_recal.core.folds import short_periods
from forecast_recal.core.method import Cases, Fit, Layout, OnGrid, Setup, State
from forecast_recal.core.samples import GOLDEN, member_quantiles, midpoint_levels
from forecast_recal.core.terms import Ensembles, Reference
from forecast_recal.errors import check_positive

# The components of the blend, and their weights before any data is seen.
PRIOR = {"raw": 0.35, "pooled_residuals": 0.3, "kernel_residuals": 0.25, "kernel_observations": 0.1}
_RIDGES = (8.0, 0.3)  # nλ for the residuals, where little is left to find, and for the observations
_LEVELS = midpoint_levels(20)  # at which cross-validation scores the blend
_MOST_LANDMARKS = 48
_LANDMARK_MEMBERS = 12
_KERNEL_MEMBERS = 24  # Larger ensembles enter the kernel as this many quantiles.
_FADE = 0.03  # the share of cases, at each end, over which the embedding of observations fades out


@dataclass(frozen=True)
class Anchored(OnGrid):
    """Settings of ``method="anchored"``, the default. They rarely need changing.

    Attributes:
        bandwidth: σ of the energy-distance kernel, as a multiple of the median distance.
        ridge: A factor on the penalties nλ of the two embeddings. More gives smoother distributions.
        kernel: False leaves the embeddings out, and blends only the raw ensemble and the anchor.
        member_terms: Let members that are clearly better or worse than the rest, such as a
            high-resolution run or the newest of a lagged ensemble, count for more or less.

    Examples:
        >>> Anchored(ridge=2.0)
        Anchored(bandwidth=2.0, ridge=2.0, kernel=True, member_terms=True)
    """

    bandwidth: float = 2.0
    ridge: float = 1.0
    kernel: bool = True
    member_terms: bool = True
    name: ClassVar[str] = "anchored"

    def __post_init__(self) -> None:
        check_positive(self.bandwidth, "bandwidth")
        check_positive(self.ridge, "ridge")

    def layout(self, setup: Setup) -> Layout:
        landmark = {"landmark": _landmark_count(setup.cases)}
        return {
            **anchor.layout(setup),
            "landmark_members": ({**landmark, "landmark_member": _LANDMARK_MEMBERS}, np.float32),
            "landmark_context": ({**landmark, "context_column": 2 + len(setup.covariates)}, np.float32),
            "bin_coefficient": ({"embedded_target": 2, **landmark, "level_bin": binned.BINS}, np.float32),
            "bin_intercept": ({"embedded_target": 2, "level_bin": binned.BINS}, np.float64),
            "target_quantile": ({"embedded_target": 2, "level_knot": len(binned.KNOTS)}, np.float32),
            "fade": ({"fade_item": 4}, np.float64),
            "median_distance": ({}, np.float64),
            **{f"weight_{name}": ({}, np.float64) for name in PRIOR},
        }

    def fit(self, cases: Cases, setup: Setup) -> Fit:
        ensembles = Ensembles.of(cases, setup)
        fitted = anchor.fit(cases, ensembles, setup, member_terms=self.member_terms)
        state, held_out = fitted.state, fitted.held_out
        cases, ensembles = cases[fitted.scored], ensembles[fitted.scored]

        inputs, context = _kernel_inputs(state, cases, ensembles, held_out)
        state.update(_landmarks(inputs, context))
        whiten = whitener(self._kernel(state, state["landmark_members"], state["landmark_context"]), 1e-5)
        features = self._kernel(state, inputs, context) @ whiten
        targets = _targets(fitted)
        state["fade"] = np.quantile(held_out.location, [0, _FADE, 1 - _FADE, 1])

        # Each fold embeds the residuals of its own anchor, which has not seen the cases that it predicts.
        parts = np.empty((len(PRIOR), len(cases), len(_LEVELS)))
        parts[0] = _raw_quantiles(ensembles.members, held_out.scale, _LEVELS)

        order, ridges = np.argsort(targets), np.array(_RIDGES) * self.ridge

        def embed(fold: int, weight: Array) -> State:
            arrays = binned.embed(features, targets[fold], order[fold], weight, ridges)
            return dict(zip(("target_quantile", "bin_coefficient", "bin_intercept"), arrays, strict=True))

        def predict_fold(fold: int) -> None:
            own, test = embed(fold, fitted.weight * fitted.train[fold]), np.flatnonzero(fitted.block == fold)
            anchored = Anchor(held_out.location[test], held_out.scale[test])
            parts[1:, test] = _components(state | own, anchored, features[test], _LEVELS)

        run(predict_fold, range(len(fitted.train)))
        state.update(embed(-1, fitted.weight))
        state["bin_coefficient"] = whiten @ state["bin_coefficient"]

        used = len(PRIOR) if self.kernel else 2
        prior, weights = np.array([*PRIOR.values()]), np.zeros(len(PRIOR))
        prior[used - 1] += prior[used:].sum()
        weights[:used] = blend_weights(
            parts[:used],
            _LEVELS,
            fitted.target,
            held_out.scale,
            fitted.weight**2,  # What is best changes faster than the bias does.
            short_periods(cases.issue),
            prior[:used],
            setup.bounds,
        )
        state.update({f"weight_{name}": np.array(w) for name, w in zip(PRIOR, weights, strict=True)})
        crps = scores.crps(setup.bounds.from_latent(np.tensordot(weights, parts, 1)), cases.observation)
        return Fit(state, fitted.residual, fitted.scored, crps.mean())

    def quantile_function(self, state: State, cases: Cases, levels: Array, setup: Setup) -> Array:
        raw_weight, *weights = (state[f"weight_{name}"] for name in PRIOR)

        def work(rows: slice) -> Array:
            part = cases[rows]
            ensembles = Ensembles.of(part, setup)
            anchored = anchor.predict(state, part, ensembles, setup)
            kernel = self._kernel(state, *_kernel_inputs(state, part, ensembles, anchored))
            blend = raw_weight * _raw_quantiles(ensembles.members, anchored.scale, levels)
            for weight, component in zip(weights, _components(state, anchored, kernel, levels), strict=True):
                blend += weight * component
            return setup.bounds.from_latent(blend)

        return np.concatenate(run(work, batches(len(cases), 768)))

    def _kernel(self, state: State, inputs: Array, context: Array) -> Array:
        """The energy-distance kernel to the landmarks, times a Gaussian one on season and covariates."""
        used = ~np.isnan(state["landmark_members"][:, 0])
        exponent = distance.cross(inputs, state["landmark_members"][used])
        exponent /= -self.bandwidth * state["median_distance"]
        a, b = context.astype(float), state["landmark_context"][used].astype(float)
        exponent += 2 * a @ b.T - (a**2).sum(1)[:, None] - (b**2).sum(1)
        return np.asarray(np.exp(exponent, out=exponent))


def _landmark_count(cases: int) -> int:
    return min(max(cases // 16, 8), _MOST_LANDMARKS)


def _kernel_inputs(state: State, cases: Cases, ensembles: Ensembles, anchored: Anchor) -> tuple[Array, Array]:
    """The ensembles, moved to the anchor's location, and their season and covariates."""
    ref = Reference(*state["reference"])
    inputs = member_quantiles(
        ensembles.members, midpoint_levels(min(cases.members.shape[1], _KERNEL_MEMBERS))
    )
    inputs = (inputs + (anchored.location - ensembles.mean - ref.level)[:, None]) / ref.unit
    angle = 2 * np.pi * np.nan_to_num(cases.calendar[:, :1])
    season = np.hstack([np.cos(angle), np.sin(angle)]) * ref.seasonal / 2
    covariates = np.clip(np.nan_to_num(anchor.standard_covariates(state, cases)), -3, 3)
    return inputs, np.hstack([season, covariates * 0.4 / np.sqrt(max(covariates.shape[1], 1))])


def _landmarks(inputs: Array, context: Array) -> State:
    """One case from each stretch of time, at ranks that favour the high and the low ones."""
    count, level = _landmark_count(len(inputs)), inputs.mean(axis=1).round(4)
    edges = np.arange(count + 1) * len(inputs) // count
    order = np.lexsort((level, np.repeat(np.arange(count), np.diff(edges))))
    shares = (1 - np.cos(np.pi * (np.arange(count) * GOLDEN % 1))) / 2
    chosen = order[edges[:-1] + (shares * np.diff(edges)).astype(int)]
    members = member_quantiles(inputs[chosen], midpoint_levels(_LANDMARK_MEMBERS)).astype(np.float32)
    distances = distance.cross(inputs[distance.evenly(len(inputs), 100)], members)
    return {
        "landmark_members": members,
        "landmark_context": context[chosen].astype(np.float32),
        "median_distance": np.array(distance.median_distance(distances)),
    }


def _targets(fitted: AnchorFit) -> Array:
    """``(fold + 1, 2, case)``: what is embedded, namely standardised residuals and observations."""
    ref, anchors = Reference(*fitted.state["reference"]), fitted.by_fold
    residuals = anchor.residuals(anchors, fitted.target, fitted.censored)
    observed = np.where(fitted.censored == 0, fitted.target, anchors.location + anchors.scale * residuals)
    # Residuals in sample are too small, by as much as those out of fold are larger.
    widening = np.abs(fitted.residual[fitted.scored]).mean() / (np.abs(residuals[-1]).mean() + 1e-300)
    return np.stack([residuals * np.clip(widening, 1, 1.5), (observed - ref.level) / ref.unit], axis=1)


def _components(state: State, anchored: Anchor, features: Array, levels: Array) -> list[Array]:
    """The ``(case, level)`` quantiles of every component but the raw ensemble."""
    ref, knots = Reference(*state["reference"]), state["target_quantile"]
    location, scale = anchored.location[:, None], anchored.scale[:, None]
    mass = features @ state["bin_coefficient"][:, : features.shape[1]] + state["bin_intercept"][:, None]
    residual, observed = binned.quantiles(mass, knots, levels)
    pooled = location + scale * np.interp(levels, binned.KNOTS, knots[0])
    kernel, direct = location + scale * residual, ref.level + ref.unit * observed
    return [pooled, kernel, pooled + np.interp(location, state["fade"], [0, 1, 1, 0]) * (direct - pooled)]


def _raw_quantiles(members: Array, scale: Array, levels: Array) -> Array:
    """The ensemble's quantiles: interpolated between members, with the anchor's tails beyond them."""
    return _interpolate(np.sort(members, axis=1), scale, levels, logit(levels))


@compiled
def _interpolate(ordered: Array, scale: Array, levels: Array, logits: Array) -> Array:
    out = np.empty((len(ordered), len(levels)))
    for case in range(len(ordered)):
        x, count = ordered[case], ordered.shape[1]
        while np.isnan(x[count - 1]):
            count -= 1
        reach = np.log(2.0 * count - 1)  # the logit of the last member's level
        for k in range(len(levels)):
            position = levels[k] * count - 0.5
            if position <= 0:
                out[case, k] = x[0] + scale[case] * (logits[k] + reach)
            elif position >= count - 1:
                out[case, k] = x[count - 1] + scale[case] * (logits[k] - reach)
            else:
                below = int(position)
                out[case, k] = x[below] + (position - below) * (x[below + 1] - x[below])
    return out
