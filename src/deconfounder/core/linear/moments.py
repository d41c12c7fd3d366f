"""Means and cross-products that add up over blocks of rows, and what can be had from them."""

from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import Self

import numpy as np

from deconfounder.core.arrays import Floats, Ints, matrix_power, squared_norms, summing_matrix
from deconfounder.core.blocks import each_block, spans
from deconfounder.core.linear.projection import independent_columns, unit_columns
from deconfounder.core.linear.regression import RowVariance, Slopes, cluster_variance


@dataclass(frozen=True, kw_only=True, eq=False)
class Moments:
    count: int
    weight: float
    mean: Floats
    products: Floats  # weighted, about the mean

    @classmethod
    def of(cls, rows: Floats, weights: Floats | None = None) -> Self:
        weight = float(len(rows) if weights is None else weights.sum())
        # Subtracting a row first makes a constant column exactly zero.
        origin = rows[:1].sum(axis=0)
        centred = rows - origin
        shift = (np.ones(len(rows)) if weights is None else weights) @ centred / (weight or 1)
        centred -= shift
        if weights is not None:
            centred *= np.sqrt(weights)[:, None]
        return cls(
            count=len(rows), weight=weight, mean=origin + shift, products=centred.T @ centred
        )

    def __add__(self, other: Self) -> Self:
        """Chan, Golub and LeVeque's (1983) update, which loses no digits to a large mean."""
        weight, gap = self.weight + other.weight, other.mean - self.mean
        share = other.weight / (weight or 1)
        return type(self)(
            count=self.count + other.count,
            weight=weight,
            mean=self.mean + share * gap,
            products=self.products + other.products + self.weight * share * np.outer(gap, gap),
        )

    @property
    def spread(self) -> Floats:
        return np.sqrt(np.diag(self.products) / self.weight)

    @property
    def root(self) -> Floats:
        """A square matrix whose cross-products are the covariance."""
        unit = np.where(self.spread > 0, self.spread, np.inf)
        return matrix_power(self.products / self.weight / np.outer(unit, unit), 0.5) * self.spread

    def matched(self, rows: Floats, weights: Floats | None, rng: np.random.Generator) -> Floats:
        """A sample of the rows, moved as little as gives it exactly these means and covariances."""
        # The noise stands in for what is too rare to vary in the sample.
        moved = unit_columns(rows - self.mean, self.spread) + rng.normal(0, 1e-3, rows.shape)
        own = Moments.of(moved, weights)
        whitened = (moved - own.mean) @ matrix_power(own.products / own.weight, -0.5)
        return self.mean + whitened @ self.root


def moments_of(rows: Floats) -> Moments:
    """On all cores, and without a centred copy. Any NaN or infinity shows in the mean."""

    def of_block(span: slice) -> Moments:
        parts = spans(span.stop - span.start, rows.shape[1], max(1 << 18, 4 * rows.shape[1] ** 2))
        with np.errstate(invalid="ignore"):
            return reduce(add, (Moments.of(rows[span][part]) for part in parts))

    return reduce(add, each_block(of_block, spans(len(rows), 1, len(rows) // 8 + 4096)))


class BlockRegression:
    """Least squares from moments. A second pass over the blocks then gives the robust errors."""

    def __init__(self, moments: Moments, covariates: Ints, regressors: Ints, outcomes: Ints):
        self.mean, self.count, self.unit = (
            moments.mean,
            moments.count,
            moments.count / moments.weight,
        )
        root, design = moments.root * np.sqrt(moments.count), np.append(covariates, regressors)
        lengths = np.sqrt(squared_norms(root.T))[design]
        kept, triangle = independent_columns(root[:, design], lengths)
        self.design, self.outcomes = design[kept], outcomes
        self.inverse = np.linalg.inv(triangle) / lengths[kept, None]
        self.own = self.inverse[-len(regressors) :]
        basis = root[:, self.design] @ self.inverse
        self.scores, self.df = basis.T @ root[:, outcomes], moments.count - len(kept) - 1
        self.sd = np.sqrt(squared_norms((root[:, outcomes] - basis @ self.scores).T) / self.df)

    def sums(self, rows: Floats, weights: Floats | None, clusters: Ints | None) -> Floats:
        """One block's part: for each regressor, a row; with clusters, a row for each cluster."""
        roots = np.ones(len(rows)) if weights is None else np.sqrt(weights * self.unit)
        centred = (rows - self.mean) * roots[:, None]
        basis = centred[:, self.design] @ self.inverse
        residuals, influence = centred[:, self.outcomes] - basis @ self.scores, basis @ self.own.T
        basis = np.column_stack([basis, roots / np.sqrt(self.count)])
        if clusters is None:
            mass = influence.T**2
            variance = RowVariance(mass, squared_norms(basis)).of(residuals, self.sd)
            return np.column_stack([mass.sum(axis=1), squared_norms(mass), variance])
        both = np.hstack([basis, residuals])
        by_regressor = ((summing_matrix(clusters, column), column) for column in influence.T)
        return np.stack([np.column_stack([s @ c, s @ both]) for s, c in by_regressor], axis=1)

    def slopes(self, sums: Floats) -> Slopes:
        """From the total of ``sums``."""
        if sums.ndim == 2:
            informing, variance = sums[:, 0] ** 2 / sums[:, 1], sums[:, 2:]
        else:
            mass, fitted, scores = np.split(sums.swapaxes(0, 1), [1, -len(self.outcomes)], axis=2)
            mass = mass[..., 0]
            each = zip(mass, squared_norms(fitted), scores, strict=True)
            variance = np.vstack([cluster_variance(*parts, self.sd) for parts in each])
            informing = mass.sum(axis=1) ** 2 / squared_norms(mass)
        return Slopes.of(self.own, self.scores, variance, informing, self.sd, self.df, self.count)
