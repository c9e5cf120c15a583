"""Build a sketch index over a space, and answer queries with it."""

import threading
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from gpu_sfinch.runtime.jit import Hook
from gpu_sfinch.runtime.memory import zeros
from gpu_sfinch.runtime.progress import report
from gpu_sfinch.runtime.threads import run_chunks, thread_count
from gpu_sfinch.search import tuning
from gpu_sfinch.search.kd_order import kd_order
from gpu_sfinch.search.sketch import encode, scan
from gpu_sfinch.search.sketch.basis import PANEL, RADIUS, Basis, SharedAxes
from gpu_sfinch.search.sketch.layout import EVERYTHING, TILE, Sketch, Workspace, fine_table
from gpu_sfinch.search.sketch.trial import Trial
from gpu_sfinch.search.space import MOVED, NONE, Space, is_open

_ENCODED_VALUES = 1 << 16  # a thread's chunk


@Hook
def _hook(sketch: Sketch) -> bool:
    space, work = sketch.space, sketch.workspace
    cycles = sketch.size * sketch.stages[int(work.depth)].cost // 128 + 32 * (
        space.points.width + 100
    )
    if space.n_queries > min(TILE, tuning.INLINE_QUERIES + tuning.INLINE_CYCLES // cycles):
        return False
    if not encode.assign(sketch):
        space.is_index_worn = True
        return False
    pending = sketch.pending[: sketch.n_pending]
    encode.encode(sketch, work, space.points, pending, sketch.fine, True)
    encode.install(sketch, work, pending)
    sketch.n_pending = 0
    scan.search(sketch, work, space, space.queries[: space.n_queries], scan.ALL_TILES)
    return True


@dataclass
class Salvage:
    """The fine sketches of an index that is given up, so that the next need not encode them."""

    basis: Basis
    positions: np.ndarray  # by slot; NONE for a node that has no current sketch
    fine: np.ndarray | None

    def spend(self, basis: Basis, slots: np.ndarray, out: np.ndarray) -> np.ndarray:
        """Copy the sketches that hold in ``basis``, free them all, and return the slots left."""
        fine, self.fine = self.fine, None
        if fine is None or not basis.has_fine_sketches_of(self.basis):
            return slots
        positions = self.positions[slots]
        np.take(fine, positions, axis=0, out=out, mode="clip")
        return slots[positions == NONE]


class SketchIndex:
    """The sketches of ``slots`` in ``basis``. Without ``skips_tiles`` every node is looked at.

    Unless they stay ``in_order``, a tile's nodes are alike in place and in neighbour distance.
    """

    def __init__(
        self,
        space: Space,
        slots: np.ndarray,
        basis: Basis,
        skips_tiles: bool,
        salvage: Salvage | None = None,
        in_order: bool = False,
    ) -> None:
        n, width = len(slots), space.points.width
        self._space, self.basis = space, basis
        self._sketch = sketch = Sketch(space, basis, n + n // 2 + TILE, skips_tiles)
        self._workspaces = {threading.get_ident(): sketch.workspace}
        fine = sketch.fine[:n] if in_order else fine_table(basis, n)
        space.nodes["place"][slots] = np.arange(1, n + 1)
        self._encode(salvage.spend(basis, slots, fine) if salvage else slots, fine)
        if not in_order:
            order = self._kd_order(fine, space.nodes["distance"][slots])
            np.take(fine, order, axis=0, out=sketch.fine[:n], mode="clip")
            slots = slots[order]
            space.nodes["place"][slots] = np.arange(1, n + 1)
        del fine
        sketch.size = n
        run_chunks(
            lambda start, stop: encode.install(sketch, self._workspace(), slots[start:stop]),
            n,
            16 * TILE,
        )
        encoding = width * (1 + (basis.fine / 48 if basis.axes is not None else 0))
        sketch.lifetime = tuning.REBUILDS_OF_WEAR * int(
            n * (encoding + 1000) + 1e6 + min(n, 2048) * width * 150
        )
        self._is_as_built = True

    def _kd_order(self, fine: np.ndarray, distances: np.ndarray) -> np.ndarray:
        box_width = self._sketch.boxes.shape[1] // 2
        leading = zeros((len(fine), box_width + 1))
        leading[:, :-1] = fine[:, :box_width]
        if 2 * np.count_nonzero(is_known := distances < np.inf) > len(fine):
            reaches = np.sqrt(np.where(is_known, distances, np.median(distances)))
            leading[:, -1] = np.minimum(reaches * self.basis.scale, RADIUS) * tuning.REACH_WEIGHT
        else:  # the farther out a node is, the farther its neighbour, above all in a heavy tail
            offsets = np.einsum("ij,ij->i", leading, leading)
            leading[:, -1] = np.sqrt(offsets) * tuning.REACH_WEIGHT
        return kd_order(leading, PANEL)

    def salvage(self) -> Salvage:
        sketch, space = self._sketch, self._space
        positions = space.nodes["place"][: space.size] - 1
        positions[sketch.pending[: sketch.n_pending]] = NONE
        if space.cpu_feed.enabled:
            positions[np.flatnonzero(space.cpu_feed.marks[: space.size] & MOVED)] = NONE
        return Salvage(self.basis, positions, sketch.fine)

    def hook(self) -> tuple[int, int]:
        return _hook.address, self._sketch.address

    def sync(self) -> bool:
        sketch, self._is_as_built = self._sketch, False
        if not encode.assign(sketch):
            return False
        pending = sketch.pending[: sketch.n_pending]
        self._encode(pending, sketch.fine)
        encode.install(sketch, sketch.workspace, pending)
        sketch.n_pending = 0
        return sketch.wear[0] <= sketch.lifetime

    def search(self, askers: Space) -> None:
        sketch = self._sketch
        is_most = askers is self._space and 2 * askers.n_queries > sketch.size
        # A batch's resting nodes have met already, and may be a crowd that is costly to meet.
        if (
            self._is_as_built
            and is_most
            and (askers.n_queries == sketch.size or askers.cpu_feed.enabled)
        ):
            self._search_all_pairs()
        else:
            self._search(askers, askers.queries[: askers.n_queries], scan.ALL_TILES)

    def _search_all_pairs(self) -> None:
        sketch, space = self._sketch, self._space
        slots = sketch.slots[: sketch.size]
        self.visit(np.r_[0 : sketch.size : TILE, sketch.size], ceiling=sketch.usual_limit)
        encode.refresh_tile_reaches(sketch)
        self._search(space, slots, scan.EARLIER_TILES)
        self._reset_reaches()
        encode.refresh_tile_reaches(sketch)
        unanswered = slots[sketch.reaches[: sketch.size] > sketch.usual_limit]
        if len(unanswered):
            self._search(space, unanswered, scan.BEYOND_USUAL)
        sketch.wear[0] = 0

    def visit(
        self,
        edges: np.ndarray,
        offsets: Any = None,
        visitors: Any = None,
        ceiling: int = EVERYTHING,
    ) -> None:
        """See `scan.visit`. The first visit has no visitors named: each run meets itself."""
        if are_at_home := visitors is None:
            self._reset_reaches()
            offsets, visitors = edges, np.arange(self._sketch.size, dtype=np.int32)

        def visit_chunk(start: int, stop: int) -> None:
            runs = edges, offsets, visitors, are_at_home
            scan.visit(self._sketch, self._workspace(), *runs, ceiling, start, stop)

        run_chunks(visit_chunk, len(edges) - 1, 4)

    def answer(self, queries: np.ndarray) -> None:
        """Answer a few of the space's queries ahead of the rest."""
        self._search(self._space, queries, scan.ALL_TILES)

    def expect(self, distances: np.ndarray) -> None:
        """Set the usual limit from a sample of nodes' squared distances to their neighbours."""
        if len(known := distances[distances > 0]):
            usual = np.quantile(known, tuning.USUAL_QUANTILE, method="higher") * 1.05
            self._sketch.usual_limit = encode.limit_for(self._sketch, usual)

    def _reset_reaches(self) -> None:
        run_chunks(partial(encode.reset_reaches, self._sketch), self._sketch.size, 1 << 15)

    def _workspace(self) -> Workspace:
        thread = threading.get_ident()
        if thread not in self._workspaces:
            self._workspaces[thread] = Workspace(self.basis, len(self._sketch.stages))
        return self._workspaces[thread]

    def _encode(self, slots: np.ndarray, out: np.ndarray) -> None:
        """Write fine sketches at the nodes' positions."""

        def encode_chunk(start: int, stop: int) -> None:
            encode.encode(
                self._sketch, self._workspace(), self._space.points, slots[start:stop], out, True
            )

        run_chunks(encode_chunk, len(slots), 32 + _ENCODED_VALUES // self._space.points.width)

    def _search(self, askers: Space, queries: np.ndarray, meeting: int) -> None:
        share = max(tuning.INLINE_QUERIES, -(-len(queries) // (2 * thread_count())))
        chunk = TILE if meeting == scan.EARLIER_TILES else min(TILE, share)

        def search_chunk(start: int, stop: int) -> None:
            done = start * start // len(queries) if meeting == scan.EARLIER_TILES else start
            report("neighbours", done, len(queries))
            scan.search(self._sketch, self._workspace(), askers, queries[start:stop], meeting)

        run_chunks(search_chunk, len(queries), chunk)


def build_sketch_index(
    space: Space,
    slots: np.ndarray,
    shared: SharedAxes | None,
    salvage: Salvage | None,
    in_order: bool = False,
) -> tuple[SketchIndex, bool]:
    """The index that a trial finds cheapest, and whether it is too coarse for these nodes.

    Without ``shared`` it is the exhaustive search.
    """
    nodes, prunes, earlier = space.nodes, shared is not None, salvage.basis if salvage else None
    trial = Trial(
        space.points, slots, shared, earlier, space.k, in_order, space.expected_distance**0.5
    )
    probes = trial.probes
    is_seeded = (is_open(nodes["role"][probes]) & (nodes["neighbor"][probes] != NONE)).all()

    def probed_distances() -> np.ndarray:
        expected = space.expected_distance
        return np.full(len(probes), expected) if expected else nodes["distance"][probes]

    basis = trial.cheapest(probed_distances(), earlier)
    index = SketchIndex(space, slots, basis, prunes, salvage, in_order)
    if len(slots) < tuning.FEWEST_TO_PROBE or not prunes or trial.is_far:
        return index, False
    if (unanswered := is_open(nodes["role"][probes])).any():
        index.answer(probes[unanswered])
    distances = probed_distances()
    if (better := trial.cheapest(distances, basis)) is not basis:
        salvage = index.salvage()
        del index
        index = SketchIndex(space, slots, better, prunes, salvage, in_order)
    if not is_seeded:
        index.expect(distances)
    return index, trial.is_blurred(distances)
