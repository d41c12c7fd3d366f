import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from deconfounder.numerics.cells import Cells, sorted_by
from deconfounder.numerics.vectors import table
from deconfounder.ratings.hashing import content_order
from deconfounder.ratings.row_ridge import descend, products

SEEDS = st.integers(0, 10**6)


def random_cells(rng, shape, share):
    rows, columns = np.nonzero(rng.random(shape) < share * rng.random((shape[0], 1)))
    return Cells(rows=rows.astype(np.int32), columns=columns.astype(np.int32), shape=shape)


@given(SEEDS, st.integers(1, 30))
def test_products_are_entries_of_the_full_product(seed, width):
    rng = np.random.default_rng(seed)
    left, right = rng.normal(size=(7, width)), rng.normal(size=(9, width))
    rows, columns = rng.integers(7, size=20), rng.integers(9, size=20)
    found = products(rows, columns, table(left), table(right))
    assert_allclose(found, (left @ right.T)[rows, columns], atol=1e-5)


@given(SEEDS, st.integers(0, 12), st.integers(1, 12), st.integers(0, 9), st.booleans())
def test_each_row_reaches_its_ridge_regression(seed, before, count, after, weighted):
    """Rows have from no cells to forty, and the columns outside ``free`` are an offset."""
    rng = np.random.default_rng(seed)
    cells, free = random_cells(rng, (12, 40), 1), slice(before, before + count)
    own, other = (table(rng.normal(size=(n, free.stop + after))) for n in cells.shape)
    targets = rng.normal(size=len(cells)).astype(np.float32)
    weights = (rng.gamma(2, size=len(cells)) if weighted else np.ones(len(cells))).astype("f")
    penalties = rng.uniform(0.5, 2, (2, own.shape[1]))

    def loss(rows):
        errors = targets - (rows @ other.T)[cells.rows, cells.columns]
        ridge = penalties[0] + cells.counts[:, None] * penalties[1]
        return weights @ errors**2 + (ridge * rows**2)[:, free].sum()

    expected, start = own.astype(float), loss(own)
    for row, values in enumerate(expected):
        at = cells.rows == row
        values[free] = 0
        design, rest = other[cells.columns[at]], targets[at] - other[cells.columns[at]] @ values
        weighed = design[:, free].T * weights[at]
        ridge = np.diag((penalties[0] + at.sum() * penalties[1])[free])
        values[free] = np.linalg.solve(weighed @ design[:, free] + ridge, weighed @ rest)
    given_weights = weights if weighted else None
    gain = descend(cells, weights * targets, given_weights, own, other, free, penalties, 30)
    assert_allclose(own, expected, atol=1e-3)
    assert gain == pytest.approx(start - loss(own), rel=1e-3)


def test_threads_and_blocks_do_not_change_the_answer(monkeypatch):
    rng = np.random.default_rng(0)
    cells = random_cells(rng, (600, 400), 1)
    other, pulls = table(rng.normal(size=(400, 5))), rng.normal(size=len(cells)).astype("f")
    found = []
    for threads in "12":
        monkeypatch.setenv("OMP_NUM_THREADS", threads)
        found.append(table(np.zeros((600, 5))))
        descend(cells, pulls, None, found[-1], other, slice(0, 5), np.ones((2, 8)), 3)
    assert len(cells.blocks) > 2 and found[0][cells.counts > 0, :5].all()
    assert_array_equal(*found)


@given(SEEDS)
def test_counting_sort_is_lexsort(seed):
    keys = np.random.default_rng(seed).integers(6, size=(2, 50), dtype=np.int32)
    assert_array_equal(sorted_by(*keys), np.lexsort(keys))


@given(SEEDS)
def test_content_order_survives_relabelling(seed):
    rng = np.random.default_rng(seed)
    marks = rng.integers(1, 3, (20, 15)) * (rng.random((20, 15)) < 0.5)

    def ordered(dense):
        rows, columns = (codes.astype(np.int32) for codes in np.nonzero(dense))
        return dense[np.ix_(*content_order(rows, columns, dense[rows, columns], dense.shape))]

    assert_array_equal(ordered(marks), ordered(rng.permutation(rng.permutation(marks), axis=1)))
