"""The loop over folds, the checks around a fit, and the learner interface that is built on them."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple
lazy from concurrent.futures import ThreadPoolExecutor

import numpy as np

from cleverly.data import Design, Folds, Units
from cleverly.data.arrays import FloatArray, IndexArray
from cleverly.exceptions import CapabilityError, DataError
from cleverly.learners.protocol import CrossFitTask, NuisanceFit, PredictFunction
from cleverly.validation import format_count


def map_folds[T](function: Callable[[int], T], folds: Folds, n_jobs: int = 1) -> list[T]:
    """Return `function(fold)` for every fold, in order, computed on `n_jobs` threads."""
    if n_jobs == 1 or folds.count == 1:
        return [function(fold) for fold in range(folds.count)]
    with ThreadPoolExecutor(n_jobs) as pool:
        return list(pool.map(function, range(folds.count)))


def cross_fit(learner: Learner, task: CrossFitTask) -> NuisanceFit:
    """Return finite (Q, C, n) out-of-fold predictions. A constant target or an empty design skips the learner."""
    if not task.is_trainable:
        raise DataError(
            f"All training rows of {task.context} are in one fold, so that fold's model has no training data. "
            "Use other folds, or n_folds=1."
        )
    if (constant := get_constant_target(task.training_target)) is not None:
        return NuisanceFit(np.broadcast_to(constant, task.shape).copy())
    fit = learner.fit_out_of_fold(task) if task.design.columns else NuisanceFit(cross_predict_mean(task))
    if not np.isfinite(fit.predictions).all():
        row_count = np.count_nonzero(~np.isfinite(fit.predictions).all(axis=(0, 1)))
        raise DataError(f"{task.context} gave a missing or infinite prediction for {format_count(row_count)}.")
    return fit


def fit_in_sample(learner: Learner, task: CrossFitTask) -> PredictFunction:
    """Fit a one-fold task and return the function that predicts new rows. A constant target skips the learner."""
    constant = get_constant_target(task.training_target)
    return learner.fit_predict_function(task) if constant is None else partial(predict_constant, constant)


def get_constant_target(target: FloatArray) -> FloatArray | None:
    """Return the (C, 1) value of a target that is all 0, all 1 or all one level, and None for any other."""
    first = target[:, :1]
    return first if not np.count_nonzero(target != first) and set(first.flat) <= {0, 1} else None


def cross_predict_mean(task: CrossFitTask) -> FloatArray:
    """Return (Q, C, n): the weighted mean of the target over the training rows of each row's fold."""
    weights, sums = task.sum_over_training_rows(np.zeros(task.design.row_count, dtype=np.intp), 1)
    return np.broadcast_to((sums / weights)[:, task.folds.labels, 0], task.shape).copy()


def predict_constant(means: FloatArray, design: Design) -> FloatArray:
    """Repeat (C, 1) means for every row of `design`."""
    return means.repeat(design.row_count, axis=1)


class Learner(ABC):
    """What an estimator may ask of a learner. A learner receives all folds at once, so they can share work.

    Only `cross_predict` is essential. A subclass overrides the other members where it can do them faster, and
    `adapt_learner` supplies them for an object that has no other method.
    """

    @property
    def requires_unit_target(self) -> bool:
        """Whether the target must lie in [0, 1], as for a classifier or a logistic model."""
        return False

    def validate(self, context: str, units: Units) -> Learner:
        """Check the parameters, and support for the weights of `units`. Return the learner to fit."""
        return self

    @abstractmethod
    def cross_predict(self, task: CrossFitTask) -> FloatArray:
        """Return (Q, C, n) means of `task.target` at each query, from the fold that holds each row out."""

    def fit_out_of_fold(self, task: CrossFitTask) -> NuisanceFit:
        """Return the predictions of `cross_predict`, with the report on any library."""
        return NuisanceFit(self.cross_predict(task))

    def fit_targets(self, task: CrossFitTask, targets: FloatArray) -> NuisanceFit:
        """Return (M, V, Q, C, n) predictions at every row, from the fit of each fold to each target.

        A sequential regression needs these, since each fold regresses its own earlier predictions.
        `targets` replaces `task.target`. It is (M, V, C, r) on the unit scale, for the r rows of
        `task.training_mask`, and its second axis has length one when the folds share a target.
        """
        rows = task.training_mask.nonzero()[0]

        def fit_target(fold: int, target: FloatArray) -> NuisanceFit:
            response = task.response
            if response.levels is None:
                response = response.with_values(np.full(task.design.row_count, task.scale.low))
                response.values[rows] = task.scale.from_unit(target[0])
            fold_task = replace(task.restrict_to_fold(fold), response=response)
            fold_task.target[:, rows] = target  # a round trip through the scale could leave [0, 1]
            return cross_fit(self, fold_task)

        def fit_fold(fold: int) -> list[NuisanceFit]:
            return [fit_target(fold, target) for target in targets[:, fold % targets.shape[1]]]

        fits_by_target = list(zip(*map_folds(fit_fold, task.folds, task.n_jobs), strict=True))
        predictions = np.array([[fit.predictions for fit in fits] for fits in fits_by_target], dtype=np.float64)
        members = tuple(member for fits in fits_by_target for fit in fits for member in fit.members)
        return NuisanceFit(predictions, members, task.context)

    def fit_predict_function(self, task: CrossFitTask) -> PredictFunction:
        """Fit a one-fold task whose weights are all positive, and return a picklable function for new rows."""
        raise CapabilityError(f"{task.context}: a learner with only a cross_predict method cannot predict new rows.")


class FoldTrainer[Features](NamedTuple):
    """A learner bound to one task, after the preprocessing that all folds share."""

    fit: Callable[[IndexArray], Callable[[Features], FloatArray]]  # training rows to a model of (C, m) means
    encode: Callable[[Design], Features]  # the model's input for any design
    encode_queries: Callable[[IndexArray], Features]  # the same for m indices into the Q n stacked query rows


class FoldwiseLearner(Learner):
    """A learner that fits one training set at a time. A fold with a constant target skips it."""

    @abstractmethod
    def make_trainer(self, task: CrossFitTask) -> FoldTrainer[Any]: ...

    def cross_predict(self, task: CrossFitTask) -> FloatArray:
        trainer, (query_count, level_count, row_count) = self.make_trainer(task), task.shape
        query_starts = row_count * np.arange(query_count)[:, None]
        query_rows = [(query_starts + rows).ravel() for rows in task.folds.get_validation_rows()]

        def predict_fold(fold: int) -> FloatArray:
            rows = task.get_training_rows(fold)
            constant = get_constant_target(task.target.take(rows, axis=1))
            return trainer.fit(rows)(trainer.encode_queries(query_rows[fold])) if constant is None else constant

        predictions = np.empty((level_count, query_count * row_count))
        for rows, means in zip(query_rows, map_folds(predict_fold, task.folds, task.n_jobs), strict=True):
            predictions[:, rows] = means
        return predictions.reshape(level_count, query_count, row_count).swapaxes(0, 1)

    def fit_predict_function(self, task: CrossFitTask) -> PredictFunction:
        trainer = self.make_trainer(task)
        return partial(_predict_design, trainer.fit(task.get_training_rows(0)), trainer.encode)


def _predict_design(model: Callable[[Any], FloatArray], encode: Callable[[Design], Any], design: Design) -> FloatArray:
    return model(encode(design))
