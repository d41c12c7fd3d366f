"""The leading principal components of a table, and what their products show of its rows."""

import numpy as np

from deconfounder.numerics.arrays import Floats, Ints, squared_norms, summing_matrix
from deconfounder.numerics.blocks import sum_over_rows
from deconfounder.numerics.covariance import Covariance

COUNTED_COMPONENTS = 8


def leading_axes(rows: Floats, most: int) -> Floats:
    """Maps the rows to orthonormal scores on the components of the standardised columns."""
    covariance = Covariance.of_rows(rows, 1.0, len(rows))
    lengths = np.sqrt(covariance.variances) + 1e-300
    values, axes = covariance.leading(lengths, min(most, *rows.shape), None)
    kept = np.flatnonzero(values[:most] > 1e-10 * values[0])
    return axes[:, kept] / lengths[:, None] / np.sqrt(values[kept])


def leading_components(rows: Floats, most: int) -> Floats:
    return rows @ leading_axes(rows, most)


def effective_count(rows: Floats, df: float, clusters: Ints | None) -> float:
    """How many independent Gaussian rows would fix the correlations of these columns as well.

    Weights, clusters and heavy tails all show in how much the products of the leading principal
    components vary from cluster to cluster.
    """
    axes = leading_axes(rows, COUNTED_COMPONENTS)
    if (width := axes.shape[1]) < 2:
        return df

    def fourth_moments(span: slice) -> list[Floats]:
        squares = (axes.T @ rows[span].T) ** 2
        return [squares @ squares.T]

    if clusters is None:
        variances = sum_over_rows(fourth_moments, len(rows), width)[0][np.triu_indices(width, 1)]
    else:
        variances = squared_norms(cluster_products(rows @ axes, clusters).T)
    return count_from(variances, df)


def cluster_products(components: Floats, clusters: Ints) -> Floats:
    """Each cluster's sums of the products of each two components."""
    return np.hstack(
        [
            summing_matrix(clusters, column) @ components[:, at + 1 :]
            for at, column in enumerate(components.T[:-1])
        ]
    )


def count_from(variances: Floats, df: float) -> float:
    """From the variances of the products of orthonormal components."""
    return float(np.clip(1 / max(variances.mean(), 1e-300), min(df, 3), df))
