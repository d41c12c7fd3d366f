import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from deconfounder import ConvergenceError
from deconfounder.factors.linear import density as factor_density
from deconfounder.factors.linear import loo
from deconfounder.factors.linear import posterior as factor_posterior
from deconfounder.factors.linear.posterior import FactorSampler, sample_unstructured
from deconfounder.numerics.covariance import Covariance

CORRELATION = np.array([[1, 0.5, 0.3], [0.5, 1, 0.2], [0.3, 0.2, 1]])


def plain_density(position, correlation, count, rank):
    loadings, noise = factor_density.from_positions(position, len(correlation), rank)
    covariance = loadings @ loadings.T + np.diag(noise)
    return (
        -count
        / 2
        * (np.linalg.slogdet(covariance)[1] + np.trace(np.linalg.solve(covariance, correlation)))
        + stats.norm.logpdf(loadings).sum()
        + stats.norm.logpdf(np.log(noise), position[-1]).sum()
        + stats.halfcauchy.logpdf(np.exp(position[-1]))
        + position[-1]
    )


@pytest.mark.parametrize("rank", [0, 1, 3])
def test_density_and_gradient_match_the_definition(rank):
    rng = np.random.default_rng(rank)
    correlation = np.corrcoef(rng.normal(size=(7, 30)))
    target = factor_density.workspace(correlation, 30, rank)
    first, second = rng.normal(0, 0.5, (2, 7 * rank + 8))
    gradient = np.empty_like(first)
    change = factor_density.log_density(second, gradient, target) - factor_density.log_density(
        first, gradient, target
    )

    def plain(position):
        return plain_density(position, correlation, 30, rank)

    assert change == pytest.approx(plain(second) - plain(first))
    slopes = [(plain(first + h) - plain(first - h)) / 2e-6 for h in 1e-6 * np.eye(len(first))]
    assert_allclose(gradient, slopes, atol=1e-5)


def test_draws_match_importance_sampling_from_the_prior():
    rng, count, size = np.random.default_rng(0), 8, 400_000
    loadings = rng.normal(size=(size, 3, 1))
    noise = np.abs(rng.standard_cauchy((size, 1))) * rng.lognormal(size=(size, 3))
    covariance = loadings @ loadings.mT + noise[:, :, None] * np.eye(3)
    misfit = np.linalg.slogdet(covariance)[1] + np.einsum(
        "sij,ij->s", np.linalg.inv(covariance), CORRELATION
    )
    weights = np.exp(-count / 2 * (misfit - misfit.min()))
    draws = FactorSampler(Covariance.of_matrix(CORRELATION, count), 1, 0).draw((1.01, 3000))
    for drawn, prior in (
        (np.log(draws.noise), np.log(noise)),
        (draws.loadings[..., 0] ** 2, loadings[..., 0] ** 2),
    ):
        mean = np.average(prior, 0, weights)
        assert_allclose(drawn.mean(axis=0), mean, atol=0.06)
        assert_allclose(
            drawn.std(axis=0), np.sqrt(np.average((prior - mean) ** 2, 0, weights)), rtol=0.12
        )


def test_chains_run_longer_until_they_converge_or_else_nothing_is_reported(monkeypatch):
    sampler = FactorSampler(Covariance.of_matrix(CORRELATION, 100), 1, 0)
    short, long = sampler.draw().diagnostics, sampler.draw((1.01, 4000)).diagnostics
    assert long.draws > short.draws and long.effective_draws >= 4000
    monkeypatch.setattr(factor_posterior, "LONGEST_CHAIN", 500)
    with pytest.raises(ConvergenceError, match="did not converge"):
        sampler.draw((1.01, 1e9))


@pytest.mark.parametrize("n", [60, 2500])
def test_psis_loo_matches_the_exact_leave_one_out_density(n):
    rows = np.random.default_rng(1).multivariate_normal(np.zeros(3), CORRELATION, n)
    scatter = rows.T @ rows
    draws = sample_unstructured(Covariance.of_matrix(scatter / n, n), 0)
    exact = [
        stats.multivariate_t.logpdf(row, shape=(scatter - np.outer(row, row)) / (n - 3), df=n - 3)
        for row in rows
    ]
    assert loo.pointwise_scores(rows, rows[: loo.MOST_ROWS], draws).sum() == pytest.approx(
        sum(exact), abs=0.5
    )


def test_diagnostics_and_smoothed_weights_agree_with_arviz():
    from arviz_stats.base import array_stats
    from scipy.signal import lfilter

    from deconfounder.factors.convergence import r_hat_and_effective_draws, smoothed_weights

    rng = np.random.default_rng(0)
    chains = np.array([lfilter([1], [1, -c], rng.normal(size=(4, 500))) for c in (0, 0.5, 0.95)])
    chains[1] = chains[1].round(1) * [[1], [1], [1], [2]]
    r_hat, effective = r_hat_and_effective_draws(chains)
    np.testing.assert_allclose(r_hat, array_stats.rhat(chains), rtol=1e-6)
    np.testing.assert_allclose(effective, array_stats.ess(chains), rtol=0.02)
    log_density = -(np.abs(rng.normal(size=(5, 1000))) ** 1.5)
    weights = smoothed_weights(-log_density)
    expected = np.exp(array_stats.psislw(log_density)[0])
    np.testing.assert_allclose(weights / weights.sum(axis=1, keepdims=True), expected, rtol=0.01)
