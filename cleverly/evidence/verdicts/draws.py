"""`Draws`: one estimand's replications as arrays on the inference scale."""

from dataclasses import dataclass, replace
from functools import reduce
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cleverly.evidence.laws.formulas import Array
from cleverly.evidence.rows import (
    ALPHA,
    WALD_QUANTILE,
    get_extra_column_names,
    get_inference_scale_column,
    get_numeric_column,
)


@dataclass(frozen=True)
class Draws:
    """One estimand's replications. Every array has one entry per replication, and is on the inference scale.

    Attributes
    ----------
    replication, truth : ndarray
        The replication's index, and the true value.
    error : ndarray
        Estimate minus truth.
    std_error : ndarray
        The reported standard error.
    lower, upper : ndarray
        The 95% confidence limits minus the truth.
    covered, rejected : ndarray of bool
        Whether the interval contains the truth, and whether the 5% test of no effect rejects.
    move : ndarray
        The targeting update: estimate minus initial estimate.
    failed, message : ndarray
        Whether the fit failed, and its error message.
    extras : dict of str to ndarray
        The further numbers that the implementation reported.
    """

    replication: Array
    truth: Array
    error: Array
    std_error: Array
    lower: Array
    upper: Array
    covered: Array
    rejected: Array
    move: Array
    failed: Array
    message: Array
    extras: dict[str, Array]

    @classmethod
    def from_rows(cls, rows: pa.Table, estimand: str, count: int) -> Self:
        """Read the first `count` replications of `estimand`. Null limits become Wald limits."""
        rows = rows.filter((pc.field("estimand") == estimand) & (pc.field("replication") < count))
        names = ("truth", "estimate", "ci_lower", "ci_upper", "initial_estimate")
        truth, estimate, lower, upper, initial_estimate = (get_inference_scale_column(rows, name) for name in names)
        std_error, pvalue = get_numeric_column(rows, "std_error"), get_numeric_column(rows, "pvalue")
        wald_mask = np.isnan(lower) & np.isnan(upper)
        lower = np.where(wald_mask, estimate - WALD_QUANTILE * std_error, lower)
        upper = np.where(wald_mask, estimate + WALD_QUANTILE * std_error, upper)
        return cls(
            replication=rows["replication"].to_numpy(),
            truth=truth,
            error=estimate - truth,
            std_error=std_error,
            lower=lower - truth,
            upper=upper - truth,
            covered=(lower <= truth) & (truth <= upper),
            rejected=np.where(np.isnan(pvalue), (lower > 0) | (upper < 0), pvalue < ALPHA),
            move=estimate - initial_estimate,
            failed=rows["error"].is_valid().to_numpy() | ~np.isfinite(estimate),
            message=rows["error"].to_numpy(),
            extras={name: get_numeric_column(rows, name) for name in get_extra_column_names(rows)},
        )

    def __len__(self) -> int:
        return len(self.error)

    @property
    def sd(self) -> float:
        """The empirical standard deviation of the errors."""
        return float(np.std(self.error, ddof=1))

    def select_rows(self, rows: Array) -> Draws:
        arrays = {name: values[rows] for name, values in vars(self).items() if name != "extras"}
        return Draws(**arrays, extras={name: values[rows] for name, values in self.extras.items()})

    def altered(self, shift: Array | float = 0.0, stretch: Array | float = 1.0) -> Draws:
        """Add `shift` to each estimate, and multiply its standard error and interval half-widths by `stretch`.

        `covered` is recomputed, but `rejected` and `move` are not.
        """
        error = self.error + shift
        lower, upper = (error + stretch * (limit - self.error) for limit in (self.lower, self.upper))
        covered = (lower <= 0) & (upper >= 0)
        return replace(self, error=error, std_error=self.std_error * stretch, lower=lower, upper=upper, covered=covered)

    def impute_failures(self) -> list[Draws]:
        """Return six copies in which the failed rows take extreme values.

        The smallest, largest and nearest-to-zero observed errors are each combined with two cases: indicators false
        and the minimum of every other column, or indicators true and the maximum.
        """
        observed = self.select_rows(~self.failed)

        def fill(values: Array, value: float) -> Array:
            return np.where(self.failed, value, values)

        return [
            replace(
                self,
                error=fill(self.error, error),
                std_error=fill(self.std_error, extreme(observed.std_error)),
                lower=fill(self.lower, extreme(observed.lower)),
                upper=fill(self.upper, extreme(observed.upper)),
                covered=fill(self.covered, indicator),
                rejected=fill(self.rejected, indicator),
                move=fill(self.move, 0.0),
                extras={name: fill(values, extreme(observed.extras[name])) for name, values in self.extras.items()},
            )
            for error in (observed.error.min(), observed.error.max(), observed.error[np.abs(observed.error).argmin()])
            for indicator, extreme in ((False, np.min), (True, np.max))
        ]


def join_replications(sources: list[Draws]) -> list[Draws]:
    """Inner-join the sources on the replication index. Each must already be sorted by it."""
    if all(np.array_equal(sources[0].replication, draws.replication) for draws in sources):
        return sources
    common = reduce(np.intersect1d, (draws.replication for draws in sources))
    return [draws.select_rows(np.isin(draws.replication, common)) for draws in sources]
