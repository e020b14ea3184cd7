"""Replace a study's directory atomically: a reader sees all of the old files or all of the new."""

import ctypes
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

lazy from filelock import FileLock, Timeout

from cleverly.exceptions import CleverlyError

FIGURES_DIRECTORY = "figures"  # entirely generated, so any other SVG file in it is removed
AT_FDCWD, RENAME_EXCHANGE = -100, 2  # constants of renameat2(2)


@dataclass(frozen=True)
class Destination:
    """The directory to which one study publishes, and the directory of its lock and checkpoints."""

    directory: Path
    state_directory: Path

    @property
    def checkpoint_path(self) -> Path:
        return self.state_directory / f"{self.directory.name}.sqlite"

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Hold the study's write lock, and recover from an interrupted publication."""
        write_file_atomically(self.state_directory / ".gitignore", b"*\n")
        try:
            acquired_lock = FileLock(self.state_directory / f"{self.directory.name}.lock").acquire(timeout=0)
        except Timeout:
            raise CleverlyError(f"another command is writing {self.directory.name}; wait for it to finish") from None
        with acquired_lock:
            _restore_directory(self.directory)
            yield


def find_outdated_files(directory: Path, files: Mapping[str, bytes]) -> list[str]:
    """Return the names that `publish_files` would write or remove."""
    figures = {f"{FIGURES_DIRECTORY}/{path.name}" for path in (directory / FIGURES_DIRECTORY).glob("*.svg")}
    changed = [name for name, content in files.items() if not has_content(directory / name, content)]
    return changed + sorted(figures - files.keys())


def has_content(path: Path, content: bytes) -> bool:
    """Compare a file with `content`, allowing for a checkout that changed a text file's line endings."""
    if not path.is_file():
        return False
    actual = path.read_bytes()
    return actual == content or (path.suffix != ".parquet" and actual.replace(b"\r\n", b"\n") == content)


def publish_files(directory: Path, files: Mapping[str, bytes]) -> None:
    """Write `files` into `directory`. Unchanged files keep their timestamps, and an author's files are kept."""
    outdated_names = find_outdated_files(directory, files)
    if not outdated_names:
        return
    directory = directory.resolve()
    staging, backup = _get_temporary_paths(directory)
    _restore_directory(directory)
    try:
        if directory.exists():
            shutil.copytree(directory, staging, symlinks=True)
        for name in outdated_names:
            (staging / name).unlink(missing_ok=True)
            if name in files:
                (staging / name).parent.mkdir(parents=True, exist_ok=True)
                (staging / name).write_bytes(files[name])
        for path in filter(Path.is_file, staging.rglob("*")):
            with path.open("rb") as file:
                os.fsync(file.fileno())
        if not directory.exists():
            staging.rename(directory)
        elif not _swap_directories(staging, directory):
            directory.rename(backup)
            staging.rename(directory)
    finally:
        _restore_directory(directory)


def write_file_atomically(path: Path, content: bytes) -> None:
    if not has_content(path, content):
        path.parent.mkdir(parents=True, exist_ok=True)
        temporary_path = path.with_name(f".{path.name}.{os.getpid()}")
        try:
            temporary_path.write_bytes(content)
            temporary_path.replace(path)
        finally:
            temporary_path.unlink(missing_ok=True)


def _get_temporary_paths(directory: Path) -> tuple[Path, Path]:
    return directory.with_name(f".{directory.name}.new"), directory.with_name(f".{directory.name}.old")


def _restore_directory(directory: Path) -> None:
    """Roll back a publication that stopped between its two renames, and delete its temporary directories."""
    staging, backup = _get_temporary_paths(directory)
    if backup.exists() and not directory.exists():
        backup.rename(directory)
    for path in (staging, backup):
        shutil.rmtree(path, ignore_errors=True)


def _swap_directories(first: Path, second: Path) -> bool:
    """Swap two directories atomically, as Linux's local file systems can. Returns False elsewhere, as on NFS."""
    rename = getattr(ctypes.CDLL(None), "renameat2", None)
    return rename is not None and rename(AT_FDCWD, bytes(first), AT_FDCWD, bytes(second), RENAME_EXCHANGE) == 0
