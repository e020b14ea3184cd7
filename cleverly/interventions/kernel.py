"""An intervention at one node, represented as a finite Markov kernel from histories to treatment values.

Array shapes in this package: m units that reach the node, B branches of the kernel, K treatment levels, D doses,
and V fits of the propensity score (one per fold, or one out-of-fold fit). g is the propensity score and q is the
treatment distribution under the intervention.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cleverly.data import Column, Design
from cleverly.data.arrays import BoolArray, FloatArray, IndexArray, select_per_row
from cleverly.exceptions import CapabilityError, DataError
from cleverly.interventions.treatment import Treatment


@dataclass(frozen=True)
class NodeFunction:
    """A user function whose last argument is the node number. See `each_node`."""

    function: Callable[..., Any]

    def __call__(self, *arguments: Any) -> Any:
        return self.function(*arguments)


def each_node(function: Callable[..., Any]) -> NodeFunction:
    """Mark a function as taking the node number, so that one function serves all nodes.

    Parameters
    ----------
    function : callable
        A rule, a density, a policy map or a bound. It is called with its usual arguments followed by the node
        number, which starts at 1.

    Returns
    -------
    callable
        A wrapper that is accepted wherever a rule, a density, a policy map or a bound is.
    """
    return NodeFunction(function)


class History(NamedTuple):
    """The columns that a user function may read, on the m rows that reach a node."""

    error_context: str
    node_number: int
    design: Design

    def with_columns(self, *columns: Column) -> History:
        return self._replace(design=Design(self.design.columns + columns, self.design.row_count))

    def call_function(self, function: Any, *values: Any, draw: tuple[Any, ...] = ()) -> Any:
        """Return function(*values, frame, *draw), with the node number appended for a `NodeFunction`."""
        frame = self.design.to_frame()
        trailing_arguments = (*draw, self.node_number) if isinstance(function, NodeFunction) else draw
        try:
            return function(*map(np.copy, values), frame, *trailing_arguments)
        except KeyError as error:
            raise DataError(
                f"{self.error_context} reads {error}, but its history has only the columns {frame.columns.tolist()}."
            ) from error

    def broadcast_output(self, output: Any, noun: str) -> NDArray[Any]:
        """Broadcast the output of a user function to (m,). `noun` names one element in the error message."""
        row_count = self.design.row_count
        if np.shape(output) not in ((), (row_count,)):
            raise DataError(
                f"{self.error_context} returned shape {np.shape(output)} for {row_count} rows. "
                f"Return one {noun} for each row."
            )
        return np.broadcast_to(output, row_count)


@dataclass(frozen=True, eq=False)
class InterventionContext:
    """The inputs of an intervention at one node. The treatment and the designs span all rows of the sample."""

    error_context: str  # the regimen and the node, as the subject of messages
    node_number: int  # starts at 1
    treatment: Treatment
    covariates: Design  # baseline and time-varying covariates, up to and including this node
    history: Design  # the covariates and the earlier treatments
    rows: IndexArray  # (m,): the sorted rows that reach the node

    @cached_property
    def observed_codes(self) -> IndexArray:
        """The level codes of the observed treatment, (m,)."""
        return self.treatment.column.values[self.rows]

    @cached_property
    def levels(self) -> tuple[Any, ...]:
        """The treatment levels. Raises `CapabilityError` if the treatment includes a dose."""
        if doses := self.treatment.doses:
            raise CapabilityError(
                f"{self.error_context} requires a categorical treatment, but {doses[0].name!r} is a continuous dose. "
                "Use a modified treatment policy such as Shift or JointPolicy; Shift(0) leaves the dose unchanged."
            )
        return self.treatment.column.levels or ()

    def encode_label(self, label: Any) -> int:
        if pd.isna(label) is True or label not in self.levels:
            raise DataError(
                f"{self.error_context} assigns {label!r}, but {self.treatment.column.name!r} has the levels "
                f"{list(self.levels)} among the units at risk. Assign one of these levels."
            )
        return self.levels.index(label)

    def select_history(self, design: Design) -> History:
        """Restrict `covariates` or `history` to the rows that reach the node."""
        return History(self.error_context, self.node_number, design.select_sorted_rows(self.rows))


class RatioFactors(NamedTuple):
    """A kernel evaluated under V propensity fits. An array that does not depend on the fit has V = 1.

    The density ratio is numerator / denominator. `g_bounds` applies only to products of denominators.
    """

    weights: FloatArray  # (V, B, m): the probability of each branch
    numerator: FloatArray  # (V, m)
    denominator: FloatArray  # (V, m)


@dataclass(frozen=True, eq=False)
class Kernel:
    """A treatment distribution: unit i is assigned `values[b, i]` with probability `weights[b, i]`.

    All fields are known before any learner is fitted. A subclass whose weights or ratio depend on the fitted
    propensity score overrides `compute_factors`. In the methods, `observed_codes` is (m,) and `probabilities` is the
    propensity score of each level, (V, K, m).
    """

    values: IndexArray  # (B, m): level codes
    weights: FloatArray  # (B, m)
    follower_mask: BoolArray  # (m,): the intervention could have assigned the observed treatment
    is_stochastic: bool  # followers with the same history can differ in treatment, so regressions must include it

    @staticmethod
    def from_assignment(codes: IndexArray, observed_codes: IndexArray) -> Kernel:
        """Build the deterministic kernel that assigns `codes`."""
        return Kernel(codes[None], np.ones((1, len(codes))), codes == observed_codes, is_stochastic=False)

    @property
    def positive_ratio_mask(self) -> BoolArray:
        """The followers whose density ratio is not structurally zero, (m,)."""
        return self.follower_mask

    def build_treatments(self, treatment: Treatment) -> list[Treatment]:
        """Return the treatment of the m units in the training design, followed by the treatment of each branch."""
        training_codes = np.where(self.follower_mask, treatment.column.values, self.values[0])
        return [treatment.with_values(codes) for codes in (training_codes, *self.values)]

    def has_same_assignments(self, other: Kernel) -> bool:
        """Return whether a kernel on the same units has the same followers and values. Weights are ignored."""
        return (
            type(self) is type(other)
            and np.array_equal(self.follower_mask, other.follower_mask)
            and np.array_equal(self.values, other.values)
        )

    def find_observed_branch(self, observed_codes: IndexArray) -> IndexArray | None:
        """Return a branch that equals each follower's observed treatment, (m,), or None if a follower has none."""
        return ((self.values == observed_codes) * np.arange(len(self.values))[:, None]).max(axis=0)

    def compute_factors(self, observed_codes: IndexArray, probabilities: FloatArray) -> RatioFactors:
        """Return the ratio with numerator q(A | H) and denominator g(A | H)."""
        numerator = (self.weights * (self.values == observed_codes)).sum(axis=0)
        return RatioFactors(self.weights[None], numerator[None], select_per_row(probabilities, observed_codes))

    def compute_level_probability(self, observed_codes: IndexArray, probabilities: FloatArray) -> FloatArray | None:
        """Return q of the observed level, (V, m), or None if the factors need no rescaling by it."""
        return None

    def compute_relative_factors(self, observed_codes: IndexArray, probabilities: FloatArray) -> RatioFactors:
        """Return the same ratio q / g with numerator min(1, q / g) and denominator min(1, g / q).

        A bound on the product of denominators then limits the weight of a unit, and does not bind merely because
        many nodes are multiplied. A deterministic intervention has q = 1, so its factors are unchanged.
        """
        factors = self.compute_factors(observed_codes, probabilities)
        if (level_probability := self.compute_level_probability(observed_codes, probabilities)) is None:
            return factors
        divisor = np.maximum(factors.denominator, level_probability).clip(1e-300, 1)
        return RatioFactors(factors.weights, factors.numerator / divisor, factors.denominator / divisor)

    def find_positivity_violations(self, known_probabilities: FloatArray) -> BoolArray:
        """Mark the units that may be assigned a level of probability zero in `known_probabilities`, (K, m)."""
        is_impossible = np.take_along_axis(known_probabilities, self.values, axis=0) == 0
        return (is_impossible & (self.weights > 0)).any(axis=0)


class Intervention(Protocol):
    def build_kernel(self, context: InterventionContext) -> Kernel:
        """Evaluate the intervention on the units that reach its node. It is called once per regimen and node."""


def require_known(keyword: str, declaration: Any, subject: str) -> None:
    """Reject a user function unless `keyword="known"` declares that it was specified independently of the data."""
    if declaration == "estimated":
        raise CapabilityError(
            f"{subject} has {keyword}='estimated'. A function estimated from the sample defines a data-adaptive "
            "estimand, for which these confidence intervals are not valid. Estimate it on separate data."
        )
    if declaration != "known":
        raise CapabilityError(
            f"{subject} has {keyword}={declaration!r}. Confidence intervals are valid only for a function that was "
            f"specified before the data were seen. If it was, declare {keyword}='known'."
        )
