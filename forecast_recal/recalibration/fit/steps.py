"""`fit`, the steps by which its variables are fitted, and what it says of the result."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import numpy as np
import xarray as xr

from forecast_recal.atomic import input_files
from forecast_recal.core import stages
from forecast_recal.core.settings import Method
from forecast_recal.errors import Argument, InputError, Phrase, note
from forecast_recal.execution import progress
from forecast_recal.execution.chunking import in_blocks
from forecast_recal.execution.lazy import Check
from forecast_recal.labelled.labels import plain
from forecast_recal.labelled.pairing.pairs import case_coords
from forecast_recal.labelled.roles import Dims
from forecast_recal.labelled.time import cell_bounds, times
from forecast_recal.labelled.variables import split_variables
from forecast_recal.recalibration.capacity import CAPACITY, Capacity
from forecast_recal.recalibration.faults import describe_faults, note_left_out
from forecast_recal.recalibration.fit.across_groups import FOLD, fit_across_groups, fit_similar_errors
from forecast_recal.recalibration.fit.each_group import FINDINGS, fit_groups
from forecast_recal.recalibration.fit.fit_options import Limits, Options, by_variable, check
from forecast_recal.recalibration.fit.found_bounds import with_found_bounds
from forecast_recal.recalibration.fit.member_order import try_couplings, with_best_coupling
from forecast_recal.recalibration.fit.subsets import choose_dates
from forecast_recal.recalibration.fit.training_data import TrainingData, prepare
from forecast_recal.recalibration.model import Covariates, Model
from forecast_recal.recalibration.ordered import check_observed
from forecast_recal.recalibration.predict.impossible_runs import with_lead_habits
from forecast_recal.recalibration.storage import model_file
from forecast_recal.recalibration.storage.model_file import new_store
from forecast_recal.recalibration.variable_model import (
    CONSTANT,
    REASONS,
    RECALIBRATED,
    TOO_FEW,
    VariableModel,
)

_SetAside = Callable[[Mapping[str, xr.Variable]], dict[str, xr.Variable]]

DIAGNOSTICS = ("status", "cases", FINDINGS)  # the arrays that `report_problems` reads


def fit(
    forecast: xr.DataArray | xr.Dataset,
    observation: xr.DataArray | xr.Dataset,
    *,
    method: str | Method | Mapping[str, str | Method] = "anchored",
    bounds: Literal["auto"] | Limits | Mapping[str, Literal["auto"] | Limits] = "auto",
    pool: str | Iterable[str] = (),
    covariates: Covariates = None,
    adaptive: bool = False,
    observation_delay: times.Duration | None = None,
    timezone: str | None = None,
    integer: bool | Mapping[str, bool] = False,
    capacity: Capacity = None,
    ordered: Literal["lead"] | Sequence[str] | None = None,
    screen: bool = True,
    store: str | os.PathLike[str] | None = None,
    dims: Dims = None,
) -> Model:
    """Learn the distribution of the observation given the forecast, for each lead time and site.

    A group with fewer than 30 cases gets no fit of its own. The default method serves it with the errors of
    similar cases in all groups; the others pass its raw forecast through, with a flag. A group whose
    observations never vary issues that value, while its forecast stays like those of its training. Values
    that are far from all the rest, and those of a stuck sensor, are left out, and a note names the
    first of each kind.

    Args:
        forecast: Past forecasts that the forecasting system was not trained on: members, or quantiles.
        observation: Paired with them as in `pair`.
        method: ``"anchored"``, ``"ckme"`` or ``"emos"``, or an `Anchored`, `CKME` or `EMOS`.
        bounds: The least and greatest possible value, such as ``(0, None)`` for rain. ``"auto"`` takes
            those that the observations or their CF ``standard_name`` show, and ``(None, None)`` means none.
            For a Dataset, this and `method` may be mappings by variable.
        pool: Dimensions that share one model. Each entry still gets its own bias and scale.
        covariates: Numeric or categorical predictors, paired as observations are and known at issue time. One
            with members gives its mean and its spread. A list of dates, such as holidays, may stand alone
            or in a dictionary beside the others.
        adaptive: Follow the bias and width of recent verified errors. `Model.predict` then needs `history`.
        observation_delay: How long after its valid time, or the end of its period, an observation becomes
            known, such as ``"6h"`` or ``"2 months"``.
        timezone: The zone in which weekdays, hours and daily covariates count, such as
            ``"Europe/Berlin"`` or ``"UTC+2"``. Times are taken as UTC. Corrections follow its clock.
        integer: The variable is a count, so only whole numbers are issued. The lower bound is then 0, unless
            another is given.
        capacity: The variable lies between 0 and this, and is fitted as a share of it. It is paired as a
            covariate is. The model keeps one that varies only by site; one that varies in time is passed
            again to `Model.predict`. For a Dataset, it may be a Dataset of some of the variables.
        ordered: ``"lead"`` for a total since the start of the run, so that no member or quantile falls along
            the lead. Or variables of a Dataset, lowest first, so that they never cross.
        screen: False uses every finite value as it is, also later in `Model.predict` and its history.
        store: A name that ends in ``.zarr``. The model is written there as it is fitted, and is never whole
            in memory. The store appears whole or not at all, and `load` opens it.
        dims: Names for the roles ``"member"``, ``"time"`` and ``"lead"``, to override detection.

    Returns:
        The fitted `Model`: in memory, or as loaded from the `store`.

    Examples:
        >>> from forecast_recal import simulate
        >>> forecast, observation = simulate.temperature(times=200, leads=2, stations=1)
        >>> summary = fit(forecast, observation).summary()
        >>> bool((summary.crps_recalibrated < summary.crps_raw).all())
        True
    """
    options = dict(locals())
    given_covariates = covariates.values() if isinstance(covariates, Mapping) else [covariates]
    files = input_files(forecast, observation, *given_covariates)
    if store is None:
        return Model(_fit(forecast, observation, options, None), files)
    with new_store(store, files) as new:
        new.write(_fit(_in_blocks(forecast, options), observation, options, new.set_aside))
    return Model(model_file.read(store), (*files, os.path.abspath(os.path.expanduser(store))))


def _fit(
    forecast: Any, observation: Any, options: Options, set_aside: _SetAside | None
) -> list[VariableModel]:
    trainings = check_and_prepare(forecast, observation, options)
    for training in trainings:
        training.sample.load()
    for each in checks_of_values(trainings):
        each.now()
    trainings = [_with_habits(each) for each in trainings]
    models = fit_stages(trainings, set_aside=set_aside)
    report_problems(models)
    backups = fit_backups(
        [each.for_late_sources(options["covariates"]) for each in trainings], set_aside=set_aside
    )
    return [_as_kept(model, own) for model, own in zip(models, backups, strict=True)]


def _with_habits(training: TrainingData) -> TrainingData:
    """With what its values show: their bounds, and how they go from lead to lead."""
    bounded = with_found_bounds(training)
    return replace(bounded, spec=with_lead_habits(bounded.spec, training.forecast))


def _in_blocks(forecast: Any, options: Options) -> Any:
    """Lazy, so that its model is too. Chunks that are too large for a task are split later."""
    like = next(iter(split_variables(forecast, options["dims"]).values()))
    return in_blocks(forecast, like, like.dims, like.size) if isinstance(like, xr.DataArray) else forecast


def check_and_prepare(forecast: Any, observation: Any, options: Options) -> list[TrainingData]:
    """Each variable's data."""
    variables = by_variable(forecast, observation, options)
    return [prepare(*check(given, own), observed, own) for given, observed, own in variables]


def checks_of_values(trainings: Sequence[TrainingData]) -> list[Check]:
    """Those that must read the data."""
    specs, observed = [each.spec for each in trainings], [each.paired["observation"] for each in trainings]
    return [*(own for each in trainings for own in each.checks()), check_observed(specs, observed)]


def fit_stages(
    trainings: Sequence[TrainingData], *, lazily: bool = False, set_aside: _SetAside | None = None
) -> list[VariableModel]:
    """Each variable's model.

    With `lazily`, lazy data is not read yet, and gives models of lazy arrays. With `set_aside`, the groups'
    arrays are computed by that, and the model is lazy from there on.
    """

    def now(data: Any, caption: str) -> Any:
        return data if lazily else progress.compute(data, caption)

    models, trainings = [], [each.on_usual_clock() for each in trainings]
    for training in trainings:
        dates = choose_dates(training, trainings)
        dates = dates._replace(template=now(dates.template, "reading"))
        similar = now(fit_similar_errors(training), "learning from all groups")
        arrays = fit_groups(training, similar, dates, lazily=lazily or bool(set_aside))
        arrays = set_aside(arrays) if set_aside else arrays
        arrays = fit_across_groups(arrays, training)
        arrays = try_couplings(arrays, training, dates)
        state = _label(arrays, similar, training)
        models.append(VariableModel(training.spec, state if set_aside else now(state, "fitting")))
    return with_best_coupling(models)


def fit_backups(trainings: Sequence[Sequence[TrainingData]], **options: Any) -> list[list[VariableModel]]:
    """Each variable's backup fits, from its `for_late_sources`. Those of the same sources go together."""
    backups: list[list[VariableModel]] = [[] for _ in trainings]
    for sources in dict.fromkeys(each.spec.sources for own in trainings for each in own):
        same = {k: each for k, own in enumerate(trainings) for each in own if each.spec.sources == sources}
        for k, model in zip(same, fit_stages(list(same.values()), **options), strict=True):
            backups[k].append(model)
    return backups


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


def _as_kept(model: VariableModel, backups: Sequence[VariableModel] = ()) -> VariableModel:
    """Without the faults that were found, or a backup fit that had too few cases."""
    kept = tuple(_as_kept(each) for each in backups if each.state["status"].isin(RECALIBRATED).any())
    return VariableModel(model.spec, model.state.drop_vars(FINDINGS), backups=kept)


def report_problems(models: list[VariableModel]) -> None:
    """Raise if a variable has no fitted group. Otherwise note what was left out, or passes raw."""
    for model in models:
        status, count = model.state["status"].compute(), partial(_count_groups, model)
        name = f" of {model.spec.name!r}" if len(models) > 1 else ""
        faults = describe_faults(model.state[FINDINGS].compute(), model.spec, model.state, name)
        if not status.isin(RECALIBRATED).any():
            reasons = "; ".join(
                f"{count(status == k)} with {REASONS[k]}" for k in (TOO_FEW, CONSTANT) if k in status
            )
            lost = f" Left out: {'; '.join(faults)}." if faults else ""
            raise InputError(f"No group{name} can be fitted: {reasons} ", *_advice(model), lost)
        note_left_out(faults, "training")
        if too_few := count(status == TOO_FEW):
            note(f"{too_few} of {model.spec.group_count} groups{name} have {REASONS[TOO_FEW]}, and pass raw.")


def _count_groups(model: VariableModel, found: xr.DataArray) -> int:
    """In a replay, each group counts once, however many of its fits have the problem."""
    return int(found.any([dim for dim in found.dims if dim not in model.spec.groups]).sum())


def _advice(model: VariableModel) -> tuple[Phrase, ...]:
    spec = model.spec
    cases = model.state["cases"]
    if stages.SIMILAR_ERRORS in spec.stages or not spec.groups:
        return (f"({cases.sum(spec.groups).values.max()} cases in all). Give more history.",)
    example = next((dim for dim in spec.groups if dim != spec.lead), spec.lead)
    return (
        f"(the most cases in one is {cases.values.max()}). Give more history, or pool groups, as in ",
        Argument(f"pool={example!r}", f"--pool {example}"),
        ".",
    )
