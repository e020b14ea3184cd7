"""The support file lists the configurations that green studies fitted, and nothing else."""

import json

import pytest

from cleverly import evidence as ev
from cleverly.exceptions import DeclarationError

SUBJECT = """
def fit(data, rng, shift=0.0):
    estimate, std_error = mylib.mean(data)
    result = SimpleNamespace(estimate=estimate + shift, std_error=std_error, configuration=f"mean, shift {shift}")
    return {"mean": result}
"""
CLAIMS = 'claims=[ev.Accuracy(replications=1000), ev.Necessity("centring", {"shift": 0.2}, replications=1000)]'


@pytest.fixture
def labelled_workspace(workspace):
    workspace.write("cleverly.toml", 'support = "labels/support.json"')
    workspace.edit("import mylib", "import mylib\nfrom types import SimpleNamespace")
    workspace.edit('def fit(data, rng):\n    return {"mean": ev.Estimate(*mylib.mean(data))}\n', SUBJECT)
    workspace.edit("claims=[ev.Accuracy(replications=1000)]", CLAIMS)
    return workspace


def read_supported_configurations(workspace):
    return json.loads((workspace.root / "labels/support.json").read_text())["configurations"]


def test_only_a_configuration_with_passing_accuracy_is_supported(labelled_workspace):
    assert labelled_workspace.run().status == 0
    assert read_supported_configurations(labelled_workspace) == {"mean, shift 0.0": ["mean"]}  # and not the control's

    labelled_workspace.edit("ev.Accuracy(replications=1000), ", "")  # only the bias is still judged
    ev.report(root=labelled_workspace.root)
    assert read_supported_configurations(labelled_workspace) == {}


def test_a_red_cell_withdraws_support(labelled_workspace):
    labelled_workspace.edit("claims=[", "claims=[ev.Calibration(replications=100), ")
    assert labelled_workspace.run().status == 1
    assert read_supported_configurations(labelled_workspace) == {}


def test_a_configuration_that_varies_is_not_recorded(labelled_workspace):
    labelled_workspace.edit("shift {shift}", "shift {shift} {data[0] > 3}")
    assert labelled_workspace.run().status == 0
    assert read_supported_configurations(labelled_workspace) == {}


def test_the_gate_rejects_an_edited_configuration(labelled_workspace):
    labelled_workspace.run()
    labelled_workspace.edit("shift 0.0", "shift 9", "labels/support.json")
    assert "support.json does not match" in labelled_workspace.gate()["reports"].errors[0]

    labelled_workspace.edit("shift 0.0", "shift 9", "reports/mean/manifest.json")
    ev.report(root=labelled_workspace.root)
    assert "is recorded as 'mean, shift 9'" in labelled_workspace.gate()["mean"].errors[0]


def test_the_support_file_stays_in_the_workspace(workspace):
    workspace.write("cleverly.toml", 'support = "../support.json"')
    with pytest.raises(DeclarationError, match="inside the workspace"):
        ev.report(root=workspace.root)


@pytest.mark.parametrize(
    ("repackaged", "expected"),
    [
        ("ev.Estimate.of(result, further=1)", {"mean, shift 0.0": ["mean"]}),
        ("ev.Estimate(result.estimate, result.std_error)", {}),
    ],
)
def test_a_repackaged_estimate_counts_only_if_it_is_the_estimators_own(labelled_workspace, repackaged, expected):
    labelled_workspace.edit("std_error=std_error, ", "std_error=std_error, ci=None, ")
    labelled_workspace.edit('{"mean": result}', f'{{"mean": {repackaged}}}')
    assert labelled_workspace.run().status == 0
    assert read_supported_configurations(labelled_workspace) == expected
