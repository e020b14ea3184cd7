"""Named predictors, which retain their names and labels until a learner requests a numeric matrix."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cleverly.data.arrays import FloatArray, IndexArray
from cleverly.serialization import serializable


@serializable("data.column")
@dataclass(frozen=True, eq=False)
class Column:
    """One variable: n numbers, or n indices into `levels`, which are fixed on the full sample."""

    name: Hashable
    values: NDArray[Any]
    levels: tuple[Any, ...] | None = None

    @property
    def width(self) -> int:
        """The number of model terms that encode the column."""
        return 1 if self.levels is None else len(self.levels) - 1

    def encode(self) -> NDArray[Any]:
        """Return (width, n) model terms: the numbers, or an indicator of each level after the first."""
        if self.levels is None:
            return self.values[None]
        return self.values == np.arange(1, len(self.levels))[:, None]

    def decode(self) -> NDArray[Any]:
        """Return the values with their original labels."""
        return self.values if self.levels is None else self.get_level_array()[self.values]

    def get_level_array(self) -> NDArray[Any]:
        """Return the levels as an array of their original type."""
        levels = self.levels or ()
        is_homogeneous = set(map(type, levels)) in ({int}, {float}, {bool})  # pandas infers this slowly
        return np.array(levels) if is_homogeneous else pd.Index(levels).to_numpy()

    def with_values(self, values: NDArray[Any]) -> Column:
        return Column(self.name, values, self.levels)


@serializable("data.design")
@dataclass(frozen=True, eq=False)
class Design:
    """The predictors of one regression."""

    columns: tuple[Column, ...]
    row_count: int

    def to_matrix(self) -> FloatArray:
        """Return a new (1 + p, n) array: the intercept, then the main terms."""
        terms: list[NDArray[Any]] = [np.ones(self.row_count)]
        for column in self.columns:  # the codes of a two-level column equal its indicator
            terms.extend([column.values] if column.width == 1 else column.encode())
        return np.array(terms, dtype=np.float64)

    def to_frame(self) -> pd.DataFrame:
        """Return the columns with their original labels."""
        arrays = {column.name: column.decode() for column in self.columns}
        if arrays and all(array.dtype == np.float64 for array in arrays.values()):  # a single block is much faster
            return pd.DataFrame(np.array(list(arrays.values())).T, columns=list(arrays), copy=False)
        return pd.DataFrame(arrays, index=pd.RangeIndex(self.row_count))

    def with_first_column(self, column: Column) -> Design:
        return Design((column, *self.columns), self.row_count)

    def select_rows(self, rows: IndexArray) -> Design:
        return Design(tuple(column.with_values(column.values[rows]) for column in self.columns), len(rows))

    def select_sorted_rows(self, rows: IndexArray) -> Design:
        """Select strictly increasing `rows`, without copying if they are all the rows."""
        return self if len(rows) == self.row_count else self.select_rows(rows)

    @staticmethod
    def stack(designs: Sequence[Design]) -> Design:
        """Concatenate the rows of designs that have the same columns."""
        columns = tuple(
            parts[0].with_values(np.concatenate([part.values for part in parts]))
            for parts in zip(*(design.columns for design in designs), strict=True)
        )
        return Design(columns, sum(design.row_count for design in designs))
