"""Decide which study and which batch run next, and display their progress.

A study's work is a generator that yields whenever it waits for workers. So while the driver judges one study, or a
fitting process starts for it, the workers fit the batches of the others. A batch takes about one second.
"""

import threading
import time
from collections import defaultdict, deque
from collections.abc import Generator, Iterable, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from datetime import timedelta

import numpy as np
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from cleverly.evidence.execution.messages import Job
from cleverly.evidence.laws.formulas import Array
from cleverly.evidence.study import Study

MAX_CONCURRENT_STUDIES = 4  # a worker thread may hold one fitting process for each
LOG_INTERVAL_SECONDS = 30.0

type StudyTask[T] = Generator[None, None, T]

BATCH_SECONDS = 1.0
MAX_BATCH_FITS = 20_000  # bounds a worker's memory
INITIAL_REPLICATIONS = 20  # every series submits these before any series continues

type ReplicationRequest = Mapping[Job, Array]  # the replications to fit for each job


class StudyScheduler:
    """A cooperative scheduler of study tasks. Set `wakeup` when a task can continue."""

    def __init__(self, quiet: bool) -> None:
        self.wakeup = threading.Event()
        self.active_count = 1
        console = Console(stderr=True, quiet=quiet, markup=False, highlight=False, emoji=False, soft_wrap=True)
        self.is_interactive = not quiet and (console.is_terminal or console.is_jupyter)
        columns = TextColumn("{task.description}", markup=False), BarColumn(), TextColumn("{task.fields[status]}")
        self.display = Progress(*columns, console=console, transient=True, redirect_stdout=False)

    def run_tasks[T](self, tasks: Iterable[StudyTask[T]]) -> list[T]:
        """Return the tasks' results in order. An error in one task closes all of them."""
        waiting, active, results = deque(enumerate(tasks)), dict[int, StudyTask[T]](), dict[int, T]()
        with ExitStack() as stack:
            stack.callback(self._stop_display)
            while waiting or active:
                while waiting and len(active) < MAX_CONCURRENT_STUDIES:
                    index, task = waiting.popleft()
                    active[index] = stack.enter_context(closing(task))
                self.active_count = len(active)
                self.wakeup.clear()
                for index, task in list(active.items()):
                    try:
                        next(task)
                    except StopIteration as stop:
                        results[index] = stop.value
                        del active[index]
                        self.wakeup.set()
                self.wakeup.wait(0.25)
        return [results[index] for index in sorted(results)]

    def _stop_display(self) -> None:
        if self.display.live.is_started:
            self.display.stop()


class ProgressBar:
    """One study's progress and remaining time. Outside a terminal it logs a line every `LOG_INTERVAL_SECONDS`."""

    def __init__(self, scheduler: StudyScheduler, title: str) -> None:
        self.scheduler, self.display, self.title = scheduler, scheduler.display, title
        self.last_log_time, self.was_waiting = time.monotonic(), False
        self.task_id = self.display.add_task(title, status="")
        if scheduler.is_interactive:
            self.display.start()

    def close(self) -> None:
        self.display.remove_task(self.task_id)

    def log(self, message: str) -> None:
        self.display.console.print(f"{self.title}: {message}")

    def update(self, queues: Sequence[ReplicationQueue], thread_count: int) -> None:
        """`thread_count` is the number of worker threads, which the active studies share."""
        queues = [queue for queue in queues if queue.jobs]
        finished_fits = sum(queue.finished_count * len(queue.jobs) for queue in queues)
        total_fits = sum(len(queue.replications) * len(queue.jobs) for queue in queues)
        elapsed_seconds = sum(queue.elapsed_seconds for queue in queues)
        remaining_seconds = sum(
            (len(queue.replications) - queue.finished_count) * queue.seconds_per_replication for queue in queues
        )
        status = f"{finished_fits:,} of {total_fits:,} fits, "
        if not thread_count:
            status += "waiting for workers"
        elif all(queue.finished_count for queue in queues):
            wall_seconds = remaining_seconds / max(thread_count / self.scheduler.active_count, 1)
            status += f"{thread_count} workers, {timedelta(seconds=round(wall_seconds))} left"
        else:
            status += f"{thread_count} workers, starting"
        total_seconds = (elapsed_seconds + remaining_seconds) or None
        self.display.update(self.task_id, completed=elapsed_seconds, total=total_seconds, status=status)
        is_log_due = time.monotonic() - self.last_log_time > LOG_INTERVAL_SECONDS
        if (is_log_due or not (thread_count or self.was_waiting)) and not self.scheduler.is_interactive:
            self.last_log_time = time.monotonic()
            self.log(status)
        self.was_waiting = not thread_count


@dataclass
class ReplicationQueue:
    """Replications that all of `jobs` require, with the progress and timing of their batches."""

    jobs: list[Job]
    replications: Array
    submitted_count: int = 0
    finished_count: int = 0
    elapsed_seconds: float = 0.0

    @property
    def waiting_count(self) -> int:
        return len(self.replications) - self.submitted_count if self.jobs else 0

    @property
    def seconds_per_replication(self) -> float:
        return self.elapsed_seconds / self.finished_count if self.finished_count else 0.0

    @property
    def priority(self) -> tuple[bool, bool, float]:
        """The lowest is served first. Initial replications lead, so that a broken scenario fails early."""
        is_awaiting_timing = self.submitted_count > 0 and self.finished_count == 0
        progress = self.submitted_count if self.finished_count < INITIAL_REPLICATIONS else np.inf
        return self.submitted_count >= INITIAL_REPLICATIONS, is_awaiting_timing, progress

    def pop_replications(self, max_seconds: float) -> list[int]:
        """Return the next batch. It is at most 50 times as large as the number of replications timed so far."""
        size = max_seconds / max(self.seconds_per_replication, 1e-9)
        size = min(size, 50 * self.finished_count, MAX_BATCH_FITS / len(self.jobs))
        if self.submitted_count < INITIAL_REPLICATIONS:
            size = min(size, INITIAL_REPLICATIONS - self.submitted_count)
        replications = self.replications[self.submitted_count :][: max(1, int(size))].tolist()
        self.submitted_count += len(replications)
        return replications


def build_queues(study: Study, request: ReplicationRequest) -> list[ReplicationQueue]:
    """Group the jobs that share a sample. The subject comes first, because a comparator may read its result."""
    job_groups = defaultdict(list)
    for job in sorted(request, key=lambda job: job.key[1] != study.subject.name):
        if len(request[job]):
            scenario = study.series[job.key].scenario
            job_groups[id(scenario.law.default_parameters), scenario.sample_key].append(job)
    return [queue for jobs in job_groups.values() for queue in _partition_replications(jobs, request)]


def _partition_replications(jobs: list[Job], request: ReplicationRequest) -> list[ReplicationQueue]:
    """Return one queue for each subset of `jobs` that requires the same replications."""
    queues = [ReplicationQueue([], np.unique(np.concatenate([request[job] for job in jobs])))]
    for job in jobs:
        masks = [(queue, np.isin(queue.replications, request[job])) for queue in queues]
        queues = [ReplicationQueue([*queue.jobs, job], queue.replications[mask]) for queue, mask in masks if mask.any()]
        queues += [ReplicationQueue(queue.jobs, queue.replications[~mask]) for queue, mask in masks if not mask.all()]
    return queues


def select_next_batch(queues: list[ReplicationQueue], thread_count: int) -> tuple[ReplicationQueue, list[int]] | None:
    """Pop a batch from the first queue by priority. Batches shrink near the end, so that workers finish together."""
    queue = min((queue for queue in queues if queue.waiting_count), key=lambda queue: queue.priority, default=None)
    if queue is None:
        return None
    remaining_seconds = sum(queue.waiting_count * queue.seconds_per_replication for queue in queues)
    max_seconds = min(BATCH_SECONDS, max(remaining_seconds / (2 * max(thread_count, 1)), BATCH_SECONDS / 10))
    return queue, queue.pop_replications(max_seconds)
