"""`fit`, and the steps by which one variable is fitted. Each has a module of its own beside this one."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np
import xarray as xr

from forecast_recal.atomic import input_files
from forecast_recal.core.protocol import Method
from forecast_recal.execution import progress
from forecast_recal.labelled.labels import plain
from forecast_recal.labelled.pairing.pairs import case_coords
from forecast_recal.labelled.roles import Dims
from forecast_recal.labelled.time import cell_bounds, times
from forecast_recal.recalibration.capacity import CAPACITY, Capacity
from forecast_recal.recalibration.fit.check import Limits, Options, by_variable, check
from forecast_recal.recalibration.fit.groups import FOR_WARNINGS, fit_groups
from forecast_recal.recalibration.fit.network import fit_network
from forecast_recal.recalibration.fit.prepare import TrainingData, prepare
from forecast_recal.recalibration.fit.problems import report_problems
from forecast_recal.recalibration.fit.similar_errors import FOLD, fit_similar_errors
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
    that are far from all the rest, and those of a stuck sensor, are left out, and one warning names the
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

    Returns:
        The fitted `Model`, in memory.

    Examples:
        >>> from forecast_recal import simulate
        >>> forecast, observation = simulate.temperature(times=200, leads=2, stations=1)
        >>> summary = fit(forecast, observation).summary()
        >>> bool((summary.crps_recalibrated < summary.crps_raw).all())
        True
    """
    options = Options(
        method,
        bounds,
        pool,
        covariates,
        adaptive,
        observation_delay,
        timezone,
        integer,
        capacity,
        screen,
        dims,
    )
    trainings, models = [], []
    for given, observed, own_options in by_variable(forecast, observation, options):
        checked, spec = check(given, own_options)
        training = prepare(checked, spec, observed, own_options)
        training.scale_check().now()
        trainings.append(training)
        models.append(fit_stages(training))
    report_problems(models, "summary()")
    finished = [
        _with_backups(model, training, covariates) for model, training in zip(models, trainings, strict=True)
    ]
    given_covariates = covariates.values() if isinstance(covariates, Mapping) else [covariates]
    return Model(finished, input_files(forecast, observation, *given_covariates))


def fit_stages(training: TrainingData, *, lazily: bool = False) -> VariableModel:
    """Fit the rungs in turn. With `lazily`, lazy data is not read yet, and gives a model of lazy arrays."""
    similar = fit_similar_errors(training)
    if not lazily:
        similar = progress.compute(similar, "learning from all groups")
    by_group = fit_groups(training, similar, lazily=lazily)
    arrays = fit_network(by_group, training.spec)
    state = _label(arrays, similar, training)
    return VariableModel(training.spec, state if lazily else progress.compute(state, "fitting"))


def _label(arrays: dict[str, xr.Variable], similar: xr.Dataset, training: TrainingData) -> xr.Dataset:
    """All the model's arrays, with the labels of its sites and leads, and a capacity that is only by site."""
    spec, data, roles = training.spec, training.forecast.data, training.forecast.roles
    arrays = arrays | {str(name): each.variable.isel({FOLD: -1}) for name, each in similar.items()}
    dims, coords = {*spec.groups, *spec.pool}, {}
    for name, coordinate in case_coords(data, roles).items():
        is_of_times = name in (roles.time, roles.valid) or cell_bounds.is_vertex(coordinate)
        if set(coordinate.dims) <= dims and not is_of_times and name not in arrays:
            coords[name] = xr.Variable(coordinate.dims, plain(coordinate), coordinate.attrs)
    for dim in spec.pool:
        coords.setdefault(dim, xr.Variable(dim, np.arange(data.sizes[dim])))
    if training.capacity is not None and set(training.capacity.dims) <= dims:
        arrays[CAPACITY] = training.capacity
    return xr.Dataset(arrays, coords)


def _with_backups(model: VariableModel, training: TrainingData, covariates: Covariates) -> VariableModel:
    """The model as it is kept. A backup fit with too few cases is left out."""
    fitted = map(fit_stages, training.for_late_sources(covariates))
    kept = tuple(_as_kept(each) for each in fitted if each.state["status"].isin(RECALIBRATED).any())
    return replace(_as_kept(model), backups=kept)


def _as_kept(model: VariableModel) -> VariableModel:
    return VariableModel(model.spec, model.state.drop_vars(list(FOR_WARNINGS)))
