"""The steps by which a run goes through a model. Each has a module of its own beside this one."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import xarray as xr

from forecast_recal.labelled.quality import with_quality
from forecast_recal.recalibration.distribution import Distribution
from forecast_recal.recalibration.ordered import uncrossed
from forecast_recal.recalibration.predict import flags, labelling, margins
from forecast_recal.recalibration.predict.history import add_history
from forecast_recal.recalibration.predict.matching import MatchedForecast, match, merge
from forecast_recal.recalibration.predict.ordering import order
from forecast_recal.recalibration.predict.run_inputs import Prepared, Request, RunInputs, check, prepare
from forecast_recal.recalibration.variable_model import VariableModel


def predict(models: Sequence[VariableModel], inputs: RunInputs, request: Request) -> dict[Any, xr.DataArray]:
    """`Model.predict`, by the name of the variable."""
    variables, results = _prepared(models, inputs), {}
    for name, prepared in variables.items():
        labelled, recalibrated = issue(prepared, request)
        results[name] = labelling.with_provenance(labelled, prepared.model, recalibrated)
    return _uncrossed(results, variables)


def issue(prepared: Prepared, request: Request) -> tuple[xr.DataArray, xr.Variable]:
    """One variable's members or quantiles, and which of its groups are recalibrated."""
    # There are several matches only if some cases need a backup fit, or lie across a clock change.
    matches, recalibrated = match(prepared)
    values, quality = [], []
    for matched in matches:
        matched = add_history(matched, prepared)
        quantiles = margins.quantiles(matched, request.levels(prepared.forecast))
        values.append(order(matched, quantiles, request))
        quality.append(quantiles.quality)
    labelled = labelling.label(merge(matches, values), prepared, recalibrated, request)
    return _with_quality(labelled, prepared, matches, quality), recalibrated


def distribution(models: Sequence[VariableModel], inputs: RunInputs) -> dict[Any, Distribution]:
    """`Model.distribution`, by the name of the variable. It needs no order."""
    variables, results = _prepared(models, inputs), {}
    for name, prepared in variables.items():
        matches, recalibrated = match(prepared)
        by_match = [margins.atoms(add_history(matched, prepared)) for matched in matches]
        atoms, weights, quality = zip(*by_match, strict=True)
        result = labelling.as_distribution(
            merge(matches, atoms), merge(matches, weights), prepared, matches[0].keys
        )
        labelled = labelling.with_provenance(result.atoms, prepared.model, recalibrated)
        results[name] = replace(result, atoms=_with_quality(labelled, prepared, matches, quality))
    ordered = _uncrossed({name: each.atoms for name, each in results.items()}, variables)
    return {name: replace(each, atoms=ordered[name]) for name, each in results.items()}


def _with_quality(
    result: xr.DataArray,
    prepared: Prepared,
    matches: Sequence[MatchedForecast],
    of_values: Sequence[xr.Variable],
) -> xr.DataArray:
    of_labels = [flags.of_labels(matched, prepared) for matched in matches]
    whole = [ours | theirs for ours, theirs in zip(of_values, of_labels, strict=True)]
    flagged: xr.DataArray = with_quality(result, [merge(matches, whole)])
    return flagged


def _prepared(models: Sequence[VariableModel], inputs: RunInputs) -> dict[Any, Prepared]:
    return {name: prepare(model, own) for name, (model, own) in check(models, inputs).items()}


def _uncrossed(results: dict[Any, xr.DataArray], variables: dict[Any, Prepared]) -> dict[Any, xr.DataArray]:
    specs = [each.model.spec for each in variables.values()]
    return uncrossed(results, specs, [each.forecast for each in variables.values()])
