"""Find columns whose loadings the data do not identify."""

import numpy as np
from scipy.special import chdtri

from deconfounder.factors.linear.fit import Factors, best_of_starts, fit_factors, largest_rank
from deconfounder.numerics.arrays import Bools, squared_norms
from deconfounder.numerics.covariance import Covariance


def _evidence(covariance: Covariance, rank: int) -> float:
    """Twice the log likelihood that the last factor gains."""
    size = len(covariance.variances)
    fewer = best_of_starts(covariance, rank - 1)
    if rank > largest_rank(size):
        best = -(np.linalg.slogdet(2 * np.pi * covariance.dense)[1] + size) / 2
    else:
        best = fit_factors(covariance, rank, start=fewer, tolerance=1e-2).log_score(covariance)
    return float(2 * covariance.count * (best - fewer.log_score(covariance)))


def _chance(size: int, rank: int) -> float:
    """What a needless factor rarely gains. It picks the best of many directions."""
    free = size - rank + 1
    surplus = (free**2 - size - rank + 1) // 2
    return float(chdtri(max(min(surplus, 2 * free), 1), 0.01))


def unidentified_columns(covariance: Covariance, factors: Factors) -> Bools:
    """The columns of any factor that loads on only two.

    Such a factor fixes the product of its two loadings and neither of them (Anderson and Rubin
    1956). It is known by this: the evidence for it is clear, and goes when one column is removed.
    """
    size, rank = factors.loadings.shape
    flagged = np.zeros(size, dtype=bool)
    if covariance.matrix is None or covariance.count <= size:
        return flagged
    # A pair that has a factor to itself shares one whole dimension of the loadings.
    basis = np.linalg.qr(factors.loadings / np.sqrt(factors.noise)[:, None])[0]
    suspects = np.flatnonzero(squared_norms(basis) > 0.4)
    if not len(suspects):
        return flagged
    ties = np.abs(basis[suspects] @ basis.T) * (suspects[:, None] != np.arange(size))
    suspects = np.union1d(suspects, ties.argmax(axis=1))
    while rank and (whole := _evidence(covariance, rank)) < 2 * _chance(size, rank):
        rank -= 1
    for column in suspects if rank else []:
        rest = _evidence(covariance.select(np.delete(np.arange(size), column)), rank)
        flagged[column] = rest < min(_chance(size - 1, rank), whole / 4)
    return flagged
