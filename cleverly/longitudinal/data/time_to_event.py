"""The time-to-event layout: one time and one event code per unit, discretized on a grid 0 = g_0 < g_1 < ... < g_T.

Node k covers (g_(k-1), g_k]. A unit censored at g_j is observed through node j, so an event at a grid time precedes
a censoring at that time (Benkeser, Carone and Gilbert, 2018).
"""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from cleverly.data import Table
from cleverly.data.arrays import FloatArray
from cleverly.exceptions import CapabilityError, DataError
from cleverly.longitudinal.data.nodes import Panel
from cleverly.longitudinal.data.outcomes import ensure_list
from cleverly.validation import format_count

MAX_DEFAULT_NODES = 200


def discretize_event_times(
    table: Table, time: Hashable, event: Hashable, grid: Any, causes: Mapping[int, Hashable] | None
) -> tuple[dict[Hashable, Any], dict[str, Any], tuple[float, ...]]:
    """Return the wide event and censoring columns, their roles for `LongitudinalData.from_frame`, and the grid."""
    times, codes = table.read_numeric_column(time, "time"), table.read_numeric_column(event, "event")
    if count := np.count_nonzero(times <= 0):
        raise DataError(f"The time column {time!r} is zero or negative in {format_count(count)}. It must be positive.")
    cause_by_code = _read_causes(codes, event, causes)
    if grid is None:
        grid = _make_default_grid(times, codes, time)
    else:
        grid = _read_grid(grid)
        times = _round_to_grid(times, codes, grid, time)
    node_numbers, has_ended = range(1, len(grid) + 1), times <= grid[:, None]  # (T, n)
    is_uncensored = np.ones_like(has_ended)
    is_uncensored[1:] = ~has_ended[:-1] | (codes > 0)
    censoring_stem = "uncensored" if "observed" in (event, *cause_by_code.values()) else "observed"
    censoring = [f"{censoring_stem}@{number}" for number in node_numbers]
    columns: dict[Hashable, Any] = dict(zip(censoring, is_uncensored, strict=True))
    outcome = {}
    for code, cause in cause_by_code.items():
        has_event = has_ended & (codes == code)
        if not has_event[-1].any():
            raise DataError(
                f"The event column {event!r} has no event of code {code} by the last grid time, {grid[-1]:g}. "
                "Extend the grid, or omit that cause."
            )
        outcome[cause] = [f"{event if cause is None else cause}@{number}" for number in node_numbers]
        columns.update(zip(outcome[cause], has_event, strict=True))
    return columns, {"outcome": outcome.get(None, outcome), "censoring": censoring}, tuple(grid.tolist())


def get_raw_columns(table: Table, roles: Mapping[str, Any], probabilities: Any) -> dict[Hashable, Any]:
    """Return the columns that pass to the wide frame unchanged: those in `roles`, and those of `probabilities`."""
    columns = {name: table.get_raw_column(name, role) for role, names in roles.items() for name in ensure_list(names)}
    for entry in probabilities.values() if isinstance(probabilities, Mapping) else [probabilities]:
        if isinstance(entry, str):
            columns[entry] = table.with_roles_cleared().get_raw_column(entry, "probability")
    return columns


def write_time_to_event(panel: Panel) -> pd.DataFrame:
    if not panel.outcomes.is_absorbing or panel.decision_count > 1 or any(node.time_varying for node in panel.nodes):
        raise CapabilityError(
            "The time-to-event layout supports only an event outcome, one baseline treatment and baseline covariates. "
            "Use to_long_panel() or to_frame()."
        )
    included_mask = panel.units.included_mask
    times, codes = np.zeros(len(included_mask)), np.zeros(len(included_mask), dtype=np.intp)
    for node, time in zip(panel.nodes, panel.times, strict=True):
        times[node.uncensored_mask] = time
        for code, column in enumerate(panel.outcomes.get_columns(node.number), start=1):
            codes[node.uncensored_mask & (column.values == 1)] = code
    if count := np.count_nonzero(included_mask & (times == 0)):
        raise CapabilityError(f"There is no positive time for {format_count(count)} censored at the first node.")
    columns = panel.get_unit_columns()
    columns |= {column.name: column.decode() for column in panel.nodes[0].treatment.treatment.components}
    columns |= {panel.make_unique_name("time"): times, panel.make_unique_name("event"): codes}
    return pd.DataFrame(columns)[included_mask].reset_index(drop=True)


def _read_causes(codes: FloatArray, event: Hashable, causes: Mapping[int, Hashable] | None) -> Mapping[int, Hashable]:
    if count := np.count_nonzero((codes < 0) | (codes != np.rint(codes))):
        raise DataError(
            f"The event column {event!r} is negative or fractional in {format_count(count)}. "
            "0 means censored, and 1, 2, ... are the causes."
        )
    event_codes = np.unique(codes[codes > 0]).astype(int).tolist()
    if not event_codes:
        raise DataError(f"The event column {event!r} contains no event. 0 means censored.")
    if causes is None:
        return {event_codes[0]: None} if len(event_codes) == 1 else {code: code for code in event_codes}
    if not isinstance(causes, Mapping) or 0 in causes or len(set(causes.values())) < len(causes):
        raise DataError(f"causes must map each positive code to a unique name, as in {{1: 'death'}}, got {causes!r}.")
    if unnamed_codes := [code for code in event_codes if code not in causes]:
        raise DataError(f"The event column {event!r} contains the codes {unnamed_codes}, which causes= does not name.")
    return causes


def _make_default_grid(times: FloatArray, codes: FloatArray, time: Hashable) -> FloatArray:
    if count := np.count_nonzero(times != np.rint(times)):
        raise DataError(
            f"The time column {time!r} is fractional in {format_count(count)}. Pass the visit times as grid=."
        )
    last_event_time = times[codes > 0].max()
    if last_event_time > MAX_DEFAULT_NODES:
        raise DataError(
            f"With grid=None, each integer time up to {last_event_time:g} is a node, and the cost is quadratic in the "
            f"node count. Beyond {MAX_DEFAULT_NODES} nodes, pass the visit times as grid=."
        )
    return np.arange(1, last_event_time + 1)


def _read_grid(grid: Any) -> FloatArray:
    try:
        times = np.array(grid, dtype=np.float64)
    except TypeError, ValueError:
        times = np.empty(0)
    if times.ndim != 1 or not len(times) or not np.isfinite(times).all() or (np.diff(times, prepend=0) <= 0).any():
        raise DataError(f"grid must be positive, finite and strictly increasing, got {grid!r}.")
    return times


def _round_to_grid(times: FloatArray, codes: FloatArray, grid: FloatArray, time: Hashable) -> FloatArray:
    """Remove rounding error from times on the grid. Censoring must occur at a grid time or after the last one."""
    nearest = grid[np.searchsorted((grid[1:] + grid[:-1]) / 2, times)]
    is_on_grid = np.abs(times - nearest) <= 1e-9 * nearest
    if count := np.count_nonzero((codes == 0) & ~is_on_grid & (times < grid[-1])):
        raise DataError(
            f"The time column {time!r} is censored between two grid times in {format_count(count)}. Such a censoring "
            "cannot be ordered against the events of its interval, and either order biases the estimate. "
            "Set grid= to the times at which units were observed."
        )
    return np.where(is_on_grid, nearest, times)
