from importlib import import_module
from pathlib import Path

import pytest

FILES = sorted((Path(__file__).parent / "adapters").glob("*.py"))
ADAPTERS = [adapter for file in FILES for adapter in import_module(f"tests.battery.adapters.{file.stem}").ADAPTERS]


@pytest.fixture(params=ADAPTERS, ids=lambda adapter: adapter.name)
def subject(request):
    if reason := request.param.exempt.get(request.node.originalname):
        pytest.skip(reason)
    return request.param


@pytest.fixture
def frame(subject):
    return subject.draw(0)
