import numpy as np
import pytest

from gpu_sfinch import FormatError
from gpu_sfinch.store import journal


@pytest.fixture
def written(tmp_path):
    """A journal of three records, and where each ends."""
    path = tmp_path / "journal"
    journal.start(path, {"n": 0})
    ends = [path.stat().st_size]
    for n in (1, 2):
        journal.append(path, {"n": n}, {"rows": np.full((1, 2), n / 3)}, durable=True)
        ends.append(path.stat().st_size)
    return path, ends


def numbers(path):
    return [settings["n"] for settings, _ in journal.recover(path)]


def test_a_cut_at_any_byte_loses_only_the_unfinished_record(written, monkeypatch):
    monkeypatch.setattr(journal.os, "fsync", lambda _: None)
    path, ends = written
    data = path.read_bytes()
    for length in range(len(data) + 1):
        path.write_bytes(data[:length])
        if length < ends[0]:
            with pytest.raises(FormatError):
                numbers(path)
            continue
        whole = [n for n, end in enumerate(ends) if end <= length]
        assert numbers(path) == whole
        journal.append(path, {"n": 9}, {}, durable=False)
        assert numbers(path) == [*whole, 9]


def test_damage_at_any_byte_is_an_error_that_changes_nothing(written):
    path, _ = written
    data = path.read_bytes()
    for at in range(len(data)):
        damaged = data[:at] + bytes([data[at] ^ 0x10]) + data[at + 1 :]
        path.write_bytes(damaged)
        with pytest.raises(FormatError):
            numbers(path)
        assert path.read_bytes() == damaged


def test_zeros_left_by_a_power_cut_are_cut_off(written):
    path, ends = written
    path.write_bytes(path.read_bytes() + bytes(500))
    assert numbers(path) == [0, 1, 2] and path.stat().st_size == ends[-1]


def test_a_record_whose_last_sectors_were_never_written_is_cut_off(written):
    path, ends = written
    journal.append(path, {"n": 3}, {"rows": np.ones((500, 2))}, durable=False)
    data = path.read_bytes()
    path.write_bytes(data[:4096].ljust(len(data), b"\0"))
    assert numbers(path) == [0, 1, 2] and path.stat().st_size == ends[-1]
