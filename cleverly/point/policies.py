"""The mean outcome under policies for a point treatment, as a `TargetParameter`.

A policy assigns A_b with probability q_b. With the density ratio R = g^d / bound(g P(observed | A, W)):

    link Q* = link Q + epsilon,   solving   sum w R 1{observed} (Y - Q*(A, W)) = 0
    psi = the weighted mean of V = sum_b q_b Q*(A_b, W),      D = w (R 1{observed} (Y - Q*(A, W)) + V - psi)

One outcome regression pools all treatments and serves every policy. R is a weight of the fluctuation, because
as a covariate it would also have to be estimated at the assigned treatments.
"""

from collections.abc import Iterator, Mapping, Sized
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from cleverly.data import Design
from cleverly.data.arrays import BoolArray, FloatArray, IndexArray
from cleverly.exceptions import CapabilityError, DataError
from cleverly.inference import Contrast
from cleverly.interventions import (
    DensityRatioMethod,
    IncrementalKernel,
    Intervention,
    InterventionContext,
    Kernel,
    Treatment,
    read_regimens,
)
from cleverly.learners import CrossFitTask, NuisanceFitter
from cleverly.point.data import PointData
from cleverly.point.estimands import check_outcome_range, make_contrast
from cleverly.point.nuisances import OUTCOME, RESPONSE, TREATMENT, NuisanceModel, Nuisances
from cleverly.point.targeting import Bounds, MeanEstimates, Submodel, TargetedMeans, TargetParameter
from cleverly.validation import find_closest_name, format_count


def read_policies(policies: Any) -> dict[str, Intervention]:
    """Read a list of labelled policies, or a mapping from labels to anything that a regimen accepts at a node."""
    if isinstance(policies, Mapping):  # here a tuple is the level of a vector treatment, never a sequence over nodes
        policies = {label: [policy] if isinstance(policy, tuple) else policy for label, policy in policies.items()}
    if isinstance(policies, Sized) and not len(policies):
        raise DataError("policies is empty. Pass at least one, as in [Shift(0), Shift(0.5, cap=4)].")
    return {label: regimen[0] for label, regimen in read_regimens(policies, 1, 1).items()}


@dataclass(frozen=True, eq=False)
class PolicyMeans(TargetParameter):
    """The mean under each of P policies. The kernels are defined on the m included rows of one sample."""

    kernels: dict[str, Kernel]
    treatment: Treatment
    included_rows: IndexArray  # (m,)
    ratio_method: DensityRatioMethod
    families: tuple[Any, ...]
    reference: Any

    @staticmethod
    def from_policies(policies: Any, data: PointData, *options: Any) -> PolicyMeans:
        """`options` are the fields from `ratio_method` on."""
        treatment, covariates, rows = data.policy_treatment, data.covariates, np.flatnonzero(data.units.included_mask)
        assert treatment is not None
        kernels = {
            label: policy.build_kernel(
                InterventionContext(f"Policy {label!r}", 1, treatment, covariates, covariates, rows)
            )
            for label, policy in read_policies(policies).items()
        }
        return PolicyMeans(kernels, treatment, rows, *options)

    def declare_contrasts(self, data: PointData) -> dict[str, Contrast]:
        labels = list(self.kernels)
        reference = labels[0] if self.reference is None else str(self.reference)
        if reference not in labels:
            raise DataError(
                f"reference={self.reference!r} is not a policy. The nearest is {find_closest_name(reference, labels)!r}."
            )
        contrasts: dict[str, Contrast] = {}
        for family in self.families:
            if family not in ("ey", "ate", "rr", "or"):
                raise CapabilityError(
                    f"Policies have no estimand {family!r}. Request 'ey', 'ate', 'rr' or 'or', "
                    "and list Shift(0) to compare with the natural course."
                )
            for label in labels:
                if family == "ey":
                    contrasts[f"ey_policy[{label}]"] = make_contrast(family, label)
                elif label != reference:
                    contrasts[f"{family}_policy[{label} vs {reference}]"] = make_contrast(family, label, reference)
        check_outcome_range(self.families, data.outcome.scale)
        if not contrasts:
            raise DataError("There is nothing to estimate. Request 'ey', or list a second policy to compare with.")
        return contrasts

    def declare_nuisances(self, data: PointData) -> Iterator[NuisanceModel]:
        is_propensity_fitted = data.treatment.width and self.ratio_method.requires_propensity(self.treatment)
        if is_propensity_fitted or data.known_propensity is not None:
            yield replace(TREATMENT, warns_of_range=False)
        if data.outcome.response is not None:
            yield NuisanceModel("response", RESPONSE.role, self._build_response_tasks)
        yield _DensityRatioModel("density_ratio", TREATMENT.role, lambda *_: (), parameter=self)
        yield NuisanceModel("outcome", OUTCOME.role, self._build_outcome_tasks)

    def build_submodels(self, data: PointData, nuisances: Nuisances, g_bounds: Bounds) -> Iterator[Submodel]:
        observed, *assigned = data.outcome.scale.to_unit(nuisances.outcome)
        ratios = nuisances["ratio_numerator"] / nuisances["ratio_denominator"].clip(*g_bounds)
        branch_predictions = iter(assigned)
        for (label, kernel), ratio in zip(self.kernels.items(), ratios, strict=True):
            initial = np.array([observed, *(next(branch_predictions) for _ in kernel.weights)])
            follower_mask = data.outcome.observed_mask & self.expand_rows(data, kernel.positive_ratio_mask)
            yield Submodel((label,), initial[:, None], ratio[None], follower_mask[None])

    def compute_influence(self, data: PointData, nuisances: Nuisances, means: TargetedMeans) -> MeanEstimates:
        probabilities = self.expand_rows(data, self.kernels[means.names[0]].weights)[:, None]
        targeted, initial = ((values[1:] * probabilities).sum(axis=0) for values in (means.targeted, means.initial))
        estimates, curves = means.linearize(targeted, means.compute_residuals(data, means.targeted[0]), data.units)
        return estimates, means.compute_average(initial, data.units), curves

    def describe_mean(self, data: PointData, name: str) -> str:
        return f"the policy {name!r}"

    def get_denominators(self, nuisances: Nuisances) -> FloatArray:
        return nuisances["ratio_denominator"]

    def check_support(self, data: PointData, fitter: NuisanceFitter) -> None:
        """Reject a policy that this split cannot estimate, and an unsuitable learner."""
        fitter.check_learners()
        folds, column = fitter.folds, data.treatment
        for label, kernel in self.kernels.items():
            if isinstance(kernel, IncrementalKernel):
                raise CapabilityError(
                    f"Policy {label!r} depends on the propensity score, so its influence curve has an additional "
                    "term. For an odds tilt use IPSI, with the treatment as its only node."
                )
            self.ratio_method.check_kernel(kernel, fitter.config.learners[TREATMENT.role], data.units, folds)
            for code in np.flatnonzero(np.bincount(kernel.values[kernel.weights > 0])):
                mask = data.follower_masks[code]
                unit_count, fold_count = data.units.count_units(mask), np.count_nonzero(np.bincount(folds.labels[mask]))
                if unit_count < 2 or fold_count < min(2, folds.count):
                    raise DataError(
                        f"Policy {label!r} assigns {column.name!r} = {data.arms[code]!r}, which has an outcome in "
                        f"{format_count(unit_count, 'unit')} and {format_count(fold_count, 'fold')}. "
                        "Assign a more common level, or use n_folds=1."
                    )

    def expand_rows(self, data: PointData, values: Any) -> Any:
        """Expand a (..., m) array or a design to n rows. An excluded row repeats an included one, at weight zero."""
        if len(self.included_rows) == data.covariates.row_count:
            return values
        indices = np.maximum(data.units.included_mask.cumsum() - 1, 0)
        return values.select_rows(indices) if isinstance(values, Design) else values[..., indices]

    @cached_property
    def _treatments(self) -> list[Design]:
        """The treatment's predictors on m rows: as observed, and then under each branch of each policy."""
        observed = self.treatment.select_rows(self.included_rows)
        branches = [branch for kernel in self.kernels.values() for branch in kernel.build_treatments(observed)[1:]]
        return [Design(treatment.predictors, len(self.included_rows)) for treatment in (observed, *branches)]

    def _add_covariates(self, data: PointData, treatment: Design) -> Design:
        return Design(self.expand_rows(data, treatment).columns + data.covariates.columns, data.covariates.row_count)

    def _build_outcome_tasks(self, data: PointData, fitter: NuisanceFitter, _: Nuisances) -> list[CrossFitTask]:
        designs = tuple(self._add_covariates(data, treatment) for treatment in self._treatments)
        column, mask, scale = data.outcome.column, data.outcome.observed_mask, data.outcome.scale
        return [fitter.make_task(OUTCOME.role, designs[0], column, queries=designs, training_mask=mask, scale=scale)]

    def _build_response_tasks(self, data: PointData, fitter: NuisanceFitter, _: Nuisances) -> list[CrossFitTask]:
        assert data.outcome.response is not None
        return [fitter.make_task(RESPONSE.role, self._add_covariates(data, self._treatments[0]), data.outcome.response)]


@dataclass(frozen=True, kw_only=True)
class _DensityRatioModel(NuisanceModel):
    """Fits "ratio_numerator" and "ratio_denominator", each (P, n). The denominator includes the response model."""

    parameter: PolicyMeans

    def fit(
        self, data: PointData, fitter: NuisanceFitter, earlier: Nuisances, training_mask: BoolArray | None = None
    ) -> Nuisances:
        policies, rows, propensity = self.parameter, self.parameter.included_rows, earlier.get("treatment")
        propensity = np.ones((1, len(rows))) if propensity is None else propensity[:, rows].clip(0, 1)
        kernels, dropped_learners = policies.ratio_method.fit_ratios(list(policies.kernels.values()), fitter)
        factors = [kernel.compute_factors(data.treatment.values[rows], propensity[None]) for kernel in kernels]
        numerators = policies.expand_rows(data, np.concatenate([factor.numerator for factor in factors]))
        denominators = policies.expand_rows(data, np.concatenate([factor.denominator for factor in factors]))
        if earlier.response is not None:
            denominators = denominators * earlier.response.clip(0, 1)
        return Nuisances({"ratio_numerator": numerators, "ratio_denominator": denominators}, (), dropped_learners)
