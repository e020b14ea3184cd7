"""The generated sections of the manual. `python -m tests.manual.generate` rewrites them.

Each section lies between `<!-- generated: NAME -->` and `<!-- end -->` in its page.
"""

import re

from cleverly.availability.tables import format_capability_tables, format_incompatibilities, format_table
from cleverly.availability.terms import TERMS_BY_KEYWORD
from tests.manual.api import render_reference
from tests.manual.pages import PAGES

GENERATED_PAGES = ("api", "methods")


def format_term_tables():
    return "\n\n".join(
        format_table([f"`{keyword}=`", "meaning"], [[f"`{term}`", text] for term, text in terms.items()])
        for keyword, terms in TERMS_BY_KEYWORD.items()
    )


RENDERERS = {
    "reference": render_reference,
    "terms": format_term_tables,
    "capabilities": format_capability_tables,
    "incompatibilities": format_incompatibilities,
}


def regenerate_page(page):
    text, section_count = re.subn(
        r"(<!-- generated: (\w+) -->).*?(<!-- end -->)",
        lambda match: f"{match[1]}\n\n{RENDERERS[match[2]]()}\n\n{match[3]}",
        PAGES[page].read_text("utf-8"),
        flags=re.DOTALL,
    )
    assert section_count, f"{page} has no generated section"
    return text


if __name__ == "__main__":
    for page in GENERATED_PAGES:
        PAGES[page].write_text(regenerate_page(page), "utf-8")
