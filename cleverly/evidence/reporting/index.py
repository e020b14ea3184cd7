"""The files that summarise all studies: the index page (validation grid) and the support file."""

import contextlib
from collections import Counter, defaultdict
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import quote

from cleverly.evidence.names import PASS
from cleverly.evidence.reporting.markdown import (
    VERDICT_ICONS,
    Markdown,
    escape_markdown,
    format_count_range,
    format_prose,
    format_table,
    render_page,
)
from cleverly.evidence.storage.formats import FORMAT_VERSION, PAGE_FILE, VerdictRecord, read_verdict_record, to_json
from cleverly.exceptions import EvidenceError

TABLE_NAMES = ("accuracy", "agreement", "properties")


def read_records(reports_directory: Path) -> dict[str, VerdictRecord]:
    """Return the verdict record of each study that has a readable one."""
    records: dict[str, VerdictRecord] = {}
    for directory in sorted(reports_directory.glob("[!.]*/")):
        with contextlib.suppress(EvidenceError):  # the gate reports the error under its study
            if record := read_verdict_record(directory):
                records[directory.name] = record
    return records


def render_index_page(reports_directory: Path) -> bytes:
    """Render the page that lists every study and every red cell."""
    records = read_records(reports_directory)
    links = {name: Markdown(f"[{escape_markdown(name)}]({quote(name)}/{PAGE_FILE})") for name in records}
    study_rows, red_rows = [], []
    for name, record in records.items():
        cells = record["cells"]
        totals = Counter(cell["table"] for cell in cells)
        pass_counts = Counter(cell["table"] for cell in cells if cell["verdict"] == PASS)
        study_rows.append(
            [
                links[name],
                record["headline"].partition(":")[0],
                *(f"{pass_counts[table]} of {totals[table]}" if totals[table] else "" for table in TABLE_NAMES),
                ", ".join(record["comparators"]) or "none",
                format_count_range(record["sizes"]),
                format_count_range([cell["count"] for cell in cells]),
            ]
        )
        for cell in cells:
            if cell["verdict"] == PASS:
                continue
            policy = " ".join(cell["reporting"]["reason"].split()) if "reporting" in cell else "gated"
            verdict = f"{VERDICT_ICONS[cell['verdict']]} {cell['verdict']}"
            red_rows.append([links[name], cell["id"], verdict, cell.get("why"), format_prose(policy)])
    return render_page(
        "index.md.j2",
        reports_directory / PAGE_FILE,
        records=records,
        links=links,
        cell_count=sum(len(record["cells"]) for record in records.values()),
        study_table=format_table(["study", "verdict", *TABLE_NAMES, "comparators", "n", "replications"], study_rows),
        red_count=len(red_rows),
        red_cell_table=format_table(["study", "cell", "result", "reason", "policy"], red_rows),
    )


def render_support_file(records: Mapping[str, VerdictRecord]) -> bytes:
    """Map each supported configuration to its studies, as JSON. A red cell in any study excludes a configuration."""
    excluded = {configuration for record in records.values() for configuration in record.get("doubts", ())}
    studies = defaultdict[str, list[str]](list)
    for study, record in records.items():
        for configuration in set(record.get("supports", ())) - excluded:
            studies[configuration].append(study)
    return to_json({"format": FORMAT_VERSION, "configurations": dict(sorted(studies.items()))})
