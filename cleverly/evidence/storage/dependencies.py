"""The dependencies of stored rows: what the fitting processes imported, and the current version of each.

A dependency is `python` or `package:NAME` with a version, or one of these with a hash of its content:
`file:PATH` in the workspace, or `module:PATH` installed from a directory, a local wheel or git, where a
version does not identify the code.
"""

import importlib.metadata
import importlib.util
import sys
from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import NamedTuple

from cleverly.evidence.importing import get_declaration_modules
from cleverly.evidence.storage.formats import hash_file_content
from cleverly.evidence.storage.snapshot import Snapshot

type Dependencies = dict[str, str]  # name -> version or hash

PYTHON_VERSION = f"{sys.version_info.major}.{sys.version_info.minor}"
DATA_FILE_NAMES = "names:the data files"  # a hash of their names, which detects an added file
UNTRACKED_MODULES = (
    # These determine verdicts and pages, which are always recomputed, and never the value of a row.
    *(f"cleverly.evidence.{name}" for name in ("claims", "verdicts", "reporting", "commands", "external")),
    "_sysconfigdata",  # in the standard library, but not in sys.stdlib_module_names
)


class ImportTracker:
    """Records the modules that this process imports. Each is hashed when `scan_modules` first finds it.

    A lazy import enters `sys.modules` when it is resolved, so it is recorded only if a fit can have used it.
    """

    def __init__(self, root: Path, ignored_modules: Iterable[str]) -> None:
        self.root, self.scanned_modules = root, set(ignored_modules)
        self.dependencies = {"python": PYTHON_VERSION}

    def skip_declaration_modules(self) -> None:
        """Ignore the modules imported so far from `studies/` and `registry/`, which the fingerprints cover."""
        self.scanned_modules.update(get_declaration_modules())

    def scan_modules(self) -> Dependencies:
        """Record the modules imported since the last call, and return every dependency so far."""
        for key in sys.modules.keys() - self.scanned_modules:
            self.scanned_modules.add(key)
            attributes = getattr(sys.modules.get(key), "__dict__", {})  # reading it resolves no lazy import
            name = getattr(attributes.get("__spec__"), "name", key)  # the key may be an alias
            if attributes.get("__file__") and not name.startswith(UNTRACKED_MODULES):
                self.dependencies |= self._describe_module(name.partition(".")[0], Path(attributes["__file__"]))
        return self.dependencies

    def _describe_module(self, package: str, path: Path) -> Dependencies:
        if path.is_relative_to(self.root):
            name = f"file:{path.relative_to(self.root).as_posix()}"
        elif package in sys.stdlib_module_names:
            return {}
        elif releases := [release for release in _find_releases(package) if path.is_relative_to(release.location)]:
            return {f"package:{release.name}": release.version for release in releases}
        elif (location := _locate_package(package)) and path.is_relative_to(location):
            name = f"module:{Path(package, path.relative_to(location)).as_posix()}"
        else:
            return {}
        return {name: hash_file_content(path.read_bytes())} if path.is_file() else {}


class DependencyVersions:
    """The current version or hash of any dependency, or "absent". Each lookup is cached."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self.cache = {"python": PYTHON_VERSION, DATA_FILE_NAMES: hash_file_content(repr(snapshot.data_files).encode())}

    def __getitem__(self, dependency: str) -> str:
        if dependency not in self.cache:
            kind, _, name = dependency.partition(":")
            self.cache[dependency] = self._find_version(kind, name) or "absent"
        return self.cache[dependency]

    def select(self, dependencies: Iterable[str]) -> Dependencies:
        return {name: self[name] for name in dependencies}

    @property
    def data_dependencies(self) -> Dependencies:
        return self.select([DATA_FILE_NAMES, *(f"file:{name}" for name in self.snapshot.data_files)])

    def describe_changes(self, recorded: Dependencies) -> list[str]:
        """Name each dependency whose current version differs from the `recorded` one."""
        return [
            f"{name.removeprefix('package:')} {version} (here {self[name]})"
            if name.startswith(("package:", "python"))
            else name.partition(":")[2]
            for name, version in sorted(recorded.items())
            if self[name] != version
        ]

    def _find_version(self, kind: str, name: str) -> str | None:
        if kind == "file":
            return self.snapshot.hashes.get(name)
        if kind == "package":
            return next((distribution.version for distribution in importlib.metadata.distributions(name=name)), None)
        package, _, relative_path = name.partition("/")
        path = location / relative_path if (location := _locate_package(package)) else None
        return hash_file_content(path.read_bytes()) if path and path.is_file() else None


def _locate_package(package: str) -> Path | None:
    """Return a top-level package's directory, or a top-level module's file."""
    try:
        spec = importlib.util.find_spec(package)
    except ImportError, ValueError:
        return None
    location = spec and next(iter(spec.submodule_search_locations or ()), spec.origin)
    return Path(location) if location else None


class Release(NamedTuple):
    """A distribution installed from a package index, whose version therefore identifies its code."""

    name: str
    version: str
    location: Path


@cache
def _find_releases(package: str) -> list[Release]:
    releases = []
    for distribution in _index_distributions().get(package, []) if package != "cleverly" else []:
        location = Path(str(distribution.locate_file("")))
        # The egg-info of a source tree has no RECORD, and is outside site-packages.
        is_installed = distribution.read_text("RECORD") or location.name.endswith("-packages")
        is_conda = "conda" in (distribution.read_text("INSTALLER") or "")
        if is_installed and (is_conda or not distribution.read_text("direct_url.json")):
            releases.append(Release(distribution.name, distribution.version, location))
    return releases


@cache
def _index_distributions() -> dict[str, list[importlib.metadata.Distribution]]:
    """Map top-level names to distributions. `packages_distributions` checks every file, and is ten times slower."""
    index = defaultdict(list)
    for distribution in importlib.metadata.distributions():
        lines = (distribution.read_text("RECORD") or distribution.read_text("top_level.txt") or "").splitlines()
        for name in {line.partition("/")[0].partition(",")[0] for line in lines}:
            if not name.endswith("-info"):
                index[name.partition(".")[0]].append(distribution)
    return index
