"""Outcome-adaptive TMLE (Benkeser, Cai and van der Laan, 2020): the propensity model uses only outcome predictions.

An instrument does not affect the outcome predictions, so it does not enter the weights. The estimate is consistent if
the outcome regression is. The plug-in influence curve ignores the effect of that regression on the propensity design,
and underestimates the variance at any sample size. An interval is therefore reported only with the stacked curve of
`generated_design`. The parameters and column roles decide eligibility; no fitted value does.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from cleverly.collaborative.generated_design import compute_stacked_curves, fit_generated_nuisances
from cleverly.collaborative.options import CTMLEOptions
from cleverly.data import Folds
from cleverly.data.arrays import FloatArray
from cleverly.exceptions import CapabilityError, DataError, suppress_warnings, warn
from cleverly.inference import Estimates
from cleverly.inference.status import GENERATED_DESIGN, STACK_FAILURE, WITHHELD_REASONS
from cleverly.learners import is_parametric
from cleverly.optimization import IDENTITY, Likelihood, StandardizedDesign
from cleverly.point import TMLEResult
from cleverly.point.data import PointData
from cleverly.point.fit import PointFit, PointTask
from cleverly.serialization import serializable
from cleverly.validation import check_choice

MAX_FOLD_COUNT, MIN_FOLD_SIZE = 20, 30  # the stacked interval assumes a number of folds that is fixed as n grows


@dataclass(frozen=True)
class SupportVerdict:
    """Whether a fit is eligible for the stacked outcome-adaptive interval. It is truthy if `admitted`.

    Parameters
    ----------
    admitted : bool
        Whether every requirement is met.
    axis : str, default=""
        The name of the first unmet requirement.
    detail : str, default=""
        What that requirement is.
    """

    admitted: bool
    axis: str = ""
    detail: str = ""

    def __bool__(self) -> bool:
        return self.admitted


@serializable("collaborative.adaptive_record")
@dataclass(frozen=True)
class AdaptiveRecord:
    """The record of a fit with ``strategy="oat"``.

    Parameters
    ----------
    design : {"per_arm", "shared"}
        The design of the propensity model.
    unmet : str
        The first unmet requirement of the stacked interval, or "" if the fit is eligible.
    failures : tuple of str, default=()
        For each arm of an eligible fit, why its stacked equations failed, or "" if they did not.
    """

    design: str
    unmet: str
    failures: tuple[str, ...] = ()


@serializable("collaborative.adaptive_fit")
@dataclass(frozen=True, eq=False, kw_only=True)
class AdaptiveFit(PointFit):
    """An outcome-adaptive fit, with the stacked influence curves if it is eligible for them."""

    record: AdaptiveRecord
    covariate_response: FloatArray | None = None  # (K, n): P(observed | a, W); per-arm targeting does not use it
    stacked_curves: FloatArray | None = None  # (K, n)
    stacked_g_bounds: tuple[float, float] | None = None  # the only bounds at which `stacked_curves` are valid

    @property
    def has_full_propensity(self) -> bool:
        return False

    @property
    def response_probabilities(self) -> FloatArray | None:
        return self.covariate_response

    def compute_means(self) -> Estimates:
        """Use each arm's stacked curve where it is valid. Any other arm keeps its plug-in curve as a diagnostic."""
        means = super().compute_means()
        if self.stacked_curves is None:
            return means
        statuses, curves = list(means.statuses), means.influence.copy()
        for k, failure in enumerate(self.record.failures):
            if statuses[k] in WITHHELD_REASONS:
                continue
            if failure or self.targeting.g_bounds != self.stacked_g_bounds:
                statuses[k] = STACK_FAILURE
            else:
                curves[k] = self.stacked_curves[k]
        return replace(means, influence=curves, statuses=tuple(statuses))

    def get_notes(self) -> list[str]:
        record = self.record
        predictors = "every arm's outcome prediction" if record.design == "shared" else "its own outcome prediction"
        design_note = f"Outcome-adaptive: the probability of each arm is regressed on {predictors}."
        if record.unmet:
            return [design_note, f"An interval needs {record.unmet}."]
        failures = zip(self.data.arms, record.failures, strict=True)
        return [
            design_note,
            "The intervals stack the equations of both GLMs. They cover the arm means if the outcome GLM is right.",
            *(f"Arm {arm!r}: {failure}." for arm, failure in failures if failure),
        ]


def uncorrected(result: TMLEResult) -> Estimates:
    """Return the estimates of an outcome-adaptive fit with the plug-in influence curve.

    Parameters
    ----------
    result : CTMLEResult
        A fit with ``strategy="oat"``.

    Returns
    -------
    Estimates
        The same point estimates. Every interval is withheld; read `plugin_std_error` and `plugin_interval`.

    Raises
    ------
    CapabilityError
        If `result` comes from another strategy or estimator.
    """
    if not isinstance(result.fits[0], AdaptiveFit):
        raise CapabilityError("uncorrected needs a result of CTMLE(strategy='oat').")
    repeats = []
    for fit in result.fits:
        means = PointFit.compute_means(fit)
        statuses = tuple(status if status in WITHHELD_REASONS else GENERATED_DESIGN for status in means.statuses)
        repeats.append(replace(means, statuses=statuses).map(fit.plan.contrasts))
    return Estimates.from_repeats(repeats)


def fit_outcome_adaptive(options: CTMLEOptions, tasks: Sequence[PointTask]) -> list[PointFit]:
    """Validate the design and the folds of every repeat, and then fit each repeat."""
    check_choice("oat_design", options.oat_design, (None, "per_arm", "shared"))
    design, data = options.oat_design or "per_arm", tasks[0].data
    if data.recorded is not None and design == "shared":
        raise CapabilityError("oat_design='shared' does not support treatment_delta=. Use oat_design='per_arm'.")
    if "recorded" in data.supplied_predictions:
        raise CapabilityError(
            "strategy='oat' regresses treatment_delta on the outcome predictions. Omit predictions.recorded."
        )
    for task in tasks:
        _check_training_rows(task)
    record = AdaptiveRecord(design, check_stacking_support(options, tasks[0]).detail)
    return [_fit_repeat(task, record) for task in tasks]


def check_stacking_support(options: CTMLEOptions, task: PointTask) -> SupportVerdict:
    """Find the first unmet requirement of the stacked interval. No learner runs."""
    data, folds, supplied = task.data, task.folds, task.data.supplied_predictions
    fold_sizes = np.bincount(folds.labels[data.units.included_mask], minlength=folds.count)
    has_valid_fold_count = folds.count == 1 or (folds.count <= MAX_FOLD_COUNT and fold_sizes.min() >= MIN_FOLD_SIZE)
    has_outcome_glm = is_parametric(options.outcome_learner) and "outcome" not in supplied
    has_treatment_glm = is_parametric(options.treatment_learner) and "treatment" not in supplied
    requirements = (
        ("strategy", "strategy='oat'", options.strategy == "oat"),
        ("oat_design", "oat_design='per_arm'", options.oat_design in (None, "per_arm")),
        ("outcome_learner", "outcome_learner=GLM(...)", has_outcome_glm),
        ("treatment_learner", "treatment_learner=GLM(...)", has_treatment_glm),
        ("outcome_by_arm", "outcome_by_arm=False", not options.outcome_by_arm),
        ("fluctuation", "fluctuation='logistic'", options.fluctuation == "logistic"),
        ("target_weights", "target_weights=False", not options.target_weights),
        ("estimands", "estimands other than att and atc", task.plan.families.isdisjoint(("att", "atc"))),
        ("cluster", "no clusters", data.units.clusters is None),
        ("strata", "no strata", data.strata is None),
        ("treatment_covariates", "no treatment_covariates", not data.is_propensity_restricted),
        ("missing_outcome", "no missing outcome", data.outcome.response is None),
        ("missing_treatment", "no missing treatment", data.recorded is None),
        ("folds", "folds that are drawn, and not supplied", _has_drawn_folds(task, options.n_folds)),
        ("n_folds", f"at most {MAX_FOLD_COUNT} folds of at least {MIN_FOLD_SIZE} rows", has_valid_fold_count),
        (
            "q_bounds",
            "q_bounds, since the sample range of the outcome would make the models depend on the data",
            options.q_bounds is not None or data.outcome.is_binary,
        ),
    )
    unmet = (SupportVerdict(False, axis, detail) for axis, detail, is_met in requirements if not is_met)
    return next(unmet, SupportVerdict(True))


def _has_drawn_folds(task: PointTask, fold_count: int) -> bool:
    """Whether the split equals the one that the seed generates, which cannot depend on the data."""
    if task.folds.count == 1:
        return True
    with suppress_warnings():
        return np.array_equal(task.folds.labels, Folds.draw(task.data.units, fold_count, task.seed).labels)


def _fit_repeat(task: PointTask, record: AdaptiveRecord) -> AdaptiveFit:
    generated = fit_generated_nuisances(task, is_shared=record.design == "shared", is_stacked=not record.unmet)
    model = generated.outcome_model
    if model is None or len(model.basis) < len(model.model_matrix):  # a full-rank outcome GLM rules out collinearity
        _warn_of_collinear_treatment(task.data)
    fit = task.build_fit(
        generated.nuisances,
        AdaptiveFit,
        record=record,
        covariate_response=generated.covariate_response,
        withheld_status=GENERATED_DESIGN if record.unmet else "",
    )
    if record.unmet:
        return fit
    curves, failures = compute_stacked_curves(fit, generated)
    for arm, failure, status in zip(task.data.arms, failures, fit.targeted[0].statuses, strict=True):
        if failure and status not in WITHHELD_REASONS:
            warn(f"In the stack of arm {arm!r}, {failure}. Estimands that depend on that arm have no interval.")
    record = replace(record, failures=failures)
    stacked_fit = replace(fit, record=record, stacked_curves=curves, stacked_g_bounds=fit.targeting.g_bounds)
    vars(stacked_fit)["targeted"] = fit.targeted  # fill the cache, so that targeting runs and warns only once
    return stacked_fit


def _warn_of_collinear_treatment(data: PointData) -> None:
    """Warn if the treatment is linear in the covariates. No outcome-adaptive model regresses one on the other."""
    terms, indicator_count = data.covariates.to_matrix(), len(data.arms) - 1
    if 2 * len(terms) > data.units.included_count:  # with so many terms, linear dependence can arise by chance
        return
    terms = np.concatenate([terms, data.treatment.encode()])
    likelihood = Likelihood(terms, terms[-indicator_count:], data.units.weights * data.recorded_mask, IDENTITY)
    basis = StandardizedDesign.from_likelihood(likelihood).basis
    if not basis[:, -indicator_count:].any(axis=0).all():
        warn(
            f"The covariates separate the arms of {data.treatment.name!r} exactly, so its effect is not identified. "
            "Remove any covariate that is a function of the treatment."
        )


def _check_training_rows(task: PointTask) -> None:
    """Each fold fits every arm's factors within each stratum, so each of those training sets needs a follower."""
    data, folds = task.data, task.folds
    if folds.count == 1:
        return
    for suffix, stratum_mask in (data.stratum_masks or {"": data.units.included_mask}).items():
        for arm, follower_mask in zip(data.arms, data.follower_masks, strict=True):
            if np.ptp(folds.labels.compress(follower_mask & stratum_mask)) == 0:
                raise DataError(
                    f"Every observed outcome of arm {arm!r}{suffix and f' in the stratum {suffix}'} is in one fold, so "
                    "that fold has no training row for the arm's propensity model. Use other folds or n_folds=1."
                )
