"""Read the formats of machine-learning collections, which come with classes: ARFF and LIBSVM."""

import io

import numpy as np

from gpu_sfinch.io.arrays import written_out
from gpu_sfinch.io.columns import Choice
from gpu_sfinch.io.fields import Field, Kind
from gpu_sfinch.io.identifiers import judge
from gpu_sfinch.io.lines import text_lines
from gpu_sfinch.io.table import Options, Table
from gpu_sfinch.runtime.memory import take

_SAMPLE = 1000  # rows


def read_arff(file: io.BufferedReader, options: Options) -> Table:
    """Numeric attributes are features, and nominal ones are text."""
    from scipy.io import arff

    try:
        data, attributes = arff.loadarff(io.StringIO("".join(text_lines(file, options))))
    except (arff.ArffError, NotImplementedError, StopIteration, IndexError, ValueError) as error:
        raise ValueError(
            f"it cannot be read as ARFF: {error or 'it has no data'}\n"
            "ARFF with strings, sparse rows or non-ASCII classes is not read: save it as CSV."
        ) from None
    names = attributes.names()

    def field(at: int) -> Field:
        column, name = data[names[at]][:_SAMPLE], names[at].strip("'\"")
        if column.dtype.kind != "f":
            return Field(name, at + 1, Kind.TEXT)
        return Field(name, at + 1, verdict=judge(name, column[~np.isnan(column)].tolist(), False))

    def texts(at: int) -> np.ndarray:
        column = data[names[at]]
        return _as_text(column) if column.dtype.kind == "f" else column.astype(str).astype(object)

    choice = Choice([field(at) for at in range(len(names))], options)
    return choice.table(
        np.column_stack([data[names[at]].astype(float) for at in choice.scalars]), texts
    )


def read_libsvm(file: io.BufferedReader, options: Options) -> Table:
    """The first column is ``label``, and is no feature."""
    from sklearn.datasets import load_svmlight_file

    try:
        matrix, labels = load_svmlight_file(file, multilabel=True)
    except (ValueError, OverflowError) as error:
        raise ValueError(f"it cannot be read as LIBSVM: {error}") from None
    rows = written_out(matrix)
    fields = [Field("label", 1, Kind.TEXT), *(Field("", at + 2) for at in range(rows.shape[1]))]
    choice = Choice(fields, options)
    if 0 in choice.scalars:
        raise ValueError("a LIBSVM file's label cannot be a feature")

    def texts(at: int) -> np.ndarray:
        if at:
            return rows[:, at - 1]
        return np.array([",".join(f"{one:.15g}" for one in row) for row in labels], object)

    is_whole = len(choice.scalars) == rows.shape[1]
    return choice.table(rows if is_whole else take(rows, np.array(choice.scalars) - 1, 1), texts)


def _as_text(numbers: np.ndarray) -> np.ndarray:
    return np.array([repr(number).removesuffix(".0") for number in numbers.tolist()], object)
