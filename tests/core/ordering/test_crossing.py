import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from forecast_recal.core.ordering.crossing import uncrossed

shapes = array_shapes(min_dims=3, max_dims=3, max_side=6)
tied = st.integers(0, 5).map(float)
seeded = settings(derandomize=True, deadline=None, max_examples=60)


@seeded
@given(arrays(float, shapes, elements=tied))
def test_members_ascend_and_hold_the_sorted_quantiles(values):
    result = uncrossed(values)
    assert (np.diff(result, axis=1) >= 0).all()
    np.testing.assert_array_equal(np.sort(result), np.sort(np.sort(values), axis=1))


@seeded
@given(arrays(float, shapes, elements=tied))
def test_members_that_ascend_already_are_left_alone(steps):
    totals = steps.cumsum(axis=1)
    np.testing.assert_array_equal(uncrossed(totals), totals)


@seeded
@given(arrays(float, shapes, elements=tied | st.just(np.nan)))
def test_gaps_stay_and_the_rest_ascends(values):
    result = uncrossed(values)
    np.testing.assert_array_equal(np.isnan(result), np.isnan(values))
    assert not (result < np.fmax.accumulate(result, axis=1)).any()
