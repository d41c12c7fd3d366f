import io
import re

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import statsmodels.api as sm
from numpy.testing import assert_allclose
from statsmodels.sandbox.regression.gmm import IV2SLS
from support import assert_same_effects, coverage, words

import deconfounder as dc
from deconfounder.controls.outcomes.split_controls import Instruments, TwoGroups


def runs(count, options=None, **setting):
    for seed in range(count):
        simulation = dc.simulate.control_outcomes(**setting, seed=seed)
        yield (
            dc.control_outcomes(simulation.data, **simulation.roles, **(options or {})),
            simulation.effects,
        )


def test_the_default_removes_the_bias_that_algorithm_8_1_leaves():
    ours, theirs = (
        list(runs(12, {"method": method, "rank": 3})) for method in ("auto", "published")
    )
    biases = [
        np.mean([result.effects["estimate"].iloc[0] - 1 for result, _ in each])
        for each in (ours, theirs)
    ]
    assert abs(biases[0]) < 0.06 < abs(biases[1])
    assert np.mean([coverage(*run) for run in ours]) >= 0.8


@pytest.mark.parametrize("outcome", ["binary", "count"])
def test_other_outcomes_are_weighted(outcome):
    result, truth = next(runs(1, n=20_000, outcome=outcome))
    assert "log odds of treatment" in words(result) and (result.weights["weight"] > 0).all()
    assert (
        abs(result.effects["estimate"] - truth).iloc[0]
        < 0.15 * abs(result.effects["naive"] - truth).iloc[0]
    )


@pytest.mark.parametrize(("loading_sd", "are_finite"), [(0.15, False), (0.3, True)])
def test_weak_controls_give_wide_intervals(loading_sd, are_finite):
    results = list(runs(10, n_controls=6, rank=1, loading_sd=loading_sd))
    weak = [r for r, _ in results if "weak, so the interval is widened" in words(r)]
    assert len(weak) >= 5
    assert any(np.isfinite(r.effects["low"].item()) for r in weak) == are_finite
    assert np.mean([coverage(*run) for run in results]) >= 0.9


def test_two_controls_give_two_stage_least_squares():
    data = dc.simulate.control_outcomes(n_controls=2, rank=1, loading_sd=2, seed=1).data
    treated, untreated = data[data["treatment"] == 1], data[data["treatment"] == 0]
    estimates = []
    for first, second in (("control_1", "control_2"), ("control_2", "control_1")):
        fit = IV2SLS(
            untreated["outcome"],
            sm.add_constant(untreated[first]),
            sm.add_constant(untreated[second]),
        ).fit()
        estimates.append((treated["outcome"] - fit.predict(sm.add_constant(treated[first]))).mean())
    result = dc.control_outcomes(
        data, treatment="treatment", outcome="outcome", controls="control_*"
    )
    assert result.effects["estimate"].iloc[0] == pytest.approx(np.mean(estimates))


def test_the_robust_set_covers_at_its_level_with_weak_instruments():
    rng, covered = np.random.default_rng(0), []
    for _ in range(600):
        hidden = rng.normal(size=(400, 1))
        target = rng.logistic(hidden[:, 0]) > 0
        rows = TwoGroups(
            y=2 * hidden[:, 0] + rng.normal(size=400),
            target=target,
            covariates=hidden[:, :0],
            weights=np.ones(400),
        )
        low, high = Instruments(
            rows, *(0.5 * hidden + rng.normal(size=(2, 400, 1)))
        ).anderson_rubin(0.9, 1.0)
        covered.append(low <= 0 <= high)
    assert 0.87 <= np.mean(covered) <= 0.97


def test_units_order_and_matrices_do_not_matter(tmp_path):
    simulation = dc.simulate.control_outcomes()
    expected, names = (
        dc.control_outcomes(simulation.data, **simulation.roles),
        simulation.roles["controls"],
    )
    data = simulation.data.sample(frac=1, random_state=0)
    controls = scipy.sparse.csr_array(data[names[::-1]] * np.geomspace(-1e-6, -1e6, 20))
    result = dc.control_outcomes(
        data[["treatment", "outcome"]], treatment="treatment", outcome="outcome", controls=controls
    )
    assert_same_effects(result, expected, rtol=1e-4)
    assert_allclose(result.average_effects["estimate"], 1, atol=0.15)
    for plot in result.plots:
        result.plot(plot).savefig(io.BytesIO(), format="png", dpi=30)


def test_counts_as_controls_with_their_own_model():
    rng = np.random.default_rng(0)
    taste = rng.gamma(1, 1, (3000, 2))
    treated = rng.logistic(taste[:, 0] - 1) > 0
    data = dc.simulate.control_outcomes(3000).data.assign(
        treatment=treated, outcome=treated + 2 * taste[:, 0] + rng.normal(size=3000)
    )
    controls = scipy.sparse.csr_array(rng.poisson(taste @ rng.gamma(0.3, 0.5, (2, 100))))
    row = dc.control_outcomes(
        data, treatment="treatment", outcome="outcome", controls=controls, model="poisson", rank=2
    ).effects.iloc[0]
    assert row["naive"] > 2 and abs(row["estimate"] - 1) < 0.15


def test_hundreds_of_sparse_controls_are_strong_instruments():
    """Users rate a tenth of 300 films by their taste for four genres, of which one confounds."""
    rng = np.random.default_rng(0)
    tastes = rng.dirichlet(np.ones(4), 700)
    ratings = 4.0 * (rng.poisson(0.5 * tastes[:, np.arange(320) % 4]) > 0)
    treated = rng.logistic(4 * (tastes[:, 0] - 0.25)) > 0
    data = pd.DataFrame({"t": treated, "y": treated + 5 * tastes[:, 0] + rng.normal(size=700)})
    result = dc.control_outcomes(data, treatment="t", outcome="y", controls=ratings, rank=3)
    row = result.effects.iloc[0]
    assert 0.6 < row["low"] < 1 < row["high"] < 1.4 < row["naive"]
    before, after = re.search(r"by (\S+) standard dev.*? and (\S+) after", words(result)).groups()
    assert float(after) < float(before) / 2


def test_hundreds_of_controls_without_a_factor_are_no_instruments():
    data = dc.simulate.control_outcomes(400, n_controls=320, loading_sd=0).data
    roles = {"treatment": "treatment", "outcome": "outcome", "controls": "control_*"}
    assert np.isinf(dc.control_outcomes(data, **roles, rank=1).effects["low"]).all()


def test_bad_roles_are_named():
    simulation = dc.simulate.control_outcomes(300, n_controls=6)
    for change, message in (
        ({"controls": ["control_1", "outcome"]}, "'outcome' is given both as"),
        (
            {"treatment": "control_1", "controls": ["control_2", "control_3"]},
            "must have two values",
        ),
        ({"rank": 4}, "is 4, but 6 controls and 300 rows allow at most 3"),
    ):
        with pytest.raises(dc.InputError, match=message):
            dc.control_outcomes(simulation.data, **simulation.roles | change)


def test_too_few_factors_give_no_interval():
    result, _ = next(runs(1, {"rank": 1}, n_controls=12))
    assert np.isinf(result.effects["low"]).all() and "not identified" in words(result)


@pytest.mark.parametrize("trouble", ["one treated cluster", "one heavy row", "rare events"])
def test_a_thin_treated_group_is_not_trusted_with_its_own_variance(trouble):
    covered = []
    for seed in range(30):
        rng, group = np.random.default_rng(seed), np.arange(600) // 40
        data = dc.simulate.control_outcomes(600, n_controls=8, rank=1, seed=seed).data.assign(
            treatment=group == 0
        )
        data["outcome"], options = {
            "one treated cluster": (
                rng.normal(size=15)[group] + rng.normal(size=600),
                {"cluster": group},
            ),
            "one heavy row": (rng.normal(size=600), {"weights": 1 + 199 * (data.index == 0)}),
            "rare events": (rng.random(600) < 0.03, {}),
        }[trouble]
        row = dc.control_outcomes(
            data, treatment="treatment", outcome="outcome", controls="control_*", rank=1, **options
        ).effects.iloc[0]
        covered.append(-np.inf < row["low"] <= 0 <= row["high"] < np.inf)
    assert np.mean(covered) >= 0.9


def test_a_treatment_coded_two_apart_says_that_its_effect_is_halved():
    simulation = dc.simulate.control_outcomes()
    signed = simulation.data.assign(treatment=2 * simulation.data["treatment"] - 1)
    usual, halved = (dc.control_outcomes(d, **simulation.roles) for d in (simulation.data, signed))
    assert_allclose(2 * halved.effects, usual.effects, rtol=1e-4)
    assert "divided by 2" in words(halved) and "divided by" not in words(usual)


def test_controls_of_no_strength_widen_the_average_effect_too():
    simulation = dc.simulate.control_outcomes(n_controls=28, rank=1, loading_sd=0.13, seed=58)
    result = dc.control_outcomes(simulation.data, **simulation.roles, rank=1)
    assert result.overlap["instrument_strength"].iloc[0] == 0
    low, high = result.average_effects.loc["average", ["low", "high"]]
    assert -np.inf < low < simulation.effects.iloc[0] < high


@pytest.mark.parametrize(
    ("outcome", "adjustment"), [("real", "regression"), ("count", "weighting")]
)
def test_choices_can_be_passed_back(outcome, adjustment):
    result, _ = next(runs(1, outcome=outcome))
    model, rank, weights = (choice.value for choice in result.choices.made().values())
    assert (model, rank, weights) == ("factor_analysis", 3, adjustment)
    given, _ = next(runs(1, {"model": model, "rank": rank, "adjustment": weights}, outcome=outcome))
    assert_same_effects(given, result, rtol=1e-3)
    assert not given.choices.made()


def test_the_chosen_rank_is_the_one_used_when_no_factor_is_found():
    result, _ = next(runs(1, loading_sd=0))
    assert result.choices.rank.value == result.rank == 1
    assert "finds 0 factors" in result.choices.rank.reason
