"""Step 3: giving each case to the first of a variable's fits that can serve it.

Most models have one fit. One of several sources has backup fits, for the runs in which a source is late. A
saved model may also have one for new leads and sites. A fit serves each `local_clock` by itself.
"""

from collections.abc import Sequence
from functools import reduce
from operator import and_, or_
from typing import NamedTuple

import xarray as xr

from forecast_recal.errors import InputError
from forecast_recal.execution.lazy import may_be_any
from forecast_recal.recalibration.forecast import CheckedForecast
from forecast_recal.recalibration.predict.matching import MatchedForecast
from forecast_recal.recalibration.predict.positions import Positions, find_groups, select
from forecast_recal.recalibration.predict.prepare import Prepared
from forecast_recal.recalibration.variable_model import VariableModel, is_served

_ALL_CASES = xr.Variable((), True)


class _Candidate(NamedTuple):
    """What one fit can do for a forecast."""

    model: VariableModel
    groups: Positions
    is_able: xr.Variable  # the cases that it has the sources and the places for
    is_fitted: xr.Variable  # the groups that it does not merely pass through


def match(prepared: Prepared) -> tuple[list[MatchedForecast], xr.Variable]:
    """The forecast, matched with each fit that is needed; and which of its groups are recalibrated."""
    candidates = _candidates(prepared.model, prepared.forecast)
    shares = list(zip(candidates, _share_out(candidates), strict=True))
    needed = [(candidate, cases) for candidate, cases in shares if may_be_any(cases)] or shares[-1:]
    matches = [
        MatchedForecast.of(candidate.model, candidate.groups, cases, prepared) for candidate, cases in needed
    ]
    matches = [each for matched in matches for each in matched.by_clock()]
    return matches, reduce(or_, (candidate.is_fitted for candidate in candidates))


def merge(matches: Sequence[MatchedForecast], values: Sequence[xr.Variable]) -> xr.Variable:
    """Each case's values from the match that serves it."""
    merged = values[0]
    for matched, own in zip(matches[1:], values[1:], strict=True):
        merged = own.where(matched.is_served, merged)
    return merged


def _candidates(model: VariableModel, forecast: CheckedForecast) -> list[_Candidate]:
    """Of the fits whose sources the forecast has, those with more of them first."""
    given = forecast.check_sources(model.spec.sources, "forecast")
    fits = [each for each in (model, *model.backups) if set(each.spec.sources) <= given]
    if not fits:
        raise InputError(f"The model had too few cases to learn from the sources {sorted(given)} alone.")
    has_fit_for_new = any(each.spec.for_new_places for each in fits)
    is_seen = _ALL_CASES
    if has_fit_for_new:
        is_seen = reduce(
            and_, (where >= 0 for where in find_groups(model, forecast, leaves_new=True).values()), is_seen
        )

    candidates = []
    for each in fits:
        is_own_place = ~is_seen if each.spec.for_new_places else is_seen
        if is_own_place.any():
            groups = find_groups(each, forecast, leaves_new=has_fit_for_new and not each.spec.for_new_places)
            is_fitted = is_served(select(each.state.variables["status"], groups))
            is_new = reduce(or_, (where < 0 for where in groups.values()), ~_ALL_CASES)
            is_fitted = (is_fitted & ~is_new) | (is_new & each.serves_new_places)
            is_able = forecast.has_sources(each.spec.sources) & is_own_place
            candidates.append(_Candidate(each, groups, is_able, is_fitted & is_own_place))
    return candidates


def _share_out(candidates: list[_Candidate]) -> list[xr.Variable]:
    """Each case goes to the first that is able and fitted, or else to the first that is able."""
    if len(candidates) == 1:
        return [_ALL_CASES]
    taken, shares = ~_ALL_CASES, []
    for candidate in candidates:
        shares.append(candidate.is_able & candidate.is_fitted & ~taken)
        taken = taken | shares[-1]
    for k, candidate in enumerate(candidates):
        shares[k] = shares[k] | (candidate.is_able & ~taken)
        taken = taken | shares[k]
    return shares
