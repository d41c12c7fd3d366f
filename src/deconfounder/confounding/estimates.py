"""The columns of an effects table: estimates, intervals, bounds and tests that agree."""

import numpy as np
import pandas as pd
from scipy.special import stdtr

from deconfounder.confounding.evidence import MOST_SAMPLED_EFFECTS
from deconfounder.confounding.regions import Regions
from deconfounder.numerics.arrays import Bools, Floats, Ints
from deconfounder.numerics.regression import critical_t

TESTS = ["se", "p", "q"]


def t_intervals(estimate: Floats, se: Floats, df: Floats, level: float) -> Floats:
    """(4, rows): the ends of each interval, the standard error, and the p-value."""
    margin, p = critical_t(df, level) * se, 2 * stdtr(df, -np.abs(estimate) / (se + 1e-300))
    return np.array([estimate - margin, estimate + margin, se, p])


def with_tests(estimate: Floats, ends: Floats, df: Floats, level: float) -> Floats:
    """The same from the ends alone. The p-value is that of the side on which zero lies."""
    (low, high), critical = ends, critical_t(df, level)
    side = np.maximum(np.where(estimate > 0, estimate - low, high - estimate), 0) / critical
    p = t_intervals(estimate, side, df, level)[3]
    return np.array([low, high, (high - low) / (2 * critical), p])


def q_values(p: Floats) -> Floats:
    """Benjamini and Hochberg's (1995) adjusted p-values.

    Hundreds of tests also show the share that are null (Storey, Taylor and Siegmund 2004).
    """
    order, count = np.argsort(-p), len(p)
    if count > MOST_SAMPLED_EFFECTS:
        count = min(2 * (1 + int(np.sum(p > 0.5))), count)
    scaled = np.maximum(p[order] * count / np.arange(len(p), 0, -1), p[order])
    return np.minimum.accumulate(scaled)[np.argsort(order)]


def effects_frame(
    regions: Regions,
    rows: Ints,
    estimate: Floats,
    intervals: Floats,
    unidentified: Bools,
) -> pd.DataFrame:
    """``intervals`` are as from ``t_intervals``. An unidentified effect has its bounds instead."""
    bounds, df = regions.bounds(rows) if regions.total else intervals[:2], regions.evidence.df[rows]
    estimate = np.clip(estimate, *np.where(unidentified, bounds, intervals[:2]))
    intervals = np.where(unidentified, with_tests(estimate, bounds, df, regions.level), intervals)
    # The interval can stick out of the bounds by chance.
    bounds = np.array([np.minimum(bounds[0], intervals[0]), np.maximum(bounds[1], intervals[1])])
    values = regions.zero_at_nulls(np.vstack([estimate, intervals[:2], bounds, intervals[2]]), rows)
    frame = pd.DataFrame(
        values.T, columns=["estimate", "low", "high", "bound_low", "bound_high", "se"]
    )
    is_tested, p, q = ~np.isin(rows, regions.nulls), np.ones(len(rows)), np.ones(len(rows))
    p[is_tested], q[is_tested] = intervals[3, is_tested], q_values(intervals[3, is_tested])
    return frame.assign(p=p, q=q)


def arranged(frame: pd.DataFrame, naive: Floats, naive_se: Floats, **more: Floats) -> pd.DataFrame:
    """With the naive columns first, and any ``more`` last."""
    front = pd.DataFrame({"naive": naive, "naive_se": naive_se})
    return pd.concat([front, frame], axis=1).assign(**more)
