"""Several numbers as one value, for kernels whose inner loops are short.

The compiler's own vectoriser needs dozens of elements to pay off, and a row of factors has about
twenty. These operations are portable: LLVM lowers them to whatever the processor has.
`benchmarks/vectors.py` measures what they gain over plain loops.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from deconfounder.numerics.arrays import Floats, Ints
from deconfounder.numerics.compiled import inlined

LANES = 8
WIDE = 16
_AHEAD = 12  # cells between asking for a row and using it
_POSITIONS = ir.VectorType(ir.IntType(32), LANES)


class _Vector(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any, lanes: int = LANES) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(name=f"Vector({dtype}, {lanes})")


@register_model(_Vector)
class _Model(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: _Vector):
        number = manager.lookup(kind.dtype).get_value_type()
        super().__init__(manager, kind, ir.VectorType(number, kind.lanes))


def padded(width: int) -> int:
    """A width rounded up to a whole number of vectors."""
    return -(-width // LANES) * LANES


def aligned_zeros(height: int, width: int, dtype: Any) -> Floats:
    """A vector that straddles two cache lines takes twice as long to load."""
    room = np.zeros(height * width + 16, dtype)
    return room[-room.ctypes.data % 64 // room.itemsize :][: height * width].reshape(height, width)


def table(*parts: Floats) -> Floats:
    """Columns side by side, then zeros up to a whole number of vectors."""
    width = sum(part.shape[1] for part in parts)
    out = aligned_zeros(len(parts[0]), padded(width), np.float32)
    np.concatenate(parts, axis=1, out=out[:, :width])
    return out


def _pointer(context: Any, builder: Any, kind: Any, lanes: int, array: Any, position: Any) -> Any:
    if kind.layout != "C":
        raise TypeError(f"Short vectors need a contiguous array, not {kind}.")
    first = context.make_array(kind)(context, builder, array).data
    vector = context.get_value_type(_Vector(kind.dtype, lanes))
    return builder.bitcast(builder.gep(first, [position]), vector.as_pointer())


def _loader(lanes: int) -> Any:
    def load(_: Any, array: Any, position: Any) -> Any:
        """``array.flat[position : position + lanes]``, unchecked."""

        def emit(context: Any, builder: Any, __: Any, values: Any) -> Any:
            return builder.load(_pointer(context, builder, array, lanes, *values), align=4)

        return _Vector(array.dtype, lanes)(array, types.intp), emit

    return load


def _store(_: Any, array: Any, position: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, __: Any, values: Any) -> Any:
        builder.store(
            values[2], _pointer(context, builder, array, value.lanes, *values[:2]), align=4
        )
        return context.get_dummy_value()

    return types.none(array, types.intp, _Vector(array.dtype, value.lanes)), emit


def _prefetch(_: Any, array: Any, position: Any) -> Any:
    """Start to bring ``array.flat[position]`` into the cache."""

    def emit(context: Any, builder: Any, __: Any, values: Any) -> Any:
        address = builder.bitcast(
            _pointer(context, builder, array, LANES, *values), cgutils.voidptr_t
        )
        shape = ir.FunctionType(ir.VoidType(), [address.type, *[cgutils.int32_t] * 3])
        function = builder.module.declare_intrinsic("llvm.prefetch", [address.type], shape)
        builder.call(function, [address, *map(cgutils.int32_t, (0, 3, 1))])
        return context.get_dummy_value()

    return types.none(array, types.intp), emit


def _broadcast(builder: Any, value: Any, lanes: int) -> Any:
    empty, places = (ir.VectorType(kind, lanes)(None) for kind in (value.type, cgutils.int32_t))
    first = builder.insert_element(empty, value, cgutils.int32_t(0))
    return builder.shuffle_vector(first, first, places)


def _repeat(_: Any, value: Any) -> Any:
    """One number in every lane: in double precision if it is, and otherwise in single."""
    dtype = types.float64 if value == types.float64 else types.float32

    def emit(__: Any, builder: Any, ___: Any, values: Any) -> Any:
        return _broadcast(builder, values[0], LANES)

    return _Vector(dtype)(dtype), emit


def _add_product(_: Any, start: Any, left: Any, right: Any) -> Any:
    """``start + left * right``. ``left`` may be one number."""
    is_number = not isinstance(left, _Vector)

    def emit(__: Any, builder: Any, ___: Any, values: Any) -> Any:
        factor = _broadcast(builder, values[1], start.lanes) if is_number else values[1]
        product = builder.fmul(factor, values[2], flags=["contract"])
        return builder.fadd(values[0], product, flags=["contract"])

    return start(start, start.dtype if is_number else start, start), emit


def _total(_: Any, value: Any) -> Any:
    """The sum of the lanes."""

    def emit(__: Any, builder: Any, ___: Any, values: Any) -> Any:
        sums = values[0]
        for distance in (4, 2, 1):
            partners = _POSITIONS([lane ^ distance for lane in range(LANES)])
            sums = builder.fadd(sums, builder.shuffle_vector(sums, sums, partners))
        return builder.extract_element(sums, cgutils.int32_t(0))

    return value.dtype(value), emit


def _two_bit_numbers(_: Any, bits: Any, centre: Any) -> Any:
    """The 16 numbers in 32 bits, less ``centre``, and zero where one is 3."""

    def emit(__: Any, builder: Any, ___: Any, values: Any) -> Any:
        packed, centres = (_broadcast(builder, value, WIDE) for value in values)
        threes, shifts = packed.type([3] * WIDE), packed.type(list(range(0, 32, 2)))
        codes = builder.and_(builder.lshr(packed, shifts), threes)
        numbers = builder.fsub(builder.sitofp(codes, centres.type), centres)
        return builder.select(builder.icmp_signed("==", codes, threes), centres.type(None), numbers)

    return _Vector(types.float32, WIDE)(types.uint32, types.float32), emit


load, load_wide, store, prefetch = map(
    intrinsic, (_loader(LANES), _loader(WIDE), _store, _prefetch)
)
repeat, add_product, total = map(intrinsic, (_repeat, _add_product, _total))
two_bit_numbers = intrinsic(_two_bit_numbers)


# Sparse kernels take four cells at a time, which hides the delay of summing across lanes. A row is
# given by the position of its first number.


@inlined
def ask_ahead(table: Floats, rows: Ints, at: int) -> None:
    if at + _AHEAD + 4 <= len(rows):
        for later in range(at + _AHEAD, at + _AHEAD + 4):
            for f in range(0, table.shape[1], 2 * LANES):
                prefetch(table, rows[np.uint64(later)] * table.shape[1] + f)


@inlined
def four_cells(at: int, stop: int) -> Any:
    """The last cell fills any empty places. Unsigned positions skip numba's test for negatives."""
    second, third, fourth = min(at + 1, stop - 1), min(at + 2, stop - 1), min(at + 3, stop - 1)
    return np.uint64(at), np.uint64(second), np.uint64(third), np.uint64(fourth)


@inlined
def four_products(own: Floats, row: int, table: Floats, rows: Any, low: int, high: int) -> Any:
    a = b = c = d = repeat(0)
    for f in range(low, high, LANES):
        part = load(own, row + f)
        a = add_product(a, part, load(table, rows[0] + f))
        b = add_product(b, part, load(table, rows[1] + f))
        c = add_product(c, part, load(table, rows[2] + f))
        d = add_product(d, part, load(table, rows[3] + f))
    return total(a), total(b), total(c), total(d)


@inlined
def add_four_rows(
    out: Floats, row: int, table: Floats, rows: Any, by: Any, count: int, low: int, high: int
) -> None:
    """Add multiples of the first ``count`` of them."""
    zero = np.float32(0)
    a, b = repeat(by[0]), repeat(by[1] if count > 1 else zero)
    c, d = repeat(by[2] if count > 2 else zero), repeat(by[3] if count > 3 else zero)
    for f in range(low, high, LANES):
        part = add_product(load(out, row + f), a, load(table, rows[0] + f))
        part = add_product(part, b, load(table, rows[1] + f))
        part = add_product(part, c, load(table, rows[2] + f))
        store(out, row + f, add_product(part, d, load(table, rows[3] + f)))
