"""Anchored CKME, the default method."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy.special import logit

from forecast_recal.core import anchor, binned, distance, scores
from forecast_recal.core.anchor import Anchor
from forecast_recal.core.blend import blend_weights
from forecast_recal.core.compute import Array, batches, run
from forecast_recal.core.embedding import whitener
from forecast_recal.core.method import Cases, Fit, Layout, OnGrid, Setup, State, check_positive
from forecast_recal.core.samples import member_quantiles, midpoint_levels
from forecast_recal.core.terms import Ensembles, Reference, X

MOST_CASES = 20_000
_LANDMARK_MEMBERS = 12
_LEVELS = midpoint_levels(20)
COMPONENTS = ("raw", "anchor", "pooled_residuals", "kernel_residuals", "kernel_observations", "rescaled")


def _landmark_count(cases: int) -> int:
    return int(np.clip(cases // X.get("per", 12), 8, X.get("rank", 64)))


@dataclass(frozen=True)
class Anchored(OnGrid):
    bandwidth: float = 2.0
    ridge: float = 1.0
    kernel: bool = True
    name: ClassVar[str] = "anchored"

    def __post_init__(self) -> None:
        check_positive(self, "bandwidth", "ridge")

    def layout(self, setup: Setup) -> Layout:
        landmark = {"landmark": _landmark_count(setup.cases)}
        return {
            **anchor.layout(setup),
            "landmark_members": ({**landmark, "landmark_member": _LANDMARK_MEMBERS}, np.float32),
            "landmark_context": ({**landmark, "context": 2 + len(setup.covariates)}, np.float32),
            "bin_coefficient": ({"target": 2, **landmark, "bin": X.get("bins", binned.BINS)}, np.float32),
            "bin_intercept": ({"target": 2, "bin": X.get("bins", binned.BINS)}, np.float64),
            "target_quantile": ({"target": 2, "knot": len(binned.KNOTS)}, np.float32),
            "edge": ({"edge_item": 4}, np.float64),
            "median_distance": ({}, np.float64),
            **{f"weight_{name}": ({}, np.float64) for name in COMPONENTS},
        }

    def fit(self, cases: Cases, setup: Setup) -> Fit:
        ensembles = Ensembles.of(cases, setup)
        fitted = anchor.fit(cases, ensembles, setup)
        residual = anchor.residuals(fitted)
        state, ref = fitted.state, Reference(*fitted.state["reference"])
        rows = distance.evenly(len(cases), MOST_CASES)
        cases, weight, block = cases[rows], fitted.weight[rows], fitted.block[rows]
        ensembles = Ensembles(ensembles.members[rows], ensembles.mean[rows], ensembles.spread[rows])
        held_out = Anchor(*(part[rows] for part in fitted.held_out))

        inputs, context = _kernel_inputs(state, cases, ensembles, held_out)
        chosen = _pick_landmarks(inputs.mean(axis=1), _landmark_count(len(cases)))
        state["landmark_members"] = member_quantiles(
            inputs[chosen], midpoint_levels(_LANDMARK_MEMBERS)
        ).astype(np.float32)
        state["landmark_context"] = context[chosen].astype(np.float32)
        state["median_distance"] = np.array(
            distance.median_distance(
                distance.cross(inputs[distance.evenly(len(cases), 100)], state["landmark_members"])
            )
        )
        whiten = whitener(self._kernel(state, state["landmark_members"], state["landmark_context"]), 1e-5)
        features = self._kernel(state, inputs, context) @ whiten

        ridges = (X.get("r2", 8.0), X.get("r3", 0.3))
        inside = anchor.residuals(fitted, Anchor(*(p[-1] for p in fitted.by_fold)))
        widen = np.clip(np.abs(residual).mean() / np.abs(inside).mean(), 1, 1.5) ** X.get("widen", 1)

        def embed(fold: int, train) -> State:
            own = Anchor(*(p[fold] for p in fitted.by_fold))
            z = anchor.residuals(fitted, own)
            latent = np.where(fitted.censored == 0, fitted.target, own.location + own.scale * z)
            w, phi = weight[train], features[train]
            knots, shares = zip(*(binned.marginal(v[rows][train], w) for v in (z * widen, (latent - ref.level) / ref.unit)))
            shares = np.array(shares)
            centre, prior = w @ phi / w.sum(), w @ shares / w.sum()
            weighted = (phi - centre).T * w
            gram = weighted @ phi
            coefficient = np.array([np.linalg.solve(gram + r * np.eye(len(gram)), weighted @ s) for r, s in zip(ridges, shares)])
            return {"target_quantile": np.array(knots, np.float32), "bin_coefficient": coefficient, "bin_intercept": prior - centre @ coefficient}

        e = X.get('e', .03); state['edge'] = np.quantile(held_out.location, [0, e, 1 - e, 1])
        parts = np.empty((len(COMPONENTS), len(cases), len(_LEVELS)))
        for fold, train in enumerate(fitted.train):
            own, t = embed(fold, train[rows]), block == fold
            mass = features[t] @ own["bin_coefficient"] + own["bin_intercept"][:, None]
            parts[:, t] = _components({**state, **own}, Ensembles(ensembles.members[t], ensembles.mean[t], ensembles.spread[t]), Anchor(*(p[t] for p in held_out)), mass, _LEVELS, setup)
        state.update(embed(-1, slice(None)))
        state["bin_coefficient"] = (whiten @ state["bin_coefficient"]).astype(np.float32)
        prior = np.array(X.get("prior", (.35,0,.3,.25,.1,0)))
        if 0:
            a, b = (scores.crps(setup.bounds.from_latent(parts[k]), cases.observation) @ weight for k in (0, 2))
            share = X.get("pm", .8) / (1 + (a / b) ** (1 / X.get("pw", .1))) + 1e-9
            prior = np.append(share, (1 - share) * prior[1:] / prior[1:].sum())
        used = prior > 0
        weights = np.zeros(len(prior))
        weights[used] = blend_weights(
            parts[used],
            _LEVELS,
            fitted.target[rows],
            held_out.scale,
            weight ** X.get("bw", 2),
            prior[used] / prior.sum(),
            setup.bounds,
            fitted.block[rows], __import__('forecast_recal.core.folds').core.folds.time_blocks(cases.issue, max(5, round(len(np.unique(cases.issue))**X.get('bp', .5)))),
        )
        state.update({f"weight_{name}": np.array(w) for name, w in zip(COMPONENTS, weights)})
        crps = scores.crps(
            setup.bounds.from_latent(np.tensordot(weights, parts, 1)), cases.observation
        ).mean()
        return Fit(state, residual, rows, crps)

    def quantile_function(self, state: State, cases: Cases, levels: Array, setup: Setup) -> Array:
        weights = np.array([state[f"weight_{name}"] for name in COMPONENTS])

        def work(rows: slice) -> Array:
            part = cases[rows]
            ensembles = Ensembles.of(part, setup)
            anchored = anchor.predict(state, part, ensembles, setup)
            kernel = self._kernel(state, *_kernel_inputs(state, part, ensembles, anchored))
            mass = kernel @ state["bin_coefficient"][:, : kernel.shape[1]] + state["bin_intercept"][:, None]
            return setup.bounds.from_latent(
                np.tensordot(weights, _components(state, ensembles, anchored, mass, levels, setup), 1)
            )

        return np.concatenate(run(work, batches(len(cases), 1024)))

    def _kernel(self, state: State, inputs: Array, context: Array) -> Array:
        used = ~np.isnan(state["landmark_members"][:, 0])
        exponent = distance.cross(inputs, state["landmark_members"][used]) / (
            X.get("band", self.bandwidth) * state["median_distance"]
        )
        a, b = context.astype(float), state["landmark_context"][used].astype(float)
        return np.exp(2 * a @ b.T - (a**2).sum(1)[:, None] - (b**2).sum(1) - exponent)


def _kernel_inputs(state: State, cases: Cases, ensembles: Ensembles, anchored: Anchor) -> tuple[Array, Array]:
    ref = Reference(*state["reference"])
    inputs = ensembles.members
    if X.get("shifted", 1):
        inputs = inputs + (anchored.location - ensembles.mean)[:, None]
    inputs = member_quantiles((inputs - ref.level) / ref.unit, midpoint_levels(min(inputs.shape[1], 64)))
    angle = 2 * np.pi * np.nan_to_num(cases.calendar[:, :1])
    covariates = np.clip(np.nan_to_num(anchor.standard_covariates(state, cases)), -3, 3)
    season = np.hstack([np.cos(angle), np.sin(angle)]) * ref.seasonal * X.get("season", 0.5)
    return inputs, np.hstack([season, covariates * 0.4 / np.sqrt(max(covariates.shape[1], 1))])


def _pick_landmarks(level: Array, count: int) -> Array:
    shares = (1 - np.cos(np.pi * (np.arange(count) * 0.6180339887498949 % 1))) / 2
    spans = np.array_split(np.arange(len(level)), count)
    return np.array(
        [s[np.argsort(level[s].round(4), kind="stable")[int(u * len(s))]] for s, u in zip(spans, shares)]
    )


def _components(
    state: State, ensembles: Ensembles, anchored: Anchor, mass: Array, levels: Array, setup: Setup, prior=None
) -> Array:
    ref = Reference(*state["reference"])
    location, scale = anchored.location[:, None], anchored.scale[:, None]
    residual_knots, observation_knots = state["target_quantile"].astype(float)
    parametric = location + scale * logit(levels)
    pooled = location + scale * (
        np.interp(levels, binned.KNOTS, residual_knots)
        if prior is None
        else binned.quantiles(prior, residual_knots, levels)
    )
    kernel = location + scale * binned.quantiles(mass[0], residual_knots, levels)
    direct = ref.level + ref.unit * binned.quantiles(mass[1], observation_knots, levels)
    inside = np.minimum(
        location - (ref.level + ref.unit * observation_knots[0])
        if not np.isfinite(setup.bounds.lower)
        else np.inf,
        ref.level + ref.unit * observation_knots[-1] - location,
    )
    fade = np.clip((inside / scale - X.get("f0", 2)) / X.get("f1", 4), 0, 1)
    fade = np.interp(location, state['edge'], [0, 1, 1, 0])
    direct = pooled + fade * (direct - pooled)

    ordered = np.sort(ensembles.members, axis=1)
    count = (~np.isnan(ordered)).sum(axis=1, keepdims=True)
    position = np.clip(levels * count - 0.5, 0, count - 1)
    below = position.astype(int)
    low, high = (np.take_along_axis(ordered, i, 1) for i in (below, np.minimum(below + 1, count - 1)))
    raw = low + (position - below) * (high - low)
    shape = raw - ensembles.mean[:, None]
    tails = logit(levels) - logit((position + 0.5) / count)
    raw = raw + X.get("tails", 1) * scale * tails
    spread = np.nan_to_num(ensembles.spread)[:, None]
    soft = 0.1 * ref.spread
    rescaled = location + scale * ((shape * 1.81 + soft * (logit(levels) - tails)) / (spread + soft) + tails)
    if X.get("shiftraw", 1):
        rescaled = location + shape + scale * tails * 1
    if setup.bounds.bounded and X.get("imputeraw"):
        raw = np.where(raw <= setup.bounds.edges[0], np.minimum(parametric, raw), raw)
    return np.array([raw, parametric, pooled, kernel, direct, rescaled])
