"""Integer dot products, in each processor's own instructions.

An int32 lane holds two int16 (a *pair*) or four bytes (a *quad*). All are exact within the stated
ranges, so no result depends on the processor.
"""

from typing import Any

from llvmlite import binding, ir
from numba.core import config, types

from gpu_sfinch.runtime.intrinsics import call_llvm, intrinsic
from gpu_sfinch.runtime.simd import FEATURES, Vector, operands, shuffle, vector_pointer

_IS_ARM = binding.get_process_triple().startswith(("aarch64", "arm64"))
_BYTE_PRODUCT = """define i32 @product(<16 x i8> %bytes) {
  %wide = sext <16 x i8> %bytes to <16 x i32>
  %squares = mul <16 x i32> %wide, %wide
  %sum = call i32 @llvm.vector.reduce.add.v16i32(<16 x i32> %squares)
  ret i32 %sum
}
declare i32 @llvm.vector.reduce.add.v16i32(<16 x i32>)"""


def _has_sdot() -> bool:
    """On ARM the processor's name implies it, and the features omit it. So ask the compiler."""
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    target = binding.Target.from_triple(binding.get_process_triple())
    name = config.CPU_NAME or binding.get_host_cpu_name()
    machine = target.create_target_machine(name, ",".join(FEATURES))
    return "sdot" in machine.emit_assembly(binding.parse_assembly(_BYTE_PRODUCT))


# The instruction for quads, and the lanes that it covers.
_QUADS, _QUAD_LANES = next(
    (name, lanes)
    for feature, name, lanes in (
        ("+avx512vnni", "x86.avx512.vpdpbusd.512", 16),
        ("+avx512bw", "x86.avx512.pmaddubs.w.512", 16),
        ("+avxvnni", "x86.avx512.vpdpbusd.256", 8),
        ("+avx2", "x86.avx2.pmadd.ub.sw", 8),
        ("+ssse3", "x86.ssse3.pmadd.ub.sw.128", 4),
        (None, "aarch64.neon.sdot.v4i32.v16i8" if _IS_ARM and _has_sdot() else "", 4),
    )
    if feature is None or feature in FEATURES
)
MOST_BYTE = 90  # in magnitude, so that two products fit an int16 in spite of the offset
BYTE_OFFSET = MOST_BYTE if "x86" in _QUADS else 0  # x86 needs one side unsigned
SUMS_IN_HALVES = "pmadd" in _QUADS  # of a quad's first two bytes and its last two, modulo 2**16


def _ints(bits: int, count: int) -> Any:
    return ir.VectorType(ir.IntType(bits), count)


def _add_products(builder: Any, total: Any, left: Any, right: Any, bits: int) -> Any:
    """Written as the target's compiler recognises it: widening multiply-adds on NEON."""
    lanes, each = total.type.count, 32 // bits
    sides = [builder.bitcast(side, _ints(bits, each * lanes)) for side in (left, right)]
    places = [range(first, each * lanes, each) for first in range(each)]
    if _IS_ARM or each > 2:
        for place in places:
            factors = (builder.sext(shuffle(builder, side, place), total.type) for side in sides)
            total = builder.add(total, builder.mul(*factors))
        return total
    products = builder.mul(*(builder.sext(side, _ints(32, 2 * lanes)) for side in sides))
    return builder.add(total, builder.add(*(shuffle(builder, products, at) for at in places)))


@intrinsic
def dot_pairs(_typing: Any, total: Any, left: Any, right: Any) -> Any:
    """Add to each lane the dot product of two pairs."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        base, *packed = operands(context, builder, total, signature, args)
        return _add_products(builder, base, packed[0], packed[1], 16)

    return total(total, left, right), emit


def _add_quads(builder: Any, total: Any, stored: Any, asked: Any) -> Any:
    if not _QUADS:
        return _add_products(builder, total, stored, asked, 8)
    sides = [builder.bitcast(side, _ints(8, 4 * _QUAD_LANES)) for side in (stored, asked)]
    if SUMS_IN_HALVES:
        halves = call_llvm(builder, f"llvm.{_QUADS}", _ints(16, 2 * _QUAD_LANES), sides)
        return builder.bitcast(builder.add(builder.bitcast(total, halves.type), halves), total.type)
    if BYTE_OFFSET:  # LLVM before 22 declares these as int32, and later ones convert
        sides = [stored, asked]
    return call_llvm(builder, f"llvm.{_QUADS}", total.type, [total, *sides])


@intrinsic
def dot_quads(_typing: Any, total: Any, stored: Any, asked: Any) -> Any:
    """Add to each lane the dot product of two quads. ``stored`` bytes have `BYTE_OFFSET` added.

    ``total`` has the form that `SUMS_IN_HALVES` says.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        whole = operands(context, builder, total, signature, args)
        parts = [
            _add_quads(
                builder, *(shuffle(builder, one, range(at, at + _QUAD_LANES)) for one in whole)
            )
            for at in range(0, total.lanes, _QUAD_LANES)
        ]
        while len(parts) > 1:
            twice = range(2 * parts[0].type.count)
            parts = [
                shuffle(builder, low, twice, high)
                for low, high in zip(parts[::2], parts[1::2], strict=True)
            ]
        return parts[0]

    return total(total, stored, asked), emit


@intrinsic
def pair_differences(_typing: Any, left: Any, right: Any) -> Any:
    """``left - right`` for vectors of pairs. A difference that is too large saturates."""

    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        halves = _ints(16, 2 * left.lanes)
        sides = [builder.bitcast(side, halves) for side in args]
        difference = call_llvm(builder, f"llvm.ssub.sat.v{halves.count}i16", halves, sides)
        return builder.bitcast(difference, args[0].type)

    return left(left, right), emit


@intrinsic
def byte_differences(_typing: Any, one: Any, other: Any, offset: Any, lanes: Any) -> Any:
    """``one - other`` for twice ``lanes`` unsigned bytes of two arrays, as pairs."""
    pairs = Vector(types.int32, lanes.literal_value)
    stored = Vector(types.uint8, 2 * pairs.lanes)

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        pointers = (
            vector_pointer(context, builder, array, (value, args[2]), stored)
            for array, value in zip((one, other), args, strict=False)
        )
        wide = (builder.zext(builder.load(at, align=1), _ints(16, stored.lanes)) for at in pointers)
        return builder.bitcast(builder.sub(*wide), context.get_value_type(pairs))

    return pairs(one, other, types.int64, lanes), emit
