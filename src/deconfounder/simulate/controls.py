"""A treatment with control outcomes, and a panel."""

from typing import Literal

import numpy as np
import pandas as pd

from deconfounder.data.arguments import number, one_of, whole_number
from deconfounder.errors import InputError
from deconfounder.simulate.simulation import Simulation


def control_outcomes(
    n: int = 2000,
    *,
    n_controls: int = 20,
    rank: int = 3,
    loading_sd: float = 1.0,
    outcome: Literal["real", "binary", "count"] = "real",
    seed: int = 0,
) -> Simulation:
    """Normal confounders drive a binary treatment, the outcome, and controls with unit noise.

    The effect is 1 on a real outcome, and 1 and 0.5 on the link of a binary or count one. The
    truth is the effect on the treated, as a difference in means. A small ``loading_sd`` makes the
    controls weak.

    Returns
    -------
    Simulation
        With the true effect on the treated.

    Examples
    --------
    >>> dc.simulate.control_outcomes(100, n_controls=2).roles["controls"]
    ['control_1', 'control_2']
    """
    one_of("outcome", outcome, ["real", "binary", "count"])
    n, rank = whole_number("n", n, 1), whole_number("rank", rank, 1)
    size = whole_number("n_controls", n_controls, 1)
    rng = np.random.default_rng(whole_number("seed", seed))
    hidden = rng.standard_normal((n, rank))
    loadings = rng.normal(0, number("loading_sd", loading_sd, 0), (rank, size))
    controls = hidden @ loadings + rng.standard_normal((n, size))
    index = hidden.sum(axis=1) / np.sqrt(rank)
    treated = rng.logistic(index - 0.5) > 0
    if outcome == "real":
        y, truth = treated + 2 * index + rng.standard_normal(n), 1.0
    else:
        arms = np.array([[0], [1]])
        chances = 1 / (1 + np.exp(1 - arms - 1.5 * index))
        means = chances if outcome == "binary" else np.exp((arms + index) / 2)
        mean, truth = np.where(treated, means[1], means[0]), np.mean((means[1] - means[0])[treated])
        y = rng.binomial(1, mean) if outcome == "binary" else rng.poisson(mean)
    names = [f"control_{j + 1}" for j in range(size)]
    return Simulation(
        data=pd.DataFrame(
            np.column_stack([treated, y, controls]), columns=["treatment", "outcome", *names]
        ),
        roles={"treatment": "treatment", "outcome": "outcome", "controls": names},
        effects=pd.Series([truth], pd.Index(["treatment"], name="treatment"), name="truth"),
        confounders=pd.DataFrame(hidden).add_prefix("confounder_"),
    )


def panel(
    n_units: int = 40,
    n_periods: int = 30,
    *,
    n_treated: int = 1,
    after: int = 8,
    staggered: bool = False,
    rank: int = 2,
    seed: int = 0,
) -> Simulation:
    """Units load on random walks, and those with high loadings tend to be treated. The effect is 2.

    Treatment covers the last ``after`` periods, or if ``staggered`` from half of them to all.

    Returns
    -------
    Simulation
        With a row of data for each unit and period.

    Examples
    --------
    >>> dc.simulate.panel(n_units=10, n_periods=20).data.shape
    (200, 4)
    """
    if not (
        0 < whole_number("n_treated", n_treated) < n_units
        and 0 < whole_number("after", after) < n_periods
    ):
        raise InputError("There must be treated and untreated units, and periods before and after.")
    rng = np.random.default_rng(whole_number("seed", seed))
    loadings = rng.standard_normal((n_units, whole_number("rank", rank, 1)))
    walks = rng.normal(0.1, 0.4, (rank, n_periods)).cumsum(axis=1)
    starts = np.full(n_units, n_periods)
    chosen = np.argsort(-rng.gumbel(loadings[:, 0]))[:n_treated]
    starts[chosen] = n_periods - after + staggered * rng.integers(after // 2 + 1, size=n_treated)
    flags = np.arange(n_periods) >= starts[:, None]
    levels = rng.normal(10, 2, (n_units, 1)) + rng.standard_normal(n_periods)
    y = levels + loadings @ walks + 2 * flags + rng.normal(0, 0.5, flags.shape)
    units = [f"unit_{i + 1}" for i in range(n_units)]
    columns = {
        "unit": np.repeat(units, n_periods),
        "period": np.tile(np.arange(1, n_periods + 1), n_units),
    }
    return Simulation(
        data=pd.DataFrame(columns | {"outcome": y.ravel(), "treatment": flags.ravel().astype(int)}),
        roles={"unit": "unit", "time": "period", "outcome": "outcome", "treatment": "treatment"},
        effects=pd.Series([2.0], pd.Index(["treatment"], name="treatment"), name="truth"),
        confounders=pd.DataFrame(loadings, units).add_prefix("confounder_"),
    )
