"""Kernels that use `numerics.vectors`, beside the same work as plain numba loops.

Both have the same compiler options, arrays and single thread. Each time is the least CPU time of
many runs, taken in turns, so that other work on the machine matters little.
"""

import time
from types import FunctionType

import numba
import numpy as np
from timing import record

from deconfounder.factors.linear import density
from deconfounder.factors.models import poisson_steps
from deconfounder.numerics import packed
from deconfounder.numerics.compiled import OPTIONS, inlined
from deconfounder.numerics.vectors import aligned_zeros, table
from deconfounder.ratings import row_ridge

# Unsigned positions skip numba's test for negatives, which would keep a loop from being vectorised.
U = np.uint64
ROUNDS = 25
WIDTH, SPACING = packed.PANEL_WIDTH, packed.SPACING
rng = np.random.default_rng(0)


def recompiled(kernel, **parts):
    """The same kernel, with some of the functions that it calls replaced."""
    function = FunctionType(kernel.py_func.__code__, kernel.py_func.__globals__ | parts)
    # Compiled code is linked by name, so a namesake could stand in for the kernel itself.
    function.__qualname__ = f"plain_{kernel.__name__}"
    return numba.njit(**OPTIONS)(function)


@inlined
def four_products(own, row, other, rows, low, high):
    a = b = c = d = np.float32(0)
    for f in range(U(low), U(high)):
        part = own.flat[U(row) + f]
        a += part * other.flat[U(rows[0]) + f]
        b += part * other.flat[U(rows[1]) + f]
        c += part * other.flat[U(rows[2]) + f]
        d += part * other.flat[U(rows[3]) + f]
    return a, b, c, d


@inlined
def add_four_rows(out, row, other, rows, by, count, low, high):
    zero = np.float32(0)
    a, b = by[0], by[1] if count > 1 else zero
    c, d = by[2] if count > 2 else zero, by[3] if count > 3 else zero
    for f in range(U(low), U(high)):
        first = a * other.flat[U(rows[0]) + f] + b * other.flat[U(rows[1]) + f]
        second = c * other.flat[U(rows[2]) + f] + d * other.flat[U(rows[3]) + f]
        out.flat[U(row) + f] = out.flat[U(row) + f] + first + second


@numba.njit(**OPTIONS)
def products(rows, columns, left, right, out):
    for at in range(len(rows)):
        row, column, total = U(rows[at]), U(columns[at]), np.float32(0)
        for f in range(left.shape[1]):
            total += left[row, f] * right[column, f]
        out[at] = total


@inlined
def multiply(tables, out, left, right, rows, depth, width):
    for i in range(rows):
        for at in range(width):
            tables[out, i, at] = 0.0
        for j in range(depth):
            scale = tables[left, i, j]
            for at in range(width):
                tables[out, i, at] += scale * tables[right, j, at]


@inlined
def add_table_row(tables, which, to, row, scale, width):
    for at in range(width):
        tables[which, U(to), at] += scale * tables[which, U(row), at]


@inlined
def add_row(target, to, source, at, scale):
    for f in range(target.shape[1]):
        target[U(to), f] += np.float32(scale) * source[U(at), f]


@inlined
def gather(target, to, sums, word):
    for f in range(target.shape[1]):
        total = target[U(to), f]
        for byte in range(8):
            total += sums[U(byte * SPACING) + (word >> U(8 * byte) & U(255)), f]
        target[U(to), f] = total


@inlined
def scatter(sums, word, source, at):
    for byte in range(8):
        add_row(sums, U(byte * SPACING) + (word >> U(8 * byte) & U(255)), source, at, 1)


@numba.njit(**OPTIONS)
def unpack(words, j, centre, n_people, out):
    for at in range(len(words)):
        word = words[at, j]
        for place in range(32):
            code = np.int32(word >> U(2 * place) & U(3))
            value = np.float32(code) - np.float32(centre)
            out[U(32 * at + place)] = np.float32(0) if code == 3 else value
    for person in range(n_people, len(out)):
        out[person] = 0


def repeated(function):
    """For a kernel that is quicker than a call from Python."""

    @numba.njit
    def run(*arguments):
        for _ in range(5000):
            function(*arguments)

    return run


def compare(job, ours, plain, arguments, written):
    """``written`` is the argument that holds the answer. Each run starts from the same one."""
    start, least, answers = written.copy(), {ours: np.inf, plain: np.inf}, {}
    for function in [ours, plain] * ROUNDS:
        written[:] = start
        before = time.process_time()
        function(*arguments)
        least[function] = min(least[function], time.process_time() - before)
        answers[function] = written.copy()
    np.testing.assert_allclose(*answers.values(), atol=1e-3 * np.abs(written).max())
    record("vectors", job, 1e3 * least[ours], 1e3 * least[plain], least[plain] / least[ours])


def sparse_rows(rank, height=6000, width=3700, per_row=160):
    columns = np.sort(rng.integers(width, size=(height, per_row), dtype=np.int32)).ravel()
    starts, values = np.arange(height + 1) * per_row, rng.random(len(columns), np.float32)
    own, other = table(rng.random((height, rank))), table(rng.random((width, rank)))
    plain = {"four_products": four_products, "add_four_rows": add_four_rows}
    size = f"a million cells, rank {rank}"

    ours, out = poisson_steps._allocate, table(0 * own)
    arguments = starts, columns, values, own, other, out
    compare(f"Poisson update, {size}", ours, recompiled(ours, **plain), arguments, out)

    rows, out = np.arange(height, dtype=np.int32).repeat(per_row), np.zeros_like(values)
    arguments = rows, columns, own, other, out
    compare(f"Predicted ratings, {size}", row_ridge._products, products, arguments, out)

    ours, ones = row_ridge._descend, np.ones((2, own.shape[1]), np.float32)
    arguments = starts, columns, values, values[:0], own, other, ones, ones[0], 0, rank, 2, 1.0
    compare(f"Ridge steps, {size}", ours, recompiled(ours, **plain), arguments, own)


def posterior(size, rank):
    target = density.workspace(np.corrcoef(rng.normal(size=(size, 200))), 200, rank)
    position, gradient = rng.normal(0, 0.3, (2, size * (rank + 1) + 1))
    plain = recompiled(density.log_density, _multiply=multiply, _add_row=add_table_row)
    job = f"5,000 gradients of a posterior, {size} columns, rank {rank}"
    compare(
        job, repeated(density.log_density), repeated(plain), (position, gradient, target), gradient
    )


def genotypes(n_people=5120, n_variants=4000):
    rows = packed.to_bed(rng.binomial(2, 0.3, (n_variants, n_people)))
    words, mean = packed.from_bed(rows, np.arange(n_people), n_people)[0], np.full(n_variants, 0.6)
    sums, people, variants = (
        aligned_zeros(height, WIDTH, np.float32) for height in (8 * SPACING, n_people, n_variants)
    )
    people[:] = rng.normal(size=people.shape)
    plain = {"_add_row": add_row, "_gather": gather, "_scatter": scatter}
    for job, ours, arguments in [
        ("Genotypes", packed._times, (words, 2.0, mean, people, sums, variants)),
        ("Their transpose", packed._combine, (words, mean, variants, sums, people)),
    ]:
        job += f" times {WIDTH} columns, 20 million calls"
        compare(job, ours, recompiled(ours, **plain), arguments, arguments[-1])
    out = aligned_zeros(1, n_people, np.float32)[0]
    job, arguments = f"Unpacking {n_people:,} calls, 5,000 times", (words, 0, 0.6, n_people, out)
    compare(job, repeated(packed.unpack), repeated(unpack), arguments, out)


if __name__ == "__main__":
    sparse_rows(20)
    sparse_rows(50)
    posterior(12, 3)
    posterior(40, 6)
    genotypes()
