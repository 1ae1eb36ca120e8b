"""The fitted model of one variable."""

from dataclasses import dataclass

import numpy as np
import xarray as xr

from forecast_recal.cases import times
from forecast_recal.recalibration.methods import method_settings
from forecast_recal.recalibration.recipe import Recipe

MIN_CASES = 30
FITTED, TOO_FEW, CONSTANT = 0, 1, 2
REASONS = ("", f"too few cases, under {MIN_CASES}", "observations that never vary")


@dataclass(frozen=True, eq=False)
class Part:
    """A recipe, and arrays over the groups."""

    recipe: Recipe
    state: xr.Dataset
    on_disk: bool = False  # whether its large arrays are read from the model's file as they are needed

    @property
    def period(self) -> dict[str, str]:
        """The first and last issue time of the training, as attributes."""
        first, last = np.nanmin(self.state["first_issue"].values), np.nanmax(self.state["last_issue"].values)
        calendar = self.recipe.calendar
        return {"training_start": times.show(first, calendar), "training_end": times.show(last, calendar)}

    def summary(self) -> xr.Dataset:
        """See `Model.summary`."""
        recipe, status = self.recipe, self.state["status"].compute()
        chosen = [name for name, (axes, _) in recipe.method.layout(recipe.setup).items() if not axes]
        summary = self.state[["cases", "crps_raw", "crps_recalibrated", *chosen]].compute().copy(deep=True)
        for name, source in (("training_start", "first_issue"), ("training_end", "last_issue")):
            summary[name] = status.dims, times.to_dates(self.state[source].values, recipe.calendar)
        for name, value in method_settings(recipe.method).items():
            if isinstance(value, float) and name not in summary:
                summary[name] = xr.full_like(status, value, float).where(status == FITTED)
        summary["fitted"] = status == FITTED
        summary["reason"] = status.dims, np.array(REASONS)[status.values]
        for name in ("crps_raw", "crps_recalibrated"):
            summary[name].attrs = {"units": recipe.units} if recipe.units else {}
        return summary.drop_attrs(deep=False).assign_attrs(method=repr(recipe.method))
