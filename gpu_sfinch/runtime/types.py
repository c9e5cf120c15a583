"""Annotations that both mypy and the compiler read."""

from typing import Annotated, Any, get_args, get_origin

import numba
import numpy as np

NONE = -1  # in place of an index

Int8s = Annotated[np.ndarray, numba.int8[::1]]
Bytes = Annotated[np.ndarray, numba.uint8[::1]]
Int16s = Annotated[np.ndarray, numba.int16[::1]]
UInt16s = Annotated[np.ndarray, numba.uint16[::1]]
Slots = Annotated[np.ndarray, numba.int32[::1]]
Int32s = Slots
Int64s = Annotated[np.ndarray, numba.int64[::1]]
Floats = Annotated[np.ndarray, numba.float64[::1]]
Float32s = Annotated[np.ndarray, numba.float32[::1]]
ByteTable = Annotated[np.ndarray, numba.uint8[:, ::1]]
Int8Table = Annotated[np.ndarray, numba.int8[:, ::1]]
Int16Table = Annotated[np.ndarray, numba.int16[:, ::1]]
UInt16Table = Annotated[np.ndarray, numba.uint16[:, ::1]]
Int32Table = Annotated[np.ndarray, numba.int32[:, ::1]]
Int64Table = Annotated[np.ndarray, numba.int64[:, ::1]]
Float32Table = Annotated[np.ndarray, numba.float32[:, ::1]]
FloatTable = Annotated[np.ndarray, numba.float64[:, ::1]]
Int32Cube = Annotated[np.ndarray, numba.int32[:, :, ::1]]
FloatCube = Annotated[np.ndarray, numba.float64[:, :, ::1]]

_SCALARS = {int: numba.int64, float: numba.float64, bool: numba.boolean}


def record(**fields: str) -> np.dtype:
    """An aligned structured dtype, from field names and type codes."""
    return np.dtype(list(fields.items()), align=True)


def records(dtype: np.dtype) -> Any:
    """The compiler's type for a vector of ``dtype`` records, to put in ``Annotated``."""
    return numba.from_dtype(dtype)[::1]


def native_type(annotation: Any) -> Any:
    """The compiler's type for a scalar, an ``Annotated`` alias or a ``Struct`` class."""
    if get_origin(annotation) is Annotated:
        return get_args(annotation)[1]
    return _SCALARS.get(annotation) or annotation._numba_type_
