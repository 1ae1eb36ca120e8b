"""A recalibrated forecast as a distribution for each case."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cached_property, partial
from math import prod
from typing import Any

import numpy as np
import xarray as xr

from forecast_recal import limits
from forecast_recal.core import atoms
from forecast_recal.core.arrays import Array
from forecast_recal.core.methods.forecaster import atom_levels
from forecast_recal.errors import InputError
from forecast_recal.execution.chunking import in_blocks
from forecast_recal.execution.mapping import Arrays, Output, map_blocks
from forecast_recal.execution.progress import is_lazy
from forecast_recal.labelled.attributes import difference_units
from forecast_recal.labelled.checks import as_array, check_choice, check_count, check_units, check_values
from forecast_recal.labelled.pairing.pairs import lay_out
from forecast_recal.labelled.quantiles import LEVEL_ATTRS, check_levels
from forecast_recal.labelled.roles import QUANTILE, find_roles
from forecast_recal.labelled.variables import merge_variables, pick
from forecast_recal.recalibration.forecast import CheckedForecast, block_cases
from forecast_recal.recalibration.ordered import is_ordered
from forecast_recal.recalibration.predict.issuing import MatchedRun, predict
from forecast_recal.recalibration.predict.margins import Summary, summarised
from forecast_recal.recalibration.predict.run_inputs import Prepared, Request

ATOM = "atom"
_PART = "_atom_part"  # the value, and the weight
_DRAW = "_draw"
_NOTHING = xr.Variable((), 0)  # for a summary that needs only the atoms
_RELATIONS = {
    "greater_than": "above",
    "greater_than_or_equal_to": "at or above",
    "less_than_or_equal_to": "at or below",
}

Values = float | Sequence[float] | Array | xr.DataArray


@dataclass(frozen=True, repr=False, eq=False)
class Distribution:
    """A discrete distribution for each case, from `Model.distribution`.

    Each method works its result out from the model, a batch of cases at a time. So it needs little more
    memory than that result. Only `atoms` and `weights`, which the scores use, hold every case's values.
    """

    _run: MatchedRun
    _ordered: xr.DataArray | None  # the lazy atoms, where a stated order ties them to those of other cases
    _is_eager: bool  # whether the forecast was given in memory

    def __repr__(self) -> str:
        forecast = self._forecast
        sizes = [f"{dim}: {size}" for dim, size in forecast.data.sizes.items() if dim != forecast.member]
        return f"<forecast_recal.Distribution {forecast.data.name or ''} ({', '.join(sizes)})>"

    @property
    def atoms(self) -> xr.DataArray:
        """The values, ascending along the dimension ``atom``; NaN in a case without members."""
        return self._table.isel({_PART: 0})

    @property
    def weights(self) -> xr.DataArray:
        """The probabilities of the `atoms`, which sum to one."""
        weights = self._table.isel({_PART: 1}).drop_vars(["quality", "recalibrated"], errors="ignore")
        return weights.drop_attrs(deep=False).rename("weight")

    def quantile(self, q: float | Sequence[float] | Array) -> xr.DataArray:
        """The smallest value y with P(Y ≤ y) ≥ q.

        Args:
            q: One level from 0 to 1, or a list of them.

        Returns:
            The quantiles of each case. A list of levels adds the dimension ``quantile``.
        """
        levels = check_levels(q, "Quantile levels")
        result = self._summary(
            partial(atoms.quantiles, levels=levels.ravel()), _NOTHING, {QUANTILE: levels.size}
        )
        result = result.assign_coords({QUANTILE: (QUANTILE, levels.ravel(), LEVEL_ATTRS)})
        return result if levels.ndim else result.isel({QUANTILE: 0})

    def cdf(self, x: Values) -> xr.DataArray:
        """The probability P(Y ≤ x).

        Args:
            x: The threshold, in the forecast's units. A list adds the dimension ``threshold``. A DataArray is
                paired with the cases as in `pair`.

        Returns:
            The probability for each case. It is NaN where the forecast or the threshold is missing.
        """
        above = self.exceedance(x)
        return self._as_probability(above.copy(data=1 - above.data), "cdf", "less_than_or_equal_to")

    def exceedance(self, x: Values, *, inclusive: bool = False) -> xr.DataArray:
        """The probability P(Y > x).

        Args:
            x: As in `cdf`.
            inclusive: Whether a value on the threshold counts too, which gives P(Y ≥ x).

        Returns:
            The probability for each case. It is NaN where the forecast or the threshold is missing.
        """
        check_choice(inclusive, (False, True), "inclusive")
        threshold = self._threshold(x)
        own = {str(dim): size for dim, size in threshold.sizes.items() if dim not in self._forecast.data.dims}
        result = self._summary(partial(atoms.exceedance, inclusive=inclusive), threshold.variable, own)
        coords = {name: each.variable for name, each in threshold.coords.items() if name not in result.coords}
        relation = "greater_than_or_equal_to" if inclusive else "greater_than"
        return self._as_probability(result.assign_coords(coords), "exceedance_probability", relation)

    def mean(self) -> xr.DataArray:
        """The expected value.

        Returns:
            The mean of each case, in the forecast's units.
        """
        return self._summary(atoms.mean, _NOTHING, {})

    def std(self) -> xr.DataArray:
        """The spread about the `mean`.

        Returns:
            The standard deviation of each case, in the forecast's units.
        """
        result = self._summary(atoms.standard_deviation, _NOTHING, {})
        return result.assign_attrs(_as_spread(result.attrs))

    def sample(self, size: int, *, seed: int = 0) -> xr.DataArray:
        """Draw random members. The cases are drawn independently, so the members are no trajectories.

        Args:
            size: The number of members.
            seed: Sets the draws. A case gets the same ones however the forecast is chunked or subset.

        Returns:
            An ensemble, whose member dimension is named as the forecast's was.
        """
        size, member = check_count(size, "size"), self._forecast.member
        keys = self._run.matches[0].keys
        result = self._summary(partial(atoms.sample, size=size, seed=seed), keys, {_DRAW: size})
        result = result.rename({_DRAW: member}).assign_coords({member: np.arange(size)})
        return result.assign_attrs(ensemble_sampling="random")

    @property
    def _forecast(self) -> CheckedForecast:
        return self._run.prepared.forecast

    @property
    def _dims(self) -> dict[str, str]:
        """The names of its issue time and lead."""
        return {role: name for role in ("time", "lead") if (name := getattr(self._forecast.roles, role))}

    @cached_property
    def _table(self) -> xr.DataArray:
        data = self._forecast.data
        size = self._run.atom_count if self._ordered is None else self._ordered.sizes[QUANTILE]
        count = self._is_eager * size * data.size // data.sizes[self._forecast.member]
        advice = "Pass forecast.chunk(), and they are worked out piece by piece."
        limits.refuse_above(count, limits.RESULT_VALUES, f"atoms, at {size:,} a case", advice)
        return self._summary(partial(atoms.padded, size=size), _NOTHING, {_PART: 2, ATOM: size})

    def _summary(self, summary: Summary, given: xr.Variable, sizes: dict[str, int]) -> xr.DataArray:
        if self._ordered is None:
            return self._run.summarise(summary, given, sizes)
        levels, weights = atom_levels(self._run.prepared.model.spec.constants)
        cases = self._ordered.isel({QUANTILE: 0}, drop=True)
        values = map_blocks(
            partial(_summarise_block, summary, weights, (*sizes.values(),)),
            {"atoms": self._ordered, "given": given},
            {"values": Output(sizes, per_case=True)},
            groups=list(map(str, cases.dims)),
            cases=(),
            block_cases=block_cases(len(levels) + prod(sizes.values())),
        )["values"]
        result = xr.DataArray(values, cases.coords, name=cases.name, attrs=cases.attrs)
        return result.compute() if self._is_eager else result

    def _threshold(self, x: Values) -> xr.DataArray:
        if isinstance(x, xr.DataArray):
            return self._paired(x)
        values = _numbers(x, "Thresholds")
        if not values.ndim:
            return xr.DataArray(values)
        units = {
            key: value
            for key, value in self._forecast.data.attrs.items()
            if key in ("units", "standard_name")
        }
        return xr.DataArray(
            values, {"threshold": ("threshold", values, {"long_name": "threshold", **units})}, "threshold"
        )

    def _paired(self, x: xr.DataArray) -> xr.DataArray:
        data, roles = self._forecast.data, self._forecast.roles
        check_units(data.attrs.get("units"), x.attrs.get("units"), other="threshold")
        for dim in (dim for dim in x.dims if dim in x.indexes and dim in data.coords and not data[dim].ndim):
            if dim not in (roles.time, roles.valid, roles.lead):  # The forecast is for one of its sites.
                x = x.reindex({dim: data[dim].values[None]}).squeeze(dim, drop=True)
        own = find_roles(x, self._dims)
        if not (own.time or own.valid or own.lead) and not set(x.dims) <= set(data.dims):
            return x.reindex_like(data)  # It has a dimension of thresholds.
        return xr.DataArray(lay_out(data, roles, check_values(x, "threshold"), self._dims, owner="threshold"))

    def _as_probability(self, chance: xr.DataArray, name: str, relation: str) -> xr.DataArray:
        data = self._forecast.data
        quantity = data.attrs.get("long_name") or data.name or "the value"
        described = chance.drop_attrs(deep=False).assign_attrs(
            units="1",
            long_name=f"probability that {quantity} is {_RELATIONS[relation]} the threshold",
            relative_to_threshold=relation,
        )
        return described.rename(name)


@dataclass(frozen=True, repr=False, eq=False)
class DistributionSet:
    """The `Distribution` of each variable of a Dataset, as ``distributions[name]``.

    It has the attributes and methods of a `Distribution`, which here give Datasets, and the scores take it.
    """

    data_vars: Mapping[Hashable, Distribution]

    def __getitem__(self, name: Hashable) -> Distribution:
        return self.data_vars[name]

    def __repr__(self) -> str:
        return "\n".join(map(repr, self.data_vars.values()))

    @property
    def atoms(self) -> xr.Dataset:
        """The values of each variable."""
        return merge_variables({name: each.atoms for name, each in self.data_vars.items()})

    @property
    def weights(self) -> xr.Dataset:
        """The probabilities of the `atoms`."""
        return merge_variables({name: each.weights for name, each in self.data_vars.items()})

    def quantile(self, q: float | Sequence[float] | Array) -> xr.Dataset:
        """The smallest value y with P(Y ≤ y) ≥ q.

        Args:
            q: As in `Distribution.quantile`.

        Returns:
            The quantiles of each variable.
        """
        return self._of_each(lambda each: each.quantile(q))

    def cdf(self, x: Values | xr.Dataset) -> xr.Dataset:
        """The probability P(Y ≤ x).

        Args:
            x: As in `Distribution.cdf`, or a Dataset with a threshold for each variable.

        Returns:
            The probabilities for each variable.
        """
        return self._of_each(Distribution.cdf, x)

    def exceedance(self, x: Values | xr.Dataset, *, inclusive: bool = False) -> xr.Dataset:
        """The probability P(Y > x).

        Args:
            x: As in `cdf`.
            inclusive: As in `Distribution.exceedance`.

        Returns:
            The probabilities for each variable.
        """
        return self._of_each(partial(Distribution.exceedance, inclusive=inclusive), x)

    def mean(self) -> xr.Dataset:
        """The expected value.

        Returns:
            The means of each variable.
        """
        return self._of_each(lambda each: each.mean())

    def std(self) -> xr.Dataset:
        """The spread about the `mean`.

        Returns:
            The standard deviations of each variable.
        """
        return self._of_each(lambda each: each.std())

    def sample(self, size: int, *, seed: int = 0) -> xr.Dataset:
        """Draw random members of each variable.

        The variables share their random numbers, so a member that is high in one is high in all. For
        independent draws, sample each variable with a seed of its own.

        Args:
            size: The number of members.
            seed: As in `Distribution.sample`.

        Returns:
            An ensemble of each variable.
        """
        return self._of_each(lambda each: each.sample(size, seed=seed))

    def _of_each(self, result: Callable[..., xr.DataArray], *thresholds: Values | xr.Dataset) -> xr.Dataset:
        """Variables that are sorted together are computed together."""
        results, is_due = {}, False
        for name, each in self.data_vars.items():
            alone = len(self.data_vars) == 1
            own = [
                pick(x, name, "threshold", alone=alone) if isinstance(x, xr.Dataset) else x
                for x in thresholds
            ]
            results[name] = result(replace(each, _is_eager=False), *own)
            is_due |= each._is_eager and each._ordered is not None
        merged = merge_variables(results)
        return merged.compute() if is_due else merged


def distributions(variables: Mapping[Any, Prepared]) -> dict[Any, Distribution]:
    """`Model.distribution`, by the name of the variable."""
    runs = {name: MatchedRun.of(_kept(prepared)) for name, prepared in variables.items()}
    spec = next(iter(variables.values())).model.spec
    ordered = {name: run for name, run in runs.items() if is_ordered(run.prepared.model.spec)}
    # Atoms can be sorted across cases only if they all stand for the same levels.
    sorted_atoms = predict(ordered, Request(None, atom_levels(spec.constants)[0], "auto")) if ordered else {}
    return {
        name: Distribution(runs[name], sorted_atoms.get(name), not is_lazy(prepared.forecast.data))
        for name, prepared in variables.items()
    }


def _kept(prepared: Prepared) -> Prepared:
    """A copy, since the user may change the forecast later. Atoms that must be sorted come in chunks."""
    forecast, spec = prepared.forecast, prepared.model.spec
    data, stated, capacity = deepcopy((forecast.data, forecast.stated, prepared.capacity))
    if is_ordered(spec) and data.size:
        most = block_cases(len(atom_levels(spec.constants)[0])) * data.sizes[forecast.member]
        data = in_blocks(data, data, [forecast.member, forecast.lead_dim], most)
    return prepared._replace(forecast=replace(forecast, data=data, stated=stated), capacity=capacity)


def _summarise_block(
    summary: Summary, weights: Array, shape: tuple[int, ...], cases: Arrays, _: Arrays
) -> Arrays:
    values = summarised(summary, cases["atoms"], weights, np.atleast_3d(cases["given"]))
    values[np.isnan(cases["atoms"][:, 0, 0])] = np.nan
    return {"values": values.reshape(len(values), 1, *shape)}


def _as_spread(attrs: Mapping[Hashable, Any]) -> dict[str, str]:
    """In CF, the cell method is what tells a spread of temperature from a temperature."""
    described = {"cell_methods": f"{attrs.get('cell_methods', '')} realization: standard_deviation".strip()}
    if "long_name" in attrs:
        described["long_name"] = f"standard deviation of {attrs['long_name']}"
    return described | difference_units(attrs.get("units"))


def _numbers(given: Any, what: str) -> Array:
    values = as_array(given)
    if values.dtype.kind not in "fiu" or values.ndim > 1:
        raise InputError(f"{what} must be a number or a list of numbers, not {given!r}.")
    return values.astype(float)
