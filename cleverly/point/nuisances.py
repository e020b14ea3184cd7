"""Nuisance models: how one is declared, the standard ones, and their cross-fitted predictions."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from cleverly.data.arrays import BoolArray, FloatArray
from cleverly.exceptions import warn
from cleverly.learners import CrossFitTask, LibraryMember, NuisanceFit, NuisanceFitter
from cleverly.learners.protocol import UNIT_SCALE
from cleverly.point.data import PointData
from cleverly.point.reading import count_outside_unit_interval
from cleverly.serialization import serializable
from cleverly.validation import format_count


@serializable("point.nuisances")
@dataclass(frozen=True, eq=False)
class Nuisances:
    """Unbounded out-of-fold predictions, by nuisance name, each on the scale of its response.

    The standard ones are (K, n), except "recorded", which is (1, n) when it does not depend on the arm.
    """

    predictions: dict[str, FloatArray] = field(default_factory=dict)
    library: tuple[tuple[str, LibraryMember], ...] = ()  # each SuperLearner member, with its nuisance's name
    dropped_learners: dict[str, str] = field(default_factory=dict)  # errors, by "learner keyword: member"

    def __getitem__(self, name: str) -> FloatArray:
        return self.predictions[name]

    def get(self, name: str) -> FloatArray | None:
        return self.predictions.get(name)

    @property
    def outcome(self) -> FloatArray:
        return self["outcome"]

    @property
    def treatment(self) -> FloatArray:
        return self["treatment"]

    @property
    def response(self) -> FloatArray | None:
        return self.get("response")

    @cached_property
    def joint_propensity(self) -> FloatArray:
        """(K, n): P(A = a, recorded, observed | W). `g_bounds` clips this product, never one of its factors."""
        factors = [self[name] for name in ("response", "recorded") if name in self.predictions]
        if not factors:
            return self.treatment
        product = self.treatment.clip(0, 1)
        for factor in factors:
            product *= factor.clip(0, 1)
        return product

    def with_predictions(self, **predictions: FloatArray) -> Self:
        return replace(self, predictions=self.predictions | predictions)

    def merge(self, other: Nuisances) -> Nuisances:
        return Nuisances(
            self.predictions | other.predictions,
            self.library + other.library,
            self.dropped_learners | other.dropped_learners,
        )


@dataclass(frozen=True)
class NuisanceModel:
    """The declaration of one nuisance function.

    `build_tasks(data, fitter, earlier)` returns its regressions, made by `fitter.make_task(role, ...)`. It may use
    the nuisances declared before it. The predictions have one row per regression and query and, for a categorical
    response, per level. Override `fit` for a nuisance that is not a regression.
    """

    name: str
    role: str  # the keyword of its learner
    build_tasks: Callable[[PointData, NuisanceFitter, Nuisances], Sequence[CrossFitTask]]
    learner: Any = None  # used if the estimator has no keyword `role`; None is the estimator's default
    warns_of_range: bool = False  # warn of predictions outside [0, 1] or, for "outcome", outside q_bounds

    def fit(
        self, data: PointData, fitter: NuisanceFitter, earlier: Nuisances, training_mask: BoolArray | None = None
    ) -> Nuisances:
        """Cross-fit the regressions. Every row is predicted, but only rows in `training_mask` are trained on."""
        tasks = restrict_training_rows(self.build_tasks(data, fitter, earlier), training_mask)
        return self.collect_fits(data, tasks, [fitter.fit(task) for task in tasks])

    def collect_fits(self, data: PointData, tasks: Sequence[CrossFitTask], fits: Sequence[NuisanceFit]) -> Nuisances:
        """Combine the unit-scale fits of `tasks`. In the library, one task per arm is labelled by its arm."""
        means = fits[0].predictions if len(fits) == 1 else np.concatenate([fit.predictions for fit in fits])
        means = tasks[0].scale.from_unit(means) if tasks[0].response.levels is None else prepend_first_arm(means)
        arm_names = data.arm_names
        library = [
            (f"{self.name}[{arm_names[index]}]" if len(fits) == len(arm_names) > 1 else self.name, member)
            for index, fit in enumerate(fits)
            for member in fit.members
        ]
        errors = {name: error for fit in fits for name, error in fit.dropped_learners.items()}
        return Nuisances({self.name: means.reshape(-1, means.shape[-1])}, tuple(library), errors)


def fit_nuisances(
    models: Sequence[NuisanceModel],
    data: PointData,
    fitter: NuisanceFitter,
    supplied: Mapping[str, FloatArray] = {},
    training_mask: BoolArray | None = None,
) -> Nuisances:
    """Fit each model that `data` and `supplied` have no predictions for. All learners are validated first."""
    available = {**data.supplied_predictions, **supplied}
    if data.known_propensity is not None:
        available["treatment"] = data.known_propensity
    nuisances = Nuisances({model.name: available[model.name] for model in models if model.name in available})
    pending_models = [model for model in models if model.name not in available]
    for model in pending_models[1:]:  # the first is validated as it is fitted
        fitter.get_learner(model.role)
    for model in pending_models:
        nuisances = nuisances.merge(model.fit(data, fitter, nuisances, training_mask))
    for name in [model.name for model in models if model.warns_of_range]:
        scale = data.outcome.scale if name == "outcome" else UNIT_SCALE
        if count := count_outside_unit_interval(scale.to_unit(nuisances[name])):
            warn(
                f"The {name} predictions leave [{scale.low:g}, {scale.high:g}] in {format_count(count)}. "
                "They are clipped for targeting. A logistic learner stays in range."
            )
    return nuisances


def restrict_training_rows(tasks: Iterable[CrossFitTask], mask: BoolArray | None) -> list[CrossFitTask]:
    return [task if mask is None else replace(task, training_mask=task.training_mask & mask) for task in tasks]


def prepend_first_arm(probabilities: FloatArray) -> FloatArray:
    """Complete a learner's (..., K - 1, n) probabilities of the later arms to (..., K, n)."""
    total = probabilities if probabilities.shape[-2] == 1 else probabilities.sum(axis=-2, keepdims=True)
    return np.concatenate([1 - total, probabilities], axis=-2)


def select_propensity_models(data: PointData) -> list[NuisanceModel]:
    """Return the models of the factors of `Nuisances.joint_propensity` that `data` has."""
    return [TREATMENT] + [RESPONSE] * (data.outcome.response is not None) + [RECORDED] * (data.recorded is not None)


def _build_outcome_tasks(data: PointData, fitter: NuisanceFitter, _: Nuisances) -> list[CrossFitTask]:
    """E[Y | A, W], with the arms pooled."""
    outcome, design, queries = data.outcome, data.build_design(), data.build_counterfactual_designs()
    mask = outcome.observed_mask & data.recorded_mask
    return [
        fitter.make_task(OUTCOME.role, design, outcome.column, queries=queries, training_mask=mask, scale=outcome.scale)
    ]


def _build_outcome_tasks_by_arm(data: PointData, fitter: NuisanceFitter, _: Nuisances) -> list[CrossFitTask]:
    """E[Y | A = a, W], from the rows of each arm."""
    return [
        fitter.make_task(
            OUTCOME.role, data.covariates, data.outcome.column, training_mask=mask, scale=data.outcome.scale
        )
        for mask in data.follower_masks
    ]


def _build_treatment_tasks(data: PointData, fitter: NuisanceFitter, _: Nuisances) -> list[CrossFitTask]:
    """P(A | W, recorded)."""
    return [
        fitter.make_task(TREATMENT.role, data.treatment_covariates, data.treatment, training_mask=data.recorded_mask)
    ]


def _build_response_tasks(data: PointData, fitter: NuisanceFitter, _: Nuisances) -> list[CrossFitTask]:
    """P(observed | A, W, recorded)."""
    design, queries, response = data.build_design(), data.build_counterfactual_designs(), data.outcome.response
    assert response is not None
    return [fitter.make_task(RESPONSE.role, design, response, queries=queries, training_mask=data.recorded_mask)]


def _build_recorded_tasks(data: PointData, fitter: NuisanceFitter, _: Nuisances) -> list[CrossFitTask]:
    """P(recorded | W)."""
    assert data.recorded is not None
    return [fitter.make_task(RECORDED.role, data.covariates, data.recorded)]


OUTCOME: NuisanceModel = NuisanceModel("outcome", "outcome_learner", _build_outcome_tasks, warns_of_range=True)
OUTCOME_BY_ARM = replace(OUTCOME, build_tasks=_build_outcome_tasks_by_arm)
TREATMENT: NuisanceModel = NuisanceModel("treatment", "treatment_learner", _build_treatment_tasks, warns_of_range=True)
RESPONSE: NuisanceModel = NuisanceModel("response", "missingness_learner", _build_response_tasks, warns_of_range=True)
RECORDED: NuisanceModel = NuisanceModel("recorded", "missingness_learner", _build_recorded_tasks, warns_of_range=True)
