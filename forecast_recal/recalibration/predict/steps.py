"""The steps by which a run goes through a model. Each has a module of its own beside this one."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import xarray as xr

from forecast_recal.recalibration.distribution import Distribution
from forecast_recal.recalibration.predict import labelling, margins
from forecast_recal.recalibration.predict.check import Inputs, Request, check
from forecast_recal.recalibration.predict.history import add_history
from forecast_recal.recalibration.predict.ordering import order
from forecast_recal.recalibration.predict.prepare import prepare
from forecast_recal.recalibration.predict.routing import match, merge
from forecast_recal.recalibration.variable_model import VariableModel


def predict(models: Sequence[VariableModel], inputs: Inputs, request: Request) -> dict[Any, xr.DataArray]:
    """`Model.predict`, by the name of the variable."""
    results = {}
    for name, (model, own_inputs) in check(models, inputs).items():
        prepared = prepare(model, own_inputs)
        # There are several matches only if some cases need a backup fit, as when a source is late.
        matches, recalibrated = match(prepared)
        values = []
        for matched in matches:
            matched = add_history(matched, prepared)
            quantiles = margins.quantiles(matched, request.levels(prepared.forecast))
            values.append(order(matched, quantiles, request))
        labelled = labelling.label(merge(matches, values), prepared, recalibrated, request)
        results[name] = labelling.with_provenance(labelled, model, recalibrated)
    return results


def distribution(models: Sequence[VariableModel], inputs: Inputs) -> dict[Any, Distribution]:
    """`Model.distribution`, by the name of the variable. It needs no order."""
    results = {}
    for name, (model, own_inputs) in check(models, inputs).items():
        prepared = prepare(model, own_inputs)
        matches, recalibrated = match(prepared)
        by_match = [margins.atoms(add_history(matched, prepared)) for matched in matches]
        atoms, weights = (merge(matches, each) for each in zip(*by_match, strict=True))
        result = labelling.as_distribution(atoms, weights, prepared, matches[0].keys)
        results[name] = replace(result, atoms=labelling.with_provenance(result.atoms, model, recalibrated))
    return results
