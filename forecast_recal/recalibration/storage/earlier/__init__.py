"""What only the models of earlier releases need. The rest of the package calls `in_todays_form` alone."""

from dataclasses import replace
from typing import Any

import xarray as xr

from forecast_recal.core import stages
from forecast_recal.core.settings import Anchored
from forecast_recal.core.spec import ModelSpec
from forecast_recal.recalibration.storage.earlier import format_1, format_2
from forecast_recal.recalibration.storage.earlier.local_fit import KernelFit, blend_of

_MIGRATIONS = {1: format_1.migrate, 2: format_2.migrate}
_OF_GROUP_KERNELS = ("kernel_members", "context_limit")  # constants that never varied; `local_fit` has them


def in_todays_form(version: int, plain: dict[str, Any], state: xr.Dataset) -> tuple[ModelSpec, xr.Dataset]:
    """One fit's spec and arrays, from a file of any format. One of today's may hold an old fit too."""
    if "constants" in plain:
        constants = {name: each for name, each in plain["constants"].items() if name not in _OF_GROUP_KERNELS}
        plain = plain | {"constants": constants}
    if version in _MIGRATIONS:
        spec, state = _MIGRATIONS[version](plain, state)
    else:
        spec = ModelSpec.from_plain(plain)
    if spec.stages.get(stages.LOCAL_FIT) == 2 and isinstance(spec.method, Anchored):
        return replace(spec, local_fit=KernelFit), state
    if spec.stages.get(stages.LOCAL_FIT) != 1:
        return spec, state
    return replace(spec, local_fit=blend_of(spec)), state.assign(local_share=1 - state["weight_raw"])
