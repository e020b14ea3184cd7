"""`cleverly explain`: the reasons for a cell's verdict."""

from dataclasses import dataclass

import numpy as np

from cleverly.evidence.commands.loading import load_studies
from cleverly.evidence.names import FAIL, PASS, PENDING, UNRESOLVED, describe_unknown_name, match_wildcard
from cleverly.evidence.reporting.markdown import (
    format_measurement,
    format_number,
    format_replication_count,
    format_verdict,
)
from cleverly.evidence.reporting.terminal import sanitize_text
from cleverly.evidence.verdicts import sizing
from cleverly.evidence.verdicts.judge import CellResult
from cleverly.evidence.workspace import Workspace, WorkspacePath
from cleverly.exceptions import CleverlyError, EvidenceError


@dataclass(frozen=True)
class Explanation:
    """The explanation of one cell's verdict, which its `repr` prints.

    Attributes
    ----------
    study : str
        The study's name.
    verdict : CellResult
        The cell's result, with that of each clause.
    """

    study: str
    verdict: CellResult

    @property
    def required_replications(self) -> int | None:
        """The count at which an unresolved cell would probably pass, if its measures kept their values."""
        passing_count = sizing.find_passing_count(self.verdict, sizing.RESOLUTION_PROBABILITY, assume_ideal=False)
        next_count = next((count for count in sizing.CANDIDATE_COUNTS if count > self.verdict.count), 0)
        return None if passing_count is None else max(passing_count, next_count)

    def __repr__(self) -> str:
        result = self.verdict
        title = f"{format_verdict(result)}: {result.cell.id}"
        if result.verdict == PENDING:
            remedy = "Its comparator has not run. Install R with `cleverly r install`, and run again."
            return f"{sanitize_text(title)}\n  {remedy}"
        lines = [title, f"replications: {format_replication_count(result)}"]
        if result.exceeds_failure_budget:
            lines.append(f"deciding: {result.objection}")
        for clause_result in result.clause_results:
            clause = clause_result.clause
            line = f"{clause.description}: {clause_result.verdict}; measured {format_measurement(clause_result)}"
            if clause.has_margin:
                line += f"; slack {format_number(clause_result.slack, clause_result.interval.unit)}"
            is_deciding = clause_result is result.deciding_result and not result.exceeds_failure_budget
            lines.append(f"deciding: {line}" if is_deciding else line)
        lines += [f"failed {count:,} times: {message}" for message, count in result.failures[:10]]
        if result.failure_count:
            first_failure = np.setdiff1d(np.arange(result.count), result.draws[0].replication)[0]
            lines.append(f"for a traceback: cleverly replay {self.study} {first_failure}")
        if result.cell.reporting:
            lines.append(f"reporting policy: {result.objection or result.cell.reporting.reason}")
        return "\n  ".join(map(sanitize_text, lines + self._list_remedies()))

    def _list_remedies(self) -> list[str]:
        result = self.verdict
        if result.verdict == FAIL:
            return ["A failed cell is never extended. Find the cause, or publish it under a Reporting policy."]
        if result.verdict != UNRESOLVED:
            return []
        if count := self.required_replications:
            return [
                f"About {count:,} replications would resolve it as a pass, if the measures keep their values.",
                f'It may be extended once, under Amendment("extension", reason, cells=..., to={count}).',
            ]
        failing_counts = [
            sizing.find_failing_count(clause_result, result.count)
            for clause_result in result.clause_results
            if clause_result.verdict != PASS and clause_result.interval.low < clause_result.interval.high
        ]
        if count := min(filter(None, failing_counts), default=None):
            return [f"The measured value is past its margin: about {count:,} replications would resolve it as a fail."]
        return ["The measured value is on its margin, or failed rows widen it: no practical count would resolve it."]


class Explanations(list[Explanation]):
    """A list whose `repr` prints each explanation."""

    def __repr__(self) -> str:
        return "\n\n".join(map(repr, self))


def explain(study: str, *patterns: str, root: WorkspacePath = None) -> Explanations:
    """Explain the verdicts of a study's cells: each clause, its slack, and the count that would resolve it.

    Parameters
    ----------
    study : str
        The study's name.
    *patterns : str
        Substrings that a cell's name must all contain, in which `*` is a wildcard. With none, the cells that are
        not green are explained, or else the three nearest to a margin.
    root : str or Path, optional
        A directory inside the workspace. The default is the current directory.

    Returns
    -------
    list of Explanation
        One for each selected cell.

    Raises
    ------
    EvidenceError
        If the stored evidence is stale, incomplete or altered.
    CleverlyError
        If no cell matches `patterns`.
    """
    (loaded,) = load_studies(Workspace.find(root), study)
    outcome, _ = loaded.judge_published_evidence()
    if outcome.errors:
        raise EvidenceError(f"{outcome.name}: {outcome.errors[0]}; {outcome.errors[-1]}")  # the last is the remedy
    results = outcome.verdicts
    if patterns:
        selected = [
            result for result in results if all(match_wildcard(f"*{pattern}*", result.cell.id) for pattern in patterns)
        ]
        if not selected:
            cell_ids = [result.cell.id for result in results]
            raise CleverlyError(describe_unknown_name("cell", " ".join(patterns), cell_ids))
    else:
        selected = [result for result in results if result.needs_attention]
        selected = selected or sorted(results, key=lambda result: result.deciding_result.relative_slack)[:3]
    return Explanations(Explanation(outcome.name, result) for result in selected)
