"""A weighted quasi-likelihood with a canonical link, and the validated Python entry points to its kernels.

The score is sum_i w_i x_i (y_i - mean(offset_i + beta x_i)) - ridge beta. The kernels do no bounds checking,
so every shape is checked here.
"""

from typing import NamedTuple

import numpy as np

from cleverly.data import Folds
from cleverly.data.arrays import FloatArray, IndexArray
from cleverly.optimization import kernels
from cleverly.optimization.jit import as_kernel_array
from cleverly.optimization.links import IDENTITY, Link

NEWTON_TOLERANCE = 1e-13  # the step from this Newton decrement leaves an error of about the same size
EMPTY, _NO_FOLD_LABELS = np.empty(0), np.empty(0, dtype=np.intp)


class Likelihood(NamedTuple):
    design: FloatArray  # (p, n), with entries of moderate size
    target: FloatArray  # (C, n)
    weights: FloatArray  # (n,), summing to about one
    link: Link
    offset: FloatArray | None = None  # (n,)
    ridge: FloatArray | None = None  # (C p,)

    def select_rows(self, rows: IndexArray) -> Likelihood:
        design = self.design.take(rows, axis=1)
        offset = None if self.offset is None else self.offset[rows]
        return Likelihood(design, self.target[:, rows], self.weights[rows], self.link, offset, self.ridge)

    def to_kernel_model(self) -> kernels.KernelModel:
        design, target, weights = map(as_kernel_array, (self.design, self.target, self.weights))
        if not design.shape[1:] == target.shape[1:] == weights.shape:
            raise ValueError(
                f"Incompatible shapes: design {design.shape}, target {target.shape}, weights {weights.shape}."
            )
        offset = EMPTY if self.offset is None else as_kernel_array(self.offset).reshape(weights.shape)
        ridge = EMPTY if self.ridge is None else as_kernel_array(self.ridge).reshape(len(target) * len(design))
        return kernels.KernelModel(design, target, weights, self.link.value, offset, ridge, EMPTY, EMPTY)

    def compute_derivatives(
        self, coefficients: FloatArray, with_information: bool = True
    ) -> tuple[FloatArray, FloatArray]:
        """Return the scores (..., C p) and information matrices (..., C p, C p) at `coefficients` (..., C, p).

        If `with_information` is False, the matrices are empty.
        """
        size, batch_shape = len(self.target) * len(self.design), coefficients.shape[:-2]
        batch, matrix_size = as_kernel_array(coefficients).reshape(-1, size), size * with_information
        scores, informations = np.empty_like(batch), np.empty((len(batch), matrix_size, matrix_size))
        requests = np.full(len(batch), kernels.INFORMATION if with_information else kernels.SCORE, dtype=np.intp)
        kernels.compute_derivatives(self.to_kernel_model(), batch, requests, _NO_FOLD_LABELS, scores, informations)
        return scores.reshape(*batch_shape, size), informations.reshape(*batch_shape, matrix_size, matrix_size)


class Solution(NamedTuple):
    coefficients: FloatArray  # (C, p)
    converged: bool  # the score is zero, within the tolerance
    separated: bool  # the score only tends to zero, as a coefficient diverges


def maximize_likelihood(
    likelihood: Likelihood, start: FloatArray | None = None, tolerance: float = NEWTON_TOLERANCE
) -> Solution:
    """Run Newton's method from the (C, p) coefficients `start`, or from zero."""
    coefficients = np.zeros((len(likelihood.target), len(likelihood.design)))
    if start is not None:
        coefficients[:] = start
    converged, separated = kernels.run_newton(likelihood.to_kernel_model(), coefficients.reshape(1, -1), tolerance, 0.0)
    return Solution(coefficients, converged, separated)


def compute_gram_matrix(design: FloatArray, weights: FloatArray) -> FloatArray:
    """Return the (p, p) sum of w x x' over the rows of a (p, n) design."""
    return Likelihood(design, design[:1], weights, IDENTITY).compute_derivatives(np.zeros((1, len(design))))[1]


def solve_symmetric_systems(
    matrices: FloatArray, right_hand_sides: FloatArray, pivot_tolerance: float = kernels.PIVOT_TOLERANCE
) -> tuple[FloatArray, FloatArray]:
    """Solve B positive semi-definite systems (B, p, p), each for m right-hand sides (B, m, p).

    Returns the solutions (B, m, p) and the pivots (B, p): each term's residual variance given the preceding terms.
    A linearly dependent term has a solution and a pivot of zero.
    """
    if matrices.shape != (len(right_hand_sides), *right_hand_sides.shape[-1:] * 2):
        raise ValueError(f"Incompatible shapes: matrices {matrices.shape}, right-hand sides {right_hand_sides.shape}.")
    factors = np.array(matrices, np.float64, order="C")
    return kernels.solve_systems(factors, as_kernel_array(right_hand_sides), pivot_tolerance)


def compute_out_of_fold_predictor(coefficients: FloatArray, design: FloatArray, folds: Folds) -> FloatArray:
    """Return each row's (C, n) linear predictor under the coefficients (V, C, p) of the fold that holds it out."""
    if folds.count == 1:
        return coefficients[0].dot(design)
    by_term = as_kernel_array(coefficients.transpose(1, 2, 0)).reshape(coefficients.shape[1], len(design), folds.count)
    fold_labels = as_kernel_array(folds.labels, np.intp).reshape(design.shape[1])
    return kernels.predict_by_fold(by_term, as_kernel_array(design), fold_labels)
