from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from forecast_recal.core import validation
from forecast_recal.core.network import layers, training
from forecast_recal.core.network.layers import Network
from forecast_recal.core.network.network_model import Scaling, network_sizes
from forecast_recal.core.numerics.bounds import Bounds
from forecast_recal.core.spec import ModelSpec

SPEC = ModelSpec(1, (), groups=("site",), group_sizes=(3,), leads=(1, 2), shared_terms=(None,) * 3)
SIZES = network_sizes(SPEC) | {"network": 2}
LOSS_LEVELS = (np.arange(10) + 0.5) / 10
NORMAL = stats.norm.ppf(LOSS_LEVELS)


def random_networks(rng):
    shapes = {name: [SIZES[axis] for axis in slot.axes] for name, slot in Network.slots().items()}
    return Network.from_arrays({name: rng.normal(0, 0.3, shape) for name, shape in shapes.items()})


def random_sample(rng, count, bounds):
    median, width = rng.uniform(-0.7, 1.4, count), rng.uniform(0.1, 0.4, count)
    observation = bounds.from_latent(median + width * rng.normal(size=count))
    return training.NetworkSample(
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


BOUNDS = [Bounds(), Bounds(0), Bounds(upper=3), Bounds(0, 7)]


@pytest.mark.parametrize("bounds", BOUNDS, ids=str)
def test_the_gradient_is_that_of_finite_differences(bounds):
    rng = np.random.default_rng(0)
    networks, given = random_networks(rng), random_sample(rng, 12, bounds)
    weights, rows = networks.one(1), layers.embedding_rows(networks, given.sample_place)
    limits = bounds.lower * 1.0, bounds.upper * 1.0
    inputs, _, start, outcomes = batch = (
        given.sample_inputs,
        rows,
        given.sample_quantiles,
        given.sample_outcome,
    )

    def mean_loss(moved):
        quantiles = layers.corrected(start, layers.forward(moved, inputs, rows)[0])
        return layers.pinball_loss(quantiles, outcomes, *limits)[0].mean() / len(LOSS_LEVELS)

    found = tuple(map(np.zeros_like, weights))
    layers.backward(weights, batch, *limits, found)
    for k in [*range(len(weights))] * 5:
        step = 1e-6 * rng.normal(size=weights[k].shape)
        above, below = ((*weights[:k], weights[k] + each, *weights[k + 1 :]) for each in (step, -step))
        expected = (mean_loss(above) - mean_loss(below)) / 2
        assert expected
        assert np.vdot(found[k], step) == pytest.approx(expected, rel=1e-4, abs=1e-14)


def test_the_forward_pass_is_a_hidden_layer_beside_a_linear_path():
    rng = np.random.default_rng(0)
    networks, inputs, place = (
        random_networks(rng),
        rng.normal(size=(3, 4)),
        np.array([[0, 1], [-1, 0], [7, -1]]),
    )
    sites, leads, first, second = networks.one(0)
    units = np.column_stack([inputs, sites[[0, -1, -1]], leads[[1, 0, -1]], np.ones(3)]) @ first
    totals, limits = units[:, :-3].clip(0) @ second + units[:, -3:], np.array([4, 1.5, 1.5])
    found, *_ = layers.forward(networks.one(0), inputs, layers.embedding_rows(networks, place))
    np.testing.assert_allclose(found, limits * np.tanh(totals / limits))


@pytest.mark.parametrize("bounds", BOUNDS, ids=str)
def test_the_loss_is_the_pinball_loss_but_for_its_rounding(bounds):
    given = random_sample(np.random.default_rng(0), 500, bounds)
    median, width, unit, observation = given.sample_outcome.T[..., None]
    error = (observation - bounds.from_latent(median + width * NORMAL)) / unit
    pinball = np.maximum(LOSS_LEVELS * error, (LOSS_LEVELS - 1) * error)
    rounding = (0.1 - np.minimum(np.abs(error), 0.1)) ** 2 / 0.4 - 0.1 / 4
    found, _ = layers.pinball_loss(
        given.sample_quantiles, given.sample_outcome, bounds.lower * 1.0, bounds.upper * 1.0
    )
    np.testing.assert_allclose(found, (pinball + rounding).sum(axis=1), atol=1e-12)


def test_a_network_learns_nothing_of_the_cases_that_it_is_not_given():
    given = random_sample(np.random.default_rng(0), 200, Bounds())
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
    spec = ModelSpec(4000, (), groups=("lead", "site"), group_sizes=(4, sites))
    assert training.sample_sizes(spec)["sample_case"] * spec.group_count == validation.MOST_SAMPLED
