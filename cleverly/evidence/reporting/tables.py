"""The Markdown tables of a study's page. A table with no rows is an empty string."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from cleverly.evidence.reporting.markdown import (
    VERDICT_ICONS,
    Markdown,
    describe_verdict_reason,
    format_code,
    format_count_range,
    format_measurement,
    format_number,
    format_prose,
    format_replication_count,
    format_table,
    format_verdict,
)
from cleverly.evidence.reporting.record import count_verdicts
from cleverly.evidence.scenarios import Scenario
from cleverly.evidence.study import Study
from cleverly.evidence.verdicts.judge import CellResult
from cleverly.evidence.verdicts.performance import MEASURE_LABELS
from cleverly.exceptions import DeclarationError

MAX_FAILURE_MESSAGES = 20


def build_claim_table(study: Study, results: Sequence[CellResult]) -> Markdown:
    """One row per claim family, with the number of cells that have each verdict."""
    rows = []
    for family, about in {claim.family: claim.about for claim in study.claims}.items():
        family_results = [result for result in results if result.cell.family == family]
        counts = count_verdicts(family_results).items()
        verdicts = ", ".join(f"{VERDICT_ICONS[verdict]} {count} {verdict}" for verdict, count in counts)
        replications = format_count_range([result.count or result.cell.count for result in family_results])
        rows.append([family, verdicts, replications, about])
    return format_table(["claim", "cells", "replications", "description"], rows)


def build_red_cell_table(results: Sequence[CellResult]) -> Markdown:
    """One row per cell that does not pass, or that passes under a reporting policy."""
    rows = []
    for result in results:
        if not result.needs_attention:
            continue
        policy = "gated"
        if reporting := result.cell.reporting:
            worst = ", ".join(f"{name} {value:g}" for name, value in reporting.worst.items())
            objection = f" It blocks a release: {result.objection}." if result.objection else ""
            policy = format_prose(f"Reporting, no worse than {worst}. {' '.join(reporting.reason.split())}{objection}")
        rows.append([result.cell.id, format_verdict(result), describe_verdict_reason(result), policy])
    return format_table(["cell", "result", "reason", "policy"], rows)


def build_truth_table(study: Study) -> Markdown:
    """True values at each scenario of the study's grid, and at one size for any other law or parameter values."""
    grid_keys = {scenario.sample_key for scenario in study.iter_scenarios()}
    entries: dict[Any, tuple[Scenario, set[str]]] = {}
    for series in study.series.values():
        key = series.scenario.sample_key
        if key in grid_keys or not any(other[:2] == key[:2] for other in (*grid_keys, *entries) if other != key):
            entries.setdefault(key, (series.scenario, set()))[1].update(series.estimands)
    rows = []
    for scenario, used_estimands in entries.values():
        law, name = scenario.law, Scenario(scenario.law, scenario.n, scenario.subject).name  # without the settings
        estimands = tuple(estimand for estimand in law.scales if estimand in used_estimands)
        try:
            bounds = (law.covariance(estimands).diagonal() / scenario.n) ** 0.5
        except DeclarationError:
            bounds = np.full(len(estimands), np.nan)
        for estimand, bound in zip(estimands, bounds, strict=True):
            truth = law.truth(estimand)
            method = truth.method + (f", to within {truth.error:.1g}" if truth.method == "simulation" else "")
            value = "varies" if math.isnan(truth.value) else f"{round(truth.value, 12):z.6g}"
            rows.append([name, format_code(estimand), truth.scale, value, method, format_number(bound, bound * 10)])
    return format_table(["scenario", "estimand", "scale", "truth", "obtained by", "efficient SE"], rows)


def build_primary_table(results: Sequence[CellResult], table_name: str) -> Markdown:
    """The "accuracy" or "agreement" table: one row per cell, and one column per measure."""
    results = [result for result in results if result.cell.table == table_name]
    labels = {clause.measure.name: clause.measure.label for result in results for clause in result.cell.clauses}
    is_agreement = table_name == "agreement"
    header = ["scenario", "estimand", "comparator" if is_agreement else "implementation", "result", "replications"]
    if is_agreement:
        header += ["kind", "share of margin used"]
    rows = []
    for result in results:
        cell = result.cell
        row = [cell.scenario, format_code(cell.estimand), cell.implementation]
        row += [format_verdict(result), format_replication_count(result)]
        if is_agreement:
            row += [cell.sources[1].implementation.get_comparison_kind(cell.estimand), _format_margin_fraction(result)]
        measured = result.results_by_measure
        rows.append(row + [format_measurement(measured[name]) if name in measured else "" for name in labels])
    return format_table([*header, *labels.values()], rows)


def _format_margin_fraction(result: CellResult) -> str:
    """Format the absolute mean difference divided by its margin."""
    difference = result.results_by_measure.get("difference")
    if not difference or not difference.clause.has_margin:
        return ""
    _, margin = difference.clause.get_margins(difference.interval.unit)
    return format_number(abs(difference.interval.value) / margin) if margin > 0 else "n/a"


def summarize_accuracy(study: Study, results: Sequence[CellResult]) -> str:
    """Return a sentence with the subject's largest bias and lowest coverage, or "" for under two accuracy cells."""
    intervals = [
        (name, clause_result.interval)
        for result in results
        if result.cell.table == "accuracy" and result.cell.implementation == study.subject.name
        for name, clause_result in result.results_by_measure.items()
        if math.isfinite(clause_result.interval.value)
    ]
    biases = [abs(bias.value) / bias.unit for name, bias in intervals if name == "bias" and bias.unit > 0]
    coverages = [coverage.value for name, coverage in intervals if name == "coverage"]
    if len(biases) < 2:
        return ""
    coverage_text = f", and its lowest coverage is {format_number(min(coverages))}" if coverages else ""
    return f"The subject's largest bias is {format_number(max(biases))} SD{coverage_text}."


def build_property_table(results: Sequence[CellResult]) -> Markdown:
    rows = [
        [
            result.cell.family,
            result.cell.scenario,
            format_code(result.cell.estimand),
            ", ".join(filter(None, (result.cell.role, result.cell.case))),
            format_verdict(result),
            format_replication_count(result),
            "; ".join(
                f"{clause_result.clause.measure.label} {format_measurement(clause_result)}"
                for clause_result in result.clause_results
            ),
        ]
        for result in results
        if result.cell.table == "properties"
    ]
    return format_table(["claim", "scenario", "estimand", "role", "result", "replications", "measured"], rows)


def build_failure_table(results: Sequence[CellResult]) -> Markdown:
    counts = Counter[tuple[str, str]]()
    for result in results:  # cells share their fits, so take the maximum count and not the sum
        counts |= Counter({(result.cell.scenario, message): count for message, count in result.failures})
    most_common = counts.most_common(MAX_FAILURE_MESSAGES)
    rows = [[scenario, f"{count:,}", message] for (scenario, message), count in most_common]
    if len(counts) > len(rows):
        rows.append(["", "", f"and {len(counts) - len(rows):,} less frequent messages"])
    return format_table(["scenario", "replications", "message"], rows)


def format_performance_table(performance: pd.DataFrame) -> Markdown:
    """Pivot the long performance table to one column per measure, with entries `value (mcse)`."""
    labels = {name: label for name, label in MEASURE_LABELS.items() if name in set(performance.measure)}
    entries: dict[tuple[Any, ...], dict[str, str]] = {}
    for row in performance.itertuples():
        key = row.scenario, format_code(row.estimand), row.implementation, f"{row.replications:,}"
        if "%" in labels[row.measure]:
            text = f"{row.value:z.2f} ({row.mcse:.2f})"
        else:
            text = f"{format_number(row.value, row.mcse * 10)} ({format_number(row.mcse, row.mcse * 10)})"
        entries.setdefault(key, {})[row.measure] = text
    rows = [[*key, *(values.get(name, "") for name in labels)] for key, values in entries.items()]
    return format_table(["scenario", "estimand", "implementation", "replications", *labels.values()], rows)


def build_margin_table(study: Study) -> Markdown:
    """One row per distinct rule."""
    rules = dict.fromkeys(
        (cell.family, cell.role, clause.description, clause.measure.method, f"{cell.failure_budget * 100:g}%")
        for cell in study.cells
        for clause in cell.clauses
    )
    return format_table(["claim", "role", "requirement", "99% interval", "failure budget"], rules)
