import hashlib
import io
import os
import struct
from pathlib import Path

import numpy as np
import pytest

import gpu_sfinch as gs
from gpu_sfinch.search.dispatch import Search
from gpu_sfinch.store import container
from tests import oracle
from tests.samples import blobs, sample

FIXTURE = Path(__file__).parents[1] / "fixtures" / "format-1.sfinch"


def fixture_rows():
    at = np.arange(80)
    return np.column_stack([at * 7 % 23, at * at % 11, at % 3]) / 10 + 1


def fixture_stream():
    """The calls that made the fixture."""
    stream = gs.Stream("cosine", search="spheres", window=50)
    for block in np.split(fixture_rows()[:60], [1, 30, 31]):
        stream.insert(block)
    stream.remove([12, 59])
    return stream


def test_a_file_of_format_1_opens_whole_and_carries_on():
    loaded, replayed = gs.Stream.load(FIXTURE), fixture_stream()
    assert (loaded.metric, loaded.window, loaded.n_seen) == ("cosine", 50, 60)
    for stream in (loaded, replayed):
        assert stream.insert(fixture_rows()[60:]).tolist() == list(range(60, 80))
    oracle.assert_is_finch(loaded.hierarchy(), fixture_rows()[loaded.ids], "cosine")
    np.testing.assert_array_equal(
        loaded.clusters_of(loaded.ids), replayed.clusters_of(replayed.ids)
    )
    assert loaded.changes() == replayed.changes()


def test_a_file_of_format_1_takes_keys_and_groups_from_then_on(tmp_path):
    loaded = gs.Stream.load(FIXTURE)
    assert loaded.keys.tolist() == [None] * 48 and loaded.max_age is None
    loaded.insert(fixture_rows()[60:62], keys=["a", 7])
    labels = loaded.groups().labels
    np.testing.assert_array_equal(
        labels, gs.groups(fixture_rows()[loaded.ids], metric="cosine").labels
    )
    loaded.save(tmp_path / "s")
    again = gs.Stream.load(tmp_path / "s")
    assert again.ids_of([7, "a", "7"]).tolist() == [61, 60, -1] and again.groups().news == []


@pytest.mark.parametrize(
    "harm",
    [
        lambda settings, arrays: arrays["group_labels"].put(0, settings["groups"]["next_id"]),
        lambda settings, arrays: arrays.update(group_finer=arrays["group_finer"][1:]),
        lambda settings, arrays: arrays["group_ids"].put(0, 59),
        lambda settings, arrays: settings.update(entries=[[60, "a", None]]),
        lambda settings, arrays: settings.update(scaling=[[0], [1]]),
    ],
)
def test_groups_and_keys_that_do_not_fit_the_rows_are_refused(harm, tmp_path):
    (stream := fixture_stream()).groups()
    settings, arrays = container.read(io.BytesIO(stream.__reduce__()[1][0]))
    harm(settings, arrays)
    with (tmp_path / "s").open("wb") as file:
        container.write(file, settings, arrays)
    with pytest.raises(gs.FormatError, match="damaged"):
        gs.Stream.load(tmp_path / "s")


def test_loading_does_not_search(tmp_path, monkeypatch):
    stream = gs.Stream()
    stream.insert(sample(blobs, 5000, 20))
    stream.save(tmp_path / "s")
    monkeypatch.setattr(Search, "run", None)
    loaded = gs.Stream.load(tmp_path / "s")
    assert sum(sum(counts.values()) for counts in loaded.stats.values()) == 0
    np.testing.assert_array_equal(loaded.hierarchy().labels, stream.hierarchy().labels)


def test_every_truncation_and_every_flipped_byte_is_refused(tmp_path):
    saved, path = FIXTURE.read_bytes(), tmp_path / "s"
    for at in range(len(saved)):
        for damaged in (saved[:at], saved[:at] + bytes([saved[at] ^ 1]) + saved[at + 1 :]):
            path.write_bytes(damaged)
            with pytest.raises(gs.FormatError, match=r"truncated|damaged|not a saved|newer"):
                gs.Stream.load(path)


def test_a_newer_file_says_to_upgrade(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(container, "VERSION", 99)
        fixture_stream().save(tmp_path / "s")
    with pytest.raises(gs.FormatError, match=r"version 99.*upgrade"):
        gs.Stream.load(tmp_path / "s")


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("links_0", lambda links: links + 1000),
        ("links_0", lambda links: np.roll(np.arange(len(links), dtype="i4"), 1)),
        ("links_1", lambda links: links[:-1]),
        ("links_1", lambda links: links * 0 - 1),
        ("row_ids", lambda ids: ids[::-1]),
        ("rows", lambda rows: rows * np.nan),
        ("cluster_ids_0", lambda ids: ids[:-1]),
    ],
)
def test_contents_that_do_not_fit_together_are_refused(name, change, tmp_path):
    settings, arrays = container.read(io.BytesIO(FIXTURE.read_bytes()))
    with (tmp_path / "s").open("wb") as file:
        container.write(file, settings, arrays | {name: change(arrays[name])})
    with pytest.raises(gs.FormatError, match="damaged"):
        gs.Stream.load(tmp_path / "s")


def test_a_failed_save_leaves_the_old_file_and_no_draft(tmp_path, monkeypatch):
    path = tmp_path / "s"
    path.write_bytes(b"old")

    def full_disk(_descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        fixture_stream().save(path)
    assert [(file.name, file.read_bytes()) for file in tmp_path.iterdir()] == [("s", b"old")]


def test_saving_over_a_private_file_keeps_it_private(tmp_path):
    (tmp_path / "s").touch(0o600)
    fixture_stream().save(tmp_path / "s")
    assert (tmp_path / "s").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    "harm",
    [
        lambda counters, arrays: arrays["cluster_ids_0"].put(0, arrays["cluster_ids_0"][1]),
        lambda counters, arrays: arrays["cluster_ids_1"].put(0, arrays["cluster_ids_0"][1]),
        lambda counters, arrays: arrays.update(cluster_ids_0=arrays["cluster_ids_0"][:1]),
        lambda counters, arrays: counters.update(next_cluster_id=1),
        lambda counters, arrays: counters.update(next_row_id=1),
        lambda counters, arrays: counters.update(steps=0),
        lambda counters, arrays: arrays.update(rows=arrays["rows"].ravel()[:49]),
    ],
)
def test_ids_that_would_clash_are_refused(harm, tmp_path):
    settings, arrays = container.read(io.BytesIO(FIXTURE.read_bytes()))
    harm(settings["counters"], arrays)
    with (tmp_path / "s").open("wb") as file:
        container.write(file, settings, arrays)
    with pytest.raises(gs.FormatError, match="damaged"):
        gs.Stream.load(tmp_path / "s")


@pytest.mark.parametrize(
    "shape", ["[" * 100_000, "[0, 1e30]", "[0, 99999999999]", "[-1, 2]", "[9, 0]", "3"]
)
def test_an_absurd_header_is_refused(shape, tmp_path):
    header = f'{{"arrays": [{{"name": "rows", "dtype": "|u1", "shape": {shape}}}]}}'.encode()
    body = container.MAGIC + struct.pack("<II", 1, len(header)) + header
    (tmp_path / "s").write_bytes(body + hashlib.sha256(body).digest())
    with pytest.raises(gs.FormatError, match="damaged"):
        gs.Stream.load(tmp_path / "s")
