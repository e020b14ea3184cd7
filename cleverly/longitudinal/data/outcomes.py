"""End-of-study, repeated, survival and competing outcomes, as the terms of one backward recursion.

The regression at node t has the pseudo-outcome Z_t = reward_t + alive_t V_(t+1), where V_(t+1) is the prediction of
the next node's regression under the regimen.

An outcome measured at horizon h is the reward of node h, and earlier nodes have no reward. For an event, the reward
of each node is the indicator of one cause. alive_t indicates that no event of any cause has occurred, and is part of
the next node's `at_risk_mask`: it selects rows, and enters no denominator.
"""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cleverly.data import Column, OutcomeScale, Table
from cleverly.data.arrays import BoolArray, FloatArray
from cleverly.exceptions import DataError


@dataclass(frozen=True)
class Repeated:
    """Declare an outcome that is measured at every node and, unlike an event, does not end follow-up.

    Parameters
    ----------
    columns : list of column names, or column name
        One outcome column for each node of a wide frame, or the single outcome column of a long panel.
    """

    columns: Any


@dataclass(frozen=True, eq=False)
class Endpoint:
    """The variable whose mean one backward sweep estimates: an outcome, or one cause's incidence, at a horizon."""

    horizon: int
    cause: Hashable | None
    name: Hashable  # of the column at the horizon
    rewards: tuple[FloatArray | None, ...]  # for nodes 1 to `horizon`: (n,) on the unit scale, or None


@dataclass(frozen=True, eq=False)
class Outcomes:
    """The outcome columns, by cause and node number. Without competing events the only cause is None."""

    columns: Mapping[Hashable | None, Mapping[int, Column]]
    is_absorbing: bool  # a value of 1 is an event, which ends follow-up
    is_time_indexed: bool  # there is a column at every node

    @staticmethod
    def read(table: Table, outcome: Any, node_count: int) -> Outcomes:
        """Read the columns that `outcome` declares. Missing values become NaN."""
        is_time_indexed = count_outcome_nodes(outcome) is not None
        columns = {
            cause: {
                number: Column(name, table.read_numeric_column(name, "outcome", allow_missing=True).copy())
                for number, name in (enumerate(names, start=1) if is_time_indexed else [(node_count, names)])
            }
            for cause, names in _group_by_cause(outcome).items()
        }
        return Outcomes(columns, is_time_indexed and not isinstance(outcome, Repeated), is_time_indexed)

    @property
    def causes(self) -> tuple[Hashable | None, ...]:
        return tuple(self.columns)

    def get_columns(self, node_number: int) -> list[Column]:
        return [columns[node_number] for columns in self.columns.values() if node_number in columns]

    def read_scale(self, uncensored_masks: Sequence[BoolArray], q_bounds: Any) -> tuple[OutcomeScale, bool]:
        """Return one scale for all nodes, and whether every observed outcome equals one of its two bounds."""
        if self.is_absorbing:
            if q_bounds is not None and not np.array_equal(q_bounds, (0, 1)):
                raise DataError(f"q_bounds={q_bounds!r} does not apply to an event, which is 0 or 1. Omit q_bounds.")
            return OutcomeScale(), True
        columns = self.columns[None]
        values = np.concatenate([column.values[uncensored_masks[number - 1]] for number, column in columns.items()])
        scale = OutcomeScale.read(values, columns[max(columns)].name, q_bounds)
        return scale, bool(((values == scale.low) | (values == scale.high)).all())

    def build_endpoints(self, horizons: Sequence[int], scale: OutcomeScale) -> list[Endpoint]:
        endpoints = []
        for cause, columns in self.columns.items():
            rewards = {number: scale.to_unit(column.values) for number, column in columns.items()}
            for horizon in horizons:
                earlier_rewards = (rewards[number] if self.is_absorbing else None for number in range(1, horizon))
                endpoints.append(Endpoint(horizon, cause, columns[horizon].name, (*earlier_rewards, rewards[horizon])))
        return endpoints


def count_outcome_nodes(outcome: Any) -> int | None:
    """Return the number of nodes that `outcome` declares, or None for an end-of-study column."""
    name_lists = list(_group_by_cause(outcome).values())
    if not isinstance(outcome, Mapping | Repeated) and not is_name_list(outcome):
        return None
    if not all(map(is_name_list, name_lists)) or len(set(map(len, name_lists))) != 1:
        raise DataError(f"outcome={outcome!r} must list one column for each node, and as many for each cause.")
    return len(name_lists[0])


def is_name_list(names: Any) -> bool:
    return hasattr(names, "__len__") and not isinstance(names, str | bytes | Mapping)


def ensure_list(names: Any) -> list[Any]:
    """Convert None, one name or a collection of names to a list."""
    return [] if names is None else list(names) if is_name_list(names) else [names]


def _group_by_cause(outcome: Any) -> Mapping[Hashable | None, Any]:
    if isinstance(outcome, Mapping):
        return outcome
    return {None: outcome.columns if isinstance(outcome, Repeated) else outcome}
