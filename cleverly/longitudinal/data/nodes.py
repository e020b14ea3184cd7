"""Longitudinal data in memory. A node holds covariates L_t, treatment A_t, censoring C_t and any outcome Y_t."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np

from cleverly.data import Column, Design, Units
from cleverly.data.arrays import BoolArray, FloatArray
from cleverly.exceptions import DataError
from cleverly.interventions import Treatment
from cleverly.longitudinal.data.outcomes import Outcomes

UNCENSORED_CODE = 1
CENSORING_HINT = "In a censoring column 1 means still observed, and 0 means censored."


@dataclass(frozen=True, eq=False)
class Decision:
    """A variable that a regimen intervenes on: a treatment or a censoring indicator. Arrays span all n rows."""

    role: str  # "treatment" or "censoring"
    treatment: Treatment  # the variable itself, in either role
    history: Design  # all columns that precede it
    known_probabilities: FloatArray | None = None  # (K, n), if the user declared them
    is_declared: bool = True  # False if the data have no such column

    @staticmethod
    def make_constant(role: str, history: Design) -> Decision:
        """Make a one-level decision, for a held treatment or a node without a censoring column."""
        column = Column(role, np.broadcast_to(np.intp(0), history.row_count), (UNCENSORED_CODE,))
        probabilities = np.broadcast_to(1.0, (1, history.row_count))
        return Decision(role, Treatment.from_column(column), history, probabilities, is_declared=False)

    @property
    def column(self) -> Column:
        """The categorical column: the joint level of a vector treatment, and a single level for a dose."""
        return self.treatment.column


@dataclass(frozen=True, eq=False)
class Node:
    number: int  # starts at 1
    time_varying: tuple[Column, ...]  # L_t
    covariates: Design  # the baseline, time-varying covariates through L_t, and earlier repeated outcomes
    treatment: Decision
    censoring: Decision
    at_risk_mask: BoolArray  # positive weight, and no censoring or event before this node
    uncensored_mask: BoolArray  # at risk, and not censored at this node

    @property
    def decisions(self) -> tuple[Decision, Decision]:
        return self.treatment, self.censoring

    @property
    def decision_columns(self) -> tuple[Column, ...]:
        """The treatment and censoring columns that the data have at this node."""
        return tuple(
            column for decision in self.decisions if decision.is_declared for column in decision.treatment.components
        )


@dataclass(frozen=True, eq=False, repr=False)
class Panel:
    """The contents of a `LongitudinalData`, independent of any layout. The writers of each layout take this."""

    nodes: tuple[Node, ...]
    baseline: Design
    outcomes: Outcomes
    units: Units
    grid: tuple[float, ...] | None = None  # the end of each node's interval, for time-to-event input
    decision_times: tuple[Any, ...] | None = None  # the time labels, for long-panel input

    @property
    def times(self) -> tuple[Any, ...]:
        """The time of each node: its grid time, its decision time, or its number."""
        return self.grid or self.decision_times or tuple(range(1, len(self.nodes) + 1))

    @property
    def decision_count(self) -> int:
        """The number of nodes that have a treatment column."""
        return sum(node.treatment.is_declared for node in self.nodes)

    def get_unit_columns(self) -> dict[Hashable, Any]:
        """Return the baseline covariates, with `weight` (of mean one) and `cluster` if the data have them."""
        columns: dict[Hashable, Any] = {column.name: column.decode() for column in self.baseline.columns}
        if self.units.is_weighted or self.units.included_count < self.baseline.row_count:
            columns[self.make_unique_name("weight")] = self.units.weights
        if self.units.clusters is not None:
            columns[self.make_unique_name("cluster")] = self.units.clusters
        return columns

    def make_unique_name(self, name: Hashable) -> Hashable:
        """Append underscores to the name of a generated column until no declared column has it."""
        columns = list(self.baseline.columns)
        for node in self.nodes:
            columns += *node.time_varying, *node.decision_columns, node.treatment.column, node.censoring.column
            columns += self.outcomes.get_columns(node.number)
        while any(column.name == name for column in columns):
            name = f"{name}_"
        return name


def find_node_number(time: Any, keyword: str, grid: tuple[float, ...] | None, node_count: int) -> int:
    """Return the number of the node at a grid time. Without a grid, `time` must be a node number."""
    node_times = grid or range(1, node_count + 1)
    if isinstance(time, int | float | np.number) and not isinstance(time, bool):
        for number, node_time in enumerate(node_times, start=1):
            if abs(time - node_time) <= 1e-9 * node_time:
                return number
    valid_times = ", ".join(f"{node_time:g}" for node_time in node_times)
    raise DataError(f"{keyword} contains {time!r}. The {'grid times' if grid else 'nodes'} are {valid_times}.")
