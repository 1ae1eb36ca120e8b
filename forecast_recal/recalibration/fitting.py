"""Fitting a model, and saying what could not be fitted."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import xarray as xr

from forecast_recal.atomic import sources_of
from forecast_recal.cases import progress, times
from forecast_recal.cases.roles import Dims
from forecast_recal.cases.variables import ensemble_variables, pick
from forecast_recal.core.method import Method
from forecast_recal.errors import InputError, warn
from forecast_recal.recalibration.model import Model
from forecast_recal.recalibration.part import CONSTANT, FITTED, REASONS, TOO_FEW, Part
from forecast_recal.recalibration.training import HINTS, PILES, Limits, Training


def fit(
    forecast: xr.DataArray | xr.Dataset,
    observation: xr.DataArray | xr.Dataset,
    *,
    method: str | Method | Mapping[str, str | Method] = "anchored",
    bounds: Limits | Mapping[str, Limits] = (None, None),
    pool: str | Iterable[str] = (),
    covariates: xr.Dataset | None = None,
    adaptive: bool = False,
    observation_delay: times.Duration | None = None,
    timezone: str | None = None,
    dims: Dims = None,
) -> Model:
    """Learn the distribution of the observation given the forecast, for each lead time and site.

    A group with fewer than 30 cases, or whose observations never vary, is not fitted: the model passes its
    raw forecast through, warns once, and gives the reason in `Model.summary`.

    Args:
        forecast: Past forecasts that the forecasting system was not trained on.
        observation: Paired with them as in `pair`.
        method: ``"anchored"``, ``"ckme"`` or ``"emos"``, or an `Anchored`, `CKME` or `EMOS`.
        bounds: The least and greatest possible value, such as ``(0, None)`` for rain. For a Dataset, this
            and `method` may be mappings by variable.
        pool: Dimensions that share one model. Each entry still gets its own bias and scale.
        covariates: Numeric or categorical predictors, paired as observations are and known at issue time.
        adaptive: Also use recent verified errors. `Model.predict` then needs `history`.
        observation_delay: How long after its valid time an observation becomes known.
        timezone: The zone in which weekdays, hours and daily covariates count. Times are taken as UTC.
        dims: Names for the roles ``"member"``, ``"time"`` and ``"lead"``, to override detection.

    Examples:
        >>> from forecast_recal import simulate
        >>> forecast, observation = simulate.temperature(times=200, leads=2, stations=1)
        >>> summary = fit(forecast, observation).summary()
        >>> bool((summary.crps_recalibrated < summary.crps_raw).all())
        True
    """
    parts = []
    for data, truth, own in by_name(forecast, observation, dims, method=method, bounds=bounds):
        training = Training.of(
            data,
            truth,
            pool=pool,
            covariates=covariates,
            adaptive=adaptive,
            observation_delay=observation_delay,
            timezone=timezone,
            dims=dims,
            **own,
        )
        part = training.fit()
        parts.append(Part(part.recipe, progress.compute(part.state, "fitting")))
    report_problems(parts, "summary()")
    return Model(
        [Part(part.recipe, part.state.drop_vars(HINTS)) for part in parts],
        sources_of(forecast, observation, covariates),
    )


def by_name(
    forecast: Any, observation: Any, dims: Dims, **options: Any
) -> list[tuple[Any, Any, dict[str, Any]]]:
    """Each forecast variable, its observation, and its entry of the options that may be mappings."""
    several = isinstance(forecast, xr.Dataset)
    names = ensemble_variables(forecast, dims) if several else [getattr(forecast, "name", None)]
    for option, value in options.items():
        if isinstance(value, Mapping) and (unknown := [name for name in value if name not in names]):
            raise InputError(f"{option} names {unknown}, but the forecast's variables are {names}.")
    return [
        (
            forecast[name] if several else forecast,
            pick(observation, name, "observation", alone=len(names) == 1),
            {
                option: value[name] if isinstance(value, Mapping) else value
                for option, value in options.items()
                if not isinstance(value, Mapping) or name in value
            },
        )
        for name in names
    ]


def report_problems(parts: list[Part], where: str) -> None:
    """Raise if a variable has no fitted group; warn once for unfitted groups, a likely bound or a marker."""
    unfitted = []
    for part in parts:
        status, name = part.state["status"].values, f" of {part.recipe.name!r}" * (len(parts) > 1)
        reasons = "; ".join(
            f"{np.sum(status == k)} with {REASONS[k]}" for k in (TOO_FEW, CONSTANT) if k in status
        )
        if FITTED not in status:
            example = next((dim for dim in part.recipe.groups if dim != part.recipe.lead), part.recipe.lead)
            raise InputError(
                f"No group{name} can be fitted: {reasons} "
                f"(the most cases in one is {part.state['cases'].values.max()}). "
                f"Give more history, or pool groups, as in pool={example or 'station'!r}."
            )
        if reasons:
            unfitted.append(f"{np.sum(status != FITTED)} of {status.size} groups{name} ({reasons})")
        for pile, extreme, side, pick_one in zip(
            PILES, ("minimum", "maximum"), (0, 1), (np.min, np.max), strict=True
        ):
            values = part.state[pile].values
            if np.isfinite(values).any():
                suggested = list(part.recipe.bounds)
                suggested[side] = float(f"{pick_one(values[np.isfinite(values)]):.6g}")
                warn(
                    f"The observations{name} pile up on their {extreme}. If that is a physical limit, "
                    f"fit with bounds={tuple(suggested)}."
                )
        if (markers := part.state["marker"].values[np.isfinite(part.state["marker"].values)]).size:
            warn(
                f"The training data{name} holds {markers[0]:g}, far from all other values. If that marks a "
                "missing value, set it to NaN and fit again."
            )
    if unfitted:
        warn(f"Not fitted, and passed through raw: {', '.join(unfitted)}. See {where}, or pool them.")
