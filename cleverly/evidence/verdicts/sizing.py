"""The probability that a cell passes at any replication count, extrapolated from its intervals at one count.

A proportion is modelled as binomial, and any other measure as normal with a standard error proportional to
1 / sqrt(count). A cell's probability is the product of its clauses' probabilities.
"""

import math
from dataclasses import replace

import numpy as np
from scipy import special

from cleverly.evidence.names import PASS
from cleverly.evidence.verdicts.intervals import Interval, compute_clopper_pearson_limits
from cleverly.evidence.verdicts.judge import CellResult, ClauseResult
from cleverly.evidence.verdicts.measures import BINOMIAL, get_tail_probability

STUDY_PASS_PROBABILITY = 0.99  # the target for all cells of a study together
RESOLUTION_PROBABILITY = 0.9  # the target for a count that is suggested to resolve an unresolved cell
CANDIDATE_COUNTS = tuple(
    int(step * 10**power) for power in range(2, 6) for step in (1, 1.2, 1.6, 2, 2.4, 3, 4, 5, 6, 8)
)


def compute_pass_probability(result: CellResult, count: int, *, assume_ideal: bool) -> float:
    """Return the probability that the cell passes on `count` new replications.

    Each measure's true value is taken to be its observed value. With `assume_ideal`, it is taken to be a correct
    estimator's value wherever the observed interval contains that value.
    """
    if result.exceeds_failure_budget or not result.clause_results:
        return 0.0
    return math.prod(
        _compute_clause_probability(clause_result, result.count, count, assume_ideal)
        for clause_result in result.clause_results
    )


def find_passing_count(result: CellResult, probability: float, *, assume_ideal: bool) -> int | None:
    """Return the smallest candidate count at which the cell passes with `probability`, or None."""
    for count in CANDIDATE_COUNTS:
        if compute_pass_probability(result, count, assume_ideal=assume_ideal) >= probability:
            return count
    return None


def find_failing_count(result: ClauseResult, observed_count: int) -> int | None:
    """Return the smallest candidate count at which a clause would fail at its observed value, or None."""
    negated = replace(result, clause=replace(result.clause, outside=not result.clause.outside))
    for count in CANDIDATE_COUNTS:
        if _compute_clause_probability(negated, observed_count, count) >= RESOLUTION_PROBABILITY:
            return count
    return None


def _compute_clause_probability(
    result: ClauseResult, observed_count: int, count: int, assume_ideal: bool = False
) -> float:
    clause, observed = result.clause, result.interval
    is_binomial = clause.measure.method == BINOMIAL
    if not clause.has_margin or not (is_binomial or 0 < observed.mcse < math.inf):
        return float(clause.judge_interval(observed) == PASS)
    mean, ideal = observed.value, clause.measure.ideal
    if assume_ideal and ideal is not None and observed.low <= ideal <= observed.high:
        mean = ideal if clause.judge_interval(Interval(ideal, ideal, ideal, observed.unit)) == PASS else mean
    low, high = clause.get_margins(observed.unit)
    tightening = -result.widening if clause.outside else result.widening
    low, high = low + tightening, high - tightening

    if is_binomial:
        radius = 8 * math.sqrt(count * mean * (1 - mean)) + 2  # the probability beyond it is negligible
        successes = np.arange(max(0, int(count * mean - radius)), min(count, int(count * mean + radius)) + 1)
        lower, upper = compute_clopper_pearson_limits(successes, count)
        pass_mask = (upper < low) | (lower > high) if clause.outside else (low <= lower) & (upper <= high)
        return float(np.diff(special.bdtr(successes, count, mean), prepend=0) @ pass_mask)

    sd = observed.mcse * math.sqrt(observed_count / count)
    half_width = sd * special.ndtri(1 - get_tail_probability(clause.measure.method))
    if clause.outside:
        return float(special.ndtr((low - half_width - mean) / sd) + special.ndtr((mean - high - half_width) / sd))
    return max(0.0, float(special.ndtr((high - half_width - mean) / sd) - special.ndtr((low + half_width - mean) / sd)))
