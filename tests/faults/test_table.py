"""The table of faults matches the current source. `python -m tests.faults` tries the faults themselves."""

import pytest

from tests.faults.fault import ROOT
from tests.faults.table import FAULTS_BY_CATEGORY


@pytest.mark.parametrize(
    "fault", [item for faults in FAULTS_BY_CATEGORY.values() for item in faults], ids=lambda item: item.name
)
def test_a_fault_matches_the_source_tree(fault):
    compile(fault.apply_to_source(), fault.file, "exec")
    file, _, function = fault.test.partition("::")
    assert f"def {function or 'test_'}" in (ROOT / "tests" / file).read_text(encoding="utf-8")
