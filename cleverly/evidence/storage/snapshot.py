"""A copy of the workspace's code and data at one instant, which is sent to the workers."""

import io
import os
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Self

import cleverly
from cleverly.evidence.importing import DECLARATION_PACKAGES
from cleverly.evidence.storage.formats import hash_file_content
from cleverly.evidence.workspace import CONFIG_FILE, Workspace
from cleverly.exceptions import DeclarationError

MAX_BYTES = 500_000_000
SOURCE_SUFFIXES = (".py", ".R", ".r")
DATA_DIRECTORIES = (*DECLARATION_PACKAGES, "data")  # included whole


@dataclass(frozen=True)
class Snapshot:
    """Every Python and R file, all of `studies/`, `registry/` and `data/`, and the matches of `ship`."""

    files: dict[str, bytes]

    @classmethod
    def from_workspace(cls, workspace: Workspace) -> Self:
        root = workspace.root
        paths = {root / CONFIG_FILE, *root.glob("canonical/r-*.lock"), *_walk_workspace(root)}
        for pattern in workspace.config.get("ship", []):
            if not isinstance(pattern, str) or pattern.startswith("/") or ".." in PurePosixPath(pattern).parts:
                raise DeclarationError(f"{CONFIG_FILE}: ship must list patterns inside the workspace, not {pattern!r}")
            paths.update(root.glob(pattern))
        sizes = {path: path.stat().st_size for path in paths if path.is_file()}
        if (total_size := sum(sizes.values())) > MAX_BYTES:
            raise DeclarationError(
                f"the workspace would send {total_size / 1e6:,.0f} MB to each worker, and the limit is "
                f"{MAX_BYTES / 1e6:.0f} MB; the largest file is {max(sizes, key=sizes.__getitem__).relative_to(root)}"
            )
        return cls({path.relative_to(root).as_posix(): path.read_bytes() for path in sorted(sizes)})

    @cached_property
    def hashes(self) -> dict[str, str]:
        return {name: hash_file_content(content) for name, content in self.files.items()}

    @property
    def data_files(self) -> list[str]:
        """The sorted names of the files that no import reveals. Any fit may have read them."""
        excluded_suffixes = (*SOURCE_SUFFIXES, ".md", ".lock")
        return sorted(name for name in self.files if not name.endswith(excluded_suffixes) and name != CONFIG_FILE)

    def to_zip(self) -> bytes:
        buffer = io.BytesIO()
        with zipfile.ZipFile(buffer, "w") as archive:
            for name, content in self.files.items():
                archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED, 1)
        return buffer.getvalue()


def _walk_workspace(root: Path) -> Iterator[Path]:
    excluded_paths = {root / "reports", root / "site", Path(cleverly.__file__).resolve().parent}

    def is_excluded(path: Path) -> bool:
        return (
            path.name.startswith(".")
            or path.name in ("__pycache__", "node_modules")
            or path in excluded_paths
            or any((path / marker).exists() for marker in ("pyvenv.cfg", "conda-meta"))
            or path.parent.resolve().is_relative_to(path.resolve())  # a symbolic link to an ancestor
        )

    for directory_name, subdirectories, file_names in os.walk(root, followlinks=True):
        directory = Path(directory_name)
        subdirectories[:] = [name for name in subdirectories if not is_excluded(directory / name)]
        is_data = directory != root and directory.relative_to(root).parts[0] in DATA_DIRECTORIES
        for name in file_names:
            if not name.startswith(".") and (is_data or name.endswith(SOURCE_SUFFIXES)):
                yield directory / name
