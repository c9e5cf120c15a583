"""A stream under any mix of calls, against the oracle."""

import copy
import pickle
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

import gpu_sfinch as gs
from tests import oracle
from tests.samples import KINDS, METRICS, SEARCHES, sample


class StreamModel(RuleBasedStateMachine):
    def __init__(self, search, device="cpu"):
        super().__init__()
        self.search, self.device = search, device

    @initialize(
        kind=st.sampled_from(KINDS),
        width=st.sampled_from([1, 2, 3, 12]),
        metric=st.sampled_from(METRICS),
        window=st.sampled_from([None, None, 1, 7, 45]),
        seed=st.integers(0, 1000),
    )
    def start(self, kind, width, metric, window, seed):
        self.X, self.rng = sample(kind, 2000, width, seed), np.random.default_rng(seed)
        self.stream = gs.Stream(metric, self.device, self.search, window)
        self.metric, self.window, self.history = metric, window, oracle.History(metric)
        self.live, self.seen, self.snapshot = [], 0, None

    @rule(count=st.sampled_from([1, 1, 2, 9, 50]))
    def insert(self, count):
        ids = list(range(self.seen, self.seen + count))
        assert self.stream.insert(self.X[ids]).tolist() == ids
        self.live, self.seen = (self.live + ids)[-(self.window or len(self.X)) :], self.seen + count
        self.history.update(self.live, self.X[self.live])

    @precondition(lambda self: self.live)
    @rule(count=st.sampled_from([1, 1, 2, 9, 1000]), oldest=st.booleans())
    def remove(self, count, oldest):
        leaving = (self.live if oldest else self.rng.permutation(self.live).tolist())[:count]
        self.stream.remove(leaving)
        self.live = sorted(set(self.live) - set(leaving))
        self.history.update(self.live, self.X[self.live])

    @rule(how=st.sampled_from(["file", "pickle", "deepcopy"]))
    def reopen(self, how):
        if how == "file":
            with tempfile.TemporaryDirectory() as folder:
                self.stream.save(Path(folder, "s"))
                self.stream = gs.Stream.load(Path(folder, "s"), self.device)
        else:
            self.stream = (
                copy.deepcopy(self.stream)
                if how == "deepcopy"
                else pickle.loads(pickle.dumps(self.stream))
            )

    @rule()
    def changes(self):
        assert self.stream.changes() == self.history.changes
        self.history.changes = []

    @precondition(lambda self: self.live)
    @rule()
    def predict(self):
        queries = self.X[self.rng.integers(len(self.X), size=5)]
        points = [
            oracle.points_of(rows, np.ones(len(rows)), self.metric)
            for rows in (queries, self.X[self.live])
        ]
        nearest = oracle.distances(*points).argmin(axis=1)
        assert (
            self.stream.predict(queries, 0).tolist() == self.stream.cluster_ids(0)[nearest].tolist()
        )

    @precondition(lambda self: len(self.live) > 2)
    @rule()
    def an_old_snapshot_still_cuts_the_same(self):
        if self.snapshot:
            hierarchy, k, labels = self.snapshot
            np.testing.assert_array_equal(hierarchy.cut(k), labels)
        k = len(self.live) - 2
        self.snapshot = (
            self.stream.hierarchy(),
            k,
            gs.cluster(self.X[self.live], self.metric, "cpu").cut(k),
        )

    @precondition(lambda self: self.live)
    @rule()
    def the_graph_is_the_batch_fits(self):
        rows, options = self.X[self.live], {"metric": self.metric, "device": "cpu"}
        for here, there in (
            (self.stream.groups(steady=False), gs.groups(rows, **options)),
            (self.stream.hierarchy("conductance"), gs.geodesic.cluster(rows, **options)),
        ):
            np.testing.assert_array_equal(here.labels, there.labels)
        assert self.stream.groups().row_ids.tolist() == self.live

    @invariant()
    def equals_the_oracle(self):
        stream, hierarchy = self.stream, self.stream.hierarchy()
        oracle.assert_is_finch(hierarchy, self.X[self.live], self.metric)
        assert hierarchy.ids.tolist() == stream.ids.tolist() == self.live
        assert (len(stream), stream.n_seen, stream.n_clusters) == (
            len(self.live),
            self.seen,
            hierarchy.n_clusters,
        )
        table = stream.clusters_of(self.live)
        for level in range(len(stream.n_clusters)):
            expected = self.history.levels[level]
            assert (
                stream.cluster_ids(level).tolist()
                == table[:, level].tolist()
                == list(expected.values())
            )
            last = expected[self.live[-1]]
            assert stream.rows_of(last).tolist() == [
                row for row in self.live if expected[row] == last
            ]


@pytest.mark.parametrize("search", SEARCHES)
def test_any_mix_of_calls(search, eager_indexes):
    run_state_machine_as_test(
        lambda: StreamModel(search), settings=settings(max_examples=60, stateful_step_count=30)
    )
