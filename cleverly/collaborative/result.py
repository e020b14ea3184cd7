"""The result of `CTMLE.fit`, and the plug-in diagnostic that R `ctmle` reports as its variance."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from cleverly.collaborative.selection import Selection
from cleverly.collaborative.selector import SelectedFit
from cleverly.data import Design
from cleverly.exceptions import CapabilityError
from cleverly.inference import Interval
from cleverly.inference.result import format_fold_count
from cleverly.optimization import COLLINEARITY_TOLERANCE, compute_gram_matrix, solve_symmetric_systems
from cleverly.point import TMLEResult
from cleverly.serialization import serializable


@serializable("collaborative.ctmle_result")
@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class CTMLEResult(TMLEResult):
    """A `TMLEResult` whose ``predictions.treatment`` is the working propensity model that the strategy built.

    Attributes
    ----------
    record : Selection, DerivativeRecord or AdaptiveRecord
        The strategy's record of the first repeat.
    selection : Selection
        The same record, for a strategy that selects.
    """

    @property
    def record(self) -> Any:
        """The strategy's record of the first repeat: a `Selection`, `DerivativeRecord` or `AdaptiveRecord`."""
        return getattr(self.fits[0], "record", None)

    @property
    def selection(self) -> Selection:
        """The search of the first repeat; each of `repeats` has its own. Raises `CapabilityError` if there is none."""
        if not isinstance(self.record, Selection):
            raise CapabilityError("The strategies 'derivative' and 'oat' have no selection. Use result.record.")
        return self.record

    @property
    def method(self) -> str:
        """The name of the estimator, with its number of folds."""
        return f"Collaborative TMLE, {format_fold_count(self.fits[0].folds.count)}"

    def format_notes(self) -> list[str]:
        """Return the notes of a `TMLEResult`, and the plug-in standard error of each estimate without an interval."""
        errors = [f"{name} {estimate.plugin_std_error:.4g}" for name, estimate in self.items() if estimate.withheld]
        if not errors:
            return super().format_notes()
        band_note = " There is no band." if len(errors) == len(self) > 1 else ""
        return [*super().format_notes(), f"plugin_std_error, a diagnostic only: {', '.join(errors)}.{band_note}"]


class LogisticPlugin(NamedTuple):
    """An estimate with a diagnostic standard error and interval. Neither accounts for the selection."""

    estimate: float
    plugin_logistic_std_error: float
    plugin_logistic_interval: Interval


def logistic_plugin(result: CTMLEResult) -> dict[str, LogisticPlugin]:
    """Compute the plug-in variance of R ``ctmle``, which has a term for fitting a logistic propensity model.

    With X the intercept and the selected covariates, and g the bounded P(A = 1 | W), the curve of arm a gains::

        mean(I_a (Y - Q*) d(1 / g_a) / d beta)'  mean(g (1 - g) X X')^-1  (A - g) X

    That term is the effect of estimating beta only if the treatment learner is `GLM()`. The result does not account
    for the selection, so it is a diagnostic and not a confidence statement.

    Parameters
    ----------
    result : CTMLEResult
        A fit of the strategy "greedy", "ordered" or "discrete", with two arms, ``n_folds=1``, and no ``weights`` or
        ``delta``.

    Returns
    -------
    dict
        For each arm mean and for the ATE, a named tuple of `estimate`, `plugin_logistic_std_error` and
        `plugin_logistic_interval`.

    Raises
    ------
    CapabilityError
        If `result` does not meet these requirements, or estimates neither "ey" nor "ate".
    """
    fit = _get_supported_fit(result)
    data, arm_means, names = fit.data, fit.targeted[0], fit.record.selected_covariates
    columns = tuple(column for column in data.treatment_covariates.columns if column.name in names)
    terms, g = Design(columns, data.covariates.row_count).to_matrix(), 1 / arm_means.clever_covariates[1]
    terms[1:] -= terms[1:].mean(axis=1, keepdims=True)
    information = compute_gram_matrix(terms, g - g * g)
    residuals = (data.scaled_outcome - arm_means.targeted) * arm_means.follower_masks
    gradients = (residuals * (arm_means.clever_covariates - 1)) @ terms.T * [[1], [-1]]
    solutions, _ = solve_symmetric_systems(information[None], gradients[None], COLLINEARITY_TOLERANCE)
    coefficients = solutions[0] * data.outcome.scale.width  # (2, p): of the propensity score's equations, by arm
    treatment_residual, diagnostics = data.arm_masks[1] - g, {}
    for name, estimand in fit.plan.estimands.items():
        if estimand.family in ("ey", "ate"):
            estimate = result[name]
            first, *rest = (coefficients[mean.arm] for mean in estimand.means)
            curve = estimate.influence_curve + (first - sum(rest)) @ terms * treatment_residual
            std_error = float(curve.std(ddof=1) / np.sqrt(len(curve)))
            interval = estimate.build_interval(estimate.reference_distribution.critical_value * std_error)
            diagnostics[name] = LogisticPlugin(estimate.estimate, std_error, interval)
    return diagnostics


def _get_supported_fit(result: Any) -> SelectedFit:
    fit = getattr(result, "fits", (None,))[0]
    if not isinstance(fit, SelectedFit) or fit.record.strategy not in ("greedy", "ordered", "discrete"):
        raise CapabilityError("logistic_plugin needs a CTMLE result of the strategy 'greedy', 'ordered' or 'discrete'.")
    units = fit.data.units
    requirements = {
        "two arms": len(fit.data.arms) == 2,
        "n_folds=1": fit.folds.count == 1,
        "no weights": not units.is_weighted and units.included_count == len(units.included_mask),
        "no delta=": fit.data.outcome.response is None,
        "'ey' or 'ate' among its estimands": not fit.plan.families.isdisjoint(("ey", "ate")),
    }
    if unmet := [requirement for requirement, is_met in requirements.items() if not is_met]:
        raise CapabilityError(f"logistic_plugin needs a fit with {' and '.join(unmet)}. Use plugin_interval.")
    return fit
