import numpy as np
from scipy import optimize, stats

from forecast_recal.core import logistic


def test_newton_finds_scipys_maximum_of_the_censored_likelihood():
    rng = np.random.default_rng(0)
    x, z = (np.column_stack([np.ones(600), rng.normal(size=600)]) for _ in range(2))
    y = np.clip(rng.logistic(x @ [0.5, 1], np.exp(z @ [-0.5, 0.3])), 0, 2)
    side, weight, penalty = (y == 2) * 1.0 - (y == 0), rng.random(600), np.array([0, 3, 0, 5.0])

    def loss(theta):
        law = stats.logistic(x @ theta[:2], np.exp(z @ theta[2:]))
        terms = np.select([side < 0, side > 0], [law.logcdf(y), law.logsf(y)], law.logpdf(y))
        return penalty @ theta**2 / 2 - weight @ terms

    problem = logistic.Problem(x, z, y, side, np.zeros(600), weight)
    found = logistic.minimise(problem, penalty, np.zeros(4), 1e-9)
    np.testing.assert_allclose(found, optimize.minimize(loss, np.zeros(4)).x, atol=1e-4)
