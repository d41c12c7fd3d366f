"""What every factor model must do. A new model joins with one line."""

from dataclasses import FrozenInstanceError
from functools import cache

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import deconfounder as dc
from deconfounder import factors

CASES = {
    "factor analysis": (factors.FactorAnalysis(rank=2), "linear"),
    "ppca": (factors.PPCA(rank=2), "linear"),
    "mixture": (factors.GaussianMixture(rank=3), "mixture"),
    "mixture of mixed columns": (factors.GaussianMixture(rank=3), "mixed mixture"),
    "quadratic": (factors.QuadraticFactorModel(rank=1), "quadratic"),
    "logistic on a grid": (factors.LogisticFactorAnalysis(rank=2), "binary"),
    "logistic of mixed columns": (factors.LogisticFactorAnalysis(rank=3), "mixed linear"),
    "poisson": (factors.PoissonFactorization(rank=2), "counts"),
    "deep": (factors.DeepExponentialFamily(layers=(4, 3, 2)), "counts"),
    "admixture": (factors.Admixture(rank=3), "admixture"),
}


@cache
def rows(kind):
    if kind.startswith("mixed "):
        values = rows(kind.removeprefix("mixed ")).copy()
        values[:, :8] = 3 + 2 * (values[:, :8] > 0)
        values[:, 8:12] = np.random.default_rng(0).poisson(np.exp(values[:, 8:12] / 2))
    else:
        rank = 1 if kind == "quadratic" else 2
        values = dc.simulate.many_causes(400, n_causes=24, rank=rank, model=kind).data.to_numpy()[
            :, :-1
        ]
    values.setflags(write=False)
    return values


@cache
def fitted(name):
    model, kind = CASES[name]
    return model, rows(kind), model.fit(rows(kind))


@pytest.fixture(params=CASES)
def case(request):
    return fitted(request.param)


def signal(fit, data):
    return fit.reconstruct(fit.infer(data).mean)


def assert_alike(first, second, data, share):
    assert np.sqrt(np.mean(((first - second) / data.std(axis=0)) ** 2)) < share


def test_shapes_and_protocol(case):
    model, data, fit = case
    posterior, rng = fit.infer(data[:7]), np.random.default_rng(0)
    latent = posterior.draw(rng)
    assert (
        isinstance(model, factors.FactorModel)
        and isinstance(fit, factors.FactorFit)
        and fit.converged
    )
    assert posterior.mean.shape == latent.shape == (7, model.rank)
    for entries in (
        fit.reconstruct(latent),
        fit.sample(latent, rng),
        fit.log_likelihood(data[:7], latent),
    ):
        assert entries.shape == (7, 24) and np.isfinite(entries).all()
    with pytest.raises(FrozenInstanceError):
        fit.converged = False
    with pytest.raises(dc.InputError, match="24 columns, not 23"):
        fit.infer(data[:, 1:])


def test_same_data_give_the_same_fit_dense_or_sparse(case):
    model, data, fit = case
    sparse = scipy.sparse.csr_array(data)
    assert_allclose(signal(model.fit(sparse), sparse), signal(fit, data), atol=1e-3)


def test_a_numpy_matrix_is_read_as_an_array(case):
    model, data, fit = case
    matrix = data.view(np.matrix)
    assert_allclose(signal(model.fit(matrix), matrix), signal(fit, data))


def test_new_rows_must_be_finite(case):
    _, _, fit = case
    with pytest.raises(dc.InputError, match="Column 3 is infinite"):
        fit.infer(np.where(np.arange(24) == 3, np.inf, np.full((2, 24), np.nan)))


def test_row_order_does_not_matter_and_frames_are_matched_by_name(case):
    model, data, fit = case
    frame = pd.DataFrame(data).add_prefix("c")
    assert_alike(signal(model.fit(frame[::-1]), frame.iloc[:, ::-1]), signal(fit, data), data, 0.01)


def test_draws_have_the_stated_moments(case):
    _, data, fit = case
    posterior, rng = fit.infer(data[:30]), np.random.default_rng(0)
    errors = np.array([posterior.draw(rng) - posterior.mean for _ in range(1500)]).reshape(
        -1, posterior.mean.shape[1]
    )
    scale = max(np.diag(posterior.mean_covariance).max(), 1e-6)
    assert_allclose(errors.T @ errors / len(errors), posterior.mean_covariance, atol=0.12 * scale)


def test_samples_follow_the_likelihood(case):
    """Importance weights between two latent values average one only if the two agree."""
    _, data, fit = case
    rng = np.random.default_rng(0)
    latent = np.repeat(fit.infer(data[:1]).draw(rng), 20_000, axis=0)
    nearby = latent + 0.1 * (fit.infer(data).mean.mean(axis=0) - latent)
    entries = fit.sample(latent, rng)
    assert_alike(entries.mean(axis=0), fit.reconstruct(latent)[0], data, 0.02)
    ratios = np.exp(fit.log_likelihood(entries, nearby) - fit.log_likelihood(entries, latent))
    assert np.all(
        np.abs(ratios.mean(axis=0) - 1) <= 4.5 * ratios.std(axis=0) / np.sqrt(len(ratios))
    )


def test_missing_entries_and_empty_rows(case):
    model, data, fit = case
    gappy = np.where(np.random.default_rng(0).random(data.shape) < 0.15, np.nan, data)
    gappy[0] = np.nan
    partial = model.fit(gappy)
    latent = partial.infer(gappy).mean
    assert np.isfinite(latent).all()
    assert_array_equal(np.isnan(partial.log_likelihood(gappy, latent)), np.isnan(gappy))
    assert_alike(signal(partial, data), signal(fit, data), data, 0.25)


def test_it_passes_its_own_check(case):
    model, data, _ = case
    assert 0.35 < dc.check(model, data).scores["predictive_score"].iloc[0] < 0.65


@pytest.mark.parametrize("model", [None, dc.factors.PPCA(rank=1)])
def test_a_grid_search_tunes_the_models_rank(model):
    from sklearn.linear_model import LinearRegression
    from sklearn.model_selection import GridSearchCV
    from sklearn.pipeline import Pipeline

    rng = np.random.default_rng(0)
    hidden = rng.normal(size=(300, 2))
    causes = hidden @ (rng.normal(size=(2, 8)) * [[3], [1]]) + 0.3 * rng.normal(size=(300, 8))
    steps = Pipeline([("z", dc.SubstituteConfounder(model)), ("y", LinearRegression())])
    search = GridSearchCV(steps, {"z__model__rank": [1, 2]}, cv=3).fit(causes, hidden[:, 1])
    assert search.best_estimator_.get_params()["z__model__rank"] == 2
    assert steps["z"].model is model


def test_held_out_entries_do_not_depend_on_the_order_of_the_columns():
    rng = np.random.default_rng(0)
    values, model = rng.normal(size=(80, 1)) + rng.normal(size=(80, 5)), dc.factors.PPCA(rank=1)
    first, second = (dc.check(model, v).scores for v in (values, values[:, [3, 0, 4, 2, 1]]))
    np.testing.assert_allclose(first["log_score"], second["log_score"])
