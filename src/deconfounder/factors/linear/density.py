"""The posterior density of a factor model, given only a correlation matrix.

Loadings are N(0, 1), each noise variance is lognormal(log mu, 1) and mu is half-Cauchy. A
position holds the loadings factor by factor, the log noise variances, and log mu.

The rotations are left in. Fixing them with a triangle pinches the posterior wherever a factor
is weak, and chains then stick.
"""

import math

import numpy as np

from deconfounder.numerics.arrays import Floats
from deconfounder.numerics.compiled import inlined, kernel
from deconfounder.numerics.vectors import (
    LANES,
    add_product,
    aligned_zeros,
    load,
    padded,
    repeat,
    store,
)

# Square tables, padded to whole vectors; the degrees of freedom; the columns; and the rank.
Target = tuple[Floats, float, int, int]
# One array holds every table, as counting references to several would cost as much as their sums.
_TABLES = range(8)
_CORRELATION, _LOADINGS, _WEIGHTED, _SCORING, _IMAGE, _SQUARE, _TURNED, _PRECISION = _TABLES


def workspace(correlation: Floats, count: float, rank: int) -> Target:
    """One for each thread. Allocating inside the density would double its cost."""
    size, side = len(correlation), padded(len(correlation))
    tables = aligned_zeros(len(_TABLES) * side, side, float).reshape(-1, side, side)
    tables[_CORRELATION, :size, :size] = correlation
    return tables, float(count), size, rank


def to_position(loadings: Floats, noise: Floats) -> Floats:
    return np.concatenate([loadings.T.ravel(), np.log(noise), [np.log(noise).mean()]])


def from_positions(positions: Floats, size: int, rank: int) -> tuple[Floats, Floats]:
    """Loadings (..., size, rank) and noise variances (..., size)."""
    loadings = positions[..., : size * rank].reshape(*positions.shape[:-1], rank, size)
    return loadings.mT, np.exp(positions[..., size * rank : -1])


@inlined
def _multiply(
    tables: Floats, out: int, left: int, right: int, rows: int, depth: int, width: int
) -> None:
    """Set one table to the product of two others."""
    side = tables.shape[1]
    for i in range(rows):
        for at in range(0, width, LANES):
            total = repeat(0.0)
            for j in range(depth):
                row = load(tables, (right * side + j) * side + at)
                total = add_product(total, repeat(tables[left, i, j]), row)
            store(tables, (out * side + i) * side + at, total)


@inlined
def _add_row(tables: Floats, table: int, to: int, row: int, scale: float, width: int) -> None:
    side = tables.shape[1]
    for at in range(table * side * side, table * side * side + width, LANES):
        term = load(tables, at + row * side)
        store(
            tables, at + to * side, add_product(load(tables, at + to * side), repeat(scale), term)
        )


@kernel
def log_density(position: Floats, gradient: Floats, target: Target) -> float:
    """The log posterior up to a constant. Its gradient is written to ``gradient``."""
    tables, count, size, rank = target
    noises, log_mu = rank * size, position[-1]

    # By Woodbury's identity the inverse covariance is diag(precision) - weighted @ scoring.
    for j in range(size):
        precision = tables[_PRECISION, 0, j] = math.exp(-position[noises + j])
        for f in range(rank):
            loading = tables[_LOADINGS, f, j] = position[f * size + j]
            tables[_SCORING, f, j] = tables[_WEIGHTED, j, f] = loading * precision
    _multiply(tables, _SQUARE, _LOADINGS, _WEIGHTED, rank, size, rank)

    # Gauss-Jordan elimination of the identity plus that square, which needs no pivoting.
    volume = 1.0
    for f in range(rank):
        pivot = 1 + tables[_SQUARE, f, f]
        volume *= pivot
        for g in range(rank):
            if g != f:
                multiple = -tables[_SQUARE, g, f] / pivot
                _add_row(tables, _SQUARE, g, f, multiple, rank)
                _add_row(tables, _SCORING, g, f, multiple, size)
        tables[_PRECISION, 1, f] = 1 / pivot
    for f in range(rank):
        for j in range(size):
            tables[_SCORING, f, j] *= tables[_PRECISION, 1, f]

    _multiply(tables, _IMAGE, _SCORING, _CORRELATION, rank, size, size)
    _multiply(tables, _SQUARE, _IMAGE, _WEIGHTED, rank, size, rank)
    _multiply(tables, _TURNED, _SQUARE, _SCORING, rank, rank, size)

    mu_squared = math.exp(2 * log_mu)
    value = log_mu - math.log(1 + mu_squared) - count * math.log(volume) / 2
    pull = 2 / (1 + mu_squared) - 1
    for j in range(size):
        precision = tables[_PRECISION, 0, j]
        misfit, turning = tables[_CORRELATION, j, j] * precision, 0.0
        for f in range(rank):
            loading, image = tables[_LOADINGS, f, j], precision * tables[_IMAGE, f, j]
            slope = tables[_SCORING, f, j] - image + tables[_TURNED, f, j]
            gradient[f * size + j] = -count * slope - loading
            misfit -= loading * image
            turning += slope * loading
            value -= loading**2 / 2
        spread = position[noises + j] - log_mu
        value -= (count * (position[noises + j] + misfit) + spread**2) / 2
        gradient[noises + j] = -count * (1 - misfit - turning) / 2 - spread
        pull += spread
    gradient[-1] = pull
    return value
