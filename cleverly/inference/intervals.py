"""Confidence intervals: their options, the reference distribution, and the bootstrap distribution."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from statistics import NormalDist
from typing import Literal, NamedTuple, Self

import numpy as np
lazy from scipy.special import stdtr, stdtrit

from cleverly.data import Units
from cleverly.data.arrays import FloatArray
from cleverly.exceptions import CapabilityError, warn
from cleverly.inference.contrasts import ScaleName
from cleverly.inference.variance import compute_centered_sums
from cleverly.serialization import serializable
from cleverly.validation import check_between, check_integer

type BootstrapIntervalName = Literal["percentile", "bca"]

STANDARD_NORMAL = NormalDist()


@serializable("inference.inference_options")
@dataclass(frozen=True)
class InferenceOptions:
    """The options of an `Estimator` that intervals and bands use, with `random_state` resolved to `seed`."""

    alpha_sig: float = 0.05
    simultaneous: bool = True
    n_multiplier: int = 1000
    seed: int = 0

    def __post_init__(self) -> None:
        check_between("alpha_sig", self.alpha_sig, 0, 0.5)
        check_integer("n_multiplier", self.n_multiplier, 1)


class Interval(NamedTuple):
    """The two limits of an interval.

    Attributes
    ----------
    lower, upper : float
        The limits, on the natural scale.
    """

    lower: float
    upper: float


class ReferenceDistribution(NamedTuple):
    """The distribution of (estimate - truth) / std_error: Student's t, or standard normal if `df` is None."""

    df: int | None
    critical_value: float

    @classmethod
    def from_level(cls, alpha_sig: float, df: int | None) -> Self:
        return cls(df, -STANDARD_NORMAL.inv_cdf(alpha_sig / 2) if df is None else -float(stdtrit(df, alpha_sig / 2)))

    def compute_pvalue(self, statistic: float) -> float:
        if self.df is None:
            return math.erfc(abs(statistic) / math.sqrt(2))
        return 2 * float(stdtr(self.df, -abs(statistic)))


@dataclass(frozen=True, eq=False)
class BootstrapDistribution:
    """The bootstrap draws of one estimate, and the intervals that they give.

    Attributes
    ----------
    draws : ndarray of shape (B,)
        The estimate in each successful replicate, on the natural scale.
    n_failed : int
        The number of replicates that failed, or in which this estimate is undefined.
    interval : {"percentile", "bca"}
        The interval that `ci` returns.
    withheld : str
        The reason why `std_error` and the intervals raise `CapabilityError`, or "" if they do not.
        `sd` and `range` are always available, as diagnostics.

    References
    ----------
    Efron (1987).
    """

    draws: FloatArray = field(repr=False)
    n_failed: int
    interval: BootstrapIntervalName
    withheld: str
    # These describe the estimate in the original sample.
    name: str = field(repr=False)
    estimate: float = field(repr=False)
    plugin_std_error: float = field(repr=False)
    scale: ScaleName = field(repr=False)
    influence_curve: FloatArray = field(repr=False)
    units: Units = field(repr=False)
    alpha_sig: float = field(repr=False)

    @property
    def std_error(self) -> float:
        """The bootstrap standard error, on the estimate's `scale`."""
        self._require_inference()
        return self.sd

    @property
    def ci(self) -> Interval:
        """The interval that `bootstrap_interval` selected."""
        return self.bca if self.interval == "bca" else self.percentile

    @property
    def percentile(self) -> Interval:
        """The alpha / 2 and 1 - alpha / 2 quantiles of the draws."""
        self._require_inference()
        return self.range

    @property
    def bca(self) -> Interval:
        """The order statistics at (B + 1) Phi(z0 + (z0 + z) / (1 - a (z0 + z))), rounded outwards."""
        self._require_inference()
        draw_count, lower_quantile = len(self.draws), STANDARD_NORMAL.inv_cdf(self.alpha_sig / 2)
        lower, upper = (self._adjust_level(z) * (draw_count + 1) for z in (lower_quantile, -lower_quantile))
        ranks = np.array([math.floor(lower + 1e-9), math.ceil(upper - 1e-9)])
        if ranks[0] < 1 or ranks[1] > draw_count:
            warn(
                f"A BCa limit of {self.name} lies beyond its {draw_count} draws, so the interval ends at the "
                "most extreme draw and is too short. Increase n_bootstrap."
            )
        return Interval(*np.sort(self.draws)[ranks.clip(1, draw_count) - 1].tolist())

    @property
    def sd(self) -> float:
        """The standard deviation of the draws, on the estimate's `scale`."""
        values = transform_to_scale(self.draws, self.scale)
        return float(values.std(ddof=1)) if len(values) > 1 and np.isfinite(values).all() else math.inf

    @property
    def range(self) -> Interval:
        """The quantiles of the draws. If a draw is infinite, they are rounded outwards to order statistics."""
        if len(self.draws) < 2:
            return Interval(math.nan, math.nan)
        lower_level, upper_level = self.alpha_sig / 2, 1 - self.alpha_sig / 2
        is_finite = np.isfinite(self.draws).all()
        return Interval(
            float(np.quantile(self.draws, lower_level, method="linear" if is_finite else "lower")),
            float(np.quantile(self.draws, upper_level, method="linear" if is_finite else "higher")),
        )

    @cached_property
    def z0(self) -> float:
        """The BCa bias correction: the normal quantile of the fraction of draws below the estimate.

        A draw that equals the estimate up to rounding error counts as half.
        """
        deviations, draw_count = self.draws - self.estimate, len(self.draws)
        tie_mask = np.abs(deviations) <= 1e-12 * abs(self.estimate) + 1e-9 * self.plugin_std_error
        count_below = np.where(tie_mask, 0.5, deviations < 0).sum()
        return STANDARD_NORMAL.inv_cdf(count_below.clip(0.5, draw_count - 0.5).item() / draw_count)

    @cached_property
    def acceleration(self) -> float:
        """The BCa acceleration a = sum u^3 / (6 (sum u^2)^1.5), with u the influence curve summed by unit."""
        (values,) = compute_centered_sums(self.influence_curve[None], self.units)
        squares = values**2
        return float(squares @ values / (6 * squares.sum() ** 1.5)) if squares.any() else 0.0

    def _adjust_level(self, z: float) -> float:
        shifted_quantile = self.z0 + z
        denominator = 1 - self.acceleration * shifted_quantile
        if denominator > 0:  # otherwise the level is at its limit, 0 or 1
            return STANDARD_NORMAL.cdf(self.z0 + shifted_quantile / denominator)
        return float(shifted_quantile > 0)

    def _require_inference(self) -> None:
        if self.withheld:
            raise CapabilityError(
                f"The bootstrap of {self.name} reports no inference: {self.withheld}. Use sd and range as diagnostics."
            )


@np.errstate(divide="ignore", invalid="ignore")
def transform_to_scale(values: FloatArray, scale: ScaleName) -> FloatArray:
    """Transform natural-scale `values` to `scale`. A negative value has the logarithm NaN."""
    return np.log(values) if scale == "log" else values
