"""Far more outcomes than rows."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import ndtr
from support import assert_same_effects, coverage, rmse

import deconfounder as dc
from deconfounder.confounding import evidence as evidence_module
from deconfounder.confounding.estimates import q_values
from deconfounder.numerics.moderation import moderated, tail_df, trend_basis
from deconfounder.outcomes.many import wide


def world(seed, n_rows, size=1500, rank=2, pull=1.0, effect=2.0, treatment=None):
    """Unequal noise, hidden factors that go with the treatment, and effects in the last tenth."""
    rng = np.random.default_rng(seed)
    treatment = np.arange(n_rows) % 2 if treatment is None else treatment
    hidden = rng.normal(size=(n_rows, rank)) + pull * treatment[:, None]
    sd = np.sqrt(8 / rng.chisquare(8, size)) / 3
    truth = pd.Series(rng.normal(0, effect, size) * (np.arange(size) >= 0.9 * size))
    values = hidden @ rng.normal(size=(rank, size)) + rng.normal(size=(n_rows, size)) * sd
    return pd.DataFrame(values + np.outer(treatment, truth)).assign(t=treatment), truth


def analyse(data, **options):
    outcomes = [name for name in data if isinstance(name, int)]
    return dc.many_outcomes(data, treatment="t", outcomes=outcomes, **options)


def false_share_and_power(runs):
    found = np.array([result.effects["q"] <= 0.05 for result, _ in runs])
    real = np.array([truth != 0 for _, truth in runs])
    return (found & ~real).sum() / found.sum(), found[real].mean()


def test_moderation_is_limmas():
    # limma::squeezeVar(exp(1.5 * sin(1:200) + cos(3 * (1:200))), 4)
    at = np.arange(1, 201)
    variances, flat = np.exp(1.5 * np.sin(at) + np.cos(3 * at)), trend_basis(np.zeros(200))
    posterior, prior_df = moderated(variances, np.full(200, 4.0), flat)
    assert_allclose([prior_df, *posterior[:3]], [2.86268, 1.13418, 6.32445, 0.658563], rtol=1e-3)


def test_the_prior_follows_the_mean():
    rng = np.random.default_rng(0)
    means = rng.uniform(0, 8, 4000)
    true = 0.05 + np.exp(-means / 2)
    posterior, prior_df = moderated(
        true * rng.chisquare(3, 4000) / 3, np.full(4000, 3), trend_basis(means)
    )
    assert prior_df > 30 and np.median(np.abs(np.log(posterior / true))) < 0.06


@pytest.mark.parametrize("df", [4, 10])
def test_tails_are_recovered_at_any_scale(df):
    values = 1.7 * np.random.default_rng(0).standard_t(df, 200_000)
    assert tail_df(values**2) == pytest.approx(df, rel=0.1)


@pytest.mark.parametrize("nulls", [0, 100])
def test_three_samples_a_group(nulls):
    worlds = [world(seed, 6) for seed in range(6)]
    runs = [(analyse(data, null_outcomes=range(nulls)), truth) for data, truth in worlds]
    false_share, power = false_share_and_power(runs)
    assert false_share < 0.1 and power > 0.15
    assert np.mean([rmse(*run) / rmse(*run, "naive") for run in runs]) < 0.5
    assert 0.93 < np.mean([coverage(*run) for run in runs]) < 0.99


def test_with_no_confounding_allowed_it_is_least_squares_with_moderated_errors():
    data, truth = world(0, 6, rank=0, effect=1.0)
    effects = analyse(data, r2=0).effects
    assert_allclose(effects["estimate"], effects["naive"])
    assert np.log(effects["se"]).std() < 0.6 * np.log(effects["naive_se"]).std()
    assert 0.035 < (effects["p"][truth == 0] < 0.05).mean() < 0.065


def test_pairs_as_a_covariate_remove_each_persons_level():
    data, truth = world(0, 10, rank=1, pull=0)
    person = np.arange(10) // 2
    levels = 5 * np.random.default_rng(1).normal(size=(5, 1500))[person]
    moved = data.assign(person=person.astype(str))
    moved.iloc[:, :1500] += levels - levels.mean(axis=0)
    paired = analyse(moved, covariates=["person"])
    assert_same_effects(
        paired, analyse(data.assign(person=moved["person"]), covariates=["person"]), 1e-4
    )
    assert coverage(paired, truth) > 0.93
    assert paired.effects["se"].median() < analyse(moved).effects["naive_se"].median() / 3


def test_repeated_samples_of_a_person_are_not_independent_evidence():
    runs, person = [], np.arange(36) // 3
    for seed in range(3):
        data, truth = world(seed, 36, treatment=person % 2)
        rng = np.random.default_rng(seed + 10)
        data.iloc[:, :1500] += (rng.normal(size=(12, 1500)) * rng.exponential(0.4, 1500))[person]
        runs.append((analyse(data.assign(person=person), cluster="person"), truth))
    false_share, power = false_share_and_power(runs)
    assert false_share < 0.07 and power > 0.4


def test_outcomes_that_vary_more_in_a_small_group_are_not_discoveries():
    treatment = 1 * (np.arange(60) < 8)
    data, _ = world(0, 60, treatment=treatment)
    data.iloc[:8, :300] += np.random.default_rng(1).normal(size=(8, 300))
    noisier = [
        (analyse(data, errors=e).effects["p"][:300] < 0.05).mean() for e in ("auto", "classical")
    ]
    assert noisier[0] < 0.15 < 0.25 < noisier[1]


def test_gaps_cost_only_their_share_of_the_rows():
    data, _ = world(0, 40, size=600)
    gappy = data.copy()
    gappy.iloc[:, :200] = gappy.iloc[:, :200].mask(np.random.default_rng(0).random((40, 200)) < 0.2)
    whole, result = analyse(data).effects, analyse(gappy).effects
    assert 1.05 < (result["se"] / whole["se"])[:200].median() < 1.25
    # Each outcome's own rows are confounded in their own way, which only the filling undoes.
    assert (result["estimate"][:200] / result["se"][:200]).std() == pytest.approx(1, abs=0.15)


def test_order_units_and_blocks_change_nothing(monkeypatch):
    data, _ = world(0, 20, size=3000)
    plain = analyse(data)
    columns = ["estimate", "low", "high", "bound_low", "bound_high"]
    moved = analyse((data * 7).assign(t=data["t"]).iloc[::-1, ::-1]).effects.loc[
        plain.effects.index
    ]
    assert_allclose(moved[columns] / 7, plain.effects[columns], atol=0.01)
    monkeypatch.setattr(wide, "_MOST_FITTED", 1500)
    monkeypatch.setattr(wide, "_CELLS_ALWAYS_FITTED", 0)
    monkeypatch.setattr(wide, "_BLOCK_CELLS", 9000)
    blocks = analyse(data).effects
    assert_allclose(blocks["naive"], plain.effects["naive"])
    assert_allclose(blocks[columns[:3]], plain.effects[columns[:3]], atol=0.05)


@pytest.mark.parametrize("nulls", [0, 1, 40])
def test_bounds_from_moments_are_those_from_draws(monkeypatch, nulls):
    fit = analyse(world(0, 60, size=400)[0], null_outcomes=range(nulls), r2=0.7).fit
    evidence, rows = replace(fit.by_rank[fit.rank], n_draws=8000), np.arange(100, 400)
    least = evidence.least_confounding(fit.nulls)

    def answers():
        needed = evidence.summarise(least, lambda region: region.robustness(0.95), rows)
        return evidence.bounds(least, [np.array(0.5)], 0.95, rows)[0], needed

    bounds, needed = answers()
    monkeypatch.setattr(evidence_module, "MOST_SAMPLED_EFFECTS", 1000)
    drawn_bounds, drawn_needed = answers()
    assert np.quantile(np.abs(bounds - drawn_bounds) / np.ptp(drawn_bounds, axis=0), 0.9) < 0.05
    shares = [each / (1 + each) for each in (needed, drawn_needed)]
    assert np.median(np.abs(shares[0] - shares[1])) < 0.03


def test_raising_half_the_genes_does_not_lower_the_others():
    rng, treatment = np.random.default_rng(0), np.arange(20) % 2
    truth = pd.Series(np.abs(rng.normal(0, 1, 2000)) * (np.arange(2000) % 2))
    rates = rng.lognormal(5, 1, 2000) * rng.gamma(50, 1 / 50, (20, 2000))
    reads = rng.poisson(rates * 2 ** np.outer(treatment, truth))
    result = dc.many_outcomes(
        pd.DataFrame({"t": treatment}), matrix=reads, treatment="t", family="counts"
    )
    unchanged = result.effects[truth[result.effects.index] == 0]
    assert unchanged["naive"].mean() < -0.2 and abs(unchanged["estimate"].mean()) < 0.03


def test_the_false_discovery_rate_is_used_in_full_when_many_tests_are_real():
    rng, is_null = np.random.default_rng(0), np.arange(40_000) < 22_000
    found = q_values(2 * ndtr(-np.abs(rng.normal(size=40_000) + 3.5 * ~is_null))) <= 0.05
    assert is_null[found].mean() == pytest.approx(0.05, abs=0.005)


def test_nulls_give_back_an_effect_that_moves_a_whole_factor():
    rng, treatment = np.random.default_rng(0), np.arange(40) % 2
    loadings = rng.normal(size=1500)
    truth = pd.Series(1.5 * loadings * (np.arange(1500) >= 100))
    values = np.outer(rng.normal(size=40), loadings) + rng.normal(size=(40, 1500))
    result = analyse(pd.DataFrame(values + np.outer(treatment, truth)).assign(t=treatment))
    assert rmse(result, truth) > 1 and coverage(result, truth, "bound_low", "bound_high") > 0.97
    helped = result.assuming(null_outcomes=range(100))
    assert rmse(helped, truth) < 0.45 and coverage(helped, truth) > 0.9


def test_the_corrected_samples_part_only_with_effects():
    data, _ = world(0, 40, effect=0, pull=2)
    points = analyse(data).plot_data("samples").corr()["treatment"].abs()
    assert points["before_1"] > 0.6 and points[["after_1", "after_2"]].max() < 0.4
    points = analyse(world(0, 40, pull=0)[0]).plot_data("samples").corr()["treatment"].abs()
    assert points["before_1"] < 0.5 and points["after_1"] > 0.95


@pytest.mark.parametrize("batches", ["aabcbcdd", "aababb", "aaabbbcaabbccc"])
def test_a_known_batch_that_is_unbalanced(batches):
    treatment = 1 * (np.arange(len(batches)) >= len(batches) / 2)
    worlds = [world(seed, len(batches), rank=1, pull=0, treatment=treatment) for seed in range(3)]
    runs = [(analyse(d.assign(batch=list(batches)), covariates=["batch"]), t) for d, t in worlds]
    false_share, power = false_share_and_power(runs)
    assert false_share < 0.1 and power > 0.15
