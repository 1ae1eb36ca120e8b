"""What an adaptive model keeps of its recent runs, so that it needs no archive, and the file that holds it.

That is NetCDF-4, with two groups of arrays for each fit. See docs/model-format.md.
"""

import hashlib
import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

import numpy as np
import xarray as xr

from forecast_recal.atomic import atomic_path, refuse_inputs
from forecast_recal.core.arrays import Array
from forecast_recal.errors import InputError
from forecast_recal.execution.file_access import NetCDFGroup, write_netcdf
from forecast_recal.labelled.prepare.combining import SOURCE
from forecast_recal.labelled.roles import Roles
from forecast_recal.labelled.time import cell_bounds, times
from forecast_recal.recalibration.forecast import CheckedForecast
from forecast_recal.recalibration.variable_model import VariableModel

RUN, MEMBER = "_run", "_member"
REPLAYED = ("mean", "candidates", "is_covered")  # the arrays that stand in for the members and covariates

_VALID = "_valid"

FORMAT, VERSION = "forecast_recal state", 1
REBUILD = "To rebuild it, remove it and run update with an archive of past forecasts and observations."
_PARTS = ("past", "latest")
# Each fit has these arrays in every format, and no other fit has the same values.
_TELLING = ("cases", "first_issue", "last_issue", "crps_raw", "crps_recalibrated")


@dataclass(frozen=True)
class RecentRuns:
    """Both Datasets lie along `RUN`, whose labels are the issue times as numbers, and the model's series.

    docs/model-format.md lists their arrays.
    """

    past: xr.Dataset
    latest: xr.Dataset  # the last few runs as they were given, to be issued again after a late observation

    def cases(self, model: VariableModel) -> CheckedForecast:
        """A forecast without values that has the past cases, to pair observations and new forecasts with."""
        sizes = {RUN: self.past.sizes[RUN], **model.spec.sizes, MEMBER: 1}
        return _as_forecast(
            model, xr.DataArray(np.broadcast_to(np.nan, [*sizes.values()]), dims=[*sizes]), self.past
        )

    def latest_forecast(self, model: VariableModel, rows: Array) -> CheckedForecast:
        """Some of the latest runs."""
        chosen = self.latest.isel({RUN: rows})
        members = chosen["members"].drop_vars(RUN)
        if SOURCE in members.coords and not model.spec.sources:
            members = members.drop_vars(SOURCE)
        return _as_forecast(model, members, self.past.sel({RUN: chosen[RUN].values}))


def _as_forecast(model: VariableModel, values: xr.DataArray, runs: xr.Dataset) -> CheckedForecast:
    """With the model's labels, and the times and periods of the `runs`."""
    spec = model.spec
    coords = dict(values.coords.variables) | dict(model.state.coords.variables)
    coords[RUN] = xr.Variable(RUN, times.to_dates(runs[RUN].values, spec.calendar))
    statistic = spec.periods.get("statistic")
    stated = {"units": spec.units, "cell_methods": statistic and f"time: {statistic}"}
    attrs = {key: text for key, text in stated.items() if text}

    def as_dates(numbers: xr.Variable) -> xr.Variable:
        return numbers.copy(data=times.to_dates(numbers.values, spec.calendar))

    valid = runs["valid"].variable
    if np.isnan(valid.values).any():  # A lead that a run lacked has no times of its own.
        by_lead = times.timeline(
            xr.DataArray(values.variable, coords), Roles(MEMBER, RUN, spec.lead, None, None)
        )
        valid = valid.where(valid.notnull(), by_lead.valid_or_issue)
    data = xr.DataArray(values.variable, coords | {_VALID: as_dates(valid)}, attrs=attrs)
    if "period_start" in runs:
        offsets = (runs[name].variable - valid for name in ("period_start", "period_end"))
        ends = [valid + each.fillna(each.max(RUN).fillna(0)) for each in offsets]
        data = cell_bounds.with_vertices(data, _VALID, list(map(as_dates, ends)))
    roles = Roles(MEMBER, RUN, spec.lead, _VALID, year=None)
    return CheckedForecast(data, roles, MEMBER, times.timeline(data, roles), dims=None)


class FitName(NamedTuple):
    """What tells one fit of one variable from any other, also after it is saved and loaded."""

    variable: str | None
    calendar: str | None
    checksum: str

    @classmethod
    def of(cls, fit: VariableModel) -> "FitName":
        spec = fit.spec
        digest = hashlib.sha256(json.dumps([spec.sources, spec.delay, spec.delay_months]).encode())
        for name in _TELLING:
            digest.update(np.nan_to_num(fit.state[name].values).astype("<f8").tobytes())
        return cls(spec.name, spec.calendar, digest.hexdigest())


def write(runs: Mapping[FitName, RecentRuns], path: str | os.PathLike[str]) -> None:
    """Whole or not at all."""
    header = {"format": FORMAT, "format_version": VERSION, "fits": json.dumps(list(runs))}
    header["package_version"] = metadata.version("forecast-recal")
    with atomic_path(path) as scratch:
        write_netcdf(xr.Dataset(attrs=header), scratch)
        for number, own in enumerate(runs.values()):
            for part in _PARTS:
                data = getattr(own, part)
                numeric = [
                    name for name, each in data.variables.items() if each.size and each.dtype.kind != "U"
                ]
                encoding = {name: {"fletcher32": True} for name in numeric}  # They catch a damaged file.
                write_netcdf(data, scratch, f"{part}_{number}", encoding)


def read(path: str | os.PathLike[str]) -> dict[FitName, RecentRuns]:
    """All of it, so that the file can be replaced afterwards."""
    path = Path(path).expanduser()
    if not path.is_file():
        raise InputError(f"There is no state file {path}. The first update makes one.")
    try:
        with NetCDFGroup(path) as root:
            header = xr.open_dataset(root, decode_cf=False).attrs
        if str(header.get("format")) != FORMAT:
            raise InputError(
                f"{path} is not a forecast_recal state. Give a file written by update or State.save."
            )
        if (version := header["format_version"]) > VERSION:
            raise InputError(
                f"{path} has state format {version}, which is newer than this package. Upgrade it."
            )
        return {
            FitName(*name): RecentRuns(*(_read_group(path, f"{part}_{number}") for part in _PARTS))
            for number, name in enumerate(json.loads(header["fits"]))
        }
    except InputError:
        raise
    except (OSError, RuntimeError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is not a whole forecast_recal state ({error}). {REBUILD}") from error


def _read_group(path: Path, group: str) -> xr.Dataset:
    with NetCDFGroup(path, group) as stored:
        return xr.load_dataset(stored).drop_encoding()


class State:
    """What an adaptive model needs of the past, from `Model.update` or `load_state`.

    Pass it to `Model.predict` as the `history`. It holds a fixed number of runs, and belongs to one model.

    Examples:
        >>> from forecast_recal import fit, simulate
        >>> forecast, observation = simulate.temperature(times=200, leads=2, stations=1)
        >>> model = fit(forecast[:150], observation, adaptive=True)
        >>> state = model.update(forecast[:-1], observation)
        >>> state = model.update(forecast[-1], observation, state=state)
        >>> model.predict(forecast[-1], history=state).shape
        (2, 1, 20)
    """

    def __init__(self, runs: Mapping[FitName, RecentRuns], files: Sequence[str] = ()) -> None:
        self._runs = dict(runs)
        self._files = tuple(files)  # that its last update read

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the state to one NetCDF file, whole or not at all.

        Args:
            path: The file. An existing one is replaced, unless the last update read its data from it.
        """
        refuse_inputs(path, self._files)
        write(self._runs, path)

    def __repr__(self) -> str:
        lines: dict[str | None, str] = {}
        for name, runs in self._runs.items():
            issue = runs.past[RUN].values
            span = " to ".join(times.show(each, name.calendar) for each in (issue[0], issue[-1]))
            lines.setdefault(name.variable, f"{name.variable or 'forecast'!r}: {len(issue)} runs, {span}")
        return "\n".join(["<forecast_recal.State>", *lines.values()])


def load_state(path: str | os.PathLike[str]) -> State:
    """Open a state that `State.save` wrote. No code in the file is run.

    Args:
        path: The file.

    Returns:
        The state, in memory.
    """
    return State(read(path))


def contents(state: State, models: Sequence[VariableModel]) -> dict[FitName, RecentRuns]:
    """Each fit's runs, if the state is that of these models."""
    if not isinstance(state, State):
        raise InputError(f"The state is a {type(state).__name__}. Give one from update or load_state.")
    own = {FitName.of(fit) for model in models for fit in (model, *model.backups)}
    if not state._runs.keys() <= own:
        raise InputError(f"The state belongs to another model, or to an earlier fit of this one. {REBUILD}")
    return dict(state._runs)
