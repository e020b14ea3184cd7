"""The bound on omitted-variable bias (Chernozhukov, Cinelli, Newey, Sharma and Syrgkanis, 2022).

For a linear functional of a regression, with Riesz representer alpha,

    |bias| <= |rho| sqrt(cf_y cf_d / (1 - cf_d)) sigma nu,   sigma^2 = E (Y - Q)^2,   nu^2 = E alpha^2

cf_y is the fraction of the outcome's residual variance that the omitted variables explain, cf_d is their
fraction of the long representer's second moment, and rho is the correlation of the two errors. The factor of
sigma nu is the confounding strength.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
lazy from scipy.optimize import brentq

from cleverly.diagnostics import Report
from cleverly.exceptions import DataError
from cleverly.inference import Estimates, Interval
from cleverly.inference.intervals import ReferenceDistribution
from cleverly.inference.status import WITHHELD_REASONS, get_degrees_of_freedom

OMITTED_VARIABLE_ELEMENTS = ("estimate", "sigma2", "nu2")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class OmittedVariableBound(Report):
    """A one-row report of the bounds on an estimate under unmeasured confounding.

    Attributes
    ----------
    estimate : float
        The estimate without confounding.
    bounds : Interval
        The estimate minus and plus the bound on the bias.
    ci : Interval
        A one-sided confidence limit beyond each bound, at the level of the fit's intervals.
    robustness_value : float
        The ``cf_y = cf_d`` at which a bound reaches the null value.
    robustness_value_ci : float
        The ``cf_y = cf_d`` at which a limit of `ci` reaches the null value.

    References
    ----------
    Chernozhukov, Cinelli, Newey, Sharma and Syrgkanis (2022).
    """

    estimate: float
    bounds: Interval
    ci: Interval
    robustness_value: float
    robustness_value_ci: float

    @classmethod
    def from_repeats(
        cls, name: str, repeats: Sequence[Estimates], cf_y: float, cf_d: float, rho: float, null: float
    ) -> Self:
        """Build the report from each sample split's joint estimates of `OMITTED_VARIABLE_ELEMENTS`."""
        if not (0 <= cf_y <= 1 and 0 <= cf_d < 1 and -1 <= rho <= 1):
            raise DataError(
                f"cf_y must lie in [0, 1], cf_d in [0, 1) and rho in [-1, 1]; got {cf_y}, {cf_d} and {rho}."
            )
        estimates, slopes, variances, covariances, slope_variances = np.transpose(list(map(_linearize_bound, repeats)))
        alpha_sig, df = repeats[0].options.alpha_sig, get_degrees_of_freedom(repeats[0].units)
        critical_value = ReferenceDistribution.from_level(2 * alpha_sig, df).critical_value
        if any(elements.statuses[0] in WITHHELD_REASONS for elements in repeats):
            critical_value = math.nan

        def compute_bound(strength: float) -> float:
            """A negative `strength` gives the lower bound."""
            return float(np.median(estimates + strength * slopes))

        def compute_limit(strength: float, side: int) -> float:
            """The confidence limit below the lower bound if `side` is -1, or above the upper bound if it is 1."""
            strength *= side
            bound = compute_bound(strength)
            bound_variances = (variances + strength * (2 * covariances + strength * slope_variances)).clip(0)
            squared_errors = (
                bound_variances + (estimates + strength * slopes - bound) ** 2
            )  # with the split's deviation
            return bound + side * critical_value * math.sqrt(np.median(squared_errors))

        estimate, strength = compute_bound(0.0), float(_compute_strength(cf_y, cf_d, rho))
        bounds = Interval(compute_bound(-strength), compute_bound(strength))
        ci = Interval(compute_limit(strength, -1), compute_limit(strength, 1))

        side = 1 if estimate < null else -1  # of the bound that approaches the null value
        max_strength = 2 * (abs(null - estimates) / np.where(slopes, slopes, np.inf)).max()
        robustness = _solve_robustness(lambda value: side * (null - compute_bound(side * value)), max_strength, rho)
        robustness_ci = _solve_robustness(lambda value: side * (null - compute_limit(value, side)), max_strength, rho)

        def plot_contours(_: pd.DataFrame, ax: Any) -> None:
            """Draw the bound that approaches the null value. It is linear in the strength."""
            grid = np.linspace(0, min(0.95, 1.5 * max(robustness, cf_y, cf_d, 0.02)), 60)
            surface = estimate + (compute_bound(side) - estimate) * _compute_strength(grid[:, None], grid, rho)
            ax.clabel(ax.contour(grid, grid, surface, colors="0.4", linewidths=0.8))
            if surface.min() < null < surface.max():
                ax.contour(grid, grid, surface, [null], colors="C3")
            ax.plot(cf_d, cf_y, "o")
            ax.set(xlabel="cf_d", ylabel="cf_y")

        robustness_values = {"robustness_value": robustness, "robustness_value_ci": robustness_ci}
        row = {"estimand": name, "estimate": estimate, **bounds._asdict(), "ci_lower": ci.lower, "ci_upper": ci.upper}
        title = f"Omitted-variable bound at cf_y={cf_y:g}, cf_d={cf_d:g}, rho={rho:g}"
        notes = [f"Confounding with cf_y = cf_d = {robustness:.3g} could move {name} to {null:g}."]
        columns = pd.DataFrame([row | robustness_values])
        return cls(title, columns, plot_contours, notes, estimate=estimate, bounds=bounds, ci=ci, **robustness_values)


def _linearize_bound(elements: Estimates) -> tuple[float, ...]:
    """Write one split's bound as estimate + strength * slope, where the slope is sigma nu.

    Returns the estimate, the slope, the estimate's variance, their covariance, and the slope's variance.
    """
    estimate, sigma2, nu2 = elements.estimates.tolist()
    slope = math.sqrt(sigma2 * nu2)
    gradient = np.array([[1, 0, 0], [0, slope / (2 * sigma2) if sigma2 else 0.0, slope / (2 * nu2)]])
    (variance, covariance), (_, slope_variance) = gradient @ elements.covariance @ gradient.T
    return estimate, slope, variance, covariance, slope_variance


def _compute_strength(cf_y: Any, cf_d: Any, rho: float) -> Any:
    return abs(rho) * (cf_y * cf_d / (1 - cf_d)) ** 0.5


def _solve_robustness(distance_to_null: Callable[[float], float], max_strength: float, rho: float) -> float:
    """Find the cf_y = cf_d whose strength is a root of `distance_to_null`, or 1 if none is below `max_strength`."""
    if not (initial_distance := distance_to_null(0.0)) > 0:
        return initial_distance if math.isnan(initial_distance) else 0.0
    if rho == 0 or distance_to_null(max_strength) > 0:
        return 1.0
    root = brentq(distance_to_null, 0, max_strength, xtol=1e-14 * max_strength) / abs(rho)
    return 2 * root / (root + math.sqrt(root**2 + 4))  # the c with c^2 / (1 - c) = root^2
