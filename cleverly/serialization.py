"""The file format of saved results: a zip archive of `manifest.json` and numeric `.npy` arrays.

Loading executes nothing from the file. It builds only numbers, strings, containers, numeric arrays and the
dataclasses registered with `@serializable`, each under an explicit tag. A test compares their tags and fields with
the frozen schema. Adding a field with a default is compatible; any other change needs a new `VERSION` and migrations.
"""

import dataclasses
import datetime
import decimal
import json
import math
import os
import zipfile
import zlib
from collections.abc import Callable
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cleverly.exceptions import CapabilityError, DataError

FORMAT, VERSION = "cleverly-result", 2
TRANSIENT = frozendict(serialized=False)  # metadata of a field that is not saved, and loads as its default

type Migration = Callable[[dict[str, Any]], Any]

# The first component of a tag. A file can cause only these packages to be imported.
_PACKAGES = ("data", "learners", "inference", "diagnostics", "interventions", "point", "longitudinal", "collaborative")
_SAVED_AS_STRING = (bytes, datetime.date, datetime.timedelta, decimal.Decimal, pd.Interval, pd.Period)  # rare labels
_CONTAINERS: dict[str, Any] = {"tuple": tuple, "list": list, "dict": dict}

CLASSES_BY_TAG: dict[str, type] = {}
_TAGS_BY_CLASS: dict[type, str] = {}
_VERSION_1_MIGRATIONS: dict[str, Migration] = {}


def serializable[T: type](tag: str) -> Callable[[T], T]:
    """Register a dataclass under `tag`, which starts with the name of the subpackage that defines it."""

    def register_class(cls: T) -> T:
        CLASSES_BY_TAG[tag], _TAGS_BY_CLASS[cls] = cls, tag
        return cls

    return register_class


def is_serializable(value: Any) -> bool:
    return type(value) in _TAGS_BY_CLASS


def register_migration[F: Migration](tag: str) -> Callable[[F], F]:
    """Register a function that builds the current object from the decoded fields of a version 1 `tag`."""

    def register_function(migrate: F) -> F:
        _VERSION_1_MIGRATIONS[tag] = migrate
        return migrate

    return register_function


def register_renamed(tag: str, cls: Callable[..., Any], /, **new_names: str | None) -> None:
    """Register a version 1 `tag` that differs from `cls` only in field names. A new name of None drops the field."""

    @register_migration(tag)
    def migrate_fields(fields: dict[str, Any]) -> Any:
        return cls(**{new_name: value for name, value in fields.items() if (new_name := new_names.get(name, name))})


@cache
def get_serialized_fields(cls: type) -> list[str]:
    return [field.name for field in dataclasses.fields(cls) if field.init and field.metadata != TRANSIENT]


def save(value: Any, path: str | os.PathLike[str]) -> None:
    """Write the archive to a temporary file and rename it, so that a failure leaves an existing file intact.

    The archive is uncompressed, since compression would dominate the time and barely shrinks fitted values.
    """
    encoder = _Encoder()
    manifest = {"format": FORMAT, "version": VERSION, "value": encoder.encode(value)}
    temporary_path = Path(f"{os.fspath(path)}.{os.getpid()}.partial")
    try:
        with zipfile.ZipFile(temporary_path, "w") as archive:
            archive.writestr("manifest.json", json.dumps(manifest))
            for member_index, arrays in enumerate(encoder.array_groups.values()):
                with archive.open(f"{member_index}.npy", "w", force_zip64=True) as member:
                    np.lib.format.write_array(member, np.stack(arrays), allow_pickle=False)
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def load(path: str | os.PathLike[str]) -> Any:
    """Read a result that was written by its ``save`` method, in this release or an earlier one.

    Parameters
    ----------
    path : str or path-like
        The saved file.

    Returns
    -------
    Estimates
        The result, with its estimates, influence curves and fit metadata. Learners are not saved.

    Raises
    ------
    DataError
        If the file is corrupt or is not a saved result.
    CapabilityError
        If the file has a later format version.
    """
    try:
        with zipfile.ZipFile(path) as archive:
            manifest = json.loads(archive.read("manifest.json"))
            if manifest["format"] != FORMAT:
                raise ValueError(f"its format is {manifest['format']!r}")
            if manifest["version"] not in range(1, VERSION + 1):
                raise CapabilityError(
                    f"{os.fspath(path)} has format version {manifest['version']}, and this release reads "
                    f"versions up to {VERSION}. Load it with the release that saved it."
                )
            return _Decoder(archive, manifest["version"]).decode(manifest["value"])
    except (zipfile.BadZipFile, zlib.error, EOFError, ImportError, LookupError, TypeError, ValueError) as error:
        raise DataError(f"{os.fspath(path)} is corrupt or is not a saved result: {error}") from None


class _Encoder:
    """Converts values to JSON. Arrays of one dtype and shape become the rows of one archive member."""

    def __init__(self) -> None:
        self.array_groups: dict[tuple[np.dtype, tuple[int, ...]], list[np.ndarray]] = {}
        self._references: dict[int, dict[str, int]] = {}  # by id, so that a shared array is written once

    def encode(self, value: Any) -> Any:
        if isinstance(value, _SAVED_AS_STRING):
            return str(value)
        if isinstance(value, np.generic):
            return self.encode(value.item())
        if isinstance(value, None | int | float | str):
            return value
        if isinstance(value, np.ndarray):
            return self._encode_array(value)
        if type(value) in (tuple, list):
            return {type(value).__name__: [self.encode(item) for item in value]}
        if isinstance(value, dict | frozendict):
            return {"dict": [self.encode(item) for item in value.items()]}
        cls: type = type(value)
        if cls not in _TAGS_BY_CLASS:
            raise CapabilityError(f"A result that contains a {cls.__name__} cannot be saved.")
        fields = {name: self.encode(getattr(value, name)) for name in get_serialized_fields(cls)}
        return {"class": _TAGS_BY_CLASS[cls], "fields": fields}

    def _encode_array(self, array: np.ndarray) -> dict[str, int]:
        if array.dtype.hasobject:
            raise CapabilityError("A result that contains an array of objects cannot be saved.")
        if id(array) not in self._references:
            group = self.array_groups.setdefault(layout := (array.dtype, array.shape), [])
            self._references[id(array)] = {"array": list(self.array_groups).index(layout), "row": len(group)}
            group.append(array)
        return self._references[id(array)]


class _Decoder:
    """Rebuilds values from JSON. Arrays that were shared when saved are shared when loaded."""

    def __init__(self, archive: zipfile.ZipFile, version: int) -> None:
        self._archive, self._version = archive, version
        self._get_arrays = cache(self._read_arrays)

    def decode(self, node: Any) -> Any:
        if not isinstance(node, dict):
            return node
        if "array" in node:
            return self._get_arrays(f"{node['array']}.npy")[node["row"]]
        for name, container in _CONTAINERS.items():
            if name in node:
                return container([self.decode(item) for item in node[name]])
        tag, is_current = str(node["class"]), self._version == VERSION
        registry: dict[str, Any] = CLASSES_BY_TAG if is_current else _VERSION_1_MIGRATIONS
        if tag not in registry and (package := tag.partition(".")[0]) in _PACKAGES:
            import_module(f"cleverly.{package}" if is_current else f"cleverly.{package}.migration")
        if tag not in registry:
            raise ValueError(f"it contains the unknown class {tag!r}")
        fields = {name: self.decode(item) for name, item in dict(node["fields"]).items()}
        return registry[tag](**fields) if is_current else registry[tag](fields)

    def _read_arrays(self, name: str) -> list[np.ndarray]:
        with self._archive.open(name) as member:
            np.lib.format.read_magic(member)
            shape, _, dtype = np.lib.format.read_array_header_1_0(member)
            # A corrupt header must not decide how much memory is allocated.
            expected_size = member.tell() + math.prod(shape) * dtype.itemsize
            if not dtype.hasobject and expected_size != self._archive.getinfo(name).file_size:
                raise ValueError(f"the size of {name} does not match its header")
            member.seek(0)
            stacked = np.lib.format.read_array(member, allow_pickle=False)
        return [stacked[row, ...] for row in range(len(stacked))]
