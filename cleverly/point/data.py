"""The validated input of a point-treatment fit: covariates W, treatment A and outcome Y."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from cleverly.data import Column, Design, Folds, Outcome, Units
from cleverly.data.arrays import BoolArray, FloatArray
from cleverly.exceptions import CapabilityError, DataError
from cleverly.interventions import Treatment
from cleverly.serialization import serializable
from cleverly.targeting import read_g_bounds
from cleverly.validation import format_count


@serializable("point.data")
@dataclass(frozen=True, eq=False)
class PointData:
    """Every row-level input of a fit, for n rows and K arms. A and Y may be missing.

    Rows run along the last axis of every array, so the bootstrap can resample the whole object.
    """

    covariates: Design
    treatment_covariates: Design  # the predictors of the propensity score
    treatment: Column  # holds an arbitrary arm where the treatment was not recorded
    outcome: Outcome
    units: Units
    recorded: Column | None = None  # the `treatment_delta` indicator
    strata: Column | None = None
    added_covariates: tuple[Hashable, ...] = ()  # appended by a refutation
    folds: Folds | None = None  # supplied by the user; None draws them
    known_propensity: FloatArray | None = None  # (K, n), when the design fixes it
    supplied_predictions: dict[str, FloatArray] = field(default_factory=dict)  # by nuisance name
    extra_columns: dict[Hashable, Column] = field(default_factory=dict)  # declared by a target parameter
    policy_treatment: Treatment | None = None  # under `policies`, every component; `treatment` is their joint level

    arms: tuple[Any, ...] = field(init=False)
    arm_names: tuple[str, ...] = field(init=False)
    recorded_mask: BoolArray = field(init=False)  # (n,): recorded treatment and positive weight
    arm_masks: BoolArray = field(init=False)  # (K, n): those rows, by arm
    follower_masks: BoolArray = field(init=False)  # (K, n): in the arm, with an observed outcome
    stratum_masks: dict[str, BoolArray] = field(init=False)  # included rows, by the suffix of the estimand's name
    scaled_outcome: FloatArray = field(init=False)  # (n,): on the unit scale

    def __post_init__(self) -> None:
        arms, included_mask = self.treatment.levels or (), self.units.included_mask
        recorded_mask = included_mask if self.recorded is None else included_mask & (self.recorded.values == 1)
        arm_masks = (self.treatment.values == np.arange(len(arms))[:, None]) & recorded_mask
        stratum_masks = {}
        if self.strata is not None:
            for code, level in enumerate(self.strata.levels or ()):
                if (mask := (self.strata.values == code) & included_mask).any():
                    stratum_masks[f"[{self.strata.name}={_format_label(level)}]"] = mask
        vars(self).update(
            arms=arms,
            arm_names=tuple(map(_format_label, arms)),
            recorded_mask=recorded_mask,
            arm_masks=arm_masks,
            follower_masks=arm_masks & self.outcome.observed_mask,
            stratum_masks=stratum_masks,
            scaled_outcome=self.outcome.scale.to_unit(self.outcome.column.values),
        )

    @property
    def is_propensity_restricted(self) -> bool:
        """Whether the propensity score conditions on a proper subset of the covariates."""
        return len(self.treatment_covariates.columns) < len(self.covariates.columns)

    def validate(self) -> Self:
        """Require two units with an observed outcome in every arm and stratum. Policies have their own check."""
        if self.policy_treatment is not None:
            return self
        unit_name = "row" if self.units.clusters is None else "cluster"
        strata = {f" in the stratum {name}": self.follower_masks & mask for name, mask in self.stratum_masks.items()}
        for location, follower_masks in (strata or {"": self.follower_masks}).items():
            for arm, mask in zip(self.arms, follower_masks, strict=True):
                if (count := self.units.count_units(mask)) < 2:
                    raise DataError(
                        f"Arm {arm!r} of {self.treatment.name!r}{location} has an observed outcome in "
                        f"{format_count(count, unit_name)} of positive weight, and needs at least 2. "
                        f"Merge the {'stratum' if location else 'arm'} with another, or remove its rows."
                    )
        return self

    validate_resample = validate  # the bootstrap calls this on each resample

    def build_design(self) -> Design:
        """Return (A, W) as observed."""
        return self.covariates.with_first_column(self.treatment)

    def build_counterfactual_designs(self) -> tuple[Design, ...]:
        """Return (a, W) for each arm a."""
        columns = [
            self.treatment.with_values(np.full(self.covariates.row_count, code)) for code in range(len(self.arms))
        ]
        return tuple(map(self.covariates.with_first_column, columns))

    def resolve_g_bounds(self, g_bounds: Any) -> tuple[float, float]:
        """Return `g_bounds` as a pair that does not truncate a known propensity score.

        The default lower bound drops to the smallest known probability or, with a response model, is multiplied by it.
        """
        lower, upper = read_g_bounds(g_bounds, self.units.included_count)
        if self.known_propensity is None:
            return lower, upper
        probabilities = self.known_propensity[:, self.units.included_mask]
        minimum, maximum = float(probabilities.min()), float(probabilities.max())
        if g_bounds is None:
            return min(lower, minimum) if self.outcome.response is None else lower * minimum, upper
        if minimum < lower * (1 - 1e-9) or maximum > upper * (1 + 1e-9):
            raise CapabilityError(
                f"g_bounds=({lower:g}, {upper:g}) would truncate treatment_probabilities, which range from "
                f"{minimum:g} to {maximum:g}. Truncating a known propensity score only adds bias: widen g_bounds."
            )
        return lower, upper


def _format_label(label: Any) -> str:
    """Format a label identically whether it is stored as 2 or as 2.0."""
    return str(int(label)) if isinstance(label, float) and label.is_integer() else str(label)
