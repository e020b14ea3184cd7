"""The steps that commands share: load studies, read their evidence, and judge it."""

from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from cleverly.evidence.commands.outcome import StudyOutcome
from cleverly.evidence.execution.clusters import ClusterConnection
from cleverly.evidence.execution.dispatch import Dispatcher, RowCollector
from cleverly.evidence.execution.messages import Job
from cleverly.evidence.execution.scheduler import StudyScheduler
from cleverly.evidence.names import SeriesKey
from cleverly.evidence.r.function import RFunction
from cleverly.evidence.reporting.page import render_page_files
from cleverly.evidence.storage.dependencies import Dependencies, DependencyVersions
from cleverly.evidence.storage.evidence import Evidence
from cleverly.evidence.storage.fingerprints import Fingerprint, compute_fingerprints
from cleverly.evidence.storage.freshness import FreshnessStatus
from cleverly.evidence.storage.publishing import find_outdated_files
from cleverly.evidence.storage.snapshot import Snapshot
from cleverly.evidence.study import Study
from cleverly.evidence.verdicts.judge import judge_cells
from cleverly.evidence.workspace import StudyNames, Workspace
from cleverly.exceptions import CleverlyError, EvidenceError


@dataclass(frozen=True)
class LoadedStudy:
    """A study with its fingerprints and dependency versions, all from one snapshot of the workspace."""

    workspace: Workspace
    study: Study
    fingerprints: dict[SeriesKey, Fingerprint]
    versions: DependencyVersions

    @property
    def report_directory(self) -> Path:
        return self.workspace.reports_directory / self.study.name

    def hash_declaration_files(self) -> Dependencies:
        """Hash every file that determines which rows the study requires."""
        claim_paths = (Path(__file__).parents[1] / "claims").glob("*.py")
        names = [f"file:{name}" for name in self.study.sources]
        names += [f"module:cleverly/evidence/claims/{path.name}" for path in claim_paths]
        referenced_files: Dependencies = {}
        for key, series in self.study.series.items():
            if isinstance(series.implementation, RFunction):
                adapter_name = Path(series.implementation.file).name
                names += [f"file:{name}" for name in self.versions.snapshot.files if name.endswith(adapter_name)]
                adapter = self.fingerprints[key].declaration["adapter"]
                referenced_files |= {name: value for name, value in adapter.items() if name.startswith("file:")}
        return self.versions.select(names) | referenced_files

    def check_freshness(self, evidence: Evidence | None = None) -> FreshnessStatus:
        """Compare `evidence`, by default the published evidence, with the study."""
        evidence = evidence or Evidence.read(self.report_directory)
        return FreshnessStatus(self.study, evidence, self.fingerprints, self.versions)

    def open_collector(self, connection: ClusterConnection, scheduler: StudyScheduler) -> closing[RowCollector]:
        return closing(RowCollector(Dispatcher(self.workspace, self.study, self.versions, connection, scheduler)))

    def create_replay_job(self, key: SeriesKey) -> Job:
        """Rows from R are confirmed by the digest of their input, so a replay does not need R."""
        return Job(key, input_only=isinstance(self.study.series[key].implementation, RFunction))

    def judge_evidence(self, evidence: Evidence) -> StudyOutcome:
        with self.workspace.locate_errors(self.study.file):
            results = judge_cells(self.study.cells, evidence.rows, evidence.pending_keys)
        return StudyOutcome(self.study.name, self.study, evidence.rows, results)

    def judge_published_evidence(self) -> tuple[StudyOutcome, FreshnessStatus | None]:
        """Judge the published rows. If they cannot be judged, return their errors and no status."""
        try:
            freshness = self.check_freshness()
            errors = freshness.find_errors()
        except EvidenceError as error:
            errors = [str(error)]
        if errors:
            remedy = f"to update the evidence: cleverly run {self.study.name}"
            return StudyOutcome(self.study.name, self.study, errors=[*errors, remedy]), None
        return self.judge_evidence(freshness.evidence), freshness

    def find_page_errors(self, evidence: Evidence, outcome: StudyOutcome) -> list[str]:
        try:
            files = render_page_files(self.study, evidence, outcome.verdicts, self.report_directory)
        except EvidenceError as error:
            return [str(error)]
        outdated_names = find_outdated_files(self.report_directory, files)
        return [f"{name} does not match the rows; run `cleverly report`" for name in outdated_names]


def load_studies(workspace: Workspace, names: StudyNames, **overrides: Any) -> list[LoadedStudy]:
    """Load and validate every study before any of them runs."""
    snapshot = Snapshot.from_workspace(workspace)
    versions, studies = DependencyVersions(snapshot), []
    for name in workspace.resolve_study_names(names):
        study = workspace.load_study(name, **overrides)
        with workspace.locate_errors(study.file), threadpool_limits(1):
            studies.append(LoadedStudy(workspace, study, compute_fingerprints(study, workspace), versions))
            study.validate()
    for name, content in snapshot.files.items():
        if name.endswith(".py") and (workspace.root / name).read_bytes() != content:
            raise CleverlyError(f"{name} changed while the studies were loading; run the command again")
    return studies
