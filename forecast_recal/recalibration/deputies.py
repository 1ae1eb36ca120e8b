"""Further fits, for the cases in which a source of a combined forecast is late."""

from dataclasses import replace
from itertools import combinations
from typing import Any

from forecast_recal.recalibration.training import Training


def for_late_sources(training: Training, covariates: Any) -> list[Training]:
    """For all sources but one, and for each alone."""
    sources = training.recipe.sources
    sizes = sorted({len(sources) - 1, 1}, reverse=True) if len(sources) > 1 else []
    subsets = [subset for size in sizes for subset in combinations(sources, size)]
    recipes = [replace(training.recipe, sources=subset).with_terms() for subset in subsets]
    frame = training.frame
    return [training.arranged(recipe, frame.inputs(recipe, covariates, {})) for recipe in recipes]
