"""A workspace: a directory with `cleverly.toml`, `studies/`, `registry/`, `canonical/` and `reports/`."""

import os
import tomllib
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from cleverly.evidence.importing import DECLARATION_PACKAGES, get_declaration_modules, import_study
from cleverly.evidence.names import describe_error, describe_unknown_name
from cleverly.exceptions import DeclarationError
lazy from cleverly.evidence.study import Study

type WorkspacePath = str | Path | None  # any directory inside a workspace; None is the current directory
type StudyNames = str | Sequence[str]

CONFIG_FILE = "cleverly.toml"
STATE_DIRECTORY = ".cleverly"  # locks and checkpoints
SECTION_TYPES = {"r": dict, "clusters": dict, "retired": dict, "ship": list, "support": str}


@dataclass(frozen=True)
class Workspace:
    """The root directory of a workspace, and the parsed content of its `cleverly.toml`."""

    root: Path
    config: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def find(cls, start: WorkspacePath = None) -> Self:
        """Find the workspace that contains `start`, by default the current directory."""
        start = Path(start or ".").resolve()
        for root in (start, *start.parents):
            if (root / CONFIG_FILE).is_file():
                return cls(root, _read_config(root / CONFIG_FILE))
        raise DeclarationError(f"no {CONFIG_FILE} in {start} or above it; create a workspace with `cleverly init DIR`")

    @property
    def reports_directory(self) -> Path:
        return self.root / "reports"

    @property
    def study_files(self) -> dict[str, Path]:
        """The path of each study's file, by study name."""
        files: dict[str, Path] = {}
        for path in sorted((self.root / "studies").glob("[!_.]*.py")):
            if files.setdefault(name := path.stem.replace("_", "-"), path) != path:
                raise DeclarationError(
                    f"studies/{path.name} and studies/{files[name].name} have the same study name, {name}; rename one"
                )
        return files

    def resolve_study_names(self, requested: StudyNames = ()) -> list[str]:
        """Normalize and validate the `requested` names. An empty request selects every study."""
        files = self.study_files
        names = [name.replace("_", "-") for name in ([requested] if isinstance(requested, str) else requested)]
        for name in names:
            if name not in files:
                raise DeclarationError(describe_unknown_name("study", name, files))
        if not files:
            raise DeclarationError("studies/ contains no study; create one with `cleverly new NAME`")
        return list(dict.fromkeys(names or files))

    def load_study(self, name: str, **overrides: Any) -> Study:
        """Import a study's file and expand its claims. `overrides` replace fields of the `Study`."""
        (name,) = self.resolve_study_names(name)
        path = self.study_files[name]
        file = path.relative_to(self.root).as_posix()
        study_class = Study  # imported before the workspace is on sys.path, where its modules could shadow others
        with self.locate_errors(file):
            module = import_study(self.root, path)
            if not isinstance(getattr(module, "study", None), study_class):
                raise DeclarationError("the file must assign `study = Study(...)`; start a helper file's name with _")
            paths = [Path(imported.__file__) for imported in get_declaration_modules().values() if imported.__file__]
            sources = {os.path.relpath(path, self.root): path.read_bytes() for path in paths}
            aim = (module.__doc__ or "").strip()
            study = replace(module.study, name=name, file=file, aim=aim, sources=sources, **overrides)
            study.series  # noqa: B018
            return study

    def read_r_source(self, file: str) -> str:
        """Read an R file from `canonical/`, `studies/` or the root."""
        for directory in ("canonical", "studies", "."):
            path = (self.root / directory / file).resolve()
            if path.is_file() and path.is_relative_to(self.root) and path.suffix in (".R", ".r"):
                return path.read_text("utf-8-sig")
        known_files = [path.name for path in self.root.glob("canonical/*.[Rr]")]
        raise DeclarationError(f"in canonical/ {describe_unknown_name('R file', file, known_files)}")

    @contextmanager
    def locate_errors(self, file: str) -> Iterator[None]:
        """Re-raise any error as a `DeclarationError` that names `file`, or the innermost declaration file and line."""
        try:
            yield
        except (Exception, SystemExit) as error:
            frames = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
            if isinstance(error, SyntaxError):
                frames.append((error.filename or "", error.lineno))
            location = file
            for filename, line_number in frames:
                if any(Path(filename).is_relative_to(self.root / package) for package in DECLARATION_PACKAGES):
                    frame_file = Path(filename).relative_to(self.root).as_posix()
                    location = f"{frame_file}, line {line_number}" + ("" if frame_file == file else f" (for {file})")
            raise DeclarationError(f"{location}: {describe_error(error)}") from error


def get_cache_directory() -> Path:
    """Return the user's cache directory for cleverly, which all workspaces share."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "cleverly"


def _read_config(path: Path) -> dict[str, Any]:
    try:
        config = tomllib.loads(path.read_text("utf-8-sig"))
    except ValueError as error:
        raise DeclarationError(f"{CONFIG_FILE}: {error}") from None
    for name, value in config.items():
        if name not in SECTION_TYPES:
            raise DeclarationError(f"{CONFIG_FILE}: {describe_unknown_name('section', name, SECTION_TYPES)}")
        if not isinstance(value, SECTION_TYPES[name]):
            expected = {list: "a list", dict: "a table", str: "a file name"}[SECTION_TYPES[name]]
            raise DeclarationError(f"{CONFIG_FILE}: {name} must be {expected}, not {value!r}")
    support = Path(config.get("support", "support.json"))
    if support.is_absolute() or ".." in support.parts or support.suffix != ".json":
        raise DeclarationError(f"{CONFIG_FILE}: support must name a .json file inside the workspace, not {support}")
    return config
