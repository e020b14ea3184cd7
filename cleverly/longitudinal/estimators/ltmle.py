"""Longitudinal targeted maximum likelihood estimation."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Literal

from cleverly.exceptions import CapabilityError
from cleverly.longitudinal.core.regimen_nodes import Plans
from cleverly.longitudinal.data import LongitudinalData
from cleverly.longitudinal.estimators.options import SequentialOptions
from cleverly.longitudinal.estimators.sequential import SequentialEstimator, Strategy
from cleverly.longitudinal.hazard.problem import fit_hazard_nuisances
from cleverly.longitudinal.hazard.solver import StoppingRule
from cleverly.longitudinal.hazard.targeting import check_hazard_design, estimate_incidences
from cleverly.longitudinal.steps.fluctuation import estimate_targeted_means
from cleverly.validation import check_between, check_choice, check_integer

MAX_WHOLE_CURVE_STEPS = 20_000  # under targeting="one_step"


@dataclass(frozen=True, kw_only=True)
class TargetingOptions:
    """The targeting step of `LTMLE`.

    Parameters
    ----------
    alpha : float, default=None
        The offset of a fluctuation is the logit of the scaled predictions, clipped to [1 - alpha, alpha]. None is
        0.9995, or closer to 1 for a rare outcome.
    survival_model : {"iterated_mean", "hazard"}, default="iterated_mean"
        "iterated_mean" runs a backward recursion for each horizon. "hazard" fits the cause-specific hazards with
        `outcome_learner` and targets them; it needs an event, one baseline treatment and no time-varying covariate.
    targeting : {"iterative", "one_step"}, default="iterative"
        For hazards. "iterative" targets each horizon separately. "one_step" targets the whole curve, which then never
        decreases.
    step_size : float, default=0.001
        For hazards, the length of the first step under ``targeting="one_step"``.
    max_iter : int, default=2000
        For hazards, the maximum number of steps for one horizon under ``targeting="iterative"``.
    tol : float, default=1e-10
        For hazards, the relative score at which the targeting stops.
    isotonic : bool, default=False
        Project each event's curve, and its band, onto a non-decreasing one.
    """

    alpha: float | None = None
    survival_model: Literal["iterated_mean", "hazard"] = "iterated_mean"
    targeting: Literal["iterative", "one_step"] = "iterative"
    step_size: float = 0.001
    max_iter: int = 2000
    tol: float = 1e-10
    isotonic: bool = False


@dataclass(frozen=True, kw_only=True)
class LTMLE(SequentialEstimator, TargetingOptions, SequentialOptions):
    """Targeted estimates of the mean outcome, or of its curve, under each regimen.

    The estimate is consistent if the mechanism is correct up to some node and the regressions after it, and it lies
    within the range of the outcome.

    Parameters
    ----------
    {inherited_parameters}

    References
    ----------
    van der Laan and Gruber (2012). For hazards: Moore and van der Laan (2009); Benkeser, Carone and Gilbert (2018);
    Cai and van der Laan (2020). For the isotonic projection: Westling, van der Laan and Carone (2020).
    """

    def build_strategy(self) -> Strategy:
        """Validate the targeting options, and select the iterated means or the hazards."""
        if self.alpha is not None:
            check_between("alpha", self.alpha, 0.5, 1)
        check_choice("survival_model", self.survival_model, ("iterated_mean", "hazard"))
        check_choice("targeting", self.targeting, ("iterative", "one_step"))
        check_choice("isotonic", self.isotonic, (False, True))
        if self.msm is not None and (self.isotonic or self.survival_model == "hazard"):
            option = "isotonic=True" if self.isotonic else "survival_model='hazard'"
            raise CapabilityError(
                f"{option} reports each regimen's curve, whereas msm= reports the coefficients of a working model. "
                "Leave one of them out."
            )
        if self.survival_model == "hazard":
            return self._build_hazard_strategy()
        for name in ("targeting", "step_size", "max_iter", "tol"):
            if (value := getattr(self, name)) != getattr(TargetingOptions, name):
                raise CapabilityError(
                    f"{name}={value!r} applies only to the targeting of hazards. Add survival_model='hazard', or "
                    "leave it out: each fluctuation of the iterated means is solved to convergence."
                )
        return Strategy(
            partial(estimate_targeted_means, alpha=self.alpha),
            check_design=_check_isotonic_design if self.isotonic else None,
            targets_msm=True,
            is_isotonic=self.isotonic,
        )

    def _build_hazard_strategy(self) -> Strategy:
        if self.pseudo_learner is not None:
            raise CapabilityError(
                "survival_model='hazard' regresses each node's events with outcome_learner, and has no "
                "pseudo-outcome. Leave pseudo_learner= out."
            )
        check_between("step_size", self.step_size, 1e-12, math.inf)
        check_between("tol", self.tol, 0, math.inf)
        check_integer("max_iter", self.max_iter, 1)
        whole_curve = self.targeting == "one_step"
        limits = (MAX_WHOLE_CURVE_STEPS, self.step_size) if whole_curve else (self.max_iter, math.inf)
        rule = StoppingRule(self.tol, *limits)
        return Strategy(
            partial(estimate_incidences, alpha=self.alpha, rule=rule, whole_curve=whole_curve),
            check_design=check_hazard_design,
            fit_nuisances=fit_hazard_nuisances,
            is_isotonic=self.isotonic,
        )


def _check_isotonic_design(data: LongitudinalData, plans: Plans, last_horizon: int) -> None:
    if not data.outcomes.is_absorbing:
        raise CapabilityError(
            "isotonic=True needs an event, whose risk cannot decrease. The mean of an end-of-study or a repeated "
            "outcome need not be monotone. Leave isotonic= out."
        )
