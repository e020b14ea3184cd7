"""Sequential g-computation: the backward sweep with no targeting step (Bang and Robins, 2005).

    Z_t = reward_t + alive_t V_(t+1),    V_t = the regression of Z_t, under the regimen,    psi = mean(w V_1)

It is consistent only if every regression is. With parametric models the influence curve is the sandwich of all their
scores, in which each target depends on the coefficients of the next node.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np

from cleverly.data import OutcomeScale
from cleverly.data.arrays import FloatArray, scatter_rows
from cleverly.inference.autodiff import DualArray
from cleverly.inference.sandwich import StackedEquations
from cleverly.inference.status import LEARNED_NUISANCE
from cleverly.learners import is_parametric
from cleverly.longitudinal.core.problem import Problem, RegimenMeans
from cleverly.longitudinal.core.regimen_nodes import select_out_of_fold
from cleverly.longitudinal.core.regimen_paths import Bounds, RegimenPath
from cleverly.longitudinal.core.regression import Designs, NodeRegression, compute_losses, make_regression_task
from cleverly.longitudinal.core.sweep import NodeState, map_over_regimens, run_backward_sweep
from cleverly.longitudinal.core.trace import FitTrace, merge_traces
from cleverly.longitudinal.data import Endpoint
from cleverly.longitudinal.steps.untargeted import PaddedModel, UntargetedMean, collect_means
from cleverly.optimization import IDENTITY


class RegressionValue(NamedTuple):
    value: FloatArray  # (M, V, m): V_t
    # With parametric models, each fold's V_t on all n rows. Its derivatives are zero in the rows not at risk.
    dual_values: Sequence[DualArray] = ()


def estimate_plug_in_means(
    problem: Problem, paths: Sequence[RegimenPath], endpoints: Sequence[Endpoint], g_bounds: Bounds
) -> RegimenMeans:
    """Run g-computation. Predictions are clipped to the outcome's range, unless every pseudo learner is linear."""
    fitter, units = problem.fitter, problem.data.units
    pseudo_learners = [fitter.get_learner("pseudo_learner", number) for number in range(1, endpoints[0].horizon)]
    outcome_learners = [fitter.get_learner("outcome_learner", endpoint.horizon) for endpoint in endpoints]
    clip = not all(is_parametric(learner) and learner.link is IDENTITY for learner in pseudo_learners)
    means: dict[str, dict[Endpoint, UntargetedMean]] = {path.regimen: {} for path in paths}
    if all(map(is_parametric, [*pseudo_learners, *outcome_learners])):
        traces = []
        for path, endpoint in product(paths, endpoints):
            means[path.regimen][endpoint], trace = _estimate_parametric_mean(problem, path, endpoint, clip)
            traces.append(trace)
        return collect_means(means, units, merge_traces(traces))
    step = map_over_regimens(_average_predictions)
    outputs, constant_mask, trace = run_backward_sweep(paths, endpoints, NodeRegression(problem, clip), step)
    for (regimen, nodes, _), output, constant_row in zip(paths, outputs, constant_mask, strict=True):
        values = select_out_of_fold(output.value, nodes[0].at_risk_folds)
        values = scatter_rows(values, nodes[0].at_risk_rows, len(units.weights))
        for endpoint, row, is_constant in zip(endpoints, values, constant_row, strict=True):
            estimate = float(units.compute_mean(row))
            influence = (row - estimate) * units.weights
            means[regimen][endpoint] = UntargetedMean(estimate, influence, is_constant, LEARNED_NUISANCE)
    return collect_means(means, units, trace)


def _average_predictions(state: NodeState, fit: FloatArray) -> RegressionValue:
    return RegressionValue(state.ratio.average_branches(fit))


def _estimate_parametric_mean(
    problem: Problem, path: RegimenPath, endpoint: Endpoint, clip: bool
) -> tuple[UntargetedMean, FitTrace]:
    """Sweep one endpoint with its own stacked equations, so that memory does not grow with the number of endpoints."""
    folds, units = problem.fitter.folds, problem.data.units
    equations, row_count = StackedEquations(units), len(units.weights)

    def fit_fold(state: NodeState, designs: Designs, fold: int) -> list[DualArray]:
        """Add one fold's score equations, and return its predictions at each query."""
        node = state.regimen_node
        target = scatter_rows(
            state.target[0, fold % state.target.shape[1]], node.follower_indices, len(node.at_risk_rows)
        )
        task = make_regression_task(problem, state, endpoint, (designs[0], []), target)
        task = replace(task, scale=OutcomeScale()).restrict_to_fold(fold)
        learner = problem.fitter.get_learner(task.role, state.number)
        assert is_parametric(learner)
        model = PaddedModel(learner.fit_model(task), node.at_risk_rows, row_count)
        derivatives = state.next_output.dual_values[fold].derivatives if state.next_output else {}
        name = task.context if folds.count == 1 else f"{task.context}, fold {fold}"
        predict = equations.add_regression(name, model, [DualArray(model.target[0], derivatives)], allow_boundary=True)
        predictions = [predict(query)[0] for query in designs[1]]
        return [prediction.clip(0, 1) for prediction in predictions] if clip else predictions

    def fit_node(states: Sequence[NodeState]) -> tuple[list[RegressionValue], FitTrace]:
        (state,) = states
        designs, rows = state.regimen_node.build_designs(), state.regimen_node.at_risk_rows
        fit, dual_values = np.empty((1, folds.count, len(designs[1]), len(rows))), []
        for fold in range(folds.count):
            if state.constant_mask[0]:
                fit[0, fold] = constant = state.target.max(initial=0.0)
                dual_values.append(DualArray(np.full(row_count, constant)))
                continue
            predictions = fit_fold(state, designs, fold)
            fit[0, fold] = [prediction.value[rows] for prediction in predictions]
            if len(predictions) > 1:
                weights = scatter_rows(state.ratio.branch_weights[0], rows, row_count)
                predictions = [prediction * weight for prediction, weight in zip(predictions, weights, strict=True)]
            dual_values.append(sum(predictions[1:], predictions[0]))
        losses = tuple(compute_losses(state, fit, units.weights))
        return [RegressionValue(state.ratio.average_branches(fit), dual_values)], FitTrace(losses=losses)

    (output,), constant_mask, trace = run_backward_sweep(
        [path], [endpoint], fit_node, lambda _, fits: (fits, FitTrace())
    )
    first, *rest = (value * (folds.labels == fold) for fold, value in enumerate(output.dual_values))
    estimate = equations.add_mean("mean", sum(rest, first))
    (influence,), (failure,) = equations.compute_influence_curves(["mean"])
    return UntargetedMean(estimate, influence, bool(constant_mask[0, 0]), failure), trace
