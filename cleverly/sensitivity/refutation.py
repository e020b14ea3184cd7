"""Refutation tests: refit on data that were altered so that the correct estimate is known."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
lazy from scipy.special import bdtrc

from cleverly.diagnostics import Report
from cleverly.formatting import REFERENCE_LINE_STYLE
from cleverly.inference.estimate import Estimate, tabulate_estimates

PLACEBO_TEST_SIZE = 0.01  # the probability that the placebo test refutes a valid procedure
MAX_NOISE_SHIFT = 0.5  # the root mean square change, in standard errors, that a noise covariate may cause


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Refutation(Report):
    """A report with a row for each refit. Passing shows stability, and says nothing about confounding.

    Attributes
    ----------
    expected : float
        The value that the refits should reproduce: the null value for a placebo, else the original estimate.
    passed : bool
        Whether the refits agree with `expected`.
    """

    expected: float
    passed: bool

    @classmethod
    def from_placebo_refits(cls, refits: Sequence[Estimate], null: float, alpha_sig: float) -> Self:
        """Refute if more intervals exclude `null` than the level `alpha_sig` allows."""
        reported_refits = [refit for refit in refits if not refit.withheld]
        intervals = [refit.ci for refit in reported_refits or refits]  # if all are withheld, `ci` raises the reason
        rejection_count = sum(not lower <= null <= upper for lower, upper in intervals)
        pvalue = float(bdtrc(rejection_count - 1, len(intervals), alpha_sig))
        note = (
            f"{rejection_count} of {len(intervals)} intervals exclude {null:g}; the binomial p-value is {pvalue:.2g}."
        )
        return cls._from_refits("Placebo treatment", refits, null, pvalue >= PLACEBO_TEST_SIZE, note)

    @classmethod
    def from_noise_refits(cls, refits: Sequence[Estimate], original: Estimate) -> Self:
        """Refute if a noise covariate changes the estimate by more than `MAX_NOISE_SHIFT` standard errors."""
        values = np.array([refit.estimate for refit in refits])
        changes = np.log(values / original.estimate) if original.scale == "log" else values - original.estimate
        shift = float(np.sqrt(np.mean(changes**2))) / original.plugin_std_error
        note = f"The estimate changes by {shift:.2g} standard errors; the threshold is {MAX_NOISE_SHIFT}."
        return cls._from_refits("Random common cause", refits, original.estimate, shift <= MAX_NOISE_SHIFT, note)

    @classmethod
    def _from_refits(cls, title: str, refits: Sequence[Estimate], expected: float, passed: bool, note: str) -> Self:
        estimates = pd.DataFrame(tabulate_estimates(refits))[["estimate", "ci_lower", "ci_upper"]]

        def plot_refits(table: pd.DataFrame, ax: Any) -> None:
            ax.vlines(table.draw, table.ci_lower, table.ci_upper)
            ax.plot(table.draw, table.estimate, "o")
            ax.axhline(expected, **REFERENCE_LINE_STYLE)
            ax.set(xlabel="draw", ylabel="estimate")

        table = estimates.reset_index(names="draw")
        notes = [f"{'Passed' if passed else 'Refuted'}. {note}"]
        return cls(f"{title}: {refits[0].name}", table, plot_refits, notes, expected=expected, passed=passed)
