import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats
from support import assert_same_effects, words

import deconfounder as dc
from deconfounder import cli

TABLE = dc.simulate.calibrate(12).data


def calibrated(data=TABLE, **options):
    return dc.calibrate(data, **{"negative_controls": "control_*"} | options)


@pytest.mark.parametrize(
    ("name", "count", "mean", "sd", "p"),
    [
        ("sccs", 45, 0.7921, 0.2834, 0.8390),
        ("caseControl", 46, 0.9001, 0.3447, 0.7086),
        ("cohortMethod", 30, -0.0459, 0.5432, 0.0132),
        ("grahamReplication", 49, -0.0361, 0.0532, 0.0231),
        ("southworthReplication", 49, -0.0852, 0.1879, 0.1721),
    ],
)
def test_real_controls_give_the_published_nulls(reference, name, count, mean, sd, p):
    result = dc.calibrate(
        reference(f"ohdsi/{name}.csv"),
        estimate="logRr",
        se="seLogRr",
        truth="trueLogRr" if "Replication" in name else "groundTruth",
        method="published",
    )
    assert_allclose(
        [*result.null.iloc[0], result.effects["p"].iloc[0]], [mean, sd, count, p], atol=5e-5
    )


@pytest.mark.parametrize("count", [3, 12])
def test_exact_controls_give_the_t_prediction_interval(count):
    data = TABLE[: 4 + count].assign(se=1e-7)
    known, result = data["estimate"][4:], calibrated(data, level=0.9)
    null = stats.t(count - 1, known.mean(), known.std() * np.sqrt(1 + 1 / count))
    naive = data["estimate"][:4].to_numpy()
    assert_allclose(result.effects["low"], naive - null.ppf(0.95), atol=1e-5)
    assert_allclose(result.effects["high"], naive - null.ppf(0.05), atol=1e-5)
    assert_allclose(result.effects["p"], 2 * np.minimum(null.cdf(naive), null.sf(naive)), rtol=1e-4)


def test_each_control_is_calibrated_by_the_others():
    without = calibrated(negative_controls=TABLE["outcome"][5:])
    assert calibrated().controls["p"].iloc[0] == pytest.approx(
        without.effects["p"].iloc[-1], rel=1e-4
    )


def test_the_published_method_checks_its_controls_by_its_own_null():
    known, expected = TABLE[4:], []
    for at, row in known.iterrows():
        others = known.drop(at)

        def loss(null, others=others):
            spread = np.hypot(null[1], others["se"])
            return -stats.norm.logpdf(others["estimate"], null[0], spread).sum()

        mean, sd = optimize.minimize(loss, [0, 0.3]).x
        expected.append(2 * stats.norm.sf(abs(row["estimate"] - mean) / np.hypot(sd, row["se"])))
    assert_allclose(calibrated(method="published").controls["p"], expected, rtol=5e-3)


def test_controls_that_agree_have_no_spread():
    assert calibrated(TABLE.assign(estimate=0.2)).null.iloc[0].tolist() == pytest.approx(
        [0.2, 0, 12]
    )


def test_many_estimates_get_the_intervals_that_a_few_do():
    many = dc.simulate.calibrate(12, n_effects=2000).data
    few = calibrated(many.drop(range(5, 2000))).effects
    assert_allclose(calibrated(many).effects[:5], few, atol=1e-5)


def test_ratios_with_intervals_are_their_logarithms():
    half = stats.norm.ppf(0.975) * TABLE["se"]
    ratios = np.exp(
        pd.DataFrame(
            {
                "hr": TABLE["estimate"],
                "lo": TABLE["estimate"] - half,
                "hi": TABLE["estimate"] + half,
            }
        )
    ).set_index(TABLE["outcome"])
    found = calibrated(ratios, estimate="hr", interval=["lo", "hi"], ratios=True).effects
    columns = ["naive", "estimate", "low", "high"]
    assert_allclose(found.assign(**np.log(found[columns])), calibrated().effects, atol=1e-7)
    with pytest.raises(dc.InputError, match="Say so with `ratios`"):
        calibrated(ratios, estimate="hr", interval=["lo", "hi"])


def test_rows_without_an_error_are_counted_and_order_is_nothing():
    gappy = TABLE.assign(se=TABLE["se"].mask(TABLE.index == 7))
    result = calibrated(gappy.iloc[[0, 1, 2, 3, *range(15, 3, -1)]])
    assert "1 of 16 rows were left out for lack of an estimate or its error: control_4" in words(
        result
    )
    assert_same_effects(result, calibrated(gappy.dropna()))


def test_a_control_with_an_effect_is_pointed_out():
    data = dc.simulate.calibrate().data
    data.loc[9, "estimate"] += 3
    assert "cannot explain control_6" in words(calibrated(data))


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (TABLE[:6], {}, "2 negative controls"),
        (TABLE.assign(se=TABLE["se"].mask(TABLE.index == 5, 0)), {}, "row 'control_2', `se` is 0"),
        (TABLE, {"negative_controls": "contol_1"}, "closest names are 'control_1'"),
        (TABLE, {"negative_controls": ()}, "which rows are negative controls"),
        (TABLE, {"se": "sd"}, "no column 'sd'"),
        (TABLE, {"ratios": True}, "above zero, as a ratio"),
        (
            TABLE.assign(t=TABLE.index > 3),
            {"negative_controls": (), "truth": "t"},
            "looks like a flag",
        ),
    ],
)
def test_bad_input_is_named(data, options, message):
    with pytest.raises(dc.InputError, match=message):
        calibrated(data, **options)


def test_the_command_reports_on_controls_alone(tmp_path, capsys):
    TABLE[4:].to_csv(path := tmp_path / "table.csv", index=False, sep=";", decimal=",")
    report = tmp_path / "report.html"
    cli.main(["calibrate", str(path), "--negative-controls", "*", "--report", str(report)])
    assert capsys.readouterr().out == calibrated(TABLE[4:]).summary() + "\n"
    assert report.read_text(encoding="utf-8").count("<img") == 2


def test_nothing_is_chosen():
    assert not calibrated().choices.made()
