"""Error and coverage of many_outcomes, with defaults, on 1,000 rows and two factors.

Settings give the outcomes, their effects and the true R². "se" is the intervals' mean half-width
over 1.96, to set beside the RMSE, and "strength" is that of the bounds.
"""

import numpy as np
from harness import against_truth, run

import deconfounder as dc

NULLS = ["outcome_1", "outcome_2"]
SETTINGS = (
    {
        "slides, dose": {},
        "slides, binary treatment": {"binary": True},
        "slides, one null": {"options": {"null_outcomes": NULLS[:1]}},
        "slides, a fifth of the values missing": {"gaps": 0.2},
    }
    | {
        f"{size:,}, {effects}, {r2}": {"n_outcomes": size, "effects": effects, "r2": r2}
        for size in (10, 50, 500, 5000)
        for effects, r2 in (("sparse", 0.4), ("dense", 0.4), ("dense", 0))
    }
    | {
        f"50, {name}": {"n_outcomes": 50, "effects": effects, "r2": r2, "options": options}
        for name, effects, r2, options in (
            ("a factor moved, 0", "aligned", 0, {}),
            ("a factor moved, 0, two nulls", "aligned", 0, {"null_outcomes": NULLS}),
            ("a factor moved, 0, r2=0", "aligned", 0, {"r2": 0}),
            ("cancelling, 0.4", "cancelling", 0.4, {}),
            ("cancelling, 0.4, two nulls", "cancelling", 0.4, {"null_outcomes": NULLS}),
            ("cancelling, 0.4, r2=0.4", "cancelling", 0.4, {"r2": 0.4}),
        )
    }
    | {"10, dense, 0.1": {"effects": "dense", "r2": 0.1}}
)


def simulate(setting, seed):
    design = {key: value for key, value in setting.items() if key not in ("gaps", "options")}
    simulation = dc.simulate.many_outcomes(**design, seed=seed)
    if gaps := setting.get("gaps"):
        data, outcomes = simulation.data, simulation.roles["outcomes"]
        lost = np.random.default_rng([seed, 1]).random((len(data), len(outcomes))) < gaps
        data[outcomes] = data[outcomes].mask(lost)
    return simulation


def replicate(setting, seed):
    simulation, options = simulate(setting, seed), setting.get("options", {})
    result = dc.many_outcomes(simulation.data, **simulation.roles, **options)
    truth = simulation.effects.drop(options.get("null_outcomes", []))
    effects = result.effects.loc[truth.index]
    return against_truth(result, truth) | {
        "se": (effects["high"] - effects["low"]).mean() / 3.92,
        "strength": result.strength.loc["assumed", "r2"],
    }


if __name__ == "__main__":
    run(replicate, SETTINGS, lambda s: 30 if s.get("n_outcomes") == 5000 else 100)
