"""Numba decorators for the solver's loops, which are compiled on first use and cached on disk.

In numpy, a small regression is dominated by call overhead and a large one by temporary arrays. A loop has neither.
"""

from collections.abc import Callable
from typing import Any, cast

import numba
import numpy as np
from numba.extending import register_jitable
from numpy.typing import NDArray


def compile_entry_point[F: Callable[..., Any]](function: F) -> F:
    """Compile a function that Python calls. Pass its arrays through `as_kernel_array`."""
    options: dict[str, Any] = {"error_model": "numpy", "fastmath": {"contract"}, "nogil": True}
    try:
        return cast(F, numba.njit(function, cache=True, **options))
    except RuntimeError:  # no cache directory is writable, so each process compiles
        return cast(F, numba.njit(function, **options))


def compile_helper[F: Callable[..., Any]](function: F) -> F:
    """Compile a function that only compiled code calls."""
    return register_jitable(error_model="numpy", fastmath={"contract"})(function)


def compile_reduction[F: Callable[..., Any]](function: F) -> F:
    """Compile a helper whose sums may be reassociated, and therefore vectorized."""
    return register_jitable(error_model="numpy", fastmath={"contract", "reassoc"})(function)


def as_kernel_array(array: Any, dtype: type = np.float64) -> NDArray[Any]:
    """Return a writable C-contiguous array of `dtype`, so that each kernel is compiled for one signature."""
    return array if array.dtype == dtype and array.flags.carray else np.array(array, dtype, order="C")
