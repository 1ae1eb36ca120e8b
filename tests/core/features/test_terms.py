"""Saved models refer to terms by name, so each formula is held to its value here."""

from dataclasses import replace

import numpy as np
import pytest

from forecast_recal.core.features import terms
from forecast_recal.core.features.ensembles import Ensembles
from forecast_recal.core.features.reference import Features, Reference
from forecast_recal.core.numerics.sampling import Sampling
from forecast_recal.core.spec import ModelSpec, Term

REFERENCE = {
    "series_centre": [0],
    "series_size": [1],
    "size_law": [np.nan] * 4,
    "level_mean": 2,
    "level_spread": 0.5,
    "level_range": [0, 2.5],
    "typical_spread": 4,
    "typical_error": 2,
    "covariate_mean": [10, 0],
    "covariate_spread": [5, 1],
    "neighbour_mean": [1],
    "neighbour_spread": [4],
}
# For members whose roots are 1, 3 and 5: mean 3, held to 2.5, and spread 2.
EXPECTED = {
    Term("constant"): 1,
    Term("level"): 1,
    Term("open_level"): 3,
    Term("log_typical_error"): np.log(2),
    Term("log_lead"): np.log(25),
    Term("member_quantile", (0.9,)): 2 / 2.002,
    Term("source", (1,)): (4 - 3) / 2,
    Term("source", (2,)): np.nan,
    Term("neighbour", (0,)): (6 - 3 - 1) / 4,
    Term("open_covariate", (0,)): 20,
    Term("level_bend", (-1,)): 2,
    Term("log_spread", (0.3,)): np.log(0.8),
    Term("log_room", (0.5,)): np.log(2),
    Term("member", (0,)): -1,
    Term("member", (2,)): 1,
    Term("season", (1, 0)): np.cos(np.pi / 4),
    Term("season", (2, 0.25)): 1,
    Term("season_by_level", (1, 0.25)): np.sin(np.pi / 4),
    Term("weekday", (3,)): 1,
    Term("weekday", (4,)): 0,
    Term("issue_hour", (1, 0)): -1,
    Term("valid_hour", (1, 0.25)): -1,
    Term("covariate", (0,)): 2,
    Term("covariate", (1,)): np.nan,
    Term("covariate_bend", (0, -1)): 3,
    Term("recent_error", (0, 2)): (4 - 2) / 2 * 0.5,  # two intervals overdue, at a half-life of two
    Term("recent_error", (2, 2)): 1 / 2,
    Term("latest_error"): 3 * np.exp(-2),  # at a lead of two lives
    Term("recent_size", (1, 2, 0.1)): np.log(2.1 / 1.1) * 0.5 ** (2 / 5),
    Term("recent_move", (2, 2)): (5 - 3) / 0.5,
    Term("recent_move_size", (0, 2, 0.1)): np.log(1.1),
}


@pytest.fixture
def features(make_cases):
    cases = make_cases(
        np.array([[[1.0, 9, 25]]]),
        None,
        valid=np.array([[86400.0]]),
        neighbours=np.array([[[6.0]]]),
        member_sources=np.array([0, 1, 1]),
        calendar=np.array([[[50.125, 3, 12, 18]]]),
        covariates=np.array([[[20, np.nan]]]),
        latest=np.array([[[3.0, 0, 43200]]]),
        recent=np.array([[[4.0, 2, 1, 2, 4, 5, 6, 4, 2, 3]]]),
    )
    reference = Reference.from_arrays({name: np.array([value], float) for name, value in REFERENCE.items()})
    spec = ModelSpec(1, ("a", "b", "c"), bounds=(0, None))
    return Features(cases, Ensembles.latent(cases, spec), reference, spec)


def test_every_formula_gives_its_value(features):
    assert {term.name for term in EXPECTED} == set(terms.FORMULAS)
    np.testing.assert_allclose(
        terms.evaluate(list(EXPECTED), features).ravel(), list(EXPECTED.values()), atol=1e-8
    )


def test_members_are_found_by_their_places(features):
    moved = replace(features, cases=replace(features.cases, member_places=np.array([2, -1, 0])))
    found = terms.evaluate([Term("member", (k,)) for k in range(3)], moved)
    np.testing.assert_allclose(found.ravel(), [1, np.nan, -1])


def test_quantiles_have_no_sampling_error_in_their_spread(features):
    spec = replace(features.spec, sampling=Sampling.QUANTILES)
    assert Ensembles.latent(features.cases, spec).spread == np.std([1, 3, 5])
