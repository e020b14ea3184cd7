"""Every public name has a numpydoc docstring that describes exactly its parameters."""

import inspect

import pytest

from tests.manual.api import (
    INTERNAL_FIELDS,
    get_parameters,
    get_public_members,
    is_called_by_users,
    iter_public_names,
    parse_docstring,
)


def collect_public_objects():
    """Return (name, object, whether users call it) for each distinct public class, function and member."""
    objects = {}
    for _, name, value in iter_public_names():
        objects.setdefault(id(value), (name, value, is_called_by_users(name, value)))
        for member_name, member in get_public_members(value).items() if inspect.isclass(value) else ():
            objects.setdefault(id(member), (f"{name}.{member_name}", member, callable(member)))
    return list(objects.values())


PUBLIC_OBJECTS = collect_public_objects()


@pytest.mark.parametrize(("name", "value"), [pytest.param(name, value, id=name) for name, value, _ in PUBLIC_OBJECTS])
def test_a_public_name_has_a_summary(name, value):
    summary = parse_docstring(value).short_description
    assert summary
    assert not summary.startswith(f"{name}(")  # the default docstring of a dataclass


@pytest.mark.parametrize(
    ("name", "value"), [pytest.param(name, value, id=name) for name, value, is_called in PUBLIC_OBJECTS if is_called]
)
def test_every_parameter_is_described(name, value):
    entries = [entry for entry in parse_docstring(value).params if entry.args[0] != "attribute" and entry.description]
    described_names = {part.strip(" *\\") for entry in entries for part in entry.arg_name.split(",")}
    parameters = get_parameters(name, value)
    parameter_names = {parameter.name for parameter in parameters}
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):  # its keywords may be listed singly
        assert described_names >= {p.name for p in parameters if p.kind is not p.VAR_KEYWORD}
        assert len(described_names) >= len(parameter_names)
    else:
        assert described_names - set(INTERNAL_FIELDS.get(name, "").split()) == parameter_names
