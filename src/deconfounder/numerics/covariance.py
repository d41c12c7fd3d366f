"""A covariance matrix that is formed only when it is smaller than the rows behind it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import scipy.linalg

from deconfounder.numerics.arrays import Floats, Ints, orthonormal, squared_norms

# Up to this many columns, exact eigenvectors are quicker than iterating towards them.
EXACT_COLUMNS = 300


def is_formed(n_rows: int, n_columns: int) -> bool:
    """Whether data of this shape get a columns-by-columns matrix."""
    return n_columns <= max(EXACT_COLUMNS, min(n_rows // 2, 2000))


@dataclass(frozen=True, kw_only=True, eq=False)
class Covariance:
    """``matrix``, or else ``rows' rows / total`` with its diagonal raised to ``variances``."""

    variances: Floats
    count: float  # the number of independent rows that it is worth
    matrix: Floats | None = None
    rows: Floats | None = None
    total: float = 1.0

    @classmethod
    def of_matrix(cls, matrix: Floats, count: float) -> Self:
        return cls(variances=np.diag(matrix).copy(), count=count, matrix=matrix)

    @classmethod
    def of_rows(cls, rows: Floats, total: float, count: float) -> Self:
        """From centred rows, whose cross-products are to be divided by ``total``."""
        if is_formed(*rows.shape):
            return cls.of_matrix(rows.T @ rows / total, count)
        return cls(variances=squared_norms(rows.T) / total, count=count, rows=rows, total=total)

    @property
    def dense(self) -> Floats:
        assert self.matrix is not None, "only for covariances that were formed"
        return self.matrix

    @property
    def least_eigenvalue(self) -> float:
        """Of the correlation matrix."""
        scale = np.sqrt(self.variances)
        return float(np.linalg.eigvalsh(self.dense / np.outer(scale, scale))[0])

    def select(self, columns: Ints) -> Self:
        return self.of_matrix(self.dense[np.ix_(columns, columns)], self.count)

    def times(self, vectors: Floats) -> Floats:
        """The product with a (columns, k) matrix."""
        if self.rows is None:
            return self.dense @ vectors
        return ((self.rows @ vectors).T @ self.rows).T / self.total + self._raised * vectors

    @cached_property
    def _raised(self) -> Floats:
        assert self.rows is not None
        return (self.variances - squared_norms(self.rows.T) / self.total)[:, None]

    def leading(self, scale: Floats, rank: int, start: Floats | None) -> tuple[Floats, Floats]:
        """At least ``rank`` leading eigenpairs, after dividing each column by its ``scale``."""
        size = len(scale)
        if not rank:
            return np.zeros(0), np.zeros((size, 0))
        if size <= EXACT_COLUMNS:
            values, vectors = scipy.linalg.eigh(
                self.dense / np.outer(scale, scale),
                subset_by_index=(size - rank, size - 1),
                driver="evx",
                check_finite=False,
            )
            return values[::-1], vectors[:, ::-1]
        return self._iterate(scale[:, None], rank, np.zeros((size, 0)) if start is None else start)

    def _iterate(self, scale: Floats, rank: int, start: Floats) -> tuple[Floats, Floats]:
        """Subspace iteration. From the vectors of a nearby problem it takes two passes."""
        width = min(rank + 8, len(scale))
        fresh = np.random.default_rng(0).standard_normal((len(scale), width))[:, start.shape[1] :]
        image = np.hstack([start[:, :width], fresh])
        previous = np.zeros(rank)
        for _ in range(50):
            basis = orthonormal(image)
            image = self.times(basis / scale) / scale
            values, rotation = np.linalg.eigh(basis.T @ image)
            values, rotation = values[::-1], rotation[:, ::-1]
            # Vectors at the edge of the noise never settle, and no answer depends on them.
            tolerance = np.where(values[:rank] > 2 * values[-1], 1e-5, 1e-2)
            if np.all(np.abs(values[:rank] - previous) <= tolerance * values[:rank]):
                break
            previous, image = values[:rank], image @ rotation
        return values, basis @ rotation


def wishart_roots(size: int, count: float, n_draws: int, rng: np.random.Generator) -> Floats:
    """Roots R for which ``R R'`` is the sample covariance of ``count`` standard normal rows."""
    if count <= size:
        return rng.standard_normal((n_draws, size, round(count))) / np.sqrt(round(count))
    roots = np.tril(rng.standard_normal((n_draws, size, size)), -1)
    diagonal = np.arange(size)
    roots[:, diagonal, diagonal] = np.sqrt(rng.chisquare(count - diagonal, (n_draws, size)))
    return roots / np.sqrt(count)
