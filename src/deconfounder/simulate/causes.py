"""Many causes that share hidden confounders."""

from typing import Literal

import numpy as np
import pandas as pd

from deconfounder.data.arguments import number, one_of, whole_number
from deconfounder.simulate.simulation import Simulation


def many_causes(
    n: int = 2000,
    *,
    n_causes: int = 20,
    rank: int = 2,
    effects: Literal["sparse", "dense", "aligned"] = "sparse",
    confounding: float = 2.0,
    positive: bool = False,
    seed: int = 0,
) -> Simulation:
    """Causes with N(0, 0.8²) loadings on standard normal confounders, and unit noise throughout.

    Parameters
    ----------
    effects
        ``dense`` effects are N(0, 0.5²), and a fifth of ``sparse`` ones are. ``aligned`` effects
        are proportional to the loadings, which defeats the estimate but not the bounds.
    confounding
        The confounders' coefficients on the outcome have length ``confounding * sqrt(rank)``.
    positive
        Make all loadings and effects positive.
    """
    one_of("effects", effects, ["sparse", "dense", "aligned"])
    n, n_causes, rank = (
        whole_number("n", n, 1),
        whole_number("n_causes", n_causes, 1),
        whole_number("rank", rank, 1),
    )
    rng = np.random.default_rng(seed)
    loadings = rng.normal(0, 0.8, (n_causes, rank))
    truth = rng.normal(0, 0.5, n_causes)
    direction = rng.standard_normal((2, rank))
    direction /= np.linalg.norm(direction, axis=1, keepdims=True)
    if positive:
        loadings, truth = np.abs(loadings), np.abs(truth)
    if effects == "sparse":
        truth[rng.permutation(n_causes)[max(1, round(n_causes / 5)) :]] = 0
    elif effects == "aligned":
        truth = loadings @ direction[1] * 0.5 / 0.8
    hidden = rng.standard_normal((n, rank))
    causes = hidden @ loadings.T + rng.standard_normal((n, n_causes))
    pull = direction[0] * number("confounding", confounding, 0) * np.sqrt(rank)
    outcome = causes @ truth + hidden @ pull + rng.standard_normal(n)
    names = [f"cause_{j + 1}" for j in range(n_causes)]
    return Simulation(
        data=pd.DataFrame(np.column_stack([causes, outcome]), columns=[*names, "outcome"]),
        roles={"causes": names, "outcome": "outcome"},
        effects=pd.Series(truth, pd.Index(names, name="cause"), name="truth"),
        confounders=pd.DataFrame(hidden).add_prefix("confounder_"),
    )
