"""Cells, their clauses and sources, and the policies that declare exceptions to the gate.

A clause is the single definition behind its verdict, its sizing and its text on the page.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

from cleverly.evidence.implementations import Implementation
from cleverly.evidence.names import FAIL, PASS, UNRESOLVED, SeriesKey, describe_unknown_name
from cleverly.evidence.scenarios import Scenario
from cleverly.evidence.verdicts.draws import Draws
from cleverly.evidence.verdicts.intervals import Interval
from cleverly.evidence.verdicts.measures import Measure
from cleverly.exceptions import DeclarationError

AMENDMENT_KINDS = ("margin", "removal", "demotion", "seed", "law", "extension")


@dataclass(frozen=True)
class Clause:
    """The requirement that a measure's 99% Monte Carlo interval lies within margins.

    A clause with neither margin is shown on the page, and always passes.

    Parameters
    ----------
    measure : Measure
        A measure of `cleverly.evidence.measures`, or one built with its builders.
    low : float, default -inf
        The lower margin, in the measure's unit.
    high : float, default inf
        The upper margin, in the measure's unit.
    outside : bool, default False
        Require the interval to lie entirely outside the margins, as for a control.

    Raises
    ------
    DeclarationError
        If `low` exceeds `high`.
    """

    measure: Measure
    low: float = -math.inf
    high: float = math.inf
    outside: bool = False

    def __post_init__(self) -> None:
        if not self.low <= self.high:
            raise DeclarationError(f"the margins of {self.measure.label} are empty: low={self.low}, high={self.high}")

    @property
    def has_margin(self) -> bool:
        return math.isfinite(self.low) or math.isfinite(self.high)

    def get_margins(self, unit: float) -> tuple[float, float]:
        """Return the margins on the scale of the measure's value."""
        low, high = (margin * unit if math.isfinite(margin) else margin for margin in (self.low, self.high))
        return low, high

    def judge_interval(self, interval: Interval) -> str:
        """Return pass, fail, or unresolved if `interval` contains a margin."""
        if not self.has_margin:
            return PASS
        if not interval.low <= interval.high:  # a limit is NaN
            return FAIL
        low, high = self.get_margins(interval.unit)
        is_inside = low <= interval.low and interval.high <= high
        is_outside = interval.high < low or high < interval.low
        if is_inside or is_outside:
            return PASS if is_outside == self.outside else FAIL
        return UNRESOLVED

    def compute_slack(self, interval: Interval) -> float:
        """Return how far `interval` can shift and still pass. It is negative if the interval does not pass."""
        low, high = self.get_margins(interval.unit)
        if self.outside:
            return max(low - interval.high, interval.low - high)
        return min(interval.low - low, high - interval.high)

    def is_worse(self, value: float, reference: float, unit: float = 1.0) -> bool:
        """Whether `value` has less slack than `reference`, or is NaN."""
        slack, reference_slack = (self.compute_slack(Interval(x, x, x, unit)) for x in (value, reference))
        return not slack >= reference_slack

    @property
    def description(self) -> str:
        label, unit = self.measure.label, f" {self.measure.unit}".rstrip()
        if not self.has_margin:
            return f"{label} (descriptive)"
        if math.isinf(self.high):
            return f"{label} {'below' if self.outside else 'at least'} {self.low:g}{unit}"
        if math.isinf(self.low):
            return f"{label} {'above' if self.outside else 'at most'} {self.high:g}{unit}"
        margins = f"±{self.high:g}" if self.low == -self.high else f"{self.low:g} to {self.high:g}"
        return f"{label} {'beyond' if self.outside else 'within'} {margins}{unit}"


@dataclass(frozen=True)
class Source:
    """The replications of one estimand, from one implementation in one scenario, that a cell measures."""

    scenario: Scenario
    implementation: Implementation
    estimand: str
    extras: tuple[str, ...] = ()  # further numbers that every replication must report
    transform: Callable[[Draws], Draws] | None = None  # applied before measuring, as in a control

    @property
    def key(self) -> SeriesKey:
        return self.scenario.name, self.implementation.name

    def at(self, **changes: Any) -> Source:
        """Return the same estimand in another scenario.

        Parameters
        ----------
        **changes
            New values of `n`, the law's parameters or the subject's settings.

        Returns
        -------
        Source
        """
        return replace(self, scenario=self.scenario.at(**changes))

    def but(self, **fields: Any) -> Source:
        """Return a copy with `fields` replaced. The claims in `registry/`, which users copy, call it by this name."""
        return replace(self, **fields)


@dataclass(frozen=True)
class Reporting:
    """A policy that publishes matching red cells without blocking a release.

    The gate still fails if such a cell gets worse than `worst`, exceeds its failure budget, or turns green.

    Parameters
    ----------
    reason : str
        The explanation that the page shows.
    worst : mapping of str to float
        The worst value allowed for each measure that does not pass.
    cells : str, default "*"
        Pattern of cell ids, with `*` as the only wildcard.

    Raises
    ------
    DeclarationError
        If `reason` or `worst` is empty.
    """

    reason: str
    worst: Mapping[str, float]
    cells: str = "*"

    def __post_init__(self) -> None:
        if not self.reason.strip() or not self.worst:
            raise DeclarationError("Reporting needs a reason, and in `worst` a value for each measure that is red")


@dataclass(frozen=True)
class Amendment:
    """A declared change that `gate --against` would otherwise reject. The study's page shows it.

    Parameters
    ----------
    change : {"margin", "removal", "demotion", "seed", "law", "extension"}
        The kind of change.
    reason : str
        The justification that the page shows.
    cells : str, default "*"
        Pattern of cell ids, with `*` as the only wildcard.
    to : int, optional
        The new replication count of an "extension". An unresolved cell may be extended once.

    Raises
    ------
    DeclarationError
        If `change` is unknown, `reason` is empty, or `to` does not match `change`.
    """

    change: str
    reason: str
    _: KW_ONLY
    cells: str = "*"
    to: int | None = None

    def __post_init__(self) -> None:
        if self.change not in AMENDMENT_KINDS:
            raise DeclarationError(describe_unknown_name("amendment kind", self.change, AMENDMENT_KINDS))
        if not self.reason.strip():
            raise DeclarationError("an Amendment needs a non-empty reason")
        if (self.change == "extension") != (self.to is not None):
            raise DeclarationError("`to` is required for change='extension', and is invalid for any other change")


@dataclass(frozen=True)
class Cell:
    """The unit that gets one verdict: clauses that must hold for some sources.

    Parameters
    ----------
    sources : sequence of Source
        The replications to measure. Each measure receives one `Draws` per source, joined on the replication.
    clauses : sequence of Clause
        The requirements. The cell takes the verdict of its worst clause.
    case : str, default ""
        Text that distinguishes the cells of one claim, scenario and estimand. It is part of the cell's id.
    role : {"positive", "control"}, default "positive"
        A control is a deliberately broken case, which passes when the check detects the defect.
    estimand : str, default ""
        The estimand's label on the page. The default is the first source's estimand.
    table, family, count, failure_budget, reporting : optional
        Set by the study from the claim. Do not pass them.
    """

    sources: Sequence[Source]
    clauses: Sequence[Clause]
    case: str = ""
    role: str = "positive"
    estimand: str = ""
    table: str = "properties"
    family: str = ""
    count: int = 0
    failure_budget: float = 0.0
    reporting: Reporting | None = None

    @property
    def scenario(self) -> str:
        return self.sources[0].scenario.name

    @property
    def implementation(self) -> str:
        """The last source's implementation, which in an agreement cell is the comparator."""
        return self.sources[-1].implementation.name

    @property
    def id(self) -> str:
        return " / ".join(filter(None, (self.family, self.scenario, self.estimand, self.implementation, self.case)))
