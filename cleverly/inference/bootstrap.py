"""The replicates of a bootstrap, and the band, columns and notes that they give."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

import numpy as np

from cleverly.data import Units
from cleverly.data.arrays import FloatArray
from cleverly.exceptions import CapabilityError
from cleverly.inference.bands import Band
from cleverly.inference.contrasts import Contrast, ContrastFunction
from cleverly.inference.estimate import Estimate, tabulate_masked
from cleverly.inference.intervals import BootstrapDistribution, BootstrapIntervalName, transform_to_scale
from cleverly.inference.status import WITHHELD_REASONS
from cleverly.serialization import serializable
from cleverly.validation import format_count

MAX_T_STATISTIC = 1e8  # a larger one comes from a standard error that is zero up to rounding error
INFERENCE_COLUMNS = ("bootstrap_std_error", "bootstrap_ci_lower", "bootstrap_ci_upper")
DIAGNOSTIC_COLUMNS = ("bootstrap_sd", "bootstrap_range_lower", "bootstrap_range_upper")


@serializable("inference.bootstrap")
@dataclass(frozen=True, eq=False)
class Bootstrap:
    """The estimates of k estimands in the B successful replicates, and the errors of the failed replicates.

    Attributes
    ----------
    names : tuple of str
        The estimands.
    draws : ndarray of shape (k, B)
        The estimates, on the natural scale.
    std_errors : ndarray of shape (k, B) or None
        The standard errors from each replicate's influence curves. None for derived estimates.
    failures : dict of str to int
        The number of replicates that each error ended.
    resampling : {"iid", "cluster"}
        Whether rows or clusters were drawn.
    interval : {"percentile", "bca"}
        The interval that the table shows.
    frequency_weights : bool
        Whether a replicate held each drawn row once, with its multiplicity as a weight.
    caveat : str
        The reason why this bootstrap is only a diagnostic for every estimate, or "".
    """

    names: tuple[str, ...]
    draws: FloatArray = field(repr=False)
    std_errors: FloatArray | None = field(repr=False)
    failures: dict[str, int]
    resampling: Literal["iid", "cluster"]
    interval: BootstrapIntervalName
    frequency_weights: bool
    caveat: str = ""

    @property
    def n_failed(self) -> int:
        """The number of failed replicates."""
        return sum(self.failures.values())

    @property
    def n_requested(self) -> int:
        """The value of `n_bootstrap`."""
        return self.draws.shape[1] + self.n_failed

    def build_distribution(self, entry: Estimate, units: Units, alpha_sig: float) -> BootstrapDistribution:
        """Select the draws of one estimate. An undefined draw, such as a negative ratio, counts as failed."""
        draws = self.draws[self.names.index(entry.name)]
        draws = draws[~np.isnan(transform_to_scale(draws, entry.scale))]
        reason = WITHHELD_REASONS.get(entry.status) or self.caveat
        if not reason and len(draws) < 2:
            reason = "it has fewer than 2 draws"
        original = entry.name, entry.estimate, entry.plugin_std_error, entry.scale, entry.influence_curve
        failure_count = self.n_requested - len(draws)
        return BootstrapDistribution(draws, failure_count, self.interval, reason, *original, units, alpha_sig)

    @np.errstate(all="ignore")
    def map(self, contrasts: Mapping[str, Contrast]) -> Self:
        """Apply each contrast to the estimates of every replicate."""
        draws = []
        for function, input_names, _ in contrasts.values():
            inputs = self.draws[[self.names.index(name) for name in input_names]]
            draws.append([_evaluate_contrast(function, values) for values in inputs.T])
        return replace(self, names=tuple(contrasts), draws=np.array(draws, float), std_errors=None)

    def build_band(self, estimates: Sequence[Estimate], alpha_sig: float) -> Band:
        """Build psi_j +/- c SE_j, with c the ceil((1 - alpha)(B + 1))-th smallest max_j |psi*_j - psi_j| / SE*_j."""
        if self.std_errors is None:
            raise CapabilityError("Derived draws have no standard errors. Use bootstrap_band of the fitted result.")
        reported = {row: entry for row, entry in enumerate(estimates) if not entry.withheld}
        if self.caveat or not reported:
            raise CapabilityError(f"There is no bootstrap band: {self.caveat or 'every interval is withheld'}.")
        draw_count, rows = self.draws.shape[1], list(reported)
        if (rank := math.ceil((1 - alpha_sig) * (draw_count + 1) - 1e-9)) > draw_count:
            required_count = math.ceil(1 / alpha_sig - 1 - 1e-9)
            raise CapabilityError(
                f"The band needs {required_count} replicates, and has {draw_count}. Increase n_bootstrap."
            )
        values = np.array(
            [
                transform_to_scale(np.append(self.draws[row], entry.estimate), entry.scale)
                for row, entry in reported.items()
            ]
        )
        with np.errstate(all="ignore"):
            deviations = np.abs(values[:, :-1] - values[:, -1:])
            statistics = np.where(deviations == 0, 0, deviations / self.std_errors[rows])
        unbounded_mask = ~(statistics < MAX_T_STATISTIC)
        critical_value = float(np.sort(np.where(unbounded_mask, np.inf, statistics).max(axis=0))[rank - 1])
        if critical_value == math.inf:
            unbounded_counts = unbounded_mask.sum(axis=1)
            raise CapabilityError(
                f"There is no bootstrap band: {self.names[rows[unbounded_counts.argmax()]]} has no standard error in "
                f"{unbounded_counts.max()} of {draw_count} replicates, for example because they contain no event. "
                "Exclude it with horizons= or estimands=."
            )
        return Band.from_estimates(estimates, critical_value)

    def tabulate(self, estimates: Sequence[Estimate]) -> dict[str, Any]:
        """Tabulate the bootstrap columns. The diagnostic columns appear only if some interval is withheld."""
        distributions = [entry.bootstrap for entry in estimates if entry.bootstrap]
        withheld_mask = np.array([bool(entry.withheld) for entry in distributions])
        rows = [(entry.sd, *(entry.range if entry.withheld else entry.ci)) for entry in distributions]
        columns = tabulate_masked(INFERENCE_COLUMNS, rows, ~withheld_mask)
        if withheld_mask.any():
            columns |= tabulate_masked(DIAGNOSTIC_COLUMNS, rows, withheld_mask)
        return columns

    def format_notes(self, estimates: Sequence[Estimate]) -> list[str]:
        """Format the lines that a summary prints about the bootstrap."""
        unit_name = "clusters" if self.resampling == "cluster" else "rows"
        notes = [f"Bootstrap of {unit_name}: {format_count(self.n_requested, 'refit')}, {self.n_failed} failed."]
        withheld_flags = [bool(self.caveat) or entry.withheld for entry in estimates]
        if not all(withheld_flags):
            notes[0] += f" Its intervals are {'BCa' if self.interval == 'bca' else 'percentile'} intervals."
        if any(withheld_flags):
            reason = self.caveat or "the status withholds the interval"
            notes.append(f"The bootstrap sd and percentile range are only a diagnostic, because {reason}.")
        return notes + [
            f"{entry.name} is undefined in {format_count(count, 'more replicate')}, which its interval excludes."
            for entry in estimates
            if entry.bootstrap and (count := entry.bootstrap.n_failed - self.n_failed)
        ]


def _evaluate_contrast(function: ContrastFunction, values: FloatArray) -> float:
    try:
        return function(*values)[0]
    except ArithmeticError, ValueError:  # outside the domain of a user-defined function
        return math.nan
