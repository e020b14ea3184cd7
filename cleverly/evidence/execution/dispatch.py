"""The driver: supply the workers with batches, and collect and checkpoint the rows that the current code produces."""

import json
import pickle
import socket
import time
import uuid
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from concurrent.futures import CancelledError
from contextlib import closing, suppress
from dataclasses import asdict, replace
from queue import SimpleQueue

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
lazy from distributed import Future, KilledWorker

from cleverly.evidence.execution.clusters import ClusterConnection
from cleverly.evidence.execution.messages import CONFIGURATIONS_KEY, Batch, BatchResult, Job, RunConfig
from cleverly.evidence.execution.scheduler import (
    INITIAL_REPLICATIONS,
    ProgressBar,
    ReplicationQueue,
    ReplicationRequest,
    StudyScheduler,
    StudyTask,
    build_queues,
    select_next_batch,
)
from cleverly.evidence.execution.worker import release_run
from cleverly.evidence.names import SeriesKey
from cleverly.evidence.r.environment import get_library_paths
from cleverly.evidence.rows import from_ipc, get_replications, merge_tables
from cleverly.evidence.storage.checkpoints import CheckpointStore
from cleverly.evidence.storage.dependencies import Dependencies, DependencyVersions
from cleverly.evidence.storage.fingerprints import Fingerprint, build_declaration
from cleverly.evidence.storage.formats import compute_checksum
from cleverly.evidence.study import Study
from cleverly.evidence.workspace import Workspace
from cleverly.exceptions import DeclarationError, RunError

MAX_WORKER_DEATHS = 25  # during one batch, before the run stops
POLL_SECONDS = 0.5
DISCONNECTED_MESSAGE = "the connection to the Dask scheduler was lost; run the command again to resume"


class Dispatcher:
    """Submits one study's batches. Its fitting processes are reused between calls, until it is closed."""

    def __init__(
        self,
        workspace: Workspace,
        study: Study,
        versions: DependencyVersions,
        connection: ClusterConnection,
        scheduler: StudyScheduler,
    ) -> None:
        self.study, self.versions, self.connection, self.scheduler = study, versions, connection, scheduler
        self.config = RunConfig(
            uuid.uuid4().hex,
            study.name,
            study.seed,
            study.time_limit,
            get_library_paths(workspace),
            socket.gethostname(),
        )
        self.declarations = {key: build_declaration(series, workspace) for key, series in study.series.items()}
        self.unavailable_jobs: dict[Job, str] = {}  # the reason that R cannot run each
        self.worker_threads: dict[str, int] = {}  # of the usable workers, by address
        self.worker_errors: dict[str, str] = {}  # of the excluded workers, by address
        self.worker_deaths = Counter[tuple[Job, int]]()  # by a batch's first job and replication
        self.in_flight: dict[Future, tuple[ReplicationQueue, Batch]] = {}
        self.finished_futures: SimpleQueue[Future] = SimpleQueue()
        self.archive_future: Future | None = None

    def close(self) -> None:
        if self.archive_future is not None and self.connection.client.status == "running":
            with suppress(OSError, CancelledError):
                self.connection.client.cancel([*self.in_flight, self.archive_future])
                self.connection.client.run(release_run, self.config.run_id, on_error="ignore")

    def fit(self, request: ReplicationRequest, on_result: Callable[[BatchResult], None], title: str) -> StudyTask[None]:
        """Call `on_result` for each batch, in any order. A job that R cannot run is added to `unavailable_jobs`."""
        queues = build_queues(self.study, {job: request[job] for job in request if job not in self.unavailable_jobs})
        if not queues:
            return
        last_poll_time = 0.0
        with closing(ProgressBar(self.scheduler, f"{self.study.name} {title}".strip())) as progress:
            while True:
                if time.monotonic() - last_poll_time > POLL_SECONDS:
                    last_poll_time = time.monotonic()
                    self._poll_workers()
                    progress.update(queues, sum(self.worker_threads.values()))
                self._submit_batches(queues)
                if not self.in_flight:
                    return
                yield
                for _ in range(self.finished_futures.qsize()):
                    if result := self._finish_batch(self.finished_futures.get(), queues, progress):
                        on_result(replace(result, dependencies=result.dependencies | self.versions.data_dependencies))

    def _submit_batches(self, queues: list[ReplicationQueue]) -> None:
        """Keep two batches in flight for each worker thread, divided among the active studies.

        A study with one batch in flight needs one fitting process, and so pays for only one startup.
        """
        thread_count = sum(self.worker_threads.values())
        quota = max(1, 2 * max(thread_count, self.connection.max_workers, 1) // self.scheduler.active_count)
        while len(self.in_flight) < quota and (selection := select_next_batch(queues, min(thread_count, quota))):
            queue, replications = selection
            declarations = [self.declarations[job.key] for job in queue.jobs]
            self._submit_batch(queue, Batch(self.config, list(queue.jobs), declarations, replications))

    def _submit_batch(self, queue: ReplicationQueue, batch: Batch) -> None:
        def run_task(payload: bytes, archive: bytes, excluded_addresses: list[str]) -> tuple[str, bytes | str]:
            # This function is pickled by value and its arguments are opaque, so the scheduler needs only Dask.
            # It must use no global: cloudpickle would import its module, and cannot serialize a lazy import.
            from distributed import get_worker

            address = get_worker().address
            try:
                from cleverly.evidence.execution.worker import serve_batch

                return address, "it is excluded" if address in excluded_addresses else serve_batch(payload, archive)
            except Exception as error:
                return address, f"{type(error).__name__}: {error}"

        client = self.connection.client
        if self.archive_future is None:
            # As a task's result, the snapshot is copied to late workers and recomputed if it is lost.
            # Dask warns that a large argument should be scattered, but scattered data cannot be recomputed.
            with warnings.catch_warnings(action="ignore"):
                key = f"workspace-{self.config.run_id}"
                self.archive_future = client.submit(bytes, self.versions.snapshot.to_zip(), key=key)
        placement = {"workers": list(self.worker_threads), "allow_other_workers": True} if self.worker_errors else {}
        arguments = pickle.dumps(batch), self.archive_future, list(self.worker_errors)
        future = client.submit(run_task, *arguments, key=f"replications-{uuid.uuid4().hex}", **placement)
        self.in_flight[future] = queue, batch
        future.add_done_callback(self._on_future_done)

    def _on_future_done(self, future: Future) -> None:
        self.finished_futures.put(future)
        self.scheduler.wakeup.set()

    def _finish_batch(
        self, future: Future, queues: list[ReplicationQueue], progress: ProgressBar
    ) -> BatchResult | None:
        """Count a finished batch and return its result, or resubmit it and return None."""
        queue, batch = self.in_flight.pop(future)
        result = self._fetch_result(future, batch, progress)
        if result is None:
            self._submit_batch(queue, batch)
            return None
        queue.finished_count += len(batch.replications)
        queue.elapsed_seconds += result.elapsed_seconds
        if result.unavailable_jobs:
            self.unavailable_jobs |= result.unavailable_jobs
            for queue in queues:
                queue.jobs = [job for job in queue.jobs if job not in self.unavailable_jobs]
        return result

    def _fetch_result(self, future: Future, batch: Batch, progress: ProgressBar) -> BatchResult | None:
        """Return the batch's result, or None if its worker died or must be excluded."""
        try:
            address, reply = future.result()
        except KilledWorker:
            self.worker_deaths[batch_id := (batch.jobs[0], batch.replications[0])] += 1
            if self.worker_deaths[batch_id] > MAX_WORKER_DEATHS:
                raise RunError(f"workers keep dying in {batch.jobs[0].key[0]}; check their memory limit") from None
            if self.archive_future is not None and self.archive_future.status == "error":
                self.archive_future.retry()
            return None
        except CancelledError as error:
            raise RunError(DISCONNECTED_MESSAGE) from error
        finally:
            future.release()
        result = BatchResult(worker_error=reply) if isinstance(reply, str) else pickle.loads(reply)
        if result.fatal_error:
            raise DeclarationError(result.fatal_error)
        changes = self.versions.describe_changes(result.dependencies)
        if not result.worker_error and not changes:
            return result
        if address not in self.worker_errors:
            self.worker_errors[address] = result.worker_error or f"its code differs: {', '.join(changes[:5])}"
            progress.log(f"not using worker {address}: {self.worker_errors[address]}")
            self._poll_workers()
        return None

    def _poll_workers(self) -> None:
        client, workers = self.connection.client, None
        if client.status == "running":
            with suppress(OSError, CancelledError):
                workers = client.nthreads()
        if workers is None:
            raise RunError(DISCONNECTED_MESSAGE)
        self.worker_threads = {
            address: count for address, count in workers.items() if address not in self.worker_errors
        }
        if workers and not self.worker_threads:
            address = next(iter(workers))
            raise RunError(f"no worker can run {self.study.name}. Worker {address}: {self.worker_errors[address]}")


class RowCollector:
    """The rows that the current code has produced. A replication that it already has is never fitted again."""

    def __init__(self, dispatcher: Dispatcher) -> None:
        self.dispatcher, self.study = dispatcher, dispatcher.study
        self.tables = defaultdict[Job, list[pa.Table]](list)
        self.timings = defaultdict[Job, list[tuple[float, int]]](list)  # each batch's seconds per fit, and fit count
        self.fit_counts = Counter[SeriesKey]()  # excludes the fits restored from checkpoints
        self.configurations = defaultdict[SeriesKey, set[tuple[str, str]]](set)  # (estimand, configuration) pairs
        self.dependencies: Dependencies = {}
        self.r_version = ""
        self.checkpoints: CheckpointStore | None = None
        self.job_hashes: dict[Job, str] = {}

    def close(self) -> None:
        self.dispatcher.close()

    def attach_checkpoints(self, checkpoints: CheckpointStore, fingerprints: Mapping[SeriesKey, Fingerprint]) -> None:
        """Restore the batches that are still valid, and store each new batch."""
        self.checkpoints = checkpoints
        jobs = [Job(key, input_only) for key in fingerprints for input_only in (False, True)]
        self.job_hashes = {job: compute_checksum(repr((job, asdict(fingerprints[job.key])))) for job in jobs}
        jobs_by_hash = {job_hash: job for job, job_hash in self.job_hashes.items()}
        for dependencies, r_version, (job_hash, seconds, rows) in checkpoints.iter_valid_batches(
            self.dispatcher.versions
        ):
            if job := jobs_by_hash.get(job_hash):
                result = BatchResult({job: rows}, {job: seconds}, dependencies=dependencies, r_version=r_version)
                self._add_result(result)

    def fit(self, request: ReplicationRequest, title: str = "") -> StudyTask[None]:
        missing = {
            job: np.setdiff1d(request[job], get_replications(self.get_rows(job)), assume_unique=True) for job in request
        }
        yield from self.dispatcher.fit(missing, self._on_result, title)

    def get_rows(self, job: Job) -> pa.Table:
        if len(self.tables[job]) != 1:  # a single batch is already sorted
            self.tables[job] = [merge_tables(self.tables[job])]
        return self.tables[job][0]

    def estimate_fit_seconds(self, job: Job) -> float:
        """Return the median duration of a fit, which ignores the imports and compilation of a first batch."""
        if not self.timings[job]:
            return 0.0
        seconds, fit_counts = zip(*self.timings[job], strict=True)
        return float(np.quantile(seconds, 0.5, weights=fit_counts, method="inverted_cdf"))

    def _add_result(self, result: BatchResult) -> dict[Job, pa.Table]:
        tables = {job: from_ipc(rows) for job, rows in result.rows.items()}
        for job, table in tables.items():
            self.configurations[job.key].update(map(tuple, json.loads(table.schema.metadata[CONFIGURATIONS_KEY])))
            self.tables[job].append(table.replace_schema_metadata())
            fit_count = len(get_replications(table))
            self.timings[job].append((result.fit_seconds[job] / fit_count, fit_count))
        self.dependencies |= result.dependencies
        self.r_version = result.r_version or self.r_version
        return tables

    def _on_result(self, result: BatchResult) -> None:
        for job, table in self._add_result(result).items():
            if not job.input_only:
                self.fit_counts[job.key] += len(table) // len(self.study.series[job.key].estimands)
                if table["replication"][0].as_py() < INITIAL_REPLICATIONS and table["error"].null_count < len(table):
                    self._check_initial_replications(job)
        if self.checkpoints:
            batches = [(self.job_hashes[job], result.fit_seconds[job], rows) for job, rows in result.rows.items()]
            self.checkpoints.add_batches(result.dependencies, result.r_version, batches)

    def _check_initial_replications(self, job: Job) -> None:
        """Stop the run if an estimand failed in every initial replication."""
        series = self.study.series[job.key]
        initial_count = min(INITIAL_REPLICATIONS, series.count)
        failures = self.get_rows(job).filter((pc.field("replication") < initial_count) & pc.field("error").is_valid())
        for estimand, failure_count in Counter(failures["estimand"].to_pylist()).items():
            if failure_count == initial_count:
                message = failures.filter(pc.field("estimand") == estimand)["error"][0]
                raise DeclarationError(
                    f"{self.study.file}: {series.name} gave no {estimand} in any of its first {initial_count} "
                    f"replications. {message}\nFor the traceback: cleverly replay {self.study.name} 0"
                )
