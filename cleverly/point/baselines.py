"""G-computation and inverse probability weighting for a point treatment.

With the population B, followers I and clever covariate H of `cleverly.point.estimands`:

    g-computation   psi = sum w B Q(a, W) / sum w B
    IPW             psi = sum w I H Y / sum w I H

Under `GLM` models the influence curve is the sandwich of their scores and this equation. Any other learner is
treated as fixed, and the interval is withheld.
"""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from cleverly.data.arrays import BoolArray, FloatArray
from cleverly.exceptions import CapabilityError, DataError, warn
from cleverly.inference import Estimates, EstimatorResult, FitTraits
from cleverly.inference.autodiff import DualArray
from cleverly.inference.sandwich import StackedEquations
from cleverly.inference.status import CONSTANT_NODE, LEARNED_NUISANCE, STACK_FAILURE, get_sample_status
from cleverly.learners import GLM, NuisanceFit, NuisanceFitter, is_parametric
from cleverly.point.data import PointData
from cleverly.point.estimands import Mean, plan_estimands, warn_of_constant_outcome, warn_of_truncation
from cleverly.point.estimator import PointEstimator
from cleverly.point.nuisances import OUTCOME, OUTCOME_BY_ARM, NuisanceModel, Nuisances, select_propensity_models
from cleverly.point.options import EstimandOptions, OutcomeLearnerOptions, PropensityLearnerOptions
from cleverly.point.result import build_arm_result
from cleverly.point.targeting import Bounds, find_constant_outcomes
from cleverly.validation import check_choice

type FittedMeans = dict[str, list[DualArray]]  # by nuisance: unit-scale means, by regression, query and later level
type Equations = Iterator[tuple[DualArray | FloatArray, Any]]  # the values and the weights of each weighted mean


@dataclass(frozen=True, kw_only=True)
class GComputationOptions(EstimandOptions, OutcomeLearnerOptions):
    """The options of `GComputation`.

    Parameters
    ----------
    outcome_by_arm : bool, default=False
        Fit a separate outcome regression on W in each arm.
    n_folds : int, default=1
        The number of cross-fitting folds. 1 fits in sample.
    """

    outcome_by_arm: bool = False
    n_folds: int = 1


@dataclass(frozen=True, kw_only=True)
class IPWOptions(EstimandOptions, PropensityLearnerOptions):
    """The options of `IPW`.

    Parameters
    ----------
    g_bounds : float or (float, float), default=None
        Bounds on P(A = a, observed | W). A number b is (b, 1), and None is b = 5 / (sqrt(n) log n).
    n_folds : int, default=1
        The number of cross-fitting folds. 1 fits in sample.
    """

    g_bounds: float | tuple[float, float] | None = None
    n_folds: int = 1


@dataclass(frozen=True, kw_only=True)
class SandwichEstimator(PointEstimator[EstimatorResult]):
    """An estimator of weighted means, whose equations are stacked on those of its nuisance models."""

    default_learner: ClassVar[Any] = GLM
    supports_frequency_weights: ClassVar[bool] = True

    @abstractmethod
    def build_equations(self, means: list[Mean], data: PointData, fitted: FittedMeans, g_bounds: Any) -> Equations:
        """Return the equation of each mean, ignoring its stratum."""

    def solve_equations(
        self, data: PointData, models: Sequence[NuisanceModel], n_folds: int, g_bounds: Bounds | None
    ) -> EstimatorResult:
        """Fit `models`, and solve the equations of the requested means."""
        units, scale, options = data.units, data.outcome.scale, self.resolve_inference_options()
        plan = plan_estimands(self.get_estimand_request(), data, self.get_reference_index(data))
        if data.supplied_predictions or len(plan.parameters) > 1:
            raise CapabilityError(
                f"{type(self).__name__} takes no predictions= and only built-in estimands, because its variance "
                "stacks the equations of its own models. Use TMLE."
            )
        fitter, stack = self.make_fitter(data, n_folds, options.seed), StackedEquations(units)
        fitted, nuisances, is_stacked = _fit_models(models, data, fitter, stack)
        if g_bounds is not None:
            warn_of_truncation(data, nuisances, g_bounds)

        means = list(dict.fromkeys(mean for estimand in plan.estimands.values() for mean in estimand.means))
        names = tuple(mean.name for mean in means)
        masks = [data.stratum_masks.get(mean.stratum, units.included_mask) for mean in means]
        equations = zip(names, self.build_equations(means, data, fitted, g_bounds), masks, strict=True)
        values = np.array([stack.add_mean(name, terms, weights * mask) for name, (terms, weights), mask in equations])
        curves, failures = stack.compute_influence_curves(names)
        if failure := next(filter(None, failures), ""):
            warn(f"No interval is reported for estimands that depend on a failed model: {failure}. Use fewer terms.")
        statuses = tuple(
            _get_status(mean, data, mask, (failure and STACK_FAILURE) if is_stacked else LEARNED_NUISANCE)
            for mean, mask, failure in zip(means, masks, failures, strict=True)
        )
        values = scale.from_unit(values)
        estimates = Estimates.from_influence(names, values, values, curves * scale.width, statuses, units, options)
        return build_arm_result(self, estimates.map(plan.contrasts), data, nuisances, fitter.folds, g_bounds)

    def get_traits(self, data: PointData) -> FitTraits:
        learners = {role: GLM() if learner is None else learner for role, learner in self.get_learners().items()}
        return super().get_traits(data)._replace(resolved_settings=learners)


@dataclass(frozen=True, kw_only=True)
class GComputation(SandwichEstimator, GComputationOptions):
    """The mean of the outcome regression under each arm, with no targeting step.

    It is consistent only if the outcome regression is. It reports an interval only under a `GLM`.

    Parameters
    ----------
    {inherited_parameters}
    """

    def estimate(self, data: PointData) -> EstimatorResult:
        check_choice("outcome_by_arm", self.outcome_by_arm, (False, True))
        if data.known_propensity is not None or data.is_propensity_restricted:
            raise DataError(
                "GComputation has no propensity score. Omit treatment_probabilities and treatment_covariates, "
                "or use IPW or TMLE."
            )
        return self.solve_equations(data, [OUTCOME_BY_ARM if self.outcome_by_arm else OUTCOME], self.n_folds, None)

    def build_equations(self, means: list[Mean], data: PointData, fitted: FittedMeans, g_bounds: Any) -> Equations:
        for mean in means:
            needs_no_model = mean.arm == mean.conditioning_arm and data.outcome.response is None
            values = data.scaled_outcome if needs_no_model else _select_arm(fitted["outcome"], mean, data)
            yield values, 1.0 if mean.conditioning_arm is None else data.arm_masks[mean.conditioning_arm]


@dataclass(frozen=True, kw_only=True)
class IPW(SandwichEstimator, IPWOptions):
    """The mean observed outcome of each arm, under normalized inverse probability weights.

    It is consistent only if the treatment and missingness models are. It reports an interval only if each is a
    `GLM` or is known.

    Parameters
    ----------
    {inherited_parameters}
    """

    def estimate(self, data: PointData) -> EstimatorResult:
        return self.solve_equations(
            data, select_propensity_models(data), self.n_folds, data.resolve_g_bounds(self.g_bounds)
        )

    def build_equations(self, means: list[Mean], data: PointData, fitted: FittedMeans, g_bounds: Any) -> Equations:
        one, later_arms = DualArray(np.ones(data.covariates.row_count)), fitted["treatment"]
        propensity = [values.clip(0, 1) for values in (1 - sum(later_arms[1:], later_arms[0]), *later_arms)]
        response, (recorded,) = fitted.get("response", [one] * len(data.arms)), fitted.get("recorded", [one])
        for mean in means:
            observed = _select_arm(response, mean, data).clip(0, 1)
            if mean.arm == mean.conditioning_arm:  # the followers are the population, except for non-response
                weights = 1 / observed.clip(g_bounds[0], 1)
            else:
                weights = 1 / (_select_arm(propensity, mean, data) * observed * recorded.clip(0, 1)).clip(*g_bounds)
                if mean.conditioning_arm is not None:
                    weights = weights * propensity[mean.conditioning_arm]
            yield data.scaled_outcome, weights * _get_follower_mask(mean, data)


def _fit_models(
    models: Sequence[NuisanceModel], data: PointData, fitter: NuisanceFitter, stack: StackedEquations
) -> tuple[FittedMeans, Nuisances, bool]:
    """Return the differentiable means, their values, and whether the score of every model is in `stack`."""
    fitter.check_learners()
    fitted: FittedMeans = {}
    nuisances, is_stacked = Nuisances(), True
    if (known := data.known_propensity) is not None:
        fitted["treatment"], nuisances = list(map(DualArray, known[1:])), Nuisances({"treatment": known})
    for model in [model for model in models if model.name not in fitted]:
        tasks, fits, learner = model.build_tasks(data, fitter, nuisances), [], fitter.get_learner(model.role)
        for number, task in enumerate(tasks, start=1):
            if is_parametric(learner) and task.is_trainable:  # `fitter.fit` reports an untrainable task
                name, is_outcome = f"{model.name} {number}", model.name == "outcome"
                predict = stack.add_regression(name, learner.fit_model(task), allow_boundary=is_outcome)
                means = [mean.select_out_of_fold(task.folds) for query in task.queries for mean in predict(query)]
                fits.append(NuisanceFit(np.reshape([mean.value for mean in means], task.shape)))
            else:
                fits.append(fitter.fit(task))
                means, is_stacked = [DualArray(mean) for query in fits[-1].predictions for mean in query], False
            fitted.setdefault(model.name, []).extend(means)
        nuisances = nuisances.merge(model.collect_fits(data, tasks, fits))
    return fitted, nuisances, is_stacked


def _select_arm(by_arm: Sequence[DualArray], mean: Mean, data: PointData) -> DualArray:
    """Return the values under the mean's arm, or under each row's observed arm."""
    if mean.arm is not None:
        return by_arm[mean.arm]
    first, *others = (values * mask for values, mask in zip(by_arm, data.arm_masks, strict=True))
    return sum(others, first)


def _get_follower_mask(mean: Mean, data: PointData) -> BoolArray:
    return data.outcome.observed_mask if mean.arm is None else data.follower_masks[mean.arm]


def _get_status(mean: Mean, data: PointData, stratum_mask: BoolArray, model_status: str) -> str:
    follower_mask = _get_follower_mask(mean, data) & stratum_mask
    if constants := find_constant_outcomes(data.scaled_outcome, follower_mask[None]):
        warn_of_constant_outcome(data, mean, constants[0])
        return CONSTANT_NODE
    population_mask = (
        stratum_mask if mean.conditioning_arm is None else stratum_mask & data.arm_masks[mean.conditioning_arm]
    )
    return model_status or get_sample_status(data.units, follower_mask, population_mask)
