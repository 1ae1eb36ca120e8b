"""What only the models of earlier releases need. The rest of the package calls `in_todays_form` alone."""

from dataclasses import replace
from typing import Any

import xarray as xr

from forecast_recal.core import stages
from forecast_recal.core.spec import ModelSpec
from forecast_recal.recalibration.storage.earlier import format_1, format_2
from forecast_recal.recalibration.storage.earlier.local_fit import blend_of

_MIGRATIONS = {1: format_1.migrate, 2: format_2.migrate}


def in_todays_form(version: int, plain: dict[str, Any], state: xr.Dataset) -> tuple[ModelSpec, xr.Dataset]:
    """One fit's spec and arrays, from a file of any format. One of today's may hold an old fit too."""
    if version in _MIGRATIONS:
        spec, state = _MIGRATIONS[version](plain, state)
    else:
        spec = ModelSpec.from_plain(plain)
    if spec.stages.get(stages.LOCAL_FIT) != 1:
        return spec, state
    return replace(spec, local_fit=blend_of(spec)), state.assign(local_share=1 - state["weight_raw"])
