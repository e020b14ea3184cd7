"""Inverse probability weighting over time. It runs forward, with the bounded cumulative ratios R_t of LTMLE.

    a measurement   psi = sum w R_h Y / sum w R_h,   over the followers at its horizon h
    an event        psi = sum_(t <= h) lambda_t prod_(s < t) (1 - Lambda_s)

lambda_t is that weighted mean of one cause's indicator at node t, and Lambda_t its sum over the causes. This is the
weighted Kaplan-Meier or Aalen-Johansen estimate, so a risk never decreases or exceeds one. It is consistent only if
the whole mechanism is. With parametric models the influence curve is the sandwich of all their scores.
"""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from cleverly.data.arrays import scatter_rows
from cleverly.inference.autodiff import DualArray
from cleverly.inference.sandwich import StackedEquations
from cleverly.inference.status import LEARNED_NUISANCE
from cleverly.learners import is_parametric
from cleverly.longitudinal.core.mechanism import fit_mechanism
from cleverly.longitudinal.core.problem import Problem, RegimenMeans
from cleverly.longitudinal.core.regimen_paths import Bounds, RegimenPath, accumulate_ratios
from cleverly.longitudinal.core.trace import FitTrace
from cleverly.longitudinal.data import Decision, Endpoint
from cleverly.longitudinal.steps.untargeted import PaddedModel, UntargetedMean, collect_means
from cleverly.targeting import get_constant_value

type MeansByNode = dict[tuple[int, Hashable], UntargetedMean]  # by node number and cause


@dataclass(frozen=True, eq=False, kw_only=True)
class WeightingProblem(Problem):
    """A problem with the score equations of its parametric mechanism models."""

    equations: StackedEquations
    dual_probabilities: Mapping[Decision, Sequence[DualArray]]  # of each level, out of fold


def fit_weighting_mechanism(problem: Problem) -> WeightingProblem:
    """Fit the mechanism, and keep the score equations of each parametric model."""
    equations, dual_probabilities = StackedEquations(problem.data.units), {}
    for node in problem.nodes:
        rows, row_count = np.flatnonzero(node.at_risk_mask), len(node.at_risk_mask)
        for decision in node.decisions:
            role, codes = f"{decision.role}_learner", decision.column.values[rows]
            if decision in problem.mechanism or np.ptp(codes) == 0:
                continue
            if is_parametric(learner := problem.fitter.get_learner(role, node.number)):
                history, response = decision.history.select_sorted_rows(rows), decision.column.with_values(codes)
                task = problem.fitter.select_rows(rows).make_task(role, history, response, node=node.number)
                predict = equations.add_regression(task.context, PaddedModel(learner.fit_model(task), rows, row_count))
                levels = [level.select_out_of_fold(problem.fitter.folds) for level in predict(history)]
                dual_probabilities[decision] = [level.clip(0, 1) for level in (1 - sum(levels[1:], levels[0]), *levels)]
    fitted = {
        decision: np.array([[level.value for level in levels]]) for decision, levels in dual_probabilities.items()
    }
    problem = fit_mechanism(replace(problem, mechanism={**problem.mechanism, **fitted}))
    return WeightingProblem(**vars(problem), equations=equations, dual_probabilities=dual_probabilities)


def estimate_weighted_means(
    problem: Problem, paths: Sequence[RegimenPath], endpoints: Sequence[Endpoint], g_bounds: Bounds
) -> RegimenMeans:
    """Run inverse probability weighting, with normalized weights."""
    assert isinstance(problem, WeightingProblem)
    outcomes, units = problem.data.outcomes, problem.data.units
    equations = StackedEquations(units, dict(problem.equations.blocks))  # a copy, since other bounds may be replayed
    horizons, row_count = {endpoint.horizon for endpoint in endpoints}, len(units.weights)
    products = {regimen: list(accumulate_ratios(nodes, ratios)) for regimen, nodes, ratios in paths}
    entries = {}  # by regimen, node number and cause: (estimate, is_constant, is_learned)
    for number, denominator, is_learned in _accumulate_denominators(problem, max(horizons)):
        if not (outcomes.is_absorbing or number in horizons):
            continue
        inverse_probability = 1 / denominator.clip(*g_bounds)
        for regimen, regimen_products in products.items():
            node, numerator, _ = regimen_products[number - 1]
            rows = node.follower_rows
            for cause, columns in outcomes.columns.items() if len(rows) else ():
                values, key = problem.scale.to_unit(columns[number].values[rows]), (regimen, number, cause)
                weights = inverse_probability * scatter_rows(numerator, rows, row_count)
                estimate = equations.add_mean(repr(key), scatter_rows(values, rows, row_count), weights)
                constant = get_constant_value(values)
                entries[key] = estimate if constant is None else constant, constant is not None, is_learned
    curves = equations.compute_influence_curves(list(map(repr, entries)))
    node_means: dict[str, MeansByNode] = {regimen: {} for regimen in products}
    for (regimen, number, cause), influence, failure in zip(entries, *curves, strict=True):
        estimate, is_constant, is_learned = entries[regimen, number, cause]
        failure = LEARNED_NUISANCE if is_learned else failure
        node_means[regimen][number, cause] = UntargetedMean(estimate, influence, is_constant, failure)
    means = {}
    for regimen, by_node in node_means.items():
        by_horizon = _compute_incidences(by_node, outcomes.causes, max(horizons)) if outcomes.is_absorbing else by_node
        means[regimen] = {endpoint: by_horizon[endpoint.horizon, endpoint.cause] for endpoint in endpoints}
    return collect_means(means, units, FitTrace())


def _accumulate_denominators(problem: WeightingProblem, last_horizon: int) -> Iterator[tuple[int, DualArray, bool]]:
    """Yield each node's number, the probability of each unit's observed history, and whether that is data-adaptive."""
    product, is_learned = DualArray(np.ones(len(problem.data.units.weights))), False
    for node in problem.nodes[:last_horizon]:
        for decision in node.decisions:
            if decision.is_declared:
                codes, levels = decision.column.values, problem.dual_probabilities.get(decision)
                if levels is None:
                    levels = list(map(DualArray, problem.mechanism[decision][0]))
                    is_learned |= decision.known_probabilities is None and bool(np.ptp(codes[node.at_risk_mask]))
                first, *rest = (probability * (codes == code) for code, probability in enumerate(levels))
                product = product * sum(rest, first)
        yield node.number, product, is_learned


def _compute_incidences(hazards: MeansByNode, causes: Sequence[Hashable], last_horizon: int) -> MeansByNode:
    """Apply the product-limit recursion, and the chain rule to the influence curves. An empty node adds nothing."""
    incidences = {}
    risks = {cause: UntargetedMean(0.0, 0 * hazards[1, cause].influence, True, "") for cause in causes}
    for number in range(1, last_horizon + 1):
        survival = 1 - sum(risk.estimate for risk in risks.values())
        total_influence = sum(risk.influence for risk in risks.values())
        for cause in causes:
            if (hazard := hazards.get((number, cause))) is not None:
                estimate = risks[cause].estimate + survival * hazard.estimate
                influence = risks[cause].influence + survival * hazard.influence - total_influence * hazard.estimate
                risks[cause] = UntargetedMean(estimate, influence, not 0 < estimate < 1 - 1e-12, hazard.failure)
            incidences[number, cause] = risks[cause]
    return incidences
