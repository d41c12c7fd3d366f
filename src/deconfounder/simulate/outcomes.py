"""One treatment and many outcomes that share hidden confounders."""

from typing import Literal

import numpy as np
import pandas as pd

from deconfounder.data.arguments import number, one_of, whole_number
from deconfounder.simulate.simulation import Simulation


def many_outcomes(
    n: int = 1000,
    *,
    n_outcomes: int = 10,
    rank: int = 2,
    r2: float = 0.5,
    binary: bool = False,
    effects: Literal["slides", "sparse", "dense", "aligned", "cancelling"] = "slides",
    seed: int = 0,
) -> Simulation:
    """The slides' simulation: each effect is 1, except those on the first two and last outcomes.

    Loadings are N(0, 1) and noise has unit variance.

    Parameters
    ----------
    r2
        The share of the treatment's variance that the confounders explain.
    binary
        Treat about half the rows, in place of giving a normal dose.
    effects
        ``dense`` effects are N(0, 0.5²), and a fifth of ``sparse`` ones are. Two kinds defeat the
        default estimate: ``aligned`` effects move the first factor by 0.5, and ``cancelling`` ones
        are the opposite of the confounding. The first two outcomes of each of these have none.

    Returns
    -------
    Simulation
        With the true effect on each outcome.

    Examples
    --------
    >>> dc.simulate.many_outcomes(n_outcomes=5).effects.tolist()
    [0.0, 0.0, 1.0, 1.0, 0.0]
    """
    one_of("effects", effects, ["slides", "sparse", "dense", "aligned", "cancelling"])
    n, rank = whole_number("n", n, 1), whole_number("rank", rank, 1)
    n_outcomes = whole_number("n_outcomes", n_outcomes, 1)
    rng = np.random.default_rng(whole_number("seed", seed))
    loadings = rng.standard_normal((n_outcomes, rank))
    shift = rng.standard_normal(rank)
    shift *= np.sqrt(number("r2", r2, 0, 1) / (1 - r2)) / np.linalg.norm(shift)
    treatment = rng.integers(2, size=n).astype(float) if binary else rng.standard_normal(n)
    # Given the treatment the confounders have unit variance, as in the slides' equation.
    centred = 2 * treatment - 1 if binary else treatment
    hidden = np.outer(centred, shift) + rng.standard_normal((n, rank))
    outcomes = hidden @ loadings.T + rng.standard_normal((n, n_outcomes))
    place = np.arange(n_outcomes)
    dense = rng.normal(0, 0.5, n_outcomes)
    truth = {
        "slides": 1.0 * ((place >= 2) & (place < n_outcomes - 1)),
        "sparse": dense * (place >= n_outcomes - max(1, round(n_outcomes / 5))),
        "dense": dense,
        "aligned": loadings[:, 0] / 2 * (place >= 2),
        "cancelling": -loadings @ shift * (1 + binary) * (place >= 2),
    }[effects]
    outcomes += np.outer(treatment, truth)
    names = [f"outcome_{j + 1}" for j in range(n_outcomes)]
    return Simulation(
        data=pd.DataFrame(np.column_stack([treatment, outcomes]), columns=["treatment", *names]),
        roles={"treatment": "treatment", "outcomes": names},
        effects=pd.Series(truth, pd.Index(names, name="outcome"), name="truth"),
        confounders=pd.DataFrame(hidden).add_prefix("confounder_"),
    )
