"""An engine as the named arrays of a saved stream, and back."""

from typing import Any

import numpy as np

from gpu_sfinch.metric import Points
from gpu_sfinch.search.cpu import Settings
from gpu_sfinch.search.device import Device
from gpu_sfinch.store.container import Selection
from gpu_sfinch.update.engine import Engine, Skeleton
from gpu_sfinch.update.lineage import EVENT, KINDS
from gpu_sfinch.validation import as_points, check_integer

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
    engine = Engine(
        as_points(rows, cosine) if len(rows) else Points(rows, cosine), settings, device
    )
    links = [arrays[f"links_{depth}"] for depth in range(numbers["levels"] + 1)]
    cluster_ids = [arrays[f"cluster_ids_{depth}"] for depth in range(numbers["levels"])]
    engine.restore(Skeleton(row_ids, links, cluster_ids), np.arange(len(rows)))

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
