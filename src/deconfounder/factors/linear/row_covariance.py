"""The covariance between rows that thousands of columns share, each on a scale of its own.

With far more columns than rows every direction of it is measured well, so even weak ones can be
adjusted for, and no rank need be tuned.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from deconfounder.factors.linear.dependence import Dependence
from deconfounder.factors.linear.spectrum import against_noise
from deconfounder.factors.linear.structure import MOST_SEARCHED_RANK, RankChoice
from deconfounder.numerics.arrays import Floats, signs, squared_norms
from deconfounder.numerics.covariance import Covariance
from deconfounder.numerics.moderation import moderated

# Any further directions are taken to have one variance.
MOST_DIRECTIONS = 100
_ROUNDS = 3


@dataclass(frozen=True, kw_only=True, eq=False)
class RowCovariance:
    """Of residuals with ``df`` degrees of freedom. The eigenvalues have a geometric mean of 1."""

    axes: Floats  # (rows, directions)
    values: Floats
    rest: float  # the eigenvalue of every other direction
    df: int
    n_columns: int

    @classmethod
    def of(cls, residuals: Floats, df: int, trend: Floats, least: int) -> Self:
        """It alternates with the columns' scales, so that no noisy column passes for a factor."""
        count, degrees = min(max(MOST_DIRECTIONS, least), df), np.full(residuals.shape[1], df)
        squares, axes = squared_norms(residuals.T), None
        whitened = squares
        for _ in range(_ROUNDS):
            scaled = residuals / np.sqrt(moderated(whitened / df, degrees, trend)[0])
            covariance = Covariance.of_matrix(scaled @ scaled.T, len(squares))
            values, axes = covariance.leading(np.ones(len(residuals)), count, axes)
            # Two rows that are copies would leave a direction with no variance to divide by.
            floor = max(1e-6 * np.median(values), 1e-15 * values[0])
            values, axes = np.maximum(values[:count], floor), axes[:, :count]
            left = covariance.variances.sum() - values.sum()
            rest = max(left / (df - count), 1e-6 * values[-1]) if df > count else values[-1]
            unit = np.exp((np.log(values).sum() + (df - count) * np.log(rest)) / df)
            found = cls(
                axes=axes * signs((axes**3).sum(axis=0)),
                values=values / unit,
                rest=rest / unit,
                df=df,
                n_columns=len(squares),
            )
            whitened = squares / found.rest + found._gains @ (axes.T @ residuals) ** 2
        return found

    @property
    def _gains(self) -> Floats:
        return 1 / self.values - 1 / self.rest

    @property
    def noise(self) -> float:
        """The variance that rows have of their own, at the least: the lower quartile."""
        others = np.full(self.df - len(self.values), self.rest)
        return float(np.quantile(np.append(self.values, others), 0.25))

    def whitened(self, residuals: Floats, scores: Floats) -> Floats:
        """``scores`` are ``axes' residuals``."""
        whitened = (self.axes * (self.values**-0.5 - self.rest**-0.5)) @ scores
        whitened += residuals * self.rest**-0.5
        return whitened

    def precision(self, residual_maker: Floats) -> Floats:
        return residual_maker / self.rest + (self.axes * self._gains) @ self.axes.T

    def after(self, rank: int) -> float:
        """The mean eigenvalue of the directions that a rank leaves."""
        left = self.values[rank:].sum() + self.rest * (self.df - len(self.values))
        return float(left / (self.df - rank))

    def _test(self, rank: int) -> Dependence:
        ratio = self.values[rank] / self.after(rank)
        return against_noise(ratio, 1.0, self.df - rank, self.n_columns - rank)

    @cached_property
    def n_distinct(self) -> int:
        """The leading directions that stand out from those after them. The others are noise."""
        count = len(self.values)
        return next((rank for rank in range(count) if not self._test(rank).remains), count)

    def choice(self, given: int | None) -> RankChoice:
        """As factors they may be up to half of all, so that each column keeps noise of its own."""
        found = min(self.n_distinct, MOST_SEARCHED_RANK, self.df // 2)
        rank = found if given is None else given
        return RankChoice(
            rank=rank,
            method="eigenvalues" if given is None else "given",
            dependence=self._test(rank),
            incomplete=rank < found,
        )
