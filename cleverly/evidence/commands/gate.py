"""`cleverly gate`: the release decision. It writes nothing."""

from collections.abc import Iterable, Iterator

import numpy as np
lazy from distributed import Client

from cleverly.evidence.commands.baseline import Baseline
from cleverly.evidence.commands.loading import LoadedStudy, load_studies
from cleverly.evidence.commands.outcome import Outcome, StudyOutcome
from cleverly.evidence.commands.report import check_reports_directory
from cleverly.evidence.execution.clusters import ClusterConnection
from cleverly.evidence.execution.dispatch import RowCollector
from cleverly.evidence.execution.messages import Job
from cleverly.evidence.execution.scheduler import StudyScheduler, StudyTask
from cleverly.evidence.laws.formulas import Array
from cleverly.evidence.names import format_truncated_list
from cleverly.evidence.rows import RowsBySeries, get_replayable_replications, get_replications
from cleverly.evidence.seeds import SeedStream
from cleverly.evidence.storage.formats import compute_checksum
from cleverly.evidence.storage.freshness import FreshnessStatus, describe_difference
from cleverly.evidence.workspace import StudyNames, Workspace, WorkspacePath
from cleverly.exceptions import DeclarationError

QUICK_SAMPLE_SECONDS, DEFAULT_SAMPLE_SECONDS = 5.0, 20.0  # the CPU budget of one study's replay sample
MIN_SAMPLE_SIZE = 2  # replications of each series


def gate(
    studies: StudyNames = (),
    *,
    root: WorkspacePath = None,
    quick: bool = False,
    replay_all: bool = False,
    against: str | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    cluster: str | None = None,
    client: Client | None = None,
    quiet: bool = False,
) -> Outcome:
    """Check that the evidence is complete, fresh and green, without writing anything.

    Every row whose code changed is replayed, and so is a sample of the others.

    Parameters
    ----------
    studies : str or sequence of str, default ()
        The names of the studies. By default all of them, and the index and the support file are also checked.
    root : str or Path, optional
        A directory inside the workspace. The default is the current directory.
    quick : bool, default False
        Replay only a sample of about 5 CPU seconds for each study, even where the code changed.
    replay_all : bool, default False
        Replay every row, even where no code changed. It cannot be combined with `quick`.
    against : str, optional
        A git revision. A rule that was relaxed since then must have an `Amendment`.
    jobs : int, optional
        The number of fitting processes on this machine. The default is one for each core.
    scheduler : str, optional
        The address of a running Dask scheduler.
    cluster : str, optional
        The name of a cluster in `cleverly.toml`, which is started and scaled to the work.
    client : distributed.Client, optional
        A client, which stays open. At most one of `jobs`, `scheduler`, `cluster` and `client` may be set.
    quiet : bool, default False
        Show no progress.

    Returns
    -------
    Outcome
        Its `status` is 0 if green, 1 if not green, and 3 if the evidence is stale, incomplete or altered.

    Raises
    ------
    CleverlyError
        If a study is declared wrongly, options conflict, or git cannot resolve `against`.
    """
    workspace, study_scheduler = Workspace.find(root), StudyScheduler(quiet)
    if quick and replay_all:
        raise DeclarationError("choose one of --quick and --replay-all")
    baseline = None if against is None else Baseline(workspace, against)

    def check_study(loaded: LoadedStudy) -> StudyTask[StudyOutcome]:
        outcome, freshness = loaded.judge_published_evidence()
        if freshness is None:
            return outcome
        page_errors = loaded.find_page_errors(freshness.evidence, outcome)
        with loaded.open_collector(connection, study_scheduler) as collector:
            replay_errors, notes = yield from _replay_rows(loaded, freshness, collector, quick, replay_all)
        outcome = outcome.with_messages(page_errors + replay_errors, notes=notes)
        return baseline.compare_study(loaded.study, freshness.evidence, outcome) if baseline else outcome

    with ClusterConnection(workspace, jobs, scheduler, cluster, client) as connection:
        outcomes = study_scheduler.run_tasks(map(check_study, load_studies(workspace, studies)))
    if not studies:
        outcomes += check_reports_directory(workspace) + (baseline.find_removed_studies() if baseline else [])
    return Outcome(outcomes)


def _replay_rows(
    loaded: LoadedStudy, freshness: FreshnessStatus, collector: RowCollector, quick: bool, replay_all: bool
) -> StudyTask[tuple[list[str], list[str]]]:
    """Replay a sample, and then every row that requires it. Returns the errors and the notes."""
    stored_rows = freshness.get_reusable_rows(loaded.study.series)
    replayable = {loaded.create_replay_job(key): get_replayable_replications(rows) for key, rows in stored_rows.items()}
    stale = {job: replications for job, replications in replayable.items() if freshness.should_replay(job.key)}
    sample, r_refits = _sample_replications(
        freshness, replayable, QUICK_SAMPLE_SECONDS if quick else DEFAULT_SAMPLE_SECONDS
    )
    full_replay = stale
    if quick:
        full_replay, r_refits = {}, {}
    elif replay_all:
        full_replay, r_refits = replayable, {Job(job.key): replayable[job] for job in replayable if job.input_only}

    try:
        for request in (sample | r_refits, full_replay):
            yield from collector.fit(request, "(replay)")
            if errors := list(_iter_replay_errors(freshness, stored_rows, collector, request)):
                break  # a sample that differs makes the full replay unnecessary
    except DeclarationError as error:
        errors = [f"the study does not replay: {error}"]

    replayed_count = sum(len(get_replications(collector.get_rows(job))) for job in sample)
    total_count = sum(map(len, replayable.values()))
    extent = "all" if replayed_count == total_count else f"a sample: {replayed_count:,} of"
    notes = [f"replayed {extent} {total_count:,} fits"]
    if stale:
        changes = format_truncated_list(freshness.dependency_changes or [loaded.study.file], 3)
        notes.append(f"changed since the run: {changes}; `cleverly run` records a full replay")
    if any(job.input_only for job in sample):
        has_refits = r_refits.keys() - collector.dispatcher.unavailable_jobs.keys()
        notes.append("R's rows were checked by their input" + (", and by refitting in R" if has_refits else ""))
    return errors, notes


def _sample_replications(
    freshness: FreshnessStatus, replayable: dict[Job, Array], budget_seconds: float
) -> tuple[dict[Job, Array], dict[Job, Array]]:
    """Return the replications to replay, and those to refit in R if it is installed.

    The seed depends on the rows and the code, so an edit of the rows cannot avoid the sample.
    """
    evidence = freshness.evidence
    source_hashes = [(fingerprint.law, fingerprint.source) for fingerprint in freshness.fingerprints.values()]
    seeds = SeedStream(
        compute_checksum(evidence.parquet), freshness.versions.select(evidence.dependencies), source_hashes
    )

    def sample_job(job: Job, replication_seconds: float) -> Array:
        size = max(MIN_SAMPLE_SIZE, int(budget_seconds / max(replication_seconds, 1e-4)))
        return np.sort(seeds[len(replayable[job])].create_generator().permutation(replayable[job])[:size])

    python_seconds = sum(evidence.entries[job.key].seconds for job in replayable if not job.input_only)
    r_seconds = sum(evidence.entries[job.key].seconds for job in replayable if job.input_only)
    # Checking the input to R costs about one fit in Python, however slow R is.
    input_seconds = min(python_seconds, r_seconds) if python_seconds else r_seconds
    sample = {job: sample_job(job, python_seconds + input_seconds) for job in replayable}
    return sample, {Job(job.key): sample_job(job, python_seconds + r_seconds) for job in replayable if job.input_only}


def _iter_replay_errors(
    freshness: FreshnessStatus, stored_rows: RowsBySeries, collector: RowCollector, jobs: Iterable[Job]
) -> Iterator[str]:
    study = freshness.study
    for job in jobs:
        stored, replayed = stored_rows[job.key], collector.get_rows(job)
        if difference := describe_difference(stored, replayed, study.replay_tolerance, job.input_only):
            yield f"{study.series[job.key].name} does not replay: {difference}"
        recorded = freshness.evidence.entries[job.key].configurations
        for estimand, configuration in sorted(collector.configurations[job.key]):
            if recorded.get(estimand, configuration) != configuration:
                yield f"{estimand} is recorded as {recorded[estimand]!r}, and is now {configuration!r}"
