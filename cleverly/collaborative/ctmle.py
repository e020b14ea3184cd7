"""The collaborative TMLE estimator, and the table of its strategies."""

from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from cleverly.collaborative import strategies
from cleverly.collaborative.derivative import fit_derivative
from cleverly.collaborative.options import ARM_MEAN_FAMILIES, CTMLEOptions
from cleverly.collaborative.outcome_adaptive import SupportVerdict, check_stacking_support, fit_outcome_adaptive
from cleverly.collaborative.result import CTMLEResult
from cleverly.collaborative.selector import fit_by_selection
from cleverly.data import Folds, Table
from cleverly.exceptions import CapabilityError, DataError
from cleverly.learners import is_learner
from cleverly.point.data import PointData
from cleverly.point.estimator import PointEstimator
from cleverly.point.fit import PointFit, PointTask, build_tasks
from cleverly.point.reading import Predictions, Roles
from cleverly.validation import check_choice


class Strategy(NamedTuple):
    """How one value of `strategy` is fitted, and what it accepts."""

    fit_repeats: Callable[[CTMLEOptions, Sequence[PointTask]], Sequence[PointFit]]
    parameters: tuple[str, ...]  # the constructor parameters that it uses and some other strategy does not
    roles: tuple[str, ...]  # the keys of `_ROLE_RESTRICTIONS` that it accepts
    families: tuple[str, ...] = ARM_MEAN_FAMILIES


def _define_selecting_strategy(build_search: strategies.SearchBuilder, *parameters: str) -> Strategy:
    parameters += ("selection_folds", "selection_inner_folds", "selection_split", "selection_estimand")
    parameters += ("patience", "loss", "penalty", "target_weights")
    return Strategy(partial(fit_by_selection, build_search), parameters, ("treatment_covariates",))


STRATEGIES = {
    "greedy": _define_selecting_strategy(strategies.build_greedy_search),
    "ordered": _define_selecting_strategy(strategies.build_ordered_search, "preorder", "ordering"),
    "discrete": _define_selecting_strategy(strategies.build_discrete_search, "candidates"),
    "lasso": _define_selecting_strategy(strategies.build_lasso_search, "lambdas"),
    "learners": _define_selecting_strategy(strategies.build_learner_search, "treatment_candidates"),
    "derivative": Strategy(
        fit_derivative, ("lambdas", "treatment_candidates", "learner_folds"), ("id", "treatment_covariates")
    ),
    "oat": Strategy(
        fit_outcome_adaptive,
        ("oat_design", "target_weights"),
        ("strata", "treatment_delta"),
        (*ARM_MEAN_FAMILIES, "ey_obs", "par", "paf"),
    ),
}

# The keywords of `fit` that only some strategies accept, and why the others do not.
_ROLE_RESTRICTIONS = {
    "id": "no published result covers its propensity model under clustering",
    "strata": "it fits one fluctuation for the whole sample",
    "treatment_delta": "its propensity model needs the treatment of every row",
    "treatment_covariates": "its propensity model uses the outcome predictions and no covariate",
}


@dataclass(frozen=True, kw_only=True)
class CTMLE(PointEstimator[CTMLEResult], CTMLEOptions):
    """TMLE with a propensity model chosen for the target parameter, and not for how well it predicts treatment.

    Five strategies build a path of candidate TMLEs and select one by cross-validation. They report no confidence
    interval. The strategies "derivative" and "oat" select nothing. A parameter that the strategy does not use must
    keep its default.

    In `fit`, ``treatment_covariates`` is the pool of covariates that the propensity model can use, and
    ``predictions`` can hold any nuisance except the treatment. Only "derivative" accepts ``id``, and only "oat" accepts
    ``strata`` and ``treatment_delta``.

    Parameters
    ----------
    treatment_learner : learner, default=None
        Fits each candidate propensity model. None is `GLM()` for "greedy" and "ordered", and otherwise
        `SuperLearner()`. The strategies "lasso" and "derivative" do not use it.
    estimands : str or sequence of str, default=("ey", "ate")
        Any of the families "ey", "ate", "rr" and "or", or single members such as "ey1". The strategy "oat" also
        estimates "ey_obs", "par" and "paf".
    {inherited_parameters}

    References
    ----------
    van der Laan and Gruber (2010) for the template, and Gruber and van der Laan (2010) for the penalty.
    Ju, Gruber et al. (2019) for the preorders, and Ju, Wyss et al. (2019) for the indexed path, C-TMLE0 and C-TMLE1.
    Benkeser, Cai and van der Laan (2020) for outcome-adaptive TMLE.
    """

    def fit_roles(self, frame: Any, roles: Roles) -> CTMLEResult:
        """Reject the roles that the strategy does not support, read any `selection_split` column, and fit."""
        strategy = self._resolve_strategy()
        for role, reason in _ROLE_RESTRICTIONS.items():
            if getattr(roles, role) is not None and role not in strategy.roles:
                alternatives = [name for name, other in STRATEGIES.items() if role in other.roles]
                raise CapabilityError(
                    f"strategy={self.strategy!r} cannot take {role}=: {reason}. "
                    f"Omit it, or use TMLE or the strategy {_join_alternatives(alternatives)}."
                )
        if self._has_array_candidates():
            self.reject_bootstrap("supplied predictions in treatment_candidates")
        if self.selection_split is not None:
            self.reject_bootstrap("a selection_split for the original rows")
        data = self.read_data(frame, roles)
        if not isinstance(self.selection_split, str):
            return self.fit_data(data)
        labels = Folds.read(Table(frame), self.selection_split, data.units).labels
        return replace(self, selection_split=labels).fit_data(data)

    def estimate(self, data: PointData) -> CTMLEResult:
        """Run the strategy on one sample: the original data, a bootstrap resample or the sample of a refutation."""
        strategy = self._resolve_strategy()
        if data.known_propensity is not None or "treatment" in data.supplied_predictions:
            raise CapabilityError(
                "CTMLE builds its own propensity model, so it takes neither treatment_probabilities= nor "
                "predictions.treatment. Pass fixed probabilities to TMLE, or list arrays in treatment_candidates."
            )
        tasks = build_tasks(self, data)
        if unsupported_families := tasks[0].plan.families.difference(strategy.families):
            raise CapabilityError(
                f"strategy={self.strategy!r} estimates {', '.join(strategy.families)}. "
                f"Use TMLE for {', '.join(sorted(unsupported_families))}."
            )
        return CTMLEResult.from_fits(tuple(strategy.fit_repeats(self, tasks)), self, self._has_array_candidates())

    def get_bootstrap_caveat(self) -> str:
        """Return why the bootstrap is only a diagnostic under this strategy, or ""."""
        return "no result covers resampling an outcome-adaptive propensity model" if self.strategy == "oat" else ""

    def _has_array_candidates(self) -> bool:
        entries = self.treatment_candidates if isinstance(self.treatment_candidates, Collection) else ()
        return not all(map(is_learner, entries))

    def _resolve_strategy(self) -> Strategy:
        """Look up `strategy`, and reject any non-default parameter that it would ignore."""
        check_choice("strategy", self.strategy, tuple(STRATEGIES))
        for field in fields(CTMLEOptions):
            value = getattr(self, field.name)
            if value is field.default or (np.isscalar(value) and value == field.default):
                continue
            alternatives = [name for name, strategy in STRATEGIES.items() if field.name in strategy.parameters]
            if alternatives and self.strategy not in alternatives:
                raise DataError(
                    f"strategy={self.strategy!r} does not use {field.name}=. "
                    f"Omit it, or use the strategy {_join_alternatives(alternatives)}."
                )
        return STRATEGIES[self.strategy]


def per_arm_parametric_support(
    estimator: CTMLE,
    frame: Any,
    *,
    outcome: Hashable,
    treatment: Hashable,
    covariates: Iterable[Hashable],
    delta: Hashable | None = None,
    weights: Hashable | None = None,
    id: Hashable | None = None,
    strata: Hashable | None = None,
    treatment_delta: Hashable | None = None,
    treatment_covariates: Iterable[Hashable] | None = None,
    folds: Any = None,
    predictions: Predictions | None = None,
) -> SupportVerdict:
    """Check whether ``estimator.fit`` would report the stacked outcome-adaptive interval. No learner runs.

    Parameters
    ----------
    estimator : CTMLE
        The estimator to check.
    frame : pandas, polars or Arrow frame
        The data.
    outcome, treatment : column name
        The outcome and the treatment, as in `CTMLE.fit`.
    covariates : list of column names
        The adjustment set.
    delta, weights, id, strata, treatment_delta : column name, default=None
        The optional columns of `CTMLE.fit`.
    treatment_covariates : list of column names, default=None
        The covariates of the propensity model. None is all of them.
    folds : column name or array of shape (n,), default=None
        Supplied fold labels.
    predictions : Predictions, default=None
        Supplied nuisance predictions.

    Returns
    -------
    SupportVerdict
        Whether the fit is eligible and, if not, the first unmet requirement.

    Raises
    ------
    DataError
        If `estimator` is not a `CTMLE`, or if a parameter or a column is invalid.
    """
    if not isinstance(estimator, CTMLE):
        raise DataError(f"estimator must be a CTMLE, such as CTMLE(strategy='oat'), not {type(estimator).__name__}.")
    columns = outcome, treatment, covariates, delta, weights, id, strata, treatment_delta, treatment_covariates
    data = estimator.read_data(frame, Roles(*columns, folds=folds, predictions=predictions))
    return check_stacking_support(estimator, build_tasks(estimator, data)[0])


def _join_alternatives(names: Iterable[str]) -> str:
    return " or ".join(map(repr, names))
