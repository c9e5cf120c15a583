"""Steady groups: lasting ids, news, and rows that are not inserted."""

import copy
import pickle
from itertools import pairwise

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.metrics import adjusted_rand_score

import gpu_sfinch as gs
from tests.update.test_recovery import failing_at, state_of

CENTERS = 4 * np.random.default_rng(0).normal(size=(9, 16))


def topics(which, n, seed=0):
    rng = np.random.default_rng(seed)
    drawn = rng.choice(list(which), n)
    return CENTERS[drawn] + rng.normal(size=(n, 16)), drawn


@pytest.fixture
def stream():
    stream = gs.Stream(device="cpu", window=900)
    stream.insert(topics(range(6), 600)[0])
    return stream


def kinds(found):
    return [item.kind for item in found.news]


def test_ids_last_and_a_new_topic_is_news_once(stream):
    first = stream.groups()
    assert kinds(first) == ["new"] * 6
    np.testing.assert_array_equal(first.labels, gs.groups(topics(range(6), 600)[0]).labels)
    stream.insert(topics(range(6), 60, seed=1)[0])
    assert stream.groups().news == []
    ids = stream.insert(topics([7], 18, seed=2)[0])
    later = stream.groups()
    assert later.news == [gs.News("new", 6, None, 18)]
    np.testing.assert_array_equal(later.labels[:600], first.labels)
    assert set(later.exemplars(3)[6]) < set(ids)
    stream.insert(topics([7], 40, seed=3)[0])
    assert stream.groups().news == [] and stream.groups().sizes[6] == 58


def test_a_topic_that_fades_ends_and_leaves_a_gap_in_the_ids(stream):
    first = stream.groups()
    stream.remove(first.row_ids[first.labels == 2])
    later = stream.groups()
    assert later.news == [gs.News("ended", 2, None, first.sizes[2])]
    assert later.group_ids.tolist() == [0, 1, 3, 4, 5]
    np.testing.assert_array_equal(later.sizes, np.delete(first.sizes, 2))
    assert '"id":5' in gs.report(later, topics(range(6), 600)[0][later.row_ids]).html
    stream.remove(stream.ids)
    assert kinds(stream.groups()) == ["ended"] * 5 and len(stream.groups().labels) == 0


def test_groups_that_drift_together_merge_and_later_split():
    rng, stream, news = np.random.default_rng(0), gs.Stream(device="cpu", window=600), []
    for gap in [*np.linspace(6, 0, 16), *[0] * 10, *np.linspace(0, 6, 16), *[6] * 6]:
        stream.insert(rng.random((100, 2)) * 4 + [gap, 0] * (np.arange(100) % 2)[:, None])
        news += stream.groups().news
    assert [item.kind for item in news[:3]] == ["new", "new", "merged"]
    assert news[2][1:3] == (1, 0) and news[-1][::2] == ("split", 0)
    assert stream.groups().labels.tolist() == stream.groups().labels[:2].tolist() * 300
    assert stream.groups().group_ids.tolist() == [0, news[-1].group]


def test_removals_alone_move_no_row(stream):
    stream.groups()
    stream.insert(topics(range(7), 11, seed=1)[0])  # one short of a review
    before = stream.groups()
    stream.remove(np.random.default_rng(0).choice(before.row_ids, 400, replace=False))
    after = stream.groups()
    assert np.array_equal(after.labels, before.labels[np.isin(before.row_ids, after.row_ids)])
    assert stream._history.reviewed_at == 600


def test_a_burst_of_one_repeated_message_is_news(stream):
    stream.groups()
    news = []
    for _ in range(4):
        stream.insert(np.r_[topics(range(6), 10, seed=stream.n_seen)[0], CENTERS[[8] * 6]])
        news += stream.groups().news
    assert [item.kind for item in news] == ["new"]
    assert stream.groups().sizes[-1] == 24


def test_overlapping_topics_change_less_than_fresh_groups_and_are_as_right():
    rng, stream, seen = np.random.default_rng(1), gs.Stream(device="cpu", window=2500), []
    truth = rng.integers(60, size=6000)
    X = rng.normal(size=(60, 24))[truth] + rng.normal(0, 0.95, (6000, 24))
    for block in np.split(X, 24):
        stream.insert(block)
        seen.append((stream.groups(), stream.groups(steady=False)))
    steady, fresh = (
        np.mean([adjusted_rand_score(a.labels[250:], b.labels[:-250]) for a, b in pairwise(days)])
        for days in zip(*seen[12:], strict=True)
    )
    assert 1 - steady < (1 - fresh) / 2
    steady, fresh = (adjusted_rand_score(truth[-2500:], found.labels) for found in seen[-1])
    assert steady > fresh - 0.05
    assert not any("new" in kinds(found) for found, _ in seen[1:])
    assert len(stream._history.ids) == 2500 and len(stream._history.doubts) < 60


def test_groups_catch_up_with_a_block_that_dwarfs_the_stream():
    rng, stream = np.random.default_rng(1), gs.Stream(device="cpu")
    truth = rng.integers(60, size=4000)
    X = rng.normal(size=(60, 24))[truth] + rng.normal(0, 0.8, (4000, 24))
    for block in np.split(X, [200]):
        stream.insert(block)
        steady = adjusted_rand_score(truth[: len(stream)], stream.groups().labels)
    assert steady > adjusted_rand_score(truth, stream.groups(steady=False).labels) - 0.05


def test_an_interrupted_call_changes_no_group_and_loses_no_news(stream):
    stream.groups()
    stream.insert(topics([7], 18, seed=2)[0])
    before, expected = state_of(stream), copy.deepcopy(stream).groups()
    for call_number in range(0, 400, 40):
        assert failing_at(call_number, KeyboardInterrupt, stream.groups)
        assert state_of(stream) == before
    found = stream.groups()
    assert found.news == expected.news != [] and np.array_equal(found.labels, expected.labels)


def test_classify_scores_as_groups_would_and_inserts_nothing(stream):
    X, queries = topics(range(6), 600)[0], np.r_[topics(range(6), 20, seed=9)[0], CENTERS[[8]]]
    found, (groups, scores) = stream.groups(), stream.classify(queries)
    distances = cdist(queries, X)
    usual = np.median(np.sort(cdist(X, X), axis=1)[:, 1:11].mean(axis=1))
    np.testing.assert_allclose(scores, np.sort(distances, axis=1)[:, :10].mean(axis=1) / usual)
    assert np.array_equal(groups[:20], found.labels[distances.argmin(axis=1)][:20])
    assert len(stream) == 600
    with pytest.raises(ValueError, match="no live rows"):
        gs.Stream().classify(queries)


def test_a_stream_that_starts_from_one_row_catches_up():
    (X, truth), stream, alive = topics(range(8), 800), gs.Stream(device="cpu"), set()
    for block in np.split(X, [1, 2, 3, 5, *range(10, 800, 10)]):
        stream.insert(block)
        found = stream.groups()
        for item in found.news:  # every id begins once and ends once
            assert (item.group in alive) == (item.kind in ("merged", "ended"))
            alive ^= {item.group}
        assert alive == set(found.group_ids)
    assert adjusted_rand_score(truth, found.labels) > 0.95


def test_a_saved_stream_carries_on_alike_and_keeps_its_unread_news(stream):
    groups, scores = stream.classify(np.r_[topics([0], 1, seed=5)[0], CENTERS[[8]]])
    assert scores[0] < 1.5 and scores[1] > 3
    both = [stream, pickle.loads(pickle.dumps(stream))]
    for seed in range(5):
        for one in both:
            one.insert(topics(range(seed, 9), 100, seed)[0])
        here, there = (one.groups() for one in both)
        np.testing.assert_array_equal(here.labels, there.labels)
        assert here.news == there.news
        if not seed:
            assert kinds(here)[:6] == ["new"] * 6
            assert groups[0] == here.labels[topics(range(6), 600)[1].argmin()]


def test_the_online_model_labels_the_last_block():
    (X, truth), model = topics(range(4), 500), gs.OnlineGroups(window=400)
    labels = [model.partial_fit(block).labels_ for block in np.split(X, [300, 400])]
    assert adjusted_rand_score(truth, np.concatenate(labels)) == 1
    np.testing.assert_array_equal(model.predict(X[-100:] + 0.01), labels[-1])
    with pytest.raises(ValueError, match="does not fit window=400"):
        model.partial_fit(X)
