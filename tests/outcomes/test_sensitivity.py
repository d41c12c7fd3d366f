import re

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats
from support import assert_same_effects, survey, words

import deconfounder as dc
from deconfounder import sensitivity_from_estimates as from_estimates

CONTROLS = "age + farmer_dar + herder_dar + pastvoted + hhsize_darfur + female + village"


@pytest.mark.parametrize("entrance", ["names", "formula", "statsmodels"])
def test_darfur(reference, entrance):
    data, roles = reference("darfur/darfur.csv"), {"outcome": "peacefactor"}
    if entrance == "statsmodels":
        data = smf.ols(f"peacefactor ~ directlyharmed + {CONTROLS}", pd.read_csv(data)).fit()
    else:
        roles["covariates"] = CONTROLS if entrance == "formula" else CONTROLS.split(" + ")
    result = dc.sensitivity(data, treatment="directlyharmed", benchmark="female", **roles)
    assert_allclose(result.effects.iloc[0, :2], [0.097316, 0.023257], atol=1e-6)
    assert_allclose(
        result.robustness[["xrv", "rv", "rv_interval"]], [[0.021873, 0.138776, 0.076258]], atol=1e-6
    )
    published = np.array(
        [
            [0.00916, 0.12464, 0.07522, 0.02187, 0.0323, 0.1182],
            [0.01833, 0.24932, 0.05292, 0.02035, 0.0130, 0.0929],
            [0.02749, 0.37405, 0.03040, 0.01867, -0.0063, 0.0670],
        ]
    )
    assert_allclose(result.scenarios.iloc[:, :4], published[:, :4], atol=6e-6)
    assert_allclose(result.scenarios.iloc[:, 4:], published[:, 4:], atol=6e-5)
    assert result.effects["bound_low"].iloc[0] == pytest.approx(0.0323, abs=6e-5)


def test_nhanes_interval_xrv(nhanes):
    result = dc.sensitivity(
        nhanes, treatment="drinking", outcome="hdl", covariates=["age", "gender", "education"]
    )
    assert result.robustness.loc["hdl", "xrv_interval_odds"] == pytest.approx(3.45, abs=0.005)


def partial_r2(data, short, extra):
    return 1 - smf.ols(f"{short} + {extra}", data).fit().ssr / smf.ols(short, data).fit().ssr


def test_the_adjustment_is_the_regression_that_has_the_confounder():
    data = survey()
    strengths = {
        "r2": partial_r2(data, "t ~ age", "b"),
        "r2_outcome": partial_r2(data, "y ~ t + age", "b"),
    }
    result = dc.sensitivity(data, treatment="t", outcome="y", covariates="age", **strengths)
    long = smf.ols("y ~ t + age + b", data).fit()
    assert_allclose(
        result.scenarios.loc["assumed"].iloc[2:],
        [long.params["t"], long.bse["t"], *long.conf_int().loc["t"]],
    )


def test_groups_and_text_covariates_are_benchmarked_whole():
    data = survey()
    table = dc.sensitivity(
        data, treatment="t", outcome="y", covariates=["age", "site", "b"], benchmark=["b", "site"]
    ).benchmarks
    for name, rest in (("site", "age + b"), ("b + site", "age")):
        expected = partial_r2(data, f"t ~ {rest}", name), partial_r2(data, f"y ~ t + {rest}", name)
        assert_allclose(table.loc[name, ["partial_r2", "partial_r2_outcome"]], expected)
    with pytest.raises(dc.InputError, match=r"'weight'.*'age' and 'site'"):
        dc.sensitivity(
            data, treatment="t", outcome="y", covariates=["age", "site"], benchmark="weight"
        )


@pytest.mark.parametrize(("t", "df"), [(4, 100), (2.5, 12), (30, 50), (1, 40)])
def test_robustness_values_for_the_interval_match_the_closed_forms(t, df):
    f, critical = t / np.sqrt(df), stats.t.ppf(0.975, df - 1) / np.sqrt(df - 1)
    gap = max(f - critical, 0)
    xrv = max(f**2 - critical**2, 0) / (1 + f**2)
    rv = xrv if f > 1 / critical else (np.sqrt(gap**4 + 4 * gap**2) - gap**2) / 2
    robustness = from_estimates(t, se=1, df=df).robustness
    assert_allclose(robustness[["rv_interval", "xrv_interval"]], [[rv, xrv]], atol=1e-9)


def test_estimates_alone():
    result = from_estimates(0.5, se=0.125, df=100, r2=0.1, r2_outcome=0.1)
    assert_allclose(result.robustness[["xrv", "rv"]], [[0.13793, 0.32792]], atol=1e-5)
    assert result.scenarios.loc["assumed", "estimate"] == pytest.approx(0.36824, abs=1e-5)
    assert (from_estimates(0, se=1, df=10).robustness == 0).all(axis=None)


@pytest.mark.parametrize(
    ("field", "value"), [("se", 0), ("se", np.nan), ("df", 0.5), ("estimate", np.nan)]
)
def test_a_bad_estimate_names_its_row_and_field(field, value):
    table = pd.DataFrame({"study": ["first", "second"], "estimate": 1.0, "se": 0.3, "df": 50.0})
    table.loc[1, field] = value
    with pytest.raises(dc.InputError, match=f"'second', `{field}`"):
        from_estimates(table)


def test_a_percentage_is_refused():
    with pytest.raises(dc.InputError, match="`r2` must be a number at least 0 and below 1, not 10"):
        from_estimates(0.5, se=0.125, df=100, r2=10)


def test_an_impossible_multiple_names_the_limit():
    covariance = pd.DataFrame([[1, 0.3**0.5], [0.3**0.5, 1]], ["t", "age"], ["t", "age"])
    with pytest.raises(dc.InputError, match=r"3 times as strong as 'age'.*2\.33"):
        from_estimates(
            {"t": 4, "age": 1},
            covariance=covariance,
            df=100,
            treatment="t",
            benchmark="age",
            multiple=[1, 2, 3],
        )


def test_a_covariance_matrix_is_aligned_by_label_and_checked():
    data = survey()
    fitted, options = smf.ols("y ~ t + age + b", data).fit(), {"treatment": "t", "benchmark": "b"}
    matrix = fitted.cov_params()

    def run(covariance):
        return from_estimates(fitted.params, covariance=covariance, df=fitted.df_resid, **options)

    assert_same_effects(
        run(matrix.iloc[::-1, [2, 0, 3, 1]]),
        dc.sensitivity(data, outcome="y", covariates=["age", "b"], **options),
    )
    lopsided, indefinite = matrix.copy(), matrix.copy()
    lopsided.loc["t", "b"] = 0
    indefinite.loc["t", "b"] = indefinite.loc["b", "t"] = 1
    for broken, message in (
        (matrix.rename(index={"b": "other"}), "'other'"),
        (matrix.rename(columns={"b": "age"}), "'age' is repeated"),
        (lopsided, "`covariance` is not symmetric"),
        (indefinite, "`covariance` has a negative eigenvalue"),
    ):
        with pytest.raises(dc.InputError, match=message):
            run(broken)


def test_only_a_stated_strength_is_survived():
    def run(**strength):
        return dc.sensitivity(survey(), treatment="t", outcome="y", covariates="b", **strength)

    assert "surviv" not in words(run()) and "State a strength" in words(run())
    assert "The sign survives confounding up to 1% (odds" in words(run(r2=0.01))
    assert "The sign does not survive confounding up to 90%" in words(run().assuming(r2=0.9))
    multiple = float(re.search(r"be ([\d.]+) times as strong as b", words(run()))[1])
    weaker, stronger = (run(benchmark="b", multiple=k * multiple) for k in (0.94, 1.06))
    assert weaker.effects["bound_low"].item() > 0 > stronger.effects["bound_low"].item()


@pytest.mark.parametrize("trouble", ["unequal variances", "clusters"])
def test_default_intervals_cover(trouble):
    rng, n, repeats = np.random.default_rng(0), 600, 2000
    group = np.arange(n) // 20
    treated = group < (6 if trouble == "unequal variances" else 12)
    noise = rng.normal(size=(n, repeats))
    noise = (
        noise * (1 + 2 * treated[:, None])
        if trouble != "clusters"
        else noise + rng.normal(size=(30, repeats))[group]
    )
    data, options = (
        pd.DataFrame(noise).assign(t=treated),
        {"cluster": group if trouble == "clusters" else None},
    )
    effects = dc.many_outcomes(
        data, treatment="t", outcomes=range(repeats), rank=0, **options
    ).effects
    assert 0.93 <= (effects["low"] * effects["high"] < 0).mean() <= 0.97
    single = dc.sensitivity(data, treatment="t", outcome=0, **options).effects
    assert_allclose(single[["low", "high"]], effects[["low", "high"]][:1], atol=2e-3)


def test_a_hundred_thousand_fixed_effects_are_absorbed():
    rng, n = np.random.default_rng(0), 200_000
    pair, t, y = np.arange(n) // 2, rng.normal(size=n), rng.normal(size=n)
    result = dc.sensitivity(
        pd.DataFrame({"pair": pair, "t": t, "y": y}),
        treatment="t",
        outcome="y",
        covariates="C(pair)",
    )
    dt, dy = t[::2] - t[1::2], y[::2] - y[1::2]
    assert result.effects["naive"].iloc[0] == pytest.approx(dt @ dy / (dt @ dt))


def test_choices_can_be_passed_back_and_follow_the_assumptions():
    roles = {"treatment": "t", "outcome": "y", "covariates": "age"}
    result = dc.sensitivity(survey(), **roles)
    errors, strength = result.choices.errors, result.choices.strength
    assert "strongest measured covariate" in strength.reason
    given = dc.sensitivity(survey(), **roles, errors=errors.value, r2=strength.value)
    assert_same_effects(given, result)
    assert not given.choices.made()
    assert result.assuming(benchmark="age").choices.made() == {"errors": errors}
    published = from_estimates(0.5, se=0.125, df=100).choices
    assert list(published.made()) == ["strength"] and published.strength.value == 0.1
