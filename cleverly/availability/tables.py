"""The catalog as text tables, which are readable in a terminal and are valid Markdown in the manual."""

import textwrap
from collections.abc import Sequence

from cleverly.availability.catalog import METHODS, CapabilityRule, MethodCapabilities
from cleverly.availability.terms import DESIGNS, ESTIMANDS, OPTIONS

_METHODS_BY_FAMILY = {method.family: method for method in METHODS}


def format_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    lines = (header, ["-" * width for width in widths], *rows)
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths, strict=True))} |" for line in lines)


def format_capability_tables() -> str:
    """Tabulate terms against method families: the point-treatment ones, then the longitudinal ones."""
    tables = []
    for is_longitudinal in (False, True):
        methods = [m for m in _METHODS_BY_FAMILY.values() if _supports(m, "point_survival") == is_longitudinal]
        rows = [[term, *(_format_cell(method, term) for method in methods)] for term in DESIGNS | ESTIMANDS | OPTIONS]
        rows.append(["an interval", *map(_format_interval_cell, methods)])
        tables.append(format_table(["", *(method.family for method in methods)], rows))
    return "\n\n".join(tables)


def format_incompatibilities() -> str:
    """List the terms that a family supports separately but not together."""
    families_by_rule: dict[CapabilityRule, list[str]] = {}
    for family, method in _METHODS_BY_FAMILY.items():
        for rule in method.rules:
            if all(
                any(_supports(method, term) for term in terms.split()) for terms in (rule.terms, rule.combined_with)
            ):
                families_by_rule.setdefault(rule, []).append(family)
    lines = (
        f"- {_format_terms(rule.terms)} with {_format_terms(rule.combined_with)}: {rule.reason} ({', '.join(families)})."
        for rule, families in families_by_rule.items()
    )
    return "\n".join(textwrap.fill(line, 110, subsequent_indent="  ") for line in lines)


def _format_terms(terms: str) -> str:
    *leading, last = (f"`{term}`" for term in terms.split())
    return f"{', '.join(leading)} or {last}" if leading else last


def _supports(method: MethodCapabilities, *terms: str) -> bool:
    """Check the terms in the design that they include, or else in any design."""
    designs = DESIGNS.keys() & terms or DESIGNS
    return any(not any(rule.rejects({design, *terms}) for rule in method.rules) for design in designs)


def _format_cell(method: MethodCapabilities, term: str) -> str:
    if _supports(method, term):
        return "yes"
    exceptions = [rule.unless for rule in method.rules if rule.unless and _supports(method, term, rule.unless)]
    return f"with {exceptions[0]}" if exceptions else "-"


def _format_interval_cell(method: MethodCapabilities) -> str:
    return "-" if not method.has_interval else "with GLMs" if method.condition else "yes"
