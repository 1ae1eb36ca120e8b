"""Fitting the network, once every group has its local fit."""

from collections.abc import Mapping
from functools import partial

import numpy as np
import xarray as xr

from forecast_recal.cases import progress
from forecast_recal.cases.blocks import Arrays, Output
from forecast_recal.cases.groups import map_blocks
from forecast_recal.core.features.cases import Setup
from forecast_recal.core.shared import fitting, model, training
from forecast_recal.core.shared.lessons import MOST_LESSONS, Lessons
from forecast_recal.recalibration.part import network_layout
from forecast_recal.recalibration.recipe import Recipe


def add_shared_stage(state: Mapping[str, xr.Variable], recipe: Recipe) -> dict[str, xr.Variable]:
    """The arrays of a model, with the network in place of the `Lessons`. Lazy ones stay lazy."""
    setup, score = recipe.setup, state["crps_recalibrated"]
    sizes = setup.axes | model.sizes(setup)
    outputs = {name: Output.of(slot, sizes) for name, slot in network_layout(recipe).items()}
    fitted = map_blocks(
        partial(_fit, setup, score.shape, score.chunks is None),
        {name: state[name] for name in Lessons.layout()},
        outputs | {"loss_ratio": Output(dict(zip(recipe.groups, score.shape, strict=True)))},
        groups=(),
        cases=recipe.groups,
        block_cases=1,
    )
    fitted["crps_recalibrated"] = score * fitted.pop("loss_ratio")
    return {name: values for name, values in state.items() if name not in Lessons.layout()} | fitted


def _fit(setup: Setup, groups: tuple[int, ...], is_shown: bool, arrays: Arrays, _: Arrays) -> Arrays:
    lessons = Lessons.from_arrays({name: values[0] for name, values in arrays.items()})
    rounds = len(training.rounds(min(lessons.lesson_weight.size, MOST_LESSONS)))
    with progress.bar(rounds, "learning across groups" if is_shown else None, "round") as shown:
        state, loss_ratio, worth = fitting.fit(lessons, setup, shown.update)
    results = state.to_arrays() | {"loss_ratio": loss_ratio.reshape(groups), "shared_worth": worth}
    return {name: np.asarray(values)[None] for name, values in results.items()}
