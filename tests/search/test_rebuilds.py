"""A rebuilt sketch index keeps the sketches that still hold, and no others."""

import numpy as np
import pytest

import gpu_sfinch as gs
from gpu_sfinch.core.validation import as_points
from gpu_sfinch.search.sketch import encode
from gpu_sfinch.search.sketch.basis import SharedAxes
from gpu_sfinch.search.sketch.index import Salvage, SketchIndex
from gpu_sfinch.search.sketch.trial import Trial


def _sheet(n, seed):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(n, 4)) @ rng.normal(size=(4, 48)) + rng.normal(0, 0.05, (n, 48))


@pytest.fixture
def kept_shares(monkeypatch):
    """For each rebuild, the share of sketches kept. Each index is compared with encoding anew."""
    shares, spend, build = [], Salvage.spend, SketchIndex.__init__

    def counted(self, basis, slots, out):
        left = spend(self, basis, slots, out)
        shares.append((len(slots), 1 - len(left) / len(slots)))
        return left

    def compared(self, space, slots, *rest):
        build(self, space, slots, *rest)
        sketch = self._sketch
        fresh = np.zeros_like(sketch.fine)
        encode.encode(sketch, sketch.workspace, space.points, slots, fresh, True)
        np.testing.assert_array_equal(sketch.fine, fresh)

    monkeypatch.setattr(Salvage, "spend", counted)
    monkeypatch.setattr(SketchIndex, "__init__", compared)
    return shares


def _feed(X, block, **options):
    stream = gs.Stream(device="cpu", **options)
    for start in range(0, len(X), block):
        stream.insert(X[start : start + block])
    np.testing.assert_array_equal(stream.hierarchy().labels, gs.cluster(X[stream.ids]).labels)


@pytest.mark.parametrize("search", ["projected", "exhaustive"])
@pytest.mark.parametrize(("block", "window"), [(1, None), (1, 2500), (200, 2500)])
def test_steady_data_keeps_its_sketches(kept_shares, search, block, window):
    _feed(_sheet(7000, 0), block, search=search, window=window)
    assert max(share for n, share in kept_shares if n > 2000) > 0.9


def test_data_that_moves_away_is_sketched_anew(kept_shares):
    _feed(np.vstack([_sheet(3000, 0), _sheet(3000, 1) + 100]), 1, search="projected")
    assert min(share for n, share in kept_shares if n > 3000) == 0


def test_wide_rows_in_many_tight_clusters_are_projected():
    """Axes keep little of the noise that parts a cluster's rows, yet they part the clusters."""
    rng = np.random.default_rng(0)
    centers = rng.standard_normal((600, 1024), np.float32)
    X = centers[rng.integers(600, size=30_000)] + 0.3 * rng.standard_normal((30_000, 1024), "f4")
    trial = Trial(as_points(X, False), np.arange(len(X)), SharedAxes(once=True))
    assert trial.cheapest(np.full(len(trial.probes), 160.0)).axes is not None
