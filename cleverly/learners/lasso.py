"""The lasso on the main terms, at a fixed penalty or at one chosen by cross-validation."""

import math
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY
from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from cleverly.data import Design, Units
from cleverly.data.arrays import FloatArray, IndexArray
from cleverly.exceptions import DataError
from cleverly.learners.base import BuiltinLearner, freeze_parameters
from cleverly.learners.cross_fitting import FoldTrainer, FoldwiseLearner, Learner
from cleverly.learners.lasso_solver import LassoPath, LassoProblem
from cleverly.learners.protocol import FAMILIES, CrossFitTask, Family
from cleverly.optimization import IDENTITY, LOGIT, Link, split_into_blocks
from cleverly.random import RandomStream
from cleverly.validation import check_choice, check_integer


@freeze_parameters
class Lasso(BuiltinLearner, FoldwiseLearner):
    """L1-penalized logistic, multinomial or linear regression, with the objective of R `glmnet`.

    The objective is the weighted mean of half the deviance, plus the penalty times the absolute slopes of the
    standardized predictors. A fit whose Karush-Kuhn-Tucker residual is above 1e-10 raises `CapabilityError`.

    Parameters
    ----------
    penalty : float, default=None
        glmnet's lambda. None selects the penalty with the smallest cross-validated deviance in each training set.
    family : {None, "binomial", "gaussian"}, default=None
        "binomial" is logistic and "gaussian" is least squares. None is logistic for a binary or categorical
        target, and least squares for any other.
    n_folds : int, default=5
        The number of inner folds that select the penalty. They keep each cluster whole.
    n_penalties : int, default=40
        The number of penalties to compare, on glmnet's grid.
    """

    penalty: float | None = None
    _: KW_ONLY
    family: Family = None
    n_folds: int = 5
    n_penalties: int = 40

    def validate(self, context: str, units: Units) -> Learner:
        if self.penalty is not None:
            _read_penalties([self.penalty])
        check_choice(f"{context}: family", self.family, FAMILIES)
        check_integer(f"{context}: Lasso's n_folds", self.n_folds, 2)
        check_integer(f"{context}: n_penalties", self.n_penalties, 2)
        return self

    def make_trainer(self, task: CrossFitTask) -> FoldTrainer[FloatArray]:
        link, (seed,) = task.resolve_link(self.family), RandomStream.INNER_FOLDS.draw_seeds(task.seed, 1)
        predictors, queries = _encode_main_terms(task.design), _encode_main_terms(Design.stack(task.queries))

        def fit_rows(rows: IndexArray) -> Callable[[FloatArray], FloatArray]:
            problem = make_lasso_problem(predictors, task, rows, link)
            if self.penalty is None:
                penalties = problem.make_penalty_grid(self.n_penalties)
                deviances = compute_cv_deviance(task.make_inner_task(rows, self.n_folds, seed), link, penalties)
                penalties = penalties[: 1 + np.argmax(deviances <= deviances.min() * (1 + 1e-8))]
            else:  # a squared error is penalized on the response's own scale
                penalties = np.array([self.penalty / (1 if link is LOGIT else task.scale.width)])
            return partial(_predict_last_penalty, problem.solve(penalties))

        return FoldTrainer(fit_rows, _encode_main_terms, lambda rows: queries.take(rows, axis=1))


def _encode_main_terms(design: Design) -> FloatArray:
    return design.to_matrix()[1:]


def _predict_last_penalty(path: LassoPath, predictors: FloatArray) -> FloatArray:
    return path.predict(predictors)[-1]


def lasso_path(
    x: Any, y: Any, penalties: Sequence[float] | None = None, *, weights: Any = None, family: Family = None
) -> LassoPath:
    """Compute the lasso's coefficients at each of a sequence of penalties.

    Parameters
    ----------
    x : array of shape (n, p)
        Numeric predictors.
    y : array of shape (n,)
        The numeric response.
    penalties : sequence of float, default=None
        Values of glmnet's lambda, best given in decreasing order. None is glmnet's grid of 100.
    weights : array of shape (n,), default=None
        Non-negative weights of any scale.
    family : {None, "binomial", "gaussian"}, default=None
        None is logistic when `y` holds only 0 and 1, and otherwise least squares.

    Returns
    -------
    LassoPath
        `penalties` (L,), `coefficients` (L, 1, 1 + p) with the intercept first and on the scale of `x`, and the
        Karush-Kuhn-Tucker `residuals` (L,).

    Raises
    ------
    DataError
        If the shapes disagree, a value is not finite, or a weight or penalty is negative.
    CapabilityError
        If a residual stays above 1e-10, as when the predictors separate `y` at a small penalty.
    """
    check_choice("family", family, FAMILIES)
    x, y = np.asarray(x, dtype=float), np.asarray(y, dtype=float)
    weights = np.ones(y.shape) if weights is None else np.asarray(weights, dtype=float)
    if x.ndim != 2 or not y.shape == weights.shape == x.shape[:1]:
        raise DataError(f"x must be (n, p) and y and weights (n,), not {x.shape}, {y.shape} and {weights.shape}.")
    if not all(np.isfinite(array).all() for array in (x, y, weights)) or (weights < 0).any() or not weights.any():
        raise DataError("x, y and weights must be finite, and weights must be non-negative and not all zero.")
    is_logistic = family == "binomial" or (family is None and bool(np.isin(y, (0, 1)).all()))
    if is_logistic and np.abs(y - 0.5).max() > 0.5:
        raise DataError("With family='binomial', y must lie in [0, 1]. Use family='gaussian'.")
    rows, y_range = weights > 0, 1.0 if is_logistic else float(np.ptp(y)) or 1.0  # residuals are relative to y_range
    problem = LassoProblem(x[rows].T, y[None, rows] / y_range, weights[rows], LOGIT if is_logistic else IDENTITY)
    grid = problem.make_penalty_grid(100) if penalties is None else _read_penalties(penalties) / y_range
    path = problem.solve(grid)
    return LassoPath(grid * y_range, path.coefficients * y_range, path.residuals, path.link)


def are_valid_penalties(values: Sequence[Any]) -> bool:
    """Return whether every value is a finite, non-negative number."""
    return all(isinstance(value, Real) and 0 <= float(value) < math.inf for value in values)


def _read_penalties(penalties: Sequence[Any]) -> FloatArray:
    if not len(penalties) or not are_valid_penalties(penalties):
        raise DataError(f"A lasso penalty must be a finite number that is not negative; got {list(penalties)}.")
    return np.array(penalties, dtype=float)


def make_lasso_problem(
    predictors: FloatArray, task: CrossFitTask, rows: IndexArray, link: Link = LOGIT
) -> LassoProblem:
    """Return the problem on `rows` of a task whose (p, n) main terms are `predictors`."""
    return LassoProblem(predictors.take(rows, axis=1), task.target.take(rows, axis=1), task.units.weights[rows], link)


def compute_cv_deviance(task: CrossFitTask, link: Link, penalties: FloatArray) -> FloatArray:
    """Return the (L,) weighted mean held-out deviance at each penalty, as in `cv.glmnet`."""
    predictors, total = _encode_main_terms(task.design), np.zeros(len(penalties))
    for fold, validation_rows in enumerate(task.folds.get_validation_rows()):
        path = make_lasso_problem(predictors, task, task.get_training_rows(fold), link).solve(penalties)
        for rows in (validation_rows[block] for block in split_into_blocks(len(validation_rows))):
            means, target = path.predict(predictors.take(rows, axis=1)), task.target.take(rows, axis=1)
            total += _compute_deviances(means, target, link) @ task.units.weights[rows]
    return total / task.units.included_count


def _compute_deviances(means: FloatArray, target: FloatArray, link: Link) -> FloatArray:
    """Return (L, m) deviances of (L, C, m) means for their (C, m) target, up to a constant."""
    if link is not LOGIT:
        return ((target - means) ** 2).sum(axis=1)
    first_level = 1 - target.sum(axis=0)
    if np.count_nonzero(target * (1 - target)):  # a fractional target, so C is 1
        return -2 * (first_level * np.log((1 - means[:, 0]).clip(1e-5)) + target * np.log(means[:, 0].clip(1e-5)))
    observed_probability = first_level + np.einsum("lcm,cm->lm", means, target - first_level)
    return -2 * np.log(observed_probability.clip(1e-5))
