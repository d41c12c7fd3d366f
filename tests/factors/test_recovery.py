"""Each model finds the parameters, or the held-out likelihood, of data drawn from it."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from scipy import optimize, special, stats
from sklearn import mixture

import deconfounder as dc
from deconfounder import factors
from deconfounder.core.poisson import Counts, Gamma, Side


def matched(found, truth):
    """The columns of ``found`` in the order of the true ones."""
    return found[
        :,
        optimize.linear_sum_assignment(
            -np.corrcoef(truth.T, found.T)[: truth.shape[1], truth.shape[1] :]
        )[1],
    ]


def test_mixture_matches_scikit_learn():
    rng = np.random.default_rng(0)
    group = rng.choice(3, 3000, p=[0.5, 0.3, 0.2])
    data = rng.normal(rng.normal(0, 2, (3, 5))[group], rng.uniform(0.6, 1.4, (3, 5))[group])
    theirs = mixture.GaussianMixture(
        3, covariance_type="diag", tol=1e-8, n_init=3, random_state=0
    ).fit(data)
    fit = factors.GaussianMixture(rank=3).fit(data)
    assert_allclose(
        matched(fit.reconstruct(np.eye(3)).T, theirs.means_.T), theirs.means_.T, atol=0.01
    )


def test_quadratic_curves_of_two_columns():
    rng = np.random.default_rng(0)

    def curves(z):
        return np.hstack([z + 0.5 * z**2, z - 0.8 * z**2])

    fit = factors.QuadraticFactorModel(rank=1).fit(
        rng.normal(curves(rng.normal(size=(4000, 1))), 0.5)
    )
    z = np.linspace(-2, 2, 9)[:, None]
    assert min(np.abs(fit.reconstruct(sign * z) - curves(z)).max() for sign in (1, -1)) < 0.2


@pytest.mark.parametrize(("size", "rank", "trials"), [(12, 1, 1), (15, 2, 1), (60, 3, 2)])
def test_logistic_loadings(size, rank, trials):
    rng = np.random.default_rng(0)
    loadings, intercepts = rng.normal(size=(size, rank)), rng.normal(size=size)
    data = rng.binomial(
        trials, special.expit(intercepts + rng.normal(size=(250_000 // size, rank)) @ loadings.T)
    )
    found = factors.LogisticFactorAnalysis(rank=rank).fit(data).coefficients
    shared = loadings @ loadings.T
    assert np.linalg.norm(found[1:].T @ found[1:] - shared) < 0.15 * np.linalg.norm(shared)
    assert np.abs(found[0] - intercepts).mean() < 0.08


def test_admixture_shares_and_frequencies():
    rng = np.random.default_rng(0)
    shares, frequencies = rng.dirichlet([0.5] * 3, 400), rng.uniform(0.05, 0.95, (500, 3))
    data = rng.binomial(2, shares @ frequencies.T)
    fit = factors.Admixture(rank=3).fit(data)
    assert np.abs(matched(fit.frequencies, frequencies) - frequencies).mean() < 0.04
    assert np.abs(matched(fit.infer(data).mean, shares) - shares).mean() < 0.04


@pytest.mark.parametrize(
    "model", [factors.PoissonFactorization(rank=6), factors.DeepExponentialFamily(layers=(6, 3, 2))]
)
def test_held_out_counts_are_nearly_as_likely_as_under_the_truth(model):
    rng = np.random.default_rng(0)
    upper = rng.gamma(1, 1, (600, 3)) @ rng.gamma(1, 1 / 3, (3, 6))
    mean = rng.gamma(0.3, upper / 0.3) @ rng.gamma(0.3, 1, (6, 200))
    counts, held = rng.poisson(mean), rng.random(mean.shape) < 0.1
    training = np.where(held, np.nan, counts)
    fit = model.fit(training)
    ours = fit.log_likelihood(counts, fit.infer(training).mean)[held].mean()
    assert ours > stats.poisson.logpmf(counts, mean)[held].mean() - 0.04


def test_the_poisson_step_matches_its_definition():
    rng = np.random.default_rng(0)
    counts = rng.poisson(1, (9, 13))
    rows, columns = (
        Gamma(shape=rng.gamma(1, 3, (n, 3)) + 0.3, rate=rng.uniform(1, 2, (n, 3)))
        for n in counts.shape
    )
    side = Side(rows)
    side.update(
        Counts(scipy.sparse.csr_array(counts, dtype=np.float32)),
        Side(columns),
        0.3,
        np.full((9, 1), 2.0),
    )
    logs = [special.digamma(each.shape) - np.log(each.rate) for each in (rows, columns)]
    shares = special.softmax(logs[0][:, None] + logs[1], axis=2)
    assert_allclose(
        side.mean,
        (0.3 + (counts[..., None] * shares).sum(axis=1)) / (2 + columns.mean.sum(axis=0)),
        rtol=1e-4,
    )


def test_poisson_factorisation_never_forms_the_matrix():
    rng = np.random.default_rng(0)
    counts = scipy.sparse.coo_array(
        (np.ones(20_000), rng.integers(100_000, size=(2, 20_000))), (100_000, 100_000)
    )
    assert factors.PoissonFactorization(rank=2, tolerance=0.1).fit(counts).loadings.shape == (
        100_000,
        2,
    )


@pytest.mark.parametrize("model", [factors.PoissonFactorization(rank=1), factors.Admixture(rank=2)])
def test_values_of_the_wrong_type_name_their_column(model):
    with pytest.raises(dc.InputError, match=r"Column 1 holds 0\.5"):
        model.fit([[0, 1], [1, 0.5], [2, 0]])
