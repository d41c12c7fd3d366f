"""What the outcomes' residuals show before any factor is fitted."""

import numpy as np
from scipy.special import chdtrc

from deconfounder.data.study import Study
from deconfounder.numerics.arrays import (
    Bools,
    Floats,
    Ints,
    cluster_sums,
    squared_norms,
    zero_filled,
)
from deconfounder.numerics.blocks import sum_over_rows
from deconfounder.numerics.components import leading_axes

_MOST_CORRELATED = 60


def pairwise_correlations(residuals: Floats) -> Floats | None:
    """None if there is only one outcome, or too many to show."""
    if not 1 < residuals.shape[1] <= _MOST_CORRELATED:
        return None

    def sums(span: slice) -> tuple[Floats, Floats]:
        filled = zero_filled(residuals[span])
        return filled.T @ filled, (filled**2).T @ ~np.isnan(residuals[span])

    products, squares = sum_over_rows(sums, *residuals.shape)
    with np.errstate(invalid="ignore"):
        return products / np.sqrt(squares * squares.T)


def compare_groups(study: Study, residuals: Floats) -> tuple[Floats, float]:
    """The sds above the mean treatment over those below it, and the p-value of equal covariance."""
    treatment = study.values["treatment"][:, 0]
    upper, rows = treatment > treatment.mean(), zero_filled(residuals)
    if study.weights is not None:
        # A difference in weights must not pass for one in variance.
        rows = rows / study.projection.root_weights[:, None]
    p = _equal_covariance_p(rows, upper, study.clusters)

    def sums(span: slice) -> tuple[Floats, Floats]:
        sides = np.array([upper[span], ~upper[span]], dtype=float)
        return sides @ rows[span] ** 2, sides @ ~np.isnan(residuals[span])

    squares, counts = sum_over_rows(sums, *rows.shape)
    with np.errstate(all="ignore"):
        above, below = np.sqrt(squares / counts)
        return above / below, p


def _equal_covariance_p(rows: Floats, group: Bools, clusters: Ints | None) -> float:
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
