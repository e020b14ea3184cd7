"""The results of the point-treatment estimators."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from cleverly.data import Folds, Units
from cleverly.data.arrays import FloatArray
from cleverly.diagnostics import Diagnostics, compute_effective_size
from cleverly.inference import Estimates, EstimatorResult
from cleverly.inference.result import format_fold_count, format_g_bounds, format_sample_size
from cleverly.interventions import summarize_policy
from cleverly.parameters import copy_parameters
from cleverly.point.data import PointData
from cleverly.point.diagnostics import NuisanceDiagnostics, PolicyDiagnostics, TMLEDiagnostics
from cleverly.point.fit import PointFit
from cleverly.point.nuisances import Nuisances
from cleverly.point.policies import PolicyMeans
from cleverly.point.reading import Predictions
from cleverly.point.sensitivity import Sensitivity
from cleverly.point.targeting import Bounds
from cleverly.serialization import TRANSIENT, serializable
from cleverly.validation import format_count


@serializable("point.tmle_result")
@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class TMLEResult(EstimatorResult):
    """The estimates by name, with the fits that produced them.

    Under repeated splits `repeats` holds the result of each split, and the arrays here describe the first.

    Attributes
    ----------
    fits : tuple
        The data, nuisance predictions and targeting options of each split.
    uses_supplied_predictions : bool
        Whether supplied predictions replaced a learner, so that the estimator cannot be refitted.
    estimator : estimator or None
        A copy of the estimator that was fitted. None in a loaded result.
    """

    fits: tuple[PointFit, ...]
    uses_supplied_predictions: bool = False
    estimator: Any = field(default=None, metadata=TRANSIENT)

    @classmethod
    def from_fits(cls, fits: Sequence[PointFit], estimator: Any, uses_supplied_predictions: bool = False) -> Self:
        """Build the result of one or more splits.

        Parameters
        ----------
        fits : sequence of PointFit
            One for each split.
        estimator : estimator
            The estimator that made them.
        uses_supplied_predictions : bool, default=False
            Whether an option of the estimator holds predictions.

        Returns
        -------
        TMLEResult
            The median over the splits.
        """
        if not fits[0].data.units.is_resampled:  # the result of a bootstrap replicate is discarded
            estimator = copy_parameters(estimator)
        splits = [cls.from_fits([fit], estimator, uses_supplied_predictions) for fit in fits] if len(fits) > 1 else []
        return cls.from_estimates(
            Estimates.from_repeats(splits) if splits else fits[0].compute_estimates(),
            **collect_fit_metadata(fits),
            uses_supplied_predictions=uses_supplied_predictions or bool(fits[0].data.supplied_predictions),
            estimator=estimator,
        )

    @property
    def predictions(self) -> Predictions:
        """The unbounded, out-of-fold initial predictions, each of shape (n, K)."""
        nuisances = self.fits[0].nuisances
        response, recorded = nuisances.response, nuisances.get("recorded")
        if recorded is not None:
            recorded = recorded[0] if len(recorded) == 1 else recorded.T
        return Predictions(
            nuisances.outcome.T, nuisances.treatment.T, None if response is None else response.T, recorded
        )

    @property
    def targeted_outcome(self) -> FloatArray:
        """The outcome regression under each arm after targeting, of shape (n, K)."""
        return self.fits[0].data.outcome.scale.from_unit(self.fits[0].targeted[0].targeted.T)

    @property
    def epsilon(self) -> FloatArray:
        """The fluctuation coefficient of each arm's mean, of shape (K,), or (S, K) with S strata."""
        epsilon = self.fits[0].targeted[0].epsilon
        return epsilon[0] if self.fits[0].data.strata is None else epsilon

    @property
    def diagnostics(self) -> Diagnostics:
        """Reports on positivity, balance, score equations, nuisance fit and truncation."""
        fit = self.fits[0]
        return TMLEDiagnostics(fit.data, fit.nuisances, self.g_bounds, fit.folds.count, fits=self.fits, result=self)

    @property
    def sensitivity(self) -> Sensitivity:
        """Analyses of unmeasured confounding, informative missingness and refutation."""
        return Sensitivity(self, self.fits, self.uses_supplied_predictions, self.estimator)

    @property
    def method(self) -> str:
        """The name of the method, with its number of folds."""
        return _format_method(self.fits[0].folds)

    def format_heading(self) -> list[str]:
        """Return the lines above the table."""
        fit, units, size = self.fits[0], self.units, format_sample_size(self.units)
        for noun, mask in (("treatment", fit.data.recorded_mask), ("outcome", fit.data.outcome.observed_mask)):
            if missing_count := units.included_count - np.count_nonzero(mask):
                size += f", {format_count(missing_count, 'missing ' + noun)}"
        arms = [f"{arm!r} (ey{index})" if len(self.arms) == 2 else repr(arm) for index, arm in enumerate(self.arms)]
        propensity_note = "" if fit.data.known_propensity is None else "; known mechanism"
        truncated_count = np.count_nonzero(fit.get_truncation_mask().any(axis=0) & units.included_mask)
        truncation_note = f", binding in {format_count(truncated_count)}" if truncated_count else ""
        return [
            f"{self.method}: {size}",
            f"Arms {', '.join(arms)}; reference {self.reference!r}{propensity_note}",
            format_g_bounds(fit.targeting.g_bounds) + truncation_note,
        ]


@serializable("point.policy_result")
@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PolicyResult(EstimatorResult):
    """The mean under each policy and their contrasts. Under repeated splits the arrays describe the first."""

    density_ratios: Mapping[str, FloatArray]  # by policy, on the rows of positive weight; zero where Y is missing


def collect_fit_metadata(fits: Sequence[PointFit]) -> dict[str, Any]:
    """Return the fields of a `TMLEResult` that its fits determine."""
    fit, data = fits[0], fits[0].data
    return {
        "fits": tuple(fits),
        **_collect_split_metadata(data, fit.folds, fit.targeting.g_bounds),
        "arms": data.arms,
        "reference": data.arms[fit.reference_index],
        "extra_notes": tuple(fit.get_notes()),
        "dropped_learners": {
            f"{name}: {member.name}": member.error
            for split in fits
            for name, member in split.nuisances.library
            if member.error
        },
    }


def build_arm_result(
    estimator: Any, estimates: Estimates, data: PointData, nuisances: Nuisances, folds: Folds, g_bounds: Bounds | None
) -> EstimatorResult:
    """Return the result of a `PointEstimator` that has no targeting step, with the diagnostics of its nuisances."""
    reference = data.arms[estimator.get_reference_index(data)]
    return EstimatorResult.from_estimates(
        estimates,
        **_collect_split_metadata(data, folds, g_bounds),
        arms=data.arms,
        reference=reference,
        description=describe_arm_fit(type(estimator).__name__, folds.count, data.units, data.arms, reference, g_bounds),
        dropped_learners=nuisances.dropped_learners,
        diagnostics_source=NuisanceDiagnostics(data, nuisances, g_bounds, folds.count),
    )


def describe_arm_fit(
    method: str, fold_count: int, units: Units, arms: Sequence[Any], reference: Any, g_bounds: Bounds | None
) -> tuple[str, str]:
    bounds_note = "" if g_bounds is None else f"; {format_g_bounds(g_bounds)}"
    return (
        f"{method}, {format_fold_count(fold_count)}: {format_sample_size(units)}",
        f"Arms {', '.join(map(repr, arms))}; reference {reference!r}{bounds_note}",
    )


def build_policy_result(policies: PolicyMeans, fits: Sequence[PointFit]) -> PolicyResult:
    fit, rows, ratios, table = fits[0], policies.included_rows, {}, []
    scale, units, g_bounds = fit.data.outcome.scale, fit.data.units, fit.targeting.g_bounds
    weights = units.weights[rows]
    for (label, kernel), means in zip(policies.kernels.items(), fit.targeted, strict=True):
        ratio = ratios[label] = (means.clever_covariates * means.follower_masks)[0, rows]
        epsilon = means.epsilon.item() / (scale.width if fit.targeting.is_linear else 1)  # on the unit scale
        table.append(
            {"policy": label, "mean_ratio": float(ratio @ weights / len(rows)), "max_ratio": float(ratio.max())}
            | summarize_policy(kernel, ratio, weights)
            | {"effective_n": compute_effective_size(ratio * weights), "epsilon": epsilon}
        )
    ratio_note = f"; ratio by {policies.ratio_method.name}" if policies.treatment.doses else ""
    return PolicyResult.from_estimates(
        Estimates.from_repeats([split.compute_estimates() for split in fits]),
        density_ratios=ratios,
        **_collect_split_metadata(fit.data, fit.folds, g_bounds),
        description=(
            f"{_format_method(fit.folds)}: {format_sample_size(units)}",
            f"Policies for {policies.treatment.name!r}{ratio_note}; {format_g_bounds(g_bounds)}",
        ),
        dropped_learners={name: error for split in fits for name, error in split.nuisances.dropped_learners.items()},
        diagnostics_source=PolicyDiagnostics(tuple(table), fits=tuple(fits)),
    )


def _collect_split_metadata(data: PointData, folds: Folds, g_bounds: Bounds | None) -> dict[str, Any]:
    return {"folds": folds.labels, "g_bounds": g_bounds, "q_bounds": (data.outcome.scale.low, data.outcome.scale.high)}


def _format_method(folds: Folds) -> str:
    return "TMLE, in sample" if folds.count == 1 else f"Stacked CV-TMLE, {folds.count} folds"
