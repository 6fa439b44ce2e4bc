"""Operations on short rows of numbers, as single vector instructions.

numba vectorises only long loops, and a cell's histogram is 16 or 32 numbers. These are written in LLVM's portable
vector types. They take C-contiguous arrays and the index of a row's first element, and check no bounds.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

LANES = 16


def _row(context: Any, builder: Any, array_type: Any, array: Any, start: Any) -> Any:
    data = context.make_array(array_type)(context, builder, array).data
    vector = ir.VectorType(context.get_data_type(array_type.dtype), LANES)
    return builder.bitcast(builder.gep(data, [start]), vector.as_pointer())


def _total(builder: Any, vector: Any) -> Any:
    count = LANES
    while count := count // 2:
        upper = ir.Constant(ir.VectorType(ir.IntType(32), LANES), [(i + count) % LANES for i in range(LANES)])
        vector = builder.fadd(vector, builder.shuffle_vector(vector, vector, upper))
    return builder.extract_element(vector, ir.IntType(32)(0))


def _reduction(combine: Callable[[Any, Any, Any], Any]) -> Any:
    @intrinsic
    def reduce(typing: Any, array: Any, first: Any, second: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            rows = (builder.load(_row(context, builder, array, values[0], start), align=4) for start in values[1:])
            return _total(builder, combine(builder, *rows))

        return types.float32(array, types.intp, types.intp), generate

    return reduce


dot = _reduction(lambda builder, a, b: builder.fmul(a, b))
"""`dot(array, i, j)`: the dot product of two float32 rows."""
shared = _reduction(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))
"""`shared(array, i, j)`: the sum of the lesser of each pair of values in two float32 rows."""


@intrinsic
def add_difference(typing: Any, totals: Any, at: Any, sums: Any, end: Any, first: Any) -> Any:
    """Add the row of `sums` at `end`, less the one at `first`, to the row of `totals` at `at`. Integers wrap."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        target = _row(context, builder, totals, values[0], values[1])
        rows = (builder.load(_row(context, builder, sums, values[2], start), align=1) for start in values[3:])
        builder.store(builder.add(builder.load(target, align=1), builder.sub(*rows)), target, align=1)

    return types.void(totals, types.intp, sums, types.intp, types.intp), generate


@intrinsic
def scale(typing: Any, out: Any, at: Any, array: Any, first: Any, factor: Any) -> Any:
    """Write a row of `array`, which holds int32, uint8 or float32, times `factor` to a float32 row of `out`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        floats = ir.VectorType(ir.FloatType(), LANES)
        row = builder.load(_row(context, builder, array, values[2], values[3]), align=1)
        if isinstance(array.dtype, types.Integer):
            row = (builder.sitofp if array.dtype.signed else builder.uitofp)(row, floats)
        one = builder.insert_element(ir.Constant(floats, None), values[4], ir.IntType(32)(0))
        factors = builder.shuffle_vector(one, one, ir.Constant(ir.VectorType(ir.IntType(32), LANES), None))
        builder.store(builder.fmul(row, factors), _row(context, builder, out, values[0], values[1]), align=1)

    return types.void(out, types.intp, array, types.intp, types.float32), generate
