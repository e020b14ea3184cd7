"""The quantities that clauses bound, and the builders `average`, `share`, `smooth` and `largest` for new ones.

A measure's function receives one `Draws` per source of its cell, joined on the replication. `Draws` has the arrays
`error`, `lower` and `upper` (each minus the truth), `std_error`, `covered`, `rejected`, `move` and `extras[name]`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cleverly.evidence.laws.formulas import Array
from cleverly.evidence.verdicts.draws import Draws
from cleverly.evidence.verdicts.intervals import (
    TAIL_PROBABILITY,
    BootstrapRequest,
    Interval,
    compute_clopper_pearson_limits,
    compute_t_interval,
)

# Interval methods, as the page names them.
STUDENT_T, BINOMIAL, EXACT = "Student t", "Clopper-Pearson", "every replication"
BOOTSTRAP, ONE_SIDED_BOOTSTRAP = "percentile bootstrap", "one-sided paired bootstrap"


@dataclass(frozen=True)
class Measure:
    """A Monte Carlo quantity with its interval method.

    Parameters
    ----------
    name : str
        The key in JSON output and in a `Reporting` policy.
    label : str
        The text on a page.
    compute : callable
        Maps one `Draws` per source to an interval, or to a request for a bootstrap.
    method : str
        The name of the interval method.
    needs : {"estimate", "interval", "std_error"}, default "estimate"
        The output that the measure requires of an implementation.
    ideal : float, optional
        The value for a correct estimator, which `plan` uses to size a study.
    unit : str, default ""
        The name of the unit that margins are multiples of, such as "SD".
    prepare : callable, optional
        Called before the run to derive quantities from the law, so that an error is raised early.
    """

    name: str
    label: str
    compute: Callable[..., Interval | BootstrapRequest]
    method: str
    needs: str = "estimate"
    ideal: float | None = None
    unit: str = ""
    prepare: Callable[[], Any] | None = None


def get_tail_probability(method: str) -> float:
    """Return the probability beyond each limit of an interval computed by `method`."""
    return 2 * TAIL_PROBABILITY if method == ONE_SIDED_BOOTSTRAP else TAIL_PROBABILITY


def average(name: str, label: str, values: Callable[..., Array], **options: Any) -> Measure:
    """Build the mean of one number per replication, with a Student t interval.

    Parameters
    ----------
    name, label : str
        The measure's key in JSON, and its text on a page.
    values : callable
        Maps one `Draws` per source to an array with one number per replication.
    **options
        `needs`, `ideal`, `unit` and `prepare`; see `Measure`.

    Returns
    -------
    Measure
    """
    return Measure(name, label, lambda *sources: compute_t_interval(values(*sources)), STUDENT_T, **options)


def share(name: str, label: str, hits: Callable[..., Array], **options: Any) -> Measure:
    """Build the proportion of replications in which a condition holds, with a Clopper-Pearson interval.

    Parameters
    ----------
    name, label : str
        The measure's key in JSON, and its text on a page.
    hits : callable
        Maps one `Draws` per source to a boolean array with one entry per replication.
    **options
        `needs`, `ideal`, `unit` and `prepare`; see `Measure`.

    Returns
    -------
    Measure
    """

    def compute_interval(*sources: Draws) -> Interval:
        indicator = hits(*sources)
        for draws in sources:  # a failed row takes its imputed indicator, whichever columns `hits` uses
            indicator = np.where(draws.failed, draws.covered, indicator)
        low, high = compute_clopper_pearson_limits(indicator.sum(), len(indicator))
        mcse = float(indicator.std() / np.sqrt(len(indicator)))
        return Interval(float(indicator.mean()), float(low), float(high), mcse=mcse)

    return Measure(name, label, compute_interval, BINOMIAL, **options)


def smooth(
    name: str,
    label: str,
    columns: Callable[..., Sequence[Array]],
    statistic: Callable[..., Any],
    method: str = BOOTSTRAP,
    **options: Any,
) -> Measure:
    """Build a smooth function of column means, with a percentile bootstrap of whole replications.

    Parameters
    ----------
    name, label : str
        The measure's key in JSON, and its text on a page.
    columns : callable
        Maps one `Draws` per source to a sequence of arrays, each with one number per replication.
    statistic : callable
        Vectorised function of the columns' means, with one argument per column.
    method : str, default "percentile bootstrap"
        With "one-sided paired bootstrap", each limit is a one-sided 99% bound.
    **options
        `needs`, `ideal`, `unit` and `prepare`; see `Measure`.

    Returns
    -------
    Measure
    """
    tail = get_tail_probability(method)
    return Measure(name, label, lambda *draws: BootstrapRequest(columns(*draws), statistic, tail), method, **options)


def largest(name: str, label: str, values: Callable[..., Array], **options: Any) -> Measure:
    """Build the maximum over the replications, for a bound that must hold in every one. It has no interval.

    Parameters
    ----------
    name, label : str
        The measure's key in JSON, and its text on a page.
    values : callable
        Maps one `Draws` per source to an array with one number per replication.
    **options
        `needs`, `ideal`, `unit` and `prepare`; see `Measure`.

    Returns
    -------
    Measure
    """
    return Measure(name, label, lambda *sources: Interval(*[float(np.max(values(*sources)))] * 3), EXACT, **options)


def _build_coverage_difference_columns(subject: Draws, other: Draws) -> list[Array]:
    return [subject.covered * 1.0 - other.covered]


def _build_sd_columns(draws: Draws) -> list[Array]:
    """Return two columns whose means `_compute_sd` converts to the SD of the errors, with divisor R - 1."""
    centred = (draws.error - draws.error.mean()) * np.sqrt(len(draws) / (len(draws) - 1))
    return [centred, centred**2]


def _build_se_ratio_columns(draws: Draws, *_: Draws) -> list[Array]:
    return [draws.std_error, *_build_sd_columns(draws)]


def _compute_sd(first_moment: Array, second_moment: Array) -> Array:
    return np.sqrt(second_moment - first_moment**2)


def _compute_se_ratio(mean_std_error: Array, first_moment: Array, second_moment: Array) -> Array:
    return mean_std_error / _compute_sd(first_moment, second_moment)


def _compute_mean_difference(subject: Draws, other: Draws) -> Interval:
    pooled_sd = float(np.sqrt((subject.sd**2 + other.sd**2) / 2))
    return compute_t_interval(subject.error - other.error, pooled_sd)


def _compute_targeting_gaps(subject: Draws, other: Draws) -> Array:
    """Return |subject - comparator| over the RMS targeting update, or infinity if targeting changes nothing."""
    rms_update = np.sqrt(np.mean(subject.move**2))
    if rms_update > 1e-6 * subject.sd:
        return np.round(np.abs(subject.error - other.error) / rms_update, 9)
    return np.array(np.inf)


def _is_inside_band(*sources: Draws) -> Array:
    return np.all([np.abs(draws.error) <= draws.extras["critical_value"] * draws.std_error for draws in sources], 0)


# Measures of the first source.
bias = Measure(
    "bias", "bias", lambda draws, *_: compute_t_interval(draws.error, draws.sd), STUDENT_T, ideal=0.0, unit="SD"
)
coverage = share("coverage", "coverage", lambda draws, *_: draws.covered, needs="interval", ideal=0.95)
rejection = share("rejection", "rejection rate", lambda draws, *_: draws.rejected, needs="interval", ideal=0.05)
se_ratio = smooth("se_ratio", "SE ratio", _build_se_ratio_columns, _compute_se_ratio, needs="std_error", ideal=1.0)

# Paired measures of two sources: the subject, and a comparator or control.
difference = Measure("difference", "mean difference", _compute_mean_difference, STUDENT_T, ideal=0.0, unit="pooled SD")
rmse_ratio = smooth(
    "rmse_ratio",
    "RMSE ratio",
    lambda subject, other: [subject.error**2, other.error**2],
    lambda subject_mse, other_mse: np.sqrt(subject_mse / other_mse),
    ONE_SIDED_BOOTSTRAP,
    ideal=1.0,
)
coverage_difference = smooth(
    "coverage_difference",
    "coverage difference",
    _build_coverage_difference_columns,
    lambda mean: mean,
    ONE_SIDED_BOOTSTRAP,
    needs="interval",
    ideal=0.0,
)
calibration_excess = smooth(
    "calibration_excess",
    "calibration excess",
    lambda subject, other: _build_se_ratio_columns(subject) + _build_se_ratio_columns(other),
    lambda *means: np.abs(_compute_se_ratio(*means[:3]) - 1) - np.abs(_compute_se_ratio(*means[3:]) - 1),
    ONE_SIDED_BOOTSTRAP,
    needs="std_error",
    ideal=0.0,
)
targeting_gap = largest("targeting_gap", "largest gap over the targeting move", _compute_targeting_gaps)
coverage_gain = smooth(
    "coverage_gain", "coverage gain", _build_coverage_difference_columns, lambda mean: mean, needs="interval"
)

# Joint measures of one source per estimand.
pointwise_coverage = share(
    "joint_coverage",
    "joint coverage",
    lambda *sources: np.all([draws.covered for draws in sources], axis=0),
    needs="interval",
)
band_coverage = share("joint_coverage", "joint coverage", _is_inside_band, needs="std_error", ideal=0.95)


def build_slope_measures(sizes: Sequence[int]) -> list[Measure]:
    """Build the least-squares slopes of log SD and of log mean SE on log n. The cell has one source per size."""
    centred = np.log(sizes) - np.log(sizes).mean()
    weights = centred / (centred @ centred)
    return [
        smooth(
            "sd_slope",
            "slope of log SD",
            lambda *sources: [column for draws in sources for column in _build_sd_columns(draws)],
            lambda *means: weights @ np.log(_compute_sd(np.array(means[::2]), np.array(means[1::2]))),
            ideal=-0.5,
        ),
        smooth(
            "se_slope",
            "slope of log mean SE",
            lambda *sources: [draws.std_error for draws in sources],
            lambda *means: weights @ np.log(means),
            needs="std_error",
            ideal=-0.5,
        ),
    ]


def build_efficiency_measures(compute_bound: Callable[[], float]) -> list[Measure]:
    """Build the ratios of the SD and of the mean SE to the efficient standard error, `compute_bound()`."""
    return [
        smooth(
            "sd_over_bound",
            "SD over the bound",
            _build_sd_columns,
            lambda *means: _compute_sd(*means) / compute_bound(),
            ideal=1.0,
            prepare=compute_bound,
        ),
        smooth(
            "se_over_bound",
            "mean SE over the bound",
            lambda draws: [draws.std_error],
            lambda mean: mean / compute_bound(),
            needs="std_error",
            ideal=1.0,
        ),
    ]
