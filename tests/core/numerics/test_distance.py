import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.stats import energy_distance

from forecast_recal.core.numerics import distance

values = st.one_of(st.floats(-100, 100), st.sampled_from([0.0, 1.0, np.nan]))
ensembles = arrays(float, st.tuples(st.integers(1, 6), st.integers(1, 7)), elements=values)


def by_scipy(rows, columns):
    def one(a, b):
        a, b = a[~np.isnan(a)], b[~np.isnan(b)]
        return energy_distance(a, b) ** 2 / 2 if a.size and b.size else np.nan

    return np.array([[one(a, b) for b in columns] for a in rows])


@given(ensembles)
def test_pairwise_equals_scipy_with_ties_and_missing_members(members):
    np.testing.assert_allclose(distance.pairwise(members), by_scipy(members, members), atol=1e-10)


@given(ensembles, ensembles)
def test_cross_and_paired_equal_scipy_for_unequal_sizes(a, b):
    expected = by_scipy(a, b)
    np.testing.assert_allclose(distance.cross(a, b), expected, atol=1e-10)
    np.testing.assert_allclose(distance.paired(a[:, None], b[None]), expected, atol=1e-10)


@pytest.mark.parametrize("offset", [0, 101325])
def test_many_blocks_equal_the_sum_over_member_pairs(offset):
    members = np.random.default_rng(0).normal(size=(2 * distance._BLOCK + 30, 3)) + offset
    gaps = np.abs(members[:, None, :, None] - members[None, :, None, :]).mean((2, 3))
    expected = gaps - (np.diag(gaps)[:, None] + np.diag(gaps)) / 2
    np.testing.assert_allclose(distance.pairwise(members), expected, atol=1e-10)
    np.testing.assert_allclose(distance.cross(members[::-1], members)[::-1], expected, atol=1e-10)


def test_the_median_ignores_identical_ensembles():
    members = np.array([[0.0]] * 20 + [[2.0]])
    assert distance.median_distance(distance.pairwise(members)) == pytest.approx(2)
