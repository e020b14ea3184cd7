"""The smallest violation of an assumption that changes a conclusion: E-values and tipping points."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
lazy from scipy.optimize import brentq

from cleverly.exceptions import DataError

LOG_RATIO_PER_SD = 0.91  # converts a standardized difference to a log risk ratio (VanderWeele and Ding, 2017)


@dataclass(frozen=True)
class EValue:
    """The risk ratio that a confounder needs with both treatment and outcome to explain an effect away.

    Attributes
    ----------
    estimate : float
        The E-value of the point estimate.
    interval : float
        The E-value of the confidence limit nearer to one. It is 1 if the interval contains one, and NaN if
        there is no interval.
    risk_ratio : float
        The risk ratio that was assessed.
    approximate : bool
        Whether `risk_ratio` was converted from a difference in means.
    """

    estimate: float
    interval: float
    risk_ratio: float
    approximate: bool = False


def e_value(risk_ratio: float, ci: tuple[float, float] | None = None, *, approximate: bool = False) -> EValue:
    """Compute the E-value r + sqrt(r (r - 1)), where r is the larger of the risk ratio and its inverse.

    Parameters
    ----------
    risk_ratio : float
        A positive, finite risk ratio.
    ci : (float, float), default=None
        Its confidence interval.
    approximate : bool, default=False
        Whether `risk_ratio` was converted from a difference in means. It is copied to the result.

    Returns
    -------
    EValue

    Raises
    ------
    DataError
        If `risk_ratio` is not positive and finite, or lies outside `ci`.

    References
    ----------
    VanderWeele and Ding (2017).
    """
    if not 0 < risk_ratio < math.inf or (ci is not None and not 0 <= ci[0] <= risk_ratio <= ci[1]):
        raise DataError(f"An E-value needs a positive risk_ratio inside ci; got risk_ratio={risk_ratio} and ci={ci}.")
    interval = math.nan if ci is None else _compute_e_value(min(max(1, ci[0]), ci[1]))
    return EValue(_compute_e_value(risk_ratio), interval, risk_ratio, approximate)


def _compute_e_value(ratio: float) -> float:
    ratio = max(ratio, 1 / ratio)
    return ratio + math.sqrt(ratio * (ratio - 1))


@dataclass(frozen=True)
class TippingPoint:
    """The values of a sensitivity parameter, nearest to zero, at which a conclusion changes.

    Attributes
    ----------
    estimate : float
        The value at which the estimate equals the null value, or NaN if the search found none.
    interval : float
        The value at which a confidence limit equals the null value, or NaN if the search found none.
    searched : float
        The search covered ``[-searched, searched]``.
    """

    estimate: float
    interval: float
    searched: float


def find_nearest_root(function: Callable[[float], float], radius: float) -> float:
    """Find the root in [-radius, radius] nearest to zero, or NaN. The bracketing grid is finest at zero."""
    value_at_zero = function(0.0)
    if value_at_zero == 0 or math.isnan(value_at_zero):
        return value_at_zero
    for inner, outer in pairwise(radius * np.linspace(0, 1, 25) ** 2):
        if signs := [sign for sign in (-1, 1) if function(sign * outer) * value_at_zero <= 0]:
            return min((brentq(function, sign * inner, sign * outer, xtol=1e-12 * radius) for sign in signs), key=abs)
    return math.nan
