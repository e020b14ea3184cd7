"""Formulas: how a node's arguments depend on earlier nodes."""

import inspect
from collections.abc import Callable, Iterable
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cleverly.exceptions import DeclarationError

type Array = NDArray[Any]


class Table:
    """A node argument indexed by the levels of finite nodes, as in `Table(rows, "W", "A")`.

    Parameters
    ----------
    values : array-like
        One axis per parent. The probabilities of a `Categorical` have a last axis for its levels.
    *parents : str
        Names of the earlier finite nodes that index the leading axes, in order.
    """

    def __init__(self, values: ArrayLike, *parents: str) -> None:
        self.values = np.asarray(values, dtype=float)
        self.parents = parents

    def lookup(self, parent_codes: list[Array]) -> Array:
        """Return the entry of each unit, given the level codes of each parent."""
        if any(codes.dtype.kind != "i" for codes in parent_codes):
            raise DeclarationError(f"the parents {self.parents} of a Table must be finite nodes with no missing value")
        try:
            return self.values[tuple(parent_codes)]
        except IndexError:
            raise DeclarationError(
                f"a Table of shape {self.values.shape} has no entry for some level of {self.parents}"
            ) from None


class Formula:
    """A constant, a `Table` or a vectorised function, with the names that it depends on.

    A function's arguments without defaults are `parents` (node names). Those with defaults are law parameters.
    """

    display_text = ""  # shown on the page in place of the source code

    def __init__(self, source: Any) -> None:
        self.source = source
        self.parents: tuple[str, ...] = ()
        self.default_parameters: dict[str, Any] = {}
        if isinstance(source, Table):
            self.parents = source.parents
        elif callable(source):
            defaults = {name: argument.default for name, argument in inspect.signature(source).parameters.items()}
            self.parents = tuple(name for name, default in defaults.items() if default is inspect.Parameter.empty)
            self.default_parameters = {name: default for name, default in defaults.items() if name not in self.parents}

    @property
    def formulas(self) -> list[Formula]:
        """The counterpart of `Node.formulas`, because a plan may replace a node by either type."""
        return [self]

    @classmethod
    def from_function(cls, function: Callable[..., Any], *parents: str) -> Self:
        """Wrap a function that takes `parents` as `**keywords`, so that its signature does not name them."""
        formula = cls(None)
        formula.source, formula.parents = function, parents
        return formula

    @classmethod
    def from_node_values(cls, values: dict[str, Any]) -> Self:
        """Build the indicator that every node in `values` equals its value."""
        formula = cls.from_function(
            lambda **nodes: np.all([nodes[name] == value for name, value in values.items()], axis=0), *values
        )
        formula.display_text = " and ".join(f"{name} = {value}" for name, value in values.items())
        return formula


def as_formula(source: Any) -> Formula:
    return source if isinstance(source, Formula) else Formula(source)


def list_parents(formulas: Iterable[Formula]) -> list[str]:
    """Return the names of the nodes that `formulas` depend on, in order, with repeats."""
    return [parent for formula in formulas for parent in formula.parents]


def reading(function: Callable[..., Any], *names: str) -> Formula:
    """Bind a function to nodes by name, for a law whose nodes are declared in a loop.

    For example, `Bernoulli(reading(lambda L, A: expit(L - A), f"L{t}", f"A{t - 1}"))`.

    Parameters
    ----------
    function : callable
        Vectorised function of the nodes' values. Its keyword-only defaults are parameters of the law.
    *names : str
        Names of the nodes to pass as positional arguments, in order.

    Returns
    -------
    Formula
        Accepted wherever a function of nodes is: in a node, `when`, `otherwise`, a plan, `given` and `share`.

    Raises
    ------
    DeclarationError
        If `function` is not callable or a name is not a string.
    """
    if not callable(function) or not all(isinstance(name, str) for name in names):
        raise DeclarationError("reading(function, *names) takes a callable followed by node names as strings")
    defaults = dict(getattr(function, "__kwdefaults__", None) or {})

    def call_positionally(**values: Any) -> Any:
        return function(*(values[name] for name in names), **{name: values[name] for name in defaults})

    formula = Formula.from_function(call_positionally, *dict.fromkeys(names))
    formula.default_parameters = defaults
    return formula
