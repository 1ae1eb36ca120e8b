import numpy as np
import pytest

from forecast_recal.core.numerics import masked


@pytest.mark.parametrize("shapes", [((4, 3, 11), (4, 1, 11)), ((4, 3), (5, 4, 3)), ((17,), (17,))])
def test_extremes_are_those_of_the_values_that_count(shapes):
    rng = np.random.default_rng(0)
    values = rng.choice([np.nan, np.inf, -np.inf, *rng.normal(size=9)], shapes[0])
    counts = rng.random(shapes[1]) < 0.3
    found, kept = masked.extremes(values, counts), np.where(counts, values, np.nan)
    for row in np.ndindex(kept.shape[:-1]):
        known = [value for value in kept[row] if not np.isnan(value)] or [np.nan]
        np.testing.assert_array_equal(found[row], [min(known), max(known)])


def test_totals_by_label_are_those_of_each_fold_and_group():
    rng = np.random.default_rng(0)
    values, label, counts = rng.normal(size=(2, 9)), rng.integers(0, 3, (2, 9)), rng.random((4, 2, 9)) < 0.6
    found = masked.totals_by(values, label, counts, 3)
    for fold, group in np.ndindex(4, 2):
        np.testing.assert_allclose(
            found[fold, group], np.bincount(label[group], (values * counts[fold])[group], 3)
        )
