"""Parse and validate treatment and censoring probabilities that the user supplies in place of a learner."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from cleverly.data import Table
from cleverly.data.arrays import BoolArray, FloatArray
from cleverly.exceptions import CapabilityError, DataError
from cleverly.interventions import check_column_order, infer_treated_code
from cleverly.longitudinal.data.nodes import Decision, Node
from cleverly.validation import find_closest_name, format_count


def attach_known_probabilities(nodes: list[Node], role: str, probabilities: Any, table: Table) -> list[Node]:
    """Return `nodes` with the known probabilities of their decisions of one role, "treatment" or "censoring"."""
    if probabilities is None:
        return nodes
    keyword, decisions = f"{role}_probabilities", [getattr(node, role) for node in nodes]
    names = [decision.column.name for decision in decisions if decision.is_declared]
    entries = split_by_column(probabilities, names, table.row_count, keyword)

    def update_node(node: Node, decision: Decision) -> Node:
        if not decision.is_declared or decision.column.name not in entries:
            return node
        if doses := decision.treatment.doses:
            raise CapabilityError(
                f"{keyword} cannot describe the continuous dose {doses[0].name!r}. "
                "Supply each regimen's density ratio with fit(predictions=...)."
            )
        values = read_probabilities(entries[decision.column.name], decision, node.at_risk_mask, table, keyword)
        changes: dict[str, Any] = {role: replace(decision, known_probabilities=values)}
        return replace(node, **changes)

    return list(map(update_node, nodes, decisions, strict=True))


def split_by_column(
    probabilities: Any, names: Sequence[Hashable], row_count: int, keyword: str
) -> Mapping[Hashable, Any]:
    """Validate a mapping from column names, or split an (n, T) or (n, T, K) array over the T `names`."""
    if probabilities is None:
        return {}
    probabilities = _convert_labeled_frame(probabilities, names)
    if isinstance(probabilities, Mapping):
        for name in probabilities.keys() - set(names):
            hint = f"The closest name is {find_closest_name(name, names)!r}." if names else "It applies to no column."
            raise DataError(f"{keyword} contains {name!r}, which is not a column that it applies to. {hint}")
        return probabilities
    array = np.asarray(probabilities)
    if array.ndim not in (2, 3) or array.shape[:2] != (row_count, len(names)):
        raise DataError(
            f"{keyword} has shape {array.shape}. Pass a mapping from column names, or an array whose shape starts "
            f"with ({row_count}, {len(names)}): one row per unit and one column per node."
        )
    return {name: array[:, index] for index, name in enumerate(names)}


def read_probabilities(
    probabilities: Any, decision: Decision, at_risk_mask: BoolArray, table: Table | None, keyword: str
) -> FloatArray:
    """Return (K, n) probabilities from a mapping of levels, an (n, K) array, or the probability of the treated arm.

    A mapping may omit one of two levels. Each probability is a column name, a number or n values. Rows that are not
    at risk are ignored.
    """
    levels, row_count = decision.column.levels or (), len(at_risk_mask)
    probabilities = _convert_labeled_frame(probabilities, levels)
    subject = f"{keyword}[{decision.column.name!r}]"

    def read_entry(entry: Any) -> FloatArray:
        if is_scalar_probability(entry):
            return np.full(row_count, float(entry))
        if np.ndim(entry) == 0 and table is not None:
            return table.with_roles_cleared().read_numeric_column(entry, "probability", allow_missing=True)
        if np.shape(entry) != (row_count,):
            raise DataError(
                f"{subject} has shape {np.shape(entry)}. Pass one probability for each of {row_count} rows."
            )
        return np.asarray(entry, dtype=np.float64)

    def read_binary_entry(code: int, entry: Any) -> FloatArray:
        probability = read_entry(entry)
        return np.array([1 - probability, probability] if code else [probability, 1 - probability])

    if isinstance(probabilities, Mapping):
        if len(levels) == 2 and len(probabilities) == 1 and probabilities.keys() < set(levels):
            ((level, entry),) = probabilities.items()
            values = read_binary_entry(levels.index(level), entry)
        elif missing_levels := [level for level in levels if level not in probabilities]:
            raise DataError(f"{subject} has no probability for {missing_levels}. Pass one for each of {list(levels)}.")
        else:
            all_levels = (*levels, *(probabilities.keys() - set(levels)))
            values = np.array([read_entry(probabilities[level]) for level in all_levels])
    elif np.shape(probabilities) == (row_count, len(levels)):
        values = np.array(np.asarray(probabilities).T, dtype=np.float64)
        check_column_order(values, levels, subject)
    elif len(levels) == 2:
        treated_code = infer_treated_code(levels)
        values = read_binary_entry(treated_code or 0, probabilities)
        if treated_code is None and (np.abs(values[0, at_risk_mask] - 0.5) > 0).any():
            raise DataError(
                f"{subject} is one probability for the levels {list(levels)}. "
                f"Name the arm that it belongs to, as in {{{levels[0]!r}: ...}}."
            )
    else:
        raise DataError(f"{subject} must map each of the levels {list(levels)} to its probability.")

    values = np.where(at_risk_mask, values, 1 / len(values))
    violations = {
        "is missing": np.isnan(values).any(axis=0),
        "is outside [0, 1]": ((values < 0) | (values > 1)).any(axis=0),
        "does not sum to one over the levels": np.abs(values.sum(axis=0) - 1) > 1e-5,
        "is zero for the observed level": values[decision.column.values, np.arange(row_count)] == 0,
    }
    for description, mask in violations.items():
        if count := np.count_nonzero(mask):
            raise DataError(f"{subject} {description} in {format_count(count)} at risk. Correct the probabilities.")
    return values[: len(levels)]


def is_scalar_probability(entry: Any) -> bool:
    """Return whether `entry` is one probability for all rows, as opposed to a column name or an array."""
    return isinstance(entry, float) or (isinstance(entry, int) and entry in (0, 1))


def _convert_labeled_frame(probabilities: Any, labels: Sequence[Hashable]) -> Any:
    """Convert a data frame that uses any of `labels` to a mapping, so that it is read by label and not by position."""
    if isinstance(probabilities, pd.DataFrame) and set(probabilities.columns) & set(labels):
        return {name: probabilities[name].to_numpy() for name in probabilities}
    return probabilities
