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
from forecast_recal.labelled.attributes import difference_units
from forecast_recal.labelled.checks import as_array, check_choice, check_count, check_units, check_values
from forecast_recal.labelled.pairing.pairs import lay_out
from forecast_recal.labelled.quantiles import check_levels
from forecast_recal.labelled.roles import QUANTILE, find_roles
from forecast_recal.labelled.variables import merge_variables, pick
from forecast_recal.recalibration.forecast import CheckedForecast, block_cases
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

    _runs: Mapping[Any, MatchedRun]  # its own, and those of the variables that it must not cross
    _name: Any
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
        request = Request(None, check_levels(q, "Quantile levels"), "auto")
        return self._computed(predict(self._runs, request)[self._name])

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
    def _run(self) -> MatchedRun:
        return self._runs[self._name]

    @property
    def _forecast(self) -> CheckedForecast:
        return self._run.prepared.forecast

    @property
    def _dims(self) -> dict[str, str]:
        """The names of its issue time and lead."""
        return {role: name for role in ("time", "lead") if (name := getattr(self._forecast.roles, role))}

    @cached_property
    def _table(self) -> xr.DataArray:
        data, spec = self._forecast.data, self._run.prepared.model.spec
        size = len(atom_levels(spec.constants)[0]) if spec.ordered else self._run.atom_count
        count = self._is_eager * size * data.size // data.sizes[self._forecast.member]
        advice = "Pass forecast.chunk(), and they are worked out piece by piece."
        limits.refuse_above(count, limits.RESULT_VALUES, f"atoms, at {size:,} a case", advice)
        return self._summary(partial(atoms.padded, size=size), _NOTHING, {_PART: 2, ATOM: size})

    def _summary(self, summary: Summary, given: xr.Variable, sizes: dict[str, int]) -> xr.DataArray:
        spec = self._run.prepared.model.spec
        if not spec.ordered:
            return self._run.summarise(summary, given, sizes)
        # A stated order holds between cases, so their atoms stand for the same levels and are sorted first.
        levels, weights = atom_levels(spec.constants)
        ordered = predict(self._runs, Request(None, levels, "auto"))[self._name]
        cases = ordered.isel({QUANTILE: 0}, drop=True)
        values = map_blocks(
            partial(_summarise_block, summary, weights, (*sizes.values(),)),
            {"atoms": ordered, "given": given},
            {"values": Output(sizes, per_case=True)},
            groups=list(map(str, cases.dims)),
            cases=(),
            block_cases=block_cases(len(levels) + prod(sizes.values())),
        )["values"]
        return self._computed(xr.DataArray(values, cases.coords, name=cases.name, attrs=cases.attrs))

    def _computed(self, result: xr.DataArray) -> xr.DataArray:
        """An ordered forecast was put into chunks here, so its results are lazy only if it was."""
        return result.compute() if self._is_eager and self._run.prepared.model.spec.ordered else result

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
        return self._of_each(lambda each: each.atoms)

    @property
    def weights(self) -> xr.Dataset:
        """The probabilities of the `atoms`."""
        return self._of_each(lambda each: each.weights)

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
        thresholds = self._thresholds(x)
        return self._of_each(lambda each: each.cdf(thresholds[each._name]))

    def exceedance(self, x: Values | xr.Dataset, *, inclusive: bool = False) -> xr.Dataset:
        """The probability P(Y > x).

        Args:
            x: As in `cdf`.
            inclusive: As in `Distribution.exceedance`.

        Returns:
            The probabilities for each variable.
        """
        thresholds = self._thresholds(x)
        return self._of_each(lambda each: each.exceedance(thresholds[each._name], inclusive=inclusive))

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

    def _of_each(self, result: Callable[[Distribution], xr.DataArray]) -> xr.Dataset:
        return merge_variables({name: result(each) for name, each in self.data_vars.items()})

    def _thresholds(self, x: Values | xr.Dataset) -> dict[Hashable, Values]:
        if not isinstance(x, xr.Dataset):
            return dict.fromkeys(self.data_vars, x)
        return {name: pick(x, name, "threshold", alone=len(self.data_vars) == 1) for name in self.data_vars}


def distributions(variables: Mapping[Any, Prepared]) -> dict[Any, Distribution]:
    """`Model.distribution`, by the name of the variable."""
    runs = {name: MatchedRun.of(_kept(prepared)) for name, prepared in variables.items()}
    found = {}
    for name, prepared in variables.items():
        is_among_ordered = isinstance(prepared.model.spec.ordered, tuple)
        is_eager = prepared.forecast.data.__dask_graph__() is None
        found[name] = Distribution(runs if is_among_ordered else {name: runs[name]}, name, is_eager)
    return found


def _kept(prepared: Prepared) -> Prepared:
    """A copy, since the user may change the forecast later. Atoms that must be sorted come in chunks."""
    forecast, spec = prepared.forecast, prepared.model.spec
    data, stated, capacity = deepcopy((forecast.data, forecast.stated, prepared.capacity))
    if spec.ordered:
        most = block_cases(len(atom_levels(spec.constants)[0])) * data.sizes[forecast.member]
        data = in_blocks(data, data, [forecast.member, forecast.lead_dim], most)
    return prepared._replace(forecast=replace(forecast, data=data, stated=stated), capacity=capacity)


def _summarise_block(
    summary: Summary, weights: Array, shape: tuple[int, ...], cases: Arrays, _: Arrays
) -> Arrays:
    values = summarised(summary, cases["atoms"], weights, np.atleast_3d(cases["given"]))
    values[np.isnan(cases["atoms"][:, 0, 0])] = np.nan
    return {"values": values.reshape(-1, 1, *shape)}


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
