"""Take an intercept, covariates and absorbed fixed effects out of columns, with weights."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import scipy.linalg
import scipy.sparse
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import LinearOperator, cg

from deconfounder.errors import ConvergenceError
from deconfounder.numerics.arrays import Floats, Ints, renumbered, squared_norms, summing_matrix
from deconfounder.numerics.blocks import map_blocks, spans

# A column with less than this share of its length left, once others are taken out, is redundant.
COLLINEAR = 1e-7


def independent_columns(columns: Floats, lengths: Floats) -> tuple[Ints, Floats]:
    """The columns that earlier ones do not span, and their QR triangle once each is divided by
    the length that it had before anything was taken out."""
    count = columns.shape[1]
    products = unit_columns(unit_columns(columns.T @ columns, lengths).T, lengths)
    triangle, failed = scipy.linalg.lapack.dpotrf(products) if count else (np.eye(0), 0)
    # Cross-products square the condition number, so they serve only when it is small.
    if not failed and np.all(np.diag(triangle) > 1e-2):
        return np.arange(count), triangle
    reduced = unit_columns(np.asarray(np.linalg.qr(columns, mode="r")), lengths)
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


def correlation_of(columns: Floats) -> Floats:
    products = columns.T @ columns
    lengths = np.sqrt(np.diag(products))
    return unit_columns(unit_columns(products, lengths).T, lengths)


def unexplained(columns: Floats, by: Floats, rcond: float = 1e-8) -> Floats:
    """The residuals of least squares with no intercept. lstsq is far slower for many columns."""
    return columns - by @ (np.linalg.pinv(by, rcond) @ columns)


def subtract_product(rows: Floats, left: Floats, right: Floats) -> None:
    """``rows -= left @ right``, with no temporary array of that size."""

    def of_block(span: slice) -> None:
        block = rows[span]
        block -= np.matmul(left[span], right, out=np.empty_like(block))

    map_blocks(of_block, spans(len(rows), rows.shape[1], 1 << 18))


def _finest(groupings: Sequence[Ints]) -> list[Ints]:
    """Most levels first, and without any whose levels are unions of another's."""
    kept: list[Ints] = []
    for groups in sorted(map(renumbered, groupings), key=lambda groups: -groups.max()):
        if not any(_is_nested(finer, groups) for finer in kept):
            kept.append(groups)
    return kept


def _is_nested(finer: Ints, coarser: Ints) -> bool:
    parent = np.empty(finer.max() + 1, coarser.dtype)
    parent[finer] = coarser
    return np.array_equal(parent[finer], coarser)


class Projection:
    """Residuals come multiplied by the root weights, so plain least squares applies to them."""

    def __init__(
        self, dense: Floats, groupings: Sequence[Ints] = (), weights: Floats | None = None
    ):
        self.dense, self.groupings, self.weights = dense, groupings, weights
        self.root_weights = np.ones(len(dense)) if weights is None else np.sqrt(weights)
        self._indicators = list(map(self._unit_indicators, _finest(groupings)))
        centred = self.centred(dense)
        lengths = np.sqrt(squared_norms(centred.T))
        columns = self._absorb(centred)
        self.kept, triangle = independent_columns(columns, lengths)
        self._inverse = np.linalg.inv(triangle)
        weights = np.zeros((len(lengths), len(self.kept)))
        weights[self.kept] = self._inverse / lengths[self.kept, None]
        self.basis = (weights.T @ columns.T).T
        self.rank = len(self.kept) + self._absorbed_rank()

    def _unit_indicators(self, groups: Ints) -> scipy.sparse.csr_array:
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

    def centred(self, values: Floats, out: Floats | None = None) -> Floats:
        # Subtracting a row first makes a constant column exactly zero.
        shifted = np.subtract(values, values[:1], out=out)
        if self.weights is None:
            shifted -= self.root_weights @ shifted / len(shifted)
        else:
            shifted -= self.weights @ shifted / self.weights.sum()
            shifted *= self.root_weights[:, None]
        return shifted

    def _absorb(self, values: Floats) -> Floats:
        """In place."""
        if not self._indicators:
            return values
        first, *others = self._indicators

        def within(rows: Floats) -> Floats:
            return rows - first.T @ (first @ rows)

        # What the first grouping leaves of a column may be nothing but rounding error.
        lengths = np.sqrt(squared_norms(values.T))
        values -= first.T @ (first @ values)
        if others:
            rest = scipy.sparse.vstack(others, format="csr")
            size = rest.shape[0]
            normal = LinearOperator((size, size), lambda v: rest @ within(rest.T @ v), dtype=float)
            for column, length in zip(values.T, lengths, strict=True):
                effects, failed = cg(normal, rest @ column, rtol=0, atol=1e-12 * length + 1e-300)
                if failed:
                    raise ConvergenceError(
                        "The categorical covariates could not be absorbed together: few rows link "
                        "their levels. Leave one of them out."
                    )
                column -= within(rest.T @ effects)
        return values

    def residuals(self, values: Floats) -> Floats:
        return self.take_out(self.centred(values))

    def take_out(self, centred: Floats) -> Floats:
        """The residuals of columns from ``centred``, in their place."""
        rest = self._absorb(centred)
        if len(self.kept):
            subtract_product(rest, self.basis, self.basis.T @ rest)
        return rest

    @cached_property
    def leverage(self) -> Floats:
        """Several groupings are counted as if they were orthogonal."""
        mean = self.root_weights**2 / squared_norms(self.root_weights)
        total = squared_norms(self.basis) + (1 - len(self._indicators)) * mean
        return sum((indicators.power(2).sum(axis=0) for indicators in self._indicators), total)

    def left_between(self, rows: Ints) -> Floats:
        """The block of ``I - H`` for these rows, with groupings counted as for ``leverage``."""
        basis, mean = self.basis[rows], self.root_weights[rows] / np.linalg.norm(self.root_weights)
        hat = basis @ basis.T + (1 - len(self._indicators)) * np.outer(mean, mean)
        for indicators in self._indicators:
            hat += (indicators[:, rows].T @ indicators[:, rows]).toarray()
        return np.eye(len(rows)) - hat

    def captured(self, vector: Floats, clusters: Ints) -> Floats:
        """Per cluster, the squared length of the projection of its part of ``vector``."""
        mean = self.root_weights[:, None] / np.linalg.norm(self.root_weights)
        sums = summing_matrix(clusters, vector)
        total = squared_norms(sums @ self.basis)
        total += (1 - len(self._indicators)) * squared_norms(sums @ mean)
        for indicators in self._indicators:
            total += (sums @ indicators.T).power(2).sum(axis=1)
        return total

    def gains(
        self, values: Floats, subsets: Sequence[tuple[Ints, Ints]]
    ) -> list[tuple[Floats, int]]:
        """What the residual cross-products of ``values`` gain when some covariates are left out,
        and how many dimensions go with them.

        Each subset holds positions among the dense columns, and among the groupings.
        """
        scores = self.basis.T @ self._absorb(self.centred(values))
        dropped = np.setdiff1d(np.arange(self.dense.shape[1]), self.kept)
        spares = self.centred(self.dense[:, dropped])
        spares = unit_columns(self.basis.T @ spares, np.sqrt(squared_norms(spares.T)))
        gains = []
        for columns, groupings in subsets:
            if len(groupings):
                others = [
                    g for position, g in enumerate(self.groupings) if position not in groupings
                ]
                reduced = Projection(np.delete(self.dense, columns, axis=1), others, self.weights)
                part = reduced.residuals(values) - self.residuals(values)
                lost = self.rank - reduced.rank
            else:
                freed = np.linalg.qr(self._inverse[np.isin(self.kept, columns)].T)[0]
                # A column that was dropped can take the place of one that is left out.
                if (taken := freed.T @ spares[:, ~np.isin(dropped, columns)]).size:
                    axes, lengths, _ = np.linalg.svd(taken)
                    freed = freed @ axes[:, np.count_nonzero(lengths > 10 * COLLINEAR) :]
                part, lost = freed.T @ scores, freed.shape[1]
            gains.append((part.T @ part, lost))
        return gains
