"""A recalibrated forecast as a distribution for each case."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from forecast_recal.core.arrays import Array
from forecast_recal.core.numerics import samples
from forecast_recal.core.verification.summaries import exceeds
from forecast_recal.errors import InputError
from forecast_recal.execution.blocks import Output
from forecast_recal.execution.groups import map_groups
from forecast_recal.labelled.attributes import difference_units
from forecast_recal.labelled.checks import as_array, check_choice, check_count, check_units, check_values
from forecast_recal.labelled.pairing.pairs import lay_out
from forecast_recal.labelled.quantiles import LEVEL_ATTRS, check_levels
from forecast_recal.labelled.roles import find_roles
from forecast_recal.labelled.variables import merge_variables, pick

ATOM = "atom"

Values = float | Sequence[float] | Array | xr.DataArray


@dataclass(frozen=True, repr=False, eq=False)
class Distribution:
    """A discrete distribution for each case, from `Model.distribution`.

    Attributes:
        atoms: The values, ascending along the dimension ``atom``; NaN in a case without members.
        weights: Their probabilities, which sum to one.
    """

    atoms: xr.DataArray
    weights: xr.DataArray
    _keys: xr.Variable  # One uint64 per case, made from its labels.
    _member: str  # The name that the forecast gave its members.
    _dims: Mapping[str, str]  # The names of its issue time and lead.

    def __repr__(self) -> str:
        sizes = ", ".join(f"{dim}: {size}" for dim, size in self.atoms.sizes.items())
        return f"<forecast_recal.Distribution {self.atoms.name or ''} ({sizes})>"

    def quantile(self, q: float | Sequence[float] | Array) -> xr.DataArray:
        """The smallest value y with P(Y ≤ y) ≥ q.

        Args:
            q: One level from 0 to 1, or a list of them.

        Returns:
            The quantiles of each case. A list of levels adds the dimension ``quantile``.
        """
        levels = check_levels(q, "Quantile levels")
        result = self._map(partial(_quantiles, levels.ravel()), "quantile", levels.size)
        result = result.assign_coords(quantile=("quantile", levels.ravel(), LEVEL_ATTRS))
        return result if levels.ndim else result.isel(quantile=0)

    def cdf(self, x: Values) -> xr.DataArray:
        """The probability P(Y ≤ x).

        Args:
            x: The threshold, in the forecast's units. A list adds the dimension ``threshold``. A DataArray is
                paired with the cases as in `pair`.

        Returns:
            The probability for each case. It is NaN where the forecast or the threshold is missing.
        """
        threshold = self._threshold(x)
        return self._probability(self.atoms <= threshold, threshold, "cdf")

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
        event = xr.apply_ufunc(
            partial(exceeds, inclusive=inclusive), self.atoms, threshold, dask="parallelized"
        )
        quantity = self.atoms.attrs.get("long_name") or self.atoms.name or "the value"
        relation = "at or above" if inclusive else "above"
        result = self._probability(event, threshold, "exceedance_probability")
        return result.assign_attrs(
            long_name=f"probability that {quantity} is {relation} the threshold",
            relative_to_threshold="greater_than_or_equal_to" if inclusive else "greater_than",
        )

    def mean(self) -> xr.DataArray:
        """The expected value.

        Returns:
            The mean of each case, in the forecast's units.
        """
        return self._like_atoms((self.atoms * self.weights).sum(ATOM, skipna=False))

    def std(self) -> xr.DataArray:
        """The spread about the `mean`.

        Returns:
            The standard deviation of each case, in the forecast's units.
        """
        variance = ((self.atoms - self.mean()) ** 2 * self.weights).sum(ATOM, skipna=False)
        return self._like_atoms(variance**0.5).assign_attrs(_as_spread(self.atoms.attrs))

    def sample(self, size: int, *, seed: int = 0) -> xr.DataArray:
        """Draw random members. The cases are drawn independently, so the members are no trajectories.

        Args:
            size: The number of members.
            seed: Sets the draws. A case gets the same ones however the forecast is chunked or subset.

        Returns:
            An ensemble, whose member dimension is named as the forecast's was.
        """
        size = check_count(size, "size")
        result = self._map(partial(_sample, size, seed), self._member, size)
        return result.assign_coords({self._member: np.arange(size)}).assign_attrs(ensemble_sampling="random")

    def _map(self, function: Any, dim: str, size: int) -> xr.DataArray:
        result = map_groups(
            function,
            {"atoms": self.atoms, "weights": self.weights, "keys": self._keys},
            {"values": Output({dim: size}, per_case=True)},
            groups=(),
            cases=[str(name) for name in self.atoms.dims if name != ATOM],
            independent_cases=True,
        )
        return self._like_atoms(xr.DataArray(result["values"], self.atoms.coords))

    def _like_atoms(self, data: xr.DataArray) -> xr.DataArray:
        return data.drop_attrs(deep=False).assign_attrs(self.atoms.attrs).rename(self.atoms.name)

    def _threshold(self, x: Values) -> xr.DataArray:
        if isinstance(x, xr.DataArray):
            return self._paired(x)
        values = _numbers(x, "Thresholds")
        if not values.ndim:
            return xr.DataArray(values)
        units = {key: value for key, value in self.atoms.attrs.items() if key in ("units", "standard_name")}
        return xr.DataArray(
            values, {"threshold": ("threshold", values, {"long_name": "threshold", **units})}, "threshold"
        )

    def _paired(self, x: xr.DataArray) -> xr.DataArray:
        check_units(self.atoms.attrs.get("units"), x.attrs.get("units"), other="threshold")
        own = find_roles(x, self._dims)
        if not (own.time or own.valid or own.lead) and not set(x.dims) <= set(self.atoms.dims):
            return x.reindex_like(self.atoms)  # It has a dimension of thresholds.
        roles = find_roles(self.atoms, {**self._dims, "member": ATOM})
        return xr.DataArray(
            lay_out(self.atoms, roles, check_values(x, "threshold"), self._dims, owner="threshold")
        )

    def _probability(self, event: xr.DataArray, threshold: xr.DataArray, name: str) -> xr.DataArray:
        total = xr.dot(event, self.weights, dim=ATOM).clip(0, 1).where(~event.all(ATOM), 1.0)
        known = self.atoms.isel({ATOM: 0}).notnull() & threshold.notnull()
        result: xr.DataArray = total.where(known).drop_attrs(deep=False).assign_attrs(units="1").rename(name)
        return result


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
        return merge_variables({name: each.quantile(q) for name, each in self.data_vars.items()})

    def cdf(self, x: Values | xr.Dataset) -> xr.Dataset:
        """The probability P(Y ≤ x).

        Args:
            x: As in `Distribution.cdf`, or a Dataset with a threshold for each variable.

        Returns:
            The probabilities for each variable.
        """
        return merge_variables({name: self[name].cdf(own) for name, own in self._thresholds(x).items()})

    def exceedance(self, x: Values | xr.Dataset, *, inclusive: bool = False) -> xr.Dataset:
        """The probability P(Y > x).

        Args:
            x: As in `cdf`.
            inclusive: As in `Distribution.exceedance`.

        Returns:
            The probabilities for each variable.
        """
        return merge_variables(
            {
                name: self[name].exceedance(own, inclusive=inclusive)
                for name, own in self._thresholds(x).items()
            }
        )

    def mean(self) -> xr.Dataset:
        """The expected value.

        Returns:
            The means of each variable.
        """
        return merge_variables({name: each.mean() for name, each in self.data_vars.items()})

    def std(self) -> xr.Dataset:
        """The spread about the `mean`.

        Returns:
            The standard deviations of each variable.
        """
        return merge_variables({name: each.std() for name, each in self.data_vars.items()})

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
        return merge_variables({name: each.sample(size, seed=seed) for name, each in self.data_vars.items()})

    def _thresholds(self, x: Values | xr.Dataset) -> dict[Hashable, Values]:
        if not isinstance(x, xr.Dataset):
            return dict.fromkeys(self.data_vars, x)
        return {name: pick(x, name, "threshold", alone=len(self.data_vars) == 1) for name in self.data_vars}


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


def _quantiles(levels: Array, arrays: dict[str, Array]) -> dict[str, Array]:
    order = np.argsort(levels)
    values = samples.quantiles(arrays["atoms"], arrays["weights"], levels[order][None])
    return {"values": values[:, np.argsort(order)]}


def _sample(size: int, seed: int, arrays: dict[str, Array]) -> dict[str, Array]:
    seeded = arrays["keys"] + np.uint64((seed + 1) % 2**64)
    levels = samples.uniforms(samples.scramble(seeded), size)
    order = np.argsort(levels, axis=1)
    values = samples.quantiles(arrays["atoms"], arrays["weights"], np.take_along_axis(levels, order, 1))
    return {"values": np.take_along_axis(values, np.argsort(order, axis=1), 1)}
