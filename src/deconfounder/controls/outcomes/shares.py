"""The factors of a sparse log, in which each row is a few entries drawn by its tastes.

A row's score is the mean of its entries' loadings, as in correspondence analysis, so it does not
grow with the row's activity, and the spread of those loadings shows how noisy it is.
"""

from dataclasses import dataclass

import numpy as np
import scipy.linalg
import scipy.sparse
from scipy.sparse.linalg import LinearOperator, eigsh
from scipy.special import chdtri, expit

from deconfounder.controls.outcomes.split_controls import TwoGroups
from deconfounder.factors.linear.dependence import SIGNIFICANCE
from deconfounder.factors.linear.structure import MOST_SAMPLED_COLUMNS
from deconfounder.numerics.arrays import Floats, Ints, cluster_sums, rounded_off, squared_norms
from deconfounder.numerics.projection import unexplained
from deconfounder.numerics.two_stage import WEAK

# A row with fewer than two entries cannot show its noise, which is then left uncorrected.
_LEAST_MEASURED = 0.95
# A smaller gap in log likelihood is no evidence against reading a log as shares.
_CLEAR_GAIN = 2


@dataclass(frozen=True, kw_only=True, eq=False)
class LogFactors:
    """The columns are the tastes, then the rows' activity and typical value where those vary."""

    scores: Floats
    noise: Floats  # like the scores, and with the covariance of their error in each row
    counts: Floats  # (rows,) of entries
    rank: int
    found: int  # how many tastes stand out from noise


def _entries(controls: Floats) -> Ints | None:
    """Each row's count, if there are many columns that are mostly zero and never negative."""
    if controls.shape[1] <= MOST_SAMPLED_COLUMNS or controls.min() < 0:
        return None
    counts: Ints = np.count_nonzero(controls, axis=1)
    return counts if counts.mean() < controls.shape[1] / 2 else None


def is_log(controls: Floats) -> bool:
    """Sparse, with several entries in nearly every row."""
    counts = _entries(controls)
    return counts is not None and bool(np.mean(counts > 1) >= _LEAST_MEASURED)


def thin_rows(controls: Floats) -> int:
    """How many rows have fewer than two entries, if only they keep this from being a log."""
    counts = _entries(controls)
    return 0 if counts is None or is_log(controls) else int(np.count_nonzero(counts < 2))


def _tastes(seen: scipy.sparse.csr_array, most: int) -> tuple[Floats, int]:
    """Each entry's loadings, as the other rows give them, and how many stand out from noise."""
    counts, (row, column) = np.maximum(seen.sum(axis=1), 1), seen.nonzero()
    # A row's weight rises with its precision, but the most active must not decide everything.
    weights = seen.sum(axis=1) / (counts + counts.mean())
    shares = scipy.sparse.diags_array(1 / counts) @ seen
    usual = weights @ shares / weights.sum()
    root = np.sqrt(weights)
    scaled = scipy.sparse.diags_array(root) @ shares @ scipy.sparse.diags_array(usual**-0.5)
    by_row = scaled.power(2).sum(axis=1) - weights
    by_column = scaled.power(2).sum(axis=0) - weights.sum() * usual

    def products(vector: Floats) -> Floats:
        """Of the centred rows, less each with itself, which would let a noisy row be a factor."""
        return scaled @ (scaled.T @ vector) - root * (root @ vector) - by_row * vector

    operator = LinearOperator((len(root),) * 2, products, dtype=float)
    start = np.random.default_rng(0).standard_normal(len(root))
    values, axes = eigsh(operator, most, which="LA", v0=start, tol=1e-8)
    # The edge of Marchenko and Pastur's law, at the noise of a typical entry's row and column.
    across, down = (sums @ sums / sums.sum() for sums in (by_row, by_column))
    found = int(np.sum(values > 2 * np.sqrt(across * down) + down))
    pulls = axes[:, ::-1] * root[:, None]
    own = pulls[row] * (1 / (counts[row] * usual[column]) - 1)[:, None]
    return (shares.T @ pulls / usual[:, None] - pulls.sum(axis=0))[column] - own, found


def log_factors(controls: Floats, rank: int | None, most: int) -> LogFactors:
    entries = scipy.sparse.csr_array(controls)
    seen, (row, column) = 1.0 * (entries > 0), entries.nonzero()
    counts, popularity = seen.sum(axis=1), seen.sum(axis=0)
    loadings, found = _tastes(seen, most)
    # A real log's factors fade slowly into the noise, and a needless one costs little.
    rank = int(np.clip(2 * found, 1, most)) if rank is None else rank
    sizes = np.log(entries.data)
    sizes = np.round(sizes - (np.bincount(column, sizes) / popularity)[column], 9)
    marks = np.column_stack([loadings[:, :rank], sizes])
    # Two halves of alternate columns by popularity differ by as much as their mean errs.
    order = np.lexsort([rounded_off(np.bincount(column, loadings[:, 0]) ** 2), popularity])
    sides = (-1.0) ** np.argsort(order)
    mean = scipy.sparse.csr_array(
        (1 / counts[row], (row, np.arange(len(row)))), (len(counts), len(row))
    )
    means = mean @ marks
    noise = mean @ ((marks - means[row]) * sides[column, None])
    noise *= np.sqrt(counts / np.maximum(counts - 1, 1))[:, None]
    scores = np.column_stack([means, np.log1p(counts)])
    noise = np.column_stack([noise, seen @ sides / (1 + counts)])
    varies = np.ptp(scores, axis=0) > 0
    scores, noise = scores[:, varies], noise[:, varies]
    return LogFactors(
        scores=(scores - scores.mean(axis=0)) / scores.std(axis=0),
        noise=noise / scores.std(axis=0),
        counts=counts,
        rank=rank,
        found=found,
    )


def log_halves(rows: TwoGroups, log: LogFactors) -> tuple[list[Floats], list[Floats]]:
    """Two independent measures of the tastes, and of the one index on which the groups differ.

    They are the scores plus and less their noise. Many factors of a log are faint, and correcting
    those in full would magnify chance without limit. So in each direction the first pair has no
    more noise than leaves the halves strong instruments.
    """
    others, design = ~rows.target, rows.design()
    root = np.sqrt(rows.weights[others])[:, None]
    scores = (
        log.scores - design @ np.linalg.lstsq(design[others] * root, log.scores[others] * root)[0]
    )
    own, noise = scores[others] * root, log.noise[others] * root
    spread = own.T @ own + 1e-9 * np.eye(own.shape[1])
    noisiness, axes = scipy.linalg.eigh(noise.T @ noise, spread)
    least = np.sqrt(WEAK / (WEAK + others.sum()))  # the halves' correlation
    kept = np.sqrt(np.minimum((1 - least) / (1 + least) / np.maximum(noisiness, 1e-300), 1))
    limited = log.noise @ (axes * kept) @ (axes.T @ spread)
    # A gap in a direction that is all noise is no gap in tastes.
    index = axes @ (np.maximum(1 - noisiness, 1e-6) * (rows.target_shares @ scores @ axes))[:, None]
    return (
        [log.scores + side * limited for side in (1, -1)],
        [(log.scores + side * log.noise) @ index for side in (1, -1)],
    )


def is_curved(rows: TwoGroups, log: LogFactors) -> bool:
    """Whether the other group's outcome bends away from its line (Ramsey's test)."""
    others = ~rows.target
    root = np.sqrt(rows.weights[others])[:, None]
    design, y = rows.design(log.scores)[others] * root, rows.y[others, None] * root
    residuals = unexplained(y, design)
    # Each row's place on the line is fitted without it, or skewed noise would pass for a bend.
    leverage = np.sum(design * np.linalg.pinv(design).T, axis=1, keepdims=True)
    line = (y - residuals / np.maximum(1 - leverage, 1e-8)) / root
    terms = unexplained((line - line.mean()) ** 2 * root, design) * residuals
    return bool(terms.sum() ** 2 > chdtri(1, SIGNIFICANCE) * np.sum(terms**2))


def _gains(rows: TwoGroups, scores: Floats, rival: Floats, clusters: Ints | None) -> Floats:
    """The log likelihood ratios of the treatment and the outcome, regressed on one or the other."""
    root, gains = np.sqrt(rows.weights)[:, None], []
    for response, given in ((rows.target, []), (rows.y, [rows.target])):
        ours, theirs = (
            unexplained(response[:, None] * root, rows.design(*given, each) * root)[:, 0] ** 2
            + 1e-300
            for each in (scores, rival)
        )
        gaps = theirs / theirs.sum() - ours / ours.sum()
        inflation = squared_norms(cluster_sums(gaps, clusters)) / (squared_norms(gaps) + 1e-300)
        count = rows.weights.sum() ** 2 / squared_norms(rows.weights) / max(inflation, 1.0)
        gains.append(count / 2 * np.log(theirs.sum() / ours.sum()))
    return np.array(gains)


def follow_totals(rows: TwoGroups, log: LogFactors, clusters: Ints | None) -> bool:
    """Whether the treatment and outcome both follow the rows' totals, and not their shares.

    If either follows the shares, adjusting for those is enough.
    """
    totals, counts = log.scores.copy(), log.counts / log.counts.mean()
    totals[:, : log.rank] *= counts[:, None]
    if np.ptp(counts):
        totals[:, -1] = counts
    return bool(_gains(rows, totals, log.scores, clusters).min() > _CLEAR_GAIN)


def chance_of_tastes(rows: TwoGroups, log: LogFactors, clusters: Ints | None) -> float:
    """The probability that the treatment and outcome both follow the tastes, and not the entries.

    Only then does the scores' noise leave confounding. What follows the tastes is best predicted
    by scores that are shrunk more in the rows with fewer entries. Each starts from even odds.
    """
    shrunk, counts = log.scores.copy(), np.maximum(log.counts, 1)[:, None]
    noise = log.noise[:, : log.rank] ** 2
    signal = np.maximum(1 - noise.mean(axis=0), 1e-6)
    shrunk[:, : log.rank] /= 1 + (counts * noise).mean(axis=0) / counts / signal
    return float(expit(_gains(rows, shrunk / shrunk.std(axis=0), log.scores, clusters)).prod())
