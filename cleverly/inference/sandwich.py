"""Influence curves of parameters that solve stacked estimating equations (Stefanski and Boos, 2002).

The estimate solves sum_i w_i U_i(theta) = 0, and its influence curve is -w_i A^-1 U_i, where A is the weighted
mean of dU / dtheta. The equations form a sequence of named blocks. Each depends only on its own parameters and
those of earlier blocks, so A is block triangular, and only the requested rows of its inverse are formed.
Equations that must be solved jointly are one block. Inverse probability weighting with a fitted propensity score:

    equations = StackedEquations(units)
    (propensity,) = equations.add_regression("treatment", GLM().fit_model(task))(design)
    equations.add_mean("ey1", outcome, weight=treated / propensity.clip(0.01, 1))
    influence, failures = equations.compute_influence_curves(["ey1"])

A block has C residuals and p terms. A cross-fitted block has a leading axis of V folds, written [V,], and its
equations are zero on each fold's validation rows.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np

from cleverly.data import Design, Units
from cleverly.data.arrays import BoolArray, FloatArray
from cleverly.inference.autodiff import DualArray, LinearPredictor, apply_inverse_link
from cleverly.optimization import Link, split_into_blocks

BOUNDARY_TOLERANCE = 1e-6  # a fitted probability this close to 0 or 1 is on the boundary
MIN_RECIPROCAL_CONDITION = 1e-12  # of a nonsingular Jacobian, after equilibration
SOLUTION_TOLERANCE = 1e-6  # the mean of a solved equation, relative to its mean absolute value


class FittedModel(Protocol):
    """A fitted generalized linear model, as `GLM.fit_model` returns it."""

    @property
    def link(self) -> Link: ...
    @property
    def target(self) -> FloatArray: ...
    @property
    def training_mask(self) -> BoolArray: ...
    @property
    def has_finite_maximum(self) -> bool: ...
    @property
    def is_constant(self) -> bool: ...

    def compute_linear_predictor(self, design: Design | None = None) -> tuple[FloatArray, FloatArray]: ...


class EquationBlock(NamedTuple):
    """The C p estimating equations x_j r_c."""

    design: FloatArray | None  # x: ([V,] p, n). None is the intercept
    residuals: list[FloatArray]  # r: C arrays of shape ([V,] n)
    inverse_jacobian: FloatArray  # ([V,] C p, C p), in its own parameters; a pseudoinverse if the block failed
    dependencies: list[tuple[LinearPredictor, FloatArray]]  # the Jacobian in each earlier predictor's coefficients
    failure: str  # of this block or of one that it depends on, or ""


class InfluenceCurves(NamedTuple):
    influence: FloatArray  # (m, n), multiplied by the weights, as `Estimates` takes it
    failures: tuple[str, ...]  # for each curve, the reason why it is only a diagnostic, or ""


@dataclass(frozen=True, eq=False)
class StackedEquations:
    """A system of estimating equations that is built one block at a time."""

    units: Units
    blocks: dict[str, EquationBlock] = field(default_factory=dict)

    @cached_property
    def _weights(self) -> FloatArray:
        """The observation weights, normalized to sum to one."""
        return self.units.weights / self.units.included_count

    def make_parameter(self, name: str, value: float) -> DualArray:
        """Make the scalar parameter of the block `name`, for use in its equation and in later ones."""
        return DualArray(np.full(len(self._weights), value), {LinearPredictor(name): 1.0})

    def add_block(
        self,
        name: str,
        residuals: Sequence[DualArray],
        design: FloatArray | None = None,
        *,
        generated: tuple[DualArray, FloatArray] | None = None,
        failure: str = "",
        allow_singular: bool = False,
    ) -> None:
        """Add the equations sum_i w_i x_ij r_ic = 0, one for each parameter of the block. x defaults to 1.

        If x is a function of an estimated quantity, `generated` is that quantity and the derivative of x in it.
        With `allow_singular`, a direction without information is treated as known, and is not a failure.
        """
        if name in self.blocks:
            raise ValueError(f"The stacked equations already have a block named {name!r}.")
        weights, values = self._weights, [residual.value for residual in residuals]
        parameter_count = len(values) * (1 if design is None else design.shape[-2])
        block_jacobian, dependencies = np.zeros((*values[0].shape[:-1], parameter_count, parameter_count)), []
        for predictor in dict.fromkeys(predictor for residual in residuals for predictor in residual.derivatives):
            derivatives = [residual.derivatives.get(predictor, 0.0) for residual in residuals]
            jacobian = _compute_jacobian(derivatives, design, weights, predictor)
            if predictor.block == name:
                block_jacobian[..., predictor.columns] += jacobian
            else:
                dependencies.append((predictor, jacobian))
        if generated is not None:
            source, design_derivative = generated
            for predictor, derivative in source.derivatives.items():
                derivatives = [derivative * value for value in values]
                dependencies.append((predictor, _compute_jacobian(derivatives, design_derivative, weights, predictor)))
        if not failure and not all(_is_solved(value, design, weights) for value in values):
            failure = "is not solved"
        invert = _compute_pseudoinverse if allow_singular else _invert_jacobian
        inverse = None if failure else invert(block_jacobian)
        message = next(filter(None, [self.blocks[predictor.block].failure for predictor, _ in dependencies]), "")
        if inverse is None:
            inverse, message = _compute_pseudoinverse(block_jacobian), f"the block {name!r} {failure or 'is singular'}"
        self.blocks[name] = EquationBlock(design, values, inverse, dependencies, message)

    def add_mean(self, name: str, values: DualArray | FloatArray, weight: Any = None) -> float:
        """Add and solve sum_i w_i weight_i (values_i - psi) = 0, and return psi."""
        weights = self._weights if weight is None else self._weights * getattr(weight, "value", weight)
        mean = float(weights.dot(values.value if isinstance(values, DualArray) else values) / weights.sum())
        residual = values - self.make_parameter(name, mean)
        self.add_block(name, [residual if weight is None else residual * weight])
        return mean

    def add_regression(
        self, name: str, model: FittedModel, target: Sequence[DualArray] | None = None, *, allow_boundary: bool = False
    ) -> Callable[[Design], list[DualArray]]:
        """Add a model's score x (y - mean), and return the function from a design to its C fitted means.

        `target` is y, if y is itself estimated. Targets and means are on the unit scale. `allow_boundary` is for an
        outcome model, which in sample may fit some rows exactly, as in a stratum with no event. Those rows then add
        no variance. A model that fits every row exactly is still a failure.
        """

        def compute_means(design: FloatArray, eta: FloatArray) -> list[DualArray]:
            if model.is_constant:  # it has no finite coefficient, and no variance
                return [DualArray(mean) for mean in np.moveaxis(model.link.invert(eta), -2, 0)]
            predictors = [
                DualArray(eta[..., response, :], {LinearPredictor(name, design, response): 1.0})
                for response in range(eta.shape[-2])
            ]
            return apply_inverse_link(predictors, model.link)

        if not model.is_constant:
            design, eta = model.compute_linear_predictor()
            means, training_mask = compute_means(design, eta), model.training_mask
            allow_singular = (
                allow_boundary and not model.has_finite_maximum and _has_interior_mean(means, training_mask)
            )
            failure = "" if model.has_finite_maximum or allow_singular else "has no finite maximum"
            pairs = zip(model.target if target is None else target, means, strict=True)
            residuals = [(response - mean) * training_mask for response, mean in pairs]
            self.add_block(name, residuals, design, failure=failure, allow_singular=allow_singular)
        return lambda query: compute_means(*model.compute_linear_predictor(query))

    def compute_influence_curves(self, names: Sequence[str]) -> InfluenceCurves:
        """Compute the influence curves of the m parameters of the blocks `names`, in order, by back substitution."""
        parameter_blocks = [name for name in names for _ in range(self.blocks[name].inverse_jacobian.shape[-1])]
        influence = np.zeros((len(parameter_blocks), len(self._weights)))
        right_hand_sides = {}  # ([V,] m, C p) for each block
        for name, block in self.blocks.items():
            *fold_shape, _, parameter_count = block.inverse_jacobian.shape
            right_hand_sides[name] = np.zeros((*fold_shape, len(influence), parameter_count))
        for row, name in enumerate(parameter_blocks):
            right_hand_sides[name][row, row - parameter_blocks.index(name)] = 1
        for name, block in reversed(self.blocks.items()):
            if not right_hand_sides[name].any():
                continue
            inverse_rows = right_hand_sides[name] @ block.inverse_jacobian  # of A^-1, in this block's columns
            for rows, contribution in _combine_equations(inverse_rows, block):
                influence[rows] -= contribution
            for predictor, jacobian in block.dependencies:
                side, term = right_hand_sides[predictor.block], inverse_rows @ jacobian
                side[..., predictor.columns] -= term if term.ndim <= side.ndim else term.sum(axis=0)
        influence *= self.units.weights
        return InfluenceCurves(influence, tuple(self.blocks[name].failure for name in parameter_blocks))


def _combine_equations(coefficients: FloatArray, block: EquationBlock) -> Iterator[tuple[slice, FloatArray]]:
    """Yield the terms of ([V,] m, C p) linear combinations of the equations, for the range of nonzero combinations."""
    term_count, design = coefficients.shape[-1] // len(block.residuals), block.design
    nonzero_rows = np.flatnonzero(np.atleast_2d(coefficients.any(axis=-1)).any(axis=0))
    rows = slice(nonzero_rows[0], nonzero_rows[-1] + 1) if len(nonzero_rows) else slice(0)
    for response, residual in enumerate(block.residuals):
        response_coefficients = coefficients[..., rows, response * term_count : (response + 1) * term_count]
        factors = response_coefficients if design is None else response_coefficients @ design
        yield rows, factors * residual if residual.ndim == 1 else np.einsum("vmn,vn->mn", factors, residual)


def _has_interior_mean(means: Sequence[DualArray], training_mask: BoolArray) -> bool:
    """Check that the model is fitted in sample, and that some training row's mean is off the boundary."""
    return training_mask.ndim == 1 and any(
        (np.abs(mean.value[training_mask] - 0.5) < 0.5 - BOUNDARY_TOLERANCE).any() for mean in means
    )


def _compute_jacobian(
    derivatives: Sequence[Any], design: FloatArray | None, weights: FloatArray, predictor: LinearPredictor
) -> FloatArray:
    """Compute the weighted mean of x_j derivative_c z', where z is the (q, n) design of `predictor`: ([V,] C p, q)."""
    parts = [_sum_weighted_products(design, derivative * weights, predictor) for derivative in derivatives]
    return parts[0] if len(parts) == 1 else np.concatenate(np.broadcast_arrays(*parts), axis=-2)


def _sum_weighted_products(design: FloatArray | None, weights: FloatArray, predictor: LinearPredictor) -> FloatArray:
    """Sum weights x z' over blocks of rows, so that the temporaries stay in cache: ([V,] p, q)."""
    total: Any = 0.0
    for rows in split_into_blocks(weights.shape[-1]):
        left = weights[..., None, rows]
        if predictor.folds is not None:
            left = left * (predictor.folds.labels[rows] == np.arange(predictor.folds.count)[:, None, None])
        if design is not None:
            left = left * design[..., rows]
        total += left.sum(axis=-1, keepdims=True) if predictor.design is None else left @ predictor.design[..., rows].mT
    return total


def _is_solved(residual: FloatArray, design: FloatArray | None, weights: FloatArray) -> bool:
    """Check that each equation sums to zero. The absolute tolerance covers the rounding error of a perfect fit."""
    tolerance = SOLUTION_TOLERANCE * np.abs(residual) + 1e-10
    if design is None:
        return bool((np.abs(residual @ weights) <= tolerance @ weights).all())
    sums, limits = design @ (residual * weights)[..., None], np.abs(design) @ (tolerance * weights)[..., None]
    return bool((np.abs(sums) <= limits).all())


def _invert_jacobian(jacobian: FloatArray) -> FloatArray | None:
    """Invert each fold's matrix, or return None if one is singular after row and column equilibration."""
    if jacobian.size == 1:
        return 1 / jacobian if 0 < abs(jacobian.item()) < math.inf else None
    with np.errstate(all="ignore"):
        row_scales = 1 / np.abs(jacobian).max(axis=-1, keepdims=True)
        column_scales = 1 / np.abs(row_scales * jacobian).max(axis=-2, keepdims=True)
        equilibrated = row_scales * jacobian * column_scales
        try:
            inverse = np.linalg.inv(equilibrated)
        except np.linalg.LinAlgError:
            return None
        condition = np.abs(equilibrated).sum(axis=-1).max(axis=-1) * np.abs(inverse).sum(axis=-1).max(axis=-1)
        return inverse * (row_scales * column_scales).mT if condition.max() < 1 / MIN_RECIPROCAL_CONDITION else None


def _compute_pseudoinverse(jacobian: FloatArray) -> FloatArray:
    """Invert in the directions that have information, and treat the other directions as known."""
    if not np.isfinite(jacobian).all():
        return np.zeros_like(jacobian)
    return np.linalg.pinv(jacobian, rtol=1e-9).astype(np.float64, copy=False)
