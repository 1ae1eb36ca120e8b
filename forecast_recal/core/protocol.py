"""What a recalibration method must provide."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Protocol

from forecast_recal.core.arrays import Array
from forecast_recal.core.cases import Cases
from forecast_recal.core.features.raw import SCALE_PER_SIZE
from forecast_recal.core.setup import Setup, Term
from forecast_recal.core.similar.model import SimilarErrors
from forecast_recal.core.stage_arrays import StageArrays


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
    is_replaced: Array  # (group, case): where the last guard took a lower rung


class Forecaster(Protocol):
    """The fit of a block of groups, ready for new cases."""

    def quantiles(self, cases: Cases, levels: Array) -> Issued:
        """The quantiles of `distribution` at ascending levels."""

    def distribution(self, cases: Cases) -> tuple[Issued, Array]:
        """Ascending atoms and their weights, which broadcast to ``(group, case, atom)``."""


class Method(Protocol):
    """A frozen dataclass of settings, which says what it stores and what it can do."""

    name: ClassVar[str]
    takes_covariates: ClassVar[bool]
    takes_history: ClassVar[bool]

    def stages(self, setup: Setup) -> dict[str, int]:
        """The versions of the stages that `fit` gives a model. From then on they are part of the setup."""

    def terms(self, setup: Setup) -> tuple[Term, ...]:
        """Likewise, the terms that `fit` will store coefficients for."""

    def shared_terms(self, setup: Setup) -> tuple[Term, ...]:
        """Likewise, the inputs of the network. A method without that stage has none."""

    def state(self, setup: Setup) -> type[StageArrays]:
        """What a group's own fit leaves."""

    def sizes(self, setup: Setup) -> dict[str, int]:
        """The lengths that `fit` gives the axes of that state, apart from `Setup.axes`."""

    def fit(self, cases: Cases, setup: Setup, similar: list[SimilarErrors]) -> Fit:
        """Fit a block of groups. `similar` holds that rung's fit for each fold, if the model has it."""

    def forecaster(self, arrays: Mapping[str, Array], setup: Setup) -> Forecaster:
        """For the model's `arrays` of some groups that were fitted."""

    def atom_count(self, setup: Setup) -> int:
        """How many atoms its distributions have."""

    def summary(self, arrays: Mapping[str, Array], setup: Setup) -> dict[str, Array]:
        """What the fit chose, from those of a model's `arrays` that have one value for each group."""
