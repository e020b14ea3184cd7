"""A persistent R in a child process, so that `quit()` or a crash in R cannot terminate the caller.

Values are sent as plain buffers, of which a numeric digest is stored with each row.
"""

import os
import pickle
import subprocess
import zlib
from collections.abc import Mapping, Sequence
from functools import lru_cache
from multiprocessing import Pipe
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cleverly.evidence.r.environment import find_interpreter
from cleverly.evidence.workspace import Workspace
from cleverly.exceptions import DeclarationError

PICKLE_PROTOCOL = 4  # the host runs under another version of Python

type EncodedValue = dict[str, Any]  # `decode_value` in host.R reads it

R_TYPES = {"b": "logical", "i": "integer", "u": "integer", "f": "double"}  # by NumPy dtype kind


class RUnavailableError(Exception):
    """R is not installed, or it lacks a declared package version."""


class RExitError(BaseException):
    """The R process exited. This is not an `Exception`, so it is never recorded as an ordinary failed fit."""


class RError(Exception):
    """An error raised in R. Its note is R's call stack."""


class RSession:
    """The client of `host.py`. The R process starts on the first request."""

    def __init__(self, workspace: Workspace, library_paths: Sequence[str]) -> None:
        self.workspace, self.library_paths = workspace, library_paths
        self.r_version = ""
        self.process: subprocess.Popen[bytes] | None = None
        self.function_keys: dict[str, str] = {}

    def load_function(self, source: str, name: str, packages: Mapping[str, str]) -> str:
        """Evaluate `source` in a new R environment, and return the key with which to call its function `name`."""
        definition = repr((source, name, packages))
        if definition not in self.function_keys:
            key = str(len(self.function_keys))
            try:
                reply = self._send_request(action="load", key=key, source=source, name=name, packages=dict(packages))
            except RExitError:
                self.close()
                raise RUnavailableError("R exited while it was starting or loading the adapter") from None
            if "unavailable" in reply:
                raise RUnavailableError(reply["unavailable"])
            if "error" in reply:
                raise DeclarationError(f"R could not load {name}: {reply['error']}")
            self.r_version, self.function_keys[definition] = reply["version"], key
        return self.function_keys[definition]

    def call_function(self, key: str, arguments: EncodedValue, seed: int) -> dict[str, dict[str, Any]]:
        """Call a loaded function after `set.seed(seed)`, and return its fields by estimand."""
        reply = self._send_request(action="call", key=key, arguments=arguments, seed=str(seed))
        if "error" in reply:
            error = RError(reply["error"])
            error.add_note(reply["trace"])
            raise error
        return reply["records"]

    def close(self) -> None:
        if self.process:
            self.connection.close()
            self.process.kill()
            self.process.wait()
            self.process, self.function_keys = None, {}

    def _send_request(self, **request: Any) -> dict[str, Any]:
        if self.process is None:
            self._start_process()
        try:
            self.connection.send_bytes(pickle.dumps(request, PICKLE_PROTOCOL))
            return pickle.loads(self.connection.recv_bytes())
        except EOFError, OSError:
            raise RExitError("R quit or crashed") from None

    def _start_process(self) -> None:
        interpreter = find_interpreter(self.workspace)
        if interpreter is None:
            raise RUnavailableError("R is not installed")
        python, variables = interpreter
        if self.library_paths:
            variables["R_LIBS"] = os.pathsep.join(self.library_paths)
        self.connection, child_connection = Pipe()
        with child_connection:
            self.process = subprocess.Popen(
                [python, "-I", Path(__file__).with_name("host.py"), str(child_connection.fileno())],
                pass_fds=[child_connection.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=2,
                env={**os.environ, "LC_ALL": "C.UTF-8", **variables},
            )


def encode_value(value: Any) -> EncodedValue:
    """Encode every number as a double. In R, NaN becomes NA and a text column becomes a factor."""
    if value is None:
        return {"type": ["null"]}
    if isinstance(value, pd.DataFrame | Mapping):
        r_type = "frame" if isinstance(value, pd.DataFrame) else "list"
        items = tuple(encode_value(item) for _, item in value.items())
        return {"type": [r_type], "names": [str(name) for name in value], "items": items}
    if isinstance(value, pd.Series) and value.dtype.kind not in R_TYPES:
        factor = pd.Categorical(value)
        codes = np.where(factor.codes < 0, np.nan, factor.codes + 1.0)
        return {"type": ["factor"], "values": codes.tobytes(), "levels": [str(level) for level in factor.categories]}
    array = value if isinstance(value, pd.Series) else np.asarray(value)
    if array.dtype.kind == "U":
        return {"type": ["character"], "levels": array.ravel().tolist()}
    if array.dtype.kind not in R_TYPES:
        raise DeclarationError(f"a {type(value).__name__} cannot be sent to R; send numbers, text, frames or dicts")
    doubles = array.to_numpy(float, na_value=np.nan) if isinstance(array, pd.Series) else array.astype(float)
    r_type = "double" if (np.abs(doubles) >= 2**31).any() else R_TYPES[array.dtype.kind]
    shape = {"shape": np.array(doubles.shape, float).tobytes()} if doubles.ndim > 1 else {}
    return {"type": [r_type], "values": doubles.tobytes("F"), **shape}


def compute_digest(encoded: EncodedValue) -> float:
    """Return one number that changes by about d when any column changes by a fraction d of its norm.

    Digests are compared with a tolerance, because a hash would change with another processor's last bit.
    """
    metadata = repr([encoded.get(key) for key in ("type", "names", "levels", "shape")])
    digest = zlib.crc32(metadata.encode(errors="replace")) / 2**32
    if values := encoded.get("values"):
        column = np.frombuffer(values)
        weights, finite_mask = _generate_weights(len(column)), np.isfinite(column)
        digest += weights @ np.where(finite_mask, 0, np.nan_to_num(column, nan=1, posinf=2, neginf=3))
        column = np.where(finite_mask, column, 0)
        if norm := np.sqrt(column @ column):
            digest += weights @ column / norm + np.log(norm)
    item_digests = np.array([compute_digest(item) for item in encoded.get("items", ())])
    return float(digest + (1.5 + _generate_weights(len(item_digests)) / 2) @ item_digests)


@lru_cache(16)
def _generate_weights(count: int) -> np.ndarray:
    """Return fixed pseudorandom numbers in (-1, 1), by integer arithmetic that no library version can change."""
    state = np.arange(1, count + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    state = (state ^ (state >> np.uint64(31))) * np.uint64(0xBF58476D1CE4E5B9)
    return (state >> np.uint64(11)) / 2.0**52 - 1
