"""Parse the `regimens` argument into a label and one intervention per node for each regimen."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from cleverly.exceptions import CapabilityError, DataError
from cleverly.interventions.deterministic import DynamicRule, NoIntervention, StaticIntervention
from cleverly.interventions.kernel import Intervention, require_known


@dataclass(frozen=True)
class DynamicRegimen:
    """A labeled treatment plan whose entries may depend on the history.

    Parameters
    ----------
    label : str
        The name of the regimen in the results.
    plan : entry or sequence of entries
        One entry for each treatment node, or a single entry for all. An entry is a treatment level, a rule, or an
        intervention such as `Stochastic` or `Shift`. A rule maps the frame of the covariates measured so far to one
        level for each row.
    rule_kind : str or None, default=None
        Must be "known" if `plan` contains a rule. It declares that the rule was specified before the data were seen.
    """

    label: str
    plan: Any
    rule_kind: str | None = None

    def __post_init__(self) -> None:
        if isinstance(self.plan, Iterator) or _is_sequence(self.plan):
            object.__setattr__(self, "plan", tuple(self.plan))


def read_regimens(regimens: Any, node_count: int, decision_count: int) -> dict[str, tuple[Intervention, ...]]:
    """Return each regimen's intervention at every node. Only the first `decision_count` nodes have a treatment."""
    if isinstance(regimens, Mapping):
        regimen_list = [_read_labeled_plan(label, plan) for label, plan in regimens.items()]
    else:
        regimen_list = [
            _read_list_item(item, regimens) for item in (regimens if _is_sequence(regimens) else [regimens])
        ]
    plans: dict[str, tuple[Intervention, ...]] = {}
    for regimen in regimen_list:
        label = str(regimen.label)
        if label in plans:
            raise DataError(f"Two regimens have the label {label!r}. Labels must be unique.")
        interventions = [_read_entry(entry, regimen) for entry in _expand_plan(regimen, node_count, decision_count)]
        plans[label] = (*interventions, *[NoIntervention()] * (node_count - decision_count))
    if not plans:
        raise DataError("regimens is empty. Specify at least one, as in {'always': 1, 'never': 0}.")
    return plans


def _read_list_item(item: Any, regimens: Any) -> DynamicRegimen:
    """Accept a `DynamicRegimen`, or a named intervention, which is applied at every node."""
    if isinstance(item, DynamicRegimen):
        return item
    if _is_intervention(item) and (label := getattr(item, "label", None) or getattr(item, "name", None)):
        return DynamicRegimen(label, item)
    raise DataError(
        "regimens must map labels to plans, as in {'always': 1, 'late': [0, 1]}, "
        f"or be a list of DynamicRegimen or of policies. Got a {type(regimens).__name__}."
    )


def _read_labeled_plan(label: Any, plan: Any) -> DynamicRegimen:
    if isinstance(plan, DynamicRegimen):
        return DynamicRegimen(label, plan.plan, plan.rule_kind)
    if isinstance(plan, Iterator):
        raise DataError(f"The plan of {label!r} is an iterator, which the first fit would exhaust. Use a tuple.")
    if any(callable(entry) and not _is_intervention(entry) for entry in (plan if _is_sequence(plan) else [plan])):
        raise CapabilityError(
            f"The plan of {label!r} contains a function without a rule_kind. If the rule was specified before the "
            f"data were seen, use DynamicRegimen({label!r}, plan, rule_kind='known')."
        )
    return DynamicRegimen(label, plan)


def _expand_plan(regimen: DynamicRegimen, node_count: int, decision_count: int) -> tuple[Any, ...]:
    """Return one plan entry for each treatment decision."""
    plan = regimen.plan
    if not isinstance(plan, tuple):
        return (plan,) * decision_count
    if len(plan) == decision_count:
        return plan
    if decision_count == node_count:
        raise DataError(
            f"The plan of {regimen.label!r} has {len(plan)} entries for {node_count} treatment nodes. "
            "Specify one entry for each node, or a single entry for all."
        )
    if len(plan) == node_count and all(np.isscalar(entry) and entry == plan[0] for entry in plan):
        return plan[:1]
    raise DataError(
        f"The treatment is one baseline decision, held over {node_count} nodes, so the plan of {regimen.label!r} "
        "takes one entry. To switch arms, specify a treatment column for each node."
    )


def _read_entry(entry: Any, regimen: DynamicRegimen) -> Intervention:
    if _is_intervention(entry):
        return entry
    if callable(entry):
        require_known("rule_kind", regimen.rule_kind, f"The regimen {regimen.label!r}")
        return DynamicRule(entry)
    if isinstance(entry, list | tuple) and all(map(pd.api.types.is_scalar, entry)):
        return StaticIntervention(tuple(entry))
    if not pd.api.types.is_scalar(entry):
        raise DataError(
            f"The plan of {regimen.label!r} contains a {type(entry).__name__}. "
            "An entry must be a treatment level, a rule, or a policy such as Stochastic or Shift."
        )
    return StaticIntervention(entry)


def _is_intervention(entry: Any) -> bool:
    return hasattr(entry, "build_kernel")


def _is_sequence(plan: Any) -> bool:
    return isinstance(plan, list | tuple | range | np.ndarray | pd.Series)
