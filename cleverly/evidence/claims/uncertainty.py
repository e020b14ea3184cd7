"""Claims about standard errors, confidence intervals, simultaneous bands and tests."""

from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cache

import numpy as np
from scipy import special
lazy from scipy.optimize import brentq

from cleverly.evidence.claims.base import Claim, Margins, Overrides
from cleverly.evidence.implementations import Implementation
from cleverly.evidence.laws.formulas import Array
from cleverly.evidence.verdicts import measures
from cleverly.evidence.verdicts.cells import Cell, Clause, Source
from cleverly.exceptions import DeclarationError


@dataclass(frozen=True, kw_only=True)
class Calibration(Claim):
    """Standard errors closely match the empirical SD. The control shrinks them, which must be detected.

    Parameters
    ----------
    laws, estimands, at, replications, failure_budget, reporting : optional
        The scope and policy of the claim; see `Claim`. The family's default replication count is 6,000.
    se_ratio : tuple of float, default (0.93, 1.07)
        Margins of the mean standard error divided by the empirical standard deviation.
    coverage : tuple of float, default (0.92, 0.98)
        Margins of the coverage of the 95% intervals.
    shrink : float, default 0.70
        The factor by which the control multiplies each standard error.
    """

    default_replications = 6000

    se_ratio: Margins = (0.93, 1.07)
    coverage: Margins = (0.92, 0.98)
    shrink: float = 0.70

    def cells(self, source: Source) -> Iterator[Cell]:
        yield Cell([source], [Clause(measures.se_ratio, *self.se_ratio), Clause(measures.coverage, *self.coverage)])
        control = source.but(transform=lambda draws: draws.altered(stretch=self.shrink))
        control_clause = Clause(measures.se_ratio, self.se_ratio[0], outside=True)
        yield Cell([control], [control_clause], f"SE times {self.shrink:g}", "control")


@dataclass(frozen=True)
class Overfitting(Claim):
    """Cross-fitting keeps a flexible learner's intervals valid. The control fits in sample, and must understate the SE.

    Parameters
    ----------
    in_sample : mapping
        The settings that disable cross-fitting.
    laws, estimands, at, replications, failure_budget, reporting : optional
        The scope and policy of the claim; see `Claim`. The family's default replication count is 1,600.
    se_ratio : tuple of float, default (0.85, 1.20)
        Margins of the mean standard error divided by the empirical standard deviation.
    coverage_gain : float, default 0.15
        The smallest paired gain in coverage over the control.
    control_se_ratio : float, default 0.75
        The largest SE ratio at which the control passes.
    """

    in_sample: Overrides
    _: KW_ONLY
    se_ratio: Margins = (0.85, 1.20)
    coverage_gain: float = 0.15
    control_se_ratio: float = 0.75

    def cells(self, source: Source) -> Iterator[Cell]:
        control = source.at(**self.in_sample)
        clauses = [Clause(measures.se_ratio, *self.se_ratio), Clause(measures.coverage_gain, self.coverage_gain)]
        yield Cell([source, control], clauses, "cross-fitted")
        yield Cell([control], [Clause(measures.se_ratio, high=self.control_se_ratio)], "in sample", "control")


@dataclass(frozen=True)
class Clusters(Claim):
    """Cluster-robust intervals are calibrated. The control treats units as independent, and must understate the SE.

    Parameters
    ----------
    independent : mapping
        The settings that make the subject ignore the clusters.
    laws, estimands, at, replications, failure_budget, reporting : optional
        The scope and policy of the claim; see `Claim`. The family's default replication count is 6,000.
    se_ratio : tuple of float, default (0.93, 1.07)
        Margins of the mean standard error divided by the empirical standard deviation.
    coverage : tuple of float, default (0.92, 0.98)
        Margins of the coverage of the 95% intervals.
    coverage_gain : float, default 0.03
        The smallest paired gain in coverage over the control.
    control_se_ratio : float, default 0.80
        The largest SE ratio at which the control passes.
    """

    default_replications = 6000

    independent: Overrides
    _: KW_ONLY
    se_ratio: Margins = (0.93, 1.07)
    coverage: Margins = (0.92, 0.98)
    coverage_gain: float = 0.03
    control_se_ratio: float = 0.80

    def cells(self, source: Source) -> Iterator[Cell]:
        control = source.at(**self.independent)
        clauses = [
            Clause(measures.se_ratio, *self.se_ratio),
            Clause(measures.coverage, *self.coverage),
            Clause(measures.coverage_gain, self.coverage_gain),
        ]
        yield Cell([source, control], clauses, "cluster-robust")
        yield Cell([control], [Clause(measures.se_ratio, high=self.control_se_ratio)], "independent SE", "control")


@dataclass(frozen=True)
class Testing(Claim):
    """The test of no effect controls the type I error at a sharp null. The control is its power at an alternative.

    Parameters
    ----------
    null : mapping
        The law parameters at which the estimand is 0, or 1 on the log scale.
    alternative : mapping, default {}
        The law parameters, settings or `n` of the alternative. The default is the study's scenario.
    laws, estimands, at, replications, failure_budget, reporting : optional
        The scope and policy of the claim; see `Claim`. The family's default replication count is 1,600.
    size : float, default 0.10
        The highest rejection rate of the 5% test at the null.
    power : float, default 0.80
        The lowest rejection rate at the alternative.
    """

    __test__ = False  # otherwise pytest collects the class
    family = "type I error and power"

    null: Overrides
    alternative: Overrides = field(default_factory=dict)
    _: KW_ONLY
    size: float = 0.10
    power: float = 0.80

    def cells(self, source: Source) -> Iterator[Cell]:
        null = source.at(**self.null)
        truth = null.scenario.law.truth(source.estimand)
        null_value = int(truth.scale == "log")
        if abs(truth.value - null_value) > 1e-8 + truth.error:
            raise DeclarationError(
                f"{source.estimand} is {truth.value:.4g} at null={dict(self.null)}, but must be {null_value} at a null"
            )
        yield Cell([null], [Clause(measures.rejection, high=self.size)], "null")
        yield Cell([source.at(**self.alternative)], [Clause(measures.rejection, self.power)], "alternative", "control")


@dataclass(frozen=True, kw_only=True)
class BootstrapInterval(Claim):
    """The bootstrap interval covers the truth.

    Parameters
    ----------
    laws, estimands, at, replications, failure_budget, reporting : optional
        The scope and policy of the claim; see `Claim`. The family's default replication count is 1,000.
    coverage : float, default 0.90
        The lowest coverage of the 95% intervals.
    """

    default_replications = 1000

    coverage: float = 0.90

    def cells(self, source: Source) -> Iterator[Cell]:
        yield Cell([source], [Clause(measures.coverage, self.coverage)])


@dataclass(frozen=True, kw_only=True)
class SimultaneousCoverage(Claim):
    """The band covers all estimands jointly at the correct width. The control, pointwise intervals, must undercover.

    The subject reports a `critical_value`: a linearly interpolated quantile of its multiplier draws.

    Parameters
    ----------
    laws, estimands, at, replications, failure_budget, reporting : optional
        The scope and policy of the claim; see `Claim`. The family's default replication count is 6,000.
    coverage : tuple of float, default (0.92, 0.98)
        Margins of the band's joint coverage.
    critical_value : float, default 0.005
        The largest absolute difference between the mean critical value and the law's limiting max-t quantile.
    draws : int, default 1000
        The subject's number of multiplier draws, which determines the level of that quantile.
    """

    default_replications = 6000

    coverage: Margins = (0.92, 0.98)
    critical_value: float = 0.005
    draws: int = 1000

    def scenario_cells(self, sources: Sequence[Source], comparators: Sequence[Implementation]) -> Iterator[Cell]:
        law, estimands = sources[0].scenario.law, tuple(source.estimand for source in sources)
        if len(estimands) < 2:
            raise DeclarationError(f"a band needs two or more estimands, but law {law.name!r} has only {estimands}")
        level = (0.95 * (self.draws - 1) + 1) / (self.draws + 1)  # the expected level of the sample 95% quantile
        compute_limit = cache(lambda: compute_max_t_quantile(law.covariance(estimands), level))
        difference = measures.average(
            "critical_value_gap",
            f"critical value less its {level:.4f} limit",
            lambda draws, *_: draws.extras["critical_value"] - compute_limit(),
            ideal=0.0,
            prepare=compute_limit,
        )
        clauses = [
            Clause(measures.band_coverage, *self.coverage),
            Clause(difference, -self.critical_value, self.critical_value),
        ]
        label = f"all {len(estimands)}"
        yield Cell([source.but(extras=("critical_value",)) for source in sources], clauses, "band", estimand=label)
        yield Cell(sources, [Clause(measures.pointwise_coverage, 0.95, outside=True)], "pointwise", "control", label)


def compute_max_t_quantile(covariance: Array, level: float) -> float:
    """Return the `level` quantile of max |Z_k| for standardised normal Z with `covariance`, to about 3e-4.

    Z is a chi-distributed radius times a direction. The radius is integrated exactly, which leaves a smooth average
    over random directions. The symmetric square root makes the result independent of the eigenvectors' signs, and
    so of the processor.
    """
    sd = np.sqrt(np.diag(covariance))
    eigenvalues, eigenvectors = np.linalg.eigh(covariance / np.outer(sd, sd))
    eigenvectors, eigenvalues = eigenvectors[:, eigenvalues > 1e-10], eigenvalues[eigenvalues > 1e-10]
    rng, chunks = np.random.default_rng(0), []
    for _ in range(20):
        normals = eigenvectors.T @ rng.standard_normal((len(sd), 50_000))
        maxima = np.abs((eigenvectors * np.sqrt(eigenvalues)) @ normals).max(axis=0)
        chunks.append(maxima / np.linalg.norm(normals, axis=0))
    unit_maxima = np.sort(np.concatenate(chunks)).reshape(2000, -1).mean(axis=1)  # max |Z_k| at radius 1, binned
    return brentq(lambda limit: special.chdtr(len(eigenvalues), (limit / unit_maxima) ** 2).mean() - level, 0, 10)
