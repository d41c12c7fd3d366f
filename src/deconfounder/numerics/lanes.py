"""Arithmetic on rows of 16 numbers, as single vector operations inside kernels.

numba does not vectorise a loop this short by itself, and the products of packed genotypes consist
of little else. Every array here is contiguous, with rows of ``LANES`` numbers of one type.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from deconfounder.numerics.short_vectors import in_every_lane

LANES = 16
# A table has a row for each of the 256 values of each of the 8 bytes of a word. The odd spacing
# keeps the common values of different bytes from competing for the same lines of the cache.
SPACING = 279
TABLE_ROWS = 8 * SPACING


class _Rows:
    """Emits the loads and stores of one array's rows."""

    def __init__(self, context: Any, builder: Any, kind: Any, array: Any):
        self.builder = builder
        self.vector = ir.VectorType(context.get_value_type(kind.dtype), LANES)
        data = context.make_array(kind)(context, builder, array).data
        self.first = builder.bitcast(data, self.vector.as_pointer())

    def load(self, row: Any) -> Any:
        return self.builder.load(self.builder.gep(self.first, [row]), align=4)

    def store(self, row: Any, value: Any) -> None:
        self.builder.store(value, self.builder.gep(self.first, [row]), align=4)

    def add(self, row: Any, value: Any) -> None:
        self.store(row, self.builder.fadd(self.load(row), value))


def _table_rows(builder: Any, word: Any) -> list[Any]:
    number = word.type
    bytes_ = [builder.and_(builder.lshr(word, number(8 * at)), number(255)) for at in range(8)]
    return [builder.add(byte, number(SPACING * at)) for at, byte in enumerate(bytes_)]


@intrinsic  # type: ignore[untyped-decorator]
def add_row(_: Any, target: Any, to: Any, source: Any, at: Any, scale: Any) -> Any:
    """``target[to] += scale * source[at]``"""

    def generate(context: Any, builder: Any, _: Any, given: Any) -> None:
        rows = _Rows(context, builder, source, given[2])
        term = builder.fmul(rows.load(given[3]), in_every_lane(builder, given[4], LANES))
        _Rows(context, builder, target, given[0]).add(given[1], term)

    return types.void(target, types.intp, source, types.intp, target.dtype), generate


@intrinsic  # type: ignore[untyped-decorator]
def gather(_: Any, target: Any, to: Any, table: Any, word: Any) -> Any:
    """Add to ``target[to]`` the table's row for each byte of the word."""

    def generate(context: Any, builder: Any, _: Any, given: Any) -> None:
        rows = _Rows(context, builder, table, given[2])
        terms = [rows.load(row) for row in _table_rows(builder, given[3])]
        while len(terms) > 1:
            terms = [builder.fadd(*pair) for pair in zip(terms[::2], terms[1::2], strict=True)]
        _Rows(context, builder, target, given[0]).add(given[1], terms[0])

    return types.void(target, types.intp, table, types.uint64), generate


@intrinsic  # type: ignore[untyped-decorator]
def scatter(_: Any, table: Any, word: Any, source: Any, at: Any) -> Any:
    """Add ``source[at]`` to the table's row for each byte of the word."""

    def generate(context: Any, builder: Any, _: Any, given: Any) -> None:
        term = _Rows(context, builder, source, given[2]).load(given[3])
        rows = _Rows(context, builder, table, given[0])
        for row in _table_rows(builder, given[1]):
            rows.add(row, term)

    return types.void(table, types.uint64, source, types.intp), generate


@intrinsic  # type: ignore[untyped-decorator]
def spread(_: Any, target: Any, to: Any, bits: Any, centre: Any) -> Any:
    """Set ``target[to]`` to the 16 two-bit numbers less ``centre``, and to zero where one is 3."""

    def generate(context: Any, builder: Any, _: Any, given: Any) -> None:
        rows, packed = (
            _Rows(context, builder, target, given[0]),
            in_every_lane(builder, given[2], LANES),
        )
        threes = packed.type([3] * LANES)
        codes = builder.and_(builder.lshr(packed, packed.type(list(range(0, 32, 2)))), threes)
        values = builder.fsub(
            builder.sitofp(codes, rows.vector), in_every_lane(builder, given[3], LANES)
        )
        is_missing = builder.icmp_signed("==", codes, threes)
        rows.store(given[1], builder.select(is_missing, rows.vector(None), values))

    return types.void(target, types.intp, types.uint32, target.dtype), generate
