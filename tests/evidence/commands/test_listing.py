"""`list` answers from hashes where it can, and loads a study only where it must."""

import subprocess
import sys

import pytest

from cleverly import evidence as ev

LIST_SCRIPT = """
import sys
from cleverly.evidence.cli import main
main(["list"])
print(sorted({"scipy", "jinja2", "distributed", "mylib", "cleverly.evidence.study"} & set(sys.modules)))
"""


@pytest.mark.parametrize(("edited", "state"), [(False, "fresh"), (True, "stale")])
def test_an_unchanged_declaration_is_not_loaded(published_workspace, edited, state):
    if edited:
        published_workspace.edit("# the estimate", "# an estimate", "mylib.py")
    process = subprocess.run(
        [sys.executable, "-c", LIST_SCRIPT], cwd=published_workspace.root, capture_output=True, text=True
    )
    _, row, loaded = process.stdout.splitlines()
    assert (row.split()[:3], "mylib.py" in row, loaded) == (["mean", state, "1"], edited, "[]")


@pytest.mark.parametrize(
    ("old", "new", "state"),
    [
        ("replications=1000", "replications=1000, bias=0.2", "fresh"),
        ("replications=1000", "replications=1001", "partial"),
        ("seed=1", "seed=2", "stale"),
        ("seed=1", "seed=", "broken"),
    ],
)
def test_a_changed_declaration_is_loaded(published_workspace, old, new, state):
    published_workspace.edit(old, new)
    assert ev.list_studies(published_workspace.root).state.item() == state


@pytest.mark.parametrize("name", ["rows.parquet", "manifest.json"])
def test_a_damaged_file_is_not_fresh(published_workspace, name):
    (published_workspace.report_directory / name).write_bytes(
        (published_workspace.report_directory / name).read_bytes()[:-9]
    )
    assert ev.list_studies(published_workspace.root).state.item() == "stale"
