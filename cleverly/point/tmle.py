"""Targeted maximum likelihood estimation for a point treatment."""

from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from cleverly.exceptions import CapabilityError
from cleverly.inference import FitTraits
from cleverly.interventions import DensityRatioMethod, get_trait_name
from cleverly.point.data import PointData
from cleverly.point.estimator import PointEstimator
from cleverly.point.fit import PointFit, build_tasks
from cleverly.point.options import TMLEOptions
from cleverly.point.policies import PolicyMeans, read_policies
from cleverly.point.reading import Roles, read_point_data
from cleverly.point.result import PolicyResult, TMLEResult, build_policy_result

_UNSUPPORTED_WITH_POLICIES = {
    "strata": "Fit the rows of each stratum separately.",
    "treatment_delta": "A policy depends on the natural treatment, so every row needs one.",
    "treatment_covariates": "The density ratio needs every input of the policy. Restrict it with a learner's formula.",
    "predictions": "They hold no value at an assigned treatment. Pass learners, or treatment_probabilities=.",
    "outcome_by_arm": "One regression pools the treatments. Give its learner the interactions.",
}


@dataclass(frozen=True, kw_only=True)
class PolicyOptions:
    """The options of `TMLE` for policies.

    Parameters
    ----------
    policies : list or mapping, default=None
        Estimate the mean under each of these in place of the arm means: a list of policies, or a mapping from
        labels to policies, treatment levels, `Stochastic` densities or `DynamicRegimen` rules.
    ratio : {"density", "classifier"}, default="density"
        How `treatment_learner` estimates the density ratio of a continuous dose.
    density_bins : int, default=None
        The number of bins under `ratio="density"`. None is max(20, 2 n^(1/3)).
    """

    policies: Any = None
    ratio: Literal["classifier", "density"] = "density"
    density_bins: int | None = None


@dataclass(frozen=True, kw_only=True)
class TMLE(PointEstimator[TMLEResult | PolicyResult], PolicyOptions, TMLEOptions):
    """Targeted maximum likelihood estimator of E[Y(a)] for each arm a, and of contrasts with a reference arm.

    With `n_folds` above one this is stacked CV-TMLE: every nuisance is predicted out of fold, and one
    fluctuation pools all rows.

    Parameters
    ----------
    {inherited_parameters}

    References
    ----------
    van der Laan and Rubin (2006) for TMLE, and Zheng and van der Laan (2011) for its cross-validated form.
    """

    supports_frequency_weights: ClassVar[bool] = True

    def read_data(self, frame: Any, roles: Roles) -> PointData:
        if self.policies is None:
            return super().read_data(frame, roles)
        arguments = roles._asdict() | {"outcome_by_arm": self.outcome_by_arm or None}
        for keyword, remedy in _UNSUPPORTED_WITH_POLICIES.items():
            if arguments[keyword] is not None:
                raise CapabilityError(f"TMLE(policies=...) takes no {keyword}=. {remedy}")
        return read_point_data(frame, roles, self.q_bounds, for_policies=True)

    def estimate(self, data: PointData) -> TMLEResult | PolicyResult:
        if data.policy_treatment is None:
            fits = [task.build_fit(task.fit_nuisances(), PointFit) for task in build_tasks(self, data)]
            return TMLEResult.from_fits(fits, self)
        method, families = DensityRatioMethod(self.ratio, self.density_bins), self.get_estimand_request()
        policies = PolicyMeans.from_policies(self.policies, data, method, families, self.reference)
        tasks = build_tasks(self, data, (policies,))
        for task in tasks:
            policies.check_support(data, task.fitter)
        return build_policy_result(policies, [task.build_fit(task.fit_nuisances(), PointFit) for task in tasks])

    def get_traits(self, data: PointData) -> FitTraits:
        traits = super().get_traits(data)
        if (treatment := data.policy_treatment) is None:
            return traits
        policy_traits = sorted(set(map(get_trait_name, read_policies(self.policies).values())))
        design = {"dose": treatment.doses, "vector treatment": len(treatment.components) > 1}
        return traits._replace(design={**traits.design, **design, **dict.fromkeys(policy_traits, True)})
