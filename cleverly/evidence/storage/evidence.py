"""A study's stored rows with their manifest."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Self

import pyarrow as pa

from cleverly.evidence.names import SeriesKey
from cleverly.evidence.rows import from_parquet
from cleverly.evidence.storage.dependencies import Dependencies
from cleverly.evidence.storage.fingerprints import Fingerprint
from cleverly.evidence.storage.formats import (
    FORMAT_VERSION,
    MANIFEST_FILE,
    ROWS_FILE,
    compute_checksum,
    parse_versioned_json,
    to_json,
)
from cleverly.exceptions import EvidenceError


@dataclass(frozen=True)
class SeriesEntry:
    """One series in a manifest. The field names are the stored JSON keys."""

    fingerprint: Fingerprint
    count: int  # stored replications
    seconds: float  # duration of one fit
    pending: str = ""  # the reason that replications are missing
    samples: float | None = None  # digest of the first samples; it detects a changed law in any module
    # The configuration of each estimand that reported the same one in every replication.
    configurations: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Evidence:
    """The content of `rows.parquet` and `manifest.json`. It is empty for a study that has never run."""

    entries: dict[SeriesKey, SeriesEntry] = field(default_factory=dict)
    rows: dict[SeriesKey, pa.Table] = field(default_factory=dict)
    dependencies: Dependencies = field(default_factory=dict)  # what the fits imported or could read
    r_version: str = ""
    parquet: bytes = b""
    declaration_hashes: Dependencies = field(default_factory=dict)  # of the files that declare the study

    @property
    def pending_keys(self) -> set[SeriesKey]:
        return {key for key, entry in self.entries.items() if entry.pending}

    @classmethod
    def read(cls, directory: Path) -> Self:
        return cls.parse(lambda name: (directory / name).read_bytes() if (directory / name).is_file() else None)

    @classmethod
    def parse(cls, read_file: Callable[[str], bytes | None]) -> Self:
        """Parse the files that `read_file(name)` returns, with None for one that is absent."""
        manifest_json, parquet = read_file(MANIFEST_FILE), read_file(ROWS_FILE)
        if manifest_json is None and parquet is None:
            return cls()
        if manifest_json is None or parquet is None:
            raise EvidenceError(f"{MANIFEST_FILE if manifest_json is None else ROWS_FILE} is missing")
        try:
            manifest = parse_versioned_json(manifest_json, MANIFEST_FILE)
            if manifest["checksums"][ROWS_FILE] != compute_checksum(parquet):
                raise EvidenceError(f"{ROWS_FILE} does not match its checksum, so it was altered")
            entries = {}
            for item in manifest["series"]:
                key = item.pop("scenario"), item.pop("implementation")
                entries[key] = SeriesEntry(Fingerprint(**item.pop("fingerprint")), **item)
            dependencies, declaration_hashes = dict(manifest["code"]), dict(manifest.get("declared_in", {}))
            return cls(entries, from_parquet(parquet), dependencies, manifest["r"], parquet, declaration_hashes)
        except (KeyError, TypeError, ValueError, AttributeError, pa.ArrowException) as error:
            raise EvidenceError(
                f"{MANIFEST_FILE} or {ROWS_FILE} cannot be read ({type(error).__name__}: {error})"
            ) from None

    def to_files(self) -> dict[str, bytes]:
        """Return the content of each file by name. Rows produced outside the harness have no manifest."""
        if not self.entries:
            return {ROWS_FILE: self.parquet}
        manifest = {
            "format": FORMAT_VERSION,
            "checksums": {ROWS_FILE: compute_checksum(self.parquet)},
            "series": [
                {"scenario": scenario, "implementation": implementation, **asdict(entry)}
                for (scenario, implementation), entry in sorted(self.entries.items())
            ],
            "r": self.r_version,
            "code": dict(sorted(self.dependencies.items())),
            "declared_in": dict(sorted(self.declaration_hashes.items())),
        }
        return {ROWS_FILE: self.parquet, MANIFEST_FILE: to_json(manifest)}
