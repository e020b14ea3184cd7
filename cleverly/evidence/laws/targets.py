"""Targets: estimands that are smooth functions of counterfactual means."""

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cleverly.evidence.laws.formulas import Array, Formula, as_formula
from cleverly.evidence.laws.nodes import Node
from cleverly.evidence.names import format_label
from cleverly.exceptions import DeclarationError

type Condition = Callable[..., Any] | Formula | None

OPERATOR_SYMBOLS = {operator.add: "+", operator.sub: "-", operator.mul: "*", operator.truediv: "/"}
# The inverse link, and its derivative as a function of the mean. Both accept complex input, for the complex step.
LINKS: dict[str, tuple[Callable[[Array], Array], Callable[[Array], Array]]] = {
    "identity": (lambda x: x, np.ones_like),
    "log": (np.exp, lambda mu: mu),
    "logit": (lambda x: 1 / (1 + np.exp(-x)), lambda mu: mu * (1 - mu)),
}


@dataclass(frozen=True, eq=False)
class Functional:
    """E[outcome * 1{condition}] when `plan` replaces nodes. With no outcome, the probability of the condition."""

    outcome: str | None
    plan: dict[str, Node | Formula]
    condition: Formula | None = None
    vectors: tuple[tuple[str, ...], ...] = ()  # groups of nodes that the plan replaces simultaneously

    def get_vector(self, name: str, node_order: Iterable[str]) -> list[str]:
        """Return `name` and the nodes that are replaced simultaneously with it, in time order."""
        for vector in self.vectors:
            if name in vector:
                return [node_name for node_name in node_order if node_name in vector]
        return [name]

    @property
    def formulas(self) -> list[Formula]:
        formulas = [formula for replacement in self.plan.values() for formula in replacement.formulas]
        return [*formulas, self.condition] if self.condition else formulas


@dataclass(frozen=True, eq=False)
class Target:
    """An estimand: `combine` applied to the array of the values of `functionals`.

    Targets combine with `+`, `-`, `*` and `/`. A quotient of two targets is judged on the log scale.
    """

    functionals: tuple[Functional, ...]
    combine: Callable[[Array], Any] = operator.itemgetter(0)
    scale: str = "identity"
    tokens: tuple[str | Functional, ...] = ()  # `combine` as an expression, for the study's page

    def given(self, condition: Condition = None, /, **values: Any) -> Target:
        """Restrict every mean to a subgroup, as in `.given(A=1)` or `.given(lambda W: W > 0)`.

        The condition is evaluated on natural values. It may depend on the first node that the plan replaces, but
        on no later node that the plan affects.

        Parameters
        ----------
        condition : callable, optional
            Function of nodes that is true in the subgroup.
        **values
            The subgroup as node values, in place of `condition`.

        Returns
        -------
        Target

        Raises
        ------
        DeclarationError
            If the target already has a condition, or unless exactly one of `condition` and `values` is passed.
        """
        if any(functional.condition for functional in self.functionals):
            raise DeclarationError("given() can be applied only once; combine the conditions in one function")
        formula = _build_condition(condition, values)
        numerators = [replace(functional, condition=formula) for functional in self.functionals]
        denominators = [replace(numerator, outcome=None) for numerator in numerators]
        combine, count = self.combine, len(numerators)
        tokens = tuple(token if isinstance(token, str) else replace(token, condition=formula) for token in self.tokens)
        return Target((*numerators, *denominators), lambda x: combine(x[:count] / x[count:]), self.scale, tokens)

    def on_scale(self, scale: str) -> Target:
        """Return the same target with another inference scale.

        Parameters
        ----------
        scale : {"identity", "log"}
            The scale on which errors and standard errors are measured.

        Returns
        -------
        Target
        """
        return replace(self, scale=scale)

    def compute_gradient(self, values: Array) -> Array:
        """Differentiate the target on the inference scale in each functional, by complex step."""
        gradient = np.array([self.combine(values + 1e-30j * unit).imag for unit in np.eye(len(values))]) / 1e-30
        return gradient / self.combine(values) if self.scale == "log" else gradient

    def _apply_operator(self, operation: Callable[[Any, Any], Any], other: Target | float) -> Target:
        left, count, symbol = self.combine, len(self.functionals), OPERATOR_SYMBOLS[operation]
        if not isinstance(other, Target):
            tokens = ("(", *self.tokens, f" {symbol} {format_label(other)})")
            return Target(self.functionals, lambda x: operation(left(x), other), tokens=tokens)
        right, functionals = other.combine, self.functionals + other.functionals
        tokens = ("(", *self.tokens, f" {symbol} ", *other.tokens, ")")
        return Target(functionals, lambda x: operation(left(x[:count]), right(x[count:])), tokens=tokens)

    def __add__(self, other: Target | float) -> Target:
        total = self._apply_operator(operator.add, other)
        return replace(total, tokens=self.tokens) if other == 0 else total  # `sum` starts from 0

    def __sub__(self, other: Target | float) -> Target:
        return self._apply_operator(operator.sub, other)

    def __rsub__(self, other: float) -> Target:
        return replace(self * -1 + other, tokens=(f"({format_label(other)} - ", *self.tokens, ")"))

    def __mul__(self, other: Target | float) -> Target:
        return self._apply_operator(operator.mul, other)

    def __truediv__(self, other: Target | float) -> Target:
        scale = "log" if isinstance(other, Target) else "identity"
        return self._apply_operator(operator.truediv, other).on_scale(scale)

    __radd__, __rmul__ = __add__, __mul__


def mean(outcome: str, /, *vectors: Mapping[str, Any], **plan: Any) -> Target:
    """Declare the counterfactual mean of a node under an intervention plan.

    Parameters
    ----------
    outcome : str
        Name of the node to average.
    *vectors : mapping
        Vector treatments. Each maps adjacent nodes to their replacements, which are applied simultaneously after
        all of those nodes have taken their natural values.
    **plan
        The replacement of each named node: a value, a function of earlier nodes and of the node's natural value,
        a node (a stochastic policy), or a `Tilt`.

    Returns
    -------
    Target
        Supports `+`, `-`, `*`, `/`, `.given(...)` and `.on_scale(...)`.

    Raises
    ------
    DeclarationError
        If a node is replaced more than once.
    """
    items = [item for mapping in (*vectors, plan) for item in mapping.items()]
    replacements = {name: value if isinstance(value, Node) else as_formula(value) for name, value in items}
    if len(replacements) < len(items):
        raise DeclarationError(f"a plan may replace each node only once, not {[name for name, _ in items]}")
    functional = Functional(outcome, replacements, vectors=tuple(map(tuple, vectors)))
    return Target((functional,), tokens=(functional,))


def share(condition: Condition = None, /, **values: Any) -> Target:
    """Declare the probability of a subgroup, as in `share(V=1)` or `share(lambda W: W > 0)`.

    Parameters
    ----------
    condition : callable, optional
        Function of nodes that is true in the subgroup.
    **values
        The subgroup as node values, in place of `condition`.

    Returns
    -------
    Target

    Raises
    ------
    DeclarationError
        Unless exactly one of `condition` and `values` is passed.
    """
    functional = Functional(None, {}, _build_condition(condition, values))
    return Target((functional,), tokens=(functional,))


def odds(target: Target) -> Target:
    """Declare the odds p / (1 - p) of a probability.

    Parameters
    ----------
    target : Target
        The probability p.

    Returns
    -------
    Target
    """
    combine = target.combine
    return Target(target.functionals, lambda x: combine(x) / (1 - combine(x)), tokens=("odds(", *target.tokens, ")"))


def projection(
    means: Sequence[Target],
    terms: Mapping[str, ArrayLike],
    link: str = "identity",
    weights: Sequence[Target | float] | None = None,
) -> dict[str, Target]:
    """Declare the coefficients of a marginal structural model, as a projection of counterfactual means.

    The coefficients beta solve sum_c h_c x_c (mean_c - m(x_c beta)) = 0, where m is the inverse link.

    Parameters
    ----------
    means : sequence of Target
        The counterfactual mean of each cell c of the model.
    terms : mapping of str to array-like
        Each term's value x_c in every cell, or one value for all cells.
    link : {"identity", "log", "logit"}, default "identity"
        The link function.
    weights : sequence of Target or float, optional
        The weight h_c of each cell, 1 by default.

    Returns
    -------
    dict of str to Target
        The coefficient of each term.

    Raises
    ------
    DeclarationError
        If `link` is unknown, the lengths differ, or the terms are collinear.
    """
    if link not in LINKS:
        raise DeclarationError(f"link must be one of {', '.join(LINKS)}, not {link!r}")
    cell_count = len(means)
    weights = [1.0] * cell_count if weights is None else list(weights)
    if len(weights) != cell_count or any(np.size(column) not in (1, cell_count) for column in terms.values()):
        raise DeclarationError(f"weights and each of terms need one value for each of the {cell_count} means")
    design = np.column_stack([np.broadcast_to(np.asarray(column, float), cell_count) for column in terms.values()])
    if np.linalg.matrix_rank(design) < len(terms):
        raise DeclarationError(f"the terms {', '.join(terms)} are collinear over the cells of the projection")
    inputs = [*means, *weights]
    functionals = tuple(collect_functionals(target for target in inputs if isinstance(target, Target)))

    def evaluate_input(target: Target | float, values: Array) -> Any:
        if not isinstance(target, Target):
            return target
        return target.combine(values[[functionals.index(functional) for functional in target.functionals]])

    def compute_coefficient(index: int, values: Array) -> complex:
        input_values = np.array([evaluate_input(target, values) for target in inputs])
        return _solve_projection(design, input_values[:cell_count], input_values[cell_count:], link)[index]

    text = f"a coefficient of the projection of {cell_count} means on {', '.join(terms)}, with the {link} link"
    return {
        term: Target(functionals, partial(compute_coefficient, index), tokens=(text,))
        for index, term in enumerate(terms)
    }


def collect_functionals(targets: Iterable[Target]) -> list[Functional]:
    """Return the distinct functionals of `targets`, in order of first use."""
    return list(dict.fromkeys(functional for target in targets for functional in target.functionals))


def _solve_projection(design: Array, means: Array, weights: Array, link: str) -> Array:
    """Solve the projection's estimating equation by Newton's method."""
    inverse_link, derivative = LINKS[link]
    initial_predictor = np.log(means) if link == "log" else np.zeros_like(means)
    beta = np.linalg.solve(design.T @ design, design.T @ initial_predictor)
    for _ in range(100):
        fitted = inverse_link(design @ beta)
        step = np.linalg.solve(design.T * weights * derivative(fitted) @ design, design.T * weights @ (means - fitted))
        beta = beta + step
        if np.abs(step).max() <= 1e-12 * (1 + np.abs(beta).max()):
            return beta
    raise DeclarationError(f"the projection with link={link!r} did not converge to finite coefficients")


def _build_condition(condition: Condition, values: dict[str, Any]) -> Formula:
    if (condition is None) == (not values):
        raise DeclarationError("pass a subgroup either as one function or as node values, and not as both")
    return Formula.from_node_values(values) if condition is None else as_formula(condition)
