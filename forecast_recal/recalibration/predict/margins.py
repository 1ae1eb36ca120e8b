"""Applying the fitted model of one variable to a forecast."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from forecast_recal import limits
from forecast_recal.core.numerics import samples
from forecast_recal.core.numerics.arrays import Array
from forecast_recal.errors import warn
from forecast_recal.execution.blocks import BlockFunction, Output
from forecast_recal.execution.groups import map_blocks
from forecast_recal.labelled import labels
from forecast_recal.labelled.covariates.columns import COVARIATE, column_owners, given_names
from forecast_recal.labelled.pairing.pairs import case_coords
from forecast_recal.labelled.roles import QUANTILE, group_dims
from forecast_recal.labelled.time import times
from forecast_recal.recalibration.distribution import ATOM
from forecast_recal.recalibration.forecast import CheckedForecast, block_cases
from forecast_recal.recalibration.predict.block_margins import Ordering, Predictor
from forecast_recal.recalibration.predict.history import History
from forecast_recal.recalibration.predict.matching import Placement, matched_dims
from forecast_recal.recalibration.predict.unusual import Watch
from forecast_recal.recalibration.variable_model import VariableModel


@dataclass(frozen=True)
class Application:
    """A forecast, matched with the model's groups."""

    frame: CheckedForecast
    part: VariableModel
    inputs: dict[str, xr.DataArray | xr.Variable]
    state: dict[str, xr.Variable]
    cases: tuple[str, ...]
    predictor: Predictor
    watch: Watch | None

    @classmethod
    def of(
        cls, placement: Placement, covariates: Any, history: History | None, *, watchful: bool
    ) -> "Application":
        """If `watchful`, it warns of a faulty history and of a run that is unlike the training."""
        part, frame, state = placement.part, placement.frame, placement.state()
        inputs = frame.inputs(part.spec, covariates, placement.coordinates(frame))
        inputs |= placement.codes | placement.neighbours(frame)
        inputs |= {"time_key": _hash(frame.line.issue), "key": case_keys(frame, part)}
        if history is not None:
            matrix = inputs["covariates"]
            assert isinstance(matrix, xr.Variable)
            inputs |= history.inputs(placement, covariates, matrix, watchful=watchful)
        watch = Watch.of(frame, part.spec, [*inputs.values(), *state.values()]) if watchful else None
        predictor = placement.predictor(frame, watch.once if watch else None)
        return cls(frame, part, inputs, state, placement.cases, predictor, watch)

    def warn_of_gaps(self) -> None:
        """A covariate that ends early, or lacks a site, is more often an oversight than a gap."""
        covariates, encoding, frame = self.inputs["covariates"], self.part.spec.covariates, self.frame
        given = np.isin(list(encoding), given_names(encoding))[list(column_owners(encoding))]
        if covariates.chunks is not None or not given.any():
            return
        missing = xr.Variable(covariates.dims, np.isnan(covariates.values[..., given]))
        timed = [dim for dim in missing.dims if dim in (*frame.line.issue.dims, frame.lead_dim)]
        sites = [dim for dim in missing.dims[:-1] if dim not in timed]
        if timed and (share := float(missing.all(sites).any(COVARIATE).mean())):
            warn(f"A covariate is missing for {share:.1%} of the valid times. There it counts as average.")
        elif sites and (lacking := missing.all(timed).any(COVARIATE)).any():
            place = labels.show_place(frame.data, labels.first_place(xr.DataArray(lacking)))
            count = f"{int(lacking.sum()):,} of {lacking.size:,}"
            warn(f"A covariate is missing at {count} sites, first at {place}. There it counts as average.")

    def members(self, count: int, ordering: Ordering) -> xr.Variable:
        """`count` members of each case, along the forecast's own dimension for them."""
        function = partial(self.predictor.members, count, ordering)
        values = self._map(function, {"members": Output({"_new": count}, per_case=True)})["members"]
        return xr.Variable([*values.dims[:-1], self.frame.member], values.data)

    def quantiles(self, levels: Array) -> xr.Variable:
        """At ascending levels, along a last dimension ``quantile``."""
        output = Output({"_new": len(levels)}, per_case=True)
        values = self._map(partial(self.predictor.quantiles, levels), {"quantiles": output})["quantiles"]
        return xr.Variable([*values.dims[:-1], QUANTILE], values.data)

    def atoms(self) -> tuple[xr.Variable, xr.Variable]:
        """The values and the weights of each case's distribution."""
        frame, spec = self.frame, self.part.spec
        size = max(spec.method.atom_count(spec.setup), frame.data.sizes[frame.member])
        if frame.data.chunks is None:
            limits.refuse_above(
                frame.data.size // frame.data.sizes[frame.member] * size,
                limits.DISTRIBUTION_ATOMS,
                f"atoms, at {size:,} a case",
                "Pass forecast.chunk(), and the distribution is worked out piece by piece.",
            )
        outputs = dict.fromkeys(("atoms", "weights"), Output({ATOM: size}, per_case=True))
        result = self._map(partial(self.predictor.atoms, size), outputs)
        return result["atoms"], result["weights"]

    def _map(self, function: BlockFunction, outputs: dict[str, Output]) -> dict[str, xr.Variable]:
        data = self.frame.data
        results = map_blocks(
            function,
            self.inputs,
            {**outputs, "oddities": Output(per_case=True, dtype=np.int8)},
            groups=[str(dim) for dim in data.dims if dim not in (*self.cases, self.frame.member)],
            cases=self.cases,
            block_cases=block_cases(max(size for out in outputs.values() for size in out.sizes.values())),
            per_group=self.state,
            independent_cases=True,
            label="predicting",
        )
        if self.watch is not None:
            self.watch.report(xr.DataArray(results["oddities"], case_coords(data, self.frame.roles)))
        return results


def _hash(values: xr.Variable) -> xr.Variable:
    flat = labels.plain(values.values).ravel()
    flat = flat.astype(object) if flat.dtype.kind in "UT" else flat
    return xr.Variable(values.dims, pd.util.hash_array(flat).reshape(values.shape))


def case_keys(frame: CheckedForecast, part: VariableModel) -> xr.Variable:
    """A number for each case that depends on its labels alone, whether they are dimensions or scalars."""
    data, lead = frame.data, frame.roles.lead
    names = {*matched_dims(part, frame), *part.spec.pool, *group_dims(data, frame.roles)}
    names -= {part.spec.lead, lead, frame.lead_dim}
    parts = [times.lead_numbers(data[lead])[0]] if lead else []
    for name in sorted(map(str, names)):
        if name in data.dims or name in data.coords:
            parts.append(data[name].variable)
    key = _hash(frame.line.issue)
    for each in parts:
        key = key.copy(data=samples.scramble(key.values)) ^ _hash(each)
    return key
