"""Hash the declaration and the source code of each (scenario, implementation) pair.

Files in `studies/` and `registry/` contain margins and counts as well as laws and subjects, so they are not hashed
whole. A fingerprint covers the objects reachable from the series' fits, and the statements with side effects.
"""

import ast
import hashlib
import os
import re
import types
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path, PurePath
from typing import Any

import numpy as np
import pandas as pd

from cleverly.evidence.importing import is_declaration_module
from cleverly.evidence.names import SeriesKey, format_label
from cleverly.evidence.r.function import RFunction
from cleverly.evidence.scenarios import Series
from cleverly.evidence.storage.formats import compute_checksum, hash_file_content
from cleverly.evidence.study import Study
from cleverly.evidence.workspace import Workspace

# Hashed by their labels. A lazy import is still a proxy only if it failed when the study was loaded.
LEAF_TYPES = (str, int, float, complex, np.generic, PurePath, set, frozenset, types.NoneType, types.LazyImportType)
IGNORED_ATTRIBUTES = {"_cache", "about", "__dict__", "__weakref__", "__doc__", "__firstlineno__", "_abc_impl"}
WRAPPER_ATTRIBUTES: dict[type, tuple[str, ...]] = {
    types.MethodType: ("__self__", "__func__"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    property: ("fget",),
    partial: ("func", "args", "keywords"),
}


@dataclass(frozen=True)
class Fingerprint:
    """A change of `declaration` invalidates the rows. A change of the `law` or `source` hash requires a replay."""

    declaration: dict[str, Any]
    law: str
    source: str


def build_declaration(series: Series, workspace: Workspace) -> dict[str, Any]:
    """Describe a series in JSON values, which are the same under every version of Python."""
    law, implementation = series.scenario.law, series.implementation
    declaration = {
        "seed": series.seed,
        "law": law.name,
        "parameters": {name: format_label(value) for name, value in law.parameters.items()},
        "n": series.scenario.n,
        "estimands": {name: law.scales[name] for name in series.estimands},
        "extras": list(series.extras),
        "interval": implementation.interval,
    }
    if isinstance(implementation, RFunction):
        source = workspace.read_r_source(implementation.file)
        declaration["adapter"] = {
            "source": compute_checksum(source)[:16],
            "function": implementation.function,
            "packages": dict(implementation.packages),
            **_hash_referenced_files(source, workspace.root),
        }
    return declaration


def compute_fingerprints(study: Study, workspace: Workspace) -> dict[SeriesKey, Fingerprint]:
    sources = list(study.sources.values())
    side_effects = [sorted(set(_iter_side_effects(ast.parse(source).body))) for source in sources]

    def hash_objects(*values: Any) -> str:
        return ObjectHasher(str(workspace.root), sources).compute_hash(*values)

    fingerprints, law_hashes = {}, dict[int, str]()  # series share their laws, which can be large
    for key, series in study.series.items():
        scenario, methods = series.scenario, [series.implementation]
        if isinstance(series.implementation, RFunction) and series.implementation.reads_result:
            methods.append(scenario.subject)
        fields = [[getattr(method, name, None) for name in ("fit", "roles", "send", "settings")] for method in methods]
        source_hash = hash_objects(fields, [scenario.get_settings(method) for method in methods], side_effects)
        if id(scenario.law) not in law_hashes:
            law_hashes[id(scenario.law)] = hash_objects(scenario.law)
        fingerprints[key] = Fingerprint(build_declaration(series, workspace), law_hashes[id(scenario.law)], source_hash)
    return fingerprints


def _hash_referenced_files(r_source: str, root: Path) -> dict[str, str]:
    """Hash the workspace files that R code names in a string literal, recursively."""
    hashes = {}

    def scan_source(source: str) -> None:
        for literal in re.findall(r"""["']([\w./ -]{1,200})["']""", source):
            for path in (root / directory / literal for directory in (".", "canonical", "data")):
                name = os.path.relpath(path, root)
                if f"file:{name}" not in hashes and not name.startswith("..") and path.is_file():
                    hashes[f"file:{name}"] = hash_file_content(content := path.read_bytes())
                    if path.suffix.lower() == ".r":
                        scan_source(content.decode(errors="replace"))

    scan_source(r_source)
    return hashes


def _iter_side_effects(statements: list[ast.stmt]) -> Iterator[str]:
    """Yield the imported modules, and the statements that do more than bind a name or extend a list."""
    for statement in statements:
        match statement:
            case ast.ImportFrom(module=module):
                yield module or ""
            case ast.FunctionDef() | ast.ClassDef() | ast.Expr(ast.Constant()):
                pass
            case ast.Assign([ast.Name() | ast.Tuple()]) | ast.AnnAssign(ast.Name()) | ast.AugAssign(ast.Name()):
                pass
            case ast.Expr(ast.Call(ast.Attribute(ast.Name(), "append" | "extend"))):
                pass
            case ast.For() | ast.If() if not any(_iter_side_effects(statement.body + statement.orelse)):
                pass
            case _:
                yield ast.unparse(statement)


class ObjectHasher:
    """Computes one hash of an object graph, which is the same in every process.

    Code outside `studies/` and `registry/` is hashed by name only, because `dependencies` tracks its content.
    """

    def __init__(self, root: str, sources: Sequence[bytes]) -> None:
        self.root, self.sources = root, sources
        self.visited: dict[int, tuple[int, Any]] = {}  # id -> visit index, and the object to keep its id in use

    def compute_hash(self, *values: Any) -> str:
        hasher, stack = hashlib.sha256(), list(values)
        while stack:
            content, children = self._decompose(stack.pop())
            hasher.update(content if isinstance(content, bytes) else content.encode(errors="replace"))
            hasher.update(b"|%d|" % len(children))
            stack += children
        return hasher.hexdigest()[:16]

    def _decompose(self, value: Any) -> tuple[str | bytes, list[Any]]:
        """Return the content of one node of the graph, and its children."""
        if isinstance(value, LEAF_TYPES):
            return f"{type(value).__name__} {format_label(value)}".replace(self.root, ""), []
        if isinstance(value, bytes):
            return value, []
        if isinstance(value, tuple):
            return "tuple", list(value)
        if id(value) in self.visited:
            return f"again {self.visited[id(value)][0]}", []
        self.visited[id(value)] = len(self.visited), value
        if isinstance(value, list | Mapping):
            return "collection", list(value.items() if isinstance(value, Mapping) else value)
        if isinstance(value, np.ndarray):
            if value.dtype.kind == "f":  # rounded, because another processor may differ in the last bits
                mantissa, exponent = np.frexp(value)
                value = np.ldexp(np.round(mantissa * 2**36), exponent - 36) + 0.0
            if value.dtype.kind == "O":
                return "objects", value.ravel().tolist()
            return value.tobytes(), [value.shape]
        if isinstance(value, pd.DataFrame | pd.Series):
            columns = pd.DataFrame(value).items()
            return "frame", [(name, str(column.dtype), column.to_numpy()) for name, column in columns]
        if isinstance(value, types.CodeType):
            return value.co_code, [value.co_consts, value.co_names, value.co_varnames]
        if isinstance(value, types.FunctionType):
            return self._decompose_function(value)
        for wrapper_type, attributes in WRAPPER_ATTRIBUTES.items():
            if isinstance(value, wrapper_type):
                return wrapper_type.__name__, [getattr(value, attribute) for attribute in attributes]
        if isinstance(value, types.ModuleType):
            members = vars(value) if is_declaration_module(value.__name__) else {}
            return value.__name__, [{name: member for name, member in members.items() if not name.startswith("__")}]
        if isinstance(value, type):
            definition = [value.__bases__, _get_state(value)] if is_declaration_module(value.__module__) else []
            return f"{value.__module__}.{value.__qualname__}", definition
        if getattr(value, "__dict__", None) and not isinstance(value, np.ufunc):
            return "object", [type(value), _get_state(value)]
        try:
            reduced = value.__reduce_ex__(4)
        except Exception:
            return format_label(value), []
        return "reduced", [reduced if isinstance(reduced, str) else reduced[:3]]

    def _decompose_function(self, function: types.FunctionType) -> tuple[str, list[Any]]:
        closure = [cell.cell_contents for cell in function.__closure__ or () if cell != types.CellType()]
        if not is_declaration_module(function.__globals__.get("__name__", "")):
            is_dynamic = "<locals>" in function.__qualname__ or hasattr(function, "__wrapped__")
            return f"{function.__module__}.{function.__qualname__}", closure if is_dynamic else []
        code, names = function.__code__, _list_referenced_names(function.__code__)
        if function.__doc__ and code.co_consts[:1] == (function.__doc__,):
            code = code.replace(co_consts=(None, *code.co_consts[1:]))
        global_values = {name: function.__globals__[name] for name in names if name in function.__globals__}
        # An import in the function's body is not among its globals, so every declaration file is hashed.
        sources = list(self.sources) if any(map(is_declaration_module, names)) else []
        return "function", [code, function.__defaults__, function.__kwdefaults__, closure, global_values, sources]


def _list_referenced_names(code: types.CodeType) -> list[str]:
    nested_code = [constant for constant in code.co_consts if isinstance(constant, types.CodeType)]
    return [*code.co_names, *(name for nested in nested_code for name in _list_referenced_names(nested))]


def _get_state(value: Any) -> dict[str, Any]:
    return {
        name: attribute
        for name, attribute in vars(value).items()
        if name not in IGNORED_ATTRIBUTES and not isinstance(getattr(type(value), name, None), cached_property)
    }
