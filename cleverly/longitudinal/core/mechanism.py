"""Read or fit the propensity scores, the censoring probabilities and the density ratios of continuous doses.

Each probability is fitted once for all regimens, on every unit at risk and given its observed history. A regimen reads
it only on its followers, whose observed history agrees with the regimen. A dose's ratio belongs to one regimen.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from cleverly.data import Column, Design, Folds
from cleverly.data.arrays import scatter_rows
from cleverly.exceptions import DataError
from cleverly.interventions import DensityRatioMethod, attach_supplied_ratio
from cleverly.longitudinal.core.problem import Problem
from cleverly.longitudinal.core.regimen_nodes import RegimenNode, RegimenNodes
from cleverly.longitudinal.core.regimen_paths import Mechanism
from cleverly.longitudinal.data import LongitudinalData, Node, read_probabilities, split_by_column
from cleverly.validation import format_count


def read_provided_mechanism(data: LongitudinalData, predictions: Any, ratio_method: DensityRatioMethod) -> Mechanism:
    """Return the probabilities of each decision that needs no learner, because they are known or in `predictions`.

    They are NaN at a dose whose whole ratio is classified or supplied, where nothing reads them.
    """
    if not isinstance(predictions, Mapping | None):
        raise DataError("predictions must map treatment and censoring columns to their probabilities.")
    row_count = data.baseline.row_count
    decisions = [(node, decision) for node in data.nodes for decision in node.decisions]
    mechanism = {
        decision: decision.known_probabilities[None]
        for _, decision in decisions
        if decision.known_probabilities is not None
    }
    names = [decision.treatment.name for _, decision in decisions if decision not in mechanism]
    supplied = split_by_column(predictions, names, row_count, "predictions")
    for node, decision in decisions:
        if decision.treatment.doses:
            if not ratio_method.requires_propensity(decision.treatment) or decision.treatment.name in supplied:
                mechanism[decision] = np.broadcast_to(np.nan, (1, decision.column.width + 1, row_count))
        elif decision not in mechanism and decision.column.name in supplied:
            entry = supplied[decision.column.name]
            mechanism[decision] = read_probabilities(entry, decision, node.at_risk_mask, None, "predictions")[None]
    return mechanism


def attach_supplied_ratios(regimens: RegimenNodes, predictions: Mapping[Any, Any]) -> RegimenNodes:
    """Read the density ratios in `predictions`, which maps a dose to {regimen: ratio}, or to the only regimen's."""

    def attach_ratio(regimen: str, regimen_node: RegimenNode) -> RegimenNode:
        treatment = regimen_node.node.treatment.treatment
        if not treatment.doses or (ratio := predictions.get(treatment.name)) is None:
            return regimen_node
        keyword = f"predictions[{treatment.name!r}]"
        if isinstance(ratio, Mapping):
            ratio = {str(label): values for label, values in ratio.items()}.get(regimen)
            keyword += f"[{regimen!r}]"
        elif len(regimens) > 1:
            raise DataError(f"{keyword} must map each of the regimens {list(regimens)} to its density ratio.")
        row_count = regimen_node.node.covariates.row_count
        return replace(regimen_node, kernel=attach_supplied_ratio(regimen_node.kernel, ratio, row_count, keyword))

    return {regimen: [attach_ratio(regimen, node) for node in nodes] for regimen, nodes in regimens.items()}


def check_treatment_levels(node: Node, folds: Folds) -> None:
    """Require every training fold to have each arm of the first node, and each of three or more arms at a later one."""
    column = node.treatment.column
    if folds.count == 1 or column.width < (1 if node.number == 1 else 2):
        return
    for level, counts in zip(column.levels or (), folds.count_levels(column, node.at_risk_mask), strict=True):
        if np.count_nonzero(counts) < 2:
            raise DataError(
                f"Level {level!r} of {column.name!r} has {format_count(counts.sum())}, all in one fold, so that fold's "
                "propensity model has no training row for it. Merge the level with another, or use n_folds=1."
            )


def fit_mechanism(problem: Problem) -> Problem:
    """Fit the probabilities that `problem.mechanism` lacks."""
    mechanism, dropped_learners = dict(problem.mechanism), dict(problem.dropped_learners)
    for node in problem.nodes:
        if not (decisions := [decision for decision in node.decisions if decision not in mechanism]):
            continue
        rows, row_count = node.at_risk_mask.nonzero()[0], len(node.at_risk_mask)
        fitter = problem.fitter.select_rows(rows)
        history = decisions[-1].history.select_sorted_rows(rows)  # that of the censoring extends the treatment's
        for decision in decisions:
            column, codes = decision.column, decision.column.values[rows]
            if codes.min() == codes.max():  # no unit is censored, or all have one arm
                indicators = np.arange(column.width + 1)[None, :, None] == codes[0]
                mechanism[decision] = np.broadcast_to(indicators.astype(np.float64), (1, column.width + 1, row_count))
                continue
            design = Design(history.columns[: len(decision.history.columns)], len(rows))
            response = Column(column.name, codes * 1.0) if decision is node.censoring else column.with_values(codes)
            task = fitter.make_task(f"{decision.role}_learner", design, response, node=node.number)
            fit = fitter.fit_by_fold(task, problem.is_mechanism_per_fold)
            later_levels = fit.predictions[:, 0]  # (V, K - 1, m): every level but the first
            levels = np.concatenate([1 - later_levels.sum(axis=1, keepdims=True), later_levels], axis=1)
            mechanism[decision] = scatter_rows(levels.clip(0, 1), rows, row_count, fill=1)
            dropped_learners |= fit.dropped_learners
    return replace(problem, mechanism=mechanism, dropped_learners=dropped_learners)


def fit_density_ratios(problem: Problem, ratio_method: DensityRatioMethod) -> Problem:
    """Complete each kernel whose density ratio has to be estimated."""
    for index, node in enumerate(problem.nodes):
        if node.treatment.treatment.doses:
            kernels = [nodes[index].kernel for nodes in problem.regimens.values()]
            kernels, dropped_learners = ratio_method.fit_ratios(
                kernels, problem.fitter, node=node.number, per_fold=problem.is_mechanism_per_fold
            )
            regimens = {regimen: list(nodes) for regimen, nodes in problem.regimens.items()}
            for nodes, kernel in zip(regimens.values(), kernels, strict=True):
                nodes[index] = replace(nodes[index], kernel=kernel)
            problem = replace(
                problem, regimens=regimens, dropped_learners={**problem.dropped_learners, **dropped_learners}
            )
    return problem
