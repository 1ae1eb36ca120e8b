"""Members that are far from the record, and from the other members of their ensemble."""

import numpy as np

from forecast_recal.core.arrays import Array
from forecast_recal.core.numerics.bounds import Bounds
from forecast_recal.core.screening.far import INPUT_GAP, REPEATED, is_all_nines, is_outside

_GAP = REPEATED * INPUT_GAP  # The other members speak against it too.


def stray_members(members: Array, record: Array, bounds: Bounds) -> Array:
    """Which of ``members: (..., member)`` stray from the range ``record: (..., 2)`` and from their fellows.

    An ensemble that is far as a whole is an unusual forecast, and keeps its members, unless they are a code.
    """
    record = np.clip(record, bounds.lower, bounds.upper)
    is_stray = is_outside(members, record, _GAP)
    suspect = is_stray.any(axis=-1)
    own = members[suspect]
    known = np.broadcast_to(record, (*members.shape[:-1], 2))[suspect]
    on_bound = (own == bounds.lower) | (own == bounds.upper)

    outside, before = is_stray[suspect] & ~on_bound, np.ones(own.shape, bool)
    while (outside != before).any():  # Each member that is accepted widens the range for the others.
        accepted = np.hstack([known, np.where(outside, np.nan, own)])
        widened = np.stack([np.fmin.reduce(accepted, axis=1), np.fmax.reduce(accepted, axis=1)], axis=1)
        outside, before = is_outside(own, widened, _GAP), outside
    has_fellows = (~outside & ~np.isnan(own)).any(axis=1, keepdims=True)
    is_code = (is_all_nines(own) | np.isnan(own)).all(axis=1, keepdims=True)
    is_stray[suspect] = outside & (has_fellows | is_code)
    return is_stray
