"""An append-only file of checksummed records, which a crash can only cut short.

docs/files.md describes the format.
"""

import io
import os
import struct
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np

from gpu_sfinch.store import container
from gpu_sfinch.store.atomic import replacing
from gpu_sfinch.store.container import FormatError

Record = tuple[dict[str, Any], dict[str, np.ndarray]]

_FRAME = struct.Struct("<QI")  # the record's length, and the CRC-32 of that length
_SECTOR = 512


def start(path: Path, settings: Mapping[str, Any]) -> None:
    """Replace the journal, all at once, with one that has only this record."""
    with replacing(path) as draft:
        draft.write_bytes(_framed(settings, {}))


def append(
    path: Path, settings: Mapping[str, Any], arrays: Mapping[str, np.ndarray], durable: bool
) -> None:
    with path.open("ab") as file:
        file.write(_framed(settings, arrays))
        if durable:
            file.flush()
            os.fsync(file.fileno())


def recover(path: Path) -> Iterator[Record]:
    """The records. A last one that was never finished is cut off the file; damage is an error."""
    with path.open("r+b") as file:
        yield from records(file)
        file.truncate()
        os.fsync(file.fileno())  # a killed process may have left its last record in the cache


def records(file: IO[bytes]) -> Iterator[Record]:
    """The records that are whole now, at whose end the file is left. It may be growing."""
    size, whole = os.fstat(file.fileno()).st_size, 0
    try:
        while record := _read(file, size):
            whole = file.tell()
            yield record
        if whole == 0:  # `start` writes its record whole
            raise FormatError("it is truncated or damaged")
    except FormatError as error:
        raise FormatError(f"{Path(file.name).name}, at byte {whole}: {error}") from None
    file.seek(whole)


def _read(file: IO[bytes], size: int) -> Record | None:
    frame = file.read(_FRAME.size)
    length = int.from_bytes(frame[:8], "little")
    if file.tell() > size:
        return None
    if len(frame) == _FRAME.size and frame != _frame(length):
        if any(frame) or any(file.read()):  # a power cut can leave zeros
            raise FormatError("it is damaged: its checksum does not match")
        return None
    if len(frame) < _FRAME.size or file.tell() + length > size:
        return None
    record = file.read(length)
    try:
        return container.read(io.BytesIO(record))
    except FormatError:
        last_sector = 1 + (file.tell() - 1) % _SECTOR
        if any(record[-last_sector:]) or any(file.read()):
            raise
        return None  # the power was cut before its last sector was written


def _frame(length: int) -> bytes:
    return _FRAME.pack(length, zlib.crc32(length.to_bytes(8, "little")))


def _framed(settings: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> bytes:
    record = io.BytesIO()
    container.write(record, settings, arrays)
    return _frame(record.tell()) + record.getvalue()
