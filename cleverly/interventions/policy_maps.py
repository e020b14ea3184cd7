"""The map d(a, h) of one treatment component, as a tuple of segments. It is the identity outside all segments.

A `Piece` or an `AffineSegment` is one smooth, monotone part of a map. Their methods take and return (m,) arrays:

    contains  marks the natural values in the segment's domain
    apply     evaluates the map at every row, including rows outside the domain
    invert    returns the inverse and its Jacobian, or None if no inverse is available

An `UnrestrictedSegment` has no domain and no inverse, and is the only segment of its map.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from cleverly.data.arrays import BoolArray, FloatArray
from cleverly.exceptions import DataError
from cleverly.interventions.kernel import History
from cleverly.interventions.treatment import Bound
from cleverly.validation import check_choice, format_count

BOUND_TOLERANCE = 1e-12  # the relative rounding error within which a dose satisfies a bound

type Inverse = tuple[FloatArray, FloatArray | float]  # b(a, h) and the Jacobian |b'(a, h)|
type PolicyMap = tuple[Piece | AffineSegment | UnrestrictedSegment, ...]


@dataclass(frozen=True)
class Piece:
    """One monotone piece of a `ModifiedPolicy`: the doses from `lower` to `upper` become `map(a, history)`.

    Parameters
    ----------
    lower, upper : float, callable or None
        The bounds of the natural dose. None means unbounded, and a callable is a function of the history frame.
    map : callable or None, default=None
        `map(a, history)` returns the assigned dose. None leaves the doses of the piece unchanged.
    inverse : callable or None, default=None
        `inverse(a, history)` is the inverse of `map`. It is required under `ratio="density"`, and is checked on the
        sample.
    derivative : callable or None, default=None
        `derivative(a, history)` is the derivative of `inverse`, not of `map`. It is checked on the sample. None uses
        central differences.
    closed : {"left", "right"}, default="left"
        The bound that belongs to the piece.
    """

    lower: Bound
    upper: Bound
    map: Callable[..., Any] | None = None
    inverse: Callable[..., Any] | None = None
    derivative: Callable[..., Any] | None = None
    closed: Literal["left", "right"] = "left"

    def __post_init__(self) -> None:
        check_choice("closed", self.closed, ("left", "right"))

    def contains(self, values: FloatArray, history: History) -> BoolArray:
        lower, upper = _evaluate_bounds(self.lower, self.upper, history)
        if self.closed == "left":
            return (values >= lower) & (values < upper)
        return (values > lower) & (values <= upper)

    def apply(self, values: NDArray[Any], history: History) -> NDArray[Any]:
        return values if self.map is None else _evaluate_by_row(self.map, history, values)

    def invert(self, values: FloatArray, history: History) -> Inverse | None:
        if self.map is None:
            return values, 1.0
        if self.inverse is None:
            return None
        step, in_domain = 1e-6 * (values.std() or 1.0), self.contains(values, history)
        round_trip = _evaluate_by_row(self.inverse, history, self.apply(values, history))
        if count := np.count_nonzero(in_domain & ~(np.abs(round_trip - values) <= step)):
            raise DataError(f"{history.error_context}: a Piece has inverse(map(a)) != a in {format_count(count)}.")
        preimage, above, below = (_evaluate_by_row(self.inverse, history, values + shift) for shift in (0, step, -step))
        in_image = (np.abs(self.apply(preimage, history) - values) <= step) & self.contains(preimage, history)
        jacobian = numerical_jacobian = np.abs(above - below) / (2 * step)
        if self.derivative is not None:
            jacobian = np.abs(_evaluate_by_row(self.derivative, history, values))
            is_mismatch = np.abs(numerical_jacobian - jacobian) > 1e-3 * jacobian
            if np.count_nonzero(in_image & is_mismatch) > 0.1 * in_image.sum():
                raise DataError(
                    f"{history.error_context}: derivative= of a Piece is not the derivative of its inverse. "
                    "Correct it, or omit it to use finite differences."
                )
        return preimage, np.where(in_image & np.isfinite(jacobian), jacobian, 0)


@dataclass(frozen=True)
class AffineSegment:
    """a -> factor * a + delta, for the doses in `domain` whose result lies between `floor` and `cap`."""

    factor: float
    delta: float
    floor: Bound
    cap: Bound
    domain: Piece | None = None

    def contains(self, values: FloatArray, history: History) -> BoolArray:
        is_feasible = is_within_bounds(self.apply(values, history), self.floor, self.cap, history)
        return is_feasible if self.domain is None else is_feasible & self.domain.contains(values, history)

    def apply(self, values: NDArray[Any], history: History) -> NDArray[Any]:
        return self.factor * values + self.delta

    def invert(self, values: FloatArray, history: History) -> Inverse:
        return (values - self.delta) / self.factor, 1 / self.factor

    def count_capped_reductions(self, values: FloatArray, history: History) -> int:
        """Count the dose reductions that a constant `cap` with no `floor` prevents. The user may have meant a floor."""
        if self.cap is None or callable(self.cap) or self.floor is not None or self.domain is not None:
            return 0
        assigned = self.apply(values, history)
        return int(np.count_nonzero((assigned < values) & (assigned > self.cap)))


@dataclass(frozen=True)
class UnrestrictedSegment:
    """a -> function(a, history, *draw) for every value a. A `function` that is not callable is a constant."""

    function: Any
    draw: tuple[Any, ...] = ()

    def apply(self, values: NDArray[Any], history: History) -> NDArray[Any]:
        if callable(self.function):
            return _evaluate_by_row(self.function, history, values, draw=self.draw)
        return np.full(len(values), self.function)


def apply_map(segments: PolicyMap, values: NDArray[Any], history: History) -> NDArray[Any]:
    """Evaluate d(a, h) at each row."""
    assigned, is_covered = values, np.zeros(len(values), dtype=bool)
    for segment in segments:
        if isinstance(segment, UnrestrictedSegment):
            return segment.apply(values, history)
        if values.dtype.kind not in "biuf":
            raise DataError(
                f"{history.error_context} applies arithmetic to non-numeric levels such as {values[0]!r}. "
                "Map levels with ModifiedPolicy(name, apply=...)."
            )
        in_domain = segment.contains(values, history)
        if count := np.count_nonzero(in_domain & is_covered):
            raise DataError(
                f"{history.error_context} has pieces that overlap in {format_count(count)}. Use disjoint ranges."
            )
        assigned = np.where(in_domain, segment.apply(values, history), assigned)
        is_covered |= in_domain
    return assigned


def is_within_bounds(values: FloatArray, lower: Bound, upper: Bound, history: History) -> BoolArray:
    """Test lower <= values <= upper, up to rounding error."""
    tolerance = BOUND_TOLERANCE * np.abs(values)
    lower_values, upper_values = _evaluate_bounds(lower, upper, history)
    return (values + tolerance >= lower_values) & (values - tolerance <= upper_values)


def _evaluate_bounds(lower: Bound, upper: Bound, history: History) -> list[Any]:
    bounds = [
        default if bound is None else _evaluate_by_row(bound, history).astype(float) if callable(bound) else bound
        for bound, default in ((lower, -np.inf), (upper, np.inf))
    ]
    if any(np.isnan(bound).any() for bound in bounds):
        raise DataError(f"{history.error_context} has a bound that is NaN. Use None or infinity for no bound.")
    return bounds


def _evaluate_by_row(function: Any, history: History, *values: Any, draw: tuple[Any, ...] = ()) -> NDArray[Any]:
    """Call a user function, and broadcast its output to (m,)."""
    with np.errstate(all="ignore"):  # a piece is evaluated at every row, but used only within its domain
        return history.broadcast_output(history.call_function(function, *values, draw=draw), "value")
