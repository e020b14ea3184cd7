"""LTMLE by iterated conditional means: one logistic fluctuation at each node of the backward sweep.

With R_t the bounded cumulative ratio of the followers of node t:

    logit Q*_t = logit Q_t + epsilon_t,   solving   sum w R_t (Z_t - Q*_t) = 0
    D = w (V*_1 - psi + sum_t R_t (Z_t - Q*_t))

In sample, each node regresses the targeted value of the next. With cross-fitting, each training fold runs an untargeted
recursion, and a second sweep fluctuates the out-of-fold predictions over all the followers.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

import numpy as np

from cleverly.data import Units
from cleverly.data.arrays import FloatArray, scatter_rows
from cleverly.longitudinal.core.problem import Problem, RegimenMeans
from cleverly.longitudinal.core.regimen_paths import Bounds, RegimenPath, accumulate_ratios
from cleverly.longitudinal.core.regression import NodeRegression, concatenate
from cleverly.longitudinal.core.sweep import InitialFit, NodeState, map_over_regimens, run_backward_sweep
from cleverly.longitudinal.core.trace import FitTrace, Fluctuation, merge_traces
from cleverly.longitudinal.core.working_model import MSMDesign
from cleverly.longitudinal.data import Endpoint
from cleverly.optimization import expit
from cleverly.targeting import compute_logit_offset, fluctuate

RANK_TOLERANCE = 1e-11  # a direction of the orthonormal MSM terms with a smaller mean square is absent from a node


def estimate_targeted_means(
    problem: Problem, paths: Sequence[RegimenPath], endpoints: Sequence[Endpoint], g_bounds: Bounds, alpha: float | None
) -> RegimenMeans:
    """Run LTMLE, with each fluctuation's offset clipped to [1 - alpha, alpha]."""
    fit_initial: InitialFit[FloatArray] = NodeRegression(problem, clip=True)
    untargeted_trace = FitTrace()
    if problem.fitter.folds.count > 1:
        fit_initial, untargeted_trace = _cross_fit_recursion(problem, paths, endpoints, fit_initial)
    clever_covariates = {
        regimen: [product.apply_bounds(g_bounds) for product in accumulate_ratios(nodes, ratios)]
        for regimen, nodes, ratios in paths
    }
    step = TargetingStep(clever_covariates, problem.data.units, problem.resolve_alpha(alpha), problem.msm_design)
    outputs, constant_mask, trace = run_backward_sweep(paths, endpoints, fit_initial, step)
    values, initial_values, corrections = (np.array(arrays) for arrays in zip(*outputs, strict=True))
    values, trace = values[:, :, 0], merge_traces([untargeted_trace, trace])
    return RegimenMeans(initial_values, values, values + corrections, constant_mask, trace)


class UntargetedValue(NamedTuple):
    value: FloatArray
    predictions: Mapping[int, FloatArray]  # (M, 1, Q, m), out of fold, for this node and each later one


def _cross_fit_recursion(
    problem: Problem, paths: Sequence[RegimenPath], endpoints: Sequence[Endpoint], regress: InitialFit[FloatArray]
) -> tuple[InitialFit[FloatArray], FitTrace]:
    """Run each fold's untargeted recursion, and return an initial fit that looks up the out-of-fold predictions."""

    def average_predictions(state: NodeState, fit: FloatArray) -> UntargetedValue:
        predictions = {state.number: state.regimen_node.select_validation_predictions(fit)[:, None]}
        predictions |= state.next_output.predictions if state.next_output else {}
        return UntargetedValue(state.ratio.average_branches(fit), predictions)

    batches, traces = [], []
    for batch in problem.split_endpoints(endpoints):
        outputs, _, trace = run_backward_sweep(paths, batch, regress, map_over_regimens(average_predictions))
        batches.append([output.predictions for output in outputs])
        traces.append(trace)

    def get_predictions(states: Sequence[NodeState]) -> tuple[list[FloatArray], FitTrace]:
        number = states[0].number
        by_regimen = zip(*(batch for batch in batches if number in batch[0]), strict=True)
        return [concatenate([predictions[number] for predictions in parts]) for parts in by_regimen], FitTrace()

    return get_predictions, merge_traces(traces)


class TargetedValue(NamedTuple):
    value: FloatArray  # (M, 1, m): V*_t
    initial_value: FloatArray  # (M, m): V_t before this node's fluctuation
    correction: FloatArray  # (M, m): sum_(s >= t) R_s (Z_s - Q*_s)


@dataclass(frozen=True, eq=False)
class TargetingStep:
    """Fluctuate the predictions of every branch, by a model fitted on the followers with loss weights w R_t."""

    clever_covariates: Mapping[str, Sequence[FloatArray]]  # R_t, by regimen and node
    units: Units
    alpha: float
    msm_design: MSMDesign | None

    def __call__(
        self, states: Sequence[NodeState], fits: Sequence[FloatArray]
    ) -> tuple[Sequence[TargetedValue], FitTrace]:
        if self.msm_design is not None:
            return self._fluctuate_pooled(states, fits, self.msm_design)
        outputs, fluctuations = zip(*map(self._fluctuate_intercept, states, fits, strict=True), strict=True)
        return outputs, FitTrace(fluctuations=tuple(chain(*fluctuations)))

    def _fluctuate_intercept(self, state: NodeState, fit: FloatArray) -> tuple[TargetedValue, list[Fluctuation]]:
        """Fit one intercept for each endpoint of one regimen."""
        target, weights = state.target[:, 0], self._compute_loss_weights(state)
        offsets = compute_logit_offset(fit, self.alpha)
        observed_offsets, intercept = state.regimen_node.select_followers(offsets[:, 0]), np.ones((1, len(weights)))
        epsilon, converged = np.zeros(len(target)), np.ones(len(target), dtype=bool)
        for index in (~state.constant_mask).nonzero()[0]:
            solution = fluctuate(target[index], observed_offsets[index], intercept, weights)
            epsilon[index], converged[index] = solution.coefficients[0, 0], solution.converged
        output, residuals = self._update_value(state, fit, offsets + epsilon[:, None, None, None])
        scores = residuals @ weights / self.units.included_count
        rows = zip(state.endpoints, epsilon.tolist(), scores.tolist(), converged.tolist(), strict=True)
        return output, [
            Fluctuation(state.regimen, endpoint.cause, endpoint.horizon, state.number, coefficient, score, solved)
            for endpoint, coefficient, score, solved in rows
        ]

    def _fluctuate_pooled(
        self, states: Sequence[NodeState], fits: Sequence[FloatArray], model: MSMDesign
    ) -> tuple[list[TargetedValue], FitTrace]:
        """Target an MSM (Petersen et al., 2014) by one fit on the stacked followers of all the cells c of one cause.

        logit Q*_(t,c) = logit Q_(t,c) + x_c' epsilon_t,   solving   sum_c sum w h_c R_(t,c) x_c (Z - Q*) = 0
        """
        horizon_indices = [model.horizons.index(endpoint.horizon) for endpoint in states[0].endpoints]
        offsets, cells = [compute_logit_offset(fit, self.alpha) for fit in fits], []
        for r, state in enumerate(states):
            node, weights = state.regimen_node, self._compute_loss_weights(state)
            for index in np.flatnonzero(~state.constant_mask):
                design = model.design[:, r, horizon_indices[index]].take(node.follower_rows, axis=1)
                cell_weights = weights * model.weights[r, horizon_indices[index]].take(node.follower_rows)
                cells.append(
                    (state.target[index, 0], node.select_followers(offsets[r][index, 0]), design, cell_weights)
                )
        epsilon, fluctuations, outputs = np.zeros(len(model.design)), tuple[Fluctuation, ...](), []
        if any(cell[-1].any() for cell in cells):
            epsilon, scores, converged = _solve_pooled(
                *(np.concatenate(parts, axis=-1) for parts in zip(*cells, strict=True))
            )
            term_scores = np.linalg.solve(model.basis, scores / self.units.included_count).tolist()
            cause, number = states[0].endpoints[0].cause, states[0].number
            rows = zip(model.msm.terms, (epsilon @ model.basis).tolist(), term_scores, strict=True)
            fluctuations = tuple(
                Fluctuation(None, cause, None, number, coefficient, score, converged, term)
                for term, coefficient, score in rows
            )
        for r, state in enumerate(states):
            shifts = np.array(
                [(epsilon @ model.design[:, r, h])[state.regimen_node.at_risk_rows] for h in horizon_indices]
            )
            outputs.append(self._update_value(state, fits[r], offsets[r] + shifts[:, None, None])[0])
        return outputs, FitTrace(fluctuations=fluctuations)

    def _compute_loss_weights(self, state: NodeState) -> FloatArray:
        clever_covariate = self.clever_covariates[state.regimen][state.number - 1]
        return self.units.weights[state.regimen_node.follower_rows] * clever_covariate

    def _update_value(self, state: NodeState, fit: FloatArray, logits: FloatArray) -> tuple[TargetedValue, FloatArray]:
        """Take `logits` as the targeted fit. Return the step's output and the followers' residuals, (M, r)."""
        node, targeted_fit = state.regimen_node, expit(logits)
        for index in state.constant_mask.nonzero()[0]:
            targeted_fit[index] = state.target[index].max(initial=0.0)
        residuals = state.target[:, 0] - node.select_followers(targeted_fit[:, 0])
        correction = self.clever_covariates[state.regimen][state.number - 1] * residuals
        if state.next_output:
            next_correction = state.next_output.correction
            correction[: len(next_correction)] += scatter_rows(
                next_correction, node.continuing_indices, correction.shape[1]
            )
        correction = scatter_rows(correction, node.follower_indices, len(node.at_risk_rows))
        value, initial_value = state.ratio.average_branches(targeted_fit), state.ratio.average_branches(fit)[:, 0]
        return TargetedValue(value, initial_value, correction), residuals


def _solve_pooled(
    target: FloatArray, offset: FloatArray, design: FloatArray, weights: FloatArray
) -> tuple[FloatArray, FloatArray, bool]:
    """Return epsilon, the summed scores and whether the solver converged.

    Late nodes serve few horizons, so `design` can be rank deficient. Epsilon is zero along the absent directions.
    """
    variances, directions = np.linalg.eigh((design * weights) @ design.T / weights.sum())
    spanned_mask = variances > RANK_TOLERANCE
    basis = (directions[:, spanned_mask] / np.sqrt(variances[spanned_mask])).T
    epsilon, converged = np.zeros(len(design)), True
    if len(basis):
        solution = fluctuate(target, offset, basis @ design, weights)
        epsilon, converged = solution.coefficients[0] @ basis, solution.converged
    return epsilon, design @ (weights * (target - expit(offset + epsilon @ design))), converged
