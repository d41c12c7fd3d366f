"""What users bring, against every analysis that takes a table."""

import os
import re
import subprocess
import sys
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from support import ENTRANCES, ROW_ANALYSES, assert_same_effects, survey, words

import deconfounder as dc

COVARIATES = ["age", "site"]


@pytest.fixture(params=ROW_ANALYSES)
def analyse(request):
    return ROW_ANALYSES[request.param]


@pytest.fixture(params=ENTRANCES)
def entrance(request):
    return ENTRANCES[request.param]


@pytest.fixture(params=[name for name in ENTRANCES if ENTRANCES[name].adjusts])
def adjusting(request):
    return ENTRANCES[request.param]


@cache
def clean(entrance):
    return entrance.run(entrance.table())


# A gap is NaN, pd.NA, a polars null or a polars NaN.
GAPS = [
    lambda d: d,
    lambda d: d.convert_dtypes(),
    pl.from_pandas,
    lambda d: pl.from_pandas(d).with_columns(pl.col(pl.Float64).fill_null(np.nan)),
]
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
    "gapped and stacked": lambda d: pd.concat([d[:9], d[9:].set_axis(3 * d.index[:-9])]),
    "boolean treatment": lambda d: d.assign(t=d["t"].astype("boolean")),
    "junk elsewhere": lambda d: d.assign(blank=np.nan, note="?"),
}


@pytest.mark.parametrize("change", SAME)
def test_same_as_clean(entrance, change):
    assert_same_effects(entrance.run(SAME[change](entrance.table())), clean(entrance))


@pytest.mark.parametrize(
    "names",
    [["blood pressure", "dose.mg", "âge", "体重", "a:b", "x*", "a+b", "(s)", "w"], range(9)],
)
def test_names_are_kept(entrance, names):
    rename = dict(zip(survey().columns, names, strict=True))
    result = entrance.run(entrance.table().rename(columns=rename), rename.get)
    assert_same_effects(result, clean(entrance))
    assert list(result.effects.index) == [rename.get(n, n) for n in clean(entrance).effects.index]


def test_redundant_covariates_are_dropped_and_named(adjusting):
    data = pd.get_dummies(adjusting.table(), columns=["site"])
    data = data.assign(twin=2 * data["age"], flat=3.0)
    result = adjusting.analyse(data, covariates=["age", "site_*", "twin", "flat"])
    first, second = (
        each.effects.select_dtypes(float).filter(regex="^(?!bound|single)")
        for each in (result, clean(adjusting))
    )
    assert_allclose(first, second, rtol=1e-5, atol=1e-7)
    assert re.search(r"Dropped[^.]*: '?site_south'?, '?twin'? and '?flat", words(result))


def test_a_formula_equals_columns_made_by_hand(adjusting):
    analyse, data = adjusting.analyse, adjusting.table()
    data = data.assign(square=data["age"] ** 2, label=(data.index % 5).astype(str) + "w")
    # The square is of a copy, since terms of one column would count as one benchmark.
    data = data.assign(group=data.index % 5, years=data["age"])
    assert_same_effects(
        analyse(data, covariates="age + I(years**2) + C(group)"),
        analyse(data, covariates=["age", "square", "label"]),
    )


@pytest.mark.parametrize("convert", GAPS)
def test_incomplete_rows_are_left_out_and_counted(analyse, convert):
    data = survey()
    data.loc[:2, "age"] = np.nan
    data.loc[2:3, "site"] = None
    result = analyse(convert(data), covariates="np.log(age) + site")
    assert_same_effects(result, analyse(survey()[4:], covariates="np.log(age) + site"))
    assert "4 of 200 rows were left out for lack of site (2) and age (3)" in words(result)


def test_a_row_without_its_treatment_or_a_cause_is_left_out(analyse):
    name = "a" if analyse is ROW_ANALYSES["many_causes"] else "t"
    result = analyse(survey().assign(**{name: lambda d: d[name][3:]}))
    assert_same_effects(result, analyse(survey()[3:]))
    assert f"3 of 200 rows were left out for lack of {name} (3)" in words(result)


@pytest.mark.parametrize("convert", GAPS)
def test_gaps_in_the_other_tables(convert):
    def run(name, column):
        table = ENTRANCES[name].table()
        return ENTRANCES[name].run(convert(table.assign(**{column: table[column][3:]})))

    for name, column, note in (
        ("gwas", "age", "Left out for a missing 'age': 3."),
        ("gwas", "a", "197 people"),
        ("panel", "age", "Left out for a missing 'age': 3 rows."),
        ("calibrate", "a", "3 of 24 rows were left out"),
    ):
        result = run(name, column)
        assert_same_effects(result, ENTRANCES[name].run(ENTRANCES[name].table()[3:]))
        assert note in words(result)
    # A log cannot lose a row without changing what is estimated.
    with pytest.raises(dc.InputError, match="'a' is missing in 3 of"):
        run("recommender", "a")


@pytest.mark.parametrize(
    ("name", "table"), [("many_causes", "substitute"), ("control_outcomes", "weights")]
)
def test_output_for_each_row_keeps_the_rows_labels(name, table):
    data = survey().sample(frac=1, random_state=0)
    expected = ROW_ANALYSES[name](survey()).table(table)
    found = ROW_ANALYSES[name](data.set_axis("row " + data.index.astype(str))).table(table)
    order = data.index[data.index.isin(expected.index)]
    assert list(found.index) == [f"row {at}" for at in order]
    assert_allclose(found, expected.loc[order], atol=1e-6)


def test_two_outcomes_in_either_order():
    first, second = (
        dc.many_outcomes(survey(), treatment="t", outcomes=list(names)).effects
        for names in ("ab", "ba")
    )
    assert list(second.index) == ["b", "a"]
    pd.testing.assert_frame_equal(first, second[::-1])


def test_an_outcome_with_gaps_costs_the_others_no_rows():
    data = survey()
    data.loc[:2, "b"] = np.nan
    result = ROW_ANALYSES["many_outcomes"](data, covariates=COVARIATES)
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


@pytest.mark.parametrize(
    "name", ["sensitivity", "many_outcomes", "control_outcomes", "proximal", "panel"]
)
def test_treatments_that_are_not_numbers(name):
    analyse, data = ENTRANCES[name].analyse, ENTRANCES[name].table()
    text = data.assign(t=np.where(data["t"], "drug", "placebo"))[::-1]
    result = analyse(text, covariates=COVARIATES, treated="drug")
    assert_same_effects(result, clean(ENTRANCES[name]))
    assert "t (drug against placebo)" in words(result)
    with pytest.raises(dc.InputError, match=r"'drug' and 'placebo'.*`treated`"):
        analyse(text)
    with pytest.raises(dc.InputError, match=r"'t' has 4 levels \(1, 2, 3 and 4\)"):
        analyse(data.assign(t=pd.Categorical(data["ward"] % 4 + 1)))
    with pytest.raises(dc.InputError, match=r"'t' (does not vary|is never 1)"):
        analyse(data.assign(t=0))
    with pytest.raises(dc.InputError, match=r"'t' is determined by 'age'|'age'.*as 't' does"):
        analyse(data.assign(age=2 * data["t"] + 1), covariates=COVARIATES)


def with_cell(column, value):
    return lambda d: d.assign(**{column: d[column].astype(object).mask(d.index == 4, value)})


REFUSED = {
    "'a' is infinite": with_cell("a", np.inf),
    "'a' (has no values|is missing in)|found in 'a'": lambda d: d.assign(a=np.nan),
    r"'a' should hold numbers, but data row 5 is '<0\.5'": with_cell("a", "<0.5"),
    "2 columns are named 'a'": lambda d: pd.concat([d, d["a"]], axis=1),
    "no column 'a'. The closest names are 'A'": lambda d: d.rename(columns={"a": "A"}),
    "no rows": lambda d: d[:0],
}
REFUSED_WITH_COVARIATES = {
    "'age' is infinite": with_cell("age", np.inf),
    "'age' should hold numbers, but data row 5 is 'old'": with_cell("age", "old"),
    "'age' should hold numbers, but data row 1 is '.*%'": lambda d: d.assign(
        age=d["age"].astype(str) + "%"
    ),
    "'a' does not vary": lambda d: d.assign(a=1.5),
    "no column 'site'. The closest names are 'Sites'": lambda d: d.rename(
        columns={"site": "Sites"}
    ),
}
REFUSED_BY_ROW_ANALYSES = {
    "5 rows are too few": lambda d: d[:5].assign(t=[0, 1, 0, 1, 1], site=list("xyzxy")),
    "200 rows are too few.*200 covariate columns": lambda d: d.assign(
        site=[f"s{i}" for i in d.index]
    ),
    "not a list": lambda d: d.to_numpy().tolist(),
}

# One of several outcomes that is constant or empty is set aside.
SOLE_OUTCOME = ENTRANCES["many_outcomes"]._replace(
    analyse=lambda data, _, **options: dc.many_outcomes(
        data, treatment="t", outcomes="a", **options
    )
)


@pytest.mark.parametrize("message", REFUSED)
def test_refused(entrance, message):
    data = REFUSED[message](entrance.table())
    if entrance is ENTRANCES["many_outcomes"] and "no values" in message:
        entrance = SOLE_OUTCOME
    with pytest.raises(dc.InputError, match=message):
        entrance.run(data)


@pytest.mark.parametrize("message", REFUSED_WITH_COVARIATES)
def test_refused_with_covariates(adjusting, message):
    if adjusting is ENTRANCES["many_outcomes"] and "does not vary" in message:
        adjusting = SOLE_OUTCOME
    with pytest.raises(dc.InputError, match=message):
        adjusting.run(REFUSED_WITH_COVARIATES[message](adjusting.table()))


@pytest.mark.parametrize("message", REFUSED_BY_ROW_ANALYSES)
def test_refused_by_row_analyses(analyse, message):
    with pytest.raises(dc.InputError, match=message):
        analyse(REFUSED_BY_ROW_ANALYSES[message](survey()), covariates=COVARIATES)


def test_one_column_cannot_have_two_roles(adjusting):
    with pytest.raises(dc.InputError, match="'a' is given both as"):
        adjusting.analyse(adjusting.table(), covariates=["a"])


def test_fifty_covariates_of_twenty_rows(adjusting):
    noise = pd.DataFrame(np.random.default_rng(0).normal(size=(20, 50))).add_prefix("x")
    data = adjusting.table()
    data = pd.concat([data[data.index % 8 >= 4][:20].reset_index(drop=True), noise], axis=1)
    with pytest.raises(dc.InputError, match=r"20 (rows|genotyped people).* 50 covariate"):
        adjusting.analyse(data, covariates=["x*"])


def test_fifty_causes_of_twenty_rows_say_that_they_are_regularised():
    simulation = dc.simulate.many_causes(20, n_causes=50)
    result = dc.many_causes(simulation.data, **simulation.roles)
    assert "Least squares cannot separate 50 causes in 20 rows" in words(result)
    assert result.effects["naive_se"].between(0.1, 2).all()


def test_identical_causes_are_both_named():
    with pytest.raises(dc.InputError, match="'d' is determined by 'b'"):
        ROW_ANALYSES["many_causes"](survey().assign(d=lambda d: d["b"]))


@pytest.mark.parametrize("name", ["many_causes", "many_outcomes", "control_outcomes", "proximal"])
def test_a_rank_that_is_too_high_is_not_capped(name):
    with pytest.raises(dc.InputError, match=r"is 12.*at most 1"):
        ROW_ANALYSES[name](survey(), rank=12)


def test_factors_must_leave_degrees_of_freedom():
    simulation = dc.simulate.many_outcomes(12, n_outcomes=50)
    with pytest.raises(dc.InputError, match=r"is 12, but 50 outcomes and 12 rows allow at most 8"):
        dc.many_outcomes(simulation.data, **simulation.roles, rank=12)


def test_fifty_outcomes_of_twenty_rows():
    simulation = dc.simulate.many_outcomes(20, n_outcomes=50)
    assert np.isfinite(dc.many_outcomes(simulation.data, **simulation.roles).effects).all(axis=None)


def test_the_frame_and_the_global_random_state_are_untouched(entrance):
    data, state = entrance.table(), np.random.get_state()[1].copy()  # noqa: NPY002
    entrance.run(data)
    if entrance.analyse in ROW_ANALYSES.values():
        entrance.analyse(data, covariates=COVARIATES, weights="ward")
    pd.testing.assert_frame_equal(data, entrance.table())
    assert (np.random.get_state()[1] == state).all()  # noqa: NPY002


def test_another_process_gives_identical_numbers():
    script = (
        "from support import ENTRANCES\n"
        "for each in ENTRANCES.values(): print(each.run(each.table()).effects.to_csv())"
    )
    printed = subprocess.check_output(
        [sys.executable, "-c", script],
        cwd=Path(__file__).parents[1],
        env=os.environ | {"PYTHONHASHSEED": "random"},
        text=True,
    )
    expected = "".join(clean(each).effects.to_csv() for each in ENTRANCES.values())
    assert printed.split() == expected.split()


@pytest.mark.parametrize("name", ["sensitivity", "many_outcomes", "many_causes"])
def test_a_percentage_is_no_share(name):
    with pytest.raises(dc.InputError, match=r"`r2` must be a number at least 0 and .* 1, not 10"):
        ROW_ANALYSES[name](survey(), r2=10)


@pytest.mark.parametrize("name", ["sensitivity", "many_outcomes"])
def test_benchmarks_are_covariates_by_name_and_within_their_limit(name):
    def run(**options):
        return ROW_ANALYSES[name](survey(), covariates=COVARIATES, **options)

    full = smf.ols("t ~ age + site", survey()).fit().ssr
    site, age = (smf.ols(f"t ~ {rest}", survey()).fit().ssr / full - 1 for rest in COVARIATES)
    assert run(benchmark="site").benchmarks.loc["site", "r2"] == pytest.approx(site)
    with pytest.raises(dc.InputError, match=f"30 times as strong as 'age'.*{1 / age:.3g}"):
        run(benchmark="age", multiple=[1, 30])
    with pytest.raises(dc.InputError, match=r"'weight'.*'age' and 'site'"):
        run(benchmark="weight")


def test_formula_transforms_and_powers():
    analyse, data = ROW_ANALYSES["sensitivity"], survey()
    cubic = analyse(data, covariates="age + I(age**2) + I(age**3)", r2=0.1)
    for formula in ("poly(age, 3)", "bs(age, df=3)"):
        assert_same_effects(analyse(data, covariates=formula, r2=0.1), cubic)
    with pytest.raises(dc.InputError, match=r"Write I\(age\*\*2\)"):
        analyse(data, covariates="age + age^2")
    with pytest.raises(dc.InputError, match=r"Write I\(ward ?\*\* ?2\)"):
        analyse(data, covariates="age + I(ward^2)")


@pytest.mark.parametrize("graph", [None, "c1 -> {t a}; t -> a"])
def test_patterns_leave_out_the_weights_and_clusters(graph):
    data = survey().assign(cw=1 + np.arange(200) % 3).rename(columns={"age": "c1", "ward": "cl"})
    data, design = data[["t", "a", "c1", "cw", "cl"]], {"weights": "cw", "cluster": "cl"}
    expected = smf.wls("a ~ t + c1", data, weights=data["cw"]).fit().params["t"]
    for pattern in ("c*", "*"):
        result = ROW_ANALYSES["sensitivity"](data, covariates=pattern, graph=graph, **design)
        assert result.effects["naive"].iloc[0] == pytest.approx(expected)
    result = dc.many_outcomes(data, treatment="t", outcomes="*", **design)
    assert list(result.effects.index) == ["a", "c1"]


def test_two_absorbed_factors_that_span_the_treatment_are_refused():
    rng = np.random.default_rng(0)
    first, second = rng.integers(60, size=(2, 1000))
    t = rng.normal(size=60)[first] + rng.normal(size=60)[second]
    data = survey(1000).assign(first=first, second=second, t=t)
    with pytest.raises(dc.InputError, match=r"'t' is determined by .*'first' and 'second'"):
        ROW_ANALYSES["sensitivity"](data, covariates="C(first) + C(second)")


def test_nested_absorbed_groupings_have_the_robust_errors_of_dummies():
    data = survey(600).assign(room=np.arange(600) // 5, floor=np.arange(600) // 10)
    fitted = smf.ols("a ~ t + age + C(room)", data).fit(cov_type="HC2")
    result = ROW_ANALYSES["sensitivity"](
        data, covariates="age + C(floor) + C(room)", errors="robust"
    )
    assert_allclose(result.effects.iloc[0, :2], [fitted.params["t"], fitted.bse["t"]])
