"""An engine as the named arrays of a saved stream, and back."""

from typing import Any

import numpy as np

from gpu_sfinch.core.metric import STORAGE, Points
from gpu_sfinch.core.validation import MAX_COLUMNS, as_points, check_integer
from gpu_sfinch.search.device import Device
from gpu_sfinch.search.settings import Settings
from gpu_sfinch.store.container import Selection
from gpu_sfinch.update.engine import Engine, Skeleton
from gpu_sfinch.update.lineage import EVENT, KINDS

_EVENT_COLUMNS = ("step", "level", "kind", "cluster", "other")
_LARGEST_ID = 2**62


def unpack_engine(engine: Engine) -> tuple[dict[str, int], dict[str, Any]]:
    """The engine's counters and arrays."""
    (skeleton, slots), lineage = engine.skeleton(), engine.lineage
    events = lineage.events[: lineage.n_events]
    counters = {
        "next_row_id": engine.rows.next_id,
        "next_cluster_id": lineage.next_id,
        "steps": lineage.step,
        "thin_above": lineage.thin_above,
        "levels": len(skeleton.cluster_ids),
    }
    arrays = {
        "rows": Selection(engine.levels[0].space.points.values, slots),
        "row_ids": skeleton.row_ids,
        "changes": np.column_stack([events[name] for name in _EVENT_COLUMNS]),
    }
    arrays |= {f"links_{depth}": links for depth, links in enumerate(skeleton.links)}
    arrays |= {f"cluster_ids_{depth}": ids for depth, ids in enumerate(skeleton.cluster_ids)}
    return counters, arrays


def rebuild_engine(
    counters: dict[str, Any],
    arrays: dict[str, np.ndarray],
    cosine: bool,
    settings: Settings,
    device: Device,
) -> Engine:
    """The engine that `unpack_engine` took apart. No neighbour is searched for."""
    numbers = {name: check_integer(name, value, 0, _LARGEST_ID) for name, value in counters.items()}
    rows, row_ids, changes = arrays["rows"], arrays["row_ids"].astype(np.int64), arrays["changes"]
    if len(row_ids) != len(rows) or np.any(
        np.diff(row_ids, prepend=-1, append=numbers["next_row_id"]) <= 0
    ):
        raise ValueError("its row ids do not match its rows")
    if rows.ndim != 2 or not 0 < rows.shape[1] <= MAX_COLUMNS or rows.dtype not in STORAGE.values():
        raise ValueError(f"its rows are {rows.dtype} of shape {rows.shape}")
    if changes.shape[1:] != (len(_EVENT_COLUMNS),) or any(
        array.dtype.kind != "i" for name, array in arrays.items() if name != "rows"
    ):
        raise ValueError("its ids and changes are not tables of whole numbers")
    links = [arrays[f"links_{depth}"] for depth in range(numbers["levels"] + 1)]
    cluster_ids = [arrays[f"cluster_ids_{depth}"] for depth in range(numbers["levels"])]
    _check_ids(cluster_ids, changes, numbers)
    engine = Engine(
        as_points(rows, cosine) if len(rows) else Points(rows, cosine), settings, device
    )
    engine.restore(Skeleton(row_ids, links, cluster_ids), np.arange(len(rows)))
    if [level.n_live for level in engine.levels[1:] if level.n_live] != list(map(len, cluster_ids)):
        raise ValueError("its cluster ids do not match its clusters")

    events, lineage = np.empty(len(changes), EVENT), engine.lineage
    for name, column in zip(_EVENT_COLUMNS, changes.T, strict=True):
        events[name] = column
    if np.any((events["kind"] < 0) | (events["kind"] >= len(KINDS))):
        raise ValueError("it lists a change of an unknown kind")
    lineage.set_events(events)
    lineage.next_id = lineage.first_new_id = numbers["next_cluster_id"]
    lineage.step, lineage.thin_above = numbers["steps"], numbers["thin_above"]
    engine.rows.next_id = numbers["next_row_id"]
    return engine


def _check_ids(
    cluster_ids: list[np.ndarray], changes: np.ndarray, counters: dict[str, int]
) -> None:
    """Otherwise the stream would go on to give one id to two clusters."""
    ids = np.concatenate([np.empty(0, np.int64), *cluster_ids])
    if len(np.unique(ids)) < len(ids) or np.any(ids < 0):
        raise ValueError("a cluster id is repeated or negative")
    steps, _, _, named, others = changes.T
    if np.any(np.r_[ids, named, others] >= counters["next_cluster_id"]) or np.any(
        steps >= counters["steps"]
    ):
        raise ValueError("its counters are below its ids")
