"""An invalid declaration is reported with its file and cause, with exit status 2, before any long run."""

import pytest

from cleverly import evidence as ev
from cleverly.evidence.cli import main
from cleverly.evidence.seeds import SeedStream
from cleverly.evidence.workspace import Workspace
from cleverly.exceptions import CleverlyError, DeclarationError

LAW_SOURCE = 'law = ev.Sampler(sample, {"mean": lambda centre: centre}, name="normal")'


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (LAW_SOURCE, 'law = ev.Law(Y=ev.Categorical([0.5, 0.4]), targets={"mean": ev.mean("Y")})', "sum to 0.9"),
        (
            LAW_SOURCE,
            'law = ev.Law(X=ev.Categorical([0.5, 0.4]), Y=ev.Normal(), targets={"mean": ev.mean("Y")})',
            "sum to 0.9",
        ),
        (
            LAW_SOURCE,
            'law = ev.Law(Y=ev.Normal(lambda Z: Z), targets={"mean": ev.mean("Y")})',
            "line 10: .*no node 'Z'",
        ),
        ('{"mean": ev.Estimate', '{"average": ev.Estimate', "has no 'mean'; it has 'average'"),
        ("rng.normal(centre, size=n)", "1 / 0", "law 'normal' failed in replication .*ZeroDivisionError"),
        ("import mylib", "import absent_library", "line 5: ModuleNotFoundError"),
        ("import mylib", "import mylib)", "line 5: SyntaxError"),
        ("study = ", "other = ", "must assign `study"),
        ("replications=1000", "replications=1", "from 2 to"),
        ("replications=1000", "failure_budget=0.2", "between 0 and 0.05"),
        ("replications=1000", "estimands=['maen']", "did you mean 'mean'"),
        ("replications=1000", "at={'center': 2}", "did you mean 'centre'"),
        ("ev.Accuracy(replications=1000)", "ev.Accuracy", "list of Claim"),
        ("ev.Accuracy(replications=1000)", "ev.Agreement()", "no comparator"),
        ("ev.Accuracy(replications=1000)", "ev.Efficiency()", "bound is unknown"),
        ("ev.Accuracy(replications=1000)", "ev.Accuracy(), ev.Accuracy()", "overlap"),
        ("seed=1", "seed=1, replay_tolerance=1e-3", "needs a replay_reason"),
        ("seed=1", "seed=1, comparators=[ev.RFunction('none.R')]", "no R file 'none.R'"),
        ("seed=1", "seed=1, amendments=[ev.Amendment('extension', 'why', to=2000)]", "one extension at most"),
    ],
)
def test_invalid_study_raises_with_its_file(workspace, old, new, message):
    workspace.edit(old, new)
    with pytest.raises(DeclarationError, match=rf"(?s)studies/mean\.py.*{message}"):
        workspace.run()
    assert not workspace.report_directory.exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "maen"], "did you mean 'mean'"),
        (["run", "--replications", "5"], "requires --out"),
        (["run", "--out", "reports/x"], "outside reports/"),
        (["run", "--jobs", "0"], "at least 1"),
        (["run", "--jobs", "1", "--scheduler", "tcp://127.0.0.1:1"], "choose one"),
        (["run", "--cluster", "slurm"], "no cluster 'slurm'"),
        (["gate", "--against=--help"], "cannot find the revision"),
        (["new", "../up"], "letters, digits and hyphens"),
        (["new", "mean"], "already exists"),
        (["init", "."], "already exists"),
        (["replay", "mean", "1000"], "from 0 to 999"),
    ],
)
def test_usage_error_exits_with_status_2_without_writing(workspace, monkeypatch, capsys, arguments, message):
    monkeypatch.chdir(workspace.root)
    files_before = workspace.read_files()
    assert main(arguments) == 2
    assert message in capsys.readouterr().err
    assert workspace.read_files() == files_before


def test_command_outside_a_workspace_suggests_init(tmp_path):
    with pytest.raises(CleverlyError, match="cleverly init"):
        ev.gate(root=tmp_path)


@pytest.fixture
def grid_series(workspace):
    """The series of a 2 x 2 x 2 grid, with a calibration claim at one of its scenarios."""
    workspace.edit("def fit(data, rng)", "def fit(data, rng, trim=0)")
    workspace.edit("n=100", "n=[50, 100], grid={'centre': [0, 1.0], 'trim': [0.0, 0.1]}")
    workspace.edit("claims=[", "claims=[ev.Calibration(at={'n': 100, 'trim': 0, 'centre': 1}), ")
    return Workspace.find(workspace.root).load_study("mean").series


def test_grid_crosses_its_factors(grid_series):
    assert len(grid_series) == 8


def test_shared_series_takes_the_largest_count(grid_series):
    assert {key[0] for key, series in grid_series.items() if series.count == 6000} == {"normal, n=100"}


def test_sample_seeds_depend_on_law_parameters_but_not_on_settings(grid_series):
    default, trimmed, shifted = (
        grid_series[f"normal, {name}", "fit"] for name in ("n=50", "n=50, trim=0.1", "centre=0, n=50")
    )
    assert default.create_seed_stream().key == trimmed.create_seed_stream().key != shifted.create_seed_stream().key
    assert default.create_seed_stream("fit").key not in {
        default.create_seed_stream().key,
        shifted.create_seed_stream().key,
    }


def test_oracle_setting_has_a_stable_scenario_name():
    law = ev.Law(Y=ev.Normal(), targets={"mean": ev.mean("Y")})
    claim = ev.Accuracy(at={"learner": law.oracle("Y")})
    study = ev.Study(laws=[law], subject=lambda data, learner=None: 0, n=10, seed=0, claims=[claim])
    expected = "Oracle(start=<bound method Law._start of <cleverly.evidence.laws.law.Law object>>, name='Y')"
    assert study.cells[0].scenario == f"law, n=10, learner={expected}"


def test_seeds_are_a_stored_format():
    seed = SeedStream(1, "law", (), 100)[7]
    assert (seed.create_generator().integers(2**63), seed.to_integer()) == (2457433708778297090, 1787847747)
    children = [child.random() for child in seed.create_generator().spawn(2)]
    assert children == [child.random() for child in SeedStream(1, "law", (), 100)[7].create_generator().spawn(2)]
    assert children[0] != children[1]


class StoresArguments:
    def __init__(self, shift=0):
        self.shift, self.doubled_shift = shift, 2 * shift

    def fit(self, data):
        return self.doubled_shift


class DiscardsArguments(StoresArguments):
    def __init__(self, shift=0):
        self.doubled_shift = 2 * shift


def test_settings_are_passed_to_the_estimator_constructor():
    assert ev.Method(StoresArguments(), roles={}).bind(None, {"shift": 5})(None, None) == 10


def test_estimator_that_discards_its_arguments_accepts_no_setting():
    assert not ev.Method(DiscardsArguments()).accepts_setting("shift")


def test_comparator_receives_a_grid_value_that_is_the_subjects_default(workspace):
    workspace.edit("def fit(data, rng)", "def other(data, shift=1):\n    return shift\ndef fit(data, rng, shift=0)")
    workspace.edit("seed=1", "seed=1, grid={'shift': [0, 1]}, comparators=[other]")
    series = Workspace.find(workspace.root).load_study("mean").series["normal, n=100", "other"]
    assert series.implementation.bind(series.scenario.law, series.scenario.settings)(None, None) == 0
