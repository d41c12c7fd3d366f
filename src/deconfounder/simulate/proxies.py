"""One treatment whose hidden confounders have proxies, and a table with negative controls."""

import numpy as np
import pandas as pd

from deconfounder.data.arguments import number, whole_number
from deconfounder.simulate.simulation import Simulation


def proximal(
    n: int = 2000,
    *,
    rank: int = 1,
    n_proxies: int | None = None,
    strength: float = 1.0,
    seed: int = 0,
) -> Simulation:
    """A binary treatment with an effect of 1, confounded by standard normal variables and age.

    Parameters
    ----------
    n_proxies
        How many proxies of each kind there are; by default ``rank``. They measure the confounders
        in turn.
    strength
        Each proxy's loading on its confounder. Its noise has an sd of 1.

    Returns
    -------
    Simulation
        Its roles name the proxies of each kind.

    Examples
    --------
    >>> dc.simulate.proximal(n_proxies=2).roles["outcome_proxies"]
    ['outcome_proxy_1', 'outcome_proxy_2']
    """
    n, rank = whole_number("n", n, 1), whole_number("rank", rank, 1)
    size = rank if n_proxies is None else whole_number("n_proxies", n_proxies, 1)
    rng = np.random.default_rng(whole_number("seed", seed))
    hidden, age = rng.standard_normal((n, rank)), rng.normal(50, 10, n)
    signal = number("strength", strength, 0) * hidden[:, np.arange(size) % rank]
    near, far = signal + rng.standard_normal((2, n, size))
    index = hidden.sum(axis=1) / np.sqrt(rank) + (age - 50) / 20
    treatment = 1.0 * (rng.logistic(index + 0.3 * near[:, 0]) > 0)
    outcome = treatment + 2 * index + 0.3 * far[:, 0] + rng.standard_normal(n)
    roles = {
        f"{kind}_proxies": [f"{kind}_proxy_{at + 1}" for at in range(size)]
        for kind in ("treatment", "outcome")
    }
    names = ["treatment", "outcome", "age", *roles["treatment_proxies"], *roles["outcome_proxies"]]
    return Simulation(
        data=pd.DataFrame(np.column_stack([treatment, outcome, age, near, far]), columns=names),
        roles={"treatment": "treatment", "outcome": "outcome", "covariates": ["age"], **roles},
        effects=pd.Series([1.0], pd.Index(["treatment"], name="treatment"), name="truth"),
        confounders=pd.DataFrame(hidden).add_prefix("confounder_"),
    )


def calibrate(
    n_controls: int = 40, *, n_effects: int = 4, mean: float = 0.3, sd: float = 0.2, seed: int = 0
) -> Simulation:
    """Estimates with N(mean, sd²) bias and errors from 0.05 to 0.4. Every other effect is 1.

    Returns
    -------
    Simulation
        With an estimate and its error for each outcome and negative control.

    Examples
    --------
    >>> dc.simulate.calibrate(n_controls=30, n_effects=2).data.shape
    (32, 3)
    """
    n_controls = whole_number("n_controls", n_controls)
    n_effects = whole_number("n_effects", n_effects)
    rng, size = np.random.default_rng(whole_number("seed", seed)), n_controls + n_effects
    truth = np.append(np.arange(n_effects) % 2, np.zeros(n_controls))
    bias = rng.normal(number("mean", mean, -np.inf, ends="()"), number("sd", sd, 0), size)
    se = 0.05 * 8 ** rng.random(size)
    names = [f"outcome_{at + 1}" for at in range(n_effects)]
    names += [f"control_{at + 1}" for at in range(n_controls)]
    return Simulation(
        data=pd.DataFrame({"outcome": names, "estimate": truth + rng.normal(bias, se), "se": se}),
        roles={"negative_controls": names[n_effects:]},
        effects=pd.Series(truth, pd.Index(names, name="outcome"), name="truth")[:n_effects],
        confounders=pd.DataFrame({"bias": bias}),
    )
