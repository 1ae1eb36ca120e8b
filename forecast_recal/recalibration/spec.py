"""What a model of one variable holds besides its arrays."""

from dataclasses import asdict, dataclass, field, fields, replace
from functools import cached_property
from math import prod
from typing import Any

from forecast_recal.core import stages
from forecast_recal.core.methods.anchored import Anchored
from forecast_recal.core.methods.ckme import CKME
from forecast_recal.core.methods.emos import EMOS
from forecast_recal.core.numerics.bounds import Bounds
from forecast_recal.core.numerics.sampling import Sampling
from forecast_recal.core.protocol import Method
from forecast_recal.core.setup import Constants, Setup, Term, TrackingRules
from forecast_recal.errors import InputError
from forecast_recal.labelled.covariates.columns import Encoding, column_owners, position_names
from forecast_recal.labelled.prepare.preparation import Preparation
from forecast_recal.labelled.time.periods import PeriodSummary

_TERM_LISTS = ("terms", "shared_terms")
_EQUAL_WEIGHTS = 1e30  # the ridge at which a kernel gives every case the same weight
_HALF_A_COUNT = 0.5  # A count stands for all that rounds to it, so a bound lies this far beyond its last.


@dataclass(frozen=True)
class ModelSpec:
    """The options of a fit, and the shape of what it was fitted on."""

    name: str | None
    units: str | None
    standard_name: str | None
    sampling: Sampling
    method: Method
    bounds: tuple[float | None, float | None]
    adaptive: bool
    delay: float  # seconds until an observation is known, after `delay_months`
    timezone: str | None
    covariates: Encoding
    dims: dict[str, str]  # the roles that the user named
    second_pass: bool  # whether the training forecasts were recalibrated already
    lead: str | None  # the name of the lead coordinate
    groups: tuple[str, ...]
    pool: tuple[str, ...]
    pool_sizes: tuple[int, ...]
    cases: int
    members: tuple[str, ...]  # their labels
    calendar: str | None
    step: float  # the usual time between issues
    group_sizes: tuple[int, ...] = ()
    leads: tuple[float, ...] = ()  # along their dimension, in seconds if they are durations
    run_hours: tuple[int, ...] = ()  # of issue, in UTC
    sources: tuple[str, ...] = ()  # of a combined forecast, which must all be there
    for_new_places: bool = False  # whether it only serves leads and sites that another has not seen; format 2
    stages: dict[str, int] = field(default_factory=dict)  # the version of each; see `core.stages`
    terms: tuple[Term, ...] = ()
    shared_terms: tuple[Term, ...] = ()
    constants: Constants = field(default_factory=Constants)
    tracking: TrackingRules | None = None  # of an adaptive model, from format 2 on
    delay_months: int = 0
    integer: bool = False
    ordered: str | tuple[str, ...] | None = None  # "lead", or variables from the lowest up
    screen: bool = True  # whether values that look like faults are left out
    has_capacity: bool = False  # The variable is then modelled as a share of it, and `bounds` are 0 and 1.
    periods: PeriodSummary = field(default_factory=PeriodSummary)  # that the training forecasts covered
    preparation: Preparation = field(default_factory=Preparation)  # that they had undergone
    ignores_forecast_month: bool = False  # as format 1 did: it is then a lead like any other, or none
    has_found_bounds: bool = False  # whether the `bounds` come from the data, and not from the user
    drops: float = 0.0  # the share of its members' steps from lead to lead that went down to about nothing
    is_total: bool = False  # whether the training's values added up along the lead

    @property
    def factors(self) -> list[tuple[str, ...]]:
        """The sets of pooled dimensions whose entries get effects: sites, leads, and sites by lead."""
        sites = tuple(dim for dim in self.pool if dim != self.lead)
        lead = tuple(dim for dim in self.pool if dim == self.lead)
        return [dims for dims in dict.fromkeys([sites, lead, self.pool]) if dims]

    @property
    def sizes(self) -> dict[str, int]:
        """Of the pooled and the group dimensions."""
        return dict(zip((*self.pool, *self.groups), (*self.pool_sizes, *self.group_sizes), strict=True))

    @property
    def site_dims(self) -> tuple[str, ...]:
        """Those of them that are not the lead's."""
        return tuple(sorted(dim for dim in self.sizes if dim != self.lead))

    @property
    def position_names(self) -> tuple[str, ...]:
        """The coordinates that are the sites' latitude and longitude, if they have both."""
        return position_names(self.covariates)

    @property
    def learns_from_nearby(self) -> bool:
        """Whether a site without observations takes a bias from those near it."""
        return stages.SIMILAR_ERRORS in self.stages and bool(self.position_names)

    @property
    def has_coupling(self) -> bool:
        """Whether its fit chose how to order members. That of an earlier release did not."""
        return stages.ORDERING in self.stages

    def with_terms(self) -> "ModelSpec":
        """The same, with the stages and the terms that its method asks for."""
        method, setup = self.method, self.setup
        terms, shared_terms = method.terms(setup), method.shared_terms(setup)
        versions = method.stages(setup) | {
            name: stages.NEWEST[name] for name in (stages.ORDERING, stages.RUN_CHECKS)
        }
        return replace(self, stages=versions, terms=terms, shared_terms=shared_terms)

    @cached_property
    def setup(self) -> Setup:
        size, leads = self.sizes, max(len(self.leads), 1)
        bounds = Bounds.of(*self.bounds)
        margin = _HALF_A_COUNT if self.integer and not self.has_capacity else 0.0
        owners, entries = column_owners(self.covariates), list(self.covariates.values())
        coordinates = [name for name, entry in self.covariates.items() if "coordinate" in entry]
        settings = method_settings(self.method)
        return Setup(
            cases=self.cases,
            members=len(self.members),
            bounds=Bounds(bounds.lower - margin, bounds.upper + margin),
            bound_margin=margin,
            sampling=self.sampling,
            covariates=owners,
            factors=tuple(prod(size[dim] for dim in dims) for dims in self.factors),
            series=prod(self.pool_sizes),
            adaptive=self.adaptive,
            screen=self.screen,
            sites=prod(size[dim] for dim in self.site_dims),
            leads=leads,
            neighbours=len(self.constants.neighbour_leads) + 1 if leads > 1 else 0,
            sources=len(self.sources),
            terms=self.terms,
            shared_terms=self.shared_terms,
            constants=self.constants,
            tracking=self.tracking,
            coordinate_columns=tuple(k for k, owner in enumerate(owners) if "coordinate" in entries[owner]),
            position_columns=tuple(map(coordinates.index, self.position_names)),
            stages=self.stages,
            bandwidth=settings.get("bandwidth") or Setup.bandwidth,
            ridge=(settings.get("ridge") or Setup.ridge) if settings.get("kernel", True) else _EQUAL_WEIGHTS,
        )

    def to_plain(self) -> dict[str, Any]:
        """The spec as values that JSON can hold."""
        return {
            **{each.name: getattr(self, each.name) for each in fields(self)},
            "method": self.method.name,
            "settings": method_settings(self.method),
            "sampling": self.sampling.value,
            **{key: [[term.name, *term.arguments] for term in getattr(self, key)] for key in _TERM_LISTS},
            "periods": asdict(self.periods),
            "preparation": asdict(self.preparation),
            "constants": asdict(self.constants),
            "tracking": self.tracking and asdict(self.tracking),
        }

    @classmethod
    def from_plain(cls, plain: dict[str, Any]) -> "ModelSpec":
        """The inverse of `to_plain`."""
        values = _with_tuples(plain)
        values["method"] = METHODS[values["method"]](**values.pop("settings"))
        values["sampling"] = Sampling(values["sampling"])
        for key in _TERM_LISTS:
            values[key] = tuple(Term(name, tuple(arguments)) for name, *arguments in values[key])
        values["constants"] = Constants(**_with_tuples(values["constants"]))
        values["periods"] = PeriodSummary(**_with_tuples(values["periods"]))
        values["preparation"] = Preparation(**values["preparation"])
        if values["tracking"] is not None:
            values["tracking"] = TrackingRules(**_with_tuples(values["tracking"]))
        return cls(**values)


def _with_tuples(plain: dict[str, Any]) -> dict[str, Any]:
    return {key: _as_tuple(value) for key, value in plain.items()}


def _as_tuple(value: Any) -> Any:
    return tuple(map(_as_tuple, value)) if isinstance(value, list) else value


METHODS: dict[str, type[Any]] = {method.name: method for method in (Anchored, CKME, EMOS)}


def resolve_method(method: Any) -> Method:
    """The settings object for a name, or the object itself."""
    found: Method = METHODS[method]() if isinstance(method, str) and method in METHODS else method
    if type(found) not in METHODS.values():
        raise InputError(
            f"method is {method!r}. It must be one of {', '.join(map(repr, METHODS))}, "
            "or a settings object such as CKME(ridge=1.0)."
        )
    return found


def method_settings(method: Any) -> dict[str, Any]:
    """A method's settings as plain values."""
    return {key: value.item() if hasattr(value, "item") else value for key, value in asdict(method).items()}
