"""Bias and coverage of control_outcomes, beside algorithm 8.1. 2,000 rows and 3 factors."""

import numpy as np
from harness import run

import deconfounder as dc

SETTINGS = {f"{size} controls": {"n_controls": size} for size in (10, 20, 100, 500)} | {
    "weak: 6 controls, 2 factors": {"n_controls": 6, "rank": 2, "loading_sd": 0.5},
    "weak: 10 controls, loadings of sd 0.25": {"n_controls": 10, "rank": 2, "loading_sd": 0.25},
    "binary outcome, 20 controls": {"outcome": "binary"},
    "count outcome, 20 controls": {"outcome": "count"},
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
        "8.1 bias": theirs["estimate"] - truth,
        "8.1 interval %": theirs["low"] <= truth <= theirs["high"],
    }


if __name__ == "__main__":
    run(replicate, SETTINGS, lambda s: {100: 300, 500: 50}.get(s.get("n_controls"), 250))
