"""Fit the density ratio of each policy at a node that has a dose, by a classifier or from a conditional density."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from cleverly.data import Column, Design, Folds, Units
from cleverly.data.arrays import FloatArray, IndexArray, scatter_rows
from cleverly.exceptions import CapabilityError, DataError, warn
from cleverly.interventions.binary_tree_density import (
    FittedArray,
    TreatmentClassifier,
    choose_bin_count,
    fit_conditional_density,
)
from cleverly.interventions.kernel import Kernel
from cleverly.interventions.policy_kernel import PolicyKernel, UnfittedPolicyKernel
from cleverly.interventions.treatment import Treatment
from cleverly.learners import NuisanceFitter, adapt_learner
from cleverly.validation import check_choice, check_integer, format_count

# The odds at a probability of 0.999. The cap only guards against predicted probabilities of 0 or 1.
MAX_RATIO = 999.0


@dataclass(frozen=True)
class DensityRatioMethod:
    """How the density ratio of a dose is estimated: an estimator's `ratio` and `density_bins`."""

    name: str
    bin_count: int | None

    def __post_init__(self) -> None:
        check_choice("ratio", self.name, ("classifier", "density"))
        if self.bin_count is not None:
            check_integer("density_bins", self.bin_count, 2)
            if self.name != "density":
                raise DataError(f"density_bins={self.bin_count} applies only under ratio='density'. Omit one of them.")

    def requires_propensity(self, treatment: Treatment) -> bool:
        """Return whether the ratio needs the propensity score of the categorical level."""
        return self.name == "density" or not treatment.doses

    def check_kernel(self, kernel: Kernel, learner: Any, units: Units, folds: Folds) -> None:
        """Reject a kernel whose ratio this method cannot fit with the user's treatment `learner`."""
        if not isinstance(kernel, UnfittedPolicyKernel):
            return
        subject, name = kernel.history.error_context, kernel.natural_treatment.name
        if self.name == "density" and kernel.preimages is None:
            raise CapabilityError(
                f"{subject}: ratio='density' requires the inverse of each map of {name!r}. "
                "Specify the policy as pieces with inverses, or use ratio='classifier'."
            )
        if self.name == "classifier" and len(kernel.weights) > 1 and learner is not None:
            context = f"{subject} weights rows by branch probability. treatment_learner"
            adapt_learner(learner, context, replace(units, is_weighted=True))
        image_rows = kernel.rows[kernel.image_mask]
        if np.count_nonzero(np.bincount(folds.labels[image_rows])) < min(2, folds.count):
            raise DataError(
                f"{subject} moves {name!r} to a range with {format_count(len(image_rows), 'observed unit')}, which "
                "leaves a fold without training data. Use a smaller change of dose, or n_folds=1."
            )

    def fit_ratios(
        self, kernels: Sequence[Kernel], fitter: NuisanceFitter, *, node: int | None = None, per_fold: bool = False
    ) -> tuple[list[Kernel], dict[str, str]]:
        """Return the kernels of one node with their ratios fitted, and the errors of dropped library members.

        `fitter` spans all rows of the sample. Under "density", kernels on the same rows share one fitted density.
        """
        unfitted_kernels = [kernel for kernel in kernels if isinstance(kernel, UnfittedPolicyKernel)]
        classifier = TreatmentClassifier(fitter, node, per_fold)
        fitted_kernels, dropped_learners = dict[Kernel, Kernel](), dict[str, str]()
        for kernel in unfitted_kernels:
            if kernel in fitted_kernels:
                continue
            if self.name == "classifier":
                ratio, dropped = _fit_classifier_ratio(kernel, classifier)
                fitted_kernels[kernel] = _attach_coefficients(kernel, ratio[:, None], uses_propensity=False)
            else:
                group = [other for other in unfitted_kernels if np.array_equal(other.rows, kernel.rows)]
                coefficients, dropped = self._fit_coefficients(group, classifier.select_rows(kernel.rows))
                for member, values in zip(group, coefficients, strict=True):
                    fitted_kernels[member] = _attach_coefficients(member, values, uses_propensity=True)
            dropped_learners |= dropped
        return [fitted_kernels.get(kernel, kernel) for kernel in kernels], dropped_learners

    def _fit_coefficients(
        self, kernels: Sequence[UnfittedPolicyKernel], classifier: TreatmentClassifier
    ) -> tuple[list[FloatArray], dict[str, str]]:
        """Fit each kernel's coefficients, (V, K, m). The joint density of the doses is factorized by the chain rule."""
        treatment, history = kernels[0].natural_treatment, kernels[0].history.design
        row_count = history.row_count
        preimages = [preimage for kernel in kernels for preimage in kernel.preimages or ()]
        queries = [
            treatment,
            *(treatment.with_values(np.full(row_count, level), doses) for level, doses, _ in preimages),
        ]
        ratios, dropped_learners = np.ones((1, len(preimages), row_count)), dict[str, str]()
        for j in range(len(treatment.doses)):
            designs = [
                Design(history.columns + query.categorical_components + query.doses[:j], row_count) for query in queries
            ]
            density, dropped = fit_conditional_density(
                [query.doses[j] for query in queries],
                designs,
                classifier,
                self.bin_count or choose_bin_count(row_count),
            )
            ratios = ratios * density[:, 1:] / density[:, :1]
            dropped_learners |= dropped
        coefficients = [np.zeros((len(ratios), treatment.column.width + 1, row_count)) for _ in kernels]
        preimage_ratios = iter(ratios.swapaxes(0, 1))
        for kernel, values in zip(kernels, coefficients, strict=True):
            values[:, treatment.column.values, np.arange(row_count)] = kernel.unchanged_probability
            for preimage in kernel.preimages or ():
                values[:, preimage.level] += preimage.weight * next(preimage_ratios)
        return coefficients, dropped_learners


def attach_supplied_ratio(kernel: Kernel, ratio: Any, row_count: int, keyword: str) -> Kernel:
    """Complete an unfitted kernel with the user's density ratio for each of the `row_count` rows of the sample."""
    if not isinstance(kernel, UnfittedPolicyKernel):
        return kernel
    if np.shape(ratio) != (row_count,):
        raise DataError(f"{keyword} has shape {np.shape(ratio)}. Pass one density ratio for each of {row_count} rows.")
    values = np.asarray(ratio, dtype=np.float64)[kernel.rows]
    if count := np.count_nonzero(~np.isfinite(values) | (values < 0)):
        raise DataError(f"{keyword} is missing, infinite or negative in {format_count(count)} at risk.")
    return _attach_coefficients(kernel, values[None, None], uses_propensity=False)


def _fit_classifier_ratio(kernel: UnfittedPolicyKernel, classifier: TreatmentClassifier) -> FittedArray:
    """Fit the ratio, (V, m), as the odds of a classifier (Díaz, Williams, Hoffman and Schenck, 2023, Section 5.4).

        r(a, h) = P(the policy leaves a unchanged | h) + odds(modified copy : observed row | a, h)

    The first term is known, and the second is zero outside the image of the other values. The classifier is therefore
    trained only on the modified copies and the observed rows in that image, and does not have to fit the
    discontinuities that a cap creates. The copies of a unit share its fold, also within a Super Learner.
    """
    groups = [np.flatnonzero(mask) for mask in (kernel.image_mask, *kernel.changed_mask)]
    copies, image_rows, row_count = np.concatenate(groups), groups[0], len(kernel.rows)
    treatments = zip(kernel.build_treatments(kernel.natural_treatment), groups, strict=True)
    stacked = Design.stack(
        [Design(treatment.predictors, row_count).select_rows(rows) for treatment, rows in treatments]
    )
    design = Design(kernel.history.design.select_rows(copies).columns + stacked.columns, len(copies))
    label = Column("the modified-dose indicator", (np.arange(len(copies)) >= len(image_rows)) * 1, (0, 1))
    fitter, source_rows = classifier.fitter, kernel.rows[copies]
    units = _stack_units(fitter.units, source_rows, np.repeat([1, *kernel.weights[:, 0]], list(map(len, groups))))
    classifier = classifier._replace(fitter=replace(fitter, units=units, folds=fitter.folds.select_rows(source_rows)))
    probabilities, dropped_learners = classifier.fit_probabilities(label, [design], units.included_mask)
    probabilities = probabilities[:, 0, : len(image_rows)].clip(0, 1)
    odds = probabilities / np.maximum(1 - probabilities, 1e-12)
    return kernel.unchanged_probability + scatter_rows(odds, image_rows, row_count), dropped_learners


def _stack_units(units: Units, rows: IndexArray, branch_probabilities: FloatArray) -> Units:
    """Build the units of copies of `rows`. The copies of a unit form a cluster, so no inner split separates them."""
    unit_ids = rows if units.clusters is None else units.clusters[rows]
    ranks, weights = np.cumsum(np.bincount(unit_ids) > 0), units.weights[rows] * branch_probabilities
    return replace(
        Units.from_row_count(len(rows)),
        weights=weights / weights.mean(),
        count=int(ranks[-1]),
        is_weighted=units.is_weighted or bool(branch_probabilities.min() < 1),
        clusters=ranks[unit_ids] - 1,
    )


def _attach_coefficients(kernel: UnfittedPolicyKernel, coefficients: FloatArray, uses_propensity: bool) -> PolicyKernel:
    if count := np.count_nonzero((coefficients > MAX_RATIO).any(axis=(0, 1))):
        warn(
            f"{kernel.history.error_context}: the density ratio is capped at {MAX_RATIO:g} in {format_count(count)}. "
            "Positivity is nearly violated, or treatment_learner overfits. Use a smaller change of dose."
        )
    values = {field.name: getattr(kernel, field.name) for field in fields(PolicyKernel)}
    values.update(ratio_coefficients=np.minimum(coefficients, MAX_RATIO), uses_propensity=uses_propensity)
    return PolicyKernel(**values)
