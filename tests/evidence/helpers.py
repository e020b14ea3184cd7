"""Small workspaces and synthetic rows for the harness's tests."""

import json
import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
from scipy.special import ndtri

from cleverly import evidence as ev
from cleverly.evidence.rows import build_table, fill_truth, mark_failures
from cleverly.evidence.verdicts.judge import judge_cells
from cleverly.evidence.workspace import Workspace

REPOSITORY_ROOT = Path(__file__).parents[2]

STUDY_SOURCE = '''
"""The sample mean is right."""
import os, time
import numpy as np
from cleverly import evidence as ev
import mylib

def sample(rng, n, centre=1.0):
    return rng.normal(centre, size=n)

law = ev.Sampler(sample, {"mean": lambda centre: centre}, name="normal")

def fit(data, rng):
    return {"mean": ev.Estimate(*mylib.mean(data))}

study = ev.Study(laws=[law], subject=fit, n=100, seed=1, claims=[ev.Accuracy(replications=1000)])
'''
LIBRARY_SOURCE = """
def mean(data):
    # the estimate and its standard error
    return data.mean(), data.std(ddof=1) / len(data) ** 0.5
"""


class WorkspaceFixture:
    """A workspace with one study, `mean`, whose estimator is in `mylib.py`."""

    def __init__(self, root):
        self.root, self.report_directory = root, root / "reports" / "mean"

    def create(self):
        self.write("cleverly.toml", "")
        self.write("studies/mean.py", STUDY_SOURCE)
        self.write("mylib.py", LIBRARY_SOURCE)
        return self

    def write(self, name, text):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).write_text(textwrap.dedent(text).lstrip("\n"))

    def edit(self, old, new, name="studies/mean.py"):
        text = (self.root / name).read_text()
        assert old in text
        (self.root / name).write_text(text.replace(old, new))

    def pin_r(self):
        """Use the repository's pinned R, and none of its other settings."""
        packages = Workspace.find(REPOSITORY_ROOT).config["r"]["packages"]
        self.write("cleverly.toml", f"[r]\npackages = {json.dumps(packages)}\n")
        for lock in REPOSITORY_ROOT.glob("canonical/r-*.lock"):
            self.write(f"canonical/{lock.name}", lock.read_text())
        return self

    def prepend_to_fit(self, code):
        """Insert statements at the start of the subject's body."""
        body = textwrap.indent(textwrap.dedent(code).strip(), "    ")
        self.edit("def fit(data, rng):\n", f"def fit(data, rng):\n{body}\n")

    def run(self, **options):
        defaults = {} if options.keys() & {"scheduler", "client", "cluster"} else {"jobs": 1}
        return ev.run("mean", root=self.root, quiet=True, **{**defaults, **options})["mean"]

    def gate(self, **options):
        return ev.gate(root=self.root, jobs=1, quiet=True, **options)

    def read_rows(self, directory=None):
        return pd.read_parquet((directory or self.report_directory) / "rows.parquet")

    def start_cli(self, *arguments, env=None, **options):
        command = [sys.executable, "-m", "cleverly.evidence.cli", *map(str, arguments)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen(command, cwd=self.root, env={**os.environ, **(env or {})}, **pipes, **options)

    def run_cli(self, *arguments, **options):
        process = self.start_cli(*arguments, **options)
        stdout, stderr = process.communicate(timeout=300)
        assert "Traceback" not in stderr, stderr
        return subprocess.CompletedProcess(arguments, process.returncode, stdout, stderr)

    def run_git(self, *arguments):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
        subprocess.run(["git", *identity, *arguments], cwd=self.root, check=True, capture_output=True)

    def commit(self):
        self.run_git("init")
        self.run_git("add", "-A")
        self.run_git("commit", "-m", "evidence")

    def read_files(self):
        paths = [path for path in self.root.rglob("*") if path.is_file()]
        return {path.relative_to(self.root): (path.read_bytes(), path.stat().st_mtime_ns) for path in paths}


def wait_until(condition, timeout=120):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, f"the condition was still false after {timeout} s"
        time.sleep(0.05)


def find_marked_processes(mark):
    """Return the live processes that inherited the environment variable MARK=mark."""
    processes = []
    for process in psutil.process_iter(["environ", "status"]):
        if (process.info["environ"] or {}).get("MARK") == str(mark) and process.info["status"] != "zombie":
            processes.append(process)
    return processes


def judge_synthetic_rows(claims, columns, law=None, comparators=(), **study_fields):
    """Judge synthetic rows. `columns(series, estimand)` gives the columns of one estimand's rows."""
    law = law or ev.Sampler(lambda rng, n, effect=1.0: None, {"ate": lambda effect: effect}, name="law")
    subject = study_fields.pop("subject", ev.Method(lambda data, **settings: None, name="ours"))
    study = ev.Study(laws=[law], subject=subject, n=100, seed=0, claims=claims, comparators=comparators, **study_fields)
    rows = {}
    for key, series in study.series.items():
        frames = [
            pd.DataFrame(columns(series, estimand)).assign(
                replication=np.arange(series.count), estimand=estimand, scale=law.scales[estimand]
            )
            for estimand in series.estimands
        ]
        frame = pd.concat(frames).sort_values("replication", kind="stable")
        table = build_table({name: frame[name] for name in frame})
        rows[key] = fill_truth(mark_failures(table, series.implementation), series)
    return judge_cells(study.cells, rows)


def make_normal_scores(count, seed=0):
    """Return shuffled normal quantiles, so that a test does not depend on sampling error."""
    return np.random.default_rng(seed).permutation(ndtri((np.arange(count) + 0.5) / count))
