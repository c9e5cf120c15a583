"""The file that a stream is saved in: a header and named arrays, under a checksum.

docs/saving.md describes the format.
"""

import hashlib
import json
import math
import os
import struct
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import IO, Any

import numpy as np

MAGIC = b"\x89SFINCH\n"
VERSION = 2

_PREFIX = struct.Struct("<8sII")  # magic, version, length of the header
_DIGEST_SIZE = hashlib.sha256().digest_size
_DTYPES = ("|u1", "<i4", "<i8", "<f4", "<f8")
_CHUNK_BYTES = 1 << 24


class FormatError(ValueError):
    """A file is not a saved stream that this version can open."""


@dataclass(frozen=True)
class Selection:
    """``table[rows]``, to be written without being built."""

    table: np.ndarray
    rows: np.ndarray


def write(
    file: IO[bytes], settings: Mapping[str, Any], arrays: Mapping[str, np.ndarray | Selection]
) -> None:
    digest = hashlib.sha256()
    for piece in _pieces(settings, arrays):
        digest.update(piece)
        file.write(piece)
    file.write(digest.digest())


def _pieces(
    settings: Mapping[str, Any], arrays: Mapping[str, np.ndarray | Selection]
) -> Iterator[bytes]:
    selections = {
        name: array if isinstance(array, Selection) else Selection(array, np.arange(len(array)))
        for name, array in arrays.items()
    }
    listing = [
        {
            "name": name,
            "dtype": part.table.dtype.newbyteorder("<").str,
            "shape": [len(part.rows), *part.table.shape[1:]],
        }
        for name, part in selections.items()
    ]
    header = json.dumps({"settings": settings, "arrays": listing}).encode()
    yield _PREFIX.pack(MAGIC, VERSION, len(header)) + header
    for part in selections.values():
        step = 1 + _CHUNK_BYTES // max(1, part.table[:1].nbytes)
        for start in range(0, len(part.rows), step):
            chunk = part.table.take(part.rows[start : start + step], axis=0)
            yield chunk.astype(chunk.dtype.newbyteorder("<"), copy=False).tobytes()


def read(file: IO[bytes]) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The settings and arrays of a whole, undamaged file."""
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    prefix = file.read(_PREFIX.size)
    if not MAGIC.startswith(prefix[: len(MAGIC)]):
        raise FormatError("it is not a saved gpu-sfinch stream")
    if size < _PREFIX.size + _DIGEST_SIZE:
        raise FormatError("it is truncated")
    _, version, header_size = _PREFIX.unpack(prefix)
    if version > VERSION:
        raise FormatError(
            f"it has format version {version}, newer than the {VERSION} that this gpu-sfinch "
            "reads: upgrade gpu-sfinch"
        )
    digest, left = hashlib.sha256(prefix), size - _PREFIX.size - _DIGEST_SIZE
    for start in range(0, left, _CHUNK_BYTES):
        digest.update(file.read(min(_CHUNK_BYTES, left - start)))
    if digest.digest() != file.read():
        raise FormatError("it is truncated or damaged: its checksum does not match")

    file.seek(_PREFIX.size)
    try:
        return _parse(file, header_size, left - header_size)
    except (ValueError, TypeError, LookupError, RecursionError, OverflowError) as error:
        raise FormatError(f"it is damaged: {error}") from None


def _parse(
    file: IO[bytes], header_size: int, left: int
) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """``left`` is the number of bytes in the arrays."""
    if left < 0:
        raise ValueError("its header is longer than the file")
    header, arrays = json.loads(file.read(header_size)), {}
    for listed in header["arrays"]:
        dtype, shape = listed["dtype"], listed["shape"]
        if dtype not in _DTYPES:
            raise ValueError(f"no array may have dtype {dtype}")
        if len(shape) not in (1, 2) or not all(type(n) is int and 0 <= n < 2**31 for n in shape):
            raise ValueError(f"no array may have shape {shape!s:.40}")
        left -= math.prod(shape) * np.dtype(dtype).itemsize
        if left < 0:
            raise ValueError("its arrays are longer than the file")
        if math.prod(shape) == 0 and shape[0]:
            raise ValueError("an array has rows and no columns")
        arrays[listed["name"]] = array = np.empty(shape, dtype)
        file.readinto(array.reshape(-1).view(np.uint8))  # type: ignore[attr-defined]
    return header["settings"], arrays
