"""Validate the columns of a frame and read them as numbers or labels. Rows are read by position, never by index."""

import copy
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any, TypeGuard

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api.extensions import ExtensionArray
lazy import narwhals as nw

from cleverly.data.arrays import BoolArray, FloatArray
from cleverly.data.design import Column, Design
from cleverly.exceptions import DataError, MissingValueError
from cleverly.validation import find_closest_name, format_count

type ColumnValues = NDArray[Any] | ExtensionArray

# Values of `pandas.api.types.infer_dtype`.
_NUMERIC_TYPES = {"boolean", "decimal", "empty", "floating", "integer", "mixed-integer-float"}
_LABEL_TYPES = {"bytes", "categorical", "mixed", "mixed-integer", "string"}
# Roles whose column may also have another role.
_NONEXCLUSIVE_ROLES = {"id", "folds", "weights", "stratifying covariate", "treatment_probabilities"}
_MAX_BLOCK_ENTRIES = 2**19  # up to this size, converting a whole frame is faster than building a Series per column
_MAX_EXACT_INTEGER = 2**53  # float64 represents every smaller integer exactly


class Table:
    """A pandas, polars or Arrow frame, or a mapping of arrays. It is read column by column and never modified."""

    def __init__(self, frame: Any) -> None:
        self._names, self.row_count, self._get_column = _open_frame(frame)
        self._roles: dict[Hashable, str] = {}
        if self.row_count == 0:
            raise DataError("The frame has no rows.")

    def get_raw_column(self, name: Hashable, role: str) -> ColumnValues:
        """Return a column unconverted, and record its role. A column may have only one exclusive role."""
        if type(name).__hash__ is None:
            raise DataError(f"Name the {role} column: expected a column name, not a {type(name).__name__}.")
        match_count = self._names.count(name)
        if match_count == 0:
            raise DataError(
                f"The {role} column {name!r} is not in the frame. "
                f"The nearest column is {find_closest_name(name, self._names)!r}."
            )
        if match_count > 1:
            raise DataError(f"The frame has {match_count} columns named {name!r}. Rename all but one.")
        if role not in _NONEXCLUSIVE_ROLES:
            if name in self._roles:
                raise DataError(f"Column {name!r} is listed as {self._roles[name]} and again as {role}. List it once.")
            self._roles[name] = role
        return self._get_column(self._names.index(name))

    def read_numeric_column(self, name: Hashable, role: str, *, allow_missing: bool = False) -> FloatArray:
        """Read a numeric or boolean column as floats, with NaN for missing values."""
        values = self.get_raw_column(name, role)
        numbers = _to_numeric_array(np.asarray(values) if isinstance(values, pd.Categorical) else values)
        if numbers is None:
            raise DataError(f"The {role} column {name!r} has dtype {values.dtype}. Code it as numbers.")
        _check_finite(numbers, name, role, allow_missing)
        return numbers.astype(np.float64, copy=False)

    def read_label_column(self, name: Hashable, role: str) -> Column:
        """Read a complete column of any type as codes and levels."""
        return read_labels(self.get_raw_column(name, role), name, role)

    def read_incomplete_label_column(self, name: Hashable, role: str) -> tuple[Column, BoolArray]:
        """Read labels, and the mask of missing ones. Missing labels are coded as the first level."""
        values = self.get_raw_column(name, role)
        missing_mask = get_missing_mask(values)
        if missing_mask.all():
            raise DataError(f"The {role} column {name!r} has no observed value.")
        return _pad_column(read_labels(values[~missing_mask], name, role), ~missing_mask), missing_mask

    def read_masked_label_column(self, name: Hashable, role: str, mask: BoolArray) -> Column:
        """Read labels that are complete within `mask`. Only the levels that occur there are retained."""
        return _pad_column(read_labels(self.get_raw_column(name, role)[mask], name, role), mask)

    def read_design(self, names: Iterable[Hashable]) -> Design:
        """Read covariates. Numeric columns stay numeric, and string or categorical columns become levels."""
        names = [names] if isinstance(names, str) else names
        columns = (read_covariate(self.get_raw_column(name, "covariate"), name) for name in names)
        return Design(tuple(columns), self.row_count)

    def read_masked_design(self, names: Iterable[Hashable], mask: BoolArray) -> Design:
        """Read covariates that are complete within `mask`. The other rows are ignored, and set to zero."""

        def read_column(name: Hashable) -> Column:
            values = self.get_raw_column(name, "covariate")
            if is_numeric_array(values):
                return read_covariate(np.where(mask, values, False), name)
            return _pad_column(read_covariate(values[mask], name), mask)

        return Design(tuple(map(read_column, names)), self.row_count)

    def with_roles_cleared(self) -> Table:
        """Return a view of the same frame in which every column can be read again."""
        table = copy.copy(self)
        table._roles = {}
        return table

    def restrict_to_rows(self, mask: BoolArray) -> Table:
        """Return a view in which each row outside `mask` repeats the first row inside it."""
        table, source_rows = copy.copy(self), get_substitute_rows(mask)
        table._get_column = lambda index: self._get_column(index).take(source_rows)
        return table


def get_substitute_rows(mask: BoolArray) -> NDArray[np.intp]:
    """Return row indices that replace each row outside `mask` by the first row inside it."""
    return np.where(mask, np.arange(len(mask)), mask.argmax())


def is_numeric_array(values: Any) -> TypeGuard[NDArray[Any]]:
    """Return whether `values` is a numpy array of numbers or booleans, which needs no conversion by pandas."""
    return isinstance(values, np.ndarray) and _is_numeric_dtype(values.dtype)


def get_missing_mask(values: ColumnValues) -> BoolArray:
    return np.asarray(values != values if is_numeric_array(values) else pd.isna(values))


def read_covariate(values: ColumnValues, name: Hashable) -> Column:
    """Convert a complete column to numbers, or to codes and levels."""
    numbers = _to_numeric_array(values)
    if numbers is not None:
        _check_finite(numbers, name, "covariate")
        return Column(name, numbers.copy())  # later changes to the frame must not affect a result
    if pd.api.types.infer_dtype(values) not in _LABEL_TYPES:
        raise DataError(f"The covariate column {name!r} has dtype {values.dtype}. Code it as numbers or text.")
    column = read_labels(values, name, "covariate")
    if column.width >= max(50, len(values) / 2):
        raise DataError(
            f"The covariate column {name!r} has {column.width + 1} different labels in {len(values)} rows. "
            "Convert it if it contains numbers stored as text, or omit it if it is an identifier."
        )
    return column


def read_labels(values: ColumnValues, name: Hashable, role: str) -> Column:
    """Convert complete labels to codes and levels. Unused categories are dropped.

    Levels are sorted, except that a categorical of strings retains its declared order.
    """
    if isinstance(values, pd.Categorical) and values.categories.dtype.kind in "biuf":
        values = values.reorder_categories(values.categories.sort_values())
    if is_numeric_array(values) and len(values):
        _check_finite(values, name, role)
        minimum, maximum = values.min(), values.max()
        is_maximum = values == maximum
        if ((values == minimum) ^ is_maximum).all():  # two levels need no sorting
            return Column(name, is_maximum.astype(np.intp), (minimum.item(), maximum.item()))
        levels = np.unique(values)
        return Column(name, levels.searchsorted(values), tuple(levels.tolist()))
    codes, levels = pd.factorize(values, sort=True)
    _reject_missing(np.count_nonzero(codes < 0), name, role)
    return Column(name, codes, tuple(levels.tolist()))


def _open_frame(frame: Any) -> tuple[list[Hashable], int, Callable[[int], Any]]:
    """Return the column names, the row count, and a function from a column's index to its values."""
    arrays = list(frame.values()) if isinstance(frame, Mapping) else []
    if arrays and all(map(is_numeric_array, arrays)) and {array.shape for array in arrays} == {(arrays[0].size,)}:
        return list(frame), arrays[0].size, arrays.__getitem__
    frame = _to_pandas(frame)
    names, dtypes = frame.columns.tolist(), frame.dtypes.tolist()
    is_small_numeric = frame.size <= _MAX_BLOCK_ENTRIES and all(map(_is_numeric_dtype, dtypes))
    block = frame.to_numpy(np.float64).T if is_small_numeric else None

    def get_column(index: int) -> Any:
        if block is not None and (dtypes[index].kind == "f" or np.abs(block[index]).max() < _MAX_EXACT_INTEGER):
            return block[index].astype(dtypes[index], copy=False)
        return frame[names[index]].values

    return names, len(frame), get_column


def _to_pandas(frame: Any) -> pd.DataFrame:
    """Convert a frame. A categorical whose order is only that of first appearance becomes strings."""
    if isinstance(frame, pd.DataFrame):
        return frame
    if isinstance(frame, Mapping):
        return pd.DataFrame(frame)
    try:
        table = nw.from_native(frame, eager_only=True)
    except TypeError:
        raise DataError(f"Pass an in-memory pandas, polars or Arrow frame, not a {type(frame).__name__}.") from None
    if table.implementation.is_polars():  # only a polars Enum has a declared order
        unordered_names = [name for name, dtype in table.schema.items() if dtype == nw.Categorical]
        table = table.with_columns(*(nw.col(name).cast(nw.String) for name in unordered_names))
    elif table.implementation.is_pyarrow():
        unordered_names = [field.name for field in frame.schema if not getattr(field.type, "ordered", True)]
        return table.to_pandas().astype(dict.fromkeys(unordered_names, object))
    return table.to_pandas()


def _is_numeric_dtype(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in "biuf"


def _to_numeric_array(values: ColumnValues) -> NDArray[Any] | None:
    """Return the values as a numeric numpy array, or None if they are not numeric."""
    if is_numeric_array(values):
        return values
    if pd.api.types.infer_dtype(values) in _NUMERIC_TYPES:
        return pd.Series(values).to_numpy(dtype=np.float64, na_value=np.nan)
    return None


def _pad_column(column: Column, mask: BoolArray) -> Column:
    """Expand a column of the rows inside `mask` to all rows, with zeros outside it."""
    values = np.zeros(len(mask), dtype=column.values.dtype)
    values[mask] = column.values
    return column.with_values(values)


def _check_finite(values: NDArray[Any], name: Hashable, role: str, allow_missing: bool = False) -> None:
    if values.dtype.kind != "f" or (not allow_missing and np.isfinite(values).all()):
        return
    if infinite_count := np.count_nonzero(np.isinf(values)):
        raise DataError(
            f"The {role} column {name!r} is infinite in {format_count(infinite_count)}. Correct the values."
        )
    if not allow_missing:
        _reject_missing(np.count_nonzero(np.isnan(values)), name, role)


def _reject_missing(missing_count: int | np.integer, name: Hashable, role: str) -> None:
    if missing_count:
        raise MissingValueError(
            f"The {role} column {name!r} is missing in {format_count(missing_count)}. "
            "Rows are never dropped automatically: impute the values, or remove those rows."
        )
