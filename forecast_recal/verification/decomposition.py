"""Why a forecast scores as it does, from the score that a recalibration reaches on cases it has not seen.

The terms are those of Bröcker (2009), doi:10.1002/qj.456.
"""

from collections.abc import Callable
from dataclasses import astuple, replace
from functools import partial

import numpy as np
import xarray as xr

from forecast_recal.core import calibration, stages
from forecast_recal.core.arrays import Array
from forecast_recal.core.calibration import CalibrationSample
from forecast_recal.core.cases import Cases
from forecast_recal.core.methods.of_spec import method_of, with_terms
from forecast_recal.core.numerics import bounds
from forecast_recal.core.numerics.folds import blocked_folds
from forecast_recal.core.numerics.samples import midpoint_levels
from forecast_recal.core.numerics.sampling import Sampling
from forecast_recal.core.numerics.scores import crps
from forecast_recal.core.numerics.threads import BATCH_VALUES, batches, run
from forecast_recal.core.settings import Anchored
from forecast_recal.core.spec import ModelSpec
from forecast_recal.core.verification import sample_scores
from forecast_recal.core.verification.summaries import FINE_MEMBERS
from forecast_recal.execution.mapping import Labelled, Output
from forecast_recal.labelled.covariates import CovariateColumns, encode
from forecast_recal.labelled.roles import Dims
from forecast_recal.labelled.variables import by_variable
from forecast_recal.limits import MIN_CASES
from forecast_recal.verification import case_scores
from forecast_recal.verification.grouping import Grouping, Pool, annotate, as_members
from forecast_recal.verification.paired_forecast import Forecast, noting_filling, paired

# Every setting is spelled out, so that a forecast's decomposition does not move with the default method.
# A distribution does not say which member is which, so members get no terms.
_ESTIMATOR = Anchored(bandwidth=2.0, ridge=1.0, kernel=True, member_terms=False, shared=False)
_LEVELS = midpoint_levels(FINE_MEMBERS)


@by_variable
def decompose(
    forecast: Forecast,
    observation: xr.DataArray,
    *,
    features: xr.Dataset | None = None,
    score: str = "crps",
    pool: Pool = (),
    dims: Dims = None,
) -> xr.Dataset:
    """Split each group's mean score into what recalibration, more information, and nothing can remove.

        E S(Q, Y) = E d(P(Y|Q), Q) + E[H(P(Y|Q)) − H(P(Y|X))] + E H(P(Y|X))
                    calibration_error   lack_of_sharpness          aleatoric

    The first term is the score lost to a cross-fitted recalibration on the forecast alone, and the second the
    further gain from recalibrating with the features X. In expectation the first, and the sum of the first
    two, are lower bounds. Estimates can be negative, and are not clipped.

    Args:
        forecast: An ensemble, quantiles or a `Distribution`.
        observation: Paired with the forecast as in `pair`.
        features: What else was known at issue time, paired as observations are. Without it, the last two
            terms cannot be told apart and are NaN.
        score: ``"crps"`` or ``"log"``.
        pool: Dimensions whose cases are taken together.
        dims: Names for the roles ``"member"``, ``"time"`` and ``"lead"``, to override detection.

    Returns:
        For each group `score`, its three terms, `recalibrated_score` (the sum of the last two) and `count`.
        A group with fewer than 60 cases, or a constant observation, has no terms.

    Examples:
        >>> from forecast_recal import simulate
        >>> forecast, observation, _ = simulate.bimodal(500)
        >>> result = decompose(forecast, observation)
        >>> bool(result.calibration_error > 0.3 * result.score)
        True
    """
    given = paired(forecast, observation, dims=dims)
    name = case_scores.short_name(score, ("crps", "log"))
    raw = case_scores.crps_of(given) if name == "crps" else case_scores.log_of(given)
    pairs, encoding = as_members(given).filled(), encode(features, dims)
    grouping = Grouping.of(pairs, pool)
    line = pairs.timeline
    inputs: dict[str, Labelled] = {
        "members": pairs.members,
        "observation": pairs.observation,
        "score": raw,
        "issue": line.issue,
        "valid": line.valid_or_issue,
        "features": CovariateColumns(pairs.members, pairs.roles, dims, None).matrix(features, encoding, {}),
    }
    assert isinstance(pairs.sampling, Sampling)
    spec = ModelSpec(cases=0, members=(), sampling=pairs.sampling, covariates=encoding)
    outputs = dict.fromkeys(["score", "recalibrated_score", "aleatoric"], Output())
    result = grouping.map(
        partial(_mean_scores, spec, name), inputs, {**outputs, "count": Output(dtype=np.int64)}, "Decomposing"
    )
    result["calibration_error"] = result["score"] - result["recalibrated_score"]
    result["lack_of_sharpness"] = result["recalibrated_score"] - result["aleatoric"]
    units = raw.attrs.get("units")
    result = annotate(
        result,
        {
            "score": (f"mean {raw.attrs['long_name']}", units),
            "calibration_error": ("part that recalibration removes", units),
            "lack_of_sharpness": ("further part that the features remove", units),
            "aleatoric": ("part that remains with the features", units),
            "recalibrated_score": ("part that remains after recalibration", units),
            "count": ("cases scored", "1"),
        },
    )
    return noting_filling(result, given)


def _mean_scores(spec: ModelSpec, name: str, arrays: dict[str, Array]) -> dict[str, float]:
    rows = np.flatnonzero(~np.isnan(arrays["score"]))
    rows = rows[np.lexsort((arrays["observation"][rows], arrays["issue"][rows]))]
    observation, raw = arrays["observation"][rows], arrays["score"][rows]
    result = {"count": len(rows), "score": raw.mean() if len(rows) else np.nan}
    if len(rows) < 2 * MIN_CASES or np.ptp(observation) == 0:  # Each fold must have enough to learn from.
        return result
    # No calendar and no site: the first term conditions on the forecast distribution and on nothing else.
    shape = (1, len(rows))
    nothing = np.empty((*shape, 0), int)
    cases = Cases(
        present=np.ones(shape, bool),
        members=arrays["members"][None, rows],
        issue=arrays["issue"][None, rows],
        valid=arrays["valid"][None, rows],
        calendar=np.full((*shape, 4), np.nan),
        covariates=arrays["features"][None, rows],
        series=np.zeros(shape, int),
        units=nothing,
        recent=nothing,
        latest=nothing,
        effect=np.zeros(shape),
        adjustment=nothing,
        place=np.zeros((*shape, 2), int),
        neighbours=nothing,
        earlier_changes=nothing,
        borrowed_bias=np.zeros((*shape, 2)),
        observation=observation[None],
    )
    if name == "crps":  # A point mass, such as dry days, is part of P(Y | Q). It has no density.
        spec = replace(spec, bounds=astuple(bounds.point_masses_as_bounds(observation)))
    score = crps if name == "crps" else sample_scores.log_score
    alone = _recalibrated_scores(replace(cases, covariates=nothing), replace(spec, covariates={}), score)
    result["recalibrated_score"] = alone.mean()
    if spec.columns:
        result["aleatoric"] = _recalibrated_scores(cases, spec, score).mean()
    return result


def _recalibrated_scores(cases: Cases, spec: ModelSpec, score: Callable[[Array, Array], Array]) -> Array:
    """For one group, each case's ``score(quantiles, observation)`` from a fit without its block of time."""
    spec = with_terms(replace(spec, method=_ESTIMATOR))
    spec = replace(spec, stages=spec.stages | stages.newest(stages.CALIBRATION))
    folds = blocked_folds(cases.issue, cases.valid, cases.present)
    result = np.empty(cases.present.shape[1])

    def work(fold: int) -> None:
        training = cases.select(slice(None), folds.train[fold, 0])
        method = method_of(replace(spec, cases=training.present.shape[1]))
        arrays = method.fit(training, []).arrays
        arrays |= calibration.fit(CalibrationSample.from_arrays(arrays), spec).arrays
        forecaster = method.forecaster(arrays | {"record_range": np.full((1, 2), np.nan)})
        test = np.flatnonzero(folds.left_out_by[0] == fold)
        for rows in batches(len(test), BATCH_VALUES // FINE_MEMBERS):
            part = cases.select(slice(None), test[rows])
            result[test[rows]] = score(forecaster.quantiles(part, _LEVELS).values[0], part.observation[0])

    run(work, range(folds.left_out_by.max() + 1))
    return result
