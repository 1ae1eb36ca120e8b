"""The flags with which a forecast is issued."""

from enum import IntFlag

import numpy as np

from forecast_recal.core.arrays import Array


class Quality(IntFlag):
    """Why a case deserves care. Programs rely on the names, and docs/warnings.md explains each."""

    BEYOND_TRAINING = 1
    NEW_SITE = 2
    STALE_HISTORY = 4
    MISSING_INPUT = 8
    SIMPLER_FORECAST = 16

    def where(self, cases: Array) -> Array:
        """The flag in some cases, and 0 in the others."""
        return cases * np.int8(self)
