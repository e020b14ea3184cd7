"""The cross-fitting split. It is drawn over units, so a cluster is never split, and it does not depend on the data."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from cleverly.data.arrays import BoolArray, FloatArray, IndexArray, scatter_rows, select_per_row
from cleverly.data.design import Column
from cleverly.data.table import Table, read_labels
from cleverly.data.units import Units
from cleverly.exceptions import DataError, warn
from cleverly.random import RandomStream
from cleverly.serialization import serializable
from cleverly.validation import check_integer, format_count


@serializable("data.folds")
@dataclass(frozen=True, eq=False)
class Folds:
    """Each row's fold, from 0 to `count` - 1. With a single fold, the training and validation rows are the same."""

    labels: IndexArray
    count: int

    @staticmethod
    def draw(units: Units, n_folds: int, seed: int) -> Folds:
        """Draw unstratified folds whose sizes differ by at most one unit. Bootstrap copies of a unit share a fold."""
        check_integer("n_folds", n_folds, 1)
        if units.source_units is not None and n_folds > 1:
            distinct_units, unit_indices = np.unique(units.source_units, return_inverse=True)
            return Folds.draw(Units.from_row_count(len(distinct_units)), n_folds, seed).select_rows(unit_indices)
        if n_folds > units.count:
            warn(f"n_folds={n_folds} exceeds the {units.count} independent units, so each unit is one fold.")
            n_folds = units.count
        if n_folds == 1:
            return Folds(np.zeros(len(units.included_mask), dtype=np.intp), 1)
        unit_folds = RandomStream.FOLDS.make_generator(seed).permutation(units.count) % n_folds
        return Folds(units.broadcast_to_rows(unit_folds), n_folds)

    @staticmethod
    def read(table: Table, folds: Any, units: Units) -> Folds:
        """Read `folds`: a column name, or one label for each row. A row of zero weight is assigned to fold 0."""
        is_column_name, rows = np.ndim(folds) == 0, np.flatnonzero(units.included_mask)
        if not is_column_name and np.shape(folds) != (table.row_count,):
            raise DataError(f"folds has shape {np.shape(folds)}. Pass a column name or {table.row_count} labels.")
        values = table.get_raw_column(folds, "folds") if is_column_name else np.asarray(folds)
        column = read_labels(values[rows], folds if is_column_name else "folds", "folds")
        labels, count = scatter_rows(column.values, rows, table.row_count), column.width + 1
        if units.clusters is not None:
            cluster_fold_pairs = np.unique((units.clusters * count + labels)[units.included_mask])
            if split_count := np.count_nonzero(np.bincount(cluster_fold_pairs // count) > 1):
                raise DataError(
                    f"The labels in folds= split {format_count(split_count, 'cluster')} across folds. "
                    "Assign all the rows of a cluster to the same fold."
                )
        return Folds(labels, count)

    def select_rows(self, rows: IndexArray | slice) -> Folds:
        return Folds(self.labels[rows], self.count)

    def get_validation_rows(self) -> list[IndexArray]:
        """Return the indices of the rows that each fold holds out and predicts."""
        return [np.flatnonzero(self.labels == fold) for fold in range(self.count)]

    def get_training_mask(self, fold: int) -> BoolArray:
        return self.labels == fold if self.count == 1 else self.labels != fold

    def select_own_fold(self, values: FloatArray) -> FloatArray:
        """Reduce (count, ..., n) to (..., n) by taking each row's value under the fold that holds it out.

        A first axis of length one holds values that all folds share.
        """
        if len(values) == 1:
            return values[0]
        return select_per_row(values.transpose(*range(1, values.ndim - 1), 0, -1), self.labels)

    def count_levels(self, column: Column, rows: IndexArray | BoolArray) -> IndexArray:
        """Return the (K, count) frequencies of the column's K levels in each fold, among `rows`."""
        cells = (column.values * self.count + self.labels)[rows]
        return np.bincount(cells, minlength=(column.width + 1) * self.count).reshape(-1, self.count)

    def sum_over_training_folds(self, totals: FloatArray) -> FloatArray:
        """Convert (count, m) totals over each fold's validation rows to totals over its training rows.

        The other folds are added, since subtracting from a grand total leaves rounding error in a sum that is zero.
        """
        return totals if self.count == 1 else (1 - np.eye(self.count)) @ totals
