"""The two primary claims: accuracy against the truth, and agreement with comparators."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from cleverly.evidence.claims.base import Claim, Margins, build_bias_clause, select_applicable_clauses
from cleverly.evidence.implementations import Implementation
from cleverly.evidence.verdicts import measures
from cleverly.evidence.verdicts.cells import Cell, Clause, Source


@dataclass(frozen=True, kw_only=True)
class Accuracy(Claim):
    """Estimates are nearly unbiased, intervals cover the truth, and standard errors match the empirical SD.

    Parameters
    ----------
    laws, estimands, at, replications, failure_budget, reporting : optional
        The scope and policy of the claim; see `Claim`. The family's default replication count is 1,600.
    bias : float, default 0.25
        The largest absolute bias, in empirical standard deviations.
    coverage : float, default 0.90
        The lowest coverage of the 95% intervals.
    se_ratio : tuple of float, default (0.80, 1.20)
        Margins of the mean standard error divided by the empirical standard deviation.
    comparators : bool, default True
        Judge the comparators as well as the subject.
    """

    table = "accuracy"

    bias: float = 0.25
    coverage: float = 0.90
    se_ratio: Margins = (0.80, 1.20)
    comparators: bool = True

    def cells(self, source: Source) -> Iterator[Cell]:
        clauses = [
            build_bias_clause(self.bias),
            Clause(measures.coverage, self.coverage),
            Clause(measures.se_ratio, *self.se_ratio),
        ]
        yield Cell([source], select_applicable_clauses(clauses, source))

    def scenario_cells(self, sources: Sequence[Source], comparators: Sequence[Implementation]) -> Iterator[Cell]:
        for subject in sources:
            for source in [subject, *_list_comparator_sources(subject, comparators if self.comparators else ())]:
                yield from self.cells(source)


@dataclass(frozen=True, kw_only=True)
class Agreement(Claim):
    """On the same samples, the subject matches each comparator and is not inferior to it.

    Parameters
    ----------
    laws, estimands, at, replications, failure_budget, reporting : optional
        The scope and policy of the claim; see `Claim`. The family's default replication count is 1,600.
    difference : float, default 0.15
        The largest absolute mean difference, in pooled standard deviations.
    rmse_ratio : float, default 1.10
        The largest ratio of the subject's RMSE to the comparator's.
    coverage_difference : float, default -0.025
        The lowest value of the subject's coverage minus the comparator's.
    calibration_excess : float, default 0.05
        How much further from 1 the subject's SE ratio may be than the comparator's.
    targeting_gap : float, default 0.01
        The largest difference in any replication, as a fraction of the root-mean-square targeting update. It
        applies to a comparator that declares `same_targeting`.
    """

    table = "agreement"

    difference: float = 0.15
    rmse_ratio: float = 1.10
    coverage_difference: float = -0.025
    calibration_excess: float = 0.05
    targeting_gap: float = 1e-2

    def pair(self, subject: Source, other: Source) -> Cell:
        """Build the cell that compares the subject with one comparator. A subclass may override it."""
        comparator = other.implementation
        margins = () if comparator.descriptive else (-self.difference, self.difference)
        clauses = [
            Clause(measures.difference, *margins),
            Clause(measures.rmse_ratio, high=self.rmse_ratio),
            Clause(measures.coverage_difference, low=self.coverage_difference),
        ]
        if comparator.same_scale:
            clauses.append(Clause(measures.calibration_excess, high=self.calibration_excess))
        if comparator.same_targeting:
            clauses.append(Clause(measures.targeting_gap, high=self.targeting_gap))
        return Cell([subject, other], select_applicable_clauses(clauses, subject, other))

    def scenario_cells(self, sources: Sequence[Source], comparators: Sequence[Implementation]) -> Iterator[Cell]:
        for source in sources:
            for other in _list_comparator_sources(source, comparators):
                yield self.pair(source, other)


def _list_comparator_sources(source: Source, comparators: Sequence[Implementation]) -> list[Source]:
    """Return the same scenario and estimand from each comparator that supports them."""
    return [
        source.but(implementation=comparator)
        for comparator in comparators
        if comparator.supports_estimand(source.scenario.law.name, source.estimand)
    ]
