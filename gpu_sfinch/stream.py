"""A hierarchy that is kept exact while rows come and go."""

import io
import os
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, NamedTuple, Self
from weakref import WeakSet

import numpy as np
from numpy.typing import ArrayLike

from gpu_sfinch.core.containers import as_array, column_names, column_order
from gpu_sfinch.core.metric import Points, as_distances
from gpu_sfinch.core.neighbors import Neighbors
from gpu_sfinch.core.validation import (
    MAX_ROWS,
    Intake,
    as_ids,
    as_points,
    as_table,
    check_choice,
    check_integer,
    check_level,
    is_cosine,
)
from gpu_sfinch.grouping.result import SCORED, Groups, mean_distances
from gpu_sfinch.hierarchy import Hierarchy
from gpu_sfinch.linkage.centroid import CentroidLinkage
from gpu_sfinch.live import saved
from gpu_sfinch.live.history import History
from gpu_sfinch.live.ledger import Ledger
from gpu_sfinch.runtime.memory import check_memory
from gpu_sfinch.runtime.threads import hold_during_fork
from gpu_sfinch.search.device import resolve_device
from gpu_sfinch.search.settings import METHODS, Settings
from gpu_sfinch.search.space import NONE, PURPOSES
from gpu_sfinch.store import container, journal, state_folder
from gpu_sfinch.store.atomic import replacing
from gpu_sfinch.store.saved_stream import rebuild_engine, unpack_engine
from gpu_sfinch.update import lookup
from gpu_sfinch.update.engine import Engine
from gpu_sfinch.update.lineage import KINDS

if TYPE_CHECKING:
    from gpu_sfinch.live.graph import LiveGraph

_STREAMS: WeakSet[Stream] = WeakSet()
_STREAMS_LOCK = threading.RLock()
hold_during_fork(lambda: [stream._lock for stream in _STREAMS])
hold_during_fork(lambda: [_STREAMS_LOCK])


class Change(NamedTuple):
    """The beginning or the end of one cluster id."""

    kind: str  # "born", "split" (from `other`), "merged" (into `other`) or "ended"
    level: int
    cluster: int
    other: int | None
    step: int  # how many inserts and removals came before the one that caused it


class Stream:
    """An exact FINCH hierarchy of the rows inserted so far, less those removed.

    After every call it equals `cluster` on the live rows. A call that fails, by Ctrl-C or lack of
    memory too, changes nothing. It is safe to call from several threads.

    Parameters
    ----------
    metric : {"euclidean", "cosine"}
    device : {"auto", "cpu", "cuda", "cuda:N"}
    search : {"auto", "spheres", "projected", "exhaustive"}
        How neighbours are found. Like the device, it changes the speed and never a label.
    window : int, optional
        Keep only the newest ``window`` rows.
    max_age : number or timedelta, optional
        Keep only the rows whose time is within this of the latest. Dates count in seconds.

    Examples
    --------
    >>> import gpu_sfinch as gs
    >>> s = gs.Stream()
    >>> s.insert([[0, 0], [0, 1], [5, 5]])
    array([0, 1, 2])
    >>> s.insert([5, 6])
    array([3])
    >>> s.n_clusters
    [2]
    >>> s.cluster_ids(0)
    array([0, 0, 1, 1])
    """

    def __init__(
        self,
        metric: str = "euclidean",
        device: str = "auto",
        search: str = "auto",
        window: int | None = None,
        max_age: Any = None,
    ) -> None:
        self._cosine, self._device = is_cosine(metric), resolve_device(device)
        self._metric, self._device_name = metric, device
        self._search = check_choice("search", search, METHODS)
        self._window = None if window is None else check_integer("window", window, 1, MAX_ROWS)
        self._lock: threading.RLock = threading.RLock()
        self._columns: list[str] | None = None  # the names that the first rows had
        self._scale: np.ndarray | None = None  # the command's: each column's centre and spread
        self._ledger, self._history = Ledger(max_age), History()
        self._start(width=1)
        with _STREAMS_LOCK:
            _STREAMS.add(self)

    def _start(self, width: int) -> None:
        empty = Points(np.empty((0, width), np.uint8), self._cosine)
        self._use(Engine(empty, Settings(self._search), self._device))

    def _use(self, engine: Engine) -> None:
        engine.rows.window = self._window or engine.rows.window
        self._intake, self._engine = Intake(self._cosine, engine.width), engine

    @contextmanager
    def _whole(self) -> Iterator[Engine]:
        """The engine, to this thread alone, with any interrupted update undone."""
        with self._lock:
            self._recover()
            yield self._engine

    def _recover(self) -> None:
        """Undo any interrupted update, and bring the ledger into step. The lock is held."""
        self._engine.recover()
        if self._ledger.pending:
            self._ledger.catch_up(self._engine.rows.next_id)

    def __repr__(self) -> str:
        return f"Stream(metric={self._metric!r}, rows={len(self)}, n_clusters={self.n_clusters})"

    def __len__(self) -> int:
        """The number of live rows."""
        with self._whole() as engine:
            return engine.levels[0].n_live

    def __bool__(self) -> bool:
        return True

    @property
    def metric(self) -> str:
        return self._metric

    @property
    def window(self) -> int | None:
        return self._window

    @property
    def max_age(self) -> float | None:
        return self._ledger.max_age

    @property
    def keys(self) -> np.ndarray:
        """The live rows' keys, in the order of `ids`; None for a row that was given none."""
        with self._whole() as engine:
            return self._ledger.keys_of(engine.rows.live()[0])

    @property
    def n_seen(self) -> int:
        """How many rows were ever inserted, which is the next row's id."""
        with self._whole() as engine:
            return engine.rows.next_id

    @property
    def ids(self) -> np.ndarray:
        """The live rows' ids, ascending."""
        with self._whole() as engine:
            return engine.rows.live()[0]

    @property
    def n_clusters(self) -> list[int]:
        """The number of clusters on each level, finest first."""
        with self._whole() as engine:
            return engine.cluster_counts()

    @property
    def stats(self) -> dict[int, dict[str, int]]:
        """Distances computed by this object's updates: ``stats[level][purpose]``.

        The purposes are the ``"neighbor"`` search, the ``"reverse"`` search, the ``"recheck"`` of
        a link whose end moved, and upkeep of the ``"index"``. ``"bounds"`` counts the cheap lower
        bounds that stood in for distances.
        """
        with self._whole() as engine:
            counts = [level.space.counts.tolist() for level in engine.levels[:-1]]
        return {level: dict(zip(PURPOSES, row, strict=True)) for level, row in enumerate(counts)}

    def insert(self, X: ArrayLike, keys: Any = None, times: Any = None) -> np.ndarray:
        """Add a row, or a block of rows, and update every level. Returns their ids.

        ``keys`` are your own strings or integers: a row replaces an earlier one with its key.
        ``times`` are numbers or dates, one for each row or one for all. A row that is already past
        ``max_age``, or that a later one of the block replaces, is left out and gets the id -1.

        If the first rows had named columns, later named ones are matched to them, in any order.
        """
        with self._lock:  # not `_whole`, which would add a tenth to a small insert
            self._recover()
            first = self._engine.rows.next_id
            if first:
                is_ready = type(X) is np.ndarray and self._scale is None
                points, count = self._intake(X if is_ready else self._adapted(X))
            else:
                points = as_points(self._scaled(X), self._cosine, row_ok=True)
                count = len(points.values)
                self._start(points.width)
                names = column_names(X)
                self._columns = names if names and len(names) == points.width else None
            if keys is not None or times is not None or self._ledger.max_age:
                return self._insert_entries(points, count, keys, times)
            ids = np.arange(first, first + count)
            self._engine.insert(points, count)
            return ids

    def _caught_up_ledger(self) -> Ledger:
        with self._whole():
            return self._ledger

    def ids_of(self, keys: Any) -> np.ndarray:
        """The id of the live row with each key, or -1."""
        with self._whole() as engine:
            return self._ledger.live_ids(engine.rows, keys, missing_ok=True)

    def keys_of(self, ids: ArrayLike) -> np.ndarray:
        """Live rows' keys, in the shape of ``ids``."""
        with self._whole() as engine:
            flat = as_ids(np.ravel(ids))
            engine.rows.slots_of(flat)  # refuses a row that is not live
            return self._ledger.keys_of(flat).reshape(np.shape(ids))

    def _insert_entries(self, points: Points, count: int, keys: Any, times: Any) -> np.ndarray:
        rows, ids = self._engine.rows, np.full(count, NONE)
        taken, leaving = self._ledger.plan(rows, count, keys, times)
        ids[taken] = rows.next_id + np.arange(len(taken))
        if len(taken):
            self._engine.insert(points.take(taken), len(taken), leaving)
        return ids

    def _adapted(self, X: Any) -> Any:
        """Rows as the first ones were: named columns in their order, and on their scale."""
        names = column_names(X) if self._columns else None
        if not (names is None or names == self._columns or len(names) == 1 < self._engine.width):
            X = as_array(X)[..., column_order(names, self._columns or [])]
        return self._scaled(X)

    def _scaled(self, X: Any) -> Any:
        if self._scale is None:
            return X
        center, spread = self._scale
        return (as_table(X, len(center), row_ok=True) - center) / spread

    def _queries(self, X: ArrayLike) -> Points:
        return as_points(self._adapted(X), self._cosine, self._engine.width, row_ok=True)

    def _newest(self, count: int) -> np.ndarray:
        """A copy of the live rows among the latest arrivals, as they are stored."""
        with self._whole() as engine:
            return engine.levels[0].space.points.values[engine.rows.live(count)[1]]

    def remove(
        self, ids: ArrayLike | None = None, *, keys: Any = None, missing_ok: bool = False
    ) -> None:
        """Remove rows by id or by key.

        One that is unknown or repeated is an error, and nothing is removed, unless ``missing_ok``.
        """
        if (ids is None) == (keys is None):
            raise TypeError("remove takes either ids or keys")
        with self._lock:
            self._recover()
            rows, ledger = self._engine.rows, self._ledger
            ids = as_ids(ids) if keys is None else ledger.live_ids(rows, keys, missing_ok)
            if missing_ok:
                ids = np.unique(ids[rows.are_live(ids)])
            elif len(ids) > 1:
                ordered = np.sort(ids)
                for repeated in ordered[1:][ordered[1:] == ordered[:-1]][:1]:
                    raise ValueError(f"id {repeated} is repeated")
            if len(ids):
                self._engine.remove(rows.slots_of(ids))

    def hierarchy(self, linkage: str = "centroid") -> Hierarchy:
        """A snapshot, which later calls do not change.

        With ``linkage="conductance"`` it is `geodesic.cluster` of the live rows.
        """
        check_choice("linkage", linkage, ("centroid", "conductance"))
        with self._whole() as engine:
            ids, slots = engine.rows.live()
            if linkage == "conductance" and len(ids):
                return self._graph.levels(engine.rows)
            centroids = CentroidLinkage(
                self._cosine, engine.levels[0].space.points.values, slots, default_rule="ward"
            )
            engine.rows.share_with(centroids)
            return Hierarchy(ids, engine.partitions(slots), centroids, self._metric)

    @cached_property
    def _graph(self) -> LiveGraph:
        from gpu_sfinch.live.graph import LiveGraph  # it takes half as long again to import

        return LiveGraph(self._device)

    def groups(self, steady: bool = True) -> Groups:
        """The live rows' groups, in the order of `ids`.

        Steady groups have lasting ids, change a row's group only on clear evidence, and bring
        `Groups.news`. Otherwise they are those of `gpu_sfinch.groups`.
        """
        with self._whole() as engine:
            if not steady:
                return self._graph.fresh_groups(engine.rows)
            history, found = self._graph.steady_groups(engine.rows, self._history)
            found = replace(found, news=history.unread)
            self._history = replace(history, unread=[])
            return found

    def nearest(self, X: ArrayLike, k: int = 1) -> Neighbors:
        """Each row's ``k`` nearest live rows, by id. Ties go to the lowest. Nothing is changed."""
        k = check_integer("k", k, 1, MAX_ROWS)
        with self._whole() as engine:
            level = engine.levels[0]
            if k > level.n_live:
                raise ValueError(f"k is {k:,}, but the stream has {level.n_live:,} live rows")
            points = self._queries(X)
            n_bytes = 28 * k * len(points.values)
            check_memory(f"{k:,} neighbours of each row", n_bytes, "pass a smaller k")
            ids, squared = lookup.with_twins(level, *engine.nearest_rows(points, k))
            distances = as_distances(squared, self._cosine)
            return Neighbors(ids, distances, n_columns=engine.rows.next_id)

    def classify(self, X: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """The steady group and the outlier score of rows that are not inserted.

        The nearest live rows vote, with the groups that `groups` last gave them. If those of some
        row have none yet, the groups are brought up to date first, and their news is kept.
        """
        with self._whole() as engine:
            groups, scores = self._vote(X)
            if (groups == NONE).any():
                self._history = self._graph.steady_groups(engine.rows, self._history)[0]
                groups, scores = self._vote(X)
            return groups, scores

    def _vote(self, X: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """`classify`, by the groups as they were last given; `NONE` where those cannot tell."""
        if not len(self):
            raise ValueError("the stream has no live rows, and so no groups")
        near, history = self.nearest(X, min(SCORED, len(self))), self._history
        return history.elected(near.indices), mean_distances(near.distances) / history.spacing

    def cluster_ids(self, level: int = 0) -> np.ndarray:
        """The lasting id of each live row's cluster, in order of arrival."""
        with self._whole() as engine:
            level = check_level(level, len(engine.cluster_counts()))
            return lookup.cluster_ids(engine.levels[0], engine.rows.live()[1], level, 1)[:, 0]

    def clusters_of(self, ids: ArrayLike) -> np.ndarray:
        """A row's cluster id on every level; for several ids, a (rows, levels) table."""
        with self._whole() as engine:
            slots = engine.rows.slots_of(as_ids(ids))
            table = lookup.cluster_ids(engine.levels[0], slots, 0, len(engine.cluster_counts()))
        return table if np.ndim(ids) else table[0]

    def rows_of(self, cluster_id: int) -> np.ndarray:
        """The ids of one cluster's rows, ascending. No two levels share a cluster id."""
        with self._whole() as engine:
            ids = lookup.row_ids(
                engine.levels, check_integer("cluster_id", cluster_id, 0, 2**63 - 1)
            )
        if ids is None:
            raise ValueError(f"no cluster has id {cluster_id} now")
        return ids

    def predict(self, X: ArrayLike, level: int = 0) -> np.ndarray:
        """The cluster id of each row's nearest live row. Nothing is changed."""
        with self._whole() as engine:
            level = check_level(level, len(engine.cluster_counts()))
            slots = engine.nearest_rows(self._queries(X), 1)[0][:, 0]
            return lookup.cluster_ids(engine.levels[0], slots, level, 1)[:, 0]

    def changes(self) -> list[Change]:
        """The clusters that were born, split off, merged away or ended since the last call.

        If it goes uncalled for long, clusters that both began and ended meanwhile are left out.
        """
        with self._whole() as engine:
            events = engine.lineage.events[: engine.lineage.n_events]
            events = events[np.lexsort((events["cluster"], events["level"], events["step"]))]
            changes = [
                Change(KINDS[kind], level, cluster, None if other == NONE else other, step)
                for step, cluster, other, level, kind in events.tolist()
            ]
            engine.lineage.set_events(events[:0])
            return changes

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the stream to a file, which replaces any earlier one all at once or not at all."""
        with replacing(path) as draft, draft.open("wb") as file:
            self._write(file)

    @classmethod
    def load(cls, path: str | os.PathLike[str], device: str = "auto") -> Self:
        """Open a saved stream, on any device. It carries on exactly as the original would.

        The state folder of ``sfinch stream``, or the ``stream.sfinch`` in it, gives every row that
        was answered, however the command ended, and while it runs.
        """
        folder = state_folder.folder_of(Path(path))
        if folder is None:
            with open(path, "rb") as file:
                return cls._read(file, device, name=os.fspath(path))
        # The journal is opened first: it is replaced only after the stream that it leads to.
        with (folder / state_folder.JOURNAL).open("rb") as file:
            try:
                start = state_folder.first_record(records := journal.records(file))
                stream = cls._saved_in(folder, start, device)
                deque(state_folder.replay(stream, start["n_saved"], records), maxlen=0)
            except container.FormatError as error:
                raise container.FormatError(f"cannot load the state in {folder}: {error}") from None
        stream._columns = start["columns"] if any(start["columns"]) else None
        return stream

    @classmethod
    def _saved_in(cls, folder: Path, start: dict[str, Any], device: str) -> Self:
        """What a state folder has without its journal, whose first record is ``start``."""
        try:
            with (folder / state_folder.SAVED).open("rb") as file:
                stream = cls._read(file, device, name=state_folder.SAVED)
        except FileNotFoundError:
            stream = cls(start["metric"], device, window=start["window"], max_age=start["max_age"])
        stream._scale = start["scaling"] and np.array(start["scaling"])
        return stream

    def __reduce__(self) -> tuple[Any, ...]:
        file = io.BytesIO()
        self._write(file)
        return type(self)._unpickle, (file.getvalue(), self._device_name)

    @classmethod
    def _unpickle(cls, written: bytes, device: str) -> Self:
        try:
            resolve_device(device)
        except RuntimeError:  # pickled on a GPU that this machine lacks
            device = "auto"
        return cls._read(io.BytesIO(written), device, name="the pickled stream")

    def _write(self, file: IO[bytes]) -> None:
        with self._whole() as engine:
            counters, arrays = unpack_engine(engine)
            options = {
                "metric": self._metric,
                "search": self._search,
                "window": self._window,
                "max_age": self.max_age,
            }
            settings, more = saved.unpack(self._ledger, self._history, engine.rows)
            settings |= {"options": options, "counters": counters, "columns": self._columns}
            settings["scaling"] = None if self._scale is None else self._scale.tolist()
            container.write(file, settings, arrays | more)

    @classmethod
    def _read(cls, file: IO[bytes], device: str, name: str) -> Self:
        chosen = resolve_device(device)
        try:
            settings, arrays = container.read(file)
            stream = cls(**settings["options"], device=device)
            search = Settings(stream._search)
            stream._use(
                rebuild_engine(settings["counters"], arrays, stream._cosine, search, chosen)
            )
            stream._history = saved.restore(settings, arrays, stream._ledger, stream.n_seen)
            if stream.n_seen and (scale := settings.get("scaling")):
                stream._scale = np.array(scale, float).reshape(2, stream._engine.width)
            if columns := settings.get("columns"):
                stream._columns = [str(name) for name in columns]
                if len(columns) != stream._engine.width:
                    raise ValueError("its column names do not match its rows")
            if len(stream) > (stream._window or MAX_ROWS):
                raise ValueError("it has more rows than its window")
        except container.FormatError as error:
            raise container.FormatError(f"cannot load {name}: {error}") from None
        except (ValueError, TypeError, LookupError) as error:
            raise container.FormatError(f"cannot load {name}: it is damaged: {error}") from error
        return stream
