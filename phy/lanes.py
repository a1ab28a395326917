"""A vector of 32 int16 lanes for numba kernels.

It is a plain LLVM vector, which LLVM maps to whatever registers the CPU has. Inside a kernel,
`+ - * & | ^ >>`, `min` and `max` act lane by lane, wrap like int16, and take an integer as their
second operand. Nothing here checks bounds, and only `empty` can be called from Python.
"""

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numpy.typing import NDArray

WIDTH = 32

Lanes: TypeAlias = Any  # exists only in compiled code
Rows: TypeAlias = NDArray[np.int16]

_VECTOR = ir.VectorType(ir.IntType(16), WIDTH)
_WIDE = ir.VectorType(ir.IntType(32), WIDTH)


class _LanesType(types.Type):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__("semlink.lanes")


_LANES = _LanesType()
extending.register_model(_LanesType)(
    lambda manager, kind: extending.models.PrimitiveModel(manager, kind, _VECTOR)
)


def empty(rows: int) -> Rows:
    """Zeroed int16 `[rows, WIDTH]`, aligned so that each row is one cache line."""
    memory = np.zeros((rows + 1) * WIDTH, np.int16)
    start = -memory.ctypes.data // memory.itemsize % WIDTH
    return memory[start : start + rows * WIDTH].reshape(rows, WIDTH)


def _row(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    index = context.cast(builder, arguments[1], signature.args[1], types.intp)
    return builder.gep(builder.bitcast(array.data, _VECTOR.as_pointer()), [index])


def _load(_: Any, array: Any, row: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_row(context, builder, signature, arguments), align=2)

    return _LANES(array, row), emit


def _store(_: Any, array: Any, row: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store(arguments[2], _row(context, builder, signature, arguments), align=2)
        return context.get_dummy_value()

    return types.none(array, row, value), emit


load: Callable[[Rows, Any], Lanes] = extending.intrinsic(_load)
store: Callable[[Rows, Any, Lanes], None] = extending.intrinsic(_store)


def excess(a: Lanes | int, b: Lanes) -> Lanes:
    """`max(a - b, 0)` of non-negative lanes."""
    raise NotImplementedError("only for compiled code")


def high_product(a: Lanes, b: Lanes) -> Lanes:
    """`a * b // 65536` of non-negative lanes, without overflow."""
    raise NotImplementedError("only for compiled code")


def _define(function: Callable[..., Any], build: Callable[[Any, Any, Any], Any]) -> None:
    """Teach numba `function` of two operands, where an integer fills every lane."""

    def result(a: Any, b: Any) -> Any:
        return _LANES if _LANES in (a, b) else None

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def spread(value: Any, kind: Any) -> Any:
            if kind == _LANES:
                return value
            scalar = context.cast(builder, value, kind, types.int16)
            first = builder.insert_element(_VECTOR(None), scalar, ir.IntType(32)(0))
            return builder.shuffle_vector(first, first, _WIDE(None))

        return build(builder, *map(spread, arguments, signature.args))

    extending.type_callable(function)(lambda _: result)
    for operands in (_LANES, _LANES), (_LANES, types.Integer), (types.Integer, _LANES):
        extending.lower_builtin(function, *operands)(emit)


def _llvm(name: str) -> Callable[[Any, Any, Any], Any]:
    def build(builder: Any, a: Any, b: Any) -> Any:
        kind = ir.FunctionType(_VECTOR, [_VECTOR, _VECTOR])
        function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{WIDTH}i16")
        return builder.call(function, [a, b])

    return build


def _high_product(builder: Any, a: Any, b: Any) -> Any:
    product = builder.mul(builder.zext(a, _WIDE), builder.zext(b, _WIDE))
    return builder.trunc(builder.lshr(product, _WIDE([16] * WIDTH)), _VECTOR)


_define(operator.add, ir.IRBuilder.add)
_define(operator.sub, ir.IRBuilder.sub)
_define(operator.mul, ir.IRBuilder.mul)
_define(operator.and_, ir.IRBuilder.and_)
_define(operator.or_, ir.IRBuilder.or_)
_define(operator.xor, ir.IRBuilder.xor)
_define(operator.rshift, ir.IRBuilder.ashr)
_define(min, _llvm("smin"))
_define(max, _llvm("smax"))
_define(excess, _llvm("usub.sat"))
_define(high_product, _high_product)
