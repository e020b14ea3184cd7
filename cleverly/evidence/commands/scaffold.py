"""`cleverly init`, `new` and `copy`. None of them overwrites a file."""

import re
import zlib
from collections.abc import Sequence
from pathlib import Path

from cleverly.evidence.names import describe_unknown_name
from cleverly.evidence.workspace import CONFIG_FILE, Workspace, WorkspacePath
from cleverly.exceptions import CleverlyError

PACKAGE_DIRECTORY = Path(__file__).parent.parent
SHIPPED_PATTERNS = ("canonical/*.R", "registry/[!_]*.py")


def init(folder: str | Path) -> list[Path]:
    """Create a workspace that contains a working study named `starter`.

    Parameters
    ----------
    folder : str or Path
        The workspace's root directory, which is created if it does not exist.

    Returns
    -------
    list of Path
        The files that were created.

    Raises
    ------
    CleverlyError
        If `cleverly.toml` or `studies/starter.py` already exists. Nothing is written.
    """
    root = Path(folder)
    files = {root / CONFIG_FILE: _read_template(CONFIG_FILE), root / "studies/starter.py": _read_template("starter.py")}
    if not (root / ".gitattributes").exists():
        files[root / ".gitattributes"] = b"*.parquet binary\n"
    paths = _create_files(files)
    for name in ("registry", "canonical", "reports"):
        (root / name).mkdir(exist_ok=True)
    return paths


def new(name: str, *, root: WorkspacePath = None) -> list[Path]:
    """Add a runnable study file from the template, with a seed derived from its name.

    Parameters
    ----------
    name : str
        The study's name: at most 80 letters, digits and hyphens.
    root : str or Path, optional
        A directory inside the workspace. The default is the current directory.

    Returns
    -------
    list of Path
        The file that was created.

    Raises
    ------
    CleverlyError
        If `name` is invalid, or the study already exists.
    """
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,79}", name):
        raise CleverlyError(f"a study's name must be at most 80 letters, digits and hyphens, not {name!r}")
    workspace, name = Workspace.find(root), name.replace("_", "-")
    path = workspace.study_files.get(name, workspace.root / "studies" / f"{name.replace('-', '_')}.py")
    seed = zlib.crc32(name.encode())
    return _create_files({path: _read_template("starter.py").replace(b"seed=1,", b"seed=%d," % seed)})


def copy(names: str | Sequence[str] = (), *, root: WorkspacePath = None) -> list[Path]:
    """Copy R adapters and declared laws that ship with cleverly into the workspace, or list them.

    Parameters
    ----------
    names : str or sequence of str, default ()
        The name, stem or relative path of each file. With none, nothing is copied.
    root : str or Path, optional
        A directory inside the workspace. The default is the current directory.

    Returns
    -------
    list of Path
        The files that were created or, with no `names`, the relative path of every available file.

    Raises
    ------
    CleverlyError
        If a name is unknown, or a file already exists. Nothing is written.
    """
    source_root = PACKAGE_DIRECTORY / "shipped"  # in a wheel
    if not source_root.is_dir():
        source_root = PACKAGE_DIRECTORY.parent.parent  # in a checkout
    shipped_paths = [
        path.relative_to(source_root) for pattern in SHIPPED_PATTERNS for path in sorted(source_root.glob(pattern))
    ]
    if not names:
        return shipped_paths
    workspace, files = Workspace.find(root), dict[Path, bytes]()
    for name in [names] if isinstance(names, str) else names:
        paths = [path for path in shipped_paths if name in (path.name, path.stem, path.as_posix())]
        if not paths:
            file_names = [path.name for path in shipped_paths]
            raise CleverlyError(describe_unknown_name("adapter or law file", name, file_names))
        files |= {workspace.root / path: (source_root / path).read_bytes() for path in paths}
    return _create_files(files)


def _read_template(name: str) -> bytes:
    return (PACKAGE_DIRECTORY / "templates" / f"{name}.txt").read_bytes()


def _create_files(files: dict[Path, bytes]) -> list[Path]:
    if existing_path := next(filter(Path.exists, files), None):
        raise CleverlyError(f"{existing_path} already exists, and nothing was written")
    for path, content in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    return list(files)
