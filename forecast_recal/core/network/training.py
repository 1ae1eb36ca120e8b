"""The sample of out-of-fold forecasts from which the networks learn, and their training on it.

Each network learns from its own cases, by Adam (Kingma and Ba 2015, arXiv:1412.6980).
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np

from forecast_recal.core import validation
from forecast_recal.core.arrays import Array, floats, take_rows
from forecast_recal.core.compiled import compiled
from forecast_recal.core.features.reference import Features
from forecast_recal.core.network import layers
from forecast_recal.core.network.layers import HIDDEN, Network, Weights
from forecast_recal.core.network.network_model import WIDTH_PROBES, Local, network_inputs
from forecast_recal.core.numerics import masked
from forecast_recal.core.numerics.bounds import Bounds
from forecast_recal.core.numerics.threads import batches, run
from forecast_recal.core.regression.design import covers_seasons
from forecast_recal.core.regression.regression_fit import RegressionFit
from forecast_recal.core.spec import ModelSpec
from forecast_recal.core.stage_arrays import StageArrays, stored

_WEIGHT_RANGE = (0.2, 20.0)  # of one case, in those of an average one
_OUTER_WIDTH = 3.9  # between the outer held-out quantiles, in standard deviations of a normal distribution
_WEEKLY_EVIDENCE = 20.0  # about a Wald statistic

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
_START = 0.3  # the spread of a hidden unit, and of an embedding, before training
_STEPS_AT_ONCE = 32  # whose cases stay in cache
# What Adam keeps of each weight: also the recent means of its gradient, of that squared, and of itself.
_WEIGHT, _GRADIENT, _MEAN, _SQUARE, _AVERAGE = range(5)


@dataclass(frozen=True)
class NetworkSample(StageArrays):
    """Out-of-fold forecasts, what the network would have seen of them, and their outcomes."""

    sample_weight: Array = stored("sample_case", dtype=np.float32)  # zero or NaN where not filled
    sample_issue: Array = stored("sample_case")
    sample_valid: Array = stored("sample_case")
    sample_place: Array = stored("sample_case", "place_item", dtype=np.int32)
    sample_inputs: Array = stored("sample_case", "shared_input", dtype=np.float32)
    sample_quantiles: Array = stored("sample_case", "sample_level", dtype=np.float32)  # standardised
    sample_outcome: Array = stored("sample_case", "outcome_item")  # see `layers.pinball_loss`
    # Each network starts from its own fold's fit, without covariates: other folds' errors would tell it of
    # its held-out block. These shifts and factors lead there from the forecast.
    sample_shift: Array = stored("sample_case", "network", dtype=np.float32)
    sample_stretch: Array = stored("sample_case", "network", dtype=np.float32)
    sample_fold: Array = stored("sample_case", dtype=np.int8)  # that left it out

    def take(self, rows: Array) -> "NetworkSample":
        """Some cases, once they are laid out along one axis."""
        return NetworkSample(*(values.take(rows, axis=0) for values in self.to_arrays().values()))


def sample_sizes(spec: ModelSpec) -> dict[str, int]:
    """The lengths of the axes of `NetworkSample` and `CalibrationSample`."""
    return {
        "sample_case": validation.sample_size(spec),
        "held_out_level": len(validation.LEVELS),
        "sample_level": len(validation.LEVELS) // 2,
        "place_item": 2,
        "outcome_item": 4,
    }


def draw_sample(fitted: RegressionFit, held_out: Array, weight: Array) -> NetworkSample:
    """From the quantiles ``held_out: (group, case, level)``, in which the regression has a `weight`."""
    spec, record = fitted.features.spec, fitted.features.cases
    rows = validation.sampled_rows(record, spec)
    fitted, quantiles, weight = fitted.take(rows), take_rows(held_out, rows), take_rows(weight, rows)
    features, cases, own, by_fold = fitted.features, fitted.features.cases, fitted.held_out, fitted.by_fold
    probed = quantiles[..., np.searchsorted(validation.LEVELS, WIDTH_PROBES - 1e-9)]
    local = Local.of(probed, own.scale, weight * own.covariate_shift)
    values = network_inputs(features, local)
    # With a shorter record, a network would take the trend of one year for the season.
    for name, is_supported in (("season", covers_seasons(record)), ("weekday", _follows_week(fitted))):
        for k in np.flatnonzero([term.name == name for term in spec.shared_terms]):
            values[~is_supported, :, k] = np.nan
    outcome, relative_unit = _outcome(features, local, quantiles)
    shift = by_fold.location - by_fold.covariate_shift - own.location[..., None]
    return NetworkSample(
        sample_weight=fitted.case_weight * relative_unit,
        sample_issue=cases.issue,
        sample_valid=cases.valid,
        sample_place=cases.place,
        sample_inputs=values,
        sample_quantiles=local.standardise((quantiles[..., ::2] + quantiles[..., 1::2]) / 2),
        sample_outcome=outcome,
        sample_shift=shift * (weight / local.width)[..., None],
        sample_stretch=1 + weight[..., None] * (by_fold.scale / own.scale[..., None] - 1),
        sample_fold=fitted.left_out_by,
    )


def _follows_week(fitted: RegressionFit) -> Array:
    """The groups whose errors surely do. Elsewhere weekdays only help a network to learn dates by heart."""
    is_weekday = [term.name == "weekday" for term in fitted.features.spec.terms]
    variance = np.sum(fitted.regression.coefficients.coefficient[..., is_weekday] ** 2, axis=(1, 2))
    return np.asarray(variance * fitted.effective_cases > _WEEKLY_EVIDENCE)


def _outcome(features: Features, local: Local, quantiles: Array) -> tuple[Array, Array]:
    """Also each case's unit over the usual one of its series. It counts by that, as it does in the CRPS."""
    ensembles, cases = features.ensembles, features.cases
    ends = ensembles.bounds.from_latent(ensembles.to_latent(quantiles[..., [0, -1]]))
    own = (ends[..., 1] - ends[..., 0]) / _OUTER_WIDTH / ensembles.size
    usual = masked.mean(own, cases.present)[:, None] + 1e-30
    relative = np.maximum(own / usual, _WEIGHT_RANGE[0])
    median = local.median * ensembles.size + ensembles.centre
    observation = features.spec.model_bounds.clip(cases.observation)
    outcome = median, local.width * ensembles.size, relative * usual * ensembles.size, observation
    return np.stack(outcome, axis=2), np.minimum(relative, _WEIGHT_RANGE[1])


def rounds(sample: int) -> Array:
    """The numbers of steps after which training on so many cases may stop."""
    least, most = np.array(_EPOCHS) * sample / _batch_size(sample)
    return np.asarray(_STEPS[(least <= _STEPS) & (max(most, _AMPLE_STEPS) >= _STEPS)])


def _batch_size(sample: int) -> int:
    return int(np.clip(sample // _BATCHES, *_BATCH_RANGE))


def untrained(sizes: Mapping[str, int]) -> Network:
    """Networks that change nothing."""
    shapes = {name: [sizes[axis] for axis in slot.axes] for name, slot in Network.slots().items()}
    return Network.from_arrays({name: np.zeros(shape, np.float32) for name, shape in shapes.items()})


def train(
    sample: NetworkSample, trained: Array, penalty: float, bounds: Bounds, sizes: Mapping[str, int]
) -> Iterator[Network]:
    """The networks after each of their `rounds`. Network k learns from the cases ``trained[k]``.

    The `penalty` is on half the squared weights, beside the mean loss.
    """
    rng = np.random.default_rng(0)
    start = _start(rng, sample, sizes)
    states = [_adam(start.one(k)) for k in range(len(trained))]
    chances = np.cumsum(trained * sample.sample_weight.astype(float), axis=1)
    streams = rng.spawn(len(trained))
    embedding_rows = layers.embedding_rows(start, sample.sample_place)

    def advance(done: int, stop: int, k: int) -> Weights:
        adam, (weights, gradient, *_, average) = states[k]
        drawn = _draw(streams[k], chances[k], stop - done)
        for step, batch in enumerate(_batches(sample, embedding_rows, drawn, k), done):
            layers.backward(weights, batch, float(bounds.lower), float(bounds.upper), gradient)
            _update(adam, step + 1.0, penalty * _PENALTY_STEPS / max(step, _STEPS[0]))
        return average

    for done, stop in pairwise([0, *rounds(len(sample.sample_weight)).tolist()]):
        yield Network.joined(run(partial(advance, done, stop), range(len(trained))))


def _batches(
    sample: NetworkSample, embedding_rows: Array, drawn: Array, k: int
) -> Iterator[tuple[Array, ...]]:
    """For each step of ``drawn: (step, case)``, what network k sees, starts from and is judged by."""
    for steps in batches(len(drawn), _STEPS_AT_ONCE):
        cases = drawn[steps]
        own = cases * sample.sample_shift.shape[1] + k  # in the flattened tables of all networks
        quantiles = sample.sample_quantiles.take(cases, axis=0) * sample.sample_stretch.take(own)[..., None]
        outcomes = sample.sample_outcome.take(cases, axis=0)
        outcomes[..., 0] += outcomes[..., 1] * sample.sample_shift.take(own)  # the median that it starts from
        seen = sample.sample_inputs.take(cases, axis=0), embedding_rows.take(cases, axis=0)
        yield from zip(*seen, floats(quantiles), outcomes, strict=True)


def _adam(weights: Weights) -> tuple[Array, list[Weights]]:
    """Adam's flat rows at the start, and a view of each in the shape of the `weights`."""
    ends = np.cumsum([each.size for each in weights])
    adam = np.zeros((_AVERAGE + 1, ends[-1]), np.float32)
    adam[_WEIGHT] = np.concatenate([each.ravel() for each in weights])
    shapes = [each.shape for each in weights]
    return adam, [tuple(map(np.reshape, np.split(row, ends[:-1]), shapes)) for row in adam]


def _start(rng: np.random.Generator, sample: NetworkSample, sizes: Mapping[str, int]) -> Network:
    """The last layer starts at zero, so that training starts from the local forecast."""
    start, varies = untrained(sizes), sample.sample_inputs.any(axis=0)
    hidden = start.input_weight[..., :HIDDEN]
    hidden[...] = rng.normal(0, _START / np.sqrt(varies.sum() + 1), hidden.shape)
    start.input_weight[:, np.flatnonzero(~varies)] = 0
    for table in (start.site_embedding, start.lead_embedding):
        table[:, :-1] = rng.normal(0, _START, table[:, :-1].shape)
    return start


def _draw(rng: np.random.Generator, chances: Array, steps: int) -> Array:
    """``(step, case)``: a shuffled sample, which holds each case as often as its weight says."""
    count = steps * _batch_size(len(chances))
    rows = np.searchsorted(chances, (np.arange(count) + rng.random()) * chances[-1] / count)
    return rng.permutation(rows).reshape(steps, -1)


@compiled
def _update(adam: Array, step: float, penalty: float) -> None:
    """Move the weights, and clear their gradient. Single precision doubles the speed."""
    single = np.float32
    rate = single(_RATE * math.sqrt(1 - _MOMENTS[1] ** step) / (1 - _MOMENTS[0] ** step))
    newest = single(min(_AVERAGING / step, 1.0))
    for i in range(adam.shape[1]):
        weight, mean, square, average = adam[_WEIGHT, i], adam[_MEAN, i], adam[_SQUARE, i], adam[_AVERAGE, i]
        slope = adam[_GRADIENT, i] + single(penalty) * weight
        mean += single(1 - _MOMENTS[0]) * (slope - mean)
        square += single(1 - _MOMENTS[1]) * (slope * slope + single(_NEGLIGIBLE**2) - square)
        weight -= rate * mean / (math.sqrt(square) + single(_LEAST_NOISE))
        adam[_WEIGHT, i], adam[_MEAN, i], adam[_SQUARE, i] = _flushed(weight), _flushed(mean), square
        adam[_AVERAGE, i], adam[_GRADIENT, i] = _flushed(average + newest * (weight - average)), 0


@compiled
def _flushed(value: float) -> np.float32:
    return np.float32(value if abs(value) > np.float32(_NEGLIGIBLE) else np.float32(0))
