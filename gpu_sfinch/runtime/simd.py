"""Explicit SIMD vectors for compiled code.

These are LLVM's portable vectors: a wide one becomes several registers of whatever the processor
has. ``+ - * / >> & ^`` work lane by lane, also with a scalar on either side, and are never fused or
reordered. Offsets count an array's elements flat; masks are integers, with lane 0 in bit 0.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from llvmlite.binding import initialize_native_asmparser
from numba.core import cgutils, config, types
from numba.core.codegen import get_host_cpu_features
from numba.extending import lower_builtin, models, register_model, type_callable

from gpu_sfinch.runtime.intrinsics import call_llvm, data_pointer, intrinsic

FEATURES = (get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES).split(
    ","
)
# Bytes in a quarter of the accumulators that the register file holds without spilling.
TILE_BYTES = 256 if "+avx512bw" in FEATURES else 64
_HAS_ONLY_AVX2 = "+avx2" in FEATURES and "+avx512bw" not in FEATURES

_INDEX, _WORD = ir.IntType(32), ir.IntType(64)


class Vector(types.Type):
    """The compiler's type for ``lanes`` numbers of one dtype."""

    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Vector({dtype}, {lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        item = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(item, vector.lanes))


def shuffle(builder: Any, value: Any, lanes: Any, more: Any = None) -> Any:
    picked = [_INDEX(lane) for lane in lanes]
    return builder.shuffle_vector(
        value, more or value, ir.Constant(ir.VectorType(_INDEX, len(picked)), picked)
    )


def _broadcast(builder: Any, scalar: Any, lanes: int) -> Any:
    single = ir.Constant(ir.VectorType(scalar.type, 1), None)
    return shuffle(builder, builder.insert_element(single, scalar, _INDEX(0)), [0] * lanes)


def operands(context: Any, builder: Any, vector: Vector, signature: Any, args: Any) -> list[Any]:
    """The arguments as vectors, scalars broadcast."""
    return [
        value
        if isinstance(given, Vector)
        else _broadcast(builder, context.cast(builder, value, given, vector.dtype), vector.lanes)
        for given, value in zip(signature.args, args, strict=True)
    ]


def _compare(builder: Any, vector: Vector, comparison: str, left: Any, right: Any) -> Any:
    compare = builder.fcmp_ordered if vector.dtype in types.real_domain else builder.icmp_signed
    return compare(comparison, left, right)


def _arithmetic(name: str) -> Callable[..., Any]:
    def emit(builder: Any, vector: Vector, left: Any, right: Any) -> Any:
        return getattr(builder, "f" * (vector.dtype in types.real_domain) + name)(left, right)

    return emit


def _extreme(comparison: str) -> Callable[..., Any]:
    def emit(builder: Any, vector: Vector, left: Any, right: Any) -> Any:
        return builder.select(_compare(builder, vector, comparison, left, right), left, right)

    return emit


def _is_greater(builder: Any, vector: Vector, left: Any, right: Any) -> Any:
    """1 or 0 in each lane, of integers."""
    return builder.zext(_compare(builder, vector, ">", left, right), left.type)


def _define_operator(function: Any, operation: Callable[..., Any]) -> None:
    def result_type(left: Any, right: Any) -> Any:
        return next((side for side in (left, right) if isinstance(side, Vector)), None)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = signature.return_type
        return operation(builder, vector, *operands(context, builder, vector, signature, args))

    type_callable(function)(lambda _context: result_type)
    for sides in ((Vector, Vector), (Vector, types.Number), (types.Number, Vector)):
        lower_builtin(function, *sides)(emit)


def maximum(left: Any, right: Any) -> Any:
    """The greater value of each lane."""
    raise TypeError("for compiled callers only")


def minimum(left: Any, right: Any) -> Any:
    """The lesser value of each lane."""
    raise TypeError("for compiled callers only")


_define_operator(operator.add, _arithmetic("add"))
_define_operator(operator.sub, _arithmetic("sub"))
_define_operator(operator.mul, _arithmetic("mul"))
_define_operator(operator.truediv, _arithmetic("div"))
_define_operator(operator.rshift, _arithmetic("ashr"))
_define_operator(operator.and_, _arithmetic("and_"))
_define_operator(operator.xor, _arithmetic("xor"))
_define_operator(operator.gt, _is_greater)
_define_operator(maximum, _extreme(">"))
_define_operator(minimum, _extreme("<"))


def _fold(operation: Callable[..., Any]) -> Callable[..., Any]:
    """Reduce by halves: lane i with lane i + lanes/2, and again."""

    @intrinsic
    def fold(_typing: Any, vector: Any) -> Any:
        def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
            value, half = args[0], vector.lanes // 2
            while half:
                low, high = (shuffle(builder, value, range(at, at + half)) for at in (0, half))
                value, half = operation(builder, vector, low, high), half // 2
            return builder.extract_element(value, _INDEX(0))

        return vector.dtype(vector), emit

    return fold


fold_sum = _fold(_arithmetic("add"))
fold_min = _fold(_extreme("<"))
fold_max = _fold(_extreme(">"))


@intrinsic
def splat(_typing: Any, value: Any, lanes: Any) -> Any:
    """A scalar in every lane."""

    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return _broadcast(builder, args[0], lanes.literal_value)

    return Vector(value, lanes.literal_value)(value, lanes), emit


@intrinsic
def bits(_typing: Any, vector: Any) -> Any:
    """The 64 bits of each float."""

    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.bitcast(args[0], ir.VectorType(_WORD, vector.lanes))

    return Vector(types.int64, vector.lanes)(vector), emit


@intrinsic
def sqrt(_typing: Any, vector: Any) -> Any:
    """The root of each float64."""

    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return call_llvm(builder, f"llvm.sqrt.v{vector.lanes}f64", args[0].type, [args[0]])

    return vector(vector), emit


def vector_pointer(
    context: Any, builder: Any, array: Any, args: Any, vector: Vector, is_masked: bool = False
) -> Any:
    if config.BOUNDSCHECK:
        size = context.make_array(array)(context, builder, args[0]).nitems
        for lane in (0,) if is_masked else (0, vector.lanes - 1):
            cgutils.do_boundscheck(
                context, builder, builder.add(args[1], args[1].type(lane)), size, 0
            )
    first = data_pointer(context, builder, array, args[0], args[1])
    return builder.bitcast(first, context.get_value_type(vector).as_pointer())


@intrinsic
def load(_typing: Any, array: Any, offset: Any, lanes: Any) -> Any:
    """``lanes`` consecutive elements."""
    vector = Vector(array.dtype, lanes.literal_value)

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.load(vector_pointer(context, builder, array, args, vector), align=1)

    return vector(array, types.int64, lanes), emit


@intrinsic
def spread(_typing: Any, array: Any, offset: Any, lanes: Any) -> Any:
    """One element in every lane."""
    vector, single = Vector(array.dtype, lanes.literal_value), Vector(array.dtype, 1)

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        element = builder.load(vector_pointer(context, builder, array, args, single), align=1)
        return shuffle(builder, element, [0] * vector.lanes)

    return vector(array, types.int64, lanes), emit


@intrinsic
def store(_typing: Any, array: Any, offset: Any, vector: Any) -> Any:
    """Write every lane."""

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> None:
        builder.store(args[2], vector_pointer(context, builder, array, args, vector), align=1)

    return (types.none(array, types.int64, vector), emit) if array.dtype == vector.dtype else None


def _lanes_of(builder: Any, mask: Any, lanes: int) -> Any:
    return builder.bitcast(
        builder.trunc(mask, ir.IntType(lanes)), ir.VectorType(cgutils.bool_t, lanes)
    )


def _first_lanes(builder: Any, count: Any, lanes: int) -> Any:
    limits = _broadcast(builder, builder.trunc(count, _INDEX), lanes)
    return builder.icmp_signed("<", ir.Constant(limits.type, list(range(lanes))), limits)


def _opaque(builder: Any, word: Any) -> Any:
    """The same value. What is computed from it cannot be hoisted out of a rare branch."""
    asm = ir.InlineAsm(ir.FunctionType(_WORD, [_WORD]), "", "=r,0", side_effect=True)
    return builder.call(asm, [word], attrs=("nounwind", "readnone"))


def _load_first(builder: Any, pointer: Any, count: Any, zeros: Any, dtype: Any) -> Any:
    """Where there is no masked load, the lanes past ``count`` read the last element again."""
    lanes, is_float = zeros.type.count, dtype in types.real_domain
    mask = _first_lanes(builder, count, lanes)
    if "+avx512bw" in FEATURES or (is_float and "+avx" in FEATURES):
        name = f"llvm.masked.load.v{lanes}{'if'[is_float]}{dtype.bitwidth}.p0"
        return call_llvm(builder, name, zeros.type, [pointer, _INDEX(1), mask, zeros])
    first, values = builder.bitcast(pointer, zeros.type.element.as_pointer()), zeros
    last = builder.sub(_opaque(builder, count), _WORD(1))
    for lane in range(lanes):
        at = builder.select(builder.icmp_signed("<", _WORD(lane), last), _WORD(lane), last)
        element = builder.load(builder.gep(first, [at]), align=1)
        values = builder.insert_element(values, element, _INDEX(lane))
    return builder.select(mask, values, zeros)


@intrinsic
def load_floats(_typing: Any, array: Any, offset: Any, count: Any, lanes: Any) -> Any:
    """Up to ``lanes`` elements as float64. Lanes past ``count``, which is not 0, are zero."""
    stored, wide = (Vector(dtype, lanes.literal_value) for dtype in (array.dtype, types.float64))
    is_float = array.dtype in types.real_domain

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        pointer = vector_pointer(context, builder, array, args, stored, is_masked=True)
        zeros = ir.Constant(context.get_value_type(stored), None)
        loaded = cgutils.alloca_once(builder, zeros.type)
        is_whole = builder.icmp_signed(">=", args[2], _WORD(wide.lanes))
        with builder.if_else(is_whole) as (whole, part):
            with whole:
                builder.store(builder.load(pointer, align=1), loaded)
            with part:
                builder.store(_load_first(builder, pointer, args[2], zeros, array.dtype), loaded)
        widen = builder.fpext if is_float else builder.uitofp
        return widen(builder.load(loaded), context.get_value_type(wide))

    return wide(array, types.int64, types.int64, lanes), emit


@intrinsic
def store_floats(_typing: Any, array: Any, offset: Any, count: Any, vector: Any) -> Any:
    """Write a float64 vector's lanes, but none past ``count``."""

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> None:
        pointer = vector_pointer(context, builder, array, args, vector, is_masked=True)
        is_whole = builder.icmp_signed(">=", args[2], _WORD(vector.lanes))
        with builder.if_else(is_whole) as (whole, part):
            with whole:
                builder.store(args[3], pointer, align=1)
            with part:
                masked = [args[3], pointer, _INDEX(1), _first_lanes(builder, args[2], vector.lanes)]
                call_llvm(
                    builder, f"llvm.masked.store.v{vector.lanes}f64.p0", ir.VoidType(), masked
                )

    return types.none(array, types.int64, types.int64, vector), emit


def _sign_bits(builder: Any, vector: Any) -> Any:
    """Two instructions, where LLVM's own choice packs the registers together in five slow ones."""
    initialize_native_asmparser()
    halves = [shuffle(builder, vector, range(at, at + 8)) for at in (0, 8)]
    kind = ir.FunctionType(_WORD, [halves[0].type])
    low, high = (builder.asm(kind, "vmovmskps $1, ${0:k}", "=r,x", [one], False) for one in halves)
    return builder.or_(low, builder.shl(high, _WORD(8)))


def _lane_test(comparison: str) -> Callable[..., Any]:
    @intrinsic
    def test(_typing: Any, left: Any, right: Any) -> Any:
        vector = left if isinstance(left, Vector) else right

        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            sides = operands(context, builder, vector, signature, args)
            passed = _compare(builder, vector, comparison, *sides)
            if _HAS_ONLY_AVX2 and vector == Vector(types.int32, 16):
                return _sign_bits(builder, builder.sext(passed, sides[0].type))
            return builder.zext(builder.bitcast(passed, ir.IntType(vector.lanes)), _WORD)

        return types.int64(left, right), emit

    return test


at_most = _lane_test("<=")
below = _lane_test("<")
differs = _lane_test("!=")


@intrinsic
def select(_typing: Any, mask: Any, vector: Any, otherwise: Any) -> Any:
    """``vector`` in the mask's lanes, and the scalar ``otherwise`` in the rest."""

    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        rest = _broadcast(builder, args[2], vector.lanes)
        return builder.select(_lanes_of(builder, args[0], vector.lanes), args[1], rest)

    return vector(types.int64, vector, vector.dtype), emit


@intrinsic
def multiply_add(_typing: Any, total: Any, left: Any, right: Any) -> Any:
    """``total + left * right`` in float64, fused where that is faster: for filters only."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        base, *factors = operands(context, builder, total, signature, args)
        return call_llvm(builder, f"llvm.fmuladd.v{total.lanes}f64", base.type, [*factors, base])

    return total(total, left, right), emit


@intrinsic
def convert(_typing: Any, vector: Any, dtype: Any) -> Any:
    """Signed integers as floats, or floats as the nearest signed integers."""
    result = Vector(dtype.instance_type, vector.lanes)

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        target, words = context.get_value_type(result), ir.VectorType(_INDEX, vector.lanes)
        if result.dtype in types.real_domain:
            return builder.sitofp(args[0], target)
        name = f"llvm.rint.v{vector.lanes}f{vector.dtype.bitwidth}"
        whole = builder.fptosi(call_llvm(builder, name, args[0].type, [args[0]]), words)
        return builder.trunc(whole, target)

    return result(vector, dtype), emit
