"""A plan's terms on the training cases, standardised so that a prior means the same in any units."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from forecast_recal.core.anchor.families import Candidate, Plan, Prior
from forecast_recal.core.arrays import Array, floats
from forecast_recal.core.features import terms
from forecast_recal.core.features.reference import Features
from forecast_recal.core.numerics import masked
from forecast_recal.core.numerics.samples import mean_and_spread

LOCATION, SCALE = 0, 1  # the two sides of the regression
CONSTANT = 0  # the first term

_CONSTANT_BELOW = 1e-6  # A term with a smaller standard deviation does not vary.
_USUAL_DEVIATION = 1.5  # of errors with no long tail, in typical errors
_KEPT_OUT = Prior(np.nan, np.nan)


@dataclass(frozen=True)
class Design:
    """Terms, and what is known of their coefficients, which are laid out as ``(group, side, term)``."""

    values: Array  # (group, term, case); zero where missing
    centre: Array  # (group, term)
    spread: Array  # (group, term)
    usable: Array  # (group, side, term)
    family: Array  # (side, term): a number that those shrunk together share
    evidence: Array  # (side, term)
    least_penalty: Array  # (group, side, term)
    prior_mean: Array  # (group, side, term)
    candidate: Array  # (term,): the value of its `Candidate`, or zero
    source: Array  # (term,)

    @classmethod
    def of(cls, plan: Plan, features: Features, error: Array) -> "Design":
        """`error` is that of each case's ensemble mean, in typical errors."""
        families = plan.families
        owner = np.repeat(np.arange(len(families)), [len(family.terms) for family in families])
        values = terms.evaluate(plan.terms, features)
        centre, spread, varies = _standardise(values, features.cases.present.sum(axis=1))

        priors = np.array([[each.location or _KEPT_OUT, each.scale or _KEPT_OUT] for each in families])
        evidence, size, mean = priors[owner].T
        tests = {test: test(features.cases) for test in {family.available for family in families}}
        available = np.stack([tests[family.available] for family in families], axis=1)[:, owner]
        usable = (varies & available)[:, None] & ~np.isnan(evidence)
        kinds = np.array([each.candidate.value if each.candidate else 0 for each in families])
        sources = np.array([family.source for family in families])
        # A covariate may explain rare errors that are far above the typical one, as a promotion's are.
        is_shift_by_covariate = (kinds[owner] == Candidate.COVARIATE.value) & np.array([[True], [False]])
        rare_errors = np.maximum(masked.deviation(error, features.cases.present) / _USUAL_DEVIATION, 1)
        size = size * np.where(is_shift_by_covariate, rare_errors[:, None, None], 1)
        return cls(
            values=values,
            centre=centre,
            spread=spread,
            usable=usable,
            family=np.stack([owner, owner + len(families)]),
            evidence=evidence,
            least_penalty=1 / size**2,
            prior_mean=np.where(usable, mean * spread[:, None], 0.0),
            candidate=kinds[owner],
            source=sources[owner],
        )

    @cached_property
    def expected(self) -> Array:
        """``(group, side, case)``: what the priors' means give."""
        return np.asarray(self.prior_mean @ self.values)

    def is_a(self, kind: Candidate) -> Array:
        """Which terms are candidates of this kind."""
        return np.asarray(self.candidate == kind.value)


def _standardise(values: Array, counts: Array) -> tuple[Array, Array, Array]:
    """In place, by the first `counts` cases. Returns the centres, the spreads, and which terms vary."""
    centre, spread = np.empty((2, *values.shape[:2]))
    for group, count in enumerate(counts):
        centre[group], spread[group] = mean_and_spread(floats(values[group, :, :count]))
    centre[np.isnan(centre)] = 0
    varies = spread > _CONSTANT_BELOW
    spread[~varies] = 1
    centre[:, CONSTANT], varies[:, CONSTANT] = 0, True
    values -= centre[..., None]
    values *= 1 / spread[..., None]
    values[np.isnan(values)] = 0
    return centre, spread, varies
