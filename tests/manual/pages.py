"""The manual's pages, and their fenced code blocks."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = {page.stem: page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
# These pages' examples need a workspace, so tests/evidence/test_manual.py runs them.
HARNESS_PAGES = ("studies", "laws", "verdicts", "gate", "r")


def read_code_blocks(page, language="python"):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGES[page].read_text("utf-8"), re.MULTILINE | re.DOTALL)


def read_prose(path):
    return re.sub(r"^```.*?^```", "", path.read_text("utf-8"), flags=re.MULTILINE | re.DOTALL)
