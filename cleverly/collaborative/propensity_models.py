"""Cross-fitted propensity models for the strategies: of any learner, along a lasso path, or on covariate subsets."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from cleverly.collaborative.candidate_evaluator import CandidateEvaluator, PropensityBatch
from cleverly.data import Design
from cleverly.data.arrays import FloatArray
from cleverly.learners import CrossFitTask, Learner, LibraryMember, cross_fit, is_parametric, map_folds
from cleverly.learners.glm import warn_of_separation
from cleverly.learners.glm_solver import fit_fold_coefficients
from cleverly.learners.lasso import make_lasso_problem
from cleverly.learners.lasso_solver import LassoPath
from cleverly.optimization import LOGIT, Likelihood, compute_out_of_fold_predictor
from cleverly.point.nuisances import Nuisances, prepend_first_arm

type Subset = tuple[int, ...]  # indices into the covariate pool, in the order of entry


class PropensityFit(NamedTuple):
    probabilities: FloatArray  # (K, n), out of fold and unbounded
    members: tuple[LibraryMember, ...] = ()


def cross_fit_propensity(learner: Learner, task: CrossFitTask) -> PropensityFit:
    fit = cross_fit(learner, task)
    return PropensityFit(prepend_first_arm(fit.predictions[0]), fit.members)


def add_propensity(nuisances: Nuisances, probabilities: FloatArray, members: Sequence[LibraryMember]) -> Nuisances:
    """Complete nuisances that were fitted without a treatment model."""
    return nuisances.merge(Nuisances({"treatment": probabilities}, tuple(("treatment", member) for member in members)))


def cross_fit_lasso(
    predictors: FloatArray, task: CrossFitTask, fold_penalties: Sequence[FloatArray]
) -> tuple[list[LassoPath], FloatArray]:
    """Each fold's lasso path at its L decreasing penalties, and the (L, K, n) out-of-fold probabilities."""

    def solve_path(fold: int) -> LassoPath:
        return make_lasso_problem(predictors, task, task.get_training_rows(fold)).solve(fold_penalties[fold])

    paths = map_folds(solve_path, task.folds, task.n_jobs)
    means = np.empty((len(fold_penalties[0]), *task.target.shape))
    for path, rows in zip(paths, task.folds.get_validation_rows(), strict=True):
        means[:, :, rows] = path.predict(predictors.take(rows, axis=1))
    return paths, prepend_first_arm(means)


class SubsetFitter:
    """Cross-fits propensity models on subsets of the covariate pool, on the split of one evaluator.

    Main-terms logistic regressions share one model matrix, and equal what `GLM()` gives on each subset.
    """

    def __init__(self, evaluator: CandidateEvaluator, learner: Learner) -> None:
        self.evaluator, self._learner, self._task = evaluator, learner, evaluator.treatment_task
        self._is_logistic = is_parametric(learner) and learner.formula is None and learner.link is LOGIT
        if self._is_logistic:
            task, rows = self._task, self._task.training_mask.nonzero()[0]
            boundaries = np.cumsum([1, *(column.width for column in task.design.columns)]).tolist()
            self._term_ranges = [range(start, stop) for start, stop in pairwise(boundaries)]
            self._model_matrix = task.design.to_matrix()
            self._likelihood = Likelihood(self._model_matrix, task.target, task.units.weights, LOGIT).select_rows(rows)
            self._training_folds = task.folds.select_rows(rows)

    def fit_subsets(self, subsets: Sequence[Subset]) -> PropensityBatch:
        columns = self._task.design.columns
        covariates = [tuple(columns[index].name for index in subset) for subset in subsets]
        if self._is_logistic:
            return PropensityBatch(prepend_first_arm(np.array(list(map(self._fit_logistic, subsets)))), covariates)
        probabilities, members = zip(*map(self._fit_learner, subsets), strict=True)
        return PropensityBatch(np.array(probabilities), covariates, members=members)

    def _fit_learner(self, subset: Subset) -> PropensityFit:
        pool = self._task.design
        design = Design(tuple(pool.columns[index] for index in sorted(subset)), pool.row_count)
        return cross_fit_propensity(self._learner, replace(self._task, design=design, queries=(design,)))

    def _fit_logistic(self, subset: Subset) -> FloatArray:
        """(K - 1, n): the out-of-fold probability of each arm after the first."""
        terms = [0, *(term for index in sorted(subset) for term in self._term_ranges[index])]
        likelihood = self._likelihood._replace(design=self._likelihood.design.take(terms, axis=0))
        coefficients, has_finite_maximum = fit_fold_coefficients(likelihood, self._training_folds)
        if not has_finite_maximum:
            warn_of_separation(self._task)
        model_matrix = self._model_matrix.take(terms, axis=0)
        return LOGIT.invert(compute_out_of_fold_predictor(coefficients, model_matrix, self._task.folds))
