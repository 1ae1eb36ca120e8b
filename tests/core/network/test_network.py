from dataclasses import replace

import numpy as np
import pytest
from properscoring import crps_gaussian
from scipy import stats

from forecast_recal.core.network import layers, loss, training, training_sample
from forecast_recal.core.network.layers import Batch, Network
from forecast_recal.core.network.loss import LEVELS, Outcome
from forecast_recal.core.network.model import Scaling
from forecast_recal.core.numerics.bounds import Bounds
from forecast_recal.core.setup import Setup

SIZES = layers.sizes(count=2, inputs=4, sites=3, leads=2) | {"hidden_unit": 5, "network_unit": 8}
NORMAL = stats.norm.ppf(LEVELS)


def random_committee(rng):
    shapes = {name: [SIZES[axis] for axis in slot.axes] for name, slot in Network.slots().items()}
    return Network.from_arrays({name: rng.normal(0, 0.3, shape) for name, shape in shapes.items()})


def random_lessons(rng, count, bounds):
    median, width = rng.uniform(0.1, 1.4, count), rng.uniform(0.1, 0.4, count)
    observation = bounds.from_latent(median + width * rng.normal(size=count))
    return training_sample.NetworkSample(
        sample_weight=np.ones(count),
        sample_issue=np.arange(count),
        sample_valid=np.arange(count),
        sample_place=rng.integers(-1, 2, (count, 2)),
        sample_inputs=rng.normal(size=(count, 4)),
        sample_quantiles=np.tile(NORMAL, (count, 1)),
        sample_outcome=np.column_stack([median, width, rng.uniform(0.5, 2, count), observation]),
        sample_shift=rng.normal(0, 0.1, (count, 2)),
        sample_stretch=rng.uniform(0.8, 1.2, (count, 2)),
        sample_fold=np.zeros(count, int),
    )


@pytest.mark.parametrize("bounds", [Bounds(), Bounds(0), Bounds(0, 7)], ids=str)
def test_the_gradients_are_those_of_finite_differences(bounds):
    rng = np.random.default_rng(0)
    networks, gradient, given = random_committee(rng), random_committee(rng), random_lessons(rng, 30, bounds)
    rows = rng.integers(0, 30, (2, 12))
    training.write_gradient(networks, given, rows, bounds, gradient)

    def total():
        found = 0
        for k in range(2):
            own = given.take(rows[k])
            outputs = layers.forward(
                networks.one(k), Batch(own.sample_inputs[None], own.sample_place[None])
            ).outputs[0]
            start = own.sample_quantiles * own.sample_stretch[:, k, None]
            quantiles = layers.corrected(start, own.sample_shift[:, k], outputs)
            found += loss.value(quantiles, Outcome.of(own.sample_outcome), bounds).mean() / len(LEVELS)
        return found

    for name, weights in networks.to_arrays().items():
        expected = np.empty(weights.shape)
        for index in np.ndindex(weights.shape):
            weights[index] += 1e-6
            above = total()
            weights[index] -= 2e-6
            expected[index] = (above - total()) / 2e-6
            weights[index] += 1e-6
        assert expected.any()
        np.testing.assert_allclose(gradient.to_arrays()[name], expected, atol=1e-7)


def test_the_loss_is_the_crps_but_for_its_rounding():
    observation = np.random.default_rng(0).normal(3, 2, 5000)
    outcome = Outcome(3.0, 2.0, 2.0, observation[:, None])
    found = 2 * 2 * (loss.value(NORMAL[None], outcome, Bounds()).mean() / len(LEVELS) + 0.1 / 4)
    assert found == pytest.approx(crps_gaussian(observation, 3, 2).mean(), rel=0.02)


def test_a_network_learns_nothing_of_the_lessons_that_it_is_not_given():
    given = random_lessons(np.random.default_rng(0), 200, Bounds())
    given = replace(given, sample_inputs=given.sample_inputs.astype(np.float32))
    trained = np.array([np.arange(200) >= 100, np.arange(200) < 100])
    altered = replace(given, sample_outcome=given.sample_outcome + np.outer(trained[0], [0, 0, 0, 5]))
    first, second = (next(training.train(each, trained, 0.01, Bounds(), SIZES)) for each in (given, altered))
    np.testing.assert_array_equal(first.input_weight[1], second.input_weight[1])
    assert not np.allclose(first.input_weight[0], second.input_weight[0])


def test_an_input_is_held_to_its_training_range_and_a_constant_one_is_ignored():
    scaling = Scaling.of(np.array([[1, 280.0, np.nan], [3, 280, np.nan]]))
    found = scaling.apply(np.array([[100, 5, 5], [np.nan, 280, 0], [1.5, 280, 0]]))
    np.testing.assert_array_equal(found, [[1, 0, 0], [0, 0, 0], [-0.5, 0, 0]])


@pytest.mark.parametrize("sites", [100, 10_000])
def test_all_groups_together_give_a_bounded_sample(sites):
    setup = Setup(4000, 51, Bounds(), sites=sites, leads=4)
    assert training_sample.sizes(setup)["sample_case"] * setup.groups == training_sample.MOST_SAMPLED
