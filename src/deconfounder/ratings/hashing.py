"""Hashes of what users and items hold, which do not depend on their labels."""

import numpy as np

from deconfounder.numerics.arrays import Ints, renumbered
from deconfounder.numerics.cells import Cells
from deconfounder.numerics.compiled import kernel


@kernel
def _add_signatures(own: Ints, other: Ints, marks: Ints, signatures: Ints, out: Ints) -> None:
    for at in range(len(own)):
        mixed = (signatures[other[at]] + np.uint64(marks[at] + 2)) * np.uint64(0x9E3779B97F4A7C15)
        mixed = (mixed ^ (mixed >> np.uint64(29))) * np.uint64(0xBF58476D1CE4E5B9)
        out[own[at]] += mixed ^ (mixed >> np.uint64(32))


def content_order(rows: Ints, columns: Ints, marks: Ints, shape: tuple[int, int]) -> list[Ints]:
    """Orders of the rows and of the columns that depend on what they hold, not on their numbers.

    Each is hashed from the marks in its cells and the hashes of those it shares them with (colour
    refinement). Random starts and splits made in this order survive any relabelling.
    """
    of_rows, of_columns = (np.zeros(count, np.uint64) for count in shape)
    for _ in range(2):
        _add_signatures(rows, columns, marks, of_columns, of_rows)
        _add_signatures(columns, rows, marks, of_rows, of_columns)
    return [np.argsort(signatures, kind="stable") for signatures in (of_rows, of_columns)]


def twin_columns(cells: Cells, marks: Ints) -> Ints:
    """A code for each column, shared by those with the same marks in the same rows."""
    signatures = np.zeros(cells.shape[1], np.uint64)
    of_rows = np.arange(cells.shape[0], dtype=np.uint64) << np.uint64(32)
    _add_signatures(cells.columns, cells.rows, marks, of_rows, signatures)
    return renumbered(signatures)
