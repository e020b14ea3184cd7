"""The commands around a run: init, new, copy, plan, explain, replay, site and the pytest plugin."""

import json
import subprocess
import sys
import zipfile
from xml.etree import ElementTree

import pandas as pd
import pyarrow.csv
import pytest

from cleverly import evidence as ev
from cleverly.exceptions import CleverlyError
from tests.evidence.helpers import REPOSITORY_ROOT, WorkspaceFixture


def test_the_starter_is_short(tmp_path):
    ev.init(tmp_path)
    assert len((tmp_path / "studies/starter.py").read_text().splitlines()) <= 40


def test_the_starter_is_green(tmp_path):
    workspace = WorkspaceFixture(tmp_path)
    assert workspace.run_cli("init", ".").returncode == workspace.run_cli("new", "my-study").returncode == 0
    process = workspace.run_cli("run", "starter", "--json", "--junit", "ci/cells.xml", "--summary", "summary.md")
    cells = json.loads(process.stdout)["cells"]
    assert (process.returncode, {cell["verdict"] for cell in cells}) == (0, {"pass"})
    assert [cell["family"] for cell in cells if cell["role"] == "control"] == ["calibration", "robustness"]
    assert len(ElementTree.parse(tmp_path / "ci/cells.xml").findall(".//testcase")) == len(cells) + 1
    assert "all 6 cells pass" in (tmp_path / "summary.md").read_text()
    assert ev.list_studies(tmp_path)[["study", "state", "pass"]].values.tolist() == [
        ["my-study", "never run", 0],
        ["starter", "fresh", 6],
    ]


def test_a_wheel_ships_the_copyable_files_inside_one_package(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=REPOSITORY_ROOT, check=True
    )
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(installed := tmp_path / "installed")
    assert [path.name for path in installed.iterdir() if not path.name.endswith(".dist-info")] == ["cleverly"]
    (workspace := WorkspaceFixture(tmp_path / "mine")).root.mkdir()
    for arguments in (["init", "."], ["copy", "tmle.R", "confounded"]):
        assert workspace.run_cli(*arguments, env={"PYTHONPATH": str(installed)}).returncode == 0
    for name in ("canonical/tmle.R", "registry/confounded.py"):
        assert (workspace.root / name).read_text() == (installed / "cleverly/evidence/shipped" / name).read_text()


def test_an_estimator_object_runs_over_a_grid_without_an_adapter(workspace):
    ev.copy("confounded", root=workspace.root)
    workspace.write(
        "studies/mean.py",
        """
        from cleverly import TMLE, evidence as ev
        from cleverly.learners import GLM
        from registry.confounded import logistic

        tmle = TMLE(outcome_learner=GLM(), treatment_learner=GLM(), estimands=("ate", "rr"))
        claims = [ev.Accuracy(estimands=["ate", "rr"], replications=30)]
        study = ev.Study(laws=[logistic], subject=tmle, n=300, seed=1, grid={"n_folds": [1, 10]}, claims=claims)
    """,
    )
    outcome = workspace.run()
    rows = outcome.to_rows().pivot(index=["estimand", "replication"], columns="scenario", values="estimate")
    assert list(rows) == ["logistic, n=300", "logistic, n=300, n_folds=1"]
    assert 0.9 < rows.loc["ate"].corr().iloc[0, 1] < 1
    assert not any(verdict.failure_count for verdict in outcome.verdicts)
    assert "n_folds: 1, 10" in (workspace.report_directory / "figures/grid.svg").read_text()
    replayed = ev.replay("mean", 4, scenario="logistic, n=300", root=workspace.root)
    assert (replayed.result["rr"].estimate, replayed.note) == (rows.iloc[34, 0], "It matches the stored row.")
    for suffix, read in ((".csv", lambda path: pyarrow.csv.read_csv(path).to_pandas()), (".parquet", pd.read_parquet)):
        ev.replay("mean", 4, export=workspace.root / f"data{suffix}", root=workspace.root)
        pd.testing.assert_frame_equal(read(workspace.root / f"data{suffix}"), replayed.data, check_exact=True)


def test_plan_assesses_each_cell_from_an_independent_pilot(workspace, tmp_path):
    workspace.edit(
        "def fit(data, rng):\n",
        f"""def fit(data, rng, shift=0, idle=0):
    with open({str(tmp_path / "samples")!r}, "a") as file:
        print(data[0], file=file)
    data = data + shift
""",
    )
    workspace.edit(
        "ev.Accuracy(replications=1000)",
        """
        ev.Calibration(replications=800),
        ev.Accuracy(at={"shift": 0.1}),
        ev.BootstrapInterval(coverage=0),
        ev.Necessity("idling", {"idle": 1}),
    """,
    )
    plan = ev.plan("mean", root=workspace.root, pilot=300, jobs=1, quiet=True)
    calibration, control, biased, vacuous, _, idle = plan.cells.itertuples()
    assert (calibration.chance < 0.4, 2000 <= calibration.needed <= 5000, control.chance > 0.99) == (True, True, True)
    assert (calibration.flag, control.flag) == ("", "")
    assert biased.flag.startswith("cannot pass")
    assert vacuous.flag.startswith("cannot fail")
    assert "does not bias it" in idle.flag
    assert "CPU time" in repr(plan)
    assert not (workspace.root / "reports").exists()
    assert (
        str(ev.replay("mean", 0, export=tmp_path / "real.csv", root=workspace.root).data[0])
        not in (tmp_path / "samples").read_text()
    )


def test_explain_gives_the_count_that_resolves_the_deciding_clause(published_workspace):
    published_workspace.edit("replications=1000", "replications=1000, se_ratio=(0.95, 1.05)")
    (explanation,) = ev.explain("mean", root=published_workspace.root)
    assert (
        explanation.verdict.verdict,
        explanation.verdict.deciding_result.slack < 0,
        explanation.required_replications > 1000,
    ) == ("unresolved", True, True)
    assert "deciding: SE ratio within 0.95 to 1.05" in repr(explanation)
    with pytest.raises(CleverlyError, match="no cell"):
        ev.explain("mean", "absent", root=published_workspace.root)


def test_each_cell_is_a_pytest_test(published_workspace):
    def run_pytest(*arguments):
        command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *arguments]
        return subprocess.run(command, cwd=published_workspace.root, capture_output=True, text=True, check=False).stdout

    assert "no tests ran" in run_pytest()
    published_workspace.edit(
        "claims=[",
        """claims=[
        ev.Calibration(replications=1000, se_ratio=(0.8, 0.85), shrink=0.5),
        ev.BootstrapInterval(coverage=0.99, reporting=ev.Reporting("Known.", {"coverage": 0.9})),""",
    )
    ev.report(root=published_workspace.root)
    assert "1 failed, 3 passed, 1 xfailed" in run_pytest("cleverly.toml", "--cleverly-quick")


def test_the_site_contains_the_pages(published_workspace):
    page = ev.site(published_workspace.root / "site", root=published_workspace.root).parent / "reports/mean/index.html"
    assert "all 1 cells pass" in page.read_text()
    assert (page.parent / "figures/margins.svg").exists()


def test_the_site_never_replaces_other_files(published_workspace):
    with pytest.raises(CleverlyError, match="contains other files"):
        ev.site(published_workspace.root / "studies", root=published_workspace.root)
