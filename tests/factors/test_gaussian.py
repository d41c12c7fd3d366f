import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats
from sklearn import decomposition

import deconfounder as dc
from deconfounder.factors import PPCA, FactorAnalysis


def rows(n, size, rank, seed=0):
    rng = np.random.default_rng(seed)
    noise = rng.normal(size=(n, size)) * rng.uniform(0.5, 1.5, size)
    return 3 + rng.normal(size=(n, rank)) @ rng.normal(size=(rank, size)) + noise


@pytest.mark.parametrize(("n", "size"), [(500, 12), (60, 400), (900, 350)])
def test_likelihood_is_as_high_as_scikit_learns(n, size):
    data = rows(n, size, 3)
    theirs = decomposition.FactorAnalysis(3, tol=1e-5, svd_method="lapack").fit(data).score(data)
    assert FactorAnalysis(rank=3).fit(data).log_density(data).mean() == pytest.approx(
        theirs, abs=1e-4
    )


def test_ppca_is_scikit_learns_pca():
    data = rows(400, 8, 2)
    fit, theirs = PPCA(rank=2).fit(data), decomposition.PCA(2).fit(data)
    assert_allclose(
        fit.loadings @ fit.loadings.T + np.diag(fit.noise_variances),
        theirs.get_covariance() * 399 / 400,
    )


def test_fit_with_missing_entries_maximises_the_observed_likelihood():
    data = rows(300, 4, 1, seed=3)
    data[data[:, 0] > 3.5, 1] = np.nan
    data[::7, 2] = np.nan
    patterns = np.unique(~np.isnan(data), axis=0)

    def likelihood(parameters):
        mean, loadings, log_noise = parameters.reshape(3, 4)
        covariance = np.outer(loadings, loadings) + np.diag(np.exp(log_noise))
        return sum(
            stats.multivariate_normal.logpdf(
                data[(~np.isnan(data) == seen).all(axis=1)][:, seen],
                mean[seen],
                covariance[np.ix_(seen, seen)],
            ).sum()
            for seen in patterns
        )

    fit = FactorAnalysis(rank=1).fit(data)
    ours = np.concatenate([fit.mean, fit.loadings[:, 0], np.log(fit.noise_variances)])
    assert fit.log_density(data).sum() == pytest.approx(likelihood(ours))
    assert (
        likelihood(ours)
        > -optimize.minimize(lambda x: -likelihood(x), ours, bounds=[(-9, 9)] * 12).fun - 0.02
    )


def test_wide_data_with_missing_entries_give_the_same_signal():
    data = rows(80, 400, 2)
    gappy = np.where(np.random.default_rng(1).random(data.shape) < 0.1, np.nan, data)
    whole, partial = (FactorAnalysis(rank=2).fit(d) for d in (data, gappy))
    signals = [fit.reconstruct(fit.infer(data).mean).ravel() for fit in (whole, partial)]
    assert np.corrcoef(signals)[0, 1] > 0.995


@pytest.mark.parametrize(("size", "rank"), [(8, 0), (12, 2), (40, 5)])
def test_the_chosen_rank_is_usually_right_and_never_low(size, rank):
    chosen = [dc.choose_rank(rows(1500, size, rank, seed)).rank for seed in range(5)]
    assert min(chosen) == np.median(chosen) == rank


def test_check_sees_a_missing_factor_that_the_predictive_score_does_not():
    data = rows(1000, 20, 4)
    low, right = (dc.check(FactorAnalysis(rank=rank), data).scores.iloc[0] for rank in (1, 4))
    assert 0.35 < low["predictive_score"] < 0.65 and 0.35 < right["predictive_score"] < 0.65
    assert low["dependence_p"] <= 0.01 < right["dependence_p"]
    assert right["log_score"] > low["log_score"] + 0.1


def test_too_many_factors_are_refused():
    with pytest.raises(dc.InputError, match=r"is 12.*at most 5"):
        FactorAnalysis(rank=12).fit(rows(50, 9, 1))
