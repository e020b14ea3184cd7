"""Moments of k influence curves, which have shape (k, rows).

The covariance of the estimates is J cov(S_j) / n^2, where S_j sums the influence curves over unit j of J, and
cov divides by J - 1. In a bootstrap resample, a unit of multiplicity m counts as m units with the sum S_j / m.
"""

from collections.abc import Sequence

import numpy as np

from cleverly.data import Units
from cleverly.data.arrays import BoolArray, FloatArray


@np.errstate(invalid="ignore")
def compute_centered_sums(influence: FloatArray, units: Units) -> FloatArray:
    """Compute S_j minus its mean: (k, J)."""
    sums = units.sum_by_unit(influence)
    return sums - sums.sum(axis=1, keepdims=True) / units.count


@np.errstate(invalid="ignore")
def compute_covariance(influence: FloatArray, units: Units) -> FloatArray:
    """Compute the (k, k) covariance. The curves have means near zero, so centering last loses no precision."""
    sums = units.sum_by_unit(influence)
    totals, copy_sums = sums.sum(axis=1), sums if units.multiplicities is None else sums / units.multiplicities
    products = sums @ copy_sums.T - np.outer(totals, totals) / _count_unit_copies(units)
    np.fill_diagonal(products, np.maximum(products.diagonal(), 0))
    return products * _compute_variance_factor(units)


@np.errstate(invalid="ignore")
def compute_variances(influence: FloatArray, units: Units) -> FloatArray:
    """Compute the (k,) diagonal of `compute_covariance`."""
    sums = units.sum_by_unit(influence)
    squares = np.vecdot(sums, sums if units.multiplicities is None else sums / units.multiplicities)
    return np.maximum(squares - sums.sum(axis=1) ** 2 / _count_unit_copies(units), 0) * _compute_variance_factor(units)


@np.errstate(divide="ignore", invalid="ignore")
def measure_concentration(influence: FloatArray, variances: FloatArray, units: Units) -> tuple[FloatArray, FloatArray]:
    """Compute the (k,) effective unit counts and relative SDs of the variance estimates; NaN for a constant curve.

    With u the centered sums, the count is (sum u^2)^2 / sum u^4, and the relative SD is sqrt(1 / count - 1 / J).
    """
    squares = compute_centered_sums(influence, units)
    squares *= squares
    square_sums = variances / _compute_variance_factor(units)
    concentration = np.where(square_sums > 0, np.vecdot(squares, squares) / square_sums**2, np.nan)
    return 1 / concentration, np.sqrt(np.maximum(concentration - 1 / units.count, 0))


def compute_medians(estimates: Sequence[FloatArray], log_scale_mask: BoolArray) -> FloatArray:
    """Compute the (k,) medians of the (R, k) estimates from R sample splits, each on its inference scale."""
    sorted_estimates = np.sort(estimates, axis=0)
    lower, upper = sorted_estimates[(len(estimates) - 1) // 2], sorted_estimates[len(estimates) // 2]
    medians = np.where(log_scale_mask, np.sqrt(np.abs(lower * upper)), (lower + upper) / 2)
    return np.where(np.isnan(sorted_estimates[-1]), np.nan, medians)


@np.errstate(divide="ignore", invalid="ignore")
def compute_median_covariance(
    medians: FloatArray, estimates: FloatArray, covariances: FloatArray, log_scale_mask: BoolArray
) -> FloatArray:
    """Compute the (k, k) covariance of `medians` from the splits' (R, k) estimates and (R, k, k) covariances.

    Each variance is the median of (variance + squared deviation from the median estimate), as in Chernozhukov
    et al. (2018, section 3.4). The correlations are those of the mean of the adjusted matrices.
    """
    deviations = np.where(log_scale_mask, np.log(estimates / medians), estimates - medians)
    adjusted = covariances + deviations[:, :, None] * deviations[:, None, :]
    pooled = adjusted.mean(axis=0)
    scale_factors = np.sqrt(np.median(adjusted, axis=0).diagonal() / pooled.diagonal())
    scale_factors[pooled.diagonal() == 0] = 0
    return pooled * np.outer(scale_factors, scale_factors)


def _compute_variance_factor(units: Units) -> float:
    """Compute J / ((J - 1) n^2), which converts a sum of squared centered sums to a variance."""
    count = _count_unit_copies(units)
    return count / (count - 1) / units.included_count**2


def _count_unit_copies(units: Units) -> float:
    return units.count if units.multiplicities is None else units.multiplicities.sum()
