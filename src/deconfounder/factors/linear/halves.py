"""Split columns into two measures of the same factors."""

import numpy as np

from deconfounder.numerics.arrays import Floats, Ints, rounded_off, squared_norms

_SPLITS = 40


def best_halves(relative: Floats, seed: int) -> list[Ints]:
    """Of some random splits, the one whose weaker half knows the factors best.

    ``relative`` holds each column's loadings, in units of its own noise.
    """
    order = np.argsort(rounded_off(squared_norms(relative)), kind="stable")
    rng = np.random.default_rng([seed, 17])
    splits = [np.array_split(rng.permutation(order), 2) for _ in range(_SPLITS)]
    return max(
        splits,
        key=lambda halves: min(np.linalg.eigvalsh(relative[h].T @ relative[h])[0] for h in halves),
    )
