"""The interface between estimators and learners: the task that a learner receives, and its result.

Shapes in this package: n rows, p predictors, V folds, Q queries, C target rows, M targets.
"""

from collections.abc import Callable, Hashable
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Literal

import numpy as np

from cleverly.data import Column, Design, Folds, OutcomeScale, Units
from cleverly.data.arrays import BoolArray, FloatArray, IndexArray
from cleverly.exceptions import DataError
from cleverly.optimization import IDENTITY, LOGIT, Link
from cleverly.serialization import serializable
from cleverly.validation import check_choice

type Family = Literal["binomial", "gaussian"] | None
type PredictFunction = Callable[[Design], FloatArray]  # from a design of m rows to (C, m) means on the unit scale

FAMILIES = (None, "binomial", "gaussian")
UNIT_SCALE = OutcomeScale()


@dataclass(frozen=True, eq=False)
class CrossFitTask:
    """One regression: fit E[response | design] on `training_mask`, and predict every row of each query.

    `target` is the response as a (C, n) array on the unit scale. `scale` maps a numeric response there, with
    C = 1. A response with K levels has an indicator for each level after the first, so C = K - 1.
    """

    role: str  # the estimator's keyword for the learner, such as "outcome_learner"
    design: Design
    response: Column
    queries: tuple[Design, ...]  # Q versions of the design, such as one for each treatment arm
    training_mask: BoolArray
    units: Units
    folds: Folds
    seed: int
    scale: OutcomeScale = UNIT_SCALE
    _: KW_ONLY
    n_jobs: int = 1  # threads over the folds
    node: int | None = None  # the time point, from 1, in a longitudinal fit
    regimen: Hashable | None = None  # the label of the regimen that the regression serves
    target: FloatArray = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "target", self.scale.to_unit(self.response.encode()))

    @property
    def context(self) -> str:
        """The name of this regression in messages, such as "outcome_learner at node 2 of 'always'"."""
        context = self.role if self.node is None else f"{self.role} at node {self.node}"
        return context if self.regimen is None else f"{context} of {self.regimen!r}"

    @property
    def shape(self) -> tuple[int, int, int]:
        """(Q, C, n), the shape of the out-of-fold predictions."""
        return len(self.queries), len(self.target), self.design.row_count

    @property
    def training_target(self) -> FloatArray:
        """(C, r): the target in the r rows of `training_mask`."""
        mask = self.training_mask
        return self.target if mask.all() else self.target.compress(mask, axis=1)

    @property
    def is_trainable(self) -> bool:
        """Whether every fold has a training row. It is False when one of several folds holds them all."""
        if self.folds.count == 1:
            return True
        labels = self.folds.labels.compress(self.training_mask)
        return bool((labels != labels[:1]).any())

    def resolve_link(self, family: Family) -> Link:
        """Return the link of `family`. None gives the logit for a 0/1 target and the identity for any other."""
        check_choice("family", family, FAMILIES)
        if family == "gaussian":
            return IDENTITY
        target = self.training_target
        if family is None:
            return IDENTITY if np.count_nonzero((target != 0) & (target != 1)) else LOGIT
        if np.abs(target - 0.5).max() > 0.5 + 1e-9:
            raise DataError(f"{self.context} has family='binomial' and a target outside [0, 1]. Use family='gaussian'.")
        return LOGIT

    def get_training_rows(self, fold: int) -> IndexArray:
        """Return the indices of the rows that the model of `fold` is fitted on."""
        return np.flatnonzero(self.folds.get_training_mask(fold) & self.training_mask)

    def sum_over_training_rows(self, cells: IndexArray, cell_count: int) -> tuple[FloatArray, FloatArray]:
        """Sum each fold's training rows by cell: the weights (V, cells) and the weighted target (C, V, cells)."""
        folds, weights = self.folds, self.units.weights * self.training_mask
        indices = folds.labels * cell_count + cells

        def sum_by_cell(values: FloatArray) -> FloatArray:
            fold_sums = np.bincount(indices, values, folds.count * cell_count).astype(np.float64, copy=False)
            return folds.sum_over_training_folds(fold_sums.reshape(folds.count, cell_count))

        return sum_by_cell(weights), np.array([sum_by_cell(weights * target) for target in self.target])

    def restrict_to_fold(self, fold: int) -> CrossFitTask:
        """Return the one-fold task that trains on the training rows of `fold` and predicts every row."""
        training_mask = self.training_mask & self.folds.get_training_mask(fold)
        return replace(self, training_mask=training_mask, folds=Folds(np.zeros_like(self.folds.labels), 1))

    def make_inner_task(self, rows: IndexArray, n_folds: int, seed: int) -> CrossFitTask:
        """Return the single-threaded task on `rows` alone, with new folds that keep each unit whole."""
        design, units = self.design.select_rows(rows), self.units.select_rows(rows)
        return replace(
            self,
            design=design,
            response=self.response.with_values(self.response.values[rows]),
            queries=(design,),
            training_mask=units.included_mask,
            units=units,
            folds=Folds.draw(units, min(n_folds, units.count), seed),
            seed=seed,
            n_jobs=1,
        )


@serializable("learners.library_member")
@dataclass(frozen=True)
class LibraryMember:
    """The performance of one member of a super learner's library, averaged over the outer folds."""

    name: str
    weight: float
    risk: float  # the inner cross-validated mean squared error, on the response's scale
    error: str = ""  # the error that removed the member from one fold or more


@dataclass(frozen=True, eq=False)
class NuisanceFit:
    """The unbounded predictions of one task on the unit scale, with the library's report for a super learner."""

    predictions: FloatArray
    members: tuple[LibraryMember, ...] = ()
    context: str = ""

    @property
    def dropped_learners(self) -> dict[str, str]:
        """The error of each library member that failed, by regression and member name."""
        return {f"{self.context}: {member.name}": member.error for member in self.members if member.error}
