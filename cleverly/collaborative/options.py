"""The parameters that choose a collaborative strategy and configure it."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from cleverly.point.options import TMLEOptions

ARM_MEAN_FAMILIES = ("ey", "ate", "rr", "or")  # the estimand families that are functions of the arm means alone
LASSO_GRID_SIZE = 100  # glmnet's default number of penalties; the default grids append zero


@dataclass(frozen=True, kw_only=True)
class StrategyOption:
    """The first parameter of `CTMLE`.

    Parameters
    ----------
    strategy : {"greedy", "ordered", "discrete", "lasso", "learners", "derivative", "oat"}, default="greedy"
        How the propensity model is built. "greedy" adds the best covariate at each step, and "ordered" adds the
        covariates in a fixed order. "discrete" compares `candidates`, "lasso" compares the penalties `lambdas`, and
        "learners" compares `treatment_candidates`. "derivative" is C-TMLE0, and "oat" is outcome-adaptive TMLE.
    """

    strategy: Literal["greedy", "ordered", "discrete", "lasso", "learners", "derivative", "oat"] = "greedy"


@dataclass(frozen=True, kw_only=True)
class CTMLEOptions(TMLEOptions, StrategyOption):
    """The parameters of the collaborative strategies.

    Parameters
    ----------
    preorder : {"logistic", "partial_correlation"}, default=None
        How "ordered" ranks the covariates: by the loss of the TMLE that adjusts for each one alone, or by each one's
        correlation with the initial residual within arms. None means "logistic".
    ordering : sequence of column names, default=None
        For "ordered", every covariate of the pool in the order of entry. It replaces `preorder`.
    candidates : sequence of sequences of column names, default=None
        For "discrete", the covariate subsets to compare. ``[]`` is the intercept-only model.
    lambdas : sequence of float, default=None
        For "lasso", two or more decreasing penalties; None means glmnet's grid followed by zero. For "derivative",
        the penalties of the propensity model and its partner; None chooses them by cross-validation.
    treatment_candidates : sequence, default=None
        For "learners", learners or `PropensityArrays`, least adaptive first; `treatment_learner` is the last
        candidate. For "derivative", the propensity model and its partner, each a learner or an array.
    learner_folds : int, default=5
        For "derivative", the number of folds that choose the lasso penalty within each training set.
    oat_design : {"per_arm", "shared"}, default=None
        For "oat", whether each arm's probability is regressed on that arm's outcome prediction or on the predictions
        of all arms. None means "per_arm".
    selection_folds : int, default=5
        The number of cross-validation folds that score the candidate path.
    selection_inner_folds : int, default=2
        The number of cross-fitting folds within the training rows of each selection fold.
    selection_split : str or array-like of shape (n,), default=None
        A column name, or each row's selection fold from 0 to ``selection_folds - 1``. None draws the split.
    selection_estimand : str, default="ate"
        The estimand, or family of estimands, whose influence curves enter the penalty.
    patience : int, default=None
        Early stopping: end the search after this many candidates score worse than the best so far. A tie or a new
        minimum resets the count. None scores the whole path.
    loss : {"auto", "loglik", "squared"}, default="auto"
        The loss of a targeted outcome regression. "auto" is "loglik" for a binary outcome under a logistic
        fluctuation, and otherwise "squared".
    penalty : bool, default=True
        Whether the risk adds the variance of the influence curves and n times their squared mean to the loss.
    """

    preorder: Literal["logistic", "partial_correlation"] | None = None
    ordering: Sequence[Hashable] | None = None
    candidates: Sequence[Sequence[Hashable]] | None = None
    lambdas: Sequence[float] | None = None
    treatment_candidates: Sequence[Any] | None = None
    learner_folds: int = 5
    oat_design: Literal["per_arm", "shared"] | None = None
    selection_folds: int = 5
    selection_inner_folds: int = 2
    selection_split: Any = None
    selection_estimand: str = "ate"
    patience: int | None = None
    loss: Literal["auto", "loglik", "squared"] = "auto"
    penalty: bool = True
