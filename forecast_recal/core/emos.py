"""EMOS: the anchor alone."""

from dataclasses import dataclass
from typing import ClassVar

from scipy.special import logit

from forecast_recal.core import anchor, scores
from forecast_recal.core.compute import Array
from forecast_recal.core.method import Cases, Fit, Layout, OnGrid, Setup, State
from forecast_recal.core.samples import midpoint_levels
from forecast_recal.core.terms import Ensembles


@dataclass(frozen=True)
class EMOS(OnGrid):
    """Settings of ``method="emos"``: a logistic distribution, censored at the bounds, by likelihood.

    Attributes:
        calendar: True gives the default method's anchor, with every term that the data supports. False
            gives the textbook form, location from the mean and log scale from log spread, with nothing
            else but the covariates, pooling and recent errors that are asked for.
        member_terms: As in `Anchored`. The textbook form has none.

    Examples:
        >>> EMOS(calendar=False)
        EMOS(calendar=False, member_terms=True)
    """

    calendar: bool = True
    member_terms: bool = True
    name: ClassVar[str] = "emos"

    def layout(self, setup: Setup) -> Layout:
        return anchor.layout(setup, textbook=not self.calendar)

    def fit(self, cases: Cases, setup: Setup) -> Fit:
        ensembles = Ensembles.of(cases, setup)
        fitted = anchor.fit(
            cases, ensembles, setup, textbook=not self.calendar, member_terms=self.member_terms
        )
        members = _quantiles(fitted.held_out, midpoint_levels(20), setup)
        crps = scores.crps(members, cases.observation[fitted.scored]).mean()
        return Fit(fitted.state, fitted.residual, fitted.scored, crps)

    def quantile_function(self, state: State, cases: Cases, levels: Array, setup: Setup) -> Array:
        anchored = anchor.predict(state, cases, Ensembles.of(cases, setup), setup, textbook=not self.calendar)
        return _quantiles(anchored, levels, setup)


def _quantiles(anchored: anchor.Anchor, levels: Array, setup: Setup) -> Array:
    return setup.bounds.from_latent(anchored.location[:, None] + anchored.scale[:, None] * logit(levels))
