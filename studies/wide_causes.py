"""Real genes as causes of a simulated outcome, with few rows for each, beside the lasso.

The 126 rows are two studies, each standardised. The confounders are the three leading components of
1,000 other genes, with N(0, 1.5²) coefficients. Five effects are between 0.5 and 1.5 in size, and
the noise is N(0, 1). Errors are relative to that of answering zero. "trimmed" is the lasso after
capping the singular values at their median (Ćevid, Bühlmann and Meinshausen 2020), and "oracle" the
lasso given the confounders.
"""

import warnings

import numpy as np
import pandas as pd
from harness import discoveries, expression, run
from sklearn.linear_model import LassoCV

import deconfounder as dc

SETTINGS = {
    f"{size:,} causes, 126 rows": (size, ("bladder", "pickrell")) for size in (60, 500, 2000)
} | {
    "500 causes, 57 rows": (500, ("bladder",)),
    "500 causes, 69 rows of RNA-seq": (500, ("pickrell",)),
}


def lasso(causes, y, transform):
    with warnings.catch_warnings(action="ignore"):
        return LassoCV(cv=10, eps=0.01, tol=1e-3).fit(transform @ causes, transform @ y).coef_


def replicate(setting, seed):
    # The method was developed on the seeds below 100.
    (size, studies), rng, blocks = setting, np.random.default_rng(1000 + seed), []
    for name in studies:
        genes = rng.permutation(expression(name)[0], axis=1)[:, : size + 1000]
        blocks.append((genes - genes.mean(axis=0)) / genes.std(axis=0))
    causes, others = np.hsplit(np.vstack(blocks), [size])
    n, truth = len(causes), pd.Series(np.zeros(size))
    hidden = np.linalg.svd(others, full_matrices=False)[0][:, :3]
    truth[:5] = rng.choice([-1, 1], 5) * rng.uniform(0.5, 1.5, 5)
    y = causes @ truth.to_numpy() + hidden @ rng.normal(0, 1.5 * n**0.5, 3) + rng.normal(size=n)
    result = dc.many_causes(pd.DataFrame({"y": y}), causes=causes, outcome="y")

    axes, singular, _ = np.linalg.svd(causes, full_matrices=False)
    cut = np.maximum(1 - np.median(singular) / np.maximum(singular, 1e-9), 0)
    estimates = {
        "lasso": lasso(causes, y - y.mean(), np.eye(n)),
        "trimmed": lasso(causes, y - y.mean(), np.eye(n) - axes * cut @ axes.T),
        "oracle": lasso(causes, y - y.mean(), np.eye(n) - hidden @ hidden.T),
        "our": (effects := result.effects)["estimate"].to_numpy(),
    }
    held = truth.between(effects["low"], effects["high"])
    return (
        {
            f"{name} RMSE": ((each - truth) ** 2).sum() / (truth @ truth)
            for name, each in estimates.items()
        }
        | {"non-zero %": held[:5].mean(), "zero %": held[5:].mean()}
        | {"bounds %": truth.between(effects["bound_low"], effects["bound_high"]).mean()}
        | discoveries(result, truth)
    )


if __name__ == "__main__":
    run(replicate, SETTINGS, 100)
