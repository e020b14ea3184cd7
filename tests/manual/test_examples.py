"""Each page's examples run as written, and print what the page shows. A new page needs no entry here."""

import re
import warnings

import matplotlib
import pytest
from matplotlib import pyplot

from cleverly import DataWarning
from tests.manual.pages import HARNESS_PAGES, PAGES, ROOT, read_code_blocks

CONTINUATION_PAGES = {"tmle": ("diagnostics", "sensitivity", "learners")}  # a page, and those that use its variables
DEPENDENT_PAGES = {*HARNESS_PAGES, *(page for pages in CONTINUATION_PAGES.values() for page in pages)}
PAGES_WITH_WARNINGS = ("hazard",)  # pages that say that an example warns
SUPPORT_LABEL = re.compile(r"^(Supported by|Experimental \().*\n", re.MULTILINE)  # it changes with the evidence


@pytest.fixture(autouse=True)
def temporary_working_directory(monkeypatch, tmp_path):
    matplotlib.use("agg")
    (tmp_path / "docs").symlink_to(ROOT / "docs")
    monkeypatch.chdir(tmp_path)
    yield
    pyplot.close("all")


@pytest.mark.filterwarnings("error", "ignore::cleverly.SparseInfluenceWarning")
@pytest.mark.parametrize(
    "first_page", [page for page in PAGES if page not in DEPENDENT_PAGES and read_code_blocks(page, "python")]
)
def test_examples_print_the_documented_output(first_page, capsys):
    pages, scope = (first_page, *CONTINUATION_PAGES.get(first_page, ())), {}
    if first_page in PAGES_WITH_WARNINGS:
        warnings.simplefilter("ignore", DataWarning)
    for page in pages:
        for example in read_code_blocks(page, "python"):
            exec(example, {} if page == "README" else scope)  # each of the README's stands alone
    expected_output = "".join(text for page in pages for text in read_code_blocks(page, "text"))
    assert SUPPORT_LABEL.sub("", capsys.readouterr().out) == SUPPORT_LABEL.sub("", expected_output)
