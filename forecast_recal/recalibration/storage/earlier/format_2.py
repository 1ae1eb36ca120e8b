"""Models of format 2, rewritten in today's form. They predict the same values."""

from typing import Any

import numpy as np
import xarray as xr

from forecast_recal.core import stages
from forecast_recal.core.spec import ModelSpec

_LOCAL_WEIGHTS = ("weight_pooled_residuals", "weight_kernel_residuals", "weight_kernel_observations")


def migrate(plain: dict[str, Any], stored: xr.Dataset) -> tuple[ModelSpec, xr.Dataset]:
    """One variable's spec and arrays. The large arrays are kept as they are, on disk if they were."""
    state = stored.assign(record_range=stored["mean_fence"])
    if plain["tracking"] is not None:
        rules = dict(plain["tracking"])
        good_raw, least = rules.pop("good_raw"), rules.pop("least_readiness")
        weight = stored["weight_raw"].fillna(0)
        state["readiness"] = weight.copy(data=np.interp(weight, good_raw, [1, least]))
        plain = plain | {"tracking": rules}
    if "retreat" in stored:
        state = _without_retreat(state)
    return ModelSpec.from_plain(plain | {"stages": stages_of(plain)}), state


def stages_of(plain: dict[str, Any]) -> dict[str, int]:
    """Those of a model from before stages had versions. Each has the first."""
    has = {
        stages.PLAIN_CKME if plain["method"] == "ckme" else stages.LOCAL_FIT: True,
        stages.NETWORK: plain["shared_terms"],
        stages.TRACKING: plain["tracking"],
    }
    return {name: 1 for name, is_there in has.items() if is_there}


def _without_retreat(state: xr.Dataset) -> xr.Dataset:
    """The stored weights had gone back toward raw by a share. With a network, prediction undid that."""
    if state.get("shared_weight", 0):
        kept = 1 - state["retreat"]
        state = state.assign({name: state[name] / kept for name in _LOCAL_WEIGHTS})
        state["weight_raw"] = 1 - (1 - state["weight_raw"]) / kept
    return state.drop_vars("retreat")
