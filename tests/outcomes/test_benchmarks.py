"""A benchmark's strength is what least squares loses when the covariate is left out."""

import numpy as np
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from support import ANALYSES, assert_same_effects, survey

import deconfounder as dc

DATA = survey(400).assign(
    copy=lambda d: 2 * d["age"],
    one=1.0,
    wing=lambda d: np.where(d["ward"] < 10, "old", "new"),
    room=lambda d: np.arange(400) % 120,
    floor=lambda d: d["room"] // 2,
)
analyse = ANALYSES["sensitivity"]


def partial_r2(short, long):
    return [
        1 - smf.ols(f"{start} {long}", DATA).fit().ssr / smf.ols(f"{start} {short}", DATA).fit().ssr
        for start in ("t ~", "a ~ t +")
    ]


def shares(result, name):
    return result.benchmarks.loc[name, ["partial_r2", "partial_r2_outcome"]]


@pytest.mark.parametrize(
    ("formula", "column", "rest"),
    [
        ("age + I(age**2) + b", "age", "b"),
        ("bs(age, df=4) + b", "age", "b"),
        ("age * site", "age", "site"),
        ("age * site", "site", "age"),
        ("age:site + age:wing", "site", "age:wing"),
        ("C(room) + age:room + age", "room", "age"),
    ],
)
def test_a_column_stands_for_every_term_that_reads_it(formula, column, rest):
    expected = partial_r2(rest, formula)
    assert_allclose(shares(analyse(DATA, covariates=formula), column), expected)
    if "age:wing" not in formula:
        fitted = smf.ols(f"a ~ t + {formula}", DATA).fit()
        assert_allclose(shares(dc.sensitivity(fitted, treatment="t"), column), expected)


def test_published_terms_are_gathered_by_their_labels():
    fitted = smf.ols("a ~ t + age + I(age**2)", DATA).fit()
    result = dc.sensitivity_from_estimates(
        fitted.params, covariance=fitted.cov_params(), df=fitted.df_resid, treatment="t"
    )
    assert_allclose(shares(result, "age"), partial_r2("1", "age + I(age**2)"))


def test_the_default_strength_does_not_depend_on_the_basis():
    powers = analyse(DATA, covariates="age + I(age**2)")
    assert_same_effects(powers, analyse(DATA, covariates="poly(age, 2)"))
    assert powers.scenarios.loc["assumed", "r2"] > 0.2


def test_one_term_or_a_pattern_can_be_the_benchmark():
    term = "I(age ** 2)"
    result = analyse(DATA, covariates=f"age + {term}", benchmark=term)
    assert_allclose(shares(result, term), partial_r2("age", f"age + {term}"))
    assert_same_effects(
        *(analyse(DATA, covariates=["b", "c"], benchmark=given) for given in ("*", ["b", "c"]))
    )


@pytest.mark.parametrize(
    ("formula", "kept", "redundant"),
    [
        ("age + copy", "age", "copy"),
        ("age + one", "age", "one"),
        ("C(wing) + C(ward)", "C(ward)", "wing"),
        ("C(ward) + C(wing)", "C(ward)", "wing"),
        ("C(floor) + C(room)", "C(room)", "floor"),
    ],
)
def test_a_redundant_covariate_is_no_benchmark_and_hides_no_other(formula, kept, redundant):
    result, alone = (analyse(DATA, covariates=c, benchmark=kept) for c in (formula, kept))
    assert_allclose(result.benchmarks, alone.benchmarks, rtol=1e-6)
    message = f"'{redundant}' is constant or a combination"
    with pytest.raises(dc.InputError, match=message):
        result.assuming(benchmark=redundant)
    with pytest.raises(dc.InputError, match=message):
        ANALYSES["many_outcomes"](DATA, covariates=formula, benchmark=redundant)


def test_another_strength_forgets_the_outcome_multiple():
    options = {"covariates": ["b", "site"]}
    first = analyse(DATA, **options, benchmark="site", outcome_multiple=5)
    for change in ({"benchmark": "b"}, {"r2": 0.2}):
        assert_allclose(
            first.assuming(**change).scenarios, analyse(DATA, **options, **change).scenarios
        )
    doubled = analyse(DATA, **options, benchmark="site", multiple=2, outcome_multiple=5)
    assert_same_effects(first.assuming(multiple=2), doubled)
