"""The base class of the point-treatment estimators: one `fit`, with its bootstrap and its validation label."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, fields
from functools import cache
from typing import Any, ClassVar

from cleverly.data import Folds
from cleverly.exceptions import DataError
from cleverly.inference import Estimator, EstimatorResult, FitTraits
from cleverly.learners import NuisanceConfig, NuisanceFitter, SuperLearner
from cleverly.point.data import PointData
from cleverly.point.estimands import EstimandRequest, select_parameters
from cleverly.point.nuisances import NuisanceModel
from cleverly.point.options import EstimandOptions
from cleverly.point.reading import Predictions, Roles, read_point_data
from cleverly.point.targeting import TargetParameter


@dataclass(frozen=True, kw_only=True)
class PointEstimator[R: EstimatorResult](Estimator, EstimandOptions):
    """A subclass adds option groups and implements `estimate`. Its fields named `*_learner` are its learners."""

    default_learner: ClassVar[Any] = SuperLearner

    def fit(
        self,
        frame: Any,
        *,
        outcome: Hashable,
        treatment: Any,
        covariates: Iterable[Hashable],
        delta: Hashable | None = None,
        weights: Hashable | None = None,
        id: Hashable | None = None,
        strata: Hashable | None = None,
        treatment_delta: Hashable | None = None,
        treatment_covariates: Iterable[Hashable] | None = None,
        treatment_probabilities: Any = None,
        folds: Any = None,
        predictions: Predictions | None = None,
        continuous_treatment: Any = (),
    ) -> R:
        """Estimate the requested estimands from the named columns of a frame.

        Parameters
        ----------
        frame : pandas, polars or Arrow frame
            The data. It is read by position and never modified.
        outcome : column name
            A binary or continuous outcome.
        treatment : column name or list of column names
            The treatment. A list is a vector treatment, and requires `TMLE(policies=...)`.
        covariates : list of column names
            The adjustment set. Text and categorical columns are encoded as indicators.
        delta : column name, default=None
            1 where the outcome is observed and 0 where it is missing.
        weights : column name, default=None
            Fixed non-negative observation weights. A row of weight zero is excluded.
        id : column name, default=None
            Cluster labels. The cluster is the unit of the folds, the variance and the band.
        strata : column name, default=None
            A baseline column. It joins the covariates, and every estimand is also reported within each level.
        treatment_delta : column name, default=None
            1 where the treatment is recorded and 0 where it is missing.
        treatment_covariates : list of column names, default=None
            The covariates that the propensity score conditions on. None is all of them.
        treatment_probabilities : float, column name, array or mapping, default=None
            A propensity score that the design fixes: P(A = 1), or a mapping from each arm to its probability.
            It replaces `treatment_learner` and is never truncated. Not for `CTMLE` or `GComputation`.
        folds : column name or array of shape (n,), default=None
            Fold labels, in place of the split that `n_folds` draws.
        predictions : Predictions, default=None
            Each nuisance in it replaces its learner. Not for `IPW` or `GComputation`.
        continuous_treatment : list of column names, True or mapping, default=()
            The treatment columns that hold a dose, True for all of them, or a mapping from each to its `Support`.
            Requires `TMLE(policies=...)`.

        Returns
        -------
        EstimatorResult
            The estimates by name: a `TMLEResult` for the arms of `TMLE`, and a `CTMLEResult` for `CTMLE`.

        Raises
        ------
        DataError
            If an option or a column is invalid.
        CapabilityError
            If the estimator does not support the combination of options and columns.
        """
        arguments = locals()
        if predictions is not None:
            self.reject_bootstrap("predictions=")
        return self.fit_roles(frame, Roles(*[arguments[name] for name in Roles._fields]))

    def fit_roles(self, frame: Any, roles: Roles) -> R:
        """Read the data and fit. Override it to reject a role."""
        return self.fit_data(self.read_data(frame, roles))

    def read_data(self, frame: Any, roles: Roles) -> PointData:
        """Read the columns of `roles` and those that the target parameters declare."""
        parameters = select_parameters(self.get_estimand_request())
        columns = [item for parameter in parameters for item in parameter.declare_columns().items()]
        return read_point_data(frame, roles, self.q_bounds, dict(columns))

    def fit_data(self, data: PointData) -> R:
        """Run `estimate` on validated data, with the bootstrap and the validation label."""
        return self.run_fit(type(self).estimate, data, get_traits=lambda *_: self.get_traits(data))

    def estimate(self, data: PointData) -> R:
        """Compute the result on one sample: the original data, or a bootstrap resample."""
        raise NotImplementedError

    def get_learners(self) -> dict[str, Any]:
        """Return the learners as they were passed, by keyword."""
        estimator_class: type = type(self)
        return {role: getattr(self, role) for role in _list_learner_roles(estimator_class)}

    def get_estimand_request(self) -> EstimandRequest:
        """Return `estimands` as a tuple."""
        return (self.estimands,) if isinstance(self.estimands, str | TargetParameter) else tuple(self.estimands)

    def get_reference_index(self, data: PointData) -> int:
        """Return the index of the reference arm."""
        if self.reference is not None and self.reference not in data.arms:
            raise DataError(f"reference={self.reference!r} is not one of the arms {list(data.arms)}.")
        return 0 if self.reference is None else data.arms.index(self.reference)

    def make_fitter(
        self, data: PointData, n_folds: int, seed: int, models: Sequence[NuisanceModel] = ()
    ) -> NuisanceFitter:
        """Return the fitter of one split, with the estimator's learners and any that `models` bring."""
        learners = {model.role: model.learner for model in models} | self.get_learners()
        config = NuisanceConfig(learners, self.n_jobs, type(self).default_learner)
        return NuisanceFitter(config, data.units, data.folds or Folds.draw(data.units, n_folds, seed), seed)

    def get_traits(self, data: PointData) -> FitTraits:
        """Return the traits of the data, by which the studies that support a fit are looked up."""
        has_missing_outcomes, is_propensity_known = data.outcome.response is not None, data.known_propensity is not None
        design = {
            "binary" if data.outcome.is_binary else "continuous": True,
            "missing outcomes": has_missing_outcomes,
            "known mechanism": is_propensity_known,
            "several arms": len(data.arms) > 2 and data.policy_treatment is None,
            "missing treatments": data.recorded is not None,
            "strata": data.strata is not None,
            "restricted mechanism": data.is_propensity_restricted,
            **{f"supplied {name}": True for name in data.supplied_predictions},
            **{type(parameter).__name__: True for parameter in select_parameters(self.get_estimand_request())},
        }
        unused_roles = ["treatment_learner"] if is_propensity_known else []
        if not has_missing_outcomes and data.recorded is None:
            unused_roles.append("missingness_learner")
        return FitTraits(design, unused_roles)


@cache
def _list_learner_roles(estimator_class: type) -> list[str]:
    return [field.name for field in fields(estimator_class) if field.name.endswith("_learner")]
