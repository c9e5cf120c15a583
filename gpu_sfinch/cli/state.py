"""The folder of ``sfinch stream``: a saved stream, and a journal of the blocks that came since.

Cluster ids depend on how rows were grouped into calls, so a restart inserts the very same blocks.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import filelock
import numpy as np

from gpu_sfinch.cli.bookmarks import Bookmark
from gpu_sfinch.store import journal
from gpu_sfinch.store.atomic import flush_folder
from gpu_sfinch.store.container import FormatError
from gpu_sfinch.stream import Stream
from gpu_sfinch.validation import as_table

VERSION = 1
SAVED, JOURNAL, LOCK = "stream.sfinch", "stream.journal", "stream.lock"

# The stream is saved once replaying the journal would take this long, or it is this large; both
# grow with the stream, so saving stays a small share of the work.
REPLAY_SECONDS, JOURNAL_BYTES = 10.0, 1 << 26


@contextmanager
def _explaining_write_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno is None:
            raise
        raise OSError(
            f"cannot write the state: {error.strerror}\n"
            "Every row that was answered is safe. Once that is put right, run the command again."
        ) from None


class State:
    """A stream whose every block is on disk before `insert` returns."""

    def __init__(self, folder: Path, metric: str | None, window: int | None, device: str) -> None:
        self._saved, self._journal = folder / SAVED, folder / JOURNAL
        self.stream = Stream(metric or "euclidean", device, window=window)
        self.columns: list[str] = []  # the features' names, which are empty if they have none
        self.bookmarks: dict[str, Bookmark] = {}  # by the file's path
        self.unanswered = np.empty(0, np.int64)  # the last block's ids, until `mark_answered`
        self._n_saved, self._replay_seconds, self._save_seconds = 0, 0.0, 0.0
        try:
            if self._journal.exists():
                self._recover(metric, window, device)
            elif self._saved.exists():
                raise FormatError(f"{JOURNAL} is missing")
        except FormatError as error:
            raise FormatError(f"cannot use the state in {folder}: {error}") from None

    @_explaining_write_errors()
    def insert(self, rows: np.ndarray, columns: list[str], bookmark: Bookmark | None) -> None:
        """A `RowError` changes nothing. After any other error, only a new `State` is valid."""
        first = self.stream.n_seen
        self._insert(rows)
        if first == 0:
            self.columns = columns
            self._start_journal(n_saved=0)
        block = {"kind": "block", "first_id": first, "bookmark": bookmark}
        journal.append(self._journal, block, {"rows": as_table(rows)}, durable=True)
        self._note(block, len(rows))

    @_explaining_write_errors()
    def mark_answered(self) -> None:
        """If a crash loses this mark, the block is answered again, with the same ids."""
        journal.append(self._journal, {"kind": "answered"}, {}, durable=False)
        self.unanswered = self.unanswered[:0]
        is_slow = self._replay_seconds > max(REPLAY_SECONDS, 10 * self._save_seconds)
        saved_bytes = self._saved.stat().st_size if self._n_saved else 0
        if is_slow or self._journal.stat().st_size > max(JOURNAL_BYTES, 2 * saved_bytes):
            self.save()

    @_explaining_write_errors()
    def save(self) -> None:
        """Save the stream and empty the journal. A crash between the two is harmless."""
        if self.stream.n_seen > self._n_saved:
            start = time.perf_counter()
            self.stream.save(self._saved)
            self._start_journal(self.stream.n_seen)
            self._replay_seconds, self._save_seconds = 0.0, time.perf_counter() - start

    def _insert(self, rows: np.ndarray) -> None:
        start = time.perf_counter()
        self.stream.insert(rows)
        self._replay_seconds += time.perf_counter() - start

    def _note(self, block: dict[str, Any], n_rows: int) -> None:
        self.unanswered = block["first_id"] + np.arange(n_rows)
        if block["bookmark"]:
            bookmark = Bookmark(*block["bookmark"])
            self.bookmarks[bookmark.path] = bookmark

    def _start_journal(self, n_saved: int) -> None:
        self._n_saved = n_saved
        settings = {"metric": self.stream.metric, "window": self.stream.window}
        known = {"columns": self.columns, "bookmarks": list(self.bookmarks.values())}
        journal.start(self._journal, {"version": VERSION, "n_saved": n_saved, **settings, **known})

    def _recover(self, metric: str | None, window: int | None, device: str) -> None:
        records = journal.recover(self._journal)
        start, _ = next(records)
        if start["version"] > VERSION:
            raise FormatError(f"it has the newer version {start['version']}: upgrade gpu-sfinch")
        for name, asked in [("metric", metric), ("window", window)]:
            if asked not in (None, start[name]):
                made = f"--{name} {start[name]}" if start[name] else f"no --{name}"
                raise FormatError(f"it was made with {made}, which cannot be changed")
        if self._saved.exists():
            self.stream = Stream.load(self._saved, device)
        else:
            self.stream = Stream(start["metric"], device, window=start["window"])
        self._n_saved = next_id = start["n_saved"]
        self.columns = start["columns"]
        self.bookmarks = {fields[0]: Bookmark(*fields) for fields in start["bookmarks"]}
        for record, arrays in records:
            if record["kind"] == "answered":
                self.unanswered = self.unanswered[:0]
                continue
            if record["first_id"] == self.stream.n_seen:
                self._insert(arrays["rows"])
            self._note(record, len(arrays["rows"]))
            next_id = record["first_id"] + len(arrays["rows"])
        if self.stream.n_seen != next_id:
            raise FormatError(f"{SAVED} is missing, or does not belong with {JOURNAL}")


@contextmanager
def exclusive(folder: Path) -> Iterator[None]:
    """Make the folder if need be, and keep other processes out. The lock ends with its process."""
    if folder.exists() and not folder.is_dir():
        raise NotADirectoryError(f"--state needs a folder, and {folder} is a file")
    folder.mkdir(parents=True, exist_ok=True)
    flush_folder(folder.resolve().parent)
    try:
        held = filelock.FileLock(folder / LOCK).acquire(blocking=False)
    except filelock.Timeout:
        raise RuntimeError(f"the state in {folder} is in use by another sfinch stream") from None
    with held:
        for name in (SAVED, JOURNAL):
            for draft in folder.glob(f".draft-*-{name}"):  # left by a crash
                draft.unlink()
        yield
