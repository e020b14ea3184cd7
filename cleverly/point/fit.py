"""One cross-fitting split of a targeted estimator: its task before any learner runs, and its fit afterwards."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from cleverly.data import Folds
from cleverly.data.arrays import BoolArray, FloatArray
from cleverly.exceptions import DataError
from cleverly.inference import Estimates, InferenceOptions
from cleverly.learners import CrossFitTask, Learner, NuisanceFitter
from cleverly.point.data import PointData
from cleverly.point.estimands import EstimandPlan, EstimandRequest, plan_estimands
from cleverly.point.nuisances import NuisanceModel, Nuisances, fit_nuisances, restrict_training_rows
from cleverly.point.targeting import TargetedMeans, TargetingOptions
from cleverly.random import RandomStream
from cleverly.serialization import serializable
from cleverly.targeting import choose_alpha
from cleverly.validation import check_between, check_choice, check_integer


@serializable("point.fit")
@dataclass(frozen=True, eq=False)
class PointFit:
    """Everything needed to repeat the targeting step, under other bounds or assumptions, without a learner."""

    data: PointData
    folds: Folds
    nuisances: Nuisances
    requested: EstimandRequest
    reference_index: int
    targeting: TargetingOptions
    inference: InferenceOptions
    initial_offsets: FloatArray | None = None  # (K, n): unit-scale linear predictors that targeting continues from
    withheld_status: str = ""  # the status of every mean, when the estimator's configuration has no valid interval

    @cached_property
    def plan(self) -> EstimandPlan:
        return plan_estimands(self.requested, self.data, self.reference_index)

    @cached_property
    def targeted(self) -> list[TargetedMeans]:
        """The first entry holds the marginal mean of each arm."""
        return self.target(self.initial_offsets)

    @property
    def has_full_propensity(self) -> bool:
        """Whether the propensity score estimates P(A | W) for all of W, as the omitted-variable bound needs."""
        return True

    @property
    def response_probabilities(self) -> FloatArray | None:
        """(K, n): P(observed | a, W), given all the covariates."""
        return self.nuisances.response

    def target(self, initial_offsets: FloatArray | None) -> list[TargetedMeans]:
        """Target every parameter."""
        nuisances = self.nuisances
        if initial_offsets is not None:
            nuisances = nuisances.with_predictions(outcome_offsets=initial_offsets)
        data, withheld_status = self.data, self.withheld_status
        groups = [means for entry in self.plan.parameters for means in entry.target(data, nuisances, self.targeting)]
        return [means.withhold_intervals(withheld_status) for means in groups] if withheld_status else groups

    def find_targeted_mean(self, name: str) -> tuple[TargetedMeans, int]:
        """Return the group that holds a mean, and the mean's index in it."""
        return next((means, means.names.index(name)) for means in self.targeted if name in means.names)

    def get_notes(self) -> list[str]:
        """Return the lines that the summary adds about this fit."""
        return []

    def get_truncation_mask(self) -> BoolArray:
        """Return where `g_bounds` changes a denominator, (K, n)."""
        denominators, (lower, upper) = self.plan.parameters[0].get_denominators(self.nuisances), self.targeting.g_bounds
        return (denominators < lower) | (denominators > upper)

    def compute_means(self) -> Estimates:
        """Return every targeted mean, on the outcome's scale."""
        return self._means

    def compute_estimates(self) -> Estimates:
        return self.compute_means().map(self.plan.contrasts)

    @cached_property
    def _means(self) -> Estimates:
        data, scale = self.data, self.data.outcome.scale
        parts = [means.parameter.compute_influence(data, self.nuisances, means) for means in self.targeted]
        values, initial, curves = parts[0] if len(parts) == 1 else map(np.concatenate, zip(*parts, strict=True))
        curves *= scale.width
        names = tuple([name for means in self.targeted for name in means.names])
        statuses = tuple([status for means in self.targeted for status in means.statuses])
        return Estimates.from_influence(
            names, scale.from_unit(values), scale.from_unit(initial), curves, statuses, data.units, self.inference
        )


@dataclass(frozen=True, eq=False)
class PointTask:
    """The validated inputs of one split."""

    data: PointData
    fitter: NuisanceFitter
    models: list[NuisanceModel]
    plan: EstimandPlan
    requested: EstimandRequest
    reference_index: int
    targeting: TargetingOptions
    inference: InferenceOptions

    @property
    def folds(self) -> Folds:
        return self.fitter.folds

    @property
    def seed(self) -> int:
        return self.fitter.seed

    def get_learner(self, role: str) -> Learner:
        return self.fitter.get_learner(role)

    def build_regressions(
        self, name: str, folds: Folds | None = None, training_mask: BoolArray | None = None
    ) -> list[CrossFitTask]:
        """Return the regressions of one nuisance that depends on no other."""
        model = next(model for model in self.models if model.name == name)
        return restrict_training_rows(model.build_tasks(self.data, self._get_fitter(folds), Nuisances()), training_mask)

    def fit_nuisances(
        self,
        names: Collection[str] | None = None,
        *,
        exclude: Collection[str] = (),
        folds: Folds | None = None,
        training_mask: BoolArray | None = None,
        supplied: Mapping[str, FloatArray] = {},
        warn_of_range: bool = True,
    ) -> Nuisances:
        """Fit the nuisances in `names`, by default all. `warn_of_range` concerns the outcome predictions."""
        is_outcome_checked = warn_of_range and not self.targeting.is_linear  # a linear fluctuation clips nothing
        models = [
            model if is_outcome_checked or model.name != "outcome" else replace(model, warns_of_range=False)
            for model in self.models
            if (names is None or model.name in names) and model.name not in exclude
        ]
        return fit_nuisances(models, self.data, self._get_fitter(folds), supplied, training_mask)

    def build_fit[F: PointFit](self, nuisances: Nuisances, fit_class: type[F], **fields: Any) -> F:
        """Return a `PointFit`, or a subclass with its additional `fields`."""
        options = self.requested, self.reference_index, self.targeting, self.inference
        fit = fit_class(self.data, self.folds, nuisances, *options, **fields)
        vars(fit)["plan"] = self.plan  # fills the cached property
        return fit

    def _get_fitter(self, folds: Folds | None) -> NuisanceFitter:
        return self.fitter if folds is None else replace(self.fitter, folds=folds)


def build_tasks(estimator: Any, data: PointData, requested: EstimandRequest | None = None) -> list[PointTask]:
    """Validate the `TMLEOptions` of a `PointEstimator`, and return one task for each of its `repeats`.

    `requested` replaces its `estimands` and `reference`.
    """
    if estimator.alpha is not None:
        check_between("alpha", estimator.alpha, 0.5, 1)
    check_choice("fluctuation", estimator.fluctuation, ("logistic", "linear"))
    check_choice("target_weights", estimator.target_weights, (False, True))
    check_choice("outcome_by_arm", estimator.outcome_by_arm, (False, True))
    check_integer("repeats", estimator.repeats, 1)
    inference, reference_index = estimator.resolve_inference_options(), 0
    if requested is None:
        requested, reference_index = estimator.get_estimand_request(), estimator.get_reference_index(data)
    plan = plan_estimands(requested, data, reference_index, estimator.outcome_by_arm)

    if (alpha := estimator.alpha) is None:
        weights = data.units.weights * data.outcome.observed_mask
        alpha = choose_alpha([float(weights @ data.scaled_outcome / weights.sum())])
    is_weighted = bool(estimator.target_weights) or data.policy_treatment is not None
    g_bounds = data.resolve_g_bounds(estimator.g_bounds)
    targeting = TargetingOptions(g_bounds, alpha, estimator.fluctuation == "linear", is_weighted)

    seeds, models = [inference.seed], plan.declare_nuisances(data)
    if estimator.repeats > 1:
        if data.folds is not None or estimator.n_folds == 1:
            raise DataError("repeats redraws the split, so it needs n_folds above 1 and no supplied folds.")
        seeds += RandomStream.REPEATS.draw_seeds(inference.seed, estimator.repeats - 1)
    fitters = [estimator.make_fitter(data, estimator.n_folds, seed, models) for seed in seeds]
    return [
        PointTask(data, fitter, models, plan, requested, reference_index, targeting, inference) for fitter in fitters
    ]
