"""Claims about the estimates themselves: consistency, convergence rate, efficiency and per-replication bounds."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass

import numpy as np

from cleverly.evidence.claims.base import Claim, Margins, Overrides, build_bias_clause, select_applicable_clauses
from cleverly.evidence.implementations import Implementation
from cleverly.evidence.names import describe_unknown_name
from cleverly.evidence.verdicts import measures
from cleverly.evidence.verdicts.cells import Cell, Clause, Source
from cleverly.evidence.verdicts.draws import Draws
from cleverly.exceptions import DeclarationError


@dataclass(frozen=True)
class Robustness(Claim):
    """There is no bias while enough nuisance models are correct. The control misspecifies more, and must be biased.

    Parameters
    ----------
    wrong : mapping
        Maps the setting of each nuisance model to a misspecified value.
    laws, estimands, at, replications, failure_budget, reporting : optional
        The scope and policy of the claim; see `Claim`. The family's default replication count is 1,000.
    survives : sequence of sequence of str, optional
        Sets of keys of `wrong` that may be misspecified together without bias. The default is each key alone.
    breaks : sequence of sequence of str, optional
        Sets of keys of `wrong` whose joint misspecification must cause bias. The default is all keys together.
    bias : float, default 0.25
        The margin of the absolute bias, in empirical standard deviations.
    se_ratio : tuple of float, default (0.1, 10.0)
        Margins of the mean standard error divided by the empirical standard deviation.
    """

    default_replications = 1000

    wrong: Overrides
    _: KW_ONLY
    survives: Sequence[Sequence[str]] | None = None
    breaks: Sequence[Sequence[str]] | None = None
    bias: float = 0.25
    se_ratio: Margins = (0.1, 10.0)

    def cells(self, source: Source) -> Iterator[Cell]:
        survives = self.survives or [[name] for name in self.wrong]
        breaks = self.breaks or [list(self.wrong)]
        for overlap in set(map(frozenset, survives)) & set(map(frozenset, breaks)):
            raise DeclarationError(f"Robustness: {sorted(overlap)} is in both `survives` and `breaks`")
        clauses = [build_bias_clause(self.bias), Clause(measures.se_ratio, *self.se_ratio)]
        for name_sets, role_clauses, role in (
            (survives, select_applicable_clauses(clauses, source), "positive"),
            (breaks, [build_bias_clause(self.bias, outside=True)], "control"),
        ):
            for names in name_sets:
                for name in set(names) - set(self.wrong):
                    raise DeclarationError(f"Robustness: {describe_unknown_name('key of `wrong`', name, self.wrong)}")
                misspecified = source.at(**{name: self.wrong[name] for name in names})
                yield Cell([misspecified], role_clauses, f"{' and '.join(names)} wrong", role)


@dataclass(frozen=True)
class Necessity(Claim):
    """With a given step there is no bias. The control omits the step, and must be biased.

    Parameters
    ----------
    step : str
        Name of the step, such as "targeting", for the cell ids.
    without : mapping
        The settings, law parameters or `n` that omit the step.
    laws, estimands, at, replications, failure_budget, reporting : optional
        The scope and policy of the claim; see `Claim`. The family's default replication count is 1,000.
    bias : float, default 0.25
        The margin of the absolute bias, in empirical standard deviations.
    """

    default_replications = 1000

    step: str
    without: Overrides
    _: KW_ONLY
    bias: float = 0.25

    def cells(self, source: Source) -> Iterator[Cell]:
        yield Cell([source], [build_bias_clause(self.bias)], f"with {self.step}")
        control_clause = build_bias_clause(self.bias, outside=True)
        yield Cell([source.at(**self.without)], [control_clause], f"without {self.step}", "control")


@dataclass(frozen=True)
class RootN(Claim):
    """The empirical SD and the mean standard error both decrease at the rate 1 / sqrt(n).

    Parameters
    ----------
    sizes : sequence of int
        Three or more distinct sample sizes.
    laws, estimands, at, replications, failure_budget, reporting : optional
        The scope and policy of the claim; see `Claim`. The family's default replication count is 600.
    slope : tuple of float, default (-0.625, -0.375)
        Margins of the slopes of log SD and of log mean standard error on log n.
    """

    family = "root-n rate"
    default_replications = 600

    sizes: Sequence[int]
    _: KW_ONLY
    slope: Margins = (-0.625, -0.375)

    def cells(self, source: Source) -> Iterator[Cell]:
        sizes = sorted(set(self.sizes))
        if len(sizes) < 3:
            raise DeclarationError(f"RootN needs three or more distinct sizes, not {list(self.sizes)}")
        clauses = [Clause(slope, *self.slope) for slope in measures.build_slope_measures(sizes)]
        yield Cell([source.at(n=n) for n in sizes], select_applicable_clauses(clauses, source), f"up to n={sizes[-1]}")


@dataclass(frozen=True, kw_only=True)
class Efficiency(Claim):
    """The empirical SD attains the law's efficiency bound. The control adds noise, and must exceed the bound.

    Parameters
    ----------
    laws, estimands, at, replications, failure_budget, reporting : optional
        The scope and policy of the claim; see `Claim`. The family's default replication count is 2,400.
    ratio : tuple of float, default (0.90, 1.10)
        Margins of the empirical SD, and of the mean standard error, divided by the efficient standard error.
    noise : float, default 0.75
        The SD of the noise that the control adds to each estimate, in efficient standard errors.
    """

    default_replications = 2400

    ratio: Margins = (0.90, 1.10)
    noise: float = 0.75

    def cells(self, source: Source) -> Iterator[Cell]:
        def compute_bound() -> float:
            return source.scenario.law.efficient_sd(source.estimand) / source.scenario.n**0.5

        def add_noise(draws: Draws) -> Draws:
            noise_sd = self.noise * compute_bound()
            noise = np.random.default_rng(0).normal(0, noise_sd, len(draws))
            return draws.altered(shift=noise, stretch=np.hypot(1, noise_sd / draws.std_error))

        ratios = measures.build_efficiency_measures(compute_bound)
        clauses = select_applicable_clauses([Clause(ratio, *self.ratio) for ratio in ratios], source)
        yield Cell([source], clauses)
        control_clauses = [Clause(clause.measure, high=clause.high, outside=True) for clause in clauses]
        yield Cell([source.but(transform=add_noise)], control_clauses, f"noise of {self.noise:g} SE added", "control")


@dataclass(frozen=True)
class Probe(Claim):
    """Diagnostic values that an implementation reports stay within their bounds in every replication.

    Parameters
    ----------
    implementation : Method or RFunction
        Reports the values as extra keywords of its `Estimate`.
    bounds : mapping of str to float
        The upper bound of each named value.
    laws, estimands, at, replications, failure_budget, reporting : optional
        The scope and policy of the claim; see `Claim`. The family's default replication count is 20.
    """

    default_replications = 20

    implementation: Implementation
    bounds: Mapping[str, float]

    def cells(self, source: Source) -> Iterator[Cell]:
        def build_clause(name: str, bound: float) -> Clause:
            return Clause(measures.largest(name, f"largest {name}", lambda draws: draws.extras[name]), high=bound)

        probe_source = source.but(implementation=self.implementation, extras=tuple(self.bounds))
        yield Cell([probe_source], [build_clause(name, bound) for name, bound in self.bounds.items()])
