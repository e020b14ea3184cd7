"""Weighted summaries of predictions and of weights. Arrays have shape (n,) unless stated."""

import math

import numpy as np
lazy from sklearn.metrics import log_loss, roc_auc_score

from cleverly.data.arrays import FloatArray

PROBABILITY_FLOOR = 1e-15  # keeps the log loss finite, also for a regressor that predicts outside [0, 1]


def compute_effective_size(weights: FloatArray) -> float:
    """Compute Kish's effective sample size, sum(w)^2 / sum(w^2)."""
    sum_of_squares = weights.dot(weights)
    return float(weights.sum() ** 2 / sum_of_squares) if sum_of_squares else 0.0


def compute_prediction_metrics(observed: FloatArray, predicted: FloatArray, weights: FloatArray) -> dict[str, float]:
    """Compute the mean squared error, R^2 and calibration slope, and the log loss and AUC of a binary response.

    A metric that is undefined is NaN.
    """
    mse = np.average((observed - predicted) ** 2, weights=weights)
    (observed_variance, covariance), (_, predicted_variance) = np.cov(observed, predicted, aweights=weights, ddof=0)
    metrics = {"mse": mse} | dict.fromkeys(("r_squared", "calibration_slope", "log_loss", "auc"), math.nan)
    if observed.min() == observed.max():
        return metrics
    metrics["r_squared"] = 1 - mse / observed_variance
    if predicted_variance > 1e-20 * observed_variance:
        metrics["calibration_slope"] = covariance / predicted_variance
    if np.isin(observed, (0, 1)).all():
        probabilities = np.column_stack([1 - predicted, predicted]).clip(PROBABILITY_FLOOR, 1)
        metrics["log_loss"] = log_loss(observed, probabilities, sample_weight=weights)
        metrics["auc"] = roc_auc_score(observed, predicted, sample_weight=weights)
    return metrics


def compute_calibration_curve(observed: FloatArray, predicted: FloatArray, weights: FloatArray) -> FloatArray:
    """Compute the mean prediction and the mean response in each nonempty decile of `predicted`: (2, deciles)."""
    deciles = np.quantile(predicted, np.arange(1, 10) / 10).searchsorted(predicted)
    sums = np.array([np.bincount(deciles, weights * values) for values in (1, predicted, observed)])
    sums = sums[:, sums[0] > 0]
    return sums[1:] / sums[0]


def compute_standardized_differences(
    terms: FloatArray, group_weights: FloatArray, population_weights: FloatArray
) -> FloatArray:
    """Compute (group mean - population mean) / population SD of (p, n) `terms`: (p, G), for (G, n) weights.

    Each term is shifted by its value in one row, so that a constant term has a difference of exactly zero.
    """
    weights = np.vstack([population_weights, group_weights])
    weights /= weights.sum(axis=1, keepdims=True)
    shifted = terms - terms[:, [population_weights.argmax()]]
    means = shifted @ weights.T
    variances = (shifted**2 @ weights[0] - means[:, 0] ** 2)[:, None]
    return (means[:, 1:] - means[:, :1]) / np.sqrt(np.where(variances > 0, variances, np.inf))
