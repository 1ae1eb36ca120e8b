"""Arguments that name several sources, as in ``ecmwf=a.nc,icon=b.nc``."""

import glob
import os
import re

import click

_SOURCE = re.compile(r",(\w[\w.-]*)=")


def _split(argument: str) -> tuple[list[str], list[str]]:
    """The names and the paths; none if the argument is itself a path or pattern."""
    if not _SOURCE.match(f",{argument}") or os.path.exists(argument) or glob.glob(argument):
        return [], []
    parts = _SOURCE.split(f",{argument}")
    return parts[1::2], parts[2::2]


def named_sources(argument: str) -> dict[str, str]:
    """The path of each source, by its name."""
    names, paths = _split(argument)
    if len(set(names)) < len(names):
        raise click.UsageError(f"{argument!r} names a source twice.")
    return dict(zip(names, paths, strict=True))


def paths_in(argument: str) -> list[str]:
    """Those of the sources, or else the argument itself."""
    return _split(argument)[1] or [argument]
