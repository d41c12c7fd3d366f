"""Bias and coverage of control_outcomes, beside algorithm 8.1. 2,000 rows and 3 factors.

Then LaLonde's four comparisons with survey respondents, against what their experiments found.
"""

import numpy as np
import pandas as pd
from harness import DATA, run, show

import deconfounder as dc

SETTINGS = {f"{size} controls": {"n_controls": size} for size in (10, 20, 100, 500)} | {
    "weak: 6 controls, 2 factors": {"n_controls": 6, "rank": 2, "loading_sd": 0.5},
    "weak: 10 controls, loadings of sd 0.25": {"n_controls": 10, "rank": 2, "loading_sd": 0.25},
    "binary outcome, 20 controls": {"outcome": "binary"},
    "count outcome, 20 controls": {"outcome": "count"},
}
# The outcome, and the experiment's answer with its standard error.
EXPERIMENTS = {
    "men_cps": ("re78", 1794, 671),
    "men_psid": ("re78", 1794, 671),
    "men_full_psid": ("re78", 886, 488),
    "women_psid": ("re79", 821, 308),
}


def replicate(setting, seed):
    simulation = dc.simulate.control_outcomes(**setting, seed=seed)
    truth = simulation.effects.iloc[0]
    result = dc.control_outcomes(simulation.data, **simulation.roles)
    ours = result.effects.iloc[0]
    theirs = dc.control_outcomes(
        simulation.data, **simulation.roles, method="published", rank=result.rank
    ).effects.iloc[0]
    return {
        "naive bias": ours["naive"] - truth,
        "bias": ours["estimate"] - truth,
        "RMSE": (ours["estimate"] - truth) ** 2,
        "interval %": ours["low"] <= truth <= ours["high"],
        "finite %": np.isfinite(ours["low"]),
        "finite width": ours["high"] - ours["low"] if np.isfinite(ours["low"]) else np.nan,
        "disagree %": "halves of the controls disagree" in " ".join(result.page.verdict),
        "8.1 bias": theirs["estimate"] - truth,
        "8.1 interval %": theirs["low"] <= truth <= theirs["high"],
    }


def against_experiment(name, outcome, truth, error):
    """Earlier earnings and their flags are the controls, and every other column a covariate."""
    data = pd.read_csv(DATA / "lalonde" / f"{name}.csv")
    controls = list(data.columns.intersection(["re74", "re75", "u74", "u75"]))
    covariates = list(data.columns.drop(["treat", outcome, *controls]))
    result = dc.control_outcomes(
        data, treatment="treat", outcome=outcome, controls=controls, covariates=covariates
    )
    found = result.effects.iloc[0].drop("naive_se").round().astype(int).to_dict()
    halves = " and ".join(f"{each:.0f}" for each in result.answers["estimate"])
    return {"experiment": f"{truth} ± {error}"} | found | {"halves": halves}


if __name__ == "__main__":
    run(replicate, SETTINGS, lambda s: {100: 300, 500: 50}.get(s.get("n_controls"), 250))
    if (DATA / "lalonde").exists():
        rows = [against_experiment(name, *known) for name, known in EXPERIMENTS.items()]
        show("LaLonde", pd.DataFrame(rows, pd.Index(EXPERIMENTS, name="file")))
