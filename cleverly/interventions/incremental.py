"""Incremental propensity score interventions, which multiply the odds of each level by a fixed factor.

q(a | H) = delta_a g(a | H) / Z(H),    Z(H) = sum_b delta_b g(b | H)
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from numbers import Real
from typing import Any

import numpy as np

from cleverly.data.arrays import BoolArray, FloatArray, IndexArray
from cleverly.exceptions import DataError
from cleverly.interventions.kernel import InterventionContext, Kernel, RatioFactors
from cleverly.interventions.treatment import infer_treated_code


@dataclass(frozen=True)
class Incremental:
    """Multiply each unit's odds of treatment by `delta`.

    Parameters
    ----------
    delta : float or mapping
        A positive, finite multiplier of the odds of the arm `treated`, or a mapping from levels to such multipliers.
        Levels that the mapping omits have the multiplier 1.
    name : str, default=""
        The label of the regimen. By default it is derived from `delta`, as in "odds x2" or "natural course".
    treated : label, default=None
        The arm that a scalar `delta` applies to. It may be omitted if the arms are two numbers (the larger is
        treated) or False and True.

    Raises
    ------
    DataError
        If a multiplier is not positive and finite, or if `treated` is combined with a mapping.

    References
    ----------
    Kennedy (2019), Journal of the American Statistical Association.
    """

    delta: float | Mapping[Any, float]
    name: str = ""
    _: KW_ONLY
    treated: Any = None

    def __post_init__(self) -> None:
        if isinstance(self.delta, Mapping):
            if self.treated is not None:
                raise DataError(f"Incremental takes no treated={self.treated!r} when delta is a mapping of levels.")
            object.__setattr__(self, "delta", dict(self.delta))
        multipliers = self.delta if isinstance(self.delta, Mapping) else {"": self.delta}
        if not multipliers or not all(map(_is_valid_multiplier, multipliers.values())):
            raise DataError(
                "Incremental's delta must be a positive, finite number or a mapping from levels to such numbers, got "
                f"{self.delta!r}. To assign one arm to every unit, use that arm's label as the plan."
            )
        if not self.name:
            terms = [f"{level} x{float(value):g}".lstrip() for level, value in multipliers.items() if value != 1]
            object.__setattr__(self, "name", f"odds {', '.join(terms)}" if terms else "natural course")

    def get_multipliers(self, levels: Sequence[Any]) -> dict[Any, float]:
        """Return the multipliers other than 1, by level, at a node that has `levels`."""
        return {level: float(value) for level, value in self._resolve_delta(levels).items() if value != 1}

    def build_kernel(self, context: InterventionContext) -> IncrementalKernel:
        multipliers, observed_codes = self._read_multipliers(context), context.observed_codes
        counts, shape = np.bincount(observed_codes, minlength=len(multipliers)), (len(multipliers), len(observed_codes))
        # The branch of an unobserved level repeats the most frequent level, so that no learner predicts at it.
        values = np.where(counts > 0, np.arange(len(multipliers)), counts.argmax())
        return IncrementalKernel(
            np.broadcast_to(values[:, None], shape),
            np.broadcast_to(0.0, shape),
            np.ones(len(observed_codes), dtype=bool),
            is_stochastic=True,
            odds_multipliers=multipliers / multipliers.max(),
        )

    def _resolve_delta(self, levels: Sequence[Any]) -> Mapping[Any, float]:
        if isinstance(self.delta, Mapping):
            return self.delta
        return {levels[infer_treated_code(levels) or 0] if self.treated is None else self.treated: self.delta}

    def _read_multipliers(self, context: InterventionContext) -> FloatArray:
        """Return the validated multiplier of each level, (K,)."""
        levels, name = context.levels, context.treatment.column.name
        if not isinstance(self.delta, Mapping):
            if self.delta == 1 or len(levels) == 1:
                return np.ones(len(levels))
            if self.treated is None and infer_treated_code(levels) is None:
                raise DataError(
                    f"{context.error_context} has one delta for the {len(levels)} levels of {name!r}, {list(levels)}. "
                    f"Name the arm whose odds it multiplies, as in Incremental({self.delta}, treated={levels[0]!r})."
                )
        multipliers = self._resolve_delta(levels)
        if unknown_levels := [level for level in multipliers if level not in levels]:
            raise DataError(
                f"{context.error_context} has a multiplier for {unknown_levels[0]!r}, but {name!r} has the levels "
                f"{list(levels)} among the units at risk. Use only these levels."
            )
        return np.array([multipliers.get(level, 1.0) for level in levels], dtype=np.float64)


@dataclass(frozen=True, eq=False, kw_only=True)
class IncrementalKernel(Kernel):
    """Branch b is level b. The field `weights` is zero, because the branch weights depend on the fitted g."""

    odds_multipliers: FloatArray  # (K,): delta, scaled to a maximum of 1

    def compute_factors(self, observed_codes: IndexArray, probabilities: FloatArray) -> RatioFactors:
        """Return the ratio delta_A / Z. g(A | H) cancels, so the denominator is 1 and no bound applies."""
        multipliers = self.odds_multipliers
        ratio = multipliers[observed_codes] * probabilities.sum(axis=1) / (multipliers @ probabilities)
        return RatioFactors(self.tilt_probabilities(probabilities), ratio, np.ones((1, len(observed_codes))))

    def tilt_probabilities(self, probabilities: FloatArray) -> FloatArray:
        """Compute q from g. Both are (V, K, m)."""
        weights = probabilities * self.odds_multipliers[:, None]
        weights /= (self.odds_multipliers @ probabilities)[:, None]
        return weights

    def find_positivity_violations(self, known_probabilities: FloatArray) -> BoolArray:
        """Mark no unit: q is zero wherever g is."""
        return np.zeros(known_probabilities.shape[1], dtype=bool)


def _is_valid_multiplier(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and 0 < float(value) < math.inf
