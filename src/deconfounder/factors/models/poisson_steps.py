"""Coordinate ascent for Poisson factorisation (Gopalan, Hofman and Blei 2015).

Each side, rows or columns, has gamma posteriors. A pass costs one visit to each non-zero count.
"""

import math
from dataclasses import dataclass

import numpy as np

from deconfounder.numerics.arrays import Floats, Ints
from deconfounder.numerics.blocks import map_blocks, spans
from deconfounder.numerics.cells import Counts
from deconfounder.numerics.compiled import kernel
from deconfounder.numerics.vectors import add_four_rows, ask_ahead, four_cells, four_products, table


@dataclass(frozen=True, kw_only=True, eq=False)
class Gamma:
    shape: Floats  # (entries, rank)
    rate: Floats

    @property
    def mean(self) -> Floats:
        return self.shape / self.rate

    @property
    def mean_covariance(self) -> Floats:
        return np.diag((self.shape / self.rate**2).mean(axis=0, dtype=float))

    def draw(self, rng: np.random.Generator) -> Floats:
        return np.maximum(rng.gamma(self.shape) / self.rate, 1e-300)


@kernel
def _geometric_means(shape: Floats, rate: Floats, out: Floats) -> None:
    """``exp(digamma(shape)) / rate``, by the recurrence and then the asymptotic series."""
    for i in range(shape.shape[0]):
        for f in range(shape.shape[1]):
            x = np.float64(shape[i, f])
            below = 0.0
            if x < 3:
                below = (3 * x * x + 6 * x + 2) / (x * (x + 1) * (x + 2))
                x += 3
            x -= 0.5
            value = x + (1 / 24 - 37 / (5760 * x * x)) / x
            out[i, f] = (value * math.exp(-below) if below else value) / rate[i, f] + 1e-15


@kernel
def _allocate(
    starts: Ints, others: Ints, counts: Floats, own: Floats, other: Floats, out: Floats
) -> None:
    """Share each count among the factors, and add the shares up by row."""
    width = own.shape[1]
    for i in range(len(own)):
        stop = starts[i + 1]
        for at in range(starts[i], stop, 4):
            ask_ahead(other, others, at)
            p, q, r, s = four_cells(at, stop)
            rows = others[p] * width, others[q] * width, others[r] * width, others[s] * width
            a, b, c, d = four_products(own, i * width, other, rows, 0, width)
            shares = counts[p] / a, counts[q] / b, counts[r] / c, counts[s] / d
            add_four_rows(out, i * width, other, rows, shares, stop - at, 0, width)
        for f in range(width):
            out[i, f] *= own[i, f]


class Side:
    """The posteriors of the rows, or of the columns, as they are being fitted."""

    def __init__(self, posterior: Gamma):
        self.rank = posterior.shape.shape[1]
        self.posterior = Gamma(
            shape=posterior.shape.astype(np.float32), rate=posterior.rate.astype(np.float32)
        )
        self.weights = table(self.posterior.shape)
        _geometric_means(self.posterior.shape, self.posterior.rate, self.weights)
        self.mean = self.posterior.mean

    def update(self, counts: Counts, other: "Side", prior_shape: float, prior_rate: Floats) -> None:
        """Given the other side. ``prior_rate`` has a row for each of this side's."""
        matrix, posterior = counts.values, self.posterior
        totals = np.ones(len(other.mean), np.float32) @ other.mean

        def of_block(span: slice) -> None:
            shares = np.zeros_like(self.weights[span])
            starts = matrix.indptr[span.start : span.stop + 1]
            _allocate(
                starts, matrix.indices, matrix.data, self.weights[span], other.weights, shares
            )
            exposure = (
                totals
                if counts.missing is None
                else np.maximum(totals - counts.missing[span] @ other.mean, 0)
            )
            np.add(shares[:, : self.rank], prior_shape, out=posterior.shape[span])
            np.add(prior_rate[span], exposure, out=posterior.rate[span])
            _geometric_means(posterior.shape[span], posterior.rate[span], self.weights[span])
            np.divide(posterior.shape[span], posterior.rate[span], out=self.mean[span])

        per_row = matrix.nnz // len(self.mean) + self.rank
        map_blocks(of_block, spans(len(self.mean), per_row, 1 << 18))
