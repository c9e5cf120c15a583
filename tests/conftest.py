import signal

import pytest
from hypothesis import HealthCheck, settings

from gpu_sfinch.search import approximate, tuning
from gpu_sfinch.search.cells import planning
from gpu_sfinch.update import lineage

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# A run in the background inherits an ignored Ctrl-C, and would pass that on to its commands.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def eager_indexes(monkeypatch):
    """Use indexes and projections on inputs small enough for the oracle."""
    monkeypatch.setattr(tuning, "PLAIN_NODES", 3)
    monkeypatch.setattr(tuning, "PLAIN_WORK", 0)
    monkeypatch.setattr(tuning, "FEW_WORK", 0)
    monkeypatch.setattr(tuning, "FEWEST_TO_PROBE", 24)
    monkeypatch.setattr(tuning, "FEWEST_TO_FIT", 16)
    monkeypatch.setattr(tuning, "FEWEST_TO_PROJECT", 8)
    monkeypatch.setattr(tuning, "UNPROJECTED_PENALTY", 1e9)


@pytest.fixture
def short_log(monkeypatch):
    monkeypatch.setattr(lineage, "FEWEST_KEPT", 16)


@pytest.fixture
def small_cells(monkeypatch):
    """Let `recall=` be approximate on a few thousand rows, with joins."""
    monkeypatch.setattr(approximate, "FEWEST_NODES", 3000)
    monkeypatch.setattr(approximate, "CELL_SIZE", 32)
    monkeypatch.setattr(approximate, "_CHECKED", (400, 400))
    monkeypatch.setattr(planning, "_JOIN_VISITS", 0)
