"""The manual's examples of the harness run."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml

from cleverly import evidence as ev
from cleverly.evidence.cli import main
from cleverly.evidence.workspace import Workspace
from tests.evidence.helpers import make_normal_scores
from tests.manual.pages import read_code_blocks


@pytest.mark.parametrize(("page", "defined_name"), [("laws", "varying"), ("verdicts", "claim"), ("gate", "amendments")])
def test_examples_run(page, defined_name):
    scope = {}
    exec("\n".join(read_code_blocks(page)), scope)
    assert defined_name in scope


def test_example_study_runs_with_the_example_extensions(workspace, pin_r):
    study, claim = read_code_blocks("studies")
    pin_r(workspace).write("canonical/mean.R", read_code_blocks("r", "r")[0])
    study = study.replace("[halves]", "[halves, comparator]").replace("claims=[", "claims=[ShortIntervals(), ")
    workspace.write("studies/mean.py", "\n".join([claim, *read_code_blocks("r"), study]))
    verdicts = workspace.run(out=workspace.root / "trial", replications=40).verdicts
    assert {result.verdict for result in verdicts if result.cell.family in ("short intervals", "agreement")} == {"pass"}
    assert len(verdicts) == 32


def test_every_public_name_loads():
    assert all(getattr(ev, name) is not None for name in ev.__all__)


def test_the_readmes_study_runs(workspace):
    workspace.write("studies/mean.py", "\n".join(read_code_blocks("README")))
    verdicts = workspace.run(out=workspace.root / "trial", replications=30).verdicts
    assert (len(verdicts), sum(verdict.failure_count for verdict in verdicts)) == (6, 0)


def run_shell_blocks(page, monkeypatch):
    """Run a page's shell commands in order, and return their exit statuses."""
    statuses = []
    for command in re.split(r"\n|&&", "".join(read_code_blocks(page, "sh")).strip()):
        program, *arguments = shlex.split(command, comments=True)
        if program == "cd":
            monkeypatch.chdir(*arguments)
        else:
            statuses.append(main(arguments))
    return statuses


def test_commands_that_register_a_study_succeed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert run_shell_blocks("studies", monkeypatch) == [0] * 5


def test_commands_that_regenerate_pages_succeed(published_workspace, monkeypatch):
    monkeypatch.chdir(published_workspace.root)
    (published_workspace.report_directory / "README.md").unlink()
    assert run_shell_blocks("pages", monkeypatch) == [0] * 3
    assert (published_workspace.root / "site/reports/mean/index.html").is_file()


def test_command_that_judges_a_file_succeeds(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = pd.DataFrame({"rep": np.arange(1600), "estimate": make_normal_scores(1600), "se": 1.0, "truth": 0.0})
    pd.concat([rows.assign(implementation=name) for name in ("ours", "theirs")]).to_csv("results.csv")
    assert run_shell_blocks("judge", monkeypatch) == [0]
    assert "all 3 cells pass" in (tmp_path / "pages/results/README.md").read_text()


@pytest.mark.parametrize(
    ("page", "key"), [("running", "clusters"), ("gate", "retired"), ("r", "r"), ("pages", "support")]
)
def test_example_settings_are_accepted(workspace, page, key):
    workspace.write("cleverly.toml", *read_code_blocks(page, "toml"))
    assert list(Workspace.find(workspace.root).config) == [key]


def test_the_example_job_gates_a_release(published_workspace):
    steps = yaml.safe_load(*read_code_blocks("gate", "yaml"))["jobs"]["evidence"]["steps"]
    (script,) = (step["run"] for step in steps if "cleverly gate" in step.get("run", ""))
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    variables = {**os.environ, "PATH": path, "GITHUB_STEP_SUMMARY": "summary.md"}
    subprocess.run(["sh", "-e", "-c", script], cwd=published_workspace.root, env=variables, check=True)
    assert "green (status 0)" in (published_workspace.root / "summary.md").read_text()
    assert 'failures="0"' in (published_workspace.root / "evidence.xml").read_text()
