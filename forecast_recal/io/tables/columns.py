"""What each column of a table is, going by its title."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from forecast_recal.errors import Argument, InputError
from forecast_recal.io.tables.cells import unescape
from forecast_recal.labelled.labels import is_elevation, names_identifier, show_labels
from forecast_recal.labelled.roles import NAMES, QUANTILE_DIMS, Dims

TIME_ROLES = ("time", "valid", "clock")
ISSUE_TITLE = "cutoff"  # Nixtla's, and that of an issue time that is added to a table
HORIZON_NUMBER = "horizon_number"  # the coordinate that keeps a hub's own count of its leads
PERIOD_TITLES = ("period_start", "period_end")
RETAIL = ("store", "shop", "warehouse", "department", "dept", "item", "sku", "article", "product", "customer")
UNTITLED_FORM = "__index_level_{}__"  # the title of a column that has none, as pyarrow writes it
UNTITLED = re.compile(r"|Unnamed: \d+(\.\d+)?|__index_level_\d+__")  # by polars, pandas and pyarrow
RESET = re.compile(r"index|level_\d+")  # by `reset_index`. A user may mean something else by these.

_ROLES = {
    "member": (*NAMES["member"], "member_id", "sample_id", "ens", "scenario", "realisation", "draw"),
    "time": (
        *NAMES["time"][:-1],
        *("issue", "issued", "issued_at", "issue_date", "origin", "origin_date", "forecast_date"),
    ),
    "lead": NAMES["lead"],
    "valid": (
        *NAMES["valid"][:-1],
        *("valid", "valid_date", "target_date", "target_end_date", "delivery_time", "delivery_start", "ds"),
    ),
    "clock": ("time", "date", "datetime", "timestamp"),  # The issue or the valid time, whichever is lacking.
}
# Without underscores. A name that two roles have goes to the first.
_ROLE_BY_NAME = {name.replace("_", ""): role for role in reversed(_ROLES) for name in _ROLES[role]}
_SERIES = (
    *("zone", "region", "area", "country", "meter", "model", "level", "year", "variable", "spot_index"),
    *QUANTILE_DIMS,
    *RETAIL,
)
_OBSERVED = re.compile(r"(^|_)(obs|observed|observations?|actuals?|truth|measured)($|_)|^(y|oracle_value)$")
_FORECAST = ("forecast", "prediction", "predicted", "yhat", "fcst")
_CONTROL = ("control", "ctrl", "ctr", "cf")
_FORECAST_WORDS = {*_FORECAST, *_CONTROL, "ctl", "fc", "hres", "det", "deterministic", "member", "mem", "ens"}
_SUMMARY_WORDS = {"mean", "avg", "average", "median", "min", "max", "std", "sd", "spread"}
_MEMBER_STEM = re.compile(
    r"(^|_)(m|mem|mbr|member|e|ens|ensemble|s|sample|scenario|sim|path|draw|run|model|fc|forecast|realization)$|^$"
)
_CAPITAL_WORD = re.compile(r"[a-z][A-Z][a-z]*\d+$")  # as in tempM1
_LEAD_UNIT = re.compile(
    r"(.+?)_(s|seconds?|min|minutes?|h|hrs?|hours?|d|(?:business_|working_)?days?|weeks?|months?|years?)"
)
_MODEL_ORDER = re.compile(r"[^\s(\[]+(\([\d,. ]+\)|\(.*=.*\)|\[\d+\])+")  # GARCH(1,1) has no units.
_INTERVAL_END = re.compile(r"(?:(.+)_)?(?:lower|upper|lwr|upr)(?:_bound|_limit)?")


@dataclass(frozen=True)
class Column:
    """A title such as "Lead Time (h)", with its text "Lead Time", name "lead_time" and units "h"."""

    title: str
    text: str
    name: str
    units: str | None
    role: str | None


def simplify(text: str) -> str:
    """Lower case, with underscores between words."""
    return re.sub(r"[\W_]+", "_", text.lower()).strip("_")


def column(title: str, dims: Dims) -> Column:
    """Read one title."""
    text, units = unescape(title.strip()), None
    bracket = re.fullmatch(r"(.+?)\s*(?:\[(.*)\]|\((.*)\))", text)
    if bracket and not _MODEL_ORDER.fullmatch(text):
        text, units = bracket[1], bracket[2] or bracket[3]
    name = simplify(text).removesuffix("_utc")
    given = {simplify(value): role for role, value in (dims or {}).items()}
    role = given.get(simplify(title)) or given.get(name)
    suffix = _LEAD_UNIT.fullmatch(name)
    if suffix and (role == "lead" or given.get(suffix[1]) == "lead" or _role(suffix[1]) == "lead"):
        return Column(title, text, suffix[1], suffix[2], "lead")
    return Column(title, text, name, units, role or _role(name))


def _role(name: str) -> str | None:
    return _ROLE_BY_NAME.get(name.replace("_", ""))


def is_series(each: Column) -> bool:
    """Whether a title says that its column tells series apart."""
    stem = re.sub(r"_(number|num|nbr|nr|no)$", "", each.name)
    return each.role is None and (stem in _SERIES or names_identifier(stem))


def is_observed(each: Column) -> bool:
    """Whether a title is that of the observation."""
    return bool(_OBSERVED.search(each.name))


def is_beside_forecast(each: Column) -> bool:
    """Whether a title is that of the observation, or of a summary of the members."""
    return is_observed(each) or bool(_SUMMARY_WORDS & set(each.name.split("_")))


def names_forecast(each: Column) -> bool:
    """Whether a title is that of a member or a run."""
    stem = re.sub(r"_?\d+$", "", each.name)
    return bool(_FORECAST_WORDS & set(stem.split("_")) or (stem != each.name and _MEMBER_STEM.search(stem)))


def interval_stem(each: Column) -> str | None:
    """What a title such as yhat_lower is an end of: "" if it does not say, and None if it is no end."""
    parts = _INTERVAL_END.fullmatch(each.name)
    return parts and (parts[1] or "")


def find_role_columns(columns: Sequence[Column], dims: Dims, path: Path) -> dict[str, Column]:
    """The columns for "member", "time" (of issue), "lead" and "valid", where there is one."""
    names = [(each.name, each.role) for each in columns]
    if repeated := [each.title for each in columns if names.count((each.name, each.role)) > 1]:
        raise InputError(f"{path} has columns with one name, {show_labels(repeated)}. Rename or remove one.")
    found: dict[str, Column] = {}
    for role in _ROLES:
        own = [each for each in columns if each.role == role]
        own = _named(own, (dims or {}).get(role, "")) or own
        if len(own) > 1:
            raise InputError(
                f"In {path}, {own[0].title!r} and {own[1].title!r} could both hold the "
                f"{role if role in ('member', 'lead') else 'time'}. Keep one, or join them in one column."
            )
        if own:
            found[role] = own[0]
    if clock := found.pop("clock", None):
        found.setdefault("valid" if "time" in found else "time", clock)
    return found


def member_families(columns: Sequence[Column]) -> tuple[dict[str, dict[str, Column]], set[str]]:
    """The numbered columns, by their stem and number; and the stems that surely name members."""
    families: dict[str, dict[str, Column]] = {}
    certain = set()
    for each in columns:
        written = re.fullmatch(r"(.+?)_member_(.+)", each.text, re.IGNORECASE)
        if parts := written or re.fullmatch(r"(\D*?|.*\D)[\W_]*(\d+)", each.text):
            stem = parts[1].strip(" _-.#")
            families.setdefault(simplify(stem), {})[parts[2]] = each
            if written or _MEMBER_STEM.search(simplify(stem)):
                certain.add(simplify(stem))
    return families, certain


def members_of(name: str, families: Mapping[str, Mapping[str, Column]]) -> str | None:
    """The stem of a variable's members. Those of temp may be temp_1 or temp_m1, but not temps1."""
    name = simplify(name)
    if name in families:
        return name
    for stem, family in families.items():
        if len(family) < 2 or not stem.startswith(name):
            continue
        word = stem.removeprefix(name)
        is_apart = word.startswith("_") or all(_CAPITAL_WORD.search(each.text) for each in family.values())
        if is_apart and _MEMBER_STEM.fullmatch(word):
            return stem
    return None


def _families_with_controls(columns: Sequence[Column]) -> tuple[dict[str, dict[str, Column]], set[str]]:
    """As `member_families`, with any control run as member 0."""
    families, certain = member_families(columns)
    for each in columns:
        if each.name in _CONTROL and 1 in (len(families), len(certain)):
            family = families[next(iter(certain or families))]
            family[each.name if "0" in family else "0"] = each
        # Open-Meteo's control has no suffix, and the others count from member01.
        family = families.get(f"{each.name}_member", {})
        if "01" in family and "00" not in family and family["01"].name.endswith("_member01"):
            family.setdefault("0", each)
    return families, certain


def forecast_columns(
    columns: Sequence[Column], variable: str | None, long: bool, path: Path, numeric: Sequence[Column]
) -> tuple[str, dict[str, Column]]:
    """The forecast's name, and its columns by member label: several in a wide table, otherwise one."""
    families, certain = _families_with_controls(() if long else columns)
    if variable is not None:
        own = members_of(variable, families)
        if own is not None and set(_named(columns, variable)) <= set(families[own].values()):
            return variable, families[own]
        wanted = [variable] if long or _named(columns, variable) else variable.split(",")
        chosen = [pick(columns, title, "forecast", path) for title in wanted]
        name = chosen[0].name if len(chosen) == 1 else "forecast"
        return name, {each.text: each for each in chosen}
    if len(certain) == 1:
        stem = certain.pop()
        name = "forecast" if _MEMBER_STEM.fullmatch(stem) else stem
        return name, families[stem]
    left = [each for each in numeric if not is_observed(each)] or list(numeric)
    left = [each for each in left if each.name in _FORECAST] or left
    several = "" if long else ", or several members as a,b,c. Title quantiles as q0.1"
    chosen_one = _the_one(left, columns, "forecast", path, several)
    return chosen_one.name, {"0": chosen_one}


def observation_column(
    columns: Sequence[Column], variable: str | None, path: Path, numeric: Sequence[Column]
) -> Column:
    """The column that holds the observations."""
    if variable is not None:
        return pick(columns, variable, "observation", path)
    left = [each for each in numeric if is_observed(each)] or list(numeric)
    left = [each for each in left if each.name == "value"] or left
    left = [each for each in left if not is_elevation(each.name)] or left
    return _the_one(left, columns, "observation", path, "")


def _named(columns: Sequence[Column], name: str) -> list[Column]:
    return [each for each in columns if simplify(name) in (each.name, simplify(each.title))]


def pick(columns: Sequence[Column], name: str, side: str, path: Path) -> Column:
    """The column that the user named."""
    if found := _named(columns, name):
        return found[0]
    titles = show_labels([each.title for each in columns], 10)
    raise InputError(f"{path} has no {side} column {name!r}. Choose among {titles}.")


def _the_one(left: Sequence[Column], columns: Sequence[Column], side: str, path: Path, advice: str) -> Column:
    """Raises unless just one of the `columns` is `left`."""
    if len(left) == 1:
        return left[0]
    titles = show_labels([each.title for each in left or columns], 10)
    found = "several columns that could be the {}," if left else "no column of numbers for the {} among"
    problem = f"{path} has {found.format(side)} {titles}."
    raise InputError(f"{problem} Name one with ", variable_argument(side), f"{advice}.")


def variable_argument(side: str) -> Argument:
    """The one that chooses the "forecast" or the "observation" in a file."""
    return Argument.named("variable", f"--{side}-var")


def dimension_names(roles: Mapping[str, Column], dims: Dims) -> dict[str, str]:
    """The dimension for each role: named as its column, if the role is then found again by that name."""
    names = {"member": "member", "time": "time", "lead": "lead_time"}
    for role in names:
        if role in (dims or {}) and (role in roles or role == "member"):
            names[role] = (dims or {})[role]
        elif role in roles and roles[role].name.replace("_", "") == "forecastmonth":
            names[role] = "forecastMonth"  # The name says that it counts from 1.
        elif role in roles and roles[role].name in NAMES[role]:
            names[role] = roles[role].name
    return names
