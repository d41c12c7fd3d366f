"""Codes for a missing value: those that are declared, and those that are not."""

import numpy as np
import pandas as pd
import pytest
from support import ENTRANCES, ROW_ANALYSES, assert_same_effects, survey, words

import deconfounder as dc
from deconfounder.cli import main
from deconfounder.data.missing import Missing

RNG = np.random.default_rng(0)
AGE, FLAG = RNG.integers(18, 91, 600), RNG.integers(2, size=600)
INCOME = RNG.lognormal(10, 1, 600).round() * (RNG.random(600) > 0.2)


def screen(*parts):
    Missing().require_declared(np.concatenate(parts).astype(float)[:, None], ["x"])


@pytest.mark.parametrize(
    ("values", "codes", "shown"),
    [
        (AGE, [999], "999"),
        (AGE, [99] * 20, "99"),
        (AGE, [-1] * 9, "-1"),
        (AGE, [-999, 999], "-999 and 999"),
        (AGE, [-9, -8, -2] * 3, "-9, -8 and -2"),
        (AGE, [777, 999], "777 and 999"),
        (FLAG, [9], "9"),
        (FLAG, [8], "8"),
        (FLAG + 1, [9] * 400, "9"),
        (FLAG + 1, [-1] * 9, "-1"),
        (FLAG + 1, [7, 9], "7 and 9"),
        (AGE % 7 + 1, [9] * 8, "9"),
        (INCOME, [-99] * 3, "-99"),
        (INCOME, [9999999], "9999999"),
        (RNG.normal(25, 4, 600), np.float32([99.9, 99.9]), "99.9"),
        (RNG.normal(0, 1, 600), [-9999], "-9999"),
    ],
)
def test_a_plain_code_is_refused(values, codes, shown):
    with pytest.raises(dc.InputError, match=f"'x' holds {shown} in {len(codes)} row.*`missing="):
        screen(values, codes)


@pytest.mark.parametrize(
    "values",
    [
        np.minimum(RNG.integers(18, 110, 600), 99),
        np.append(AGE, 99),
        np.append(INCOME, [9999, 99999]),
        RNG.choice([0, 1, 3, 9], 600),
        RNG.choice([1, 2, 4, 8], 600),
        RNG.choice([0, 1, 2, 3, 4, 5, 7], 600),
        RNG.choice([-2, -1, 1, 2], 600),
        np.array([49, 59, 99])[AGE % 3],
        np.array([5, 6, 9])[AGE % 3],
        FLAG * 2 - 1,
        FLAG * 99,
        AGE % 3 - 1,
        np.log2(RNG.poisson(2, 600) + 0.5),
        np.append(RNG.poisson(0.3, 600), [3, 4, 9]),
    ],
)
def test_honest_values_are_no_codes(values):
    dc.sensitivity(survey(len(values)).assign(x=values), treatment="t", outcome="x")


def test_thousands_of_counts_end_in_nines_by_chance():
    rng = np.random.default_rng(0)
    counts = rng.poisson(rng.lognormal(0, 2, 20_000) * rng.gamma(0.5, 2, (57, 20_000))).astype(
        float
    )
    assert (counts.max(axis=0) == 9).sum() > 100
    Missing().require_declared(counts, range(20_000))
    counts[3, 5] = -999
    with pytest.raises(dc.InputError, match="Column 5 holds -999"):
        Missing().require_declared(counts, range(20_000))


@pytest.mark.parametrize("name", ENTRANCES)
def test_every_entrance_refuses_a_code_until_it_is_declared(name):
    entrance, table = ENTRANCES[name], ENTRANCES[name].table()
    is_coded = table.index.isin(table.index[[18, 20]])
    coded = table.assign(a=table["a"].mask(is_coded, -999))
    with pytest.raises(dc.InputError, match=r"'a' holds -999 in 2 rows.*missing=\{'a': \[-999\]\}"):
        entrance.analyse(coded)
    clean = table[~is_coded] if name == "recommender" else table.assign(a=table["a"].mask(is_coded))
    for missing in ([-999], {"a": "-999"}):
        assert_same_effects(entrance.analyse(coded, missing=missing), entrance.analyse(clean))


@pytest.mark.parametrize("name", ROW_ANALYSES)
def test_codes_in_covariates_and_weights(name):
    data = survey().assign(w=2.0 + np.arange(200) % 3)
    for column, options in (("age", {"covariates": "I(age**2)"}), ("w", {"weights": "w"})):
        coded = data.assign(**{column: data[column].mask(data.index < 3, 9999)})
        with pytest.raises(dc.InputError, match=f"'{column}' holds 9999"):
            ROW_ANALYSES[name](coded, **options)
        result = ROW_ANALYSES[name](coded, **options, missing=9999)
        assert_same_effects(result, ROW_ANALYSES[name](data[3:], **options))
        assert "3 of 200 rows were left out" in words(result)


def test_words_are_codes_too_and_clusters_keep_their_numbers(tmp_path):
    data = survey().assign(age=lambda d: d["age"].round().astype(int))
    coded = data.astype({"age": object})
    coded.loc[0, "age"], coded.loc[1, "site"], coded.loc[2, "t"] = "refused", "?", 9
    coded.to_csv(tmp_path / "a.csv")
    options = {"covariates": ["age", "site"], "cluster": "ward"}
    expected = ROW_ANALYSES["sensitivity"](data[3:], **options)
    for source in (coded, tmp_path / "a.csv", coded.astype({"site": "category"})):
        found = ROW_ANALYSES["sensitivity"](source, **options, missing=["refused", "?", 9])
        assert_same_effects(found, expected)


def test_a_real_value_can_be_vouched_for(tmp_path, capsys):
    data = survey()
    data.loc[0, "age"], data.loc[1, "a"] = 999, -999
    data.to_csv(tmp_path / "a.csv")
    flags = ["--treatment", "t", "--outcome", "a", "--covariates", "age"]
    main(["sensitivity", str(tmp_path / "a.csv"), *flags, "--missing", "-999", "999", "age="])
    assert "1 of 200 rows were left out for lack of a (1)" in capsys.readouterr().out
    with pytest.raises(dc.InputError, match="no column 'Age'"):
        ROW_ANALYSES["sensitivity"](data, missing={"Age": [999]})
    data.loc[2, "b"] = 999
    vouched = {"model": "mixture", "rank": 2, "missing": {"*": []}}
    assert "200 rows" in words(ROW_ANALYSES["control_outcomes"](data, **vouched))


def test_factor_models_and_their_checks_refuse_codes():
    data, model = survey()[list("abcd")], dc.factors.PPCA(rank=1)
    coded = data.mask(data > 3.5, -99)
    for call in (model.fit, model.fit(data).infer, dc.choose_rank):
        with pytest.raises(dc.InputError, match="holds -99"):
            call(coded)
    pd.testing.assert_frame_equal(
        dc.check(model, coded.to_numpy(), missing=[-99]).scores,
        dc.check(model, data.mask(data > 3.5)).scores,
    )


@pytest.mark.parametrize("name", ["PPCA", "GaussianMixture", "PoissonFactorization"])
def test_arrays_and_single_new_rows_are_screened(name):
    model = getattr(dc.factors, name)(rank=2)
    data = survey(60)[list("abcd")].add(20).round()
    coded, fit = data.copy(), model.fit(data)
    coded.loc[0, "b"] = 999
    for rows in (coded[:1], coded[:1].to_numpy(), coded.to_numpy()):
        with pytest.raises(dc.InputError, match="'b' holds 999 in 1 row"):
            fit.infer(rows)
    fit.infer(data[:1].assign(b=500))
    with pytest.raises(dc.InputError, match=r"1 holds 999.*missing=\{1: \[999\]\}"):
        model.fit(coded.to_numpy())
    model.fit(coded.to_numpy(), missing={1: []}).infer(coded[:1].to_numpy())
    blank = coded.replace(999, np.nan)
    np.testing.assert_allclose(
        model.fit(coded, missing={"b": 999}).infer(coded[:1].to_numpy()).mean,
        model.fit(blank).infer(blank[:1]).mean,
    )


def test_checks_and_pipelines_keep_values_that_are_vouched_for():
    data = survey()[list("abcd")]
    data.loc[0, "b"] = 999
    dc.check(dc.factors.PPCA(rank=1), data, missing={"b": []})
    step = dc.SubstituteConfounder(dc.factors.PPCA(rank=1))
    with pytest.raises(dc.InputError, match="'b' holds 999"):
        step.fit(data)
    with pytest.raises(dc.InputError, match="'b' holds 999"):
        step.fit(data[1:]).transform(data[:1])
    assert step.set_params(missing={"b": []}).fit_transform(data).shape == (200, 1)


def test_new_ratings_are_read_as_the_log_was(tmp_path):
    log = dc.simulate.ratings(40, 30).data
    dc.recommender(log, rank=1, penalty=1.0, missing={"rating": [99]}).save(tmp_path / "model")
    model, new = (
        dc.load(tmp_path / "model"),
        log[:4].assign(user=10**6, item=log["item"].unique()[:4]),
    )
    assert "1 row with a missing rating" in words(model.fold_in(new.assign(rating=[3, 3, 2, 99])))
    for call in (model.fold_in, model.evaluate):
        with pytest.raises(dc.InputError, match="such as 80, far outside"):
            call(new.assign(rating=[3, 3, 2, 80]))


def test_real_tables_hold_no_codes(reference):
    for name in ("lalonde/men_cps", "nmes/nmes_data", "nhanes/nhanes", "darfur/darfur"):
        table = pd.read_csv(reference(f"{name}.csv")).select_dtypes("number")
        Missing().require_declared(table.to_numpy(float), list(table))
