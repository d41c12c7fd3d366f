"""The compiled steps, against their plain definitions."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, stats

from deconfounder.genetics.p_values import saddlepoint_log_p, student_log_p
from deconfounder.genetics.shrinkage import fit_weights, posterior
from deconfounder.numerics import packed
from deconfounder.numerics.krylov import Lanczos, conjugate_gradients


@given(
    st.integers(1, 130), st.integers(1, 9), st.integers(1, 35), st.booleans(), st.integers(0, 99)
)
def test_packed_products_are_those_of_the_dense_matrix(n_all, n_variants, width, subset, seed):
    rng = np.random.default_rng(seed)
    calls = rng.integers(0, 4, (n_variants, n_all))
    people = np.flatnonzero((rng.random(n_all) < 0.6) | (np.arange(n_all) == 0) | (not subset))
    words, counts, flipped = packed.from_bed(packed.to_bed(calls), people, n_all)
    values = np.where(calls == 3, np.nan, calls)[:, people]
    values[flipped] = 2 - values[flipped]
    assert_array_equal(counts, np.column_stack([(values == c).sum(axis=1) for c in range(3)]))
    assert np.all(counts[:, 0] >= counts[:, 2])
    mean = counts @ np.arange(3) / np.maximum(counts.sum(axis=1), 1)
    centred = np.nan_to_num(values - mean[:, None])
    columns, weights = rng.normal(size=(len(people), width)), rng.normal(size=(n_variants, width))
    assert_allclose(packed.times(words, mean, columns), centred @ columns, atol=1e-11)
    single = columns.astype(np.float32)
    assert_allclose(packed.squares_times(words, mean, single), centred**2 @ columns, atol=1e-3)
    combined = packed.combine(words, mean, weights.astype(np.float32), len(people))
    assert_allclose(combined, centred.T @ weights, atol=1e-4)
    assert_allclose(
        packed.dense(words, mean, np.arange(n_variants), len(people))[:, : len(people)],
        centred,
        atol=1e-6,
    )


@pytest.mark.parametrize(("t", "df"), [(3, 10), (36, 5000), (45, 5000), (400, 300), (40, 1e6)])
def test_log_p_is_the_integral_of_the_density(t, df):
    at_t = stats.t.logpdf(t, df)
    area = integrate.quad(lambda x: np.exp(stats.t.logpdf(x, df) - at_t), t, np.inf)[0]
    assert student_log_p(np.array([t]), df)[0] == pytest.approx(np.log(2 * area) + at_t, abs=1e-5)


def test_saddlepoint_follows_the_simulated_tail_where_the_normal_one_fails():
    rng = np.random.default_rng(0)
    sizes, residuals = np.array([40, 1960]), np.array([0.98, -0.02])
    carried = rng.binomial(2 * sizes, 0.03, (2_000_000, 2))
    z = np.abs(carried @ residuals) / np.sqrt(2 * 0.03 * 0.97 * sizes @ residuals**2)
    needed, log_p = saddlepoint_log_p(
        np.repeat(residuals, sizes), np.array([2 * 0.03 * 0.97]), np.array([4.7])
    )
    assert needed.all()
    assert np.exp(log_p[0]) == pytest.approx(np.mean(z > 4.7), rel=0.35)
    assert 2 * stats.norm.sf(4.7) < np.mean(z > 4.7) / 20


def test_lanczos_and_conjugate_gradients_agree_with_dense_algebra():
    rng = np.random.default_rng(1)
    rows = rng.normal(size=(70, 40))
    matrix = rows @ rows.T
    search = Lanczos(matrix.__matmul__, rng.normal(size=(70, 16)))
    while not search.exhausted:
        search.step()
    assert_allclose(search.values[:40], np.linalg.eigvalsh(matrix)[::-1][:40], rtol=1e-6)
    targets = rng.normal(size=(70, 3))
    solved = conjugate_gradients(lambda v: v + matrix @ v * [0, 0.1, 1], targets, 1e-9)
    for at, ratio in enumerate([0, 0.1, 1]):
        assert_allclose((np.eye(70) + ratio * matrix) @ solved[:, at], targets[:, at], atol=1e-7)


def test_the_learned_prior_and_its_posterior():
    rng = np.random.default_rng(2)
    errors = rng.uniform(0.5, 2, 50_000)
    estimates = rng.normal(0, errors) + (rng.random(50_000) < 0.1) * rng.normal(0, 8, 50_000)
    variances = np.array([0, 64.0, 1024])
    assert_allclose(fit_weights(estimates, errors, variances), [0.9, 0.1, 0], atol=0.006)
    draws = rng.choice([0, 8], 2_000_000, p=[0.9, 0.1]) * rng.normal(size=2_000_000)
    weights = stats.norm.pdf(3, draws)
    mean = np.average(draws, weights=weights)
    expected = mean, np.average((draws - mean) ** 2, weights=weights)
    assert_allclose(posterior(3.0, 1.0, variances, np.array([0.9, 0.1, 0])), expected, rtol=0.03)
