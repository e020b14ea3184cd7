"""The maximum-likelihood coefficients of a GLM in each training fold, on the scale of the original terms."""

import numpy as np

from cleverly.data import Folds
from cleverly.data.arrays import BoolArray, FloatArray
from cleverly.learners.cross_fitting import get_constant_target
from cleverly.optimization import (
    IDENTITY,
    LOGIT,
    Likelihood,
    StandardizedDesign,
    solve_symmetric_systems,
    split_into_blocks,
)

SATURATED_LOGIT = 1000.0  # its probability is exactly 0 or 1 in floating point
MIN_RELATIVE_PIVOT = 1e-5  # the smallest fraction of a term's variance that normal equations resolve accurately


def fit_fold_coefficients(likelihood: Likelihood, folds: Folds | None = None) -> tuple[FloatArray, bool]:
    """Return each fold's (V, C, p) coefficients, and whether all folds have a finite maximum.

    Every fold starts from the fit to all rows. One that does not converge from there is refitted on its own rows.
    """
    standardized = StandardizedDesign.from_likelihood(likelihood)
    shape = (-1, len(likelihood.target), len(likelihood.design))
    if folds is None or folds.count == 1:
        coefficients, has_finite_maximum = standardized.maximize()
        return standardized.unscale_coefficients(coefficients.reshape(shape)), has_finite_maximum
    coefficients, converged_mask = standardized.fit_training_folds(folds)
    coefficients, has_finite_maximum = standardized.unscale_coefficients(coefficients.reshape(shape)), True
    for fold in (~converged_mask).nonzero()[0].tolist():
        rows = folds.get_training_mask(fold).nonzero()[0]
        coefficients[fold], is_finite = fit_coefficients(likelihood.select_rows(rows))
        has_finite_maximum &= is_finite
    return coefficients, has_finite_maximum


def fit_coefficients(likelihood: Likelihood) -> tuple[FloatArray, bool]:
    """Return the (C, p) coefficients on all rows, and whether the maximum is finite or the target constant."""
    if (constant := get_constant_target(likelihood.target)) is not None:
        intercept = SATURATED_LOGIT * (2 * constant - 1) if likelihood.link is LOGIT else constant
        return intercept * np.eye(1, len(likelihood.design)), True
    coefficients, has_finite_maximum = fit_fold_coefficients(likelihood)
    return coefficients[0], has_finite_maximum


def fit_target_coefficients(likelihood: Likelihood, targets: FloatArray, folds: Folds) -> tuple[FloatArray, bool]:
    """Return the (M, V, C, p) coefficients of (M, V or 1, C, n) targets, and whether all maxima are finite."""
    coefficients = np.zeros((len(targets), folds.count, targets.shape[2], len(likelihood.design)))
    solved_mask, has_finite_maximum = np.zeros(folds.count, dtype=bool), True
    if likelihood.link is IDENTITY:
        coefficients, solved_mask = solve_least_squares(likelihood, targets, folds)
    if targets.shape[1] == 1 and not solved_mask.all():
        for index, target in enumerate(targets[:, 0]):
            coefficients[index], is_finite = fit_fold_coefficients(likelihood._replace(target=target), folds)
            has_finite_maximum &= is_finite
        return coefficients, has_finite_maximum
    for fold in (~solved_mask).nonzero()[0].tolist():
        rows = np.flatnonzero(folds.get_training_mask(fold) & (likelihood.weights > 0))
        fold_likelihood = likelihood.select_rows(rows)
        for index, target in enumerate(targets[:, fold].take(rows, axis=-1)):
            coefficients[index, fold], is_finite = fit_coefficients(fold_likelihood._replace(target=target))
            has_finite_maximum &= is_finite
    return coefficients, has_finite_maximum


def solve_least_squares(likelihood: Likelihood, targets: FloatArray, folds: Folds) -> tuple[FloatArray, BoolArray]:
    """Return the (M, V, C, p) coefficients of (M, V or 1, C, n) targets, with one factorization for each fold.

    Also returns the mask of well-conditioned folds. The coefficients of the others are zero.
    """
    standardized = StandardizedDesign.from_likelihood(likelihood._replace(target=likelihood.target[:1]))
    design, _, weights, *_, center, scale = standardized.model
    if folds.count == 1:
        gram_matrices = standardized.correlation[None] * np.outer(scale > 0, scale > 0)
    else:
        gram_matrices = standardized.compute_training_informations(folds)
    moments = np.zeros((folds.count, len(targets) * targets.shape[2], len(design)))
    for rows in split_into_blocks(len(weights)):
        training_masks = (folds.labels[rows] != np.arange(folds.count)[:, None]) | (folds.count == 1)
        fold_weights = weights[rows] * training_masks
        weighted_targets = np.multiply(targets[..., rows].swapaxes(0, 1), fold_weights[:, None, None], order="C")
        centered = design[:, rows] - center[:, None]
        moments += (weighted_targets.reshape(-1, centered.shape[1]) @ centered.T).reshape(moments.shape)
    solutions, pivots = solve_symmetric_systems(gram_matrices, moments * scale)
    solved_mask = pivots[:, scale > 0].min(axis=1) > MIN_RELATIVE_PIVOT * gram_matrices[:, 0, 0]
    solutions[~solved_mask] = 0
    coefficients = standardized.unscale_coefficients(solutions).reshape(folds.count, len(targets), -1, len(design))
    return coefficients.swapaxes(0, 1), solved_mask
