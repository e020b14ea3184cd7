"""Time every feature on one thread against the peer, and rank the features by their shortfall from the target.

    python tests/benchmarks/run.py [PATTERN ...] [--peer PYTHON] [--rows 200 2000] [--width 4 40] [--out FILE]

With no PATTERN, it times every sample size and the commands. With a PATTERN, it defaults to small samples.
PYTHON is an interpreter with the PyPI project `cleverly` installed, which is run as a black box.
Measurements are appended to FILE, and those already in it are not repeated.
"""

import argparse
import json
import os
import subprocess
import sys
from fnmatch import fnmatch
from itertools import product
from pathlib import Path

from commands import measure_commands, render_command_table
from measure import load_workloads
from table import render_report

SINGLE_THREAD_ENVIRONMENT = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
KEY_FIELDS = ("name", "learners", "width", "rows")
FULL_DEFAULTS = {"rows": [200, 2000, 20_000, 200_000], "width": [4, 40], "learners": "both"}
QUICK_DEFAULTS = {"rows": [200, 2000], "width": [4], "learners": "built-in"}
PEER_TIMEOUT_FACTOR = 6  # times this package's time, on large samples; it exceeds table.MIN_SPEEDUP


def start_worker(interpreter, is_peer):
    """Start `measure.py` under `interpreter`, and return the function that requests a measurement from it."""
    command = [interpreter, "-I", str(Path(__file__).with_name("measure.py"))]
    process = subprocess.Popen(command, text=True, stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def send_request(**request):
        print(json.dumps({**request, "is_peer": is_peer}), file=process.stdin, flush=True)
        return json.loads(process.stdout.readline())

    return send_request


def iter_configurations(workload, options):
    """Yield each (learner kind, covariate count, row count) at which to time `workload`."""
    if options.learners != "boosting":
        yield from product(["built-in"], options.width, options.rows)
    if options.learners != "built-in" and workload.uses_learners:
        yield "boosting", options.width[0], 2000


def choose_peer_timeout(measurement, options):
    """Return CPU seconds that suffice to show that the target speedup is met, or None to skip the peer."""
    seconds, row_count = measurement["ours"]["ms"] / 1000, measurement["rows"]
    if measurement["learners"] == "boosting":
        return options.limit / 2
    if row_count <= 2000 and measurement["width"] == options.width[0]:
        return max(options.limit, 1.2 * measurement["target"] * seconds)
    if (row_count <= 2000 or row_count == max(options.rows)) and PEER_TIMEOUT_FACTOR * seconds <= options.limit:
        return max(PEER_TIMEOUT_FACTOR * seconds, 1.5)
    return None


def measure_workloads(workloads, options, stored_measurements):
    """Yield the key and the measurement of each configuration that `stored_measurements` lacks."""
    measure_package = start_worker(sys.executable, is_peer=False)
    measure_peer = options.peer and start_worker(options.peer, is_peer=True)
    measurements = dict(stored_measurements)
    for name, workload in workloads.items():
        for learner_kind, covariate_count, row_count in iter_configurations(workload, options):
            if (key := (name, learner_kind, covariate_count, row_count)) in measurements:
                continue
            request = {
                "name": name,
                "learner_kind": learner_kind,
                "covariate_count": covariate_count,
                "row_count": row_count,
                "seed": options.seed,
            }
            smaller_timing = measurements.get((*key[:-1], row_count // 10), {}).get("ours", {})
            is_within_limit = row_count <= 2000 or smaller_timing.get("ms", 0) <= 100 * options.limit
            if learner_kind == "boosting":
                timing = measure_package(**request, timeout=options.limit / 4)
            elif "skipped" not in smaller_timing and is_within_limit:
                timing = measure_package(**request, timeout=4 * options.limit)
            else:
                timing = {"skipped": True}
            measurement = dict(zip(KEY_FIELDS, key, strict=True))
            measurement |= {"seed": options.seed, "target": workload.target_speedup, "ours": timing}
            is_comparable = measure_peer and workload.has_peer and "ms" in timing and "at_least" not in timing
            if is_comparable and (timeout := choose_peer_timeout(measurement, options)):
                measurement["peer"] = measure_peer(**request, timeout=timeout)
            measurements[key] = measurement
            yield key, measurement


def read_measurements(path):
    """Return the measurements in the JSON Lines file `path`, by key. `path` may be None or absent."""
    lines = path.read_text().splitlines() if path and path.exists() else []
    return {tuple(measurement[field] for field in KEY_FIELDS): measurement for measurement in map(json.loads, lines)}


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("patterns", nargs="*", metavar="PATTERN")
    parser.add_argument("--peer", metavar="PYTHON")
    parser.add_argument("--rows", type=int, nargs="+")
    parser.add_argument("--width", type=int, nargs="+")
    parser.add_argument("--learners", choices=["built-in", "boosting", "both"])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--limit", type=float, default=6, help="CPU seconds that one call may be expected to take")
    parser.add_argument("--out", type=Path, metavar="FILE")
    options = parser.parse_args()
    for name, default in (QUICK_DEFAULTS if options.patterns else FULL_DEFAULTS).items():
        setattr(options, name, getattr(options, name) or default)
    return options


def main():
    options = parse_options()
    os.environ.update(SINGLE_THREAD_ENVIRONMENT)
    workloads = {
        name: workload
        for name, workload in load_workloads().items()
        if any(fnmatch(name, pattern) for pattern in options.patterns or ["*"])
    }
    measurements = read_measurements(options.out)
    for key, measurement in measure_workloads(workloads, options, measurements):
        measurements[key] = measurement
        for timing in (measurement["ours"], measurement.get("peer", {})):
            if "error" in timing:
                print(*key, timing["error"], file=sys.stderr)
        if options.out:
            with options.out.open("a") as file:
                print(json.dumps(measurement), file=file)
    print(render_report([measurement for measurement in measurements.values() if measurement["name"] in workloads]))
    if not options.patterns:
        print(render_command_table(measure_commands(options.peer)))


if __name__ == "__main__":
    main()
