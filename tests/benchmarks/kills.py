"""Kill runs of a study with an R comparator at random times, and check that publishing is atomic.

    python -m tests.benchmarks.kills [KILLS]

Each run extends published evidence. After each kill, the evidence must equal the old or the new version, and no
child process may remain. The resumed run must produce the rows of an uninterrupted run.
"""

import random
import re
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from tests.evidence.helpers import WorkspaceFixture, find_marked_processes, wait_until

FIT_SECONDS = 0.002
ADDED_REPLICATION_COUNT = 2000


def read_report_files(workspace):
    """Return the bytes of each report file by relative path, without the fit times in the manifest."""
    directory = workspace.report_directory
    files = {path.relative_to(directory): path.read_bytes() for path in directory.rglob("*") if path.is_file()}
    files[Path("manifest.json")] = re.sub(rb'"seconds": [^,]+', b"", files[Path("manifest.json")])
    return files


def create_published_workspace(root, fit_log):
    """Publish 1,000 replications of a study whose subject appends one byte to `fit_log` per fit."""
    workspace = WorkspaceFixture(root).create()
    workspace.pin_r()
    workspace.write("canonical/mean.R", "fit <- function(data) list(mean = c(mean(data), sd(data) / 10))")
    workspace.edit("claims=[", 'comparators=[ev.RFunction("mean.R")], claims=[')
    workspace.prepend_to_fit(f"time.sleep({FIT_SECONDS})\nwith open({str(fit_log)!r}, 'a') as file: file.write('.')")
    workspace.run()
    return workspace


def main(kill_count, directory):
    fit_log = directory / "fits"
    template = create_published_workspace(directory / "template", fit_log)
    old_files = read_report_files(template)
    template.edit("replications=1000", f"replications={1000 + ADDED_REPLICATION_COUNT}")
    reference = WorkspaceFixture(shutil.copytree(template.root, directory / "reference"))
    start_time = time.monotonic()
    reference.run_cli("run", "-j", 2)
    run_seconds, new_files = time.monotonic() - start_time, read_report_files(reference)

    rng, version_counts, refit_seconds = random.Random(0), Counter(), []
    while version_counts.total() < kill_count:
        shutil.rmtree(directory / "run", ignore_errors=True)
        workspace = WorkspaceFixture(shutil.copytree(template.root, directory / "run"))
        fit_log.write_text("")
        process = workspace.start_cli("run", "-j", 2, env={"MARK": str(directory)})
        if rng.random() < 0.2:  # publishing takes milliseconds, so some kills wait for its staging directory
            while process.poll() is None and not (workspace.root / "reports/.mean.new").exists():
                pass
            time.sleep(rng.uniform(0, 0.01))
        else:
            time.sleep(rng.uniform(0, run_seconds))
        process.send_signal(signal.SIGKILL)
        process.communicate()
        if process.returncode != -signal.SIGKILL:  # the run finished first
            continue
        wait_until(lambda: not find_marked_processes(directory), timeout=10)
        published_files = read_report_files(workspace)
        assert published_files in (old_files, new_files), (
            "the published evidence is neither the old nor the new version"
        )
        version_counts["old" if published_files == old_files else "new"] += 1
        assert workspace.run_cli("run", "-j", 2).returncode == 0
        assert read_report_files(workspace) == new_files, "the resumed run differs from the uninterrupted run"
        refit_seconds.append((fit_log.stat().st_size - ADDED_REPLICATION_COUNT) * FIT_SECONDS)
    print(
        f"{kill_count} kills left {dict(version_counts)}; "
        f"each resume was identical, and redid at most {max(refit_seconds):.1f} s of fits"
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        main(int(sys.argv[1]) if sys.argv[1:] else 50, Path(temporary_directory))
