"""The commands that fit a model and issue recalibrated forecasts."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import click
import xarray as xr

import forecast_recal as fr
from forecast_recal.cli.inputs import Inputs, check_output, input_options
from forecast_recal.cli.job import job_options, say
from forecast_recal.cli.notes import note_unmatched
from forecast_recal.cli.options import (
    Command,
    command_line,
    compute_options,
    numbers,
    threshold_options,
    together,
)
from forecast_recal.cli.preparing import preparation_options, preparer
from forecast_recal.cli.variables import joined, joined_pairs, read_each, read_for
from forecast_recal.execution.chunking import in_blocks
from forecast_recal.io.joining.by_label import whole_dims
from forecast_recal.io.paths import format_by_suffix
from forecast_recal.io.tables.output.layouts import LAYOUTS
from forecast_recal.labelled.pairing.selection import known_by
from forecast_recal.labelled.prepare.preparation import Preparation
from forecast_recal.labelled.prepare.steps import covariates_at_sites
from forecast_recal.labelled.roles import find_roles, names

_DISTRIBUTION_CASES = 50_000  # in memory at once


def _output(what: str) -> Command:
    return click.option("-o", "--output", required=True, metavar="FILE", help=what)


def _files(*given: str | None) -> list[str]:
    """Those of some options that name files. A capacity may be a number."""
    return [each for each in given if each and not each.replace(".", "").isdecimal()]


_QUANTILES = click.option(
    "--quantiles",
    metavar="LEVELS",
    callback=numbers(click.FloatRange(0, 1)),
    help="Write these, such as 0.1,0.5,0.9.",
)
_LAYOUT = click.option(
    "--layout",
    type=click.Choice(LAYOUTS),
    help="That of a table. It gets the input's columns, if that had the same.",
)
_CAPACITY = click.option(
    "--capacity", metavar="FILE", help="The most that is possible, by site or time; or one number."
)
_FORECAST_OUTPUT = _output("The forecast to write: .nc, .zarr, .csv, .parquet or .json.")
_COVARIATES = click.option(
    "--covariates", metavar="FILE", multiple=True, help="Further predictors, known at issue time. Repeatable."
)
_MEMBERS = click.option(
    "--members",
    type=click.IntRange(min=1),
    metavar="N",
    help="[default: as the input, or 50 if it has under 10 members]",
)
_COUPLING = click.option(
    "--coupling",
    type=click.Choice(["auto", "ensemble", "history"]),
    default="auto",
    show_default=True,
    help="What orders the members into trajectories: the raw ensemble, past errors, or as the fit chose.",
)
_FIT_OPTIONS = [
    click.option(
        "--method", type=click.Choice(["anchored", "ckme", "emos"]), default="anchored", show_default=True
    ),
    click.option("--lower", type=float, help="The lowest possible value, such as 0 for rain."),
    click.option("--upper", type=float, help="The highest possible value."),
    click.option("--integer", is_flag=True, help="The variable is a count: issue whole numbers, from 0."),
    _CAPACITY,
    click.option(
        "--pool", metavar="DIM", multiple=True, help="Fit one model across this dimension. Repeatable."
    ),
    _COVARIATES,
    click.option(
        "--shared/--no-shared",
        default=True,
        show_default=True,
        help="Let anchored learn across leads, sites and covariates.",
    ),
    click.option(
        "--screen/--no-screen",
        default=True,
        show_default=True,
        help="Leave out values that look like faults, now and in later runs.",
    ),
    click.option(
        "--ordered",
        metavar="lead|NAMES",
        help="lead, for a total that never falls. Or variables that never cross, lowest first.",
    ),
    click.option("--adaptive", is_flag=True, help="Follow the bias and width of the most recent errors."),
    click.option(
        "--observation-delay", metavar="DURATION", help="How long an observation takes to be known."
    ),
    click.option(
        "--timezone", metavar="ZONE", help="Where weekdays and whole days are counted. [default: UTC]"
    ),
]


def _training(
    forecast: str,
    observation: str,
    preparation: Preparation,
    inputs: Inputs,
    options: dict[str, Any],
    until: str | None = None,
) -> tuple[Any, Any, dict[str, Any]]:
    """The forecast and the observations of each variable, and the keywords of `fit` and `backtest`."""

    def read(own: Inputs) -> tuple[xr.DataArray, xr.DataArray]:
        observed = own.observation(observation)
        return own.forecast(forecast, preparer(preparation, observed, own.dims)), observed

    ordered = options["ordered"].split(",") if "," in (options["ordered"] or "") else []
    pairs = read_each(read, inputs, forecast, ordered)
    for name, (past, observed) in pairs.items():
        note_unmatched(past, observed, inputs.dims)
        if until is not None:
            pairs[name] = known_by(past, observed, until, options["observation_delay"], inputs.dims)
    past, observed = joined_pairs(pairs, inputs.dims)
    keywords = _fit_keywords(inputs, preparation, observed, options)
    return past, observed, keywords | {"ordered": ordered or options["ordered"]}


def _fit_keywords(
    inputs: Inputs, preparation: Preparation, observed: xr.DataArray, options: dict[str, Any]
) -> dict[str, Any]:
    """Those that the flags stand for."""
    keywords = {key: value for key, value in options.items() if key not in ("lower", "upper", "shared")}
    if options["method"] == "anchored":
        keywords["method"] = fr.Anchored(shared=options["shared"])
    return keywords | {
        "bounds": (options["lower"], options["upper"]),
        "pool": names(part for given in options["pool"] for part in given.split(",")),
        "covariates": covariates_at_sites(preparation, inputs.covariates(options["covariates"]), observed),
        "capacity": inputs.capacity(options["capacity"]),
        "dims": inputs.dims,
    }


@click.command()
@click.argument("forecast")
@click.argument("observation")
@_output("The model to write: .nc, or .zarr for one that is too large for memory.")
@together(_FIT_OPTIONS)
@click.option("--until", metavar="DATE", help="Keep the observations known by this time.")
@preparation_options
@input_options
@compute_options
@job_options
def fit(
    forecast: str,
    observation: str,
    output: str,
    until: str | None,
    preparation: Preparation,
    inputs: Inputs,
    **options: Any,
) -> None:
    """Fit a model to past forecasts and their observations.

    FORECAST may name several sources, as in ecmwf=a.nc,icon=b.nc.
    """
    check_output(
        output, forecast, observation, *options["covariates"], *_files(options["capacity"]), data=False
    )
    if (claimed := format_by_suffix(Path(output))) not in (None, "NetCDF", "Zarr"):
        raise click.UsageError(
            f"A model file is NetCDF or Zarr, not {claimed}. End its name in .nc or .zarr."
        )
    past, observed, keywords = _training(forecast, observation, preparation, inputs, options, until)
    if claimed == "Zarr":
        model = fr.fit(past, observed, store=output, **keywords)
    else:
        model = fr.fit(past, observed, **keywords)
        model.save(output)
    say(repr(model))


def _prepared(model: "fr.Model", path: str, own: Inputs) -> xr.DataArray:
    """One variable's forecast, after the steps that those of the training had."""

    def prepare(raw: xr.DataArray) -> xr.DataArray:
        if len(model.variables) > 1 and own.forecast_vars[0] in model.variables:
            raw = raw.rename(own.forecast_vars[0])  # A table's reader simplifies names.
        return model.prepare(raw, dims=own.dims)

    return own.forecast(path, prepare)


def _pair_for(model: "fr.Model", forecast: str, observation: str, inputs: Inputs) -> tuple[Any, Any]:
    """Past runs of the model's variables, and their observations."""

    def read(own: Inputs) -> tuple[xr.DataArray, xr.DataArray]:
        return _prepared(model, forecast, own), own.observation(observation)

    return joined_pairs(read_for(model, read, inputs, forecast), inputs.dims)


def _context(inputs: Inputs, covariates: tuple[str, ...], capacity: str | None) -> dict[str, Any]:
    """The keywords that `update`, `predict` and `distribution` share."""
    return {
        "covariates": inputs.covariates(covariates),
        "capacity": inputs.capacity(capacity),
        "dims": inputs.dims,
    }


def _in_blocks(forecast: Any, inputs: Inputs) -> Any:
    """A distribution has hundreds of atoms a case, so that of a large forecast is worked out in pieces."""
    data = forecast if isinstance(forecast, xr.DataArray) else next(iter(forecast.values()))
    member = find_roles(data, inputs.dims).member
    most = _DISTRIBUTION_CASES * data.sizes.get(member, 1)
    return forecast if data.size <= most else in_blocks(forecast, data, whole_dims(data, inputs.dims), most)


@click.command()
@click.argument("model")
@click.argument("forecast")
@click.argument("observation")
@click.option("--state", required=True, metavar="FILE", help="The state to update. It is created if absent.")
@_COVARIATES
@_CAPACITY
@input_options
@compute_options
@job_options
def update(
    model: str,
    forecast: str,
    observation: str,
    state: str,
    covariates: tuple[str, ...],
    capacity: str | None,
    inputs: Inputs,
) -> None:
    """Add runs and observations to the state of an adaptive model.

    The first update takes any archive. Later ones need only the new run and the latest observations.
    """
    check_output(state, model, forecast, observation, *covariates, *_files(capacity), data=False)
    if (claimed := format_by_suffix(Path(state))) not in (None, "NetCDF"):
        raise click.UsageError(f"A state file is NetCDF, not {claimed}. End its name in .nc.")
    fitted = fr.load(model)
    earlier = fr.load_state(state) if Path(state).expanduser().exists() else None
    runs, observed = _pair_for(fitted, forecast, observation, inputs)
    updated = fitted.update(runs, observed, state=earlier, **_context(inputs, covariates, capacity))
    updated.save(state)
    say(repr(updated))


@click.command()
@click.argument("model")
@click.argument("forecast")
@_FORECAST_OUTPUT
@_MEMBERS
@_QUANTILES
@threshold_options("Write the probabilities of a value above these, such as 0.1,1,10.")
@_COUPLING
@_LAYOUT
@_COVARIATES
@_CAPACITY
@click.option(
    "--history",
    nargs=2,
    metavar="FORECAST OBSERVATION",
    help="The recent past, which an adaptive model needs.",
)
@click.option("--state", metavar="FILE", help="A state from update, in place of --history.")
@input_options
@compute_options
@job_options
def apply(
    model: str,
    forecast: str,
    output: str,
    members: int | None,
    quantiles: list[float] | None,
    thresholds: list[float] | None,
    inclusive: bool,
    coupling: Any,
    layout: Any,
    covariates: tuple[str, ...],
    capacity: str | None,
    history: tuple[str, str] | None,
    state: str | None,
    inputs: Inputs,
) -> None:
    """Recalibrate a forecast with a saved model.

    If the model combines sources, name those that have arrived, as in ecmwf=a.nc. It repeats any
    --at-sites, --convert-units and --deaccumulate of its fit.
    """
    if thresholds is not None and (members or quantiles or layout or coupling != "auto"):
        raise click.UsageError(
            "--thresholds writes probabilities, so leave out the options of members and quantiles."
        )
    if inclusive and thresholds is None:
        raise click.UsageError("--inclusive needs --thresholds.")
    if quantiles is not None and (members is not None or coupling != "auto"):
        raise click.UsageError("--quantiles writes no members, so leave out --members and --coupling.")
    if history is not None and state is not None:
        raise click.UsageError("Give --state or --history, not both.")
    past = history or ([state] if state else [])
    check_output(output, model, forecast, *covariates, *past, *_files(capacity), layout=layout)
    fitted = fr.load(model)
    context = _context(inputs, covariates, capacity)
    if state is not None:
        context["history"] = fr.load_state(state)
    if history is not None:
        earlier = replace(inputs, since=None, issue_time=None)
        context["history"] = _pair_for(fitted, *history, earlier)
    runs = read_for(fitted, partial(_prepared, fitted, forecast), inputs, forecast)
    raw = joined(runs, inputs.dims)
    if thresholds is None:
        result = fitted.predict(raw, members=members, quantiles=quantiles, coupling=coupling, **context)
    else:
        distribution = fitted.distribution(_in_blocks(raw, inputs), **context)
        result = distribution.exceedance(thresholds, inclusive=inclusive)
    fr.write(result, output, layout=layout, dims=inputs.dims, history=command_line())


@click.command()
@click.argument("forecast")
@click.argument("observation")
@_FORECAST_OUTPUT
@click.option("--start", required=True, metavar="DATE", help="The first issue time to recalibrate.")
@click.option(
    "--refit-every", required=True, metavar="DURATION", help="The time between fits, such as 30D or 6MS."
)
@click.option("--window", metavar="DURATION", help="Train on this much of the past. [default: all]")
@_MEMBERS
@_QUANTILES
@_COUPLING
@_LAYOUT
@together(_FIT_OPTIONS)
@preparation_options
@input_options
@compute_options
@job_options
def backtest(
    forecast: str,
    observation: str,
    output: str,
    layout: Any,
    preparation: Preparation,
    inputs: Inputs,
    **options: Any,
) -> None:
    """Recalibrate the past, using only what was known at each issue time."""
    check_output(
        output, forecast, observation, *options["covariates"], *_files(options["capacity"]), layout=layout
    )
    past, observed, keywords = _training(forecast, observation, preparation, inputs, options)
    result = fr.backtest(past, observed, **keywords)
    fr.write(result, output, layout=layout, dims=inputs.dims, history=command_line())
