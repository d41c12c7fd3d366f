"""The sums over rows and clusters from which robust errors come. Blocks of rows add up.

Rows are multiplied by their root weights. Those are sampling weights, so a heavy row is no less
noisy than a light one, and its share of a slope's variance is its squared influence times its
weight.
"""

from dataclasses import dataclass

import numpy as np

from deconfounder.numerics.arrays import Bools, Floats, squared_norms


def _correction(left: Floats) -> tuple[Floats, Bools]:
    """What multiplies a unit's squared score, given the share of it that the fit leaves; and the
    units that are fitted exactly, which get the pooled variance."""
    exact = left < 1e-8
    return ~exact / np.maximum(left, 1e-8), exact


class RowVariance:
    """Some rows' part of the robust variances, from their squared influence on each slope."""

    def __init__(self, mass: Floats, leverage: Floats, limit: float):
        self.mass, self.limit = mass, limit
        self.correction, exact = _correction(1 - leverage)
        self.pooled = mass[:, exact].sum(axis=1)

    def of(self, residuals: Floats, sd: Floats) -> tuple[Floats, Bools]:
        """Also the rows with a squared standardised residual over the limit."""
        squares = residuals**2
        squares *= self.correction[:, None]
        is_far = (squares > self.limit * sd**2).any(axis=1)
        return self.mass @ squares + np.outer(self.pooled, sd**2), is_far


@dataclass(frozen=True, kw_only=True, eq=False)
class RowSums:
    variance: Floats  # (regressors, outcomes): HC2
    # (2, regressors): the rows' shares of the variance, and their squares.
    shares: Floats
    ordinary_shares: Floats  # the same, without the rows of high leverage
    masses: Floats  # the same, of their squared influence alone
    room: float  # the weight that the fit leaves

    @classmethod
    def of(
        cls,
        variance: Floats,
        mass: Floats,
        leverage: Floats,
        is_levered: Bools,
        weights: Floats | None,
    ) -> "RowSums":
        def totals(shares: Floats) -> Floats:
            return np.array([shares.sum(axis=1), squared_norms(shares)])

        shares = mass if weights is None else mass * weights
        everyone = totals(shares)
        return cls(
            variance=variance,
            shares=everyone,
            ordinary_shares=totals(shares[:, ~is_levered]) if is_levered.any() else everyone,
            masses=everyone if weights is None else totals(mass),
            room=float(np.sum(1 - leverage) if weights is None else weights @ (1 - leverage)),
        )

    def __add__(self, other: "RowSums") -> "RowSums":
        return RowSums(
            variance=self.variance + other.variance,
            shares=self.shares + other.shares,
            ordinary_shares=self.ordinary_shares + other.ordinary_shares,
            masses=self.masses + other.masses,
            room=self.room + other.room,
        )


@dataclass(frozen=True, kw_only=True, eq=False)
class ClusterSums:
    """Of one vector over each cluster's rows: a slope's influence, or the root weights."""

    mass: Floats  # its squares
    share: Floats  # its squares, weighted
    level: Floats  # its product with the root weights
    fitted: Floats  # the squared length of its projection on the design
    scores: Floats  # (clusters, outcomes): its products with the residuals

    @property
    def left(self) -> Floats:
        return 1 - self.fitted / np.maximum(self.mass, 1e-300)

    def variance(self, sd: Floats) -> Floats:
        correction, exact = _correction(self.left)
        return correction @ self.scores**2 + self.mass[exact].sum() * sd**2

    def between(self) -> tuple[Floats, float]:
        """For the root weights: the variance of the clusters' means, and its degrees of freedom."""
        sizes, left = np.maximum(self.mass, 1e-300), np.maximum(self.left, 0) * (self.mass > 0)
        return (1 / sizes) @ self.scores**2 / max(left @ sizes, 1e-300), float(left.sum())

    def pooled_variance(self, ones: "ClusterSums") -> Floats:
        """The slope's, if every cluster's mean varies as much as the others'.

        It is infinite if the slope compares clusters, and the fit leaves no difference between
        them from which to judge chance.
        """
        variance, df = ones.between()
        if np.sum(self.level**2 / np.maximum(ones.mass, 1e-300)) < 1e-6 * self.mass.sum():
            return np.zeros(len(variance))
        return variance * squared_norms(self.level) if df > 0.5 else np.full(len(variance), np.inf)

    def informing(self, ones: "ClusterSums", sd: Floats) -> Floats:
        """The effective number of clusters, for each outcome.

        As far as a cluster's rows move together, its share grows with the square of its size.
        """
        variance, df = ones.between()
        chance = df / max(float(np.maximum(ones.left, 0) @ ones.mass), 1e-300)
        common = np.clip(variance / np.maximum(sd**2, 1e-300) - chance, 0, 1) * (df > 0.5)
        parts, mix = np.array([self.share, self.level**2]), np.array([1 - common, common])
        return (parts.sum(axis=1) @ mix) ** 2 / (parts @ parts.T @ mix * mix).sum(axis=0)
