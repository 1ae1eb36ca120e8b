"""Cross-validation folds that respect time."""

import numpy as np

from forecast_recal.core.compute import Array

FOLDS = 5


def time_blocks(issue: Array, count: int) -> Array:
    """Number each case by its block of consecutive times. Cases of one single time are dealt out in turn."""
    times, position = np.unique(issue, return_inverse=True)
    if len(times) == 1:
        return np.arange(len(issue)) % count
    return position * min(count, len(times)) // len(times)


def short_periods(issue: Array) -> Array:
    """Number each case by one of about √n periods: long enough to hold its serial correlation."""
    return time_blocks(issue, max(FOLDS, round(len(np.unique(issue)) ** 0.5)))


def blocked_folds(issue: Array, valid: Array) -> tuple[Array, Array]:
    """Return each case's block, and ``train: (fold, case)``, the cases that may train for each block.

    Cases that verify inside a block are left out of its training, unless that removes most of it.
    """
    block = time_blocks(issue, FOLDS)
    train = np.arange(block.max() + 1)[:, None] != block
    for others in train:
        apart = others & ((valid < issue[~others].min()) | (valid > valid[~others].max()))
        if 2 * apart.sum() >= others.sum():
            others &= apart
    return block, train
