"""The memory and the cores that a container or a batch job allows."""

import joblib
import pytest

from gpu_sfinch.runtime import memory, threads


@pytest.mark.parametrize(
    ("membership", "limits"),
    [
        ("0::/", {"memory.max": 5000}),
        ("0::/slurm/job/step", {"slurm/job/memory.max": 5000, "slurm/job/step/memory.max": "max"}),
        ("7:memory:/docker/abc", {"memory/memory.limit_in_bytes": 5000}),
        ("4:cpu:/\n7:memory:/slurm/job", {"memory/slurm/job/memory.limit_in_bytes": 5000}),
    ],
)
def test_the_least_limit_of_any_enclosing_group_counts(tmp_path, monkeypatch, membership, limits):
    for name, content in (limits | {"other/memory.max": 1, "self": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    monkeypatch.setattr(memory, "CGROUPS", tmp_path)
    monkeypatch.setattr(memory, "MEMBERSHIPS", tmp_path / "self")
    assert memory.memory_limit.__wrapped__() == 5000


def test_threads_keep_to_the_cpu_quota(monkeypatch):
    monkeypatch.delenv("SFINCH_THREADS", raising=False)
    monkeypatch.setattr(threads, "_usable_cores", threads._usable_cores.__wrapped__)
    monkeypatch.setattr(joblib, "cpu_count", lambda: 13)
    assert threads.thread_count() == 13
