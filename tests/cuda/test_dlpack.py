"""Arrays that are already on a GPU."""

import sys

import ml_dtypes
import numpy as np
import pytest

import gpu_sfinch as gs
from gpu_sfinch.core.validation import as_table
from gpu_sfinch.search.cuda.gpu import open_gpu
from tests import oracle
from tests.cuda.test_memory import traffic_of
from tests.samples import blobs, sample

X = np.abs(sample(blobs, 90, 200))


class Tensor:
    """Another library's array: it has the DLPack protocol and nothing else."""

    def __init__(self, array):
        self._array, self.streams = array, []
        self.__dlpack_device__ = array.__dlpack_device__

    def __dlpack__(self, *, stream=None, **options):
        self.streams.append(stream)
        return self._array.__dlpack__(stream=stream, **options)


def on(gpu, values):
    with gpu.active():
        return gpu.upload(values)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("dtype", [np.uint8, np.float16, ml_dtypes.bfloat16, np.float32, float])
def test_kernels_read_the_callers_array_in_place(dtype, metric, gpu):
    rows = X.astype(dtype)
    tensor = Tensor(on(gpu, rows))
    oracle.assert_is_finch(gs.cluster(tensor, metric, "cuda"), rows.astype(float), metric)
    assert len(tensor.streams) == 1 and tensor.streams[0] not in (None, -1)
    from_card, from_host = (
        traffic_of(gpu, gs.cluster, data, metric, "cuda").bytes_sent for data in (tensor, rows)
    )
    assert from_host - from_card == as_table(rows).nbytes


@pytest.mark.parametrize("device", ["cuda", "cpu"])
def test_layouts_that_kernels_cannot_read(device, gpu):
    oracle.assert_is_finch(gs.cluster(on(gpu, X)[::2, 5:20], device=device), X[::2, 5:20])
    whole = X.astype(np.int32)
    oracle.assert_is_finch(gs.cluster(on(gpu, whole), device=device), whole)


def test_large_transfers_go_in_pieces(gpu, monkeypatch):
    monkeypatch.setattr("gpu_sfinch.runtime.cuda.STAGED_BYTES", 1000)
    assert as_table(on(gpu, X)).tobytes() == X.tobytes()
    oracle.assert_is_finch(gs.cluster(X, device="cuda"), X)


def test_an_array_on_another_card(emulated):
    oracle.assert_is_finch(gs.cluster(on(open_gpu(1), X), device="cuda:0"), X)


def test_streams_and_fine_cuts(gpu):
    array, stream = on(gpu, X), gs.Stream(device="cuda")
    for block in (array[:60], on(gpu, X[60]), array[61:]):
        stream.insert(block)
    oracle.assert_is_finch(stream.hierarchy(), X)
    assert stream.predict(array[7:]).tolist() == stream.cluster_ids()[7:].tolist()
    assert gs.cluster(array, device="cuda").cut(80).tolist() == stream.hierarchy().cut(80).tolist()
    assert as_table(array).tobytes() == X.tobytes()


def test_a_bad_row_is_named(gpu):
    rows = X.astype(np.float16)
    rows[7, 3] = np.inf
    with pytest.raises(ValueError, match="row 7 has infinity in column 3"):
        gs.cluster(on(gpu, rows), device="cuda")


def test_a_gpu_array_without_cupy(gpu, monkeypatch):
    tensor = Tensor(on(gpu, X))
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(RuntimeError, match="needs CuPy"):
        gs.cluster(tensor)
