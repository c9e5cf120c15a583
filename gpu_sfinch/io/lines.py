"""A text file or a pipe, as lines."""

import codecs
import gzip
import io
import itertools
import os
import queue
import threading
import time
from collections.abc import Iterator
from typing import IO, cast

_SAMPLE_LINES, _SAMPLE_CHARACTERS = 1000, 1 << 19
_AHEAD = 8192  # lines read from a pipe before they are asked for
_SAMPLE_PATIENCE = 0.05  # seconds; a pipe's first lines are usually written together
_WRITER_PATIENCE = 1.0  # seconds; a file that has not grown for this long is taken as finished


def is_gzip(file: io.BufferedReader) -> bool:
    return file.peek(2).startswith(b"\x1f\x8b")


def unzipped(file: io.BufferedReader) -> io.BufferedReader:
    """The file's content, whether it is gzipped or not."""
    return cast(io.BufferedReader, gzip.open(file)) if is_gzip(file) else file


def as_text(file: io.BufferedReader) -> IO[str]:
    """Bytes that are not UTF-8 show as escapes: they can only be in names and text columns."""
    wide = file.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return io.TextIOWrapper(file, "utf-16" if wide else "utf-8-sig", errors="backslashreplace")


def finished_lines(text: IO[str], file: io.BufferedReader) -> Iterator[str]:
    """The lines of a file's text, less a last one that is still being written."""
    for line in text:
        if line[-1] != "\n":
            age = time.time() - os.fstat(file.fileno()).st_mtime
            time.sleep(max(0, _WRITER_PATIENCE - abs(age)))
            if os.fstat(file.fileno()).st_size > file.tell():
                return
        yield line


class Lines:
    """Lines to be taken once. The first ones may be looked at beforehand."""

    def __init__(self, text: Iterator[str]) -> None:
        self._text = text
        self.sample: list[str] = []
        self.rest = itertools.chain(self.sample, text)  # those not yet taken

    def take(self, most: int, n_taken: int) -> list[str]:
        """The next lines: those at hand, and at least one unless there are no more."""
        return list(itertools.islice(self.rest, most))

    def would_wait(self, n_taken: int) -> bool:
        """Whether the line after the first ``n_taken`` has yet to be written."""
        return False

    def extend_sample(self) -> bool:
        """Add the lines that are at hand, and at least one. False if there is no more to add."""
        before, size = len(self.sample), sum(map(len, self.sample))
        while len(self.sample) < _SAMPLE_LINES and (
            size < _SAMPLE_CHARACTERS or len(self.sample) < 20
        ):
            if len(self.sample) > before and self._stays_silent():
                break
            if not (line := next(self._text, "")):
                break
            self.sample.append(line)
            size += len(line)
        return len(self.sample) > before

    def _stays_silent(self) -> bool:
        return False


class PipedLines(Lines):
    """A thread reads ahead, so that a caller can take what has come without waiting for more."""

    def __init__(self, file: io.BufferedReader) -> None:
        self._queue: queue.SimpleQueue[str | Exception] = queue.SimpleQueue()
        self._deadline: float | None = None
        super().__init__(self._received())
        threading.Thread(target=self._read, args=(file,), daemon=True).start()

    def take(self, most: int, n_taken: int) -> list[str]:
        at_hand = max(0, len(self.sample) - n_taken) + self._queue.qsize()
        return super().take(min(most, max(1, at_hand)), n_taken)

    def would_wait(self, n_taken: int) -> bool:
        return n_taken >= len(self.sample) and self._queue.empty()

    def _stays_silent(self) -> bool:
        self._deadline = self._deadline or time.monotonic() + _SAMPLE_PATIENCE
        if self._queue.empty():
            time.sleep(max(0, self._deadline - time.monotonic()))
        return self._queue.empty()

    def _received(self) -> Iterator[str]:
        for line in iter(self._queue.get, ""):
            if isinstance(line, Exception):
                raise line
            yield line

    def _read(self, file: io.BufferedReader) -> None:
        try:
            with file, as_text(unzipped(file)) as text:
                for line in text:
                    self._queue.put(line)
                    while self._queue.qsize() > _AHEAD:
                        time.sleep(0.005)
        except Exception as error:
            self._queue.put(error)
        self._queue.put("")
