"""`cleverly list`: each study's state, without fitting or judging."""

from contextlib import suppress
from pathlib import Path

import pandas as pd

from cleverly.evidence.names import VERDICTS, format_truncated_list
from cleverly.evidence.storage.dependencies import DependencyVersions
from cleverly.evidence.storage.formats import (
    MANIFEST_FILE,
    ROWS_FILE,
    compute_checksum,
    parse_versioned_json,
    read_verdict_record,
)
from cleverly.evidence.storage.publishing import Destination
from cleverly.evidence.storage.snapshot import Snapshot
from cleverly.evidence.workspace import STATE_DIRECTORY, Workspace, WorkspacePath
from cleverly.exceptions import DeclarationError, EvidenceError

# These imports take longer than the rest of the command, which usually needs only the manifests.
lazy from cleverly.evidence.storage.evidence import Evidence
lazy from cleverly.evidence.storage.fingerprints import compute_fingerprints
lazy from cleverly.evidence.storage.freshness import FreshnessStatus

type StudyState = tuple[str, str]  # the state's name, and the reason for it


def list_studies(root: WorkspacePath = None) -> pd.DataFrame:
    """List each study's state and its published verdict counts, without fitting or judging.

    Parameters
    ----------
    root : str or Path, optional
        A directory inside the workspace. The default is the current directory.

    Returns
    -------
    pandas.DataFrame
        One row for each `study`. `state` is "fresh", "stale", "partial", "never run" or "broken", and `why` gives
        the reason. The columns `pass`, `unresolved`, `pending` and `fail` count the published verdicts.
    """
    workspace, records = Workspace.find(root), []
    versions = DependencyVersions(Snapshot.from_workspace(workspace))
    for name in workspace.study_files:
        directory, counts = workspace.reports_directory / name, dict[str, int]()
        try:
            counts = (read_verdict_record(directory) or {}).get("counts", {})
            if Destination(directory, workspace.root / STATE_DIRECTORY).checkpoint_path.exists():
                state, reason = "partial", "a run is in progress, or stopped early and can resume"
            else:
                state, reason = _infer_state_from_manifest(directory, versions) or _infer_state_from_study(
                    workspace, name, versions
                )
        except DeclarationError as error:
            state, reason = "broken", str(error)
        except EvidenceError as error:
            state, reason = "stale", str(error)
        records.append([name, state, *(counts.get(verdict, 0) for verdict in VERDICTS), reason])
    return pd.DataFrame(records, columns=["study", "state", *VERDICTS, "why"])


def _infer_state_from_manifest(directory: Path, versions: DependencyVersions) -> StudyState | None:
    """Return the state if the manifest determines it: the rows are intact and the declaration files unchanged."""
    with suppress(OSError, KeyError, TypeError, ValueError, AttributeError):
        manifest = parse_versioned_json((directory / MANIFEST_FILE).read_bytes(), MANIFEST_FILE)
        if not manifest["declared_in"] or versions.describe_changes(manifest["declared_in"]):
            return None
        if manifest["checksums"][ROWS_FILE] != compute_checksum((directory / ROWS_FILE).read_bytes()):
            return None
        if changes := versions.describe_changes(manifest["code"]):
            return _describe_stale_state(changes)
        if not any(entry["pending"] for entry in manifest["series"]):
            return "fresh", ""
    return None


def _infer_state_from_study(workspace: Workspace, name: str, versions: DependencyVersions) -> StudyState:
    study = workspace.load_study(name)
    with workspace.locate_errors(study.file):
        fingerprints = compute_fingerprints(study, workspace)
    freshness = FreshnessStatus(study, Evidence.read(workspace.reports_directory / name), fingerprints, versions)
    entries = freshness.evidence.entries
    if not entries:
        return "never run", ""
    if freshness.dependency_changes:
        return _describe_stale_state(freshness.dependency_changes)
    for key, series in study.series.items():
        if key not in entries or freshness.should_replay(key):
            return _describe_stale_state([series.name])
    for key, series in study.series.items():
        if entries[key].count < series.count:
            return "partial", entries[key].pending or f"{series.name} needs more replications"
    return "fresh", ""


def _describe_stale_state(changes: list[str]) -> StudyState:
    return "stale", f"changed: {format_truncated_list(changes, 3)}"
