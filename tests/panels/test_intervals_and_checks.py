import io

import numpy as np
import pytest
from numpy.testing import assert_allclose
from panels.grids import METHODS, NEVER, estimate, half_width, long, run, verdict, walks
from support import words

import deconfounder as dc


def covered(rows):
    return np.mean([row["low"] <= 0 <= row["high"] for row in rows])


def generators(count):
    return map(np.random.default_rng, range(count))


@pytest.mark.parametrize("method", ["auto", "sc"])
def test_a_treated_unit_ten_times_the_size_of_its_donors(method):
    rows = []
    for rng in generators(20):
        size = np.r_[10, np.exp(0.3 * rng.normal(size=19))]
        sales = 100 * size[:, None] * (1 + 0.02 * rng.normal(size=(20, 20)))
        rows.append(run(long(sales, [16] + [NEVER] * 19), method).effects.iloc[0])
    assert covered(rows) >= 0.8


def test_an_event_time_that_one_unit_reaches():
    starts = [6] + [7] * 13 + [8] * 7 + [NEVER] * 29
    rows = [
        run(long(rng.normal(size=(50, 11)), starts), "did").by_event_time.loc[4]
        for rng in generators(40)
    ]
    assert covered(rows) >= 0.85 and rows[0]["units"] == 1
    exact = 1.96 * np.sqrt((1 + 1 / 6) * (1 + 1 / 29))
    # Not knowing the unit's scale has a price.
    assert exact < np.mean([row["high"] - row["effect"] for row in rows]) < 1.4 * exact


@pytest.mark.parametrize("inference", ["auto", "placebo", "bootstrap"])
def test_with_many_units_the_error_is_that_of_a_difference_in_means(inference):
    outcomes = walks(np.random.default_rng(0), 900, 8)
    changes = outcomes[:, 5:].mean(axis=1) - outcomes[:, :5].mean(axis=1)
    se = np.sqrt(changes[:400].var(ddof=1) / 400 + changes[400:].var(ddof=1) / 500)
    result = run(long(outcomes, [5] * 400 + [NEVER] * 500), "did", inference=inference)
    assert half_width(result) == pytest.approx(
        1.963 * se, rel=0.06 if inference == "placebo" else 0.005
    )


@pytest.mark.parametrize("method", ["auto", "did", "sdid", "factor"])
def test_copies_within_a_cluster_add_nothing(method):
    rng, starts = np.random.default_rng(0), np.array([7] * 4 + [NEVER] * 12)
    states = walks(rng, 16, 10)
    counties = long(np.repeat(states, 5, axis=0), np.repeat(starts, 5))
    options = {"rank": 1} if method == "factor" else {}
    result = run(counties, method, cluster=counties["unit"] // 5, **options)
    assert half_width(result) == pytest.approx(
        half_width(run(long(states, starts), method, **options)), rel=0.15
    )


@pytest.mark.parametrize("method", ["auto", "did", "sdid"])
@pytest.mark.parametrize("n_treated", [1, 5])
def test_the_error_of_a_slope_counts(method, n_treated):
    rng = np.random.default_rng(0)
    data = long(rng.normal(size=(60, 10)), [7] * n_treated + [NEVER] * (60 - n_treated))
    data["price"] = rng.normal(size=600) + 200 * data["on"]
    result = run(data.assign(y=data["y"] + data["price"]), method, covariates=["price"])
    assert half_width(result) == pytest.approx(2 * 200 / np.sqrt(58 * 9), rel=0.25)


def test_three_donors_do_not_settle_the_sign():
    data = long(walks(np.random.default_rng(0), 4, 12), [9] + [NEVER] * 3)
    text = verdict(run(data.assign(y=data["y"] + 50 * data["on"])))
    assert "p = 0.25" in text and "too few to bear that out" in text
    assert "excludes zero" not in text and "sign is lost" not in text


@pytest.mark.parametrize("method", ["auto", "did"])
def test_one_early_starter_does_not_hide_the_drift(method):
    starts = np.array([1] + [4] * 40 + [NEVER] * 80)
    noise = np.random.default_rng(0).normal(0, 0.1, (121, 6))
    result = run(long(noise + np.outer(starts < NEVER, 0.1 * np.arange(6)), starts), method)
    assert result.pre_trend["p"].iloc[0] < 0.01 and result.pre_trend["units"].iloc[0] == 40
    assert "already drifting apart" in verdict(result) and "lacks 1 treated unit" in words(result)
    row = result.effects.iloc[0]
    # There is no effect, and only the default's interval allows for the drift.
    assert row["bound_low"] < 0 and (row["low"] > 0) == (method == "did")


def test_the_joint_test_of_a_large_panel_is_hotellings():
    outcomes = walks(np.random.default_rng(1), 3000, 6)
    groups = np.split(np.diff(outcomes[:, :4]), [1200])
    difference = groups[0].mean(axis=0) - groups[1].mean(axis=0)
    wald = difference @ np.linalg.solve(sum(np.cov(g.T) / len(g) for g in groups), difference)
    row = run(long(outcomes, [4] * 1200 + [NEVER] * 1800), "did").pre_trend.iloc[0]
    assert row["terms"] == 3 and row["F"] == pytest.approx(wald / 3, rel=0.02)
    assert row["largest_change"] == pytest.approx(np.abs(difference).max())


@pytest.mark.parametrize("method", METHODS)
def test_a_unit_that_no_donor_follows_is_named_in_the_verdict(method):
    outcomes = np.random.default_rng(0).normal(size=(20, 16))
    data = long(outcomes, [12] * 3 + [NEVER] * 17).assign(
        unit=lambda d: "town " + d["unit"].astype(str)
    )
    assert "town" not in verdict(run(data, method))
    data["y"] += (data["unit"] == "town 1") * 5 * data["time"]
    text = verdict(run(data, method))
    assert "poor fit, worst for town 1:" in text


def test_the_bounds_add_up_the_largest_earlier_change():
    """The gap moves by 1, -3 and 2, and then by 20 for three periods."""
    outcomes = np.random.default_rng(0).normal(0, 1e-4, (400, 7))
    outcomes[:200] += [0, 1, -2, 0, 20, 20, 20]
    data = long(outcomes, [4] * 200 + [NEVER] * 200)
    for drift in (1, 2):
        result = run(data, "did", drift=drift, inference="bootstrap")
        bounds = result.effects[["bound_low", "bound_high"]].iloc[0]
        assert_allclose(bounds, 20 + drift * 3 * np.mean([1, 2, 3]) * np.array([-1, 1]), atol=0.05)
        assert result.pre_trend["breakdown"].iloc[0] == pytest.approx(20 / 6, abs=0.02)
    assert "The sign is lost at 3.3 times" in verdict(result)


@pytest.mark.parametrize("method", ["auto", "did", "sdid"])
def test_the_bounds_run_from_the_interval_to_zero_at_the_breakdown(method):
    data = long(walks(np.random.default_rng(0), 40, 10), [6] * 5 + [8] * 5 + [NEVER] * 30)
    data["y"] += 6 * data["on"]
    none = run(data, method, drift=0)
    assert_allclose(none.effects[["bound_low", "bound_high"]], none.effects[["low", "high"]])
    row = run(data, method, drift=none.pre_trend["breakdown"].iloc[0]).effects.iloc[0]
    assert row["bound_low"] == pytest.approx(0, abs=1e-6)


def test_one_earlier_period_gives_no_bounds():
    result = run(long(walks(np.random.default_rng(0), 30, 2), [1] * 10 + [NEVER] * 20))
    assert result.effects["bound_high"].iloc[0] == np.inf and half_width(result) < 2
    assert "could not be checked" in verdict(result)
    assert np.isnan(result.pre_trend["p"].iloc[0])


def test_a_large_negative_weight_comes_first():
    rng = np.random.default_rng(0)
    loadings = np.r_[-6, 6, rng.normal(size=38)]
    outcomes = np.outer(loadings, rng.normal(size=20)) + rng.normal(0, 0.1, (40, 20))
    result = run(long(outcomes, [15] + [NEVER] * 39), "factor", rank=1)
    assert result.weights["weight"].iloc[0] < -0.2
    assert result.weights.index[0] == result.leave_one_out.index[0] == 1
    assert result.plot_data("weights").index[0] == 1


def test_weights_and_leaving_out_are_what_the_estimate_does():
    data = long(walks(np.random.default_rng(0), 14, 9), [6, 6] + [NEVER] * 12)
    for donor, without in run(data, "did").leave_one_out["estimate"][:3].items():
        assert without == pytest.approx(estimate(run(data[data["unit"] != donor], "did")))
    result = run(data)
    table = data.pivot(index="unit", columns="time", values="y")
    gaps = table[:2].mean() - table[2:].mean()
    assert result.weights["weight"].sum() == pytest.approx(1)
    assert gaps[6:].mean() - result.time_weights["weight"] @ gaps[:6] == pytest.approx(
        estimate(result)
    )


def test_staggered_paths_are_in_event_time_and_every_plot_draws():
    result = run(long(walks(np.random.default_rng(0), 14, 9), [3, 6] + [NEVER] * 12))
    for name in ("paths", "placebos"):
        assert list(result.plot_data(name).index) == [str(time) for time in range(-6, 6)]
    for name in result.plots:
        result.plot(name).savefig(io.BytesIO(), format="png", dpi=30)


def test_a_misfit_that_many_treated_units_share_does_not_average_out():
    worlds = [dc.simulate.panel(500, 12, n_treated=100, after=4, seed=seed) for seed in range(12)]
    results = [dc.panel(world.data, **world.roles) for world in worlds]
    assert covered(result.effects.iloc[0] - 2 for result in results) >= 0.8
    assert "do not average out" in words(results[0])
    # The earlier periods keep their own intervals, so that they still show the drift.
    earlier = results[0].by_event_time.loc[:-1]
    assert ((earlier["low"] > 0) | (earlier["high"] < 0)).any()


def test_a_shared_misfit_follows_the_outcomes_units_beside_a_cohort_that_has_none():
    rng, starts = np.random.default_rng(0), [1] * 5 + [8] * 20 + [NEVER] * 40
    outcomes = walks(rng, 65, 12)
    outcomes[:25] += 2 * rng.normal(size=12)
    small, large = (run(long(size * outcomes, starts), "auto") for size in (1, 1000))
    assert "do not average out" in words(small)
    assert_allclose(1000 * small.effects, large.effects, rtol=1e-6)
    assert_allclose(small.pre_trend["df"], large.pre_trend["df"], rtol=1e-6)
