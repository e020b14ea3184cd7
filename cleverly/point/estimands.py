"""The built-in estimands of a treatment with arms, and the plan of everything that one fit estimates.

In the notation of `cleverly.point.targeting`, with g_a the bounded P(A = a, observed | W):

    E[Y(a)]            I = 1{A = a, observed}    H = 1 / g_a
    E[Y(a) | A = b]    the same                  H = P(A = b | W) / g_a
    E[Y(a) | A = a]    the same                  H = 1 / P(observed | a, W)
    E[Y]               I = 1{observed}           H = 1 / P(observed | A, W)

The empirical distribution of (A, W) solves the rest of the score equation, so the propensity score is not updated.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cleverly.data import OutcomeScale
from cleverly.data.arrays import FloatArray
from cleverly.exceptions import CapabilityError, DataError, warn
from cleverly.inference import Contrast, difference, identity, odds_ratio, ratio
from cleverly.inference.contrasts import attributable_fraction
from cleverly.inference.status import CONSTANT_NODE, UNSOLVED_SCORE, WITHHELD_REASONS
from cleverly.point.data import PointData
from cleverly.point.nuisances import OUTCOME, OUTCOME_BY_ARM, NuisanceModel, Nuisances, select_propensity_models
from cleverly.point.targeting import Bounds, Submodel, TargetedMeans, TargetingOptions, TargetParameter
from cleverly.validation import find_closest_name

MAX_TRUNCATED_FRACTION = 0.5  # a lower bound that binds in more rows than this indicates that the arms are separated

type EstimandRequest = tuple[str | TargetParameter, ...]


class Mean(NamedTuple):
    """E[Y(arm) | A = conditioning_arm, stratum], with arms by index."""

    arm: int | None  # None leaves the treatment as observed
    conditioning_arm: int | None = None  # None averages over every arm
    stratum: str = ""  # the suffix of its name

    @property
    def name(self) -> str:
        return f"{self.arm}|{self.conditioning_arm}{self.stratum}"


class Estimand(NamedTuple):
    """One mean, or a contrast of two."""

    family: str
    means: tuple[Mean, ...]

    @property
    def contrast(self) -> Contrast:
        return make_contrast(self.family, *(mean.name for mean in self.means))


@dataclass(frozen=True, eq=False)
class ArmMeans(TargetParameter):
    """The means under fixed arms that the built-in estimands are functions of. Instances are cached and shared."""

    estimands: dict[str, Estimand]  # over all strata, and then within each
    contrasts: dict[str, Contrast]  # over all strata
    families: frozenset[str]
    groups: tuple[tuple[Mean, ...], ...]  # by population; the first has the marginal mean of every arm
    outcome_by_arm: bool

    def declare_nuisances(self, data: PointData) -> list[NuisanceModel]:
        return [OUTCOME_BY_ARM if self.outcome_by_arm else OUTCOME, *select_propensity_models(data)]

    def declare_contrasts(self, data: PointData) -> Mapping[str, Contrast]:
        check_outcome_range(self.families, data.outcome.scale)
        if data.recorded is not None and (families := self.families & {"att", "atc", "ey_obs", "par", "paf"}):
            raise CapabilityError(
                f"With treatment_delta, {', '.join(sorted(families))} cannot be identified: being recorded may "
                "depend on the treatment, so the distribution of the treatment is unknown. Request 'ey' or 'ate'."
            )
        return self.contrasts

    def build_submodels(self, data: PointData, nuisances: Nuisances, g_bounds: Bounds) -> Iterator[Submodel]:
        """The nuisance "outcome_offsets", if present, holds (K, n) linear predictors to continue from."""
        offsets = nuisances.get("outcome_offsets")
        for means in self.groups:
            arm, conditioning_arm, _ = means[0]
            yield Submodel(
                tuple([mean.name for mean in means]),
                data.outcome.scale.to_unit(select_arms(nuisances.outcome, means, data)),
                _compute_clever_covariates(means, data, nuisances, g_bounds),
                data.outcome.observed_mask[None] if arm is None else select_arms(data.follower_masks, means, data),
                None if conditioning_arm is None else data.arm_masks[conditioning_arm],
                None if offsets is None else select_arms(offsets, means, data),
            )

    def target(self, data: PointData, nuisances: Nuisances, options: TargetingOptions) -> list[TargetedMeans]:
        groups = super().target(data, nuisances, options)
        warn_of_truncation(data, nuisances, options.g_bounds)
        return groups

    def warn_of_failures(self, data: PointData, groups: list[TargetedMeans]) -> None:
        # The first group has the marginal means, and the next ones are its strata.
        for suffix, means in zip(["", *data.stratum_masks], groups, strict=False):
            for index, status in enumerate(means.statuses):
                if status == CONSTANT_NODE:
                    value = means.targeted[index, means.population_mask][0]
                    warn_of_constant_outcome(data, Mean(index, None, suffix), value)
        if any(UNSOLVED_SCORE in means.statuses for means in groups):
            warn(f"No interval is reported where {WITHHELD_REASONS[UNSOLVED_SCORE]}. Raise the lower g_bounds.")

    def describe_mean(self, data: PointData, name: str) -> str:
        means = (mean._replace(stratum=suffix) for mean in chain(*self.groups) for suffix in ("", *data.stratum_masks))
        arm, conditioning_arm, stratum = next(mean for mean in means if mean.name == name)
        intervention = "" if arm is None else f"({data.arms[arm]})"
        condition = "" if conditioning_arm is None else f" | {data.treatment.name}={data.arms[conditioning_arm]}"
        return f"E[{data.outcome.column.name}{intervention}{condition}]{stratum}"


class EstimandPlan(NamedTuple):
    """Everything that one fit estimates."""

    parameters: tuple[TargetParameter, ...]  # the first is `ArmMeans`, except under policies
    contrasts: dict[str, Contrast]  # every reported estimand, over all strata and then within each
    estimands: dict[str, Estimand]  # the built-in ones among them
    families: frozenset[str]  # their families, and the class name of every other parameter

    def declare_nuisances(self, data: PointData) -> list[NuisanceModel]:
        """Return the models of all parameters. The first declaration of a name is the one that is fitted."""
        models: dict[str, NuisanceModel] = {}
        for parameter in self.parameters:
            for model in parameter.declare_nuisances(data):
                models.setdefault(model.name, model)
        return list(models.values())


def plan_estimands(
    requested: EstimandRequest, data: PointData, reference_index: int, outcome_by_arm: bool = False
) -> EstimandPlan:
    """Expand each family, such as "ate", to its members, and repeat every estimand within each stratum."""
    if not requested:
        raise DataError("estimands is empty. Request at least one, such as 'ate'.")
    parameters = select_parameters(requested)
    estimands, families = {}, frozenset([type(parameter).__name__ for parameter in parameters])
    if data.policy_treatment is None:
        names = (
            tuple(entry for entry in requested if not isinstance(entry, TargetParameter)) if parameters else requested
        )
        arm_means = _expand_names(names, data.arm_names, reference_index, tuple(data.stratum_masks), outcome_by_arm)
        parameters, estimands, families = [arm_means, *parameters], arm_means.estimands, families | arm_means.families
    contrasts: dict[str, Contrast] = {}
    for parameter in parameters:
        declared = parameter.declare_contrasts(data)
        if duplicates := contrasts.keys() & declared:
            raise DataError(f"estimands defines {sorted(duplicates)} twice. Give each estimand a distinct name.")
        contrasts |= declared
    contrasts |= {
        name + suffix: contrast._replace(reads=tuple(mean + suffix for mean in contrast.reads))
        for name, contrast in contrasts.items()
        for suffix in data.stratum_masks
    }
    return EstimandPlan(tuple(parameters), contrasts, estimands, families)


def select_parameters(requested: EstimandRequest) -> list[TargetParameter]:
    """Return the entries that are not names. Names skip `isinstance`, which is slow for an abstract class."""
    return [entry for entry in requested if type(entry) is not str and isinstance(entry, TargetParameter)]


def make_contrast(family: str, *mean_names: str) -> Contrast:
    """Return the identity of one mean, or the family's comparison of two."""
    if len(mean_names) == 1:
        return Contrast(identity, mean_names)
    function: Any = {"rr": ratio, "or": odds_ratio, "paf": attributable_fraction}.get(family, difference)
    return Contrast(function, mean_names, "log" if family in ("rr", "or") else "identity")


def check_outcome_range(families: Collection[Any], scale: OutcomeScale) -> None:
    if "or" in families and (scale.low < 0 or scale.high > 1):
        raise CapabilityError(
            f"An odds ratio needs an outcome in [0, 1], and this one is in [{scale.low:g}, {scale.high:g}]. "
            "Request 'ate' or 'rr'."
        )
    if "paf" in families and scale.low < 0:
        raise CapabilityError("An attributable fraction needs an outcome that is never negative. Request 'par'.")


def select_arms(values: NDArray[Any], means: Sequence[Mean], data: PointData) -> NDArray[Any]:
    """Select (m, n) from (K, n) values: those under the arm of each mean, or under each row's observed arm."""
    if means[0].arm is None:
        return values[data.treatment.values, np.arange(data.covariates.row_count)][None]
    return values if len(means) == len(values) else values[[mean.arm or 0 for mean in means]]


def warn_of_truncation(data: PointData, nuisances: Nuisances, g_bounds: Bounds) -> None:
    truncated_mask = (nuisances.joint_propensity < g_bounds[0]).any(axis=0) & data.units.included_mask
    if (count := np.count_nonzero(truncated_mask)) > MAX_TRUNCATED_FRACTION * data.units.included_count:
        warn(
            f"The probability of some arm is below g_bounds in {count:,} of {data.units.included_count:,} rows, so "
            "the estimate may be biased and its interval too short. Inspect diagnostics.support(), and restrict the "
            "frame to the rows that could receive every arm."
        )


def warn_of_constant_outcome(data: PointData, mean: Mean, scaled_value: float) -> None:
    location, scale = "" if mean.arm is None else f" in arm {data.arms[mean.arm]!r}", data.outcome.scale
    warn(
        f"Every observed {data.outcome.column.name!r}{location}{mean.stratum} is "
        f"{scale.high if scaled_value else scale.low:g}, so no estimand that depends on this mean has an interval."
    )


def _compute_clever_covariates(
    means: tuple[Mean, ...], data: PointData, nuisances: Nuisances, g_bounds: Bounds
) -> FloatArray:
    clever_covariates = 1 / select_arms(nuisances.joint_propensity, means, data).clip(*g_bounds)
    conditioning_arm, response = means[0].conditioning_arm, nuisances.response
    if conditioning_arm is not None:
        clever_covariates *= nuisances.treatment[conditioning_arm].clip(0, 1)
    for index, mean in enumerate(means):
        if mean.arm == conditioning_arm:  # the followers are the population, except for non-response
            clever_covariates[index] = (
                1 if response is None else 1 / select_arms(response, (mean,), data)[0].clip(g_bounds[0], 1)
            )
    return clever_covariates


@lru_cache(maxsize=32)
def _expand_names(
    names: tuple[Any, ...], arms: tuple[str, ...], reference_index: int, strata: tuple[str, ...], outcome_by_arm: bool
) -> ArmMeans:
    catalog, estimands = _build_catalog(arms, reference_index), {}
    for name in names:
        if name not in catalog:
            raise DataError(
                f"There is no estimand {name!r} for the arms {', '.join(arms)}. "
                f"The nearest is {find_closest_name(name, catalog)!r}, out of {', '.join(catalog)}."
            )
        estimands.update(catalog[name])
    groups: dict[tuple[bool, int | None], set[Mean]] = {}
    for mean in (*map(Mean, range(len(arms))), *(mean for estimand in estimands.values() for mean in estimand.means)):
        groups.setdefault((mean.arm is None, mean.conditioning_arm), set()).add(mean)
    within_strata = {
        name + suffix: Estimand(family, tuple(mean._replace(stratum=suffix) for mean in means))
        for name, (family, means) in estimands.items()
        for suffix in strata
    }
    return ArmMeans(
        estimands | within_strata,
        {name: estimand.contrast for name, estimand in estimands.items()},
        frozenset(estimand.family for estimand in estimands.values()),
        tuple(tuple(sorted(means)) for means in groups.values()),
        outcome_by_arm,
    )


def _build_catalog(arms: tuple[str, ...], reference_index: int) -> dict[str, dict[str, Estimand]]:
    """Map every valid name, of a family or of one of its members, to the estimands that it selects."""
    if len(set(arms)) < len(arms):
        raise DataError(f"Two of the arms {list(arms)} have the same string form. Give the labels one type.")
    is_binary, natural_mean = len(arms) == 2, Mean(None)
    catalog: dict[str, dict[str, Estimand]] = {family: {} for family in ("ey", "ate", "rr", "or", "att", "atc")}
    for index, arm in enumerate(arms):
        catalog["ey"][f"ey{index}" if is_binary else f"ey[{arm}]"] = Estimand("ey", (Mean(index),))
        for family in ("ate", "rr", "or", "att", "atc") if index != reference_index else ():
            condition = {"att": index, "atc": reference_index}.get(family)
            name = family if is_binary else f"{family}[{arm} vs {arms[reference_index]}]"
            catalog[family][name] = Estimand(family, (Mean(index, condition), Mean(reference_index, condition)))
    catalog["ey_obs"] = {"ey_obs": Estimand("ey_obs", (natural_mean,))}
    for family in ("par", "paf"):
        catalog[family] = {family: Estimand(family, (natural_mean, Mean(reference_index)))}
    return catalog | {name: {name: estimand} for members in catalog.values() for name, estimand in members.items()}
