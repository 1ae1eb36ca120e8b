"""What the fit of either method gives, and what its forecasts are."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

from forecast_recal.core.arrays import Array
from forecast_recal.core.cases import Cases
from forecast_recal.core.features.ensembles import SCALE_PER_SIZE


class HeldOut(NamedTuple):
    """A logistic forecast of each training case, ``(group, case)``, on the latent scale."""

    location: Array
    scale: Array
    residual: Array  # the observation's, standardised

    @classmethod
    def of(cls, observed: Array, location: Array, size: Array) -> "HeldOut":
        """For errors of this mean absolute `size`."""
        scale = size * SCALE_PER_SIZE
        return cls(location, scale, (observed - location) / scale)


@dataclass(frozen=True)
class Fit:
    """A fitted block of groups. The scores and counts are ``(group,)``."""

    arrays: dict[str, Array]
    held_out: HeldOut  # from which the order of the members is learnt
    crps_raw: Array  # on the cases that cross-validation scored
    crps_recalibrated: Array
    effective_cases: Array
    converged: Array
    covariate_worth: Array  # (group, covariate)


class Issued(NamedTuple):
    """Quantiles or atoms, in the variable's own units."""

    values: Array  # (group, case, level)
    is_replaced: Array  # (group, case): where the last guard took an earlier step


class Forecaster(Protocol):
    """The fit of a block of groups, ready for new cases."""

    def quantiles(self, cases: Cases, levels: Array) -> Issued:
        """The quantiles of `distribution` at ascending levels."""

    def distribution(self, cases: Cases) -> tuple[Issued, Array]:
        """Ascending atoms and their weights: ``(group, case, atom)``, or ``(atom,)`` if all share them."""
