"""`Claim`, the base class of every claim family, and helpers that build clauses and sources."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from cleverly.evidence.implementations import Implementation
from cleverly.evidence.laws.base import BaseLaw
from cleverly.evidence.verdicts import measures
from cleverly.evidence.verdicts.cells import Cell, Clause, Reporting, Source

type Overrides = Mapping[str, Any]  # new values of n, a law's parameters or the subject's settings
type Margins = tuple[float, float]


@dataclass(frozen=True, kw_only=True)
class Claim:
    """Base class of the claim families. To define a family, subclass it and implement `cells`.

    The first line of the subclass's docstring describes the family on the study's page.

    Parameters
    ----------
    laws : sequence of str or Law, optional
        Names of the study's laws, or further laws. The default is all of the study's laws.
    estimands : collection of str, optional
        The estimands to judge, in each law that has them. The default is all.
    at : mapping, default {}
        New values of `n`, law parameters or the subject's settings, applied to every scenario of the claim.
    replications : int, optional
        The replication count. The default is the study's, or else the family's.
    failure_budget : float, optional
        The fraction of replications that may fail, at most 0.05. The default is the study's.
    reporting : Reporting or sequence of Reporting, default ()
        Policies that publish matching red cells without blocking a release.
    """

    table: ClassVar[str] = "properties"
    default_replications: ClassVar[int] = 1600

    laws: Sequence[str | BaseLaw] | None = None
    estimands: Collection[str] | None = None
    at: Overrides = field(default_factory=dict)
    replications: int | None = None
    failure_budget: float | None = None
    reporting: Reporting | Sequence[Reporting] = ()

    @property
    def family(self) -> str:
        """The class name as lowercase words, which starts the id of each cell."""
        return re.sub(r"(?<=[a-z])(?=[A-Z])", " ", type(self).__name__).lower()

    @property
    def about(self) -> str:
        return (type(self).__doc__ or "").strip().split("\n")[0]

    def cells(self, source: Source) -> Iterable[Cell]:
        """Generate the cells for one estimand of the subject in one scenario.

        Parameters
        ----------
        source : Source
            The subject's replications. `source.scenario.n` is the sample size, and `source.at(...)` selects another
            size, law parameter or setting.

        Returns
        -------
        iterable of Cell
        """
        raise NotImplementedError

    def scenario_cells(self, sources: Sequence[Source], comparators: Sequence[Implementation]) -> Iterator[Cell]:
        """Generate the cells of one scenario. Override this for cells that span estimands or use a comparator."""
        for source in sources:
            yield from self.cells(source)


def build_bias_clause(margin: float, *, outside: bool = False) -> Clause:
    return Clause(measures.bias, -margin, margin, outside)


def select_applicable_clauses(clauses: Iterable[Clause], *sources: Source) -> list[Clause]:
    """Drop each clause that needs an output, such as a standard error, that some source does not provide."""
    return [
        clause for clause in clauses if all(source.implementation.provides(clause.measure.needs) for source in sources)
    ]
