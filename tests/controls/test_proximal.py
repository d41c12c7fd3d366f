import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, stats
from support import assert_same_effects, words

import deconfounder as dc
from deconfounder import cli


def fitted(simulation, data=None, **options):
    return dc.proximal(simulation.data if data is None else data, **simulation.roles | options)


def design(simulation, side):
    names = ["treatment", "age", *simulation.roles[f"{side}_proxies"]]
    return simulation.data[names].assign(one=1.0).to_numpy()


def test_heart_catheterisation_gives_the_published_numbers(reference):
    data = pd.read_csv(reference("rhc/rhc.csv"))
    near, far = ["pafi1", "paco21"], ["ph1", "hema1"]
    result = dc.proximal(
        data,
        treatment="RHC",
        outcome="days30",
        treatment_proxies=near,
        outcome_proxies=far,
        covariates=data.loc[:, "age":"wt0"].columns.difference(near + far),
    )
    found = result.effects.iloc[0][["estimate", "se", "naive", "naive_se"]]
    assert_allclose(found, [-1.993141, 0.504614, -1.326838, 0.283105], atol=5e-7)
    assert result.standard_errors["df"].item() == 5663
    assert "If there are 2, measured too weakly to see, the data do not limit" in words(result)


def test_estimate_and_errors_are_those_of_the_textbook():
    from statsmodels.sandbox.regression.gmm import IV2SLS

    simulation = dc.simulate.proximal(1500, n_proxies=3)
    simulation.roles["outcome_proxies"].pop()
    y, far, near = (
        simulation.data["outcome"],
        *(design(simulation, s) for s in ("outcome", "treatment")),
    )
    peer = IV2SLS(y.to_numpy(), far, near).fit()
    ours = fitted(simulation, errors="classical").effects.iloc[0]
    assert_allclose(ours[["estimate", "se"]], [peer.params[0], peer.bse[0]])
    predicted = near @ np.linalg.lstsq(near, far)[0]
    solver, sites = np.linalg.pinv(predicted), np.arange(1500) // 5
    scores, leverage = solver[0] * peer.resid, (predicted * solver.T).sum(axis=1)
    robust = fitted(simulation, errors="robust").effects["se"].item()
    assert robust == pytest.approx(np.sqrt(np.sum(scores**2 / (1 - leverage))))
    clustered = fitted(simulation, cluster=sites).effects["se"].item()
    assert clustered == pytest.approx(np.linalg.norm(np.bincount(sites, scores)), rel=0.02)


def test_weights_count_as_copies_and_units_do_not_matter():
    simulation = dc.simulate.proximal(400, strength=0.6)
    data, copies = simulation.data, np.arange(400) % 3 + 1
    repeated = fitted(simulation, data.loc[data.index.repeat(copies)]).effects["estimate"].item()
    assert fitted(simulation, weights=copies).effects["estimate"].item() == pytest.approx(repeated)
    recoded = data.assign(outcome_proxy_1=7 - 1e6 * data["outcome_proxy_1"]).iloc[::-1]
    assert_same_effects(fitted(simulation), fitted(simulation, recoded))


def test_the_weak_interval_ends_where_the_subset_test_rejects():
    simulation = dc.simulate.proximal(strength=0.3, seed=1)
    result = fitted(simulation, errors="classical")
    assert "proxies are weak" in words(result)
    data, near = simulation.data, design(simulation, "treatment")

    def rest(columns, given):
        return columns - given @ np.linalg.lstsq(given, columns)[0]

    def statistic(effect):
        both = np.column_stack(
            [data["outcome"] - effect * data["treatment"], data["outcome_proxy_1"]]
        )
        total, left = rest(both, near[:, [1, 3]]), rest(both, near)
        return (linalg.eigvalsh(total.T @ total, left.T @ left)[0] - 1) * (len(data) - 4)

    ends = [statistic(end) for end in result.effects.iloc[0][["low", "high"]]]
    assert min(ends) == pytest.approx(stats.f.ppf(0.95, 1, len(data) - 4))


def test_intervals_cover_with_weak_proxies_where_the_usual_ones_fail():
    rows = pd.concat(
        fitted(dc.simulate.proximal(500, strength=0.15, seed=s)).effects for s in range(50)
    )
    assert ((rows["low"] <= 1) & (rows["high"] >= 1)).mean() >= 0.9
    assert ((rows["estimate"] - 1).abs() <= 1.96 * rows["se"]).mean() < 0.75


def test_finite_intervals_cover_with_weak_proxies():
    results = [fitted(dc.simulate.proximal(500, strength=0.45, seed=s)) for s in range(40)]
    rows = pd.concat(r.effects for r in results if "proxies are weak" in words(r))
    rows = rows[np.isfinite(rows["low"])]
    assert len(rows) >= 20 and ((rows["low"] <= 1) & (rows["high"] >= 1)).mean() >= 0.9


def test_spare_proxies_leave_a_finite_interval_that_the_rank_narrows():
    simulation = dc.simulate.proximal(n_proxies=3)
    wide, narrow = (fitted(simulation, rank=rank).effects.iloc[0] for rank in ("auto", 1))
    assert -np.inf < wide["low"] <= narrow["low"] < 1 < narrow["high"] <= wide["high"] < np.inf


def test_refuted_proxies_identify_nothing():
    simulation = dc.simulate.proximal(n_proxies=2)
    data = simulation.data.assign(outcome=lambda d: d["outcome"] + d["treatment_proxy_2"])
    result = fitted(simulation, data, outcome_proxies="outcome_proxy_1")
    assert "contradict" in words(result) and result.effects["low"].item() == -np.inf
    too_low = fitted(dc.simulate.proximal(rank=2), rank=1)
    assert "not identified" in words(too_low) and too_low.effects["high"].item() == np.inf


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"treatment_proxies": "treatment_proxy_1"}, "1 treatment and 2 outcome proxies.*`rank`"),
        ({"rank": 3}, "at most 2"),
        ({"rank": 0}, "1 or more"),
        ({"outcome_proxies": []}, "at least one column"),
        ({"outcome_proxies": "treatment_proxy_1"}, "given both"),
        ({"outcome_proxies": "copy"}, "'copy' is determined by 'treatment_proxy_1'"),
    ],
)
def test_bad_input_is_named(options, message):
    simulation = dc.simulate.proximal(100, n_proxies=2)
    data = simulation.data.assign(copy=2 * simulation.data["treatment_proxy_1"])
    with pytest.raises(dc.InputError, match=message):
        fitted(simulation, data, **options)


def test_the_command_gives_the_same(tmp_path, capsys):
    simulation = dc.simulate.proximal(300)
    simulation.data.to_csv(path := tmp_path / "data.csv")
    flags = "--treatment treatment --outcome outcome --covariates age --treatment-proxies"
    cli.main(
        ["proximal", str(path), *flags.split(), "treatment_p*", "--outcome-proxies", "outcome_p*"]
    )
    assert capsys.readouterr().out == fitted(simulation).summary() + "\n"


@pytest.mark.parametrize("seed", range(4))
def test_a_gross_covariate_leaves_the_other_rows_interval_inside(seed):
    u, x, *noise = np.random.default_rng(seed).normal(size=(6, 400))
    t = u + x + noise[0]
    data = pd.DataFrame(
        {"t": t, "x": x, "z": u + noise[1], "w": u + noise[2], "y": t + u + x + noise[3]}
    )
    data.loc[0, "x"] = 5000
    roles = {"treatment_proxies": "z", "outcome_proxies": "w", "covariates": "x"}
    found, rest = (
        dc.proximal(d, treatment="t", outcome="y", **roles).effects.iloc[0]
        for d in (data, data[1:])
    )
    assert -np.inf < found["low"] <= rest["low"] + 1e-3
    assert np.inf > found["high"] >= rest["high"] - 1e-3


def test_choices_are_recorded_unless_given():
    simulation = dc.simulate.proximal(rank=2)
    result = fitted(simulation)
    given = fitted(simulation, **{name: c.value for name, c in result.choices.made().items()})
    assert list(result.choices.made()) == ["rank", "errors"] and not given.choices.made()
    assert_same_effects(given, result)
    spare = fitted(dc.simulate.proximal(n_proxies=3)).choices.rank
    assert spare.value == 1 and "instruments all 3" in spare.reason
