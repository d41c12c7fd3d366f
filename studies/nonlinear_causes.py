"""many_causes beyond the linear model: 4,000 rows, dense effects, defaults unless stated."""

import numpy as np
import pandas as pd
from harness import against_truth, run

import deconfounder as dc

MIXTURE = {"model": "mixture", "n_causes": 5, "rank": 2}
QUADRATIC = {"model": "quadratic", "n_causes": 2, "rank": 1}
BINARY = {"model": "binary", "n_causes": 12, "rank": 1}
SETTINGS = {
    "mixture, 5 causes": (MIXTURE, "GaussianMixture", None),
    "quadratic, 2 causes, linear_effects=True": (QUADRATIC, "QuadraticFactorModel", None),
    "binary, 12 causes": (BINARY, "LogisticFactorAnalysis", None),
    "counts, 20 causes": ({"model": "counts"}, "PoissonFactorization", None),
    "admixture, 40 causes": ({"model": "admixture", "n_causes": 40}, "Admixture", None),
    "unconfounded mixture, squares": (MIXTURE, "GaussianMixture", "squares"),
    "unconfounded quadratic, squares": (QUADRATIC, "QuadraticFactorModel", "squares"),
    "unconfounded binary, interactions": (BINARY, "LogisticFactorAnalysis", "interactions"),
    "unconfounded binary, squared sum": (BINARY, "LogisticFactorAnalysis", "sum"),
} | {
    f"{family} outcome, 12 linear causes, sparse": (
        {"family": family, "n_causes": 12, "rank": 1, "effects": "sparse", "confounding": 1.5},
        None,
        None,
    )
    for family in ("binomial", "probit", "poisson")
}


def curved(kind, causes):
    if kind == "sum":
        return 0.05 * (causes.sum(axis=1) - 6) ** 2
    return 0.5 * causes[:, 0] * causes[:, 1] + (
        0.3 * causes[:, 0] ** 2 if kind == "squares" else -0.5 * causes[:, 2] * causes[:, 3]
    )


def replicate(setting, seed):
    design, expected, curve = setting
    design = {"effects": "dense", "confounding": 0 if curve else 2, **design}
    simulation = dc.simulate.many_causes(4000, **design, seed=seed)
    data, truth, names = simulation.data, simulation.effects, simulation.roles["causes"]
    if curve:
        data = data.assign(outcome=data["outcome"] + curved(curve, data[names].to_numpy()))
        # The target is then the best linear projection, taken from a far larger sample.
        causes = dc.simulate.many_causes(400_000, **design, seed=seed).data[names].to_numpy()
        centred = causes - causes.mean(axis=0)
        truth = truth + pd.Series(np.linalg.lstsq(centred, curved(curve, causes))[0], names)
    asserted = design.get("model") == "quadratic" and not curve
    result = dc.many_causes(
        data,
        **simulation.roles,
        family=design.get("family", "gaussian"),
        linear_effects=asserted or None,
    )
    text = " ".join(result.assumptions)
    found = f"follow a {expected}" in text if expected else "follow a" not in text
    return against_truth(result, truth) | {
        "right family %": found,
        "curvature used %": "act linearly" in text,
    }


if __name__ == "__main__":
    run(replicate, SETTINGS, lambda s: 6 if s[0].get("model") in ("counts", "admixture") else 20)
