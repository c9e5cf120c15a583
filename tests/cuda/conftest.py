import functools
import sys

import pytest

from gpu_sfinch.runtime.cuda import DeviceError
from gpu_sfinch.search import device, tuning
from gpu_sfinch.search.cuda.gpu import Gpu, open_gpu
from gpu_sfinch.search.device import trusted_gpu
from tests.cuda import stand_in

CACHES = [open_gpu, trusted_gpu]


@functools.cache
def has_card():
    try:
        return bool(Gpu(0))
    except DeviceError:
        return False


@pytest.fixture
def emulated(monkeypatch):
    """CuPy's stand-in, even where there is a card. Returns its settings, to change."""
    has_card()
    stand_in.reset()
    monkeypatch.setitem(sys.modules, "cupy", stand_in)
    monkeypatch.setattr(device, "_work_so_far", 0)
    monkeypatch.setattr(tuning, "RACE_ROWS", 100)
    monkeypatch.setattr(tuning, "RACE_SECONDS", 0)
    for cached in CACHES:
        cached.cache_clear()
    yield stand_in.machine
    for cached in CACHES:
        cached.cache_clear()


@pytest.fixture
def gpu(request):
    """The `Gpu` behind device="cuda": a real card if there is one, else the emulator."""
    if not has_card():
        request.getfixturevalue("emulated")
    return open_gpu(0)


@pytest.fixture(params=["forward", "backward"])
def each_order(request, gpu):
    """As `gpu`, once for each order in which the emulator runs threads."""
    stand_in.machine.backward = request.param == "backward"
    return gpu


def pytest_configure(config):
    config.addinivalue_line("markers", "card: runs on a real GPU where there is one")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "gpu" in getattr(item, "fixturenames", ()):
            item.add_marker("card")
