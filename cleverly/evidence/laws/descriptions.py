"""Format a law's nodes and targets as formulas for the study's page."""

import ast
import inspect
import itertools
import linecache
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from cleverly.evidence.laws.formulas import Formula, Table
from cleverly.evidence.laws.nodes import Beta, Node, Tilt
from cleverly.evidence.laws.targets import Functional, Target
from cleverly.evidence.names import format_label

MAX_DISPLAYED_VALUES = 40


def format_nodes(nodes: Mapping[str, Node]) -> list[str]:
    """Return one line per node. Adjacent nodes with the same distribution share a line."""
    groups = itertools.groupby(nodes, key=lambda name: _format_node(nodes[name]))
    return [f"{', '.join(names)} ~ {text}" for text, names in groups]


def format_target(target: Target) -> str:
    """Format a target as `E[Y(A = 1)] - E[Y(A = 0)]`, with each plan in parentheses."""
    text = "".join(token if isinstance(token, str) else _format_functional(token) for token in target.tokens)
    return text[1:-1] if text.startswith("(") else text


def _format_functional(functional: Functional) -> str:
    condition = _format_formula(functional.condition) if functional.condition else ""
    if functional.outcome is None:
        return f"P({condition})"
    names_by_replacement: dict[tuple[str, str], list[str]] = {}
    for name, replacement in functional.plan.items():
        names_by_replacement.setdefault(_format_replacement(replacement), []).append(name)
    plan = ", ".join(
        f"{(' = ' if relation == '=' else ' and ').join(names)} {relation} {text}"
        for (relation, text), names in names_by_replacement.items()
    )
    outcome = f"{functional.outcome}({plan})" if plan else functional.outcome
    return f"E[{outcome} given {condition}]" if condition else f"E[{outcome}]"


def _format_replacement(replacement: Node | Formula) -> tuple[str, str]:
    """Return the relation symbol and the right-hand side."""
    if isinstance(replacement, Tilt):
        return "tilted by", format_label(replacement.factors)
    return ("~", _format_node(replacement)) if isinstance(replacement, Node) else ("=", _format_formula(replacement))


def _format_node(node: Node) -> str:
    arguments = [_format_formula(formula) for formula in node.arguments.values()]
    if node.levels is not None and node.levels.size <= MAX_DISPLAYED_VALUES:
        arguments.append(f"levels={format_label(node.levels)}")
    if isinstance(node, Beta):
        arguments.append(f"bounds={format_label((node.low, node.low + node.width))}")
    text = f"{type(node).__name__}({', '.join(arguments)})"
    if node.when:
        otherwise = _format_formula(node.otherwise)
        text += f" where {_format_formula(node.when)}" + ("" if otherwise == "nan" else f", else {otherwise}")
    if node.latent:
        text += ", latent"
    return f"{text}, one for each cluster" if node.cluster else text


def _format_formula(formula: Formula) -> str:
    source, parents = formula.source, ", ".join(formula.parents)
    if formula.display_text:
        return formula.display_text
    if isinstance(source, Table):
        return f"{_format_values(source.values)}[{parents}]"
    if not callable(source):
        return _format_values(source)
    return _extract_expression(source) or f"a function of {parents or 'the parameters'}"


def _format_values(values: Any) -> str:
    return format_label(values) if np.size(values) <= MAX_DISPLAYED_VALUES else f"table of {np.size(values):,}"


def _extract_expression(function: Any) -> str:
    """Return the source of a single-expression function, or "" if it cannot be located unambiguously."""
    if not inspect.isfunction(function) or function.__closure__:
        return ""
    code = function.__code__
    linecache.checkcache(code.co_filename)
    bodies: list[ast.AST | None] = []
    for definition in _parse_function_definitions("".join(linecache.getlines(code.co_filename))):
        argument_names = tuple(argument.arg for argument in definition.args.args)
        if definition.lineno == code.co_firstlineno and argument_names == code.co_varnames[: code.co_argcount]:
            body = definition.body if isinstance(definition, ast.Lambda) else definition.body[0]
            bodies.append(body.value if isinstance(body, ast.Return) else body)
    return ast.unparse(bodies[0]) if len(bodies) == 1 and isinstance(bodies[0], ast.expr) else ""


@lru_cache(8)
def _parse_function_definitions(source: str) -> list[ast.Lambda | ast.FunctionDef]:
    try:
        return [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Lambda | ast.FunctionDef)]
    except SyntaxError:  # a notebook cell may not be valid Python
        return []
