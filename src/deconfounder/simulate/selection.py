"""Ten foods and body fat, in a survey that healthy people tend to finish (thesis appendix B.3)."""

import numpy as np
import pandas as pd

from deconfounder.data.arguments import number, whole_number
from deconfounder.simulate.simulation import Simulation


def selected_causes(
    n: int = 4000, *, selection: float = 1.0, modification: float = 0.0, seed: int = 0
) -> Simulation:
    """Lifestyle confounds all foods, veganism drives them all, and burger shops confound the first.

    Only the shops are measured. The last three foods have no effect. Loadings are N(0, 0.8²),
    effects N(0, 0.5²), and all noise is standard normal.

    Parameters
    ----------
    selection
        The slope on lifestyle of the log odds of having an outcome. About half the rows have one.
    modification
        How much the first food's effect grows with each unit of lifestyle. The truth is the
        average effect over all rows.

    Returns
    -------
    Simulation
        Its ``body_fat`` is missing in the rows that were not selected.

    Examples
    --------
    >>> dc.simulate.selected_causes().roles["null_causes"]
    ['food_8', 'food_9', 'food_10']
    """
    n, rng = whole_number("n", n, 1), np.random.default_rng(whole_number("seed", seed))
    loadings, truth = rng.normal(0, 0.8, (2, 10)), np.append(rng.normal(0, 0.5, 7), np.zeros(3))
    hidden, shops = rng.standard_normal((n, 2)), rng.standard_normal(n)
    foods = hidden @ loadings + rng.standard_normal((n, 10))
    foods[:, 0] += shops
    lifestyle = hidden[:, 0]
    fat = foods @ truth - 2 * lifestyle + shops + rng.standard_normal(n)
    fat += number("modification", modification, -np.inf, ends="()") * lifestyle * foods[:, 0]
    fat[rng.logistic(number("selection", selection, -np.inf, ends="()") * lifestyle) < 0] = np.nan
    names = [f"food_{at + 1}" for at in range(10)]
    return Simulation(
        data=pd.DataFrame(foods, columns=names).assign(shops=shops, body_fat=fat),
        roles={
            "causes": names,
            "outcome": "body_fat",
            "covariates": ["shops"],
            "null_causes": names[7:],
        },
        effects=pd.Series(truth, pd.Index(names, name="cause"), name="truth"),
        confounders=pd.DataFrame(hidden, columns=["lifestyle", "vegan"]),
    )
