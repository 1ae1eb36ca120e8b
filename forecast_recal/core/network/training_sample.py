"""The sample of each group's out-of-fold forecasts from which the network learns."""

from dataclasses import dataclass

import numpy as np

from forecast_recal.core import validation
from forecast_recal.core.anchor.families import covers_seasons
from forecast_recal.core.anchor.fitting import AnchorFit
from forecast_recal.core.anchor.model import Logistic
from forecast_recal.core.arrays import Array, take_rows
from forecast_recal.core.features.reference import Features
from forecast_recal.core.network import inputs
from forecast_recal.core.network.inputs import Local
from forecast_recal.core.network.loss import LEVELS, Outcome
from forecast_recal.core.numerics import masked
from forecast_recal.core.numerics.folds import FOLDS
from forecast_recal.core.spec import ModelSpec
from forecast_recal.core.stage_arrays import StageArrays, stored

_WEIGHT_RANGE = (0.2, 20.0)  # of one case, in those of an average one
_OUTER_WIDTH = 3.9  # between the outer held-out quantiles, in standard deviations of a normal distribution
_WEEKLY_EVIDENCE = 20.0  # about a Wald statistic


@dataclass(frozen=True)
class NetworkSample(StageArrays):
    """Out-of-fold forecasts, what the network would have seen of them, and their outcomes."""

    sample_weight: Array = stored(
        "sample_case", dtype=np.float32
    )  # zero or NaN for a place that is not filled
    sample_issue: Array = stored("sample_case")
    sample_valid: Array = stored("sample_case")
    sample_place: Array = stored("sample_case", "place_item", dtype=np.int32)
    sample_inputs: Array = stored("sample_case", "shared_input", dtype=np.float32)
    sample_quantiles: Array = stored(
        "sample_case", "sample_level", dtype=np.float32
    )  # in widths from the median
    sample_outcome: Array = stored("sample_case", "outcome_item")  # see `loss.Outcome`
    # Each network starts from its own fold's fit, without covariates: other folds' errors would tell it of
    # its held-out block. These shifts and factors lead there from the forecast.
    sample_shift: Array = stored("sample_case", "network", dtype=np.float32)
    sample_stretch: Array = stored("sample_case", "network", dtype=np.float32)
    sample_fold: Array = stored("sample_case", dtype=np.int8)  # that left it out

    def take(self, rows: Array) -> "NetworkSample":
        """Some cases, once they are laid out along one axis."""
        return NetworkSample.from_arrays(
            {name: values.take(rows, axis=0) for name, values in self.to_arrays().items()}
        )


def sizes(spec: ModelSpec) -> dict[str, int]:
    """The lengths of the axes of `NetworkSample` and `CalibrationSample`."""
    return {
        "sample_case": validation.sample_size(spec),
        "held_out_level": len(validation.LEVELS),
        "sample_level": len(LEVELS),
        "place_item": 2,
        "outcome_item": len(Outcome._fields),
    }


def draw(fitted: AnchorFit, held_out: Array, share: Array) -> NetworkSample:
    """From the quantiles ``held_out: (group, case, level)``, in which the local fit has a `share`."""
    trial = fitted.trial
    spec, record = trial.features.spec, trial.features.cases
    rows = validation.sampled_rows(record, spec)
    trial, quantiles = trial.take(rows), take_rows(held_out, rows)
    anchor_weight = take_rows(share, rows)
    features, cases = trial.features, trial.features.cases

    probed = quantiles[..., np.searchsorted(validation.LEVELS, inputs.PROBES - 1e-9)]
    local = Local.of(probed, trial.held_out.scale, anchor_weight * trial.held_out.covariate_shift)
    values = inputs.evaluate(features, local)
    names = np.array([term.name for term in spec.shared_terms] + [""])  # The last input is no term.
    # With a shorter record, a network would take the trend of one year for the season.
    is_unsupported = np.outer(~covers_seasons(record), names == "season")
    is_unsupported |= np.outer(~_follows_week(fitted), names == "weekday")
    values = np.where(is_unsupported[:, None], np.nan, values)

    outcome, relative_unit = _outcome(features, local, quantiles)
    own, by_fold = trial.held_out, Logistic(*map(np.array, zip(*trial.by_fold[:FOLDS], strict=True)))
    shift = anchor_weight * (by_fold.location - by_fold.covariate_shift - own.location) / local.width
    stretch = 1 + anchor_weight * (by_fold.scale / own.scale - 1)
    return NetworkSample(
        sample_weight=trial.weight * relative_unit,
        sample_issue=cases.issue,
        sample_valid=cases.valid,
        sample_place=cases.place,
        sample_inputs=values,
        sample_quantiles=_at_levels(quantiles, local),
        sample_outcome=np.stack(outcome, axis=2),
        sample_shift=shift.transpose(1, 2, 0),
        sample_stretch=stretch.transpose(1, 2, 0),
        sample_fold=trial.folds.left_out_by,
    )


def _at_levels(quantiles: Array, local: Local) -> Array:
    """The held-out quantiles at the `LEVELS`, standardised."""
    return local.standardise((quantiles[..., ::2] + quantiles[..., 1::2]) / 2)


def _follows_week(fitted: AnchorFit) -> Array:
    """The groups whose errors surely do. Elsewhere weekdays only help a network to learn dates by heart."""
    is_weekday = [term.name == "weekday" for term in fitted.trial.features.spec.terms]
    variance = np.sum(fitted.anchor.regression.coefficient[..., is_weekday] ** 2, axis=(1, 2))
    return np.asarray(variance * fitted.effective_cases > _WEEKLY_EVIDENCE)


def _outcome(features: Features, local: Local, quantiles: Array) -> tuple[Outcome, Array]:
    """Also each case's unit over the usual one of its series. It counts by that, as it does in the CRPS."""
    ensembles, cases = features.ensembles, features.cases
    ends = ensembles.restore(quantiles[..., [0, -1]])
    own = (ends[..., 1] - ends[..., 0]) / _OUTER_WIDTH / ensembles.size
    usual = masked.mean(own, cases.present)[:, None] + 1e-30
    relative = np.maximum(own / usual, _WEIGHT_RANGE[0])
    median = local.median * ensembles.size + ensembles.centre
    observation = features.spec.model_bounds.clip(cases.observation)
    outcome = Outcome(median, local.width * ensembles.size, relative * usual * ensembles.size, observation)
    return outcome, np.minimum(relative, _WEIGHT_RANGE[1])
