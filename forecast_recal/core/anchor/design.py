"""A plan's terms on the training cases, standardised so that a prior means the same in any units."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from forecast_recal.core.anchor.families import Candidate, Plan, Prior
from forecast_recal.core.compute import Array, compiled
from forecast_recal.core.features import terms
from forecast_recal.core.features.reference import Features

LOCATION, SCALE = 0, 1  # the two sides of the regression
CONSTANT = 0  # the first term

_CONSTANT_BELOW = 1e-6  # A term with a smaller standard deviation does not vary.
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
    least_penalty: Array  # (side, term)
    prior_mean: Array  # (group, side, term)
    candidate: Array  # (term,): the value of its `Candidate`, or zero
    source: Array  # (term,)

    @classmethod
    def of(cls, plan: Plan, features: Features) -> "Design":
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


@compiled
def _standardise(values: Array, counts: Array) -> tuple[Array, Array, Array]:
    """In place, by the first `counts` cases. Returns the centres, the spreads, and which terms vary."""
    groups, size, cases = values.shape
    centre, spread = np.zeros((groups, size)), np.ones((groups, size))
    varies = np.ones((groups, size), np.bool_)
    for g in range(groups):
        for j in range(CONSTANT + 1, size):
            row = values[g, j]
            known = total = squares = 0.0
            for i in range(counts[g]):
                known += 0.0 if np.isnan(row[i]) else 1.0
                total += 0.0 if np.isnan(row[i]) else row[i]
            mean = total / max(known, 1.0)
            for i in range(counts[g]):
                squares += 0.0 if np.isnan(row[i]) else (row[i] - mean) ** 2
            deviation = np.sqrt(squares / max(known, 1.0))
            centre[g, j], varies[g, j] = mean, deviation > _CONSTANT_BELOW
            spread[g, j] = deviation if varies[g, j] else 1.0
            factor = 1 / spread[g, j]
            for i in range(cases):
                row[i] = 0.0 if np.isnan(row[i]) else (row[i] - mean) * factor
    return centre, spread, varies
