"""Worlds that break an assumption of many causes, most of them from the thesis's chapter 9."""

from typing import Literal, get_args

import numpy as np
import pandas as pd

from deconfounder.data.arguments import one_of, whole_number
from deconfounder.simulate.simulation import Simulation

World = Literal[
    "twin",
    "independent_pair",
    "jointly_confounded",
    "driving_cause",
    "single_cause",
    "mediator",
    "selected_outcome",
]


def counter_example(name: World, n: int = 2000, *, seed: int = 0) -> Simulation:
    """Eight causes with loadings from 0.6 to 1.2 on one confounder; only the first has an effect.

    Parameters
    ----------
    name
        What is changed. ``twin`` has no confounding, and effects that give the same distribution
        of the data. ``independent_pair`` has two independent causes, each with a confounder.
        ``jointly_confounded`` has two binary causes, whose noise predicts the outcome together but
        not singly. In ``driving_cause`` the last cause drives the others, and nothing is hidden.
        ``single_cause`` adds a confounder of the first cause, ``mediator`` a covariate that
        carries its effect, and ``selected_outcome`` hides the lower half of the outcomes.

    Returns
    -------
    Simulation
        With the true effect of each cause.

    Examples
    --------
    >>> dc.simulate.counter_example("independent_pair").effects.tolist()
    [1.0, 0.0]
    """
    one_of("name", name, get_args(World))
    n, rng = whole_number("n", n, 1), np.random.default_rng(whole_number("seed", seed))
    size = 2 if name in ("independent_pair", "jointly_confounded") else 8
    loadings, truth = rng.uniform(0.6, 1.2, size), np.eye(size)[0]
    shared, other, noise = rng.standard_normal((3, n))
    own = rng.standard_normal((n, size))
    causes, rest = np.outer(shared, loadings) + own, 2 * shared + noise
    covariates = {}
    if name == "twin":
        unknown = 1 / (1 + loadings @ loadings)
        truth, rest = truth + 2 * unknown * loadings, np.sqrt(1 + 4 * unknown) * noise
    elif name == "independent_pair":
        causes, rest = own + np.column_stack([shared, other]), shared + other + noise
    elif name == "jointly_confounded":
        flips = own > 0.5
        causes = 1.0 * (flips ^ (shared > 0)[:, None])
        centred = flips - flips.mean(axis=0)
        rest += 8 * centred.prod(axis=1)
    elif name == "driving_cause":
        causes[:, -1], truth[-1], rest = shared, 1.0, noise
    elif name == "single_cause":
        causes[:, 0] += other
        rest += 2 * other
    elif name == "mediator":
        covariates["mediator"] = causes[:, 0] + other
        rest += other
    outcome = causes @ truth + rest
    if name == "selected_outcome":
        outcome[outcome < np.median(outcome)] = np.nan
    names = [f"cause_{at + 1}" for at in range(size)]
    return Simulation(
        data=pd.DataFrame(causes, columns=names).assign(outcome=outcome, **covariates),
        roles={"causes": names, "outcome": "outcome", "covariates": list(covariates)},
        effects=pd.Series(truth, pd.Index(names, name="cause"), name="truth"),
        confounders=pd.DataFrame({"confounder_0": shared, "confounder_1": other}),
    )
