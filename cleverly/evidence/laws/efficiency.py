"""The efficient influence curve, as the derivative of the g-formula in the probabilities of the observed paths.

The g-formula is a product of conditional probabilities summed over a tree of histories. Reverse-mode differentiation
of that sum costs two passes over the tree, whereas a complex step costs one pass per path.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from cleverly.evidence.laws.formulas import Array, list_parents
from cleverly.evidence.laws.nodes import Tilt
from cleverly.evidence.laws.paths import Paths, apply_intervention, build_enumerator, find_ancestors
from cleverly.evidence.laws.targets import Functional
from cleverly.exceptions import DeclarationError


@dataclass(frozen=True)
class TreeLevel:
    """The distinct observed histories up to and including the node `name`."""

    name: str
    history_index: Array  # (paths,) the history that each path passes through
    parent_index: Array  # (histories,) the history one node earlier
    probability: Array  # (histories,) conditional on the parent history
    weights: Array  # (histories,) the unconditional probability
    histories: Paths  # one representative path per history, with weight 1

    def find_children(self, parent_index: Array, values: Array) -> Array:
        """Return the index of the history that extends each parent by its value, or -1 if there is none."""
        keys = _build_history_keys(self.parent_index, self.histories.values[self.name])
        return keys.get_indexer(_build_history_keys(parent_index, values))


class Transition(NamedTuple):
    """A plan's action at one node: it moves the fraction `weight` of each `source` history to a `destination`."""

    source: Array
    destination: Array  # -1 for a history with no observed probability
    weight: Array
    centring: Array | float = 1.0  # a tilt's weights, because their normaliser depends on the propensity score


def build_history_tree(paths: Paths) -> list[TreeLevel]:
    """Group the paths by observed history at each node, which marginalises over the latent nodes."""
    observed_names = [name for name in paths.values if not paths.nodes[name].latent]
    for name in observed_names[:-1]:
        _check_latent_ancestors(paths, name)
    levels, previous_index = [], np.zeros(len(paths), dtype=int)
    previous_weights: Array = np.ones(1)
    for name in observed_names:
        codes, distinct_values = pd.factorize(paths.values[name], use_na_sentinel=False)
        keys = previous_index * len(distinct_values) + codes
        _, first_rows, history_index = np.unique(keys, return_index=True, return_inverse=True)
        weights, parent_index = np.bincount(history_index, paths.weights), previous_index[first_rows]
        count = len(first_rows)
        histories = replace(paths.select_rows(first_rows), weights=np.ones(count), root_index=np.arange(count))
        probability = weights / previous_weights[parent_index]
        levels.append(TreeLevel(name, history_index, parent_index, probability, weights, histories))
        previous_index, previous_weights = history_index, weights
    return levels


def differentiate_g_formula(functional: Functional, paths: Paths, levels: list[TreeLevel]) -> tuple[float, Array]:
    """Return the g-formula of `functional` on the observed law, and its Gateaux derivative at each path."""
    for name in sorted({*functional.plan, *list_parents(functional.formulas)}):
        if paths.nodes[name].latent:
            raise DeclarationError(f"the plan names the latent node {name}, so it has no efficient influence curve")

    # Forward pass: the ratio of each history's probability under the plan to its observed probability.
    density_ratio: Array = np.ones(1)
    tape = []
    for depth, level in enumerate(levels, 1):
        transition = _build_transition(functional, levels[:depth])
        inflow = (density_ratio[level.parent_index] * level.weights)[transition.source] * transition.weight
        if inflow[transition.destination < 0].any():
            raise DeclarationError(
                f"the plan sets {level.name} to a value with zero observed probability (a positivity violation), "
                "so it has no efficient influence curve"
            )
        tape.append((level, density_ratio, transition))
        density_ratio = np.bincount(transition.destination.clip(0), inflow, len(level.weights)) / level.weights

    # Backward pass: the iterated conditional mean of the outcome, and each node's weighted residual.
    outcome = np.nan_to_num(paths.get_labels(functional.outcome)) if functional.outcome else np.ones(len(paths))
    mean: Array = np.bincount(levels[-1].history_index, paths.weights * outcome) / levels[-1].weights
    derivative = np.zeros(len(paths))
    for level, density_ratio, transition in reversed(tape):
        parent_index = level.parent_index
        plan_mean = np.bincount(transition.source, transition.weight * mean[transition.destination], len(parent_index))
        mean = np.bincount(parent_index, level.probability * plan_mean)
        residual = plan_mean - transition.centring * mean[parent_index]
        derivative += (density_ratio[parent_index] * residual)[level.history_index]
    return float(mean[0]), derivative


def _build_transition(functional: Functional, levels: list[TreeLevel]) -> Transition:
    """Return the action of `functional` at the last of `levels`."""
    level = levels[-1]
    histories, name = level.histories, level.name
    if isinstance(tilt := functional.plan.get(name), Tilt):
        if functional.condition and name in functional.condition.parents:
            raise DeclarationError(f"given() depends on the tilted node {name}, so no influence curve is derived")
        node, codes = histories.nodes[name], histories.values[name]
        at_risk_rows = np.flatnonzero(histories.evaluate_mask(node.when))
        level_count = node.level_count or histories.select_rows(at_risk_rows).evaluate_arguments(node)[0].shape[-1]
        factor = np.ones(len(codes))
        factor[at_risk_rows] = tilt.get_level_factors(node, level_count)[codes[at_risk_rows].astype(int)]
        factor /= np.bincount(level.parent_index, level.probability * factor)[level.parent_index]
        return Transition(histories.root_index, histories.root_index, factor, factor)
    intervened = apply_intervention(histories, name, build_enumerator(2), functional)
    destination, vector = intervened.root_index, functional.get_vector(name, histories.nodes)
    if name in functional.plan and name == vector[-1]:
        # Ascend to the history before the replaced nodes, then descend along their new values.
        for vector_level in reversed(levels[-len(vector) :]):
            destination = vector_level.parent_index[destination]
        for vector_level in levels[-len(vector) :]:
            destination = vector_level.find_children(destination, intervened.values[vector_level.name])
    return Transition(intervened.root_index, destination, intervened.weights)


def _check_latent_ancestors(paths: Paths, name: str) -> None:
    """Reject a continuous node with a latent ancestor: its quadrature points would identify the latent value."""
    ancestors = [paths.nodes[ancestor] for ancestor in find_ancestors(paths.nodes, [name])]
    latent_nodes, values = [node for node in ancestors if node.latent], np.nan_to_num(paths.values[name])
    is_computed_from_continuous = any(not node.finite for node in latent_nodes) and (values != np.rint(values)).any()
    if latent_nodes and (is_computed_from_continuous or not paths.nodes[name].finite):
        raise DeclarationError(f"the efficiency bound cannot be derived: {name} is continuous with a latent cause")


def _build_history_keys(parent_index: Array, values: Array) -> pd.MultiIndex:
    return pd.MultiIndex.from_arrays([parent_index, np.nan_to_num(values.astype(float), nan=np.inf)])
