"""Array type aliases, and two indexing operations along the row axis."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

type FloatArray = NDArray[np.float64]
type IndexArray = NDArray[np.intp]
type BoolArray = NDArray[np.bool_]


def scatter_rows(values: NDArray[Any], rows: IndexArray, row_count: int, fill: float = 0) -> NDArray[Any]:
    """Expand (..., m) values at the sorted indices `rows` to (..., row_count), with `fill` in the other rows."""
    if len(rows) == row_count:
        return values
    expanded = np.full((*values.shape[:-1], row_count), fill, dtype=values.dtype)
    targets = expanded.reshape(-1, row_count)
    for target, source in zip(targets, values.reshape(len(targets), -1), strict=True):
        target[rows] = source  # several times as fast as indexing the last of several axes
    return expanded


def select_per_row(values: FloatArray, indices: IndexArray) -> FloatArray:
    """Reduce (..., K, m) to (..., m) by taking entry `indices[i]` of row i."""
    *leading_shape, choice_count, row_count = values.shape
    flat = values.reshape(*leading_shape, choice_count * row_count)
    return flat.take(indices * row_count + np.arange(row_count), axis=-1)
