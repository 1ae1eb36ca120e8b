"""Steps 1 and 2: checking the arguments, and bringing each variable into the form of its training."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from forecast_recal.core.arrays import Array
from forecast_recal.core.numerics.samples import USUAL_MEMBERS, midpoint_levels
from forecast_recal.errors import Argument, InputError, note
from forecast_recal.labelled import labels
from forecast_recal.labelled.attributes import is_recalibrated, standard_name, table_form
from forecast_recal.labelled.checks import (
    check_choice,
    check_count,
    check_standard_names,
    check_units,
    refuse_standard_name,
)
from forecast_recal.labelled.covariates import unused_names
from forecast_recal.labelled.pairing import scales
from forecast_recal.labelled.pairing.pairs import case_coords, observed_with_match
from forecast_recal.labelled.prepare import repeating
from forecast_recal.labelled.quantiles import Levels, check_levels, levels_of
from forecast_recal.labelled.roles import Dims, check_dims
from forecast_recal.labelled.time import durations, periods, times
from forecast_recal.labelled.time.cell_bounds import self_contained
from forecast_recal.labelled.variables import pick, split_variables
from forecast_recal.recalibration import capacity as capacities
from forecast_recal.recalibration.forecast import CheckedForecast
from forecast_recal.recalibration.predict import impossible_runs
from forecast_recal.recalibration.state import REPLAYED, FitName, RecentRuns, State, contents
from forecast_recal.recalibration.variable_model import VariableModel

FEW_MEMBERS = 10  # Fewer raw members than this cannot order a larger ensemble.


class RunInputs(NamedTuple):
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
        return midpoint_levels(raw if raw >= FEW_MEMBERS else USUAL_MEMBERS)


def check(models: Sequence[VariableModel], inputs: RunInputs) -> dict[Any, tuple[VariableModel, RunInputs]]:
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
        checked[name] = model, RunInputs(variables[name], covariates, own_history, own_capacity, dims)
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


class History(NamedTuple):
    """Past forecasts, and their observations on the same cases."""

    forecast: CheckedForecast
    observation: xr.DataArray
    known: xr.Variable  # from when each observation was
    capacity: xr.Variable | None
    replayed: Mapping[str, xr.Variable] | None = None  # from a state, in place of the forecast's values
    is_news: xr.Variable | None = None  # the cases whose faults are still to be named

    @classmethod
    def of_state(cls, fit: VariableModel, runs: RecentRuns) -> "History":
        cases, past = runs.cases(fit), runs.past.variables
        observation = xr.DataArray(past["observation"], case_coords(cases.data, cases.roles))
        replayed = {name: past[name] for name in REPLAYED if name in past}
        return cls(cases, observation, past["known"], past.get("capacity"), replayed)

    def for_fit(self, fit: VariableModel) -> "History":
        """With only the members of its sources."""
        return self._replace(forecast=self.forecast.of_sources(fit.spec.sources))


class Prepared(NamedTuple):
    """One variable's inputs. With a `capacity`, the forecast and the history are shares of it."""

    model: VariableModel
    forecast: CheckedForecast
    covariates: Any
    history_of: Callable[[VariableModel], History] | None  # for each fit of an adaptive model
    capacity: xr.Variable | None  # on the forecast's cases


def prepare(model: VariableModel, inputs: RunInputs) -> Prepared:
    """`prepare_runs`, with the history that an adaptive model needs."""
    prepared = prepare_runs(model, inputs)
    forecast = prepared.forecast
    if not model.spec.adaptive:
        return prepared
    if isinstance(inputs.history, Mapping):
        forecast.require_durations("An adaptive model")
        return prepared._replace(history_of=partial(_from_state, inputs.history))
    history = _prepare_history(model, inputs.history, forecast, capacities.for_model(inputs.capacity, model))
    year = history.forecast.roles.year
    if year in forecast.data.coords and forecast.roles.year is None:  # It is one year of that hindcast.
        forecast = replace(forecast, line=times.timeline(forecast.data, replace(forecast.roles, year=year)))
    return prepared._replace(forecast=forecast, history_of=history.for_fit)


def _from_state(kept: Mapping[FitName, RecentRuns], fit: VariableModel) -> History:
    if (runs := kept.get(FitName.of(fit))) is None:
        raise InputError(f"The state has no runs of {fit.spec.name!r}. Update it with that variable first.")
    return History.of_state(fit, runs)


def prepare_runs(model: VariableModel, inputs: RunInputs) -> Prepared:
    """Repeat the training's steps from a grid, and check the forecast."""
    spec = model.spec
    forecast = in_trained_form(model, inputs)
    covariates = repeating.covariates_at_sites(model.preparation, inputs.covariates, model.state)
    given_capacity, capacity = capacities.for_model(inputs.capacity, model), None
    if given_capacity is not None:
        capacity = capacities.on_cases(given_capacity, forecast, spec.timezone)
        if gaps := capacities.describe_gaps(capacity, forecast):
            raise InputError(
                f"{gaps} Give it for each site and valid time, with ", Argument.named("capacity"), "."
            )
        forecast = capacities.forecast_as_shares(forecast, capacity)
    return Prepared(model, impossible_runs.checked(model, forecast), covariates, None, capacity)


def in_trained_form(model: VariableModel, inputs: RunInputs) -> CheckedForecast:
    """The forecast as those of the training were, if its labels say that it is of the same kind."""
    refuse_standard_name(model.spec.standard_name, model.spec.name, "model")
    forecast = CheckedForecast.of(repeat_steps(model, inputs.forecast, inputs.dims), inputs.dims)
    _refuse_other_kind(model, forecast.data, "forecast")
    return _with_trained_periods(_with_trained_leads(forecast, model), model)


def _refuse_other_kind(model: VariableModel, data: xr.DataArray, what: str) -> None:
    spec = model.spec
    check_units(spec.units, data.attrs.get("units"), "model", what)
    check_standard_names(spec.standard_name, standard_name(data), "model", what)
    labels.check_targets(data, model.state, "model")
    if is_recalibrated(data) and not spec.second_pass:
        raise InputError(
            f"The {what} is recalibrated already, and the model corrects raw ones. Give the raw one."
        )
    if spec.second_pass and not is_recalibrated(data) and not table_form(data):  # A table cannot tell.
        raise InputError(
            f"The model was fitted on recalibrated forecasts, and the {what} is a raw one. Fit on raw ones."
        )
    if (
        table_form(data).get("layout") == "nixtla"
        and spec.name
        and labels.letters_and_digits(spec.name) != labels.letters_and_digits(data.name)
    ):
        raise InputError(
            f"The model was fitted on the column {spec.name!r}, and the {what} is {data.name!r}. Open the "
            "model's column, or fit on this one. If both are one forecasting model, give them one title."
        )


def repeat_steps(model: VariableModel, forecast: Any, dims: Dims) -> Any:
    """After the steps that the training forecasts had undergone, as far as it still needs them."""
    return repeating.repeat(model.preparation, forecast, model.state, model.spec.units, dims)


def _prepare_history(model: VariableModel, given: Any, forecast: CheckedForecast, capacity: Any) -> History:
    spec, dims = model.spec, forecast.dims
    if given is None:
        raise InputError(
            "The model is adaptive, so it needs recent errors. Pass ",
            Argument("history=(past_forecast, past_observation)", "--history FORECAST OBSERVATION"),
            ", or the state that update makes.",
        )
    try:
        past = CheckedForecast.of(repeat_steps(model, given[0], dims), dims).with_lead_as_dimension()
        past.require_durations("An adaptive model")
    except InputError as error:
        raise InputError(
            "history must be (forecast, observation). In its first part: ", *error.phrases
        ) from None
    forecast.require_durations("An adaptive model")
    for dim in spec.site_dims:
        if forecast.data.sizes.get(dim, 1) > 1 and dim not in (*past.data.dims, *past.data.coords):
            raise InputError(f"The history has no {dim!r}, and each follows its own errors. Give it those.")
    _refuse_other_kind(model, past.data, "history")
    past.check_sources(spec.sources, "history")

    observation, observed = observed_with_match(past.data, past.roles, given[1], dims)
    past = replace(past, data=scales.checked(past.data, past.roles, observation, observed))
    if capacity is not None:
        capacity = capacities.on_cases(capacity, past, spec.timezone)
        past, observation = (
            capacities.forecast_as_shares(past, capacity),
            capacities.as_shares(observation, capacity),
        )
    known = durations.known_times(past.line, observed.end, durations.Span(spec.delay_months, spec.delay))
    return History(past, observation, known, capacity, is_news=xr.Variable((), True))


def _with_trained_periods(forecast: CheckedForecast, model: VariableModel) -> CheckedForecast:
    """After a step that a run lacks, its totals give an amount over two periods. That counts as missing."""
    trained, given = (
        periods.PeriodSummary(**model.spec.periods),
        periods.outline(forecast.data, forecast.roles),
    )
    unlike = periods.unlike_leads(trained, given)
    if not (unlike and model.preparation.deaccumulate):
        periods.refuse_unlike(trained, given, "training", "forecast")
        return forecast
    leads = times.lead_numbers(forecast.data[forecast.roles.lead])[0]
    first, (ours, theirs) = next(iter(unlike.items()))
    problem = (
        f"At the lead of {times.show_duration(first)}, the forecast's amount covers "
        f"{times.show_duration(theirs)} and the training's {times.show_duration(ours)}."
    )
    if len(unlike) == leads.size:
        raise InputError(f"{problem} Give the run the same steps as the training.")
    note(f"{problem} The result is NaN there.")
    values = forecast.data.variable.where(leads.copy(data=~np.isin(leads, list(unlike))))
    return replace(forecast, data=forecast.data.copy(deep=False, data=values.data))


def _with_trained_leads(forecast: CheckedForecast, model: VariableModel) -> CheckedForecast:
    """With its leads counted as the model's were."""
    spec, lead = model.spec, forecast.roles.lead
    if lead is None:
        return forecast
    if spec.ignores_forecast_month:
        as_any_lead = replace(forecast.roles, lead=spec.lead and "_lead")
        line = times.timeline(forecast.data.rename({lead: "_lead"}), as_any_lead)
        return replace(forecast, roles=replace(forecast.roles, lead=spec.lead and lead), line=line)
    if spec.lead in model.state.coords:
        ours, theirs = (times.lead_numbers(each)[1] for each in (forecast.data[lead], model.state[spec.lead]))
        if ours != theirs and "steps" not in (ours, theirs):  # One run does not show which it means.
            converted = times.with_leads_in(forecast.data, forecast.roles, theirs)
            return forecast if converted is None else replace(forecast, data=converted)
    return forecast
