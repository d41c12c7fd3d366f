"""Take an intercept, covariates and absorbed fixed effects out of columns, with weights."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import scipy.linalg
import scipy.sparse
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import LinearOperator, cg

from deconfounder.core.arrays import Floats, Ints, renumbered, squared_norms, summing_matrix

# A column with less than this share of its length left, once others are taken out, is redundant.
COLLINEAR = 1e-7


def independent_columns(columns: Floats) -> tuple[Ints, Floats]:
    """The columns (of length at most 1) that earlier ones do not span, and their QR triangle."""
    count = columns.shape[1]
    triangle, failed = scipy.linalg.lapack.dpotrf(columns.T @ columns) if count else (np.eye(0), 0)
    # Cross-products square the condition number, so they serve only when it is small.
    if not failed and np.all(np.diag(triangle) > 1e-2):
        return np.arange(count), triangle
    reduced = np.asarray(np.linalg.qr(columns, mode="r"))
    basis = np.zeros((len(reduced), min(reduced.shape)))
    kept: list[int] = []
    for position, rest in enumerate(reduced.T):
        for _ in range(2):
            rest = rest - basis @ (rest @ basis)
        if (length := np.linalg.norm(rest)) > COLLINEAR:
            basis[:, len(kept)] = rest / length
            kept.append(position)
    return np.array(kept, dtype=int), np.asarray(np.linalg.qr(reduced[:, kept], mode="r"))


def unit_columns(rows: Floats, lengths: Floats) -> Floats:
    return rows / np.where(lengths > 0, lengths, np.inf)


class Projection:
    """Residuals come multiplied by the root weights, so plain least squares applies to them."""

    def __init__(
        self, dense: Floats, groupings: Sequence[Ints] = (), weights: Floats | None = None
    ):
        self.dense, self.groupings, self.weights = dense, groupings, weights
        self.root_weights = np.ones(len(dense)) if weights is None else np.sqrt(weights)
        self._indicators = sorted(map(self._unit_indicators, groupings), key=lambda i: -i.shape[0])
        centred = self.centred(dense)
        columns = self._absorb(unit_columns(centred, np.sqrt(squared_norms(centred.T))))
        self.kept, triangle = independent_columns(columns)
        self._inverse = np.linalg.inv(triangle)
        self.basis = columns[:, self.kept] @ self._inverse
        self.rank = len(self.kept) + self._absorbed_rank()

    def _unit_indicators(self, groups: Ints) -> scipy.sparse.csr_array:
        groups = renumbered(groups)
        totals = np.bincount(groups, self.root_weights**2)
        return summing_matrix(groups, self.root_weights / np.sqrt(totals[groups]))

    def _absorbed_rank(self) -> int:
        """Exact for up to two groupings, and never too low."""
        if not self._indicators:
            return 1
        first, *others = self._indicators
        rank = first.shape[0]
        for other in others:
            links = first @ other.T
            graph = scipy.sparse.block_array([[None, links], [links.T, None]])
            rank += other.shape[0] - connected_components(graph, directed=False)[0]
        return int(rank)

    def centred(self, values: Floats) -> Floats:
        # Subtracting a row first makes a constant column exactly zero.
        shifted = values - values[:1]
        squares = self.root_weights**2
        shifted -= squares @ shifted / squares.sum()
        if self.weights is not None:
            shifted *= self.root_weights[:, None]
        return shifted

    def _absorb(self, values: Floats) -> Floats:
        if not self._indicators:
            return values
        first, *others = self._indicators

        def within(rows: Floats) -> Floats:
            return rows - first.T @ (first @ rows)

        values = within(values)
        if others:
            rest = scipy.sparse.vstack(others, format="csr")
            size = rest.shape[0]
            normal = LinearOperator((size, size), lambda v: rest @ within(rest.T @ v), dtype=float)
            for column in values.T:
                effects = cg(normal, rest @ column, rtol=0, atol=1e-12 * np.linalg.norm(column))[0]
                column -= within(rest.T @ effects)
        return values

    def residuals(self, values: Floats) -> Floats:
        rest = self._absorb(self.centred(values))
        if len(self.kept):
            rest -= self.basis @ (self.basis.T @ rest)
        return rest

    @cached_property
    def leverage(self) -> Floats:
        return self.captured(np.ones(len(self.dense)), None)

    def captured(self, vector: Floats, clusters: Ints | None) -> Floats:
        """Per cluster (or row), the squared length of the projection of its part of ``vector``.

        Several groupings are counted as if they were orthogonal.
        """
        mean = self.root_weights[:, None] / np.linalg.norm(self.root_weights)
        sums = summing_matrix(np.arange(len(vector)) if clusters is None else clusters, vector)
        total = squared_norms(sums @ self.basis)
        total += (1 - len(self._indicators)) * squared_norms(sums @ mean)
        for indicators in self._indicators:
            total += (sums @ indicators.T).power(2).sum(axis=1)
        return total

    def gains(self, values: Floats, subsets: Sequence[tuple[Ints, Ints]]) -> list[Floats]:
        """What the residual cross-products of ``values`` gain when some covariates are left out.

        Each subset holds positions among the dense columns, and among the groupings.
        """
        scores = self.basis.T @ self._absorb(self.centred(values))
        gains = []
        for columns, groupings in subsets:
            if len(groupings):
                others = [
                    g for position, g in enumerate(self.groupings) if position not in groupings
                ]
                reduced = Projection(np.delete(self.dense, columns, axis=1), others, self.weights)
                part = reduced.residuals(values) - self.residuals(values)
            else:
                part = np.linalg.qr(self._inverse[np.isin(self.kept, columns)].T)[0].T @ scores
            gains.append(part.T @ part)
        return gains
