"""The one function that fits every longitudinal estimator, from its data, options and strategy."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar, NamedTuple

from cleverly.data import Folds
from cleverly.exceptions import CapabilityError, DataError
from cleverly.inference import Estimator, FitTraits
from cleverly.interventions import (
    DensityRatioMethod,
    DynamicRule,
    NoIntervention,
    StaticIntervention,
    Stochastic,
    get_trait_name,
    read_regimens,
)
from cleverly.learners import NuisanceConfig, NuisanceFitter, SuperLearner
from cleverly.longitudinal.core.mechanism import (
    attach_supplied_ratios,
    check_treatment_levels,
    fit_density_ratios,
    fit_mechanism,
    read_provided_mechanism,
)
from cleverly.longitudinal.core.problem import Algorithm, Problem
from cleverly.longitudinal.core.regimen_nodes import Plans, RegimenNodes, build_regimen_nodes
from cleverly.longitudinal.core.regimen_paths import check_known_bounds, warn_on_clipping
from cleverly.longitudinal.core.working_model import MSM, MSMDesign, build_msm_design
from cleverly.longitudinal.data import LongitudinalData, ensure_list, find_node_number, read_data, read_folds
from cleverly.longitudinal.estimators.options import SequentialOptions
from cleverly.longitudinal.hazard.problem import HazardProblem
from cleverly.longitudinal.results.estimates import SequentialFit, compute_estimates, warn_on_estimates
from cleverly.longitudinal.results.result import LongitudinalResult, build_result
from cleverly.targeting import get_constant_value, read_g_bounds
from cleverly.validation import find_closest_name

OPTION_NAMES = frozenset(field.name for field in fields(SequentialOptions))


class Strategy(NamedTuple):
    """What distinguishes one estimator from another."""

    algorithm: Algorithm
    # Rejects the data, plans and last horizon that the estimator's theory does not cover, before any plan is evaluated.
    check_design: Callable[[LongitudinalData, Plans, int], None] | None = None
    fit_nuisances: Callable[[Problem], Problem] = fit_mechanism  # the models that do not depend on `g_bounds`
    extend_result: Callable[[LongitudinalResult, LongitudinalData, Plans], LongitudinalResult] | None = None
    default_learner: Callable[[], Any] = SuperLearner
    default_pseudo_learner: Callable[[], Any] | None = None  # None is the outcome learner
    has_mechanism: bool = True
    is_mechanism_per_fold: bool = False  # each fold's recursion reads that fold's mechanism at its training rows
    supports_estimated_tilts: bool = False
    targets_msm: bool = False
    is_isotonic: bool = False


@dataclass(frozen=True, kw_only=True)
class SequentialEstimator(Estimator):
    """The `fit` method of the longitudinal estimators. A subclass adds option groups and `build_strategy`."""

    supports_frequency_weights: ClassVar[bool] = True
    warns_on_sparse_influence: ClassVar[bool] = True
    data_dependent_bounds: ClassVar[tuple[str, ...]] = ("q_bounds",)

    def build_strategy(self) -> Strategy:
        """Validate the estimator's own options, and return the strategy that they select."""
        raise NotImplementedError

    def fit(self, frame: Any, *, folds: Any = None, predictions: Any = None, **roles: Any) -> LongitudinalResult:
        """Estimate the mean outcome under each regimen.

        Parameters
        ----------
        frame : LongitudinalData or data frame
            The data. A pandas, polars or Arrow frame has one row for each unit, and needs `roles`.
        folds : str or array-like, optional
            A column name, or one fold label for each unit, instead of a random split into `n_folds`.
        predictions : mapping, optional
            From treatment and censoring columns to estimated probabilities, which replace the learner of that column.
            A continuous treatment maps to the density ratio of each regimen.
        **roles
            The keywords of `LongitudinalData.from_frame`, such as `outcome`, `treatment` and `baseline`.

        Returns
        -------
        LongitudinalResult
            For `IPSI`, an `IncrementalResult`. With `msm`, an `MSMResult`.

        Raises
        ------
        DataError
            If the data or an option cannot be used as given.
        CapabilityError
            If the estimator does not support the design, a plan or a learner.
        """
        if predictions is not None:
            self.reject_bootstrap("predictions=")
        data = read_data(frame, roles)
        supplied_folds = None if folds is None else read_folds(folds, frame, data)
        return self.run_fit(fit_sequential, data, supplied_folds, predictions, get_traits=_get_traits)


def fit_sequential(
    estimator: SequentialEstimator, data: LongitudinalData, folds: Folds | None, predictions: Any
) -> Any:
    """Check the request, fit the nuisance models and run the algorithm. Every check precedes the first learner."""
    strategy, inference = estimator.build_strategy(), estimator.resolve_inference_options()
    options = SequentialOptions(**{name: value for name, value in vars(estimator).items() if name in OPTION_NAMES})
    ratio_method, horizons = DensityRatioMethod(options.ratio, options.density_bins), _read_horizons(options, data)
    g_bounds = read_g_bounds((0.01, 1.0) if options.g_bounds is None else options.g_bounds, data.units.included_count)
    plans = read_regimens(options.regimens, len(data.nodes), data.decision_count)
    reference = next(iter(plans)) if options.reference is None else str(options.reference)
    if reference not in plans:
        raise DataError(
            f"reference={reference!r} is not a regimen. The closest name is {find_closest_name(reference, plans)!r}."
        )
    if strategy.check_design:
        strategy.check_design(data, plans, horizons[-1])
    scale, is_binary = data.outcomes.read_scale([node.uncensored_mask for node in data.nodes], options.q_bounds)
    folds = folds or Folds.draw(data.units, options.n_folds, inference.seed)
    config = NuisanceConfig(_resolve_learners(options, strategy), estimator.n_jobs, node_count=len(data.nodes))
    fitter = NuisanceFitter(config, data.units, folds, inference.seed)
    fitter.check_learners()
    mechanism = read_provided_mechanism(data, predictions, ratio_method)
    regimens = build_regimen_nodes(plans, data, horizons[-1], folds)
    regimens = attach_supplied_ratios(regimens, predictions) if predictions else regimens
    _check_kernels(regimens, type(estimator).__name__, strategy, ratio_method, fitter, options.treatment_learner)
    problem = Problem(
        data=data,
        nodes=data.nodes[: horizons[-1]],
        regimens=regimens,
        endpoints=data.outcomes.build_endpoints(horizons, scale),
        scale=scale,
        is_binary=is_binary,
        fitter=fitter,
        has_relative_bounds=options.g_bounds is None and strategy.has_mechanism,
        is_mechanism_per_fold=strategy.is_mechanism_per_fold,
        mechanism=mechanism,
    )
    check_known_bounds(regimens, g_bounds, problem.has_relative_bounds)
    for node in problem.nodes:
        if node.treatment not in mechanism:
            check_treatment_levels(node, folds)
    if options.msm is not None:
        problem = replace(problem, msm_design=_read_msm(problem, options, horizons, strategy.targets_msm))

    problem = fit_density_ratios(strategy.fit_nuisances(problem), ratio_method)
    fit = SequentialFit(
        estimator_name=type(estimator).__name__,
        problem=problem,
        algorithm=strategy.algorithm,
        g_bounds=g_bounds,
        reference=reference,
        options=inference,
        is_isotonic=strategy.is_isotonic,
        has_mechanism=strategy.has_mechanism,
        intervention_traits={
            regimen: set(map(get_trait_name, plan[: data.decision_count])) for regimen, plan in plans.items()
        },
    )
    paths = problem.build_paths()
    output = compute_estimates(fit, paths)
    warn_on_estimates(problem, output, options.q_bounds is not None)
    if strategy.has_mechanism:
        warn_on_clipping(paths, data.units.weights, g_bounds[0])
    result = build_result(fit, output)
    if strategy.extend_result and isinstance(result, LongitudinalResult):
        return strategy.extend_result(result, data, plans)
    return result


def make_unbounded_learner() -> SuperLearner:
    """Return the default learner for a pseudo-outcome that can leave [0, 1]."""
    return SuperLearner(family="gaussian", clip=False)


def check_interventions(plans: Plans, supported_types: tuple[type, ...], remedy: str) -> None:
    """Reject a plan with an intervention other than an arm, a rule, a `Stochastic` policy or `supported_types`."""
    supported_types += (StaticIntervention, DynamicRule, Stochastic, NoIntervention)
    for regimen, plan in plans.items():
        for number, intervention in enumerate(plan, start=1):
            if not isinstance(intervention, supported_types):
                raise CapabilityError(
                    f"Regimen {regimen!r} has a {type(intervention).__name__} at node {number}. {remedy}"
                )


def _read_horizons(options: SequentialOptions, data: LongitudinalData) -> list[int]:
    node_count = len(data.nodes)
    if options.horizons is None:
        return list(range(1, node_count + 1)) if data.outcomes.is_time_indexed else [node_count]
    if not data.outcomes.is_time_indexed:
        raise DataError("An end-of-study outcome has no horizons. Leave horizons= out, or give one column per node.")
    if not (times := ensure_list(options.horizons)):
        raise DataError("horizons is empty. Name at least one, or leave it out to report all.")
    return sorted({find_node_number(time, "horizons", data.grid, node_count) for time in times})


def _resolve_learners(options: SequentialOptions, strategy: Strategy) -> dict[str, Any]:
    """Return the learner of each keyword, with the strategy's default in place of None."""
    learners: dict[str, Any] = {}
    for role in ("outcome_learner", "pseudo_learner", "treatment_learner", "censoring_learner"):
        if (learner := getattr(options, role)) is None and role == "pseudo_learner":
            make_learner = strategy.default_pseudo_learner
            learner = make_learner() if make_learner else learners["outcome_learner"]
        learners[role] = strategy.default_learner() if learner is None else learner
    return learners


def _check_kernels(
    regimens: RegimenNodes,
    estimator_name: str,
    strategy: Strategy,
    ratio_method: DensityRatioMethod,
    fitter: NuisanceFitter,
    learners: Any,
) -> None:
    """Reject an estimated tilt that the strategy does not support, and a ratio that `learners` cannot fit."""
    for nodes in regimens.values():
        for index, node in enumerate(nodes):
            if node.has_estimated_tilt and not strategy.supports_estimated_tilts:
                raise CapabilityError(
                    f"{node.error_context} tilts a propensity score that has to be estimated, and {estimator_name} "
                    "does not account for that. Use IPSI, or declare a known mechanism by treatment_probabilities=."
                )
            learner = learners[index] if isinstance(learners, list | tuple) else learners
            ratio_method.check_kernel(node.kernel, learner, fitter.units, fitter.folds)


def _read_msm(problem: Problem, options: SequentialOptions, horizons: list[int], is_targeted: bool) -> MSMDesign:
    """Evaluate `options.msm`, and reject an outcome or a cell that it cannot model."""
    msm, scale = options.msm, problem.scale
    if not isinstance(msm, MSM):
        raise DataError(f"msm must be an MSM(design, terms), not a {type(msm).__name__}.")
    if options.reference is not None:
        raise DataError("An MSM reports coefficients and no contrasts. Leave reference= out.")
    if msm.link == "logit" and not 0 <= scale.low <= scale.high <= 1:
        raise CapabilityError(
            f"A logit link needs an outcome in [0, 1], and this one spans [{scale.low:g}, {scale.high:g}]. "
            "Rescale it by fixed bounds, or use another link."
        )
    model = build_msm_design(msm, list(problem.regimens), horizons, problem.data, is_targeted)
    if not is_targeted:
        return model
    for nodes, weights in zip(problem.regimens.values(), model.weights, strict=True):
        for endpoint in problem.endpoints:
            node, reward = nodes[endpoint.horizon - 1], endpoint.rewards[-1]
            if reward is None or not weights[horizons.index(endpoint.horizon)].any():
                continue
            if not len(node.follower_rows) or get_constant_value(reward[node.follower_rows]) is not None:
                raise CapabilityError(
                    f"{node.error_context}: {endpoint.name!r} never varies among the followers, so the MSM's pooled "
                    "logistic fluctuation cannot fit it. Give that cell weight 0, leave out the regimen or the "
                    "horizon, or fit without msm=."
                )
    return model


def _get_traits(
    result: Any, estimator: Any, data: LongitudinalData, folds: Folds | None, predictions: Any
) -> FitTraits:
    """Describe the design and the interventions of a fit, by which its supporting studies are looked up."""
    fit: SequentialFit = result.diagnostics_source.fit
    outcomes, treatments = data.outcomes, [node.treatment for node in data.nodes if node.treatment.is_declared]
    censorings = [node.censoring for node in data.nodes if node.censoring.is_declared]
    design = {
        "event" if outcomes.is_absorbing else "repeated outcome" if outcomes.is_time_indexed else "end of study": True,
        "binary" if fit.problem.is_binary else "continuous": True,
        "competing risks": len(outcomes.causes) > 1,
        "held treatment": data.decision_count < len(data.nodes),
        "several arms": any(decision.column.width > 1 for decision in treatments),
        "dose": any(decision.treatment.doses for decision in treatments),
        "vector treatment": any(len(decision.treatment.components) > 1 for decision in treatments),
        "censoring": censorings,
        "known mechanism": any(decision.known_probabilities is not None for decision in treatments),
        "known censoring": any(decision.known_probabilities is not None for decision in censorings),
        "supplied mechanism": predictions is not None,
    }
    interventions, by_regimen = {}, fit.intervention_traits
    for name in result.names:
        parameter = getattr(result, "parameters", {}).get(name)  # the coefficient of an MSM depends on every regimen
        regimens = by_regimen if parameter is None else filter(None, (parameter.regimen, parameter.reference))
        interventions[name] = sorted({trait for regimen in regimens for trait in by_regimen[regimen]})
    unused_settings = [] if censorings else ["censoring_learner"]
    unused_settings += ["pseudo_learner"] if isinstance(fit.problem, HazardProblem) else []
    return FitTraits(design, unused_settings, interventions, fit.problem.fitter.config.learners)
