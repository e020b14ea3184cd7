"""The targeting step (van der Laan and Rubin, 2006), and `TargetParameter`, the extension point for estimands.

A mean over a population B has followers I, whose outcomes it uses, and a clever covariate H:

    link Q* = link Q + epsilon H,   solving   sum w I H (Y - Q*) = 0
    psi = the weighted mean of Q* over B
    D = w (I H (Y - Q*) + B (Q* - psi)) / P(B)

One fluctuation pools the rows of a stratum over all folds. Q* is not clipped again.
"""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cleverly.data import Units
from cleverly.data.arrays import BoolArray, FloatArray
from cleverly.exceptions import warn
from cleverly.inference import Contrast
from cleverly.inference.status import CONSTANT_NODE, UNSOLVED_SCORE, WITHHELD_REASONS, get_sample_status
from cleverly.optimization import IDENTITY, LOGIT, Link, expit
from cleverly.point.data import PointData
from cleverly.point.nuisances import NuisanceModel, Nuisances
from cleverly.serialization import serializable
from cleverly.targeting import compute_logit_offset, fluctuate, get_constant_value

type Bounds = tuple[float, float]
type MeanEstimates = tuple[FloatArray, FloatArray, FloatArray]  # estimates (m,), initial estimates (m,), curves (m, n)


@serializable("point.targeting_options")
@dataclass(frozen=True)
class TargetingOptions:
    """The resolved options of the targeting step."""

    g_bounds: Bounds
    alpha: float
    is_linear: bool  # the fluctuation has the identity link
    is_weighted: bool  # H multiplies the row weights, and the fluctuation fits an intercept

    @property
    def link(self) -> Link:
        return IDENTITY if self.is_linear else LOGIT

    def compute_offsets(self, initial: FloatArray) -> FloatArray:
        """Convert unit-scale predictions to the linear predictor that the fluctuation starts from."""
        return initial if self.is_linear else compute_logit_offset(initial, self.alpha)


class Submodel(NamedTuple):
    """The fluctuation of m means that have one population and disjoint followers.

    Under a weighted fluctuation `initial` may be (E, m, n): Q at the observed treatment, and then at other
    treatments, which get the same update.
    """

    names: tuple[str, ...]
    initial: FloatArray  # (m, n): Q, on the unit scale
    clever_covariates: FloatArray  # (m, n): H, on every row
    follower_masks: BoolArray  # (m, n): I
    population_mask: BoolArray | None = None  # (n,): B; None is every included row
    offsets: FloatArray | None = None  # (m, n): linear predictors to fluctuate in place of link Q


class TargetedMeans(NamedTuple):
    """A `Submodel` after targeting, over all strata or within one. Outcomes are on the unit scale."""

    parameter: TargetParameter
    names: tuple[str, ...]  # with the stratum's suffix
    follower_masks: BoolArray
    clever_covariates: FloatArray
    initial: FloatArray
    targeted: FloatArray  # Q*, with the shape of `initial`
    population_mask: BoolArray
    weights: FloatArray  # (n,): w / P(B)
    epsilon: FloatArray  # (strata, m)
    statuses: list[str]

    def withhold_intervals(self, status: str) -> TargetedMeans:
        """Assign `status` to every mean whose interval is not already withheld for another reason."""
        return self._replace(statuses=[current if current in WITHHELD_REASONS else status for current in self.statuses])

    def compute_average(self, values: FloatArray, units: Units) -> FloatArray:
        """Return the (m,) weighted means of (m, n) values over the population."""
        return values @ (self.weights * self.population_mask) / units.included_count

    def compute_residuals(self, data: PointData, predictions: FloatArray) -> FloatArray:
        """Return I H (Y - predictions), (m, n)."""
        return (data.scaled_outcome - predictions) * self.clever_covariates * self.follower_masks

    def linearize(self, values: FloatArray, residuals: FloatArray, units: Units) -> tuple[FloatArray, FloatArray]:
        """Return the averages psi of (m, n) `values`, and the curves w (residuals + B (values - psi)) / P(B)."""
        means = self.compute_average(values, units)
        return means, ((values - means[:, None]) * self.population_mask + residuals) * self.weights


class TargetParameter(ABC):
    """Counterfactual means of the outcome, with their nuisances, clever covariates and influence function.

    Subclass it and list an instance in `TMLE(estimands=...)`. Cross-fitting, weights, clusters, strata, repeats,
    the bootstrap and the diagnostics then apply to it. A result can be saved if the subclass is a `@serializable`
    dataclass whose learner fields are `TRANSIENT`.
    """

    def declare_columns(self) -> Mapping[Hashable, str]:
        """Return the role of each further column that it needs. They are read into `data.extra_columns`."""
        return {}

    def declare_nuisances(self, data: PointData) -> Iterable[NuisanceModel]:
        """Return its nuisance models in fitting order. Those of the arm means are fitted before them."""
        return ()

    @abstractmethod
    def declare_contrasts(self, data: PointData) -> Mapping[str, Contrast]:
        """Return each reported estimand as a function of the named means. Raise if one is not identified."""

    @abstractmethod
    def build_submodels(self, data: PointData, nuisances: Nuisances, g_bounds: Bounds) -> Iterable[Submodel]:
        """Return the initial regression and the clever covariates of each separate fluctuation."""

    def compute_influence(self, data: PointData, nuisances: Nuisances, means: TargetedMeans) -> MeanEstimates:
        """Return the estimates, initial estimates and influence curves of `means`, on the unit scale."""
        estimates, curves = means.linearize(means.targeted, means.compute_residuals(data, means.targeted), data.units)
        return estimates, means.compute_average(means.initial, data.units), curves

    def target(self, data: PointData, nuisances: Nuisances, options: TargetingOptions) -> list[TargetedMeans]:
        """Fluctuate each submodel once. Override it to iterate, or to update a nuisance other than Q."""
        submodels = self.build_submodels(data, nuisances, options.g_bounds)
        groups = [means for submodel in submodels for means in _target_submodel(self, data, submodel, options)]
        self.warn_of_failures(data, groups)
        return groups

    def warn_of_failures(self, data: PointData, groups: list[TargetedMeans]) -> None:
        """Warn of each mean whose interval the targeting step withholds."""
        for means in groups:
            for name, status in zip(means.names, means.statuses, strict=True):
                if status in (CONSTANT_NODE, UNSOLVED_SCORE):
                    label = self.describe_mean(data, name)
                    warn(f"No interval is reported for {label}, because {WITHHELD_REASONS[status]}.")

    def describe_mean(self, data: PointData, name: str) -> str:
        """Return the label of a mean in reports and warnings."""
        return name

    def get_denominators(self, nuisances: Nuisances) -> FloatArray:
        """Return the (..., n) probabilities that `g_bounds` clips."""
        return nuisances.joint_propensity


def find_constant_outcomes(outcome: FloatArray, follower_masks: BoolArray) -> dict[int, float]:
    """Return the constant scaled outcome of each of m means that has one, by index. `follower_masks` is (m, n).

    A mean with no followers has no score to solve either, and is assigned 1.
    """
    values = [get_constant_value(subset) if subset.size else 1.0 for subset in map(outcome.compress, follower_masks)]
    return {index: value for index, value in enumerate(values) if value is not None}


def _target_submodel(
    parameter: TargetParameter, data: PointData, submodel: Submodel, options: TargetingOptions
) -> Iterator[TargetedMeans]:
    """Yield the means over all strata, and then the means within each stratum."""
    names, initial, clever_covariates, follower_masks, population_mask, offsets = submodel
    units, outcome, strata = data.units, data.scaled_outcome, data.stratum_masks
    population_mask = units.included_mask if population_mask is None else population_mask
    inputs = initial, options.compute_offsets(initial) if offsets is None else offsets, clever_covariates

    stratum_failures = []
    if strata:
        targeted, epsilon = np.zeros_like(initial), np.empty((len(strata), len(names)))
        for stratum_epsilon, rows in zip(epsilon, map(np.flatnonzero, strata.values()), strict=True):
            subsets = [array.take(rows, axis=-1) for array in inputs]
            targeted[..., rows], stratum_epsilon[:], failures = _solve_fluctuation(
                options, outcome[rows], units.weights[rows], follower_masks.take(rows, axis=1), *subsets
            )
            stratum_failures.append(failures)
        # A mean that is constant in only some strata still has the variance of the others.
        by_mean = zip(*stratum_failures, strict=True)
        failures = [UNSOLVED_SCORE if UNSOLVED_SCORE in statuses else min(statuses) for statuses in by_mean]
    else:
        targeted, epsilon, failures = _solve_fluctuation(options, outcome, units.weights, follower_masks, *inputs)

    def build_means(suffix: str, mask: BoolArray, coefficients: FloatArray, failures: list[str]) -> TargetedMeans:
        is_whole_sample = mask is units.included_mask
        followers = follower_masks & strata[suffix] if suffix else follower_masks
        return TargetedMeans(
            parameter,
            tuple([name + suffix for name in names]),
            followers,
            clever_covariates,
            initial,
            targeted,
            mask,
            units.weights if is_whole_sample else units.weights * (units.included_count / units.weights[mask].sum()),
            coefficients * data.outcome.scale.width if options.is_linear else coefficients,
            [
                failure or get_sample_status(units, follower_mask, None if is_whole_sample else mask)
                for failure, follower_mask in zip(failures, followers, strict=True)
            ],
        )

    yield build_means("", population_mask, epsilon, failures)
    for index, (suffix, stratum_mask) in enumerate(strata.items()):
        yield build_means(suffix, population_mask & stratum_mask, epsilon[[index]], stratum_failures[index])


def _solve_fluctuation(
    options: TargetingOptions,
    outcome: FloatArray,
    weights: FloatArray,
    follower_masks: BoolArray,
    initial: FloatArray,
    offsets: FloatArray,
    clever_covariates: FloatArray,
) -> tuple[FloatArray, FloatArray, list[str]]:
    """Return Q*, epsilon (1, m), and for each mean the status that withholds its interval, or ""."""
    design: FloatArray = follower_masks * clever_covariates
    if options.is_weighted:
        weights, follower_masks, clever_covariates = weights * design.sum(axis=0), design > 0, np.ones((1, 1))
        design = follower_masks.astype(np.float64)
        if not weights.any():
            return initial, np.zeros((1, len(design))), [UNSOLVED_SCORE] * len(design)
    constants = find_constant_outcomes(outcome, follower_masks)
    for index in constants:
        design[index] = 0

    observed_offset = ((offsets if offsets.ndim == 2 else offsets[0]) * follower_masks).sum(axis=0)
    solution = fluctuate(outcome, observed_offset, design, weights, options.link)
    linear_predictor = offsets + solution.coefficients.T * clever_covariates
    targeted = linear_predictor if options.is_linear else expit(linear_predictor)
    failures = ["" if solution.converged else UNSOLVED_SCORE] * len(design)
    for index, value in constants.items():
        targeted[..., index, :], failures[index] = value, CONSTANT_NODE
    return targeted, solution.coefficients, failures
