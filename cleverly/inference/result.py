"""The result that every estimator returns, and the formatters that the headings of its subclasses share."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, Self

import numpy as np

from cleverly.data import Units
from cleverly.data.arrays import IndexArray
from cleverly.diagnostics import Diagnostics
from cleverly.exceptions import CapabilityError, SparseInfluenceWarning, warn
from cleverly.inference.estimates import Estimates
from cleverly.inference.status import WITHHELD_REASONS
from cleverly.inference.variance import compute_centered_sums, measure_concentration
from cleverly.serialization import is_serializable, serializable
from cleverly.validation import format_count

MAX_RELATIVE_SD = 0.125  # of a variance estimate; above it, the influence curve is sparse
LOADED_DIAGNOSTICS = Diagnostics(unavailable_reason="a loaded result keeps no sample. Fit the estimator again")


@serializable("inference.estimator_result")
@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class EstimatorResult(Estimates):
    """The estimates of a fit by name, with its metadata and diagnostics.

    Attributes
    ----------
    folds : ndarray of shape (n,)
        The cross-fitting fold of each row, from 0.
    g_bounds : (float, float) or None
        The truncation bounds of the propensity score, if the estimator uses one.
    q_bounds : (float, float) or None
        The bounds by which the outcome was scaled.
    arms : tuple
        The treatment arms, if the estimator compares arms.
    reference : object
        The arm, policy or regimen that contrasts compare with.
    description : tuple of str
        The lines above the table.
    extra_notes : tuple of str
        The estimator's lines below the table.
    dropped_learners : mapping of str to str
        The error of each `SuperLearner` member that failed.
    """

    folds: IndexArray
    g_bounds: tuple[float, float] | None = None
    q_bounds: tuple[float, float] | None = None
    arms: tuple[Any, ...] = ()
    reference: Any = None
    description: tuple[str, ...] = ()
    extra_notes: tuple[str, ...] = ()
    dropped_learners: Mapping[str, str] = field(default_factory=dict)
    diagnostics_source: Diagnostics = field(default_factory=Diagnostics)  # not yet bound to this result

    @classmethod
    def from_estimates(cls, estimates: Estimates, /, **new_fields: Any) -> Self:
        """Build a result from the fields of `estimates`, and the `new_fields` that add to them or replace them."""
        return cls(**{field.name: getattr(estimates, field.name) for field in fields(estimates)} | new_fields)

    @property
    def diagnostics(self) -> Diagnostics:
        """The diagnostic reports of the fit. A report that does not apply raises `CapabilityError`."""
        return replace(self.diagnostics_source, result=self)

    @property
    def sensitivity(self) -> Any:
        """The sensitivity analyses. It raises `CapabilityError` unless the fit compares arms by TMLE or CTMLE."""
        raise CapabilityError("Sensitivity analyses are for contrasts of arms. Fit TMLE or CTMLE without policies=.")

    def format_heading(self) -> list[str]:
        return list(self.description)

    def format_notes(self) -> list[str]:
        dropped_notes = [f"Dropped from {name}. {error}" for name, error in self.dropped_learners.items()]
        return [*super().format_notes(), *self.extra_notes, *dropped_notes]

    def tabulate_influence(self) -> dict[str, Any]:
        """Tabulate the columns of `diagnostics.influence()`."""
        sums = compute_centered_sums(self.influence, self.units)
        effective_counts, relative_sds = measure_concentration(self.influence, self.variances, self.units)
        with np.errstate(divide="ignore", invalid="ignore"):
            skewness = (sums**3).mean(axis=1) / (sums**2).mean(axis=1) ** 1.5
        return {
            "estimand": self.names,
            "effective_units": effective_counts,
            "relative_sd": relative_sds,
            "skewness": skewness,
            "sparse": relative_sds > MAX_RELATIVE_SD,
        }

    def warn_of_sparse_influence(self) -> None:
        """Warn if few rows dominate the variance of a reported Wald interval, in a fit without clusters."""
        if self.units.clusters is not None:
            return
        effective_counts, relative_sds = measure_concentration(self.influence, self.variances, self.units)
        candidates = np.flatnonzero(relative_sds > MAX_RELATIVE_SD)
        if sparse_indices := [index for index in candidates if self.statuses[index] not in WITHHELD_REASONS]:
            sparsest = max(sparse_indices, key=relative_sds.__getitem__)
            warn(
                f"Few rows dominate the variance of {format_count(len(sparse_indices), 'estimate')}, so the Wald "
                f"interval may undercover. The sparsest is {self.names[sparsest]}, with "
                f"{effective_counts[sparsest]:.0f} effective rows. See diagnostics.influence(); n_bootstrap= with "
                "bootstrap_interval='bca' corrects for skewness.",
                SparseInfluenceWarning,
            )

    def _to_serializable(self) -> Estimates:
        """Drop a `diagnostics_source` that cannot be saved, such as one that holds the learners."""
        if is_serializable(self.diagnostics_source):
            return super()._to_serializable()
        return replace(self, diagnostics_source=LOADED_DIAGNOSTICS)._to_serializable()


def format_sample_size(units: Units, noun: str = "row") -> str:
    size = format_count(units.included_count, f"weighted {noun}" if units.is_weighted else noun)
    return size if units.clusters is None else f"{size} in {format_count(units.count, 'cluster')}"


def format_fold_count(count: int) -> str:
    return "in sample" if count == 1 else f"{count} folds"


def format_g_bounds(g_bounds: tuple[float, float]) -> str:
    return f"g_bounds ({g_bounds[0]:.3g}, {g_bounds[1]:.3g})"
