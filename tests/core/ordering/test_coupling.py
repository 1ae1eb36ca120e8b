import numpy as np
import pytest
from scipy import stats

from forecast_recal.core.ordering.coupling import Coupling, standardised


def test_rows_are_standardised_and_missing_or_constant_values_are_zero():
    values = np.array([[np.nan, 1e8 + 1, 1e8 + 2, 1e8 + 6], [0.1] * 4, [np.nan] * 4])
    expected = np.nan_to_num(stats.zscore(values[0], nan_policy="omit"))
    np.testing.assert_allclose(standardised(values), [expected, [0] * 4, [0] * 4])


@pytest.mark.parametrize("smoothing", [0.0, 0.5, 1.0])
def test_members_take_the_quantiles_between_their_ranks_and_their_templates_values(smoothing):
    rng = np.random.default_rng(0)
    quantiles, past = np.sort(rng.gamma(2, size=(1, 50))), standardised(rng.standard_t(3, (1, 50)))
    exact = stats.norm.ppf((np.arange(50) + 0.5) / 50)
    score = (1 - smoothing) * exact[stats.rankdata(past[0], "ordinal").astype(int) - 1] + smoothing * past[
        0
    ] * exact.std()
    found = Coupling(0.0, smoothing).members(quantiles, 0 * past, past)
    np.testing.assert_allclose(found[0], np.interp(score, exact, quantiles[0]))
