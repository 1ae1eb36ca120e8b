"""The flags that bring a centre's grid to the observations' sites, units and periods."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import click
import xarray as xr

from forecast_recal.cli.inputs import Preparer
from forecast_recal.cli.options import gathered
from forecast_recal.labelled.prepare import steps
from forecast_recal.labelled.prepare.preparation import Preparation
from forecast_recal.labelled.roles import Dims
from forecast_recal.labelled.time import durations

_OPTIONS = [
    click.option("--at-sites", is_flag=True, help="Interpolate a grid to the observations' places."),
    click.option("--nearest", is_flag=True, help="Likewise, but take the nearest grid point."),
    click.option("--convert-units", is_flag=True, help="Convert the forecast to the observations' units."),
    click.option(
        "--deaccumulate", is_flag=True, help="Turn running totals into those since the previous lead."
    ),
    click.option("--reset-every", metavar="DURATION", help="Likewise, for totals that start again unstated."),
]


@dataclass(frozen=True)
class Steps:
    """What the flags ask for."""

    at_sites: bool
    nearest: bool
    convert_units: bool
    deaccumulate: bool
    reset_every: str | None

    @property
    def _preparation(self) -> Preparation:
        method = None
        if self.at_sites or self.nearest:
            method = "nearest" if self.nearest else "linear"
        reset = None if self.reset_every is None else durations.fixed(self.reset_every, "reset_every")
        return Preparation(method, self.convert_units, self.deaccumulate or reset is not None, reset)

    def toward(self, observed: xr.DataArray, dims: Dims) -> Preparer:
        """What takes the steps with a forecast that still needs them."""
        units = observed.attrs.get("units")
        return partial(steps.repeat, self._preparation, sites=observed, units=units, dims=dims)

    def covariates(self, given: xr.Dataset | None, observed: xr.DataArray) -> Any:
        """At the sites too, if they lie on a grid."""
        return steps.covariates_at_sites(self._preparation, given, observed)


preparation_options = gathered(_OPTIONS, "steps", Steps)
