"""What the methods that climb the ladder have in common."""

from collections.abc import Mapping
from typing import ClassVar

import numpy as np

from forecast_recal.core import stages
from forecast_recal.core.anchor.families import Plan
from forecast_recal.core.arrays import Array
from forecast_recal.core.ladder.prediction import Ladder, atom_levels
from forecast_recal.core.local.model import RegressionFit
from forecast_recal.core.local.version_1 import BlendedRegression
from forecast_recal.core.network.model import NetworkStage
from forecast_recal.core.setup import Setup, Term
from forecast_recal.core.similar.expected import OwnErrors
from forecast_recal.core.similar.model import PREFIX, SimilarErrors, from_model


class OnLadder:
    """A method whose local fit stands on the anchor."""

    takes_covariates: ClassVar[bool] = True
    takes_history: ClassVar[bool] = True

    def plan(self, setup: Setup) -> Plan:
        """The anchor's terms and priors."""
        raise NotImplementedError

    def state(self, setup: Setup) -> type[RegressionFit | BlendedRegression]:
        raise NotImplementedError

    def stages(self, setup: Setup) -> dict[str, int]:
        """Pooled series take their sizes from the errors of similar cases, so they always have that rung."""
        is_shared = bool(self.shared_terms(setup))
        wanted = {
            stages.SIMILAR_ERRORS: is_shared or setup.series > 1,
            stages.LOCAL_FIT: True,
            stages.NETWORK: is_shared,
            stages.TRACKING: setup.adaptive,
        }
        return {name: stages.NEWEST[name] for name, is_wanted in wanted.items() if is_wanted}

    def terms(self, setup: Setup) -> tuple[Term, ...]:
        return self.plan(setup).terms

    def shared_terms(self, setup: Setup) -> tuple[Term, ...]:
        return ()

    def forecaster(self, arrays: Mapping[str, Array], setup: Setup) -> Ladder:
        network = None
        if "shared_weight" in arrays and arrays["shared_weight"][0]:
            network = NetworkStage.from_arrays({name: arrays[name][0] for name in NetworkStage.slots()})
        local = self.state(setup).from_arrays(arrays)
        similar, record_range = _similar_errors(arrays), arrays["record_range"]
        if similar is not None:
            both = np.concatenate(
                np.broadcast_arrays(record_range, similar[0].training_range.record_range), axis=1
            )
            record_range = np.stack([both.min(axis=1), both.max(axis=1)], axis=1)
        return Ladder(setup, record_range, similar, local, network)

    def atom_count(self, setup: Setup) -> int:
        return len(atom_levels(setup.constants)[0])


def without_local_fit(arrays: Mapping[str, Array], setup: Setup) -> Ladder:
    """For groups that only the errors of similar cases serve."""
    similar = _similar_errors(arrays)
    assert similar is not None
    return Ladder(setup, similar[0].training_range.record_range, similar, None, None)


def lower_weights(arrays: Mapping[str, Array]) -> tuple[Array, Array, Array]:
    """The weights of the raw forecast, the errors of similar cases and the local fit. They sum to one."""
    similar_share = np.nan_to_num(arrays.get(PREFIX + "share", 0.0)).item()
    local = np.nan_to_num(arrays["local_share"])
    return (1 - local) * (1 - similar_share), (1 - local) * similar_share, local


def _similar_errors(arrays: Mapping[str, Array]) -> tuple[SimilarErrors, OwnErrors] | None:
    """Each group comes with a view of the same rung."""
    found = from_model({name: values[:1] for name, values in arrays.items()})
    return (found[0], OwnErrors.from_arrays(arrays)) if found else None
