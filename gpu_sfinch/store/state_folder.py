"""Read the folder of ``sfinch stream``: a saved stream, and a journal of what came since.

Cluster ids depend on how rows were grouped into calls, so the very same blocks are inserted again,
and steady groups are asked for at the same points. docs/files.md describes the format.
"""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from gpu_sfinch.core.validation import Vetted
from gpu_sfinch.store.container import FormatError
from gpu_sfinch.store.journal import Record

VERSION = 3
SAVED, JOURNAL, LOCK = "stream.sfinch", "stream.journal", "stream.lock"
_SINCE_VERSION_3 = ("max_age", "scaling", "scale", "key", "time")


def folder_of(path: Path) -> Path | None:
    """The state folder that a path is, or whose saved stream it is."""
    path = path.resolve()
    folder = path.parent if path.name == SAVED and not path.is_dir() else path
    return folder if (folder / JOURNAL).is_file() else None


def first_record(records: Iterator[Record]) -> dict[str, Any]:
    start, _ = next(records)
    if start["version"] > VERSION:
        raise FormatError(f"it has the newer version {start['version']}: upgrade gpu-sfinch")
    return dict.fromkeys(_SINCE_VERSION_3) | start


def replay(stream: Any, n_saved: int, records: Iterable[Record]) -> Iterator[Record]:
    """Bring a stream up to date, and pass each record on. It may already have some of them."""
    if stream.n_seen < n_saved:
        raise mismatch()
    for record, arrays in records:
        if record["kind"] == "removal":
            stream.remove(record["id"], missing_ok=True)
        elif record["kind"] == "block":
            rows = arrays.get("rows", ())
            if len(rows) and record["first_id"] == stream.n_seen:
                times = Vetted(arrays["times"]) if "times" in arrays else None
                stream.insert(rows, record.get("keys"), times)
            for row in record.get("removed", ()):
                stream.remove(row, missing_ok=True)
            is_at_its_end = (
                stream._history.given_at < stream.n_seen == record["first_id"] + len(rows)
            )
            if record.get("grouped") and is_at_its_end:
                stream.groups()
        yield record, arrays


def mismatch() -> FormatError:
    return FormatError(f"{SAVED} is missing, or does not belong with {JOURNAL}")
