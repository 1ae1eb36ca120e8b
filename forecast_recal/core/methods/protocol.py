"""What a recalibration method must provide."""

from dataclasses import dataclass
from typing import Any, ClassVar, Generic, Protocol, TypeVar

from forecast_recal.core.compute import Array
from forecast_recal.core.features.cases import Cases, Setup, Term
from forecast_recal.core.shared.lessons import Lessons
from forecast_recal.core.state import State

Fitted = TypeVar("Fitted", bound=State)


@dataclass(frozen=True)
class Fit(Generic[Fitted]):
    """A fitted block of groups. The scores and counts are ``(group,)``."""

    state: Fitted
    residual: Array  # (group, case): standardised errors, whose ranks order members under history coupling
    crps_raw: Array  # on the cases that cross-validation scored
    crps_recalibrated: Array
    effective_cases: Array
    converged: Array
    covariate_worth: Array  # (group, covariate)
    lessons: Lessons | None = None  # for the shared stage


class Method(Protocol):
    """A frozen dataclass of settings, which says what it stores and what it can do."""

    name: ClassVar[str]
    state: ClassVar[type[State]]
    reported: ClassVar[tuple[str, ...]]  # the arrays of the state that appear in the summary
    takes_covariates: ClassVar[bool]
    takes_history: ClassVar[bool]

    def terms(self, setup: Setup) -> tuple[Term, ...]:
        """The terms that `fit` will store coefficients for. From then on they are part of the setup."""

    def shared_terms(self, setup: Setup) -> tuple[Term, ...]:
        """Likewise for the inputs of the shared stage. A method without that stage has none."""

    def sizes(self, setup: Setup) -> dict[str, int]:
        """The lengths that `fit` gives the axes of its state, apart from `Setup.axes`."""

    def fit(self, cases: Cases, setup: Setup) -> Fit[Any]:
        """Fit a block of groups, each blind to the others."""

    def quantiles(self, state: Any, cases: Cases, levels: Array, setup: Setup) -> Array:
        """``(group, case, level)``: the quantiles of `distribution` at ascending levels."""

    def atom_count(self, setup: Setup) -> int:
        """How many atoms `distribution` returns."""

    def distribution(self, state: Any, cases: Cases, setup: Setup) -> tuple[Array, Array]:
        """Ascending atoms and their weights, which broadcast to ``(group, case, atom)``."""
