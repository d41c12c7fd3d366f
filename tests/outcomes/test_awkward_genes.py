"""Far more outcomes than rows, with degenerate genes and samples, and in the smallest designs."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import deconfounder as dc


def world(groups="AAAAABBBBB", seed=0, size=1000):
    """One factor, and effects of B on the last tenth."""
    rng, sheet = np.random.default_rng(seed), pd.DataFrame({"group": list(groups)})
    values = rng.normal(size=(len(sheet), size)) * np.sqrt(6 / rng.chisquare(6, size))
    values += np.outer(rng.normal(size=len(sheet)), rng.normal(size=size))
    values[sheet["group"] == "B", -size // 10 :] += rng.normal(0, 4, size // 10)
    return sheet, values


def analyse(sheet, values, **options):
    return dc.many_outcomes(sheet, matrix=values, treatment="group", reference="A", **options)


def words(result):
    return " ".join(result.summary().split())


@pytest.mark.parametrize("groups", ["AAAAABBBBB", "AAABBBCCCC"])
def test_genes_with_no_regression_do_not_stop_the_rest(groups, tmp_path):
    sheet, values = world(groups)
    is_last = sheet["group"] == groups[-1]
    values[is_last, 0], values[1:-1, 1], values[:, 2], values[:, 3] = np.nan, np.nan, is_last, 1
    analyse(sheet, values, null_outcomes=[0, 4, 5]).save(tmp_path / "saved.zip")
    result = dc.load(tmp_path / "saved.zip").assuming(null_outcomes=[])
    assert "or no residual (3): 0, 1 and 2" in words(result)
    effects = result.effects.iloc[:1000]
    assert [reason[:3] for reason in effects["reason"].iloc[:5]] == ["too"] * 3 + ["con", ""]
    assert_allclose(effects["p"].iloc[4:], analyse(sheet, values[:, 4:]).effects["p"].iloc[:996])
    assert result.corrected().shape == (10, 996)


def test_copies_of_samples_add_nothing():
    sheet, values = world()
    twice = analyse(pd.concat([sheet, sheet], ignore_index=True), np.vstack([values, values]))
    assert "10 degrees of freedom fewer" in words(twice)
    assert_allclose(twice.effects["se"], analyse(sheet, values).effects["se"], rtol=0.05)
    with pytest.raises(dc.InputError, match="copies or combinations"):
        analyse(sheet, values[[0, 0, 0, 1, 1, 5, 5, 5, 5, 5]])


def test_batches_that_were_taken_out_cost_their_degrees_of_freedom():
    sheet, values = world()
    pairs = np.arange(10) % 5
    centred = values - (values[:5] + values[5:])[pairs] / 2 + values.mean(axis=0)
    paired = analyse(sheet.assign(pair=pairs), values, covariates=["C(pair)"])
    assert_allclose(analyse(sheet, centred).effects["se"], paired.effects["se"], rtol=0.05)


def test_three_groups_of_two_hold_the_false_discovery_rate():
    found = np.array([analyse(*world("AABBCC", seed)).joint["q"] <= 0.05 for seed in range(5)])
    assert found[:, :900].sum() < 0.15 * found.sum()


def test_standardizing_changes_only_the_units():
    sheet, values = world("AAABBB")
    plain, scaled = (analyse(sheet, values, standardize=each).effects for each in (False, True))
    assert_allclose(scaled["p"], plain["p"], rtol=1e-4)
    assert_allclose(scaled["estimate"] * values.std(axis=0, ddof=1), plain["estimate"], atol=1e-5)


def test_scattered_gaps_do_not_pass_for_heavy_tails():
    sheet, values = world()
    gappy = np.where(np.random.default_rng(0).random(values.shape) < 0.1, np.nan, values)
    fits = [analyse(sheet, each, errors="classical").fit for each in (values, gappy)]
    whole, with_gaps = (np.median(fit.models[fit.rank].df) for fit in fits)
    assert with_gaps > 0.75 * whole


def test_a_contrast_of_one_gene_is_its_effect():
    result = analyse(*world("AAABBB"), null_outcomes=[1])
    contrasts, ends = result.contrast({"one": {0: 1}, "null": {1: 1}}), ["low", "high"]
    assert_allclose(contrasts.loc["one", ends], result.effects.loc[0, ends], atol=0.02)
    assert contrasts.notna().all(axis=None)


def test_assuming_takes_a_published_list_of_nulls(tmp_path):
    (path := tmp_path / "nulls.txt").write_text("\n".join([*map(str, range(50)), "absent"]))
    later = analyse(*world()).assuming(null_outcomes=path)
    assert "the data lack 1: absent" in words(later)
    assert_allclose(later.effects["p"], analyse(*world(), null_outcomes=path).effects["p"])


def test_with_no_confounding_nothing_is_said_to_survive_it():
    assert "survive" not in words(analyse(*world(), r2=0))
