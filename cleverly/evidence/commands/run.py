"""`cleverly run`: fit the missing replications, judge them, and publish."""

import sqlite3
from collections import Counter
from collections.abc import Iterable
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
lazy from distributed import Client

from cleverly.evidence.commands.loading import LoadedStudy, load_studies
from cleverly.evidence.commands.outcome import Outcome, StudyOutcome
from cleverly.evidence.commands.report import publish_study, resolve_output_directory, write_summaries
from cleverly.evidence.execution.clusters import ClusterConnection
from cleverly.evidence.execution.dispatch import RowCollector
from cleverly.evidence.execution.messages import Job
from cleverly.evidence.execution.replications import compute_sample_digest
from cleverly.evidence.execution.scheduler import StudyScheduler, StudyTask
from cleverly.evidence.names import SeriesKey
from cleverly.evidence.r.function import RFunction
from cleverly.evidence.rows import fill_truth, get_replayable_replications, get_replications, merge_tables, to_parquet
from cleverly.evidence.storage.checkpoints import CheckpointStore, delete_checkpoints
from cleverly.evidence.storage.dependencies import Dependencies
from cleverly.evidence.storage.evidence import Evidence, SeriesEntry
from cleverly.evidence.storage.formats import NewerFormatError
from cleverly.evidence.storage.freshness import FreshnessStatus, describe_difference
from cleverly.evidence.storage.publishing import Destination
from cleverly.evidence.workspace import STATE_DIRECTORY, StudyNames, Workspace, WorkspacePath
from cleverly.exceptions import CleverlyError, EvidenceError, RunError


def run(
    studies: StudyNames = (),
    *,
    root: WorkspacePath = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    cluster: str | None = None,
    client: Client | None = None,
    out: str | Path | None = None,
    replications: int | None = None,
    fresh: bool = False,
    quiet: bool = False,
) -> Outcome:
    """Update the studies' evidence: fit the missing replications, judge them, and write the pages.

    Stored rows whose code changed are replayed, and are kept if they give the same values.

    Parameters
    ----------
    studies : str or sequence of str, default ()
        The names of the studies. By default all of them.
    root : str or Path, optional
        A directory inside the workspace. The default is the current directory.
    jobs : int, optional
        The number of fitting processes on this machine. The default is one for each core.
    scheduler : str, optional
        The address of a running Dask scheduler.
    cluster : str, optional
        The name of a cluster in `cleverly.toml`, which is started and scaled to the work.
    client : distributed.Client, optional
        A client, which stays open. At most one of `jobs`, `scheduler`, `cluster` and `client` may be set.
    out : str or Path, optional
        Write to `out/STUDY` instead of `reports/STUDY`.
    replications : int, optional
        Override every replication count. It requires `out`.
    fresh : bool, default False
        Refit every row, including those lost to a timeout or a crash.
    quiet : bool, default False
        Show no progress.

    Returns
    -------
    Outcome
        The verdicts of each study.

    Raises
    ------
    DeclarationError
        If a study is declared wrongly, a law raises an error, or an estimand fails in each of its first 20
        replications.
    RunError
        If the run stops early. Its finished batches are kept, and the next run resumes from them.
    """
    workspace = Workspace.find(root)
    if replications is not None and out is None:
        raise CleverlyError("--replications requires --out, so that a trial run cannot modify reports/")
    output_directory = workspace.reports_directory if out is None else resolve_output_directory(workspace, out)
    state_directory = (workspace.root if out is None else output_directory) / STATE_DIRECTORY
    study_scheduler = StudyScheduler(quiet)

    def run_study(loaded: LoadedStudy) -> StudyTask[StudyOutcome]:
        destination = Destination(output_directory / loaded.study.name, state_directory)
        try:
            with destination.lock():
                with (
                    loaded.open_collector(connection, study_scheduler) as collector,
                    closing(CheckpointStore(destination.checkpoint_path)) as checkpoints,
                ):
                    collector.attach_checkpoints(checkpoints, loaded.fingerprints)
                    evidence, notes = yield from EvidenceUpdater(loaded, collector).update(destination.directory, fresh)
                outcome = replace(loaded.judge_evidence(evidence), notes=notes, fit_counts=dict(collector.fit_counts))
                outcome = publish_study(loaded.study, evidence, outcome, destination.directory)
                delete_checkpoints(destination.checkpoint_path)
        except (OSError, sqlite3.Error) as error:
            raise RunError(
                f"{loaded.study.name} stopped: {error}. The published evidence is intact, and finished batches "
                f"are kept in {destination.checkpoint_path}; run the command again to resume"
            ) from error
        if out is None:
            write_summaries(workspace)
        return outcome

    with ClusterConnection(workspace, jobs, scheduler, cluster, client) as connection:
        loaded_studies = load_studies(workspace, studies, replication_override=replications)
        return Outcome(study_scheduler.run_tasks(map(run_study, loaded_studies)))


class EvidenceUpdater:
    """Retains the stored rows of one study that are still valid, and fits the rest."""

    def __init__(self, loaded: LoadedStudy, collector: RowCollector) -> None:
        self.loaded, self.series, self.collector = loaded, loaded.study.series, collector
        self.retained: dict[SeriesKey, tuple[pa.Table, FreshnessStatus]] = {}  # rows, and the evidence they are from
        self.notes: list[str] = []

    def update(self, directory: Path, fresh: bool) -> StudyTask[tuple[Evidence, list[str]]]:
        """Return the updated evidence of `directory`, and notes on the update. `fresh` refits every row."""
        previous = self._read_evidence(directory)
        if not fresh:
            yield from self._retain_valid_rows(previous, self.series)
        request = {Job(key): np.arange(series.count) for key, series in self.series.items()}
        for key, (rows, _) in self.retained.items():
            request[Job(key)] = np.setdiff1d(request[Job(key)], get_replications(rows), assume_unique=True)
        yield from self.collector.fit(request)
        # A series that R cannot run here falls back on its published rows.
        if keys := [job.key for job in self.collector.dispatcher.unavailable_jobs if job.key not in self.retained]:
            yield from self._retain_valid_rows(self._read_evidence(self.loaded.report_directory), keys)
        evidence = self._build_evidence(previous.evidence)
        pending = {(name, entry.pending) for (_, name), entry in evidence.entries.items() if entry.pending}
        notes = [*self.notes, f"fitted {self.collector.fit_counts.total():,} replications"]
        for name, reason in sorted(pending):
            notes.append(f"{name} is pending: {reason}. Install R with `cleverly r install`, and run again")
        return evidence, notes

    def _read_evidence(self, directory: Path) -> FreshnessStatus:
        try:
            return self.loaded.check_freshness(Evidence.read(directory))
        except NewerFormatError:
            raise
        except EvidenceError as error:
            self.notes.append(f"the stored rows were not used: {error}")
            return self.loaded.check_freshness(Evidence())

    def _retain_valid_rows(self, freshness: FreshnessStatus, keys: Iterable[SeriesKey]) -> StudyTask[None]:
        """Retain the rows of each series whose code is unchanged, or whose full replay gives the same values."""
        stored_rows, tolerance = freshness.get_reusable_rows(keys), self.loaded.study.replay_tolerance
        jobs = [self.loaded.create_replay_job(key) for key in stored_rows if freshness.should_replay(key)]
        request = {job: get_replayable_replications(stored_rows[job.key]) for job in jobs}
        yield from self.collector.fit(request, "(replay)")
        changed_keys = {
            job.key
            for job in jobs
            if describe_difference(stored_rows[job.key], self.collector.get_rows(job), tolerance, job.input_only)
        }
        self.retained |= {key: (rows, freshness) for key, rows in stored_rows.items() if key not in changed_keys}
        if jobs:
            self.notes.append(
                f"the code changed: {len(jobs) - len(changed_keys)} series replayed with the same values, "
                f"and {len(changed_keys)} with different values"
            )

    def _build_evidence(self, previous: Evidence) -> Evidence:
        """Merge the retained and the new rows. If they equal the `previous` rows, its Parquet bytes are reused."""
        tables, entries = {}, {}
        series_by_sample = {series.scenario.sample_key: series for series in self.series.values()}
        digests = {sample_key: compute_sample_digest(series) for sample_key, series in series_by_sample.items()}
        for key, series in self.series.items():
            rows, seconds = self.collector.get_rows(Job(key)), self.collector.estimate_fit_seconds(Job(key))
            if key in self.retained:
                retained_rows, freshness = self.retained[key]
                rows, seconds = merge_tables([retained_rows, rows]), seconds or freshness.evidence.entries[key].seconds
            count = int(np.searchsorted(get_replications(rows), series.count))
            if count:
                tables[key] = fill_truth(rows.slice(0, count * len(series.estimands)), series)
            entries[key] = SeriesEntry(
                self.loaded.fingerprints[key],
                count,
                float(f"{seconds:.2g}"),
                pending=self.collector.dispatcher.unavailable_jobs[Job(key)] if count < series.count else "",
                samples=digests[series.scenario.sample_key],
                configurations=self._find_configurations(key),
            )
        is_unchanged = tables.keys() == previous.rows.keys() and all(
            rows.equals(merge_tables([previous.rows[key]])) for key, rows in tables.items()
        )
        parquet = previous.parquet if is_unchanged and previous.parquet else to_parquet(tables)
        return Evidence(entries, tables, *self._merge_provenance(), parquet, self.loaded.hash_declaration_files())

    def _merge_provenance(self) -> tuple[Dependencies, str]:
        """Return the dependencies and the R version of this run's fits and of the retained rows."""
        dependencies, r_version = dict(self.collector.dependencies), self.collector.r_version
        for key, (_, freshness) in self.retained.items():
            if not freshness.dependency_changes:
                dependencies = freshness.evidence.dependencies | dependencies
            if isinstance(self.series[key].implementation, RFunction):
                r_version = r_version or freshness.evidence.r_version
        return dependencies, r_version

    def _find_configurations(self, key: SeriesKey) -> dict[str, str]:
        """Return the configuration of each estimand that reported the same one in every replication."""
        pairs = self.collector.configurations[key]
        if key in self.retained and not (freshness := self.retained[key][1]).should_replay(key):
            stored = freshness.evidence.entries[key].configurations
            pairs = pairs | {(estimand, stored.get(estimand, "")) for estimand in self.series[key].estimands}
        counts = Counter(estimand for estimand, _ in pairs)
        return {
            estimand: configuration
            for estimand, configuration in sorted(pairs)
            if configuration and counts[estimand] == 1
        }
