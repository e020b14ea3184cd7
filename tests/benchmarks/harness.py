"""Time the harness through its command line. Run it on an idle machine.

    python tests/benchmarks/harness.py [overhead study workers memory driver flagship] [--rscript PATH]

`--rscript` is an Rscript with SimDesign and tmle installed, to time for comparison. The cost per replication is the
slope between a small and a large run, so it excludes the start-up time, which is printed separately.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

TRIVIAL_STUDY = """
import time
from cleverly import evidence as ev

def sample(rng, n):
    return rng.standard_normal(n)

def fit(data):
    DELAY
    return {"mean": ev.Estimate(data[0], 1.0)}

study = ev.Study(laws=[ev.Sampler(sample, {"mean": 0})], subject=fit, n=10, seed=1, claims=[ev.Accuracy()])
"""
BUSY_WAIT_1_MS = "deadline = time.process_time() + 0.001\n    while time.process_time() < deadline: pass"
GLM_STUDY = """
from scipy.special import expit
from cleverly import TMLE, evidence as ev
from cleverly.learners import GLM

law = ev.Law(
    **{f"W{k}": ev.Normal() for k in range(10)},
    A=ev.Bernoulli(lambda W0, W1, W2: expit(0.4 * W0 - 0.3 * W1 + 0.5 * W2)),
    Y=ev.Bernoulli(lambda A, W0, W1, W3: expit(-0.3 + 0.5 * A + 0.6 * W0 + 0.4 * W1 - 0.3 * W3)),
    targets={"ate": ev.mean("Y", A=1) - ev.mean("Y", A=0)},
)
tmle = TMLE(outcome_learner=GLM(), treatment_learner=GLM(), n_folds=1)
study = ev.Study(laws=[law], subject=tmle, n=2000, seed=1, claims=[ev.Accuracy()])
"""
SIMDESIGN_SOURCE = """
suppressMessages({library(SimDesign); library(tmle)})
measure_replication_cost <- function(count, generate, analyse) {
  summarise <- function(condition, results, fixed_objects) c(mean = mean(results[, 1]))
  measure_run <- function(count) system.time(runSimulation(
    createDesign(case = 1), count, generate, analyse, summarise,
    save = FALSE, verbose = FALSE, progress = FALSE))[["elapsed"]]
  measure_run(5)
  1000 * (measure_run(count) - measure_run(count / 10)) / (0.9 * count)
}
if (commandArgs(TRUE) == "overhead") {
  cat(measure_replication_cost(20000, function(condition, fixed_objects) rnorm(10),
                               function(condition, dat, fixed_objects) c(estimate = dat[1], se = 1)))
} else {
  terms <- paste0("W", 1:10, collapse = " + ")
  cat(measure_replication_cost(300, function(condition, fixed_objects) {
    W <- matrix(rnorm(20000), 2000, dimnames = list(NULL, paste0("W", 1:10)))
    A <- rbinom(2000, 1, plogis(0.4 * W[, 1] - 0.3 * W[, 2] + 0.5 * W[, 3]))
    data.frame(W, A, Y = rbinom(2000, 1, plogis(-0.3 + 0.5 * A + 0.6 * W[, 1] + 0.4 * W[, 2] - 0.3 * W[, 4])))
  }, function(condition, dat, fixed_objects) {
    result <- tmle::tmle(dat$Y, dat$A, dat[1:10], family = "binomial", Qform = paste("Y ~ A +", terms),
                         gform = paste("A ~", terms), cvQinit = FALSE, prescreenW.g = FALSE, evalATT = FALSE)
    c(estimate = result$estimates$ATE$psi, variance = result$estimates$ATE$var.psi)
  }))
}
"""
CLI_COMMAND = [sys.executable, "-m", "cleverly.evidence.cli"]


class ResourceUsage(NamedTuple):
    wall_seconds: float
    driver_cpu_seconds: float
    driver_peak_megabytes: float
    fitter_peak_megabytes: float


def make_trivial_study(delay_statement=""):
    return TRIVIAL_STUDY.replace("DELAY", delay_statement)


def measure_run(study_source, replication_count, worker_count=1, monitor=False):
    """Run the study in a new workspace. CPU time and memory are zero unless `monitor` is true."""
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "studies").mkdir()
        Path(directory, "cleverly.toml").touch()
        Path(directory, "studies/bench.py").write_text(study_source)
        arguments = ["run", "-q", "-j", str(worker_count), "--out", "out", "--replications", str(replication_count)]
        cpu_seconds = driver_bytes = fitter_bytes = 0
        start_time = time.perf_counter()
        process = psutil.Popen([*CLI_COMMAND, *arguments], cwd=directory, stdout=subprocess.DEVNULL)
        while monitor and process.poll() is None:
            with suppress(psutil.Error):
                cpu_seconds, driver_bytes = sum(process.cpu_times()[:2]), max(driver_bytes, process.memory_info().rss)
                fitter_bytes = max([fitter_bytes, *(child.memory_info().rss for child in process.children())])
            time.sleep(0.02)
        exit_status = process.wait()
        assert exit_status in (0, 1), f"`cleverly run` exited with status {exit_status}"
        return ResourceUsage(time.perf_counter() - start_time, cpu_seconds, driver_bytes / 1e6, fitter_bytes / 1e6)


def measure_replication_cost(study_source, small_count, large_count):
    """Return the milliseconds per replication, and the fixed cost of a run in seconds."""
    small_seconds = measure_run(study_source, small_count).wall_seconds
    large_seconds = measure_run(study_source, large_count).wall_seconds
    slope = (large_seconds - small_seconds) / (large_count - small_count)
    return 1000 * slope, small_seconds - slope * small_count


def compare_with_simdesign(rscript, benchmark_name, milliseconds):
    """Return text that gives SimDesign's cost per replication and its ratio to `milliseconds`; "" without `rscript`."""
    if not rscript:
        return ""
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "bench.R").write_text(SIMDESIGN_SOURCE)
        environment = {**os.environ, "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        command = [rscript, "bench.R", benchmark_name]
        r_milliseconds = float(subprocess.check_output(command, cwd=directory, env=environment, text=True))
    return f"; SimDesign {r_milliseconds:.3f} ms, {r_milliseconds / milliseconds:.1f}x"


def report_overhead(rscript):
    milliseconds, fixed_seconds = measure_replication_cost(make_trivial_study(), 50_000, 500_000)
    comparison = compare_with_simdesign(rscript, "overhead", milliseconds)
    print(f"trivial subject: {milliseconds:.4f} ms a replication after {fixed_seconds:.1f} s{comparison}")
    milliseconds, _ = measure_replication_cost(make_trivial_study(BUSY_WAIT_1_MS), 20_000, 50_000)
    print(f"a fit of 1 ms: {milliseconds:.4f} ms a replication")


def report_glm_study(rscript):
    milliseconds, fixed_seconds = measure_replication_cost(GLM_STUDY, 2_000, 20_000)
    comparison = compare_with_simdesign(rscript, "study", milliseconds)
    print(f"in-sample GLM TMLE: {milliseconds:.2f} ms a replication after {fixed_seconds:.1f} s{comparison}")


def report_parallel_speedup():
    serial_seconds, parallel_seconds = (measure_run(GLM_STUDY, 60_000, count).wall_seconds for count in (1, 2))
    print(
        f"60,000 replications, whole command: {serial_seconds:.1f} s on one worker, "
        f"{parallel_seconds:.1f} s on two, {serial_seconds / parallel_seconds:.2f}x"
    )


def report_peak_memory():
    for replication_count in (100_000, 1_000_000):
        usage = measure_run(make_trivial_study(), replication_count, worker_count=2, monitor=True)
        print(
            f"{replication_count:,} replications: {usage.wall_seconds:.1f} s, "
            f"driver {usage.driver_peak_megabytes:.0f} MB, each fitter {usage.fitter_peak_megabytes:.0f} MB"
        )


def report_driver_cpu():
    """Print the driver's CPU time per batch, which includes Dask's scheduler."""
    study_source = make_trivial_study("time.sleep(0.6)")  # long enough that each batch has one replication
    small_seconds, large_seconds = (
        measure_run(study_source, count, worker_count=16, monitor=True).driver_cpu_seconds for count in (100, 700)
    )
    print(f"driver, scheduler and supervisor: {1000 * (large_seconds - small_seconds) / 600:.1f} ms of CPU a batch")


def report_rendering_time():
    start_time = time.perf_counter()
    subprocess.run([*CLI_COMMAND, "report", "--check", "stacked-cvtmle"], stdout=subprocess.DEVNULL, check=True)
    print(f"stacked-cvtmle judged and rendered from its rows: {time.perf_counter() - start_time:.1f} s")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--rscript")
    options = parser.parse_args()
    benchmarks = {
        "overhead": lambda: report_overhead(options.rscript),
        "study": lambda: report_glm_study(options.rscript),
        "workers": report_parallel_speedup,
        "memory": report_peak_memory,
        "driver": report_driver_cpu,
        "flagship": report_rendering_time,
    }
    for name in options.names or benchmarks:
        benchmarks[name]()


if __name__ == "__main__":
    main()
