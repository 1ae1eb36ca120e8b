"""What a model of one variable holds besides its arrays."""

import json
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from forecast_recal.cases.covariates import Encoding, column_owners
from forecast_recal.core.bounds import Bounds
from forecast_recal.core.method import Method, Setup
from forecast_recal.recalibration.methods import METHODS, method_settings


@dataclass(frozen=True)
class Recipe:
    """The options of a fit, and the shape of what it was fitted on."""

    name: str | None
    units: str | None
    method: Method
    bounds: tuple[float | None, float | None]
    adaptive: bool
    delay: float  # seconds from valid time until an observation is known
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

    @property
    def factors(self) -> list[tuple[str, ...]]:
        """The sets of pooled dimensions whose entries get effects: sites, leads, and sites by lead."""
        sites = tuple(dim for dim in self.pool if dim != self.lead)
        lead = tuple(dim for dim in self.pool if dim == self.lead)
        return [dims for dims in dict.fromkeys([sites, lead, self.pool]) if dims]

    @property
    def setup(self) -> Setup:
        size = dict(zip(self.pool, self.pool_sizes, strict=True))
        return Setup(
            self.cases,
            len(self.members),
            Bounds.of(*self.bounds),
            column_owners(self.covariates),
            tuple(int(np.prod([size[dim] for dim in dims])) for dims in self.factors),
            self.adaptive,
        )

    def to_json(self) -> str:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return json.dumps({**values, "method": self.method.name, "settings": method_settings(self.method)})

    @classmethod
    def from_json(cls, text: str) -> "Recipe":
        values: dict[str, Any] = {
            k: tuple(v) if isinstance(v, list) else v for k, v in json.loads(text).items()
        }
        values["method"] = METHODS[values["method"]](**values.pop("settings"))
        return cls(**values)
