"""Steady groups: lasting ids, news, and rows that are not inserted."""

import pickle

import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

import gpu_sfinch as gs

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


def test_groups_that_grow_together_merge_and_those_that_part_split():
    rng, stream = np.random.default_rng(0), gs.Stream(device="cpu")
    ends = rng.random((400, 2)) + [3, 0] * (np.arange(400) % 2)[:, None]
    stream.insert(ends)
    assert len(stream.groups().sizes) == 2
    news = []
    for _ in range(12):
        stream.insert(rng.random((150, 2)) * [4, 1])
        news += stream.groups().news
    assert len(stream.groups().sizes) == 1 and "merged" in [item.kind for item in news]
    stream.remove(stream.ids[400:])
    news = stream.groups().news
    for _ in range(12):
        stream.insert(rng.random((50, 2)) + [3, 0] * (np.arange(50) % 2)[:, None])
        news += stream.groups().news
    assert [item.kind for item in news] == ["split"]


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
