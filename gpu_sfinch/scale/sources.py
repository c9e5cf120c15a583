"""Turn the options that every fit shares into checked rows and a source of their neighbours."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from gpu_sfinch.core.metric import Points
from gpu_sfinch.core.validation import is_cosine
from gpu_sfinch.scale import budget
from gpu_sfinch.search.device import parse_device, resolve_device
from gpu_sfinch.search.external import Proposed
from gpu_sfinch.search.knn import Exact, Source


@contextmanager
def searching(
    X: Any, metric: str, device: str, memory: Any, client: Any, neighbors: Any, row_bytes: int = 0
) -> Iterator[tuple[Points, Source]]:
    """The budget holds until the block ends. ``row_bytes`` is what the caller cannot spill."""
    cosine = is_cosine(metric)
    if client is not None and neighbors is not None:
        raise ValueError("only one of client and neighbors can be used at a time")
    with budget.within(memory, X, row_bytes):
        if client is not None:
            from gpu_sfinch.scale.distributed import on_workers

            with on_workers(client, cosine, parse_device(device)) as workers:
                yield budget.budgeted_points(X, cosine), workers
            return
        chosen, rows = resolve_device(device), budget.budgeted_points(X, cosine)
        yield rows, Exact(chosen) if neighbors is None else Proposed(neighbors, chosen, rows)
