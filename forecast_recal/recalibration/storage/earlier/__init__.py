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
# Keys that earlier specs lack. Their defaults are what those models did.
_LATER_KEYS = ("ordered", "screen", "clock_hours", "drops", "is_total", "has_found_bounds")
_AFTER_1 = ("leads", "has_capacity", "for_new_places", "run_hours", "delay_months", "integer", "sources")


def in_todays_form(version: int, plain: dict[str, Any], state: xr.Dataset) -> tuple[ModelSpec, xr.Dataset]:
    """One fit's spec and arrays, from a file of any format. One of today's may hold an old fit too."""
    defaults = ModelSpec(cases=0, members=()).to_plain()
    plain = {key: defaults[key] for key in _LATER_KEYS + (_AFTER_1 if version == 1 else ())} | plain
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
