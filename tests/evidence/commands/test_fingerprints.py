"""Which edits make evidence stale, and which do not."""

import cloudpickle
import pytest

from cleverly import evidence as ev
from cleverly.evidence.storage.fingerprints import compute_fingerprints
from cleverly.evidence.workspace import Workspace


def get_fingerprints(fixture):
    workspace = Workspace.find(fixture.root)
    return compute_fingerprints(workspace.load_study("mean"), workspace)


@pytest.mark.parametrize(
    "helper",
    [
        "shift = lambda: 111",
        "class Tools:\n    @staticmethod\n    def get():\n        return 111\nshift = Tools.get",
        "class Tools:\n    @classmethod\n    def get(cls):\n        return 111\ndef shift():\n    return Tools.get()",
        "from functools import *\ndef get(by):\n    return by\nshift = update_wrapper(partial(get, by=111), get)",
        "import functools\n@functools.cache\ndef shift():\n    return 111",
        "table = []\nfor k in range(2):\n    table.append(np.array([111.0]))\ndef shift():\n    return table[0]",
        "lazy from registry.tools import BY\nshift = lambda: BY",
        "lazy from registry import tools\nshift = lambda: tools.BY",
        "lazy import registry.tools\nshift = lambda: registry.tools.BY",
        "lazy from registry.forwarding import get\nshift = lambda: get()",
        "from registry import tools\nshift = lambda: tools.BY",
        "import registry.tools\ndef shift():\n    from registry.tools import BY\n    return BY",
    ],
)
def test_an_edit_that_the_subject_can_reach_changes_the_fingerprint(workspace, helper):
    workspace.write("registry/tools.py", "BY = 111")
    workspace.write("registry/forwarding.py", "lazy from .tools import BY\nget = lambda: BY")
    workspace.edit("def fit(data, rng):\n", f"{helper}\ndef fit(data, rng):\n    data = data + shift()\n")
    before = get_fingerprints(workspace)
    assert get_fingerprints(workspace) == before
    workspace.edit("111", "222", "studies/mean.py" if "111" in helper else "registry/tools.py")
    assert get_fingerprints(workspace) != before


def test_an_edit_that_no_fit_reads_keeps_the_fingerprint(workspace):
    workspace.prepend_to_fit('"""Old words."""')
    workspace.edit(
        "study = ", "more = []\nfor k in [0.85]:\n    more.append(ev.BootstrapInterval(coverage=k))\nstudy = "
    )
    workspace.edit("claims=[", "claims=[*more, ")
    before = get_fingerprints(workspace)
    workspace.edit("Old words", "New words")
    workspace.edit("0.85", "0.86")
    assert get_fingerprints(workspace) == before


def test_files_that_an_adapter_names_are_part_of_it(r_workspace):
    r_workspace.write("canonical/shared.R", 'shift <- scan("data/shift.txt")')
    r_workspace.write("data/shift.txt", "0")
    r_workspace.edit("fit <-", 'source("canonical/shared.R")\nfit <-', "canonical/mean.R")
    before = get_fingerprints(r_workspace)["normal, n=100", "R mean"].declaration
    r_workspace.write("data/shift.txt", "5")
    assert get_fingerprints(r_workspace)["normal, n=100", "R mean"].declaration != before


def test_code_that_only_a_fit_imports_is_tracked(workspace, monkeypatch):
    """A registry helper, a package with a standard module's name, an editable src/ layout, and a new data file."""
    edited = ["registry/late.py", "this/__init__.py", "src/editable/__init__.py"]
    for name in edited:
        workspace.write(name, "BY = 0")
    workspace.write("src/editable.egg-info/PKG-INFO", "Name: editable\nVersion: 0.1\n")
    workspace.write("src/editable.egg-info/top_level.txt", "editable\n")
    monkeypatch.syspath_prepend(workspace.root / "src")
    monkeypatch.setenv("PYTHONPATH", str(workspace.root / "src"))
    workspace.prepend_to_fit("import registry.late, this, editable")
    workspace.run()
    assert ev.list_studies(workspace.root).state.item() == "fresh"
    for name in edited:
        workspace.write(name, "BY = 5")
        assert name.removeprefix("src/") in ev.list_studies(workspace.root).why.item()
        workspace.write(name, "BY = 0")
    workspace.write("data/new.csv", "1")
    assert ev.list_studies(workspace.root).state.item() == "stale"


def test_a_lazy_import_that_fails_does_not_prevent_a_run(workspace):
    workspace.edit("import mylib", "import mylib\nlazy import absent_package")
    workspace.prepend_to_fit("if len(data) == 0: absent_package.fit()")
    assert workspace.run().status == 0
    assert ev.list_studies(workspace.root).state.item() == "fresh"


def test_a_module_that_a_library_imports_lazily_is_tracked(workspace):
    workspace.write("offsets.py", "BY = 0")
    workspace.edit("def mean", "lazy from offsets import BY\ndef mean", "mylib.py")
    workspace.edit("data.mean(),", "data.mean() + BY,", "mylib.py")
    workspace.run()
    workspace.write("offsets.py", "BY = 5")
    assert ev.list_studies(workspace.root).why.item() == "changed: offsets.py"


def test_a_study_function_that_reads_a_lazy_import_can_be_pickled_by_value(workspace):
    workspace.edit("import mylib", "import mylib\nlazy from statistics import median")
    workspace.edit("subject=fit", "subject=lambda data: median(data)")
    subject = Workspace.find(workspace.root).load_study("mean").subject
    assert cloudpickle.loads(cloudpickle.dumps(subject.fit))([1, 2, 9]) == 2
