"""What the values of a forecast stand for."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum
from typing import Any, ClassVar

import numpy as np

from forecast_recal.core.arrays import Array


class Sampling(Enum):
    """Members drawn at random, quantiles at the levels (i − ½) / m, or a distribution's weighted atoms."""

    RANDOM = "random"
    QUANTILES = "quantiles"
    ATOMS = "atoms"

    @classmethod
    def of(cls, attributes: Mapping[Any, Any], stated: str | None = None) -> "Sampling":
        """What a user has `stated` of an ensemble, or else what its attributes say."""
        name = stated or attributes.get("ensemble_sampling")
        return cls.QUANTILES if name == cls.QUANTILES.value else cls.RANDOM

    @property
    def is_random(self) -> bool:
        """Whether the values carry sampling error."""
        return self is Sampling.RANDOM

    @property
    def is_exact(self) -> bool:
        """Whether the values and their weights are the distribution, with nothing to fill in between them."""
        return self is Sampling.ATOMS

    def level(self, rank: Array, count: Array | int) -> Array:
        """The probability below the `rank`-th of `count` members, counting from one."""
        return np.asarray(rank / (count + 1) if self.is_random else (rank - 0.5) / count)

    def rank(self, level: Array, count: Array) -> Array:
        """The inverse of `level`."""
        return np.asarray(level * (count + 1) if self.is_random else level * count + 0.5)

    def variance_factor(self, count: Array) -> Array:
        """What turns the mean squared deviation of two or more members into their distribution's variance."""
        return count / np.maximum(count - 1, 1) if self.is_random else np.ones_like(count)


@dataclass(frozen=True)
class Stated:
    """Quantiles at ascending levels of their own. A case has all of them or none."""

    levels: tuple[float, ...]
    is_random: ClassVar[bool] = False
    is_exact: ClassVar[bool] = False

    def level(self, rank: Array, count: Array | int) -> Array:
        """As in `Sampling`, from 0 at the rank 0 to 1 beyond the last. Half ranks lie half way."""
        return np.asarray(np.interp(rank, np.arange(len(self.levels) + 2), [0, *self.levels, 1]))


Kind = Sampling | Stated
