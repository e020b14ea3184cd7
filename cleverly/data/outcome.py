"""The outcome, its missingness, and its affine map to the unit interval, on which it is targeted."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np

from cleverly.data.arrays import BoolArray, FloatArray
from cleverly.data.design import Column
from cleverly.data.table import Table
from cleverly.data.units import Units
from cleverly.exceptions import DataError
from cleverly.serialization import serializable
from cleverly.validation import format_count, read_interval


@serializable("data.outcome_scale")
@dataclass(frozen=True)
class OutcomeScale:
    """The affine map between [low, high] and [0, 1]."""

    low: float = 0.0
    high: float = 1.0

    @staticmethod
    def read(observed_values: FloatArray, name: Hashable, q_bounds: Any) -> OutcomeScale:
        """Use `q_bounds`, or the unpadded sample range if it is None."""
        low, high = float(observed_values.min()), float(observed_values.max())
        if q_bounds is not None:
            scale = OutcomeScale(*read_interval("q_bounds", q_bounds))
            if outside_count := np.count_nonzero((observed_values < scale.low) | (observed_values > scale.high)):
                raise DataError(
                    f"The outcome column {name!r} ranges from {low:g} to {high:g}, outside q_bounds={q_bounds!r} "
                    f"in {format_count(outside_count)}. Observed outcomes are never clipped: widen the bounds."
                )
            return scale
        if low < high:
            return OutcomeScale(low, high)
        return OutcomeScale() if low in (0, 1) else OutcomeScale(low, low + max(1, abs(low)))

    @property
    def width(self) -> float:
        return self.high - self.low

    def to_unit(self, values: FloatArray) -> FloatArray:
        """Map to [0, 1]. If the map is the identity, neither this nor `from_unit` copies a float array."""
        return np.asarray(values, np.float64) if self._is_identity else (values - self.low) / self.width

    def from_unit(self, values: FloatArray) -> FloatArray:
        return values if self._is_identity else self.low + self.width * values

    @property
    def _is_identity(self) -> bool:
        return self.low == 0 and self.high == 1


@serializable("data.outcome")
@dataclass(frozen=True, eq=False)
class Outcome:
    """A validated outcome column."""

    column: Column  # on the original scale, and equal to `scale.low` outside `observed_mask`
    observed_mask: BoolArray  # rows that are observed and have positive weight
    scale: OutcomeScale
    is_binary: bool  # whether every observed value is `scale.low` or `scale.high`
    response: Column | None  # the `delta` column, if there is one

    @staticmethod
    def read(table: Table, name: Hashable, delta: Hashable | None, q_bounds: Any, units: Units) -> Outcome:
        values = table.read_numeric_column(name, "outcome", allow_missing=True)
        missing_mask = np.isnan(values)
        response = read_response(table, delta, name, missing_mask)
        observed_mask = units.included_mask & ~missing_mask
        observed = values[observed_mask]
        if len(observed) == 0:
            raise DataError(f"The outcome column {name!r} has no observed value.")
        scale = OutcomeScale.read(observed, name, q_bounds)
        is_binary = ((observed == scale.low) | (observed == scale.high)).all()
        filled_values = np.where(observed_mask, values, scale.low)
        return Outcome(Column(name, filled_values), observed_mask, scale, bool(is_binary), response)


def read_response(
    table: Table,
    delta: Hashable | None,
    name: Hashable,
    missing_mask: BoolArray,
    role: str = "outcome",
    keyword: str = "delta",
) -> Column | None:
    """Read the indicator `delta` that column `name` is observed, and check it against that column's missing values."""
    if delta is None:
        if missing_count := np.count_nonzero(missing_mask):
            raise DataError(
                f"The {role} column {name!r} is missing in {format_count(missing_count)}. To model the missingness, "
                f"pass {keyword}=, a column that is 1 where the {role} is observed and 0 where it is missing."
            )
        return None
    response = table.read_numeric_column(delta, keyword)
    if (response == ~missing_mask).all():
        return Column(delta, response.copy())
    if invalid_count := np.count_nonzero((response != 0) & (response != 1)):
        problem = f"is neither 0 nor 1 in {format_count(invalid_count)}"
    elif (response == missing_mask).all():
        problem = "is reverse-coded"
    else:
        problem = (
            f"is 1 in {format_count(np.count_nonzero(missing_mask & (response == 1)))} with no {role}, "
            f"and 0 in {format_count(np.count_nonzero(~missing_mask & (response == 0)))} with an observed {role}"
        )
    raise DataError(
        f"The {keyword} column {delta!r} {problem}. 1 means that {name!r} is observed, and 0 that it is missing."
    )
