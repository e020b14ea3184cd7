"""C-TMLE0 (Ju, Wyss et al., 2019, section 4.2): a TMLE that also solves the derivative of its score equation.

With g_a the bounded denominator of arm a, and p_a the same under a nearby partner propensity model,

    link Q*_a = link Q_a + epsilon_a / g_a + delta_a (g_a - p_a) / g_a^2

is fitted on the arm's followers. The second column is the derivative of the clever covariate along a path of propensity
models. It changes Q* but does not enter the influence curve. Nothing is selected, so the interval is that of `TMLE`.

If `g_bounds` clips nearly all of an arm's followers, that column is degenerate and the arm gets the ordinary update.
The partner is fitted on the same rows as the propensity model, and neither depends on the outcome.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from cleverly.collaborative.options import LASSO_GRID_SIZE, CTMLEOptions
from cleverly.collaborative.propensity_models import (
    PropensityFit,
    add_propensity,
    cross_fit_lasso,
    cross_fit_propensity,
)
from cleverly.data.arrays import FloatArray
from cleverly.exceptions import CapabilityError, DataError
from cleverly.learners import CrossFitTask, LibraryMember, adapt_learner, is_learner, map_folds
from cleverly.learners.lasso import are_valid_penalties, compute_cv_deviance, make_lasso_problem
from cleverly.optimization import COLLINEARITY_TOLERANCE, LOGIT
from cleverly.point.fit import PointFit, PointTask
from cleverly.point.reading import read_arm_values
from cleverly.point.targeting import TargetedMeans
from cleverly.random import RandomStream
from cleverly.serialization import serializable
from cleverly.targeting import fluctuate, get_constant_value
from cleverly.validation import check_integer


@serializable("collaborative.propensity_pair")
@dataclass(frozen=True, eq=False)
class PropensityPair:
    """The two propensity models of C-TMLE0.

    Parameters
    ----------
    source : {"cross-validation", "lambdas", "treatment_candidates"}
        What determined the two models.
    mechanism, partner : ndarray of shape (K, n)
        The unbounded out-of-fold probabilities under the propensity model and under its partner.
    penalties : ndarray of shape (V, 2) or None, default=None
        The lasso penalties of the two models in each training set.
    grid : ndarray of shape (L,) or None, default=None
        The penalties that cross-validation compared.
    risk : ndarray of shape (V, L) or None, default=None
        Their cross-validated mean deviance in each training set.
    """

    source: str
    mechanism: FloatArray
    partner: FloatArray
    penalties: FloatArray | None = None
    grid: FloatArray | None = None
    risk: FloatArray | None = None

    def describe_source(self) -> str:
        if self.penalties is None:
            return "C-TMLE0, with the propensity model and its partner from treatment_candidates."
        first, second = self.penalties[0].tolist()
        low, high = self.penalties[:, 0].min(), self.penalties[:, 0].max()
        values = f"{first:.3g} and {second:.3g}" if low == high else f"from {low:.3g} to {high:.3g} by fold"
        return f"C-TMLE0, with lasso penalties {values}{'' if self.grid is None else ', chosen by cross-validation'}."


@dataclass(frozen=True, eq=False, repr=False)
class DerivativeRecord:
    """The record of a fit with ``strategy="derivative"``.

    Parameters
    ----------
    arms : tuple
        The K treatment levels.
    pair : PropensityPair
        The probabilities `mechanism` and `partner`, and any lasso `penalties`, `grid` and deviances `risk`.
    epsilon : ndarray of shape (K, 2)
        The coefficients of the clever covariate and of its derivative.
    scores : ndarray of shape (K, 2)
        The mean derivative score, w 1{A = a} (g - p) / g^2 (Y - Q), before and after the update.
    """

    arms: tuple[object, ...]
    pair: PropensityPair
    epsilon: FloatArray
    scores: FloatArray

    def to_frame(self) -> pd.DataFrame:
        """Tabulate the coefficients and the derivative scores.

        Returns
        -------
        pandas.DataFrame
            One row for each arm.
        """
        names = ["arm", "epsilon", "derivative_epsilon", "initial_derivative_score", "derivative_score"]
        return pd.DataFrame(dict(zip(names, [self.arms, *self.epsilon.T, *self.scores.T], strict=True)))

    def __repr__(self) -> str:
        return f"{self.pair.describe_source()}\n{self.to_frame().to_string(index=False)}"


class _DerivativeUpdate(NamedTuple):
    covariates: FloatArray  # (K, 2, n)
    epsilon: FloatArray  # (K, 2)
    predictor: FloatArray  # (K, n): link Q*
    fallback_reasons: dict[object, str]  # by arm, why it has no derivative column


@serializable("collaborative.derivative_fit")
@dataclass(frozen=True, eq=False, kw_only=True)
class DerivativeFit(PointFit):
    """The update is recomputed from the initial fit, so replacing `g_bounds` gives C-TMLE0 at the new bounds."""

    pair: PropensityPair

    @cached_property
    def targeted(self) -> list[TargetedMeans]:
        """The ordinary fluctuation starts from the update, which already solves its score."""
        return self.target(self._update.predictor)

    @property
    def record(self) -> DerivativeRecord:
        data, update, arm_means = self.data, self._update, self.targeted[0]
        derivative, width = update.covariates[:, 1] * data.follower_masks, data.outcome.scale.width
        regressions = arm_means.initial, arm_means.targeted
        scores = [data.units.compute_mean(derivative * (data.scaled_outcome - q)) for q in regressions]
        epsilon = update.epsilon * (width if self.targeting.is_linear else 1)
        epsilon[:, 0] += arm_means.epsilon[0]
        return DerivativeRecord(data.arms, self.pair, epsilon, width * np.array(scores).T)

    def get_notes(self) -> list[str]:
        notes = [self.pair.describe_source()]
        if self.data.is_propensity_restricted:
            names = [column.name for column in self.data.treatment_covariates.columns]
            notes.append(
                f"The propensity models use only {names}. "
                "The intervals assume that the treatment depends on no other covariate."
            )
        return notes + [
            f"Arm {arm!r} has the ordinary update, since its derivative column {reason}."
            for arm, reason in self._update.fallback_reasons.items()
        ]

    @cached_property
    def _update(self) -> _DerivativeUpdate:
        data, targeting = self.data, self.targeting
        partner_nuisances = self.nuisances.with_predictions(treatment=self.pair.partner)
        denominators = self.nuisances.joint_propensity, partner_nuisances.joint_propensity
        covariates = _build_covariates(*(g.clip(*targeting.g_bounds) for g in denominators))
        offsets = targeting.compute_offsets(data.outcome.scale.to_unit(self.nuisances.outcome))
        epsilon, fallback_reasons = np.zeros((len(data.arms), 2)), {}
        for k, arm in enumerate(data.arms):
            rows = np.flatnonzero(data.follower_masks[k])
            outcome, weights = data.scaled_outcome[rows], data.units.weights[rows]
            if get_constant_value(outcome) is not None:  # that constant is the arm's estimate
                continue
            design = covariates[k].take(rows, axis=1)
            if degeneracy := _describe_degeneracy(design, weights):
                unbounded = _build_covariates(*(g[k, rows].clip(1e-12) for g in denominators))
                if self.pair.grid is None and (unbounded_degeneracy := _describe_degeneracy(unbounded, weights)):
                    raise CapabilityError(
                        f"The derivative column of arm {arm!r} {unbounded_degeneracy}. Choose {self.pair.source} so "
                        "that the partner differs from the propensity model as a function of the covariates, or use TMLE."
                    )
                fallback_reasons[arm] = f"{degeneracy} within g_bounds"
                continue
            norms = np.sqrt(design**2 @ weights / weights.sum())
            solution = fluctuate(outcome, offsets[k, rows], design / norms[:, None], weights, targeting.link)
            if not solution.converged:
                raise CapabilityError(
                    f"The derivative update of arm {arm!r} did not converge. Raise the lower g_bounds, or use TMLE."
                )
            if solution.separated:
                fallback_reasons[arm] = "separates the outcomes, and has no finite coefficient"
            else:
                epsilon[k] = solution.coefficients[0] / norms
        return _DerivativeUpdate(covariates, epsilon, offsets + (epsilon[:, None] @ covariates)[:, 0], fallback_reasons)


def fit_derivative(options: CTMLEOptions, tasks: Sequence[PointTask]) -> list[PointFit]:
    """Validate the source of the propensity pair, and then fit C-TMLE0 for each repeat."""
    fit_pair, fits = _make_pair_fitter(options, tasks[0]), list[PointFit]()
    for task in tasks:
        nuisances = task.fit_nuisances(("outcome", "response"))
        pair, members = fit_pair(*task.build_regressions("treatment"))
        nuisances = add_propensity(nuisances, pair.mechanism, members)
        fits.append(task.build_fit(nuisances, DerivativeFit, pair=pair))
    return fits


def _build_covariates(g: FloatArray, partner: FloatArray) -> FloatArray:
    """(..., 2, n): the clever covariate and its derivative."""
    return np.stack([1 / g, (g - partner) / g**2], axis=-2)


def _describe_degeneracy(design: FloatArray, weights: FloatArray) -> str:
    """How the two columns of one arm are linearly dependent, or "" if they are independent."""
    gram = (design * weights) @ design.T
    if not gram[1, 1] > 1e-24 * gram[0, 0]:
        return "is zero"
    is_collinear = gram[0, 1] ** 2 > (1 - COLLINEARITY_TOLERANCE) * gram[0, 0] * gram[1, 1]
    return "is a multiple of the clever covariate" if is_collinear else ""


type _PairFit = tuple[PropensityPair, tuple[LibraryMember, ...]]


def _make_pair_fitter(options: CTMLEOptions, task: PointTask) -> Callable[[CrossFitTask], _PairFit]:
    """Validate `lambdas` or `treatment_candidates`, and return the function that fits the pair."""
    lambdas, candidates = options.lambdas, options.treatment_candidates
    check_integer("learner_folds", options.learner_folds, 2)
    if lambdas is not None and candidates is not None:
        raise DataError("lambdas and treatment_candidates both define the propensity model and its partner. Pass one.")
    if candidates is not None:
        entries = enumerate(_read_pair("treatment_candidates", candidates))
        fitters = [_make_entry_fitter(f"treatment_candidates[{index}]", entry, task) for index, entry in entries]

        def fit_candidates(treatment_task: CrossFitTask) -> _PairFit:
            first, second = (fit_entry(treatment_task) for fit_entry in fitters)
            pair = PropensityPair("treatment_candidates", first.probabilities, second.probabilities)
            return pair, first.members + second.members

        return fit_candidates
    if not task.data.treatment_covariates.columns:
        raise DataError("strategy='derivative' needs at least one treatment covariate for its lasso path. Use TMLE.")
    if lambdas is None:
        return partial(_fit_cross_validated_pair, options.learner_folds)
    penalties = _read_pair("lambdas", lambdas)
    if not are_valid_penalties(penalties) or penalties[0] == penalties[1]:
        raise DataError(f"lambdas must be two different penalties, finite and not negative, not {lambdas!r}.")
    return partial(_fit_lasso_pair, "lambdas", np.array(penalties, dtype=float))


def _read_pair(parameter: str, value: Any) -> list[Any]:
    if not isinstance(value, list | tuple | np.ndarray) or len(value) != 2:
        raise DataError(f"With strategy='derivative', {parameter} is a pair: (propensity model, partner).")
    return list(value)


def _make_entry_fitter(context: str, entry: Any, task: PointTask) -> Callable[[CrossFitTask], PropensityFit]:
    data = task.data
    if is_learner(entry):
        return partial(cross_fit_propensity, adapt_learner(entry, context, data.units))
    if task.folds.count > 1:
        raise CapabilityError(f"{context} is an array, which cannot be cross-fitted. Pass n_folds=1 or a learner.")
    fit = PropensityFit(read_arm_values(entry, "treatment", context, data.arms, data.covariates.row_count))
    return lambda _: fit


def _fit_cross_validated_pair(inner_fold_count: int, task: CrossFitTask) -> _PairFit:
    """In each training set, take the penalty with the minimum cross-validated deviance and its nearest neighbor."""
    (seed,) = RandomStream.INNER_FOLDS.draw_seeds(task.seed, 1)
    problem = make_lasso_problem(task.design.to_matrix()[1:], task, np.flatnonzero(task.training_mask))
    grid = np.append(problem.make_penalty_grid(LASSO_GRID_SIZE), 0.0)

    def select_penalties(fold: int) -> tuple[FloatArray, FloatArray]:
        risk = compute_cv_deviance(
            task.make_inner_task(task.get_training_rows(fold), inner_fold_count, seed), LOGIT, grid
        )
        best_index = int(np.argmax(risk <= risk.min() * (1 + 1e-12)))
        distances = np.abs(grid - grid[best_index])
        distances[best_index] = np.inf
        return grid[[best_index, distances.argmin()]], risk  # the grid decreases, so a tie takes the larger penalty

    fold_penalties, risks = map(np.array, zip(*map_folds(select_penalties, task.folds, task.n_jobs), strict=True))
    return _fit_lasso_pair("cross-validation", fold_penalties, task, grid=grid, risk=risks)


def _fit_lasso_pair(source: str, penalties: FloatArray, task: CrossFitTask, **search_fields: FloatArray) -> _PairFit:
    """Cross-fit the lasso at the (2,) or (V, 2) `penalties`. The two of a fold can be in either order."""
    penalties = np.full((task.folds.count, 2), penalties)
    _, probabilities = cross_fit_lasso(task.design.to_matrix()[1:], task, list(-np.sort(-penalties)))
    is_increasing = penalties[:, 0] < penalties[:, 1]
    mechanism, partner = np.where(is_increasing[task.folds.labels], probabilities[::-1], probabilities)
    return PropensityPair(source, mechanism, partner, penalties, **search_fields), ()
