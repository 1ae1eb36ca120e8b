"""Step 1: checking what is asked for, and sharing the inputs out among the model's variables."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import xarray as xr

from forecast_recal.core.arrays import Array
from forecast_recal.core.numerics.samples import midpoint_levels
from forecast_recal.errors import Argument, InputError, note
from forecast_recal.labelled.checks import check_choice, check_count
from forecast_recal.labelled.covariates.columns import unused_names
from forecast_recal.labelled.quantiles import Levels, check_levels, levels_of
from forecast_recal.labelled.roles import Dims, check_dims
from forecast_recal.labelled.time.cell_bounds import self_contained
from forecast_recal.labelled.variables import pick, split_variables
from forecast_recal.recalibration.forecast import CheckedForecast
from forecast_recal.recalibration.state import State, contents
from forecast_recal.recalibration.variable_model import VariableModel

FEW_MEMBERS = 10  # Fewer raw members than this cannot order a larger ensemble.
_DEFAULT_MEMBERS = 50


class Inputs(NamedTuple):
    """The data arguments of `Model.predict`."""

    forecast: Any
    covariates: Any = None
    history: Any = None
    capacity: Any = None
    dims: Dims = None


@dataclass(frozen=True)
class Request:
    """Its other arguments, which say what to issue."""

    members: int | None
    quantiles: Levels | None
    coupling: str

    def __post_init__(self) -> None:
        check_choice(self.coupling, ("auto", "ensemble", "history"), "coupling")
        if self.quantiles is not None and self.members is not None:
            raise InputError("Ask for members or for quantiles, not both.")

    def is_for_members(self, forecast: CheckedForecast) -> bool:
        """Unless told otherwise, a model issues the kind of forecast that it is given."""
        return self.members is not None or (self.quantiles is None and forecast.stated is None)

    def levels(self, forecast: CheckedForecast) -> Array:
        """The quantile levels to issue, in the order in which they were asked for."""
        if self.quantiles is not None:
            return check_levels(self.quantiles, "quantiles")
        if self.members is not None:
            return midpoint_levels(check_count(self.members, "members"))
        if forecast.stated is not None:
            return levels_of(forecast.stated, forecast.level_dim)
        raw = forecast.data.sizes[forecast.member]
        return midpoint_levels(raw if raw >= FEW_MEMBERS else _DEFAULT_MEMBERS)


def check(models: Sequence[VariableModel], inputs: Inputs) -> dict[Any, tuple[VariableModel, Inputs]]:
    """For each of the forecast's variables that has a model, that model and the variable's own inputs."""
    forecast, covariates, history, capacity, dims = inputs
    is_pair = isinstance(history, tuple | list) and len(history) == 2
    if not (history is None or is_pair or isinstance(history, State)):
        raise InputError("history must be a State, or a pair: (past_forecast, past_observation).")
    forecast = self_contained(forecast)
    dims = _with_roles_of_fit(dims, forecast, models[0])
    variables = split_variables(forecast, dims)
    by_name = _models_by_name(models, list(variables))
    _note_unused(list(by_name.values()), covariates, history)

    if isinstance(history, State):
        history = contents(history, models) if models[0].spec.adaptive else None
    alone, checked = len(by_name) == 1, {}
    for name, model in by_name.items():
        own_history = [pick(each, name, "history", alone=alone) for each in history] if is_pair else history
        own_capacity = capacity
        if isinstance(capacity, xr.Dataset):
            own_capacity = pick(capacity, name, "capacity", alone=True) if alone else capacity.get(name)
        checked[name] = model, Inputs(variables[name], covariates, own_history, own_capacity, dims)
    return checked


def _with_roles_of_fit(dims: Dims, forecast: Any, model: VariableModel) -> dict[str, str]:
    """With the names that `fit` was given, where the forecast has them."""
    present = (*getattr(forecast, "dims", ()), *getattr(forecast, "coords", ()))
    kept = {role: name for role, name in model.spec.dims.items() if name in present}
    return kept | check_dims(dims)


def _models_by_name(models: Sequence[VariableModel], names: list[Any]) -> dict[Any, VariableModel]:
    """A model of one variable serves a forecast of one, whatever its name."""
    if len(names) == len(models) == 1:
        return {names[0]: models[0]}
    trained = {model.spec.name: model for model in models}
    if not trained.keys() & set(names):
        raise InputError(f"The model is for {list(trained)}, and the forecast has {names}. Rename it.")
    return {name: trained[name] for name in names if name in trained}


def _note_unused(models: list[VariableModel], covariates: Any, history: Any) -> None:
    if history is not None and not any(model.spec.adaptive for model in models):
        note(
            "The history is not used, since the model is not adaptive. Fit with ",
            Argument("adaptive=True", "--adaptive"),
            ".",
        )
    if unused := unused_names(covariates, [model.spec.covariates for model in models]):
        note(
            f"The covariates {unused} are not used, since the model was fitted without them.",
        )
