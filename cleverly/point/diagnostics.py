"""`result.diagnostics` of the point-treatment estimators. No report fits a learner.

Under repeated splits, every report but `truncation_curve` describes the first split.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from cleverly import diagnostics
from cleverly.data.arrays import BoolArray, FloatArray
from cleverly.diagnostics import Diagnostics, Report
from cleverly.exceptions import DataError, suppress_warnings
from cleverly.formatting import concatenate_tables
from cleverly.inference import Estimates
from cleverly.inference.estimate import tabulate_estimates
from cleverly.point.data import PointData
from cleverly.point.estimands import Mean, select_arms
from cleverly.point.fit import PointFit
from cleverly.point.nuisances import Nuisances
from cleverly.point.targeting import Bounds
from cleverly.serialization import TRANSIENT, serializable

SCORE_TOLERANCE = 1e-4  # a score this small, in standard errors of its mean, cannot affect inference
DEFAULT_LOWER_BOUNDS = (0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.2)


@dataclass(frozen=True, eq=False, repr=False)
class NuisanceDiagnostics(Diagnostics):
    """The reports that need only the nuisance predictions, and so serve any estimator of arm means.

    It holds the rows of the sample, so it must not be `@serializable`: a saved result omits it.
    """

    data: PointData
    nuisances: Nuisances
    g_bounds: Bounds | None  # None when there is no propensity score
    fold_count: int

    def support(self) -> Report:
        data, g_bounds = self.data, self._get_g_bounds("support")
        bounded = (propensity := self.nuisances.joint_propensity).clip(*g_bounds)
        return diagnostics.build_support_report(
            data.arms, propensity, 1 / bounded, data.follower_masks, bounded != propensity, data.units, g_bounds
        )

    def overlap(self, arm: Any = None, bins: int = 20) -> Report:
        self._get_g_bounds("overlap")  # raises if there is no propensity score
        data = self.data
        return diagnostics.build_overlap_report(
            data.treatment.name, data.arms, self.nuisances.treatment, data.arm_masks, data.units, arm, bins
        )

    def balance(self) -> Report:
        data, g_bounds = self.data, self._get_g_bounds("balance")
        weights = 1 / self.nuisances.joint_propensity.clip(*g_bounds)
        return diagnostics.build_balance_report(data.covariates, data.arms, weights, data.follower_masks, data.units)

    def nuisance_fit(self) -> Report:
        return diagnostics.build_nuisance_fit_report(
            self._list_predictions(), self.data.units, self.data.outcome.scale, self.fold_count
        )

    def learners(self) -> Report:
        return _report_library(self.nuisances)

    def _get_g_bounds(self, report_name: str) -> Bounds:
        if self.g_bounds is None:
            self.reject_report(report_name, "this estimator has no propensity score")
        return self.g_bounds

    def _list_predictions(self) -> Iterator[tuple[str, FloatArray, FloatArray, BoolArray]]:
        """Yield each standard nuisance's name, response, prediction at the observed treatment, and row mask."""
        data, predictions, outcome = self.data, self.nuisances.predictions, self.data.outcome
        if "outcome" in predictions:
            predicted = select_arms(predictions["outcome"], [Mean(None)], data)[0]
            yield "outcome", outcome.column.values, predicted, outcome.observed_mask & data.recorded_mask
        if "treatment" in predictions:
            for index in [1] if len(data.arms) == 2 else range(len(data.arms)):  # of two arms, the first is redundant
                name, indicator = f"treatment[{data.arm_names[index]}]", data.arm_masks[index].astype(float)
                yield name, indicator, predictions["treatment"][index], data.recorded_mask
        if outcome.response is not None and "response" in predictions:
            predicted = select_arms(predictions["response"], [Mean(None)], data)[0]
            yield "response", outcome.response.values, predicted, data.recorded_mask
        if data.recorded is not None and "recorded" in predictions:
            yield "recorded", data.recorded.values, predictions["recorded"][0], data.units.included_mask


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class TargetingDiagnostics(Diagnostics):
    """The reports of the targeting step, for any target parameter."""

    fits: tuple[PointFit, ...] = field(default=(), metadata=TRANSIENT)

    def learners(self) -> Report:
        return _report_library(self._get_first_fit("learners").nuisances)

    def score_equations(self) -> Report:
        fit, tables = self._get_first_fit("score_equations"), []
        data = fit.data
        factor = data.outcome.scale.width / data.units.included_count
        for means in fit.targeted:
            initial_score, score = (
                means.compute_residuals(data, values if values.ndim == 2 else values[0]) @ means.weights * factor
                for values in (means.initial, means.targeted)
            )
            epsilon = means.epsilon[0] if len(means.epsilon) == 1 else [np.nan] * len(score)
            labels = [means.parameter.describe_mean(data, name) for name in means.names]
            tables.append({"mean": labels, "epsilon": epsilon, "initial_score": initial_score, "score": score})
        columns = concatenate_tables(tables)
        pairs = list(zip(columns["score"], np.sqrt(fit.compute_means().variances).tolist(), strict=True))
        columns["score_over_std_error"] = [score / std_error if std_error else 0.0 for score, std_error in pairs]
        columns["solved"] = [abs(score) <= SCORE_TOLERANCE * std_error for score, std_error in pairs]
        return diagnostics.build_score_report(columns, ["mean"], ["initial_score", "score"])

    def truncation_curve(self, bounds: Iterable[Any] | None = None) -> Report:
        fit = self._get_first_fit("truncation_curve")
        data, (fitted_lower, fitted_upper) = fit.data, fit.targeting.g_bounds
        if bounds is None:
            known = data.known_propensity
            limit = fitted_upper if known is None else known[:, data.units.included_mask].min()
            grid = {fitted_lower, *(lower for lower in DEFAULT_LOWER_BOUNDS if lower < limit)}
            bounds = [(lower, fitted_upper) for lower in sorted(grid)]
        if not isinstance(bounds, Iterable) or not (pairs := [data.resolve_g_bounds(entry) for entry in bounds]):
            raise DataError(f"bounds must be a list of values of g_bounds, such as [0.01, 0.05], not {bounds!r}.")

        # Bounds that clip the denominators alike share one targeting step. A collaborative fit, or a further
        # parameter, may clip other probabilities too.
        minimum, maximum = 0.0, 1.0
        if type(fit) is PointFit and len(fit.plan.parameters) == 1:
            denominators = [split.plan.parameters[0].get_denominators(split.nuisances) for split in self.fits]
            minimum, maximum = min(map(np.min, denominators)), max(map(np.max, denominators))
        fitted_limits, tables, entries = (max(fitted_lower, minimum), min(fitted_upper, maximum)), {}, []
        for lower, upper in pairs:
            if (limits := (max(lower, minimum), min(upper, maximum))) not in tables:
                tables[limits] = self._tabulate_estimates(None if limits == fitted_limits else (lower, upper))
            entries.append(((lower, upper), *tables[limits]))
        note = "Each interval is for a bound fixed beforehand. None allows for choosing one from this curve."
        return diagnostics.build_truncation_report(entries, [note])

    def _tabulate_estimates(self, g_bounds: Bounds | None) -> tuple[dict[str, Any], Any]:
        """Return the estimates under `g_bounds` (None is as fitted), and the fraction of rows truncated."""
        fits = self.fits
        if g_bounds is not None:
            fits = tuple(replace(fit, targeting=replace(fit.targeting, g_bounds=g_bounds)) for fit in fits)
        with suppress_warnings():
            estimates = Estimates.from_repeats([fit.compute_estimates() for fit in fits])
        truncated_fraction = estimates.units.compute_mean(fits[0].get_truncation_mask().any(axis=0).astype(float))
        return tabulate_estimates(estimates.entries, include_plugin=True), truncated_fraction

    def _get_first_fit(self, report_name: str) -> PointFit:
        if not self.fits:
            self.reject_report(report_name, "a loaded policy result keeps no sample")
        return self.fits[0]


@dataclass(frozen=True, eq=False, repr=False)
class TMLEDiagnostics(NuisanceDiagnostics, TargetingDiagnostics):
    """The reports of a targeted estimator of arm means."""


@serializable("point.policy_diagnostics")
@dataclass(frozen=True, eq=False, repr=False)
class PolicyDiagnostics(TargetingDiagnostics):
    """The reports of `TMLE(policies=...)`."""

    rows: tuple[dict[str, Any], ...]  # one per policy

    def policies(self) -> Report:
        return diagnostics.build_policy_report(self.rows, ["policy"])

    def support(self) -> Report:
        return self.policies()


def _report_library(nuisances: Nuisances) -> Report:
    return diagnostics.build_learner_report(
        [
            {
                "nuisance": name,
                "member": member.name,
                "weight": member.weight,
                "risk": member.risk,
                "dropped": member.error,
            }
            for name, member in nuisances.library
        ]
    )
