"""The treatment of one node: a categorical variable, a continuous dose, or a vector of either."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import numpy as np

from cleverly.data import Column, Table
from cleverly.data.arrays import BoolArray, FloatArray, IndexArray
from cleverly.exceptions import DataError, MissingValueError
from cleverly.validation import find_closest_name, format_count

MAX_LEVELS = 100

type Bound = float | Callable[..., Any] | None


@dataclass(frozen=True)
class Support:
    """The range of values that a continuous treatment can take.

    Pass it in `continuous_treatment=`. An observed or assigned dose outside the support raises an error.

    Parameters
    ----------
    lower, upper : float, callable or None, default=None
        The inclusive bounds. None means unbounded. A callable maps the history frame to one bound per row. That
        frame also holds the node's categorical components and its preceding doses.
    """

    lower: Bound = None
    upper: Bound = None


@dataclass(frozen=True, eq=False)
class Treatment:
    """The C categorical components and D doses of one treatment decision. A dose is a column without levels."""

    column: Column  # the joint level of the categorical components; a single level if C = 0
    components: tuple[Column, ...]
    supports: Mapping[Hashable, Support] = field(default_factory=dict)  # by dose name

    @staticmethod
    def from_column(column: Column) -> Treatment:
        return Treatment(column, (column,))

    @staticmethod
    def read(
        table: Table, names: Sequence[Hashable], supports: Mapping[Hashable, Support], row_mask: BoolArray
    ) -> Treatment:
        """Read columns that are complete in `row_mask`. The joint levels are the combinations that occur there."""
        if not names:
            raise DataError("treatment contains an empty list. Specify at least one column for each node.")
        components = tuple(
            _read_dose(table, name, row_mask)
            if name in supports
            else table.read_masked_label_column(name, "treatment", row_mask)
            for name in names
        )
        categorical = [component for component in components if component.levels is not None]
        if not categorical:
            column = Column(_join_names(components), np.zeros(len(row_mask), dtype=np.intp), ("any",))
        else:
            column = categorical[0] if len(categorical) == 1 else _cross_levels(categorical, row_mask)
        if column.width >= MAX_LEVELS:
            raise DataError(
                f"The treatment column {column.name!r} has {column.width + 1} distinct values; the maximum is "
                f"{MAX_LEVELS}. Group a dose into levels, or list it in continuous_treatment=."
            )
        return Treatment(column, components, {name: supports[name] for name in names if name in supports})

    @property
    def name(self) -> Hashable:
        """The column name, or the tuple of names of a vector treatment."""
        return _join_names(self.components)

    @property
    def doses(self) -> tuple[Column, ...]:
        return tuple(component for component in self.components if component.levels is None)

    @property
    def categorical_components(self) -> tuple[Column, ...]:
        return tuple(component for component in self.components if component.levels is not None)

    @property
    def predictors(self) -> tuple[Column, ...]:
        """The design columns of a regression. A categorical vector adds its joint level, hence all interactions."""
        has_interactions = not self.doses and self.column.width > sum(column.width for column in self.components)
        return (*self.components, self.column) if has_interactions else self.components

    def get_component_codes(self) -> IndexArray:
        """Return the code of each categorical component within each of the K joint levels, (C, K)."""
        components, levels = self.categorical_components, self.column.levels or ()
        if len(components) == 1:
            return np.arange(len(levels))[None]
        codes = [[(column.levels or ()).index(level[j]) for level in levels] for j, column in enumerate(components)]
        return np.array(codes, dtype=np.intp).reshape(len(components), len(levels))

    def with_values(self, codes: IndexArray, doses: FloatArray | Sequence[FloatArray] = ()) -> Treatment:
        """Return the same components set to the joint level codes (m,) and the doses (D, m)."""
        column = self.column.with_values(codes)
        if self.components == (self.column,):
            return Treatment.from_column(column)
        component_codes, dose_values = iter(self.get_component_codes()), iter(doses)
        components = tuple(
            component.with_values(next(dose_values) if component.levels is None else next(component_codes)[codes])
            for component in self.components
        )
        return Treatment(column, components, self.supports)

    def select_rows(self, rows: IndexArray) -> Treatment:
        return self.with_values(self.column.values[rows], [dose.values[rows] for dose in self.doses])


def read_dose_supports(declaration: Any, names: Sequence[Hashable]) -> dict[Hashable, Support]:
    """Parse `continuous_treatment`: True or a `Support` for all `names`, one name, a list, or a mapping to supports."""
    if declaration is None or isinstance(declaration, bool):
        declaration = names if declaration else ()
    if isinstance(declaration, Support):
        declaration = dict.fromkeys(names, declaration)
    if not isinstance(declaration, Mapping):
        declaration = dict.fromkeys([declaration] if np.ndim(declaration) == 0 else declaration)
    for name, support in declaration.items():
        if name not in names:
            raise DataError(
                f"continuous_treatment contains {name!r}, which is not a treatment column. "
                f"The closest name is {find_closest_name(name, names)!r}."
            )
        if not isinstance(support, Support | None):
            raise DataError(f"continuous_treatment[{name!r}] must be Support(lower, upper) or None, got {support!r}.")
    return {name: support or Support() for name, support in declaration.items()}


def infer_treated_code(levels: Sequence[Any]) -> int | None:
    """Return the code of True, or of the larger of two numbers. Other labels do not identify a treated arm."""
    if len(levels) == 2 and all(isinstance(level, Real | np.bool_) for level in levels):
        return int(levels[1] > levels[0])
    return None


def check_column_order(values: FloatArray, levels: Sequence[Any], error_context: str) -> None:
    """Reject unlabeled (K, m) values whose meaning differs between the order of `levels` and sorted order."""
    try:
        order = sorted(range(len(levels)), key=levels.__getitem__)
    except TypeError:  # labels of mixed types have no sorted order, so there is no ambiguity
        return
    if order != sorted(order) and not np.array_equal(values, values[order], equal_nan=True):
        raise DataError(
            f"{error_context} has unlabeled columns, whose order is ambiguous because the levels {list(levels)} "
            "are not in sorted order. Use a data frame whose columns are the levels."
        )


def _read_dose(table: Table, name: Hashable, row_mask: BoolArray) -> Column:
    values = table.read_numeric_column(name, "treatment", allow_missing=True)
    if count := np.count_nonzero(np.isnan(values) & row_mask):
        raise MissingValueError(
            f"The treatment column {name!r} is missing in {format_count(count)}. Impute the values or drop those rows."
        )
    return Column(name, np.where(row_mask, values, 0))


def _join_names(columns: Sequence[Column]) -> Hashable:
    return columns[0].name if len(columns) == 1 else tuple(column.name for column in columns)


def _cross_levels(columns: Sequence[Column], row_mask: BoolArray) -> Column:
    """Build the column whose levels are the tuples of labels that occur in `row_mask`."""
    codes = np.zeros(len(row_mask), dtype=np.intp)
    for column in columns:
        _, first_indices, codes[row_mask] = np.unique(
            (codes * (column.width + 1) + column.values)[row_mask], return_index=True, return_inverse=True
        )
    first_rows = np.flatnonzero(row_mask)[first_indices]
    labels = ([(column.levels or ())[code] for code in column.values[first_rows]] for column in columns)
    return Column(_join_names(columns), codes, tuple(zip(*labels, strict=True)))
