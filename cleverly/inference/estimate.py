"""One estimate with its Wald interval and test, and the table and forest plot of several."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from cleverly.data.arrays import BoolArray, FloatArray
from cleverly.exceptions import CapabilityError
from cleverly.formatting import REFERENCE_LINE_STYLE, escape_label, resolve_axes
from cleverly.inference.contrasts import ScaleName
from cleverly.inference.intervals import BootstrapDistribution, Interval, ReferenceDistribution
from cleverly.inference.status import WITHHELD_REASONS
from cleverly.inference.validation_status import format_configuration, get_supporting_studies


@dataclass(frozen=True, eq=False)
class Estimate:
    """The estimate of one estimand, with its Wald interval and test.

    Estimates and intervals are on the natural scale; the influence curve and standard errors are on `scale`.
    If `status` withholds inference, `std_error`, `ci` and `pvalue` raise `CapabilityError`.

    Attributes
    ----------
    name : str
        The name of the estimand.
    estimate : float
        The point estimate.
    initial_estimate : float
        The plug-in estimate before targeting.
    plugin_std_error : float
        The standard error from the influence curve. It is only a diagnostic if inference is withheld.
    status : str
        "influence_curve", or the reason why inference is withheld.
    scale : {"identity", "log"}
        The scale on which the interval is built.
    influence_curve : ndarray of shape (n,)
        The estimated influence curve, multiplied by the observation weights.
    bootstrap : BootstrapDistribution or None
        The bootstrap draws and intervals, if the estimator has `n_bootstrap`.
    """

    name: str
    estimate: float
    initial_estimate: float
    plugin_std_error: float
    status: str
    scale: ScaleName
    influence_curve: FloatArray = field(repr=False)
    reference_distribution: ReferenceDistribution = field(repr=False)
    traits: tuple[str, ...] = field(default=(), repr=False)  # of the fit; see `validation_status`
    bootstrap: BootstrapDistribution | None = field(default=None, repr=False)

    @property
    def configuration(self) -> str:
        """The estimator, settings and design, as a study records them. It is empty for a user-defined contrast."""
        return format_configuration(self.traits, self.name, self.status)

    @property
    def supported_by(self) -> tuple[str, ...]:
        """The passing studies that evaluated exactly this configuration."""
        return get_supporting_studies(self.configuration)

    @property
    def support(self) -> str:
        """The validation status: "supported" if `supported_by` names a study, and otherwise "experimental"."""
        return "supported" if self.supported_by else "experimental"

    @property
    def withheld(self) -> bool:
        """Whether `status` withholds the standard error, the interval and the p-value."""
        return self.status in WITHHELD_REASONS

    @property
    def std_error(self) -> float:
        """The standard error, on `scale`."""
        if self.withheld:
            raise CapabilityError(
                f"{self.name} has status {self.status!r} and reports no inference: {WITHHELD_REASONS[self.status]}. "
                "Use plugin_std_error and plugin_interval as diagnostics."
            )
        return self.plugin_std_error

    @property
    def ci(self) -> Interval:
        """The Wald confidence interval at the level 1 - `alpha_sig`."""
        return self.build_interval(self.reference_distribution.critical_value * self.std_error)

    @property
    def plugin_interval(self) -> Interval:
        """The interval from `plugin_std_error`. It is only a diagnostic if inference is withheld."""
        return self.build_interval(self.reference_distribution.critical_value * self.plugin_std_error)

    @property
    def pvalue(self) -> float:
        """The two-sided p-value against zero or, on the log scale, against one."""
        std_error = self.std_error
        distance = math.log(self.estimate) if self.scale == "log" else self.estimate
        return self.reference_distribution.compute_pvalue(distance / std_error) if std_error else float(distance == 0)

    def build_interval(self, margin: float) -> Interval:
        """Build the interval that extends `margin` to each side of the estimate, on `scale`."""
        if self.scale == "identity":
            return Interval(self.estimate - margin, self.estimate + margin)
        factor = math.inf if margin > 700 else math.exp(margin)  # math.exp raises on overflow
        return Interval(self.estimate / factor, self.estimate * factor)


def tabulate_estimates(estimates: Sequence[Estimate], include_plugin: bool = False) -> dict[str, Any]:
    """Tabulate the Wald columns, with NaN where inference is withheld.

    If any is withheld, `include_plugin` adds the plug-in diagnostics of those rows.
    """
    withheld_mask = np.array([entry.withheld for entry in estimates])
    rows = [(entry.plugin_std_error, *entry.plugin_interval) for entry in estimates]
    columns = {
        "estimand": [entry.name for entry in estimates],
        "estimate": [entry.estimate for entry in estimates],
        **tabulate_masked(("std_error", "ci_lower", "ci_upper"), rows, ~withheld_mask),
        "pvalue": [math.nan if entry.withheld else entry.pvalue for entry in estimates],
        "status": [entry.status for entry in estimates],
    }
    if include_plugin and withheld_mask.any():
        columns |= tabulate_masked(("plugin_std_error", "plugin_lower", "plugin_upper"), rows, withheld_mask)
    return columns


def tabulate_masked(names: Sequence[str], rows: Any, row_mask: BoolArray) -> dict[str, Any]:
    """Convert `rows` to columns with these `names`, with NaN in the rows outside `row_mask`."""
    return dict(zip(names, np.where(row_mask, np.transpose(rows), np.nan), strict=True))


def plot_forest(estimates: Sequence[Estimate], confidence_level: float, ax: Any = None) -> Any:
    """Draw a point and an interval for each estimate, or a hollow point if the interval is withheld.

    If all are ratios, the axis is logarithmic with a line at one. If none is, the line is at zero.
    """
    ax = resolve_axes(ax, 1.2 + 0.35 * len(estimates))
    for row, entry in enumerate(estimates):
        if not entry.withheld:
            ax.hlines(row, *entry.ci, color="C0")
        ax.plot(entry.estimate, row, "o", color="C0", markerfacecolor="white" if entry.withheld else "C0")
    scales = {entry.scale for entry in estimates}
    if scales == {"log"}:
        ax.set_xscale("log")
        ax.xaxis.set_major_formatter("{x:g}")
    if len(scales) == 1:
        ax.axvline(float("log" in scales), **REFERENCE_LINE_STYLE)
    ax.set_yticks(range(len(estimates)), [escape_label(entry.name) for entry in estimates])
    ax.set(ylim=(len(estimates) - 0.5, -0.5), xlabel=f"Estimate and {100 * confidence_level:g}% interval")
    return ax


def format_support_notes(estimates: Sequence[Estimate]) -> list[str]:
    """Format a line for each set of supporting studies. It names its estimates unless it applies to all."""
    names_by_studies: dict[tuple[str, ...], list[str]] = {}
    for entry in estimates:
        names_by_studies.setdefault(entry.supported_by, []).append(entry.name)
    notes = []
    for studies, names in names_by_studies.items():
        label = "Experimental (no study covers this configuration)"
        if studies:
            label = f"Supported by {', '.join(studies)}{', apart from the bootstrap' if estimates[0].bootstrap else ''}"
        name_list = ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")
        notes.append(f"{label}: {name_list}." if len(names_by_studies) > 1 else f"{label}.")
    return notes
