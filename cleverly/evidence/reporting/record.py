"""The contents of `verdicts.json`: a study's rules and verdicts, which the index, `list` and `gate --against` read."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from cleverly.evidence.names import PASS, VERDICTS
from cleverly.evidence.reporting.markdown import describe_verdict_reason
from cleverly.evidence.storage.evidence import Evidence
from cleverly.evidence.storage.formats import FORMAT_VERSION, VerdictRecord
from cleverly.evidence.study import Study
from cleverly.evidence.verdicts.cells import Clause
from cleverly.evidence.verdicts.judge import CellResult


def build_record(study: Study, results: Sequence[CellResult]) -> VerdictRecord:
    return {
        "format": FORMAT_VERSION,
        "study": study.name,
        "aim": study.aim.partition("\n\n")[0],
        "headline": format_headline(results),
        "counts": count_verdicts(results),
        "seed": study.seed,
        "replay_tolerance": study.replay_tolerance,
        "sizes": sorted({series.scenario.n for series in study.series.values()}),
        "comparators": [comparator.name for comparator in study.comparators],
        "limits": list(study.limits),
        "amendments": [asdict(amendment) for amendment in study.amendments],
        "cells": [_serialize_cell(result) for result in results],
    }


def count_verdicts(results: Sequence[CellResult]) -> dict[str, int]:
    """Return the number of cells with each verdict that occurs, from best to worst."""
    counts = Counter(result.verdict for result in results)
    return {verdict: counts[verdict] for verdict in VERDICTS if counts[verdict]}


def format_headline(results: Sequence[CellResult]) -> str:
    total, red_count = len(results), sum(result.verdict != PASS for result in results)
    if blocking_count := sum(bool(result.objection) for result in results):
        return f"❌ Not green: {blocking_count} of {total} cells block a release"
    if red_count:
        return f"⚠️ Green with {red_count} red: {total - red_count} of {total} cells pass, and the rest are reported"
    return f"✅ Green: all {total} cells pass"


def classify_configurations(evidence: Evidence, results: Sequence[CellResult]) -> dict[str, list[str]]:
    """Return the estimator configurations that a study `supports`, and under `doubts` those with a red cell.

    A supported configuration has passing cells for its bias, and for its coverage unless its interval is withheld.
    Controls are ignored, and a study that is not green supports no configuration.
    """
    judged_measures, red_configurations = defaultdict[str, set[str]](set), set[str]()
    for result in results:
        cell, source = result.cell, result.cell.sources[0]
        entry = evidence.entries.get(source.key)
        configuration = entry and entry.configurations.get(source.estimand)
        if not configuration or cell.role != "positive" or source.transform:
            continue
        if result.verdict != PASS:
            red_configurations.add(configuration)
        judged_measures[configuration] |= {
            clause.measure.name for clause in cell.clauses if clause.has_margin and not clause.outside
        }
        if source.implementation.interval not in ("full", "limits"):  # the estimator withholds its interval
            judged_measures[configuration].add("coverage")
    is_green = not any(result.objection for result in results)
    validated = {name for name, measures in judged_measures.items() if is_green and {"bias", "coverage"} <= measures}
    return {"supports": sorted(validated - red_configurations), "doubts": sorted(red_configurations)}


def _serialize_cell(result: CellResult) -> dict[str, Any]:
    cell = result.cell
    record = {
        "id": cell.id,
        "table": cell.table,
        "verdict": result.verdict,
        "count": cell.count,
        "failure_budget": cell.failure_budget,
        "series": list(dict.fromkeys(source.key for source in cell.sources)),
        "clauses": [_serialize_clause(clause) for clause in cell.clauses if clause.has_margin],
    }
    if any(source.implementation.interval == "plugin" for source in cell.sources):
        record["plugin"] = True
    if cell.reporting:
        record["reporting"] = {"reason": cell.reporting.reason, "worst": dict(cell.reporting.worst)}
    return record if result.verdict == PASS else {**record, "why": describe_verdict_reason(result)}


def _serialize_clause(clause: Clause) -> list[Any]:
    """Return [name, label, low, high, outside], with None for an infinite margin."""
    low, high = (float(margin) if math.isfinite(margin) else None for margin in (clause.low, clause.high))
    return [clause.measure.name, clause.measure.label, low, high, clause.outside]
