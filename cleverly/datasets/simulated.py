"""Simulated longitudinal data. The true values are derived from each `Law` by quadrature."""

from collections.abc import Mapping
from functools import cache
from typing import Any, Literal

import numpy as np
import pandas as pd
from scipy.special import expit

from cleverly.evidence.laws.formulas import Formula
from cleverly.evidence.laws.law import Law
from cleverly.evidence.laws.nodes import Bernoulli, Node, Normal
from cleverly.evidence.laws.targets import Target, mean
from cleverly.exceptions import DataError
from cleverly.longitudinal import LongitudinalData
from cleverly.validation import check_integer

type SimulatedData = tuple[pd.DataFrame, dict[str, float]]
_VISIT_COUNT = 5  # of `make_point_survival`


def make_longitudinal(n: int = 1000, seed: int | None = None) -> SimulatedData:
    """Simulate two treatment nodes with censoring and an end-of-study outcome.

    Parameters
    ----------
    n : int, default=1000
        The number of units.
    seed : int, optional
        The random seed. By default, fresh entropy.

    Returns
    -------
    frame : pandas.DataFrame
        The columns W1, W2, A1, C1, L2, A2, C2 and Y. L2 is affected by A1 and confounds A2.
    truth : dict of str to float
        The true value of each estimand under the regimens "always" and "never", with "never" as the reference.
    """
    return _simulate_with_truth(_make_end_of_study_law(), n, seed)


def make_longitudinal_survival(n: int = 1000, seed: int | None = None) -> SimulatedData:
    """Simulate two treatment nodes with censoring and a survival outcome.

    Parameters
    ----------
    n : int, default=1000
        The number of units.
    seed : int, optional
        The random seed. By default, fresh entropy.

    Returns
    -------
    frame : pandas.DataFrame
        The columns W1, W2, A1, C1, Y1, L2, A2, C2 and Y2. An event indicator uncensored 1 after the event.
    truth : dict of str to float
        The true value of each estimand under the regimens "always" and "never", with "never" as the reference.
    """
    return _simulate_with_truth(_make_survival_law(), n, seed)


def make_longitudinal_competing(n: int = 1000, seed: int | None = None) -> SimulatedData:
    """Simulate two treatment nodes with censoring and two competing risks.

    Parameters
    ----------
    n : int, default=1000
        The number of units.
    seed : int, optional
        The random seed. By default, fresh entropy.

    Returns
    -------
    frame : pandas.DataFrame
        The columns of `make_longitudinal_survival`, with "relapse" (R1, R2) and "death" (D1, D2) in place of Y.
    truth : dict of str to float
        The true value of each estimand under the regimens "always" and "never", with "never" as the reference.
    """
    return _simulate_with_truth(_make_competing_risks_law(), n, seed)


def make_point_survival(
    n: int = 1000,
    seed: int | None = None,
    layout: Literal["time_to_event", "wide"] = "time_to_event",
    hazard_scale: Mapping[int, float] | None = None,
) -> SimulatedData:
    """Simulate a baseline treatment and a survival outcome over five visits.

    Parameters
    ----------
    n : int, default=1000
        The number of units.
    seed : int, optional
        The random seed. By default, fresh entropy.
    layout : {"time_to_event", "wide"}, default="time_to_event"
        Whether follow-up is the columns `time` and `event`, or C1, Y1, ..., C5, Y5.
    hazard_scale : mapping of int to float, optional
        Factors in [0, 1] that multiply the hazard at the given visits, numbered from 1.

    Returns
    -------
    frame : pandas.DataFrame
        The covariates W1 and W2, the treatment A, and the follow-up columns of `layout`.
    truth : dict of str to float
        The true value of each estimand under the regimens "always" and "never", with "never" as the reference.
    """
    scales = hazard_scale or {}
    if layout not in ("time_to_event", "wide"):
        raise DataError(f"layout must be 'time_to_event' or 'wide', not {layout!r}.")
    if not all(visit in range(1, _VISIT_COUNT + 1) and 0 <= scale <= 1 for visit, scale in scales.items()):
        raise DataError(f"hazard_scale must map visits from 1 to {_VISIT_COUNT} to factors in [0, 1], not {scales!r}.")
    frame, truth = _simulate_with_truth(
        _make_point_survival_law(tuple(scales.get(t, 1.0) for t in range(1, _VISIT_COUNT + 1))), n, seed
    )
    if layout == "wide":
        return frame, truth
    events, censoring = ([f"{letter}{t}" for t in range(1, _VISIT_COUNT + 1)] for letter in "YC")
    data = LongitudinalData.from_frame(frame, outcome=events, treatment="A", baseline=["W1", "W2"], censoring=censoring)
    return data.to_time_to_event(), truth


def _simulate_with_truth(law: Law, n: int, seed: int | None) -> SimulatedData:
    check_integer("n", n, 1)
    return law.sample(n, seed), {name: law.truth(name).value for name in law.targets}


def _make_targets(family: str, outcomes: Mapping[str, str], arms: list[str], censoring: list[str]) -> dict[str, Target]:
    """`outcomes` maps the suffix of an estimand's name to its outcome column."""
    targets, uncensored = {}, dict.fromkeys(censoring, 1)
    for suffix, column in outcomes.items():
        always, never = (mean(column, **dict.fromkeys(arms, arm), **uncensored) for arm in (1, 0))
        targets[f"{family}_regimen[always{suffix}]"] = always
        targets[f"{family}_regimen[never{suffix}]"] = never
        targets[f"ate_regimen[always vs never{suffix}]"] = always - never
    return targets


def _make_first_nodes() -> dict[str, Any]:
    return {
        "W1": Normal(),
        "W2": Bernoulli(0.5),
        "A1": Bernoulli(lambda W1, W2: expit(0.5 * W1 - 0.4 * W2 + 0.2)),
        "C1": Bernoulli(lambda W1, A1: expit(2.6 - 0.3 * W1 + 0.2 * A1)),
    }


def _make_second_nodes(when: Any) -> dict[str, Any]:
    return {
        "L2": Normal(lambda W1, A1: 0.5 * W1 - 0.6 * A1, when=when),
        "A2": Bernoulli(lambda L2, A1: expit(0.6 * L2 + 1.2 * A1 - 0.4), when=when),
        "C2": Bernoulli(lambda L2: expit(2.5 - 0.3 * L2), when=when),
    }


def _make_carry_forward(column: str) -> Formula:
    """Make the value of an event indicator outside the risk set: 1 after the event, and missing after censoring."""
    return Formula.from_function(lambda **nodes: np.where(nodes[column] == 1, 1.0, np.nan), column)


def _make_bernoulli_node(p: Any, when: Formula, otherwise: Formula | None = None) -> Node:
    node = Bernoulli(p)
    node.when, node.otherwise = when, otherwise or node.otherwise
    return node


@cache
def _make_end_of_study_law() -> Law:
    return Law(
        **_make_first_nodes(),
        **_make_second_nodes("C1"),
        Y=Bernoulli(lambda W1, W2, A1, L2, A2: expit(0.3 * W1 + 0.4 * W2 + 0.6 * L2 - 0.3 * A1 - 0.5 * A2), when="C2"),
        targets=_make_targets("ey", {"": "Y"}, ["A1", "A2"], ["C1", "C2"]),
    )


@cache
def _make_survival_law() -> Law:
    return Law(
        **_make_first_nodes(),
        Y1=Bernoulli(lambda W1, A1: expit(0.4 * W1 - 0.5 * A1 - 1.4), when="C1"),
        **_make_second_nodes(lambda Y1: Y1 == 0),
        Y2=Bernoulli(
            lambda W2, L2, A2: expit(0.3 * W2 + 0.5 * L2 - 0.5 * A2 - 1.3),
            when="C2",
            otherwise=lambda Y1: np.where(Y1 == 1, 1.0, np.nan),
        ),
        targets=_make_targets("risk", {" @ t=1": "Y1", " @ t=2": "Y2"}, ["A1", "A2"], ["C1", "C2"]),
    )


@cache
def _make_competing_risks_law() -> Law:
    columns = {f", {cause} @ t={t}": f"{cause[0].upper()}{t}" for cause in ("relapse", "death") for t in (1, 2)}
    return Law(
        **_make_first_nodes(),
        R1=Bernoulli(lambda W1, A1: expit(0.4 * W1 - 0.6 * A1 - 1.6), when="C1"),
        D1=Bernoulli(lambda W2, A1, R1: (1 - R1) * expit(0.4 * W2 + 0.2 * A1 - 2.0), when="C1"),
        **_make_second_nodes(lambda R1, D1: R1 + D1 == 0),
        R2=Bernoulli(
            lambda L2, A2: expit(0.5 * L2 - 0.6 * A2 - 1.3),
            when="C2",
            otherwise=lambda R1, D1: np.where(R1 + D1 == 1, R1, np.nan),
        ),
        D2=Bernoulli(
            lambda L2, A2, R2: (1 - R2) * expit(0.3 * L2 + 0.2 * A2 - 1.8),
            when="C2",
            otherwise=lambda R1, D1: np.where(R1 + D1 == 1, D1, np.nan),
        ),
        targets=_make_targets("cif", columns, ["A1", "A2"], ["C1", "C2"]),
    )


@cache
def _make_point_survival_law(scales: tuple[float, ...]) -> Law:
    def make_hazard(scale: float) -> Any:
        return lambda W1, W2, A: scale * expit(0.4 * W1 + 0.3 * W2 - 0.5 * A - 1.9)

    nodes: dict[str, Any] = {
        "W1": Normal(),
        "W2": Bernoulli(0.5),
        "A": Bernoulli(lambda W1, W2: expit(0.5 * W1 - 0.4 * W2 + 0.2)),
        "C1": Bernoulli(1.0),
        "Y1": Bernoulli(make_hazard(scales[0])),
    }
    for t, scale in enumerate(scales[1:], start=2):
        nodes[f"C{t}"] = _make_bernoulli_node(
            lambda W1, A: expit(2.8 - 0.3 * W1 + 0.2 * A), Formula.from_node_values({f"Y{t - 1}": 0})
        )
        nodes[f"Y{t}"] = _make_bernoulli_node(
            make_hazard(scale), Formula.from_node_values({f"C{t}": 1}), _make_carry_forward(f"Y{t - 1}")
        )
    visits = range(1, len(scales) + 1)
    return Law(
        **nodes,
        targets=_make_targets("risk", {f" @ t={t}": f"Y{t}" for t in visits}, ["A"], [f"C{t}" for t in visits]),
    )
