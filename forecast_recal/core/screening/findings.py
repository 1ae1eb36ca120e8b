"""What was left out, for a note to name."""

from collections.abc import Mapping
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from forecast_recal.core.arrays import Array


class Fault(IntEnum):
    """What is wrong with a value."""

    OBSERVATION = 0
    STUCK = 1
    MEMBER = 2
    COVARIATE = 3


class Finding(NamedTuple):
    """How many of a group's cases have a fault, and the first of them."""

    cases: float
    value: float
    valid: float  # its valid time
    series: float
    column: float  # of the members or covariates


AXES = {"fault": len(Fault), "finding_item": len(Finding._fields)}


def summarise(faults: Mapping[Fault, tuple[Array, Array]], valid: Array, series: Array, unit: Array) -> Array:
    """``(group, fault, finding_item)``.

    Args:
        faults: For each kind, where it is and the values there, as ``(group, case)`` or with columns.
        valid: ``(group, case)``, like the next two.
        series: Which pooled series each case belongs to.
        unit: What a value of one stands for in the user's units: the capacity, or else one.
    """
    findings = np.zeros((len(valid), *AXES.values()))
    for fault, arrays in faults.items():
        is_faulty, values = map(np.atleast_3d, arrays)
        by_case = np.asarray(is_faulty.any(axis=2))
        for group in np.flatnonzero(by_case.any(axis=1)):
            case = np.argmin(np.where(by_case[group], valid[group], np.inf))
            column = np.argmax(is_faulty[group, case])
            value = values[group, case, column] * (1 if fault is Fault.COVARIATE else unit[group, case])
            count = by_case[group].sum()
            findings[group, fault] = Finding(
                count, value, valid[group, case], series[group, case], float(column)
            )
    return findings
