"""The terms that the regression may use, in families that are kept or shrunk together, and their priors.

A `Plan` lists them. A `Design` holds their values on the training cases, standardised so that a prior means
the same in any units.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple

import numpy as np

from forecast_recal.core.arrays import Array
from forecast_recal.core.cases import YEARS, Cases
from forecast_recal.core.features import terms
from forecast_recal.core.features.reference import Features
from forecast_recal.core.features.terms import COSINE, SINE
from forecast_recal.core.numerics import masked
from forecast_recal.core.numerics.samples import mean_and_spread
from forecast_recal.core.spec import ModelSpec, Term

# The Wald statistic, per degree of freedom, that a family needs to stay in the regression.
_FREE, _LIKELY, _DOUBTFUL = 0.0, 1.0, 2.0

_KNOTS = (-1.0, 0.0, 1.0)  # of bends, in standard deviations
SEASONAL_YEARS = 1.5  # In less, the season cannot be told from the weather of one year.
_WEEKLY_DAYS = 20  # Nor, in less than this, a weekday or an hour from the weather that it happened to have.
_LEAST_HALF_LIFE = 2.0  # in issue intervals, with which recent errors fade across a gap
_LOG_FLOOR = 0.1  # under a size whose logarithm is a term
_CASES_FOR_SCALE = 10  # in each category. Fewer say nothing of its scale, and make the fit slow.
_MEMORY_YEARS = 3.0
_SEASONAL_MONTHS = 11  # of the twelve, that a record must have seen
SPREAD_FLOOR, _HIGH_FLOOR, _TEXTBOOK_FLOOR = 0.3, 1.0, 0.02  # under the spread, in typical spreads
_ROOM_FLOOR = 0.5  # under the distance from a bound, in usual ones

_SHIFT = 0.3  # Several terms together may explain much of the error,
_STRETCH = 0.2  # and the spread, the season or recent errors much of its size.
_SLIGHT_STRETCH = 0.12  # A weekday or a covariate rarely does, and their factors multiply.

LOCATION, SCALE = 0, 1  # the two sides of the regression
CONSTANT = 0  # the first term

_CONSTANT_BELOW = 1e-6  # A term with a smaller standard deviation does not vary.
_USUAL_DEVIATION = 1.5  # of errors with no long tail, in typical errors


class Prior(NamedTuple):
    """What is believed of a standardised term's coefficient, in typical errors or in log scale."""

    evidence: float
    size: float  # the largest standard deviation that the data may give it
    mean: float = 0.0  # of the coefficient of the term as it is, not standardised


_KEPT_OUT = Prior(np.nan, np.nan)
_USUAL_WIDTH = Prior(_FREE, 0.3)  # The scale is near the typical error,
_FOLLOWS_SPREAD = Prior(_FREE, _STRETCH, mean=0.5)  # and goes some way with the spread.


class Candidate(IntEnum):
    """Kinds of family that come in dozens, most of them useless, and must pass a test to be tried."""

    MEMBER = 1
    COVARIATE = 2


def covers_seasons(cases: Cases) -> Array:
    """The groups whose cases span well over a year, and nearly all months."""
    months = np.floor(cases.calendar[..., YEARS] % 1 * 12)
    seen = (months[:, None] == np.arange(12)[:, None]).any(axis=2)
    return np.asarray((seen.sum(axis=1) >= _SEASONAL_MONTHS) & (_years_spanned(cases) >= SEASONAL_YEARS))


def _covers_weeks(cases: Cases) -> Array:
    """The groups whose cases span about three weeks or more."""
    return _years_spanned(cases) * 365.25 >= _WEEKLY_DAYS


def _years_spanned(cases: Cases) -> Array:
    return np.diff(masked.extremes(cases.calendar[..., YEARS], cases.present), axis=1)[:, 0]


@dataclass(frozen=True)
class Family:
    """Terms, and their priors in the location and in the log scale."""

    terms: tuple[Term, ...]
    location: Prior = _KEPT_OUT
    scale: Prior = _KEPT_OUT
    available: Callable[[Cases], Array] | None = None  # for which groups, if not for all
    candidate: Candidate | None = None
    source: int = 0  # which member or covariate: the families of one are tried together


@dataclass(frozen=True)
class Plan:
    """All that tells one regression from another."""

    families: tuple[Family, ...]  # the first is the constant
    is_validated: bool  # False issues the fit as it is, whatever held-out cases say of it.
    memory_years: float  # Old cases fade by e over this, or over the training period if that is longer.

    @property
    def terms(self) -> tuple[Term, ...]:
        return tuple(term for family in self.families for term in family.terms)


def full_plan(spec: ModelSpec, *, member_terms: bool) -> Plan:
    """Every term that the data may support."""
    families = [
        Family(_one("constant"), Prior(_LIKELY, np.inf), _USUAL_WIDTH),
        *_ensemble_families(spec),
        *_calendar_families(),
        *_source_families(spec),
        *recent_families(spec),
        *_covariate_families(spec, bends=True),
    ]
    if spec.factors:  # Pooled leads follow a trend, which a new one can follow too.
        families.append(Family(_one("log_lead"), Prior(_DOUBTFUL, _SHIFT), Prior(_LIKELY, 2 * _STRETCH)))
    if member_terms and len(spec.members) > 1:
        families += [
            Family(_one("member", k), Prior(_LIKELY, 2 * _SHIFT), candidate=Candidate.MEMBER, source=k)
            for k in range(len(spec.members))
        ]
    return Plan(tuple(families), is_validated=True, memory_years=_MEMORY_YEARS)


def textbook_plan(spec: ModelSpec) -> Plan:
    """Location from the mean, and log scale from log spread.

    After Messner et al. (2014), doi:10.1175/MWR-D-13-00355.1.
    """
    families = [
        Family(_one("constant"), Prior(_FREE, np.inf), Prior(_FREE, np.inf)),
        Family(_one("level"), location=Prior(_FREE, 4 * _SHIFT)),
        Family(_one("log_spread", _TEXTBOOK_FLOOR), scale=Prior(_FREE, _STRETCH)),
        *_source_families(spec),
        *recent_families(spec),
        *_covariate_families(spec, bends=False),
    ]
    return Plan(tuple(families), is_validated=False, memory_years=np.inf)


def _one(name: str, *arguments: float) -> tuple[Term, ...]:
    return (Term(name, arguments),)


def waves(name: str, harmonics: Iterable[int]) -> tuple[Term, ...]:
    """The cosine and the sine of each harmonic."""
    return tuple(Term(name, (harmonic, phase)) for harmonic in harmonics for phase in (COSINE, SINE))


def _ensemble_families(spec: ModelSpec) -> list[Family]:
    families = [
        Family(_one("level"), location=Prior(_LIKELY, _SHIFT)),
        # Two floors under the spread let the data say how far to trust a very narrow ensemble.
        Family(_one("log_spread", SPREAD_FLOOR), Prior(_DOUBTFUL, _SHIFT), _FOLLOWS_SPREAD),
        Family(_one("log_spread", _HIGH_FLOOR), scale=Prior(_LIKELY, _STRETCH)),
    ]
    if spec.model_bounds.bounded:
        room = Family(_one("log_room", _ROOM_FLOOR), Prior(_DOUBTFUL, _SHIFT), Prior(_LIKELY, _STRETCH))
        return [*families, room]
    bends = tuple(Term("level_bend", (knot,)) for knot in _KNOTS)
    return [*families, Family(bends, location=Prior(_DOUBTFUL, _SHIFT))]


def _source_families(spec: ModelSpec) -> list[Family]:
    """Sources start out equal, however many members each has."""
    sources = tuple(Term("source", (number,)) for number in spec.compared_sources)
    return [Family(sources, Prior(_LIKELY, 2 * _SHIFT, mean=1 / len(sources)))] if sources else []


def _calendar_families() -> list[Family]:
    likely, doubtful = Prior(_LIKELY, _SHIFT), Prior(_DOUBTFUL, _SHIFT)
    doubtful_stretch = Prior(_DOUBTFUL, _SLIGHT_STRETCH)
    weekdays = tuple(Term("weekday", (day,)) for day in range(7))
    return [
        Family(waves("season", [1]), likely, Prior(_LIKELY, _STRETCH), covers_seasons),
        Family(waves("season", [2]), doubtful, doubtful_stretch, covers_seasons),
        Family(waves("season_by_level", [1]), doubtful, _KEPT_OUT, covers_seasons),
        Family(weekdays, doubtful, doubtful_stretch, _covers_weeks),
        Family(waves("issue_hour", [1, 2]), likely, doubtful_stretch, _covers_weeks),
        Family(waves("valid_hour", [1, 2]), likely, doubtful_stretch, _covers_weeks),
    ]


def recent_families(spec: ModelSpec) -> list[Family]:
    """The terms of known errors, for an adaptive model."""
    if not spec.adaptive:
        return []
    memories = range(len(spec.constants.half_lives))
    likely, doubtful, stretch = Prior(_LIKELY, _SHIFT), Prior(_DOUBTFUL, _SHIFT), Prior(_DOUBTFUL, _STRETCH)
    latest = [Family(_one("latest_error"), location=Prior(_DOUBTFUL, 2 * _SHIFT))]
    return [
        *(latest if spec.lead_count > 1 else ()),
        *(Family(_one("recent_error", k, _LEAST_HALF_LIFE), location=likely) for k in memories),
        *(Family(_one("recent_size", k, _LEAST_HALF_LIFE, _LOG_FLOOR), scale=stretch) for k in memories),
        *(Family(_one("recent_move", k, _LEAST_HALF_LIFE), location=doubtful) for k in memories),
        Family(_one("recent_move_size", 0, _LEAST_HALF_LIFE, _LOG_FLOOR), scale=stretch),
    ]


def _covariate_families(spec: ModelSpec, *, bends: bool) -> list[Family]:
    """A line in each covariate, and then any `bends` in those that have one column."""
    lines, curves = [], []
    stretch, kind = Prior(_DOUBTFUL, _SLIGHT_STRETCH), Candidate.COVARIATE
    for owner in dict.fromkeys(spec.columns):
        columns = [column for column, each in enumerate(spec.columns) if each == owner]
        straight = tuple(Term("covariate", (column,)) for column in columns)
        scale = stretch if spec.cases >= _CASES_FOR_SCALE * len(columns) else _KEPT_OUT
        lines.append(Family(straight, Prior(_LIKELY, _SHIFT), scale, candidate=kind, source=owner))
        if bends and len(columns) == 1:
            bent = tuple(Term("covariate_bend", (columns[0], knot)) for knot in _KNOTS)
            curves.append(Family(bent, Prior(_DOUBTFUL, _SHIFT), stretch, candidate=kind, source=owner))
    return lines + curves


@dataclass(frozen=True)
class Design:
    """Terms, and what is known of their coefficients, which are laid out as ``(group, side, term)``."""

    values: Array  # (group, term, case); zero where missing
    centre: Array  # (group, term)
    spread: Array  # (group, term)
    usable: Array  # (group, side, term)
    family: Array  # (side, term): a number that those shrunk together share
    evidence: Array  # (side, term)
    least_penalty: Array  # (group, side, term); above zero even without a prior
    prior_mean: Array  # (group, side, term)
    candidate: Array  # (term,): its kind of `Candidate`, or zero
    source: Array  # (term,)

    @classmethod
    def of(cls, plan: Plan, features: Features, error: Array) -> "Design":
        """`error` is that of each case's ensemble mean, in typical errors."""
        families = plan.families
        owner = np.repeat(np.arange(len(families)), [len(family.terms) for family in families])
        values = terms.evaluate(plan.terms, features)
        centre, spread, varies = _standardise(values, features.cases.present.sum(axis=1))

        priors = np.array([[each.location, each.scale] for each in families])
        evidence, size, mean = priors[owner].T
        for test in filter(None, {family.available for family in families}):
            is_tested = np.array([family.available is test for family in families])[owner]
            varies[np.ix_(~test(features.cases), is_tested)] = False
        usable = varies[:, None] & ~np.isnan(evidence)
        kinds = np.array([each.candidate or 0 for each in families])
        sources = np.array([family.source for family in families])
        # A covariate may explain rare errors that are far above the typical one, as a promotion's are.
        is_shift_by_covariate = (kinds[owner] == Candidate.COVARIATE) & np.array([[True], [False]])
        rare_errors = np.maximum(masked.deviation(error, features.cases.present) / _USUAL_DEVIATION, 1)
        size = size * np.where(is_shift_by_covariate, rare_errors[:, None, None], 1)
        return cls(
            values=values,
            centre=centre,
            spread=spread,
            usable=usable,
            family=np.stack([owner, owner + len(families)]),
            evidence=evidence,
            least_penalty=1 / size**2 + 1e-12,
            prior_mean=np.where(usable, mean * spread[:, None], 0.0),
            candidate=kinds[owner],
            source=sources[owner],
        )

    @cached_property
    def expected(self) -> Array:
        """``(group, side, case)``: what the priors' means give."""
        return np.asarray(self.prior_mean @ self.values)

    def is_a(self, kind: Candidate) -> Array:
        """Which terms are candidates of this kind."""
        return np.asarray(self.candidate == kind)


def _standardise(values: Array, counts: Array) -> tuple[Array, Array, Array]:
    """In place, by the first `counts` cases. Returns the centres, the spreads, and which terms vary."""
    centre, spread = np.empty((2, *values.shape[:2]))
    for group, count in enumerate(counts):
        centre[group], spread[group] = mean_and_spread(values[group, :, :count])
    centre[np.isnan(centre)] = 0
    varies = spread > _CONSTANT_BELOW
    spread[~varies] = 1
    centre[:, CONSTANT], varies[:, CONSTANT] = 0, True
    values -= centre[..., None]
    values *= 1 / spread[..., None]
    values[np.isnan(values)] = 0
    return centre, spread, varies
