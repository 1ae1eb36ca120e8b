"""A fitted model, as users see it."""

import os
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Literal, cast, overload

import numpy as np
import xarray as xr

from forecast_recal.atomic import input_files, refuse_inputs
from forecast_recal.core.settings import method_settings
from forecast_recal.labelled.covariates import given_names
from forecast_recal.labelled.quantiles import Levels
from forecast_recal.labelled.roles import Dims
from forecast_recal.labelled.variables import Data, merge_variables, packed_like, stack_variables
from forecast_recal.recalibration.capacity import Capacity
from forecast_recal.recalibration.distribution import Distribution, DistributionSet, distributions
from forecast_recal.recalibration.predict import issuing
from forecast_recal.recalibration.predict.run_inputs import (
    Prepared,
    Request,
    RunInputs,
    check,
    prepare,
    repeat_steps,
)
from forecast_recal.recalibration.predict.update import update
from forecast_recal.recalibration.state import State, contents
from forecast_recal.recalibration.storage import model_file
from forecast_recal.recalibration.variable_model import (
    CONSTANT,
    COUPLING,
    FITTED,
    HELD_REASONS,
    SHORT,
    TOO_FEW,
    VariableModel,
)

Covariates = xr.Dataset | xr.DataArray | Mapping[Any, Any] | Collection[Any] | None
History = State | tuple[xr.DataArray | xr.Dataset, xr.DataArray | xr.Dataset]

_LEARNT = {
    FITTED: "from their own past errors",
    SHORT: "from the errors of all series together, as each has few past runs",
    CONSTANT: "issue the one value that they ever had",
    TOO_FEW: "stay raw, as they have too few past runs",
}
_SWITCHES = ("shared", "member_terms", "calendar")  # the settings that say what a model can learn
_HELD = {
    HELD_REASONS[1]: "keep close to the raw forecast, as a gain could be chance",
    HELD_REASONS[2]: "keep close to the raw forecast, which does as well",
}


class Model:
    """A fitted recalibration, from `fit` or `load`.

    Examples:
        >>> from forecast_recal import fit, simulate
        >>> forecast, observation = simulate.temperature(times=200, leads=2, stations=1)
        >>> model = fit(forecast.isel(time=slice(150)), observation)
        >>> model.predict(forecast.isel(time=-1)).dims
        ('lead_time', 'station', 'member')
        >>> model.distribution(forecast.isel(time=-1)).quantile([0.1, 0.9]).shape
        (2, 1, 2)
    """

    def __init__(self, models: Sequence[VariableModel], files: Sequence[str] = ()) -> None:
        self._models = tuple(models)
        self._files = tuple(files)  # that it was fitted on, or still reads from

    @property
    def variables(self) -> tuple[str | None, ...]:
        """The names of the variables that the model was fitted on."""
        return tuple(model.spec.name for model in self._models)

    def predict(
        self,
        forecast: Data,
        *,
        members: int | None = None,
        quantiles: Levels | None = None,
        coupling: Literal["auto", "ensemble", "history"] = "auto",
        covariates: Covariates = None,
        history: History | None = None,
        capacity: Capacity = None,
        dims: Dims = None,
    ) -> Data:
        """The recalibrated forecast, laid out like the given one. Quantiles come back at their own levels.

        Each case's members are the quantiles of `distribution` at the levels (i − ½) / m, put in an order
        that makes each member a trajectory across leads and sites. A case with no members gives NaN. The
        coordinate ``quality`` flags the cases that deserve care, and is 0 for the others. If some groups
        were not fitted, the coordinate ``recalibrated`` says which. A run that cannot be meant, such as
        one in other units, is refused.

        Args:
            forecast: New forecasts, with any number of members or levels.
            members: How many to issue. By default the forecast's count, or 50 if that is under 10.
            quantiles: Issue these levels instead, along a last dimension ``quantile``.
            coupling: ``"ensemble"`` takes the order of the raw members, and ``"history"`` that of training
                errors on shared past dates. ``"auto"`` takes the mix of the two that did best on held-out
                runs. Where it gained there, it also gives up exact quantiles for smoother members.
            covariates: Those that the model was fitted with.
            history: What an adaptive model needs of the past: a `State`, or ``(forecast, observation)``. Only
                what was known at each issue time is used. In a pair, 365 verified runs are enough, and
                `covariates` must cover them.
            capacity: As in `fit`, for the history too. By default the one that the model keeps.
            dims: Names for the roles ``"member"``, ``"time"`` and ``"lead"``. Those given to `fit` are kept.

        Returns:
            The members or the quantiles: a DataArray or a Dataset, as the forecast is, and lazy if that is.
        """
        request = Request(members, quantiles, coupling)
        variables = self._prepared(RunInputs(forecast, covariates, history, capacity, dims))
        runs = {name: issuing.MatchedRun.of(prepared) for name, prepared in variables.items()}
        return packed_like(forecast, issuing.predict(runs, request))

    @overload
    def distribution(self, forecast: xr.DataArray, **options: Any) -> Distribution: ...
    @overload
    def distribution(self, forecast: xr.Dataset, **options: Any) -> DistributionSet: ...
    def distribution(  # type: ignore[misc]
        self,
        forecast: xr.DataArray | xr.Dataset,
        *,
        covariates: Covariates = None,
        history: History | None = None,
        capacity: Capacity = None,
        dims: Dims = None,
    ) -> Distribution | DistributionSet:
        """The recalibrated distribution of each case.

        Args:
            forecast: New forecasts, with any number of members or levels.
            covariates: As in `predict`.
            history: As in `predict`.
            capacity: As in `predict`.
            dims: As in `predict`.

        Returns:
            A `Distribution`, or for a Dataset a `DistributionSet`. Its results have the coordinate
            ``quality``, as in `predict`. It keeps a copy of the forecast, and works each result out from it.
        """
        results = distributions(self._prepared(RunInputs(forecast, covariates, history, capacity, dims)))
        return results[forecast.name] if isinstance(forecast, xr.DataArray) else DistributionSet(results)

    def update(
        self,
        forecast: xr.DataArray | xr.Dataset,
        observation: xr.DataArray | xr.Dataset,
        *,
        state: State | None = None,
        covariates: Covariates = None,
        capacity: Capacity = None,
        dims: Dims = None,
    ) -> State:
        """What an adaptive model needs of the past, after these runs and observations.

        Giving the same input twice changes nothing. An observation that comes late counts, and a revised one
        replaces the first. One that comes again as NaN, or as a table's empty cell, is withdrawn.

        Args:
            forecast: Raw runs: any archive at first, and afterwards the new ones.
            observation: Any that have come. They are paired with these runs, and with those in the state.
            state: That of the last update, which is left as it is.
            covariates: Those that the model was fitted with, for these runs.
            capacity: As in `predict`, for these runs.
            dims: As in `predict`.

        Returns:
            A new `State`, to pass to `predict` as the `history`.
        """
        kept = {} if state is None else contents(state, self._models)
        runs = update(self._models, RunInputs(forecast, covariates, None, capacity, dims), observation, kept)
        return State(runs, (*self._files, *input_files(forecast, observation, covariates, capacity)))

    def prepare(self, forecast: Data, *, dims: Dims = None) -> Data:
        """The raw forecast after any `at_sites`, `convert_units` and `deaccumulate` that the training's had.

        `predict` and `distribution` do this themselves. Use it to score the raw forecast beside theirs.

        Args:
            forecast: As it would be given to `predict`.
            dims: As in `predict`.

        Returns:
            The forecast at the model's sites, in its units, and as amounts.
        """
        checked = check(self._models, RunInputs(forecast, dims=dims))
        results = {
            name: repeat_steps(model, own.forecast, own.dims) for name, (model, own) in checked.items()
        }
        whole: Any = (
            results[forecast.name] if isinstance(forecast, xr.DataArray) else merge_variables(results)
        )
        return cast(Data, whole)

    def summary(self) -> xr.Dataset:
        """For each group: what it was fitted on, what was chosen, and how well it did.

        Several variables are stacked along ``variable``.

        Returns:
            A Dataset over the groups, with the method's settings and these variables.

                - ``training_start``, ``training_end`` and ``cases``. ``effective_cases`` is how many
                  independent cases the record is worth.
                - ``crps_raw`` and ``crps_recalibrated``, on held-out cases.
                - ``weight_raw`` and ``weight_similar_errors``. The group's own fit has the rest of the
                  weight. They hold within the training's range, and beyond it the raw forecast gets more.
                - ``shared_weight``: how far that forecast then follows the network's correction of it.
                - ``coupling_raw_share``: how far the members' order comes from the raw members, and not from
                  past errors. ``coupling_smoothing``: how far they depart from exact quantiles, to be smooth.
                - ``fitted``, for a group with its own fit, and otherwise the ``reason``. ``recalibrated``
                  also counts those that have only the errors of similar cases.
                - ``held``, where the uncorrected raw forecast has half the weight or more, with the
                  ``held_reason``.
                - ``converged``: whether the solver did.
        """
        summaries: dict[Any, xr.Dataset] = {model.spec.name: model.summary() for model in self._models}
        return stack_variables(summaries) if len(summaries) > 1 else next(iter(summaries.values()))

    def covariate_worth(self) -> xr.DataArray | xr.Dataset:
        """For each covariate, the share by which the out-of-fold CRPS rises when it is held at its average.

        So 0.03 is 3%, as a mean over the groups. The model is not refitted, and covariates that say the same
        thing share their worth. Spreads and the sites' coordinates are listed too.
        `plot.covariate_worth` draws it.

        Returns:
            The shares along the dimension ``covariate``. Several variables give a Dataset.
        """
        worth: dict[Any, xr.DataArray] = {model.spec.name: model.covariate_worth() for model in self._models}
        return xr.Dataset(worth) if len(worth) > 1 else next(iter(worth.values()))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to one NetCDF file, whole or not at all.

        Args:
            path: The file. An existing one is replaced, unless the model was fitted on it or reads from it.
        """
        refuse_inputs(path, self._files)
        model_file.write(self._models, path)

    def _prepared(self, inputs: RunInputs) -> dict[Any, Prepared]:
        return {name: prepare(model, own) for name, (model, own) in check(self._models, inputs).items()}

    def __repr__(self) -> str:
        return "\n".join(
            ["<forecast_recal.Model>", *(line for model in self._models for line in _describe(model))]
        )


def load(path: str | os.PathLike[str]) -> Model:
    """Open a model from `Model.save`, or a `store` from `fit`. No code in it is run.

    A large model opens lazily.


    Args:
        path: The file, of this or any earlier release.

    Returns:
        The model. It predicts the same values as the one that was saved.
    """
    models = model_file.read(path)
    is_on_disk = any(each.on_disk for model in models for each in (model, *model.backups))
    return Model(models, [os.path.abspath(os.path.expanduser(path))] if is_on_disk else [])


def _describe(model: VariableModel) -> list[str]:
    spec, summary = model.spec, model.summary()
    groups = " × ".join(f"{summary.sizes[dim]} {dim}" for dim in spec.groups) or "1"
    pooled = " × ".join(f"{spec.sizes[dim]} {dim}" for dim in spec.pool)
    method = [spec.method.name, *(name for name in ("adaptive", "integer") if getattr(spec, name))]
    usual = method_settings(type(spec.method)())
    method += [
        f"{name}={value}"
        for name, value in method_settings(spec.method).items()
        if name in _SWITCHES and value != usual[name]
    ]
    period = " to ".join(each.partition("T")[0] for each in model.period.values())
    rows = {
        "method": ", ".join(method),
        "groups": groups,
        "pooled": pooled and f"{pooled} in each group",
        "learnt": _describe_learning(model),
        "cautious": _describe_held(summary),
        "members": _describe_coupling(model),
        "ordered": spec.ordered if isinstance(spec.ordered, str) else " ≤ ".join(spec.ordered or ()),
        "sources": ", ".join(map(repr, spec.sources)),
        "input": ", ".join(model.preparation.names),
        "bounds": _describe_bounds(model),
        "covariates": _describe_covariates(model),
        "training": f"{period}, up to {int(summary['cases'].max()):,} cases a group",
        "CRPS": _describe_score(summary),
    }
    title = f"{spec.name or 'forecast'!r}" + (f" in {spec.units!r}" if spec.units else "")
    return [title, *(f"  {key:<11}{value}" for key, value in rows.items() if value)]


def _describe_coupling(model: VariableModel) -> str:
    if COUPLING not in model.state:
        return ""
    raw_share, smoothing = model.state[COUPLING].values
    source = {1: "the raw members", 0: "past errors"}.get(raw_share, "the raw members and past errors")
    return f"in the order of {source}" + (", with smoothed paths" if smoothing else "")


def _describe_bounds(model: VariableModel) -> str:
    if model.spec.has_capacity:
        return "0 and the capacity, as a share of which the CRPS is given"
    if model.spec.bounds == (None, None):
        return ""
    return f"{model.spec.bounds}" + (", found from the data" if model.spec.has_found_bounds else "")


def _describe_learning(model: VariableModel) -> str:
    status = model.state["status"].values
    counts = {kind: int(np.sum(status == kind)) for kind in _LEARNT}
    return "; ".join(
        f"{_some(count, status.size)} {_LEARNT[kind]}" for kind, count in counts.items() if count
    )


def _some(count: int, groups: int) -> str:
    return "all" if count == groups else f"{count:,} of {groups:,}"


def _describe_held(summary: xr.Dataset) -> str:
    """A group without its own fit has no correction of its own to hold back."""
    reasons = summary["held_reason"].values[summary["fitted"].values]
    counts = {words: int(np.sum(reasons == reason)) for reason, words in _HELD.items()}
    groups = summary["held"].size
    return "; ".join(f"{_some(count, groups)} {words}" for words, count in counts.items() if count)


def _describe_covariates(model: VariableModel) -> str:
    """What each does, with its spread if it has members."""
    encoding, described, idle = model.spec.covariates, [], []
    by_entry = dict(zip(encoding, model.covariate_worth().values, strict=True))
    for name in given_names(encoding):
        worth = sum(each for key, each in by_entry.items() if encoding[key].get("spread_of", key) == name)
        if round(saved := worth / (1 + worth), 2) > 0:
            described.append(f"{name!r} lowers the error by {saved:.0%}")
        else:
            idle.append(repr(name))
    return "; ".join(described + [f"no gain found from {', '.join(idle)}"] * bool(idle))


def _describe_score(summary: xr.Dataset) -> str:
    raw, new = (float(summary[name].mean()) for name in ("crps_raw", "crps_recalibrated"))
    change = f": {abs(1 - new / raw):.0%} {'worse' if new > raw else 'better'}" if raw > 0 else ""
    return f"{raw:.4g} raw, {new:.4g} recalibrated (cross-validated){change}"
