"""A failed fit affects only its own rows, and no method can affect another."""

import json

import pandas as pd
import pytest

from cleverly import evidence as ev
from cleverly.exceptions import DeclarationError


def test_each_kind_of_failure_affects_one_replication(published_workspace):
    expected_rows = published_workspace.read_rows()
    failures = {
        25: ("time.sleep(600)", "time limit of 2 s"),
        26: ("__import__('ctypes').string_at(0)", "Segmentation fault"),
        300: ("os._exit(0)", "exited with status 0"),
        301: ("quit()", "SystemExit"),
        302: ("raise ValueError('no | good')", "ValueError: no | good"),
        303: ("return {'mean': ev.Estimate(np.inf, 1)}", "estimate is missing or not finite"),
        304: ("return {'mean': ev.Estimate(1, 0)}", "not positive"),
        305: ("return {'mean': ev.Estimate(1, 1, (2, 0))}", "inverted"),
        306: ("return {'mean': ev.Estimate(1)}", "standard error is missing"),
        308: ("return {'mean': ev.Estimate(1, 1, (np.nan, np.nan))}", "interval limit is missing"),
        309: ("return {'mean': 'text'}", "AttributeError"),
    }
    published_workspace.prepend_to_fit(
        "\n".join(
            f"if data.mean() == {float(expected_rows.estimate[index])!r}: {code}"
            for index, (code, _) in failures.items()
        )
    )
    published_workspace.edit("seed=1", "seed=1, time_limit=2")
    assert published_workspace.run().status == 1
    rows = published_workspace.read_rows()
    assert list(rows.replication[rows.error.notna()]) == list(failures)
    assert all(message in rows.error[index] for index, (_, message) in failures.items())
    assert list(rows.replication[rows.status == "lost"]) == [25, 26, 300]
    pd.testing.assert_series_equal(rows.estimate.drop(list(failures)), expected_rows.estimate.drop(list(failures)))

    published_workspace.edit("time.sleep(600)", "pass")  # a lost row is not replayed, and stays failed
    assert published_workspace.gate().status == 1
    assert "failed 1 times: ValueError: no | good" in repr(ev.explain("mean", root=published_workspace.root))
    assert "raise ValueError('no | good')" in ev.replay("mean", 302, root=published_workspace.root).traceback


def test_a_crash_that_does_not_recur_is_not_a_failure(published_workspace, tmp_path):
    expected_rows, flag = published_workspace.read_rows(), tmp_path / "killed"
    published_workspace.prepend_to_fit(f"""
        if data.mean() == {float(expected_rows.estimate[400])!r} and not os.path.exists({str(flag)!r}):
            open({str(flag)!r}, "w").close()
            os.kill(os.getpid(), 9)
    """)
    published_workspace.run(fresh=True)
    assert flag.exists()
    pd.testing.assert_frame_equal(published_workspace.read_rows(), expected_rows)


def test_compilation_is_not_counted_as_fit_time(workspace):
    workspace.prepend_to_fit("""
        if not os.environ.get("COMPILED"):
            import numba.extending

            def identity(value):
                return value

            @numba.extending.overload(identity)
            def compile_slowly(value):
                time.sleep(2)
                return lambda value: value

            numba.njit(lambda value: identity(value))(1.0)
            os.environ["COMPILED"] = "yes"
    """)
    workspace.edit("seed=1", "seed=1, time_limit=1")
    assert workspace.run().status == 0
    (series,) = json.loads((workspace.root / "reports/mean/manifest.json").read_text())["series"]
    assert series["seconds"] * series["count"] < 2


def test_a_timeout_in_a_law_stops_the_run(workspace):
    workspace.edit("return rng.normal", "time.sleep(600)\n    return rng.normal")
    workspace.edit("seed=1", "seed=1, time_limit=0.5")
    with pytest.raises(DeclarationError, match="the law of normal, n=100 failed in replication"):
        workspace.run()


def test_side_effects_of_a_method_reach_no_other_method(workspace):
    workspace.edit("rng.normal(centre, size=n)", "np.random.normal(centre, size=n)")
    workspace.edit(
        "study = ",
        """
def zeroing_method(data):
    np.random.seed(0)
    data[:] = 0
    return 1.0, 1.0

def random_method(data):
    import random
    print("noise on stdout")
    return data.mean() + np.random.normal() + random.random(), 1.0

study = """,
    )
    workspace.edit("replications=1000", "replications=60")
    workspace.edit("seed=1", "seed=1, comparators=[random_method]")
    workspace.run()
    isolated_rows = workspace.read_rows()
    workspace.edit("[random_method]", "[zeroing_method, random_method]")
    process = workspace.run_cli("run", "--fresh", "--jobs", 2, "--json")
    assert "noise" not in process.stdout
    joint_rows = workspace.read_rows().query("implementation != 'zeroing_method'")
    pd.testing.assert_frame_equal(joint_rows, isolated_rows)
    assert isolated_rows.estimate.nunique() == 120


def test_truths_may_vary_by_replication(workspace):
    workspace.edit(
        "return rng.normal(centre, size=n)",
        "truth = rng.normal(centre)\n    return rng.normal(truth, size=n), {'mean': truth}",
    )
    workspace.edit('{"mean": lambda centre: centre}', '["mean"]')
    assert workspace.run().status == workspace.gate(quick=True).status == 0
    assert workspace.read_rows().truth.std() > 0.9


def test_extra_numbers_are_stored(workspace):
    workspace.edit("*mylib.mean(data)", "*mylib.mean(data), spread=data.std()")
    assert workspace.run().status == workspace.gate(quick=True).status == 0
    assert workspace.read_rows().spread.mean() == pytest.approx(1, abs=0.02)
