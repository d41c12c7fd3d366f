import numpy as np
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import expit

from deconfounder.numerics.families import POISSON, Families


def test_log_likelihoods_are_scipys_inside_and_outside_the_range():
    families = Families(trials=np.array([1, 2, POISSON]), shift=np.zeros(3), scale=np.ones(3))
    counts = np.array([-2, -1, 0, 1, 2, 3, 9, np.nan])
    values = np.tile(counts[:, None], 3)
    for predictor in (-3.0, 3.0):
        expected = [stats.binom.logpmf(counts, trials, expit(predictor)) for trials in (1, 2)]
        expected.append(stats.poisson.logpmf(counts, np.exp(predictor)))
        found = families.log_likelihood(values, np.full(values.shape, predictor), np.ones(3))
        assert_allclose(found.T, expected)


def test_draws_have_each_familys_distribution():
    families = Families(trials=np.array([1, 2, POISSON, 0]), shift=np.zeros(4), scale=np.ones(4))
    predictor, variances = np.full((40_000, 4), 0.7), np.array([[1, 1, 1, 4.0]])
    draws = families.sample(predictor, variances, np.random.default_rng(0))
    laws = stats.binom(1, expit(0.7)), stats.binom(2, expit(0.7)), stats.poisson(np.exp(0.7))
    for column, law in zip(draws.T, [*laws, stats.norm(0.7, 2)], strict=True):
        assert_allclose(
            (column[:, None] <= np.arange(4)).mean(axis=0), law.cdf(range(4)), atol=0.01
        )
