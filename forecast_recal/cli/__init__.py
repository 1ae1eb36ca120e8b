"""The command line. Commands import the numerical code when they run, so that help comes at once."""

import io
import sys
from typing import Any

import click

from forecast_recal.cli import apply, demo, fit, verify
from forecast_recal.cli.job import plain_messages, running


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)  # in the order of the work, and not sorted

    def main(self, *args: Any, **options: Any) -> Any:
        if isinstance(sys.stdout, io.TextIOWrapper):  # As standard error does, spell out what it cannot take.
            sys.stdout.reconfigure(errors="backslashreplace")
        # On Windows, click would expand a quoted pattern into many arguments.
        return super().main(*args, **{**options, "windows_expand_args": False})

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta["arguments"] = list(args)
        with plain_messages():
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        arguments = ctx.meta["arguments"]
        name = next((word for word in arguments if word != "--"), "")
        if name not in self.commands:
            with plain_messages():
                return super().invoke(ctx)
        with running(ctx, self.commands[name], arguments[arguments.index(name) + 1 :]) as ctx.obj:
            return super().invoke(ctx)


@click.group(
    "forecast-recal",
    cls=_Commands,
    commands=[demo.demo, fit.fit, apply.update, apply.apply, fit.backtest, verify.score, verify.report],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="forecast-recal")
def main() -> None:
    """Recalibrate and verify ensemble forecasts.

    Inputs are NetCDF, Zarr, GRIB, CSV or Parquet. A folder or a quoted pattern stands for many files.
    """
