"""Forward-mode automatic differentiation of row-wise quantities, so that an estimating equation is written once.

Every parameter enters a row through a linear predictor theta' x. So a quantity holds one derivative for each
linear predictor that it depends on, and arithmetic applies the chain rule to those (n,) arrays. No (p, n)
Jacobian is formed. V is the number of folds.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from cleverly.data import Folds
from cleverly.data.arrays import FloatArray
from cleverly.optimization import IDENTITY, Link, expit


@dataclass(frozen=True, eq=False, slots=True)
class LinearPredictor:
    """The linear predictor theta' x of one response of a named block of estimating equations."""

    block: str
    design: FloatArray | None = None  # x: (p, n), or (V, p, n) if it differs between folds. None is the intercept
    response: int = 0
    folds: Folds | None = None  # if set, each row uses the coefficients of the fold that holds it out

    @property
    def columns(self) -> slice:
        """The positions of its coefficients among those of its block."""
        term_count = 1 if self.design is None else self.design.shape[-2]
        return slice(self.response * term_count, (self.response + 1) * term_count)


@dataclass(frozen=True, eq=False, slots=True)
class DualArray:
    """Values of shape (n,) or (V, n) with their derivatives. Arithmetic also accepts arrays and numbers."""

    value: FloatArray
    derivatives: dict[LinearPredictor, Any] = field(default_factory=dict)

    __array_ufunc__ = None  # makes `array * dual` call `__rmul__`

    def apply_chain_rule(self, value: FloatArray, outer_derivative: Any) -> DualArray:
        """Build f(self) from the value and the derivative of f."""
        return DualArray(value, {predictor: inner * outer_derivative for predictor, inner in self.derivatives.items()})

    def __add__(self, other: Any) -> DualArray:
        if not isinstance(other, DualArray):
            return DualArray(self.value + other, self.derivatives)
        return _sum_derivatives(self.value + other.value, self, other)

    def __mul__(self, other: Any) -> DualArray:
        if not isinstance(other, DualArray):
            return self.apply_chain_rule(self.value * other, other)
        value = self.value * other.value
        terms = self.apply_chain_rule(value, other.value), other.apply_chain_rule(value, self.value)
        return _sum_derivatives(value, *terms)

    def __neg__(self) -> DualArray:
        return self * -1.0

    def __sub__(self, other: Any) -> DualArray:
        return self + other * -1.0

    def __rsub__(self, other: Any) -> DualArray:
        return -self + other

    def __truediv__(self, other: Any) -> DualArray:
        return self * (1.0 / other)

    def __rtruediv__(self, other: Any) -> DualArray:
        value = other / self.value
        return self.apply_chain_rule(value, -value / self.value)

    __radd__, __rmul__ = __add__, __mul__

    def clip(self, lower: float, upper: float) -> DualArray:
        """The derivative is zero where a bound is active."""
        value = self.value.clip(lower, upper)
        return self.apply_chain_rule(value, value == self.value)

    def expit(self) -> DualArray:
        value = expit(self.value)
        return self.apply_chain_rule(value, value * (1 - value))

    def logit(self) -> DualArray:
        return self.apply_chain_rule(np.log(self.value / (1 - self.value)), 1 / (self.value * (1 - self.value)))

    def select_out_of_fold(self, folds: Folds) -> DualArray:
        """Reduce (V, n) to (n,): each row under the coefficients of the fold that holds it out."""
        if self.value.ndim == 1:
            return self
        derivatives = {
            replace(predictor, folds=folds): folds.select_own_fold(derivative)
            if np.ndim(derivative) == 2
            else derivative
            for predictor, derivative in self.derivatives.items()
        }
        return DualArray(folds.select_own_fold(self.value), derivatives)


def apply_inverse_link(predictors: Sequence[DualArray], link: Link) -> list[DualArray]:
    """Compute the means of C linear predictors. Several logits are multinomial, against a baseline level."""
    if link is IDENTITY:
        return list(predictors)
    if len(predictors) == 1:
        return [predictors[0].expit()]
    probabilities = np.moveaxis(link.invert(np.stack([eta.value for eta in predictors], axis=-2)), -2, 0)
    means = []
    for level, probability in enumerate(probabilities):
        terms = (
            eta.apply_chain_rule(probability, probability * ((level == other_level) - probabilities[other_level]))
            for other_level, eta in enumerate(predictors)
        )
        means.append(_sum_derivatives(probability, *terms))
    return means


def _sum_derivatives(value: FloatArray, first_term: DualArray, *terms: DualArray) -> DualArray:
    """Pair `value` with the sum of the derivatives of the terms."""
    totals = dict(first_term.derivatives)
    for term in terms:
        for predictor, derivative in term.derivatives.items():
            totals[predictor] = totals[predictor] + derivative if predictor in totals else derivative
    return DualArray(value, totals)
