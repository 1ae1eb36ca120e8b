"""What a fit leaves behind: typed arrays that know their names and axes in a model file."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple, Self, cast

import numpy as np

from forecast_recal.core.arrays import Array


class Slot(NamedTuple):
    """An array's axes after that of the groups, and its type."""

    axes: tuple[str, ...]
    dtype: type


def stored(*axes: str, dtype: type = np.float64) -> Any:
    """Declare a field of a `StageArrays` as the array ``(group, *axes)``."""
    return field(metadata={"slot": Slot(axes, dtype)})


@dataclass(frozen=True)
class StageArrays:
    """A stage's arrays for a block of groups. Each field is `stored`, or holds further `StageArrays`."""

    @classmethod
    def slots(cls) -> dict[str, Slot]:
        """Every array, those of inner ones too."""
        slots = {}
        for each in fields(cls):
            if each.metadata:
                slots[each.name] = each.metadata["slot"]
            else:
                slots |= cast(type[StageArrays], each.type).slots()
        return slots

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> Self:
        """Pick its arrays by name."""
        values: dict[str, Any] = {}
        for each in fields(cls):
            if each.metadata:
                values[each.name] = arrays[each.name]
            else:
                values[each.name] = cast(type[StageArrays], each.type).from_arrays(arrays)
        return cls(**values)

    @classmethod
    def from_row(cls, arrays: Mapping[str, Array], prefix: str, row: int) -> Self:
        """Likewise for a stage that all groups share, whose names in a model have a `prefix`."""
        return cls.from_arrays({name: arrays[prefix + name][[row]] for name in cls.slots()})

    def to_arrays(self) -> dict[str, Array]:
        """The inverse of `from_arrays`."""
        arrays: dict[str, Array] = {}
        for each in fields(self):
            value = getattr(self, each.name)
            arrays |= {each.name: value} if each.metadata else value.to_arrays()
        return arrays
