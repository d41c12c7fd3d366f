"""The few rows that may carry a slope, and what it would be without them.

The algebra is that of deletion diagnostics. Rows of high leverage are deleted together,
since each would hide the others.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import stdtrit

from deconfounder.numerics.arrays import Bools, Floats, Ints
from deconfounder.numerics.column_summaries import column_ranges, mean_and_variance
from deconfounder.numerics.projection import Projection

# Fewer rows or clusters than this cannot show their own variance.
FEW = 6
MOST_NAMED = 5
# A row stands out if it has so many times the leverage of the average, or one part in so many of
# a slope's variance.
_STANDS_OUT = 10
# A row has high leverage only if no more than this many could share as much.
MOST_DELETED = 30
# The effective rows that are left of a rare category, without those, are fewer than this.
CROWD = MOST_DELETED / 2
# What the fit leaves of a row is rounding error below this.
_EXACT = 1e-9


@dataclass(frozen=True, kw_only=True, eq=False)
class Solution:
    """Of least squares on a whole table. Each block of its rows is judged against it."""

    estimate: Floats  # (regressors, outcomes)
    lengths: Floats  # of the table's influence on each slope
    sd: Floats  # of each outcome's residuals
    df: int
    count: int

    @property
    def outlier_limit(self) -> float:
        """The squared standardised residual that normal errors pass in one table of 10,000."""
        t = stdtrit(max(self.df - 1, 1), 0.5e-4 / self.count)
        return float(self.df * t**2 / (self.df - 1 + t**2))

    def largest_share(self, influence: Floats) -> Floats:
        """Each row's largest share of the variance of any slope."""
        return ((influence / self.lengths) ** 2).max(axis=1)


@dataclass(frozen=True, kw_only=True, eq=False)
class RowBlock:
    """Some or all of a regression's rows, multiplied by their root weights."""

    basis: Floats  # of the design, and orthonormal over the whole table
    influence: Floats  # (rows, regressors): a slope is its column times the outcome
    leverage: Floats
    residuals: Floats  # (rows, outcomes)
    weights: Floats | None
    rows: Ints | None = None  # their places in the table, unless they are all of it

    def has_high_leverage(self, solution: Solution) -> Bools:
        """In the whole design, or on one slope. Each is judged against the average row too, since
        in a small table or small groups every row has much."""
        found = self.leverage > 1 / MOST_DELETED
        odds = _STANDS_OUT * (solution.count - solution.df) / solution.df
        own = solution.largest_share(self.influence[found])
        is_far = own > max(1 / MOST_DELETED, 2 * _STANDS_OUT / solution.count)
        found[found] = is_far | (self.leverage[found] > odds / (1 + odds))
        return found


@dataclass(frozen=True, kw_only=True, eq=False)
class Unusual:
    """A regression's rows of high leverage, and outliers that move a slope or its error."""

    rows: Ints
    influence: Floats  # (rows, regressors)
    leverage: Floats
    residuals: Floats  # (rows, outcomes)
    is_outlier: Bools  # the same
    is_high_leverage: Bools
    basis: Floats  # of the design

    @classmethod
    def among(
        cls, solution: Solution, block: RowBlock, is_high_leverage: Bools, is_far: Bools
    ) -> Self:
        """The rows of high leverage, and those with a residual over the outlier limit."""
        at, variance = np.flatnonzero(is_high_leverage | is_far), solution.sd**2
        left = np.maximum(1 - block.leverage[at], _EXACT)[:, None]
        squares = block.residuals[at] ** 2 / left
        pull = solution.largest_share(block.influence[at])[:, None] / left
        matters = _STANDS_OUT * pull * squares > variance
        matters |= MOST_DELETED * squares > solution.df * variance
        is_outlier = matters & (squares > solution.outlier_limit * variance)
        kept = is_high_leverage[at] | is_outlier.any(axis=1)
        at = at[kept]
        return cls(
            rows=at if block.rows is None else block.rows[at],
            influence=block.influence[at],
            leverage=block.leverage[at],
            residuals=block.residuals[at],
            is_outlier=is_outlier[kept],
            is_high_leverage=is_high_leverage[at],
            basis=block.basis[at],
        )

    def __add__(self, other: Self) -> Self:
        pairs = {name: (own, getattr(other, name)) for name, own in vars(self).items()}
        return type(self)(**{name: np.concatenate(pair) for name, pair in pairs.items()})


@dataclass(frozen=True, kw_only=True, eq=False)
class Deletion:
    """Each is (regressors, outcomes), without the unusual rows."""

    shift: Floats  # the slope, less what it would be
    shift_sd: Floats  # if those rows were like the others
    se: Floats  # classical
    parts: Floats  # with a further axis: each row's part in the shift


def deletion(unusual: Unusual, solution: Solution, taken_out: Projection | None) -> Deletion:
    """``taken_out`` is any part of the design that the rows' basis lacks."""
    lengths, sd, df = solution.lengths, solution.sd, solution.df
    influence, residuals = unusual.influence, unusual.residuals
    left = np.maximum(1 - unusual.leverage, _EXACT)
    priority = solution.largest_share(influence) / left
    deleted = np.flatnonzero(unusual.is_high_leverage)
    deleted = deleted[np.argsort(-priority[deleted], kind="stable")[:MOST_DELETED]]
    is_alone = unusual.is_outlier.copy()
    is_alone[deleted] = False
    # How far each row is from what the others predict for it.
    errors = np.where(is_alone, residuals / left[:, None], 0.0)
    gain = (influence**2 / left[:, None]).T @ is_alone
    lost = is_alone.sum(axis=0)
    if len(deleted):
        rows, basis = unusual.rows[deleted], unusual.basis[deleted]
        rest = taken_out.left_between(rows) if taken_out else np.eye(len(rows))
        values, axes = np.linalg.eigh(rest - basis @ basis.T)
        root = axes[:, values > _EXACT] / np.sqrt(values[values > _EXACT])
        errors[deleted] = root @ (root.T @ residuals[deleted])
        gain += ((root.T @ influence[deleted]) ** 2).sum(axis=0)[:, None]
        lost += root.shape[1]
    squares = np.maximum(df * sd**2 - (errors * residuals).sum(axis=0), 0)
    variance = squares / np.maximum(df - lost, 1)
    return Deletion(
        shift=influence.T @ errors,
        shift_sd=np.sqrt(gain * variance),
        se=np.sqrt((lengths[:, None] ** 2 + gain) * variance),
        parts=influence.T[:, None] * errors.T,
    )


def dominant_rows(values: Floats) -> dict[int, Ints]:
    """By column, any few rows that double its sd, where a crowd of other rows varies too."""
    mean, variance = mean_and_variance(values)
    limit = variance * max(len(values) / MOST_DELETED, _STANDS_OUT)
    found = {}
    for at in np.flatnonzero(((column_ranges(values) - mean) ** 2).max(axis=0) > limit).tolist():
        squares = (values[:, at] - mean[at]) ** 2
        rest = values[squares <= limit[at], at]
        shares = (rest - np.median(rest)) ** 2
        if 4 * shares.mean() < variance[at] and shares.sum() ** 2 > CROWD * (shares @ shares) > 0:
            rows = np.flatnonzero(squares > limit[at])
            found[at] = rows[np.argsort(-squares[rows], kind="stable")[:MOST_NAMED]]
    return found


def leading_rows(rows: Ints, parts: Floats) -> Ints:
    """For each row of ``parts``, the rows with the largest, and -1 where there are no more."""
    sizes = np.abs(parts)
    order = np.argsort(-sizes, axis=1, kind="stable")[:, :MOST_NAMED]
    leading = np.take_along_axis(sizes, order, axis=1)
    found = np.where(_STANDS_OUT * leading > leading[:, :1], rows[order], -1)
    return np.pad(found, ((0, 0), (0, MOST_NAMED - found.shape[1])), constant_values=-1)
