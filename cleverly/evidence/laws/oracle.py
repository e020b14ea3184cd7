"""The true conditional distribution of a node, with the interface of a learner."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from cleverly.evidence.laws.formulas import Array, list_parents
from cleverly.evidence.laws.nodes import Node
from cleverly.evidence.laws.paths import Paths, assign_node, build_enumerator, find_ancestors
from cleverly.exceptions import DeclarationError

QUADRATURE_ORDER = 36


@dataclass(frozen=True)
class Oracle:
    """Predicts the node `name` from the earlier nodes in a frame, among the units at risk.

    Latent nodes, and nodes that the frame lacks, are marginalised. `start(n)` returns n empty paths of the law.
    An oracle that is passed as a setting appears in the scenario's name, so its repr is a stored format.
    """

    start: Callable[[int], Paths]
    name: str
    wants_frame: ClassVar[bool] = True

    def fit(self, X: pd.DataFrame, y: Any = None, sample_weight: Any = None) -> Self:
        """Return the oracle unchanged."""
        return self

    def predict(self, X: pd.DataFrame) -> Array:
        """Return the conditional mean, shape (n,)."""
        paths = self._compute_posterior(X)
        return np.bincount(paths.root_index, paths.weights * paths.get_labels(self.name), len(X))

    def predict_proba(self, X: pd.DataFrame) -> Array:
        """Return the probability of each of `classes_`, shape (n, K)."""
        paths, class_count = self._compute_posterior(X), len(self.classes_)
        flat_index = paths.root_index * class_count + paths.values[self.name]
        return np.bincount(flat_index, paths.weights, len(X) * class_count).reshape(-1, class_count)

    @property
    def classes_(self) -> Array:
        paths = self._enumerate_parents(pd.DataFrame(index=[0]), order=2)
        node = paths.nodes[self.name]
        return node.compute_atoms(2, *paths.evaluate_arguments(node))[0] if node.levels is None else node.levels

    def _compute_posterior(self, X: pd.DataFrame) -> Paths:
        """Return paths through the node whose weights sum to 1 within each row of `X`."""
        paths = self._enumerate_parents(X, QUADRATURE_ORDER)
        paths = build_enumerator(QUADRATURE_ORDER, self.name)(paths, self.name, paths.nodes[self.name])
        totals = np.bincount(paths.root_index, paths.weights, len(X))
        if not totals.all():
            raise DeclarationError(
                f"the oracle of {self.name} gives row {totals.argmin()} zero probability: the law cannot produce "
                "the row, or one of its columns is computed from continuous nodes that the frame lacks"
            )
        return paths.multiply_weights(1 / totals[paths.root_index])

    def _enumerate_parents(self, X: pd.DataFrame, order: int) -> Paths:
        """Return each row's possible values of the node's parents, weighted by the likelihood of the row."""
        paths = self.start(len(X))
        nodes, node = paths.nodes, paths.nodes[self.name]
        earlier_names = list(nodes)[: list(nodes).index(self.name)]
        observed = {name: paths.encode_labels(name, np.asarray(X[name])) for name in earlier_names if name in X}
        if observed.keys() >= set(list_parents(node.arguments.values())):
            return replace(paths, values=observed)

        def assign_observed(paths: Paths, name: str, node: Node) -> Paths:
            values = observed[name][paths.root_index]
            likelihood = node.compute_density(values, *paths.evaluate_arguments(node))
            return paths.with_column(name, values).multiply_weights(likelihood)

        for name in find_ancestors(nodes, [self.name, *observed])[:-1]:
            expander = assign_observed if name in observed else build_enumerator(order)
            paths = assign_node(paths, name, nodes[name], expander)
        if node.when and not observed.keys() >= set(node.when.parents):
            return paths.multiply_weights(paths.evaluate_mask(node.when))
        return paths
