"""The nuisance fitter: from an estimator's learner keywords to cross-fitted predictions."""

import os
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from cleverly.data import Column, Design, Folds, OutcomeScale, Units
from cleverly.data.arrays import BoolArray, FloatArray, IndexArray
from cleverly.exceptions import DataError
from cleverly.learners.adapters import adapt_learner
from cleverly.learners.cross_fitting import Learner, cross_fit
from cleverly.learners.protocol import UNIT_SCALE, CrossFitTask, NuisanceFit
from cleverly.learners.super_learner import SuperLearner
from cleverly.validation import check_integer


@dataclass(frozen=True, eq=False)
class NuisanceConfig:
    """The settings of nuisance estimation that do not depend on the data."""

    learners: Mapping[str, Any]  # by keyword, such as "outcome_learner", as the user passed them
    n_jobs: int = 1
    default_learner: Callable[[], Any] = SuperLearner  # builds the learner for a keyword that is None
    node_count: int | None = None  # when set, a keyword may list one learner for each node

    def __post_init__(self) -> None:
        if self.n_jobs == -1:  # one thread for each processor
            object.__setattr__(self, "n_jobs", os.cpu_count() or 1)
        check_integer("n_jobs", self.n_jobs, 1)

    def list_learners(self, role: str) -> Sequence[Any]:
        """Return the learner of each node, or a single learner that serves all nodes."""
        learner = self.learners[role]
        if self.node_count is None or not isinstance(learner, list | tuple):
            return [self.default_learner() if learner is None else learner]
        if len(learner) != self.node_count:
            raise DataError(
                f"{role} lists {len(learner)} learners for {self.node_count} nodes. Pass one learner for each node."
            )
        return learner


@dataclass(frozen=True, eq=False)
class NuisanceFitter:
    """Fits the nuisance models of one sample on one split. It holds no state: each fit returns a `NuisanceFit`."""

    config: NuisanceConfig
    units: Units
    folds: Folds
    seed: int

    @property
    def n_jobs(self) -> int:
        """The number of threads over the folds."""
        return self.config.n_jobs

    def get_learner(self, role: str, node: int | None = None) -> Learner:
        """Return the validated learner of a keyword, at a node counted from 1."""
        learners = self.config.list_learners(role)
        return adapt_learner(learners[node - 1 if node and len(learners) > 1 else 0], role, self.units)

    def check_learners(self, *roles: str) -> None:
        """Validate the learners of `roles`, or of all keywords, so that an error comes before any fit."""
        for role in roles or self.config.learners:
            for learner in self.config.list_learners(role):
                adapt_learner(learner, role, self.units)

    def select_rows(self, rows: IndexArray) -> NuisanceFitter:
        """Return the fitter for a subset of the rows of positive weight, with weights rescaled to mean one."""
        return NuisanceFitter(self.config, self.units.select_rows(rows), self.folds.select_rows(rows), self.seed)

    def make_task(
        self,
        role: str,
        design: Design,
        response: Column,
        *,
        queries: Sequence[Design] = (),
        training_mask: BoolArray | None = None,
        scale: OutcomeScale = UNIT_SCALE,
        node: int | None = None,
        regimen: Hashable | None = None,
    ) -> CrossFitTask:
        """Describe one regression. By default it trains on all rows of positive weight and predicts `design`."""
        mask = self.units.included_mask if training_mask is None else training_mask
        arguments = role, design, response, tuple(queries) or (design,), mask, self.units, self.folds, self.seed, scale
        return CrossFitTask(*arguments, n_jobs=self.n_jobs, node=node, regimen=regimen)

    def fit(self, task: CrossFitTask) -> NuisanceFit:
        """Return (Q, C, n) out-of-fold predictions."""
        return cross_fit(self.get_learner(task.role, task.node), task)

    def fit_by_fold(self, task: CrossFitTask, per_fold: bool) -> NuisanceFit:
        """Return (V, Q, C, n): with `per_fold`, each fold's fit at every row, and otherwise V = 1, out of fold."""
        if per_fold and task.folds.count > 1:
            fit = self.fit_targets(task, task.training_target[None, None])
            return replace(fit, predictions=fit.predictions[0])
        fit = self.fit(task)
        return replace(fit, predictions=fit.predictions[None])

    def fit_targets(self, task: CrossFitTask, targets: FloatArray) -> NuisanceFit:
        """Return (M, V, Q, C, n): each fold's fit to each of the (M, V or 1, C, r) targets, at every row."""
        return self.get_learner(task.role, task.node).fit_targets(task, targets)
