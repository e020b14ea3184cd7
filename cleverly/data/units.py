"""The sampling design: observation weights, and the independent units that the rows belong to."""

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np

from cleverly.data.arrays import BoolArray, FloatArray, IndexArray
from cleverly.data.table import Table, read_labels
from cleverly.exceptions import DataError
from cleverly.serialization import serializable
from cleverly.validation import format_count


@serializable("data.units")
@dataclass(frozen=True, eq=False)
class Units:
    """A unit is a cluster, or a row if there are no clusters. Rows of zero weight are excluded from the sample."""

    weights: FloatArray  # with mean one over the included rows
    included_mask: BoolArray  # the rows of positive weight
    included_count: int  # the number of those rows
    count: int  # the number of units
    is_weighted: bool = False  # whether the included rows' weights differ
    clusters: IndexArray | None = None  # from 0 to count - 1; an excluded row is assigned to cluster 0
    # A bootstrap resample sets one of these two, as it represents repeated draws by rows or by weights.
    source_units: IndexArray | None = None  # (rows,): the original unit that each row is a copy of
    multiplicities: FloatArray | None = None  # (count,): the number of draws of each unit, included in `weights`

    @staticmethod
    def from_row_count(row_count: int) -> Units:
        """Make an unweighted sample of independent rows."""
        return Units(np.ones(row_count), np.ones(row_count, dtype=bool), row_count, row_count)

    @staticmethod
    def read(table: Table, weights: Hashable | None, id: Hashable | None) -> Units:
        """Read the columns named by the `weights` and `id` arguments of `fit`."""
        if weights is None and id is None:
            return Units.from_row_count(table.row_count)
        values = np.ones(table.row_count) if weights is None else table.read_numeric_column(weights, "weights")
        if negative_count := np.count_nonzero(values < 0):
            raise DataError(f"The weights column {weights!r} is negative in {format_count(negative_count)}.")
        included_mask = values > 0
        if not included_mask.any():
            raise DataError(f"The weights column {weights!r} is zero in every row.")
        unit_count = included_count = int(np.count_nonzero(included_mask))
        clusters = None
        if id is not None:
            clusters = np.zeros(table.row_count, dtype=np.intp)
            column = read_labels(table.get_raw_column(id, "id")[included_mask], id, "id")
            clusters[included_mask], unit_count = column.values, column.width + 1
        is_weighted = bool(np.ptp(values[included_mask]) > 0)
        normalized = values * (included_count / values.sum()) if is_weighted else included_mask.astype(np.float64)
        return Units(normalized, included_mask, included_count, unit_count, is_weighted, clusters)

    @property
    def is_resampled(self) -> bool:
        return self.source_units is not None or self.multiplicities is not None

    def select_rows(self, rows: IndexArray) -> Units:
        """Return the subsample of `rows`, which must all be included rows."""
        row_count, weights = len(rows), self.weights[rows]
        unit_count, clusters = row_count, None
        if self.clusters is not None:
            is_retained = np.bincount(clusters := self.clusters[rows]) > 0
            clusters, unit_count = (is_retained.cumsum() - 1)[clusters], int(np.count_nonzero(is_retained))
        source_units = None if self.source_units is None else self.source_units[rows]
        weights = weights / (weights.sum() / row_count)
        return Units(weights, np.ones(row_count, bool), row_count, unit_count, self.is_weighted, clusters, source_units)

    def compute_mean(self, values: FloatArray) -> FloatArray:
        """Reduce (..., rows) to (...) by the weighted mean."""
        return values @ self.weights / self.included_count

    def sum_by_unit(self, values: FloatArray) -> FloatArray:
        """Reduce (k, rows) to (k, count) by adding the rows of each unit."""
        if self.clusters is not None:
            return np.array([np.bincount(self.clusters, variable, self.count) for variable in values])
        return values if self.included_count == len(self.included_mask) else values[:, self.included_mask]

    def broadcast_to_rows(self, values: IndexArray) -> IndexArray:
        """Expand (count,) to (rows,) by giving each row the value of its unit."""
        if self.clusters is not None:
            return values[self.clusters]
        return values[self.included_mask.cumsum() - 1]

    def count_units(self, rows: BoolArray | IndexArray) -> int:
        """Count the distinct units among `rows`, which must be included rows. Bootstrap copies count once."""
        unit_indices = self.clusters if self.source_units is None else self.source_units
        if unit_indices is None:
            return int(np.count_nonzero(rows)) if rows.dtype == bool else len(rows)
        return int(np.count_nonzero(np.bincount(unit_indices[rows])))
