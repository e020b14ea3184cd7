"""The manual's links resolve, its table of contents is complete, and its generated sections are current."""

import re

import pytest

from tests.manual.api import PUBLIC_NAMES, iter_public_names
from tests.manual.generate import GENERATED_PAGES, regenerate_page
from tests.manual.pages import PAGES, ROOT, read_prose

STUDY_NAMES = {path.stem.replace("_", "-") for path in ROOT.glob("studies/*.py")}


def find_relative_links(path):
    return [link for link in re.findall(r"\]\(([^)\s]+)\)", read_prose(path)) if not re.match(r"\w+:", link)]


def find_anchors(path):
    headings = re.findall(r"^#+ (.*)", read_prose(path), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading).lower().replace(" ", "-") for heading in headings}


def is_valid_link(path, link):
    name, _, anchor = link.partition("#")
    target = (path.parent / name).resolve() if name else path
    if target.parent.parent == ROOT.resolve() / "reports" and not target.parent.exists():
        return target.parent.name in STUDY_NAMES  # the gate reports a declared study that has no evidence
    return target.exists() and (not anchor or anchor in find_anchors(target))


def test_every_relative_link_resolves():
    links = [(path, link) for path in [*PAGES.values(), ROOT / "CHANGELOG.md"] for link in find_relative_links(path)]
    assert links
    assert not [f"{path.name}: {link}" for path, link in links if not is_valid_link(path, link)]


def test_the_readme_lists_each_page_once():
    listed_pages = re.findall(r"^\| \[.*?\]\(docs/([\w-]+)\.md\)", read_prose(PAGES["README"]), re.MULTILINE)
    assert sorted(listed_pages) == sorted(PAGES.keys() - {"README"})


@pytest.mark.parametrize("page", GENERATED_PAGES)
def test_generated_sections_are_current(page):
    assert PAGES[page].read_text("utf-8") == regenerate_page(page), "run: python -m tests.manual.generate"


@pytest.mark.parametrize("page", PAGES)
def test_examples_import_only_public_names(page):
    public_names = {f"{module_name}.{name}" for module_name, name, _ in iter_public_names()} | PUBLIC_NAMES.keys()
    for module_name, names in re.findall(r"^from (cleverly[\w.]*) import (.*)", PAGES[page].read_text("utf-8"), re.M):
        assert {f"{module_name}.{name.split()[0]}" for name in names.split(",")} <= public_names
