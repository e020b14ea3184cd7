"""Compute the verdict of each cell from the replication rows."""

import itertools
import math
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from threadpoolctl import threadpool_limits

from cleverly.evidence.names import FAIL, PASS, PENDING, UNRESOLVED, VERDICTS, SeriesKey
from cleverly.evidence.rows import RowsBySeries
from cleverly.evidence.verdicts.cells import Cell, Clause
from cleverly.evidence.verdicts.draws import Draws, join_replications
from cleverly.evidence.verdicts.intervals import BootstrapRequest, Interval, resolve_intervals

OVERCOVERAGE_THRESHOLD = 0.99

type Variant = Sequence[Draws]  # one `Draws` per source, under one imputation and one perturbation of the truth


@dataclass(frozen=True)
class ClauseResult:
    """A clause's verdict and its interval, widened for failed replications and for numerical error in the truth."""

    clause: Clause
    interval: Interval
    verdict: str
    widening: float = 0.0  # on each side; it does not shrink with more replications

    @property
    def slack(self) -> float:
        return self.clause.compute_slack(self.interval)

    @property
    def relative_slack(self) -> float:
        """The slack divided by the interval's width, which ranks clauses that are on different scales."""
        if not self.clause.has_margin:
            return math.inf
        width = self.interval.high - self.interval.low
        ratio = self.slack / width if width > 0 else math.copysign(math.inf, self.slack)
        return -math.inf if math.isnan(ratio) else min(ratio, 1e4)  # larger ratios differ only by rounding error


@dataclass(frozen=True)
class CellResult:
    """A cell's verdict, with the results of its clauses."""

    cell: Cell
    verdict: str
    clause_results: Sequence[ClauseResult] = ()
    draws: Sequence[Draws] = ()  # one per source, joined, without the failed replications
    count: int = 0  # replications, including the failed ones
    failures: Sequence[tuple[str, int]] = ()  # (message, count), most frequent first

    @property
    def failure_count(self) -> int:
        return sum(count for _, count in self.failures)

    @property
    def exceeds_failure_budget(self) -> bool:
        return self.failure_count > self.cell.failure_budget * self.count + 1e-9

    @property
    def deciding_result(self) -> ClauseResult:
        """The clause with the worst verdict and, among those, the least relative slack."""
        return min(self.clause_results, key=lambda result: (-VERDICTS.index(result.verdict), result.relative_slack))

    @property
    def needs_attention(self) -> bool:
        """Whether the cell does not pass, or passes under a reporting policy that must be removed."""
        return self.verdict != PASS or bool(self.objection)

    @property
    def has_overcoverage(self) -> bool:
        return self.cell.table == "accuracy" and self.measures.get("coverage", 0) > OVERCOVERAGE_THRESHOLD

    @property
    def results_by_measure(self) -> dict[str, ClauseResult]:
        return {result.clause.measure.name: result for result in self.clause_results}

    @property
    def measures(self) -> dict[str, float]:
        """Each measure's value, with its limits as `NAME_low` and `NAME_high`."""
        values: dict[str, float] = {}
        for name, result in self.results_by_measure.items():
            interval = result.interval
            values |= {name: interval.value, f"{name}_low": interval.low, f"{name}_high": interval.high}
        return values

    @property
    def objection(self) -> str:
        """The reason that the cell blocks a release, or "" if it does not."""
        policy = self.cell.reporting
        if self.verdict == PENDING:
            return "its comparator has not run"
        if self.exceeds_failure_budget:
            budget = f"{self.cell.failure_budget * 100:g}%"
            return f"{self.failure_count:,} of {self.count:,} replications failed, over a budget of {budget}"
        if policy is None:
            return "" if self.verdict == PASS else f"needs {self.deciding_result.clause.description}"
        if self.verdict == PASS:
            return "it has turned green, so remove its reporting policy"
        for result in self.clause_results:
            if result.verdict == PASS:
                continue
            measure, value = result.clause.measure, result.interval.value
            worst = policy.worst.get(measure.name)
            if worst is None:
                return f"its reporting policy declares no worst value of {measure.name}"
            if result.clause.is_worse(value, worst, result.interval.unit):
                return f"{measure.label} is {value:.4g}, worse than the {worst:g} that its policy allows"
        return ""


def judge_cells(cells: Sequence[Cell], rows: RowsBySeries, pending: Collection[SeriesKey] = ()) -> list[CellResult]:
    """Judge all cells in one pass, so that they share bootstrap resamples. `pending` lists the series with no rows."""
    read_draws = cache(lambda key, estimand, count: Draws.from_rows(rows[key], estimand, count))
    requests: list[Interval | BootstrapRequest] = []
    partial_results = []  # each with its number of variants
    with np.errstate(all="ignore"), threadpool_limits(1):  # multithreaded BLAS is very slow on a loaded machine
        for cell in cells:
            if any(source.key in pending for source in cell.sources):
                partial_results.append((CellResult(cell, PENDING), 0))
                continue
            joined = join_replications([read_draws(source.key, source.estimand, cell.count) for source in cell.sources])
            source_draws = [
                source.transform(draws) if source.transform else draws
                for source, draws in zip(cell.sources, joined, strict=True)
            ]
            result = _judge_failures(cell, source_draws)
            variants = _build_variants(result, source_draws)
            partial_results.append((result, len(variants)))
            requests += [clause.measure.compute(*variant) for clause in cell.clauses for variant in variants]
        intervals = iter(resolve_intervals(requests))

    results = []
    for result, variant_count in partial_results:
        if result.verdict != PENDING:
            clause_results = [
                _judge_clause(clause, list(itertools.islice(intervals, variant_count)))
                for clause in result.cell.clauses
            ]
            verdict = max([result.verdict, *(clause.verdict for clause in clause_results)], key=VERDICTS.index)
            result = replace(result, verdict=verdict, clause_results=clause_results)
        results.append(result)
    return results


def _judge_failures(cell: Cell, source_draws: list[Draws]) -> CellResult:
    """Return the result before any clause: fail if the failure budget is exceeded or under two replications remain."""
    failed_mask = np.any([draws.failed for draws in source_draws], axis=0)
    messages = Counter(
        next(draws.message[row] or "no estimate" for draws in source_draws if draws.failed[row])
        for row in np.flatnonzero(failed_mask)
    )
    observed = [draws.select_rows(~failed_mask) for draws in source_draws] if failed_mask.any() else source_draws
    result = CellResult(cell, PASS, (), observed, len(failed_mask), messages.most_common())
    return replace(result, verdict=FAIL) if len(observed[0]) < 2 or result.exceeds_failure_budget else result


def _build_variants(result: CellResult, source_draws: list[Draws]) -> list[Variant]:
    """Return the variants on which each clause must pass. The first holds the observed replications.

    The others impute the failed replications with extreme values, and move a simulated truth by its error bound.
    """
    sources, observed = result.cell.sources, result.draws
    if result.verdict == FAIL:
        return [observed] if len(observed[0]) >= 2 else []
    variants = [observed]
    if result.failures:
        imputations = [draws.impute_failures() for draws in source_draws]
        # Sources from one series share their failed fits, so they take the same imputation.
        keys = dict.fromkeys(
            source.key for source, draws in zip(sources, source_draws, strict=True) if draws.failed.any()
        )
        for indices in itertools.product(range(len(imputations[0])), repeat=len(keys)):
            index_by_key = dict(zip(keys, indices, strict=True))
            variants.append(
                [imputed[index_by_key.get(source.key, 0)] for source, imputed in zip(sources, imputations, strict=True)]
            )
    truth_errors = [source.scenario.law.truth(source.estimand).error for source in sources]
    if any(error > 1e-6 * draws.sd for error, draws in zip(truth_errors, observed, strict=True)):
        variants += [
            [_shift_truth(draws, sign * error) for draws, error in zip(variant, truth_errors, strict=True)]
            for variant in variants
            for sign in (-1, 1)
        ]
    return variants


def _shift_truth(draws: Draws, offset: float) -> Draws:
    """Add `offset` to the truth. Failed replications keep their imputed coverage."""
    shifted = draws.altered(shift=-offset)
    return replace(shifted, covered=np.where(draws.failed, draws.covered, shifted.covered))


def _judge_clause(clause: Clause, intervals: list[Interval]) -> ClauseResult:
    """Combine one interval per variant into their hull. The clause is unresolved if their verdicts differ."""
    if not intervals:
        return ClauseResult(clause, Interval(math.nan, math.nan, math.nan, math.nan), FAIL)
    observed, verdicts = intervals[0], set(map(clause.judge_interval, intervals))
    low, high = min(interval.low for interval in intervals), max(interval.high for interval in intervals)
    verdict = verdicts.pop() if len(verdicts) == 1 else UNRESOLVED
    widening = (high - observed.high + observed.low - low) / 2
    return ClauseResult(clause, replace(observed, low=low, high=high), verdict, widening)
