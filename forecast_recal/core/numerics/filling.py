"""The distribution between and beyond a forecast's stated quantiles.

Values are linear in the normal score Φ⁻¹(level) between neighbouring levels, and keep the outermost slope.
So a normal distribution is recovered exactly from any two levels, and three give a two-piece normal.
"""

import numpy as np
from scipy.special import ndtri

from forecast_recal.core.arrays import Array, floats
from forecast_recal.core.compiled import compiled

_END_LEVEL = 1e-4  # The levels 0 and 1, a least and a greatest value, stand this far inside.


def fill(values: Array, stated: Array, wanted: Array) -> Array:
    """``(..., wanted)`` from ascending ``values: (..., stated)``, at ascending levels. NaN ones are skipped.

    A least or greatest quantile of exactly zero is taken as a bound, which the tail does not pass.
    """
    rows = floats(values.reshape(-1, values.shape[-1]))
    filled = _fill(rows, _normal_scores(stated), _normal_scores(wanted))
    return np.asarray(filled.reshape(*values.shape[:-1], len(wanted)))


def _normal_scores(levels: Array) -> Array:
    return np.asarray(ndtri(np.clip(np.round(levels, 10), _END_LEVEL, 1 - _END_LEVEL)))


@compiled
def _fill(values: Array, stated: Array, wanted: Array) -> Array:
    out = np.full((len(values), len(wanted)), np.nan)
    x, z = np.empty(len(stated)), np.empty(len(stated))
    for case in range(len(values)):
        count = 0
        for i in range(len(stated)):
            if not np.isnan(values[case, i]):
                x[count], z[count] = values[case, i], stated[i]
                count += 1
        if count == 1:
            out[case] = x[0]
        if count < 2:
            continue
        least = 0.0 if x[0] == 0 else -np.inf
        most = 0.0 if x[count - 1] == 0 else np.inf
        i = 0  # the segment from x[i] to x[i + 1]
        for k in range(len(wanted)):
            while i < count - 2 and wanted[k] >= z[i + 1]:
                i += 1
            slope = (x[i + 1] - x[i]) / max(z[i + 1] - z[i], 1e-12)
            near = i + 1 if wanted[k] >= z[i + 1] else i  # A stated level gets exactly its own value.
            out[case, k] = min(max(x[near] + slope * (wanted[k] - z[near]), least), most)
    return out


def in_order(values: Array, levels: Array) -> Array:
    """With each case's quantiles sorted (Chernozhukov et al. 2010, doi:10.3982/ECTA7880), and gaps filled."""
    is_known = ~np.isnan(values)
    ordered = np.sort(values, axis=-1)
    placed = np.full(values.shape, np.nan)
    placed[is_known] = ordered[~np.isnan(ordered)]
    has_gap = is_known.any(axis=-1) & ~is_known.all(axis=-1)
    placed[has_gap] = fill(placed[has_gap], levels, levels)
    return placed
