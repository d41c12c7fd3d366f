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
from deconfounder.core.regression import leading_components


def equal_covariance_p(rows: Floats, group: Bools, clusters: Ints | None) -> float:
    """Compares the products of the leading principal components, assuming no distribution.

    Box's test is not used because it mistakes heavy tails for a difference.
    """
    components = leading_components(rows, 10)
    first, second = np.triu_indices(components.shape[1])
    products = components[:, first] * components[:, second]
    scores = (products - products.mean(axis=0)) * (group - group.mean())[:, None]
    scores = cluster_sums(scores, clusters)
    own = squared_norms(scores)
    variance = 2 * (np.sum((scores.T @ scores) ** 2) - own @ own)
    if not variance > 0:
        return 1.0
    # Satterthwaite's scaled chi-squared, with the statistic's mean and variance.
    scale = variance / (2 * own.sum())
    return float(chdtrc(own.sum() / scale, squared_norms(scores.sum(axis=0)) / scale))
