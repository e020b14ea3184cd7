"""The units at risk and the followers of each regimen at each node. No learner is involved.

    at_risk(t)   = followers(t - 1), less those with an event at t - 1
    followers(t) = at_risk(t), with an arm that the regimen allows, and not censored at t

The regression at node t is trained on its followers, including those with an event at t, and predicts for all the
units at risk.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from cleverly.data import Column, Design, Folds
from cleverly.data.arrays import BoolArray, FloatArray, IndexArray, select_per_row
from cleverly.exceptions import CapabilityError, DataError
from cleverly.interventions import IncrementalKernel, Intervention, InterventionContext, Kernel, NoIntervention
from cleverly.longitudinal.data import Decision, LongitudinalData, Node
from cleverly.validation import format_count

type Plans = Mapping[str, Sequence[Intervention]]  # by regimen, the intervention at each node
type RegimenNodes = Mapping[str, Sequence[RegimenNode]]


@dataclass(frozen=True, eq=False)
class RegimenNode:
    """One regimen at one node, with m units at risk and r followers among them.

    A regression is predicted at Q queries. The last B are the kernel's branches. The observed design precedes them,
    unless every unit took one of the branches.
    """

    error_context: str  # names the regimen and the node
    representative: str  # the first regimen whose regression at this node has the same rows and designs
    node: Node
    kernel: Kernel  # of the treatment. Every regimen also prevents censoring
    treatment_predictors: tuple[Column, ...]  # the earlier treatments that vary among the followers
    at_risk_rows: IndexArray  # (m,): rows of the sample
    follower_mask: BoolArray  # (m,)
    follower_indices: IndexArray  # (r,): into `at_risk_rows`
    follower_rows: IndexArray  # (r,): rows of the sample
    continuing_indices: IndexArray  # into `follower_rows`: the units at risk at the next node
    observed_branch: IndexArray | None  # (m,): the query of each unit's observed arm. None if that is the first
    at_risk_folds: Folds
    follower_folds: Folds

    @property
    def has_estimated_tilt(self) -> bool:
        """Whether the intervention depends on a fitted propensity score. The tilt of a known one is a known policy."""
        return isinstance(self.kernel, IncrementalKernel) and self.node.treatment.known_probabilities is None

    def build_designs(self) -> tuple[Design, list[Design]]:
        """Return the observed design and the queries. The arm is a predictor only under a stochastic kernel."""
        covariates, rows = self.node.covariates, self.at_risk_rows
        history = Design(covariates.columns + self.treatment_predictors, covariates.row_count).select_sorted_rows(rows)
        if not self.kernel.is_stochastic:
            return history, [history]
        treatments = self.kernel.build_treatments(self.node.treatment.treatment.select_rows(rows))
        designs = [Design(history.columns + treatment.predictors, len(rows)) for treatment in treatments]
        return designs[0], designs if self.observed_branch is None else designs[1:]

    def select_observed(self, predictions: FloatArray) -> FloatArray:
        """From (..., Q, m) to (..., m): the predictions at the observed design."""
        branch = self.observed_branch
        return predictions[..., 0, :] if branch is None else select_per_row(predictions, branch)

    def select_followers(self, predictions: FloatArray) -> FloatArray:
        """From (..., Q, m) to (..., r): the followers' predictions at the observed design."""
        return self.select_observed(predictions).take(self.follower_indices, axis=-1)

    def select_validation_predictions(self, predictions: FloatArray) -> FloatArray:
        """From (M, V, Q, m) to (M, Q, m): each unit's predictions by the fold that holds it out."""
        return self.at_risk_folds.select_own_fold(predictions.transpose(1, 2, 0, 3)).swapaxes(0, 1)


def select_out_of_fold(values: FloatArray, folds: Folds) -> FloatArray:
    """From (M, V, m) to (M, m). With V = 1 the values are already out of fold, or in sample."""
    return folds.select_own_fold(values.swapaxes(0, 1))


def build_regimen_nodes(plans: Plans, data: LongitudinalData, last_horizon: int, folds: Folds) -> RegimenNodes:
    """Evaluate and check each plan through `last_horizon`. Plans share rows and designs for as long as they agree."""
    nodes, included_rows, regimens = data.nodes[:last_horizon], np.flatnonzero(data.nodes[0].at_risk_mask), {}
    has_known_mechanism = any(map(find_known_decisions, nodes))
    # By node number and by the representative at the previous node: the distinct regimen nodes so far.
    distinct_nodes = defaultdict[tuple[int, str], list[RegimenNode]](list)
    for regimen, plan in plans.items():
        sequence, predictors, rows, representative = [], tuple[Column, ...](), included_rows, ""
        supported_mask = np.ones(len(rows), dtype=bool)  # the plan could have produced the unit's history
        for node, intervention in zip(nodes, plan, strict=False):
            error_context, decision = f"Regimen {regimen!r} at node {node.number}", node.treatment
            context = InterventionContext(
                error_context, node.number, decision.treatment, node.covariates, decision.history, rows
            )
            kernel = (intervention if len(rows) else NoIntervention()).build_kernel(context)
            candidates = distinct_nodes[node.number, representative]
            if equivalent := next((other for other in candidates if kernel.has_same_assignments(other.kernel)), None):
                current = replace(equivalent, error_context=error_context, kernel=kernel)
            else:
                candidates.append(current := _build_regimen_node(regimen, context, kernel, predictors, nodes, folds))
            if has_known_mechanism:
                _check_known_positivity(current, supported_mask)
                next_indices = current.follower_indices[current.continuing_indices]
                supported_mask = (supported_mask & kernel.positive_ratio_mask)[next_indices]
            if len(rows) and not equivalent:
                _check_followers(current, data, folds)
            sequence.append(current)
            predictors += decision.treatment.predictors if kernel.is_stochastic else ()
            representative, rows = current.representative, current.follower_rows[current.continuing_indices]
        regimens[regimen] = sequence
    return regimens


def find_known_decisions(node: Node) -> list[Decision]:
    """Return the decisions of `node` whose probabilities the user declared."""
    return [
        decision for decision in node.decisions if decision.is_declared and decision.known_probabilities is not None
    ]


def _build_regimen_node(
    regimen: str,
    context: InterventionContext,
    kernel: Kernel,
    treatment_predictors: tuple[Column, ...],
    nodes: Sequence[Node],
    folds: Folds,
) -> RegimenNode:
    node, rows = nodes[context.node_number - 1], context.rows
    follower_mask = kernel.follower_mask & node.uncensored_mask[rows]
    follower_indices = follower_mask.nonzero()[0]
    follower_rows = rows[follower_indices]
    continuing_mask = nodes[node.number].at_risk_mask[follower_rows] if node.number < len(nodes) else np.zeros(0, bool)
    return RegimenNode(
        error_context=context.error_context,
        representative=regimen,
        node=node,
        kernel=kernel,
        treatment_predictors=treatment_predictors,
        at_risk_rows=rows,
        follower_mask=follower_mask,
        follower_indices=follower_indices,
        follower_rows=follower_rows,
        continuing_indices=continuing_mask.nonzero()[0],
        observed_branch=kernel.find_observed_branch(context.observed_codes) if kernel.is_stochastic else None,
        at_risk_folds=folds.select_rows(rows),
        follower_folds=folds.select_rows(follower_rows),
    )


def _check_known_positivity(regimen_node: RegimenNode, supported_mask: BoolArray) -> None:
    """Reject a regimen that requires an arm, or remaining uncensored, where its known probability is zero."""
    kernel, node = regimen_node.kernel, regimen_node.node
    for decision in find_known_decisions(node):
        assert decision.known_probabilities is not None
        probabilities = decision.known_probabilities[:, regimen_node.at_risk_rows]
        if decision is node.treatment:
            violation_mask = kernel.find_positivity_violations(probabilities)
        else:
            violation_mask = kernel.positive_ratio_mask & (probabilities[-1] == 0)
        if count := np.count_nonzero(violation_mask & supported_mask):
            raise CapabilityError(
                f"{regimen_node.error_context} needs a value of {decision.column.name!r} whose known probability is "
                f"zero in {format_count(count)}. Positivity fails, so the regimen's mean is not identified."
            )


def _check_followers(regimen_node: RegimenNode, data: LongitudinalData, folds: Folds) -> None:
    """Reject a regimen whose followers leave a training fold with no data, overall or for one arm of a policy."""
    kernel, node, rows = regimen_node.kernel, regimen_node.node, regimen_node.follower_rows
    arm, clusters = node.treatment.column, data.units.clusters
    alternative = ", or stop at an earlier horizon" if data.outcomes.is_time_indexed and node.number > 1 else ""
    if (count := len(rows) if clusters is None else np.count_nonzero(np.bincount(clusters[rows]))) < 2:
        last_treatment = data.nodes[min(node.number, data.decision_count) - 1].treatment.column
        raise DataError(
            f"{regimen_node.error_context} is followed by {format_count(count, 'unit' if clusters is None else 'cluster')}"
            f", and needs at least 2. Choose a regimen that matches the observed values of {last_treatment.name!r} and "
            f"of the earlier treatments{alternative}."
        )
    counts, min_fold_count = folds.count_levels(arm, rows), min(2, folds.count)
    groups = {"followers": counts.sum(axis=0)}
    if kernel.is_stochastic and arm.width and ((counts > 0).sum(axis=1) < min_fold_count).any():
        for code in np.unique(kernel.values[kernel.weights > 0]):
            groups[f"followers with {arm.name!r} = {(arm.levels or ())[code]!r}"] = counts[code]
    for group, fold_counts in groups.items():
        if np.count_nonzero(fold_counts) < min_fold_count:
            explanation = (
                "all in one fold, which leaves that fold no training rows. Use n_folds=1"
                if fold_counts.any()
                else "the regression has no training rows for that arm. Give it probability zero"
            )
            raise DataError(
                f"{regimen_node.error_context} has {fold_counts.sum()} {group}: {explanation}{alternative}."
            )
