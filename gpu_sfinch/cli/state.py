"""Keep the folder of ``sfinch stream``: each block goes to the journal before it is answered."""

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import filelock
import numpy as np

from gpu_sfinch.cli.answers import NO_DETAILS, Details
from gpu_sfinch.cli.bookmarks import Bookmark
from gpu_sfinch.cli.watching import reviewed, watched
from gpu_sfinch.core.validation import Vetted, as_table
from gpu_sfinch.io.table import Selection
from gpu_sfinch.live.ledger import Key
from gpu_sfinch.store import journal, state_folder
from gpu_sfinch.store.atomic import flush_folder
from gpu_sfinch.store.container import FormatError
from gpu_sfinch.store.state_folder import JOURNAL, LOCK, SAVED, VERSION
from gpu_sfinch.stream import Stream

# The stream is saved once replaying the journal would take this long, or it is this large; both
# grow with the stream, so saving stays a small share of the work.
REPLAY_SECONDS, JOURNAL_BYTES = 10.0, 1 << 26

_WHOLE_NUMBER = re.compile(r"0|-?[1-9][0-9]{0,99}")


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


class Setup(NamedTuple):
    """The options that the first rows fix, by their names. None where one is not given."""

    metric: str | None
    window: int | None
    max_age: float | None
    scale: str | None
    key: str | None
    time: str | None


class Batch(NamedTuple):
    rows: np.ndarray
    keys: list[Key] | None
    times: np.ndarray | None


class State:
    """A stream whose every change is on disk before the call that makes it returns."""

    def __init__(self, folder: Path, asked: Setup, device: str) -> None:
        self._saved, self._journal = folder / SAVED, folder / JOURNAL
        self.setup = asked._replace(metric=asked.metric or "euclidean")
        self.stream = Stream(
            asked.metric or "euclidean", device, "auto", asked.window, asked.max_age
        )
        self.selection: Selection | None = None  # of the features, once there are rows
        self.bookmarks: dict[str, Bookmark] = {}  # by the file's path
        self.unanswered: tuple[np.ndarray, Details] | None = None  # the last block's ids, and more
        self._has_news, self._replay_seconds, self._save_seconds = False, 0.0, 0.0
        try:
            if self._journal.exists():
                self._recover(asked, device)
            elif self._saved.exists():
                raise FormatError(f"{JOURNAL} is missing")
        except FormatError as error:
            raise FormatError(f"cannot use the state in {folder}: {error}") from None

    @_explaining_write_errors()
    def insert(
        self,
        batch: Batch,
        selection: Selection,
        bookmark: Bookmark | None,
        details: Details,
        with_groups: bool,
    ) -> None:
        """A `RowError` changes nothing. After any other error, only a new `State` is valid."""
        first, start, (rows, keys, times) = self.stream.n_seen, time.perf_counter(), batch
        insert = partial(self.stream.insert, rows, keys, None if times is None else Vetted(times))
        if with_groups:
            details = details._replace(watched=watched(self.stream, rows, insert))
        elif len(rows):
            insert()
        self._replay_seconds += time.perf_counter() - start
        if first == 0:
            self.selection = selection if len(rows) else None
        arrays = {"rows": as_table(rows)} if len(rows) else {}
        arrays |= {} if times is None else {"times": times}
        self._append_block(first, bookmark, details, keys, arrays)

    @_explaining_write_errors()
    def review(self) -> None:
        """Bring the steady groups up to date. Their news is answered as a block of no rows."""
        start = time.perf_counter()
        details = NO_DETAILS._replace(watched=reviewed(self.stream))
        self._replay_seconds += time.perf_counter() - start
        self._append_block(self.stream.n_seen, None, details, None, {})

    @_explaining_write_errors()
    def delete(self, keys: list[Key], bookmark: Bookmark | None) -> None:
        """A file's 17 is text in CSV and a number in JSON, so either spelling finds the other."""
        deleted, start = [], time.perf_counter()
        for key in keys:
            is_number = isinstance(key, str) and _WHOLE_NUMBER.fullmatch(key)
            spellings = [key, int(key) if is_number else str(key)]
            ids = self.stream.ids_of(spellings)
            row = next((row for row in ids.tolist() if row >= 0), None)
            deleted.append((key, row))
            if row is not None:
                self.stream.remove(row)
        self._replay_seconds += time.perf_counter() - start
        details = NO_DETAILS._replace(deleted=deleted)
        self._append_block(self.stream.n_seen, bookmark, details, None, {})

    @_explaining_write_errors()
    def rewind(self, bookmark: Bookmark) -> None:
        """Go back to an earlier place in a file, and remove the row that it has withdrawn."""
        if bookmark.withdrawn in self.stream.ids:
            self.stream.remove(bookmark.withdrawn or 0)
            self._append({"kind": "removal", "id": bookmark.withdrawn, "bookmark": bookmark}, {})

    @_explaining_write_errors()
    def mark_answered(self) -> None:
        """If a crash loses this mark, the block is answered again, with the same ids."""
        journal.append(self._journal, {"kind": "answered"}, {}, durable=False)
        self.unanswered = None
        is_slow = self._replay_seconds > max(REPLAY_SECONDS, 10 * self._save_seconds)
        saved_bytes = self._saved.stat().st_size if self._saved.exists() else 0
        if is_slow or self._journal.stat().st_size > max(JOURNAL_BYTES, 2 * saved_bytes):
            self.save()

    @_explaining_write_errors()
    def save(self) -> None:
        """Save the stream and empty the journal. A crash between the two is harmless."""
        if self._has_news:
            start = time.perf_counter()
            self.stream.save(self._saved)
            self._start_journal(self.stream.n_seen)
            self._has_news, self._replay_seconds = False, 0.0
            self._save_seconds = time.perf_counter() - start

    def _append_block(
        self,
        first: int,
        bookmark: Bookmark | None,
        details: Details,
        keys: list[Key] | None,
        arrays: dict[str, np.ndarray],
    ) -> None:
        if first == 0:
            self._start_journal(n_saved=0)
        block = {"kind": "block", "first_id": first, "bookmark": bookmark, "details": details}
        block["keys"] = keys
        block["removed"] = [row for _, row in details.deleted or () if row is not None]
        block["grouped"] = details.watched is not None and details.watched.news is not None
        self._append(block, arrays)

    def _append(self, record: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
        journal.append(self._journal, record, arrays, durable=True)
        self._note(record, arrays)

    def _note(self, record: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
        self._has_news, self.unanswered = True, None
        if record["kind"] == "block":
            ids = record["first_id"] + np.arange(len(arrays.get("rows", ())))
            self.unanswered = ids, Details(*record.get("details", NO_DETAILS))
        if record.get("bookmark"):
            bookmark = Bookmark.of(record["bookmark"])
            self.bookmarks[bookmark.path] = bookmark

    def _start_journal(self, n_saved: int) -> None:
        names, *places = self.selection or Selection([])
        scale = self.stream._scale
        settings = self.setup._asdict() | {"scaling": None if scale is None else scale.tolist()}
        known = {"columns": names, "places": places, "bookmarks": list(self.bookmarks.values())}
        journal.start(self._journal, {"version": VERSION, "n_saved": n_saved, **settings, **known})

    def _recover(self, asked: Setup, device: str) -> None:
        records = journal.recover(self._journal)
        start = state_folder.first_record(records)
        self.setup = Setup(*(start[name] for name in Setup._fields))
        for name, wanted, fixed in zip(Setup._fields, asked, self.setup, strict=True):
            if wanted not in (None, fixed):
                option = "--" + name.replace("_", "-")
                made = f"{option} {fixed}" if fixed else f"no {option}"
                raise FormatError(f"it was made with {made}, which cannot be changed")
        self.stream = Stream._saved_in(self._saved.parent, start, device)
        if start["columns"]:
            self.selection = Selection(start["columns"], *start.get("places", ()))
        self.bookmarks = {fields[0]: Bookmark.of(fields) for fields in start["bookmarks"]}
        next_id, began = start["n_saved"], time.perf_counter()
        for record, arrays in state_folder.replay(self.stream, next_id, records):
            self._note(record, arrays)
            next_id += len(arrays.get("rows", ()))
        self._replay_seconds = time.perf_counter() - began
        if self.stream.n_seen != next_id:
            raise state_folder.mismatch()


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
