"""The sequentially doubly robust estimator."""

from dataclasses import dataclass

from cleverly.exceptions import CapabilityError
from cleverly.longitudinal.core.mechanism import fit_mechanism
from cleverly.longitudinal.core.problem import Problem
from cleverly.longitudinal.estimators.options import SequentialOptions
from cleverly.longitudinal.estimators.sequential import SequentialEstimator, Strategy, make_unbounded_learner
from cleverly.longitudinal.steps.doubly_robust import estimate_doubly_robust_means


@dataclass(frozen=True, kw_only=True)
class SDR(SequentialEstimator, SequentialOptions):
    """Estimates that are consistent if, at each node, either the mechanism or the regression is.

    An estimate can lie outside the range of the outcome, and is then reported with a warning.

    Parameters
    ----------
    {inherited_parameters}
    pseudo_learner : learner or list of learners, default=None
        Regresses the doubly robust transform at each node before the horizon. That target can leave [0, 1], so a
        classifier or a logistic model is rejected. None is ``SuperLearner(family="gaussian", clip=False)``.

    References
    ----------
    Díaz, Williams, Hoffman and Schenck (2023), Section 5.3.
    """

    def build_strategy(self) -> Strategy:
        """Return the strategy of the doubly robust transform."""
        return Strategy(
            estimate_doubly_robust_means,
            fit_nuisances=_fit_nuisances,
            default_pseudo_learner=make_unbounded_learner,
            is_mechanism_per_fold=True,
        )


def _fit_nuisances(problem: Problem) -> Problem:
    """Reject a pseudo learner that cannot fit the transform, and then fit the mechanism."""
    learners = (problem.fitter.get_learner("pseudo_learner", node.number) for node in problem.nodes[:-1])
    if any(learner.requires_unit_target for learner in learners):
        raise CapabilityError(
            "SDR's pseudo_learner fits a target that can leave [0, 1], which a classifier or a logistic model cannot "
            "fit. Use a regressor, such as GLM(family='gaussian')."
        )
    return fit_mechanism(problem)
