"""Least squares from moments. A second pass over the blocks then gives the robust errors."""

from dataclasses import dataclass, replace

import numpy as np

from deconfounder.numerics.arrays import Floats, Ints, squared_norms, summing_matrix
from deconfounder.numerics.influence import Unusual, has_high_leverage, outlier_limit, unusual_rows
from deconfounder.numerics.moments import Moments
from deconfounder.numerics.projection import independent_columns
from deconfounder.numerics.regression import Slopes
from deconfounder.numerics.sandwich import ClusterSums, RowSums, RowVariance


@dataclass(frozen=True, kw_only=True, eq=False)
class BlockSums:
    """What one block adds to the errors."""

    rows: RowSums
    unusual: Unusual
    present: Ints  # its clusters
    clusters: Floats  # for each of them, an array of `BlockRegression.cluster_shape`


class BlockRegression:
    """``moments`` are of the ``columns``: covariates, then regressors, then outcomes."""

    def __init__(self, moments: Moments, columns: Ints, n_regressors: int, n_outcomes: int):
        self.count, self.unit = moments.count, moments.count / moments.weight
        root = moments.root * np.sqrt(moments.count)
        lengths = np.sqrt(squared_norms(root.T))[:-n_outcomes]
        kept, triangle = independent_columns(root[:, :-n_outcomes], lengths)
        self.design, self.outcomes = columns[kept], columns[-n_outcomes:]
        self.design_mean, self.outcome_mean = moments.mean[kept], moments.mean[-n_outcomes:]
        self.inverse = np.linalg.inv(triangle) / lengths[kept, None]
        self.own = self.inverse[-n_regressors:]
        basis, outcomes = root[:, kept] @ self.inverse, root[:, -n_outcomes:]
        self.scores, self.df = basis.T @ outcomes, moments.count - len(kept) - 1
        self.sd = np.sqrt(squared_norms((outcomes - basis @ self.scores).T) / max(self.df, 1))
        self.cluster_shape = n_regressors + 1, len(kept) + 4 + n_outcomes

    def fitted(self, rows: Floats) -> Floats:
        slopes = self.inverse @ self.scores
        return self.outcome_mean + (rows[:, self.design] - self.design_mean) @ slopes

    def sums(
        self, rows: Floats, numbers: Ints, weights: Floats | None, clusters: Ints | None
    ) -> tuple[BlockSums, Floats]:
        """Also each row's score on each slope. ``numbers`` are their places in the table."""
        weights = None if weights is None else weights * self.unit
        roots = np.ones(len(rows)) if weights is None else np.sqrt(weights)
        basis = (rows[:, self.design] - self.design_mean) * roots[:, None] @ self.inverse
        residuals = (rows[:, self.outcomes] - self.outcome_mean) * roots[:, None]
        residuals -= basis @ self.scores
        influence, basis = basis @ self.own.T, np.column_stack([basis, roots / self.count**0.5])
        mass, leverage, size = influence.T**2, squared_norms(basis), (self.df, self.count)
        variance, is_far = RowVariance(mass, leverage, outlier_limit(*size)).of(residuals, self.sd)
        lengths = np.sqrt(squared_norms(self.own))
        is_levered = has_high_leverage(leverage, influence, lengths, *size)
        at = is_far | is_levered
        unusual = unusual_rows(
            numbers[at],
            influence[at],
            leverage[at],
            residuals[at],
            basis[at],
            lengths,
            self.sd,
            *size,
        )
        sums = BlockSums(
            rows=RowSums.of(variance, mass, leverage, is_levered, weights),
            unusual=unusual,
            present=np.zeros(0, dtype=int),
            clusters=np.zeros((0, *self.cluster_shape)),
        )
        if clusters is not None and len(rows):
            present, clusters = np.unique(clusters, return_inverse=True)
            others, by_column = np.column_stack([roots, basis, residuals]), []
            for column in (*influence.T, roots):
                adding = summing_matrix(clusters, column)
                own = adding @ column, adding @ (column * roots**2), adding @ others
                by_column.append(np.column_stack(own))
            sums = replace(sums, present=present, clusters=np.stack(by_column, axis=1))
        return sums, influence * residuals

    def by_cluster(self, total: Floats) -> list[ClusterSums]:
        """From the total of the blocks' ``clusters``."""
        end = -len(self.outcomes)
        return [
            ClusterSums(
                mass=own[:, 0],
                share=own[:, 1],
                level=own[:, 2],
                fitted=squared_norms(own[:, 3:end]),
                scores=own[:, end:],
            )
            for own in total.swapaxes(0, 1)
            if len(total)
        ]

    def slopes(self, rows: RowSums, clusters: list[ClusterSums], unusual: Unusual) -> Slopes:
        def left_of(places: Ints) -> Floats:
            return np.eye(len(places)) - unusual.basis[places] @ unusual.basis[places].T

        return Slopes.of(
            self.own, self.scores, self.sd, self.df, self.count, rows, clusters, unusual, left_of
        )
