"""The compiled loops of the GLM solver: derivatives, Cholesky factorization, Newton's method and cross-fitting.

They share one file because Numba invalidates a cached function only when the function's own file changes, although
its callees are compiled into it. They write into buffers that the caller allocates, and do no bounds checking.

Rows are processed in blocks that fit the processor's cache. A block array is (k, BLOCK_SIZE), with its first `m`
columns in use. Loops are explicit and unrolled over four terms, so that the compiler vectorizes them over rows.
"""

import math
from typing import NamedTuple

import numpy as np

from cleverly.data.arrays import BoolArray, FloatArray, IndexArray
from cleverly.optimization.jit import compile_entry_point, compile_helper, compile_reduction

IDENTITY_CODE, LOGIT_CODE, LOG_CODE = range(3)
SKIP, SCORE, INFORMATION = range(3)  # the derivatives requested at one coefficient vector; INFORMATION includes SCORE
BLOCK_SIZE = 256

EXP_SERIES = tuple(1 / math.factorial(k) for k in range(12, -1, -1))  # Taylor coefficients, highest power first
LOG_2_HIGH, LOG_2_LOW = 0.6931471803691238, 1.9082149292705877e-10  # integer multiples of the first are exact
MAX_LINEAR_PREDICTOR, MAX_EXPONENT = 300.0, 700.0  # exp is finite up to the second, and its square up to the first

INFORMATION_RIDGE = 1e-14  # keeps a vanishing information invertible; it shortens steps, and the solution is unchanged
PIVOT_TOLERANCE = 1e-15  # a pivot below this fraction of its diagonal entry is rounding error
COLLINEARITY_TOLERANCE = 1e-11  # a term is dropped if the preceding terms leave less than this fraction of its variance
MAX_NEWTON_STEPS = 200
MAX_DISCRIMINANT_R2, MAX_DISCRIMINANT_LOGIT = 0.9, 10.0  # beyond these, Fisher's discriminant is a poor start

FOLD_TOLERANCE = 1e-21  # a Newton decrement this small implies an error below 1e-10
MIN_INFORMATION_FRACTION = 1e-3  # the fraction of each term's information that a training fold must retain
LARGE_DECREMENT, MAX_LOGIT_CHANGE = 1e-3, 7.0  # beyond both, separation could be mistaken for a maximum
MAX_FOLD_STEPS, MAX_INFORMATION_UPDATES = 40, 6

type Vector4 = tuple[float, float, float, float]


class KernelModel(NamedTuple):
    """A `Likelihood` in the form that compiled code reads. Each of the last four arrays is empty if it is unused."""

    design: FloatArray
    target: FloatArray
    weights: FloatArray
    link: int
    offset: FloatArray
    ridge: FloatArray
    center: FloatArray
    scale: FloatArray


# Derivatives


@compile_entry_point
def compute_derivatives(
    model: KernelModel,
    coefficients: FloatArray,
    requests: IndexArray,
    fold_labels: IndexArray,
    scores: FloatArray,
    informations: FloatArray,
) -> None:
    """Write the requested `scores` (B, C p) and `informations` (B, C p, C p) at B coefficient vectors.

    Vector b excludes the rows whose fold label is b. If `fold_labels` is empty, every vector uses all rows.
    """
    (term_count, n), response_count = model.design.shape, len(model.target)
    active, active_count = np.empty(len(requests), np.intp), 0
    for b in range(len(requests)):
        active[active_count] = b
        active_count += requests[b] != SKIP
    totals = np.zeros((active_count * response_count, term_count))
    for b in active[:active_count]:
        for j in range(response_count * term_count if requests[b] == INFORMATION else 0):
            for i in range(j + 1):
                informations[b, j, i] = 0.0

    x, weighted_x = _allocate_block(term_count), _allocate_block(term_count)
    eta, vectors = _allocate_block(active_count * response_count), _allocate_block(2)
    weights, scratch = vectors[0], vectors[1]
    for start in range(0, n, BLOCK_SIZE):
        m = _load_block(model, start, x)
        block_weights, block_labels = model.weights[start:], fold_labels[start:]
        for k in range(active_count):
            b, mean = active[k], eta[k * response_count : (k + 1) * response_count]
            for i in range(m):
                weights[i] = block_weights[i] * (block_labels[i] != b) if len(fold_labels) else block_weights[i]
            _predict_block(coefficients[b], x, model.offset[start:], m, mean)
            _invert_link(model.link, mean, m, scratch)
            if requests[b] == INFORMATION:
                _add_information(model.link, x, mean, weights, m, scratch, weighted_x, informations[b])
            for c in range(response_count):
                for i in range(m):
                    mean[c, i] = weights[i] * (model.target[c, np.uintp(start + i)] - mean[c, i])
        _add_products(eta, x, m, totals, 0, 0, False)  # eta now holds every vector's weighted residuals

    for k in range(active_count):
        b = active[k]
        for j in range(response_count * term_count):
            ridge = model.ridge[j] if len(model.ridge) else 0.0
            scores[b, j] = totals[k * response_count + j // term_count, j % term_count] - ridge * coefficients[b, j]
            if requests[b] == INFORMATION:
                informations[b, j, j] += ridge
                for i in range(j):
                    informations[b, i, j] = informations[b, j, i]


@compile_helper
def _is_large_step(model: KernelModel, step: FloatArray, limit: float) -> bool:
    """Return whether a (C p,) change of the coefficients changes any row's linear predictor by more than `limit`."""
    (term_count, n), response_count = model.design.shape, len(model.target)
    x, changes, exceedance_count = _allocate_block(term_count), _allocate_block(response_count), 0
    for start in range(0, n, BLOCK_SIZE):
        m = _load_block(model, start, x)
        _predict_block(step, x, model.offset[:0], m, changes)
        for c in range(response_count):
            for i in range(m):
                exceedance_count += abs(changes[c, i]) > limit
        if exceedance_count:
            return True
    return False


@compile_helper
def _allocate_block(count: int) -> FloatArray:
    """Allocate a (count, BLOCK_SIZE) array that is aligned to a cache line."""
    buffer = np.empty(count * BLOCK_SIZE + 8)
    start = -np.intp(buffer.ctypes.data >> 3) & 7
    return buffer[start : start + count * BLOCK_SIZE].reshape(count, BLOCK_SIZE)


@compile_helper
def _load_block(model: KernelModel, start: int, x: FloatArray) -> int:
    """Write the standardized terms of the block at row `start` into `x`, and return the block's row count."""
    design, centers, scales = model.design, model.center, model.scale
    m = min(BLOCK_SIZE, design.shape[1] - start)
    for j in range(len(x)):
        center, scale = (centers[j], scales[j]) if len(centers) else (0.0, 1.0)
        for i in range(m):
            x[j, i] = (design[j, np.uintp(start + i)] - center) * scale
    return m


@compile_helper
def _predict_block(coefficients: FloatArray, x: FloatArray, offset: FloatArray, m: int, eta: FloatArray) -> None:
    """Write offset + beta x into `eta`, for each response."""
    term_count = len(x)
    for c in range(len(eta)):
        for i in range(m):
            eta[c, i] = offset[i] if len(offset) else 0.0
        beta = coefficients[c * term_count :]
        for j in range(0, term_count - 3, 4):
            b0, b1, b2, b3 = beta[j], beta[j + 1], beta[j + 2], beta[j + 3]
            for i in range(m):
                eta[c, i] += b0 * x[j, i] + b1 * x[j + 1, i] + b2 * x[j + 2, i] + b3 * x[j + 3, i]
        for j in range(term_count - term_count % 4, term_count):
            b0 = beta[j]
            for i in range(m):
                eta[c, i] += b0 * x[j, i]


@compile_helper
def _invert_link(link: int, eta: FloatArray, m: int, denominator: FloatArray) -> None:
    """Overwrite linear predictors with means. `denominator` is scratch space."""
    if link == IDENTITY_CODE:
        return
    for i in range(m):
        denominator[i] = 1.0
    if link == LOGIT_CODE and len(eta) > 1:  # subtract the largest logit, so that clipping cannot make two equal
        for i in range(m):
            max_logit = 0.0
            for c in range(len(eta)):
                max_logit = max(max_logit, eta[c, i])
            for c in range(len(eta)):
                eta[c, i] -= max_logit
            denominator[i] = -max_logit
        for i in range(m):
            denominator[i] = _compute_exp(denominator[i], MAX_LINEAR_PREDICTOR)
    for c in range(len(eta)):
        for i in range(m):
            eta[c, i] = _compute_exp(eta[c, i], MAX_LINEAR_PREDICTOR)
            denominator[i] += eta[c, i]
    for c in range(len(eta) if link == LOGIT_CODE else 0):
        for i in range(m):
            eta[c, i] /= denominator[i]


@compile_entry_point
def compute_expit(eta: FloatArray) -> FloatArray:
    """Return 1 / (1 + exp(-eta)) for a flat array. It is exactly zero below -MAX_EXPONENT."""
    means = np.empty(len(eta))
    for i in range(len(eta)):
        odds = _compute_exp(eta[i], MAX_EXPONENT)
        means[i] = 0.0 if eta[i] < -MAX_EXPONENT else odds / (1.0 + odds)
    return means


@compile_helper
def _compute_exp(x: float, limit: float) -> float:
    """Compute e^x = 2^k e^r to within two ulps, for x clipped to +-limit. Unlike libm's `exp`, it can be vectorized."""
    x = -limit if x < -limit else limit if x > limit else x
    k = np.rint(x * (1 / LOG_2_HIGH))
    r, total = x - k * LOG_2_HIGH - k * LOG_2_LOW, 0.0
    for coefficient in EXP_SERIES:
        total = total * r + coefficient
    return total * np.int64((np.int64(k) + 1023) << 52).view(np.float64)


@compile_helper
def _add_information(
    link: int,
    x: FloatArray,
    mean: FloatArray,
    weights: FloatArray,
    m: int,
    scratch: FloatArray,
    weighted_x: FloatArray,
    information: FloatArray,
) -> None:
    """Add to the lower triangle. Submatrix (c, d) is the sum of w x x' times the covariance of responses c and d."""
    term_count = len(x)
    for c in range(len(mean)):
        for d in range(0 if link == LOGIT_CODE else c, c + 1):
            for i in range(m):
                multinomial = mean[c, i] * ((c == d) - mean[d, i])
                covariance = multinomial if link == LOGIT_CODE else mean[c, i] if link == LOG_CODE else 1.0
                scratch[i] = weights[i] * covariance
            for j in range(term_count):
                for i in range(m):
                    weighted_x[j, i] = x[j, i] * scratch[i]
            _add_products(weighted_x, x, m, information, c * term_count, d * term_count, c == d)


@compile_reduction
def _add_products(
    left: FloatArray, x: FloatArray, m: int, total: FloatArray, first_row: int, first_column: int, lower_only: bool
) -> None:
    """Add left @ x.T, or its lower triangle, to total[first_row:, first_column:], in 4 x 4 register tiles."""
    for j in range(0, len(left), 4):
        for k in range(0, j + 1 if lower_only else len(x), 4):
            rows, columns = _get_tile_indices(j, len(left)), _get_tile_indices(k, len(x))
            a = b = c = d = (0.0, 0.0, 0.0, 0.0)
            for i in range(m):
                (u0, u1, u2, u3), v = _gather_values(left, rows, i), _gather_values(x, columns, i)
                a, b = _add_scaled(a, u0, v), _add_scaled(b, u1, v)
                c, d = _add_scaled(c, u2, v), _add_scaled(d, u3, v)
            for row in range(min(4, len(left) - j)):
                for column in range(min(4, len(x) - k)):
                    total[first_row + j + row, first_column + k + column] += (a, b, c, d)[row][column]


@compile_helper
def _gather_values(array: FloatArray, rows: tuple[int, int, int, int], i: int) -> Vector4:
    return array[rows[0], i], array[rows[1], i], array[rows[2], i], array[rows[3], i]


@compile_helper
def _get_tile_indices(first: int, count: int) -> tuple[int, int, int, int]:
    """Return four consecutive indices, clipped to count - 1."""
    return first, min(first + 1, count - 1), min(first + 2, count - 1), min(first + 3, count - 1)


@compile_reduction
def _add_scaled(totals: Vector4, factor: float, values: Vector4) -> Vector4:
    (a, b, c, d), (w, x, y, z) = totals, values
    return a + factor * w, b + factor * x, c + factor * y, d + factor * z


# Cholesky factorization that drops linearly dependent terms


@compile_helper
def _factorize(matrix: FloatArray, ridge: float, pivot_tolerance: float) -> None:
    """Overwrite the lower triangle of A with L, where L L' = A + ridge I.

    A term whose pivot is below `pivot_tolerance` times its variance is dropped, and gets a diagonal entry of zero.
    """
    for j in range(len(matrix)):
        variance = matrix[j, j] + ridge
        pivot = variance - _multiply_row_prefixes(matrix, j, j)
        root = np.sqrt(pivot) if pivot > pivot_tolerance * variance else 0.0
        matrix[j, j], reciprocal = root, 1 / root if root else 0.0
        for k in range(j + 1, len(matrix)):
            matrix[k, j] = (matrix[k, j] - _multiply_row_prefixes(matrix, k, j)) * reciprocal


@compile_reduction
def _multiply_row_prefixes(factor: FloatArray, k: int, j: int) -> float:
    total = 0.0
    for i in range(j):
        total += factor[np.uintp(k), i] * factor[np.uintp(j), i]
    return total


@compile_reduction
def _solve_factorized(factor: FloatArray, right_hand_side: FloatArray, solution: FloatArray) -> float:
    """Write A^-1 b into `solution` by forward and back substitution, and return b' A^-1 b."""
    size, quadratic_form = len(right_hand_side), 0.0
    for j in range(size):
        remainder = right_hand_side[j]
        for i in range(j):
            remainder -= factor[j, i] * solution[i]
        solution[j] = remainder / factor[j, j] if factor[j, j] else 0 * remainder
        quadratic_form += solution[j] * solution[j]
    for j in range(size - 1, -1, -1):
        value = solution[j] / factor[j, j] if factor[j, j] else 0.0
        solution[j] = value
        for i in range(j):
            solution[i] -= factor[j, i] * value
    return quadratic_form


@compile_entry_point
def solve_systems(
    matrices: FloatArray, right_hand_sides: FloatArray, pivot_tolerance: float
) -> tuple[FloatArray, FloatArray]:
    """Return the solutions and pivots of a batch of systems. `matrices` is overwritten by its factors."""
    solutions, pivots = np.empty(right_hand_sides.shape), np.empty((len(matrices), matrices.shape[-1]))
    for k in range(len(matrices)):
        _factorize(matrices[k], 0.0, pivot_tolerance)
        for j in range(right_hand_sides.shape[1]):
            _solve_factorized(matrices[k], right_hand_sides[k, j], solutions[k, j])
        for j in range(matrices.shape[-1]):
            pivots[k, j] = matrices[k, j, j] * matrices[k, j, j]
    return solutions, pivots


# Newton's method


@compile_entry_point
def run_newton(
    model: KernelModel, coefficients: FloatArray, tolerance: float, reuse_threshold: float
) -> tuple[bool, bool]:
    """Maximize over the (1, C p) `coefficients` in place, and return (converged, separated).

    Progress is measured by the Newton decrement, score' information^-1 score, which is invariant to scaling.

    A step is halved until it is known to increase the likelihood, which is never evaluated. By concavity it does
    if the directional derivative at its end is non-negative. A logistic step also does if it changes no linear
    predictor by more than one, since the curvature then changes by a factor of at most e.

    Convergence is quadratic near a finite maximum and only linear under separation, which is how separation is
    detected. The information is reused after a decrement below `reuse_threshold`.
    """
    size = coefficients.shape[1]
    score, information, step = np.empty((1, size)), np.empty((1, size, size)), np.empty(size)
    request, no_labels = np.empty(1, np.intp), np.empty(0, np.intp)
    request[0], previous_decrement = INFORMATION, np.inf
    compute_derivatives(model, coefficients, request, no_labels, score, information)
    for _ in range(MAX_NEWTON_STEPS):
        if request[0] == INFORMATION:
            _factorize(information[0], INFORMATION_RIDGE, PIVOT_TOLERANCE)
        decrement = _solve_factorized(information[0], score[0], step)
        if not decrement < np.inf:
            break
        for j in range(size):
            coefficients[0, j] += step[j]
        is_linear_rate = decrement > 0.01 * previous_decrement
        if decrement < tolerance:
            return True, is_linear_rate
        request[0] = SCORE if decrement < reuse_threshold and not is_linear_rate else INFORMATION
        step_fraction, previous_decrement = 1.0, decrement
        while True:
            compute_derivatives(model, coefficients, request, no_labels, score, information)
            slope = 0.0
            for j in range(size):
                slope += score[0, j] * step[j]
            if slope >= -1e-9 * decrement or not _is_large_step(model, step, 1 / step_fraction):
                break
            step_fraction /= 2
            for j in range(size):
                coefficients[0, j] -= step_fraction * step[j]
    return False, False


@compile_entry_point
def standardize_terms(model: KernelModel) -> tuple[FloatArray, FloatArray]:
    """Write each term's scale into `model.scale`, and return the correlations and the initial coefficients.

    For one logistic response these are Fisher's linear discriminant, which is exact for normal predictors and
    saves a Newton step or two. Otherwise they are zero.
    """
    design, target, weights, link, offset, ridge, center, scale = model
    term_count, center[0] = len(design), 0.0
    moments, products = np.empty((1, term_count)), np.empty((1, term_count, term_count))
    request = np.empty(1, np.intp)
    request[0] = INFORMATION
    linear_model = KernelModel(design, target[:1], weights, int(IDENTITY_CODE), offset, ridge, center, scale)
    compute_derivatives(linear_model, np.zeros((1, term_count)), request, request[:0], moments, products)

    correlation, factor = products[0], np.empty((term_count, term_count))
    initial_coefficients = np.zeros((1, len(target) * term_count))
    for j in range(term_count):
        scale[j] = 1 / np.sqrt(correlation[j, j]) if correlation[j, j] else 1.0
        moments[0, j] *= scale[j]
        for k in range(j + 1):
            factor[j, k] = correlation[j, k] = correlation[k, j] = correlation[j, k] * scale[j] * scale[k]
    _factorize(factor, 0.0, COLLINEARITY_TOLERANCE)
    for j in range(term_count):
        scale[j] *= factor[j, j] > 0
    if link != LOGIT_CODE or len(target) > 1:
        return correlation, initial_coefficients

    slopes, mean = np.empty(term_count), moments[0, 0]
    _solve_factorized(factor, moments[0], slopes)
    explained_variance, variance = 0.0, mean * (1 - mean)
    for j in range(1, term_count):
        explained_variance += slopes[j] * moments[0, j]
    if not explained_variance < MAX_DISCRIMINANT_R2 * variance:
        return correlation, initial_coefficients
    residual_variance = variance - explained_variance
    for j in range(term_count):
        slopes[j] /= residual_variance
    slopes[0] = np.log(mean / (1 - mean)) - (0.5 - mean) * explained_variance / (variance * residual_variance)
    for j in range(0 if _is_large_step(model, slopes, MAX_DISCRIMINANT_LOGIT) else term_count):
        initial_coefficients[0, j] = slopes[j]
    return correlation, initial_coefficients


# Cross-fitting


@compile_entry_point
def fit_training_folds(
    model: KernelModel, start: FloatArray, fold_labels: IndexArray, fold_count: int
) -> tuple[FloatArray, BoolArray]:
    """Maximize on every training fold together, from the (1, C p) full-sample fit `start`.

    A fold reuses its information while it converges quickly, so a step costs O(n p) and not O(n p^2).

    Returns the (V, C p) coefficients, and which folds converged to a unique maximum. The others must be refitted
    from zero: a coefficient that the training rows do not identify would depend on held-out rows through `start`.
    """
    size = start.shape[1]
    scores, informations = compute_fold_derivatives(model, start, fold_labels, fold_count)
    coefficients, step = np.empty((fold_count, size)), np.empty(size)
    requests, update_counts = np.empty(fold_count, np.intp), np.zeros(fold_count, np.intp)
    previous_decrements, max_decrements = np.zeros(fold_count), np.zeros(fold_count)
    converged = np.zeros(fold_count, np.bool_)
    for fold in range(fold_count + 1):
        _factorize(informations[fold], INFORMATION_RIDGE, PIVOT_TOLERANCE)
    for fold in range(fold_count):
        requests[fold] = SCORE
        for j in range(size):
            coefficients[fold, j] = start[0, j]
            if not informations[fold, j, j] >= MIN_INFORMATION_FRACTION**0.5 * informations[fold_count, j, j]:
                requests[fold] = SKIP

    for _ in range(MAX_FOLD_STEPS):
        has_active_fold = False
        for fold in range(fold_count):
            if requests[fold] == SKIP:
                continue
            if requests[fold] == INFORMATION:
                _factorize(informations[fold], INFORMATION_RIDGE, PIVOT_TOLERANCE)
            decrement, previous = _solve_factorized(informations[fold], scores[fold], step), previous_decrements[fold]
            for j in range(size):
                coefficients[fold, j] += step[j]
            # Convergence is at least linear, so the next decrement is below decrement**2 / previous.
            converged[fold] = decrement * decrement < FOLD_TOLERANCE * max(previous, FOLD_TOLERANCE)
            requests[fold] = SKIP if converged[fold] else _choose_request(decrement, previous, size)
            update_counts[fold] += requests[fold] == INFORMATION
            if update_counts[fold] > MAX_INFORMATION_UPDATES:
                requests[fold] = SKIP
            previous_decrements[fold], max_decrements[fold] = decrement, max(max_decrements[fold], decrement)
            has_active_fold |= requests[fold] != SKIP
        if not has_active_fold:
            break
        compute_derivatives(model, coefficients, requests, fold_labels, scores, informations)

    for fold in range(fold_count):
        if converged[fold] and max_decrements[fold] > LARGE_DECREMENT:
            for j in range(size):
                step[j] = coefficients[fold, j] - start[0, j]
            converged[fold] = not _is_large_step(model, step, MAX_LOGIT_CHANGE)
    return coefficients, converged


@compile_helper
def _choose_request(decrement: float, previous_decrement: float, size: int) -> int:
    """Request a new information if it costs less than the steps that it would save. Abandon a diverging fold."""
    if not previous_decrement:
        return INFORMATION if decrement > LARGE_DECREMENT * size else SCORE
    if not decrement < previous_decrement:
        return SKIP
    remaining_steps = np.log(FOLD_TOLERANCE / decrement) / np.log(decrement / previous_decrement)
    return INFORMATION if remaining_steps > 4 + size / 6 else SCORE


@compile_entry_point
def compute_fold_derivatives(
    model: KernelModel, coefficients: FloatArray, fold_labels: IndexArray, fold_count: int
) -> tuple[FloatArray, FloatArray]:
    """Return the (V + 1, C p) scores and their informations: of each training fold, and last of the full sample."""
    size = coefficients.shape[1]
    scores, informations = np.zeros((fold_count + 1, size)), np.zeros((fold_count + 1, size, size))
    score, information = np.empty((1, size)), np.empty((1, size, size))
    rows, request = np.empty(len(fold_labels) + 1, np.intp), np.empty(1, np.intp)
    request[0] = INFORMATION
    for fold in range(fold_count):
        row_count = 0
        for i in range(len(fold_labels)):
            rows[row_count] = i
            row_count += fold_labels[i] == fold
        validation_model = _select_model_rows(model, rows[:row_count])
        compute_derivatives(validation_model, coefficients, request, fold_labels[:0], score, information)
        for j in range(size):
            scores[fold, j] = -score[0, j]
            scores[fold_count, j] += score[0, j]
            for k in range(size):
                informations[fold, j, k] = -information[0, j, k]
                informations[fold_count, j, k] += information[0, j, k]
    for fold in range(fold_count):
        for j in range(size):
            scores[fold, j] += scores[fold_count, j]
            for k in range(size):
                informations[fold, j, k] += informations[fold_count, j, k]
    return scores, informations


@compile_helper
def _select_model_rows(model: KernelModel, rows: IndexArray) -> KernelModel:
    """Select rows of a model that has no offset and no ridge."""
    weights = _select_array_rows(model.weights.reshape(1, -1), rows)[0]
    design, target = _select_array_rows(model.design, rows), _select_array_rows(model.target, rows)
    return KernelModel(design, target, weights, model.link, model.offset, model.ridge, model.center, model.scale)


@compile_helper
def _select_array_rows(array: FloatArray, rows: IndexArray) -> FloatArray:
    selection = np.empty((len(array), len(rows)))
    for j in range(len(array)):
        for i in range(len(rows)):
            selection[j, i] = array[j, np.uintp(rows[i])]
    return selection


@compile_entry_point
def predict_by_fold(coefficients: FloatArray, design: FloatArray, fold_labels: IndexArray) -> FloatArray:
    """Return each row's (C, n) linear predictor under the (C, p, V) coefficients of its fold."""
    eta = np.zeros((len(coefficients), len(fold_labels)))
    for start in range(0, len(fold_labels), BLOCK_SIZE):
        block_labels = fold_labels[start : start + BLOCK_SIZE]
        for c in range(len(eta)):
            total = eta[c, start:]
            for j in range(len(design)):
                beta, term = coefficients[c, j], design[j, start:]
                for i in range(len(block_labels)):
                    total[i] += beta[np.uintp(block_labels[i])] * term[i]
    return eta
