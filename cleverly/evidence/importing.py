"""Import a workspace's modules from source, bypassing every cache. One workspace is importable at a time."""

import importlib.util
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType

DECLARATION_PACKAGES = ("studies", "registry")  # fingerprinted object by object instead of file by file


def is_declaration_module(name: str) -> bool:
    return name.partition(".")[0] in DECLARATION_PACKAGES


def get_declaration_modules() -> dict[str, ModuleType]:
    """Return the imported modules of `studies/` and `registry/`, sorted by name."""
    return {name: sys.modules[name] for name in sorted(sys.modules) if is_declaration_module(name)}


class _UncachedLoader(SourceFileLoader):
    """Ignores cached bytecode, which can miss an edit made within a second, and which `gate` must not write."""

    def get_code(self, fullname: str) -> CodeType:
        return self.source_to_code(self.get_data(self.path), self.path)


class _WorkspaceFinder:
    """Finds the modules and packages directly under `root`, and records their names."""

    def __init__(self) -> None:
        self.root = Path()
        self.module_names: set[str] = set()

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        package_path = self.root / name.partition(".")[0]
        if package_path.name == "cleverly" or not (package_path.is_dir() or package_path.with_suffix(".py").is_file()):
            return None
        spec = PathFinder.find_spec(name, path)
        if spec is None:
            return None
        location = spec.origin or next(iter(spec.submodule_search_locations or ()), "")
        if not (Path(location).is_relative_to(package_path) or Path(location).parent == self.root):
            return None
        self.module_names.add(name)
        if isinstance(spec.loader, SourceFileLoader):
            spec.loader = _UncachedLoader(name, location)
        return spec


_finder = _WorkspaceFinder()


def import_study(root: Path, path: Path) -> ModuleType:
    """Execute a study's file as `studies.NAME`, after unloading every module imported from a workspace."""
    for name in _finder.module_names | get_declaration_modules().keys():
        sys.modules.pop(name, None)
    if _finder not in sys.meta_path:
        sys.meta_path.insert(sys.meta_path.index(PathFinder), _finder)
    elif str(_finder.root) in sys.path:
        sys.path.remove(str(_finder.root))
    sys.path.insert(0, str(root))
    _finder.root, _finder.module_names = root, set()
    importlib.invalidate_caches()
    name = f"studies.{path.stem}"
    loader = _UncachedLoader(name, str(path))
    module = sys.modules[name] = importlib.util.module_from_spec(ModuleSpec(name, loader, origin=str(path)))
    module.__file__ = str(path)
    with _resolve_lazy_imports():
        loader.exec_module(module)
    return module


@contextmanager
def _resolve_lazy_imports() -> Iterator[None]:
    """On exit, resolve the lazy imports that the modules of `studies/` and `registry/` have declared.

    An unresolved proxy would hide its target from the fingerprints, and cloudpickle cannot serialize one.
    An import that fails stays lazy, so it raises where it is used.
    """
    lazy_imports: list[tuple[str, Sequence[str]]] = []
    previous_filter = sys.get_lazy_imports_filter()

    def record_import(importer: str | None, name: str, fromlist: tuple[str, ...] | None) -> bool:
        if is_declaration_module(importer or ""):
            lazy_imports.append((name, fromlist or ()))
        return previous_filter is None or previous_filter(importer, name, fromlist)

    sys.set_lazy_imports_filter(record_import)
    try:
        yield
        for name, fromlist in lazy_imports:  # each import may append to the list
            with suppress(Exception):
                __import__(name, fromlist=fromlist)
    finally:
        sys.set_lazy_imports_filter(previous_filter)
    for module in get_declaration_modules().values():
        for name in list(vars(module)):
            with suppress(Exception):
                getattr(module, name)  # replaces a proxy by its target
