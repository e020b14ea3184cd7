"""The super learner: the convex combination of a library with the smallest cross-validated squared error."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
lazy from scipy.optimize import nnls

from cleverly.data import Design, Units
from cleverly.data.arrays import FloatArray
from cleverly.exceptions import DataError, suppress_warnings, warn
from cleverly.learners.adapters import adapt_learner
from cleverly.learners.base import BuiltinLearner, freeze_parameters
from cleverly.learners.cell_means import Constant
from cleverly.learners.cross_fitting import Learner, cross_fit, fit_in_sample, map_folds
from cleverly.learners.gam import GAM
from cleverly.learners.mars import MARS
from cleverly.learners.protocol import (
    FAMILIES,
    CrossFitTask,
    Family,
    LibraryMember,
    NuisanceFit,
    PredictFunction,
)
from cleverly.random import RandomStream
from cleverly.validation import check_choice, check_integer


def default_library(family: Family = None) -> dict[str, Any]:
    """Build the default library of `SuperLearner`, from rigid to flexible.

    Each member tunes itself in one pass, so the super learner needs only one level of inner folds.

    Parameters
    ----------
    family : {None, "binomial", "gaussian"}, default=None
        The family of the members. None is logistic for a binary or categorical target, and otherwise least squares.

    Returns
    -------
    dict
        New learners under the names "mean", "ridge", "gam" and "mars".
    """
    return {"mean": Constant(), "ridge": GAM(family, n_basis=0, n_products=0), "gam": GAM(family), "mars": MARS(family)}


class Ensemble(NamedTuple):
    """The combination of members that one training set selects."""

    weights: dict[str, float]
    risks: dict[str, float]  # on the unit scale
    bounds: tuple[float, float]  # for each member's predictions
    errors: dict[str, str]  # of the members that failed

    def combine(self, predictions: Mapping[str, FloatArray]) -> Any:
        """Return the weighted sum of the members' clipped predictions."""
        return sum(weight * predictions[name].clip(*self.bounds) for name, weight in self.weights.items())


@freeze_parameters
class SuperLearner(BuiltinLearner):
    """Stacking: the best convex combination of a library of learners, nested inside the estimator's folds.

    Each training set is split again by whole units. The members' predictions on that split select non-negative
    weights that sum to one, and the members are then fitted on the whole training set. A member that raises or
    predicts a non-finite value is dropped with a `DataWarning`, and is listed in the result's `dropped_learners`.

    Parameters
    ----------
    library : list or mapping, default=None
        Learners of any kind: a list, a list of (name, learner) pairs, or a mapping from names. None is
        `default_library(family)`.
    n_folds : int, default=3
        The number of inner folds.
    family : {None, "binomial", "gaussian"}, default=None
        The family of the default library's members. None infers it from the target.
    clip : bool, default=True
        Whether to clip each member's predictions to the response's scale, widened to cover the training targets.

    References
    ----------
    van der Laan, Polley and Hubbard (2007), "Super Learner".
    """

    library: Sequence[Any] | Mapping[str, Any] | None = None
    _: KW_ONLY
    n_folds: int = 3
    family: Family = None
    clip: bool = True

    @property
    def requires_unit_target(self) -> bool:
        members = self._adapt_library("SuperLearner", Units.from_row_count(1)).values()
        return super().requires_unit_target or any(member.requires_unit_target for member in members)

    def validate(self, context: str, units: Units) -> Learner:
        return replace(self, library=self._adapt_library(context, units))

    def cross_predict(self, task: CrossFitTask) -> FloatArray:
        return self.fit_out_of_fold(task).predictions

    def fit_out_of_fold(self, task: CrossFitTask) -> NuisanceFit:
        fits, ensembles, members = self._fit_library(task, cross_fit)
        predictions = np.empty(task.shape)
        for ensemble, rows in zip(ensembles, task.folds.get_validation_rows(), strict=True):
            predictions[:, :, rows] = ensemble.combine(
                {name: fit.predictions[:, :, rows] for name, fit in fits.items()}
            )
        return NuisanceFit(predictions, members, task.context)

    def fit_predict_function(self, task: CrossFitTask) -> PredictFunction:
        predict_functions, (ensemble,), _ = self._fit_library(task, fit_in_sample)
        return partial(_predict_ensemble, ensemble, predict_functions)

    def _adapt_library(self, context: str, units: Units) -> dict[str, Learner]:
        """Check the parameters, and return the adapted members. An unnamed member takes its class's name."""
        check_integer(f"{context}: SuperLearner's n_folds", self.n_folds, 2)
        check_choice(f"{context}: family", self.family, FAMILIES)
        library = default_library(self.family) if self.library is None else self.library
        if not isinstance(library, Mapping | list | tuple) or not library:
            raise DataError(
                f"{context}: SuperLearner's library must be a list of at least one learner, not {library!r}."
            )
        members: dict[str, Learner] = {}
        for entry in library.items() if isinstance(library, Mapping) else library:
            name, learner = entry if isinstance(entry, tuple) else (type(entry).__name__, entry)
            name = f"{name} {len(members) + 1}" if str(name) in members else str(name)
            members[name] = adapt_learner(learner, f"{context}[{name}]", units)
        return members

    def _fit_library[T](
        self, task: CrossFitTask, fit_member: Callable[[Learner, CrossFitTask], T]
    ) -> tuple[dict[str, T], list[Ensemble], tuple[LibraryMember, ...]]:
        """Return each member's outer fit, each fold's ensemble, and the report on the library."""
        library = self._adapt_library(task.context, task.units)
        task = replace(task)  # derives the target from the response, as an inner task does, so both get the same link
        outer_fits, outer_errors = _fit_members(library, task, fit_member, {})
        seeds = RandomStream.INNER_FOLDS.draw_seeds(task.seed, task.folds.count)

        def select_ensemble(fold: int) -> Ensemble:
            inner_task = task.make_inner_task(task.get_training_rows(fold), self.n_folds, seeds[fold])
            target = inner_task.target
            bounds = (target.min(initial=0), target.max(initial=1)) if self.clip else (-np.inf, np.inf)
            fits, errors = _fit_members(library, inner_task, cross_fit, outer_errors)
            gram_matrix = _compute_residual_gram(
                [fit.predictions[0].clip(*bounds) for fit in fits.values()], inner_task
            )
            weights = dict(zip(fits, solve_convex_weights(gram_matrix), strict=True))
            return Ensemble(weights, dict(zip(fits, gram_matrix.diagonal(), strict=True)), bounds, errors)

        ensembles = map_folds(select_ensemble, task.folds, task.n_jobs)
        members = tuple(_summarize_member(name, ensembles, task.scale.width) for name in library)
        for member in members:
            if member.error:
                warn(f"{task.context}: {member.name} was dropped from the library. {member.error}")
        return outer_fits, ensembles, members


def solve_convex_weights(gram_matrix: FloatArray) -> FloatArray:
    """Return the w >= 0 with sum one that minimizes w' G w.

    If u >= 0 minimizes u' G u + (sum(u) - 1)^2, then u / sum(u) is that w, so non-negative least squares finds it
    exactly. A tiny ridge penalty splits the weight evenly between identical members.
    """
    size = len(gram_matrix)
    scaled = gram_matrix / max(gram_matrix.diagonal().min(), 1e-9 * gram_matrix.trace(), 1e-300)
    root = np.linalg.cholesky(scaled + 1e-9 * np.diag(1 + scaled.diagonal())).T
    weights = nnls(np.vstack([root, np.ones(size)]), np.append(np.zeros(size), 1.0), maxiter=100 * size)[0]
    return weights / weights.sum()


def _fit_members[T](
    library: Mapping[str, Learner],
    task: CrossFitTask,
    fit_member: Callable[[Learner, CrossFitTask], T],
    earlier_errors: Mapping[str, str],
) -> tuple[dict[str, T], dict[str, str]]:
    """Fit the members that have no earlier error. Return the fits that succeed, and all the errors."""
    fits, errors = {}, dict(earlier_errors)
    for name in (name for name in library if name not in earlier_errors):
        try:
            with suppress_warnings():  # the weights already account for a member's separation or empty cells
                fits[name] = fit_member(library[name], task)
        except Exception as error:  # a member is arbitrary user code
            errors[name] = f"{type(error).__name__}: {error}"
    if not fits:
        details = "; ".join(f"{name} gave {message}" for name, message in errors.items())
        raise DataError(f"{task.context}: every member of the library failed. {details}")
    return fits, errors


def _compute_residual_gram(predictions: list[FloatArray], task: CrossFitTask) -> FloatArray:
    """Return the weighted mean product of each pair of members' residuals, summed over all levels."""
    residuals = np.array(predictions) - task.target
    if len(task.target) > 1:
        residuals = np.concatenate([residuals, residuals.sum(axis=1, keepdims=True)], axis=1)
    weighted_residuals = (residuals * np.sqrt(task.units.weights)).reshape(len(residuals), -1)
    return weighted_residuals @ weighted_residuals.T / task.units.included_count


def _summarize_member(name: str, ensembles: list[Ensemble], scale_width: float) -> LibraryMember:
    """Average the weight over all folds, and the risk over the folds in which the member did not fail."""
    records = [(ensemble.weights[name], ensemble.risks[name]) for ensemble in ensembles if name in ensemble.weights]
    weight, risk = np.mean(records, axis=0).tolist() if records else (0.0, np.nan)
    error = next((ensemble.errors[name] for ensemble in ensembles if name in ensemble.errors), "")
    return LibraryMember(name, weight * len(records) / len(ensembles), risk * scale_width**2, error)


def _predict_ensemble(ensemble: Ensemble, predict_functions: dict[str, PredictFunction], design: Design) -> FloatArray:
    return ensemble.combine({name: predict_functions[name](design) for name in ensemble.weights})
