import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.stats import energy_distance

from forecast_recal.core.kernel import embedding
from forecast_recal.core.kernel.embedding import project_rows
from forecast_recal.core.numerics import distance

GRID = embedding.Grid.of(24, 151, 7.5)


@given(arrays(float, st.integers(1, 30), elements=st.floats(-5, 5)))
def test_the_projection_equals_the_one_by_sorting(row):
    descending = np.sort(row)[::-1]
    threshold = ((np.cumsum(descending) - 1) / np.arange(1, len(row) + 1)).max()
    np.testing.assert_allclose(project_rows(row[None].copy())[0], np.maximum(row - threshold, 0), atol=1e-12)


@pytest.mark.parametrize("decimals", [0, 8])
def test_binned_weights_are_the_sums_of_the_kernel_weights(decimals):
    rng = np.random.default_rng(0)
    features, values, weight = (
        rng.normal(size=(200, 6)),
        rng.normal(size=200).round(decimals),
        rng.random(200),
    )
    found = embedding.embed(features[None], values[None, None], weight[None], 2.0, GRID)
    knots, coefficient, intercept = (each[0] for each in found.to_arrays().values())
    centred = features - weight @ features / weight.sum()
    beta = weight / weight.sum() + np.linalg.solve(
        centred @ centred.T + np.diag(2 / weight), centred @ centred[0]
    )
    order = values.argsort()
    levels = (np.cumsum(weight[order]) - weight[order] / 2) / weight.sum()
    np.testing.assert_allclose(knots[0], np.interp(GRID.knots, levels, values[order]), atol=1e-10)
    start, stop = (test(values, values[:, None]) @ weight / weight.sum() for test in (np.less, np.less_equal))
    shares = np.diff(np.clip((GRID.edges - start[:, None]) / (stop - start)[:, None], 0, 1))
    np.testing.assert_allclose(features[0] @ coefficient[0] + intercept[0], beta @ shares, atol=1e-10)


def test_unchanged_bin_masses_give_back_the_training_quantiles():
    levels = np.array([0.01, 0.3, 0.5, 0.99])
    flat = embedding.Embedding(
        GRID.knots[None, None] * 10, np.zeros((1, 1, 2, 24)), np.diff(GRID.edges)[None, None]
    )
    np.testing.assert_allclose(flat.quantiles(np.ones((1, 1, 2)), GRID, levels)[0, 0, 0], levels * 10)


def test_distances_to_landmarks_are_scipys():
    rng = np.random.default_rng(0)
    members, landmarks = np.sort(rng.normal(size=(2, 5, 7))), np.sort(rng.gamma(2, size=(2, 3, 4)))
    expected = [
        [[energy_distance(ours, theirs) ** 2 / 2 for theirs in landmarks[group]] for ours in members[group]]
        for group in range(2)
    ]
    np.testing.assert_allclose(distance.to_landmarks(members, landmarks), expected)
