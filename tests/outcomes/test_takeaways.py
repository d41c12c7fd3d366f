"""The ranked table, each row's factors, the corrected outcomes, and the charts of many outcomes."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from support import survey, words

import deconfounder as dc
from deconfounder import cli
from deconfounder.data import streaming


@pytest.fixture(scope="module")
def world():
    world = dc.simulate.many_outcomes(40, n_outcomes=600, binary=True, effects="sparse")
    data = world.data.set_axis([f"s{at}" for at in range(40)])
    # Strong enough for some to survive the bounds.
    data.iloc[:, -8:] += np.outer(data["treatment"], [9, -9] * 4)
    return replace(world, data=data)


@pytest.fixture(scope="module")
def result(world):
    return dc.many_outcomes(world.data, **world.roles)


def slopes(outcomes, *columns, weights=None):
    """Least squares, with the intercept last."""
    design = np.column_stack([*columns, np.ones(len(outcomes))]).astype(float)
    roots = np.ones((len(design), 1)) if weights is None else np.sqrt(np.array(weights))[:, None]
    return np.linalg.lstsq(design * roots, np.asarray(outcomes, float) * roots)[0]


def assert_close_to_estimates(found, effects, most=0.05):
    assert np.abs((effects["naive"] - effects["estimate"]) / effects["se"]).mean() > 5 * most
    assert np.abs((found - effects["estimate"]) / effects["se"]).mean() < most


def test_least_squares_given_the_substitute_has_our_estimates(world, result):
    substitute, data = result.substitute, world.data
    assert substitute.index.equals(data.index) and list(substitute) == ["factor_1", "factor_2"]
    found = slopes(data[world.roles["outcomes"]], data["treatment"], substitute)[0]
    assert_close_to_estimates(found, result.effects)
    # They are the confounders, with the part that goes with the treatment.
    hidden = world.confounders.to_numpy()
    fitted = np.column_stack([substitute, np.ones(40)]) @ slopes(hidden, substitute)
    assert np.all((hidden - fitted).var(axis=0) < 0.05 * hidden.var(axis=0))
    loadings = slopes(data[world.roles["outcomes"]], substitute, data["treatment"])[:2]
    assert np.all(np.diag(np.corrcoef(loadings, result.loadings.T[:2])[:2, 2:]) > 0.8)


def test_corrected_outcomes_lose_the_factors_and_keep_the_effects(world, result):
    corrected, outcomes = result.corrected(), world.data[world.roles["outcomes"]]
    assert corrected.index.equals(outcomes.index) and list(corrected) == list(outcomes)
    assert_allclose(slopes(corrected, world.data["treatment"])[0], result.effects["estimate"])
    substitute = result.substitute.to_numpy()
    removed = substitute @ slopes(outcomes, substitute, world.data["treatment"])[:2]
    assert np.std((outcomes - removed - corrected).to_numpy()) < 0.03 * removed.std()


def test_both_follow_the_assumptions(world, result):
    trial, treatment = result.assuming(r2=0), world.data["treatment"]
    assert_allclose(slopes(trial.substitute, treatment)[0], 0, atol=1e-9)
    assert_allclose(slopes(trial.corrected(), treatment)[0], result.effects["naive"])


@pytest.mark.parametrize("standardize", [False, True])
def test_few_outcomes_with_covariates_and_weights(standardize):
    data = survey(600).assign(weight=lambda d: 1 + d["ward"] / 25, whole=lambda d: d["b"] + d["c"])
    names = [*"abcd", "whole"]
    result = dc.many_outcomes(
        data.assign(flat=1.0),
        treatment="t",
        outcomes=["flat", *names],
        covariates=["age"],
        weights="weight",
        null_outcomes=["d"],
        rank=1,
        standardize=standardize,
    )
    outcomes, effects = data[names] / (data[names].std() if standardize else 1), result.effects[1:]
    design, options = (data["t"], data["age"]), {"weights": data["weight"]}
    found = slopes(outcomes, *design, result.substitute, **options)[0]
    assert_close_to_estimates(pd.Series(found, names)[:3], effects[:3], 0.5)
    found = slopes(result.corrected(), *design, **options)
    assert_allclose(found[:2], [effects["estimate"], np.zeros(5)], atol=1e-9)


def test_gaps_stay_gaps(world, result):
    data, names = world.data.copy(), world.roles["outcomes"]
    data.iloc[:3, 1:300], data.iloc[30:, 500:520] = np.nan, np.nan
    gapped = dc.many_outcomes(data, **world.roles, rank=2)
    assert np.array_equal(gapped.corrected().isna(), data[names].isna())
    whole = result.substitute.to_numpy()
    fitted = np.column_stack([gapped.substitute, np.ones(40)]) @ slopes(whole, gapped.substitute)
    assert np.abs(fitted - whole).max() < 0.3 and "samples" in gapped.plots


def test_with_several_groups(world):
    arms = np.where(world.data["treatment"], np.tile(["low", "high"], 20), "none")
    result = dc.many_outcomes(
        world.data.assign(treatment=arms), **world.roles, reference="none", contrasts="high-low"
    )
    design = arms == "high", arms == "low"
    given = slopes(world.data[world.roles["outcomes"]], *design, result.substitute)
    for at, name in enumerate(["high vs none", "low vs none"]):
        assert_close_to_estimates(given[at], effects := result.effects.loc[name])
        assert_allclose(slopes(result.corrected(), *design)[at], effects["estimate"])
    assert result.plots[0] == "volcano: high vs none" and result.plots.count("samples") == 1
    assert result.ranked.loc["high-low", "p"].is_monotonic_increasing


def test_a_read_only_single_precision_matrix_is_left_as_it_is(result):
    outcomes = result.rows.outcomes.astype(np.float32)
    outcomes.setflags(write=False)
    single = replace(result, rows=replace(result.rows, outcomes=outcomes))
    assert single.assuming().rows.outcomes is outcomes
    assert set(single.corrected().dtypes) == {np.dtype(np.float32)}
    assert_allclose(single.corrected(), result.corrected(), atol=1e-4)


def test_rows_are_saved_only_if_the_outcomes_outnumber_them(result, tmp_path):
    result.save(tmp_path / "wide")
    loaded = dc.load(tmp_path / "wide")
    pd.testing.assert_frame_equal(loaded.substitute, result.substitute)
    pd.testing.assert_frame_equal(loaded.corrected(), result.corrected())
    data = dc.simulate.many_outcomes(90, n_outcomes=70).data.rename(index="patient {}".format)
    tall = dc.many_outcomes(data, treatment="treatment", outcomes="outcome_*")
    tall.save(tmp_path / "tall")
    content = (tmp_path / "tall").read_bytes()
    assert b"patient" not in content and data.iloc[0, 1].tobytes() not in content
    assert len(tall.substitute) == 90
    with pytest.raises(dc.InputError, match="saved only if the outcomes outnumber them"):
        dc.load(tmp_path / "tall").corrected()


def test_a_table_read_in_parts_has_no_rows(tmp_path, monkeypatch):
    survey().to_parquet(tmp_path / "data.parquet")
    monkeypatch.setattr(streaming, "MOST_HELD", 10)
    result = dc.many_outcomes(tmp_path / "data.parquet", treatment="t", outcomes=[*"abc"], rank=0)
    with pytest.raises(AttributeError, match="read in parts"):
        _ = result.substitute


def test_with_no_factors_there_is_nothing_to_take_out():
    result = dc.many_outcomes(data := survey(), treatment="t", outcomes=[*"abcd"], rank=0)
    assert result.substitute.shape == (200, 0)
    assert_allclose(result.corrected(), data[[*"abcd"]], atol=1e-9)


def test_the_command_writes_both(result, tmp_path, capsys):
    result.save(saved := tmp_path / "result")
    for name, expected in ("substitute", result.substitute), ("corrected", result.corrected().T):
        cli.main(["show", str(saved), "--table", name, "--out", str(tmp_path / "table.csv")])
        written = pd.read_csv(tmp_path / "table.csv", index_col=0)
        pd.testing.assert_frame_equal(written, expected, check_names=False)
    assert max(map(len, capsys.readouterr().out.splitlines())) <= 100


def test_the_ranked_table_and_the_verdict_agree_with_the_effects(result):
    result = result.assuming(null_outcomes=["outcome_1"])
    ranked, effects = result.ranked, result.effects.drop("outcome_1")
    assert ranked["p"].is_monotonic_increasing
    pd.testing.assert_frame_equal(
        ranked.loc[effects.index].iloc[:, :-1], effects[ranked.columns[:-1]]
    )
    assert ranked["survives_bounds"].equals(ranked["bound_low"] * ranked["bound_high"] > 0)
    found = ranked[ranked["q"] <= 0.05]
    up, down, safe = (
        (found["estimate"] > 0).sum(),
        (found["estimate"] < 0).sum(),
        found["survives_bounds"].sum(),
    )
    assert up and down and 1 < safe < len(found)
    counts = f"{len(found)} of 599 outcomes, {up} up and {down} down, led by {found.index[0]} ("
    assert counts in words(result) and f"Of those, {safe} survive the bounds" in words(result)


def test_the_charts_of_many_outcomes(result):
    assert result.plots[:3] == ["volcano", "p_values", "samples"]
    assert result.ranked.index[0] in [text.get_text() for text in result.plot().axes[0].texts]
    counts = result.plot_data("p_values")
    assert (
        counts["adjusted"].iloc[0] == (result.effects["p"] < 0.05).sum() < counts["naive"].iloc[0]
    )
    assert len(result.plot("p_values").axes) == len(result.plot("samples").axes) == 2
