import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize, stats

from deconfounder.confounding import geometry
from deconfounder.confounding.scales import odds_to_r2, r2_to_odds

seeds = st.integers(0, 10**6)


def exact(naive, loadings):
    return geometry.Draws(naive[None], loadings[None], np.zeros((1, len(naive))))


def pinned(naive, loadings, count):
    nulls = exact(naive[:count], loadings[:count])
    least = geometry.least_confounding(nulls, np.ones(count))
    return geometry.region(exact(naive, loadings), least)


@given(seeds, st.integers(0, 2))
def test_bounds_are_the_extremes_of_the_constrained_problem(seed, n_nulls):
    rng = np.random.default_rng(seed)
    loadings, w = rng.normal(size=(5, 3)), rng.normal(size=3)
    naive, limit = loadings @ w + np.append(np.zeros(4), 1.0), 1.5 * w @ w
    region = pinned(naive, loadings, n_nulls)
    low, high = region.bounds(limit - region.min_squared_radius, 0.95)

    constraints = [optimize.NonlinearConstraint(lambda v: v @ v, -np.inf, limit)]
    if n_nulls:
        constraints.append(
            optimize.LinearConstraint(loadings[:n_nulls], naive[:n_nulls], naive[:n_nulls])
        )
    for sign, bound in ((1, low), (-1, high)):
        best = optimize.minimize(
            lambda v, s=sign: s * (naive[4] - loadings[4] @ v),
            w,
            constraints=constraints,
            tol=1e-10,
        )
        assert bound[4] == pytest.approx(sign * best.fun, abs=1e-4)


@given(seeds)
def test_the_bound_at_the_robustness_value_is_zero_in_any_rotation(seed):
    rng = np.random.default_rng(seed)
    loadings, naive = rng.normal(size=(4, 3)), rng.normal(size=4)
    needed = pinned(naive, loadings, 1).robustness(0.95)[0][3]
    rotated = pinned(naive, loadings @ stats.ortho_group.rvs(3, random_state=seed), 1)
    assert np.abs(rotated.bounds(needed - rotated.min_squared_radius, 0.95))[:, 3].min() < 1e-8


def test_surplus_nulls_are_solved_by_generalised_least_squares():
    rng = np.random.default_rng(0)
    loadings, naive, own = rng.normal(size=(6, 2)), rng.normal(size=6), rng.uniform(1, 2, 6)
    root = 0.7 * loadings.T
    least = geometry.least_confounding(exact(naive, loadings), own)
    precision = np.linalg.inv(root.T @ root + np.diag(own**2))
    w = np.linalg.solve(loadings.T @ precision @ loadings, loadings.T @ precision @ naive)
    statistic = (naive - loadings @ w) @ precision @ (naive - loadings @ w)
    assert_allclose(least.shift[0], w)
    assert_allclose(least.disagreement, (statistic, 4))


@given(st.floats(0.001, 0.8), st.floats(0.05, 0.95))
def test_odds_are_the_quantile_of_a_folded_normal(r2, prevalence):
    sd = np.sqrt(r2 / (1 - r2) / (prevalence * (1 - prevalence)))
    odds = float(r2_to_odds(r2, prevalence))
    assert np.log(odds) == pytest.approx(stats.foldnorm.ppf(0.95, sd / 2, scale=sd))
    assert odds_to_r2(odds, prevalence) == pytest.approx(r2)
