"""The five selecting strategies. Each validates its parameters once and returns a `Search`.

The covariate pool is `treatment_covariates`: the columns that a search can put in the propensity model.
"""

from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from cleverly.collaborative.candidate_evaluator import Candidate, CandidateEvaluator, PropensityBatch
from cleverly.collaborative.candidate_paths import (
    LISTED_BATCH_SIZE,
    iter_forward_path,
    iter_indexed_path,
    iter_listed_path,
    rank_by_partial_correlation,
    rank_by_targeted_loss,
)
from cleverly.collaborative.options import LASSO_GRID_SIZE, CTMLEOptions
from cleverly.collaborative.propensity_models import PropensityFit, SubsetFitter, cross_fit_lasso, cross_fit_propensity
from cleverly.data import Design
from cleverly.data.arrays import FloatArray
from cleverly.exceptions import CapabilityError, DataError, warn
from cleverly.learners import GLM, Learner, adapt_learner
from cleverly.learners.lasso import are_valid_penalties, make_lasso_problem
from cleverly.optimization import COLLINEARITY_TOLERANCE, IDENTITY, Likelihood, StandardizedDesign
from cleverly.point.data import PointData
from cleverly.point.fit import PointTask
from cleverly.point.reading import read_arm_values
from cleverly.validation import check_choice, find_closest_name

MAX_PROBABILITY_COUNT = 2**28  # in one batch: 2 GiB


@dataclass(frozen=True, eq=False, kw_only=True)
class PropensityArrays:
    """Precomputed propensity scores, as an entry of ``treatment_candidates`` under ``strategy="learners"``.

    The fit needs ``n_folds=1`` and a ``selection_split``, and cannot be bootstrapped or refuted.

    Parameters
    ----------
    full : array-like or mapping
        Predictions from a fit to all rows, in any format of ``Predictions.treatment``. The full sample uses them.
    cv : array-like or mapping
        Out-of-fold predictions under ``selection_split``, in the same format. The selection folds use them.
    """

    full: Any
    cv: Any


class Search(NamedTuple):
    """How a strategy builds its candidate path on the full sample or on any selection fold."""

    iter_path: Callable[[CandidateEvaluator], Iterator[Candidate]]
    is_lazy: bool = True  # whether early stopping skips the fits of later propensity models
    has_final_step: bool = False
    redundant_covariates: tuple[Hashable, ...] = ()


# A builder returns None if its parameters declare only the propensity model of `TMLE`, which leaves nothing to select.
type SearchBuilder = Callable[[CTMLEOptions, PointTask], Search | None]


def build_greedy_search(options: CTMLEOptions, task: PointTask) -> Search:
    learner, pool = _get_forward_learner(options, task), _find_independent_covariates(task.data)
    _check_batch_size(len(pool), task.data, "Use strategy='ordered' or fewer treatment_covariates")
    return Search(
        lambda evaluator: iter_forward_path(SubsetFitter(evaluator, learner), pool, is_greedy=True),
        redundant_covariates=get_pool_names(task.data, exclude=pool),
    )


def build_ordered_search(options: CTMLEOptions, task: PointTask) -> Search:
    """Unless `ordering` is set, each selection fold ranks the covariates on its training rows."""
    check_choice("preorder", options.preorder, (None, "logistic", "partial_correlation"))
    learner, ordering = _get_forward_learner(options, task), None
    if options.ordering is not None:
        if options.preorder is not None:
            raise DataError(f"ordering fixes the order that preorder={options.preorder!r} estimates. Pass one of them.")
        ordering = _read_ordering(options.ordering, task.data)
    pool = _find_independent_covariates(task.data, ordering)

    def iter_path(evaluator: CandidateEvaluator) -> Iterator[Candidate]:
        fitter = SubsetFitter(evaluator, learner)
        if ordering is not None:
            order = pool
        elif options.preorder == "partial_correlation":
            order = rank_by_partial_correlation(evaluator, pool)
        else:
            order = rank_by_targeted_loss(fitter, pool)
        return iter_forward_path(fitter, order, is_greedy=False)

    return Search(iter_path, redundant_covariates=get_pool_names(task.data, exclude=pool))


def build_discrete_search(options: CTMLEOptions, task: PointTask) -> Search | None:
    entries = _read_list("candidates", options.candidates, "covariate lists, such as [[], ['age']]")
    if not entries:
        raise DataError("candidates is empty. List at least one covariate subset; [] is the intercept-only model.")
    index_lists = [_read_pool_indices(f"candidates[{k}]", names, task.data) for k, names in enumerate(entries)]
    if list(map(sorted, index_lists)) == [list(range(len(get_pool_names(task.data))))]:
        return None
    learner, subsets = _get_subset_learner(task), [tuple(dict.fromkeys(indices)) for indices in index_lists]
    batch_size = LISTED_BATCH_SIZE if options.patience is None else 1
    return Search(lambda evaluator: iter_listed_path(SubsetFitter(evaluator, learner), subsets, batch_size))


def build_lasso_search(options: CTMLEOptions, task: PointTask) -> Search:
    """The penalty grid is fixed on the full sample, and every fit standardizes its own training rows."""
    data, pool = task.data, _find_independent_covariates(task.data)
    design = _select_pool_columns(data, pool)
    predictors, names = design.to_matrix()[1:], [column.name for column in design.columns]
    widths = np.array([column.width for column in design.columns], dtype=int)
    term_membership = np.eye(len(names), dtype=bool).repeat(widths, axis=0)  # (terms, covariates)
    if options.lambdas is None:
        (treatment_task,) = task.build_regressions("treatment")
        problem = make_lasso_problem(predictors, treatment_task, np.flatnonzero(data.recorded_mask))
        grid = np.append(problem.make_penalty_grid(LASSO_GRID_SIZE), 0.0)
    else:
        grid = _read_penalties(options.lambdas)
    _check_batch_size(len(grid), data, "Pass fewer lambdas")
    labels = [f"lambda={penalty:.3g}" for penalty in grid]

    def iter_path(evaluator: CandidateEvaluator) -> Iterator[Candidate]:
        split = evaluator.split
        try:
            paths, probabilities = cross_fit_lasso(predictors, evaluator.treatment_task, [grid] * split.folds.count)
        except CapabilityError as error:
            raise CapabilityError(f"In {split.name}: {error} End lambdas at a larger penalty.") from None
        if probabilities[-1].min(where=data.recorded_mask, initial=1) < 1e-8:
            warn(f"The covariates separate {data.treatment.name!r} at {labels[-1]}. End lambdas at a larger penalty.")
        active_terms = np.any([path.coefficients[:, :, 1:].any(axis=1) for path in paths], axis=0)
        covariates = [tuple(compress(names, row)) for row in (active_terms @ term_membership).tolist()]
        return iter_indexed_path(evaluator, PropensityBatch(probabilities, covariates, labels))

    redundant_covariates = get_pool_names(data, exclude=pool)
    return Search(iter_path, is_lazy=False, has_final_step=True, redundant_covariates=redundant_covariates)


def build_learner_search(options: CTMLEOptions, task: PointTask) -> Search | None:
    """The candidates are `treatment_candidates` and then `treatment_learner`, each fitted on the whole pool."""
    models: list[Learner | PropensityArrays] = []
    labels = []
    entries = _read_list("treatment_candidates", options.treatment_candidates, "learners or PropensityArrays")
    for index, entry in enumerate(entries):
        context = f"treatment_candidates[{index}]"
        if isinstance(entry, PropensityArrays):
            models.append(_read_propensity_arrays(context, entry, options, task))
            labels.append(f"arrays[{index}]")
        else:
            models.append(adapt_learner(entry, context, task.data.units))
            labels.append(f"{type(entry).__name__}[{index}]")
    models.append(task.get_learner("treatment_learner"))
    labels.append("treatment_learner")
    covariates = [get_pool_names(task.data)] * len(models)

    def iter_path(evaluator: CandidateEvaluator) -> Iterator[Candidate]:
        def fit_model(model: Learner | PropensityArrays) -> PropensityFit:
            if isinstance(model, PropensityArrays):
                return PropensityFit(model.full if evaluator.split.is_full_sample else model.cv)
            return cross_fit_propensity(model, evaluator.treatment_task)

        probabilities, members = zip(*map(fit_model, models), strict=True)
        return iter_indexed_path(evaluator, PropensityBatch(np.array(probabilities), covariates, labels, members))

    return Search(iter_path, is_lazy=False) if entries else None


def get_pool_names(data: PointData, exclude: Collection[int] = ()) -> tuple[Hashable, ...]:
    """The names of the covariates in the pool, without those at the indices in `exclude`."""
    return tuple(column.name for index, column in enumerate(data.treatment_covariates.columns) if index not in exclude)


def _select_pool_columns(data: PointData, indices: Iterable[int]) -> Design:
    pool = data.treatment_covariates
    return Design(tuple(pool.columns[index] for index in indices), pool.row_count)


def _find_independent_covariates(data: PointData, order: Sequence[int] | None = None) -> list[int]:
    """The pool indices, in `order`, of the covariates that are not linear functions of earlier ones.

    The others cannot change a propensity model and would only lengthen the path. With fewer than two rows per term,
    linear dependence can arise by chance, so only constants and affine copies are excluded.
    """
    order = range(len(data.treatment_covariates.columns)) if order is None else order
    design = _select_pool_columns(data, order)
    covariate_of_term = np.repeat(order, [column.width for column in design.columns]).astype(np.intp)
    terms = design.select_sorted_rows(np.flatnonzero(data.units.included_mask)).to_matrix()
    if 2 * len(terms) <= terms.shape[1]:
        likelihood = Likelihood(terms, terms[:1], np.ones(terms.shape[1]), IDENTITY)
        independent = np.flatnonzero(StandardizedDesign.from_likelihood(likelihood).model.scale[1:])
    else:
        varying = np.flatnonzero(np.ptp(terms[1:], axis=1))
        is_copy = np.atleast_2d(np.corrcoef(terms[1:][varying])) ** 2 > 1 - COLLINEARITY_TOLERANCE
        independent = varying[~np.tril(is_copy, -1).any(axis=1)] if len(varying) else varying
    return list(dict.fromkeys(covariate_of_term[independent].tolist()))


def _read_pool_indices(parameter: str, names: Any, data: PointData) -> list[int]:
    """The pool indices of `names`, followed by those of any covariates that a refutation added."""
    if isinstance(names, str) or not isinstance(names, Iterable):
        raise DataError(f"{parameter} must be a list of covariates, not {names!r}.")
    names, pool_names = [*names, *data.added_covariates], get_pool_names(data)
    for name in names:
        if name not in pool_names:
            is_covariate = any(name == column.name for column in data.covariates.columns)
            raise DataError(
                f"{parameter} contains {name!r}, which is not in {'treatment_' if is_covariate else ''}covariates. "
                f"The closest name is {find_closest_name(name, pool_names)!r}."
            )
    return [pool_names.index(name) for name in names]


def _read_ordering(names: Any, data: PointData) -> list[int]:
    order = _read_pool_indices("ordering", names, data)
    if miscounted := [name for index, name in enumerate(get_pool_names(data)) if order.count(index) != 1]:
        raise DataError(
            f"ordering must list each covariate of the pool once, but omits or repeats {miscounted}. "
            "To search fewer covariates, pass them as treatment_covariates."
        )
    return order


def _get_forward_learner(options: CTMLEOptions, task: PointTask) -> Learner:
    """A forward search fits hundreds of models, so the default is main-terms logistic regression, as published."""
    return GLM() if options.treatment_learner is None else _get_subset_learner(task)


def _get_subset_learner(task: PointTask) -> Learner:
    learner = task.get_learner("treatment_learner")
    if (formula := getattr(learner, "formula", None)) is not None:
        raise CapabilityError(
            f"treatment_learner has a formula, {formula!r}, which fixes the terms that this strategy searches "
            "over. Add the terms as columns, or use strategy='learners' with one GLM for each formula."
        )
    return learner


def _read_list(parameter: str, value: Any, element_description: str) -> list[Any]:
    if isinstance(value, str) or not isinstance(value, Iterable) or hasattr(value, "fit"):
        raise DataError(f"This strategy needs {parameter}=, a list of {element_description}, not {value!r}.")
    return list(value)


def _read_penalties(lambdas: Any) -> FloatArray:
    penalties = _read_list("lambdas", lambdas, "penalties")
    if len(penalties) < 2 or not are_valid_penalties(penalties) or (np.diff(penalties) >= 0).any():
        raise DataError(f"lambdas must be two or more finite, nonnegative, decreasing penalties, not {penalties}.")
    return np.array(penalties, dtype=float)


def _read_propensity_arrays(
    context: str, arrays: PropensityArrays, options: CTMLEOptions, task: PointTask
) -> PropensityArrays:
    if options.selection_split is None or task.folds.count > 1:
        raise CapabilityError(
            f"{context} is a PropensityArrays, which cannot be refitted on other folds. Pass n_folds=1, and pass the "
            "fold labels of its cv array as selection_split=."
        )
    arms, row_count = task.data.arms, task.data.covariates.row_count
    return PropensityArrays(
        full=read_arm_values(arrays.full, "treatment", f"{context}.full", arms, row_count),
        cv=read_arm_values(arrays.cv, "treatment", f"{context}.cv", arms, row_count),
    )


def _check_batch_size(model_count: int, data: PointData, remedy: str) -> None:
    if (size := model_count * data.arm_masks.size) > MAX_PROBABILITY_COUNT:
        raise CapabilityError(
            f"Comparing {model_count} propensity models on {data.covariates.row_count:,} rows needs {size:,} "
            f"probabilities, and the limit is {MAX_PROBABILITY_COUNT:,}. {remedy}."
        )
