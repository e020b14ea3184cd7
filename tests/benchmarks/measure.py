"""Measure workloads in this process. Each input line is a JSON request, and each output line is its JSON response."""

import json
import runpy
import signal
import sys
import time
import tracemalloc
import warnings
from contextlib import ExitStack, contextmanager, suppress
from functools import wraps
from pathlib import Path
from unittest import mock

import numpy as np

sys.path.insert(0, str(Path(__file__).parent))
from case import WORKLOADS, Case

TIME_BUDGET_SECONDS, MAX_CALL_COUNT = 0.25, 25
WARMED_UP_WORKLOADS = set()


class CPUTimeout(BaseException):
    """The call exceeded its CPU time limit. The argument is the elapsed CPU seconds."""


def load_workloads():
    for path in sorted((Path(__file__).parent / "features").glob("*.py")):
        runpy.run_path(str(path))
    return WORKLOADS


def measure_cpu_seconds(call, timeout):
    """Return the CPU seconds of `call`, or raise `CPUTimeout` after `timeout` CPU seconds."""

    def raise_timeout(*_):
        raise CPUTimeout(time.thread_time() - start_time)

    signal.signal(signal.SIGPROF, raise_timeout)
    signal.setitimer(signal.ITIMER_PROF, timeout)
    start_time = time.thread_time()  # while a timer is armed, process_time() has the resolution of a scheduler tick
    try:
        call()
        return time.thread_time() - start_time
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


def measure_peak_megabytes(call):
    """Return the peak memory that `call` allocates, which excludes its input."""
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()


@contextmanager
def record_boosting_seconds():
    """Yield a list that receives the CPU seconds of each fit and prediction of a gradient boosting learner."""
    from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

    durations = []

    def wrap_with_timer(method):
        @wraps(method)
        def call_method(*arguments, **keywords):
            start_time = time.thread_time()
            try:
                return method(*arguments, **keywords)
            finally:
                durations.append(time.thread_time() - start_time)

        return call_method

    with ExitStack() as stack:
        for learner_class, prediction_method in (
            (HistGradientBoostingClassifier, "predict_proba"),
            (HistGradientBoostingRegressor, "predict"),
        ):
            for name in ("fit", prediction_method):
                timed_method = wrap_with_timer(getattr(learner_class, name))
                stack.enter_context(mock.patch.object(learner_class, name, timed_method))
        yield durations


def measure_workload(name, row_count, covariate_count, is_peer, learner_kind, seed, timeout):
    """Time workload `name`, with a new sample for each call.

    The result has "ms", the median CPU time. Where they apply, it also has "MB", the peak memory; "at_least", which
    marks a call that exceeded `timeout`; and "share", the fraction of the time spent outside gradient boosting.
    """
    rng = np.random.default_rng([seed, row_count, covariate_count])

    def prepare_call(row_count=row_count, learner_kind=learner_kind):
        return WORKLOADS[name].prepare(Case(row_count, covariate_count, is_peer, learner_kind, rng))

    if name not in WARMED_UP_WORKLOADS:  # the first call includes import time
        WARMED_UP_WORKLOADS.add(name)
        with suppress(Exception, CPUTimeout):
            measure_cpu_seconds(prepare_call(400, "built-in"), 0.5)
    durations, metrics = [], {}
    with record_boosting_seconds() as boosting_durations:
        try:
            # Also warm up at full size: on a virtual machine, the first access to a memory region can take seconds.
            if learner_kind == "built-in" and not is_peer:
                metrics["MB"] = measure_peak_megabytes(prepare_call())
            elif row_count > 2000:
                measure_cpu_seconds(prepare_call(), timeout)
            deadline = time.process_time() + TIME_BUDGET_SECONDS
            while not durations or (time.process_time() < deadline and len(durations) < MAX_CALL_COUNT):
                durations.append(measure_cpu_seconds(prepare_call(), timeout))
        except CPUTimeout as error:
            durations.extend(error.args)
            metrics["at_least"] = True
    if learner_kind == "boosting":
        metrics["share"] = 1 - sum(boosting_durations) / sum(durations)
    return {"ms": 1000 * float(np.median(durations)), **metrics}


if __name__ == "__main__":
    response_stream, sys.stdout = sys.stdout, sys.stderr
    warnings.simplefilter("ignore")
    load_workloads()
    for line in sys.stdin:
        try:
            response = measure_workload(**json.loads(line))
        except Exception as error:
            response = {"error": f"{type(error).__name__}: {error}"}
        print(json.dumps(response), file=response_stream, flush=True)
