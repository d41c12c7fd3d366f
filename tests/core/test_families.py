import numpy as np
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import expit

from deconfounder.core.linear.families import POISSON, Families


def test_log_likelihoods_are_scipys_inside_and_outside_the_range():
    families = Families(trials=np.array([1, 2, POISSON]), shift=np.zeros(3), scale=np.ones(3))
    counts = np.array([-2, -1, 0, 1, 2, 3, 9, np.nan])
    values = np.tile(counts[:, None], 3)
    for predictor in (-3.0, 3.0):
        expected = [stats.binom.logpmf(counts, trials, expit(predictor)) for trials in (1, 2)]
        expected.append(stats.poisson.logpmf(counts, np.exp(predictor)))
        found = families.log_likelihood(values, np.full(values.shape, predictor), np.ones(3))
        assert_allclose(found.T, expected)
