"""The one-step estimator under odds tilts (Kennedy, 2019; with dropout, Kim, Kennedy and Naimi, 2021).

    phi = v_1 + sum_t W_t (Z_t - m_t) + sum_(t tilted) W_(t-1) r_t (m_t - v_t)

m_t is the regression at the observed arm, v_t its mean under the regimen, and Z_t is composed from v_(t+1). W_t is the
product of the factors through node t, and a tilt's factor r_t = delta_A / D is not bounded. The last sum, the
mechanism term, accounts for estimating the propensity score that the regimen tilts. Each fold runs the whole recursion
with its own mechanism and regressions, and provides phi for the rows that it holds out.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from cleverly.data import Units
from cleverly.data.arrays import FloatArray, scatter_rows
from cleverly.interventions import IncrementalKernel
from cleverly.longitudinal.core.problem import Problem, RegimenMeans
from cleverly.longitudinal.core.regimen_nodes import RegimenNode, select_out_of_fold
from cleverly.longitudinal.core.regimen_paths import (
    Bounds,
    Mechanism,
    NodeRatio,
    RegimenPath,
    accumulate_ratios,
    select_sorted_rows,
)
from cleverly.longitudinal.core.regression import NodeRegression
from cleverly.longitudinal.core.sweep import NodeState, map_over_regimens, run_backward_sweep
from cleverly.longitudinal.core.trace import FitTrace, merge_traces
from cleverly.longitudinal.data import Endpoint
from cleverly.optimization import split_into_blocks

MAX_GROUP_ENTRIES = 2**21  # regimens share regressions in groups whose targets have about this many numbers


class CorrectionTerms(NamedTuple):
    """What one node adds to phi, out of fold and before the weights W."""

    regimen_node: RegimenNode
    ratio: NodeRatio
    residuals: FloatArray  # (M, r): Z_t - m_t
    mechanism_term: FloatArray | None  # (M, m): r_t (m_t - v_t), including the units censored at t


class PlugInValue(NamedTuple):
    value: FloatArray  # (M, V, m): v_t
    terms: tuple[CorrectionTerms, ...]  # of this node and each later one


def estimate_one_step_means(
    problem: Problem, paths: Sequence[RegimenPath], endpoints: Sequence[Endpoint], g_bounds: Bounds
) -> RegimenMeans:
    """Run the one-step estimator. Regressions are clipped only if a pseudo learner requires a target in [0, 1]."""
    units, fitter, traces = problem.data.units, problem.fitter, []
    clip = any(fitter.get_learner("pseudo_learner", node.number).requires_unit_target for node in problem.data.nodes)
    plug_ins, values = np.empty((2, len(paths), len(endpoints), units.included_count))
    constant_mask = np.empty(values.shape[:2], dtype=bool)
    regress = NodeRegression(problem, clip, cache_outcome_fits=True)
    step = map_over_regimens(partial(_compute_plug_in, mechanism=problem.mechanism, clip=clip))
    group_size = max(1, MAX_GROUP_ENTRIES // (len(endpoints) * fitter.folds.count * units.included_count))
    for group in split_into_blocks(len(paths), group_size):
        outputs, constant_mask[group], trace = run_backward_sweep(paths[group], endpoints, regress, step)
        shares = []
        for index, output in enumerate(outputs, start=group.start):
            plug_ins[index] = select_out_of_fold(output.value, paths[index].nodes[0].at_risk_folds)
            values[index], variance_shares = _add_correction(plug_ins[index], output.terms, units, g_bounds)
            shares += [((paths[index].regimen, number, endpoints[k]), share) for number, k, share in variance_shares]
        traces += [trace, FitTrace(mechanism_shares=tuple(shares))]
    return RegimenMeans(plug_ins, values, values, constant_mask, merge_traces(traces))


def _compute_plug_in(state: NodeState, fit: FloatArray, mechanism: Mechanism, clip: bool) -> PlugInValue:
    """Pass back v_t, and record the node's terms until the weights can be multiplied forward."""
    node, ratio = state.regimen_node, state.ratio
    if isinstance(node.kernel, IncrementalKernel):  # each fold's recursion tilts that fold's propensity score
        propensity = select_sorted_rows(mechanism[node.node.treatment], node.at_risk_rows)
        ratio = ratio._replace(branch_weights=node.kernel.tilt_probabilities(propensity))
    value, observed_fit = ratio.average_branches(fit), node.select_observed(node.select_validation_predictions(fit))
    mechanism_term = None
    if node.has_estimated_tilt:
        factor = node.at_risk_folds.select_own_fold(ratio.at_risk_numerator)
        mechanism_term = factor * (observed_fit - select_out_of_fold(value, node.at_risk_folds))
    residuals = select_out_of_fold(state.target, node.follower_folds) - observed_fit.take(node.follower_indices, axis=1)
    terms = CorrectionTerms(node, state.ratio, residuals, mechanism_term)
    return PlugInValue(
        value.clip(0, 1) if clip else value, (terms, *(state.next_output.terms if state.next_output else ()))
    )


def _add_correction(
    plug_in: FloatArray, terms: Sequence[CorrectionTerms], units: Units, g_bounds: Bounds
) -> tuple[FloatArray, list[tuple[int, int, float]]]:
    """Return phi, (M, m), and (node, endpoint index, var(mechanism term) / var(phi)) for each tilted node."""
    nodes, row_count = [term.regimen_node for term in terms], len(units.weights)
    included_rows, previous_weights, variances = nodes[0].at_risk_rows, np.ones(units.included_count), {}
    phi = scatter_rows(plug_in.copy(), included_rows, row_count)
    products = accumulate_ratios(nodes, (term.ratio for term in terms))
    for (node, numerator, denominator), (_, _, residuals, mechanism_term) in zip(products, terms, strict=True):
        if mechanism_term is not None:
            weighted_term = previous_weights * mechanism_term
            phi[: len(weighted_term)] += scatter_rows(weighted_term, node.at_risk_rows, row_count)
            variances[node.node.number] = _compute_variances(weighted_term, units.weights[node.at_risk_rows], units)
        weights = numerator / np.where(denominator == 1, 1, denominator.clip(*g_bounds))
        phi[: len(residuals)] += scatter_rows(weights * residuals, node.follower_rows, row_count)
        previous_weights = weights[node.continuing_indices]
    totals = _compute_variances(phi, units.weights, units)
    return phi.take(included_rows, axis=1), [
        (number, k, variance / totals[k] if totals[k] > 0 else np.nan)
        for number, node_variances in variances.items()
        for k, variance in enumerate(node_variances)
    ]


def _compute_variances(values: FloatArray, weights: FloatArray, units: Units) -> FloatArray:
    """(M,): the weighted variances over all included rows of `values`, (M, m), which are zero in the other rows."""
    return values**2 @ weights / units.included_count - (values @ weights / units.included_count) ** 2
