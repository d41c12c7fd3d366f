"""Test whether residuals have the same covariance in two groups of rows."""

import numpy as np
from scipy.special import chdtrc

from deconfounder.numerics.arrays import Bools, Floats, Ints, cluster_sums, squared_norms
from deconfounder.numerics.blocks import sum_over_rows
from deconfounder.numerics.components import leading_axes


def equal_covariance_p(rows: Floats, group: Bools, clusters: Ints | None) -> float:
    """Compares the products of the leading principal components, assuming no distribution.

    Box's test is not used because it mistakes heavy tails for a difference.
    """
    axes = leading_axes(rows, 10)
    first, second = np.triu_indices(axes.shape[1])
    # The components are orthonormal, which fixes the mean of each product.
    mean, contrast = (first == second) / len(rows), group - group.mean()

    def sums(span: slice) -> tuple[Floats, Floats, Floats]:
        columns = axes.T @ rows[span].T
        scores = columns[first]
        scores *= columns[second]
        scores -= mean[:, None]
        scores *= contrast[span]
        scores = cluster_sums(scores.T, clusters)
        return scores.sum(axis=0), scores.T @ scores, squared_norms(squared_norms(scores))

    total, products, own = (
        sum_over_rows(sums, len(rows), len(first)) if clusters is None else sums(slice(None))
    )
    variance, expected = 2 * (np.sum(products**2) - own), np.trace(products)
    if not variance > 0:
        return 1.0
    # Satterthwaite's scaled chi-squared, with the statistic's mean and variance.
    scale = variance / (2 * expected)
    return float(chdtrc(expected / scale, squared_norms(total) / scale))
