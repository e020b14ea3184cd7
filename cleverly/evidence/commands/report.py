"""`cleverly report`, and the publication of pages and summaries into `reports/`."""

from dataclasses import replace
from pathlib import Path

from cleverly.evidence.commands.loading import LoadedStudy, load_studies
from cleverly.evidence.commands.outcome import Outcome, StudyOutcome
from cleverly.evidence.reporting.index import read_records, render_index_page, render_support_file
from cleverly.evidence.reporting.page import render_page_files
from cleverly.evidence.storage.evidence import Evidence
from cleverly.evidence.storage.formats import MANIFEST_FILE, PAGE_FILE
from cleverly.evidence.storage.publishing import Destination, has_content, publish_files, write_file_atomically
from cleverly.evidence.study import Study
from cleverly.evidence.workspace import STATE_DIRECTORY, StudyNames, Workspace, WorkspacePath
from cleverly.exceptions import CleverlyError, EvidenceError


def report(studies: StudyNames = (), *, root: WorkspacePath = None, check: bool = False) -> Outcome:
    """Write each study's page from its stored rows, without fitting.

    Parameters
    ----------
    studies : str or sequence of str, default ()
        The names of the studies. By default all of them.
    root : str or Path, optional
        A directory inside the workspace. The default is the current directory.
    check : bool, default False
        Write nothing, and give status 3 if a page would change.

    Returns
    -------
    Outcome
        The verdicts. A study whose rows do not match its declaration has status 3, and its page is not written.

    Raises
    ------
    CleverlyError
        If a study is declared wrongly, or another command is writing it.
    """
    workspace = Workspace.find(root)
    outcomes = list(map(_check_page if check else _write_page, load_studies(workspace, studies)))
    if not check:
        write_summaries(workspace)
    return Outcome(outcomes + ([] if studies else check_reports_directory(workspace)))


def _check_page(loaded: LoadedStudy) -> StudyOutcome:
    outcome, freshness = loaded.judge_published_evidence()
    return outcome.with_messages(loaded.find_page_errors(freshness.evidence, outcome)) if freshness else outcome


def _write_page(loaded: LoadedStudy) -> StudyOutcome:
    with Destination(loaded.report_directory, loaded.workspace.root / STATE_DIRECTORY).lock():
        outcome, freshness = loaded.judge_published_evidence()
        return (
            publish_study(loaded.study, freshness.evidence, outcome, loaded.report_directory) if freshness else outcome
        )


def publish_study(study: Study, evidence: Evidence, outcome: StudyOutcome, directory: Path) -> StudyOutcome:
    """Write the study's `directory` and the index in its parent. Returns `outcome` with the page's path."""
    publish_files(directory, evidence.to_files() | render_page_files(study, evidence, outcome.verdicts, directory))
    write_file_atomically(directory.parent / PAGE_FILE, render_index_page(directory.parent))
    return replace(outcome, page_path=directory / PAGE_FILE)


def write_summaries(workspace: Workspace) -> None:
    for path, content in _render_summaries(workspace).items():
        write_file_atomically(path, content)


def _render_summaries(workspace: Workspace) -> dict[Path, bytes]:
    """Render the files that derive from all the studies: the index, and the support file if one is configured."""
    directory = workspace.reports_directory
    if not directory.is_dir():
        return {}
    files = {directory / PAGE_FILE: render_index_page(directory)}
    if support_name := workspace.config.get("support"):
        files[workspace.root / support_name] = render_support_file(read_records(directory))
    return files


def check_reports_directory(workspace: Workspace) -> list[StudyOutcome]:
    """Return an outcome named "reports" if a summary is outdated or some evidence has no study, and otherwise none."""
    errors = [
        f"reports/{path.parent.name} has no file in studies/; restore the file or remove the directory"
        for path in sorted(workspace.reports_directory.glob(f"[!.]*/{MANIFEST_FILE}"))
        if path.parent.name not in workspace.study_files
    ]
    try:
        errors += [
            f"{path.relative_to(workspace.root)} does not match the studies' verdicts; run `cleverly report`"
            for path, content in _render_summaries(workspace).items()
            if not has_content(path, content)
        ]
    except EvidenceError as error:
        errors.append(str(error))
    return [StudyOutcome("reports", errors=errors)] if errors else []


def resolve_output_directory(workspace: Workspace, out: str | Path) -> Path:
    """Resolve `out`, which must neither be inside `reports/` nor contain the workspace."""
    directory = Path(out).resolve()
    if directory.is_relative_to(workspace.reports_directory.resolve()) or workspace.root.is_relative_to(directory):
        raise CleverlyError(
            f"--out must be a separate directory outside reports/, which only a full run may write, not {out}"
        )
    return directory
