"""Groups of constructor options. Each estimator combines the groups that it uses, so an option is documented once."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from cleverly.longitudinal.core.working_model import MSM


@dataclass(frozen=True)
class RegimenOptions:
    """The interventions to compare.

    Parameters
    ----------
    regimens : mapping or list
        A mapping from labels to plans, or a list of `DynamicRegimen` objects or named policies. A plan has one entry
        for each treatment node, or one entry for all: an arm, a rule or a policy.
    """

    regimens: Any


@dataclass(frozen=True, kw_only=True)
class OutcomeOptions:
    """The learners of the backward regressions.

    Parameters
    ----------
    outcome_learner : learner or list of learners, default=None
        Regresses the outcome at its horizon. A list has one learner for each node. None is ``SuperLearner()``.
    pseudo_learner : learner or list of learners, default=None
        Regresses the pseudo-outcome, which the next node passes back, at each earlier node. None is `outcome_learner`.
    """

    outcome_learner: Any = None
    pseudo_learner: Any = None


@dataclass(frozen=True, kw_only=True)
class MechanismOptions:
    """The learners and the bounds of the treatment and censoring probabilities.

    Parameters
    ----------
    treatment_learner, censoring_learner : learner or list of learners, default=None
        Fit the propensity score and the probability of remaining uncensored, which all regimens share. A list has one
        learner for each node. None is ``SuperLearner()``.
    g_bounds : float or (float, float), default=None
        Clips each cumulative product of probabilities. A number b is (b, 1). None is (0.01, 1), with the propensity
        score g of an arm that a policy gives probability q replaced by min(1, g / q), so that only large weights are
        clipped.
    """

    treatment_learner: Any = None
    censoring_learner: Any = None
    g_bounds: float | tuple[float, float] | None = None


@dataclass(frozen=True, kw_only=True)
class EstimandOptions:
    """What is reported, and on which split.

    Parameters
    ----------
    reference : str, default=None
        The regimen that each contrast subtracts. None is the first regimen.
    horizons : sequence of float, default=None
        The nodes, or grid times, at which to report an event or a repeated outcome. None is all of them.
    n_folds : int, default=10
        The number of cross-fitting folds. 1 fits in sample.
    q_bounds : (float, float), default=None
        The support of the outcome. None is the sample range.
    """

    reference: Any = None
    horizons: Sequence[float] | None = None
    n_folds: int = 10
    q_bounds: tuple[float, float] | None = None


@dataclass(frozen=True, kw_only=True)
class DoseOptions:
    """How the density ratio of a continuous treatment is estimated.

    Parameters
    ----------
    ratio : {"density", "classifier"}, default="density"
        Whether `treatment_learner` fits a binned conditional density, or classifies shifted against observed doses.
    density_bins : int, default=None
        The number of bins under ``ratio="density"``. None is max(20, 2 n^(1/3)).
    """

    ratio: str = "density"
    density_bins: int | None = None


@dataclass(frozen=True, kw_only=True)
class MSMOptions:
    """The marginal structural model.

    Parameters
    ----------
    msm : MSM, default=None
        A working model. If given, the fit reports its coefficients instead of the regimens' means.
    """

    msm: MSM | None = None


@dataclass(frozen=True, kw_only=True)
class SequentialOptions(MSMOptions, DoseOptions, EstimandOptions, MechanismOptions, OutcomeOptions, RegimenOptions):
    """Every option that `fit_sequential` reads. One that an estimator does not take has its default."""
