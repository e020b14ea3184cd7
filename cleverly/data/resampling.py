"""Bootstrap resamples of validated data: drawing the units, and selecting their rows from a data structure."""

from collections.abc import Callable
from dataclasses import dataclass, fields, is_dataclass
from typing import Any, NamedTuple

import numpy as np

from cleverly.data.arrays import FloatArray, IndexArray
from cleverly.data.design import Design
from cleverly.data.units import Units
from cleverly.random import RandomStream


class Resample(NamedTuple):
    rows: IndexArray  # indices into the original sample
    units: Units


@dataclass(frozen=True, eq=False)
class BootstrapPopulation:
    """The units that a bootstrap draws from. Rows of zero weight belong to no unit."""

    rows: IndexArray  # the included rows
    weights: FloatArray
    unit_indices: IndexArray  # the unit of each of those rows
    count: int  # the number of units
    is_clustered: bool
    is_weighted: bool

    @staticmethod
    def from_units(units: Units, by_cluster: bool) -> BootstrapPopulation:
        rows = np.flatnonzero(units.included_mask)
        weights = units.weights[rows]
        if by_cluster and units.clusters is not None:
            return BootstrapPopulation(rows, weights, units.clusters[rows], units.count, True, units.is_weighted)
        return BootstrapPopulation(rows, weights, np.arange(len(rows)), len(rows), False, units.is_weighted)

    def draw_counts(self, seed: int, replicate: int) -> IndexArray:
        """Return how often each unit occurs in `count` draws. Each replicate has an independent stream."""
        draws = RandomStream.BOOTSTRAP.make_generator(seed, replicate).integers(self.count, size=self.count)
        return np.bincount(draws, minlength=self.count)

    def resample_by_copying(self, counts: IndexArray) -> Resample:
        """Repeat each row `counts` times. Each draw of a cluster becomes a separate cluster."""
        repeats = counts[self.unit_indices]
        indices = np.arange(len(repeats)).repeat(repeats)
        n, source_units, weights, clusters = len(indices), self.unit_indices[indices], self.weights[indices], None
        if self.is_clustered:
            copy_index = np.arange(n) - (repeats.cumsum() - repeats)[indices]
            clusters = (counts.cumsum() - counts)[source_units] + copy_index
        weights *= n / weights.sum()
        units = Units(weights, np.ones(n, dtype=bool), n, self.count, self.is_weighted, clusters, source_units)
        return Resample(self.rows[indices], units)

    def resample_by_weighting(self, counts: IndexArray) -> Resample:
        """Select each drawn row once, and multiply its weight by its unit's count."""
        drawn_units = (counts > 0).nonzero()[0]
        indices, clusters, multiplicities = drawn_units, None, counts.take(drawn_units).astype(np.float64)
        if self.is_clustered:
            indices = (counts > 0).take(self.unit_indices).nonzero()[0]
            clusters = ((counts > 0).cumsum() - 1).take(self.unit_indices.take(indices))
        n, weights = len(indices), self.weights.take(indices)
        weights *= multiplicities if clusters is None else multiplicities.take(clusters)
        weights *= n / weights.sum()
        units = Units(weights, np.ones(n, dtype=bool), n, len(drawn_units), True, clusters, None, multiplicities)
        return Resample(self.rows.take(indices), units)


# Builds one object from the slots: the resample's rows, its units, and the objects of the preceding steps.
type _Step = Callable[[list[Any]], Any]
_ROWS_SLOT, _UNITS_SLOT = 0, 1


def make_row_selector(data: Any, row_count: int) -> Callable[[Resample], Any]:
    """Return a function that rebuilds `data` on the rows of a resample.

    `data` nests dataclasses, tuples, lists and dicts around arrays whose last axis has `row_count` entries.
    It is traversed once, here, into a list of steps. An object with several references is rebuilt once.
    """
    steps: list[_Step] = []
    slots_by_id: dict[int, int | None] = {}

    def assign_slot(value: Any) -> int | None:
        """Return the slot that will hold the rebuilt `value`, or None if it has no rows."""
        if isinstance(value, Units):
            return _UNITS_SLOT
        if id(value) not in slots_by_id:
            if (step := make_step(value)) is not None:
                steps.append(step)
            slots_by_id[id(value)] = None if step is None else _UNITS_SLOT + len(steps)
        return slots_by_id[id(value)]

    def make_step(value: Any) -> _Step | None:
        if isinstance(value, np.ndarray):
            return (lambda slots: value.take(slots[_ROWS_SLOT], axis=-1)) if value.shape[-1:] == (row_count,) else None
        cls = type(value)
        if is_dataclass(value) and not isinstance(value, type):
            arguments = {field.name: getattr(value, field.name) for field in fields(value) if field.init}
            row_fields = [(name, slot) for name, item in arguments.items() if (slot := assign_slot(item)) is not None]
            is_design = isinstance(value, Design)

            def build_dataclass(slots: list[Any]) -> Any:
                updated = arguments | {name: slots[slot] for name, slot in row_fields}
                return cls(**(updated | {"row_count": len(slots[_ROWS_SLOT])} if is_design else updated))

            return build_dataclass if row_fields or is_design else None
        if not isinstance(value, tuple | list | dict):
            return None
        items = [*pair for pair in value.items()] if isinstance(value, dict) else list(value)
        item_slots = [(item, assign_slot(item)) for item in items]
        build = _build_dict if isinstance(value, dict) else getattr(cls, "_make", cls)
        if all(slot is None for _, slot in item_slots):
            return None
        return lambda slots: build([item if slot is None else slots[slot] for item, slot in item_slots])

    result_slot = assign_slot(data)

    def select_rows(resample: Resample) -> Any:
        slots = list(resample)
        for step in steps:
            slots.append(step(slots))
        return data if result_slot is None else slots[result_slot]

    return select_rows


def _build_dict(keys_and_values: list[Any]) -> dict[Any, Any]:
    return dict(zip(keys_and_values[::2], keys_and_values[1::2], strict=True))
