"""Mutable state that Python and compiled code share.

A `Struct` is a block of 64-bit words, laid out from the class's annotations. Compiled code gets a
bare pointer to it, so passing one costs nothing and reading a field is one load. The Python object
keeps every array and struct that the block points to alive; compiled code may set scalars only.
"""

import math
from annotationlib import Format, ForwardRef, get_annotations
from array import array
from typing import Any, ClassVar

import numba
import numpy as np
from llvmlite import ir
from numba.core import types
from numba.core.typing.templates import AttributeTemplate
from numba.extending import (
    NativeValue,
    infer_getattr,
    lower_getattr_generic,
    lower_setattr_generic,
    models,
    register_model,
    unbox,
)
from numba.np.arrayobj import populate_array
from numba.np.numpy_support import as_dtype

from gpu_sfinch.runtime.memory import zeros
from gpu_sfinch.runtime.threads import run_chunks
from gpu_sfinch.runtime.types import native_type

_COPIED_BYTES = 1 << 22  # a thread's chunk
_WORD = ir.IntType(64)
_LAYOUTS: dict[str, dict[str, _Field]] = {}


class StructType(types.Type):
    """The compiler's type for a pointer to one `Struct` class."""


@register_model(StructType)
class _StructModel(models.PrimitiveModel):
    def __init__(self, manager: Any, struct_type: StructType) -> None:
        super().__init__(manager, struct_type, _WORD.as_pointer())


class _Field:
    """An integer: how Python reaches it, and the code that reads it."""

    words = 1

    def __init__(self, name: str, offset: int, native: Any) -> None:
        self.name, self.offset, self.native = name, offset, native

    def descriptor(self) -> Any:
        """A property over closures is the quickest that Python has."""
        offset = self.offset

        def write(struct: Any, value: int) -> None:
            struct._words[offset] = value

        return property(lambda struct: struct._words[offset], write)

    def pointer(self, builder: Any, struct: Any, pointee: Any, word: int = 0) -> Any:
        address = builder.gep(struct, [_WORD(self.offset + word)], inbounds=True)
        return builder.bitcast(address, pointee.as_pointer())

    def load(self, context: Any, builder: Any, struct: Any) -> Any:
        stored = self.pointer(builder, struct, context.get_data_type(self.native))
        return context.unpack_value(builder, self.native, stored)


class _FloatField(_Field):
    def descriptor(self) -> Any:
        return self

    def __get__(self, struct: Any, _owner: Any) -> float:
        return struct._floats[self.offset]

    def __set__(self, struct: Any, value: float) -> None:
        struct._floats[self.offset] = value


class _StructField(_Field):
    """With no ``__get__``, a read goes straight to the instance's dictionary."""

    def descriptor(self) -> Any:
        return self

    def __set__(self, struct: Any, value: Any) -> None:
        struct._words[self.offset], struct.__dict__[self.name] = value.address, value


class _ArrayField(_StructField):
    """A C-contiguous array: its address, then its shape."""

    def __init__(self, name: str, offset: int, native: Any) -> None:
        super().__init__(name, offset, native)
        self.words, self.dtype = 1 + native.ndim, as_dtype(native.dtype)

    def __set__(self, struct: Any, value: np.ndarray) -> None:
        if (
            value.dtype != self.dtype
            or value.ndim + 1 != self.words
            or not value.flags.c_contiguous
        ):
            raise TypeError(f"{self.name} must be {self.native}")
        words = array("q", (value.ctypes.data, *value.shape))
        span = slice(self.offset, self.offset + self.words)
        struct._words[span], struct.__dict__[self.name] = words, value

    def load(self, context: Any, builder: Any, struct: Any) -> Any:
        item = context.get_data_type(self.native.dtype)
        data = builder.load(self.pointer(builder, struct, item.as_pointer()))
        shape = [
            builder.load(self.pointer(builder, struct, _WORD, w)) for w in range(1, self.words)
        ]
        return borrowed_array(context, builder, self.native, data, shape)


def borrowed_array(context: Any, builder: Any, native: Any, data: Any, shape: list[Any]) -> Any:
    """Emit a C-contiguous array over memory that something else owns."""
    strides = [_WORD(context.get_abi_sizeof(context.get_data_type(native.dtype)))]
    for extent in reversed(shape[1:]):
        strides.insert(0, builder.mul(strides[0], extent))
    result = context.make_array(native)(context, builder)
    populate_array(result, data, shape, strides, itemsize=strides[-1], meminfo=None)
    return result._getvalue()


def _field_class(native: Any) -> type[_Field]:
    if isinstance(native, types.Array):
        return _ArrayField
    if isinstance(native, StructType):
        return _StructField
    return _FloatField if native == numba.float64 else _Field


class Struct:
    """Base class: every annotated attribute is a field, zero or empty at first."""

    _numba_type_: ClassVar[StructType]
    _n_words: ClassVar[int]
    _unset: ClassVar[dict[str, None]]

    def __init_subclass__(cls) -> None:
        cls._numba_type_ = StructType(f"{cls.__module__}.{cls.__name__}")
        layout = _LAYOUTS[cls._numba_type_.name] = {}
        offset = 0
        for name, annotation in get_annotations(cls, format=Format.FORWARDREF).items():
            if isinstance(annotation, ForwardRef):  # the class itself, which has no name yet
                annotation = annotation.evaluate(locals={cls.__name__: cls})
            native = native_type(annotation)
            layout[name] = _field_class(native)(name, offset, native)
            setattr(cls, name, layout[name].descriptor())
            offset += layout[name].words
        cls._n_words = offset
        cls._unset = {name: None for name in layout if isinstance(layout[name], _StructField)}

    def __init__(self) -> None:
        self.__dict__.update(self._unset)
        self._words = array("q", bytes(8 * self._n_words))
        self._floats = memoryview(self._words).cast("B").cast("d")
        self.address = self._words.buffer_info()[0]


@infer_getattr
class _StructAttributes(AttributeTemplate):
    key = StructType

    def generic_resolve(self, struct_type: StructType, name: str) -> Any:
        field = _LAYOUTS[struct_type.name].get(name)
        return field and field.native


@lower_getattr_generic(StructType)
def _get_field(context: Any, builder: Any, struct_type: Any, struct: Any, name: str) -> Any:
    return _LAYOUTS[struct_type.name][name].load(context, builder, struct)


@lower_setattr_generic(StructType)
def _set_field(context: Any, builder: Any, signature: Any, args: Any, name: str) -> None:
    field = _LAYOUTS[signature.args[0].name][name]
    if isinstance(field, _StructField):
        raise TypeError(f"only Python may set {name}")
    value = context.cast(builder, args[1], signature.args[1], field.native)
    target = field.pointer(builder, args[0], context.get_data_type(field.native))
    context.pack_value(builder, field.native, value, target)


@unbox(StructType)
def _unbox_struct(_struct_type: StructType, struct: Any, c: Any) -> Any:
    address = c.pyapi.object_getattr_string(struct, "address")
    pointer = c.builder.inttoptr(c.pyapi.long_as_longlong(address), _WORD.as_pointer())
    c.pyapi.decref(address)
    return NativeValue(pointer)


def grown(values: np.ndarray, capacity: int, used: int) -> np.ndarray:
    """A longer array that starts with ``values[:used]``. Pages never written cost no memory."""
    longer = zeros((capacity, *values.shape[1:]), values.dtype)
    source, target = (table[:used].view(np.uint8).ravel() for table in (values, longer))

    def copy(start: int, stop: int) -> None:
        target[start:stop] = source[start:stop]

    run_chunks(copy, len(source), _COPIED_BYTES)  # the time goes on new pages, which cores share
    return longer


def aligned_zeros(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """Zeros that start on a cache line, so that no SIMD load straddles two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = zeros(size + 64, np.uint8)
    start = -raw.ctypes.data % 64
    return raw[start : start + size].view(dtype).reshape(shape)
