"""An additive model with a few pairwise products, whose smoothness is chosen by marginal likelihood."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from cleverly.data import Design, Units
from cleverly.data.arrays import FloatArray, IndexArray
from cleverly.learners.base import BuiltinLearner, freeze_parameters
from cleverly.learners.cross_fitting import FoldTrainer, FoldwiseLearner, Learner
from cleverly.learners.protocol import FAMILIES, CrossFitTask, Family
from cleverly.learners.ridge import ResponseModel, StandardizedPredictors, TrainingSample, fit_one_vs_rest
from cleverly.optimization import LOGIT, compute_gram_matrix, split_into_blocks
from cleverly.validation import check_choice, check_integer

MAX_COSINE_TERMS = 160  # over all predictors: the basis of each shrinks to stay within this
PRECISION_UPDATES = 5
PRODUCT_CLIP = 4.0  # a predictor is clipped to this many standard deviations before it enters a product
KNOT_PROBABILITIES = np.linspace(0.005, 0.995, 12)


@freeze_parameters
class GAM(BuiltinLearner, FoldwiseLearner):
    """A generalized additive model with a smooth curve for each predictor and a few products of two predictors.

    The model is `link(mean) = intercept + sum_j (b_j x_j + sum_k c_jk cos(pi k u_j) / k^2)`. Here `u_j` runs from
    0 to 1, halfway between the predictor's rank and its value, so skewed predictors are resolved and the curves
    are flat beyond the data. The slopes `b` share one normal prior. Each predictor's `c` has its own, which is a
    roughness penalty like a cubic spline's. The prior variances follow MacKay's marginal likelihood updates.

    With `n_basis=0` and `n_products=0` this is ridge regression on the main terms.

    Parameters
    ----------
    family : {None, "binomial", "gaussian"}, default=None
        "binomial" is logistic and "gaussian" is least squares. None is logistic for a binary or categorical
        target, and least squares for any other.
    n_basis : int, default=6
        The number of cosine terms for each predictor with more than two values. It is reduced to keep the total
        within 160.
    n_products : int, default=8
        The largest number of products, each with its own prior. A product enters if its score test stands out
        from noise. Without products, a super learner that weights this model for both the outcome and the
        treatment leaves part of a confounding interaction in the estimate.
    """

    family: Family = None
    n_basis: int = 6
    n_products: int = 8

    def validate(self, context: str, units: Units) -> Learner:
        check_choice(f"{context}: family", self.family, FAMILIES)
        check_integer(f"{context}: n_basis", self.n_basis, 0)
        check_integer(f"{context}: n_products", self.n_products, 0)
        return self

    def make_trainer(self, task: CrossFitTask) -> FoldTrainer[FloatArray]:
        predictors = StandardizedPredictors.from_task(task)
        predictor_count = len(predictors.observed)
        quantiles = map(np.unique, predictors.compute_quantiles(KNOT_PROBABILITIES)) if self.n_basis else ()
        knots = {index: values for index, values in enumerate(quantiles) if len(values) > 2}
        cosine_count = min(self.n_basis, MAX_COSINE_TERMS // max(len(knots), 1))
        # The terms of a group share a prior: first the slopes, then each predictor's cosines.
        groups = np.concatenate([np.zeros(predictor_count), 1 + np.arange(len(knots)).repeat(cosine_count)])
        basis = _expand_basis(predictors.observed, knots, cosine_count)
        max_products = min(self.n_products, math.comb(predictor_count, 2))

        def fit_response(sample: TrainingSample) -> ResponseModel:
            terms = np.empty((len(basis) + max_products, len(sample.rows)))
            basis.take(sample.rows, axis=1, out=terms[: len(basis)], mode="clip")  # "raise" would copy twice
            linear_terms = terms[: 1 + predictor_count]
            response, weights, _ = sample.linearize(linear_terms)
            pairs = _screen_products(linear_terms, response, weights, self.n_products)
            all_groups = np.concatenate([groups, 1 + len(knots) + np.arange(pairs.shape[1])]).astype(np.intp)
            terms = terms[: 1 + len(all_groups)]
            terms[len(basis) :] = _multiply_pairs(linear_terms[1:], pairs)
            return partial(_predict_gam, _fit_smooth_terms(sample, terms, response, weights, all_groups), pairs)

        def encode_queries(rows: IndexArray) -> FloatArray:
            if predictors.queries is predictors.observed:
                return basis.take(rows, axis=1)
            return _expand_basis(predictors.queries.take(rows, axis=1), knots, cosine_count)

        fit_rows = partial(fit_one_vs_rest, task, task.resolve_link(self.family), fit_response)
        return FoldTrainer(
            fit_rows, partial(_encode_design, predictors.standardize, knots, cosine_count), encode_queries
        )


def _encode_design(
    standardize: Callable[[Design], FloatArray], knots: dict[int, FloatArray], cosine_count: int, design: Design
) -> FloatArray:
    return _expand_basis(standardize(design), knots, cosine_count)


def _expand_basis(predictors: FloatArray, knots: dict[int, FloatArray], cosine_count: int) -> FloatArray:
    """Return the intercept, the (p, n) predictors, and the cosine terms of those that have knots."""
    linear_count = 1 + len(predictors)
    basis = np.empty((linear_count + len(knots) * cosine_count, predictors.shape[1]))
    basis[0], basis[1:linear_count] = 1, predictors
    for rows in split_into_blocks(predictors.shape[1]):
        basis[linear_count:, rows] = _compute_cosines(predictors[:, rows], knots, cosine_count)
    return basis


def _compute_cosines(predictors: FloatArray, knots: dict[int, FloatArray], cosine_count: int) -> FloatArray:
    """Return (len(knots) * cosine_count, n) values of cos(pi k u) / k^2, by Chebyshev's recurrence."""
    cosines = np.ones((len(knots), cosine_count + 1, predictors.shape[1]))
    if knots and cosine_count:
        for series, (index, grid) in zip(cosines, knots.items(), strict=True):
            positions = (np.arange(len(grid)) / (len(grid) - 1) + (grid - grid[0]) / (grid[-1] - grid[0])) / 2
            series[1] = np.cos(np.pi * np.interp(predictors[index], grid, positions))
        for k in range(2, cosine_count + 1):
            cosines[:, k] = 2 * cosines[:, 1] * cosines[:, k - 1] - cosines[:, k - 2]
    return (cosines[:, 1:] / np.arange(1, cosine_count + 1)[:, None] ** 2).reshape(-1, predictors.shape[1])


def _multiply_pairs(predictors: FloatArray, pairs: IndexArray) -> FloatArray:
    first, second = predictors[pairs].clip(-PRODUCT_CLIP, PRODUCT_CLIP)
    return first * second


def _predict_gam(coefficients: FloatArray, pairs: IndexArray, basis: FloatArray) -> FloatArray:
    return coefficients[: len(basis)].dot(basis) + coefficients[len(basis) :].dot(_multiply_pairs(basis[1:], pairs))


def _screen_products(linear_terms: FloatArray, response: FloatArray, weights: FloatArray, max_count: int) -> IndexArray:
    """Return the (2, k) pairs whose product has a squared robust score above 2 log(pairs), after a linear fit."""
    if not max_count or len(linear_terms) < 3:
        return np.zeros((2, 0), dtype=np.intp)
    predictor_count, weighted_response = len(linear_terms) - 1, weights * response
    gram_matrix = compute_gram_matrix(linear_terms, weights) + 1e-9 * np.eye(len(linear_terms))
    slopes = np.linalg.solve(gram_matrix, linear_terms.dot(weighted_response))
    residual = weighted_response - weights * slopes.dot(linear_terms)
    score, variance = np.zeros((2, predictor_count, predictor_count))
    for rows in split_into_blocks(len(weights)):
        clipped = linear_terms[1:, rows].clip(-PRODUCT_CLIP, PRODUCT_CLIP)
        contributions = clipped * residual[rows]
        score += contributions @ clipped.T
        variance += contributions**2 @ (clipped**2).T
    statistics = np.triu(score**2 / (variance + 1e-30), 1).ravel()
    significant = np.flatnonzero(statistics > max(2 * math.log(math.comb(predictor_count, 2)), 4))
    strongest = significant[np.argsort(-statistics[significant], kind="stable")[:max_count]]
    return np.array(np.divmod(strongest, predictor_count))


def _fit_smooth_terms(
    sample: TrainingSample, terms: FloatArray, response: FloatArray, weights: FloatArray, groups: IndexArray
) -> FloatArray:
    """Return the coefficients, after updating each group's precision to noise * degrees of freedom / |beta|^2."""
    mean = weights.dot(response) / weights.sum()
    centered, size = response - mean, sample.effective_size
    weighted_response = weights * centered
    gram_matrix, moments = compute_gram_matrix(terms, weights), terms.dot(weighted_response)
    total_squares, row_information = centered.dot(weighted_response), weights.sum() / size
    precision = np.concatenate([[0], np.where(groups == 0, 10 * row_information, row_information)])
    for _ in range(PRECISION_UPDATES if len(groups) else 0):
        inverse = np.linalg.inv(gram_matrix + np.diag(precision))
        beta = inverse.dot(moments)
        degrees_of_freedom = 1 - precision * inverse.diagonal()
        residual_squares = max(total_squares - beta.dot(moments + precision * beta), 1e-12 * total_squares)
        noise = (
            1 / size if sample.link is LOGIT else residual_squares / max(size - degrees_of_freedom.sum(), 0.1 * size)
        )
        squared_norms = np.bincount(groups, beta[1:] ** 2) + 1e-30
        group_precision = noise * np.bincount(groups, degrees_of_freedom[1:]) / squared_norms
        precision[1:] = group_precision.clip(1e-6 * row_information, 1e8 * row_information)[groups]
    beta = np.linalg.solve(gram_matrix + np.diag(precision), moments)
    beta[0] += mean
    return sample.fit_ridge(terms, precision, beta) if sample.link is LOGIT else beta
