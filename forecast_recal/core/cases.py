"""What a method is given: the cases of a block of groups."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace

import numpy as np

from forecast_recal.core.arrays import Array, Rows, take_rows

YEARS, WEEKDAY, ISSUE_HOUR, VALID_HOUR = range(4)  # the columns of `Cases.calendar`
SITE, LEAD = range(2)  # the columns of `Cases.place`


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
    latest: Array  # (..., item): see `features.recent.Latest`
    adjustment: Array  # (..., item): see `tracking.Adjustment`; none in training
    observation: Array
    earlier_changes: Array  # (..., 2): the number and mean size of its series' changes before the training
    place: Array  # (..., 2): its site and its lead among all those of the model; −1 for a new one
    neighbours: Array  # (..., column): latent ensemble means of the same run at other leads
    borrowed_bias: Array  # (..., 2): see `similar.nearby.borrowed_bias`; zeros for a series with own errors
    effect: Array  # what `similar.covariate_effects` adds to the latent members
    member_places: Array | None = None  # where each training member stands, or −1; None in training
    member_sources: Array | None = None  # the number of each member's source

    def select(self, groups: Array | slice, cases: Array | slice = slice(None)) -> "Cases":
        """Some of the groups, and the same cases of each."""
        return self._map(lambda values: values[groups][:, cases])

    def take(self, rows: Rows) -> "Cases":
        """Each group's own ``rows: (group, row)``."""
        return self._map(lambda values: take_rows(values, rows))

    def _map(self, function: Callable[[Array], Array]) -> "Cases":
        names = [each.name for each in fields(self) if not each.name.startswith("member_")]
        return replace(self, **{name: function(getattr(self, name)) for name in names})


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
