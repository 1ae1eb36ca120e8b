"""The ``.recal`` accessor: the package's verbs as methods of a forecast."""

from collections.abc import Callable
from functools import partial, update_wrapper
from typing import TYPE_CHECKING, Any

import xarray as xr

import forecast_recal

if TYPE_CHECKING:
    from forecast_recal.recalibration.model import Model

_VERBS = (
    "at_sites",
    "backtest",
    "brier_score",
    "calibration_test",
    "compare",
    "convert_units",
    "cross_validate",
    "crps",
    "deaccumulate",
    "decompose",
    "energy_distance",
    "energy_kernel",
    "energy_score",
    "evaluate",
    "fit",
    "log_score",
    "pair",
    "pairwise_energy_distance",
    "pit_histogram",
    "quantile_score",
    "rank_histogram",
    "threshold_weighted_crps",
    "to_frame",
    "variogram_score",
    "weighted_interval_score",
    "write",
    "write_report",
)


class RecalAccessor:
    """``forecast.recal.crps(observation)`` is ``forecast_recal.crps(forecast, observation)``, and so on."""

    def __init__(self, forecast: xr.DataArray | xr.Dataset) -> None:
        self._forecast: Any = forecast

    def predict(self, model: "Model", **options: Any) -> Any:
        """``model.predict(forecast, **options)``."""
        return model.predict(self._forecast, **options)

    def distribution(self, model: "Model", **options: Any) -> Any:
        """``model.distribution(forecast, **options)``."""
        return model.distribution(self._forecast, **options)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name not in _VERBS:
            raise AttributeError(f"The recal accessor has no {name!r}. It offers {', '.join(dir(self))}.")
        verb = getattr(forecast_recal, name)
        return update_wrapper(partial(verb, self._forecast), verb, assigned=["__doc__"])

    def __dir__(self) -> list[str]:
        return [*_VERBS, "distribution", "predict"]


xr.register_dataarray_accessor("recal")(RecalAccessor)
xr.register_dataset_accessor("recal")(RecalAccessor)
