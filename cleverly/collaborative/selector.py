"""The selector: score each index of a candidate path by cross-validation, and report the best candidate.

Every selection fold refits every nuisance model and builds its own path. The risk of index k is the loss of the folds'
k-th candidates on their validation rows, plus the penalty of their pooled influence curves. The selection split and
the splits nested in it are independent of the outer cross-fitting folds.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from cleverly.collaborative.candidate_evaluator import (
    Candidate,
    CandidateEvaluator,
    PropensityBatch,
    SelectionCriterion,
    TrainingSplit,
    is_worse,
)
from cleverly.collaborative.candidate_paths import fit_final_step
from cleverly.collaborative.options import CTMLEOptions
from cleverly.collaborative.propensity_models import add_propensity
from cleverly.collaborative.selection import PathStep, Selection
from cleverly.collaborative.strategies import Search, SearchBuilder, get_pool_names
from cleverly.data import Folds
from cleverly.data.arrays import FloatArray
from cleverly.exceptions import CapabilityError, DataError, suppress_warnings
from cleverly.inference.status import WORKING_MECHANISM
from cleverly.point.data import PointData
from cleverly.point.fit import PointFit, PointTask
from cleverly.random import RandomStream
from cleverly.serialization import serializable
from cleverly.validation import check_integer


@serializable("collaborative.selected_fit")
@dataclass(frozen=True, eq=False, kw_only=True)
class SelectedFit(PointFit):
    """A fit whose targeting starts from the reported candidate's regression, which already solves its score."""

    record: Selection

    @property
    def has_full_propensity(self) -> bool:
        return False

    def get_notes(self) -> list[str]:
        return self.record.get_notes()


def fit_by_selection(build_search: SearchBuilder, options: CTMLEOptions, tasks: Sequence[PointTask]) -> list[PointFit]:
    """Validate the options and the splits of every repeat, and then run one search for each repeat."""
    if options.patience is not None:
        check_integer("patience", options.patience, 1)
    criterion = SelectionCriterion.from_options(options, tasks[0])
    search = build_search(options, tasks[0])
    if search is None:
        return [_fit_without_selection(options, criterion, task) for task in tasks]
    repeats = []
    for task in tasks:
        folds = make_selection_folds(task, options.selection_folds, options.selection_split)
        repeats.append((task, folds, make_nested_splits(task, folds, options.selection_inner_folds)))
    return [_run_search(options, search, criterion, *repeat) for repeat in repeats]


def apply_early_stopping(risks: Iterable[float], patience: int | None) -> tuple[list[float], bool]:
    """Consume `risks` until `patience` consecutive values exceed the minimum. A tie resets the count.

    Returns the consumed risks, and whether the stopping rule was met.
    """
    consumed, minimum, worse_count = [], math.inf, 0
    for risk in risks:
        consumed.append(risk)
        minimum, worse_count = (minimum, worse_count + 1) if is_worse(risk, minimum) else (risk, 0)
        if worse_count == patience:
            return consumed, True
    return consumed, False


def make_selection_folds(task: PointTask, fold_count: int, labels: Any) -> Folds:
    """Validate the supplied `labels`, or draw a split that depends only on the seed and the number of units."""
    check_integer("selection_folds", fold_count, 2)
    units = task.data.units
    if labels is None:
        return Folds.draw(units, fold_count, RandomStream.INNER_FOLDS.draw_seeds(task.seed, 2)[1])
    labels = np.asarray(labels)
    if labels.shape != units.weights.shape:
        raise DataError(f"selection_split has shape {labels.shape}. Pass {len(units.weights)} labels, one per row.")
    if (distinct_labels := set(labels.tolist())) != set(range(fold_count)):
        raise DataError(
            f"selection_split must use each label from 0 to {fold_count - 1} and no other, since "
            f"selection_folds={fold_count}. It has {len(distinct_labels)} distinct labels."
        )
    return Folds(labels.astype(np.intp), fold_count)


def make_nested_splits(task: PointTask, selection_folds: Folds, inner_fold_count: int) -> list[TrainingSplit]:
    """One split for each selection fold. Every training set of the search is checked to contain every arm."""
    check_integer("selection_inner_folds", inner_fold_count, 2)
    data, splits = task.data, []
    _check_arms(data, _make_full_split(task), "Use other folds or n_folds=1")
    for fold, seed in enumerate(RandomStream.INNER_FOLDS.draw_seeds(task.seed, 2 + selection_folds.count)[2:]):
        training_mask = selection_folds.get_training_mask(fold) & data.units.included_mask
        split = TrainingSplit(f"selection fold {fold}", training_mask, Folds(np.zeros_like(selection_folds.labels), 1))
        _check_arms(data, split, "Use more selection_folds, or another selection_split or random_state")
        rows = np.flatnonzero(training_mask)
        inner_folds = Folds.draw(data.units.select_rows(rows), inner_fold_count, seed)
        labels = np.full(len(training_mask), inner_folds.count)
        labels[rows] = inner_folds.labels
        splits.append(split._replace(folds=Folds(labels, inner_folds.count + 1)))
        _check_arms(data, splits[-1], "Use more selection_inner_folds or another random_state")
    return splits


def _make_full_split(task: PointTask) -> TrainingSplit:
    return TrainingSplit("the full sample", task.data.units.included_mask, task.folds, is_full_sample=True)


def _check_arms(data: PointData, split: TrainingSplit, remedy: str) -> None:
    for arm, follower_mask in zip(data.arms, data.follower_masks & split.training_mask, strict=True):
        if np.count_nonzero(np.bincount(split.folds.labels.compress(follower_mask))) < min(split.folds.count, 2):
            location = split.name if split.folds.count == 1 else f"a fold within {split.name}"
            raise DataError(
                f"The training rows of {location} have no observed outcome in arm {arm!r} of {data.treatment.name!r}, "
                f"so no candidate can be fitted. {remedy}, or merge the arm with another."
            )


def _run_search(
    options: CTMLEOptions,
    search: Search,
    criterion: SelectionCriterion,
    task: PointTask,
    selection_folds: Folds,
    splits: list[TrainingSplit],
) -> PointFit:
    evaluator = CandidateEvaluator(task, _make_full_split(task), criterion)
    with suppress_warnings():
        risks, has_stopped = apply_early_stopping(
            _iter_cv_risks(task, splits, search, criterion, options.patience), options.patience
        )
    if not math.isfinite(minimum := min(risks)):
        raise CapabilityError("No candidate has a finite cross-validated risk. Try selection_estimand='ate'.")
    selected_index = next(index for index, risk in enumerate(risks) if not is_worse(risk, minimum))
    steps = []
    for index, candidate in enumerate(islice(search.iter_path(evaluator), len(risks))):
        steps.append(_summarize_candidate(evaluator, candidate))
        if index == selected_index:
            selected = candidate
    final = fit_final_step(evaluator, selected) if search.has_final_step else None
    record = _build_selection(
        options,
        evaluator,
        steps=tuple(steps),
        cv_risk=np.array(risks),
        selected=selected_index,
        left_out=search.redundant_covariates,
        is_lazy=search.is_lazy,
        uses_supplied_predictions=bool(task.data.supplied_predictions),
        folds=selection_folds.labels,
        stopped_at=len(risks) - 1 if has_stopped else None,
        final=final.batch_index if final else None,
        final_step=_summarize_candidate(evaluator, final) if final else None,
    )
    reported = final or selected
    members = reported.batch.members[reported.batch_index] if reported.batch.members else ()
    return task.build_fit(
        add_propensity(evaluator.nuisances, reported.propensity.copy(), members),
        SelectedFit,
        initial_offsets=evaluator.compute_predictor(reported),
        withheld_status=WORKING_MECHANISM,
        record=record,
    )


def _fit_without_selection(options: CTMLEOptions, criterion: SelectionCriterion, task: PointTask) -> PointFit:
    """The fit of `TMLE`, with its interval, and a record of its single candidate."""
    nuisances = task.fit_nuisances()
    evaluator = CandidateEvaluator(task, _make_full_split(task), criterion, nuisances)
    (candidate,) = evaluator.evaluate_candidates(
        PropensityBatch(nuisances.treatment[None], [get_pool_names(task.data)])
    )
    steps = (_summarize_candidate(evaluator, candidate),)
    record = _build_selection(options, evaluator, steps=steps, cv_risk=np.array([math.nan]), selected=0)
    return task.build_fit(nuisances, SelectedFit, record=record)


def _iter_cv_risks(
    task: PointTask, splits: list[TrainingSplit], search: Search, criterion: SelectionCriterion, patience: int | None
) -> Iterator[float]:
    """Yield the risk of each index. Unless early stopping can skip fits, each fold runs in turn to save memory."""

    def iter_validation_totals(split: TrainingSplit) -> Iterator[FloatArray]:
        for candidate in search.iter_path(CandidateEvaluator(task, split, criterion)):
            yield candidate.totals[1]

    is_interleaved = search.is_lazy and patience is not None
    paths = [path if is_interleaved else list(path) for path in map(iter_validation_totals, splits)]
    for fold_totals in zip(*paths, strict=True):
        with np.errstate(all="ignore"):
            risk = criterion.compute_risk(sum(fold_totals[1:], fold_totals[0]), task.data.units.included_count)
        yield float(risk)


def _summarize_candidate(evaluator: CandidateEvaluator, candidate: Candidate) -> PathStep:
    data, criterion = evaluator.data, evaluator.criterion
    means = data.outcome.scale.from_unit(candidate.means)
    with np.errstate(all="ignore"):
        estimates = [
            float(estimand.contrast.function(*[means[mean.arm] for mean in estimand.means])[0])
            for estimand in criterion.plan.estimands.values()
        ]
        penalty = float(criterion.compute_penalty(candidate.totals[0], evaluator.training_count))
    likelihoods = np.maximum(evaluator.select_observed_arm(candidate.propensity), 1e-12)
    return PathStep(
        label=candidate.batch.get_label(candidate.batch_index),
        covariates=candidate.batch.covariates[candidate.batch_index],
        fluctuations=candidate.fluctuation_count,
        loss=candidate.loss,
        penalty=penalty,
        treatment_risk=float(-np.log(likelihoods).dot(data.units.weights)),
        estimates=tuple(estimates),
    )


def _build_selection(options: CTMLEOptions, evaluator: CandidateEvaluator, **fields: Any) -> Selection:
    criterion, pool_names = evaluator.criterion, get_pool_names(evaluator.data)
    return Selection(
        strategy=options.strategy,
        loss=criterion.loss,
        penalized=criterion.is_penalized,
        target_names=tuple(criterion.plan.estimands),
        covariates=pool_names,
        restricted_pool=pool_names if evaluator.data.is_propensity_restricted else None,
        patience=options.patience,
        **fields,
    )
