"""The kernel of a modified treatment policy d, for a treatment with categorical level c and doses a.

    g^d(c, a | h) = sum over branches, and over the preimages (k, b) of (c, a), of  p g(k | h) g(b | k, h) |b'|

where p is the branch probability. The density ratio g^d / g is stored as sum_k coefficient_k g(k | h) / g(c | h).
Without a dose the coefficients are known. With a dose they include a ratio of densities, which `density_ratio` fits.

Every unit is a follower, because the regressions include the treatment. A unit whose treatment the policy cannot
produce has a ratio of zero.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from cleverly.data import Column
from cleverly.data.arrays import BoolArray, FloatArray, IndexArray, select_per_row
from cleverly.exceptions import CapabilityError, DataError, warn
from cleverly.interventions.doses import Branch, DoseMapper, Preimage
from cleverly.interventions.kernel import History, InterventionContext, Kernel, RatioFactors
from cleverly.interventions.policy_maps import AffineSegment, PolicyMap, apply_map
from cleverly.interventions.treatment import Treatment
from cleverly.validation import format_count

MAX_BRANCHES = 128  # each branch adds one prediction to every regression at the node


@dataclass(frozen=True, eq=False)
class PolicyKernel(Kernel):
    natural_treatment: Treatment  # on the m rows
    doses: FloatArray  # (B, D, m): the assigned doses
    changed_mask: BoolArray  # (B, m): the assigned treatment differs from the natural one
    transition_probabilities: FloatArray  # (K, m): the probability that the policy maps level k to the observed level
    image_mask: BoolArray  # (m,): the policy can map another treatment to the observed one
    ratio_coefficients: FloatArray  # (V, K, m), or (V, 1, m) if not `uses_propensity`
    uses_propensity: bool  # if False, `ratio_coefficients` is the density ratio itself

    @property
    def unchanged_probability(self) -> FloatArray:
        """The probability that the policy leaves the natural treatment unchanged, (m,)."""
        return (self.weights * ~self.changed_mask).sum(axis=0)

    @property
    def positive_ratio_mask(self) -> BoolArray:
        return self.image_mask | ~self.changed_mask.all(axis=0)

    def compute_factors(self, observed_codes: IndexArray, probabilities: FloatArray) -> RatioFactors:
        if not self.uses_propensity:
            return RatioFactors(self.weights[None], self.ratio_coefficients[:, 0], np.ones((1, len(observed_codes))))
        numerator = (self.ratio_coefficients * probabilities).sum(axis=1)
        return RatioFactors(self.weights[None], numerator, select_per_row(probabilities, observed_codes))

    def compute_level_probability(self, observed_codes: IndexArray, probabilities: FloatArray) -> FloatArray | None:
        return (self.transition_probabilities * probabilities).sum(axis=1) if self.uses_propensity else None

    def has_same_assignments(self, other: Kernel) -> bool:
        return (
            isinstance(other, PolicyKernel)
            and super().has_same_assignments(other)
            and np.array_equal(self.doses, other.doses)
        )

    def find_observed_branch(self, observed_codes: IndexArray) -> IndexArray | None:
        return None if self.changed_mask.all(axis=0).any() else self.changed_mask.argmin(axis=0)

    def build_treatments(self, treatment: Treatment) -> list[Treatment]:
        return [self.natural_treatment, *map(self.natural_treatment.with_values, self.values, self.doses, strict=True)]


@dataclass(frozen=True, eq=False)
class UnfittedPolicyKernel(PolicyKernel):
    """A kernel at a dose whose density ratio has not been fitted or supplied. Its coefficients are NaN."""

    history: History
    rows: IndexArray  # (m,): rows of the sample
    preimages: Sequence[Preimage] | None  # None if a map has no inverse


def build_policy_kernel(
    context: InterventionContext, branches: Sequence[Branch], dose_order: Sequence[Hashable] = ()
) -> PolicyKernel:
    """Evaluate and validate the branches of a policy. The kernel is unfitted if its ratio needs a dose's density."""
    if len(branches) > MAX_BRANCHES:
        raise CapabilityError(
            f"{context.error_context} has {len(branches)} random branches; the maximum is {MAX_BRANCHES}. "
            "Use a Randomizer with fewer values."
        )
    treatment, history = context.treatment.select_rows(context.rows), context.select_history(context.history)
    observed_codes, row_count = treatment.column.values, len(context.rows)
    probabilities = np.array([[branch.probability] for branch in branches])
    level_maps = np.array([_map_levels(treatment, branch, history) for branch in branches])  # (B, K, m)
    codes = level_maps[:, observed_codes, np.arange(row_count)]
    if count := np.count_nonzero((codes < 0).any(axis=0)):
        raise DataError(
            f"{context.error_context} moves {format_count(count)} to a value of {treatment.column.name!r} that no "
            f"unit at risk has. Assign only the levels {list(treatment.column.levels or ())}, for example with a cap. "
            "If it is a dose, list it in continuous_treatment=."
        )
    transition_mask, changed_mask = level_maps == observed_codes, codes != observed_codes
    transition_probabilities = (probabilities[:, None] * transition_mask).sum(axis=0)
    if treatment.doses:
        mapper = DoseMapper.from_treatment(treatment, history, dose_order)
        doses = np.array(list(map(mapper.assign_doses, branches, codes, strict=True)))
        changed_mask |= (doses != mapper.observed_doses).any(axis=1)
        preimages = mapper.find_preimages(branches, transition_mask)
        image_mask = np.full(row_count, preimages is None and changed_mask.any())
        for preimage in preimages or ():
            image_mask |= preimage.weight > 0
    else:
        doses = np.empty((len(branches), 0, row_count))
        image_mask = (transition_mask & (np.arange(level_maps.shape[1])[:, None] != observed_codes)).any(axis=(0, 1))

    segments = (segment for branch in branches for policy_map in branch.maps.values() for segment in policy_map)
    if not changed_mask.any() and any(isinstance(segment, AffineSegment) for segment in segments):
        warn(f"{context.error_context} moves no unit. Check its ranges: cap is an upper bound and floor a lower bound.")
    weights, follower_mask = np.broadcast_to(probabilities, codes.shape), np.ones(row_count, dtype=bool)
    fields = codes, weights, follower_mask, True, treatment, doses, changed_mask, transition_probabilities, image_mask
    if not changed_mask.any() and not image_mask.any():  # the natural course, whose ratio is 1
        return PolicyKernel(*fields, np.ones((1, 1, row_count)), uses_propensity=False)
    if not treatment.doses:
        return PolicyKernel(*fields, transition_probabilities[None], uses_propensity=True)
    return UnfittedPolicyKernel(*fields, np.full((1, 1, row_count), np.nan), False, history, context.rows, preimages)


def summarize_policy(kernel: Kernel, ratio: FloatArray, weights: FloatArray) -> dict[str, float]:
    """Return a row of policy diagnostics from the density ratio and the weights, (m,). Empty for other kernels."""
    if not isinstance(kernel, PolicyKernel):
        return {}
    is_out_of_range, weights = np.zeros(kernel.changed_mask.shape, dtype=bool), weights / weights.sum()
    for observed, assigned in zip(kernel.natural_treatment.doses, kernel.doses.swapaxes(0, 1), strict=True):
        is_out_of_range |= (assigned < observed.values.min()) | (assigned > observed.values.max())
    return {
        "share_moved": float((1 - kernel.unchanged_probability) @ weights),
        "share_beyond_range": float((kernel.weights * is_out_of_range).sum(axis=0) @ weights),
        "mean_ratio": float(ratio @ weights),
        "max_ratio": float(ratio.max()),
    }


def _map_levels(treatment: Treatment, branch: Branch, history: History) -> IndexArray:
    """Return the code assigned to each unit from each natural joint level, (K, m), or -1 if it is not a level."""
    component_codes, row_count = treatment.get_component_codes(), history.design.row_count
    level_map = np.repeat(np.arange(component_codes.shape[1])[:, None], row_count, axis=1)
    if not any(branch.maps.get(column.name) for column in treatment.categorical_components):
        return level_map
    for level, natural_codes in enumerate(component_codes.T):
        columns = [
            column.with_values(np.full(row_count, code))
            for column, code in zip(treatment.categorical_components, natural_codes, strict=True)
        ]
        level_history = history.with_columns(*columns) if len(treatment.components) > 1 else history
        codes = np.array([_assign_codes(column, branch.maps.get(column.name, ()), level_history) for column in columns])
        level_map[level] = _find_first_match((codes[:, None] == component_codes[:, :, None]).all(axis=0))
    return level_map


def _assign_codes(column: Column, segments: PolicyMap, history: History) -> IndexArray:
    """Return the codes of the assigned labels, (m,), or -1. Numeric labels are matched up to rounding error."""
    if not segments:
        return column.values
    labels, levels = apply_map(segments, column.decode(), history), column.get_level_array()
    if labels.dtype.kind in "biuf" and levels.dtype.kind in "biuf":
        return _find_first_match(np.abs(levels[:, None] - labels.astype(float)) <= 1e-12 * np.abs(levels * 1.0).max())
    indices, distinct_labels = pd.factorize(labels, use_na_sentinel=False)
    code_by_level = {level: code for code, level in enumerate(column.levels or ())}
    return np.array([code_by_level.get(label, -1) for label in distinct_labels.tolist()])[indices]


def _find_first_match(matches: BoolArray) -> IndexArray:
    return np.where(matches.any(axis=0), matches.argmax(axis=0), -1)
