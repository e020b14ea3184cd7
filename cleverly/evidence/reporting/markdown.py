"""Format numbers, verdicts and user-supplied text as Markdown, and render pages from templates.

User-supplied text is escaped so that it stays literal both on GitHub and in MkDocs.
"""

import math
import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import jinja2

from cleverly.evidence.names import FAIL, PASS, PENDING, UNRESOLVED
from cleverly.evidence.reporting.terminal import sanitize_text
from cleverly.evidence.verdicts.judge import CellResult, ClauseResult
from cleverly.evidence.verdicts.measures import EXACT
from cleverly.exceptions import EvidenceError

VERDICT_ICONS = {PASS: "✅", UNRESOLVED: "⚠️", PENDING: "⏳", FAIL: "❌"}
BLOCK_MARKER = re.compile(r"^<!-- (?:generated: [\w-]+|/generated) -->$", re.MULTILINE)
GENERATED_BLOCK = re.compile(r"^<!-- generated: ([\w-]+) -->$.*?^<!-- /generated -->$", re.MULTILINE | re.DOTALL)


class Markdown(str):
    """A string that is already valid Markdown, and is not escaped again."""


def escape_markdown(value: Any) -> Markdown:
    if isinstance(value, Markdown):
        return value
    text = re.sub(r"[&<>|~$]", lambda match: f"&#{ord(match[0])};", sanitize_text(value))
    return Markdown(re.sub(r"[\\`*\[\]{}]|(?<!&)#|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", text))


def format_code(value: Any) -> Markdown:
    """Format `value` as a code span, or as escaped text if a code span cannot hold it safely."""
    text = sanitize_text(value)
    return escape_markdown(text) if re.search(r"[`|<\\]", text) or not text.strip() else Markdown(f"`{text}`")


def format_prose(text: str) -> Markdown:
    """Format an author's paragraphs. Text between backticks becomes a code span, and all other text is literal."""

    def format_paragraph(paragraph: str) -> str:
        parts = re.split(r"(?<!`)`([^`]+)`(?!`)", " ".join(paragraph.split()))
        return "".join(format_code(part) if index % 2 else escape_markdown(part) for index, part in enumerate(parts))

    return Markdown("\n\n".join(map(format_paragraph, re.split(r"\n\s*\n", text.strip()))))


def format_table(header: Sequence[str], rows: Collection[Sequence[Any]]) -> Markdown:
    """Format a table, or return an empty string if it has no rows."""
    lines = [header, ["---"] * len(header), *rows] if rows else []
    return Markdown("\n".join(f"| {' | '.join(map(escape_markdown, line))} |" for line in lines))


def format_number(value: float, scale: float = 1.0) -> str:
    """Format `value` with four decimals, or with more if that shows under three significant digits of `scale`."""
    if not math.isfinite(value):
        return "n/a" if math.isnan(value) else f"{value}"
    decimals = max(4, 2 - math.floor(math.log10(scale))) if 0 < scale < math.inf else 4
    return f"{value:z.{min(decimals, 15)}f}"


def format_count_range(counts: Collection[int]) -> str:
    """Format the minimum and maximum, or the single value if they are equal. Zero means unknown, and is omitted."""
    return " to ".join(f"{count:,}" for count in sorted({min(counts), max(counts)}) if count)


def format_measurement(result: ClauseResult) -> str:
    """Format a clause's value and interval, and its margin if that is declared in another unit."""
    interval, measure = result.interval, result.clause.measure
    if measure.method == EXACT:
        return f"{interval.value:.2g}"
    value, low, high = (format_number(x, interval.unit) for x in (interval.value, interval.low, interval.high))
    margin = max(map(abs, result.clause.get_margins(interval.unit)))
    suffix = f", margin {format_number(margin, interval.unit)}" if measure.unit and math.isfinite(margin) else ""
    return f"{value} ({low} to {high}){suffix}"


def describe_verdict_reason(result: CellResult) -> str:
    """Return the reason for a cell's verdict, in one line."""
    if result.verdict == PENDING or result.exceeds_failure_budget:
        return result.objection
    return f"needs {result.deciding_result.clause.description}; measured {format_measurement(result.deciding_result)}"


def format_verdict(result: CellResult) -> str:
    word = "equivalent" if result.verdict == PASS and result.cell.table == "agreement" else result.verdict
    notes = ["coverage above 0.99"] if result.has_overcoverage else []
    if result.cell.reporting:
        notes.append("reporting")
    return f"{VERDICT_ICONS[result.verdict]} {word}" + (f" ({', '.join(notes)})" if notes else "")


def format_replication_count(result: CellResult) -> str:
    return f"{result.count:,}" + (f" ({result.failure_count:,} failed)" if result.failure_count else "")


def render_page(template: str, path: Path, /, **context: Any) -> bytes:
    """Render `template`, and merge its generated blocks into the page at `path`, if that exists.

    The author's text outside the blocks is preserved. Blocks that the page lacks are appended.
    """
    generated = TEMPLATES.get_template(template).render(**context)
    if not path.is_file():
        return generated.encode()
    page = path.read_text("utf-8-sig", "surrogateescape")
    closing_flags = ["/" in marker for marker in BLOCK_MARKER.findall(page)]
    if closing_flags != [False, True] * (len(closing_flags) // 2):
        raise EvidenceError(
            f"{path.parent.name}/{path.name} has an unpaired `generated` marker; "
            "restore the missing marker, which separates your text from generated text"
        )
    blocks = {match[1]: match[0] for match in GENERATED_BLOCK.finditer(generated)}
    page = GENERATED_BLOCK.sub(lambda match: blocks.pop(match[1], ""), page)
    if blocks:
        page = "\n\n".join([page.rstrip("\n"), *blocks.values()]).lstrip("\n") + "\n"
    return page.encode(errors="surrogateescape")


TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("cleverly.evidence.reporting"),
    finalize=escape_markdown,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
TEMPLATES.filters |= {"code": format_code, "prose": format_prose}
