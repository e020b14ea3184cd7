"""`Law`: a data-generating process declared as an ordered set of conditional distributions."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from cleverly.evidence.laws.base import BaseLaw, Truth, validate_true_value
from cleverly.evidence.laws.descriptions import format_nodes, format_target
from cleverly.evidence.laws.efficiency import TreeLevel, build_history_tree, differentiate_g_formula
from cleverly.evidence.laws.formulas import Array, Formula, list_parents
from cleverly.evidence.laws.nodes import Bernoulli, Categorical, Node, Tilt
from cleverly.evidence.laws.oracle import Oracle
from cleverly.evidence.laws.paths import Paths, build_enumerator, build_sampler, extend_paths, find_ancestors
from cleverly.evidence.laws.targets import Functional, Target, collect_functionals
from cleverly.evidence.laws.truth import QUADRATURE_ORDERS, evaluate_functional
from cleverly.evidence.names import describe_unknown_name, format_label
from cleverly.exceptions import DeclarationError


class Law(BaseLaw):
    """A data-generating process, from which samples, true values, oracles and efficiency bounds are derived.

    Each argument of a node is a constant, a `Table` or a vectorised function. A function's arguments without
    defaults name earlier nodes, and those with defaults are the law's parameters, which a study can vary.

    Every node takes these options. `latent=True` draws the node but omits it from the sample. `when` (a function,
    or the name of a node that must equal 1) selects the units that have the node; the remaining units take
    `otherwise`, which is missing by default. `cluster=True` draws one value per cluster. A continuous node also
    takes `breaks`, the values at which later nodes or plans have a jump or a kink.

    Parameters
    ----------
    name : str, default "law"
        Name of the law, which keys its seed stream.
    targets : mapping of str to Target
        The estimands, built from `mean`, `share`, `odds` and `projection`.
    about : str, default ""
        Description for the study's page.
    cluster_size : int or sequence of int, optional
        One cluster size, or sizes that are used cyclically. Adds a `cluster` column to each sample.
    **nodes : Node
        The conditional distribution of each variable, in time order.

    Raises
    ------
    DeclarationError
        If a node or target depends on an unknown or later node, or a plan is not well defined.
    """

    def __init__(
        self,
        name: str = "law",
        /,
        *,
        targets: Mapping[str, Target],
        about: str = "",
        cluster_size: int | Sequence[int] | None = None,
        **nodes: Node,
    ) -> None:
        self.nodes, self.targets = nodes, dict(targets)
        self.cluster_size = None if cluster_size is None else np.atleast_1d(cluster_size)
        try:
            _validate_nodes(nodes, is_clustered=cluster_size is not None)
            _validate_targets(targets, nodes)
            parameters = _collect_parameters(nodes, targets)
        except DeclarationError as error:
            raise DeclarationError(f"law {name!r}: {error}") from None
        super().__init__(name, about, parameters, {estimand: target.scale for estimand, target in targets.items()})

    def draw(self, rng: np.random.Generator, n: int) -> tuple[pd.DataFrame, None]:
        cluster_ids = None
        if self.cluster_size is not None:
            sizes = np.resize(self.cluster_size, n // self.cluster_size.min() + 1)
            cluster_ids = np.searchsorted(sizes.cumsum(), np.arange(n), "right")
        columns = extend_paths(self._start(n), self.nodes, build_sampler(rng, cluster_ids)).get_observed_columns()
        if cluster_ids is not None:
            columns["cluster"] = cluster_ids
        return pd.DataFrame(columns, copy=False), None

    def truth(self, estimand: str) -> Truth:
        if estimand not in self._cache:
            target = self.targets[estimand]
            for functional in set(target.functionals) - self._cache.keys():
                self._cache[functional] = evaluate_functional(functional, self._start)
            values, _, errors, methods = zip(*(self._cache[key] for key in target.functionals), strict=True)
            with np.errstate(all="ignore"):
                value = validate_true_value(estimand, float(target.combine(np.array(values))), target.scale)
            error = float(np.abs(target.compute_gradient(np.array(values))) @ errors)
            # The alphabetical order of the methods is also their order from most to least precise.
            self._cache[estimand] = Truth(value, target.scale, error, max(methods))
        return self._cache[estimand]

    def covariance(self, estimands: tuple[str, ...]) -> Array:
        if estimands not in self._cache:
            self._cache[estimands] = self._compute_covariance(estimands)
        return self._cache[estimands]

    def oracle(self, node: str) -> Oracle:
        """Return a learner that predicts the true conditional mean or probabilities of a node.

        Parameters
        ----------
        node : str
            Name of the node.

        Returns
        -------
        Oracle
            Has `fit`, `predict` and `predict_proba`. It conditions on the earlier nodes in the frame that it
            receives, and marginalises over the other earlier nodes.

        Raises
        ------
        DeclarationError
            If the law has no such node.
        """
        if node not in self.nodes:
            raise DeclarationError(f"law {self.name!r}: {describe_unknown_name('node', node, self.nodes)}")
        return Oracle(self._start, node)

    def exact_data(self, weight: str = "weight") -> pd.DataFrame:
        """Return the observed distribution as a weighted frame, on which a correct estimator returns the truth.

        Parameters
        ----------
        weight : str, default "weight"
            Name of the column of probabilities.

        Returns
        -------
        pandas.DataFrame
            One row per observed path.

        Raises
        ------
        DeclarationError
            If an observed node other than the last is continuous.
        """
        _, leaves = self._enumerate_exact_paths()
        return pd.DataFrame({**leaves.histories.get_observed_columns(), weight: leaves.weights})

    def efficient_curve(self, estimand: str) -> Array:
        """Return the efficient influence curve at each row of `exact_data()`, on the inference scale.

        Parameters
        ----------
        estimand : str
            Name of a target.

        Returns
        -------
        ndarray of shape (rows,)

        Raises
        ------
        DeclarationError
            If the law has no exact data, or the plan names a latent node or leaves the observed support.
        """
        paths, leaves = self._enumerate_exact_paths()
        curve = np.empty(len(leaves.histories))
        curve[leaves.history_index] = self._compute_influence_curves((estimand,), paths)[0]
        return curve

    def roles(self) -> dict[str, Any]:
        functionals = collect_functionals(self.targets.values())
        outcomes = {functional.outcome for functional in functionals if functional.outcome}
        when = self.nodes[min(outcomes)].when
        response_indicators = set(when.parents if when else ())
        treatments = {name for functional in functionals for name in functional.plan} - response_indicators
        if len(outcomes) != 1 or len(treatments) != 1 or len(response_indicators) > 1:
            return super().roles()
        names, treatment = list(self.nodes), treatments.pop()
        covariates = [name for name in names[: names.index(treatment)] if not self.nodes[name].latent]
        roles = {"outcome": outcomes.pop(), "treatment": treatment, "covariates": covariates}
        if response_indicators:
            roles["delta"] = response_indicators.pop()
        return roles if self.cluster_size is None else {**roles, "id": "cluster"}

    def describe_nodes(self) -> list[str]:
        sizes = [] if self.cluster_size is None else [f"clusters of {format_label(self.cluster_size).strip('()')}"]
        return format_nodes(self.nodes) + sizes

    def describe_targets(self, estimands: list[str]) -> dict[str, str]:
        return {estimand: format_target(self.targets[estimand]) for estimand in estimands}

    def _start(self, n: int) -> Paths:
        """Return `n` empty paths. The method's name is part of the repr of `Oracle`, which is a stored format."""
        return Paths(self.nodes, self.parameters, {}, np.ones(n), np.arange(n))

    def _enumerate_exact_paths(self) -> tuple[Paths, TreeLevel]:
        """Return all paths, and their distinct complete observed histories."""
        names = list(self.nodes)
        for name in names[:-1]:
            if not self.nodes[name].finite and not self.nodes[name].latent:
                raise DeclarationError(f"law {self.name!r} has no exact data, because {name} is continuous")
        paths = extend_paths(self._start(1), names, build_enumerator(QUADRATURE_ORDERS[3], names[-1]))
        return paths, build_history_tree(paths)[-1]

    def _compute_influence_curves(self, estimands: tuple[str, ...], paths: Paths) -> Array:
        """Apply the delta method to the functionals' influence curves. Returns shape (estimands, paths)."""
        levels, targets = build_history_tree(paths), [self.targets[estimand] for estimand in estimands]
        g_formulas = {
            functional: differentiate_g_formula(functional, paths, levels)
            for functional in collect_functionals(targets)
        }
        curves = []
        for target in targets:
            values, derivatives = map(np.array, zip(*map(g_formulas.__getitem__, target.functionals), strict=True))
            curves.append(target.compute_gradient(values) @ derivatives)
        return np.array(curves)

    def _compute_covariance(self, estimands: tuple[str, ...]) -> Array:
        if self.cluster_size is not None:
            raise DeclarationError(f"law {self.name!r} is clustered, but the efficiency bound needs independent units")
        functionals = collect_functionals(self.targets[estimand] for estimand in estimands)
        parents = {parent for functional in functionals for parent in list_parents(functional.formulas)}
        target_nodes = {name for functional in functionals for name in (functional.outcome, *functional.plan) if name}
        names = find_ancestors(self.nodes, parents | target_nodes)
        if any(self.nodes[name].latent for name in names):  # any earlier observed node may then be a proxy
            names = list(self.nodes)[: list(self.nodes).index(names[-1]) + 1]
        moment_matched_node = None if names[-1] in parents else names[-1]
        previous_covariance = np.inf
        for order in QUADRATURE_ORDERS:
            paths = extend_paths(self._start(1), names, build_enumerator(order, moment_matched_node))
            curves = self._compute_influence_curves(estimands, paths)
            covariance = (curves * paths.weights) @ curves.T
            if np.abs(covariance - previous_covariance).max() <= 1e-5 * covariance.max():
                return covariance
            previous_covariance = covariance
        raise DeclarationError(
            f"the efficiency bound of law {self.name!r} did not converge; declare `breaks` on its continuous nodes"
        )


def _validate_nodes(nodes: Mapping[str, Node], is_clustered: bool) -> None:
    names = list(nodes)
    for index, (name, node) in enumerate(nodes.items()):
        if not isinstance(node, Node):
            raise DeclarationError(f"{name} must be a node such as Bernoulli(...), not {type(node).__name__}")
        _validate_parents(f"node {name}", node.formulas, names[:index], names)
        if node.cluster and not is_clustered:
            raise DeclarationError(f"node {name} has cluster=True, so the law needs cluster_size")
        if node.cluster and not all(nodes[parent].cluster for parent in list_parents(node.formulas)):
            raise DeclarationError(f"node {name} has cluster=True, so it cannot depend on a unit-level node")


def _validate_targets(targets: Mapping[str, Target], nodes: Mapping[str, Node]) -> None:
    for estimand, target in targets.items():
        if not isinstance(target, Target):
            raise DeclarationError(f"target {estimand} must be built from mean(...); for a stated value, use Sampler")
        for functional in target.functionals:
            _validate_functional(f"target {estimand}", functional, nodes)


def _validate_functional(context: str, functional: Functional, nodes: Mapping[str, Node]) -> None:
    names = list(nodes)
    for name in filter(None, (functional.outcome, *functional.plan)):
        if name not in nodes:
            raise DeclarationError(f"{context}: {describe_unknown_name('node', name, names)}")
    _validate_parents(context, functional.formulas, names, names)
    for name, replacement in functional.plan.items():
        vector = functional.get_vector(name, names)
        start, stop = names.index(vector[0]), names.index(vector[-1]) + 1
        _validate_parents(f"the plan of {context} at {name}", replacement.formulas, names[:stop], names)
        if names[start:stop] != vector:
            raise DeclarationError(f"{context}: the nodes {', '.join(vector)} of a vector treatment must be adjacent")
        if isinstance(replacement, Tilt):
            if not isinstance(nodes[name], Bernoulli | Categorical) or len(vector) > 1:
                raise DeclarationError(f"{context}: the Tilt of {name} needs a single Bernoulli or Categorical node")
            for parent in list_parents(nodes[name].formulas):
                if nodes[parent].latent:
                    raise DeclarationError(
                        f"{context}: the Tilt of {name} depends on the latent node {parent}, so it is not identified"
                    )
    if functional.condition:
        # A path holds either the natural or the counterfactual value, so the condition must precede the plan's effects.
        for name in find_ancestors(nodes, functional.condition.parents)[:-1]:
            if name in functional.plan:
                raise DeclarationError(
                    f"{context}: given() can use only natural values, but the plan replaces {name} before the "
                    "condition is evaluated; condition on nodes up to the first replaced node"
                )


def _validate_parents(context: str, formulas: Iterable[Formula], allowed_names: list[str], names: list[str]) -> None:
    for parent in list_parents(formulas):
        if parent not in allowed_names:
            is_later = parent in names
            reason = f"{parent} does not precede it" if is_later else describe_unknown_name("node", parent, names)
            raise DeclarationError(f"{context} depends on {parent}, but {reason}")


def _collect_parameters(nodes: Mapping[str, Node], targets: Mapping[str, Target]) -> dict[str, Any]:
    """Return the law's parameters with their defaults, in order of first use."""
    declarations: list[Node | Functional] = [*nodes.values(), *collect_functionals(targets.values())]
    parameters: dict[str, Any] = {}
    for formula in (formula for declaration in declarations for formula in declaration.formulas):
        for name, default in formula.default_parameters.items():
            if name in nodes or not np.array_equal(parameters.setdefault(name, default), default):
                raise DeclarationError(f"parameter {name} is also the name of a node, or has two different defaults")
    return parameters
