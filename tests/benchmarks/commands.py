"""Measure the wall-clock seconds of each command in a new process. Run it on an idle machine, in the repository root."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

CLI_COMMAND = [sys.executable, "-m", "cleverly.evidence.cli"]
NEW_WORKSPACE_COMMANDS = [
    "init .",
    "run starter --out trial --replications 20",  # mostly fixed cost: the cluster, the fitter processes and the page
    "plan starter",
    "run starter",
    "explain starter accuracy",
    "replay starter 0",
    "judge reports/starter/rows.parquet",
    "gate",
    "new other",
]
REGISTRY_COMMANDS = ["--help", "list", "report --check stacked-cvtmle", "report --check", "gate --quick"]
FIRST_FIT_SCRIPT = """
import sys
sys.path.insert(0, {directory!r})
import numpy
from case import Case
case = Case(2000, 4, {is_peer}, "built-in", numpy.random.default_rng(0))
frame, roles = case.draw_point_data()
case.import_object("TMLE")(**case.make_classifiers("outcome", "treatment")).fit(frame, **roles).to_frame()
"""


def measure_wall_seconds(command, directory=None, **environment):
    start_time = time.perf_counter()
    process = subprocess.run(command, cwd=directory, env=os.environ | environment, capture_output=True, text=True)
    assert process.returncode in (0, 1), process.stderr + process.stdout
    return time.perf_counter() - start_time


def measure_first_fit(interpreter, is_peer, **environment):
    script = FIRST_FIT_SCRIPT.format(directory=str(Path(__file__).parent), is_peer=is_peer)
    return measure_wall_seconds([interpreter, "-I", "-c", script], **environment)


def measure_commands(peer_interpreter=None):
    """Return the wall-clock seconds of each command, by its label in the table."""
    durations = {}
    for arguments in REGISTRY_COMMANDS:
        durations[f"`cleverly {arguments}`, on the registry"] = measure_wall_seconds(CLI_COMMAND + arguments.split())
    with tempfile.TemporaryDirectory() as directory:
        for arguments in NEW_WORKSPACE_COMMANDS:
            durations[f"`cleverly {arguments}`"] = measure_wall_seconds(CLI_COMMAND + arguments.split(), directory)
    durations["imports and a first `point` fit"] = measure_first_fit(sys.executable, is_peer=False)
    with tempfile.TemporaryDirectory() as cache_directory:
        seconds = measure_first_fit(sys.executable, is_peer=False, NUMBA_CACHE_DIR=cache_directory)
        durations["the same on a new install, which compiles"] = seconds
    if peer_interpreter:
        durations["the same for the peer"] = measure_first_fit(peer_interpreter, is_peer=True)
    return durations


def render_command_table(durations):
    rows = [f"| {label} | {seconds:.2f} |" for label, seconds in durations.items()]
    return "\n".join(["| command | seconds |", "| --- | --- |", *rows])


if __name__ == "__main__":
    print(render_command_table(measure_commands(*sys.argv[1:])))
