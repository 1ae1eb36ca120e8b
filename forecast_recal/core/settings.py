"""The settings of the methods, as users give them. `Anchored` and `EMOS` set up one implementation."""

from dataclasses import asdict, dataclass
from typing import Any, ClassVar

from forecast_recal.errors import InputError, check_positive


@dataclass(frozen=True)
class Anchored:
    """Settings of ``method="anchored"``, the default. They rarely need changing.

    The fit does not tune σ and λ, because that overfits short records.

    Attributes:
        bandwidth: σ of the energy-distance kernels, as a multiple of the median distance.
        ridge: A factor on the kernels' penalties nλ. More gives smoother distributions.
        kernel: False leaves out CKME: there is no calibration, and every past error gets the same weight,
            however unlike its forecast was.
        member_terms: Let members that are clearly better or worse than the rest, such as a
            high-resolution run or the newest of a lagged ensemble, count for more or less.
        shared: False leaves out what is learnt across leads and sites: the network, the calibration, and
            unless groups are pooled the errors of similar cases. What is left is the regression of `EMOS`.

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


@dataclass(frozen=True)
class EMOS:
    """Settings of ``method="emos"``: a logistic distribution, censored at the bounds, by likelihood.

    Attributes:
        calendar: True gives the default method's regression, with every term that the data supports, and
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


@dataclass(frozen=True)
class CKME:
    """Settings of ``method="ckme"``, which puts weight βᵢ on each training observation.

        β(q) = (K + nλI)⁻¹ k(·, q), projected onto the simplex;    k(p, q) = exp(−D(p, q) / σ)

    A record of over 50,000 cases is thinned evenly. Over 5,000, neighbouring observations share one value.

    Attributes:
        bandwidth: σ, as a multiple of the median distance. None chooses it by cross-validation, and
            bounds the cost: the kernel is then approximated on at most 128 of the training cases.
        ridge: nλ. None chooses it by cross-validation.
        root: Use √D in place of D, as the authors' experiments do.

    Examples:
        >>> CKME(bandwidth=2.0)
        CKME(bandwidth=2.0, ridge=None, root=False)
    """

    bandwidth: float | None = None
    ridge: float | None = None
    root: bool = False
    name: ClassVar[str] = "ckme"

    def __post_init__(self) -> None:
        for name, value in (("bandwidth", self.bandwidth), ("ridge", self.ridge)):
            if value is not None:
                check_positive(value, name)


Method = Anchored | CKME | EMOS
METHODS: dict[str, type[Any]] = {method.name: method for method in (Anchored, CKME, EMOS)}


def resolve_method(method: Any) -> Method:
    """The settings object for a name, or the object itself."""
    found: Method = METHODS[method]() if isinstance(method, str) and method in METHODS else method
    if type(found) not in METHODS.values():
        raise InputError(
            f"method is {method!r}. It must be one of {', '.join(map(repr, METHODS))}, "
            "or a settings object such as CKME(ridge=1.0)."
        )
    return found


def method_settings(method: Method) -> dict[str, Any]:
    """A method's settings as plain values."""
    return {key: value.item() if hasattr(value, "item") else value for key, value in asdict(method).items()}
