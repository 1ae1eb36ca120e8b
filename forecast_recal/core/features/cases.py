"""What a method is given: the cases of a block of groups, and what all groups of a model share."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import NamedTuple

import numpy as np

from forecast_recal.core.bounds import Bounds
from forecast_recal.core.compute import Array
from forecast_recal.core.sampling import Sampling
from forecast_recal.core.tracking.rules import Rules

YEARS, WEEKDAY, ISSUE_HOUR, VALID_HOUR = range(4)  # the columns of `Cases.calendar`
SITE, LEAD = range(2)  # the columns of `Cases.place`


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
    neighbour_leads: tuple[int, ...] = (-2, -1, 1, 2)  # that the shared network sees, from its own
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
    shared_terms: tuple[Term, ...] = ()  # of the shared network; none without it
    constants: Constants = field(default_factory=Constants)
    tracking: Rules | None = None
    bound_margin: float = 0.0  # how far inside the bounds the least and the greatest observation lie
    coordinate_columns: tuple[int, ...] = ()  # those of the covariates that say where a site is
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


@dataclass(frozen=True)
class Cases:
    """The cases of a block of groups, as ``(group, case, ...)``.

    Groups differ in how many cases they have, so some are not `present`. Those hold harmless values that
    count for nothing. In training the present ones come first, in order of issue, and the rest repeat the
    last of them.
    """

    present: Array
    members: Array  # (..., member): NaN where missing, but never all
    issue: Array
    valid: Array
    calendar: Array  # (..., 4): time in years, weekday, and hour of issue and of validity; NaN if unknown
    covariates: Array  # (..., column)
    series: Array  # which of the group's pooled series it belongs to; −1 for a new one
    units: Array  # (..., factor): likewise, for each kind of pooled unit
    recent: Array  # (..., feature): see `features.recent`
    adjustment: Array  # (..., item): see `tracking.rivals.Adjustment`; none in training
    observation: Array
    earlier_changes: Array  # (..., 2): the number and mean size of its series' changes before the training
    place: Array  # (..., 2): its site and its lead among all those of the model; −1 for a new one
    neighbours: Array  # (..., column): latent ensemble means of the same run at other leads
    member_places: Array | None = None  # where each training member stands, or −1; None in training
    member_sources: Array | None = None  # the number of each member's source

    def select(self, groups: Array | slice, cases: Array | slice = slice(None)) -> "Cases":
        """Some of the groups, and the same cases of each."""
        return self._map(lambda values: values[groups][:, cases])

    def take(self, rows: Array) -> "Cases":
        """Each group's own ``rows: (group, row)``."""
        return self._map(lambda values: take_rows(values, rows))

    def _map(self, function: Callable[[Array], Array]) -> "Cases":
        names = [each.name for each in fields(self) if not each.name.startswith("member_")]
        return replace(self, **{name: function(getattr(self, name)) for name in names})


def take_rows(values: Array, rows: Array) -> Array:
    """From ``values: (group, case, ...)``, each group's own ``rows: (group, row)``."""
    groups, cases = values.shape[:2]
    wrapped = rows - rows // cases * cases  # NumPy vectorises this, and not the remainder.
    flat = wrapped + cases * np.arange(len(rows))[:, None]
    return np.asarray(np.take(values.reshape(groups * cases, *values.shape[2:]), flat, axis=0))


def by_series(values: Array, count: int) -> Array:
    """``(group, case, ...)``, in which a group's `count` series take turns, as ``(series, time, ...)``."""
    groups, cases, *own = values.shape
    split = values.reshape(groups, cases // count, count, *own)
    return split.swapaxes(1, 2).reshape(groups * count, cases // count, *own)


def by_case(values: Array, count: int) -> Array:
    """The inverse of `by_series`."""
    series, times, *own = values.shape
    split = values.reshape(series // count, count, times, *own)
    return split.swapaxes(1, 2).reshape(series // count, count * times, *own)


def training_order(cases: Cases) -> Array:
    """The rows that put each group's present cases first, by issue time and then by value.

    So a fit does not depend on the order of its input. The last present row fills the remaining places.
    """
    order = np.lexsort((cases.observation, cases.issue, ~cases.present), axis=1)
    last = cases.present.sum(axis=1, keepdims=True) - 1
    return take_rows(order, np.minimum(np.arange(order.shape[1]), last))


def for_training(cases: Cases, order: Array) -> Cases:
    """The cases in their `training_order`."""
    present = np.arange(order.shape[1]) < cases.present.sum(axis=1, keepdims=True)
    return replace(cases.take(order), present=present)
