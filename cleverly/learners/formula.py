"""The model matrix of `GLM(formula=...)`. formulaic parses the formula and evaluates every expression in it.

A formulaic `ModelSpec` takes over 2 ms to assemble a small matrix, which is longer than a whole fit. So where each
term is a plain product of its factors, numpy multiplies them. Any other formula, and any that fails on arrays, goes
to a `ModelSpec`. Only the parse is cached: knots and moments are fitted on each sample.
"""

import math
import re
from collections.abc import Hashable
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from formulaic import Formula, ModelSpec, SimpleFormula
from formulaic.errors import FormulaicError
from formulaic.transforms import TRANSFORMS
from formulaic.utils.stateful_transforms import stateful_eval

from cleverly.data import Column, Design
from cleverly.data.arrays import FloatArray
from cleverly.exceptions import DataError
from cleverly.learners.ridge import add_intercept

EXTRA_TRANSFORMS = {"logit": lambda p: np.log(p / (1 - p))}
# These return numbers, and treat an array as they treat a Series.
NUMERIC_TRANSFORMS = EXTRA_TRANSFORMS | {
    name: TRANSFORMS[name]
    for name in ("np", "I", "log", "log2", "log10", "exp", "bs", "cc", "cr", "poly", "center", "scale")
}
METHOD_CALL = re.compile(r"(?<!\bnp)\.\s*[A-Za-z_]")  # such as x.std(), which differs between an array and a Series


class ProductTerms(NamedTuple):
    """A formula whose terms are products of factors, with an indicator for each level after the first."""

    terms: list[list[str]]  # the factors of each term but the intercept
    is_expression: dict[str, bool]  # by factor; any other factor is a column name


class FormulaTerms:
    """A map from a design to its (1 + p, n) model matrix, with levels and knots fixed on `design`."""

    def __init__(self, formula: str, design: Design, context: str) -> None:
        self._formula, self._design, self._context = formula, design, context
        self._transform_state: dict[str, Any] = {}
        self._factor_values: dict[str, FloatArray] = {}  # on `design`
        self._model_spec: ModelSpec | None = None
        text = formula.rpartition("~")[2]  # the estimator knows the response
        categorical_names = frozenset(column.name for column in design.columns if _is_categorical(column))
        try:
            parsed_formula, self._products = _parse_formula(text, categorical_names)
            with np.errstate(all="ignore"):
                self._matrix = self._fit_matrix(parsed_formula)
        except (FormulaicError, SyntaxError) as error:
            raise self._make_error(error) from None

    def __call__(self, design: Design) -> FloatArray:
        try:
            with np.errstate(all="ignore"):
                matrix = self._matrix if design is self._design else self._build_matrix(design)
        except (FormulaicError, ValueError) as error:  # such as a value outside a spline's boundary knots
            raise self._make_error(error) from None
        if not np.isfinite(matrix).all():
            raise self._make_error("a term is missing or infinite in some rows.")
        return matrix

    def _fit_matrix(self, formula: Formula) -> FloatArray:
        if self._products is not None:
            with suppress(Exception):  # the ModelSpec then handles the formula, or reports its error
                self._factor_values = self._evaluate_factors(self._products, self._design)
                return _multiply_factors(self._products, self._factor_values, self._design.row_count)
        model_spec = ModelSpec(formula=formula, output="numpy", na_action="ignore")
        matrix = model_spec.get_model_matrix(_convert_to_frame(self._design), context=EXTRA_TRANSFORMS)
        self._products, self._model_spec = None, matrix.model_spec
        return _convert_model_matrix(matrix)

    def _build_matrix(self, design: Design) -> FloatArray:
        if self._products is not None:
            return _multiply_factors(self._products, self._evaluate_factors(self._products, design), design.row_count)
        assert self._model_spec is not None
        return _convert_model_matrix(
            self._model_spec.get_model_matrix(_convert_to_frame(design), context=EXTRA_TRANSFORMS)
        )

    def _evaluate_factors(self, products: ProductTerms, design: Design) -> dict[str, FloatArray]:
        """Return each factor's (width, n) values. An expression of unchanged columns is not evaluated again."""
        columns, values = {column.name: column for column in design.columns}, {}
        for factor, is_expression in products.is_expression.items():
            if not is_expression:
                column = columns[factor]
                values[factor] = column.encode() if _is_categorical(column) else _convert_to_numbers(column)[None]
                continue
            inputs = [column for column in design.columns if str(column.name) in factor]  # a superset
            if factor in self._factor_values and all(column in self._design.columns for column in inputs):
                values[factor] = self._factor_values[factor]
                continue
            arrays = {column.name: _convert_to_numbers(column) for column in inputs if not _is_categorical(column)}
            result = stateful_eval(factor, NUMERIC_TRANSFORMS | arrays, None, self._transform_state, None)
            result = np.array(list(result.values())) if isinstance(result, dict) else np.asarray(result).T
            if result.dtype.kind not in "biuf" or result.shape[-1] != design.row_count:
                raise TypeError(f"{factor} does not give numbers for each row.")
            values[factor] = np.atleast_2d(result.astype(np.float64, copy=False))
        return values

    def _make_error(self, reason: Any) -> DataError:
        names = [column.name for column in self._design.columns]
        return DataError(f"{self._context} cannot use the formula {self._formula!r} on the columns {names}: {reason}")


@lru_cache(maxsize=256)
def _parse_formula(text: str, categorical_names: frozenset[Hashable]) -> tuple[Formula, ProductTerms | None]:
    """Parse `text`. Its terms are plain products if removing a categorical factor from a term leaves a term."""
    formula = Formula(text)
    if not isinstance(formula, SimpleFormula):
        raise SyntaxError("it has several parts. Pass one sum of terms.")
    terms = [[] if term == "1" else list(term.factors) for term in formula]
    methods = {factor.expr: factor.eval_method.value for term in terms for factor in term}
    term_sets = {frozenset(factor.expr for factor in term) for term in terms}
    has_all_margins = all(term - {name} in term_sets for term in term_sets for name in term & categorical_names)
    if not has_all_margins or "literal" in methods.values() or METHOD_CALL.search(text):
        return formula, None
    is_expression = {factor: method != "lookup" for factor, method in methods.items()}
    return formula, ProductTerms([[factor.expr for factor in term] for term in terms if term], is_expression)


def _multiply_factors(products: ProductTerms, values: dict[str, FloatArray], row_count: int) -> FloatArray:
    """Return the intercept and each term's columns. As in formulaic, the first factor varies fastest."""
    terms = [[values[factor] for factor in term] for term in products.terms]
    widths = [math.prod(map(len, factors)) for factors in terms]
    matrix, start = np.empty((1 + sum(widths), row_count)), 1
    matrix[0] = 1
    for (product, *factors), width in zip(terms, widths, strict=True):
        for factor in factors:
            product = (factor[:, None] * product).reshape(-1, row_count)
        matrix[start : start + width], start = product, start + width
    return matrix


def _convert_model_matrix(model_matrix: Any) -> FloatArray:
    """Transpose formulaic's matrix under a row of ones. GLM drops a second intercept as collinear."""
    return add_intercept(np.array(np.asarray(model_matrix).T, np.float64, order="C"))


def _convert_to_frame(design: Design) -> pd.DataFrame:
    columns = {
        column.name: pd.Categorical.from_codes(column.values, list(column.levels or ()))
        if _is_categorical(column)
        else _convert_to_numbers(column)
        for column in design.columns
    }
    return pd.DataFrame(columns)


def _is_categorical(column: Column) -> bool:
    """A column with levels is categorical, unless they are two numbers, which a formula may use in arithmetic."""
    levels = column.levels
    return levels is not None and not (
        len(levels) == 2 and all(isinstance(level, int | float | np.number | np.bool_) for level in levels)
    )


def _convert_to_numbers(column: Column) -> FloatArray:
    if column.levels is None:
        return column.values.astype(np.float64, copy=False)
    return np.array(column.levels, dtype=np.float64)[column.values]
