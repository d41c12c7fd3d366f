"""Poisson factorisation: counts whose mean is a sum of non-negative factors."""

from dataclasses import dataclass, replace
from typing import Any, Protocol, Self

import numpy as np
import scipy.sparse
from scipy.special import gammaln, xlogy

from deconfounder.data.matrices import Reading, read_counts, read_first
from deconfounder.errors import InputError
from deconfounder.factors.models.poisson_steps import Gamma, Side
from deconfounder.factors.settings import Fitted, Settings
from deconfounder.factors.traits import Traits
from deconfounder.numerics.arrays import Floats
from deconfounder.numerics.blocks import serial_blas
from deconfounder.numerics.cells import Counts
from deconfounder.numerics.cluster import using, warn_if_distributed
from deconfounder.report.progress import announce

SHAPE = 0.3  # of every gamma prior; below 1, it favours few factors in each row
MOST_PASSES = 1000


class RowPrior(Protocol):
    """Gives the gamma prior rates of the factors, and learns as the posteriors change."""

    def rates(self, mean: Floats, learn: bool) -> Floats: ...

    def for_new_rows(self) -> Self: ...


@dataclass(kw_only=True, eq=False)
class Activity:
    """Each row has a rate of its own, so that busy and quiet rows share the factors."""

    typical: float = 1.0  # the prior mean of that rate

    def rates(self, mean: Floats, learn: bool) -> Floats:
        rank = mean.shape[1]
        rate = (1 + rank * SHAPE) / (1 / self.typical + mean @ np.ones(rank, mean.dtype))
        if learn:
            self.typical = float(rate.mean())
        return rate[:, None]

    def for_new_rows(self) -> Self:
        return replace(self)


def _change(rows: Side, before: Floats) -> float:
    """How far the first rows' factors moved in a pass, in their posterior standard deviations."""
    count, posterior = len(before), rows.posterior
    spread = np.sqrt(posterior.shape[:count]) / posterior.rate[:count]
    return float(np.abs(rows.mean[:count] - before).sum() / spread.sum())


@dataclass(frozen=True, kw_only=True, eq=False)
class PoissonFit(Fitted):
    """``count ~ Poisson(loadings @ z)``. The posteriors are independent gammas."""

    column_posterior: Gamma
    prior: RowPrior
    tolerance: float
    row_posterior: Gamma | None = None  # of the rows that it was fitted to

    @property
    def loadings(self) -> Floats:
        return self.column_posterior.mean.astype(float)

    def _counts(self, data: Any) -> Counts:
        width = len(self.column_posterior.shape)
        if self.missing or not scipy.sparse.issparse(data):
            data = self.read_new(data, width)
        return read_counts(data, self.columns, width)

    def _first_rows(self, counts: Counts) -> Side:
        rank = self.column_posterior.shape.shape[1]
        shape = np.repeat(SHAPE + counts.values.sum(axis=1)[:, None] / rank, rank, axis=1)
        return Side(Gamma(shape=shape + 1, rate=np.ones_like(shape) * self.loadings.sum(axis=0)))

    def infer(self, data: Any) -> Gamma:
        counts, prior = self._counts(data), self.prior.for_new_rows()
        rows, columns = self._first_rows(counts), Side(self.column_posterior)
        for _ in range(MOST_PASSES):
            before = rows.mean.copy()
            rows.update(counts, columns, SHAPE, prior.rates(rows.mean, learn=False))
            if _change(rows, before) < self.tolerance / 10:
                break
        return Gamma(
            shape=rows.posterior.shape.astype(float), rate=rows.posterior.rate.astype(float)
        )

    def refit(self, data: Any) -> Self:
        return self.ascend(self._counts(data))

    def ascend(self, counts: Counts) -> Self:
        """Coordinate ascent from these loadings."""
        by_column, prior, popularity = counts.transposed(), self.prior.for_new_rows(), Activity()
        rows, columns = self._first_rows(counts), Side(self.column_posterior)
        changes: list[float] = []
        with serial_blas():
            while len(changes) < MOST_PASSES:
                before = rows.mean[:2000].copy()
                rows.update(counts, columns, SHAPE, prior.rates(rows.mean, learn=True))
                columns.update(by_column, rows, SHAPE, popularity.rates(columns.mean, learn=True))
                changes.append(_change(rows, before))
                announce(f"Factorising counts: pass {len(changes)}")
                # The first passes can be slow too, while the factors are still alike.
                if len(changes) > 10 and changes[-1] < min(self.tolerance, changes[-2] + 1e-6):
                    break
        return replace(
            self,
            column_posterior=columns.posterior,
            row_posterior=rows.posterior,
            prior=prior.for_new_rows(),
            converged=len(changes) < MOST_PASSES,
        )

    def reconstruct(self, latent: Floats) -> Floats:
        return latent @ self.loadings.T

    def sample(self, latent: Floats, rng: np.random.Generator) -> Floats:
        return rng.poisson(self.reconstruct(latent)).astype(float)

    def log_likelihood(self, data: Any, latent: Floats) -> Floats:
        counts, mean = (self.read_new(data, len(self.loadings)), self.reconstruct(latent))
        return xlogy(counts, mean) - mean - gammaln(counts + 1)


@dataclass(frozen=True, kw_only=True)
class PoissonFactorization(Settings):
    """Hierarchical Poisson factorisation. Sparse data cost only their non-zeros."""

    traits = Traits(name="poisson", suits=lambda columns: columns.are_counts, non_negative=True)

    # Stop when a pass moves the factors by less than this share of their posterior sd. Going on
    # fits sparse counts more closely, and predicts them worse.
    tolerance: float = 0.04

    def _prior(self, rng: np.random.Generator) -> RowPrior:
        return Activity()

    def fit(self, data: Any, client: Any = None, *, missing: Any = None) -> PoissonFit:
        """A Dask ``client`` only reads Dask data: a pass would send it every row's factors."""
        with using(client):
            warn_if_distributed(type(self).__name__)
            reading = Reading(columns=None)
            # A sparse matrix may be too large to look through in full.
            if missing is not None or not scipy.sparse.issparse(data):
                data, reading = read_first(data, missing)
        counts = read_counts(data, reading.columns)
        self.require_rank(counts.values.shape, min(max(counts.values.shape), 500))
        if not counts.values.nnz:
            raise InputError("Every count is zero, so there is nothing to factorise.")
        rng = np.random.default_rng(self.seed)
        # Only the columns start at random, so the order of the rows does not matter.
        totals = counts.values.sum(axis=0)
        shape = (1 + totals[:, None] / self.rank) * rng.gamma(
            2, 0.5, (len(totals), self.rank)
        ) + SHAPE
        rate = np.full(
            shape.shape, np.sqrt(totals.sum() / self.rank * counts.values.shape[0] / len(totals))
        )
        start = PoissonFit(
            column_posterior=Gamma(shape=shape, rate=rate),
            prior=self._prior(rng),
            tolerance=self.tolerance,
            columns=reading.columns,
            converged=False,
        )
        return start.ascend(counts).read_as(reading)
