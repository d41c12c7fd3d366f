"""Gaussian factor models on rows that may have missing entries."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy.sparse

from deconfounder.factors.linear.fit import Factors, Noise, fit_factors
from deconfounder.numerics.arrays import Bools, Floats, Ints, squared_norms
from deconfounder.numerics.blocks import spans
from deconfounder.numerics.covariance import Covariance, is_formed


def infer_latent(rows: Floats, factors: Factors) -> tuple[Floats, Floats, Floats]:
    """Posterior means and covariances of the factors, and each centred row's log density."""
    missing = np.isnan(rows)
    rank, weights = factors.rank, factors.loadings / factors.noise[:, None]
    precision = factors.latent_precision[None]
    log_volume = np.log(2 * np.pi * factors.noise)
    volumes = log_volume.sum()
    if missing.any():
        rows = np.where(missing, 0.0, rows)
        holes = scipy.sparse.csr_array(missing, dtype=float)
        shares = (weights[:, :, None] * factors.loadings[:, None, :]).reshape(len(weights), -1)
        precision = precision - (holes @ shares).reshape(len(rows), rank, rank)
        volumes = volumes - holes @ log_volume
    covariance = np.linalg.inv(precision)
    pull = rows @ weights
    mean = pull @ covariance[0] if len(covariance) == 1 else (covariance @ pull[..., None])[..., 0]
    distance = np.einsum("ij,ij,j->i", rows, rows, 1 / factors.noise) - (pull * mean).sum(axis=1)
    log_density = -(volumes + np.linalg.slogdet(precision)[1] + distance) / 2
    return mean, np.broadcast_to(covariance, (len(rows), rank, rank)), log_density


@dataclass(frozen=True, eq=False)
class Sample:
    """Centred rows, NaN where missing, and what they are worth."""

    rows: Floats
    total: float  # the divisor of their cross-products
    count: float  # the number of independent rows that they are worth
    robust_count: float = np.inf  # the same, allowing for heavy tails
    # Where these rows are a sample of a table with gaps: that table, `condensed`.
    whole: "Sample | None" = None
    repeats: Floats | None = None  # how many rows each stands for, if it is that table

    @cached_property
    def incomplete(self) -> Bools:
        return np.isnan(self.rows.sum(axis=1))

    @cached_property
    def covariance(self) -> Covariance:
        """Missing entries count as zero off the diagonal, which is only a place to start."""
        if not self.incomplete.any():
            return Covariance.of_rows(self.rows, self.total, self.count)
        seen = np.maximum((~np.isnan(self.rows)).mean(axis=0), 1e-9)
        filled = Covariance.of_rows(np.nan_to_num(self.rows), self.total, self.count)
        return _raised(filled, np.maximum(filled.variances / seen, 1e-12) - filled.variances)

    @cached_property
    def _repeats(self) -> Floats:
        return np.ones(len(self.rows)) if self.repeats is None else self.repeats

    @cached_property
    def shared_shares(self) -> Floats:
        """The share of rows that each column has in common with a typical other."""
        if self.whole:
            return self.whole.shared_shares
        seen = ~np.isnan(self.rows)
        others = (seen.sum(axis=1) - 1.0) / max(seen.shape[1] - 1, 1)
        return others * self._repeats @ seen / self._repeats.sum()

    @cached_property
    def _complete_products(self) -> Floats:
        complete = self.rows[~self.incomplete]
        complete *= np.sqrt(self._repeats[~self.incomplete])[:, None]
        return complete.T @ complete

    def take(self, rows: Ints | Bools) -> "Sample":
        chosen = self.rows[rows]
        share = len(chosen) / len(self.rows)
        return Sample(chosen, self.total * share, self.count * share)

    def expected(self, factors: Factors) -> tuple[Covariance, Floats, float]:
        """The E step: the rows' expected covariance and mean, and their mean log density."""
        if self.whole:
            return self.whole.expected(factors)
        if not self.incomplete.any():
            score = factors.log_score(self.covariance)
            return self.covariance, np.zeros(self.rows.shape[1]), score
        size = self.rows.shape[1]
        formed = is_formed(*self.rows.shape)
        n_rows, chosen = self._repeats.sum(), self.incomplete | (not formed)
        unit, repeats = np.sqrt(n_rows / self.total), self._repeats[chosen]
        filled = self.rows[chosen] * unit
        doubt = np.zeros((size, size) if formed else size)
        gaps, score = np.zeros(size), 0.0
        for span in spans(len(filled), size * (factors.rank + 1), 1 << 23):
            block = filled[span]
            mean, covariance, log_density = infer_latent(block, factors)
            row, column = np.nonzero(np.isnan(block))
            block[row, column] = (mean[row] * factors.loadings[column]).sum(axis=1)
            own = repeats[span]
            doubt += _unknown_signal(factors, covariance * own[:, None, None], row, column, formed)
            gaps += np.bincount(column, own[row], size)
            score += own @ log_density
        filled *= np.sqrt(repeats)[:, None]
        if formed:
            products = self._complete_products * unit**2
            if n_complete := self._repeats[~chosen].sum():
                score += n_complete * factors.log_score(
                    Covariance.of_matrix(products / n_complete, n_complete)
                )
            matrix = (products + filled.T @ filled + doubt) / n_rows
            moments = Covariance.of_matrix(matrix, self.count)
            sums = filled.sum(axis=0) + self.rows[~self.incomplete].sum(axis=0) * unit
        else:
            moments = _raised(Covariance.of_rows(filled, n_rows, self.count), doubt / n_rows)
            sums = filled.sum(axis=0)
        return _raised(moments, gaps * factors.noise / n_rows), sums / n_rows, score / n_rows

    def fit(
        self,
        rank: int,
        noise: Noise = "pooled",
        *,
        start: Factors | None = None,
        tolerance: float = 1e-4,
    ) -> Factors:
        """Fit from the cross-products, by EM if entries are missing."""
        return self._fit(rank, noise, start, tolerance, free_mean=False)[0]

    def fit_with_mean(self, rank: int, noise: Noise, tolerance: float) -> tuple[Factors, Floats]:
        """Also fit the mean, which the observed entries miss unless the gaps are pure chance."""
        return self._fit(rank, noise, None, tolerance, free_mean=True)

    def _fit(
        self, rank: int, noise: Noise, start: Factors | None, tolerance: float, free_mean: bool
    ) -> tuple[Factors, Floats]:
        sample, mean, previous = self, np.zeros(self.rows.shape[1]), -np.inf
        if start is None or not self.incomplete.any():
            start = fit_factors(self.covariance, rank, noise, start=start, tolerance=tolerance)
        if not self.incomplete.any():
            return start, mean
        factors = start
        for _ in range(300):
            covariance, shift, score = sample.expected(factors)
            if abs(score - previous) * self.count < 10 * tolerance + 1e-6 * self.rows.size**0.5:
                return factors, mean
            previous = score if factors.rank == rank else -np.inf
            factors = fit_factors(covariance, rank, noise, start=factors, tolerance=tolerance)
            if free_mean:
                mean = mean + shift
                sample = replace(self, rows=self.rows - mean)
        return replace(factors, converged=False), mean


def _raised(covariance: Covariance, extra: Floats) -> Covariance:
    matrix = None if covariance.matrix is None else covariance.matrix + np.diag(extra)
    return replace(covariance, variances=covariance.variances + extra, matrix=matrix)


def _unknown_signal(
    factors: Factors, covariance: Floats, row: Ints, column: Ints, formed: bool
) -> Floats:
    """The covariance that doubt about the factors gives the missing entries, summed over rows.

    With too many columns to form it, the factors are all but known and its diagonal is enough.
    """
    size, rank = factors.loadings.shape
    roots = np.einsum("ek,ekl->el", factors.loadings[column], np.linalg.cholesky(covariance)[row])
    if not formed:
        return np.bincount(column, squared_norms(roots), size)
    stacked = scipy.sparse.csr_array(
        (roots.ravel(), ((row[:, None] * rank + np.arange(rank)).ravel(), column.repeat(rank))),
        shape=(len(covariance) * rank, size),
    )
    return (stacked.T @ stacked).toarray()
