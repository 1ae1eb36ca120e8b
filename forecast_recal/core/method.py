"""What a recalibration method is given, and what it must provide."""

from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar, Protocol

import numpy as np

from forecast_recal.core.bounds import Bounds
from forecast_recal.core.compute import Array

State = dict[str, Array]  # A fitted group. Arrays may come back padded with NaN to their declared size.
Layout = dict[str, tuple[dict[str, int], type]]  # For each array of the state: its axes and float type.


@dataclass(frozen=True)
class Setup:
    """What all groups of a model share."""

    cases: int  # per group, at most
    members: int
    bounds: Bounds
    covariates: tuple[int, ...] = ()  # for each column, the covariate that it comes from
    factors: tuple[int, ...] = ()  # the number of pooled units of each kind: sites, leads, or pairs of them
    adaptive: bool = False


@dataclass(frozen=True)
class Cases:
    """One group's cases. Each has at least one member and, in training, an observation."""

    members: Array  # (case, member), NaN where missing
    issue: Array  # (case,)
    valid: Array  # (case,)
    calendar: Array  # (case, 4): time in years, weekday, and hour of issue and of validity; NaN if unknown
    covariates: Array  # (case, column)
    units: Array  # (case, factor): the pooled unit, −1 for a new one
    recent: Array  # (case, feature): see `core.recent`
    observation: Array  # (case,)
    member_places: Array | None = None  # where each training member stands, or −1; None in training

    def __len__(self) -> int:
        return len(self.members)

    def __getitem__(self, index: Any) -> "Cases":
        arrays = (field.name for field in fields(self) if field.name != "member_places")
        return replace(self, **{name: getattr(self, name)[index] for name in arrays})


@dataclass(frozen=True)
class Fit:
    """A fitted group."""

    state: State
    residual: Array  # (case,): standardised errors, whose ranks order members under history coupling
    scored: Array  # the cases that cross-validation scored
    crps: float  # their mean out-of-fold CRPS


class Method(Protocol):
    """A frozen dataclass of settings. Arrays of its state whose axes are ``{}`` appear in the summary."""

    name: ClassVar[str]

    def layout(self, setup: Setup) -> Layout:
        """The arrays that `fit` returns."""

    def fit(self, cases: Cases, setup: Setup) -> Fit:
        """Fit one group."""

    def quantiles(self, state: State, cases: Cases, levels: Array, setup: Setup) -> Array:
        """``(case, level)``: the quantiles of `distribution` at ascending levels."""

    def atom_count(self, setup: Setup) -> int:
        """The most atoms that `distribution` returns."""

    def distribution(self, state: State, cases: Cases, setup: Setup) -> tuple[Array, Array]:
        """Ascending atoms and their weights, which broadcast to ``(case, atom)``."""


_TAIL = np.array([2e-5, 1e-4, 2.5e-4, 5e-4, 1e-3, 1.75e-3])
_GRID = np.concatenate([_TAIL, np.arange(1, 400) / 400, 1 - _TAIL[::-1]])
_CELL_ENDS = np.append((_GRID[1:] + _GRID[:-1]) / 2, 1.0)


class OnGrid:
    """The distribution of a method that has a quantile function: atoms every 0.25%, closer in the tails."""

    def quantile_function(self, state: State, cases: Cases, levels: Array, setup: Setup) -> Array:
        raise NotImplementedError

    def quantiles(self, state: State, cases: Cases, levels: Array, setup: Setup) -> Array:
        cells, repeat = np.unique(np.searchsorted(_CELL_ENDS, levels - 1e-12), return_inverse=True)
        return self.quantile_function(state, cases, _GRID[cells], setup)[:, repeat]

    def atom_count(self, setup: Setup) -> int:
        return len(_GRID)

    def distribution(self, state: State, cases: Cases, setup: Setup) -> tuple[Array, Array]:
        return self.quantile_function(state, cases, _GRID, setup), np.diff(_CELL_ENDS, prepend=0.0)[None]
