"""The entry point of a fitting process. It serves one study, from the snapshot in its working directory."""

import gc
import mmap
import os
import sys
import warnings
from multiprocessing.connection import Connection
from typing import Any

lazy from numba.core import event as numba_event

from cleverly.evidence.execution.messages import COMPILING_SLOT, R_EXIT_STATUS, BatchResult
from cleverly.exceptions import DeclarationError

# These are lazy so that `main` can list the preloaded modules first, and every library counts as a dependency.
lazy from cleverly.evidence.execution.replications import BatchRunner
lazy from cleverly.evidence.r.session import RExitError

COMPILATION_SECONDS = 120.0  # a time limit of at least this has room for the first fit to compile


def main(connection_descriptor: int, progress_descriptor: int) -> None:
    """Answer each `Batch` on the connection with a `BatchResult`, until it is closed."""
    gc.disable()  # imports create many objects and no garbage
    preloaded_modules = [name for name in sys.modules if not name.startswith("cleverly")]
    os.set_inheritable(connection_descriptor, False)
    connection = Connection(connection_descriptor)
    progress: Any = memoryview(mmap.mmap(progress_descriptor, 0)).cast("q")
    batch = connection.recv()
    if batch.config.time_limit < COMPILATION_SECONDS:
        _report_compilation(progress)
    runner_class = BatchRunner  # imported first, because libraries add warning filters at import
    # A study would repeat each warning thousands of times; `cleverly replay` shows them.
    warnings.simplefilter("ignore")
    try:
        runner = runner_class(batch.config, preloaded_modules, progress)
    except DeclarationError as error:
        connection.send(BatchResult(worker_error=f"it cannot load {error}"))
        return
    gc.freeze()
    gc.enable()
    while True:
        try:
            connection.send(runner.run_batch(batch))
        except DeclarationError as error:
            connection.send(BatchResult(fatal_error=f"{runner.study.file}: {error}"))
        except RExitError:
            os._exit(R_EXIT_STATUS)
        try:
            batch = connection.recv()
        except EOFError:
            return


def _report_compilation(progress: Any) -> None:
    """Keep `progress[COMPILING_SLOT]` positive while Numba compiles, which does not count toward the time limit.

    In Numba's documented Event API, this event also spans cache loading, which "numba:compile" does not.
    """

    class CompilationListener(numba_event.Listener):
        def on_start(self, event: numba_event.Event) -> None:
            progress[COMPILING_SLOT] += 1

        def on_end(self, event: numba_event.Event) -> None:
            progress[COMPILING_SLOT] -= 1

    numba_event.register("numba:compiler_lock", CompilationListener())


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
