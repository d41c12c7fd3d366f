"""Any pattern of treatment, against the plain definitions and other software."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from panels.grids import METHODS, NEVER, estimate, half_width, long, run, walks
from support import assert_same_effects, words

import deconfounder as dc
from deconfounder.panels.covariance import structural_covariance
from deconfounder.panels.kriging import Precision, of_changes
from deconfounder.panels.summaries import Summaries
from deconfounder.panels.two_way import UnitLevels, fit_two_way


@pytest.fixture
def ragged():
    """Gaps, reversals, a unit with one earlier period, weights, and covariates of both kinds."""
    rng = np.random.default_rng(0)
    data = long(walks(rng, 30, 9), np.r_[1, rng.integers(2, 8, 13), [NEVER] * 16])
    data["on"] &= data["time"] < rng.integers(6, 12, 30)[data["unit"]]
    data = data.assign(
        x=rng.normal(size=270), z=rng.normal(size=30)[data["unit"]], w=rng.lognormal(size=270)
    )
    data["y"] += 2 * data["on"] + data["x"] + data["z"] * data["time"]
    return data[(rng.random(270) > 0.12) | (data["time"] == 0)]


def test_did_is_weighted_least_squares_on_the_untreated_rows(ragged):
    periods, off = np.eye(9)[ragged["time"]], ~ragged["on"].to_numpy()
    columns = np.hstack(
        [np.eye(30)[ragged["unit"]], periods, periods * ragged[["z"]].to_numpy(), ragged[["x"]]]
    )
    y, roots = ragged["y"].to_numpy(), np.sqrt(ragged["w"].to_numpy())
    gaps = y - columns @ np.linalg.lstsq((columns * roots[:, None])[off], (y * roots)[off])[0]
    result = run(ragged, "did", covariates=["x", "z"], weights="w")
    treated = ragged.assign(gap=gaps * ragged["w"])[~off]
    assert estimate(result) == pytest.approx(treated["gap"].sum() / treated["w"].sum())
    sums = treated.groupby("time")[["gap", "w"]].sum()
    assert_allclose(result.by_period["effect"][sums.index], sums["gap"] / sums["w"])
    assert "does not carry over" in " ".join(result.assumptions)
    assert "Trends may differ by z" in words(result)


def test_kriging_is_generalised_least_squares_and_the_conditional_mean():
    rng = np.random.default_rng(1)
    values, x, fitted = (
        rng.normal(size=(12, 6)),
        rng.normal(size=(1, 12, 6)),
        rng.random((12, 6)) > 0.3,
    )
    fitted[:, 0], weights = True, rng.lognormal(size=(12, 1))
    covariance = np.cov(walks(rng, 40, 6).T)
    model = Precision.of_changes(of_changes(covariance)).given(fitted, weights)
    fit = fit_two_way(model, values, x, np.ones((12, 1)), np.arange(12))
    covariance, normal, totals = covariance + 1e6, 0, 0  # a free level is a very variable one
    for y, own, cells, weight in zip(values, x[0], fitted, weights, strict=True):
        columns = np.column_stack([own, np.eye(6)[:, 1:]])[cells]
        weighted = weight * columns.T @ np.linalg.inv(covariance[np.ix_(cells, cells)])
        normal, totals = normal + weighted @ columns, totals + weighted @ y[cells]
    slope, *periods = np.linalg.solve(normal, totals)
    rest, gaps = values - slope * x[0] - [0, *periods], model.gaps(fit.residuals)
    for own, cells, found in zip(rest, fitted, gaps, strict=True):
        predicted = covariance[:, cells] @ np.linalg.solve(
            covariance[np.ix_(cells, cells)], own[cells]
        )
        assert_allclose(found[~cells], (own - predicted)[~cells], atol=1e-4)
    whole = model.filled(rest)[0]
    ahead = covariance[5, :5] @ np.linalg.solve(covariance[:5, :5], whole[:5])
    assert model.precision.filter[5] @ whole == pytest.approx(whole[5] - ahead, abs=1e-4)


@pytest.mark.parametrize("kind", ["levels", "kriging"])
def test_the_gradient_is_how_the_means_follow_a_period(kind):
    rng = np.random.default_rng(2)
    on, weights = np.arange(7) >= rng.integers(1, 7, (9, 1)), rng.lognormal(size=(9, 7))
    precision = Precision.of_changes(of_changes(np.cov(walks(rng, 40, 7).T)))
    model = (UnitLevels if kind == "levels" else precision.given)(~on, weights)
    summaries, z = Summaries(on, ~on, on, weights), rng.normal(size=9)
    expected = [summaries.means(model.gaps(np.outer(z, period))) for period in np.eye(7)]
    assert_allclose(model.gradient(summaries, z), np.transpose(expected), atol=1e-7)


def test_the_structural_covariance_finds_noise_and_a_walk():
    rng = np.random.default_rng(3)
    found = structural_covariance(walks(rng, 1000, 10), rng.random((1000, 10)) > 0.2, np.zeros(10))
    assert_allclose(found[4], [0, 0, 0, -1, 2.25, -1, 0, 0, 0], atol=0.12)


def test_the_default_ignores_names_order_scale_levels_and_the_effect(ragged):
    options = {"covariates": ["x", "z"], "weights": "w"}
    first, levels = run(ragged, **options), np.random.default_rng(0).normal(0, 100, 30)
    moved = ragged.assign(
        y=1e-6 * (ragged["y"] + levels[ragged["unit"]] + 5 * ragged["on"]),
        unit=-ragged["unit"],
        x=1e6 * ragged["x"] + 7,
    )
    second = run(moved.sample(frac=1, random_state=0), **options)
    columns = ["estimate", "low", "high", "bound_low", "bound_high"]
    assert_allclose(1e6 * second.effects[columns] - 5, first.effects[columns], rtol=1e-5)
    assert first.effects["low"].iloc[0] < 2 < first.effects["high"].iloc[0] < 4


@pytest.mark.parametrize("method", METHODS)
def test_units_that_say_nothing_are_left_out_and_counted(method):
    data = long(walks(np.random.default_rng(0), 12, 10), [7, 7] + [NEVER] * 7 + [0, 0, NEVER])
    data.loc[data["unit"] == 11, "y"] = np.nan
    result = run(data, method)
    assert_same_effects(result, run(data[data["unit"] < 9], method))
    assert "2 units treated in every period with an outcome left out: 9 and 10" in words(result)
    assert "1 unit without any outcome left out: 11" in words(result)


@pytest.mark.parametrize("method", ["auto", "did", "sdid"])
def test_periods_in_which_all_are_treated_are_left_out_and_counted(method):
    data = long(walks(np.random.default_rng(0), 15, 10), np.repeat([4, 6, 8], 5))
    result = run(data, method)
    assert_same_effects(result, run(data[data["time"] < 8], method))
    assert "30 treated rows left out, in 8 and 9" in words(result)
    assert result.by_event_time["units"].loc[0:].tolist() == [10, 10, 5, 5]


def test_event_time_starts_again_with_each_spell():
    data = long(walks(np.random.default_rng(0), 8, 10), [NEVER] * 8)
    data["on"] = (data["unit"] == 0) & data["time"].isin([3, 4, 5, 8])
    data["y"] += 100 * data["on"] * np.where(data["time"].isin([3, 8]), 1, 2)
    # A gap does not end a spell.
    effects = run(data.drop(4)).by_event_time["effect"]
    assert (effects / 100).round().to_dict() == {-3: 0, -2: 0, -1: 0, 0: 1, 2: 2}


def test_a_kind_of_unit_that_is_always_treated_has_no_effect_on_show():
    data = long(walks(np.random.default_rng(0), 20, 8), [5] * 6 + [NEVER] * 14)
    result = run(data.assign(coast=data["unit"] < 2), "did", covariates=["coast"])
    assert estimate(result) == pytest.approx(estimate(run(data[data["unit"] >= 2], "did")))
    assert "6 treated rows left out" in words(result)
    with pytest.raises(
        dc.InputError, match="No untreated units are like the treated ones in 'ever'"
    ):
        run(data.assign(ever=data["unit"] < 6), covariates=["ever"])


def test_whole_weights_are_repeats_and_a_unit_is_its_own_cluster():
    data = long(walks(np.random.default_rng(0), 14, 8), [4, 5, 6] + [NEVER] * 11)
    twice = data[data["unit"].isin([0, 7])]
    weighted = run(data.assign(w=1 + data["unit"].isin([0, 7])), "did", weights="w")
    repeated = run(pd.concat([data, twice.assign(unit=twice["unit"] + 50)]), "did")
    assert_allclose(*(each.effects[["naive", "estimate"]] for each in (weighted, repeated)))
    assert_same_effects(run(data, cluster="unit"), run(data))
    none = run(data.assign(w=1.0 * (data["unit"] != 5)), weights="w")
    assert_same_effects(none, run(data[data["unit"] != 5]))
    assert "zero or missing: 8 rows" in words(none)


@pytest.mark.parametrize(
    ("message", "options"),
    [
        ("cluster column 'time' changes for 0 in 1", {"cluster": "time"}),
        ("at most 2 clusters untreated", {"cluster": "ever"}),
        ("'y' are negative", {"weights": "y"}),
        ("`drift` must be a number at least 0", {"drift": -1}),
        ("7 donors are too few for 5 covariate columns", {"covariates": ["C(kind)"]}),
    ],
)
def test_refused(message, options):
    data = long(walks(np.random.default_rng(0), 8, 8), [4, 5] + [NEVER] * 6)
    with pytest.raises(dc.InputError, match=message):
        run(data.assign(ever=data["unit"] < 2, kind=data["unit"] % 6), **options)


@pytest.mark.parametrize("spelling", ["%b-%y", "%m/%Y", "%Ym%m"])
def test_months_as_people_write_them(spelling):
    data = long(walks(np.random.default_rng(0), 10, 18), [14] + [NEVER] * 9)
    months = pd.date_range("2019-01-01", periods=18, freq="MS").strftime(spelling)
    assert_same_effects(run(data.assign(time=months[data["time"]]), "did"), run(data, "did"))


def test_the_default_follows_each_units_seasons():
    rng = np.random.default_rng(0)
    weeks = np.tile(rng.normal(0, 5, (6, 7)), 8) + rng.normal(0, 0.1, (6, 56))
    assert run(long(weeks, [50] + [NEVER] * 5)).by_event_time["effect"].loc[0:].abs().max() < 0.5


@pytest.mark.parametrize("method", ["auto", "did", "sdid"])
def test_memory_is_linear_in_the_units(method):
    data = long(walks(np.random.default_rng(0), 4000, 6), [4] * 2000 + [NEVER] * 2000)
    run(data[data["unit"] % 100 == 0], method)
    tracemalloc.start()
    run(data, method)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 2000 * 2000 / 3


def test_naturalisation_agrees_with_fect(reference):
    roles = {"unit": "bfs", "time": "year", "outcome": "nat_rate_ord", "treatment": "indirect"}
    result = dc.panel(reference("staggered/hh2019.csv"), **roles, method="did")
    assert estimate(result) == pytest.approx(1.5064, abs=5e-5)
    assert "283 units treated in every period" in words(result)
    assert estimate(dc.panel(reference("staggered/hh2019.csv"), **roles)) == pytest.approx(
        1.5, abs=0.2
    )


def test_teen_employment_agrees_with_callaway_and_santanna(reference):
    data = pd.read_csv(reference("staggered/mpdta.csv"))
    data = data.assign(
        on=data["treat"] * (data["year"] >= data["first.treat"]), state=data["countyreal"] // 1000
    )
    roles = {"unit": "countyreal", "time": "year", "outcome": "lemp", "treatment": "on"}
    for rows, options, expected, se in (
        (data, {}, -0.0400, 0.0120),
        (data, {"covariates": ["lpop"]}, -0.0418, 0.0115),
        (data[data["treat"] == 1], {}, -0.0418, 0.0205),
    ):
        result = dc.panel(rows, **roles, **options)
        assert estimate(result) == pytest.approx(expected, abs=0.003)
        assert half_width(result) / 1.96 == pytest.approx(se, rel=0.1)
        assert result.pre_trend["p"].iloc[0] > 0.1
    assert half_width(dc.panel(data, **roles, cluster="state")) / 1.96 > 0.016


@pytest.mark.parametrize("method", ["auto", "factor"])
def test_treatment_that_switches_on_and_off(reference, method):
    roles = {"unit": "id", "time": "time", "outcome": "Y", "treatment": "D"}
    options = {
        "covariates": ["X1", "X2"],
        "method": method,
        "rank": 2 if method == "factor" else "auto",
    }
    row = dc.panel(reference("staggered/simdata.csv"), **roles, **options).effects.iloc[0]
    assert 1.5 < row["low"] < 2.4759 < row["high"] < 4
