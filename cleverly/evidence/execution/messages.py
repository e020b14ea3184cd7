"""The messages between the driver, a worker and its fitting process."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from cleverly.evidence.names import SeriesKey

# The fitting process reports its progress to the worker in three shared 64-bit integers, at these indices.
REPLICATION_SLOT, JOB_SLOT, COMPILING_SLOT = range(3)
NO_REPLICATION = -1  # in REPLICATION_SLOT, between batches
SAMPLING = -1  # in JOB_SLOT, while the sample is drawn

CONFIGURATIONS_KEY = b"configurations"  # the Arrow metadata that lists a batch's (estimand, configuration) pairs
R_EXIT_STATUS = 70  # the exit status of a fitting process whose R has exited

type FitPosition = tuple[int, int]  # the replication, and the job's index in the batch


@dataclass(frozen=True)
class RunConfig:
    """The settings for which a fitting process is started."""

    run_id: str
    study_name: str
    seed: int  # replaces the study's seed, for a pilot
    time_limit: float
    r_library_paths: tuple[str, ...]
    driver_host: str


@dataclass(frozen=True)
class Job:
    """One series to fit. With `input_only`, an R series records the digest of its input, and R is not called."""

    key: SeriesKey
    input_only: bool = False


@dataclass(frozen=True)
class Batch:
    """Replications of jobs that share their samples."""

    config: RunConfig
    jobs: Sequence[Job]
    declarations: Sequence[dict[str, Any]]  # the driver's declaration of each job, which the worker must match
    replications: Sequence[int]
    lost_fits: dict[FitPosition, str] = field(default_factory=dict)  # the message of each timeout or crash


@dataclass(frozen=True)
class BatchResult:
    """The rows of a batch, or the reason that it has none."""

    rows: dict[Job, bytes] = field(default_factory=dict)  # Arrow IPC streams
    fit_seconds: dict[Job, float] = field(default_factory=dict)
    elapsed_seconds: float = 0.0
    unavailable_jobs: dict[Job, str] = field(default_factory=dict)  # the reason that R cannot run each
    dependencies: dict[str, str] = field(default_factory=dict)
    r_version: str = ""
    fatal_error: str = ""  # stops the run
    worker_error: str = ""  # excludes this worker from the run
