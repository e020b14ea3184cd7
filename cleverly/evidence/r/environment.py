"""Locate R, and install the pinned R environment from conda-forge."""

import hashlib
import importlib.util
import os
import platform
import shutil
import sys
from pathlib import Path
lazy import asyncio
lazy from concurrent.futures import ThreadPoolExecutor

lazy import rattler
lazy from filelock import FileLock

from cleverly.evidence.workspace import Workspace, WorkspacePath, get_cache_directory
from cleverly.exceptions import CleverlyError

BASE_PACKAGES = ("r-base=4.5", "rpy2=3.6", "python=3.12")  # host.py runs under this Python
DEFAULT_PACKAGES = ("r-tmle=2.1.1",)
COMPLETION_MARKER = ".cleverly-complete"
# The pinned R ignores the user's libraries and startup files.
ISOLATION_VARIABLES = {"R_LIBS": "", "R_LIBS_USER": "NULL", "R_PROFILE_USER": os.devnull, "R_ENVIRON_USER": os.devnull}


def find_interpreter(workspace: Workspace) -> tuple[str, dict[str, str]] | None:
    """Return a Python that has rpy2, and its environment variables: the configured one, the pinned one or this one."""
    if python := os.environ.get("CLEVERLY_R_PYTHON") or workspace.config.get("r", {}).get("python"):
        return (python, {}) if shutil.which(python) else None
    prefix = _get_prefix(read_locked_builds(workspace))
    if (prefix / COMPLETION_MARKER).exists():
        path = f"{prefix / 'bin'}{os.pathsep}{os.environ.get('PATH', '')}"
        return str(prefix / "bin" / "python"), {"R_HOME": str(prefix / "lib" / "R"), "PATH": path} | ISOLATION_VARIABLES
    return (sys.executable, {}) if importlib.util.find_spec("rpy2") and shutil.which("R") else None


def get_library_paths(workspace: Workspace) -> tuple[str, ...]:
    """Return the additional R libraries, which hold packages that conda-forge lacks."""
    paths = os.environ.get("CLEVERLY_R_LIBRARY", "").split(os.pathsep)
    paths += workspace.config.get("r", {}).get("libraries", [])
    return tuple(str(workspace.root / Path(path).expanduser()) for path in paths if path)


def read_locked_builds(workspace: Workspace) -> list[str]:
    """Return the lock file's `name=version=build` lines, or none if it was solved for other requirements."""
    path = _get_lock_path(workspace)
    lines = path.read_text().splitlines() if path.is_file() else []
    return lines[1:] if lines[:1] == [_format_lock_header(workspace)] else []


def install_r(root: WorkspacePath = None) -> Path:
    """Build the workspace's R environment from conda-forge, unless it is already installed.

    The machine needs neither R nor conda. The first installation on a platform writes the exact builds to
    `canonical/r-*.lock`, and later installations use them.

    Parameters
    ----------
    root : str or Path, optional
        A directory inside the workspace. The default is the current directory.

    Returns
    -------
    Path
        The environment's directory, under `cleverly/` in the user's cache directory.

    Raises
    ------
    CleverlyError
        If the packages cannot be solved, downloaded or installed.
    """
    workspace = Workspace.find(root)
    prefix = _get_prefix(read_locked_builds(workspace))
    if (prefix / COMPLETION_MARKER).exists():
        return prefix
    with ThreadPoolExecutor(1) as executor:  # a notebook's thread already runs an event loop
        try:
            return executor.submit(asyncio.run, _build_environment(workspace)).result()
        except Exception as error:
            raise CleverlyError(f"the R environment could not be built from conda-forge: {error}") from error


async def _build_environment(workspace: Workspace) -> Path:
    builds = read_locked_builds(workspace)
    requirements = ["{} =={} {}".format(*build.split("=")) for build in builds] or _get_requirements(workspace)
    records = await rattler.solve(["conda-forge"], requirements, virtual_packages=rattler.VirtualPackage.detect())
    if not builds:
        builds = sorted(f"{record.name.normalized}={record.version}={record.build}" for record in records)
        lock_path = _get_lock_path(workspace)
        lock_path.parent.mkdir(exist_ok=True)
        lock_path.write_text("\n".join([_format_lock_header(workspace), *builds, ""]))
    prefix = _get_prefix(builds)
    prefix.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{prefix}.lock"):
        if not (prefix / COMPLETION_MARKER).exists():
            await rattler.install(records, prefix, execute_link_scripts=True, show_progress=sys.stderr.isatty())
            (prefix / COMPLETION_MARKER).touch()
    return prefix


def _get_requirements(workspace: Workspace) -> list[str]:
    return [*BASE_PACKAGES, *workspace.config.get("r", {}).get("packages", DEFAULT_PACKAGES)]


def _format_lock_header(workspace: Workspace) -> str:
    return f"# Format 1. The conda-forge builds for: {' '.join(_get_requirements(workspace))}"


def _get_lock_path(workspace: Workspace) -> Path:
    return workspace.root / "canonical" / f"r-{sys.platform}-{platform.machine()}.lock"


def _get_prefix(builds: list[str]) -> Path:
    return get_cache_directory() / f"r-{hashlib.sha256(' '.join(builds).encode()).hexdigest()[:12]}"
