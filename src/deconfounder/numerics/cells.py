"""The occupied cells of a large sparse table, in row order and in column order."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.sparse

from deconfounder.numerics.arrays import Bools, Floats, Ints
from deconfounder.numerics.compiled import kernel

_CELLS_IN_A_BLOCK = 1 << 15


@kernel
def _place(keys: Ints, order: Ints, places: Ints, out: Ints) -> None:
    for position in order:
        out[places[keys[position]]] = position
        places[keys[position]] += 1


def _starts(keys: Ints, count: int) -> Ints:
    return np.concatenate([[0], np.bincount(keys, minlength=count).cumsum()])


def sorted_by(*keys: Ints) -> Ints:
    """``np.lexsort(keys)`` for small whole numbers, in linear time."""
    order = np.arange(len(keys[0]), dtype=np.int32)
    for key in keys:
        before, order = order, np.empty_like(order)
        _place(key, before, _starts(key, 0), order)
    return order


@dataclass(frozen=True, kw_only=True, eq=False)
class Cells:
    """Sorted by row. Values are kept apart, in arrays of the same order."""

    rows: Ints  # int32
    columns: Ints
    shape: tuple[int, int]

    def __len__(self) -> int:
        return len(self.rows)

    def where(self, kept: Bools) -> "Cells":
        return Cells(rows=self.rows[kept], columns=self.columns[kept], shape=self.shape)

    @cached_property
    def starts(self) -> Ints:
        return np.searchsorted(self.rows, np.arange(self.shape[0] + 1, dtype=np.int32))

    @cached_property
    def counts(self) -> Ints:
        return np.diff(self.starts)

    @cached_property
    def blocks(self) -> list[slice]:
        """Runs of rows that hold about the same number of cells."""
        cuts = np.searchsorted(self.starts, np.arange(0, len(self), _CELLS_IN_A_BLOCK))
        edges = np.unique([0, *cuts, self.shape[0]]).tolist()
        return list(map(slice, edges, edges[1:]))

    @cached_property
    def by_column(self) -> Ints:
        """The order that puts values in that of ``transposed``."""
        return sorted_by(self.columns)

    @cached_property
    def transposed(self) -> "Cells":
        order = self.by_column
        return Cells(rows=self.columns[order], columns=self.rows[order], shape=self.shape[::-1])

    def matrix(self, values: Floats | None = None) -> scipy.sparse.csr_array:
        """With these values in the cells, or ones."""
        values = np.ones(len(self), np.float32) if values is None else values
        starts = self.starts.astype(np.int32)
        return scipy.sparse.csr_array((values, self.columns, starts), self.shape)

    def row_sums(self, values: Floats) -> Floats:
        return np.bincount(self.rows, values, self.shape[0])

    def column_sums(self, values: Floats | None = None) -> Floats:
        return np.bincount(self.columns, values, self.shape[1])


@dataclass(frozen=True, eq=False)
class Counts:
    """Non-zero counts by row, and which entries are missing. All others are zero."""

    values: scipy.sparse.csr_array
    missing: scipy.sparse.csr_array | None = None

    def transposed(self) -> "Counts":
        return Counts(
            self.values.T.tocsr(), None if self.missing is None else self.missing.T.tocsr()
        )
