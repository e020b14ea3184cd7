"""The saturated model, with a mean for each cell of the predictors, and the intercept-only model."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cleverly.data import Design
from cleverly.data.arrays import BoolArray, FloatArray, IndexArray
from cleverly.exceptions import warn
from cleverly.learners.base import BuiltinLearner, freeze_parameters
from cleverly.learners.cross_fitting import cross_predict_mean, predict_constant
from cleverly.learners.protocol import CrossFitTask, NuisanceFit, PredictFunction
from cleverly.validation import format_count


@freeze_parameters
class CellMeans(BuiltinLearner):
    """The saturated model: the weighted mean of the training rows that have the same predictor values.

    It suits a few discrete predictors. A cell with no training row gets the mean of all training rows, with a
    `DataWarning`.
    """

    frequency_exact = True

    def cross_predict(self, task: CrossFitTask) -> FloatArray:
        cells, cell_count = _index_cells([task.design, *task.queries])
        weights, sums = task.sum_over_training_rows(cells[0], cell_count)
        query_cells = task.folds.labels * cell_count + cells[1:]
        means = _compute_cell_means(
            sums, weights, task.context, lambda empty: empty.take(query_cells).any(axis=0) & task.units.included_mask
        )
        return means.reshape(len(means), -1).take(query_cells, axis=1).swapaxes(0, 1)

    def fit_targets(self, task: CrossFitTask, targets: FloatArray) -> NuisanceFit:
        rows = task.training_mask.nonzero()[0]
        folds = task.folds.select_rows(rows)
        weights = np.array([folds.get_training_mask(fold) for fold in range(folds.count)]) * task.units.weights[rows]
        cells, cell_count = _index_cells([task.design, *task.queries])
        indices = (cell_count * np.arange(folds.count)[:, None] + cells[0, rows]).ravel()

        def sum_by_cell(values: FloatArray) -> FloatArray:
            sums = np.bincount(indices, values.ravel(), folds.count * cell_count)
            return sums.astype(np.float64, copy=False).reshape(-1, cell_count)

        sums = np.array([[sum_by_cell(weights * level) for level in target.swapaxes(0, 1)] for target in targets])
        means = _compute_cell_means(
            sums, sum_by_cell(weights), task.context, lambda empty: empty.any(axis=0)[cells[1:]].any(axis=0)
        )
        return NuisanceFit(means.take(cells[1:], axis=-1).transpose(0, 2, 3, 1, 4))

    def fit_predict_function(self, task: CrossFitTask) -> PredictFunction:
        return partial(_predict_new_rows, task)


@freeze_parameters
class Constant(BuiltinLearner):
    """The intercept-only model: the weighted mean of the training rows, whatever the predictors."""

    frequency_exact = True

    def cross_predict(self, task: CrossFitTask) -> FloatArray:
        return cross_predict_mean(task)

    def fit_predict_function(self, task: CrossFitTask) -> PredictFunction:
        return partial(predict_constant, cross_predict_mean(task)[0, :, :1].copy())


def _index_cells(designs: Sequence[Design]) -> tuple[IndexArray, int]:
    """Return the (designs, n) index of each row's combination of values, and an upper bound on the indices."""
    cells, cell_count = np.zeros((len(designs), designs[0].row_count), dtype=np.intp), 1
    for versions in zip(*(design.columns for design in designs), strict=True):
        first = versions[0]
        is_shared = all(column is first for column in versions)
        values = first.values if is_shared else np.array([column.values for column in versions])
        codes, level_count = _factorize(values) if first.levels is None else (values, len(first.levels))
        cells *= level_count
        cells += codes
        cell_count *= level_count
        if cell_count > designs[0].row_count:
            cells, cell_count = _factorize(cells)
    return cells, cell_count


def _factorize(values: NDArray[Any]) -> tuple[IndexArray, int]:
    unique_values = np.unique(values)
    return unique_values.searchsorted(values), len(unique_values)


def _compute_cell_means(
    sums: FloatArray, weights: FloatArray, context: str, find_affected_rows: Callable[[BoolArray], BoolArray]
) -> FloatArray:
    """Divide `sums` by `weights`, whose last axis is the cell. An empty cell gets the mean over all cells.

    `find_affected_rows` maps the mask of empty cells to the mask of the rows that are predicted from one.
    """
    if (empty_mask := weights == 0).any():
        if row_count := np.count_nonzero(find_affected_rows(empty_mask)):
            warn(
                f"{context}: CellMeans has no training row in the cell of {format_count(row_count)}, and predicts "
                "the overall mean there. Use it with a few discrete predictors only."
            )
        sums = np.where(empty_mask, sums.sum(axis=-1, keepdims=True), sums)
        weights = np.where(empty_mask, weights.sum(axis=-1, keepdims=True), weights)
    return sums / weights


def _predict_new_rows(task: CrossFitTask, design: Design) -> FloatArray:
    """Return the (C, m) cell means of a one-fold task at the rows of `design`."""
    (cells,), cell_count = _index_cells([Design.stack([task.design, design])])
    training_cells, query_cells = np.split(cells, [task.design.row_count])
    weights, sums = task.sum_over_training_rows(training_cells, cell_count)
    return _compute_cell_means(sums, weights, task.context, lambda empty: empty[0, query_cells])[:, 0, query_cells]
