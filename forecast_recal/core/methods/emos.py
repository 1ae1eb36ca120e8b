"""EMOS: the anchor alone (Gneiting et al. 2005, doi:10.1175/MWR2904.1)."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

from forecast_recal.core import stages
from forecast_recal.core.anchor.families import Plan, full_plan, textbook_plan
from forecast_recal.core.arrays import Array
from forecast_recal.core.cases import Cases
from forecast_recal.core.ladder import fitting
from forecast_recal.core.local.model import RegressionFit
from forecast_recal.core.local.version_1 import BlendedRegression
from forecast_recal.core.methods.on_ladder import OnLadder, lower_weights
from forecast_recal.core.protocol import Fit
from forecast_recal.core.setup import Setup
from forecast_recal.core.similar.model import SimilarErrors


@dataclass(frozen=True)
class EMOS(OnLadder):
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

    def plan(self, setup: Setup) -> Plan:
        return full_plan(setup, member_terms=self.member_terms) if self.calendar else textbook_plan(setup)

    def state(self, setup: Setup) -> type[RegressionFit | BlendedRegression]:
        return BlendedRegression if setup.stages[stages.LOCAL_FIT] == 1 else RegressionFit

    def sizes(self, setup: Setup) -> dict[str, int]:
        return {}

    def fit(self, cases: Cases, setup: Setup, similar: list[SimilarErrors]) -> Fit:
        return fitting.fit(cases, setup, similar, self.plan(setup), has_kernel=False)

    def summary(self, arrays: Mapping[str, Array], setup: Setup) -> dict[str, Array]:
        if self.state(setup) is BlendedRegression:
            return {"weight_raw": arrays["weight_raw"], "weight_similar_errors": 0 * arrays["weight_raw"]}
        raw, similar, _ = lower_weights(arrays)
        return {"weight_raw": raw, "weight_similar_errors": similar}
