"""Centered, scaled and linearly independent terms, on which a fit is well conditioned."""

from typing import NamedTuple

import numpy as np

from cleverly.data import Folds
from cleverly.data.arrays import BoolArray, FloatArray, IndexArray
from cleverly.optimization import kernels
from cleverly.optimization.jit import as_kernel_array
from cleverly.optimization.kernels import COLLINEARITY_TOLERANCE, KernelModel
from cleverly.optimization.likelihood import EMPTY, NEWTON_TOLERANCE, Likelihood, solve_symmetric_systems

# After a step from this Newton decrement, the full-sample fit starts the folds as well as the exact maximum would.
_WARM_START_TOLERANCE = 1e-7


class StandardizedDesign(NamedTuple):
    """A likelihood whose first term is the intercept. The kernels standardize its terms without copying the design."""

    model: KernelModel  # its weights sum to one, and a dropped term has a scale of zero
    correlation: FloatArray  # (p, p)
    initial_coefficients: FloatArray  # (1, C p): the starting point of Newton's method

    @staticmethod
    def from_likelihood(likelihood: Likelihood) -> StandardizedDesign:
        design, target, weights, link, *_ = likelihood.to_kernel_model()
        weights = weights / weights.sum()
        model = KernelModel(design, target, weights, link, EMPTY, EMPTY, design.dot(weights), np.ones(len(design)))
        return StandardizedDesign(model, *kernels.standardize_terms(model))

    def maximize(self, tolerance: float = NEWTON_TOLERANCE) -> tuple[FloatArray, bool]:
        """Return the (1, C p) coefficients of the standardized terms, and whether they are a finite maximum."""
        coefficients = self.initial_coefficients.copy()
        converged, separated = kernels.run_newton(self.model, coefficients, tolerance, 1e3 * tolerance)
        return coefficients, converged and not separated

    def fit_training_folds(self, folds: Folds) -> tuple[FloatArray, BoolArray]:
        """Return each training fold's (V, C p) coefficients, and which folds reached a unique finite maximum."""
        coefficients, is_finite = self.maximize(_WARM_START_TOLERANCE)
        if not is_finite:
            return np.zeros((folds.count, coefficients.size)), np.zeros(folds.count, dtype=bool)
        return kernels.fit_training_folds(self.model, coefficients, self._get_fold_labels(folds), folds.count)

    def compute_training_informations(self, folds: Folds) -> FloatArray:
        """Return each training fold's (V, C p, C p) information at the initial coefficients."""
        fold_labels = self._get_fold_labels(folds)
        return kernels.compute_fold_derivatives(self.model, self.initial_coefficients, fold_labels, folds.count)[1][:-1]

    def _get_fold_labels(self, folds: Folds) -> IndexArray:
        return as_kernel_array(folds.labels, np.intp).reshape(self.model.weights.shape)

    @property
    def basis(self) -> FloatArray:
        """The (q, p) matrix that maps the original terms to the q retained standardized terms."""
        return self.unscale_coefficients(np.eye(len(self.correlation))[self.model.scale > 0])

    @property
    def terms(self) -> FloatArray:
        """A (q, n) copy of the retained standardized terms."""
        retained_indices = self.model.scale.nonzero()[0]
        terms = self.model.design[retained_indices]
        terms -= self.model.center[retained_indices, None]
        terms *= self.model.scale[retained_indices, None]
        return terms

    def unscale_coefficients(self, coefficients: FloatArray) -> FloatArray:
        """Convert (..., p) coefficients of the standardized terms to those of the original terms."""
        unscaled = coefficients * self.model.scale
        unscaled[..., 0] -= unscaled.dot(self.model.center)
        return unscaled


def find_independent_terms(correlation: FloatArray) -> IndexArray | slice:
    """Return the terms that are linearly independent of the preceding ones: those with a positive Cholesky pivot."""
    no_right_hand_sides = np.empty((1, 0, len(correlation)))
    pivots = solve_symmetric_systems(correlation[None], no_right_hand_sides, COLLINEARITY_TOLERANCE)[1][0]
    return slice(None) if pivots.min() > COLLINEARITY_TOLERANCE else np.flatnonzero(pivots > COLLINEARITY_TOLERANCE)
