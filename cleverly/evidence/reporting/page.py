"""Assemble a study's page, figures and verdict record."""

import inspect
import shlex
from collections.abc import Sequence
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any

from cleverly.evidence.implementations import Implementation, Method
from cleverly.evidence.names import format_label
from cleverly.evidence.r.function import RFunction
from cleverly.evidence.reporting import tables
from cleverly.evidence.reporting.figures import render_figures
from cleverly.evidence.reporting.markdown import render_page
from cleverly.evidence.reporting.record import build_record, classify_configurations
from cleverly.evidence.storage.evidence import Evidence
from cleverly.evidence.storage.formats import PAGE_FILE, VERDICTS_FILE, compute_checksum, to_json
from cleverly.evidence.study import Study
from cleverly.evidence.verdicts.judge import CellResult
from cleverly.evidence.verdicts.performance import build_performance_table

DISPLAYED_PACKAGES = ("numpy", "scipy", "pandas", "scikit-learn")
INTERVAL_NOTES = {
    "none": "reports no interval",
    "limits": "reports no standard error",
    "plugin": "judged on its plug-in diagnostic",
}


def render_page_files(
    study: Study, evidence: Evidence, results: Sequence[CellResult], study_directory: Path
) -> dict[str, bytes]:
    """Return every file that derives from a study's rows, by path relative to `study_directory`.

    An author's text in the existing page is preserved.
    """
    performance = build_performance_table(study.series.values(), evidence.rows)
    figures, record = render_figures(study, results, performance), build_record(study, results)
    implementations = {study.subject.name: study.subject}
    implementations |= {series.implementation.name: series.implementation for series in study.series.values()}
    dependencies = evidence.dependencies
    versions = {"Python": dependencies.get("python"), "R": evidence.r_version}
    versions |= {name: dependencies.get(f"package:{name}") for name in DISPLAYED_PACKAGES}
    pending_keys = evidence.pending_keys & study.series.keys()
    aim, _, background = study.aim.partition("\n\n")
    page = render_page(
        "study.md.j2",
        study_directory / PAGE_FILE,
        study=study,
        headline=record["headline"],
        aim=aim,
        background=background,
        figures=figures,
        implementations=map(_describe_implementation, implementations.values()),
        laws=_describe_laws(study),
        pending_reasons=sorted({f"{key[1]}: {evidence.entries[key].pending}" for key in pending_keys}),
        claim_table=tables.build_claim_table(study, results),
        red_cell_table=tables.build_red_cell_table(results),
        truth_table=tables.build_truth_table(study),
        accuracy_table=tables.build_primary_table(results, "accuracy"),
        accuracy_summary=tables.summarize_accuracy(study, results),
        agreement_table=tables.build_primary_table(results, "agreement"),
        property_table=tables.build_property_table(results),
        failure_table=tables.build_failure_table(results),
        performance_table=tables.format_performance_table(performance),
        margin_table=tables.build_margin_table(study),
        versions=", ".join(f"{name} {version}" for name, version in versions.items() if version),
        row_count=f"{sum(map(len, evidence.rows.values())):,}",
        checksum=compute_checksum(evidence.parquet)[:16],
        fingerprint=dependencies and compute_checksum(repr(sorted(dependencies.items())))[:16],
        quoted_name=shlex.quote(study.name),
    )
    return {
        PAGE_FILE: page,
        VERDICTS_FILE: to_json(record | classify_configurations(evidence, results)),
        **{f"figures/{name}.svg": content for name, content in figures.items()},
    }


def _describe_laws(study: Study) -> list[dict[str, Any]]:
    all_series = study.series.values()
    used_targets = {(series.scenario.law.name, estimand) for series in all_series for estimand in series.estimands}
    laws = {series.scenario.law.name: series.scenario.law for series in all_series}
    return [
        {
            "name": name,
            "about": law.about,
            "nodes": law.describe_nodes(),
            "targets": law.describe_targets([estimand for estimand in law.scales if (name, estimand) in used_targets]),
            "parameters": _format_keywords(law.default_parameters),
        }
        for name, law in laws.items()
    ]


def _describe_implementation(implementation: Implementation) -> dict[str, Any]:
    about, call, notes = implementation.about, "", []
    defaults = implementation.default_settings
    settings = {name: value for name, value in defaults.items() if value is not inspect.Parameter.empty}
    if isinstance(implementation, RFunction):
        call = f"{implementation.function}() in {implementation.file}"
        notes += [f"R package {name} {version}" for name, version in implementation.packages.items()]
    elif isinstance(implementation, Method) and implementation.is_estimator:
        call, settings = _format_constructor(implementation.fit), {}
    elif isinstance(implementation, Method) and inspect.isfunction(implementation.fit):
        about = about or inspect.getdoc(implementation.fit) or ""
    if settings:
        notes.append(f"default settings {_format_keywords(settings)}")
    if implementation.interval in INTERVAL_NOTES:
        notes.append(INTERVAL_NOTES[implementation.interval])
    if implementation.same_targeting:
        notes.append("declares the same targeting step as the subject")
    return {"name": implementation.name, "about": about, "call": call, "notes": "; ".join(notes)}


def _format_keywords(values: dict[str, Any]) -> str:
    return ", ".join(f"{name}={format_label(value)}" for name, value in values.items())


def _format_constructor(estimator: Any) -> str:
    """Format an estimator with its non-default settings only, so that adding an option does not change the page."""
    if not is_dataclass(estimator):
        return format_label(estimator)
    settings = {
        field.name: _format_constructor(value)
        for field in fields(estimator)
        if format_label(value := getattr(estimator, field.name)) != format_label(field.default)
    }
    return f"{type(estimator).__name__}({_format_keywords(settings)})"
