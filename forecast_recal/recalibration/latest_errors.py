"""Each site's newest verified error, as an input of all its leads.

A block of groups need not hold a site's other leads, so this is worked out beforehand: first each series
screens its errors, and then each site picks among them.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

import numpy as np
import xarray as xr

from forecast_recal.core.features.recent import Latest, Persistence, Verified
from forecast_recal.execution.mapping import Arrays, BlockFunction, Output, map_blocks
from forecast_recal.recalibration.forecast import block_cases

PERSISTENCE = "latest_persistence"  # the array of a model that holds each site's `Persistence`

_ITEM, _PERSISTENCE_ITEM = "_verified_item", "persistence_item"
VERIFIED_SIZES = {_ITEM: len(Verified._fields)}


@dataclass(frozen=True)
class SiteErrors:
    """The `Verified` cases of all leads."""

    values: xr.Variable  # (*sites, lead, *runs, item)
    sites: list[str]

    @classmethod
    def of(cls, values: xr.Variable, lead: str, leads: Sequence[float], runs: Sequence[str]) -> "SiteErrors":
        """`values` has the `VERIFIED_SIZES`, the `leads` along `lead`, and the dimensions of the `runs`."""
        own = (lead, *runs, _ITEM)
        sites = [str(dim) for dim in values.dims if dim not in own]
        ordered = values.isel({lead: np.argsort(leads)[::-1]}).transpose(*sites, *own)
        return cls(xr.Variable([*sites, *(f"_own_{dim}" for dim in own)], ordered.data), sites)

    def persistence(self, issue: xr.Variable) -> xr.Variable:
        """That of each site, over the runs of a training."""
        return self._map(_persistence, issue, {}, Output({_PERSISTENCE_ITEM: len(Persistence._fields)}))

    def latest(self, issue: xr.Variable, persistence: xr.Variable) -> xr.Variable:
        """The input of `make_cases`, for each site and issue time."""
        output = Output({"_latest_item": len(Latest._fields)}, per_case=True)
        return self._map(_latest, issue, {PERSISTENCE: persistence}, output)

    def _map(
        self, function: BlockFunction, issue: xr.Variable, of_sites: dict[str, xr.Variable], output: Output
    ) -> xr.Variable:
        site_cases = prod(self.values.shape[len(self.sites) : -1])
        return map_blocks(
            function,
            {"issue": issue},
            {"result": output},
            groups=self.sites,
            cases=list(map(str, issue.dims)),
            block_cases=block_cases(0) * issue.size // (issue.size + site_cases),
            per_group={"verified": self.values} | of_sites,
        )["result"]


def _persistence(runs: Arrays, sites: Arrays) -> Arrays:
    return {"result": np.stack(Persistence.of(_verified(sites), runs["issue"]), axis=1)}


def _latest(runs: Arrays, sites: Arrays) -> Arrays:
    found = Latest.at(runs["issue"], _verified(sites), Persistence(*sites[PERSISTENCE].T))
    return {"result": np.stack(found, axis=2)}


def _verified(sites: Arrays) -> Verified:
    values = sites["verified"]
    return Verified(*np.moveaxis(values.reshape(len(values), -1, values.shape[-1]), 2, 0))
