"""Reducing a forecast's cases to one result per group, and what each case counts for in that."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import numpy as np
import pandas as pd
import xarray as xr

from forecast_recal.core.arrays import Array
from forecast_recal.core.numerics import samples
from forecast_recal.core.numerics.sampling import Sampling
from forecast_recal.core.numerics.threads import BATCH_VALUES, batches, run
from forecast_recal.core.verification import serial
from forecast_recal.core.verification.summaries import FINE_MEMBERS
from forecast_recal.errors import InputError, note
from forecast_recal.execution.mapping import GroupFunction, Labelled, Output, map_groups
from forecast_recal.labelled import geography, labels
from forecast_recal.labelled.attributes import difference_units
from forecast_recal.labelled.checks import check_values, is_negative, refuse
from forecast_recal.labelled.pairing.pairs import lay_out
from forecast_recal.labelled.roles import Roles, case_dims, group_dims, no_issue_time, resolve
from forecast_recal.labelled.time import times
from forecast_recal.verification.paired_forecast import Paired

CONFIDENCE = 0.95  # of a mean score, and of a difference

Pool = str | Iterable[str]
CaseWeights = Literal["area", "equal"] | xr.DataArray | None


@dataclass(frozen=True)
class Grouping:
    """Which dimensions of some per-case values hold a group's cases, and which tell the groups apart."""

    template: xr.DataArray
    roles: Roles
    cases: tuple[str, ...]
    groups: tuple[str, ...]
    weights: xr.Variable  # of the cases

    @classmethod
    def of(cls, pairs: Paired, pool: Pool, template: xr.DataArray | None = None) -> "Grouping":
        """For values that lie as the `template` does, by default as the observation."""
        template, roles = pairs.observation if template is None else template, pairs.roles
        pooled = resolve(template, roles, pool, "pool")
        if roles.time is None and not pooled:
            raise no_issue_time(template)
        weights = pairs.case_weights.mean(
            [dim for dim in pairs.case_weights.dims if dim not in template.dims]
        )
        cases, groups = case_dims(template, roles, pooled), group_dims(template, roles, pooled)
        return cls(template, roles, cases, groups, weights)

    def without(self, vector: Sequence[str]) -> "Grouping":
        """For a score of whole vectors, each of which has the mean weight of its components."""
        weights = self.weights.mean([dim for dim in vector if dim in self.weights.dims])
        return replace(self, cases=tuple(dim for dim in self.cases if dim not in vector), weights=weights)

    def weight_of(self, values: xr.DataArray) -> xr.DataArray:
        """That of each case, and zero where its value is missing."""
        return values.notnull() * self.weights

    def mean(self, values: xr.DataArray) -> xr.DataArray:
        """Each group's weighted mean of the values that are there."""
        weight = self.weight_of(values).sum(self.cases)
        total = (values.fillna(0) * self.weights).sum(self.cases)
        return ratio(total, weight)

    def issue(self) -> xr.Variable:
        """The issue times, as numbers."""
        return times.timeline(self.template, replace(self.roles, lead=None, valid=None)).issue

    def keys(self) -> xr.Variable:
        """One uint64 per case of a group, made from its labels, so that their order does not matter."""
        keys = xr.Variable((), np.uint64(0))
        for dim in self.cases:
            own = pd.util.hash_array(labels.plain(self.template[dim]).astype(str).astype(object))
            keys = keys ^ xr.Variable(dim, own)
        issue = self.issue()
        return keys ^ issue.copy(data=samples.scramble(issue.values.astype(float).view(np.uint64)))

    def map(
        self,
        function: GroupFunction,
        inputs: Mapping[str, Labelled],
        outputs: Mapping[str, Output],
        label: str | None = None,
    ) -> xr.Dataset:
        """`map_groups`, with the groups' coordinates on the result."""
        results = map_groups(function, inputs, outputs, groups=self.groups, cases=self.cases, label=label)
        kept = {n: c.variable for n, c in self.template.coords.items() if set(c.dims) <= set(self.groups)}
        return xr.Dataset(results, kept)

    def mean_test(self, values: xr.DataArray, confidence: float) -> xr.Dataset:
        """`count`, `mean`, `lower`, `upper` and `p_value`, taking one issue time's values together."""
        issue = self.issue() if self.roles.time else xr.Variable((), 0.0)
        pooled = [dim for dim in self.cases if dim not in issue.dims]
        weight = self.weight_of(values)
        per_case = {"totals": values.fillna(0) * self.weights, "weights": weight, "counts": weight > 0}
        inputs = {name: each.sum(pooled) for name, each in per_case.items()}
        outputs = {"count": Output(dtype=np.int64), **dict.fromkeys(serial.MeanTest._fields, Output())}
        by_time = replace(self, cases=tuple(map(str, issue.dims)))
        return by_time.map(partial(_mean_test, confidence), {**inputs, "issue": issue}, outputs)


def _mean_test(confidence: float, arrays: dict[str, Array]) -> dict[str, float]:
    time = np.unique(arrays["issue"], return_inverse=True)[1]
    totals, weights = (np.bincount(time, arrays[name]) for name in ("totals", "weights"))
    return {"count": arrays["counts"].sum(), **serial.mean_test(totals, weights, confidence)._asdict()}


def weighted(found: Mapping[str, Paired], weights: CaseWeights, pool: Pool) -> dict[str, Paired]:
    """`with_weights`, for forecasts on their common cases."""
    by_case = with_weights(next(iter(found.values())), weights, pool).case_weights
    return {name: replace(pairs, case_weights=by_case) for name, pairs in found.items()}


def with_weights(pairs: Paired, weights: CaseWeights, pool: Pool) -> Paired:
    """With the user's `weights` on the cases. Without any, the cells of a pooled grid count by their area."""
    if isinstance(weights, xr.DataArray):
        given = refuse(
            check_values(weights, "weights"), is_negative, "A weight is negative", "Use 0 or more."
        )
        by_case = lay_out(pairs.members, pairs.roles, given, None, owner="weights", by_day=True).compute()
        if by_case.isnull().any():
            note(f"{float(by_case.isnull().mean()):.1%} of the cases have no weight, and are left out.")
        return replace(pairs, case_weights=by_case.fillna(0).astype(float))
    if weights is None:
        weights = usual_weights(pairs, pool)
    if not isinstance(weights, str) or weights not in ("area", "equal"):
        raise InputError(f'weights is {weights!r}. It must be "area", "equal" or a DataArray.')
    if weights == "equal":
        return pairs
    if not _has_cells(pairs.observation):
        raise InputError('weights="area" needs a grid with latitudes. For stations, give a DataArray.')
    return replace(pairs, case_weights=geography.areas(pairs.observation))


def usual_weights(pairs: Paired, pool: Pool) -> Literal["area", "equal"]:
    """By area, if the `pool` takes together the latitudes of a grid."""
    cases = pairs.observation
    pooled = set(resolve(cases, pairs.roles, pool, "pool"))
    has_latitudes = pooled and _has_cells(cases) and pooled & set(cases[geography.latitude(cases)].dims)
    return "area" if has_latitudes else "equal"


def _has_cells(cases: xr.DataArray) -> bool:
    """Whether it lies on a grid, or on a meridian or the zonal means of one."""
    return geography.is_grid(cases) or geography.latitude(cases) in cases.dims


def per_case(
    function: Callable[..., Sequence[Array]], pairs: Paired, results: int = 1, sizes: Mapping[str, int] = {}
) -> list[xr.DataArray]:
    """Apply ``function(members, weights, observation)`` to batches of cases.

    It gives a list of `results`, each with a row for each case and any further dimensions in `sizes`.
    """
    weights = xr.Variable(pairs.member, np.ones(pairs.members.sizes[pairs.member]))
    inputs: dict[str, Labelled] = {
        "members": pairs.members,
        "weights": weights if pairs.weights is None else pairs.weights,
        "observation": pairs.observation,
    }
    outputs = {str(number): Output(dict(sizes), per_case=True) for number in range(results)}
    cases = list(map(str, pairs.observation.dims))
    found = map_groups(
        partial(_in_batches, function), inputs, outputs, groups=(), cases=cases, independent_cases=True
    )
    return [xr.DataArray(result, pairs.observation.coords) for result in found.values()]


def _in_batches(function: Callable[..., Sequence[Array]], arrays: dict[str, Array]) -> dict[str, Array]:
    cases, members = arrays["members"].shape
    parts = run(
        lambda rows: function(*(array[rows].astype(np.float64, order="C") for array in arrays.values())),
        batches(cases, BATCH_VALUES // members),
    )
    return {str(number): np.concatenate(own) for number, own in enumerate(zip(*parts, strict=True))}


def as_members(pairs: Paired, count: int = FINE_MEMBERS) -> Paired:
    """The same forecast as equally weighted members: a `Distribution` becomes `count` quantiles."""
    if not pairs.sampling.is_exact:
        return pairs
    (members,) = per_case(partial(_quantiles, count), pairs, sizes={pairs.member: count})
    members.attrs = pairs.members.attrs
    return replace(pairs, members=members, weights=None, sampling=Sampling.QUANTILES)


def _quantiles(count: int, atoms: Array, weights: Array, _: Array) -> list[Array]:
    return [samples.quantiles(atoms, weights, samples.midpoint_levels(count)[None])]


def ratio(top: xr.DataArray, bottom: xr.DataArray) -> xr.DataArray:
    """NaN where the `bottom` is not positive."""
    return top / bottom.where(bottom > 0)


def skill_of(score: xr.DataArray, reference: xr.DataArray) -> xr.DataArray:
    """The share of the reference's score that is removed."""
    return 1 - ratio(score, reference)


def annotate(result: xr.Dataset, descriptions: Mapping[str, tuple[str, str | None]]) -> xr.Dataset:
    """The variables that `descriptions` names, in its order, each with its long name and units."""
    result = result[list(descriptions)]
    for name, (long_name, units) in descriptions.items():
        result[name].attrs = {"long_name": long_name, **difference_units(units)}
    result.attrs = {}
    return result


def check_share(value: float, option: str) -> float:
    """Return `value` if it lies strictly between 0 and 1."""
    if not (isinstance(value, int | float | np.number) and 0 < value < 1):
        raise InputError(f"{option} is {value!r}. It must be a number between 0 and 1, such as 0.8.")
    return float(value)
