"""Means and cross-products that add up over blocks of rows, and what can be had from them."""

from dataclasses import dataclass, replace
from functools import reduce
from operator import add
from typing import Self

import numpy as np

from deconfounder.numerics.arrays import Floats, Ints, matrix_power
from deconfounder.numerics.blocks import each_block, spans
from deconfounder.numerics.projection import unit_columns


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

    def take(self, columns: Ints) -> Self:
        products = self.products[np.ix_(columns, columns)]
        return replace(self, mean=self.mean[columns], products=products)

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


def condensed(rows: Floats, repeats: Floats) -> tuple[Floats, Floats]:
    """Fewer rows, and their repeats, with the count and cross-products of each pattern of gaps.

    Those are all that a Gaussian model sees of them.
    """
    packed = np.ascontiguousarray(np.packbits(np.isnan(rows), axis=1))
    keys = packed.view(f"V{packed.shape[1]}")[:, 0]
    _, patterns, counts = np.unique(keys, return_inverse=True, return_counts=True)
    is_rare, order = counts <= rows.shape[1], np.argsort(patterns, kind="stable")
    parts = [(rows[is_rare[patterns]], repeats[is_rare[patterns]])]
    for end, count in zip(np.cumsum(counts)[~is_rare], counts[~is_rare], strict=True):
        own = order[end - count : end]
        seen = ~np.isnan(rows[own[0]])
        root, each = np.full((seen.sum(), len(seen)), np.nan), repeats[own].sum() / seen.sum()
        root[:, seen] = np.linalg.qr(rows[own][:, seen] * np.sqrt(repeats[own, None] / each), "r")
        parts.append((root, np.full(len(root), each)))
    return np.vstack([part for part, _ in parts]), np.concatenate([part for _, part in parts])
