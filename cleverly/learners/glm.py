"""Unpenalized generalized linear models, and the fitted models that a sandwich variance reads."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import compress
from typing import Any, Literal, NamedTuple, TypeIs

import numpy as np

from cleverly.data import Design
from cleverly.data.arrays import BoolArray, FloatArray
from cleverly.data.table import get_substitute_rows
from cleverly.exceptions import DataError, warn
from cleverly.learners.base import BuiltinLearner, freeze_parameters
from cleverly.learners.cross_fitting import get_constant_target
from cleverly.learners.glm_solver import fit_coefficients, fit_fold_coefficients, fit_target_coefficients
from cleverly.learners.protocol import CrossFitTask, NuisanceFit, PredictFunction
from cleverly.optimization import IDENTITY, LOGIT, Likelihood, Link, StandardizedDesign, compute_out_of_fold_predictor
lazy from cleverly.learners.formula import FormulaTerms

type TermBuilder = Callable[[Design], FloatArray]  # from a design to its (p, n) model matrix, intercept first

LINKS: dict[str, Link] = {"binomial": LOGIT, "multinomial": LOGIT, "gaussian": IDENTITY}
MIN_ENTRIES_TO_SHARE = 20_000  # from this size of model matrix, queries share the product of their common columns


def is_parametric(learner: Any) -> TypeIs[GLM]:
    """Return whether `learner` is known to solve the GLM score equations, which a sandwich variance can stack.

    A subclass of `GLM` that overrides a fitting method may compute other predictions.
    """
    if type(learner) is GLM:
        return True
    methods = "cross_predict", "fit_out_of_fold", "fit_targets", "fit_model"
    return isinstance(learner, GLM) and all(getattr(type(learner), name) is getattr(GLM, name) for name in methods)


@freeze_parameters
class GLM(BuiltinLearner):
    """A maximum-likelihood fit with an intercept, on the main terms or on the terms of `formula`.

    A term that is constant, or collinear with earlier terms in the training rows, is dropped. Under separation
    the fit gives a `DataWarning`, and its training predictions approach 0 or 1.

    Parameters
    ----------
    family : {"binomial", "multinomial", "gaussian"}, default="binomial"
        The first two both give logistic regression: quasi-binomial for a binary or scaled target, and
        multinomial for three or more levels. "gaussian" gives least squares.
    formula : str, default=None
        A formulaic formula over the column names, such as `"A * W1 + bs(W2, df=4)"`. Anything left of `~` is
        ignored. Levels and spline knots are fixed on all rows of positive weight. None gives the main terms.
    """

    family: Literal["binomial", "multinomial", "gaussian"] = "binomial"
    formula: str | None = None

    @property
    def link(self) -> Link:
        """The link function of `family`."""
        if self.family not in LINKS:
            raise DataError(f"GLM has no family {self.family!r}. Choose from {', '.join(LINKS)}.")
        return LINKS[self.family]

    @property
    def frequency_exact(self) -> bool:
        """Whether an integer weight gives the same fit as that many copies of the row. Spline knots ignore weights."""
        return self.formula is None or "(" not in self.formula

    def cross_predict(self, task: CrossFitTask) -> FloatArray:
        return self.fit_model(task).cross_predict()

    def fit_model(self, task: CrossFitTask) -> FittedGLM:
        """Fit every fold, and return the coefficients and the terms."""
        link, build_terms, folds = self.link, self._fit_terms(task, task.design), task.folds
        model_matrix = build_terms(task.design)
        likelihood = Likelihood(model_matrix, task.target, task.units.weights, link)
        if not task.training_mask.all():
            rows = np.flatnonzero(task.training_mask)
            likelihood, folds = likelihood.select_rows(rows), folds.select_rows(rows)
        if get_constant_target(likelihood.target) is not None:
            coefficients = fit_coefficients(likelihood)[0][None].repeat(folds.count, axis=0)
            return FittedGLM(task, link, build_terms, model_matrix, coefficients, True, is_constant=True)
        coefficients, has_finite_maximum = fit_fold_coefficients(likelihood, folds)
        if not has_finite_maximum:
            warn_of_separation(task)
        return FittedGLM(task, link, build_terms, model_matrix, coefficients, has_finite_maximum)

    def fit_targets(self, task: CrossFitTask, targets: FloatArray) -> NuisanceFit:
        if not (is_parametric(self) and task.design.columns):
            return super().fit_targets(task, targets)
        link, build_terms, rows = self.link, self._fit_terms(task, task.design), task.training_mask.nonzero()[0]
        model_matrix = build_terms(task.design)
        training_matrix = model_matrix if task.training_mask.all() else model_matrix.take(rows, axis=1)
        likelihood = Likelihood(training_matrix, targets[0, 0], task.units.weights[rows], link)
        coefficients, has_finite_maximum = fit_target_coefficients(likelihood, targets, task.folds.select_rows(rows))
        if not has_finite_maximum:
            warn_of_separation(task)
        model = FittedGLM(task, link, build_terms, model_matrix, coefficients, has_finite_maximum)
        return NuisanceFit(model.predict_per_fold().transpose(1, 2, 0, 3, 4))

    def fit_fold_designs(self, task: CrossFitTask, designs: Sequence[Design], weights: FloatArray) -> FoldModels:
        """Fit fold v on `designs[v]` with `weights[v]`. The target has C = 1, and is constant in no fold."""
        link, term_builders = self.link, [self._fit_terms(task, design) for design in designs]
        problems = [
            StandardizedDesign.from_likelihood(Likelihood(build_terms(design), task.target, fold_weights, link))
            for build_terms, design, fold_weights in zip(term_builders, designs, weights, strict=True)
        ]
        shape = len(problems), max(np.count_nonzero(problem.model.scale) for problem in problems)
        terms, basis = np.zeros((*shape, designs[0].row_count)), np.zeros((*shape, len(problems[0].model.scale)))
        coefficients, has_finite_maximum = np.zeros(shape), True
        for fold, problem in enumerate(problems):
            solution, is_finite = problem.maximize()
            has_finite_maximum &= is_finite
            rank = np.count_nonzero(problem.model.scale)
            terms[fold, :rank], basis[fold, :rank] = problem.terms, problem.basis
            coefficients[fold, :rank] = solution[0, problem.model.scale > 0]
        if not has_finite_maximum:
            warn_of_separation(task)
        linear_predictor = (coefficients[:, None] @ terms)[:, 0]
        return FoldModels(link, term_builders, basis, terms, coefficients, linear_predictor, has_finite_maximum)

    def fit_predict_function(self, task: CrossFitTask) -> PredictFunction:
        model = self.fit_model(task)
        return partial(_predict_means, model.link, model.build_terms, model.coefficients[0])

    def _fit_terms(self, task: CrossFitTask, design: Design) -> TermBuilder:
        """Return the map to a model matrix, with levels and knots fixed on the included rows of `design`."""
        if self.formula is None:
            return Design.to_matrix
        included_mask = task.units.included_mask
        build_terms = FormulaTerms(self.formula, design.select_sorted_rows(included_mask.nonzero()[0]), task.context)
        if included_mask.all():
            return build_terms
        rows = get_substitute_rows(included_mask)  # a row of weight zero may lie outside the knots
        return lambda query: build_terms(query.select_rows(rows))


@dataclass(frozen=True, eq=False)
class FittedGLM:
    """A `GLM` fitted on each fold's training rows. Targets and means are on the unit scale."""

    task: CrossFitTask
    link: Link
    build_terms: TermBuilder
    model_matrix: FloatArray  # (p, n), of `task.design`
    coefficients: FloatArray  # (V, C, p). Only `predict_per_fold` accepts a leading axis of M targets
    has_finite_maximum: bool  # in every fold
    is_constant: bool = False  # whether the target is all 0 or all 1, so that nothing was estimated

    @property
    def target(self) -> FloatArray:
        """(C, n): the target of the task."""
        return self.task.target

    @property
    def training_mask(self) -> BoolArray:
        """The rows whose score is solved: (n,) with one fold, and otherwise (V, n)."""
        mask, folds = self.task.training_mask, self.task.folds
        return mask if folds.count == 1 else mask & (folds.labels != np.arange(folds.count)[:, None])

    @cached_property
    def basis(self) -> FloatArray:
        """(q, p): the map from the terms to centered, scaled and linearly independent terms."""
        weights = self.task.units.weights * self.task.training_mask
        return StandardizedDesign.from_likelihood(Likelihood(self.model_matrix, self.target, weights, self.link)).basis

    def cross_predict(self) -> FloatArray:
        """Return the (Q, C, n) out-of-fold means at the task's queries."""
        multiply = partial(compute_out_of_fold_predictor, folds=self.task.folds)
        return self.link.invert(self._evaluate_queries(self.coefficients, multiply))

    def predict_per_fold(self) -> FloatArray:
        """Return the (Q, V, C, n) means at the task's queries, under every fold's fit."""
        predictors = self._evaluate_queries(self.coefficients.reshape(-1, len(self.model_matrix)), np.dot)
        return self.link.invert(predictors.reshape(len(predictors), *self.coefficients.shape[:-1], -1))

    def compute_linear_predictor(self, design: Design | None = None) -> tuple[FloatArray, FloatArray]:
        """Return the (q, n) independent terms, and the linear predictors: (C, n) with one fold, or (V, C, n).

        The default design is the task's. A sandwich variance is the same in any basis of the terms.
        """
        fold_count, level_count, _ = self.coefficients.shape
        matrix = self.model_matrix if design is None or design is self.task.design else self.build_terms(design)
        predictors = self.coefficients.reshape(-1, len(matrix)) @ matrix
        return self.basis @ matrix, predictors if fold_count == 1 else predictors.reshape(fold_count, level_count, -1)

    def _evaluate_queries(
        self, coefficients: FloatArray, multiply: Callable[[FloatArray, FloatArray], FloatArray]
    ) -> FloatArray:
        """Return (Q, ...): the linear predictor `multiply(coefficients, matrix)` at each query's model matrix.

        Main terms are additive over columns, so the columns that no query changes are multiplied only once.
        """
        design, queries, matrix = self.task.design, self.task.queries, self.model_matrix
        can_share = self.build_terms is Design.to_matrix and matrix.size >= MIN_ENTRIES_TO_SHARE
        if not can_share or all(query is design for query in queries):
            matrices = (matrix if query is design else self.build_terms(query) for query in queries)
            return np.array([multiply(coefficients, query_matrix) for query_matrix in matrices])
        changed_columns = [
            any(query.columns[index] is not column for query in queries) for index, column in enumerate(design.columns)
        ]
        changed_terms = np.repeat([False, *changed_columns], [1, *(column.width for column in design.columns)])
        predictors = np.repeat(multiply(coefficients * ~changed_terms, matrix)[None], len(queries), axis=0)
        if changed_terms.any():
            for predictor, query in zip(predictors, queries, strict=True):
                changed_design = Design(tuple(compress(query.columns, changed_columns)), query.row_count)
                predictor += multiply(coefficients[..., changed_terms], changed_design.to_matrix()[1:])
        return predictors


class FoldModels(NamedTuple):
    """A `GLM` of one response whose predictors differ between folds."""

    link: Link
    term_builders: list[TermBuilder]  # one for each fold
    basis: FloatArray  # (V, q, p): to centered, scaled and independent terms, padded with zeros
    design: FloatArray  # (V, q, n): those terms
    coefficients: FloatArray  # (V, q)
    linear_predictor: FloatArray  # (V, n)
    has_finite_maximum: bool  # in every fold

    def predict_per_fold(self) -> FloatArray:
        """Return the (V, 1, n) means of every row under every fold's fit."""
        return self.link.invert(self.linear_predictor[:, None])


def warn_of_separation(task: CrossFitTask) -> None:
    """Warn that the likelihood of `task` has no finite maximum."""
    warn(
        f"{task.context}: the predictors separate {task.response.name!r}, so GLM has no finite maximum and some "
        "predictions are 0 or 1. Use fewer terms or a penalized learner."
    )


def _predict_means(link: Link, build_terms: TermBuilder, coefficients: FloatArray, design: Design) -> FloatArray:
    return link.invert(coefficients @ build_terms(design))
