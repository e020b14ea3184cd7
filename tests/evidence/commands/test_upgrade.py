"""Evidence written by release 0.1.0, whose manifest names modules that no longer exist.

`release_0_1_0/` holds the files that it wrote for the study below. The R package `uninstalled` exists nowhere else.
"""

import json
import shutil
from pathlib import Path

import pytest

from cleverly import evidence as ev

STORED_DIRECTORY = Path(__file__).with_name("release_0_1_0")
R_SOURCE = "fit <- function(data) list(mean = c(mean(data), sd(data) / sqrt(length(data))))\n"
COMPARATORS = 'comparators=[ev.RFunction("mean.R", packages={"uninstalled": "1.0"})]'


def declare_study(workspace):
    workspace.pin_r().write("canonical/mean.R", R_SOURCE)
    workspace.edit("claims=[ev.Accuracy(replications=1000)]", f"{COMPARATORS}, claims=[ev.Agreement(replications=40)]")
    return workspace


@pytest.fixture
def old_workspace(workspace):
    shutil.copytree(STORED_DIRECTORY, declare_study(workspace).report_directory)
    return workspace


def read_manifest(directory):
    return json.loads((directory / "manifest.json").read_text())


def test_removed_modules_make_the_evidence_stale(old_workspace):
    assert "module:cleverly/evidence/store/rows.py" in read_manifest(STORED_DIRECTORY)["code"]
    assert ev.list_studies(old_workspace.root).state.item() == "stale"


def test_the_gate_replays_every_stored_row(old_workspace):
    ev.report(root=old_workspace.root)
    outcome = old_workspace.gate()["mean"]
    assert outcome.errors == []
    assert "replayed all 80 fits" in outcome.notes


@pytest.mark.parametrize("fresh", [False, True])
def test_a_run_keeps_the_rows_of_an_r_package_that_is_not_installed(old_workspace, fresh):
    outcome = old_workspace.run(fresh=fresh)
    assert outcome.fit_counts == {("normal, n=100", "fit"): 40}
    assert [result.verdict for result in outcome.verdicts] == ["pass"]
    stored_rows, rows = old_workspace.read_rows(STORED_DIRECTORY), old_workspace.read_rows()
    assert len(rows) == 80
    assert rows.query("implementation == 'R mean'").equals(stored_rows.query("implementation == 'R mean'"))
    assert ev.list_studies(old_workspace.root).state.item() == "fresh"


def test_a_run_leaves_the_stored_rows_byte_for_byte(old_workspace):
    old_workspace.run()
    assert (old_workspace.report_directory / "rows.parquet").read_bytes() == (
        STORED_DIRECTORY / "rows.parquet"
    ).read_bytes()


def test_a_run_keeps_each_declaration(old_workspace):
    old_workspace.run()
    old, new = (read_manifest(directory) for directory in (STORED_DIRECTORY, old_workspace.report_directory))
    assert new["r"] == old["r"]
    for old_entry, new_entry in zip(old["series"], new["series"], strict=True):
        assert new_entry["fingerprint"]["declaration"] == old_entry["fingerprint"]["declaration"]
