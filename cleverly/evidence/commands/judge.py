"""`cleverly judge`: verdicts and a page for replication rows produced outside the harness."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import pandas as pd

from cleverly.evidence.commands.outcome import Outcome, StudyOutcome
from cleverly.evidence.commands.report import publish_study, resolve_output_directory
from cleverly.evidence.external.reader import read_results
from cleverly.evidence.external.study import build_external_study
from cleverly.evidence.rows import RESERVED_COLUMNS, to_parquet
from cleverly.evidence.storage.evidence import Evidence
from cleverly.evidence.storage.formats import MANIFEST_FILE
from cleverly.evidence.verdicts.judge import judge_cells
from cleverly.evidence.workspace import Workspace
from cleverly.exceptions import CleverlyError, DeclarationError

INTERVAL_NOTES = {
    "limits": "has no standard errors, so its SE ratio is not judged",
    "none": "has no standard errors or limits, so all but its estimates are not judged",
}


def judge(
    file: str | Path | pd.DataFrame,
    *,
    subject: str | None = None,
    columns: Mapping[str, str] | Sequence[str] = (),
    truth: float | None = None,
    failure_budget: float = 0.0,
    out: str | Path | None = None,
) -> Outcome:
    """Judge external replication rows: each implementation's accuracy, and the subject's agreement with the others.

    Parameters
    ----------
    file : str, Path or pandas.DataFrame
        The rows, as a CSV or Parquet file or a data frame.
    subject : str, optional
        The implementation to compare with each of the others. Without it, agreement is not judged.
    columns : mapping of str to str, or sequence of str, default ()
        Maps the harness's column names to the file's, as a mapping or as "ours=yours" strings.
    truth : float, optional
        The true value, for a file with no `truth` column.
    failure_budget : float, default 0.0
        The fraction of replications that may fail, at most 0.05.
    out : str or Path, optional
        Write a page to `out/NAME`, where NAME is the stem of `file`.

    Returns
    -------
    Outcome
        The verdicts, as one study that is named after the file.

    Raises
    ------
    CleverlyError
        If the rows cannot be read or judged, or the page would overwrite a study's evidence or `file`.
    """
    if not isinstance(columns, Mapping):
        columns = {name.strip(): file_name for name, _, file_name in (pair.partition("=") for pair in columns)}
    table = read_results(file, columns)
    stem = re.sub(r"(?i)(\.(csv|tsv|txt|parquet|gz))+$", "", table.name)
    name = re.sub(r"[^\w-]+", "-", stem).strip("-") or "rows"
    aim = "Verdicts for replication rows that were made elsewhere."
    study, rows = build_external_study(
        table, subject, truth, name=name, file=table.name, aim=aim, failure_budget=failure_budget
    )
    notes = [
        f"{implementation.name} {INTERVAL_NOTES[implementation.interval]}"
        for implementation in (study.subject, *study.comparators)
        if implementation.interval in INTERVAL_NOTES
    ]
    if ignored_columns := [column for column in table.frame if column not in RESERVED_COLUMNS]:
        wald_note = "" if "ci_lower" in table.frame else "intervals are Wald, and "
        notes.append(f"{wald_note}these columns were not read: {', '.join(ignored_columns)}")
    if study.comparators and subject is None:
        notes.append("agreement is not judged; name the implementation to compare with --subject")
    outcome = StudyOutcome(name, study, rows, judge_cells(study.cells, rows), notes=notes)
    if out is not None:
        directory = Path(out).resolve() / name
        with suppress(DeclarationError):  # raised if `out` is in no workspace
            resolve_output_directory(Workspace.find(directory), out)
        contains_input = isinstance(file, str | Path) and Path(file).resolve().is_relative_to(directory)
        if contains_input or (directory / MANIFEST_FILE).exists():
            raise CleverlyError(f"{directory} contains a study's evidence or the input file; choose another --out")
        outcome = publish_study(study, Evidence(rows=rows, parquet=to_parquet(rows)), outcome, directory)
    return Outcome([outcome])
