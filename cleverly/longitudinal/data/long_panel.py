"""The long layout: one row per unit and decision time. Node t of a column becomes the wide column "column@t"."""

import re
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd

from cleverly.data import Column, Table
from cleverly.data.arrays import IndexArray
from cleverly.data.table import ColumnValues, get_missing_mask, is_numeric_array
from cleverly.exceptions import DataError
from cleverly.interventions import read_dose_supports
from cleverly.longitudinal.data.nodes import CENSORING_HINT, Panel
from cleverly.longitudinal.data.outcomes import Repeated, ensure_list
from cleverly.longitudinal.data.probabilities import is_scalar_probability
from cleverly.longitudinal.data.wide import write_wide
from cleverly.validation import format_count

type WideColumns = dict[Hashable, ColumnValues]


@dataclass(frozen=True, eq=False)
class LongPanelIndex:
    """The row of the long frame for each node and unit. Units are in the order of their sorted identifiers."""

    table: Table
    times: tuple[Any, ...]
    rows: IndexArray  # (T, units): a row of the long frame, or -1
    row_units: IndexArray  # the unit of each row of the long frame
    last_rows: IndexArray  # (units,)

    @staticmethod
    def read(table: Table, unit: Hashable, time: Hashable, times: Sequence[Any] | None) -> LongPanelIndex:
        unit_column, time_column = table.read_label_column(unit, "unit"), table.read_label_column(time, "time")
        times = _read_times(time_column, times)
        row_nodes = np.array([times.index(label) for label in time_column.levels or ()])[time_column.values]
        rows = np.full((len(times), unit_column.width + 1), -1)
        rows[row_nodes, unit_column.values] = np.arange(table.row_count)
        if count := table.row_count - np.count_nonzero(rows >= 0):
            raise DataError(
                f"The panel has a duplicate ({unit!r}, {time!r}) pair in {format_count(count)}. Keep one row of each."
            )
        if count := np.count_nonzero(((rows[1:] >= 0) & (rows[:-1] < 0)).any(axis=0)):
            raise DataError(
                f"The panel skips a decision time, or starts late, for {format_count(count, 'unit')}. "
                "A unit requires a row at every time until it is censored or has an event."
            )
        last_rows = rows[np.count_nonzero(rows >= 0, axis=0) - 1, np.arange(rows.shape[1])]
        return LongPanelIndex(table, times, rows, unit_column.values, last_rows)

    def split_by_node(self, name: Hashable, role: str) -> WideColumns:
        """Return the T wide columns of one long column. They are missing where a unit has no row."""
        values: Any = self.table.get_raw_column(name, role)
        return {
            f"{name}@{number}": pd.api.extensions.take(values, rows, allow_fill=True)
            for number, rows in enumerate(self.rows, start=1)
        }

    def read_unit_column(self, name: Hashable, role: str) -> ColumnValues:
        """Read a column that is constant within each unit. An outcome may be missing before the unit's last row."""
        values: Any = self.table.get_raw_column(name, role)
        codes = values if is_numeric_array(values) else pd.factorize(values)[0]
        last_rows, is_missing = self.last_rows[self.row_units], get_missing_mask(values)
        differs = (codes != codes[last_rows]) & ~(is_missing & ((role == "outcome") | is_missing[last_rows]))
        if differs.any():
            remedies = {"outcome": "Declare it as Repeated(...) or as event=.", "covariate": "List it as time_varying."}
            raise DataError(
                f"The {role} column {name!r} varies within {format_count(len(set(self.row_units[differs])), 'unit')}. "
                + remedies.get(role, "It must have one value for each unit.")
            )
        return values.take(self.last_rows)

    def check_exits(self, censoring: WideColumns, events: Sequence[WideColumns]) -> None:
        """Require that a unit has a next row if and only if it was neither censored nor had an event."""
        has_row, exits = self.rows >= 0, np.zeros(self.rows.shape, dtype=bool)
        for columns, exit_value in [(censoring, 0), *((columns, 1) for columns in events)]:
            if columns:
                exits |= pd.DataFrame(columns).eq(exit_value).to_numpy(dtype=bool, na_value=False).T
        for index, time in enumerate(self.times[:-1]):
            if count := np.count_nonzero(exits[index] & has_row[index + 1]):
                raise DataError(
                    f"There are rows after a censoring or an event at time {time!r} for {format_count(count, 'unit')}. "
                    f"Remove those rows. {CENSORING_HINT}"
                )
            if count := np.count_nonzero(has_row[index] & ~exits[index] & ~has_row[index + 1]):
                raise DataError(
                    f"The rows stop at time {time!r}, with no censoring or event, for {format_count(count, 'unit')}. "
                    f"Mark the last row of each in a censoring column. {CENSORING_HINT}"
                )


def convert_long_to_wide(index: LongPanelIndex, roles: Mapping[str, Any]) -> tuple[WideColumns, dict[str, Any]]:
    """Convert a long panel and its roles to the columns and the roles of `LongitudinalData.from_frame`."""
    censoring = {} if roles["censoring"] is None else index.split_by_node(roles["censoring"], "censoring")
    outcome, outcome_series = _convert_outcome(index, roles["outcome"], roles["event"], censoring)
    columns = censoring | {name: values for series in outcome_series for name, values in series.items()}

    time_varying: list[list[Hashable]] = [[] for _ in index.times]
    for name in ensure_list(roles["time_varying"]):
        covariate = index.split_by_node(name, "covariate")
        columns |= covariate
        start = _find_first_recorded_node(name, covariate, index.times)
        for series in outcome_series:
            _reject_outcome_copy(name, covariate, series)
        for node_names, wide_name in zip(time_varying[start:], list(covariate)[start:], strict=True):
            node_names.append(wide_name)

    names = ensure_list(roles["treatment"]) or [roles["treatment"]]
    components = [index.split_by_node(name, "treatment") for name in names]
    for component in components:
        columns |= component
    wide_roles = {
        "outcome": outcome,
        "treatment": list(components[0] if len(names) == 1 else zip(*components, strict=True)),
        "censoring": list(censoring) or None,
        "time_varying": time_varying,
    }
    for role, keyword in (("covariate", "baseline"), ("weights", "weights"), ("id", "id")):
        columns |= {name: index.read_unit_column(name, role) for name in ensure_list(roles[keyword])}
        wide_roles[keyword] = roles[keyword]
    for role in ("treatment", "censoring"):
        if (probabilities := roles[keyword := f"{role}_probabilities"]) is not None:
            if wide_roles[role] is None:
                raise DataError(f"{keyword} requires {role}=, the column that it describes.")
            entries, probability_columns = _convert_probabilities(index, probabilities)
            wide_roles[keyword] = dict(zip(wide_roles[role], entries, strict=True))
            columns |= probability_columns
    supports = read_dose_supports(roles["continuous_treatment"], names)
    wide_roles["continuous_treatment"] = {
        wide_name: support for name, support in supports.items() for wide_name in components[names.index(name)]
    }
    return columns, wide_roles


def write_long_panel(panel: Panel) -> pd.DataFrame:
    """Wide columns whose names differ only in a trailing node number become one long column."""
    unit_columns, wide, node_frames = panel.get_unit_columns(), write_wide(panel), []
    treatments = [node.treatment.treatment.components for node in panel.nodes if node.treatment.is_declared]
    if len(set(map(len, treatments))) > 1:
        raise DataError("A long panel requires the same number of treatment columns at every node. Use to_frame().")
    censoring = [node.censoring.column for node in panel.nodes if node.censoring.is_declared]
    unit_name, time_name = panel.make_unique_name("unit"), panel.make_unique_name("time")

    def choose_name(wide_columns: Iterable[Column], default: Hashable) -> Hashable:
        stem, *other_stems = {_strip_node_number(column.name) for column in wide_columns}
        name = default if other_stems else stem
        return panel.make_unique_name(name) if name in unit_columns else name

    for node, time in zip(panel.nodes, panel.times, strict=True):
        columns = {unit_name: np.arange(len(wide)), time_name: time, **unit_columns}
        stems = [_strip_node_number(column.name) for column in node.time_varying]
        are_stems_unique = len({*stems, *columns}) == len(stems) + len(columns)
        for stem, column in zip(stems, node.time_varying, strict=True):
            columns[stem if are_stems_unique else column.name] = wide[column.name]
        for position, component in enumerate(zip(*treatments, strict=True)):
            name = choose_name(component, f"treatment{position + 1}" if position else "treatment")
            columns[name] = wide[component[min(node.number, len(component)) - 1].name]
        if censoring:
            columns[choose_name(censoring, "censoring")] = node.uncensored_mask.astype(int)
        for cause, outcomes in panel.outcomes.columns.items():
            if node.number in outcomes:
                columns[choose_name(outcomes.values(), cause or "outcome")] = wide[outcomes[node.number].name]
        node_frames.append(pd.DataFrame(columns)[node.at_risk_mask])
    return pd.concat(node_frames).sort_values(unit_name, kind="stable").reset_index(drop=True)


def _convert_outcome(
    index: LongPanelIndex, outcome: Any, event: Any, censoring: WideColumns
) -> tuple[Any, list[WideColumns]]:
    """Return the wide `outcome` role, and the wide columns of each cause: one per node, or one end-of-study column."""
    if (outcome is None) == (event is None):
        raise DataError("Specify either outcome=, for a measurement, or event=, for an event that ends follow-up.")
    event_names = {} if event is None else event if isinstance(event, Mapping) else {None: event}
    events = {cause: index.split_by_node(name, "event") for cause, name in event_names.items()}
    index.check_exits(censoring, list(events.values()))
    if events:
        names = {cause: list(columns) for cause, columns in events.items()}
        return names.get(None, names), list(events.values())
    if isinstance(outcome, Repeated):
        columns = index.split_by_node(outcome.columns, "outcome")
        return Repeated(list(columns)), [columns]
    return outcome, [{outcome: index.read_unit_column(outcome, "outcome")}]


def _convert_probabilities(index: LongPanelIndex, probabilities: Any) -> tuple[list[Any], WideColumns]:
    """Return the known probabilities of each node, and the wide columns that they refer to."""
    if is_scalar_probability(probabilities):
        return [probabilities] * len(index.times), {}
    if not isinstance(probabilities, Mapping):
        columns = replace(index, table=index.table.with_roles_cleared()).split_by_node(probabilities, "probability")
        return list(columns), columns
    entries, columns = [dict[Any, Any]() for _ in index.times], {}
    for level, probability in probabilities.items():
        level_entries, level_columns = _convert_probabilities(index, probability)
        columns |= level_columns
        for entry, level_entry in zip(entries, level_entries, strict=True):
            entry[level] = level_entry
    return entries, columns


def _read_times(time_column: Column, times: Sequence[Any] | None) -> tuple[Any, ...]:
    labels = time_column.levels or ()
    if times is None:
        if any(isinstance(label, str) for label in labels):
            raise DataError(f"The time column {time_column.name!r} contains text. Specify its order with times=.")
        return tuple(sorted(labels))
    times = tuple(pd.Index(times).tolist())
    if len(set(times)) < len(times) or set(times) != set(labels):
        raise DataError(
            f"times must list each value of {time_column.name!r} once, in time order, and cannot coarsen them. "
            f"They differ in {sorted(map(str, set(times) ^ set(labels))) or 'a repeated time'}."
        )
    return times


def _find_first_recorded_node(name: Hashable, covariate: WideColumns, times: Sequence[Any]) -> int:
    """Return the index of the first node at which a covariate has a value. All later nodes must have one too."""
    is_recorded = np.array([not get_missing_mask(values).all() for values in covariate.values()])
    start = int(is_recorded.argmax())
    if not is_recorded[start:].all():
        gap_index = start + int(is_recorded[start:].argmin())
        raise DataError(
            f"The covariate column {name!r} has no value at time {times[gap_index]!r}. "
            "A covariate may start late, but may not stop: carry its last value forward."
        )
    return start


def _reject_outcome_copy(name: Hashable, covariate: WideColumns, outcome: WideColumns) -> None:
    """Compare each node's covariate with that node's outcome, or with the single end-of-study outcome."""
    common_values = set()
    for covariate_values, outcome_values in zip(covariate.values(), cycle(outcome.values())):
        is_complete = ~(get_missing_mask(covariate_values) | get_missing_mask(outcome_values))
        values = np.asarray(covariate_values[is_complete])
        if not np.array_equal(values, np.asarray(outcome_values[is_complete])):
            return
        common_values.update(values.tolist())
    if len(common_values) > 1:
        raise DataError(
            f"The covariate column {name!r} equals the outcome in the same row. "
            "A covariate must be measured before the row's treatment: lag it, or remove it."
        )


def _strip_node_number(name: Hashable) -> Hashable:
    return re.sub(r"[@_]?\d+$", "", name) or name if isinstance(name, str) else name
