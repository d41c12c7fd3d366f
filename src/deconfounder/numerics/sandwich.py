"""The sums over rows and clusters from which robust errors come. Blocks of rows add up.

Rows are multiplied by their root weights. Those are sampling weights, so a heavy row is no less
noisy than a light one, and its share of a slope's variance is its squared influence times its
weight.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from deconfounder.numerics.arrays import Bools, Floats, Ints, squared_norms, summing_matrix
from deconfounder.numerics.blocks import spans
from deconfounder.numerics.influence import RowBlock, Solution, Unusual
from deconfounder.numerics.projection import Projection


def _correction(left: Floats) -> tuple[Floats, Bools]:
    """What multiplies a unit's squared score, given the share of it that the fit leaves; and the
    units that are fitted exactly, which get the pooled variance."""
    exact = left < 1e-8
    return ~exact / np.maximum(left, 1e-8), exact


@dataclass(frozen=True, kw_only=True, eq=False)
class RowSums:
    variance: Floats  # (regressors, outcomes): HC2
    # (2, regressors): the rows' shares of the variance, and their squares.
    shares: Floats
    ordinary_shares: Floats  # the same, without the rows of high leverage
    masses: Floats  # the same, of their squared influence alone
    residual_weight: float  # the weight that the fit leaves
    unusual: Unusual

    @classmethod
    def of(cls, solution: Solution, block: RowBlock, mapped: Callable[..., Any] = map) -> Self:
        """``mapped`` goes through groups of outcomes that are small enough for the cache."""
        mass, weights, left = block.influence.T**2, block.weights, 1 - block.leverage
        correction, exact = _correction(left)
        limit = solution.outlier_limit * solution.sd**2

        def of_outcomes(span: slice) -> tuple[Floats, Bools]:
            squares = block.residuals[:, span] ** 2
            squares *= correction[:, None]
            # Few outcomes have any outlier, and a maximum is the quickest way to tell.
            suspects = squares.max(axis=0) > limit[span]
            return mass @ squares, (squares[:, suspects] > limit[span][suspects]).any(axis=1)

        def totals(shares: Floats) -> Floats:
            return np.array([shares.sum(axis=1), squared_norms(shares)])

        groups = spans(len(limit), len(left), 1 << 18)
        variance, is_far = zip(*mapped(of_outcomes, groups), strict=True)
        is_high_leverage = block.has_high_leverage(solution)
        shares = mass if weights is None else mass * weights
        of_all = totals(shares)
        return cls(
            variance=np.hstack(variance) + np.outer(mass[:, exact].sum(axis=1), solution.sd**2),
            shares=of_all,
            ordinary_shares=totals(shares[:, ~is_high_leverage])
            if is_high_leverage.any()
            else of_all,
            masses=of_all if weights is None else totals(mass),
            residual_weight=float(left.sum() if weights is None else weights @ left),
            unusual=Unusual.among(solution, block, is_high_leverage, np.any(is_far, axis=0)),
        )

    def __add__(self, other: Self) -> Self:
        return type(self)(**{name: own + getattr(other, name) for name, own in vars(self).items()})


@dataclass(frozen=True, kw_only=True, eq=False)
class ClusterSums:
    """Of one vector over each cluster's rows: a slope's influence, or the root weights."""

    mass: Floats  # its squares
    share: Floats  # its squares, weighted
    level: Floats  # its product with the root weights
    projected: Floats  # (clusters, any): its projection on the design, on orthonormal axes
    scores: Floats  # (clusters, outcomes): its products with the residuals

    @classmethod
    def of(
        cls, block: RowBlock, clusters: Ints, taken_out: Projection | None = None
    ) -> list["ClusterSums"]:
        """For each regressor, and last for the root weights.

        ``taken_out`` is the design that the block's basis lacks, if the block is the whole table.
        """
        roots = np.ones(len(clusters)) if block.weights is None else np.sqrt(block.weights)

        def of_vector(vector: Floats) -> "ClusterSums":
            sums = summing_matrix(clusters, vector)
            projected = sums @ block.basis
            if taken_out:
                # No other block will be added, so its length will do.
                squares = squared_norms(projected) + taken_out.captured(vector, clusters)
                projected = np.sqrt(np.maximum(squares, 0))[:, None]
            return cls(
                mass=sums @ vector,
                share=sums @ (vector * roots**2),
                level=sums @ roots,
                projected=projected,
                scores=sums @ block.residuals,
            )

        return [of_vector(vector) for vector in (*block.influence.T, roots)]

    def zeros(self, n_clusters: int) -> Self:
        shapes = {name: (n_clusters, *own.shape[1:]) for name, own in vars(self).items()}
        return type(self)(**{name: np.zeros(shape) for name, shape in shapes.items()})

    def add(self, clusters: Ints, other: Self) -> None:
        """In place, the sums of a block that has only these clusters."""
        for name, total in vars(self).items():
            total[clusters] += getattr(other, name)

    @property
    def left(self) -> Floats:
        return 1 - squared_norms(self.projected) / np.maximum(self.mass, 1e-300)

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

    def effective_count(self, ones: "ClusterSums", sd: Floats) -> Floats:
        """The effective number of clusters, for each outcome.

        As far as a cluster's rows move together, its share grows with the square of its size.
        """
        variance, df = ones.between()
        chance = df / max(float(np.maximum(ones.left, 0) @ ones.mass), 1e-300)
        common = np.clip(variance / np.maximum(sd**2, 1e-300) - chance, 0, 1) * (df > 0.5)
        parts, mix = np.array([self.share, self.level**2]), np.array([1 - common, common])
        return (parts.sum(axis=1) @ mix) ** 2 / (parts @ parts.T @ mix * mix).sum(axis=0)
