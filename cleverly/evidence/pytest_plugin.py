"""`pytest cleverly.toml` collects one test for each cell, and one for each study's evidence.

Nothing is collected or imported unless that file is named on the command line or in `testpaths`.
"""

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import pytest

from cleverly.exceptions import CleverlyError
lazy from cleverly.evidence.commands.explain import Explanation
lazy from cleverly.evidence.commands.gate import gate
lazy from cleverly.evidence.reporting.terminal import sanitize_text
lazy from cleverly.evidence.workspace import Workspace

EVIDENCE_TEST = "evidence"


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--cleverly-quick", action="store_true", help="replay only a sample, as `cleverly gate --quick`")


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    if file_path.name == "cleverly.toml" and parent.session.isinitpath(file_path):
        return WorkspaceFile.from_parent(parent, path=file_path)
    return None


class WorkspaceFile(pytest.File):
    def collect(self) -> Iterator[pytest.Collector]:
        try:
            names = Workspace.find(self.path.parent).resolve_study_names()
        except CleverlyError as error:
            raise self.CollectError(str(error)) from None
        yield from (StudyTests.from_parent(self, name=name) for name in names)


class StudyTests(pytest.Collector):
    def collect(self) -> Iterator[pytest.Item]:
        try:
            study = Workspace.find(self.path.parent).load_study(self.name)
        except CleverlyError as error:
            raise self.CollectError(str(error)) from None
        for cell_id in (EVIDENCE_TEST, *(cell.id for cell in study.cells)):
            yield CellTest.from_parent(self, name=sanitize_text(cell_id), study=self, cell_id=cell_id)

    @cached_property
    def outcome(self) -> Any:
        """The gate's outcome, which all the tests of the study share."""
        quick = self.config.getoption("cleverly_quick")
        return gate(self.name, root=self.path.parent, quick=quick, quiet=True)[self.name]


class CellTest(pytest.Item):
    def __init__(self, *, study: StudyTests, cell_id: str, **node_options: Any) -> None:
        super().__init__(**node_options)
        self.study, self.cell_id = study, cell_id

    def runtest(self) -> None:
        outcome = self.study.outcome
        if outcome.errors:
            pytest.fail("\n".join(outcome.errors) if self.cell_id == EVIDENCE_TEST else outcome.headline, pytrace=False)
        for result in outcome.verdicts:
            if result.cell.id == self.cell_id:
                if result.objection:
                    pytest.fail(repr(Explanation(outcome.name, result)), pytrace=False)
                if result.cell.reporting:
                    pytest.xfail(result.cell.reporting.reason)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, f"{self.study.name}: {self.name}"
