"""The formula behind each term's name.

Saved models refer to these names, so a formula never changes: a new one gets a new name. Each takes the
features and its arguments, as ``(term, 1)`` for a run of terms, and gives ``(group, term, case)``. NaN stands
for an input that is missing.
"""

from collections.abc import Callable, Sequence
from itertools import groupby

import numpy as np

from forecast_recal.core.arrays import Array
from forecast_recal.core.cases import ISSUE_HOUR, VALID_HOUR, WEEKDAY, YEARS, Cases
from forecast_recal.core.features.recent import Latest, Recent
from forecast_recal.core.features.reference import Features
from forecast_recal.core.numerics import masked
from forecast_recal.core.numerics.samples import member_quantiles
from forecast_recal.core.spec import Term

FORMULAS: dict[str, Callable[..., Array]] = {}
COSINE, SINE = 0.0, 0.25  # phases, in cycles

_HOUR = 3600.0


def evaluate(terms: Sequence[Term], features: Features) -> Array:
    """The terms' values, as ``(group, term, case)``."""
    groups, cases = features.ensembles.mean.shape
    values = np.empty((groups, len(terms), cases))
    start = 0
    for name, run in groupby(terms, lambda term: term.name):
        arguments = np.array([term.arguments for term in run], float)
        stop = start + len(arguments)
        values[:, start:stop] = FORMULAS[name](features, *arguments.T[..., None])
        start = stop
    return values


def doubts(terms: Sequence[Term], features: Features) -> dict[int, Array]:
    """By position, the standard deviation of the terms that may be known only in part, ``(group, case)``."""
    return {k: _latest(features).doubt for k, term in enumerate(terms) if term.name == "latest_error"}


def _formula(function: Callable[..., Array]) -> Callable[..., Array]:
    FORMULAS[function.__name__] = function
    return function


def _positions(argument: Array) -> Array:
    return argument[:, 0].astype(np.intp)


@_formula
def constant(features: Features) -> Array:
    return np.ones(1)


@_formula
def level(features: Features) -> Array:
    return features.level[:, None]


@_formula
def open_level(features: Features) -> Array:
    """The ensemble mean as it is, for a comparison between groups."""
    return features.ensembles.mean[:, None]


@_formula
def log_typical_error(features: Features) -> Array:
    return np.asarray(np.log(features.unit * features.ensembles.size)[:, None])


@_formula
def log_lead(features: Features) -> Array:
    return log_leads(features.cases)[:, None]


def log_leads(cases: Cases) -> Array:
    """``(group, case)``: in hours, if times are dates."""
    unit = np.where(np.isnan(cases.calendar[..., YEARS]), 1, _HOUR)
    return np.asarray(np.log1p(np.abs(cases.valid - cases.issue) / unit))


@_formula
def level_bend(features: Features, knot: Array) -> Array:
    return np.asarray(np.abs(level(features) - knot))


@_formula
def log_spread(features: Features, floor: Array) -> Array:
    relative = features.ensembles.spread / features.reference.typical_spread[:, None]
    return np.asarray(np.log(relative[:, None] + floor))


@_formula
def log_room(features: Features, floor: Array) -> Array:
    """How far the ensemble mean is from a bound, relative to the usual."""
    ensembles = features.ensembles
    levels = ensembles.mean, features.reference.level_mean[:, None]
    room, usual = (ensembles.bounds.slope(each * ensembles.size + ensembles.centre) for each in levels)
    relative = room / (usual + 1e-9 * features.unit * ensembles.size)
    return np.asarray(np.log(relative[:, None] + floor))


@_formula
def member(features: Features, number: Array) -> Array:
    """A member's departure from the ensemble mean."""
    ensembles, places = features.ensembles, _positions(number)
    if features.cases.member_places is not None:
        places = features.cases.member_places[places]
    anomaly = ensembles.members[..., places] - ensembles.mean[..., None]
    anomaly[..., places < 0] = np.nan
    return np.asarray(anomaly.transpose(0, 2, 1) / features.unit[..., None])


@_formula
def member_quantile(features: Features, level: Array) -> Array:
    """A quantile of the members, in spreads from their mean."""
    ensembles = features.ensembles
    anomaly = member_quantiles(ensembles.ordered, level[:, 0]) - ensembles.mean[..., None]
    return np.asarray(anomaly.transpose(0, 2, 1) / (ensembles.spread + 1e-3 * features.unit)[:, None])


@_formula
def source(features: Features, number: Array) -> Array:
    """The departure of one source's mean from that of the whole ensemble."""
    ensembles = features.ensembles
    own = np.asarray(features.cases.member_sources == number)[:, None, None] & ~np.isnan(ensembles.members)
    mean = np.where(own.any(axis=3), masked.mean(ensembles.members, own), np.nan)
    return np.asarray((mean - ensembles.mean).transpose(1, 0, 2) / features.unit[..., None])


@_formula
def neighbour(features: Features, column: Array) -> Array:
    return features.neighbours[:, _positions(column)]


def _wave(features: Features, column: int, period: float, harmonic: Array, phase: Array) -> Array:
    times = features.cases.calendar[:, None, :, column]
    if (times == times[:1]).all():  # Groups mostly share their times.
        times = times[:1]
    return np.asarray(np.cos(2 * np.pi * (harmonic * times / period - phase)))


@_formula
def season(features: Features, harmonic: Array, phase: Array) -> Array:
    return _wave(features, YEARS, 1, harmonic, phase)


@_formula
def season_by_level(features: Features, harmonic: Array, phase: Array) -> Array:
    return np.asarray(season(features, harmonic, phase) * level(features))


@_formula
def issue_hour(features: Features, harmonic: Array, phase: Array) -> Array:
    return _wave(features, ISSUE_HOUR, 24, harmonic, phase)


@_formula
def valid_hour(features: Features, harmonic: Array, phase: Array) -> Array:
    return _wave(features, VALID_HOUR, 24, harmonic, phase)


@_formula
def weekday(features: Features, day: Array) -> Array:
    return np.asarray(features.cases.calendar[:, None, :, WEEKDAY] == day)


@_formula
def covariate(features: Features, column: Array) -> Array:
    return features.covariates[:, _positions(column)]


@_formula
def open_covariate(features: Features, column: Array) -> Array:
    """A covariate as it is, for a comparison between groups."""
    return features.cases.covariates[..., _positions(column)].transpose(0, 2, 1)


@_formula
def covariate_bend(features: Features, column: Array, knot: Array) -> Array:
    return np.asarray(np.abs(covariate(features, column) - knot))


def _freshness(features: Features, least_half_life: Array, memory: Array) -> Array:
    """A quick mean fades across a gap in the errors. The slowest stays."""
    half_lives = np.array([*features.spec.constants.half_lives[:-1], np.inf])[_positions(memory), None]
    overdue = np.maximum(Recent.of(features.cases.recent).age - 1, 0)
    return np.asarray(0.5 ** (overdue / np.maximum(half_lives, least_half_life)))


def _over_next_slower(means: Array, memory: Array) -> Array:
    return np.asarray(-np.diff(means, axis=1, append=0)[:, _positions(memory)])


@_formula
def recent_error(features: Features, memory: Array, least_half_life: Array) -> Array:
    """The mean of the known errors, as its excess over the next slower mean."""
    errors = Recent.of(features.cases.recent).error / (features.ensembles.size * features.unit)[:, None]
    return np.asarray(_over_next_slower(errors, memory) * _freshness(features, least_half_life, memory))


def _latest(features: Features) -> Latest:
    cases = features.cases
    return Latest.of(cases.latest).after(cases.valid - cases.issue)


@_formula
def latest_error(features: Features) -> Array:
    """What is left of the site's newest error, of any lead."""
    return _latest(features).error[:, None]


@_formula
def recent_size(features: Features, memory: Array, least_half_life: Array, floor: Array) -> Array:
    """Likewise for the log of their size. All terms of a run share one floor."""
    sizes = Recent.of(features.cases.recent).size / (features.ensembles.size * features.unit)[:, None]
    excess = _over_next_slower(np.log(sizes + floor[0]), memory)
    return np.asarray(excess * _freshness(features, least_half_life, memory))


@_formula
def recent_move(features: Features, memory: Array, least_half_life: Array) -> Array:
    """How far the forecast has moved from the level at which those errors were made."""
    ensembles = features.ensembles
    then = Recent.of(features.cases.recent).level[:, _positions(memory)]
    move = (then - ensembles.centre[:, None]) / ensembles.size[:, None] - ensembles.mean[:, None]
    relative = move / features.reference.level_spread[:, None, None]
    return np.asarray(relative * _freshness(features, least_half_life, memory))


@_formula
def recent_move_size(features: Features, memory: Array, least_half_life: Array, floor: Array) -> Array:
    return np.asarray(np.log(np.abs(recent_move(features, memory, least_half_life)) + floor))
