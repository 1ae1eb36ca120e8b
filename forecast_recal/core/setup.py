"""What all groups of a model share. A model keeps the numbers that it was fitted with."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from forecast_recal.core.numerics.bounds import Bounds
from forecast_recal.core.numerics.sampling import Sampling


@dataclass(frozen=True)
class TrackingRules:
    """Windows and priors count verified cases. A prior counts for more where errors persist."""

    # Each mixture gives the shares of the raw ensemble and of the recent errors' forecast.
    mixtures: tuple[tuple[float, float], ...] = ((0.0, 0.0), (0.5, 0.0), (1.0, 0.0), (0.0, 0.5), (0.0, 1.0))
    mixture_prior: tuple[float, ...] = (1.0, 0.1, 0.05, 0.3, 0.15)
    mixture_rate: float = 0.75  # the log weight that a mixture loses with one average case's worth of loss
    first_cases: float = 2.0  # With so many, the mixtures count half.
    chance_bias: float = 0.5  # of the errors' size: the recent errors' forecast trusts such a bias by half
    window: int = 150
    taper: float = 3.0  # A case's weight is the share of its window that is left, to this power.
    width_prior: float = 3.0  # the excess misses that hold a log stretch of one in balance
    stretch_range: tuple[float, float] = (-0.75, 1.5)  # of its logarithm
    reach: float = 1.1  # usual widths: a wider forecast is moved by no more than one of this width
    tail_widths: float = 2.0  # Quantiles further from the median move with the one that is so far.
    shift_prior: float = 50.0  # cases without a bias


class Term(NamedTuple):
    """One input of the anchor: the name of a formula in `features.terms`, and its arguments."""

    name: str
    arguments: tuple[float, ...] = ()


@dataclass(frozen=True)
class Constants:
    """The numbers that prediction needs. A model keeps those that it was fitted with."""

    half_lives: tuple[float, ...] = (0.5, 5.0, 30.0)  # of the recent errors, in cases
    error_limit: float = 12.0  # the most that one recent error counts for, in usual sizes
    log_scale_limit: float = 12.0  # keeps the scale of a perfect forecast above zero
    kernel_members: int = 24  # Larger ensembles enter the kernel as this many quantiles.
    context_limit: float = 3.0  # on a covariate in the kernel, in standard deviations
    knot_reach: float = 7.5  # the logit of the last level at which a training distribution is kept
    grid_steps: int = 400  # between the atoms of a distribution, apart from those of the tails
    grid_tail: tuple[float, ...] = (2e-5, 1e-4, 2.5e-4, 5e-4, 1e-3, 1.75e-3)
    most_atoms: int = 5000  # Past this, training cases of plain CKME with neighbouring values share an atom.
    neighbour_leads: tuple[int, ...] = (-2, -1, 1, 2)  # that the network sees, from its own
    jitter: float = 1e-10  # on the diagonal of plain CKME's kernel among its landmarks


@dataclass(frozen=True)
class Setup:
    """What all groups of a model share."""

    cases: int  # per group, at most
    members: int
    bounds: Bounds
    sampling: Sampling = Sampling.RANDOM
    covariates: tuple[int, ...] = ()  # for each column, the covariate that it comes from
    factors: tuple[int, ...] = ()  # the number of pooled units of each kind: sites, leads, or pairs of them
    series: int = 1  # in a group: the combinations of its pooled dimensions
    adaptive: bool = False
    screen: bool = True  # whether values that look like faults are left out
    sites: int = 1  # of the whole model: the combinations of all dimensions but time, lead and member
    leads: int = 1
    neighbours: int = 0  # columns of `Cases.neighbours`
    sources: int = 0  # that the members come from, if they were combined
    terms: tuple[Term, ...] = ()  # of the anchor
    shared_terms: tuple[Term, ...] = ()  # of the network; none without it
    constants: Constants = field(default_factory=Constants)
    tracking: TrackingRules | None = None
    bound_margin: float = 0.0  # how far inside the bounds the least and the greatest observation lie
    coordinate_columns: tuple[int, ...] = ()  # those of the covariates that say where a site is
    position_columns: tuple[int, ...] = ()  # where the latitude and the longitude stand among those
    stages: Mapping[str, int] = field(default_factory=dict)  # the version of each
    bandwidth: float = 2.0  # of the kernels, in median distances
    ridge: float = 1.0  # a factor on their penalties

    @property
    def groups(self) -> int:
        """How many the model has."""
        return self.sites * self.leads // self.series

    @property
    def given_bounds(self) -> Bounds:
        """The least and the greatest possible observation."""
        return Bounds(self.bounds.lower + self.bound_margin, self.bounds.upper - self.bound_margin)

    @property
    def covariate_count(self) -> int:
        return len(set(self.covariates))

    @property
    def compared_sources(self) -> range:
        """The sources that get terms: none if there is only one."""
        return range(self.sources if self.sources > 1 else 0)

    @property
    def axes(self) -> dict[str, int]:
        """The axes of a model's arrays whose lengths follow from the setup."""
        return {
            "anchor_term": len(self.terms),
            "covariate_column": len(self.covariates),
            "neighbour_column": self.neighbours,
            "given_covariate": self.covariate_count,
            "pooled_unit": self.series,
            "known_series": self.series + 1,
            "pooled_effect": sum(size + 1 for size in self.factors),
            "effect_item": 3,
            "size_law_item": 4,
            "range_end": 2,
            "side": 2,
        }
