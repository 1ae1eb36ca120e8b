"""Opening one GRIB file, without reading its values.

cfgrib lays messages out by time, step, member and level. It keeps the first of two in one place, and no
step's start. So the headers are read here first, and it is handed sets of messages that it lays out rightly.

cfgrib also takes the values for rows that run west to east, and labels the columns with sorted longitudes. So
it is shown each message as if that were stored row by row, with the axes that ecCodes gives its points.
"""

import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from forecast_recal.errors import InputError, note
from forecast_recal.io.arrays.netcdf_zarr import readable
from forecast_recal.io.paths import require
from forecast_recal.io.read_options import ask_for_choice, is_among
from forecast_recal.labelled.attributes import CODES, DIFFERENCE, NEGATIVE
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
# These say what a parameter is for which ecCodes has no name, in either edition.
_CODE_KEYS = ("discipline", "parameterCategory", "parameterNumber", "table2Version", "indicatorOfParameter")
_MEMBER_KEYS = ("dataType", "typeOfEnsembleForecast")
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
    *("dataType", "stepType", "stepRange", "paramId", "dataDate", "derivedForecast", "clusterIdentifier"),
    *("probabilityType", "lowerLimit", "upperLimit", "scaledValueOfLowerLimit", "scaledValueOfUpperLimit"),
    *("typeOfEnsembleForecast", "gridType", "numberOfPoints"),
)
_NONE = "none"
# By the codes of the calendar's units: their months, and the days that ecCodes counts for one.
_CALENDAR_UNITS = {3: (1, 30), 4: (12, 365), 5: (120, 3650), 6: (360, 10950), 7: (1200, 36500)}
_SECONDS_CODE = 13
_ERROR_TEMPLATE, _ERROR_PROCESSES = 7, (6, 7)
_NEGATIVELY_PERTURBED = 2  # among the codes of typeOfEnsembleForecast
_SPREADS = (2, 4, 7)  # among the codes of derivedForecast
_PROBABILITY, _PERCENTILE = "probability", "percentile"
# The bits of the scanning mode, from WMO's flag table 3.4. The first edition has only the first three.
_WESTWARD, _NORTHWARD, _BY_COLUMNS, _ALTERNATING, _STAGGERED = 128, 64, 32, 16, 15
_DIRECTIONS = _WESTWARD | _NORTHWARD
# On these, ecCodes takes the first point for the south-western one, whatever the scanning mode says.
_PROJECTIONS = ("lambert", "lambert_lam", "mercator", "polar_stereographic")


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
        for (name, _), own in headers.groupby(["name", "codes"], sort=False):
            subject = f"{name!r} in {path}"
            own = _checked(_in_one_unit(own), stream, subject)
            kinds = [*_KIND_KEYS, "has_number", "is_negative", "is_monthly", "in_months"]
            datasets += [_open(stream, each, subject) for _, each in own.groupby(kinds, sort=False)]
    return datasets


def _is_wanted(message: Any, where: Mapping[str, Any]) -> bool:
    return all(is_among(message.get(key), wanted) for key, wanted in where.items())


def _header(offset: Any, message: Any, cfgrib: Any) -> dict[str, Any]:
    """A message's keys. Its "start" and "end" are in seconds, or for a monthly product its month."""
    header = {key: message.get(key, _NONE) for key in (*_KIND_KEYS, *_MEMBER_KEYS, *_PLACE_KEYS, *_TIME_KEYS)}
    month, product = _start_month(header), _product(message)
    if month is None:
        run = (header["dataDate"], header["dataTime"])
        steps = _steps(message, cfgrib)
    else:
        run = (month, 0)
        steps = {"start": header["forecastMonth"], "end": header["forecastMonth"], "by_calendar": False}
    if product == _PERCENTILE:  # They are laid out as members are.
        header["number"] = _percentile(message)
    return {
        **header,
        **steps,
        "offset": offset,
        "name": _name(message, product),
        "codes": _codes(message),
        "product": product,
        "run": run,
        "has_number": header["number"] != _NONE,
        "is_negative": header["typeOfEnsembleForecast"] == _NEGATIVELY_PERTURBED,
        "is_monthly": month is not None,
    }


def _start_month(header: Mapping[str, Any]) -> int | None:
    """For a monthly product, the first day of its month 1, as YYYYMMDD. Lagged members start before it."""
    lead, verifying = header.get("forecastMonth"), header.get("verifyingMonth")
    if not (isinstance(lead, int) and isinstance(verifying, int) and lead > 0):
        return None
    year, month = divmod(verifying // 100 * 12 + verifying % 100 - lead, 12)
    return year * 10_000 + (month + 1) * 100 + 1


def _codes(message: Any) -> str:
    """For a parameter without a name, the keys that tell it from others, as JSON. Some are a centre's own."""
    keys = () if message.get("paramId") else (*_CODE_KEYS, "centre")
    return json.dumps({key: message[key] for key in keys if message.get(key) is not None})


def _product(message: Any) -> str:
    """What a message holds of its parameter, unless that is plain values.

    ecCodes gives all these the parameter's own name and units.
    """
    if message.get("probabilityType") is not None or message.get("dataType") == "ep":
        return _PROBABILITY
    if _percentile(message) is not None:
        return _PERCENTILE
    if message.get("clusterIdentifier") is not None:
        return "cluster"
    is_error = message.get("typeOfGeneratingProcess:int") in _ERROR_PROCESSES
    return "error" if is_error or message.get("productDefinitionTemplateNumber") == _ERROR_TEMPLATE else ""


def _percentile(message: Any) -> Any:
    if parts := message.get("totalNumberOfQuantiles"):
        return 100 * message["quantileValue"] / parts
    return message.get("percentileValue")


def _name(message: Any, product: str) -> str:
    """A product is a variable of its own, such as t2m_probability, so it never joins the members."""
    name = message.get("cfVarName", "unknown")
    name = message["shortName"] if name in ("unknown", "undef") else name
    is_own_parameter = re.search("(?i)probab|at least|(less|greater) than", message.get("name", ""))
    return f"{name}_{product}" if product and not is_own_parameter else str(name)


def _steps(message: Any, cfgrib: Any) -> dict[str, Any]:
    """The seconds from the run to a step's start and end, and whether it is stated in months or years."""
    unit = cfgrib.cfmessage.GRIB_STEP_UNITS_TO_SECONDS[message["stepUnits:int"]]
    start, end = message["startStep:int"] * unit, message["endStep:int"] * unit
    start_code = message.get("indicatorOfUnitOfTimeRange:int")
    length_code = np.ravel(message.get("indicatorOfUnitForTimeRange:int", start_code))[0]
    by_calendar = start_code in _CALENDAR_UNITS or length_code in _CALENDAR_UNITS
    if by_calendar:
        issue = _issue((message["dataDate"], message["dataTime"]))
        first = _after(issue, start, start_code)
        last = _after(first, end - start, length_code)
        if start_code in _CALENDAR_UNITS and length_code == start_code:  # February must not shorten March.
            last = _after(issue, end, start_code)
        start, end = first - issue, last - issue
    return {"start": start, "end": end, "by_calendar": by_calendar}


def _issue(run: tuple[int, int]) -> float:
    return float(pd.Timestamp(f"{run[0]:08}T{run[1]:04}").timestamp())


def _after(time: float, seconds: float, code: Any) -> float:
    """The time a step later, for a step as ecCodes gives it: with 30 days for each month."""
    if code not in _CALENDAR_UNITS:
        return time + seconds
    months, days = _CALENDAR_UNITS[code]
    count = months * seconds / (days * times.DAY)
    return float(times.add_months(xr.Variable((), time), count, times.STANDARD))


def _in_one_unit(headers: Any) -> Any:
    """One variable's headers. Its steps become months if some are stated so, and all are whole months."""
    if not headers["by_calendar"].any():
        return headers.assign(in_months=False)
    issue = xr.Variable("message", [_issue(run) for run in headers["run"]])
    months = {}
    for key in ("start", "end"):
        seconds = xr.Variable("message", headers[key].to_numpy(float))
        counts = (seconds / (times.year_length(times.STANDARD) / 12)).round()
        if (times.add_months(issue, counts, times.STANDARD) != issue + seconds).any():
            return headers.assign(in_months=False)
        months[key] = counts.values.astype(int)
    return headers.assign(**months, in_months=True)


def _checked(headers: Any, stream: Any, subject: str) -> Any:
    """One variable's headers, without exact repeats. Raises for messages that do not fit in one array."""
    if len(levels := headers["typeOfLevel"].unique()) > 1:
        problem = f"{subject} is on the level types {show_labels(levels)}."
        raise ask_for_choice(problem, {"typeOfLevel": levels[0]})
    place = [*_FIELD, "number", "is_negative"]
    for _, twins in headers[headers.duplicated(place, keep=False)].groupby(place, sort=False):
        _refuse_unless_same([stream[offset] for offset in twins["offset"]], headers, subject)
    headers = headers.drop_duplicates(place)
    ranges = headers[headers["start"] != headers["end"]].drop_duplicates(["start", "end"])
    if len(twice := ranges[ranges.duplicated("end", keep=False)]):
        offsets = twice[twice["end"] == twice["end"].iloc[0]]["offset"]
        found = [stream[offset]["stepRange"] for offset in offsets]
        raise ask_for_choice(f"{subject} has the step ranges {show_labels(found)}.", {"stepRange": found[0]})
    _note_lacking_members(headers, stream, subject)
    return headers


def _refuse_unless_same(messages: list[Any], headers: Any, subject: str) -> None:
    first = messages[0]
    for other in messages[1:]:
        telling = [key for key in _TELLING_KEYS if first.get(key) != other.get(key)]
        problem = f"{subject} has two messages for {_describe(first)}, member {first.get('number', _NONE)}"
        if telling:
            key = telling[0]
            both, kept = [first.get(key), other.get(key)], first.get(key)
            if key in _MEMBER_KEYS:  # The other members have further values, and must stay.
                counts = headers[key].value_counts(sort=False)
                rarer = min(reversed(both), key=lambda value: counts.get(value, 0))
                kept = [value for value in counts.index if value != rarer]
            raise ask_for_choice(f"{problem}, with {key} {show_labels(both)}.", {key: kept})
        if not np.array_equal(first["values"], other["values"]):
            raise InputError(f"{problem}, with different values. Remove one of them.")


def _describe(message: Any) -> str:
    return f"the run {message['dataDate']} {message['dataTime']:04} at step {message['stepRange']}"


def _note_lacking_members(headers: Any, stream: Any, subject: str) -> None:
    """Compare each field with the fullest of its run, and the file's last with the fullest of all."""
    counts = headers.groupby(_FIELD, sort=False)["offset"].transform("size").astype(int)
    usual = counts.groupby(headers["run"], sort=False).transform("max")
    if (headers["run"] == headers["run"].iloc[-1]).sum() == counts.iloc[-1]:  # It has no other field.
        usual.iloc[-1] = counts.max()
    if (is_short := counts < usual).any():
        last = counts[is_short].index[-1]
        field = _describe(stream[headers["offset"][last]])
        note(
            f"{subject} has {counts[last]} of {usual[last]} members for {field}. Is the file complete? "
            "The others count as missing.",
        )


def _open(stream: Any, headers: Any, subject: str) -> xr.Dataset:
    first = headers.iloc[0]
    replaced = {each["offset"]: _replaced(each) for each in headers.to_dict("records")}
    mode = _scanning_mode(stream[first["offset"]], subject)
    dataset = xr.open_dataset(
        _Messages(stream, replaced, mode),  # type: ignore[arg-type]
        engine="cfgrib",
        time_dims=("time", "forecastMonth" if first["is_monthly"] else "step"),
        read_keys=["derivedForecast"],
        errors="raise",
        decode_timedelta=False,
        cache=False,
    )
    dataset.attrs.pop("history", None)  # It tells of this call.
    if first["is_negative"]:
        dataset.attrs[NEGATIVE] = 1
    if json.loads(first["codes"]):
        dataset.attrs[CODES] = first["codes"]
    dataset = _described(dataset, first["name"], first["product"])
    return dataset if first["is_monthly"] else _with_steps(dataset, headers)


def _replaced(header: Mapping[str, Any]) -> dict[str, Any]:
    """The keys that cfgrib must be told, to lay a message out rightly."""
    keys: dict[str, Any] = {}
    if header["product"] == _PERCENTILE:
        keys["number"] = header["number"]
    if header["is_monthly"]:
        keys |= {"dataDate": header["run"][0], "dataTime": 0}
    elif header["in_months"] or header["by_calendar"]:  # `_with_steps` labels the months.
        keys |= {"endStep:int": header["end"], "stepUnits:int": _SECONDS_CODE}
    return keys


def _described(dataset: xr.Dataset, name: str, product: str) -> xr.Dataset:
    """With the name and the attributes of what its one variable really holds."""
    ((given, data),) = dataset.items()
    is_spread = data.attrs.get("GRIB_derivedForecast") in _SPREADS or data.attrs.get("GRIB_dataType") == "es"
    if (is_spread or product == "error") and data.attrs.get("units") == "K":
        data.attrs["units_metadata"] = DIFFERENCE
    if not product:
        return dataset
    if product != _PERCENTILE and given != name:
        data.attrs["long_name"] = f"{data.attrs['long_name']}: {product}"
        data.attrs.pop("standard_name", None)
    if product == _PROBABILITY:
        data.attrs["units"] = "%"
    if product == _PERCENTILE:
        levels = np.atleast_1d(dataset["number"])
        dataset = dataset if "number" in dataset.dims else dataset.expand_dims("number")
        dataset = dataset.rename(number=_PERCENTILE).assign_coords({_PERCENTILE: levels})
        dataset[_PERCENTILE].attrs = {"units": "%"}
    return dataset.rename({given: name})


def _with_steps(dataset: xr.Dataset, headers: Any) -> xr.Dataset:
    """With the steps' ranges as their bounds, and with steps in months labelled so."""
    ranges, step = headers.drop_duplicates("end").sort_values("end"), dataset["step"]
    start, end = (ranges[key].to_numpy(float).reshape(step.shape) for key in ("start", "end"))
    if headers["in_months"].iloc[0]:
        months = {"units": "months"}
        ends = [xr.Variable(step.dims, each.astype(int), months) for each in (start, end)]
        # Monthly observations are stamped within their month, so a range is labelled by its last month.
        lead = np.maximum(start, end - 1).astype(int)
        dataset = dataset.drop_vars("valid_time").assign_coords(step=(step.dims, lead, step.attrs | months))
    else:
        ends = [xr.Variable(step.dims, times.to_timedeltas(each)) for each in (start, end)]
    statistic = GRIB_STATISTICS.get(headers["stepType"].iloc[0])
    if statistic is None:
        return dataset
    for data in dataset.values():
        data.attrs["cell_methods"] = f"step: {statistic}"
    bounded: xr.Dataset = cell_bounds.with_vertices(dataset, "step", ends)
    return bounded


def _scanning_mode(message: Any, subject: str) -> int:
    """Raises for a mode in which ecCodes gives the points wrong places."""
    kind, mode = message["gridType"], int(message.get("scanningMode:int", 0))
    if message["edition"] == 1:
        mode &= _DIRECTIONS | _BY_COLUMNS
    if kind.startswith("reduced"):
        is_placed = mode == 0 or (kind == "reduced_ll" and mode == _NORTHWARD)
    elif message.get("Nx") is None:  # It is a list of points.
        return 0
    elif kind in _PROJECTIONS and mode & _DIRECTIONS != _NORTHWARD:
        is_placed = False
    else:
        is_placed = not mode & _STAGGERED
    if not is_placed:
        raise InputError(
            f"{subject} lies on a {kind} grid with the scanning mode {mode}, for which ecCodes misplaces the "
            "points. Get it on a regular grid, or as NetCDF with the latitude and longitude of each point."
        )
    return mode


class _Messages(Mapping[Any, Any]):
    """Some of a file's messages, by their offsets, with some keys replaced. Each is read when asked for."""

    def __init__(self, stream: Any, replaced: dict[Any, dict[str, Any]], mode: int) -> None:
        self.stream, self.replaced, self.mode = stream, replaced, mode

    def __getitem__(self, offset: Any) -> Any:
        return _ByRows(self.stream[offset], self.replaced[offset], self.mode)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.replaced)

    def __len__(self) -> int:
        return len(self.replaced)


class _ByRows(Mapping[str, Any]):
    """The keys of a message, as if all its rows were stored in turn and in one direction."""

    def __init__(self, message: Any, replaced: dict[str, Any], mode: int) -> None:
        self.message, self.replaced, self.order = message, replaced, mode & (_BY_COLUMNS | _ALTERNATING)
        if self.order:  # This changes only the copy in memory.
            message["scanningMode"] = mode - self.order

    def __getitem__(self, key: str) -> Any:
        if key == "values" and self.order:
            return self._values()
        if key == "distinctLatitudes":
            return np.ravel(self.message["latitudes"])[:: self.message["Nx"]].copy()
        if key == "distinctLongitudes":
            return _without_jump(np.ravel(self.message["longitudes"])[: self.message["Nx"]])
        if key == "md5GridSection":  # cfgrib keeps the axes under this, also for its other callers.
            return f"{self.message[key]} by rows"
        return self.replaced[key] if key in self.replaced else self.message[key]

    def __iter__(self) -> Iterator[str]:
        yield from self.message

    def __len__(self) -> int:
        return len(self.message)

    def _values(self) -> NDArray[Any]:
        by_columns = self.order & _BY_COLUMNS
        length = self.message["Ny" if by_columns else "Nx"]
        lines = np.array(self.message["values"]).reshape(-1, length)
        if self.order & _ALTERNATING:
            lines[1::2] = lines[1::2, ::-1]
        return (lines.T if by_columns else lines).ravel()


def _without_jump(longitudes: NDArray[Any]) -> NDArray[Any]:
    """ecCodes gives the last one as the message states it, which may be a full turn from the others."""
    steady = np.unwrap(longitudes, period=360)
    return steady - 360 if steady.max() > 360 else steady
