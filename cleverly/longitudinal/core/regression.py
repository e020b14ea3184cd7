"""The initial fit of the backward sweep: the regression of each node's target on the followers' history."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cleverly.data import Column, Design
from cleverly.data.arrays import BoolArray, FloatArray
from cleverly.learners import CrossFitTask
from cleverly.longitudinal.core.problem import Problem
from cleverly.longitudinal.core.regimen_nodes import select_out_of_fold
from cleverly.longitudinal.core.sweep import NodeState
from cleverly.longitudinal.core.trace import FitTrace, RegressionLoss
from cleverly.longitudinal.data import Endpoint

type Designs = tuple[Design, list[Design]]  # the observed design and the queries


@dataclass(frozen=True)
class NodeRegression:
    """Regress the targets within each training fold, giving predictions (M, V, Q, m). A constant is its own fit."""

    problem: Problem
    clip: bool  # predictions to [0, 1]
    cache_outcome_fits: bool = False  # for a caller that sweeps a few regimens at a time
    _outcome_fits: dict[tuple[str, Endpoint], FloatArray] = field(default_factory=dict, init=False)

    def __call__(self, states: Sequence[NodeState]) -> tuple[list[FloatArray], FitTrace]:
        groups: dict[str, list[NodeState]] = {}
        for state in states:
            groups.setdefault(state.regimen_node.representative, []).append(state)
        by_regimen, dropped_learners = {}, list[tuple[str, str]]()
        for group in groups.values():
            group_fits, group_dropped = self._fit_group(group)
            for state, fit in zip(group, group_fits, strict=True):
                by_regimen[state.regimen] = fit
            dropped_learners += group_dropped.items()
        fits, weights = [by_regimen[state.regimen] for state in states], self.problem.data.units.weights
        losses = [loss for pair in zip(states, fits, strict=True) for loss in compute_losses(*pair, weights)]
        return fits, FitTrace(losses=tuple(losses), dropped_learners=tuple(dropped_learners))

    def _fit_group(self, states: Sequence[NodeState]) -> tuple[list[FloatArray], dict[str, str]]:
        """Fit regimens that share rows and designs. At an endpoint's horizon they also share the target."""
        first, designs = states[0], states[0].regimen_node.build_designs()
        pseudo_count = len(first.next_output.value) if first.next_output else 0  # the endpoints with a later horizon
        outcome_fits, dropped_learners = [], dict[str, str]()
        if endpoints := first.endpoints[pseudo_count:]:
            key = first.regimen_node.representative, endpoints[0]
            if (outcome_fit := self._outcome_fits.get(key)) is None:
                targets, constant_mask = first.target[pseudo_count:, :1], first.constant_mask[pseudo_count:]
                outcome_fit, dropped_learners = self._fit_targets(first, endpoints, designs, targets, constant_mask)
                if self.cache_outcome_fits:
                    self._outcome_fits[key] = outcome_fit
            outcome_fits = [outcome_fit]
        if not pseudo_count:
            return outcome_fits * len(states), dropped_learners
        targets = concatenate([state.target[:pseudo_count] for state in states])
        constant_mask = concatenate([state.constant_mask[:pseudo_count] for state in states])
        fit, pseudo_dropped = self._fit_targets(first, first.endpoints[:pseudo_count], designs, targets, constant_mask)
        starts = range(0, len(fit), pseudo_count)
        fits = [concatenate([fit[start : start + pseudo_count], *outcome_fits]) for start in starts]
        return fits, dropped_learners | pseudo_dropped

    def _fit_targets(
        self,
        state: NodeState,
        endpoints: Sequence[Endpoint],
        designs: Designs,
        targets: FloatArray,
        constant_mask: BoolArray,
    ) -> tuple[FloatArray, dict[str, str]]:
        """Fit `targets`, whose first axis cycles through `endpoints`. Also return the dropped library members."""
        row_count, dropped_learners = designs[0].row_count, dict[str, str]()
        if constant_mask.any():
            predictions = np.empty((len(targets), self.problem.fitter.folds.count, len(designs[1]), row_count))
            predictions[constant_mask] = targets[constant_mask].max(axis=(1, 2), initial=0.0)[:, None, None, None]
            if (varying_mask := ~constant_mask).any():
                endpoint = endpoints[int(varying_mask.argmax()) % len(endpoints)]
                predictions[varying_mask], dropped_learners = self._fit_targets(
                    state, [endpoint], designs, targets[varying_mask], constant_mask[varying_mask]
                )
            return predictions, dropped_learners
        task = make_regression_task(self.problem, state, endpoints[0], designs, np.zeros(row_count))
        fit = self.problem.fitter.fit_targets(task, targets[:, :, None])
        predictions = fit.predictions[:, :, :, 0]
        return predictions.clip(0, 1, out=predictions) if self.clip else predictions, fit.dropped_learners


def make_regression_task(
    problem: Problem, state: NodeState, endpoint: Endpoint, designs: Designs, response: FloatArray
) -> CrossFitTask:
    """Describe the regression of `endpoint` at one node, over the units at risk and trained on the followers."""
    return problem.fitter.select_rows(state.regimen_node.at_risk_rows).make_task(
        "outcome_learner" if endpoint.horizon == state.number else "pseudo_learner",
        designs[0],
        Column(endpoint.name, response),
        queries=tuple(designs[1]),
        training_mask=state.regimen_node.follower_mask,
        scale=problem.scale,
        node=state.number,
        regimen=state.regimen,
    )


def compute_losses(state: NodeState, predictions: FloatArray, weights: FloatArray) -> Iterator[RegressionLoss]:
    """Yield the out-of-fold loss of `predictions`, (M, V, Q, m), for each endpoint."""
    node = state.regimen_node
    weights = weights[node.follower_rows]
    target, weights = select_out_of_fold(state.target, node.follower_folds), weights / weights.sum()
    errors = (target - node.select_followers(node.select_validation_predictions(predictions))) ** 2 @ weights
    variances = (target - (target @ weights)[:, None]) ** 2 @ weights
    for values in zip(state.endpoints, errors.tolist(), variances.tolist(), state.constant_mask.tolist(), strict=True):
        yield RegressionLoss(state.regimen, state.number, *values)


def concatenate(arrays: Sequence[NDArray[Any]]) -> NDArray[Any]:
    """Concatenate along the first axis, without copying a single array."""
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)
