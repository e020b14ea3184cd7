"""The Dask worker's side: supervise fitting processes, and attribute a timeout or a crash to one fit."""

import io
import mmap
import os
import pickle
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
import zipfile
from contextlib import suppress
from dataclasses import replace
from multiprocessing import Pipe
from pathlib import Path
from typing import Any

import cleverly
from cleverly.evidence.execution.messages import (
    COMPILING_SLOT,
    NO_REPLICATION,
    R_EXIT_STATUS,
    REPLICATION_SLOT,
    SAMPLING,
    Batch,
    BatchResult,
    FitPosition,
    RunConfig,
)
from cleverly.evidence.workspace import get_cache_directory

STARTUP_TIMEOUT = 900.0  # seconds to import the study and start R
IDLE_TIMEOUT = 20.0  # seconds until an idle process is closed, in case its driver has died
FIXED_VARIABLES = {
    **{f"{library}_NUM_THREADS": "1" for library in ("OMP", "OPENBLAS", "MKL", "NUMBA", "NUMEXPR", "BLIS")},
    "VECLIB_MAXIMUM_THREADS": "1",
    "PYTHONHASHSEED": "0",
}
# By default glibc returns large temporary arrays to the kernel, which zeroes their pages again for the next fit.
# That can take a fifth of a fit's time. These are the largest values that glibc's own adaptive thresholds reach.
ALLOCATOR_VARIABLES = {"MALLOC_MMAP_THRESHOLD_": str(32 << 20), "MALLOC_TRIM_THRESHOLD_": str(64 << 20)}

# This shell is in the fitting process's group, and reads a pipe from the worker. The pipe closes however the worker
# exits. The shell then kills the group, which includes R and every descendant, even one that is blocked in C code.
WATCHDOG_SCRIPT = 'trap "" HUP TERM; read _; rm -rf "$0"; kill -s KILL 0'


class ProcessExitError(Exception):
    """The fitting process crashed or timed out. `position` is None if it was not in a replication."""

    def __init__(self, message: str, position: FitPosition | None, timed_out: bool) -> None:
        super().__init__(message)
        self.position, self.timed_out = position, timed_out


class FittingProcess:
    """A process group that runs `fitter` in its own copy of the workspace, and that can be monitored and killed."""

    def __init__(self, config: RunConfig, archive: bytes) -> None:
        self.config, self.close_lock = config, threading.Lock()
        self.directory = tempfile.TemporaryDirectory(prefix="cleverly-", ignore_cleanup_errors=True)
        root, temporary_directory = Path(self.directory.name, "workspace"), Path(self.directory.name, "tmp")
        temporary_directory.mkdir()
        zipfile.ZipFile(io.BytesIO(archive)).extractall(root)
        self.connection, child_connection = Pipe()
        with child_connection, tempfile.TemporaryFile() as progress_file:
            progress_file.write(bytes(3 * 8))
            progress_file.flush()
            self.progress: Any = memoryview(mmap.mmap(progress_file.fileno(), 0)).cast("q")
            descriptors = [child_connection.fileno(), progress_file.fileno()]
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", "cleverly.evidence.execution.fitter", *map(str, descriptors)],
                cwd=root,
                env=build_environment(config.driver_host) | {"TMPDIR": str(temporary_directory)},
                pass_fds=descriptors,
                stdin=subprocess.DEVNULL,
                stdout=2,
                process_group=0,
            )
        command = ["/bin/sh", "-c", WATCHDOG_SCRIPT, self.directory.name]
        self.watchdog = subprocess.Popen(command, stdin=subprocess.PIPE, process_group=self.process.pid)

    def run_batch(self, batch: Batch) -> BatchResult:
        """Raises `ProcessExitError` if the process exits, or spends more than the time limit in one fit."""
        time_limit, position, start_time = self.config.time_limit, None, time.monotonic()
        self.progress[REPLICATION_SLOT] = NO_REPLICATION
        try:
            self.connection.send(batch)
            while not self.connection.poll(min(time_limit / 4, 0.25)):
                if self.process.poll() is not None:
                    raise EOFError
                if position != self._read_position() or self.progress[COMPILING_SLOT]:
                    position, start_time = self._read_position(), time.monotonic()
                elif time.monotonic() - start_time > (time_limit if position else STARTUP_TIMEOUT):
                    self.close()
                    message = f"no result within the time limit of {time_limit:g} s"
                    raise ProcessExitError(message, position, timed_out=True)
            return self.connection.recv()
        except EOFError, OSError:
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(2)
            self.close()
            message = _describe_exit_status(self.process.returncode)
            raise ProcessExitError(message, self._read_position(), timed_out=False) from None

    def close(self) -> None:
        with self.close_lock:
            if self.watchdog.returncode is None:
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(self.process.pid, signal.SIGKILL)
                self.process.wait()
                self.watchdog.communicate()
                self.directory.cleanup()

    def _read_position(self) -> FitPosition | None:
        replication, job_index, _ = self.progress.tolist()
        return None if replication == NO_REPLICATION else (replication, job_index)


def build_environment(driver_host: str) -> dict[str, str]:
    """Return the environment variables of a fitting process on this host."""
    defaults = dict(ALLOCATOR_VARIABLES)
    if (host := socket.gethostname()) != driver_host:
        # Hosts with different processors corrupt a shared Numba cache when they compile at the same time.
        defaults["NUMBA_CACHE_DIR"] = str(get_cache_directory() / f"numba-{host}")
    # The process has another working directory, and must import this same copy of cleverly.
    import_paths = [Path(path).resolve() for path in os.environ.get("PYTHONPATH", "").split(os.pathsep) if path]
    package_parent = Path(cleverly.__file__).parent.parent
    if not package_parent.name.endswith("-packages"):
        import_paths.append(package_parent)
    return {**defaults, **os.environ, **FIXED_VARIABLES, "PYTHONPATH": os.pathsep.join(map(str, import_paths))}


def _describe_exit_status(status: int) -> str:
    if status == R_EXIT_STATUS:
        return "R quit or crashed"
    if status < 0:
        return f"the process died ({signal.strsignal(-status)})"
    return f"the process exited with status {status}"


class ProcessPool:
    """The fitting processes of one Dask worker, which its threads share."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.idle_timers: dict[FittingProcess, threading.Timer] = {}
        self.busy_processes: set[FittingProcess] = set()
        self.finished_run_ids: set[str] = set()

    def acquire(self, config: RunConfig, archive: bytes) -> FittingProcess | None:
        """Return an idle process for `config`, or start one. Returns None if the run has finished."""
        with self.lock:
            if config.run_id in self.finished_run_ids:
                return None
            if process := next((process for process in self.idle_timers if process.config == config), None):
                self.idle_timers.pop(process).cancel()
            self.busy_processes.add(process := process or FittingProcess(config, archive))
            return process

    def release(self, process: FittingProcess) -> None:
        with self.lock:
            self.busy_processes.discard(process)
            self.idle_timers[process] = timer = threading.Timer(IDLE_TIMEOUT, self._close_if_idle, [process])
            timer.daemon = True
            timer.start()

    def discard(self, process: FittingProcess) -> None:
        with self.lock:
            self.busy_processes.discard(process)
        process.close()

    def close_run(self, run_id: str) -> None:
        with self.lock:
            self.finished_run_ids.add(run_id)
            processes = [*self.idle_timers, *self.busy_processes]
        for process in processes:
            if process.config.run_id == run_id:
                self._close_if_idle(process)
                self.discard(process)

    def _close_if_idle(self, process: FittingProcess) -> None:
        with self.lock:
            timer = self.idle_timers.pop(process, None)
        if timer:
            timer.cancel()
            process.close()


_pool = ProcessPool()


def serve_batch(payload: bytes, archive: bytes) -> bytes:
    """Run a pickled `Batch` on the workspace in the zip `archive`, and return the pickled `BatchResult`."""
    return pickle.dumps(_supervise_batch(pickle.loads(payload), archive))


def release_run(run_id: str) -> None:
    """Kill the fitting processes of a finished run."""
    _pool.close_run(run_id)


def _supervise_batch(batch: Batch, archive: bytes) -> BatchResult:
    """Fits are deterministic, so after a timeout or a crash the batch restarts without that fit.

    A crash counts only if it recurs in the same fit. Otherwise its cause was external, as when a cluster job ends.
    """
    crash_positions: set[FitPosition | None] = set()
    while process := _pool.acquire(batch.config, archive):
        try:
            result = process.run_batch(batch)
        except ProcessExitError as error:
            _pool.discard(process)
            if not error.timed_out and error.position not in crash_positions:
                crash_positions.add(error.position)
            elif error.position is None:
                return BatchResult(worker_error=f"its fitting process cannot start: {error}")
            elif error.position[1] == SAMPLING:
                scenario, replication = batch.jobs[0].key[0], error.position[0]
                return BatchResult(fatal_error=f"the law of {scenario} failed in replication {replication}: {error}")
            else:
                batch = replace(batch, lost_fits=batch.lost_fits | {error.position: str(error)})
        else:
            (_pool.discard if result.worker_error else _pool.release)(process)
            return result
    return BatchResult(fatal_error="the run has ended")
