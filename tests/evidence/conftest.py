import shutil

import pytest

from cleverly.evidence.r.environment import find_interpreter
from cleverly.evidence.workspace import Workspace
from tests.evidence.helpers import REPOSITORY_ROOT, WorkspaceFixture


@pytest.fixture
def workspace(tmp_path):
    return WorkspaceFixture(tmp_path / "workspace").create()


@pytest.fixture(scope="session")
def published_template(tmp_path_factory):
    workspace = WorkspaceFixture(tmp_path_factory.mktemp("published")).create()
    assert workspace.run().status == 0
    workspace.commit()
    return workspace


@pytest.fixture
def published_workspace(published_template, tmp_path):
    """A green workspace, committed to git."""
    return WorkspaceFixture(shutil.copytree(published_template.root, tmp_path / "published"))


@pytest.fixture
def pin_r():
    """Return a function that gives a workspace the repository's pinned R."""
    assert find_interpreter(Workspace.find(REPOSITORY_ROOT)), "these tests need R: run `cleverly r install`"

    return WorkspaceFixture.pin_r


@pytest.fixture
def r_workspace(workspace, pin_r):
    """The `mean` study with a comparator in R."""
    adapter = "fit <- function(data) {\n  list(mean = c(mean(data), sd(data) / sqrt(length(data))))\n}\n"
    pin_r(workspace).write("canonical/mean.R", adapter)
    workspace.edit("claims=[", 'comparators=[ev.RFunction("mean.R")], claims=[ev.Agreement(replications=1000), ')
    return workspace
