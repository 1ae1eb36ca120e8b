"""Reading the records that the trials of docs/results.md run on."""

import argparse
import logging
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import xarray as xr

import forecast_recal as fr

FORMAT = """A record is a NetCDF file with forecast(time, lead_time, member) and observation, and any sites.

Without --lower and --upper, its bounds are its attributes lower, upper or non_negative (0 or 1), or those
columns of a baselines.csv beside it. Otherwise 0 is a bound if the observations come near it, but not below.
"""


class Unsuitable(Exception):
    """A record does not suit a trial. The message says why."""


def require(condition, otherwise):
    if not condition:
        raise Unsuitable(otherwise)


@dataclass
class Record:
    """One file.

    Attributes:
        data: Its variables, with an observation for each case of the forecast.
        observed: Its observations as they were given.
        baselines: Its rows of any baselines.csv beside it.
        stated: Its attributes, and the cells of the first of those rows.
        bounds: Those that `fit` gets.
    """

    data: xr.Dataset
    observed: xr.DataArray
    baselines: pd.DataFrame
    stated: dict
    bounds: tuple

    @property
    def site_dims(self):
        return [dim for dim in self.data.observation.dims if dim not in ("time", "lead_time")]

    @property
    def scored_leads(self):
        """The positions of those in the baselines, or else of the first, the middle and the last."""
        if "lead_index" in self.stated:
            return list(self.baselines.lead_index)
        count = self.data.sizes["lead_time"]
        return sorted({0, count // 2, count - 1})

    def require(self, kind, times, leads=1):
        """The forecast must lie along `kind`, which is "member" or "quantile", and be this large."""
        sizes = self.data.forecast.sizes
        require(kind in sizes, f"its forecast has no dimension {kind!r}")
        require(sizes["time"] >= times, f"it has {sizes['time']} issue times, and {times} are needed")
        require(sizes["lead_time"] >= leads, f"it has {sizes['lead_time']} leads, and {leads} are needed")
        require(self.data.lead_time.dtype.kind == "m", "its leads are not durations")


def command_line(description):
    """A parser with the arguments that every trial takes."""
    parser = argparse.ArgumentParser(
        description=description, epilog=FORMAT, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument(
        "paths", nargs="+", type=Path, metavar="PATH", help="a folder of records, or one record"
    )
    parser.add_argument("--lower", type=float, help="the lowest possible value; --lower=-inf for none")
    parser.add_argument("--upper", type=float, help="the highest possible value")
    parser.add_argument(
        "--page", type=Path, help="also replace the tables under the same headings in this file"
    )
    return parser


def files(paths):
    """The NetCDF files that some files and folders stand for, by name."""
    found = []
    for path in paths:
        own = list(path.glob("*.nc")) if path.is_dir() else [path]
        if not own or not path.exists():
            sys.exit(f"{path} is neither a file nor a folder with .nc files.")
        found += own
    by_name = {path.stem: path for path in sorted(found, key=lambda path: path.stem)}
    if len(by_name) < len(set(found)):
        sys.exit("Two records have the same name. Rename one.")
    return by_name


def read(path, options):
    try:
        data = xr.load_dataset(path, decode_timedelta=True)
    except (OSError, ValueError) as error:
        raise Unsuitable("it cannot be read as NetCDF") from error
    require({"forecast", "observation"} <= set(data), "it lacks a variable 'forecast' or 'observation'")
    require({"time", "lead_time"} <= set(data.forecast.dims), "its forecast lacks 'time' or 'lead_time'")
    if not data.indexes["time"].is_monotonic_increasing:
        data = data.sortby("time")
    observed = data.observation
    if "lead_time" not in observed.dims:
        data["observation"] = fr.pair(data.forecast, observed)
    baselines = _baselines(path)
    stated = data.attrs | (baselines.iloc[0].dropna().to_dict() if len(baselines) else {})
    lower = _lower_bound(observed, stated) if options.lower is None else options.lower
    upper = stated.get("upper") if options.upper is None else options.upper
    bounds = None if lower == float("-inf") else lower, upper
    return Record(data.transpose("time", "lead_time", ...), observed, baselines, stated, bounds)


def _baselines(path):
    listed = path.with_name("baselines.csv")
    if not listed.exists():
        return pd.DataFrame()
    table = pd.read_csv(listed, dtype={"dataset": str})
    return table[table.dataset == path.stem]


def _lower_bound(observed, stated):
    if "lower" in stated:
        return stated["lower"]
    comes_down_to_zero = 0 <= observed.min() < observed.std()  # as rain does, but not kelvins
    return 0 if int(stated.get("non_negative", comes_down_to_zero)) else None


def on_each(trial, options):
    """By name, the result of a trial on each record that suits it. Progress goes to standard error."""
    logging.getLogger("forecast_recal").setLevel(logging.ERROR)  # Real records have gaps and faults.
    results = {}
    for name, path in files(options.paths).items():
        start = time.perf_counter()
        try:
            results[name] = trial(read(path, options))
        except (Unsuitable, fr.InputError) as reason:
            print(f"Skipped {name}: {reason}", file=sys.stderr)
        else:
            print(f"{name} took {time.perf_counter() - start:.0f} s", file=sys.stderr)
    if not results:
        sys.exit("No record suits this trial.")
    return results


def split(data, share, delay="0D"):
    """The first `share` of the issue times, with the observations known by the next one; and the rest."""
    return split_at(data, int(share * data.sizes["time"]), delay)


def split_at(data, position, delay="0D"):
    train, test = data.isel(time=slice(position)), data.isel(time=slice(position, None))
    known_at = train.time + train.lead_time + pd.Timedelta(delay)
    known = train.observation.where(known_at <= test.time.values[0])
    return train.assign(observation=known), test
