"""The nuisance models of a hazard fit, at K nodes and under each of A arms, for the m included rows.

Of J causes, cause j is regressed on the rows with no event of an earlier cause at the node, which gives the conditional
hazard rho_j. Then lambda_j = rho_j prod_(i < j) (1 - rho_i), so the hazards never sum to more than one. A cell is one
node, cause and arm.
"""

from collections.abc import Hashable
from contextlib import nullcontext
from dataclasses import dataclass, replace

import numpy as np

from cleverly.data import Column, Design
from cleverly.data.arrays import BoolArray, FloatArray, IndexArray, scatter_rows, select_per_row
from cleverly.exceptions import suppress_warnings
from cleverly.learners import NuisanceFitter
from cleverly.longitudinal.core.mechanism import fit_mechanism
from cleverly.longitudinal.core.problem import Problem
from cleverly.longitudinal.core.regimen_paths import Bounds
from cleverly.longitudinal.data import Endpoint, Node
from cleverly.longitudinal.hazard.submodel import HazardBlock, ObservedBlock, accumulate_in_place
from cleverly.optimization import split_into_blocks


@dataclass(frozen=True, eq=False, kw_only=True)
class HazardProblem(Problem):
    """A problem with every fitted nuisance model, so that a replay at other bounds runs no learner."""

    arms: IndexArray  # (m,): the observed arm
    weights: FloatArray  # (m,): w / n
    policy: FloatArray  # (R, A, m): q_r(a | W)
    propensity: FloatArray  # (A, m): g(a | W)
    fitted_retention: FloatArray  # (K, A, m): the running product of the fitted censoring factors
    # (K, m): that of the known and supplied factors, which exist only on the observed arm while the unit is at risk.
    provided_retention: FloatArray | None
    conditional_hazards: FloatArray  # (K, J, A, m): rho, out of fold
    constant_cell_mask: BoolArray  # (K, J, A): all of the cell's rows have the event, or none, and rho is that value
    uncensored_mask: BoolArray  # (K, m): at risk at the node, and not censored there
    event_mask: BoolArray  # (K, J, m)

    def group_endpoints(self) -> list[list[Endpoint]]:
        """Return one batch, since all the endpoints share the hazards."""
        return [list(self.endpoints)]

    def compute_row_means(self, values: FloatArray) -> FloatArray:
        """Sum every row in the same order, so that rounding cannot make a monotone curve decrease."""
        return np.array([(row * self.weights).sum() for row in values]) / self.weights.sum()

    def build_blocks(self, is_observed: bool, g_bounds: Bounds, alpha: float) -> list[HazardBlock]:
        """Return the (unit, arm) pairs that some regimen reads, either on the observed arm or on the other arms.

        Outside constant cells, each rho is clipped to [1 - alpha, alpha].
        """
        observed_mask = self.arms == np.arange(len(self.propensity))[:, None]
        pair_indices, blocks = np.flatnonzero(self.policy.any(axis=0) & (observed_mask == is_observed)), []
        for part in split_into_blocks(len(pair_indices)):
            pairs = pair_indices[part]
            conditional = _select_pairs(self.conditional_hazards, pairs)
            clipped = conditional.clip(1 - alpha, alpha)
            if self.constant_cell_mask.any():
                np.copyto(clipped, conditional, where=self.constant_cell_mask[:, :, pairs // len(self.weights)])
            inverse_probability = 1 / self._compute_denominator(pairs).clip(*g_bounds)
            blocks.append(
                HazardBlock(
                    pairs, _select_pairs(self.policy, pairs), *_convert_to_hazards(clipped), inverse_probability
                )
            )
        return blocks

    def compute_initial_incidence(self, block: HazardBlock) -> FloatArray:
        """(K, J, b): the incidence of the pairs of `block` under the learner's unclipped hazards."""
        hazards, no_event = _convert_to_hazards(_select_pairs(self.conditional_hazards, block.pair_indices))
        return block._replace(hazards=hazards, no_event_probability=no_event).compute_incidence()

    def build_observed_block(self, block: HazardBlock, g_bounds: Bounds) -> ObservedBlock:
        """A known or supplied censoring factor weights the likelihood, and is not part of the clever covariate."""
        rows = block.pair_indices % len(self.weights)
        uncensored_mask, weights = self.uncensored_mask.take(rows, axis=1), self.weights[rows]
        if self.provided_retention is None:
            ratio = uncensored_mask * block.inverse_probability
        else:
            retention = self.provided_retention.take(rows, axis=1)
            ratio = uncensored_mask / (self._compute_denominator(block.pair_indices) * retention).clip(*g_bounds)
        events = self.event_mask.take(rows, axis=2).astype(np.float64)
        return ObservedBlock(weights, events, ratio, ratio / block.inverse_probability * weights)

    def find_constant_nodes(self) -> tuple[BoolArray, BoolArray]:
        """Return two masks of the nodes whose variance an incidence's influence curve omits.

        (K, R): the regimen reads a constant cell at the node, or all its followers there have an event.
        (K, J, R): its followers have had no event of the cause up to the node.
        """
        reads_constant = self.constant_cell_mask.max(axis=1) @ (self.policy.max(axis=2) > 0).T
        is_follower = (self.policy[:, self.arms, np.arange(len(self.arms))] > 0).T * 1.0
        event_counts, follower_counts = self.event_mask @ is_follower, self.uncensored_mask @ is_follower
        return reads_constant | (event_counts.sum(axis=1) == follower_counts), event_counts.cumsum(axis=0) == 0

    def _compute_denominator(self, pair_indices: IndexArray) -> FloatArray:
        return _select_pairs(self.fitted_retention, pair_indices) * _select_pairs(self.propensity, pair_indices)


class ArmRegression:
    """Regressions on the baseline covariates and the arm, each predicted for every included row under every arm."""

    def __init__(self, first_node: Node, fitter: NuisanceFitter) -> None:
        self.rows = np.flatnonzero(first_node.at_risk_mask)
        self._fitter = fitter.select_rows(self.rows)
        self._design = first_node.censoring.history.select_sorted_rows(self.rows)
        treatment = first_node.treatment.treatment.select_rows(self.rows)
        baseline = self._design.columns[: len(first_node.covariates.columns)]
        self.arms, self.arm_count = treatment.column.values, treatment.column.width + 1
        self._queries = tuple(
            Design(baseline + treatment.with_values(np.full_like(self.arms, code)).predictors, len(self.rows))
            for code in range(self.arm_count)
        )

    def predict(
        self, role: str, node: Node, name: Hashable, response: BoolArray, training_mask: BoolArray
    ) -> tuple[FloatArray, dict[str, str]]:
        """Return P(response), (A, m), and the dropped library members. A constant response is its own fit."""
        if (count := np.count_nonzero(response & training_mask)) in (0, np.count_nonzero(training_mask)):
            return np.full((self.arm_count, len(self.rows)), float(count > 0)), {}
        column = Column(name, response.astype(np.float64))
        task = self._fitter.make_task(
            role, self._design, column, queries=self._queries, training_mask=training_mask, node=node.number
        )
        fit = self._fitter.fit(task)
        return fit.predictions[:, 0].clip(0, 1), fit.dropped_learners


def fit_hazard_nuisances(problem: Problem) -> HazardProblem:
    """Fit the censoring probabilities under every arm, the propensity score and the conditional hazards."""
    regression, units = ArmRegression(problem.nodes[0], problem.fitter), problem.data.units
    problem, fitted_retention, provided_retention = _fit_retention(problem, regression)
    problem, rows, arms, outcomes = fit_mechanism(problem), regression.rows, regression.arms, problem.data.outcomes
    uncensored_mask = np.array([node.uncensored_mask[rows] for node in problem.nodes])
    event_mask = uncensored_mask[:, None] & [
        [column.values[rows] == 1 for column in outcomes.get_columns(node.number)] for node in problem.nodes
    ]
    hazards = np.empty((*event_mask.shape[:2], regression.arm_count, len(rows)))
    constant_cell_mask, dropped_learners = np.zeros(hazards.shape[:3], dtype=bool), dict(problem.dropped_learners)
    for k, node in enumerate(problem.nodes):
        training_mask = uncensored_mask[k]
        has_rows = np.bincount(arms[training_mask], minlength=regression.arm_count) > 0
        for j, column in enumerate(outcomes.get_columns(node.number)):
            events = event_mask[k, j]
            row_counts, event_counts = (
                np.bincount(arms[mask], minlength=len(has_rows)) for mask in (training_mask, events)
            )
            constant_cell_mask[k, j] = is_constant = has_rows & ((event_counts == 0) | (event_counts == row_counts))
            # The arm separates a constant cell. The status of the estimates reports that, so a warning is redundant.
            with suppress_warnings() if is_constant.any() else nullcontext():
                hazards[k, j], node_dropped = regression.predict(
                    "outcome_learner", node, column.name, events, training_mask
                )
            hazards[k, j, is_constant] = (event_counts[is_constant] > 0)[:, None]
            dropped_learners |= node_dropped
            training_mask = training_mask & ~events
    codes = np.arange(regression.arm_count)[:, None, None]
    kernels = [nodes[0].kernel for nodes in problem.regimens.values()]
    return HazardProblem(
        **vars(replace(problem, dropped_learners=dropped_learners)),
        arms=arms,
        weights=units.weights[rows] / units.included_count,
        policy=np.array([((kernel.values == codes) * kernel.weights).sum(axis=1) for kernel in kernels]),
        propensity=problem.mechanism[problem.nodes[0].treatment][0].take(rows, axis=1),
        fitted_retention=fitted_retention,
        provided_retention=provided_retention,
        conditional_hazards=hazards,
        constant_cell_mask=constant_cell_mask,
        uncensored_mask=uncensored_mask,
        event_mask=event_mask,
    )


def _fit_retention(problem: Problem, regression: ArmRegression) -> tuple[Problem, FloatArray, FloatArray | None]:
    """Return the problem with its censoring mechanism, and the fitted and the provided retention of `HazardProblem`."""
    rows, mechanism, dropped_learners = regression.rows, dict(problem.mechanism), dict(problem.dropped_learners)
    fitted = np.ones((len(problem.nodes), regression.arm_count, len(rows)))
    provided = np.ones((len(problem.nodes), len(rows)))
    for k, node in enumerate(problem.nodes):
        if node.censoring not in mechanism:
            fitted[k], node_dropped = regression.predict(
                "censoring_learner",
                node,
                node.censoring.column.name,
                node.uncensored_mask[rows],
                node.at_risk_mask[rows],
            )
            dropped_learners |= node_dropped
            on_observed_arm = scatter_rows(
                select_per_row(fitted[k], regression.arms), rows, len(node.at_risk_mask), fill=1
            )
            mechanism[node.censoring] = np.array([[1 - on_observed_arm, on_observed_arm]])
        elif node.censoring.is_declared:
            provided[k] = np.where(node.at_risk_mask, mechanism[node.censoring][0, -1], 1)[rows]
    return (
        replace(problem, mechanism=mechanism, dropped_learners=dropped_learners),
        accumulate_in_place(np.multiply, fitted),
        accumulate_in_place(np.multiply, provided) if provided.min() < 1 else None,
    )


def _convert_to_hazards(conditional_hazards: FloatArray) -> tuple[FloatArray, FloatArray]:
    """From rho, (K, J, b), to the hazards, (K, J, b), and the probability of no event, (K, b)."""
    hazards, no_event = conditional_hazards.copy(), 1 - conditional_hazards[:, 0]
    for j in range(1, hazards.shape[1]):
        hazards[:, j] *= no_event
        no_event *= 1 - conditional_hazards[:, j]
    return hazards, no_event


def _select_pairs(values: FloatArray, pair_indices: IndexArray) -> FloatArray:
    """From (..., A, m) to (..., b)."""
    return values.reshape(*values.shape[:-2], -1).take(pair_indices, axis=-1)
