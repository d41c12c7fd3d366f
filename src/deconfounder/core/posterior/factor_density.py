"""The posterior density of a factor model, given only a correlation matrix.

Loadings are N(0, 1), each noise variance is lognormal(log mu, 1) and mu is half-Cauchy. A
position holds the loadings factor by factor, the log noise variances, and log mu.

The rotations are left in. Fixing them with a triangle pinches the posterior wherever a factor
is weak, and chains then stick.
"""

import math

import numpy as np

from deconfounder.core.arrays import Floats
from deconfounder.core.compiled import cholesky, kernel, solve_lower, solve_upper

# The correlation matrix, its degrees of freedom, and the scratch arrays of ``workspace``.
Target = tuple[Floats, float, Floats, Floats, Floats, Floats, Floats]


def workspace(correlation: Floats, count: float, rank: int) -> Target:
    """One for each thread. Allocating inside the density would double its cost."""
    size = len(correlation)
    return (
        np.ascontiguousarray(correlation),
        float(count),
        np.zeros((rank, size)),
        np.zeros((rank, size)),
        np.zeros((rank, size)),
        np.zeros((rank, rank)),
        np.zeros(size),
    )


def to_position(loadings: Floats, noise: Floats) -> Floats:
    return np.concatenate([loadings.T.ravel(), np.log(noise), [np.log(noise).mean()]])


def from_positions(positions: Floats, size: int, rank: int) -> tuple[Floats, Floats]:
    """Loadings (..., size, rank) and noise variances (..., size)."""
    loadings = positions[..., : size * rank].reshape(*positions.shape[:-1], rank, size)
    return loadings.mT, np.exp(positions[..., size * rank : -1])


@kernel
def log_density(position: Floats, gradient: Floats, target: Target) -> float:
    """The log posterior up to a constant. Its gradient is written to ``gradient``."""
    correlation, count, weighted, scoring, image, square, precision = target
    rank, size = scoring.shape
    noises = rank * size
    log_mu = position[-1]
    for j in range(size):
        precision[j] = math.exp(-position[noises + j])

    # By Woodbury's identity the inverse covariance is diag(precision) - weighted' scoring.
    for f in range(rank):
        for j in range(size):
            scoring[f, j] = weighted[f, j] = position[f * size + j] * precision[j]
        for g in range(f + 1):
            total = 1.0 if f == g else 0.0
            for j in range(size):
                total += weighted[f, j] * position[g * size + j]
            square[f, g] = total
    cholesky(square)
    solve_lower(square, scoring)
    solve_upper(square, scoring)

    volume = 1.0
    for f in range(rank):
        volume *= square[f, f]
        for j in range(size):
            total = 0.0
            for i in range(size):
                total += correlation[j, i] * scoring[f, i]
            image[f, j] = total
    value = log_mu - math.log(1 + math.exp(2 * log_mu)) - count * math.log(volume)

    for f in range(rank):
        for g in range(rank):
            total = 0.0
            for j in range(size):
                total += weighted[g, j] * image[f, j]
            square[f, g] = total

    gradient[-1] = -math.tanh(log_mu)
    for j in range(size):
        misfit, turning = correlation[j, j] * precision[j], 0.0
        for f in range(rank):
            loading = position[f * size + j]
            slope = scoring[f, j] - precision[j] * image[f, j]
            for g in range(rank):
                slope += square[f, g] * scoring[g, j]
            gradient[f * size + j] = -count * slope - loading
            misfit -= weighted[f, j] * image[f, j]
            turning += slope * loading
            value -= loading**2 / 2
        spread = position[noises + j] - log_mu
        value -= (count * (position[noises + j] + misfit) + spread**2) / 2
        gradient[noises + j] = -count * (1 - misfit - turning) / 2 - spread
        gradient[-1] += spread
    return value
