"""Weighted paths (histories) through a law's nodes, and the forward pass that extends them.

Samples, true values, oracles and efficiency bounds all use this pass. They differ in the `NodeExpander`, which gives
a node its values: one random draw per path, or one branch per atom.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from cleverly.evidence.laws.formulas import Array, Formula, Table, list_parents
from cleverly.evidence.laws.nodes import Continuous, Node, Tilt, TiltedNode
from cleverly.evidence.laws.targets import Functional
from cleverly.evidence.names import describe_error
from cleverly.exceptions import DeclarationError

MAX_PATHS = 2_000_000
NO_INTERVENTION = Functional(None, {})

type NodeExpander = Callable[[Paths, str, Node], Paths]


class TooManyPathsError(DeclarationError):
    """Enumeration would exceed `MAX_PATHS`."""


@dataclass(frozen=True)
class Paths:
    """Partial histories of a law's nodes. Every array has one entry per path."""

    nodes: Mapping[str, Node]
    parameters: Mapping[str, Any]
    values: dict[str, Array]  # level codes for a node with levels; NaN where the node is absent
    weights: Array
    root_index: Array  # the initial path that each path branched from

    def __len__(self) -> int:
        return len(self.weights)

    def select_rows(self, rows: Array) -> Paths:
        values = {name: column[rows] for name, column in self.values.items()}
        return replace(self, values=values, weights=self.weights[rows], root_index=self.root_index[rows])

    def multiply_weights(self, factor: Array) -> Paths:
        """Multiply the weights by `factor`, and drop the paths whose weight becomes zero."""
        paths = replace(self, weights=self.weights * factor)
        return paths if paths.weights.all() else paths.select_rows(np.flatnonzero(paths.weights))

    def with_column(self, name: str, column: Array) -> Paths:
        return replace(self, values={**self.values, name: column})

    def evaluate_formula(self, formula: Formula) -> Any:
        source = formula.source
        if isinstance(source, Table):
            return source.lookup([self._get_codes(name) for name in formula.parents])
        if not callable(source):
            return source
        parents = {name: self.get_labels(name) for name in formula.parents}
        return source(**parents, **{name: self.parameters[name] for name in formula.default_parameters})

    def evaluate_mask(self, formula: Formula | None) -> Array:
        """Return where `formula` is true. None, as in a node with no `when`, selects every path."""
        return np.full(len(self), self.evaluate_formula(formula) if formula else True, dtype=bool)

    def evaluate_arguments(self, node: Node) -> list[Array]:
        """Return the distribution parameters of `node` on every path."""
        arguments = {name: self.evaluate_formula(formula) for name, formula in node.arguments.items()}
        return node.validate_arguments(**arguments)

    def get_labels(self, name: str) -> Array:
        """Return a node's values as formulas receive them. An absent value is NaN, or "" among string labels."""
        codes, levels = self._get_codes(name), self.nodes[name].levels
        if levels is None:
            return codes
        if codes.dtype.kind == "i":
            return levels[codes]
        padded_levels = np.append(levels, "" if levels.dtype.kind == "U" else np.nan)
        return padded_levels[np.nan_to_num(codes, nan=-1).astype(int)]

    def encode_labels(self, name: str, labels: Any) -> Array:
        """Invert `get_labels`, for one label or one per path."""
        labels, levels = np.broadcast_to(labels, len(self)), self.nodes[name].levels
        if levels is None:
            return labels.astype(np.int64 if labels.dtype.kind in "biu" else float)
        codes = pd.Index(levels).get_indexer(labels)
        if unknown_labels := labels[(codes < 0) & ~pd.isna(labels)].tolist():
            raise DeclarationError(f"{name} has no level {unknown_labels[0]!r}; its levels are {levels.tolist()}")
        return codes if codes.min(initial=0) >= 0 else np.where(codes < 0, np.nan, codes)

    def get_observed_columns(self) -> dict[str, Any]:
        """Return the non-latent nodes as the columns of a sample. String labels become categoricals."""
        columns: dict[str, Any] = {}
        for name, codes in self.values.items():
            node = self.nodes[name]
            if node.latent:
                continue
            if node.levels is not None and node.levels.dtype.kind == "U":
                columns[name] = pd.Categorical.from_codes(np.nan_to_num(codes, nan=-1).astype(int), node.levels)
            else:
                columns[name] = self.get_labels(name)
        return columns

    def _get_codes(self, name: str) -> Array:
        """Return a node's values, as integers if it is finite with no absent value, so that they can index."""
        column = self.values[name]
        if column.dtype.kind == "f" and self.nodes[name].finite and (column == np.rint(column)).all():
            return column.astype(np.int64)
        return column


def build_enumerator(order: int, moment_matched_node: str | None = None) -> NodeExpander:
    """Build an expander that branches every path over the node's atoms, with `order` quadrature points.

    `moment_matched_node` names a node of which only the moments matter, so that two atoms suffice.
    """

    def enumerate_atoms(paths: Paths, name: str, node: Node) -> Paths:
        arguments = paths.evaluate_arguments(node)
        if isinstance(node, Continuous) and name == moment_matched_node:
            values, weights = node.match_moments(*arguments)
        else:
            if isinstance(node, Continuous):  # check before the atoms are allocated
                _check_path_count(len(paths) * order * (len(node.breaks) + 1))
            values, weights = node.compute_atoms(order, *arguments)
        shape = (len(paths), np.shape(weights)[-1])
        _check_path_count(shape[0] * shape[1])
        values, weights = np.broadcast_to(values, shape), np.broadcast_to(weights, shape)
        rows, atoms = np.nonzero(weights)
        return paths.select_rows(rows).with_column(name, values[rows, atoms]).multiply_weights(weights[rows, atoms])

    return enumerate_atoms


def build_sampler(rng: np.random.Generator, cluster_ids: Array | None = None) -> NodeExpander:
    """Build an expander that draws one value per path, or one per cluster for a cluster-level node."""

    def draw_values(paths: Paths, name: str, node: Node) -> Paths:
        arguments = paths.evaluate_arguments(node)
        if node.cluster and cluster_ids is not None:
            uniforms = rng.random(cluster_ids[-1] + 1)[cluster_ids[paths.root_index]]
            return paths.with_column(name, node.compute_quantile(uniforms, *arguments))
        return paths.with_column(name, node.draw(rng, len(paths), *arguments))

    return draw_values


def extend_paths(
    paths: Paths, names: Iterable[str], expander: NodeExpander, functional: Functional = NO_INTERVENTION
) -> Paths:
    """Extend `paths` through the named nodes, under the plan and condition of `functional`."""
    for name in names:
        if name not in functional.plan or _needs_natural_value(functional, name):
            paths = assign_node(paths, name, paths.nodes[name], expander)
        paths = apply_intervention(paths, name, expander, functional)
    return paths


def apply_intervention(paths: Paths, name: str, expander: NodeExpander, functional: Functional) -> Paths:
    """Apply `functional` at a node that has its natural value: filter on the condition, then replace the node.

    The condition is applied at its last parent, and a vector treatment at its last node.
    """
    condition = functional.condition
    if condition and name == max(condition.parents, key=list(paths.nodes).index):
        paths = paths.multiply_weights(paths.evaluate_mask(condition))
    *earlier_names, last_name = functional.get_vector(name, paths.nodes)
    if name not in functional.plan or name != last_name:
        return paths
    # Keep each replacement in a buffer column, so that the vector's other replacements see the natural value.
    buffers = {earlier: f"replaced {earlier}" for earlier in earlier_names}
    for earlier, buffer in buffers.items():
        paths = paths.with_column(buffer, paths.values[earlier])
        paths = _replace_node(paths, earlier, functional.plan[earlier], expander)
        paths = paths.with_column(earlier, paths.values[buffer]).with_column(buffer, paths.values[earlier])  # swap
    paths = _replace_node(paths, name, functional.plan[name], expander)
    values = dict(paths.values)
    for earlier, buffer in buffers.items():
        values[earlier] = values.pop(buffer)
    return replace(paths, values=values)


def assign_node(paths: Paths, name: str, source: Node | Formula, expander: NodeExpander) -> Paths:
    """Assign a node's values from `source` on the at-risk paths, and from `otherwise` on the remaining paths."""
    node = paths.nodes[name]

    def assign_subset(subset: Paths, source: Node | Formula) -> Paths:
        if isinstance(source, Formula):
            return subset.with_column(name, subset.encode_labels(name, subset.evaluate_formula(source)))
        subset = expander(subset, name, source)
        if source is node or source.levels is None:
            return subset
        return subset.with_column(name, subset.encode_labels(name, source.levels[subset.values[name]]))

    try:
        at_risk_mask = paths.evaluate_mask(node.when)
        if at_risk_mask.all():
            return assign_subset(paths, source) if len(paths) else paths.with_column(name, np.empty(0))
        subsets = [(np.flatnonzero(at_risk_mask), source), (np.flatnonzero(~at_risk_mask), node.otherwise)]
        return _concatenate_paths([assign_subset(paths.select_rows(rows), rule) for rows, rule in subsets if rows.size])
    except TooManyPathsError:
        raise
    except Exception as error:
        raise DeclarationError(f"node {name}: {describe_error(error)}") from error


def find_ancestors(
    nodes: Mapping[str, Node], names: Iterable[str], functional: Functional = NO_INTERVENTION
) -> list[str]:
    """Return `names` and every node that they depend on under the plan of `functional`, in time order."""
    ancestors = set(names)
    for name, node in reversed(list(nodes.items())):
        if ancestors.isdisjoint(functional.get_vector(name, nodes)):
            continue
        formulas = node.formulas
        if replacement := functional.plan.get(name):
            uses_natural_distribution = isinstance(replacement, Tilt) or _needs_natural_value(functional, name)
            formulas = replacement.formulas + (formulas if uses_natural_distribution else node.at_risk_formulas)
        ancestors.update([name], list_parents(formulas))
    return [name for name in nodes if name in ancestors]


def _replace_node(paths: Paths, name: str, replacement: Node | Formula, expander: NodeExpander) -> Paths:
    node = paths.nodes[name]
    source = TiltedNode(node, replacement) if isinstance(replacement, Tilt) else replacement
    paths = assign_node(paths, name, source, expander)
    if node.level_count:
        values = paths.values[name][paths.evaluate_mask(node.when)]
        for value in values[~np.isin(values, np.arange(node.level_count))]:
            raise DeclarationError(f"the plan sets {name} to {value:g}, but its values are 0 to {node.level_count - 1}")
    return paths


def _needs_natural_value(functional: Functional, name: str) -> bool:
    """Whether a replaced node must first take its natural value."""
    formulas = filter(None, [*functional.plan[name].formulas, functional.condition])
    return any(name in vector for vector in functional.vectors) or name in list_parents(formulas)


def _concatenate_paths(subsets: list[Paths]) -> Paths:
    """Concatenate the subsets, and restore the order of their roots."""
    values = {name: np.concatenate([subset.values[name] for subset in subsets]) for name in subsets[0].values}
    weights = np.concatenate([subset.weights for subset in subsets])
    root_index = np.concatenate([subset.root_index for subset in subsets])
    paths = replace(subsets[0], values=values, weights=weights, root_index=root_index)
    return paths.select_rows(np.argsort(root_index, kind="stable"))


def _check_path_count(path_count: int) -> None:
    if path_count > MAX_PATHS:
        raise TooManyPathsError(f"enumeration needs at least {path_count:,} paths, and the limit is {MAX_PATHS:,}")
