"""Sequencing counts: which genes have enough, the libraries' sizes, and log2 counts per million.

The filter is that of Chen, Lun and Smyth (2016), and the normalisation is the trimmed mean of
M-values (Robinson and Oshlack 2010), both with edgeR's defaults. Arrays are (samples, genes).
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from deconfounder.numerics.arrays import Bools, Floats
from deconfounder.numerics.blocks import map_blocks, spans

LEAST_COUNT = 10  # in a library of the median size
_LEAST_TOTAL = 15
# Of a smallest group beyond this size, only a share need have the least count.
_LARGE_GROUP, _LARGE_SHARE = 10, 0.7
_RATIO_TRIM, _ABUNDANCE_TRIM = 0.3, 0.05
# A half makes the logarithm of a Poisson count nearly unbiased; more would shrink the effects.
_PRIOR_COUNT = 0.5
# Fewer outcomes than this are an ordinary table, whatever they count.
_FEWEST_GENES = 200
# Estimated counts are only partly whole, as a table of mixed measurements is, so they need more.
_FEWEST_ESTIMATED = 1000
_MOST_JUDGED = 500  # samples, and genes


def looks_sequenced(values: NDArray[Any]) -> bool:
    """Many counts, of very different sizes, that vary more than Poisson counts would."""
    n_samples, n_genes = values.shape
    if n_genes < _FEWEST_GENES or n_samples < 2:
        return False
    some = values[:: 1 + n_samples // _MOST_JUDGED, :: 1 + n_genes // _MOST_JUDGED].astype(float)
    some = some[:, np.isfinite(some).all(axis=0) & some.any(axis=0)]
    if not some.size or some.min() < 0:
        return False
    if np.mean(some[some > 0] % 1 == 0) < (1 if n_genes < _FEWEST_ESTIMATED else 0.1):
        return False
    means = some.mean(axis=0)
    low, upper, top = np.quantile(means, [0.1, 0.75, 0.99])
    abundant = means >= upper
    dispersion = np.median(some[:, abundant].var(axis=0, ddof=1) / means[abundant])
    return bool(top >= 10 * low and dispersion > 1.5)


def fewest_samples(treatment: Floats) -> float:
    """How many must express a gene: the smallest group, or for a dose one over the top leverage."""
    size = np.unique(treatment, return_counts=True)[1].min()
    if size == 1:
        squares = (treatment - treatment.mean()) ** 2
        size = 1 / (1 / len(treatment) + squares.max() / squares.sum())
    size = min(size, _LARGE_GROUP + (size - _LARGE_GROUP) * _LARGE_SHARE)
    return float(np.ceil(size - 1e-9))


def expressed(counts: NDArray[Any], n_samples: float) -> Bools:
    sizes = counts.sum(axis=1, dtype=float)
    least = LEAST_COUNT * (sizes / np.median(sizes))[:, None]

    def of_block(span: slice) -> Bools:
        block = counts[:, span]
        is_common = np.count_nonzero(block >= least, axis=0) >= n_samples
        return is_common & (block.sum(axis=0, dtype=float) >= _LEAST_TOTAL)

    return np.concatenate(map_blocks(of_block, spans(counts.shape[1], len(counts))))


def _untrimmed(values: Floats, share: float) -> Bools:
    """By rank, where ties have their average rank."""
    ordered, cut = np.sort(values), int(len(values) * share)
    low, high = ordered[cut], ordered[-1 - cut]
    first, last = (
        (np.searchsorted(ordered, end) + np.searchsorted(ordered, end, "right") - 1) / 2
        for end in (low, high)
    )
    above = values >= low if first >= cut else values > low
    return above & (values <= high if last <= len(values) - 1 - cut else values < high)


def effective_sizes(counts: NDArray[Any]) -> Floats:
    """Each library's total, corrected for the few genes that take a changing share of it."""
    sizes = counts.sum(axis=1, dtype=float)
    quartiles = np.array([np.quantile(row, 0.75) for row in counts]) / sizes
    if np.median(quartiles) > 0:
        typical = int(np.argmin(np.abs(quartiles - quartiles.mean())))
    else:
        typical = int(np.argmax([np.sqrt(row).sum() for row in counts]))

    def log_factor(sample: int) -> float:
        shared = (counts[sample] > 0) & (counts[typical] > 0)
        own, other = (counts[at][shared] / sizes[at] for at in (sample, typical))
        if not len(own) or np.abs(ratios := np.log2(own / other)).max() < 1e-6:
            return 0.0
        kept = _untrimmed(ratios, _RATIO_TRIM)
        kept &= _untrimmed(np.log2(own) + np.log2(other), _ABUNDANCE_TRIM)
        variances = (1 / own - 1) / sizes[sample] + (1 / other - 1) / sizes[typical]
        return np.average(ratios[kept], weights=1 / variances[kept]) if kept.any() else 0.0

    logs = np.array(map_blocks(log_factor, range(len(counts))))
    return sizes * 2 ** (logs - logs.mean())


def to_log_cpm(counts: NDArray[np.floating[Any]], sizes: Floats) -> None:
    """In place. The prior count grows with the library, so that a zero is the same in all."""
    prior = (_PRIOR_COUNT * sizes / sizes.mean())[:, None]
    counts += prior
    counts *= 1e6 / (sizes[:, None] + 2 * prior)
    np.log2(counts, out=counts)
