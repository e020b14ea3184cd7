"""The sequentially doubly robust estimator: each node passes back its doubly robust transform.

    phi_t = v_t + sum_(s >= t) W_(t,s) (Z_s - m_s),    W_(t,s) = prod_(t..s) q / bound(prod_(t..s) g c)

v_t is the mean of the regression m_t under the regimen, and Z_s is composed from v_(s+1). Node t regresses the target
composed from phi_(t+1), without clipping, and the estimate is the mean of phi_1. Each fold runs the whole recursion
with its own mechanism and regressions, and provides phi_1 for the rows that it holds out.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from cleverly.data.arrays import FloatArray, IndexArray, scatter_rows
from cleverly.longitudinal.core.problem import Problem, RegimenMeans
from cleverly.longitudinal.core.regimen_nodes import select_out_of_fold
from cleverly.longitudinal.core.regimen_paths import Bounds, RegimenPath
from cleverly.longitudinal.core.regression import NodeRegression
from cleverly.longitudinal.core.sweep import NodeState, compose_target, map_over_regimens, run_backward_sweep
from cleverly.longitudinal.data import Endpoint


class ResidualTerm(NamedTuple):
    """The term of a node s >= t in phi_t, on the r followers of s."""

    indices: IndexArray  # (r,): those followers, among the units at risk at node t
    weighted_residuals: FloatArray  # (M, V, r): Z_s - m_s, times the product of the numerators
    denominator: FloatArray  # (V, r): the unbounded product


class TransformedValue(NamedTuple):
    value: FloatArray  # (M, V, m): phi_t
    plug_in: FloatArray  # (M, V, m): v_t
    terms: Sequence[ResidualTerm]


def estimate_doubly_robust_means(
    problem: Problem, paths: Sequence[RegimenPath], endpoints: Sequence[Endpoint], g_bounds: Bounds
) -> RegimenMeans:
    """Run SDR (Díaz, Williams, Hoffman and Schenck, 2023, Section 5.3)."""
    step = map_over_regimens(partial(_transform_value, g_bounds=g_bounds))
    outputs, constant_mask, trace = run_backward_sweep(paths, endpoints, NodeRegression(problem, clip=False), step)
    folds = paths[0].nodes[0].at_risk_folds
    values = np.array([select_out_of_fold(output.value, folds) for output in outputs])
    plug_ins = np.array([select_out_of_fold(output.plug_in, folds) for output in outputs])
    return RegimenMeans(plug_ins, values, values, constant_mask, trace)


def _transform_value(state: NodeState, fit: FloatArray, g_bounds: Bounds) -> TransformedValue:
    """Add every later residual to v_t. Each partial product is clipped separately, so no recurrence applies."""
    node, ratio = state.regimen_node, state.ratio
    _, next_plug_in, next_terms = state.next_output or (None, None, ())
    residuals = compose_target(node, state.endpoints, next_plug_in) - node.select_followers(fit)
    terms = [ResidualTerm(node.follower_indices, residuals * ratio.numerator, ratio.denominator)]
    for term in next_terms:
        indices = node.continuing_indices[term.indices]
        residuals = term.weighted_residuals * ratio.numerator.take(indices, axis=1)
        denominator = term.denominator * ratio.denominator.take(indices, axis=1)
        terms.append(ResidualTerm(node.follower_indices[indices], residuals, denominator))
    plug_in = ratio.average_branches(fit)
    value = plug_in.copy()
    for indices, residuals, denominator in terms:
        value[: len(residuals)] += scatter_rows(residuals / denominator.clip(*g_bounds), indices, value.shape[-1])
    return TransformedValue(value, plug_in, terms)
