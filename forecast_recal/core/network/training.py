"""Training the fold networks by Adam (Kingma and Ba 2015, arXiv:1412.6980), each network on its own cases."""

from collections.abc import Iterator, Mapping
from itertools import pairwise
from math import prod
from typing import NamedTuple

import numpy as np

from forecast_recal.core.arrays import Array
from forecast_recal.core.network import layers, loss
from forecast_recal.core.network.layers import Batch, Network
from forecast_recal.core.network.loss import Outcome
from forecast_recal.core.network.training_sample import NetworkSample
from forecast_recal.core.numerics.bounds import Bounds

_BATCHES = 40  # in an epoch, as far as this range of their sizes allows
_BATCH_RANGE = (128, 256)
_RATE = 3e-3
_MOMENTS = (0.9, 0.99)
_LEAST_NOISE = 1e-4  # of a gradient. Weights that no case touches settle, and do not jitter.
_AVERAGING = 4.0  # The weights that count are a mean over about the last quarter of the steps.
_STEPS = np.geomspace(16, 4000, 15).astype(int)
_EPOCHS = (0.3, 40.0)  # the least and the most,
_AMPLE_STEPS = 400  # although a short record may take this many steps
_PENALTY_STEPS = 60  # The penalty falls as this over the step, so stopping early also chooses it.
_NEGLIGIBLE = 1e-8  # Weights that fade are set to zero before they become subnormal, which is slow.
_FLUSH_EVERY = 32
_START = 0.3  # the spread of a hidden unit before training,
_EMBEDDING_START = 0.3  # and of an embedding


class _Weights(NamedTuple):
    """A `Network` whose arrays are views of one, so that an update is a few operations."""

    flat: Array
    network: Network

    @classmethod
    def zeros(cls, sizes: Mapping[str, int]) -> "_Weights":
        shapes = {name: [sizes[axis] for axis in slot.axes] for name, slot in Network.slots().items()}
        ends = np.cumsum([prod(shape) for shape in shapes.values()])
        flat = np.zeros(ends[-1], np.float32)
        parts = zip(shapes.items(), np.split(flat, ends[:-1]), strict=True)
        return cls(flat, Network.from_arrays({name: part.reshape(shape) for (name, shape), part in parts}))


def rounds(sample: int) -> Array:
    """The numbers of steps after which training on so many cases may stop."""
    least, most = np.array(_EPOCHS) * sample / _batch_size(sample)
    return np.asarray(_STEPS[(least <= _STEPS) & (max(most, _AMPLE_STEPS) >= _STEPS)])


def _batch_size(sample: int) -> int:
    return int(np.clip(sample // _BATCHES, *_BATCH_RANGE))


def untrained(sizes: Mapping[str, int]) -> Network:
    """Networks that change nothing."""
    return _Weights.zeros(sizes).network


def train(
    sample: NetworkSample, trained: Array, penalty: float, bounds: Bounds, sizes: Mapping[str, int]
) -> Iterator[Network]:
    """The networks after each of their `rounds`. Network k learns from the cases ``trained[k]``.

    The `penalty` is on half the squared weights, beside the mean loss.
    """
    rng = np.random.default_rng(0)
    weights, gradient = _start(rng, sample, sizes), _Weights.zeros(sizes)
    adam = _Adam(weights.flat)
    chances = np.cumsum(trained * sample.sample_weight.astype(float), axis=1)
    for done, stop in pairwise([0, *rounds(len(sample.sample_weight))]):
        for rows in _draw(rng, chances, stop - done):
            write_gradient(weights.network, sample, rows, bounds, gradient.network)
            fading = _PENALTY_STEPS / max(adam.steps, _STEPS[0])
            adam.step(gradient.flat + np.float32(penalty * fading) * weights.flat)
        result = _Weights.zeros(sizes)
        result.flat[:] = adam.average
        yield result.network


class _Adam:
    """Moves some weights in place, and keeps their running mean."""

    def __init__(self, weights: Array) -> None:
        self._weights, self.steps = weights, 0
        self._mean, self._square, self.average = np.zeros((3, len(weights)), weights.dtype)

    def step(self, gradient: Array) -> None:
        self.steps += 1
        self._mean += (1 - _MOMENTS[0]) * (gradient - self._mean)
        self._square += (1 - _MOMENTS[1]) * (gradient**2 - self._square)
        rate = _RATE * (1 - _MOMENTS[1] ** self.steps) ** 0.5 / (1 - _MOMENTS[0] ** self.steps)
        self._weights -= rate * self._mean / (np.sqrt(self._square) + _LEAST_NOISE)
        self.average += min(_AVERAGING / self.steps, 1.0) * (self._weights - self.average)
        if self.steps % _FLUSH_EVERY == 0:
            for values in (self._weights, self._mean, self.average):
                values[np.abs(values) < _NEGLIGIBLE] = 0
            np.maximum(self._square, _NEGLIGIBLE**2, out=self._square)


def _start(rng: np.random.Generator, sample: NetworkSample, sizes: Mapping[str, int]) -> _Weights:
    """The last layer starts at zero, so that training starts from the local forecast."""
    weights = _Weights.zeros(sizes)
    start, varies = weights.network, sample.sample_inputs.any(axis=0)
    hidden = start.input_weight[..., : sizes["hidden_unit"]]
    hidden[...] = rng.normal(0, _START / np.sqrt(varies.sum() + 1), hidden.shape)
    start.input_weight[:, np.flatnonzero(~varies)] = 0
    for table in (start.site_embedding, start.lead_embedding):
        table[:, :-1] = rng.normal(0, _EMBEDDING_START, table[:, :-1].shape)
    return weights


def _draw(rng: np.random.Generator, chances: Array, steps: int) -> Array:
    """``(step, network, case)``: a shuffled sample, which holds each case as often as its weight says."""
    size = _batch_size(chances.shape[1])
    count = steps * size
    rows = [np.searchsorted(own, (np.arange(count) + rng.random()) * own[-1] / count) for own in chances]
    return rng.permuted(np.array(rows), axis=1).reshape(len(chances), steps, size).swapaxes(0, 1)


def write_gradient(
    networks: Network, sample: NetworkSample, rows: Array, bounds: Bounds, gradient: Network
) -> None:
    """Of each network's mean loss on its own ``rows: (network, case)``."""

    def take(values: Array) -> Array:
        return values.take(rows, axis=0)

    own = rows, np.arange(len(rows))[:, None]
    batch = Batch(take(sample.sample_inputs), take(sample.sample_place))
    done = layers.forward(networks, batch)
    start = take(sample.sample_quantiles) * sample.sample_stretch[own][..., None]
    quantiles = layers.corrected(start, sample.sample_shift[own], done.outputs)
    slope = loss.slope(quantiles, Outcome.of(take(sample.sample_outcome)), bounds) / quantiles[0].size
    layers.backward(networks, batch, done, layers.output_slope(start, done.outputs, slope), gradient)
