"""Turn the options that every fit shares into checked rows and a source of their neighbours."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from gpu_sfinch.core.metric import Points
from gpu_sfinch.core.validation import check_recall, is_cosine
from gpu_sfinch.runtime.progress import showing_progress
from gpu_sfinch.scale import budget
from gpu_sfinch.search.approximate import with_recall
from gpu_sfinch.search.cuda.gpu import reusing_memory
from gpu_sfinch.search.device import parse_device, resolve_device
from gpu_sfinch.search.external import Proposed
from gpu_sfinch.search.knn import Exact, Source

RECALL_HINT = "exact; recall=0.95 is faster"


@contextmanager
def searching(
    X: Any,
    metric: str,
    device: str,
    memory: Any,
    client: Any,
    neighbors: Any,
    recall: Any = None,
    row_bytes: int = 0,
) -> Iterator[tuple[Points, Source]]:
    """The budget holds until the block ends. ``row_bytes`` is what the caller cannot spill."""
    cosine, wanted = is_cosine(metric), check_recall(recall)
    for name, other in (("client", client), ("recall", recall)):
        if other is not None and neighbors is not None:
            raise ValueError(f"only one of {name} and neighbors can be used at a time")
    with ExitStack() as stack:
        stack.enter_context(budget.within(memory, X, row_bytes))
        stack.enter_context(
            showing_progress(RECALL_HINT if wanted == 1 and neighbors is None else "")
        )
        source: Source
        if client is None:
            source, visit = Exact(resolve_device(device)), None
            if neighbors is None:  # another tool may need the card's memory meanwhile
                stack.enter_context(reusing_memory())
        else:
            from gpu_sfinch.scale.distributed import on_workers

            workers = stack.enter_context(on_workers(client, cosine, parse_device(device)))
            source, visit = workers, workers.visit
        rows = budget.budgeted_points(X, cosine)
        if neighbors is not None:
            source = Proposed(neighbors, source.device, rows)
        yield rows, with_recall(wanted, source, visit)
