"""The reports that several estimators share, built from arrays. There are K arms and n rows."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from cleverly.data import Design, OutcomeScale, Units
from cleverly.data.arrays import BoolArray, FloatArray
from cleverly.diagnostics.metrics import (
    compute_calibration_curve,
    compute_effective_size,
    compute_prediction_metrics,
    compute_standardized_differences,
)
from cleverly.diagnostics.report import Report, make_dot_plotter, make_line_plotter
from cleverly.exceptions import CapabilityError, DataError
from cleverly.formatting import REFERENCE_LINE_STYLE, Columns, concatenate_tables, escape_label
from cleverly.validation import check_integer


def build_support_report(
    arms: Sequence[Any],
    probabilities: FloatArray,
    inverse_weights: FloatArray,
    follower_masks: BoolArray,
    truncated_masks: BoolArray,
    units: Units,
    g_bounds: tuple[float, float],
) -> Report:
    """Summarize each arm's untruncated P(arm, observed | W) and its followers' weights. Arrays are (K, n)."""
    weights = inverse_weights * units.weights * follower_masks
    included_probabilities = probabilities[:, units.included_mask]
    columns = {
        "arm": arms,
        "followers": follower_masks.sum(axis=1),
        "effective_size": [compute_effective_size(arm_weights) for arm_weights in weights],
        "largest_weight_share": weights.max(axis=1) / weights.sum(axis=1),
        "g_min": included_probabilities.min(axis=1),
        "g_median": np.median(included_probabilities, axis=1),
        "g_max": included_probabilities.max(axis=1),
        "share_truncated": units.compute_mean(truncated_masks.astype(float)),
    }
    note = f"g is P(arm, observed | W) over all rows, before g_bounds=({g_bounds[0]:.3g}, {g_bounds[1]:.3g})."
    return Report("Support", columns, make_dot_plotter(["arm"], ["share_truncated"]), [note])


def build_overlap_report(
    treatment_name: Hashable,
    arms: Sequence[Any],
    propensities: FloatArray,
    arm_masks: BoolArray,
    units: Units,
    arm: Any,
    bins: int,
) -> Report:
    """Tabulate the histogram of the propensity score of `arm` within each arm. Arrays are (K, n)."""
    check_integer("bins", bins, 1)
    arm = arms[-1] if arm is None else arm
    if arm not in arms:
        raise DataError(f"arm={arm!r} is not one of the arms {list(arms)}.")
    propensity, edges, tables = propensities[arms.index(arm)].clip(0, 1), np.linspace(0, 1, bins + 1), []
    for label, mask in zip(arms, arm_masks, strict=True):
        counts, _ = np.histogram(propensity, edges, weights=units.weights * mask)
        tables.append({"arm": [label] * bins, "lower": edges[:-1], "upper": edges[1:], "share": counts / counts.sum()})

    def plot_histograms(table: pd.DataFrame, ax: Any) -> None:
        for label, rows in table.groupby("arm", sort=False):
            ax.stairs(rows.share, edges, fill=True, alpha=0.45, label=escape_label(label))
        ax.set(xlabel=escape_label(f"P({treatment_name} = {arm} | W)"), ylabel="share of the arm")
        ax.legend(title=escape_label(treatment_name))

    return Report("Overlap", concatenate_tables(tables), plot_histograms)


def build_balance_report(
    covariates: Design, arms: Sequence[Any], inverse_weights: FloatArray, follower_masks: BoolArray, units: Units
) -> Report:
    """Tabulate standardized differences between each arm's followers and the sample. Arrays are (K, n)."""
    terms = [
        term
        for column in covariates.columns
        for term in ([f"{column.name}={level}" for level in column.levels[1:]] if column.levels else [column.name])
    ]
    follower_weights = units.weights * follower_masks
    group_weights = np.concatenate([follower_weights, follower_weights * inverse_weights])
    differences = compute_standardized_differences(covariates.to_matrix()[1:], group_weights, units.weights)
    before, after = differences.T.reshape(2, -1)
    row_arms = [arm for arm in arms for _ in terms]
    columns = {"covariate": terms * len(arms), "arm": row_arms, "before": before, "after": after}
    plotter = make_dot_plotter(["covariate", "arm"], ["before", "after"], (-0.1, 0, 0.1))
    return Report("Balance before and after weighting", columns, plotter)


def build_nuisance_fit_report(
    regressions: Iterable[tuple[str, FloatArray, FloatArray, BoolArray]],
    units: Units,
    outcome_scale: OutcomeScale,
    fold_count: int,
) -> Report:
    """Tabulate prediction metrics from each nuisance model's name and (n,) response, predictions and row mask."""
    samples = {
        name: (observed[mask], predicted[mask], units.weights[mask]) for name, observed, predicted, mask in regressions
    }
    rows = [
        {"nuisance": name, "rows": len(sample[0]), **compute_prediction_metrics(*sample)}
        for name, sample in samples.items()
    ]

    def plot_calibration(_: pd.DataFrame, ax: Any) -> None:
        for name, sample in samples.items():
            curve = compute_calibration_curve(*sample)
            ax.plot(*(outcome_scale.to_unit(curve) if name == "outcome" else curve), "o-", label=escape_label(name))
        ax.axline((0.5, 0.5), slope=1, **REFERENCE_LINE_STYLE)
        ax.set(xlabel="predicted, by decile (outcome on the unit scale)", ylabel="observed")
        ax.legend()

    note = "In sample, so the metrics are optimistic." if fold_count == 1 else "Out of fold."
    return Report("Nuisance fit", pd.DataFrame(rows), plot_calibration, [note])


def build_learner_report(rows: Sequence[Mapping[str, Any]]) -> Report:
    """Tabulate `SuperLearner` members, from rows with the keys nuisance, member, weight, risk and dropped."""
    if not rows:
        raise CapabilityError("diagnostics.learners() is unavailable: no nuisance model of this fit is a SuperLearner.")
    return Report("Library", pd.DataFrame(rows), make_dot_plotter(["nuisance", "member"], ["weight"]))


def build_policy_report(rows: Sequence[Mapping[str, Any]], label_columns: Sequence[str]) -> Report:
    """Tabulate modified treatment policies, from rows that hold `label_columns` and `mean_ratio`."""
    return Report("Policies", pd.DataFrame(rows), make_dot_plotter(label_columns, ["mean_ratio"]))


def build_score_report(
    columns: Columns | pd.DataFrame, label_columns: Sequence[str], value_columns: Sequence[str] = ("epsilon",)
) -> Report:
    """Report the score equations of the targeting step, with a plot of `value_columns`."""
    return Report("Score equations", columns, make_dot_plotter(label_columns, value_columns))


def build_truncation_report(
    entries: Iterable[tuple[tuple[float, float], Columns, float]], notes: Sequence[str] = ()
) -> Report:
    """Tabulate estimates against `g_bounds`, from (bounds, table of estimates, fraction truncated) entries."""
    tables = [
        {"lower": lower, "upper": upper, **columns, "share_truncated": truncated_fraction}
        for (lower, upper), columns, truncated_fraction in entries
    ]
    plotter = make_line_plotter("lower", "estimate", "estimand", log_scale=True)
    return Report("Truncation curve", concatenate_tables(tables), plotter, notes)
