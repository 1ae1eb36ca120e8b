"""Fitting a model."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import xarray as xr

from forecast_recal.atomic import input_files
from forecast_recal.core.protocol import Method
from forecast_recal.errors import InputError
from forecast_recal.execution import progress
from forecast_recal.labelled.roles import Dims
from forecast_recal.labelled.time import times
from forecast_recal.labelled.time.cell_bounds import self_contained
from forecast_recal.labelled.variables import pick, split_variables
from forecast_recal.recalibration.capacity import Capacity
from forecast_recal.recalibration.fit.data import TrainingData, for_late_sources
from forecast_recal.recalibration.fit.groups import HINTS
from forecast_recal.recalibration.fit.options import Limits
from forecast_recal.recalibration.fit.problems import report_problems
from forecast_recal.recalibration.model import Covariates, Model
from forecast_recal.recalibration.variable_model import RECALIBRATED, VariableModel


def fit(
    forecast: xr.DataArray | xr.Dataset,
    observation: xr.DataArray | xr.Dataset,
    *,
    method: str | Method | Mapping[str, str | Method] = "anchored",
    bounds: Limits | Mapping[str, Limits] = (None, None),
    pool: str | Iterable[str] = (),
    covariates: Covariates = None,
    adaptive: bool = False,
    observation_delay: times.Duration | None = None,
    timezone: str | None = None,
    integer: bool | Mapping[str, bool] = False,
    capacity: Capacity = None,
    screen: bool = True,
    dims: Dims = None,
) -> Model:
    """Learn the distribution of the observation given the forecast, for each lead time and site.

    A group with fewer than 30 cases gets no fit of its own. The default method serves it with the errors of
    similar cases in all groups; the others pass its raw forecast through, with a warning. A group whose
    observations never vary issues that value, while its forecast stays like those of its training. Values
    that are absurd beside the rest, and those of a stuck sensor, are left out, and one warning names the
    first of each kind.

    Args:
        forecast: Past forecasts that the forecasting system was not trained on: members, or quantiles.
        observation: Paired with them as in `pair`.
        method: ``"anchored"``, ``"ckme"`` or ``"emos"``, or an `Anchored`, `CKME` or `EMOS`.
        bounds: The least and greatest possible value, such as ``(0, None)`` for rain. For a Dataset, this
            and `method` may be mappings by variable.
        pool: Dimensions that share one model. Each entry still gets its own bias and scale.
        covariates: Numeric or categorical predictors, paired as observations are and known at issue time. One
            with members gives its mean and its spread. A list of dates, such as holidays, may stand alone
            or in a dictionary beside the others.
        adaptive: Follow the bias and width of recent verified errors. `Model.predict` then needs `history`.
        observation_delay: How long after its valid time, or the end of its period, an observation becomes
            known, such as ``"6h"`` or ``"2 months"``.
        timezone: The zone in which weekdays, hours and daily covariates count. Times are taken as UTC.
        integer: The variable is a count, so only whole numbers are issued. The lower bound is then 0, unless
            another is given.
        capacity: The variable lies between 0 and this, and is fitted as a share of it. It is paired as a
            covariate is. The model keeps one that varies only by site; one that varies in time is passed
            again to `Model.predict`. For a Dataset, it may be a Dataset of some of the variables.
        screen: False uses every finite value as it is, also later in `Model.predict` and its history.
        dims: Names for the roles ``"member"``, ``"time"`` and ``"lead"``, to override detection.

    Examples:
        >>> from forecast_recal import simulate
        >>> forecast, observation = simulate.temperature(times=200, leads=2, stations=1)
        >>> summary = fit(forecast, observation).summary()
        >>> bool((summary.crps_recalibrated < summary.crps_raw).all())
        True
    """
    trainings, parts = [], []
    by_variable = {"method": method, "bounds": bounds, "integer": integer, "capacity": capacity}
    for data, truth, own in by_name(forecast, observation, dims, **by_variable):
        training = TrainingData.of(
            data,
            truth,
            pool=pool,
            covariates=covariates,
            adaptive=adaptive,
            observation_delay=observation_delay,
            timezone=timezone,
            screen=screen,
            dims=dims,
            **own,
        )
        training.scale_check().now()
        trainings.append(training)
        parts.append(_fit_now(training))
    report_problems(parts, "summary()")
    finished = [
        _with_deputies(part, training, covariates) for part, training in zip(parts, trainings, strict=True)
    ]
    given = covariates.values() if isinstance(covariates, Mapping) else [covariates]
    return Model(finished, input_files(forecast, observation, *given))


def _fit_now(training: TrainingData) -> VariableModel:
    part = training.fit()
    return VariableModel(part.spec, progress.compute(part.state, "fitting"))


def _with_deputies(part: VariableModel, training: TrainingData, covariates: Covariates) -> VariableModel:
    """The part as a model keeps it. A deputy with too few cases is left out."""
    fitted = map(_fit_now, for_late_sources(training, covariates))
    kept = tuple(_without_hints(each) for each in fitted if each.state["status"].isin(RECALIBRATED).any())
    return replace(_without_hints(part), backups=kept)


def _without_hints(part: VariableModel) -> VariableModel:
    return VariableModel(part.spec, part.state.drop_vars(list(HINTS)))


def by_name(
    forecast: Any, observation: Any, dims: Dims, **options: Any
) -> list[tuple[Any, Any, dict[str, Any]]]:
    """Each forecast variable, its observation, and its entry of the options that may be mappings."""
    given = split_variables(self_contained(forecast), dims)
    names = list(given)
    if isinstance(capacity := options.get("capacity"), xr.Dataset) and len(names) == 1:
        options["capacity"] = pick(capacity, names[0], "capacity", alone=True)
    for option, value in options.items():
        if isinstance(value, Mapping) and (unknown := [name for name in value if name not in names]):
            advice = " For one value at each site, give a DataArray." if option == "capacity" else ""
            raise InputError(f"{option} names {unknown}, but the forecast's variables are {names}.{advice}")
    found = []
    for name, data in given.items():
        observed = pick(observation, name, "observation", alone=len(names) == 1)
        found.append((data, observed, _options_of(name, options)))
    return found


def _options_of(name: Any, options: Mapping[str, Any]) -> dict[str, Any]:
    """A variable that a mapping leaves out gets the option's default."""
    own = {}
    for option, value in options.items():
        if not isinstance(value, Mapping):
            own[option] = value
        elif name in value:
            own[option] = value[name]
    return own
