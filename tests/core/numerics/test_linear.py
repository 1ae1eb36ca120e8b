import numpy as np
import pytest

from forecast_recal.core.numerics import linear, masked
from forecast_recal.core.regression import estimation


@pytest.mark.parametrize("size", [1, 7, 8, 9, 33])
def test_the_inverse_of_a_corner_is_lapacks_and_ignores_the_rest(size):
    rng = np.random.default_rng(size)
    terms, ridge = rng.normal(size=(size, 20)), 10 ** rng.uniform(-2, 9, size)
    matrix = np.full((1, 40, 40), np.nan)
    matrix[0, :size, :size] = terms @ terms.T
    (out,) = linear.ridge_inverses(matrix, np.resize(ridge, (1, 40)), np.array([size]))
    assert not out[size:].any()
    expected = np.linalg.inv(terms @ terms.T + np.diag(ridge))
    scale = np.sqrt(np.outer(expected.diagonal(), expected.diagonal()))
    np.testing.assert_allclose(out[:size, :size] / scale, expected / scale, atol=1e-10)


def test_what_the_active_terms_leave_is_the_residual_of_least_squares():
    rng = np.random.default_rng(0)
    values, weight = rng.normal(size=(3, 16, 300)), rng.random((3, 300))
    weight[:, 8:20] = 0
    active, tried = np.arange(16) < np.array([[1], [4], [10]]), np.arange(10, 16)
    found = estimation._unexplained(values, tried, active, weight)
    for group in range(3):
        known, new = values[group, active[group]], values[group, tried]
        root = np.sqrt(weight[group])
        coefficient, *_ = np.linalg.lstsq((known * root).T, (new * root).T)
        np.testing.assert_allclose(found[group], new - coefficient.T @ known, atol=1e-4)


def test_unpacking_puts_the_chosen_entries_back():
    rng = np.random.default_rng(0)
    values, chosen = rng.normal(size=(5, 2, 6)), rng.random((5, 2, 6)) < 0.4
    packing = linear.ChosenEntries.of(chosen)
    packed = packing.pack(values)
    assert packed[2, : packing.sizes[2]].tolist() == values[2][chosen[2]].tolist()
    assert packing.unpack(packed, -1).tolist() == np.where(chosen, values, -1).tolist()


@pytest.mark.parametrize("shapes", [((4, 3, 11), (4, 1, 11)), ((4, 3), (5, 4, 3)), ((17,), (17,))])
def test_extremes_are_those_of_the_values_that_count(shapes):
    rng = np.random.default_rng(0)
    values = rng.choice([np.nan, np.inf, -np.inf, *rng.normal(size=9)], shapes[0])
    counts = rng.random(shapes[1]) < 0.3
    found, kept = masked.extremes(values, counts), np.where(counts, values, np.nan)
    for row in np.ndindex(kept.shape[:-1]):
        known = [value for value in kept[row] if not np.isnan(value)] or [np.nan]
        np.testing.assert_array_equal(found[row], [min(known), max(known)])
