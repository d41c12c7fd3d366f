"""Tables of factors whose products are wanted in a few cells: one ridge regression for each row.

A table is float32, with a row for each user or item and a width that is a multiple of ``LANES``.
"""

import numpy as np

from deconfounder.numerics.arrays import Floats, Ints
from deconfounder.numerics.blocks import map_blocks, spans
from deconfounder.numerics.cells import Cells
from deconfounder.numerics.compiled import kernel
from deconfounder.numerics.vectors import (
    LANES,
    add_four_rows,
    add_product,
    ask_ahead,
    four_cells,
    four_products,
    load,
    padded,
    repeat,
    store,
    total,
)


@kernel
def _products(rows: Ints, columns: Ints, left: Floats, right: Floats, out: Floats) -> None:
    width = left.shape[1]
    for at in range(len(rows)):
        row, column, sums = rows[at] * width, columns[at] * width, repeat(0)
        for f in range(0, width, LANES):
            sums = add_product(sums, load(left, row + f), load(right, column + f))
        out[at] = total(sums)


def products(rows: Ints, columns: Ints, left: Floats, right: Floats) -> Floats:
    """``(left @ right.T)[rows, columns]``."""
    assert left.shape[1] == right.shape[1] == padded(left.shape[1])
    out = np.empty(len(rows), np.float32)
    rows, columns = (np.ascontiguousarray(codes, np.int32) for codes in (rows, columns))
    map_blocks(
        lambda at: _products(rows[at], columns[at], left, right, out[at]),
        spans(len(rows), left.shape[1], 1 << 22),
    )
    return out


@kernel
def _descend(
    starts: Ints,
    columns: Ints,
    pulls: Floats,
    weights: Floats,
    own: Floats,
    other: Floats,
    penalties: Floats,
    squares: Floats,
    first: int,
    last: int,
    steps: int,
    stretch: float,
) -> float:
    width, zero, one = own.shape[1], np.float32(0), np.float32(1)
    low, high = first // LANES * LANES, -(-last // LANES) * LANES
    direction, image = np.zeros(width, np.float32), np.zeros(width, np.float32)
    slope, scale = np.zeros(width, np.float32), np.zeros(width, np.float32)
    ridge = np.zeros(width, np.float32)
    weighted, gain = len(weights) > 0, 0.0
    for i in range(len(own)):
        start, stop = starts[i], starts[i + 1]
        mass = np.float32(stop - start)
        for f in range(first, last):
            ridge[f] = penalties[0, f] + mass * penalties[1, f]
            scale[f] = one / (ridge[f] + mass * squares[f])
        for f in range(width):
            direction[f] = own[i, f]
        size = floor = zero
        # Step 0 finds the slope at the row's present values; each later one finds the curvature
        # along a direction. Both are the sum of x (pull - weight x.direction) over the cells.
        for step in range(steps + 1):
            begin, end, pulled = (low, high, zero) if step else (0, width, one)
            for f in range(low, high, LANES):
                store(image, f, repeat(0))
            for at in range(start, stop, 4):
                if not step:
                    ask_ahead(other, columns, at)
                p, q, r, s = four_cells(at, stop)
                rows = (
                    columns[p] * width,
                    columns[q] * width,
                    columns[r] * width,
                    columns[s] * width,
                )
                a, b, c, d = four_products(direction, 0, other, rows, begin, end)
                if weighted:
                    a, b, c, d = a * weights[p], b * weights[q], c * weights[r], d * weights[s]
                a, b = pulled * pulls[p] - a, pulled * pulls[q] - b
                c, d = pulled * pulls[r] - c, pulled * pulls[s] - d
                add_four_rows(image, 0, other, rows, (a, b, c, d), stop - at, low, high)

            # ``scale`` is zero in the columns that are held fixed, so no direction moves them.
            sums, none = repeat(0), repeat(0)
            for f in range(low, high, LANES):
                part = load(direction, f)
                shrunk = add_product(none, part, load(ridge, f))
                shrunk = add_product(load(image, f), shrunk, repeat(-1))
                store(image if step else slope, f, shrunk)
                sums = add_product(sums, part, shrunk)
            length = zero
            if step:
                curvature = -total(sums)
                if not curvature > 0:
                    break
                length = size / curvature
                gain += length * size
            sums, stride = repeat(0), repeat(np.float32(stretch * length))
            for f in range(low, high, LANES):
                moved = add_product(load(own, i * width + f), stride, load(direction, f))
                store(own, i * width + f, moved)
                part = add_product(load(slope, f), repeat(length), load(image, f))
                store(slope, f, part)
                scaled = add_product(none, part, load(scale, f))
                store(image, f, scaled)
                sums = add_product(sums, part, scaled)
            before, size = size, total(sums)
            if not step:
                floor = max(np.float32(1e-10) * size, np.float32(1e-20))
            if size <= floor:
                break
            kept = repeat(size / before if step else zero)
            for f in range(low, high, LANES):
                store(direction, f, add_product(load(image, f), kept, load(direction, f)))
    return gain


def descend(
    cells: Cells,
    pulls: Floats,
    weights: Floats | None,
    own: Floats,
    other: Floats,
    free: slice,
    penalties: Floats,
    steps: int,
    stretch: float = 1.0,
) -> float:
    """Move each row of ``own`` towards its ridge regression on the rows of ``other``.

    With m the product in a cell, a row's loss is the sum of ``weight m² - 2 pull m`` over its
    cells, so a pull is a weight times a target, plus the penalties. Conjugate gradients start from
    the row's present values, and cost no more than the number of cells times the width.

    Parameters
    ----------
    free
        The columns of ``own`` that change.
    penalties : ndarray of shape (2, width)
        On the square of each column: a fixed part, and a part for each of the row's cells.
    stretch
        Go this multiple of the way. Between 1 and 2, alternating fits need fewer rounds.

    Returns
    -------
    float
        How much the loss fell, or would have with no stretch.
    """
    assert own.shape[1] == other.shape[1] == penalties.shape[1] == padded(own.shape[1])
    assert (len(own), len(other)) == cells.shape and len(pulls) == len(cells)
    # The preconditioner needs only the rough size of each column, so a sample of cells serves.
    every = len(cells) // 512 + 1
    sampled = other[cells.columns[::every]] ** 2
    shares = np.ones(len(sampled), np.float32) if weights is None else np.abs(weights[::every])
    squares = shares @ sampled / np.float32(max(len(sampled), 1))
    given = np.empty(0, np.float32) if weights is None else weights
    ridge, columns = penalties.astype(np.float32), cells.columns
    plan = (free.start, free.stop, steps, float(stretch))

    def of_block(rows: slice) -> float:
        starts = cells.starts[rows.start : rows.stop + 1]
        return _descend(starts, columns, pulls, given, own[rows], other, ridge, squares, *plan)

    return sum(map_blocks(of_block, cells.blocks))
