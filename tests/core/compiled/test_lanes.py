"""Each operation on lanes, compiled, against its own definition in NumPy."""

import numba
import numpy as np
import pytest

from forecast_recal.core.compiled import lanes

SPECIAL = [np.nan, np.inf, -np.inf, 0.0, 1.0, -1.0]


def arithmetic(first, second, table, out):
    for i in range(0, len(first), lanes.WIDTH):
        lanes.prefetch(table, (i + 10**9, 0))
        a, b = lanes.load(first, i), lanes.load(second, i)
        lanes.store(out, (0, i), (a + b) * (2 - a) / (b - 0.5))
        lanes.store(out, (1, i), lanes.minimum(a, b))
        lanes.store(out, (2, i), lanes.maximum(a, b))
        lanes.store(out, (3, i), lanes.where(a < b, lanes.absolute(a), lanes.positions()))
        lanes.store(out, (7, i), lanes.load_down(table, (i, 1)))
        lanes.store(out, (4, i), lanes.where(a == b, 1, 0.0) + (2 if lanes.any_of(a > 1) else 0))
        lanes.store(out, (5, i), lanes.full(lanes.least(a)))
        lanes.store(out, (6, i), lanes.full(lanes.total(lanes.where(lanes.absolute(b) < 9, b, 0.0))))


def exp_and_log(exponents, numbers, out):
    for i in range(0, len(exponents), lanes.WIDTH):
        lanes.store(out, (0, i), lanes.exp(lanes.load(exponents, i)))
        lanes.store(out, (1, i), lanes.log(lanes.load(numbers, i)))


def test_compiled_operations_mean_what_they_say_and_stay_inside_their_row():
    compiled = numba.njit(arithmetic)
    rng = np.random.default_rng(0)
    for length in [*range(18), 203]:
        a, b = rng.choice([*SPECIAL, *rng.normal(size=6)], (2, length + 8))[:, :length]
        found, expected = np.full((2, 9, length), 7.0)
        table = np.column_stack([a, b])
        compiled(a, b, table, found)
        with np.errstate(invalid="ignore"):
            arithmetic(a, b, table, expected)
        np.testing.assert_allclose(found, expected, atol=1e-14)
        assert (found[-1] == 7).all()


def test_exp_and_log_are_numpys_to_rounding():
    exponents = np.concatenate([np.linspace(-700, 700, 2001), np.linspace(-1, 1, 2001)])
    out, kernel = np.empty((2, len(exponents))), numba.njit(exp_and_log)
    kernel(exponents, np.exp(exponents), out)
    assert (np.abs(out[0] / np.exp(exponents) - 1) < 6e-16 * (1 + np.abs(exponents))).all()
    np.testing.assert_allclose(out[1], np.log(np.exp(exponents)), rtol=1e-15, atol=2e-16)
    kernel(np.array([np.nan, -np.inf, np.inf]), np.ones(3), out)
    np.testing.assert_allclose(out[0, :3], [np.nan, np.exp(-708), np.exp(708)])


@pytest.mark.parametrize("values", [np.ones(16)[::2], np.ones(8, np.float32)], ids=["strided", "float32"])
def test_an_array_that_would_be_misread_does_not_compile(values):
    with pytest.raises(numba.TypingError, match="load"):
        numba.njit(lambda array: lanes.total(lanes.load(array, 0)))(values)


def test_a_table_has_whole_lanes_on_lines_of_cache():
    tables = [lanes.table(3, 11) for _ in range(8)]
    assert {(each.shape, each.ctypes.data % 64) for each in tables} == {((3, 16), 0)}
