"""The leading principal components of a table, and what their products show of its rows."""

import numpy as np

from deconfounder.core.arrays import Floats, Ints, squared_norms, summing_matrix
from deconfounder.core.blocks import sum_over_rows
from deconfounder.core.latent.covariance import Covariance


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
    axes = leading_axes(rows, 8)
    if (width := axes.shape[1]) < 2:
        return df

    def fourth_moments(span: slice) -> list[Floats]:
        squares = (axes.T @ rows[span].T) ** 2
        return [squares @ squares.T]

    if clusters is None:
        variances = sum_over_rows(fourth_moments, len(rows), width)[0]
    else:
        components = rows @ axes
        variances = np.array(
            [squared_norms((summing_matrix(clusters, c) @ components).T) for c in components.T]
        )
    count = 1 / max(variances[np.triu_indices(width, 1)].mean(), 1e-300)
    return float(np.clip(count, min(df, 3), df))
