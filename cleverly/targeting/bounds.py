"""`g_bounds` clips an arm's whole denominator, never a single factor. `alpha` clips a fluctuation's offset."""

import math
from collections.abc import Iterable
from numbers import Real
from typing import Any

import numpy as np

from cleverly.data.arrays import FloatArray
from cleverly.exceptions import DataError
from cleverly.validation import read_interval

_DEFAULT_OFFSET_MARGIN = 5e-4  # 1 - alpha in R `tmle`


def read_g_bounds(g_bounds: Any, n: int) -> tuple[float, float]:
    """Read a pair unchanged, a scalar b as (b, 1), and None as b = 5 / (sqrt(n) log n), as in R `tmle`."""
    if g_bounds is None:
        return min(5 / (math.sqrt(n) * math.log(n)), 1.0), 1.0
    low, high = read_interval("g_bounds", (g_bounds, 1.0) if isinstance(g_bounds, Real) else g_bounds)
    if low <= 0 or high > 1:
        raise DataError(f"g_bounds must have 0 < lower < upper <= 1, not {g_bounds!r}.")
    return low, high


def choose_alpha(means: Iterable[float]) -> float:
    """Return 0.9995, or 1 - m / 20 if a mean of the scaled outcome lies at a distance m < 0.01 from 0 or 1.

    A fixed margin would clip a correctly specified regression of a rare outcome, and so break double robustness.
    """
    margins = (max(min(mean, 1 - mean) / 20, 1e-12) for mean in means if 0 < mean < 1)
    return 1 - min([_DEFAULT_OFFSET_MARGIN, *margins])


def compute_logit_offset(predictions: FloatArray, alpha: float) -> FloatArray:
    """Return the offset of a logistic fluctuation: the logit of `predictions` clipped to [1 - alpha, alpha]."""
    clipped = predictions.clip(1 - alpha, alpha)
    return np.log(clipped / (1 - clipped))
