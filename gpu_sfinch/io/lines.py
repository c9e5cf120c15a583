"""A text file or a pipe, as lines."""

import codecs
import gzip
import io
import itertools
import json
import os
import queue
import re
import threading
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import IO, cast

from gpu_sfinch.io.signatures import refuse_binary
from gpu_sfinch.io.table import Options

LONGEST_LINE = 16_000_000  # characters
_LIMIT = f"the limit of {LONGEST_LINE:,} characters for one row"
_JSON_DOCUMENT = re.compile(r"\s*(\[\s*($|\{|\[)|\{\s*$)")
_BETWEEN_ITEMS = re.compile(r"[\s,]*")
_SAMPLE_LINES, _SAMPLE_CHARACTERS = 1000, 1 << 19
_AHEAD = 8192  # lines read from a pipe before they are asked for
_SAMPLE_PATIENCE = 0.05  # seconds; a pipe's first lines are usually written together
_LONGEST_WAIT = 0.2  # seconds; a Ctrl-C that lands just before a wait is not heard until it ends
_WRITER_PATIENCE = 1.0  # seconds; a file that has not grown for this long is taken as finished


def is_gzip(file: io.BufferedReader) -> bool:
    return file.peek(2).startswith(b"\x1f\x8b")


def unzipped(file: io.BufferedReader) -> io.BufferedReader:
    """The file's content, whether it is gzipped or not."""
    return cast(io.BufferedReader, gzip.open(file)) if is_gzip(file) else file


class Item(str):
    """One row of a JSON document. It stands in for a line, although it may have had several."""


def text_lines(file: io.BufferedReader, options: Options) -> Iterator[str]:
    """The lines of a file, none past the limit. Those that are to be skipped come blank.

    Unless an encoding is given, bytes that are not UTF-8 are kept, as surrogates.
    """
    wide = file.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    encoding = options.encoding or ("utf-16" if wide else "utf-8")
    is_default = not (options.encoding or wide)
    text = io.TextIOWrapper(file, encoding, errors="surrogateescape" if is_default else "strict")
    has_begun = False
    try:
        for number, line in enumerate(iter(partial(text.readline, LONGEST_LINE + 1), ""), start=1):
            if not has_begun:
                line = line.removeprefix("\ufeff")
                has_begun = number > options.skip and bool(line.strip())
                if has_begun and _JSON_DOCUMENT.match(line):
                    yield from _items(line, text)
                    return
            if len(line) > LONGEST_LINE:
                raise ValueError(f"line {number:,} is past {_LIMIT}")
            yield line if has_begun else "\n"
    except UnicodeError as error:
        raise ValueError(f"it is not {encoding} text: {error}") from None
    finally:
        if not text.closed:
            text.detach()


def _items(start: str, text: IO[str]) -> Iterator[Item]:
    """The items of JSON arrays, or objects that are spread over lines, one at a time."""
    decode = json.JSONDecoder(parse_float=len, parse_int=len).raw_decode
    buffer, at, is_open, is_spent, n_items = start, 0, False, False, 0
    while True:
        at = _BETWEEN_ITEMS.match(buffer, at).end()  # type: ignore[union-attr]
        if buffer[at : at + 1] == "[]"[is_open]:
            at, is_open = at + 1, not is_open
            if is_open and n_items:
                raise ValueError("it has more than one JSON array: write one row on each line")
            continue
        try:
            end = decode(buffer, at)[1]
            if end < len(buffer) or is_spent:
                yield Item(buffer[at:end] + "\n")
                at, n_items = end, n_items + 1
                continue
        except (ValueError, RecursionError) as error:
            if is_spent and (is_open or at < len(buffer)):
                cause = getattr(error, "msg", "it is nested too deeply")
                raise ValueError(
                    f"row {n_items} is not valid JSON, or is cut short: {cause}"
                ) from None
            if is_spent:
                return
        if len(buffer) - at > LONGEST_LINE:
            raise ValueError(f"row {n_items} is not valid JSON, or is past {_LIMIT}")
        more = text.read(max(1 << 20, len(buffer) - at))
        buffer, at, is_spent = buffer[at:] + more, 0, not more


class Lines:
    """Lines to be taken once. The first ones may be looked at beforehand."""

    def __init__(self, text: Iterator[str]) -> None:
        self._text, self._n_peeled = text, 0
        self.sample: list[str] = []
        self.unfinished: tuple[int, str] | None = None  # a last line with no end, and its number
        self.rest = itertools.chain(self.sample, text)  # those not yet taken

    def take(self, most: int, n_taken: int) -> list[str]:
        """The next lines: those at hand, and at least one unless there are no more."""
        return list(itertools.islice(self.rest, most))

    def peel(self, is_peeled: Callable[[str], bool]) -> Iterator[str]:
        """The first lines, as long as they pass a test. They are left blank."""
        for line in self._text:
            if not is_peeled(line):
                self._text = itertools.chain([line], self._text)
                self.rest = itertools.chain(self.sample, self._text)
                return
            self.sample.append("\n")
            self._n_peeled += 1
            yield line

    def would_wait(self, n_taken: int) -> bool:
        """Whether the line after the first ``n_taken`` has yet to be written."""
        return False

    def extend_sample(self) -> bool:
        """Add the lines that are at hand, and at least one. False if there is no more to add."""
        before, size = len(self.sample), sum(map(len, self.sample))
        while (n_lines := len(self.sample) - self._n_peeled) < _SAMPLE_LINES and (
            size < _SAMPLE_CHARACTERS or n_lines < (20 if size < LONGEST_LINE else 2)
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


class GrowingLines(Lines):
    """The lines of a file that may still be written to, less a last one that is being written."""

    def __init__(self, text: Iterator[str], file: io.BufferedReader) -> None:
        super().__init__(self._finished(text, file))

    def _finished(self, text: Iterator[str], file: io.BufferedReader) -> Iterator[str]:
        for number, line in enumerate(text, start=1):
            if line[-1] != "\n":
                age = time.time() - os.fstat(file.fileno()).st_mtime
                time.sleep(max(0, _WRITER_PATIENCE - abs(age)))
                if os.fstat(file.fileno()).st_size > file.tell():
                    return
                self.unfinished = number, line
                yield line
                return  # what is written from now on belongs to this line
            yield line


class PipedLines(Lines):
    """A thread reads ahead, so that a caller can take what has come without waiting for more."""

    def __init__(self, file: io.BufferedReader, options: Options) -> None:
        self._queue: queue.SimpleQueue[str | Exception] = queue.SimpleQueue()
        self._deadline: float | None = None
        super().__init__(self._received())
        threading.Thread(target=self._read, args=(file, options), daemon=True).start()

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
        while True:
            try:
                line = self._queue.get(timeout=_LONGEST_WAIT)
            except queue.Empty:
                continue
            if isinstance(line, Exception):
                raise line
            if not line:
                return
            yield line

    def _read(self, file: io.BufferedReader, options: Options) -> None:
        try:
            with file:
                refuse_binary(content := unzipped(file))
                for line in text_lines(content, options):
                    self._queue.put(line)
                    while self._queue.qsize() > min(_AHEAD, 4 * LONGEST_LINE // len(line)):
                        time.sleep(0.005)
        except Exception as error:
            self._queue.put(error)
        self._queue.put("")
