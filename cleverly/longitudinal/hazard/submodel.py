"""Cumulative incidence, score and information of each (unit, arm) pair under the hazard submodel.

Write lambda_0 for the probability of no event, S for its running product, and P(k, s) for its product over the nodes
strictly between k and s. The incidence of cause j has the increment S(s - 1) lambda_j(s) at node s, and under regimen
r that increment has the clever covariate

    h_l(k) = q_r / bound(g G_k) * (1{k = s, l = j} - 1{k < s} P(k, s) lambda_j(s)).

Summed over s <= t this is the usual clever covariate of the incidence at t, with no division by the survival. No h is
stored: each sum over it is a recursion. Arrays have K nodes, J causes, R regimens and b (unit, arm) pairs.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from cleverly.data.arrays import FloatArray, IndexArray

MAX_LOGIT_SHIFT = 50.0  # in one step, so that no odds overflow


class HazardBlock(NamedTuple):
    """The current hazards of a block of b (unit, arm) pairs."""

    pair_indices: IndexArray  # (b,): the arm times m, plus the index among the m included rows
    policy: FloatArray  # (R, b): q_r(a | W)
    hazards: FloatArray  # (K, J, b)
    no_event_probability: FloatArray  # (K, b): lambda_0
    inverse_probability: FloatArray  # (K, b): 1 / bound(g G_k)

    def truncate(self, horizon: int) -> HazardBlock:
        """Drop the nodes after `horizon`."""
        return HazardBlock(self.pair_indices, self.policy, *(array[:horizon] for array in self[2:]))

    def compute_survival(self) -> FloatArray:
        """(K + 1, b): S(0) = 1, S(1), ..., S(K)."""
        factors = np.concatenate([np.ones((1, len(self.pair_indices))), self.no_event_probability])
        return accumulate_in_place(np.multiply, factors)

    def compute_incidence(self) -> FloatArray:
        """(K, J, b): F_j(t), a running sum of non-negative increments."""
        return np.minimum(accumulate_in_place(np.add, self.hazards * self.compute_survival()[:-1, None]), 1)

    def compute_logit_shifts(self, coefficients: FloatArray) -> FloatArray:
        """(K, J, b): the sum of epsilon h_l(k) over the increments, whose `coefficients` are (K, J, R)."""
        shifts = (coefficients.reshape(-1, len(self.policy)) @ self.policy).reshape(self.hazards.shape)
        future_terms = _sum_over_causes(shifts[1:] * self.hazards[1:])
        for index in range(len(future_terms) - 1, 0, -1):
            future_terms[index - 1] += self.no_event_probability[index] * future_terms[index]
        shifts[:-1] -= future_terms[:, None]
        shifts *= self.inverse_probability[:, None]
        return shifts.clip(-MAX_LOGIT_SHIFT, MAX_LOGIT_SHIFT, out=shifts)

    def shift_logits(self, shifts: FloatArray) -> tuple[HazardBlock, FloatArray]:
        """Add `shifts` to each log(lambda_l / lambda_0). Return the new block and the softmax normalizer, (K, b)."""
        hazards = np.exp(shifts)
        hazards *= self.hazards
        normalizer = _sum_over_causes(hazards) + self.no_event_probability
        hazards /= normalizer[:, None]
        return self._replace(hazards=hazards, no_event_probability=self.no_event_probability / normalizer), normalizer


class ObservedBlock(NamedTuple):
    """The observed events of a block of pairs whose arm is the one that the unit received."""

    weights: FloatArray  # (b,): w / n
    events: FloatArray  # (K, J, b): dN_j(k)
    ratio: FloatArray  # (K, b): R_k / bound(g G_k), with any known or supplied factor in G
    likelihood_weights: FloatArray  # (K, b): w / n times `ratio`, over the block's `inverse_probability`

    def truncate(self, horizon: int) -> ObservedBlock:
        """Drop the nodes after `horizon`."""
        return ObservedBlock(self.weights, *(array[:horizon] for array in self[1:]))

    def compute_residuals(self, block: HazardBlock) -> FloatArray:
        """(K, J, b): each increment's sum of h_l(k) R_k (dN_l(k) - lambda_l(k)), without the factor q_r."""
        residuals = self.events - block.hazards
        residuals *= self.ratio[:, None]
        past_terms = _accumulate_discounted(residuals[:-1].sum(axis=1), block.no_event_probability)
        residuals[1:] -= block.hazards[1:] * past_terms[:, None]
        return residuals

    def compute_score(self, block: HazardBlock) -> FloatArray:
        """(K, J, R): the weighted mean of the residuals."""
        score = self.compute_residuals(block).reshape(-1, len(self.weights)) @ (block.policy * self.weights).T
        return score.reshape(*self.events.shape[:2], -1)

    def compute_likelihood_gain(self, shifts: FloatArray, normalizer: FloatArray) -> float:
        """Return the increase of the mean log likelihood under logit `shifts` with this softmax `normalizer`."""
        return float(np.vdot(self.likelihood_weights, _sum_over_causes(self.events * shifts) - np.log(normalizer)))

    def compute_information(self, block: HazardBlock) -> FloatArray:
        """(K, J, R, K, J, R): the weighted sum of h Cov(dN) h'.

        Between increments s <= s', the terms of the nodes up to s factor into one part for each increment.
        """
        (node_count, cause_count, pair_count), policy = self.events.shape, block.policy
        weights, no_event = self.likelihood_weights * block.inverse_probability**2, block.no_event_probability
        survival = block.compute_survival()[:-1]
        earlier_factor = -weights
        earlier_factor[1:] += _accumulate_discounted((weights * no_event * (1 - no_event))[:-1], no_event**2)
        earlier_factor /= np.maximum(survival, 1e-200)
        left, right = (
            ((block.hazards * factor[:, None])[:, :, None] * policy).reshape(-1, pair_count)
            for factor in (earlier_factor, survival)
        )
        upper = np.triu(left @ right.T)
        information = upper + np.triu(upper, 1).T
        policy_products = (policy[:, None] * policy).reshape(-1, pair_count)
        diagonal = (block.hazards * weights[:, None]).reshape(-1, pair_count) @ policy_products.T
        cells, regimen_count = np.arange(node_count * cause_count), len(policy)
        by_cell = information.reshape(2 * (len(cells), regimen_count))
        by_cell[cells, :, cells] += diagonal.reshape(-1, regimen_count, regimen_count)
        return information.reshape(2 * (node_count, cause_count, regimen_count))


def accumulate_in_place(operation: np.ufunc, values: FloatArray) -> FloatArray:
    """Return the running sum or product over axis 0, overwriting `values`. It is several times as fast as `cumsum`."""
    for previous, current in pairwise(values):
        operation(previous, current, out=current)
    return values


def _sum_over_causes(values: FloatArray) -> FloatArray:
    """Sum over axis 1. For one cause the result is a view."""
    return values[:, 0] if values.shape[1] == 1 else values.sum(axis=1)


def _accumulate_discounted(terms: FloatArray, factors: FloatArray) -> FloatArray:
    """Return sum_(k <= s) terms(k) prod_(k < i <= s) factors(i) at each s, overwriting `terms`."""
    for index in range(1, len(terms)):
        terms[index] += terms[index - 1] * factors[index]
    return terms
