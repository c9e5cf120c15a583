"""Every entry point takes the same containers, and a stream matches columns by name."""

import datetime
import pickle

import ml_dtypes
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import gpu_sfinch as gs
from gpu_sfinch import compat, geodesic

X = np.random.default_rng(0).integers(1, 99, size=(40, 3)) / 2
FRAME = pd.DataFrame(X, columns=list("abc"))


class Tensor:
    """Like PyTorch's, it gives NumPy neither gradients nor bfloat16."""

    def __init__(self, values, requires_grad):
        self.values, self.requires_grad, self.itemsize = values, requires_grad, values.itemsize
        self.ndim = values.ndim

    def detach(self):
        return Tensor(self.values, False)

    def float(self):
        return Tensor(self.values.astype("f4"), self.requires_grad)

    def cpu(self):
        return self

    def is_floating_point(self):
        return True

    def __array__(self, dtype=None, copy=None):
        if self.requires_grad or self.itemsize < 4:
            raise RuntimeError("cannot convert")
        return self.values


class Sharded:
    """Like JAX's arrays that are spread over devices."""

    def __dlpack_device__(self):
        raise BufferError("only supported for unsharded arrays")

    def __array__(self, dtype=None, copy=None):
        return X.astype(ml_dtypes.bfloat16)


CONTAINERS = {
    "pandas column": pd.Series(list(X)),
    "pandas column of lists": pd.Series(X.tolist(), index=[f"doc{at}" for at in range(40)]),
    "pandas frame of one column": pd.DataFrame({"v": list(X)}),
    "pandas, Arrow-backed": pd.Series(X.tolist(), dtype=pd.ArrowDtype(pa.list_(pa.float64()))),
    "polars list": pl.Series(X.tolist()),
    "polars array": pl.Series(X),
    "polars frame of one column": pl.DataFrame({"v": X}),
    "Arrow list": pa.array(X.tolist()),
    "Arrow chunks": pa.chunked_array([X[:9].tolist(), X[9:].tolist()], pa.list_(pa.float32(), 3)),
    "Arrow table": pa.table(FRAME),
    "dicts": FRAME.to_dict("records"),
    "tensor": Tensor(X.astype(ml_dtypes.bfloat16), True),
    "tensors": [Tensor(row, True) for row in X],
    "sharded": Sharded(),
}


def streamed(data):
    stream = gs.Stream()
    stream.insert(X[:1])
    stream.insert(data)
    return np.r_[stream.hierarchy().labels[:, 0], stream.predict(data)]


ENTRY_POINTS = {
    "cluster": lambda data: gs.cluster(data).cut(30),
    "stream": streamed,
    "estimator": lambda data: gs.SFINCH().fit(data).partial_fit(data).predict(data),
    "compat": lambda data: compat.FINCH(data)[0],
    "geodesic": lambda data: geodesic.cluster(data).labels,
}


@pytest.mark.parametrize("entry", ENTRY_POINTS)
@pytest.mark.parametrize("container", CONTAINERS)
def test_a_container_gives_what_its_array_gives(container, entry):
    assert np.array_equal(ENTRY_POINTS[entry](CONTAINERS[container]), ENTRY_POINTS[entry](X))


@pytest.mark.parametrize("entry", ENTRY_POINTS)
@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame, pa.table])
def test_a_column_that_is_no_number_is_named(library, entry):
    for when in (datetime.datetime(2024, 1, 1), datetime.date(2024, 1, 1)):
        with pytest.raises(TypeError, match="column 'when' holds times"):
            ENTRY_POINTS[entry](library({"a": X[:, 0], "b": X[:, 1], "when": [when] * 40}))
    with pytest.raises(TypeError, match="column 'v' holds vectors"):
        ENTRY_POINTS[entry](library({"a": X[:, 0], "v": X.tolist()}))


@pytest.mark.parametrize("column", [pd.Series, pl.Series, pa.array])
@pytest.mark.parametrize("bad", [None, [1.0]])
def test_a_bad_vector_names_its_row(column, bad):
    with pytest.raises(gs.RowError, match="row 2 "):
        gs.cluster(column([[1.0, 2.0], [3.0, 4.0], bad]))


def test_a_stream_matches_columns_by_name_even_after_a_save():
    first, plain = gs.Stream(), gs.Stream()
    first.insert(FRAME[:30])
    stream, other = pickle.loads(pickle.dumps(first)), FRAME[list("cab")]
    stream.insert(other[30:36])
    stream.insert(other.iloc[36])
    stream.insert(other.iloc[37].to_dict())
    stream.insert(pl.from_pandas(other[38:]))
    plain.insert(X)
    assert np.array_equal(stream.hierarchy().centroids(0), plain.hierarchy().centroids(0))
    assert np.array_equal(stream.predict(other), stream.cluster_ids())
    with pytest.raises(ValueError, match=r"lacks \['c'\] and has \['z'\] too"):
        stream.insert(FRAME.rename(columns={"c": "z"}))
    assert stream.n_seen == 40


def test_the_estimator_takes_a_dict_as_a_row():
    model = gs.SFINCH().fit(FRAME)
    assert [model.predict(row)[0] for row in FRAME[list("cab")].to_dict("records")] == list(
        model.labels_
    )
