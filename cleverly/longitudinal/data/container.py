"""`LongitudinalData`, and the parsing of the data arguments of a longitudinal estimator's `fit`."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from inspect import signature
from typing import Any

import numpy as np
import pandas as pd

from cleverly.data import Folds, Table, Units
from cleverly.exceptions import CapabilityError, DataError
from cleverly.longitudinal.data.long_panel import LongPanelIndex, convert_long_to_wide, write_long_panel
from cleverly.longitudinal.data.nodes import Panel
from cleverly.longitudinal.data.outcomes import Outcomes, ensure_list
from cleverly.longitudinal.data.probabilities import attach_known_probabilities
from cleverly.longitudinal.data.time_to_event import discretize_event_times, get_raw_columns, write_time_to_event
from cleverly.longitudinal.data.wide import WideLayout, read_nodes, write_wide
from cleverly.validation import reject_unknown_keywords


class LongitudinalData(Panel):
    """Validated data on units followed over T nodes: W, (L_1, A_1, C_1, Y_1), ..., (L_T, A_T, C_T, Y_T).

    W is the baseline covariates. Node t holds, in this order, covariates L_t, a treatment A_t, a censoring indicator
    C_t that is 1 while the unit is still observed, and any outcome Y_t. A unit is at risk until it is censored or
    has an event, and its later covariates and treatments are never read.

    Create an instance with `from_frame`, `from_long_panel` or `from_time_to_event`.

    Attributes
    ----------
    treatment_levels : tuple of tuple
        The levels of each treatment decision.
    """

    @staticmethod
    def from_frame(
        frame: Any,
        *,
        outcome: Any,
        treatment: Any,
        baseline: Any = (),
        time_varying: Any = None,
        censoring: Any = None,
        weights: Hashable | None = None,
        id: Hashable | None = None,
        treatment_probabilities: Any = None,
        censoring_probabilities: Any = None,
        continuous_treatment: Any = (),
    ) -> LongitudinalData:
        """Read the wide layout, which has one row per unit.

        Parameters
        ----------
        frame : pandas, polars or Arrow frame
            The data.
        outcome : column name, list, mapping or Repeated
            One column for an end-of-study outcome, a list with one column per node for an event, a mapping from each
            cause to such a list for competing events, or `Repeated([...])` for a measurement at every node.
        treatment : column name or list
            One column per node, or one name for a baseline treatment that is held over all nodes. A list in place of
            a node's column is a vector treatment.
        baseline : list of column names, default=()
            The covariates measured before the first node.
        time_varying : list of lists of column names, default=None
            For each node, the covariates measured before its treatment.
        censoring : list, default=None
            For each node, a column that is 1 while the unit is observed and 0 once it is censored, or None.
        weights : column name, default=None
            Fixed observation weights. A row of weight zero is ignored.
        id : column name, default=None
            Cluster labels.
        treatment_probabilities : mapping or array, default=None
            Known propensity scores, which replace the learner at their nodes. A mapping takes each treatment column
            to a mapping from levels to probabilities, or to the probability of the larger of two numeric levels. A
            probability is a column name, a float or n values. An (n, T) or (n, T, K) array covers all nodes.
        censoring_probabilities : mapping or array, default=None
            Known probabilities of remaining uncensored, in the same forms.
        continuous_treatment : list, bool or mapping, default=()
            The treatment columns that are continuous doses, True for all, or a mapping from each to its `Support`.

        Returns
        -------
        LongitudinalData

        Raises
        ------
        DataError
            If the roles disagree on the number of nodes, a value is missing for a unit at risk, a unit has an outcome
            or is observed after its censoring, an event is reversed, or a unit has two causes.
        CapabilityError
            If known probabilities are given for a continuous dose.
        """
        layout = WideLayout.read(outcome, treatment, time_varying, censoring, continuous_treatment)
        table = Table(frame)
        units = Units.read(table, weights, id)
        outcomes = Outcomes.read(table, outcome, len(layout.treatment))
        covariates = table.read_masked_design(ensure_list(baseline), units.included_mask)
        nodes = read_nodes(table, layout, covariates, outcomes, units)
        nodes = attach_known_probabilities(nodes, "treatment", treatment_probabilities, table)
        nodes = attach_known_probabilities(nodes, "censoring", censoring_probabilities, table)
        return LongitudinalData(tuple(nodes), covariates, outcomes, units)

    @staticmethod
    def from_long_panel(
        frame: Any,
        *,
        unit: Hashable,
        time: Hashable,
        treatment: Any,
        outcome: Any = None,
        event: Any = None,
        baseline: Any = (),
        time_varying: Any = (),
        censoring: Hashable | None = None,
        times: Sequence[Any] | None = None,
        weights: Hashable | None = None,
        cluster: Hashable | None = None,
        treatment_probabilities: Any = None,
        censoring_probabilities: Hashable | None = None,
        continuous_treatment: Any = (),
    ) -> LongitudinalData:
        """Read the long layout, which has one row per unit and decision time.

        A unit's rows end with the row of its censoring or event. Units are ordered by their sorted identifiers, and
        so must be any array passed to `fit`. A rule reads column "L" of node 2 as "L@2".

        Parameters
        ----------
        frame : pandas, polars or Arrow frame
            The data, in any row order.
        unit, time : column name
            The unit identifier and the decision time.
        treatment : column name or list
            The treatment, or the components of a vector treatment.
        outcome : column name or Repeated, default=None
            An end-of-study outcome, or `Repeated(column)`. Specify exactly one of `outcome` and `event`.
        event : column name or mapping, default=None
            A column that is 1 in the row of the event, or a mapping from causes to such columns.
        baseline : list of column names, default=()
            Covariates that are constant within each unit.
        time_varying : list of column names, default=()
            Covariates measured before the treatment of their row. A covariate may start late, but may not stop.
        censoring : column name, default=None
            A column that is 1 while the unit is observed, and 0 in the row of its censoring.
        times : sequence, default=None
            All decision times, in order. None sorts them, which is not possible for text.
        weights, cluster : column name, default=None
            Fixed observation weights and cluster labels, constant within each unit.
        treatment_probabilities : mapping, column name or float, default=None
            Known propensity scores: a mapping from levels to probabilities, or the probability of the larger of two
            numeric levels.
        censoring_probabilities : column name or float, default=None
            The known probability of remaining uncensored.
        continuous_treatment : list, bool or mapping, default=()
            As in `from_frame`.

        Returns
        -------
        LongitudinalData

        Raises
        ------
        DataError
            If a unit's rows have a gap or a duplicate, continue after its exit or stop without one, if a baseline
            column varies within a unit, if a covariate equals the outcome, or as in `from_frame`.
        """
        index = LongPanelIndex.read(Table(frame), unit, time, times)
        long_roles = {
            "treatment": treatment,
            "outcome": outcome,
            "event": event,
            "baseline": baseline,
            "time_varying": time_varying,
            "censoring": censoring,
            "weights": weights,
            "id": cluster,
            "treatment_probabilities": treatment_probabilities,
            "censoring_probabilities": censoring_probabilities,
            "continuous_treatment": continuous_treatment,
        }
        columns, roles = convert_long_to_wide(index, long_roles)
        return replace(LongitudinalData.from_frame(columns, **roles), decision_times=index.times)

    @staticmethod
    def from_time_to_event(
        frame: Any,
        *,
        time: Hashable,
        event: Hashable,
        treatment: Any,
        baseline: Any = (),
        grid: Sequence[float] | None = None,
        causes: Mapping[int, Hashable] | None = None,
        weights: Hashable | None = None,
        id: Hashable | None = None,
        treatment_probabilities: Any = None,
        time_varying: Any = None,
        continuous_treatment: Any = (),
    ) -> LongitudinalData:
        """Read the time-to-event layout, which has a time, an event code and a baseline treatment for each unit.

        Node k covers the interval (grid[k - 2], grid[k - 1]], and node 1 starts at 0. A unit censored at a grid time
        is observed through the node that ends there.

        Parameters
        ----------
        frame : pandas, polars or Arrow frame
            The data.
        time : column name
            The positive time of the event or of the censoring.
        event : column name
            The event code: 0 for censored, and 1, 2, ... for the causes.
        treatment : column name or list
            The baseline treatment, or the components of a vector treatment.
        baseline : list of column names, default=()
            The baseline covariates.
        grid : sequence of float, default=None
            The end of each node's interval. None is 1, 2, ... up to the last event, which requires integer times and
            at most 200 nodes.
        causes : mapping, default=None
            The name of each positive event code. None names several causes by their codes.
        weights, id : column name, default=None
            Fixed observation weights and cluster labels.
        treatment_probabilities : mapping, column name, float or array, default=None
            Known propensity scores: a mapping from levels to probabilities, or the probability of the larger of two
            numeric levels.
        time_varying : None, default=None
            Not supported by this layout.
        continuous_treatment : list, bool or mapping, default=()
            As in `from_frame`.

        Returns
        -------
        LongitudinalData

        Raises
        ------
        DataError
            If a time, an event code or `grid` is invalid, or if a unit is censored between two grid times.
        CapabilityError
            If `time_varying` is given.
        """
        if time_varying is not None:
            raise CapabilityError(
                "from_time_to_event has no time-varying covariates. Use from_long_panel or from_frame."
            )
        table = Table(frame)
        columns, roles, grid = discretize_event_times(table, time, event, grid, causes)
        unit_roles = {"treatment": treatment, "covariate": baseline, "weights": weights, "id": id}
        columns |= get_raw_columns(table, unit_roles, treatment_probabilities)
        names = ensure_list(treatment) or [None]
        treatment = tuple(names) if len(names) > 1 else names[0]
        data = LongitudinalData.from_frame(
            columns,
            treatment=[treatment] if len(names) > 1 else treatment,
            continuous_treatment=continuous_treatment,
            baseline=baseline,
            weights=weights,
            id=id,
            treatment_probabilities=None if treatment_probabilities is None else {treatment: treatment_probabilities},
            **roles,
        )
        return replace(data, grid=grid)

    def to_frame(self) -> pd.DataFrame:
        """Write the wide layout.

        Returns
        -------
        pandas.DataFrame
            One row per unit. Values after a unit's exit are missing, except that an event is carried forward.
            Weights of mean one are in `weight` and cluster codes in `cluster`. Known probabilities are omitted.
        """
        return write_wide(self)

    def to_long_panel(self) -> pd.DataFrame:
        """Write the long layout.

        Returns
        -------
        pandas.DataFrame
            One row for each `unit` and `time` at risk, with weights and clusters as in `to_frame`. Columns whose names
            differ only in a trailing node number become one column.

        Raises
        ------
        DataError
            If the nodes have different numbers of treatment columns.
        """
        return write_long_panel(self)

    def to_time_to_event(self) -> pd.DataFrame:
        """Write the time-to-event layout.

        Returns
        -------
        pandas.DataFrame
            One row per unit, with its last grid `time` and its `event` code, and weights and clusters as in
            `to_frame`. Causes are numbered from 1 in their declared order.

        Raises
        ------
        CapabilityError
            Unless the data have an event outcome, one baseline treatment, no time-varying covariate and no censoring
            at the first node.
        """
        return write_time_to_event(self)

    @property
    def treatment_levels(self) -> tuple[tuple[Any, ...], ...]:
        """The levels of each treatment decision, sorted or in a categorical's own order. A dose has none."""
        treatments = [node.treatment.treatment for node in self.nodes[: self.decision_count]]
        return tuple((treatment.categorical_components and treatment.column.levels) or () for treatment in treatments)

    def describe(self) -> list[str]:
        """Return the lines of a result's summary that describe the layout."""
        lines, node_count = [], len(self.nodes)
        if self.decision_count < node_count:
            name = self.nodes[0].treatment.treatment.name
            lines.append(f"treatment: one baseline decision {name!r}, held over {node_count} nodes")
        if dose_names := [str(dose.name) for node in self.nodes for dose in node.treatment.treatment.doses]:
            lines.append(f"continuous treatment: {', '.join(dose_names)}")
        if self.grid:
            lines.append(f"grid: {', '.join(f'{time:g}' for time in self.grid)}")
        if self.decision_times:
            lines.append(f"long panel: decision times {', '.join(map(str, self.decision_times))}")
        decisions = [decision for node in self.nodes for decision in node.decisions if decision.is_declared]
        if names := [str(decision.column.name) for decision in decisions if decision.known_probabilities is not None]:
            lines.append(f"known mechanisms: {', '.join(names)}")
        return lines

    def __repr__(self) -> str:
        heading = f"LongitudinalData: {self.units.included_count} units over {len(self.nodes)} nodes"
        return "; ".join([heading, *self.describe()])


_FIT_KEYWORDS = ("folds", "predictions", *signature(LongitudinalData.from_frame).parameters)
_POINT_KEYWORD_HINTS = {
    "policies": "Pass each policy as a regimen, as in LTMLE([Shift(0), Shift(0.5, cap=4)]).",
    "covariates": "List them as baseline= and time_varying=.",
    "delta": "Record a missing outcome in the last censoring column, so that it enters the cumulative product.",
    "intermediate": "A controlled direct effect over time is a different estimand, with its own identification.",
}


def read_data(frame: Any, roles: dict[str, Any]) -> LongitudinalData:
    """Read the data arguments of `fit`: a wide frame with its column roles, or a `LongitudinalData` with none."""
    for keyword in roles.keys() & _POINT_KEYWORD_HINTS.keys():
        raise CapabilityError(f"A longitudinal fit takes no {keyword}=. {_POINT_KEYWORD_HINTS[keyword]}")
    reject_unknown_keywords("fit", roles, _FIT_KEYWORDS)
    if not isinstance(frame, LongitudinalData):
        return LongitudinalData.from_frame(frame, **roles)
    if roles:
        raise DataError(f"A LongitudinalData already has its roles. Pass {', '.join(roles)} when creating it.")
    return frame


def read_folds(folds: Any, frame: Any, data: LongitudinalData) -> Folds:
    """Read the `folds` argument of `fit`: one label per unit, or the name of a column of a wide `frame`."""
    if frame is not data:
        return Folds.read(Table(frame), folds, data.units)
    if np.ndim(folds) == 0:
        raise DataError(
            f"folds={folds!r} names a column, but a LongitudinalData has none. Pass one label for each unit."
        )
    return Folds.read(Table({"included": data.units.included_mask}), folds, data.units)
