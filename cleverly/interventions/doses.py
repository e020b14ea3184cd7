"""Apply a modified treatment policy to continuous doses, and find the preimages of the observed doses under it."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cleverly.data import Column
from cleverly.data.arrays import BoolArray, FloatArray, IndexArray
from cleverly.exceptions import CapabilityError, DataError, warn
from cleverly.interventions.kernel import History
from cleverly.interventions.policy_maps import (
    AffineSegment,
    PolicyMap,
    UnrestrictedSegment,
    apply_map,
    is_within_bounds,
)
from cleverly.interventions.treatment import Treatment
from cleverly.validation import format_count

MAX_EXTRAPOLATED_FRACTION = 0.05  # the fraction of units that a policy may assign an unobserved or out-of-range dose
MAX_DISCRETE_VALUES = 20  # a dose with at most this many distinct values is discrete: each is a point mass
# A value of any other dose is a point mass if its row count is at least MIN_MASS_FRACTION of the sample, MIN_MASS_ROWS,
# and MIN_MASS_RATIO times the median count of the neighboring values.
MIN_MASS_FRACTION, MIN_MASS_ROWS, MIN_MASS_RATIO = 0.02, 10, 10


class Branch(NamedTuple):
    """One deterministic policy within a randomized one."""

    probability: float
    maps: Mapping[Hashable, PolicyMap]  # by component name


class Preimage(NamedTuple):
    """For each of m units, another natural treatment that the policy maps to the unit's observed treatment."""

    level: int
    doses: FloatArray  # (D, m)
    weight: FloatArray  # (m,): the branch probability times the Jacobian, or zero where no such treatment exists


class PointMasses(NamedTuple):
    """The values at which a dose has positive probability. The rest of its distribution has a density."""

    values: FloatArray  # sorted
    is_discrete: bool  # the dose takes no other value
    distinct_doses: FloatArray  # all observed values, sorted

    @staticmethod
    def from_sample(doses: FloatArray) -> PointMasses:
        distinct_doses, counts = np.unique(doses, return_counts=True)
        if len(distinct_doses) <= min(MAX_DISCRETE_VALUES, len(doses) / 2):
            return PointMasses(distinct_doses, True, distinct_doses)
        indices = [
            k
            for k in np.flatnonzero(counts >= max(MIN_MASS_ROWS, MIN_MASS_FRACTION * len(doses))).tolist()
            if counts[k] >= MIN_MASS_RATIO * np.median([*counts[max(k - 3, 0) : k], *counts[k + 1 : k + 4]])
        ]
        return PointMasses(distinct_doses[indices], False, distinct_doses)

    def encode(self, doses: FloatArray) -> IndexArray:
        """Return the index of each dose in `values`, or len(values) for a dose that is not a point mass."""
        indices = self.values.searchsorted(doses)
        return np.where(np.append(self.values, np.nan)[indices] == doses, indices, len(self.values))

    def contains(self, doses: FloatArray) -> BoolArray:
        return np.isin(doses, self.values)

    def round_doses(self, doses: FloatArray) -> FloatArray:
        """Replace each dose that is within rounding error of a point mass by that value."""
        if not len(self.values):
            return doses
        nearest = self.values[np.searchsorted((self.values[1:] + self.values[:-1]) / 2, doses)]
        return np.where(np.abs(doses - nearest) <= 1e-9 * np.ptp(self.distinct_doses), nearest, doses)


@dataclass(frozen=True, eq=False)
class DoseMapper:
    """The D doses of one node, on the m units that reach it."""

    natural_treatment: Treatment
    history: History
    order: Sequence[int]  # the map of a dose may read the natural doses that precede it in this order
    observed_doses: FloatArray  # (D, m)
    point_masses: Sequence[PointMasses]

    @staticmethod
    def from_treatment(treatment: Treatment, history: History, leading_names: Sequence[Hashable]) -> DoseMapper:
        """Order the doses as in `leading_names` and then by column, and check them against their supports."""
        names = [dose.name for dose in treatment.doses]
        doses = np.array([dose.values for dose in treatment.doses])
        order = [names.index(name) for name in dict.fromkeys([*leading_names, *names]) if name in names]
        mapper = DoseMapper(treatment, history, order, doses, list(map(PointMasses.from_sample, doses)))
        if count := np.count_nonzero(~mapper._is_in_support(treatment.column.values, doses)):
            raise DataError(
                f"{history.error_context}: the observed {treatment.name!r} is outside its declared Support in "
                f"{format_count(count)}. Correct the support or the doses."
            )
        return mapper

    def assign_doses(self, branch: Branch, codes: IndexArray) -> FloatArray:
        """Return the doses (D, m) of a branch that assigns the categorical level `codes`."""
        treatment, assigned = self.natural_treatment, self.observed_doses.copy()
        history = self.history.with_columns(*treatment.categorical_components)
        for j in self.order:
            dose = treatment.doses[j]
            if segments := branch.maps.get(dose.name):
                values = apply_map(segments, dose.values, history)
                if values.dtype.kind not in "biuf" or not np.isfinite(values).all():
                    raise DataError(f"{history.error_context} must assign {dose.name!r} a finite number in every row.")
                assigned[j] = self.point_masses[j].round_doses(values)
                _check_assignment(dose, assigned[j], self.point_masses[j], segments, history)
            history = history.with_columns(dose)
        if count := np.count_nonzero(~self._is_in_support(codes, assigned)):
            raise CapabilityError(
                f"{history.error_context} moves {format_count(count)} outside the declared Support of "
                f"{treatment.name!r}, where the mean is not identified. Give the policy a cap or a floor within it."
            )
        return assigned

    def find_preimages(self, branches: Sequence[Branch], transition_mask: BoolArray) -> list[Preimage] | None:
        """Return the preimages other than the observed treatment itself, or None if a map has no inverse.

        `transition_mask` (B, K, m) marks where branch b maps level k to the observed level.
        """
        preimages, observed_codes = [], self.natural_treatment.column.values
        for branch, level_masks in zip(branches, transition_mask, strict=True):
            for level in np.flatnonzero(level_masks.any(axis=1)).tolist():
                candidates = [Preimage(level, self.observed_doses, branch.probability * level_masks[level])]
                for position in range(len(self.order)):
                    groups = [self._invert_dose(candidate, position, branch) for candidate in candidates]
                    if None in groups:
                        return None
                    candidates = [candidate for group in groups for candidate in group or () if candidate.weight.any()]
                for _, doses, weight in candidates:
                    differs = (observed_codes != level) | (doses != self.observed_doses).any(axis=0)
                    weight = weight * (differs & self._is_in_support(np.full(len(differs), level), doses))
                    if weight.any():
                        preimages.append(Preimage(level, doses, weight))
        return preimages

    def _invert_dose(self, preimage: Preimage, position: int, branch: Branch) -> list[Preimage] | None:
        """Extend `preimage` to the dose at `position` in `order`: once per segment, and once for the identity."""
        j = self.order[position]
        if not (segments := branch.maps.get(self.natural_treatment.doses[j].name)):
            return [preimage]
        treatment = self.natural_treatment.with_values(np.full(len(preimage.weight), preimage.level), preimage.doses)
        preceding_doses = (treatment.doses[k] for k in self.order[:position])
        history = self.history.with_columns(*treatment.categorical_components, *preceding_doses)
        observed, masses = self.observed_doses[j], self.point_masses[j]
        preimages, identity_weight = [], preimage.weight
        for segment in segments:
            if isinstance(segment, UnrestrictedSegment) or (inverse := segment.invert(observed, history)) is None:
                return None
            source, jacobian = masses.round_doses(inverse[0]), inverse[1]
            if len(masses.values):  # the preimage of a point mass is a point mass, and has no Jacobian factor
                is_mass = masses.contains(observed)
                jacobian = np.where(is_mass, jacobian > 0, jacobian) * (is_mass == masses.contains(source))
            weight, doses = preimage.weight * jacobian * segment.contains(source, history), preimage.doses.copy()
            doses[j] = np.where(weight > 0, source, observed)
            preimages.append(Preimage(preimage.level, doses, weight))
            identity_weight = identity_weight * ~segment.contains(observed, history)
        return [*preimages, preimage._replace(weight=identity_weight)]

    def _is_in_support(self, codes: IndexArray, doses: FloatArray) -> BoolArray:
        in_support, treatment = np.ones(len(codes), dtype=bool), self.natural_treatment.with_values(codes, doses)
        history = self.history.with_columns(*treatment.categorical_components)
        for dose in treatment.doses:
            support = treatment.supports[dose.name]
            in_support &= is_within_bounds(dose.values, support.lower, support.upper, history)
            history = history.with_columns(dose)
        return in_support


def _check_assignment(
    dose: Column, assigned: FloatArray, masses: PointMasses, segments: PolicyMap, history: History
) -> None:
    """Reject an assignment that has no density ratio, and warn if it requires interpolation or extrapolation."""
    subject, observed = history.error_context, dose.values
    is_changed, max_count = assigned != observed, MAX_EXTRAPOLATED_FRACTION * len(assigned)
    affine_segments = [segment for segment in segments if isinstance(segment, AffineSegment)]
    for segment in affine_segments:
        if (row_count := segment.count_capped_reductions(observed, history)) > max_count:
            raise DataError(
                f"{subject}: cap={segment.cap!r} prevents the reduction of {dose.name!r} in {format_count(row_count)}. "
                "cap is an upper bound; use floor= for a lower bound. If the cap is intended, add floor=-inf."
            )
    if (leaves_mass := masses.contains(observed) & ~masses.contains(assigned)).any():
        if not masses.is_discrete:
            raise CapabilityError(
                f"{subject} moves the {format_count(leaves_mass.sum())} with {dose.name!r} = "
                f"{observed[leaves_mass][0]:g}, a point mass, to a value without one, so the density ratio does not "
                "exist. Exclude that value from the policy with Piecewise."
            )
        if leaves_mass.sum() > max_count:
            raise DataError(
                f"{subject} moves {format_count(leaves_mass.sum())} to an unobserved value of {dose.name!r}. "
                f"Assign only the observed values {masses.values.tolist()}, for example with a cap."
            )
    if masses.is_discrete:
        return
    if len(affine_segments) < len(segments):
        has_zero_slope = is_changed & (apply_map(segments, observed + 1e-6 * observed.std(), history) == assigned)
        values, counts = np.unique(observed, return_counts=True)
        if count := np.count_nonzero(has_zero_slope & ~np.isin(assigned, values[counts > 1])):
            raise CapabilityError(
                f"{subject} sets {dose.name!r} to a value that ignores the natural dose in {format_count(count)}. "
                "The mean at a fixed value of a continuous dose has no root-n estimator. Use Shift(delta, cap), "
                "which leaves a dose unchanged if it would exceed the cap, or group the dose into levels."
            )
    if 4 * len(masses.distinct_doses) < len(observed) and is_changed.any():  # the dose is recorded on a grid
        step, grid = np.median(np.diff(masses.distinct_doses)), masses._replace(values=masses.distinct_doses)
        is_off_grid = ~grid.contains(grid.round_doses(assigned[is_changed]))
        if is_off_grid.mean() > 0.5 and np.median(np.abs(assigned - observed)[is_changed]) < 2 * step:
            warn(
                f"{subject} moves {dose.name!r} to unobserved values by less than twice its grid step of {step:g}, "
                "so the estimate interpolates. Move it by a multiple of the grid step."
            )
    low, high = masses.distinct_doses[[0, -1]]
    if (count := np.count_nonzero((assigned < low) | (assigned > high))) > max_count:
        warn(
            f"{subject} moves {format_count(count)} of {len(observed)} beyond the observed range of {dose.name!r}, "
            f"{low:.4g} to {high:.4g}, so the estimate extrapolates. Give the policy a cap or a floor."
        )
