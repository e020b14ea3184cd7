"""The file names, checksums and versioned JSON of a study's directory. Imports no numerical library."""

import hashlib
import json
from functools import partial
from pathlib import Path
from typing import Any

from cleverly.exceptions import EvidenceError

FORMAT_VERSION = 1
ROWS_FILE = "rows.parquet"
MANIFEST_FILE = "manifest.json"
VERDICTS_FILE = "verdicts.json"
PAGE_FILE = "README.md"
VERDICT_RECORD_KEYS = {"study", "aim", "headline", "counts", "sizes", "comparators", "limits", "amendments", "cells"}

type VerdictRecord = dict[str, Any]  # the content of verdicts.json


class NewerFormatError(EvidenceError):
    """A later release wrote the file, so it must not be overwritten."""


def compute_checksum(content: bytes | str) -> str:
    return hashlib.sha256(content.encode() if isinstance(content, str) else content).hexdigest()


def hash_file_content(content: bytes) -> str:
    """Return a short hash that does not depend on the line endings of a checkout."""
    return compute_checksum(content.replace(b"\r\n", b"\n"))[:16]


def parse_versioned_json(content: bytes, file_name: str) -> dict[str, Any]:
    document = json.loads(content)
    if document["format"] > FORMAT_VERSION:
        raise NewerFormatError(
            f"{file_name} has format {document['format']}; upgrade cleverly, which reads up to {FORMAT_VERSION}"
        )
    return document


def to_json(document: dict[str, Any]) -> bytes:
    """Serialize with one line for each item of a top-level list or object, which keeps a diff readable."""
    dump = partial(json.dumps, ensure_ascii=False, allow_nan=False)

    def format_value(value: Any) -> str:
        if value and isinstance(value, list):
            return "[\n" + ",\n".join(f"  {dump(item)}" for item in value) + "\n ]"
        if value and isinstance(value, dict):
            return "{\n" + ",\n".join(f"  {dump(key)}: {dump(item)}" for key, item in value.items()) + "\n }"
        return dump(value)

    body = ",\n".join(f" {dump(key)}: {format_value(value)}" for key, value in document.items())
    return f"{{\n{body}\n}}\n".encode()


def read_verdict_record(directory: Path) -> VerdictRecord | None:
    path = directory / VERDICTS_FILE
    return parse_verdict_record(path.read_bytes()) if path.is_file() else None


def parse_verdict_record(content: bytes) -> VerdictRecord:
    try:
        record = parse_versioned_json(content, VERDICTS_FILE)
        if missing_keys := VERDICT_RECORD_KEYS - record.keys():
            raise KeyError(min(missing_keys))
    except (ValueError, KeyError, TypeError) as error:
        raise EvidenceError(f"{VERDICTS_FILE} cannot be read ({type(error).__name__}: {error})") from None
    return record
