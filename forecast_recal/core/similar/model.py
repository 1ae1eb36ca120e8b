"""The fitted rung: a forecast's expected error, plus the errors that similar cases had beyond theirs."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from forecast_recal.core import stages, trust
from forecast_recal.core.arrays import Array
from forecast_recal.core.cases import Cases
from forecast_recal.core.features import terms
from forecast_recal.core.features.ensembles import Ensembles
from forecast_recal.core.features.training_range import TrainingRange
from forecast_recal.core.kernel import binned, landmarks
from forecast_recal.core.kernel.binned import Embedding
from forecast_recal.core.kernel.landmarks import Kernel, Points
from forecast_recal.core.numerics.samples import member_quantiles, midpoint_levels
from forecast_recal.core.similar import slopes
from forecast_recal.core.similar.expected import Expected, Formulas
from forecast_recal.core.spec import ModelSpec
from forecast_recal.core.stage_arrays import StageArrays, stored

PREFIX = "similar_"  # of the names of its arrays and their axes, in a model
CONTEXT_WEIGHT = np.array([[0.5, 1.0, 1.0]])  # of the log lead, the log size, and the doubt about the bias

_USUAL_CONTEXT = (0.1, 0.9)  # the quantiles of the landmarks' context to which a case's is held
_MEMBERS = 8  # Larger ensembles enter the kernel as this many quantiles.


@dataclass(frozen=True)
class SimilarErrors(StageArrays):
    """One for a whole model. Its arrays have one row in place of the groups."""

    formulas: Formulas
    kernel: Kernel
    embedding: Embedding
    training_range: TrainingRange  # of the sample, for the groups that have none of their own
    level_range: Array = stored("range_end")  # of the latent ensemble means
    level_spread: Array = stored()
    share: Array = stored()  # NaN if all groups together had too few cases

    def quantiles(self, points: Points, expected: Expected, levels: Array, spec: ModelSpec) -> Array:
        """``(group, case, level)``, on the latent scale."""
        # Far from the landmarks, all errors would weigh alike, also those of much smaller forecasts.
        low, high = np.nanquantile(self.kernel.landmark_context[0], _USUAL_CONTEXT, axis=0)
        points = points._replace(context=np.clip(points.context, low, high))
        similarity = self.kernel.at(points, spec.bandwidth)
        grid = self.embedding.grid(spec.constants.knot_reach)
        errors = self.embedding.quantiles(similarity, grid, levels).reshape(*expected.size.shape, -1)
        return np.asarray(expected.location[..., None] + expected.full_size[..., None] * errors)

    def share_of(self, ensembles: Ensembles, own_distance: Array | float, spec: ModelSpec) -> Array:
        """``(group, case)``: the share, which fades beyond the levels of the training.

        Other groups' levels say nothing beyond those that a series with its own fit has seen.
        `own_distance` is how far each case lies beyond them, or zero where there is no such fit.
        """
        distance = trust.beyond(ensembles.mean, self.level_range, self.level_spread)
        if spec.series == 1:
            distance = np.maximum(distance, own_distance)
        return trust.faded(self.share, distance)


def from_model(arrays: Mapping[str, Array]) -> list[SimilarErrors]:
    """One for each row of a model's arrays; none if it lacks the rung, or had too few cases for it."""
    shares = arrays.get(PREFIX + "share", np.empty(0))
    names = SimilarErrors.slots()
    rows = np.flatnonzero(~np.isnan(shares))
    return [SimilarErrors.from_arrays({name: arrays[PREFIX + name][[row]] for name in names}) for row in rows]


def points(formulas: Formulas, expected: Expected, cases: Cases, ensembles: Ensembles) -> Points:
    """The cases of all groups in one row. Each ensemble is in sizes of its error, on a logarithmic scale."""
    levels = midpoint_levels(min(ensembles.members.shape[2], _MEMBERS))
    above_lowest = member_quantiles(ensembles.ordered, levels) - formulas.size.lowest_level
    members = np.arcsinh(above_lowest / expected.full_size[..., None])
    doubt = expected.doubt / (1 + expected.doubt)
    context = np.stack([terms.log_leads(cases), np.log(expected.size), doubt], axis=2) * CONTEXT_WEIGHT
    return Points(members.reshape(1, -1, len(levels)), context.reshape(1, -1, context.shape[2]))


def sizes(spec: ModelSpec) -> dict[str, int]:
    """The lengths of the axes of `SimilarErrors`, for the spec of its sample."""
    return {
        "bias_input": 1 + len(spec.coordinate_columns),
        "size_part": 3 + (stages.COVARIATE_EFFECTS in spec.stages),
        "slope_place": spec.series if spec.position_columns else spec.lead_count,
        "slope_axis": slopes.AXES,
        "covariate_column": 0,
        "range_end": 2,
        **landmarks.sizes(landmarks.MOST_LANDMARKS, CONTEXT_WEIGHT.shape[1]),
        **binned.SIZES,
    }
