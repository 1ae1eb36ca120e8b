"""Opening one GRIB file, without reading its values.

cfgrib lays messages out by time, step, member and level. It keeps the first of two in one place, and no
step's start. So the headers are read here first, and it is handed sets of messages that it lays out rightly.
"""

from collections import ChainMap
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from forecast_recal.errors import Argument, InputError, Phrase, warn
from forecast_recal.io.arrays.netcdf_zarr import readable
from forecast_recal.io.options import is_among
from forecast_recal.io.paths import require
from forecast_recal.labelled.labels import show_labels
from forecast_recal.labelled.time import cell_bounds, times
from forecast_recal.labelled.time.periods import GRIB_STATISTICS

# Messages that differ in one of these are opened apart, and then joined as files are.
_KIND_KEYS = [
    "paramId",
    "edition",
    "centre",
    "subCentre",
    "dataType",
    "typeOfLevel",
    "stepType",
    "md5GridSection",
]
_PLACE_KEYS = ["number", "level:float", "directionNumber", "frequencyNumber"]
_TIME_KEYS = [
    "dataDate",
    "dataTime",
    "startStep:int",
    "endStep:int",
    "stepUnits:int",
    "forecastMonth",
    "verifyingMonth",
]
_FIELD = ["run", "end", *_PLACE_KEYS[1:]]  # what an ensemble's members share
# What may tell two messages for one field apart.
_TELLING_KEYS = (
    *("centre", "origin", "subCentre", "generatingProcessIdentifier", "system", "method", "expver", "stream"),
    *("dataType", "stepType", "stepRange", "paramId", "dataDate", "derivedForecast", "percentileValue"),
)
_NONE = "none"


class _Messages(Mapping[Any, Any]):
    """Some of a file's messages, by their offsets. Each is read when it is asked for."""

    def __init__(self, stream: Any, offsets: list[Any]) -> None:
        self.stream, self.offsets = stream, offsets

    def __getitem__(self, offset: Any) -> Any:
        message = self.stream[offset]
        start = _start_month(message)
        return message if start is None else ChainMap({"dataDate": start, "dataTime": 0}, message)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.offsets)

    def __len__(self) -> int:
        return len(self.offsets)


def _start_month(header: Mapping[str, Any]) -> int | None:
    """For a monthly product, the first day of its month 1, as YYYYMMDD. Lagged members start before it."""
    lead, verifying = header.get("forecastMonth"), header.get("verifyingMonth")
    if not (isinstance(lead, int) and isinstance(verifying, int) and lead > 0):
        return None
    year, month = divmod(verifying // 100 * 12 + verifying % 100 - lead, 12)
    return year * 10_000 + (month + 1) * 100 + 1


def open_grib(path: Path, variable: str | None, where: Mapping[str, Any]) -> list[xr.Dataset]:
    """The messages that `where` asks for, as sets to be joined. Of `variable` alone, if the file has it."""
    cfgrib = require("cfgrib", "Reading GRIB")
    with readable(path, "GRIB"):
        stream = cfgrib.FileStream(str(path.absolute()), errors="raise")
        rows = [_header(offset, each, cfgrib) for offset, each in stream.items() if _is_wanted(each, where)]
        if not rows:
            return []
        headers = pd.DataFrame(rows, dtype=object)
        if (headers["name"] == variable).any():
            headers = headers[headers["name"] == variable]
        datasets = []
        for name, own in headers.groupby("name", sort=False):
            own = _checked(own, stream, f"{name!r} in {path}")
            datasets += [
                _open(stream, each)
                for _, each in own.groupby([*_KIND_KEYS, "has_number", "is_monthly"], sort=False)
            ]
    return datasets


def _is_wanted(message: Any, where: Mapping[str, Any]) -> bool:
    return all(is_among(message.get(key), wanted) for key, wanted in where.items())


def _header(offset: Any, message: Any, cfgrib: Any) -> dict[str, Any]:
    header = {key: message.get(key, _NONE) for key in (*_KIND_KEYS, *_PLACE_KEYS, *_TIME_KEYS)}
    name, month = message.get("cfVarName", "unknown"), _start_month(header)
    if month is None:
        unit = cfgrib.cfmessage.GRIB_STEP_UNITS_TO_SECONDS[header["stepUnits:int"]]
        run, start, end = (
            (header["dataDate"], header["dataTime"]),
            header["startStep:int"] * unit,
            header["endStep:int"] * unit,
        )
    else:
        run, start, end = (month, 0), header["forecastMonth"], header["forecastMonth"]
    return header | {
        "offset": offset,
        "name": message["shortName"] if name in ("unknown", "undef") else name,
        "run": run,
        "start": start,
        "end": end,
        "has_number": header["number"] != _NONE,
        "is_monthly": month is not None,
    }


def _checked(headers: Any, stream: Any, subject: str) -> Any:
    """One variable's headers, without exact repeats. Raises for messages that do not fit in one array."""
    if len(levels := headers["typeOfLevel"].unique()) > 1:
        raise InputError(
            f"{subject} is on the level types {show_labels(levels)}. ", *_advice("typeOfLevel", levels[0])
        )
    place = [*_FIELD, "number"]
    for _, twins in headers[headers.duplicated(place, keep=False)].groupby(place, sort=False):
        _refuse_unless_same([stream[offset] for offset in twins["offset"]], subject)
    headers = headers.drop_duplicates(place)
    ranges = headers[headers["start"] != headers["end"]].drop_duplicates(["start", "end"])
    if len(twice := ranges[ranges.duplicated("end", keep=False)]):
        found = [
            stream[offset]["stepRange"] for offset in twice[twice["end"] == twice["end"].iloc[0]]["offset"]
        ]
        raise InputError(
            f"{subject} has the step ranges {show_labels(found)}. ", *_advice("stepRange", found[0])
        )
    _warn_of_lacking_members(headers, stream, subject)
    return headers


def _advice(key: str, value: Any) -> tuple[Phrase, ...]:
    return "Choose with ", Argument.entry("where", key, value), "."


def _refuse_unless_same(messages: list[Any], subject: str) -> None:
    first = messages[0]
    for other in messages[1:]:
        telling = [key for key in _TELLING_KEYS if first.get(key) != other.get(key)]
        problem = f"{subject} has two messages for {_describe(first)}, member {first.get('number', _NONE)}"
        if telling:
            key = telling[0]
            both = show_labels([first.get(key), other.get(key)])
            raise InputError(f"{problem}, with {key} {both}. ", *_advice(key, first.get(key)))
        if not np.array_equal(first["values"], other["values"]):
            raise InputError(f"{problem}, with different values. Remove one of them.")


def _describe(message: Any) -> str:
    return f"the run {message['dataDate']} {message['dataTime']:04} at step {message['stepRange']}"


def _warn_of_lacking_members(headers: Any, stream: Any, subject: str) -> None:
    """Compare each field with the fullest of its run, and the file's last with the fullest of all."""
    counts = headers.groupby(_FIELD, sort=False)["offset"].transform("size").astype(int)
    usual = counts.groupby(headers["run"], sort=False).transform("max")
    if (headers["run"] == headers["run"].iloc[-1]).sum() == counts.iloc[-1]:  # It has no other field.
        usual.iloc[-1] = counts.max()
    if (is_short := counts < usual).any():
        last = counts[is_short].index[-1]
        field = _describe(stream[headers["offset"][last]])
        warn(
            "missing_members",
            f"{subject} has {counts[last]} of {usual[last]} members for {field}. Is the file complete? "
            "The others count as missing.",
        )


def _open(stream: Any, headers: Any) -> xr.Dataset:
    is_monthly = headers["is_monthly"].iloc[0]
    dataset = xr.open_dataset(
        _Messages(stream, headers["offset"].tolist()),  # type: ignore[arg-type]
        engine="cfgrib",
        time_dims=("time", "forecastMonth" if is_monthly else "step"),
        read_keys=["derivedForecast"],
        errors="raise",
        decode_timedelta=False,
        cache=False,
    )
    dataset.attrs.pop("history", None)  # It tells of this call.
    statistic = GRIB_STATISTICS.get(headers["stepType"].iloc[0])
    if is_monthly or statistic is None:
        return dataset
    for data in dataset.values():
        data.attrs["cell_methods"] = f"step: {statistic}"
    ranges, step = headers.drop_duplicates("end").sort_values("end"), dataset["step"]
    ends = (times.to_timedeltas(ranges[key].to_numpy(float)).reshape(step.shape) for key in ("start", "end"))
    bounded: xr.Dataset = cell_bounds.with_vertices(
        dataset, "step", [xr.Variable(step.dims, each) for each in ends]
    )
    return bounded
