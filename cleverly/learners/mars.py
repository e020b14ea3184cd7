"""Adaptive regression splines, after Friedman's MARS: a forward search over hinges, steps and their products."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from cleverly.data import Units
from cleverly.data.arrays import FloatArray, IndexArray
from cleverly.learners.base import BuiltinLearner, freeze_parameters
from cleverly.learners.cross_fitting import FoldTrainer, FoldwiseLearner, Learner
from cleverly.learners.protocol import FAMILIES, CrossFitTask, Family
from cleverly.learners.ridge import (
    ResponseModel,
    StandardizedPredictors,
    TrainingSample,
    add_intercept,
    fit_one_vs_rest,
)
from cleverly.optimization import BLOCK_ENTRIES, split_into_blocks
from cleverly.validation import check_choice, check_integer

type Term = tuple[int, ...]  # the indices of the factors that are multiplied

LINEAR, HINGE, STEP = range(3)
ROWS_PER_MAIN_TERM = 20  # with this many rows for each predictor, the search starts from all main terms
MAX_SEARCH_ENTRIES = 8_000_000  # factors times rows: a larger search uses evenly spaced rows
MAX_MAIN_PARENTS = 12  # only this many main terms, the strongest, may be multiplied by a factor
TIE_TOLERANCE = 1e-7  # gains this close are tied and the first wins, so that rounding never selects a term


@freeze_parameters
class MARS(BuiltinLearner, FoldwiseLearner):
    """A GLM on the main terms and on products of hinge and step functions, chosen by forward selection.

    A factor is a predictor `x`, a hinge `max(x - t, 0)` or a step `1{x > t}`, with `t` at a quantile. Each round
    adds the factor, or the product of a factor and a selected term, that most lowers the squared error. The search
    stops when the best F statistic is below `1.5 log(candidates)`, about the largest that noise gives. A logistic
    model searches on its working response, and is then fitted by maximum likelihood.

    Parameters
    ----------
    family : {None, "binomial", "gaussian"}, default=None
        "binomial" is logistic and "gaussian" is least squares. None is logistic for a binary or categorical
        target, and least squares for any other.
    degree : int, default=3
        The largest number of factors in a product.
    max_terms : int, default=40
        The largest number of terms that the search adds.
    """

    family: Family = None
    degree: int = 3
    max_terms: int = 40

    def validate(self, context: str, units: Units) -> Learner:
        check_choice(f"{context}: family", self.family, FAMILIES)
        check_integer(f"{context}: degree", self.degree, 1)
        check_integer(f"{context}: max_terms", self.max_terms, 0)
        return self

    def make_trainer(self, task: CrossFitTask) -> FoldTrainer[FloatArray]:
        predictors = StandardizedPredictors.from_task(task)
        factors, predictor_count = FactorBasis.from_predictors(predictors), len(predictors.observed)
        is_small = len(factors.factor_types) * task.design.row_count <= MAX_SEARCH_ENTRIES / 3
        shared_values = factors.evaluate(predictors.observed) if is_small else None  # a large table saves no time

        def fit_response(sample: TrainingSample) -> ResponseModel:
            values = predictors.observed.take(sample.rows, axis=1)
            main_count = predictor_count if predictor_count * ROWS_PER_MAIN_TERM <= sample.effective_size else 0
            response, weights, pilot_coefficients = sample.linearize(add_intercept(values[:main_count]))
            stride = -(-len(factors.factor_types) * len(response) // MAX_SEARCH_ENTRIES) or 1
            basis = (
                factors.evaluate(values[:, ::stride]) if shared_values is None else shared_values.take(sample.rows, 1)
            )
            search = ForwardSearch(
                basis, factors.product_count, response[::stride], weights[::stride], main_count, self.max_terms
            )
            terms = search.select_terms(self.degree, sample.effective_size / stride)
            coefficients = sample.fit_ridge(factors.build_matrix(values, main_count, terms), start=pilot_coefficients)
            return partial(_predict_mars, factors, main_count, terms, coefficients)

        fit_rows = partial(fit_one_vs_rest, task, task.resolve_link(self.family), fit_response)
        return FoldTrainer(fit_rows, predictors.standardize, lambda rows: predictors.queries.take(rows, axis=1))


def _predict_mars(
    factors: FactorBasis, main_count: int, terms: list[Term], coefficients: FloatArray, predictors: FloatArray
) -> FloatArray:
    return coefficients.dot(factors.build_matrix(predictors, main_count, terms))


@dataclass(frozen=True, eq=False)
class FactorBasis:
    """Every candidate factor, standardized. The predictors themselves come first."""

    predictor_indices: IndexArray
    factor_types: IndexArray  # LINEAR, HINGE or STEP
    knots: FloatArray
    product_count: int  # this many leading factors, those on a coarse grid of knots, may enter products
    center: FloatArray
    scale: FloatArray

    @classmethod
    def from_predictors(cls, predictors: StandardizedPredictors) -> FactorBasis:
        """Put the knots at quantiles of the training rows."""
        predictor_count, row_count = predictors.training.shape
        bin_count = 16 if row_count < 4000 else 32
        quantiles = predictors.compute_quantiles(np.arange(bin_count + 1) / bin_count).tolist()
        knot_grids = (
            (STEP, range(bin_count // 4, bin_count, bin_count // 4)),
            (HINGE, [bin_count // 2]),
            (STEP, range(1, bin_count)),
            (HINGE, [1, *range(2, bin_count, 2), bin_count - 1]),
        )
        factors, factor_counts = dict.fromkeys((index, LINEAR, 0.0) for index in range(predictor_count)), []
        # A predictor with two values needs no knot.
        knots = {index: values for index, values in enumerate(quantiles) if len(set(values)) > 2}
        for factor_type, grid in knot_grids:
            factors |= dict.fromkeys(
                (index, factor_type, values[k])
                for index, values in knots.items()
                for k in grid
                if values[k] < values[-1]
            )
            factor_counts.append(len(factors))
        table = np.array(list(factors)).reshape(-1, 3).T
        layout = table[0].astype(np.intp), table[1].astype(np.intp), table[2], factor_counts[1]
        unscaled, linear_mask = cls(*layout, np.zeros(len(factors)), np.ones(len(factors))), layout[1] == LINEAR
        stride = max(row_count // 250, 1)  # the scale need not be exact
        subsample = unscaled.evaluate(predictors.training[:, ::stride])
        scale = np.where(linear_mask, 1, subsample.std(axis=1).clip(0.1))
        return cls(*layout, np.where(linear_mask, 0, subsample.mean(axis=1)), scale)

    def evaluate(self, predictors: FloatArray, selection: list[int] | slice = slice(None)) -> FloatArray:
        """Return the (factors, n) values of the selected factors at (p, n) predictors."""
        indices = np.arange(len(self.factor_types))[selection]
        table = np.empty((len(indices), predictors.shape[1]))
        for block in split_into_blocks(len(indices), BLOCK_ENTRIES // (predictors.shape[1] + 1) + 1):
            values, factors = table[block], indices[block, None]
            np.subtract(predictors[self.predictor_indices[indices[block]]], self.knots[factors], out=values)
            np.maximum(values, np.where(self.factor_types[factors] == LINEAR, -np.inf, 0), out=values)
            step_mask = self.factor_types[indices[block]] == STEP
            values[step_mask] = values[step_mask] > 0
            values -= self.center[factors]
            values /= self.scale[factors]
        return table

    def build_matrix(self, predictors: FloatArray, main_count: int, terms: list[Term]) -> FloatArray:
        """Return the model matrix: the intercept, the first `main_count` predictors, and the terms."""
        matrix = np.ones((1 + main_count + len(terms), predictors.shape[1]))
        matrix[1 : 1 + main_count] = predictors[:main_count]
        values = iter(self.evaluate(predictors, [factor for term in terms for factor in term]))
        for row, term in zip(matrix[1 + main_count :], terms, strict=True):
            for _ in term:
                row *= next(values)
        return matrix


class CandidatePool:
    """The products of parent terms with factors, updated as the model grows.

    Adding candidate c lowers the squared error by <c, residual>^2 / |c minus its projection on the model|^2.
    """

    def __init__(self, factors: FloatArray, capacity: int) -> None:
        self.factors, self.squares = factors, factors * factors
        self.terms: list[Term] = []
        self.parents = np.empty((capacity, factors.shape[1]))
        self.inner_products, self.norms, self.min_norms = np.empty((3, capacity, len(factors)))

    def add_parent(self, term: Term, parent: FloatArray, basis: FloatArray, residual: FloatArray) -> None:
        """Add the products of `parent` with every factor. `basis` is the model's orthonormal basis."""
        index = len(self.terms)
        self.terms.append(term)
        self.parents[index], self.inner_products[index] = parent, self.factors.dot(parent * residual)
        full_norms, projections = self.squares.dot(parent * parent), (basis * parent) @ self.factors.T
        self.norms[index] = full_norms - (projections * projections).sum(axis=0)
        self.min_norms[index] = 1e-4 * full_norms + 1e-14

    def project_out(self, direction: FloatArray, coefficient: float) -> None:
        """Update every candidate for a new unit `direction` of the model, which had `coefficient` in the residual."""
        count = len(self.terms)
        projections = (self.parents[:count] * direction) @ self.factors.T
        self.inner_products[:count] -= coefficient * projections
        self.norms[:count] -= projections * projections

    def compute_gains(self) -> FloatArray:
        """Return each candidate's reduction in squared error, which is zero if the model nearly spans it."""
        count = len(self.terms)
        norms = np.where(self.norms[:count] > self.min_norms[:count], self.norms[:count], np.inf)
        return (self.inner_products[:count] ** 2 / norms).ravel()


class ForwardSearch:
    """Forward selection by weighted least squares, on an orthonormal basis of the current model."""

    def __init__(
        self,
        factors: FloatArray,
        product_count: int,
        response: FloatArray,
        weights: FloatArray,
        main_count: int,
        max_terms: int,
    ) -> None:
        self.factors, self.max_terms, self.root_weights = factors, max_terms, np.sqrt(weights / weights.sum())
        main_terms = add_intercept(factors[:main_count]) * self.root_weights
        cholesky_factor = np.linalg.cholesky(main_terms @ main_terms.T + 1e-10 * np.eye(len(main_terms)))
        self.basis, self.rank = np.empty((len(main_terms) + max_terms, len(response))), len(main_terms)
        self.basis[: self.rank] = np.linalg.inv(cholesky_factor) @ main_terms
        self.residual = self._orthogonalize((response - weights.dot(response) / weights.sum()) * self.root_weights)
        self.singles = CandidatePool(factors, 1)
        self.products = CandidatePool(factors[:product_count], MAX_MAIN_PARENTS + max_terms)
        strengths = np.abs(self.basis[1 : self.rank].dot(response * self.root_weights))
        self.main_parents = sorted(np.argsort(-strengths, kind="stable")[:MAX_MAIN_PARENTS].tolist())

    def select_terms(self, degree: int, effective_size: float) -> list[Term]:
        """Run the search, and return the terms in the order that they entered."""
        self._add_parent(self.singles, (), self.root_weights)
        for index in self.main_parents if degree > 1 else ():
            self._add_parent(self.products, (index,), self.root_weights * self.factors[index])
        terms: list[Term] = []
        single_count = len(self.factors)
        while len(terms) < self.max_terms and self.rank < effective_size / 4 and single_count:
            gains = np.concatenate([self.singles.compute_gains(), self.products.compute_gains()])
            best = int(np.argmax(gains >= gains.max() * (1 - TIE_TOLERANCE)))
            noise = max((self.residual.dot(self.residual) - gains[best]) / (effective_size - self.rank), 1e-14)
            if gains[best] < noise * max(1.5 * math.log(len(gains)), 4):
                break
            pool, index = (self.singles, best) if best < single_count else (self.products, best - single_count)
            parent, factor = divmod(index, len(pool.factors))
            term, column = (*pool.terms[parent], factor), pool.parents[parent] * pool.factors[factor]
            self._add_to_model(column)
            terms.append(term)
            if len(term) < degree:
                self._add_parent(self.products, term, column)
        return terms

    def _add_parent(self, pool: CandidatePool, term: Term, column: FloatArray) -> None:
        pool.add_parent(term, column, self.basis[: self.rank], self.residual)

    def _orthogonalize(self, column: FloatArray) -> FloatArray:
        return column - self.basis[: self.rank].dot(column).dot(self.basis[: self.rank])

    def _add_to_model(self, column: FloatArray) -> None:
        direction = self._orthogonalize(column)
        direction /= math.sqrt(direction.dot(direction))
        coefficient = float(direction.dot(self.residual))
        self.basis[self.rank], self.rank = direction, self.rank + 1
        self.residual -= coefficient * direction
        self.singles.project_out(direction, coefficient)
        self.products.project_out(direction, coefficient)
