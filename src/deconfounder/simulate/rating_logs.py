"""Ratings whose exposure and value share hidden confounders (the thesis's section 7.2.2)."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from deconfounder.data.arguments import number, whole_number
from deconfounder.errors import InputError
from deconfounder.numerics.blocks import spans
from deconfounder.simulate.simulation import Simulation

MOST_PAIRS = 2_000_000_000


@dataclass(frozen=True, kw_only=True, eq=False)
class RatingsSimulation(Simulation):
    """``effects`` is each item's expected rating if every user were shown it."""

    # Ratings of items shown at random, none of them in the log, each with its ``expected`` value.
    test: pd.DataFrame


def ratings(
    n_users: int = 1000,
    n_items: int = 1000,
    *,
    rank: int = 10,
    correlation: float = 0.6,
    strength: float = 3.0,
    n_test: int = 20,
    seed: int = 0,
) -> RatingsSimulation:
    """A log of ratings from 1 to 5, and a randomised test set.

    Confounders, tastes and item attributes are gamma, with shape and scale 0.3. With
    ``correlation`` and ``strength`` both zero, what a user sees is unrelated to their tastes.

    Parameters
    ----------
    correlation
        The confounders' share in the users' tastes.
    strength
        The confounders' direct effect on ratings.
    n_test
        How many unseen items each user is asked to rate.

    Returns
    -------
    RatingsSimulation
        With the log in ``data``, and the randomised ratings in ``test``.

    Examples
    --------
    >>> dc.simulate.ratings(50, 50).test.columns.tolist()
    ['user', 'item', 'rating', 'expected']
    """
    n_users, n_items = whole_number("n_users", n_users, 1), whole_number("n_items", n_items, 1)
    rank, n_test = whole_number("rank", rank, 1), min(whole_number("n_test", n_test, 1), n_items)
    correlation = number("correlation", correlation, 0, 1, "[]")
    strength = number("strength", strength, 0)
    if n_users * n_items > MOST_PAIRS:
        raise InputError(
            f"{n_users:,} users and {n_items:,} items are over the limit of {MOST_PAIRS:,} "
            "simulated pairs. Ask for fewer."
        )
    rng = np.random.default_rng(whole_number("seed", seed))
    hidden, own, attributes = (rng.gamma(0.3, 0.3, (n, rank)) for n in (n_users, n_users, n_items))
    tastes = (correlation + strength) * hidden + (1 - correlation) * own
    logs: list[pd.DataFrame] = []
    tests: list[pd.DataFrame] = []
    totals = np.zeros(n_items)
    for span in spans(n_users, n_items):
        rates = tastes[span] @ attributes.T
        seen = rng.random(rates.shape) < -np.expm1(-hidden[span] @ attributes.T)
        lots = rng.random(rates.shape) + seen
        asked = (lots <= np.partition(lots, n_test - 1, axis=1)[:, [n_test - 1]]) & ~seen
        for shown, parts in ((seen, logs), (asked, tests)):
            users, items = np.nonzero(shown)
            values = np.minimum(1 + rng.poisson(rates[shown]), 5)
            parts.append(
                pd.DataFrame({"user": users + span.start, "item": items, "rating": values})
            )
        # The mean of min(1 + Poisson, 5).
        expected = 5 - np.exp(-rates) * (4 + rates * (3 + rates * (1 + rates / 6)))
        tests[-1]["expected"] = expected[asked]
        totals += expected.sum(axis=0)
    return RatingsSimulation(
        data=pd.concat(logs, ignore_index=True),
        roles={"user": "user", "item": "item", "rating": "rating"},
        effects=pd.Series(totals / n_users, pd.RangeIndex(n_items, name="item"), name="truth"),
        confounders=pd.DataFrame(hidden).add_prefix("confounder_").rename_axis("user"),
        test=pd.concat(tests, ignore_index=True),
    )
