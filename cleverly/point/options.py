"""The constructor options of the point-treatment estimators, in groups. Each option is documented here, once."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal


@dataclass(frozen=True, kw_only=True)
class OutcomeLearnerOptions:
    """The learner of the outcome regression.

    Parameters
    ----------
    outcome_learner : learner, default=None
        Estimates E[Y | A, W] from the rows with an observed outcome. None is `SuperLearner()` for a targeted
        estimator and `GLM()` for `GComputation`.
    """

    outcome_learner: Any = None


@dataclass(frozen=True, kw_only=True)
class PropensityLearnerOptions:
    """The learners of the treatment and missingness probabilities.

    Parameters
    ----------
    treatment_learner : learner, default=None
        Estimates the propensity score P(A | W). None is `SuperLearner()` for a targeted estimator and `GLM()`
        for `IPW`.
    missingness_learner : learner, default=None
        Estimates P(outcome observed | A, W) under `delta`, and P(treatment recorded | W) under
        `treatment_delta`. None has the same meaning as for `treatment_learner`.
    """

    treatment_learner: Any = None
    missingness_learner: Any = None


@dataclass(frozen=True, kw_only=True)
class EstimandOptions:
    """What a point-treatment estimator reports.

    Parameters
    ----------
    estimands : str or sequence of str, default=("ey", "ate")
        Any of the families "ey", "ate", "rr", "or", "att", "atc", "ey_obs", "par" and "paf", or single members
        such as "ey1" or "ey[low]".
    reference : arm or policy label, default=None
        The arm, or policy, that contrasts compare with. None is the first.
    q_bounds : (float, float), default=None
        The support of the outcome. None is the sample range. An outcome outside it raises `DataError`.
    """

    estimands: Sequence[Any] = ("ey", "ate")
    reference: Any = None
    q_bounds: tuple[float, float] | None = None


@dataclass(frozen=True, kw_only=True)
class TMLEOptions(EstimandOptions, PropensityLearnerOptions, OutcomeLearnerOptions):
    """The options that `TMLE` and `CTMLE` share.

    Parameters
    ----------
    outcome_by_arm : bool, default=False
        Fit a separate outcome regression on W in each arm.
    n_folds : int, default=10
        The number of cross-fitting folds, drawn over whole units. 1 fits in sample.
    repeats : int, default=1
        The number of independent splits. The median over them is reported.
    fluctuation : {"logistic", "linear"}, default="logistic"
        The link of the fluctuation. "logistic" keeps the estimates within `q_bounds`.
    target_weights : bool, default=False
        Use the clever covariate as a weight of the fluctuation, and fit an intercept.
    g_bounds : float or (float, float), default=None
        Bounds on P(A = a, observed | W). A number b is (b, 1), and None is b = 5 / (sqrt(n) log n).
    alpha : float, default=None
        The scaled outcome predictions are clipped to [1 - alpha, alpha] in the offset of the fluctuation. None is
        0.9995, or closer to 1 for a rare outcome.
    """

    outcome_by_arm: bool = False
    n_folds: int = 10
    repeats: int = 1
    fluctuation: Literal["logistic", "linear"] = "logistic"
    target_weights: bool = False
    g_bounds: float | tuple[float, float] | None = None
    alpha: float | None = None
