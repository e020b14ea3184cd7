"""Several studies share the workers."""

import pandas as pd
import pytest

from cleverly import evidence as ev
from cleverly.evidence.execution.scheduler import MAX_CONCURRENT_STUDIES, StudyScheduler
from tests.evidence.helpers import STUDY_SOURCE


def run_staggered_tasks():
    """Run nine tasks, of which later ones are shorter. Returns their results, and the active count at each step."""
    scheduler, active_names, counts = StudyScheduler(quiet=True), set(), []

    def run_task(name):
        active_names.add(name)
        for _ in range(9 - name):
            counts.append(len(active_names))
            scheduler.wakeup.set()
            yield
        active_names.remove(name)
        return name

    return scheduler.run_tasks(map(run_task, range(9))), counts


def test_results_keep_the_order_of_the_tasks():
    results, _ = run_staggered_tasks()
    assert results == list(range(9))


def test_the_number_of_active_studies_is_bounded():
    _, active_counts = run_staggered_tasks()
    assert max(active_counts) == MAX_CONCURRENT_STUDIES


def test_an_error_in_one_study_closes_the_others():
    closed = []

    def wait_once():
        try:
            yield
        finally:
            closed.append(True)

    def raise_key_error():
        yield from ()
        raise KeyError

    waiting_task = wait_once()
    with pytest.raises(KeyError):
        StudyScheduler(quiet=True).run_tasks([waiting_task, raise_key_error()])
    assert closed


def test_concurrent_studies_give_the_same_rows_as_separate_runs(published_workspace, tmp_path):
    """Each of two studies waits until the other has begun to fit, so sequential runs would time out."""
    for name, other in ("ab", "ba"):
        published_workspace.write(f"studies/{name}.py", STUDY_SOURCE.replace("seed=1", "seed=1, time_limit=60"))
        barrier_source = (
            f"    open({str(tmp_path / name)!r}, 'w').close()\n"
            f"    while not os.path.exists({str(tmp_path / other)!r}): time.sleep(0.01)\n"
        )
        published_workspace.edit(
            "def fit(data, rng):\n", f"def fit(data, rng):\n{barrier_source}", f"studies/{name}.py"
        )
    outcome = ev.run(root=published_workspace.root, jobs=2, quiet=True)
    assert [(study.name, study.status) for study in outcome.studies] == [("a", 0), ("b", 0), ("mean", 0)]
    for name in "ab":
        pd.testing.assert_frame_equal(
            published_workspace.read_rows(published_workspace.root / "reports" / name), published_workspace.read_rows()
        )

    published_workspace.edit("*mylib.mean(data)", "*mylib.mean(data + 1e-3)", "studies/b.py")
    assert [study.status for study in published_workspace.gate(quick=True).studies] == [0, 3, 0]
