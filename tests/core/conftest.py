import numpy as np
import pytest

from forecast_recal.core.cases import Cases


@pytest.fixture
def make_cases():
    """Daily cases from ``members: (group, case, member)``, with any other field given by name."""

    def make(members, observation, **given):
        shape = members.shape[:2]
        days = np.broadcast_to(np.arange(shape[1], dtype=float), shape)
        fields = {
            "present": np.ones(shape, bool),
            "issue": days,
            "valid": days + 1,
            "calendar": np.stack([days / 365.25, days % 7, 0 * days, 0 * days], axis=2),
            "covariates": np.empty((*shape, 0)),
            "series": np.zeros(shape, int),
            "units": np.empty((*shape, 0), int),
            "place": np.zeros((*shape, 2), int),
            "neighbours": np.empty((*shape, 0)),
            "recent": np.empty((*shape, 0)),
            "latest": np.empty((*shape, 0)),
            "effect": np.zeros(shape),
            "earlier_changes": np.zeros((*shape, 2)),
            "borrowed_bias": np.zeros((*shape, 2)),
            "adjustment": np.empty((*shape, 0)),
        }
        return Cases(members=members, observation=observation, **fields | given)

    return make
