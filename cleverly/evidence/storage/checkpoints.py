"""The finished batches of a run that has not yet published, in one SQLite file."""

import json
import sqlite3
from collections.abc import Iterable, Iterator
from pathlib import Path

from cleverly.evidence.storage.dependencies import Dependencies, DependencyVersions

# The table names end in the format version.
SETUP_SQL = """
PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;
CREATE TABLE IF NOT EXISTS code_1 (id INTEGER PRIMARY KEY, entries TEXT, r_version TEXT);
CREATE TABLE IF NOT EXISTS batch_1 (identity TEXT, code INTEGER, seconds REAL, rows BLOB);
"""

type StoredBatch = tuple[str, float, bytes]  # a hash of the job and its fingerprint, the fit seconds, the rows


class CheckpointStore:
    """Stores each batch with the dependencies that produced it, and returns it only while they are unchanged."""

    def __init__(self, path: Path) -> None:
        self.version_ids: dict[tuple[str, str], int | None] = {}
        self.database = sqlite3.connect(path)
        self.database.executescript(SETUP_SQL)

    def iter_valid_batches(self, versions: DependencyVersions) -> Iterator[tuple[Dependencies, str, StoredBatch]]:
        """Yield each batch whose dependencies are current, after its dependencies and R version."""
        for version_id, dependency_json, r_version in self.database.execute("SELECT * FROM code_1").fetchall():
            if not versions.describe_changes(dependencies := json.loads(dependency_json)):
                query = "SELECT identity, seconds, rows FROM batch_1 WHERE code = ?"
                for batch in self.database.execute(query, (version_id,)):
                    yield dependencies, r_version, batch

    def add_batches(self, dependencies: Dependencies, r_version: str, batches: Iterable[StoredBatch]) -> None:
        key = json.dumps(dependencies), r_version
        with self.database:
            version_id = self.version_ids.get(key)
            if version_id is None:
                version_id = self.database.execute("INSERT INTO code_1 VALUES (NULL, ?, ?)", key).lastrowid
            records = [(job_hash, version_id, seconds, rows) for job_hash, seconds, rows in batches]
            self.database.executemany("INSERT INTO batch_1 VALUES (?, ?, ?, ?)", records)
        self.version_ids[key] = version_id

    def close(self) -> None:
        self.database.close()


def delete_checkpoints(path: Path) -> None:
    for suffix in ("-wal", ""):
        path.with_name(path.name + suffix).unlink(missing_ok=True)
