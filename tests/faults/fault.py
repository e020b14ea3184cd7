"""A deliberate fault: one edit of the package's source, and the test that should catch it."""

from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PACKAGE = ROOT / "cleverly"


@dataclass(frozen=True)
class Fault:
    name: str
    file: str  # within the package
    old: str  # occurs exactly once there
    new: str
    test: str  # within tests/: a file, or `file::function`

    def apply_to_source(self) -> str:
        """Return the file's source with the fault injected."""
        path = PACKAGE / self.file
        source = path.read_text(encoding="utf-8") if path.exists() else ""
        if (count := source.count(self.old)) != 1:
            raise LookupError(
                f"The old text of {self.name!r} occurs {count} times in cleverly/{self.file}. "
                "Write the same fault against the current source in tests/faults/table.py."
            )
        return source.replace(self.old, self.new)
