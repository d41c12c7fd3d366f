"""Predictions for any pairs, from a row of numbers for each user and each item."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from deconfounder.numerics.arrays import Floats, Ints, cluster_sums
from deconfounder.numerics.vectors import table
from deconfounder.ratings.row_ridge import products

# Added to relative exposure before its logarithm or inverse, so that neither runs away near zero.
FLOOR = 0.1


@dataclass(frozen=True, kw_only=True, eq=False)
class Product:
    """``users @ items.T``, never formed. The position -1 stands for the average user or item."""

    users: Floats
    items: Floats

    @cached_property
    def _tables(self) -> tuple[Floats, ...]:
        return tuple(
            table(np.vstack([side, side.mean(axis=0, dtype=float).astype(side.dtype)]))
            for side in (self.users, self.items)
        )

    def at(self, users: Ints, items: Ints) -> Floats:
        left, right = self._tables
        return products(users % len(left), items % len(right), left, right)

    def rows(self, users: Ints) -> Floats:
        """For these users and every item."""
        left, right = self._tables
        return left[users] @ right[:-1].T

    def with_users_of(self, other: "Product") -> "Product":
        return replace(self, users=np.vstack([self.users, other.users]))

    def pooled(self, groups: Ints) -> "Product":
        means = cluster_sums(self.items, groups) / np.bincount(groups)[:, None]
        return replace(self, items=means[groups].astype(self.items.dtype))


@dataclass(frozen=True, kw_only=True, eq=False)
class Scores:
    """``offset + scale * (factors + slopes[0] log(exposure + FLOOR) + slopes[1] exposure)``."""

    factors: Product
    offset: float = 0.0
    scale: float = 1.0
    exposure: Product | None = None
    slopes: tuple[float, float] = (0.0, 0.0)
    limits: tuple[float, float] | None = None  # of the ratings

    def _curve(self, exposure: Floats) -> Floats:
        return self.slopes[0] * np.log(exposure + FLOOR) + self.slopes[1] * exposure

    def at(self, users: Ints, items: Ints) -> Floats:
        raw = self.factors.at(users, items)
        if self.exposure:
            raw += self._curve(self.exposure.at(users, items))
        return self.as_ratings(raw)

    def raw_rows(self, users: Ints) -> Floats:
        """For these users and every item. They order the items as their ratings do."""
        raw = self.factors.rows(users)
        if self.exposure:
            raw += self._curve(self.exposure.rows(users))
        return raw

    def as_ratings(self, raw: Floats) -> Floats:
        values = self.offset + self.scale * raw.astype(float)
        if self.limits is None:
            return values
        # Clipping would tie the best items. The tails are squeezed into the outer 1% instead.
        low, high = self.limits
        margin = (high - low) / 100
        inside = np.clip(values, low + margin, high - margin)
        excess = values - inside
        return inside + excess / (1 + np.abs(excess) / margin)

    def pooled(self, groups: Ints) -> "Scores":
        """With each item's factors replaced by the mean of its group's."""
        exposure = self.exposure and self.exposure.pooled(groups)
        return replace(self, factors=self.factors.pooled(groups), exposure=exposure)

    def with_users_of(self, other: "Scores") -> "Scores":
        exposure = self.exposure and other.exposure and self.exposure.with_users_of(other.exposure)
        return replace(self, factors=self.factors.with_users_of(other.factors), exposure=exposure)
