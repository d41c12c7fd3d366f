"""What users bring, against every table analysis."""

from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from support import ANALYSES, assert_same_effects, survey, words

import deconfounder as dc

COVARIATES = ["age", "site"]


@pytest.fixture(params=ANALYSES)
def analyse(request):
    return ANALYSES[request.param]


@cache
def clean(analyse):
    return analyse(survey(), covariates=COVARIATES)


SAME = {
    "object text": lambda d: d.astype({"site": object}),
    "unused level": lambda d: d.assign(
        site=pd.Categorical(d["site"], ["west", "south", "north", "east"])
    ),
    "nullable": lambda d: d.astype({"a": "Float64", "t": "Int64", "site": "string"}),
    "arrow backed": lambda d: d.convert_dtypes(dtype_backend="pyarrow"),
    "polars": pl.from_pandas,
    "arrow": pa.Table.from_pandas,
    "shuffled": lambda d: d.sample(frac=1, random_state=0),
    "repeated multi-index": lambda d: d.set_index([d.index % 7, d.index % 2]),
    "boolean treatment": lambda d: d.assign(t=d["t"].astype("boolean")),
    "junk elsewhere": lambda d: d.assign(ward=np.nan, note="?"),
}


@pytest.mark.parametrize("change", SAME)
def test_same_as_clean(analyse, change):
    assert_same_effects(analyse(SAME[change](survey()), covariates=COVARIATES), clean(analyse))


@pytest.mark.parametrize(
    "names",
    [["blood pressure", "dose.mg", "âge", "体重", "a:b", "x*", "a+b", "(s)", "w"], range(9)],
)
def test_names_are_kept(analyse, names):
    rename = dict(zip(survey().columns, names, strict=True))
    result = analyse(
        survey().rename(columns=rename), rename.get, covariates=[rename[c] for c in COVARIATES]
    )
    assert_same_effects(result, clean(analyse))
    assert list(result.effects.index) == [rename[name] for name in clean(analyse).effects.index]


def test_redundant_covariates_are_dropped_and_named(analyse):
    data = pd.get_dummies(survey(), columns=["site"]).assign(twin=lambda d: 2 * d["age"], flat=3.0)
    result = analyse(data, covariates=["age", "site_*", "twin", "flat"])
    assert_allclose(result.effects.iloc[:, :5], clean(analyse).effects.iloc[:, :5], atol=1e-7)
    assert "covariates: site_south, twin and flat" in words(result)


def test_a_formula_equals_columns_made_by_hand(analyse):
    data = survey().assign(
        square=lambda d: d["age"] ** 2, label=lambda d: d["ward"].astype(str) + "w"
    )
    assert_same_effects(
        analyse(data, covariates="age + I(age**2) + C(ward)"),
        analyse(data, covariates=["age", "square", "label"]),
    )


@pytest.mark.parametrize("convert", [lambda d: d, lambda d: d.convert_dtypes(), pl.from_pandas])
def test_incomplete_rows_are_left_out_and_counted(analyse, convert):
    data = survey()
    data.loc[:2, "age"] = np.nan
    data.loc[2:3, "site"] = None
    result = analyse(convert(data), covariates="np.log(age) + site")
    assert_same_effects(result, analyse(survey()[4:], covariates="np.log(age) + site"))
    assert "4 of 200 rows were left out for lack of site (2) and age (3)" in words(result)


def test_an_outcome_with_gaps_costs_the_others_no_rows():
    data = survey()
    data.loc[:2, "b"] = np.nan
    result = ANALYSES["many_outcomes"](data, covariates=COVARIATES)
    assert result.standard_errors["rows"].tolist() == [200, 197, 200, 200]
    for name in "ab":
        alone = dc.sensitivity(data, treatment="t", outcome=name, covariates=COVARIATES)
        assert_allclose(result.effects.loc[name].iloc[:2], alone.effects.loc[name].iloc[:2])


def test_weights_are_matched_by_label(analyse):
    data = survey()
    weights = data["age"].rename("w")
    assert_same_effects(analyse(data, weights=weights[::-1]), analyse(data, weights="age"))
    with pytest.raises(dc.InputError, match="no value for the row labels 0"):
        analyse(data, weights=weights[1:])


def test_whole_weights_give_the_estimate_of_repeated_rows(analyse):
    data = survey().assign(w=lambda d: d["ward"] % 3)
    repeated = analyse(data.loc[data.index.repeat(data["w"])])
    assert_allclose(analyse(data, weights="w").effects["naive"], repeated.effects["naive"])


def test_cluster_labels(analyse):
    data = survey().assign(label=lambda d: "ward " + d["ward"].astype(str))
    result = analyse(data, cluster="label")
    assert_same_effects(result, analyse(data, cluster="ward"))
    assert "25 clusters" in words(result)
    data.loc[0, "label"] = None
    with pytest.raises(dc.InputError, match="'label' has no label in 1 row"):
        analyse(data, cluster="label")


@pytest.mark.parametrize("name", ["sensitivity", "many_outcomes"])
def test_treatments_that_are_not_numbers(name):
    analyse, data = ANALYSES[name], survey()
    text = data.assign(t=np.where(data["t"], "drug", "placebo"))[::-1]
    result = analyse(text, covariates=COVARIATES, treated="drug")
    assert_same_effects(result, clean(analyse))
    assert "t (drug against placebo)" in words(result)
    with pytest.raises(dc.InputError, match=r"'drug' and 'placebo'.*`treated`"):
        analyse(text)
    with pytest.raises(dc.InputError, match=r"'t' has 4 levels \(1, 2, 3 and 4\)"):
        analyse(data.assign(t=pd.Categorical(data["ward"] % 4 + 1)))
    with pytest.raises(dc.InputError, match="'t' is determined by 'age'"):
        analyse(data.assign(age=2 * data["t"] + 1), covariates=COVARIATES)


def with_cell(column, value):
    return lambda d: d.assign(**{column: d[column].astype(object).mask(d.index == 4, value)})


REFUSED = {
    "'a' is infinite": with_cell("a", np.inf),
    "'a' has no values": lambda d: d.assign(a=np.nan),
    r"'a' should hold numbers, but data row 5 is '<0\.5'": with_cell("a", "<0.5"),
    "'age' should hold numbers, but data row 5 is 'old'": with_cell("age", "old"),
    "'age' should hold numbers, but data row 1 is '.*%'": lambda d: d.assign(
        age=d["age"].astype(str) + "%"
    ),
    "'a' does not vary": lambda d: d.assign(a=1.0),
    "2 columns are named 'a'": lambda d: pd.concat([d, d["a"]], axis=1),
    "no column 'site'. The closest names are 'Sites'": lambda d: d.rename(
        columns={"site": "Sites"}
    ),
    "5 rows are too few": lambda d: d[:5].assign(t=[0, 1, 0, 1, 1], site=list("xyzxy")),
    "200 rows are too few.*200 covariate columns": lambda d: d.assign(
        site=[f"s{i}" for i in d.index]
    ),
    "no rows": lambda d: d[:0],
    "not a list": lambda d: d.to_numpy().tolist(),
}


@pytest.mark.parametrize("message", REFUSED)
def test_refused(analyse, message):
    with pytest.raises(dc.InputError, match=message):
        analyse(REFUSED[message](survey()), covariates=COVARIATES)


def test_one_column_cannot_have_two_roles(analyse):
    with pytest.raises(dc.InputError, match="'a' is given both as"):
        analyse(survey(), covariates=["a"])


def test_identical_causes_are_both_named():
    with pytest.raises(dc.InputError, match="'d' is determined by 'b'"):
        ANALYSES["many_causes"](survey().assign(d=lambda d: d["b"]))


@pytest.mark.parametrize("name", ["many_causes", "many_outcomes"])
def test_a_rank_that_is_too_high_is_not_capped(name):
    with pytest.raises(dc.InputError, match=r"is 12.*at most 1"):
        ANALYSES[name](survey(), rank=12)


def test_fifty_outcomes_of_twenty_rows():
    simulation = dc.simulate.many_outcomes(20, n_outcomes=50)
    assert np.isfinite(dc.many_outcomes(simulation.data, **simulation.roles).effects).all(axis=None)


def test_the_frame_and_the_global_random_state_are_untouched(analyse):
    data, state = survey(), np.random.get_state()[1].copy()  # noqa: NPY002
    analyse(data, covariates=COVARIATES, weights="ward")
    pd.testing.assert_frame_equal(data, survey())
    assert (np.random.get_state()[1] == state).all()  # noqa: NPY002


def test_formula_transforms_and_powers():
    analyse, data = ANALYSES["sensitivity"], survey()
    cubic = analyse(data, covariates="age + I(age**2) + I(age**3)", r2=0.1)
    for formula in ("poly(age, 3)", "bs(age, df=3)"):
        assert_same_effects(analyse(data, covariates=formula, r2=0.1), cubic)
    with pytest.raises(dc.InputError, match=r"Write I\(age\*\*2\)"):
        analyse(data, covariates="age + age^2")
