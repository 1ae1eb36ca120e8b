"""What the network sees of a case."""

from typing import NamedTuple

import numpy as np

from forecast_recal.core.anchor.families import SPREAD_FLOOR, recent_families, waves
from forecast_recal.core.arrays import Array
from forecast_recal.core.features import terms
from forecast_recal.core.features.reference import Features
from forecast_recal.core.spec import ModelSpec, Term

PROBES = np.array([0.125, 0.475, 0.525, 0.875])  # the levels that give a forecast its median and width
OF_COVARIATES = ("covariate", "open_covariate")  # the terms whose argument is a covariate's column

_PROBED_WIDTH = 2.3  # between the outer probes, in standard deviations of a normal distribution
_LEAST_WIDTH = 0.05  # as a share of the anchor's scale
_MEMBER_LEVELS = (0.1, 0.5, 0.9)  # They show the ensemble's skew.


def network_terms(spec: ModelSpec) -> tuple[Term, ...]:
    """Most count in each group's own units, and the open ones in those of the data."""
    columns = range(len(spec.columns))
    inputs = [
        Term("level"),
        Term("log_spread", (SPREAD_FLOOR,)),
        *(Term("member_quantile", (level,)) for level in _MEMBER_LEVELS),
        *(Term("source", (number,)) for number in spec.compared_sources),
        *waves("season", [1, 2]),
        *waves("issue_hour", [1]),
        *waves("valid_hour", [1]),
        *(Term("weekday", (day,)) for day in range(7)),
        *(Term("neighbour", (column,)) for column in range(spec.neighbours)),
        *(Term("covariate", (column,)) for column in columns),
        *(term for family in recent_families(spec) for term in family.terms),
    ]
    if spec.lead_count > 1:
        inputs.append(Term("log_lead"))
    if spec.group_count > 1:
        inputs += [Term("open_level"), Term("log_typical_error")]
        inputs += [Term("open_covariate", (column,)) for column in columns]
    return tuple(inputs)


class Local(NamedTuple):
    """The local forecast of each case, ``(group, case)``, on the model's scale."""

    median: Array
    width: Array  # about a standard deviation
    covariate_shift: Array  # what the covariates added to its location

    @classmethod
    def of(cls, probed: Array, scale: Array, covariate_shift: Array) -> "Local":
        """From its quantiles at the `PROBES`, and its anchor."""
        width = np.maximum((probed[..., 3] - probed[..., 0]) / _PROBED_WIDTH, _LEAST_WIDTH * scale)
        return cls((probed[..., 1] + probed[..., 2]) / 2, width, covariate_shift)

    def standardise(self, values: Array) -> Array:
        """``values: (group, case, level)``, in widths from the median."""
        return np.asarray((values - self.median[..., None]) / self.width[..., None])

    @property
    def undo(self) -> Array:
        """The shift, in widths, that takes the covariates out again. The network learns them afresh."""
        return np.asarray(-self.covariate_shift / self.width)


def evaluate(features: Features, local: Local) -> Array:
    """``(group, case, input)``: the terms, and last the local width. NaN where missing."""
    named = terms.evaluate(features.spec.shared_terms, features).transpose(0, 2, 1)
    return np.concatenate([named, np.log(local.width / features.unit)[..., None]], axis=2)
