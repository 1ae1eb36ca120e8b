"""Anchored CKME, the default method, which has every rung of the ladder."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from forecast_recal.core import stages
from forecast_recal.core.anchor.families import Plan, full_plan
from forecast_recal.core.arrays import Array
from forecast_recal.core.cases import Cases
from forecast_recal.core.ladder import fitting
from forecast_recal.core.local import residuals
from forecast_recal.core.local.model import KernelFit
from forecast_recal.core.local.version_1 import BlendedKernels
from forecast_recal.core.methods.on_ladder import OnLadder, lower_weights
from forecast_recal.core.network import inputs
from forecast_recal.core.protocol import Fit
from forecast_recal.core.setup import Setup, Term
from forecast_recal.core.similar.model import SimilarErrors
from forecast_recal.errors import check_positive

_LOCAL_WEIGHTS = ("weight_pooled_residuals", "weight_kernel_residuals", "weight_kernel_observations")


@dataclass(frozen=True)
class Anchored(OnLadder):
    """Settings of ``method="anchored"``, the default. They rarely need changing.

    The fit does not tune σ and λ, because that overfits short records.

    Attributes:
        bandwidth: σ of the energy-distance kernels, as a multiple of the median distance.
        ridge: A factor on the kernels' penalties nλ. More gives smoother distributions.
        kernel: False gives every past error the same weight, however unlike its forecast was.
        member_terms: Let members that are clearly better or worse than the rest, such as a
            high-resolution run or the newest of a lagged ensemble, count for more or less.
        shared: False leaves out what is learnt across leads and sites: the network, and unless groups are
            pooled the errors of similar cases.

    Examples:
        >>> Anchored(ridge=2.0)
        Anchored(bandwidth=2.0, ridge=2.0, kernel=True, member_terms=True, shared=True)
    """

    bandwidth: float = 2.0
    ridge: float = 1.0
    kernel: bool = True
    member_terms: bool = True
    shared: bool = True
    name: ClassVar[str] = "anchored"

    def __post_init__(self) -> None:
        check_positive(self.bandwidth, "bandwidth")
        check_positive(self.ridge, "ridge")

    def plan(self, setup: Setup) -> Plan:
        return full_plan(setup, member_terms=self.member_terms)

    def shared_terms(self, setup: Setup) -> tuple[Term, ...]:
        return inputs.network_terms(setup) if self.shared else ()

    def state(self, setup: Setup) -> type[KernelFit | BlendedKernels]:
        return BlendedKernels if setup.stages[stages.LOCAL_FIT] == 1 else KernelFit

    def sizes(self, setup: Setup) -> dict[str, int]:
        return residuals.sizes(setup)

    def fit(self, cases: Cases, setup: Setup, similar: list[SimilarErrors]) -> Fit:
        return fitting.fit(cases, setup, similar, self.plan(setup), has_kernel=True)

    def summary(self, arrays: Mapping[str, Array], setup: Setup) -> dict[str, Array]:
        none = np.zeros_like(arrays["median_distance"])
        if self.state(setup) is BlendedKernels:
            raw, similar, local = arrays["weight_raw"], none, [arrays[name] for name in _LOCAL_WEIGHTS]
        else:
            raw, similar, share = lower_weights(arrays)
            local = [none, share, none] if self.kernel else [share, none, none]
        return {
            "median_distance": arrays["median_distance"],
            "weight_raw": raw,
            "weight_similar_errors": similar,
            **dict(zip(_LOCAL_WEIGHTS, local, strict=True)),
        }
