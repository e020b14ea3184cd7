"""Incremental propensity score interventions, at one node or over time."""

from dataclasses import dataclass

from cleverly.interventions import Incremental
from cleverly.longitudinal.core.regimen_nodes import Plans
from cleverly.longitudinal.data import LongitudinalData
from cleverly.longitudinal.estimators.options import (
    EstimandOptions,
    MechanismOptions,
    MSMOptions,
    OutcomeOptions,
    RegimenOptions,
)
from cleverly.longitudinal.estimators.sequential import (
    SequentialEstimator,
    Strategy,
    check_interventions,
    make_unbounded_learner,
)
from cleverly.longitudinal.results.incremental import IncrementalResult
from cleverly.longitudinal.results.result import LongitudinalResult
from cleverly.longitudinal.steps.incremental import estimate_one_step_means


@dataclass(frozen=True, kw_only=True)
class IPSI(SequentialEstimator, MSMOptions, EstimandOptions, MechanismOptions, OutcomeOptions, RegimenOptions):
    """Mean outcomes when the odds of treatment are multiplied by fixed factors. A tilt needs no positivity.

    The estimator is not doubly robust: the propensity score must be consistent at every tilted node. `g_bounds` never
    bounds the factor of a tilt.

    Parameters
    ----------
    {inherited_parameters}
    regimens : mapping or list
        A list of `Incremental` objects, or a mapping from labels to plans. A plan may mix tilts with arms, rules and
        `Stochastic` policies.
    pseudo_learner : learner or list of learners, default=None
        Regresses the pseudo-outcome at each node before the horizon. None is
        ``SuperLearner(family="gaussian", clip=False)``. Regressions are clipped to the outcome's range only if it is a
        classifier or a logistic model.

    References
    ----------
    Kennedy (2019). With dropout: Kim, Kennedy and Naimi (2021).
    """

    def build_strategy(self) -> Strategy:
        """Return the strategy of the one-step estimator."""
        return Strategy(
            estimate_one_step_means,
            check_design=_check_design,
            extend_result=_add_delta_axis,
            default_pseudo_learner=make_unbounded_learner,
            is_mechanism_per_fold=True,
            supports_estimated_tilts=True,
        )


def _check_design(data: LongitudinalData, plans: Plans, last_horizon: int) -> None:
    remedy = "IPSI mixes odds tilts only with labels, rules and Stochastic policies. Fit that policy with LTMLE or SDR."
    check_interventions(plans, (Incremental,), remedy)


def _add_delta_axis(result: LongitudinalResult, data: LongitudinalData, plans: Plans) -> IncrementalResult:
    """Add the multiplier of each plan that has the same one at every node, and the tilted arm of each node.

    Plans that tilt different arms have no common axis, and then no plan has a position.
    """
    deltas, arm_sequences, levels = {}, set(), data.treatment_levels
    for regimen, plan in plans.items():
        pairs = zip(plan, levels, strict=False)
        multipliers = [tilt.get_multipliers(arms) for tilt, arms in pairs if isinstance(tilt, Incremental)]
        is_uniform = len({tuple(by_arm.values()) for by_arm in multipliers}) == 1
        if len(multipliers) == len(levels) and is_uniform and len(multipliers[0]) <= 1:
            deltas[regimen] = next(iter(multipliers[0].values()), 1.0)
            arm_sequences |= {tuple(arm for by_arm in multipliers for arm in by_arm)} - {()}
    if len(arm_sequences) > 1:
        return IncrementalResult.from_estimates(result)
    return IncrementalResult.from_estimates(result, deltas=deltas, arms=next(iter(arm_sequences), ()))
