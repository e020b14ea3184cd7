"""Known stochastic interventions, with the random draw integrated out."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from cleverly.data.arrays import FloatArray, IndexArray
from cleverly.exceptions import DataError
from cleverly.interventions.kernel import InterventionContext, Kernel, require_known
from cleverly.interventions.treatment import check_column_order
from cleverly.validation import format_count


class StochasticKernel(Kernel):
    def compute_level_probability(self, observed_codes: IndexArray, probabilities: FloatArray) -> FloatArray:
        return self.compute_factors(observed_codes, probabilities).numerator


@dataclass(frozen=True)
class Stochastic:
    """Draw a categorical treatment from a known distribution q(a | history).

    The draw is integrated out, so it adds no Monte Carlo error.

    Parameters
    ----------
    density : callable
        Maps the frame of covariates and earlier treatments to the probability of each level in each row. It returns
        a data frame whose columns are the levels, or an array with one column per level in sorted order. An array is
        rejected if the treatment is a categorical whose own order is not sorted and the two orders disagree.
    name : str, default="policy"
        The label of the regimen, when the intervention is listed without one.
    density_kind : str or None, default=None
        Must be "known", which declares that `density` was specified before the data were seen. Any other value
        raises `CapabilityError` in `fit`.

    References
    ----------
    Díaz, Williams, Hoffman and Schenck (2023), Journal of the American Statistical Association 118(542).
    """

    density: Callable[..., Any]
    name: str = "policy"
    density_kind: str | None = None

    def build_kernel(self, context: InterventionContext) -> Kernel:
        require_known("density_kind", self.density_kind, f"The policy {self.name!r}")
        density, observed_codes = self._evaluate_density(context), context.observed_codes
        modal_codes, is_positive = density.argmax(axis=0), density > 0
        if np.count_nonzero(is_positive) == len(observed_codes):
            return Kernel.from_assignment(modal_codes, observed_codes)
        branch_codes = np.flatnonzero(is_positive.any(axis=1))
        # A branch of weight zero repeats the modal level, so that no learner predicts at an unobserved level.
        values = np.where(is_positive[branch_codes], branch_codes[:, None], modal_codes)
        follower_mask = is_positive[observed_codes, np.arange(len(observed_codes))]
        return StochasticKernel(values, density[branch_codes], follower_mask, is_stochastic=True)

    def _evaluate_density(self, context: InterventionContext) -> FloatArray:
        """Return the validated probabilities, (K, m)."""
        subject, levels = f"{context.error_context} (policy {self.name!r})", list(context.levels)
        output = context.select_history(context.history).call_function(self.density)
        if is_frame := isinstance(output, pd.DataFrame):
            columns = output.columns.tolist()
            if set(columns) != set(levels):
                raise DataError(f"{subject} returned the columns {columns}; expected the levels {levels}.")
            output = output.iloc[:, [columns.index(level) for level in levels]]
        density, expected_shape = np.asarray(output, dtype=np.float64), (len(context.rows), len(levels))
        if density.shape != expected_shape:
            raise DataError(
                f"{subject} returned shape {density.shape}; expected {expected_shape}: "
                f"one row per unit and one column for each of the levels {levels}."
            )
        if not is_frame:
            check_column_order(density.T, levels, subject)
        is_valid = (density >= 0).all(axis=1) & (np.abs(density.sum(axis=1) - 1) < 1e-8)
        if count := np.count_nonzero(~is_valid):
            raise DataError(
                f"{subject} is not a probability distribution in {format_count(count)}. "
                "Each row must be non-negative and sum to 1."
            )
        return np.ascontiguousarray(density.T)
