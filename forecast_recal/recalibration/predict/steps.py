"""The steps by which a run goes through a model. Each has a module of its own beside this one."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import xarray as xr

from forecast_recal.recalibration.distribution import Distribution
from forecast_recal.recalibration.ordered import uncrossed
from forecast_recal.recalibration.predict import labelling, margins
from forecast_recal.recalibration.predict.check import Inputs, Request, check
from forecast_recal.recalibration.predict.history import add_history
from forecast_recal.recalibration.predict.ordering import order
from forecast_recal.recalibration.predict.prepare import Prepared, prepare
from forecast_recal.recalibration.predict.routing import match, merge
from forecast_recal.recalibration.variable_model import VariableModel


def predict(models: Sequence[VariableModel], inputs: Inputs, request: Request) -> dict[Any, xr.DataArray]:
    """`Model.predict`, by the name of the variable."""
    variables, results = _prepared(models, inputs), {}
    for name, prepared in variables.items():
        # There are several matches only if some cases need a backup fit, as when a source is late.
        matches, recalibrated = match(prepared)
        values = []
        for matched in matches:
            matched = add_history(matched, prepared)
            quantiles = margins.quantiles(matched, request.levels(prepared.forecast))
            values.append(order(matched, quantiles, request))
        labelled = labelling.label(merge(matches, values), prepared, recalibrated, request)
        results[name] = labelling.with_provenance(labelled, prepared.model, recalibrated)
    return _uncrossed(results, variables)


def distribution(models: Sequence[VariableModel], inputs: Inputs) -> dict[Any, Distribution]:
    """`Model.distribution`, by the name of the variable. It needs no order."""
    variables, results = _prepared(models, inputs), {}
    for name, prepared in variables.items():
        matches, recalibrated = match(prepared)
        by_match = [margins.atoms(add_history(matched, prepared)) for matched in matches]
        atoms, weights = (merge(matches, each) for each in zip(*by_match, strict=True))
        result = labelling.as_distribution(atoms, weights, prepared, matches[0].keys)
        labelled = labelling.with_provenance(result.atoms, prepared.model, recalibrated)
        results[name] = replace(result, atoms=labelled)
    ordered = _uncrossed({name: each.atoms for name, each in results.items()}, variables)
    return {name: replace(each, atoms=ordered[name]) for name, each in results.items()}


def _prepared(models: Sequence[VariableModel], inputs: Inputs) -> dict[Any, Prepared]:
    return {name: prepare(model, own) for name, (model, own) in check(models, inputs).items()}


def _uncrossed(results: dict[Any, xr.DataArray], variables: dict[Any, Prepared]) -> dict[Any, xr.DataArray]:
    specs = [each.model.spec for each in variables.values()]
    return uncrossed(results, specs, [each.forecast for each in variables.values()])
