"""Two Numba types: a SIMD vector of 16 floats, and a tile, a run of such vectors in memory.

Numba's own vectoriser will not keep a block of sums in registers across a loop, which is most of what
makes a small matrix product fast. LLVM splits these vectors into whatever registers the CPU has.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

WIDTH = 16
_FLOAT, _INDEX = ir.FloatType(), ir.IntType(32)
_FLOATS, _INTEGERS = ir.VectorType(_FLOAT, WIDTH), ir.VectorType(_INDEX, WIDTH)


class _VectorType(types.Type):
    pass


class _TileType(types.Type):
    pass


_VECTOR, _TILE = _VectorType("Vector"), _TileType("Tile")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _FLOATS)


@register_model(_TileType)
class _TileModel(models.StructModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, [("start", types.CPointer(types.float32)), ("stride", types.intp)])


def _vector(context: Any, builder: Any, value: Any, numba_type: Any) -> Any:
    """`value`, repeated across the lanes if it is a number."""
    if numba_type == _VECTOR:
        return value
    number = context.cast(builder, value, numba_type, types.float32)
    first = builder.insert_element(_FLOATS(ir.Undefined), number, _INDEX(0))
    return builder.shuffle_vector(first, first, _INTEGERS(None))


def _address(builder: Any, tile: Any, index: Any) -> Any:
    return builder.gep(builder.extract_value(tile, 0), [builder.mul(index, builder.extract_value(tile, 1))])


@intrinsic
def tile(_: Any, array: Any, offset: Any, stride: Any) -> Any:
    """A view of a contiguous float32 array of any shape: `t[i]` is the vector at float `offset + i * stride`.

    `t + n` skips n of them. Bounds are not checked, and a tile does not keep its array alive, so the array
    must be one of the kernel's arguments.
    """

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        return cgutils.pack_struct(builder, [builder.gep(data, [arguments[1]]), arguments[2]])

    return (_TILE(array, types.intp, types.intp), emit) if (array.dtype, array.layout) == (types.float32, "C") else None


@intrinsic(prefer_literal=True)
def registers(_: Any, count: Any) -> Any:
    """A tile of a constant length. LLVM keeps it in registers, if the loops over it have constant lengths too."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        start = builder.bitcast(
            cgutils.alloca_once(builder, ir.ArrayType(_FLOATS, count.literal_value)), _FLOAT.as_pointer()
        )
        return cgutils.pack_struct(builder, [start, context.get_constant(types.intp, WIDTH)])

    return _TILE(count), emit


@intrinsic
def _load(_: Any, tile: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = builder.bitcast(_address(builder, *arguments), _FLOATS.as_pointer())
        return builder.load(address, align=4, typ=_FLOATS)

    return _VECTOR(_TILE, types.intp), emit


@intrinsic
def _store(_: Any, tile: Any, index: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = builder.bitcast(_address(builder, *arguments[:2]), _FLOATS.as_pointer())
        builder.store(_vector(context, builder, arguments[2], value), address, align=4)

    return types.void(_TILE, types.intp, value), emit


@intrinsic
def _skip(_: Any, tile: Any, count: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.insert_value(arguments[0], _address(builder, *arguments), 0)

    return _TILE(_TILE, types.intp), emit


@intrinsic
def prefetch(_: Any, tile: Any, index: Any) -> Any:
    """Start fetching `tile[index]`. An index outside the array does no harm."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        start = builder.bitcast(_address(builder, *arguments), cgutils.voidptr_t)
        declared = ir.FunctionType(ir.VoidType(), [start.type, _INDEX, _INDEX, _INDEX])
        fetch = cgutils.get_or_insert_function(builder.module, declared, "llvm.prefetch.p0")
        builder.call(fetch, [start, _INDEX(0), _INDEX(2), _INDEX(1)])

    return types.void(_TILE, types.intp), emit


@intrinsic
def total(_: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        declared = ir.FunctionType(_FLOAT, [_FLOAT, _FLOATS])
        add = cgutils.get_or_insert_function(builder.module, declared, f"llvm.vector.reduce.fadd.v{WIDTH}f32")
        return builder.call(add, [_FLOAT(-0.0), arguments[0]], fastmath=("reassoc",))

    return types.float32(_VECTOR), emit


@intrinsic
def sqrt(_: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        declared = ir.FunctionType(_FLOATS, [_FLOATS])
        return builder.call(
            cgutils.get_or_insert_function(builder.module, declared, f"llvm.sqrt.v{WIDTH}f32"), arguments
        )

    return _VECTOR(_VECTOR), emit


def _lanewise(operation: Any) -> Any:
    """An intrinsic of two operands, each lanes or a number."""

    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            pairs = zip(arguments, signature.args, strict=True)
            return operation(builder, *(_vector(context, builder, *pair) for pair in pairs))

        return _VECTOR(left, right), emit

    return apply


def _define(symbols: list[Any], instruction: str) -> None:
    apply = _lanewise(lambda builder, a, b: getattr(builder, instruction)(a, b, flags=("contract",)))
    for symbol in symbols:
        overload(symbol)(lambda a, b: (lambda a, b: apply(a, b)) if _VECTOR in (a, b) else None)


_define([operator.add, operator.iadd], "fadd")
_define([operator.sub], "fsub")
_define([operator.mul], "fmul")
_define([operator.truediv], "fdiv")
overload(operator.getitem)(lambda t, i: (lambda t, i: _load(t, i)) if t == _TILE else None)
overload(operator.setitem)(lambda t, i, value: (lambda t, i, value: _store(t, i, value)) if t == _TILE else None)
overload(operator.add)(lambda t, n: (lambda t, n: _skip(t, n)) if t == _TILE else None)
# Written as comparisons so that a NaN passes through, and a diverging trial is seen to diverge.
at_most = _lanewise(lambda builder, x, top: builder.select(builder.fcmp_ordered(">", x, top), top, x))
at_least = _lanewise(lambda builder, x, floor: builder.select(builder.fcmp_ordered("<", x, floor), floor, x))
