"""`Study`: laws, a subject, and claims, which expand into cells and the series of fits that those need."""

import itertools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from cleverly.evidence.claims.base import Claim
from cleverly.evidence.implementations import Implementation, Method
from cleverly.evidence.laws.base import BaseLaw
from cleverly.evidence.names import SeriesKey, describe_unknown_name, match_wildcard
from cleverly.evidence.scenarios import Scenario, Series
from cleverly.evidence.verdicts.cells import Amendment, Cell, Reporting, Source
from cleverly.exceptions import DeclarationError

MAX_FAILURE_BUDGET = 0.05
MAX_REPLICATIONS = 20_000_000
REPLAY_TOLERANCE = 1e-8


@dataclass(frozen=True, eq=False, kw_only=True)
class Study:
    """A simulation study. A study file assigns one to `study`, and the file's docstring is its aim.

    Parameters
    ----------
    laws : sequence of Law or Sampler
        The data-generating processes, with distinct names.
    subject : callable, estimator, Method or RFunction
        The implementation under test.
    n : int or sequence of int
        Sample sizes.
    seed : int
        Root of every seed stream.
    claims : sequence of Claim
        The properties to check. Each expands into cells, including its controls.
    comparators : sequence, default ()
        Further implementations, of the same types as `subject`, fitted on the same samples.
    grid : mapping of str to sequence, default {}
        Values of law parameters and of the subject's settings. Each combination with a size is a scenario.
    replications : int, optional
        The replication count of claims that declare none. By default each claim family has its own.
    limits : sequence of str, default ()
        Limitations of the study, for its page.
    amendments : sequence of Amendment, default ()
        Changes that were declared after results had been seen.
    failure_budget : float, default 0.0
        The fraction of replications that may fail, at most 0.05.
    time_limit : float, default 600.0
        Timeout of one fit, in seconds.
    replay_tolerance : float, default 1e-8
        The largest difference allowed between a stored and a replayed estimate, in standard errors.
    replay_reason : str, default ""
        The justification, which is required for a `replay_tolerance` above the default.
    name, file, aim, sources, replication_override : optional
        Set by the harness when it loads the study file. Do not pass them.

    Raises
    ------
    DeclarationError
        If an argument is invalid, or two laws or implementations have the same name.
    """

    laws: Sequence[BaseLaw]
    subject: Any
    n: int | Sequence[int]
    seed: int
    claims: Sequence[Claim]
    comparators: Sequence[Any] = ()
    grid: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    replications: int | None = None
    limits: Sequence[str] = ()
    amendments: Sequence[Amendment] = ()
    failure_budget: float = 0.0
    time_limit: float = 600.0
    replay_tolerance: float = REPLAY_TOLERANCE
    replay_reason: str = ""
    # A workspace sets these when it loads the file.
    name: str = "study"
    file: str = ""
    aim: str = ""
    sources: Mapping[str, bytes] = field(default_factory=dict, repr=False)  # files in studies/ and registry/
    replication_override: int | None = None  # takes precedence over every claim's count

    def __post_init__(self) -> None:
        for name, item_type in (("laws", BaseLaw), ("claims", Claim), ("amendments", Amendment), ("limits", str)):
            items = getattr(self, name)
            if not isinstance(items, list | tuple) or not all(isinstance(item, item_type) for item in items):
                raise DeclarationError(f"{name} must be a list of {item_type.__name__.removeprefix('Base')} instances")
        if not self.laws or not self.claims:
            raise DeclarationError("laws and claims must not be empty")
        if not isinstance(self.seed, int):
            raise DeclarationError(f"seed must be an integer, not {self.seed!r}")
        if not self.time_limit > 0:
            raise DeclarationError(f"time_limit must be a positive number of seconds, not {self.time_limit}")
        if not self.replay_tolerance <= REPLAY_TOLERANCE and not self.replay_reason:
            raise DeclarationError(f"a replay_tolerance above {REPLAY_TOLERANCE:g} needs a replay_reason")
        for name, values in self.grid.items():
            if isinstance(values, str) or not hasattr(values, "__len__") or not len(values):
                raise DeclarationError(f"grid[{name!r}] must be a non-empty list of values, not {values!r}")
        implementations = [
            fit if isinstance(fit, Implementation) else Method(fit) for fit in (self.subject, *self.comparators)
        ]
        object.__setattr__(self, "subject", implementations[0])
        object.__setattr__(self, "comparators", implementations[1:])
        _require_unique("laws", [law.name for law in self.laws], 'name each, as in Law("name", ...)')
        _require_unique("implementations", [method.name for method in implementations], "use Method(..., name=...)")

    @cached_property
    def factors(self) -> dict[str, Sequence[Any]]:
        """The levels of `n` and of each grid variable."""
        return {"n": list(self.n) if isinstance(self.n, Sequence) else [self.n], **self.grid}

    @cached_property
    def cells(self) -> list[Cell]:
        cells = [cell for claim in self.claims for cell in self._expand_claim(claim)]
        _require_unique("cells", [cell.id for cell in cells], "two claims of the same family overlap")
        extensions = [amendment for amendment in self.amendments if amendment.to is not None]
        for cell in cells:
            counts = [extension.to for extension in extensions if match_wildcard(extension.cells, cell.id)]
            if counts not in ([], [cell.count]) and self.replication_override is None:
                raise DeclarationError(
                    f"{cell.id} has {cell.count} replications, but is extended to {counts}; "
                    "declare one extension at most, with `to` equal to the cell's replications"
                )
        return cells

    @cached_property
    def series(self) -> dict[SeriesKey, Series]:
        """The fits to run. Cells with the same scenario and implementation share one series."""
        requests: dict[SeriesKey, list[tuple[int, Source]]] = {}
        for cell in self.cells:
            for source in cell.sources:
                requests.setdefault(source.key, []).append((cell.count, source))
        series = {}
        for key, series_requests in requests.items():
            counts, sources = zip(*series_requests, strict=True)
            first, requested_estimands = sources[0], {source.estimand for source in sources}
            if not all(_has_identical_fits(first, source) for source in sources):
                raise DeclarationError(f"two different laws, settings or methods are both named {key[1]} in {key[0]}")
            estimands = tuple(estimand for estimand in first.scenario.law.scales if estimand in requested_estimands)
            extras = tuple(sorted({extra for source in sources for extra in source.extras}))
            series[key] = Series(first.scenario, first.implementation, self.seed, max(counts), estimands, extras)
        return series

    def iter_scenarios(self, laws: Sequence[str | BaseLaw] | None = None) -> Iterator[Scenario]:
        """Cross `laws` (by default the study's) with every combination of the `factors`."""
        laws_by_name = {law.name: law for law in self.laws}
        for law in self.laws if laws is None else laws:
            if isinstance(law, str) and law not in laws_by_name:
                raise DeclarationError(describe_unknown_name("law", law, laws_by_name))
            scenario = Scenario(laws_by_name[law] if isinstance(law, str) else law, 1, self.subject)
            for values in itertools.product(*self.factors.values()):
                yield scenario.at(**dict(zip(self.factors, values, strict=True)))

    def validate(self) -> None:
        """Derive every true value, column role and efficiency bound, so that an error is raised before any fit."""
        for series in self.series.values():
            law = series.scenario.law
            try:
                for estimand in series.estimands:
                    law.truth(estimand)
            except DeclarationError as error:
                raise DeclarationError(f"law {law.name!r}: {error}") from error
            if isinstance(series.implementation, Method):
                series.implementation.bind(law, series.scenario.settings)
        for clause in (clause for cell in self.cells for clause in cell.clauses):
            if clause.measure.prepare:
                clause.measure.prepare()

    def _expand_claim(self, claim: Claim) -> list[Cell]:
        scenarios = [scenario.at(**claim.at) for scenario in self.iter_scenarios(claim.laws)]
        targets = dict.fromkeys(estimand for scenario in scenarios for estimand in scenario.law.scales)
        for estimand in set(claim.estimands or ()) - targets.keys():
            raise DeclarationError(f"{claim.family}: {describe_unknown_name('target', estimand, targets)}")
        cells: dict[str, Cell] = {}  # by id, because `claim.at` can map several grid points to one scenario
        for scenario in scenarios:
            sources = [
                Source(scenario, self.subject, estimand)
                for estimand in scenario.law.scales
                if (claim.estimands is None or estimand in claim.estimands)
                and self.subject.supports_estimand(scenario.law.name, estimand)
            ]
            for cell in claim.scenario_cells(sources, self.comparators) if sources else ():
                cell = self._complete_cell(cell, claim)
                cells[cell.id] = cell
        if not cells:
            raise DeclarationError(f"the {claim.family} claim has no cell: it matches no estimand or no comparator")
        for policy in [claim.reporting] if isinstance(claim.reporting, Reporting) else claim.reporting:
            matching_ids = [cell_id for cell_id in cells if match_wildcard(policy.cells, cell_id)]
            if not matching_ids:
                raise DeclarationError(f"Reporting: {describe_unknown_name('cell', policy.cells, cells)}")
            cells |= {cell_id: replace(cells[cell_id], reporting=policy) for cell_id in matching_ids}
        return list(cells.values())

    def _complete_cell(self, cell: Cell, claim: Claim) -> Cell:
        """Validate a cell of `claim`, and fill in the fields that the claim and the study determine."""
        counts = (self.replication_override, claim.replications, self.replications, claim.default_replications)
        count = next(count for count in counts if count is not None)
        if not isinstance(count, int) or not 2 <= count <= MAX_REPLICATIONS:
            raise DeclarationError(f"replications must be an integer from 2 to {MAX_REPLICATIONS:,}, not {count!r}")
        budget = self.failure_budget if claim.failure_budget is None else claim.failure_budget
        if not 0 <= budget <= MAX_FAILURE_BUDGET:
            raise DeclarationError(f"failure_budget must be between 0 and {MAX_FAILURE_BUDGET}, not {budget}")
        if not any(clause.has_margin for clause in cell.clauses):
            raise DeclarationError(f"a cell of the {claim.family} claim has no margin, so it cannot fail")
        for clause, source in itertools.product(cell.clauses, cell.sources):
            if not source.implementation.provides(clause.measure.needs):
                raise DeclarationError(
                    f"{claim.family} measures {clause.measure.label}, but {source.implementation.name} "
                    f"declares interval={source.implementation.interval!r}"
                )
        return replace(
            cell,
            table=claim.table,
            family=claim.family,
            estimand=cell.estimand or cell.sources[0].estimand,
            count=min(count, *(source.implementation.replications or count for source in cell.sources)),
            failure_budget=budget,
        )


def _has_identical_fits(first: Source, second: Source) -> bool:
    """Whether two sources with the same key can share rows. Keys come from reprs, which distinct objects can share."""
    is_same_law = first.scenario.law.default_parameters is second.scenario.law.default_parameters
    if not is_same_law or first.implementation is not second.implementation:
        return False
    left, right = (source.scenario.get_settings(first.implementation) for source in (first, second))
    return left.keys() == right.keys() and all(_is_equal_setting(left[name], right[name]) for name in left)


def _is_equal_setting(left: Any, right: Any) -> bool:
    if isinstance(left, int | float):
        return left == right
    return left is right or (not callable(left) and type(left) is type(right) and repr(left) == repr(right))


def _require_unique(plural_noun: str, names: list[str], remedy: str) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise DeclarationError(f"{count} {plural_noun} are named {name!r}; {remedy}")
