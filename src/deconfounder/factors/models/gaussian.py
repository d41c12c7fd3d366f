"""Linear Gaussian factor models: factor analysis and probabilistic PCA."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from deconfounder.data.arguments import rank_or_auto, whole_number
from deconfounder.data.matrices import require_usable
from deconfounder.data.streaming import read_moments_or_matrix
from deconfounder.factors.linear.fit import Factors, Noise, fit_factors, largest_rank
from deconfounder.factors.linear.rows import Sample, infer_latent
from deconfounder.factors.settings import Fitted
from deconfounder.factors.traits import Traits
from deconfounder.numerics.arrays import Floats
from deconfounder.numerics.blocks import serial_blas
from deconfounder.numerics.cluster import using
from deconfounder.numerics.covariance import Covariance, is_formed
from deconfounder.numerics.moments import moments_of


@dataclass(frozen=True, eq=False)
class GaussianLatent:
    mean: Floats  # (rows, rank)
    covariance: Floats  # (rows, rank, rank)

    @property
    def mean_covariance(self) -> Floats:
        return self._distinct.mean(axis=0)

    @property
    def _distinct(self) -> Floats:
        """Complete rows all view one matrix."""
        return self.covariance[: None if self.covariance.strides[0] else 1]

    def draw(self, rng: np.random.Generator) -> Floats:
        roots = np.linalg.cholesky(self._distinct)
        return self.mean + (roots @ rng.standard_normal((*self.mean.shape, 1)))[..., 0]


@dataclass(frozen=True, kw_only=True, eq=False)
class GaussianFit(Fitted):
    """``row ~ N(mean + loadings @ z, diag(noise_variances))`` with ``z ~ N(0, I)``."""

    mean: Floats  # (columns,)
    loadings: Floats  # (columns, rank)
    noise_variances: Floats  # (columns,)

    @property
    def rank(self) -> int:
        return self.loadings.shape[1]

    def _centred(self, data: Any) -> Floats:
        return self.read_new(data, len(self.mean)) - self.mean

    def _posterior(self, data: Any) -> tuple[Floats, Floats, Floats]:
        factors = Factors(loadings=self.loadings, noise=self.noise_variances)
        return infer_latent(self._centred(data), factors)

    def infer(self, data: Any) -> GaussianLatent:
        return GaussianLatent(*self._posterior(data)[:2])

    def log_density(self, data: Any) -> Floats:
        """Each row's log density, with the factors and any missing entries integrated out."""
        return self._posterior(data)[2]

    def reconstruct(self, latent: Floats) -> Floats:
        return self.mean + latent @ self.loadings.T

    def sample(self, latent: Floats, rng: np.random.Generator) -> Floats:
        return rng.normal(self.reconstruct(latent), np.sqrt(self.noise_variances))

    def log_likelihood(self, data: Any, latent: Floats) -> Floats:
        squares = (self._centred(data) - latent @ self.loadings.T) ** 2
        return -(squares / self.noise_variances + np.log(2 * np.pi * self.noise_variances)) / 2


@dataclass(frozen=True, kw_only=True)
class LinearModel:
    rank: int
    tolerance: float = 1e-4  # the gain in total log likelihood that is not worth another step
    traits: ClassVar[Traits]

    @property
    def noise(self) -> Noise:
        return self.traits.linear_noise or "free"

    def __post_init__(self) -> None:
        whole_number("rank", self.rank)

    @classmethod
    def largest_rank(cls, n_rows: int, n_columns: int) -> int:
        by_columns = (
            n_columns - 1 if cls.traits.linear_noise == "equal" else largest_rank(n_columns)
        )
        return max(min(by_columns, n_rows - 2), 0)

    def fit(self, data: Any, client: Any = None, *, missing: Any = None) -> GaussianFit:
        """Fit by maximum likelihood to an array, frame or file. Entries may be missing.

        A table too large to hold is read in parts, on a Dask cluster if there is a ``client``.
        """
        with using(client):
            moments, values, reading = read_moments_or_matrix(data, missing)
        shape = (moments.count, len(moments.mean)) if moments else values.shape
        rank_or_auto(
            self.rank, self.largest_rank(*shape), "{:,} rows of {:,} columns".format(*shape)
        )
        if moments is None and is_formed(*shape):
            with np.errstate(invalid="ignore"):
                moments = moments_of(values)
        # One pass serves complete data, and also shows whether they are complete.
        if moments and np.all(moments.spread > 1e-13 * np.abs(moments.mean)):
            covariance = Covariance.of_matrix(moments.products / moments.count, moments.count)
            with serial_blas():
                factors = fit_factors(covariance, self.rank, self.noise, tolerance=self.tolerance)
            mean = moments.mean
        else:
            mean, factors = self._from_rows(values, reading.columns)
        return GaussianFit(
            mean=mean,
            loadings=factors.loadings,
            noise_variances=factors.noise,
            columns=reading.columns,
            converged=factors.converged,
        ).read_as(reading)

    def _from_rows(self, values: Floats, columns: tuple[Any, ...] | None) -> tuple[Floats, Factors]:
        require_usable(values, columns)
        mean = np.nanmean(values, axis=0)
        sample = Sample(values - mean, len(values), len(values))
        factors, shift = sample.fit_with_mean(self.rank, self.noise, self.tolerance)
        return mean + shift, factors


class FactorAnalysis(LinearModel):
    """Each column has its own noise variance, so the fit does not depend on the units."""

    traits = Traits(name="factor_analysis", linear_noise="free")


class PooledFactorAnalysis(LinearModel):
    """Factor analysis at the analyses' posterior mode, where no noise variance reaches zero."""

    traits = Traits(linear_noise="pooled")


class PPCA(LinearModel):
    """All columns share one noise variance (Tipping and Bishop 1999), so they need one scale."""

    traits = Traits(name="ppca", linear_noise="equal")
