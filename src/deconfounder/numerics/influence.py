"""The few rows that may carry a slope, and what it would be without them.

The algebra is that of deletion diagnostics. Rows of high leverage are deleted together,
since each would hide the others.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from typing import Self

import numpy as np
from scipy.special import stdtrit

from deconfounder.numerics.arrays import Bools, Floats, Ints
from deconfounder.numerics.column_summaries import column_ranges, mean_and_variance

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


def has_high_leverage(
    leverage: Floats, influence: Floats, lengths: Floats, df: float, count: int
) -> Bools:
    """In the whole design, or on one slope. Each is judged against the average row too, since in
    a small table or small groups every row has much."""
    found, odds = leverage > 1 / MOST_DELETED, _STANDS_OUT * (count - df) / df
    own = ((influence[found] / lengths) ** 2).max(axis=1)
    is_far = own > max(1 / MOST_DELETED, 2 * _STANDS_OUT / count)
    found[found] = is_far | (leverage[found] > odds / (1 + odds))
    return found


def outlier_limit(df: float, count: int) -> float:
    """The squared standardised residual that normal errors pass in one table of 10,000."""
    t = stdtrit(max(df - 1, 1), 0.5e-4 / count)
    return float(df * t**2 / (df - 1 + t**2))


@dataclass(frozen=True, kw_only=True, eq=False)
class Unusual:
    """A regression's rows of high leverage, and outliers that move a slope or its error."""

    rows: Ints
    influence: Floats  # (rows, regressors)
    leverage: Floats
    residuals: Floats  # (rows, outcomes)
    is_outlier: Bools  # the same
    is_levered: Bools
    basis: Floats  # of the design

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        names = (field.name for field in fields(cls))
        return cls(**{n: np.concatenate([getattr(part, n) for part in parts]) for n in names})


def unusual_rows(
    rows: Ints,
    influence: Floats,
    leverage: Floats,
    residuals: Floats,
    basis: Floats,
    lengths: Floats,
    sd: Floats,
    df: float,
    count: int,
) -> Unusual:
    """Of these candidates. ``lengths`` are those of the whole table's influence on each slope."""
    left = np.maximum(1 - leverage, _EXACT)[:, None]
    squares = residuals**2 / left
    pull = ((influence / lengths) ** 2).max(axis=1, keepdims=True) / left
    matters = (_STANDS_OUT * pull * squares > sd**2) | (MOST_DELETED * squares > df * sd**2)
    is_outlier = matters & (squares > outlier_limit(df, count) * sd**2)
    is_levered = has_high_leverage(leverage, influence, lengths, df, count)
    kept = is_levered | is_outlier.any(axis=1)
    return Unusual(
        rows=rows[kept],
        influence=influence[kept],
        leverage=leverage[kept],
        residuals=residuals[kept],
        is_outlier=is_outlier[kept],
        is_levered=is_levered[kept],
        basis=basis[kept],
    )


@dataclass(frozen=True, kw_only=True, eq=False)
class Deletion:
    """Each is (regressors, outcomes), without the unusual rows."""

    shift: Floats  # the slope, less what it would be
    shift_sd: Floats  # if those rows were like the others
    se: Floats  # classical
    parts: Floats  # with a further axis: each row's part in the shift


def deletion(
    unusual: Unusual, left_of: Callable[[Ints], Floats], lengths: Floats, sd: Floats, df: float
) -> Deletion:
    """``left_of`` gives the block of ``I - H`` for some positions among the unusual rows."""
    influence, residuals = unusual.influence, unusual.residuals
    left = np.maximum(1 - unusual.leverage, _EXACT)
    urgency = ((influence / lengths) ** 2).max(axis=1) / left
    levered = np.flatnonzero(unusual.is_levered)
    levered = levered[np.argsort(-urgency[levered], kind="stable")[:MOST_DELETED]]
    is_alone = unusual.is_outlier.copy()
    is_alone[levered] = False
    # How far each row is from what the others predict for it.
    errors = np.where(is_alone, residuals / left[:, None], 0.0)
    gain = (influence**2 / left[:, None]).T @ is_alone
    lost = is_alone.sum(axis=0)
    if len(levered):
        values, axes = np.linalg.eigh(left_of(levered))
        root = axes[:, values > _EXACT] / np.sqrt(values[values > _EXACT])
        errors[levered] = root @ (root.T @ residuals[levered])
        gain += ((root.T @ influence[levered]) ** 2).sum(axis=0)[:, None]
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
