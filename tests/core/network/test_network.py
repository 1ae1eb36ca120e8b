from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from forecast_recal.core.network import gradient, layers, loss, training, training_sample
from forecast_recal.core.network.gradient import Examples, Weights
from forecast_recal.core.network.layers import Batch, Network
from forecast_recal.core.network.loss import LEVELS
from forecast_recal.core.network.model import Scaling
from forecast_recal.core.numerics.bounds import Bounds
from forecast_recal.core.setup import Setup

SIZES = layers.sizes(count=2, inputs=4, sites=3, leads=2)
NORMAL = stats.norm.ppf(LEVELS)


def random_networks(rng):
    shapes = {name: [SIZES[axis] for axis in slot.axes] for name, slot in Network.slots().items()}
    return Network.from_arrays({name: rng.normal(0, 0.3, shape) for name, shape in shapes.items()})


def random_sample(rng, count, bounds):
    median, width = rng.uniform(-0.7, 1.4, count), rng.uniform(0.1, 0.4, count)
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


BOUNDS = [Bounds(), Bounds(0), Bounds(upper=3), Bounds(0, 7)]


@pytest.mark.parametrize("bounds", BOUNDS, ids=str)
def test_the_gradient_is_that_of_finite_differences(bounds):
    rng = np.random.default_rng(0)
    networks, given, rows = random_networks(rng), random_sample(rng, 30, bounds), rng.integers(0, 30, 12)
    weights, own = Weights.of(networks, 1), given.take(rows)
    found = Weights(*map(np.zeros_like, weights))
    examples, units = Examples.of(given, networks, 1, rows[None]), np.empty((12, SIZES["network_unit"]))
    gradient.add(weights, examples, 0, loss.ends_of(bounds), units, found)

    def mean_loss(moved):
        moved.write(networks, 0)
        outputs = layers.forward(networks, Batch(own.sample_inputs[None], own.sample_place[None]))[0]
        start = own.sample_quantiles * own.sample_stretch[:, 1, None]
        quantiles = layers.corrected(start, own.sample_shift[:, 1], outputs)
        return loss.of(quantiles, own.sample_outcome, bounds).value.mean() / len(LEVELS)

    for name in [*Weights._fields] * 5:
        step = 1e-6 * rng.normal(size=getattr(weights, name).shape)
        above, below = (weights._replace(**{name: getattr(weights, name) + each}) for each in (step, -step))
        expected = (mean_loss(above) - mean_loss(below)) / 2
        assert expected
        assert np.vdot(getattr(found, name), step) == pytest.approx(expected, rel=1e-4, abs=1e-14)


@pytest.mark.parametrize("bounds", BOUNDS, ids=str)
def test_the_loss_is_the_pinball_loss_but_for_its_rounding(bounds):
    given = random_sample(np.random.default_rng(0), 500, bounds)
    median, width, unit, observation = given.sample_outcome.T[..., None]
    error = (observation - bounds.from_latent(median + width * NORMAL)) / unit
    pinball = np.maximum(LEVELS * error, (LEVELS - 1) * error)
    rounding = (0.1 - np.minimum(np.abs(error), 0.1)) ** 2 / 0.4 - 0.1 / 4
    found = loss.of(given.sample_quantiles, given.sample_outcome, bounds).value
    np.testing.assert_allclose(found, (pinball + rounding).sum(axis=1), atol=1e-12)


def test_compiled_training_takes_the_steps_that_python_does(monkeypatch):
    given = random_sample(np.random.default_rng(0), 200, Bounds(0))
    monkeypatch.setattr(training, "_BATCH_RANGE", (4, 4))
    arguments = given, np.ones((1, 200), bool), 0.01, Bounds(0), SIZES | {"network": 1}
    compiled = next(training.train(*arguments))
    monkeypatch.setattr(
        training, "_take_steps", getattr(training._take_steps, "py_func", training._take_steps)
    )
    for name, expected in next(training.train(*arguments)).to_arrays().items():
        np.testing.assert_allclose(compiled.to_arrays()[name], expected, atol=1e-5)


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
    setup = Setup(4000, 51, Bounds(), sites=sites, leads=4)
    assert training_sample.sizes(setup)["sample_case"] * setup.groups == training_sample.MOST_SAMPLED
