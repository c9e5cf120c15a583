"""Scalar machine operations that numba lacks. For compiled callers only."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic as numba_intrinsic

from gpu_sfinch.runtime.structs import borrowed_array

_WORD = ir.IntType(64)


def intrinsic(definition: Callable[..., Any]) -> Callable[..., Any]:
    """Decorate a function from argument types to a signature and the code to emit."""
    return numba_intrinsic(prefer_literal=True)(definition)


def data_pointer(context: Any, builder: Any, array_type: Any, array: Any, offset: Any) -> Any:
    """Emit the address of a contiguous array's element, counted flat."""
    data = context.make_array(array_type)(context, builder, array).data
    return builder.gep(data, [offset], inbounds=True)


def call_llvm(builder: Any, name: str, result: Any, args: list[Any]) -> Any:
    """Emit a call of one of LLVM's own intrinsics."""
    prototype = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, prototype, name), args)


@intrinsic
def stack_array(_typing: Any, length: Any, dtype: Any) -> Any:
    """An uninitialised vector of constant length that lives until the function returns."""
    native = types.Array(dtype.instance_type, 1, "C")

    def emit(context: Any, builder: Any, _signature: Any, _args: Any) -> Any:
        item = context.get_data_type(native.dtype)
        with builder.goto_entry_block():
            data = builder.alloca(item, size=length.literal_value)
        data.align = 64
        return borrowed_array(context, builder, native, data, [_WORD(length.literal_value)])

    return native(length, dtype), emit


@intrinsic
def lowest_bit(_typing: Any, mask: Any) -> Any:
    """The position of the lowest set bit."""

    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], cgutils.false_bit)

    return types.int64(types.int64), emit


@intrinsic
def bit_count(_typing: Any, mask: Any) -> Any:
    """How many bits are set."""
    return types.int64(types.int64), lambda _context, builder, _signature, args: builder.ctpop(
        *args
    )


@intrinsic
def prefetch(_typing: Any, array: Any, offset: Any) -> Any:
    """Start loading an element's cache line."""

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> None:
        address = builder.bitcast(data_pointer(context, builder, array, *args), cgutils.voidptr_t)
        for_reading, into_every_cache, as_data = (cgutils.int32_t(value) for value in (0, 3, 1))
        call_llvm(
            builder,
            "llvm.prefetch.p0",
            ir.VoidType(),
            [address, for_reading, into_every_cache, as_data],
        )

    return types.none(array, types.int64), emit


@intrinsic
def atomic_add(_typing: Any, array: Any, index: Any, amount: Any) -> Any:
    """Add to an element and return what it was."""

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        target = data_pointer(context, builder, array, args[0], args[1])
        return builder.atomic_rmw("add", target, args[2], "monotonic")

    return array.dtype(array, types.int64, array.dtype), emit


def _lock_byte(builder: Any, record_type: Any, record: Any) -> Any:
    return cgutils.get_record_member(builder, record, record_type.offset("lock"), ir.IntType(8))


@intrinsic
def try_lock(_typing: Any, record: Any) -> Any:
    """Take a record's one-byte ``lock`` field, and say whether it was free."""

    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        lock = _lock_byte(builder, record, args[0])
        return cgutils.is_null(
            builder, builder.atomic_rmw("xchg", lock, cgutils.int8_t(1), "acquire")
        )

    return types.boolean(record), emit


@intrinsic
def unlock(_typing: Any, record: Any) -> Any:
    """Release the lock that `try_lock` took."""

    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> None:
        builder.store_atomic(cgutils.int8_t(0), _lock_byte(builder, record, args[0]), "release", 1)

    return types.none(record), emit


@intrinsic
def address_of(_typing: Any, struct: Any) -> Any:
    """A struct's address; 0 for a field that was never set."""

    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.ptrtoint(args[0], _WORD)

    return types.int64(struct), emit


@intrinsic
def call(_typing: Any, hook: Any, struct: Any) -> Any:
    """Run the `jit.Hook` at one address on the struct at another."""

    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        pointer = _WORD.as_pointer()
        function = builder.inttoptr(args[0], ir.FunctionType(_WORD, [pointer]).as_pointer())
        answer = builder.call(function, [builder.inttoptr(args[1], pointer)])
        return cgutils.is_not_null(builder, answer)

    return types.boolean(types.int64, types.int64), emit
