"""Split rows at random, in a way that their order cannot change."""

import numpy as np

from deconfounder.numerics.arrays import Floats, Ints, rounded_off, stable_argsort, zero_filled

FOLDS = 5


def stable_order(rows: Floats, seed: int, clusters: Ints | None = None) -> Ints:
    """Shuffle the rows (or clusters) in a way that their order, units and signs cannot change."""
    filled = zero_filled(rows)
    spread = np.maximum(np.einsum("ij,ij->j", filled, filled) / len(rows), 1e-300)
    size = np.einsum("ij,ij,j->i", filled, filled, 1 / spread)
    order = stable_argsort(rounded_off(size if clusters is None else np.bincount(clusters, size)))
    return np.random.default_rng([seed, 5]).permutation(order)


def assign_folds(order: Ints, clusters: Ints | None) -> Ints:
    """From their ``stable_order``. Whole clusters are held out together."""
    folds = np.empty(len(order), np.int8)
    folds[order] = np.arange(len(order)) % FOLDS
    return folds if clusters is None else folds[clusters]
