"""What covariates do to all series alike, for a training whose runs are too few to show it series by series.

The raw members are moved by this effect before any step sees them. It is a straight line in each covariate,
whose slope may change with the forecast's level. So a promotion can add to the sales, or multiply them.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri, stdtrit

from forecast_recal.core.arrays import ROUNDING, Array
from forecast_recal.core.cases import Cases
from forecast_recal.core.features.ensembles import Ensembles
from forecast_recal.core.numerics import masked
from forecast_recal.core.numerics.folds import time_blocks, time_steps
from forecast_recal.core.similar import formulas
from forecast_recal.core.similar.formulas import TrainingErrors
from forecast_recal.core.similar.similar_errors import SIMILAR_PREFIX
from forecast_recal.core.spec import ModelSpec
from forecast_recal.core.stage_arrays import StageArrays, stored

_CHANCE = 0.05  # that any of a set of useless covariates gets an effect
_BASE = [0, 1]  # the terms without a covariate: the constant, and the level


@dataclass(frozen=True)
class CovariateEffects(StageArrays):
    """One for a whole model, so its arrays have one row. The first input is the ensemble mean."""

    effect_centre: Array = stored("effect_input")
    effect_range: Array = stored("effect_input", "range_end")  # that each is held to, about its centre
    # Of the constant and of each covariate: by itself, and times the level. Zero unless it passed the test.
    effect_slope: Array = stored("effect_input", "effect_part")
    effect_worth: Array = stored("effect_covariate")  # see `Model.covariate_worth`

    def moved(self, cases: Cases, spec: ModelSpec) -> Cases:
        """The cases with their `effect`. A covariate that is missing counts as average.

        The bias of the raw forecast tells which of a covariate's values it had assumed, such as no promotion
        or the usual share of them. A greater bias than the covariates can explain is left to the steps.
        """
        inputs = np.clip(np.nan_to_num(_inputs(cases, spec) - self.effect_centre[0]), *self.effect_range[0].T)
        slope = self.effect_slope[0, :, 0] + inputs[..., :1] * self.effect_slope[0, :, 1]
        bias, slope = slope[..., 0], slope[..., 1:]
        at_ends = slope[..., None] * self.effect_range[0, 1:]
        least, most = at_ends.min(axis=3).sum(axis=2), at_ends.max(axis=3).sum(axis=2)
        assumed = np.clip(-bias, least, most)
        return replace(cases, effect=np.sum(slope * inputs[..., 1:], axis=2) - assumed)

    def is_beyond(self, covariates: Array) -> Array:
        """``(group, case)``: where a covariate with an effect lies outside its training, and is held back."""
        low, high = (self.effect_centre[0, 1:, None] + self.effect_range[0, 1:] * (1 + ROUNDING)).T
        has_effect = self.effect_slope[0, 1:].any(axis=1)
        return np.asarray((((covariates < low) | (covariates > high)) & has_effect).any(axis=2))


def from_model(arrays: Mapping[str, Array]) -> CovariateEffects | None:
    """From the last row of a model's arrays; None if it has found no effect."""
    if not np.nan_to_num(arrays.get(SIMILAR_PREFIX + "effect_slope", np.zeros(0))).any():
        return None
    return CovariateEffects.from_row(arrays, SIMILAR_PREFIX, -1)


def sizes(spec: ModelSpec) -> dict[str, int]:
    """The lengths of the axes of `CovariateEffects`."""
    return {"effect_input": 1 + len(spec.columns), "effect_part": 2, "effect_covariate": len(spec.covariates)}


def fit(cases: Cases, spec: ModelSpec) -> CovariateEffects:
    """By weighted least squares and forward selection. The `cases` are one group, and all are present."""
    sample = TrainingErrors(cases, Ensembles.latent(cases, spec), spec)
    size, inputs = formulas.rough_size(sample)[0], _inputs(cases, spec)[0]
    centre = masked.mean(inputs.T, ~np.isnan(inputs.T) / size**2)
    centred = np.nan_to_num(inputs - centre)
    centred[:, np.ptp(centred, axis=0) <= ROUNDING * np.abs(centre)] = 0  # It never varies.
    centred[:, [1 + column for column in spec.coordinate_columns]] = 0  # The common bias has those.

    plain = np.column_stack([np.ones(len(size)), centred[:, 1:]])
    terms = np.stack([plain, plain * centred[:, :1]], axis=2).reshape(len(size), -1) / size[:, None]
    norm = np.sqrt(np.mean(terms**2, axis=0)) + 1e-300
    fitted = _LeastSquares.of(terms / norm, sample.error[0] / size, cases.valid[0])
    chosen = _select(fitted, cases)
    slope = np.zeros(len(norm))
    if chosen != _BASE:
        slope[chosen] = fitted.slopes(chosen)[-1] / norm[chosen]

    owners = np.repeat([-1, *spec.columns], 2)[chosen]
    losses = [fitted.held_out_loss(chosen, owners != k) for k in range(len(spec.covariates) + 1)]
    worth = np.array(losses[:-1]) / losses[-1] - 1
    held = np.stack([centred.min(axis=0), centred.max(axis=0)], axis=1)
    return CovariateEffects(centre[None], held[None], slope.reshape(1, -1, 2), worth[None])


def _inputs(cases: Cases, spec: ModelSpec) -> Array:
    """``(group, case, input)``."""
    raw_mean = Ensembles.latent(cases, spec).mean - cases.effect
    return np.concatenate([raw_mean[..., None], cases.covariates], axis=2)


def _select(fitted: "_LeastSquares", cases: Cases) -> list[int]:
    """The terms that are sure, taken one by one, first the one that explains most.

    A term must also explain how the errors change from one run to the next. Over a few runs, anything that
    drifts would otherwise seem to explain errors that drift.
    """
    order = np.lexsort((cases.issue[0], cases.series[0]))
    follows = np.diff(cases.series[0, order]) == 0
    if not follows.any():
        return _BASE
    terms, error = (np.diff(each[order], axis=0)[follows] for each in (fitted.terms, fitted.error))
    of_changes = _LeastSquares.of(terms, error, cases.valid[0, order[1:][follows]])

    def gain(tried: list[int]) -> float:
        explained = fitted.sure_part(tried)
        return abs(explained) if explained and explained * of_changes.sure_part(tried) > 0 else 0.0

    chosen, waiting = list(_BASE), list(range(len(_BASE), terms.shape[1]))
    while (gains := np.round([gain([*chosen, term]) for term in waiting], 6)).any():
        chosen.append(waiting.pop(int(np.argmax(gains))))
    return chosen


class _LeastSquares(NamedTuple):
    """Least squares without each block of valid times, and last with all."""

    terms: Array  # (case, term)
    error: Array
    block: Array
    squares: Array  # (fold, term, term)
    products: Array  # (fold, term)
    needed: Array  # (term,): standard errors, that each slope must lie from zero

    @classmethod
    def of(cls, terms: Array, error: Array, valid: Array) -> "_LeastSquares":
        """As far as a term is the same for all series of a date, only the few blocks vouch for it."""
        block, date = time_blocks(valid[None])[0], time_steps(valid[None])[0]
        rows = [block != k for k in range(block.max() + 2)]
        squares = np.array([terms[each].T @ terms[each] for each in rows])
        products = np.array([error[each] @ terms[each] for each in rows])

        by_date = np.array([np.bincount(date, term) ** 2 / np.bincount(date) for term in terms.T])
        common = by_date.sum(axis=1) / (np.diagonal(squares[-1]) + 1e-300)
        level = 1 - _CHANCE / 2 / max(terms[:, len(_BASE) :].any(axis=0).sum(), 1)
        needed = (1 - common) * ndtri(level) + common * stdtrit(block.max(), level)
        return cls(terms, error, block, squares, products, needed)

    def slopes(self, chosen: list[int]) -> Array:
        """``(fold, chosen)``."""
        return np.asarray((self._inverses(chosen) @ self.products[:, chosen, None])[..., 0])

    def held_out_loss(self, chosen: list[int], is_kept: Array) -> float:
        """The mean absolute error, with some of the chosen terms held at their average."""
        fitted = np.sum(self.terms[:, chosen] * self.slopes(chosen)[self.block] * is_kept, axis=1)
        return float(np.abs(self.error - fitted).mean() + 1e-300)

    def _inverses(self, chosen: list[int]) -> Array:
        ridge = ROUNDING * len(self.error) * np.eye(len(chosen))  # Terms may say the same thing.
        return np.asarray(np.linalg.inv(self.squares[:, chosen][..., chosen] + ridge))

    def sure_part(self, chosen: list[int]) -> float:
        """The share of the squared errors that the last term explains, with its sign; zero if it is chance.

        Its slope's variance is that of independent cases, or if greater the jackknife's over the blocks.
        """
        slopes, inverse = self.slopes(chosen), self._inverses(chosen)[-1, -1, -1]
        by_fold, slope = slopes[:-1, -1], slopes[-1, -1]
        total = self.error @ self.error + 1e-300
        left = total - slopes[-1] @ self.products[-1, chosen]
        variance = max(inverse * left / len(self.error), (len(by_fold) - 1) * by_fold.var())
        is_sure = slope**2 > self.needed[chosen[-1]] ** 2 * variance
        return float(is_sure * slope * abs(slope) / inverse / total)
