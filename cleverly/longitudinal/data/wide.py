"""The wide layout: one row per unit. The other layouts are converted to it, so all are validated here."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from cleverly.data import Column, Design, Table, Units
from cleverly.data.arrays import BoolArray
from cleverly.exceptions import DataError, MissingValueError
from cleverly.interventions import Support, Treatment, read_dose_supports
from cleverly.longitudinal.data.nodes import CENSORING_HINT, UNCENSORED_CODE, Decision, Node, Panel
from cleverly.longitudinal.data.outcomes import Outcomes, count_outcome_nodes, ensure_list, is_name_list
from cleverly.validation import format_count

# Each message follows "The <role> column <name>", and {} is the row count.
_INVALID_CENSORING = f"is missing, or neither 0 nor 1, in {{}} at risk. {CENSORING_HINT}"
_NONMONOTONE_CENSORING = f"is 1 in {{}} censored at an earlier node, but censoring must be monotone. {CENSORING_HINT}"
_ALL_CENSORED = f"censors every unit at risk. {CENSORING_HINT}"
_MISSING_OUTCOME = f"is missing in {{}} still under observation. Record these as censored. {CENSORING_HINT}"
_OUTCOME_AFTER_CENSORING = f"records an outcome in {{}} already censored. {CENSORING_HINT}"
_INVALID_EVENT = (
    "is neither 0 nor 1 in {}. A list of columns declares an event; "
    "for a measurement at each node, pass outcome=Repeated([...])."
)
_CHANGED_AFTER_EVENT = (
    "changes after the event in {}. An event ends follow-up, so carry it forward or leave it missing. "
    "For an outcome that can recur, pass outcome=Repeated([...])."
)
_MULTIPLE_CAUSES = "conflicts with another cause: two causes are recorded in {}. Keep the first to occur."


class WideLayout(NamedTuple):
    """The column names of each node. None stands for a node without a treatment or without a censoring column."""

    treatment: list[list[Hashable] | None]
    time_varying: list[list[Hashable]]
    censoring: list[Hashable | None]
    supports: Mapping[Hashable, Support]  # of the continuous treatment columns

    @staticmethod
    def read(outcome: Any, treatment: Any, time_varying: Any, censoring: Any, continuous_treatment: Any) -> WideLayout:
        if treatment is None or any(name is None for name in ensure_list(treatment)):
            raise DataError("treatment contains None. Specify a column for each node, or one for a held treatment.")
        decisions: list[Any] = [ensure_list(names) for names in ensure_list(treatment)]
        is_held = not is_name_list(treatment) or (len(decisions) == 1 and len(decisions[0]) > 1)
        lengths = {
            "treatment": None if is_held else len(decisions),
            "outcome": count_outcome_nodes(outcome),
            "censoring": None if censoring is None else len(ensure_list(censoring)),
            "time_varying": None if time_varying is None else len(ensure_list(time_varying)),
        }
        node_count, *other_counts = {length for length in lengths.values() if length is not None} or {1}
        if other_counts or not node_count:
            details = ", ".join(f"{role} has {length}" for role, length in lengths.items() if length is not None)
            raise DataError(
                f"Each list requires one entry per node, but {details}. "
                "Use [] for a node without covariates, and None for a node without censoring."
            )
        return WideLayout(
            decisions + [None] * (node_count - len(decisions)),
            [ensure_list(names) for names in ensure_list(time_varying) or [[]] * node_count],
            ensure_list(censoring) or [None] * node_count,
            read_dose_supports(continuous_treatment, [name for names in decisions for name in names]),
        )


def read_nodes(table: Table, layout: WideLayout, baseline: Design, outcomes: Outcomes, units: Units) -> list[Node]:
    """Read the columns of each node among its units at risk. The earliest node with an error is reported."""
    row_count, nodes = table.row_count, []
    covariates, treatments = baseline.columns, tuple[Column, ...]()
    at_risk_masks, indicators, errors = _read_follow_up(table, layout.censoring, outcomes, units.included_mask)
    for index, at_risk_mask in enumerate(at_risk_masks):
        number, treatment_names = index + 1, layout.treatment[index]
        uncensored_mask = at_risk_mask & indicators[index]
        if not at_risk_mask.any():
            raise DataError(f"No unit is at risk at node {number}. Remove that node and all later ones.")
        try:
            time_varying = table.read_masked_design(layout.time_varying[index], at_risk_mask).columns
            covariates += time_varying
            history = Design(covariates + treatments, row_count)
            if treatment_names is None:
                treatment = Decision.make_constant("treatment", history)
            else:
                variable = Treatment.read(table, treatment_names, layout.supports, at_risk_mask)
                treatment = Decision("treatment", variable, history)
                treatments += variable.predictors
        except MissingValueError as error:
            raise MissingValueError(
                f"At node {number}, among the units at risk: {error} "
                f"A unit that dropped out requires a censoring column. {CENSORING_HINT}"
            ) from None
        if number in errors:
            raise DataError(errors[number])
        history = Design(covariates + treatments, row_count)
        if (censoring_name := layout.censoring[index]) is None:
            censoring = Decision.make_constant("censoring", history)
        else:
            indicator = Column(censoring_name, indicators[index].astype(np.intp), (0, UNCENSORED_CODE))
            censoring = Decision("censoring", Treatment.from_column(indicator), history)
        design = Design(covariates, row_count)
        nodes.append(Node(number, time_varying, design, treatment, censoring, at_risk_mask, uncensored_mask))
        if not outcomes.is_absorbing:
            for column in outcomes.get_columns(number):
                covariates += (column.with_values(np.where(uncensored_mask, column.values, 0)),)
    return nodes


def write_wide(panel: Panel) -> pd.DataFrame:
    columns = panel.get_unit_columns()
    carried_values = np.full((len(panel.outcomes.causes), panel.baseline.row_count), np.nan)
    for node in panel.nodes:
        for column in (*node.time_varying, *node.decision_columns):
            columns[column.name] = pd.Series(column.decode()).where(node.at_risk_mask)
        if outcomes := panel.outcomes.get_columns(node.number):
            values = np.where(node.uncensored_mask, [column.values for column in outcomes], carried_values)
            columns.update(zip([column.name for column in outcomes], values, strict=True))
            carried_values = np.where(panel.outcomes.is_absorbing & (values == 1).any(axis=0), values, np.nan)
    return pd.DataFrame(columns)


def _read_follow_up(
    table: Table, censoring_names: Sequence[Hashable | None], outcomes: Outcomes, included_mask: BoolArray
) -> tuple[BoolArray, BoolArray, dict[int, str]]:
    """Return the at-risk masks (T, n), the censoring indicators (T, n), and the first error of each node, by number.

    An indicator is True where the censoring column is 1, and at a node that has no such column.
    """
    codes = np.empty((len(censoring_names), table.row_count))
    for row, name in zip(codes, censoring_names, strict=True):
        row[:] = UNCENSORED_CODE if name is None else table.read_numeric_column(name, "censoring", allow_missing=True)
    # (J, T, n) for J causes, or (1, 1, n) for an end-of-study outcome.
    values = np.array([[column.values for column in columns.values()] for columns in outcomes.columns.values()])
    indicators, is_missing = codes == UNCENSORED_CODE, np.isnan(values)
    is_recorded = values == 1 if outcomes.is_absorbing else ~is_missing
    continues = indicators & ~is_recorded.any(axis=0) if outcomes.is_absorbing else indicators
    at_risk = np.array(list(accumulate(continues[:-1], np.logical_and, initial=included_mask)))
    is_uncensored, is_censored, has_exited = at_risk & indicators, at_risk & ~indicators, ~at_risk
    is_ever_censored, is_observed = is_censored.any(axis=0), is_uncensored[-values.shape[1] :]

    has_column = np.array([[name is not None] for name in censoring_names])
    violations = {
        _INVALID_CENSORING: is_censored & (codes != 0),
        _NONMONOTONE_CENSORING: is_ever_censored & has_exited & indicators & has_column,
        _ALL_CENSORED: at_risk & ~is_uncensored.any(axis=1, keepdims=True),
    }
    errors = list(_format_violations(violations, "censoring", list(enumerate(censoring_names, start=1))))
    violations = {
        _MISSING_OUTCOME: is_missing & is_observed,
        _OUTCOME_AFTER_CENSORING: is_recorded & is_ever_censored & ~is_observed,
    }
    if outcomes.is_absorbing:
        is_zero, is_event = values == 0, is_recorded & is_uncensored
        has_cause = is_event.any(axis=1, keepdims=True)
        has_other_cause = has_cause.any(axis=0) & ~has_cause
        violations[_INVALID_EVENT] = is_uncensored & ~(is_recorded | is_zero)
        violations[_CHANGED_AFTER_EVENT] = has_exited & ((has_cause & is_zero) | (has_other_cause & is_recorded))
        if len(is_event) > 1:
            violations[_MULTIPLE_CAUSES] = is_event & (is_event.sum(axis=0, dtype=np.uint16) > 1)
    names = [(number, column.name) for columns in outcomes.columns.values() for number, column in columns.items()]
    errors += _format_violations(violations, "outcome", names)
    return at_risk, indicators, dict(reversed(errors))


def _format_violations(
    violations: dict[str, BoolArray], role: str, numbered_names: Sequence[tuple[int, Hashable]]
) -> Iterator[tuple[int, str]]:
    """Yield (node number, message) for each column that has a violation. A mask has one row per column."""
    for template, mask in violations.items():
        if np.count_nonzero(mask):
            for (number, name), count in zip(numbered_names, mask.sum(axis=-1).ravel().tolist(), strict=True):
                if count:
                    yield number, f"The {role} column {name!r} {template.format(format_count(count))}"
