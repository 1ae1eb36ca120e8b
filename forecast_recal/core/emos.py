"""EMOS: the anchor alone."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy.special import logit

from forecast_recal.core import anchor, scores
from forecast_recal.core.compute import Array
from forecast_recal.core.distance import evenly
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

    Examples:
        >>> EMOS(calendar=False)
        EMOS(calendar=False)
    """

    calendar: bool = True
    name: ClassVar[str] = "emos"

    def layout(self, setup: Setup) -> Layout:
        return anchor.layout(setup)

    def fit(self, cases: Cases, setup: Setup) -> Fit:
        fitted = anchor.fit(cases, Ensembles.of(cases, setup), setup, textbook=not self.calendar)
        scored = evenly(len(cases), 20_000)
        location, scale = (part[scored, None] for part in fitted.held_out)
        members = setup.bounds.from_latent(location + scale * logit(midpoint_levels(20)))
        crps = scores.crps(members, cases.observation[scored]).mean()
        return Fit(fitted.state, anchor.residuals(fitted), scored, crps)

    def quantile_function(self, state: State, cases: Cases, levels: Array, setup: Setup) -> Array:
        location, scale = anchor.predict(state, cases, Ensembles.of(cases, setup), setup)
        return setup.bounds.from_latent(np.asarray(location[:, None] + scale[:, None] * logit(levels)))
