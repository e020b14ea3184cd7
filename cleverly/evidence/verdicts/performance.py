"""Performance measures with their Monte Carlo standard errors (Morris, White and Crowther 2019)."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from cleverly.evidence.implementations import Implementation
from cleverly.evidence.laws.formulas import Array
from cleverly.evidence.rows import RowsBySeries
from cleverly.evidence.scenarios import Series
from cleverly.evidence.verdicts.draws import Draws, join_replications

type ValueAndMcse = tuple[float, float]

MEASURE_LABELS = {
    "bias": "bias",
    "relative_bias": "relative bias",
    "empirical_se": "empirical SE",
    "mse": "MSE",
    "rmse": "RMSE",
    "model_se": "model SE",
    "model_se_error": "% error in model SE",
    "precision_gain": "% precision gain over the subject",
    "coverage": "coverage",
    "bias_eliminated_coverage": "bias-eliminated coverage",
    "power": "power",
    "width": "mean width",
}
COLUMNS = ["scenario", "estimand", "implementation", "replications", "failed", "measure", "value", "mcse"]


def build_performance_table(all_series: Iterable[Series], rows: RowsBySeries) -> pd.DataFrame:
    """Return one row per scenario, estimand, implementation and measure. Failed replications are excluded."""
    records = []
    for series in all_series:
        if series.key not in rows:
            continue
        scenario, implementation = series.scenario, series.implementation
        subject_key = (scenario.name, scenario.subject.name)
        for estimand in series.estimands:
            draws = Draws.from_rows(rows[series.key], estimand, series.count)
            observed = draws.select_rows(~draws.failed)
            if len(observed) < 2:
                continue
            with np.errstate(all="ignore"):
                values = _compute_measures(observed, implementation)
                if subject_key != series.key and subject_key in rows:
                    subject = Draws.from_rows(rows[subject_key], estimand, series.count)
                    subject, comparator = join_replications([subject.select_rows(~subject.failed), observed])
                    if len(subject) >= 2:
                        values["precision_gain"] = _compute_precision_gain(subject, comparator)
            prefix = (scenario.name, estimand, implementation.name, len(observed), int(draws.failed.sum()))
            records += [(*prefix, name, *map(float, values[name])) for name in MEASURE_LABELS if name in values]
    return pd.DataFrame(records, columns=COLUMNS)


def _compute_measures(draws: Draws, implementation: Implementation) -> dict[str, ValueAndMcse]:
    count, sd = len(draws), np.float64(draws.sd)
    mse, mse_mcse = _estimate_mean(draws.error**2)
    values = {
        "bias": _estimate_mean(draws.error),
        "empirical_se": (sd, sd / np.sqrt(2 * (count - 1))),
        "mse": (mse, mse_mcse),
        "rmse": (np.sqrt(mse), mse_mcse / (2 * np.sqrt(mse))),
    }
    if (np.abs(draws.truth) > 1e-9 * sd).all():
        values["relative_bias"] = _estimate_mean(draws.error / draws.truth)
    if implementation.provides("std_error"):
        model_se = np.sqrt(np.mean(draws.std_error**2))
        model_se_variance = np.var(draws.std_error**2, ddof=1) / (4 * count * model_se**2)
        values["model_se"] = model_se, np.sqrt(model_se_variance)
        relative_mcse = np.sqrt(model_se_variance / model_se**2 + 1 / (2 * (count - 1)))
        values["model_se_error"] = 100 * (model_se / sd - 1), 100 * model_se / sd * relative_mcse
    if implementation.provides("interval"):
        values["coverage"], values["power"] = _estimate_proportion(draws.covered), _estimate_proportion(draws.rejected)
        values["bias_eliminated_coverage"] = _estimate_proportion(draws.altered(shift=-draws.error.mean()).covered)
        values["width"] = _estimate_mean(draws.upper - draws.lower)
    return values


def _compute_precision_gain(subject: Draws, comparator: Draws) -> ValueAndMcse:
    variance_ratio = (np.float64(subject.sd) / comparator.sd) ** 2
    correlation = np.corrcoef(subject.error, comparator.error)[0, 1]
    mcse = 200 * variance_ratio * np.sqrt(max(0, 1 - correlation**2) / (len(subject) - 1))
    return 100 * (variance_ratio - 1), mcse


def _estimate_mean(values: Array) -> ValueAndMcse:
    return values.mean(), values.std(ddof=1) / np.sqrt(len(values))


def _estimate_proportion(indicator: Array) -> ValueAndMcse:
    proportion = indicator.mean()
    return proportion, np.sqrt(proportion * (1 - proportion) / len(indicator))
