"""Test whether residuals have the same covariance in two groups of rows."""

import numpy as np
from scipy.special import chdtrc

from deconfounder.core.arrays import (
    Bools,
    Floats,
    Ints,
    cluster_sums,
    squared_norms,
)
from deconfounder.core.blocks import map_blocks, spans
from deconfounder.core.linear.regression import leading_components


def equal_covariance_p(rows: Floats, group: Bools, clusters: Ints | None) -> float:
    """Compares the products of the leading principal components, assuming no distribution.

    Box's test is not used because it mistakes heavy tails for a difference.
    """
    components = leading_components(rows, 10)
    first, second = np.triu_indices(components.shape[1])
    mean, contrast = (components.T @ components)[first, second] / len(rows), group - group.mean()

    def sums(span: slice) -> tuple[Floats, Floats, Floats]:
        columns = components[span].T.copy()
        scores = ((columns[first] * columns[second] - mean[:, None]) * contrast[span]).T
        scores = cluster_sums(scores, clusters)
        return scores.sum(axis=0), scores.T @ scores, squared_norms(squared_norms(scores))

    blocks = spans(len(rows), len(first), 1 << 17) if clusters is None else [slice(None)]
    total, products, own = (
        np.sum(parts, axis=0) for parts in zip(*map_blocks(sums, blocks), strict=True)
    )
    variance, expected = 2 * (np.sum(products**2) - own), np.trace(products)
    if not variance > 0:
        return 1.0
    # Satterthwaite's scaled chi-squared, with the statistic's mean and variance.
    scale = variance / (2 * expected)
    return float(chdtrc(expected / scale, squared_norms(total) / scale))
