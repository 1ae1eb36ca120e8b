"""The flags that bring a centre's grid to the observations' sites, units and periods."""

from functools import partial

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


def _preparation(
    at_sites: bool, nearest: bool, convert_units: bool, deaccumulate: bool, reset_every: str | None
) -> Preparation:
    method = None
    if at_sites or nearest:
        method = "nearest" if nearest else "linear"
    reset = None if reset_every is None else durations.fixed(reset_every, "reset_every")
    return Preparation(method, convert_units, deaccumulate or reset is not None, reset)


preparation_options = gathered(_OPTIONS, "preparation", _preparation)


def preparer(preparation: Preparation, observed: xr.DataArray, dims: Dims) -> Preparer:
    """A function that takes the steps which a forecast still needs to match the observations."""
    return partial(steps.repeat, preparation, sites=observed, units=observed.attrs.get("units"), dims=dims)
