"""A run that stops at any moment leaves intact evidence, no process, and batches to resume from."""

import errno
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from cleverly import evidence as ev
from cleverly.evidence.storage import publishing
from cleverly.exceptions import RunError
from tests.evidence.helpers import find_marked_processes, wait_until


def read_report_files(workspace):
    return {path: content for path, content in workspace.read_files().items() if path.parts[0] == "reports"}


def interrupt_run(workspace, tmp_path, signal_number):
    """Start a run that blocks after 900 fits, and send it a signal."""
    log, block_flag = tmp_path / "fits", tmp_path / "block_flag"
    workspace.prepend_to_fit(f"""
        with open({str(log)!r}, "a") as file:
            file.write(".")
        time.sleep(0.002)
        while os.path.exists({str(block_flag)!r}) and os.path.getsize({str(log)!r}) > 900:
            pass
    """)
    log.touch()
    block_flag.touch()
    process = workspace.start_cli("run", "--jobs", 1, env={"MARK": str(tmp_path)})
    wait_until(lambda: log.stat().st_size > 900)
    assert len(find_marked_processes(tmp_path)) >= 3
    process.send_signal(signal_number)
    _, errors = process.communicate(timeout=60)
    wait_until(lambda: not find_marked_processes(tmp_path), 20)
    block_flag.unlink()
    return process.returncode, errors


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGINT])
def test_a_stopped_run_resumes_to_identical_rows(r_workspace, tmp_path, signal_number):
    r_workspace.run(out=tmp_path / "clean")
    status, errors = interrupt_run(r_workspace, tmp_path, signal_number)
    assert (status, "Traceback" in errors) == (130 if signal_number == signal.SIGINT else -9, False)
    assert (r_workspace.gate().status, ev.list_studies(r_workspace.root).state.item()) == (3, "partial")
    assert 0 < r_workspace.run().fit_counts["normal, n=100", "fit"] < 1000
    pd.testing.assert_frame_equal(r_workspace.read_rows(), r_workspace.read_rows(tmp_path / "clean/mean"))
    assert ev.list_studies(r_workspace.root).state.item() == "fresh"


@pytest.mark.parametrize(
    ("old", "new", "name"),
    [
        ("data.mean(),", "data.mean() + 9,", "mylib.py"),
        ("rng.normal(centre,", "rng.normal(centre + 9,", "studies/mean.py"),
    ],
)
def test_a_checkpoint_from_other_code_is_never_reused(workspace, tmp_path, old, new, name):
    interrupt_run(workspace, tmp_path, signal.SIGKILL)
    workspace.edit(old, new, name)
    assert sum(workspace.run().fit_counts.values()) == 1000
    assert workspace.read_rows().estimate.min() > 9


def test_a_failed_write_loses_no_evidence_or_batch(published_workspace, monkeypatch):
    before, write_bytes = read_report_files(published_workspace), Path.write_bytes

    def write_to_full_disk(path, content):
        if path.name == "README.md":
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return write_bytes(path, content)

    published_workspace.edit("replications=1000", "replications=1200")
    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", write_to_full_disk)
        with pytest.raises(RunError, match="No space left"):
            published_workspace.run()
    assert read_report_files(published_workspace) == before
    assert published_workspace.run().fit_counts == {}
    assert len(published_workspace.read_rows()) == 1200


@pytest.mark.skipif(
    not shutil.which("unshare") or subprocess.run(["unshare", "-rm", "true"], check=False).returncode,
    reason="needs a mount namespace",
)
def test_a_run_resumes_after_a_full_disk(published_workspace, tmp_path):
    published_workspace.edit("replications=1000", "replications=30000")
    published_workspace.run(out=tmp_path / "clean")
    (tmp_path / "disk").mkdir()
    script = """
        mount -t tmpfs -o size=900k tmpfs "$2" && cp -r "$1"/. "$2" && cd "$2" || exit 9
        "$0" -m cleverly.evidence.cli run -j 1; echo "status $?"
        diff -r reports "$1/reports" && echo intact
        mount -o remount,size=50m "$2" && "$0" -m cleverly.evidence.cli run -j 1 && cp reports/mean/rows.parquet "$1"
    """
    command = ["unshare", "-rm", "sh", "-c", script, sys.executable, published_workspace.root, tmp_path / "disk"]
    process = subprocess.run(command, capture_output=True, text=True, check=False)
    assert "status 3\nintact" in process.stdout, process
    assert "full" in process.stderr or "No space" in process.stderr
    assert "Traceback" not in process.stderr
    assert "fitted 29,000" not in process.stdout
    pd.testing.assert_frame_equal(
        published_workspace.read_rows(published_workspace.root), published_workspace.read_rows(tmp_path / "clean/mean")
    )


def test_publishing_recovers_without_an_atomic_swap(tmp_path, monkeypatch):
    monkeypatch.setattr(publishing, "_swap_directories", lambda first, second: False)
    directory = tmp_path / "study"
    publishing.publish_files(directory, {"a": b"1", "figures/old.svg": b""})
    publishing.publish_files(directory, {"a": b"2"})
    directory.rename(tmp_path / ".study.old")  # as after a kill between the two renames
    with publishing.Destination(directory, tmp_path / ".state").lock():
        assert {path.name: path.read_bytes() for path in directory.rglob("*") if path.is_file()} == {"a": b"2"}
