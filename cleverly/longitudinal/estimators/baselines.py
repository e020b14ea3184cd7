"""The longitudinal estimators with no targeting step: sequential g-computation and inverse probability weighting."""

from dataclasses import dataclass, replace
from typing import ClassVar

from cleverly.exceptions import CapabilityError, DataError
from cleverly.learners import GLM
from cleverly.longitudinal.core.problem import Problem
from cleverly.longitudinal.core.regimen_nodes import Plans, find_known_decisions
from cleverly.longitudinal.core.regimen_paths import make_unit_probabilities
from cleverly.longitudinal.data import LongitudinalData
from cleverly.longitudinal.estimators.options import EstimandOptions, MechanismOptions, OutcomeOptions, RegimenOptions
from cleverly.longitudinal.estimators.sequential import SequentialEstimator, Strategy, check_interventions
from cleverly.longitudinal.steps.gcomputation import estimate_plug_in_means
from cleverly.longitudinal.steps.ipw import estimate_weighted_means, fit_weighting_mechanism


@dataclass(frozen=True, kw_only=True)
class SequentialGComputation(SequentialEstimator, EstimandOptions, OutcomeOptions, RegimenOptions):
    """Iterated outcome regressions under each regimen, with no mechanism and no targeting.

    The estimate is consistent only if every regression is. It has a sandwich interval if every learner is a `GLM`.
    Plans may hold arms, rules and known stochastic policies.

    Parameters
    ----------
    {inherited_parameters}
    outcome_learner : learner or list of learners, default=None
        Regresses the outcome at its horizon. A list has one learner for each node. None is ``GLM()``.
    n_folds : int, default=1
        The number of cross-fitting folds. 1 fits in sample.

    References
    ----------
    Bang and Robins (2005).
    """

    n_folds: int = 1

    warns_on_sparse_influence: ClassVar[bool] = False

    def build_strategy(self) -> Strategy:
        """Return the strategy of the plug-in estimator."""
        return Strategy(
            estimate_plug_in_means,
            check_design=_check_gcomputation_design,
            fit_nuisances=_set_unit_mechanism,
            default_learner=GLM,
            has_mechanism=False,
        )


@dataclass(frozen=True, kw_only=True)
class SequentialIPW(SequentialEstimator, EstimandOptions, MechanismOptions, RegimenOptions):
    """The followers' outcomes, weighted by the inverse of their cumulative probability, with normalized weights.

    For an event this is the weighted Kaplan-Meier or Aalen-Johansen estimate. It is consistent only if the whole
    mechanism is. It has a sandwich interval if every probability is known or fitted by a `GLM`. Plans may hold arms,
    rules and known stochastic policies.

    Parameters
    ----------
    {inherited_parameters}
    treatment_learner, censoring_learner : learner or list of learners, default=None
        Fit the propensity score and the probability of remaining uncensored, which all regimens share. A list has one
        learner for each node. None is ``GLM()``.
    n_folds : int, default=1
        The number of cross-fitting folds. 1 fits in sample.
    """

    n_folds: int = 1

    def build_strategy(self) -> Strategy:
        """Return the strategy of inverse probability weighting."""
        return Strategy(
            estimate_weighted_means,
            check_design=_check_design,
            fit_nuisances=fit_weighting_mechanism,
            default_learner=GLM,
        )


def _check_design(data: LongitudinalData, plans: Plans, last_horizon: int) -> None:
    check_interventions(
        plans, (), "This estimator takes labels, rules and known stochastic policies. Use LTMLE or SDR."
    )


def _check_gcomputation_design(data: LongitudinalData, plans: Plans, last_horizon: int) -> None:
    _check_design(data, plans, last_horizon)
    if decision := next((decision for node in data.nodes for decision in find_known_decisions(node)), None):
        raise CapabilityError(
            f"G-computation has no mechanism, and would ignore that of {decision.column.name!r}. "
            f"Leave out {decision.role}_probabilities=, or use SequentialIPW or LTMLE."
        )


def _set_unit_mechanism(problem: Problem) -> Problem:
    """Use placeholder probabilities: the branch weights of the supported plans do not depend on the mechanism."""
    if any(decision.known_probabilities is None for decision in problem.mechanism):
        raise DataError("G-computation has no mechanism. Leave out predictions=, or use SequentialIPW.")
    decisions = [decision for node in problem.nodes for decision in node.decisions]
    return replace(problem, mechanism={decision: make_unit_probabilities(decision) for decision in decisions})
