"""EMOS: the anchor alone (Gneiting et al. 2005, doi:10.1175/MWR2904.1)."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy.special import logit

from forecast_recal.core.anchor import fitting
from forecast_recal.core.anchor.families import Plan, full_plan, textbook_plan
from forecast_recal.core.anchor.model import Anchor, Logistic
from forecast_recal.core.compute import Array
from forecast_recal.core.features.cases import Cases, Setup
from forecast_recal.core.features.reference import Features
from forecast_recal.core.methods.parametric import OnAnchor, result
from forecast_recal.core.methods.protocol import Fit
from forecast_recal.core.shape import blend, raw
from forecast_recal.core.state import State, stored

_PRIOR = np.array([0.35, 0.65])  # the weights of the raw ensemble and the anchor, before any data is seen


@dataclass(frozen=True)
class EMOSState(State):
    """A fitted `EMOS`."""

    anchor: Anchor
    weight_raw: Array = stored()


@dataclass(frozen=True)
class EMOS(OnAnchor):
    """Settings of ``method="emos"``: a logistic distribution, censored at the bounds, by likelihood.

    Attributes:
        calendar: True gives the default method's anchor, with every term that the data supports, and
            leaves the raw ensemble only as far as that gains. False gives the textbook form, location from
            the mean and log scale from log spread, with nothing else but the covariates, pooling and recent
            errors that are asked for.
        member_terms: As in `Anchored`. The textbook form has none.

    Examples:
        >>> EMOS(calendar=False)
        EMOS(calendar=False, member_terms=True)
    """

    calendar: bool = True
    member_terms: bool = True
    name: ClassVar[str] = "emos"
    state: ClassVar[type[State]] = EMOSState
    reported: ClassVar[tuple[str, ...]] = ("weight_raw",)

    def plan(self, setup: Setup) -> Plan:
        return full_plan(setup, member_terms=self.member_terms) if self.calendar else textbook_plan(setup)

    def sizes(self, setup: Setup) -> dict[str, int]:
        return {}

    def fit(self, cases: Cases, setup: Setup) -> Fit[EMOSState]:
        fitted = fitting.fit(cases, setup, self.plan(setup))
        trial = fitted.trial
        quantiles = _components(trial.features, trial.held_out, blend.LEVELS)
        if self.calendar:
            weights, held_out, *_ = blend.fit(quantiles, trial, _PRIOR, fitted.effective_cases).alone(
                quantiles[0]
            )
            return result(EMOSState(fitted.anchor, weights[:, 0]), fitted, held_out)
        return result(EMOSState(fitted.anchor, np.zeros(len(cases.present))), fitted, quantiles[1])

    def quantile_function(self, state: EMOSState, cases: Cases, levels: Array, setup: Setup) -> Array:
        features = Features.of(cases, state.anchor.reference, setup)
        anchor = state.anchor.predict(features)
        quantiles = _components(features, anchor, levels)
        quantiles[1] += raw.record_spread(state.anchor.regression, features, anchor.scale, levels)
        weights = np.stack([state.weight_raw, 1 - state.weight_raw], axis=1)
        return features.ensembles.to_latent(blend.combine(weights, quantiles))


def _components(features: Features, anchor: Logistic, levels: Array) -> Array:
    members = raw.of(features, anchor.scale, levels)
    return np.stack([members, anchor.at(logit(levels))])
