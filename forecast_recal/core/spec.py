"""The one description of a model of one variable: all that it holds besides its arrays."""

from dataclasses import asdict, dataclass, field, fields
from functools import cached_property
from math import prod
from typing import Any, NamedTuple

from forecast_recal.core import stages
from forecast_recal.core.numerics.bounds import Bounds
from forecast_recal.core.numerics.sampling import Sampling
from forecast_recal.core.settings import METHODS, Anchored, Method, method_settings

# JSON can hold it. For each covariate, one of:
#   "units": it is numeric              "categories": it is not       "dates": it lists days
#   "spread_of": another, with members  "coordinate": it places the sites, and need not be passed
Encoding = dict[str, dict[str, Any]]

_TERM_LISTS = ("terms", "shared_terms")
_EQUAL_WEIGHTS = 1e30  # the ridge at which a kernel gives every case the same weight
_HALF_A_COUNT = 0.5  # A count stands for all that rounds to it, so a bound lies this far beyond its last.


@dataclass(frozen=True)
class TrackingRules:
    """Windows and priors count verified cases. A prior counts for more where errors persist."""

    # Each mixture gives the weights of the raw ensemble and of the recent errors' forecast.
    mixtures: tuple[tuple[float, float], ...] = ((0.0, 0.0), (0.5, 0.0), (1.0, 0.0), (0.0, 0.5), (0.0, 1.0))
    mixture_prior: tuple[float, ...] = (1.0, 0.1, 0.05, 0.3, 0.15)
    mixture_rate: float = 0.75  # the log weight that a mixture loses with one average case's worth of loss
    first_cases: float = 2.0  # With so many, the mixtures count half.
    chance_bias: float = 0.5  # of the errors' size: the recent errors' forecast trusts such a bias by half
    window: int = 150
    taper: float = 3.0  # A case's weight is the share of its window that is left, to this power.
    width_prior: float = 3.0  # the excess misses that hold a log stretch of one in balance
    stretch_range: tuple[float, float] = (-0.75, 1.5)  # of its logarithm
    reach: float = 1.1  # usual widths: a wider forecast is moved by no more than one of this width
    tail_widths: float = 2.0  # Quantiles further from the median move with the one that is so far.
    shift_prior: float = 50.0  # cases without a bias


class Term(NamedTuple):
    """An input of the regression or the network: a formula in `features.terms`, and its arguments."""

    name: str
    arguments: tuple[float, ...] = ()


@dataclass(frozen=True)
class Constants:
    """The numbers that prediction needs. A model keeps those that it was fitted with."""

    half_lives: tuple[float, ...] = (0.5, 5.0, 30.0)  # of the recent errors, in cases
    error_limit: float = 12.0  # the most that one recent error counts for, in usual sizes
    log_scale_limit: float = 12.0  # keeps the scale of a perfect forecast above zero
    knot_reach: float = 7.5  # the logit of the last level at which a training distribution is kept
    grid_steps: int = 400  # between the atoms of a distribution, apart from those of the tails
    grid_tail: tuple[float, ...] = (2e-5, 1e-4, 2.5e-4, 5e-4, 1e-3, 1.75e-3)
    most_atoms: int = 5000  # Past this, training cases of plain CKME with neighbouring values share an atom.
    neighbour_leads: tuple[int, ...] = (-2, -1, 1, 2)  # that the network sees, from its own
    jitter: float = 1e-10  # on the diagonal of plain CKME's kernel among its landmarks


@dataclass(frozen=True)
class ModelSpec:
    """The options of a fit, and the shape of what it was fitted on. Its fields are the keys in a file."""

    cases: int  # per group, at most
    members: tuple[str, ...]  # their labels
    name: str | None = None
    units: str | None = None
    standard_name: str | None = None
    sampling: Sampling = Sampling.RANDOM
    method: Method = field(default_factory=Anchored)
    bounds: tuple[float | None, float | None] = (None, None)
    adaptive: bool = False
    delay: float = 0.0  # seconds until an observation is known, after `delay_months`
    delay_months: int = 0
    timezone: str | None = None
    covariates: Encoding = field(default_factory=dict)
    dims: dict[str, str] = field(default_factory=dict)  # the roles that the user named
    second_pass: bool = False  # whether the training forecasts were recalibrated already
    lead: str | None = None  # the name of the lead coordinate
    groups: tuple[str, ...] = ()
    pool: tuple[str, ...] = ()
    pool_sizes: tuple[int, ...] = ()
    calendar: str | None = None
    step: float = 1.0  # the usual time between issues
    group_sizes: tuple[int, ...] = ()
    leads: tuple[float, ...] = ()  # along their dimension, in seconds if they are durations
    run_hours: tuple[int, ...] = ()  # of issue, in UTC
    clock_hours: tuple[int, ...] = ()  # the usual ones in the `timezone`; see `local_clock`
    sources: tuple[str, ...] = ()  # of a combined forecast, which must all be there
    for_new_places: bool = False  # whether it only serves leads and sites that another has not seen
    stages: dict[str, int] = field(default_factory=dict)  # the version of each; see `core.stages`
    terms: tuple[Term, ...] = ()
    shared_terms: tuple[Term, ...] = ()
    constants: Constants = field(default_factory=Constants)
    tracking: TrackingRules | None = None  # of an adaptive model that follows recent errors
    integer: bool = False
    ordered: str | tuple[str, ...] | None = None  # "lead", or variables from the lowest up
    screen: bool = True  # whether values that look like faults are left out
    has_capacity: bool = False  # The variable is then modelled as a share of it, and `bounds` are 0 and 1.
    periods: dict[str, Any] = field(default_factory=dict)  # the training forecasts' `PeriodSummary`
    preparation: dict[str, Any] = field(default_factory=dict)  # and their `Preparation`
    ignores_forecast_month: bool = False  # It is then a lead like any other, or none.
    has_found_bounds: bool = False  # whether the `bounds` come from the data, and not from the user
    drops: float = 0.0  # the share of its members' steps from lead to lead that went down to about nothing
    is_total: bool = False  # whether the training's values added up along the lead
    local_fit: type[Any] | None = None  # in place of the method's own, if a file calls for one; never saved

    @property
    def factor_dims(self) -> list[tuple[str, ...]]:
        """The sets of pooled dimensions whose entries get effects: sites, leads, and sites by lead."""
        sites = tuple(dim for dim in self.pool if dim != self.lead)
        lead = tuple(dim for dim in self.pool if dim == self.lead)
        return [dims for dims in dict.fromkeys([sites, lead, self.pool]) if dims]

    @cached_property
    def factors(self) -> tuple[int, ...]:
        """The number of pooled units of each of those kinds."""
        return tuple(prod(self.sizes[dim] for dim in dims) for dims in self.factor_dims)

    @property
    def sizes(self) -> dict[str, int]:
        """Of the pooled and the group dimensions."""
        return dict(zip((*self.pool, *self.groups), (*self.pool_sizes, *self.group_sizes), strict=True))

    @property
    def site_dims(self) -> tuple[str, ...]:
        """Those of them that are not the lead's."""
        return tuple(sorted(dim for dim in self.sizes if dim != self.lead))

    @property
    def site_count(self) -> int:
        return prod(self.sizes[dim] for dim in self.site_dims)

    @property
    def lead_count(self) -> int:
        return max(len(self.leads), 1)

    @property
    def group_count(self) -> int:
        return prod(self.group_sizes)

    @property
    def series(self) -> int:
        """How many there are in a group: the combinations of its pooled dimensions."""
        return prod(self.pool_sizes)

    @property
    def neighbours(self) -> int:
        """The columns of `Cases.neighbours`."""
        return len(self.constants.neighbour_leads) + 1 if self.lead_count > 1 else 0

    @property
    def compared_sources(self) -> range:
        """The sources that get terms: none if there is only one."""
        return range(len(self.sources) if len(self.sources) > 1 else 0)

    @property
    def given_bounds(self) -> Bounds:
        """The least and the greatest possible observation."""
        return Bounds.of(*self.bounds)

    @property
    def bound_margin(self) -> float:
        """How far the `model_bounds` lie beyond those."""
        return _HALF_A_COUNT if self.integer and not self.has_capacity else 0.0

    @cached_property
    def model_bounds(self) -> Bounds:
        """Those at which the distributions are censored."""
        return Bounds(
            self.given_bounds.lower - self.bound_margin, self.given_bounds.upper + self.bound_margin
        )

    @cached_property
    def columns(self) -> tuple[int, ...]:
        """See `column_owners`."""
        return column_owners(self.covariates)

    @property
    def coordinates(self) -> list[str]:
        """The covariates that say where a site is."""
        return [name for name, entry in self.covariates.items() if "coordinate" in entry]

    @cached_property
    def coordinate_columns(self) -> tuple[int, ...]:
        return tuple(self.columns.index([*self.covariates].index(name)) for name in self.coordinates)

    @cached_property
    def position_names(self) -> tuple[str, ...]:
        """The coordinates that are the sites' latitude and longitude, if they have both."""
        north = [name for name in self.coordinates if name.lower().endswith(("lat", "latitude"))]
        east = [name for name in self.coordinates if name.lower().endswith(("lon", "longitude"))]
        return (north[0], east[0]) if north and east else ()

    @property
    def position_columns(self) -> tuple[int, ...]:
        """Where those stand among the `coordinates`."""
        return tuple(map(self.coordinates.index, self.position_names))

    @property
    def learns_from_nearby(self) -> bool:
        """Whether a site without observations takes a bias from those near it."""
        return stages.SIMILAR_ERRORS in self.stages and bool(self.position_names)

    @property
    def has_coupling(self) -> bool:
        """Whether its fit chose how to order members."""
        return stages.ORDERING in self.stages

    @property
    def bandwidth(self) -> float:
        """Of the kernels of steps 2 and 5, in median distances."""
        return float(self.method.bandwidth) if isinstance(self.method, Anchored) else Anchored.bandwidth

    @property
    def ridge(self) -> float:
        """A factor on their penalties."""
        if not isinstance(self.method, Anchored):
            return Anchored.ridge
        return float(self.method.ridge) if self.method.kernel else _EQUAL_WEIGHTS

    @property
    def axes(self) -> dict[str, int]:
        """The axes of a model's arrays whose lengths follow from the spec."""
        return {
            "anchor_term": len(self.terms),
            "covariate_column": len(self.columns),
            "neighbour_column": self.neighbours,
            "given_covariate": len(self.covariates),
            "pooled_unit": self.series,
            "known_series": self.series + 1,
            "pooled_effect": sum(size + 1 for size in self.factors),
            "effect_item": 3,
            "size_law_item": 4,
            "range_end": 2,
            "side": 2,
        }

    def to_plain(self) -> dict[str, Any]:
        """The spec as values that JSON can hold."""
        return {
            **{each.name: getattr(self, each.name) for each in fields(self) if each.name != "local_fit"},
            "method": self.method.name,
            "settings": method_settings(self.method),
            "sampling": self.sampling.value,
            **{key: [[term.name, *term.arguments] for term in getattr(self, key)] for key in _TERM_LISTS},
            "constants": asdict(self.constants),
            "tracking": self.tracking and asdict(self.tracking),
        }

    @classmethod
    def from_plain(cls, plain: dict[str, Any]) -> "ModelSpec":
        """The inverse of `to_plain`. A key that is missing is an error, and does not get its default."""
        values = _with_tuples(plain)
        if missing := {each.name for each in fields(cls)} - {*values, "local_fit"}:
            raise KeyError(min(missing))
        values["method"] = METHODS[values["method"]](**values.pop("settings"))
        values["sampling"] = Sampling(values["sampling"])
        for key in _TERM_LISTS:
            values[key] = tuple(Term(name, tuple(arguments)) for name, *arguments in values[key])
        values["constants"] = Constants(**_with_tuples(values["constants"]))
        values["periods"] = _with_tuples(values["periods"])
        if values["tracking"] is not None:
            values["tracking"] = TrackingRules(**_with_tuples(values["tracking"]))
        return cls(**values)


def column_owners(encoding: Encoding) -> tuple[int, ...]:
    """For each column of `CovariateColumns.matrix`, the position of the covariate that it comes from."""
    counts = [len(entry["categories"]) if "categories" in entry else 1 for entry in encoding.values()]
    return tuple(position for position, count in enumerate(counts) for _ in range(count))


def _with_tuples(plain: dict[str, Any]) -> dict[str, Any]:
    return {key: _as_tuple(value) for key, value in plain.items()}


def _as_tuple(value: Any) -> Any:
    return tuple(map(_as_tuple, value)) if isinstance(value, list) else value
