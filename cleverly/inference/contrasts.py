"""Contrasts: smooth functions of estimates that return their value and gradient on the natural scale."""

import math
from collections.abc import Callable, Sequence
from operator import mul
from typing import Any, Literal, NamedTuple

import numpy as np

from cleverly.exceptions import CapabilityError

type Linearization = tuple[float, Sequence[float]]  # the value and the gradient
type ContrastFunction = Callable[..., Linearization]
type ScaleName = Literal["identity", "log"]


class Contrast(NamedTuple):
    """A smooth function of named estimates, for `Estimates.map`.

    Parameters
    ----------
    function : callable
        Takes the estimates named in `reads`, and returns ``(value, gradient)`` on the natural scale.
    reads : tuple of str
        The names of the estimates, in the order of the arguments of `function`.
    scale : {"identity", "log"}, default="identity"
        The scale on which the standard error and the interval are computed.
    """

    function: ContrastFunction
    reads: tuple[str, ...]
    scale: ScaleName = "identity"


def identity(a: float) -> Linearization:
    """Linearize a."""
    return a, (1.0,)


def difference(a: float, b: float) -> Linearization:
    """Linearize a - b."""
    return a - b, (1.0, -1.0)


def ratio(a: float, b: float) -> Linearization:
    """Linearize a / b."""
    return a / b, (1 / b, -a / b**2)


def odds_ratio(a: float, b: float) -> Linearization:
    """Linearize odds(a) / odds(b)."""
    value = a * (1 - b) / (b * (1 - a))
    return value, (value / (a * (1 - a)), -value / (b * (1 - b)))


def attributable_fraction(a: float, b: float) -> Linearization:
    """Linearize 1 - b / a."""
    return 1 - b / a, (b / a**2, -1 / a)


def make_linear_function(coefficients: Sequence[float], constant: float = 0.0) -> ContrastFunction:
    """Make the contrast function constant + sum_j coefficients[j] values[j]."""
    return lambda *values: (constant + sum(map(mul, coefficients, values, strict=True)), coefficients)


def differentiate_numerically(function: Callable[..., float], std_errors: Sequence[float]) -> ContrastFunction:
    """Add a gradient to `function`, by central differences with steps that are small relative to `std_errors`."""

    def linearize(*values: float) -> Linearization:
        gradient = []
        for index, (value, std_error) in enumerate(zip(values, std_errors, strict=True)):
            step = max(1e-4 * std_error, 1e-9 * abs(value)) or 1e-9
            above, below = (function(*values[:index], value + shift, *values[index + 1 :]) for shift in (step, -step))
            gradient.append((above - below) / (2 * step))
        return function(*values), gradient

    return linearize


def linearize_contrast(name: str, contrast: Contrast, values: Any, is_reported: bool) -> tuple[Any, Sequence[Any]]:
    """Compute the value of `contrast`, and its gradient on `contrast.scale`, at `values` (numbers or arrays).

    If the interval `is_reported` on the log scale, the value must be positive and finite.
    """
    value, gradient = contrast.function(*values)
    if contrast.scale == "identity":
        return value, gradient
    for element in np.ravel(value).tolist() if is_reported else ():
        if not 0 < element < math.inf:
            raise CapabilityError(f"{name} is {element:g}, which has no interval on the log scale.")
    return value, [np.divide(derivative, value) for derivative in gradient]
