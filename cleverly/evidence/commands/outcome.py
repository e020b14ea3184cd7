"""The result of a command, as text, a data frame, JSON, JUnit XML or Markdown."""

import json
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self
from xml.etree import ElementTree

import pandas as pd

from cleverly.evidence.names import PASS, SeriesKey, describe_unknown_name
from cleverly.evidence.reporting.markdown import describe_verdict_reason, escape_markdown, format_verdict
from cleverly.evidence.reporting.record import format_headline
from cleverly.evidence.reporting.tables import build_red_cell_table
from cleverly.evidence.reporting.terminal import sanitize_text
from cleverly.evidence.rows import RowsBySeries, combine_series
from cleverly.evidence.study import Study
from cleverly.evidence.verdicts.judge import CellResult
from cleverly.evidence.verdicts.performance import build_performance_table
from cleverly.exceptions import DeclarationError

GREEN, RED, STALE = 0, 1, 3  # exit statuses
JSON_FORMAT_VERSION = 1
MAX_PRINTED_LINES = 12


@dataclass(frozen=True)
class StudyOutcome:
    """The result of a command for one study, which `outcome[name]` returns.

    Attributes
    ----------
    name : str
        The study's name.
    study : Study or None
        The declaration. It is None for an error that belongs to no study.
    rows : mapping of (str, str) to pyarrow.Table
        The rows of each (scenario, implementation) pair.
    verdicts : sequence of CellResult
        The result of each cell.
    errors : list of str
        The reasons that the evidence is stale, incomplete or altered.
    objections : list of str
        Changes without an amendment, which block a release as a red cell does.
    notes : list of str
        Informational messages.
    fit_counts : dict of (str, str) to int
        The number of replications that `run` fitted for each (scenario, implementation) pair.
    page_path : Path or None
        The page that the command wrote.
    """

    name: str
    study: Study | None = None
    rows: RowsBySeries = field(default_factory=dict, repr=False)
    verdicts: Sequence[CellResult] = field(default=(), repr=False)
    errors: list[str] = field(default_factory=list)
    objections: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    fit_counts: dict[SeriesKey, int] = field(default_factory=dict)
    page_path: Path | None = None

    @property
    def status(self) -> int:
        """The exit status for this study: 0 green, 1 not green, 3 stale, incomplete or altered."""
        if self.errors:
            return STALE
        return RED if self.objections or any(result.objection for result in self.verdicts) else GREEN

    @property
    def headline(self) -> str:
        """A summary in one line."""
        if self.errors:
            return "❌ The evidence is stale, incomplete or altered"
        return "❌ Changed without an amendment" if self.objections else format_headline(self.verdicts)

    def with_messages(
        self, errors: Sequence[str] = (), objections: Sequence[str] = (), notes: Sequence[str] = ()
    ) -> Self:
        """Return a copy with the messages appended."""
        return replace(
            self,
            errors=[*self.errors, *errors],
            objections=[*self.objections, *objections],
            notes=[*self.notes, *notes],
        )

    def to_rows(self) -> pd.DataFrame:
        """Return the replication rows.

        Returns
        -------
        pandas.DataFrame
            One row for each scenario, implementation, replication and estimand.
        """
        return combine_series(self.rows).to_pandas()

    def performance(self) -> pd.DataFrame:
        """Compute the performance measures.

        Returns
        -------
        pandas.DataFrame
            Every measure of each series and estimand, with its Monte Carlo standard error.
        """
        return build_performance_table(list(self.study.series.values()) if self.study else [], self.rows)

    def __str__(self) -> str:
        passes_by_family = defaultdict(list)
        for result in self.verdicts:
            passes_by_family[result.cell.family].append(result.verdict == PASS)
        red_lines = [
            f"{format_verdict(result)}: {result.cell.id}: {_describe_red_cell(result)}"
            for result in self.verdicts
            if result.needs_attention
        ]
        lines = [
            f"{self.name}: {self.headline}",
            *_truncate_lines(self.errors),
            *_truncate_lines(self.objections),
            *(f"{family:<24}{sum(passes):>4} of {len(passes)} pass" for family, passes in passes_by_family.items()),
            *_truncate_lines(red_lines),
            *self.notes,
            *([f"page: {self.page_path}"] if self.page_path else []),
        ]
        return "\n  ".join(map(sanitize_text, lines))


@dataclass(frozen=True)
class Outcome:
    """The result of `run`, `report`, `gate` or `judge`. Index it by a study's name for a `StudyOutcome`.

    Attributes
    ----------
    studies : list of StudyOutcome
        The outcome of each study.
    """

    studies: list[StudyOutcome]

    @property
    def status(self) -> int:
        """The command's exit status: 0 green, 1 not green, 3 stale, incomplete or altered."""
        return max((study.status for study in self.studies), default=GREEN)

    def __getitem__(self, name: str) -> StudyOutcome:
        studies = {study.name: study for study in self.studies}
        if name not in studies:
            raise DeclarationError(describe_unknown_name("study", name, studies))
        return studies[name]

    def __repr__(self) -> str:
        return "\n".join(map(str, self.studies))

    def to_frame(self) -> pd.DataFrame:
        """Tabulate the verdicts.

        Returns
        -------
        pandas.DataFrame
            One row for each cell, with a column for each measure.
        """
        frame = pd.DataFrame([record | record["measures"] for record in self._build_cell_records()])
        return frame.drop(columns="measures", errors="ignore")

    def to_json(self) -> str:
        """Serialize the verdicts, as `--json` does.

        Returns
        -------
        str
            A JSON object with the keys `format`, `status`, `studies` and `cells`.
        """
        studies = [
            {
                "study": study.name,
                "status": study.status,
                "faults": study.errors,
                "objections": study.objections,
                "notes": study.notes,
            }
            for study in self.studies
        ]
        cells = self._build_cell_records()
        document = {"format": JSON_FORMAT_VERSION, "status": self.status, "studies": studies, "cells": cells}
        return json.dumps(document, indent=1)

    def to_junit(self) -> bytes:
        """Serialize the verdicts as JUnit XML, as `--junit` does.

        Returns
        -------
        bytes
            One test for each cell, and one for each study's evidence. A red cell under a reporting policy is skipped.
        """
        root = ElementTree.Element("testsuites")
        root.extend(_build_test_suite(study) for study in self.studies)
        ElementTree.indent(root)
        return ElementTree.tostring(root, "utf-8", xml_declaration=True)

    def to_markdown(self) -> str:
        """Summarize the outcome for a CI job, as `--summary` does.

        Returns
        -------
        str
            Markdown with each study's headline, messages and red cells.
        """
        blocks = [f"## Evidence: {'green' if self.status == GREEN else 'not green'} (status {self.status})"]
        for study in self.studies:
            messages = (*study.errors, *study.objections, *study.notes)
            blocks.append(f"### {escape_markdown(study.name)}: {study.headline}")
            blocks.append("\n".join(f"- {escape_markdown(message)}" for message in messages))
            blocks.append(build_red_cell_table(study.verdicts))
        return "\n\n".join(filter(None, blocks)) + "\n"

    _repr_markdown_ = to_markdown

    def _build_cell_records(self) -> list[dict[str, Any]]:
        cell_fields = ("id", "table", "family", "role", "scenario", "estimand", "implementation")
        return [
            {
                "study": study.name,
                **{name: getattr(result.cell, name) for name in cell_fields},
                "verdict": result.verdict,
                "gated": result.cell.reporting is None,
                "objection": result.objection,
                "replications": result.count,
                "failed": result.failure_count,
                "measures": {name: value if math.isfinite(value) else None for name, value in result.measures.items()},
            }
            for study in self.studies
            for result in study.verdicts
        ]


def _build_test_suite(study: StudyOutcome) -> ElementTree.Element:
    suite_name = sanitize_text(study.name)
    suite = ElementTree.Element("testsuite", name=suite_name, tests=str(1 + len(study.verdicts)))

    def add_test_case(name: str, tag: str, message: str) -> None:
        test_case = ElementTree.SubElement(suite, "testcase", classname=suite_name, name=sanitize_text(name))
        if message:
            ElementTree.SubElement(test_case, tag, message=sanitize_text(message))

    add_test_case("evidence", "failure", "; ".join(study.errors + study.objections))
    for result in study.verdicts:
        message = _describe_red_cell(result) if result.needs_attention else ""
        add_test_case(result.cell.id, "failure" if result.objection else "skipped", message)
    suite.set("failures", str(len(suite.findall("*/failure"))))
    suite.set("skipped", str(len(suite.findall("*/skipped"))))
    return suite


def _describe_red_cell(result: CellResult) -> str:
    reason, policy = describe_verdict_reason(result), result.cell.reporting
    return f"{reason}; {result.objection or policy.reason}" if policy else reason


def _truncate_lines(lines: list[str]) -> list[str]:
    omitted_count = len(lines) - MAX_PRINTED_LINES
    return [*lines[:MAX_PRINTED_LINES], f"and {omitted_count} more"] if omitted_count > 0 else lines
