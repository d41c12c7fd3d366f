"""Find columns that the others determine: a total, shares of a whole, one measure in two units.

They have no noise of their own, so a factor model would give each such relation a factor.
"""

import numpy as np
import scipy.linalg
import scipy.sparse

from deconfounder.numerics.arrays import Floats, Ints, squared_norms
from deconfounder.numerics.projection import correlation_of, unit_columns

# The share of a typical eigenvalue below which one is rounding, and not noise.
_ROUNDING = 1e-3
_MOST_COMPARED = 30
MOST_RELATED = 1000  # columns among which relations of more than two are looked for


def _copies(rows: Floats) -> Ints:
    """For each column, the first that is all but proportional to it."""
    unit = unit_columns(rows, np.sqrt(squared_norms(rows.T)))
    # Copies have the same length along any direction, so sorting by it makes them neighbours.
    order = np.argsort(np.abs(np.random.default_rng(0).standard_normal(len(rows)) @ unit))
    is_copy = np.abs(np.einsum("ij,ij->j", unit[:, order[1:]], unit[:, order[:-1]])) > 1 - 1e-9
    runs = np.cumsum(np.append(True, ~is_copy)) - 1
    first = np.full(runs[-1] + 1, len(order))
    np.minimum.at(first, runs, order)
    return first[runs][np.argsort(order)]


def _conditional_dependence(correlation: Floats) -> float:
    """The sum of squared partial correlations, which independent noise keeps small."""
    precision = np.linalg.inv(correlation + _ROUNDING * np.eye(len(correlation)))
    return round(float((precision**2 / np.outer(np.diag(precision), np.diag(precision))).sum()), 2)


def _independent(correlation: Floats, df: float) -> Ints:
    """Of each relation, the column goes whose absence leaves the others least dependent."""
    kept = np.arange(len(correlation))
    # A column with no residual is for the caller to refuse.
    while len(kept) > 1 and np.diag(correlation).all():
        values, axes = scipy.linalg.eigh(own := correlation[np.ix_(kept, kept)])
        typical = np.median(values[values > _ROUNDING**2 * values[-1]])
        if values[0] > _ROUNDING * typical * (1 - np.sqrt(len(kept) / df)) ** 2:
            break
        weights = np.abs(axes[:, 0])
        members = np.flatnonzero(weights > 0.1 * weights.max())[::-1]
        if len(members) > _MOST_COMPARED:
            members = np.array([weights.argmax()])
        # Some other columns stand in for the factors.
        others = np.setdiff1d(np.arange(len(kept)), members)[:_MOST_COMPARED]
        rests = [np.union1d(members[members != at], others) for at in members]
        scores = [_conditional_dependence(own[np.ix_(rest, rest)]) for rest in rests]
        kept = np.delete(kept, members[np.argmin(scores)])
    return kept


def independent_basis(rows: Floats, df: float) -> tuple[Ints, scipy.sparse.csr_array]:
    """The columns to keep, and the (columns, kept) weights that make every column from them.

    The rows are residuals with ``df`` degrees of freedom. With fewer of those than columns, every
    column is a combination of the others, and only copies can be found.
    """
    size = rows.shape[1]
    original = _copies(rows) if size > _MOST_COMPARED and df > 2 else np.arange(size)
    kept, place = np.unique(original, return_inverse=True)
    sign = np.ones(size)
    for at in np.setdiff1d(np.arange(size), kept):
        sign[at] = np.sign(rows[:, at] @ rows[:, original[at]])
    copies = scipy.sparse.csr_array((sign, (np.arange(size), place)))
    if len(kept) >= min(df - 1, MOST_RELATED):
        return kept, copies
    correlation = correlation_of(rows if len(kept) == size else rows[:, kept])
    own = _independent(correlation, df)
    weights = np.eye(len(kept))[:, own]
    if len(derived := np.setdiff1d(np.arange(len(kept)), own)):
        found = np.linalg.solve(correlation[np.ix_(own, own)], correlation[np.ix_(own, derived)]).T
        weights[derived] = found * (np.abs(found) > _ROUNDING)
    return kept[own], copies @ scipy.sparse.csr_array(weights)
