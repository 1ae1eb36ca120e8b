"""The command line. Commands import the numerical code when they run, so that help comes at once."""

from importlib import import_module
from typing import Any

import click

from forecast_recal.cli.job import plain_messages, tolerate_any_encoding

_MODULES = {
    "demo": "demo",
    "fit": "fit",
    "update": "update",
    "apply": "apply",
    "backtest": "backtest",
    "score": "verify",
    "report": "verify",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            return None
        command: click.Command = getattr(import_module(f"{__name__}.{_MODULES[cmd_name]}"), cmd_name)
        return command

    def main(self, *args: Any, **options: Any) -> Any:
        tolerate_any_encoding()
        # On Windows, click would expand a quoted pattern into many arguments.
        return super().main(*args, **{**options, "windows_expand_args": False})

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta["arguments"] = list(args)
        with plain_messages():
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        from forecast_recal.cli.job import running

        arguments = ctx.meta["arguments"]
        name = next((word for word in arguments if word != "--"), "")
        if (command := self.get_command(ctx, name)) is None:
            with plain_messages():
                return super().invoke(ctx)
        with running(command, arguments[arguments.index(name) + 1 :]) as ctx.obj:
            return super().invoke(ctx)


@click.group("forecast-recal", cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="forecast-recal")
def main() -> None:
    """Recalibrate and verify ensemble forecasts.

    Inputs are NetCDF, Zarr, GRIB, CSV or Parquet. A folder or a quoted pattern stands for many files.
    """
