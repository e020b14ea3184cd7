"""Targeting and scoring of candidate propensity models on one training set (Gruber and van der Laan, 2010).

    risk = sum w loss(Y, Q*)  +  trace cov(D)  +  n |mean D|^2

D holds the weighted influence curves of the T estimates in `selection_estimand`, so the arms are treated
symmetrically. Outcomes are on the unit scale of the full sample, and the curve of a ratio is on the log scale.

Shapes: m candidates, K arms, n rows.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from cleverly.collaborative.options import ARM_MEAN_FAMILIES, CTMLEOptions
from cleverly.data import Folds, OutcomeScale
from cleverly.data.arrays import BoolArray, FloatArray
from cleverly.exceptions import CapabilityError, DataError
from cleverly.learners import LibraryMember
from cleverly.optimization import NEWTON_TOLERANCE, expit
from cleverly.point.estimands import EstimandPlan, plan_estimands
from cleverly.point.fit import PointTask
from cleverly.point.nuisances import Nuisances
from cleverly.point.targeting import find_constant_outcomes
from cleverly.targeting import fluctuate
from cleverly.validation import check_choice

BATCH_ENTRIES = 24_000  # candidates times rows per batch, so that temporary arrays stay in the processor's cache
MAX_NEWTON_STEPS = 8  # undamped steps, before the general solver takes over


class TrainingSplit(NamedTuple):
    """The rows that build one candidate path, and the folds that cross-fit its nuisance models.

    In a selection fold the validation rows form one extra fold outside `training_mask`. A single cross-fit then
    predicts them from all the training rows, and each training row from the other inner folds.
    """

    name: str
    training_mask: BoolArray
    folds: Folds
    is_full_sample: bool = False


class PropensityBatch(NamedTuple):
    """m candidate estimates of P(A = a | W)."""

    probabilities: FloatArray  # (m, K, n), unbounded
    covariates: Sequence[tuple[Hashable, ...]]  # the predictors of each model
    labels: Sequence[str] = ()  # empty if the covariates identify the models
    members: Sequence[tuple[LibraryMember, ...]] = ()  # each model's super learner members; empty without a learner

    def get_label(self, index: int) -> str:
        return self.labels[index] if self.labels else ", ".join(map(str, self.covariates[index])) or "(intercept)"


class Candidate(NamedTuple):
    """One TMLE: an outcome regression fluctuated with one propensity model."""

    batch: PropensityBatch
    batch_index: int
    offsets: FloatArray  # (K, n): the linear predictor that the fluctuation starts from
    fluctuation_count: int  # since the initial fit
    epsilon: FloatArray  # (K,)
    means: FloatArray  # (K,): over the training rows, on the unit scale
    totals: FloatArray  # (2, 2 + T): over the training rows and over the validation rows; see `SelectionCriterion`
    risk: float  # on the training rows

    @property
    def propensity(self) -> FloatArray:
        return self.batch.probabilities[self.batch_index]

    @property
    def loss(self) -> float:
        """The loss on the training rows, without the penalty."""
        return float(self.totals[0, 0])


@dataclass(frozen=True, eq=False)
class SelectionCriterion:
    """The risk, as a function of totals (..., 2 + T): the row sums of the loss, of |D|^2 and of each curve in D.

    Totals add over folds, so the cross-validated risk takes the penalty once, on the pooled validation curves.
    """

    loss: str
    is_penalized: bool
    plan: EstimandPlan
    signs: FloatArray  # (T, K): the sign of each arm's mean in each estimate
    scale: OutcomeScale

    @classmethod
    def from_options(cls, options: CTMLEOptions, task: PointTask) -> Self:
        loss, estimand_name = options.loss, options.selection_estimand
        check_choice("loss", loss, ("auto", "loglik", "squared"))
        check_choice("penalty", options.penalty, (False, True))
        data, is_linear = task.data, task.targeting.is_linear
        if loss == "loglik" and is_linear:
            raise DataError(
                "loss='loglik' is undefined under fluctuation='linear', whose predictions can leave [0, 1]. "
                "Use loss='squared'."
            )
        if loss == "auto":
            loss = "loglik" if data.outcome.is_binary and not is_linear else "squared"
        if not isinstance(estimand_name, str):
            raise DataError(f"selection_estimand must be one name, such as 'ate', not {estimand_name!r}.")
        plan = plan_estimands((estimand_name,), data, task.reference_index)
        if not plan.families.issubset(ARM_MEAN_FAMILIES):
            raise CapabilityError(f"selection_estimand must belong to {ARM_MEAN_FAMILIES}, not {estimand_name!r}.")
        signs = np.zeros((len(plan.estimands), len(data.arms)))
        for row, estimand in zip(signs, plan.estimands.values(), strict=True):
            row[[mean.arm or 0 for mean in estimand.means]] = (1, -1)[: len(estimand.means)]
        return cls(loss, bool(options.penalty), plan, signs, data.outcome.scale)

    def compute_losses(self, outcome: FloatArray, predictor: FloatArray, fitted: FloatArray) -> FloatArray:
        """Each row's loss, from the fitted values and their linear predictor."""
        if self.loss == "squared":
            return (outcome - fitted) ** 2
        return (1 - outcome) * predictor - np.log(fitted)

    def compute_gradients(self, means: FloatArray) -> FloatArray:
        """(m, T, K) or (T, K): the derivative of each estimate in the (m, K) unit-scale arm means."""
        if self.plan.families.isdisjoint(("rr", "or")):
            return self.signs
        unscaled = self.scale.from_unit(means)[:, None]
        divisor = unscaled if "rr" in self.plan.families else unscaled * (1 - unscaled)
        return self.signs * self.scale.width / divisor

    @staticmethod
    def compute_penalty(totals: FloatArray, row_count: int) -> FloatArray:
        squared_bias = (totals[..., 2:] ** 2).sum(axis=-1) / row_count
        return (totals[..., 1] - squared_bias) / (row_count - 1) + squared_bias

    def compute_risk(self, totals: FloatArray, row_count: int) -> FloatArray:
        """The loss plus any penalty, with NaN replaced by infinity."""
        return np.fmin(totals[..., 0] + (self.compute_penalty(totals, row_count) if self.is_penalized else 0), np.inf)


def is_worse(risk: float, reference_risk: float) -> bool:
    """Whether `risk` is not finite or exceeds `reference_risk` by more than rounding, so that equal candidates tie."""
    return not np.isfinite(risk) or risk > reference_risk + 1e-11 * abs(reference_risk)


class CandidateEvaluator:
    """Fluctuates an outcome regression with many propensity models at once, on the full sample or a selection fold.

    Each fluctuation is fitted on the training rows alone, and is scored on the training and validation rows.
    The constructor fits the outcome and response models, unless `nuisances` already holds them.
    """

    def __init__(
        self, task: PointTask, split: TrainingSplit, criterion: SelectionCriterion, nuisances: Nuisances | None = None
    ) -> None:
        data, training_mask = task.data, split.training_mask
        self.data, self.split, self.criterion, self.targeting = data, split, criterion, task.targeting
        (self.treatment_task,) = task.build_regressions("treatment", split.folds, training_mask)
        self.nuisances = nuisances or task.fit_nuisances(
            ("outcome", "response"), folds=split.folds, training_mask=training_mask
        )
        self.initial_predictions = data.outcome.scale.to_unit(self.nuisances.outcome)
        self.training_count = int(np.count_nonzero(training_mask))
        self._response = None if self.nuisances.response is None else self.nuisances.response.clip(0, 1)

        weights, row_count = data.units.weights, len(training_mask)
        self._observed_arm_index = data.treatment.values * row_count + np.arange(row_count)  # into a flat (K, n)
        self._follower_indicators = data.follower_masks.astype(np.float64)
        self._training_weights = weights * training_mask / (weights * training_mask).sum()
        # (n, 2): the weights of the training rows and of the validation rows.
        self._curve_weights = (weights * np.array([training_mask, ~training_mask])).T
        self._loss_weights = self._curve_weights * data.outcome.observed_mask[:, None]
        self._squared_weights = self._curve_weights * weights[:, None]
        # An arm whose outcomes are all 0 or all 1 gets that value and no fluctuation. In a selection fold the value is
        # shrunk like any offset, since a validation row can differ from it.
        constants = find_constant_outcomes(data.scaled_outcome, data.follower_masks & training_mask)
        is_fluctuated = [arm not in constants for arm in range(len(data.arms))]
        self._score_weights = (self._follower_indicators * self._training_weights).T * is_fluctuated
        shrinkage = replace(self.targeting, alpha=1 - 1e-15) if split.is_full_sample else self.targeting
        self._constant_offsets = {arm: shrinkage.compute_offsets(np.array([value])) for arm, value in constants.items()}

    def evaluate_candidates(
        self, batch: PropensityBatch, base: Candidate | None = None, start_index: int = 0
    ) -> list[Candidate]:
        """Fluctuate the initial fit, or the targeted fit of `base`, with each model of `batch` from `start_index`."""
        predictions = self.initial_predictions if base is None else self._invert_link(self.compute_predictor(base))
        offsets = self.targeting.compute_offsets(predictions).copy()
        for arm, offset in self._constant_offsets.items():
            offsets[arm] = offset
        fluctuation_count = 1 if base is None else base.fluctuation_count + 1
        block_size, candidates = max(BATCH_ENTRIES // offsets.shape[1], 1), list[Candidate]()
        for start in range(start_index, len(batch.probabilities), block_size):
            with np.errstate(all="ignore"):
                clever = self._compute_clever_covariates(batch.probabilities[start : start + block_size])
                epsilon = self._solve_epsilon(self.select_observed_arm(offsets), self.select_observed_arm(clever))
                means, totals = self._compute_totals(self._apply_fluctuation(offsets, epsilon, clever), clever)
                risks = self.criterion.compute_risk(totals[:, 0], self.training_count).tolist()
            scores = enumerate(zip(epsilon, means, totals, risks, strict=True), start)
            candidates += [Candidate(batch, index, offsets, fluctuation_count, *score) for index, score in scores]
        return candidates

    def compute_predictor(self, candidate: Candidate) -> FloatArray:
        """(K, n): the linear predictor of a candidate's targeted regression."""
        clever = self._compute_clever_covariates(candidate.propensity)
        return self._apply_fluctuation(candidate.offsets, candidate.epsilon, clever)

    def select_observed_arm(self, values: FloatArray) -> FloatArray:
        """From (..., K, n) to (..., n): each row's value under its observed arm."""
        return values.reshape(*values.shape[:-2], -1).take(self._observed_arm_index, axis=-1)

    def _compute_clever_covariates(self, probabilities: FloatArray) -> FloatArray:
        joint = probabilities if self._response is None else probabilities.clip(0, 1) * self._response
        bounded = joint.clip(*self.targeting.g_bounds)
        return np.reciprocal(bounded, out=bounded)

    def _apply_fluctuation(self, offsets: FloatArray, epsilon: FloatArray, clever: FloatArray) -> FloatArray:
        return offsets + epsilon[..., None] * (1.0 if self.targeting.is_weighted else clever)

    def _invert_link(self, predictor: FloatArray) -> FloatArray:
        return predictor if self.targeting.is_linear else expit(predictor)

    def _solve_epsilon(self, offset: FloatArray, clever: FloatArray) -> FloatArray:
        """(m, K): the fluctuation coefficients, from the (n,) offset and (m, n) clever covariates of observed arms.

        No row belongs to two arms, so each coefficient takes scalar Newton steps. A candidate that has not converged
        after `MAX_NEWTON_STEPS` goes to the general solver.
        """
        outcome, is_linear, is_weighted = self.data.scaled_outcome, self.targeting.is_linear, self.targeting.is_weighted
        covariate = np.ones((1, len(offset))) if is_weighted else clever
        curvature, epsilon, predictor = clever * covariate, np.zeros((len(clever), len(self.data.arms))), offset
        for _ in range(MAX_NEWTON_STEPS):
            mean = self._invert_link(predictor)
            score = (clever * (outcome - mean)) @ self._score_weights
            information = (curvature if is_linear else curvature * (mean - mean * mean)) @ self._score_weights
            step = score / (information + 1e-300)
            epsilon += step
            if is_linear or (score * step).max() < NEWTON_TOLERANCE:
                return epsilon
            predictor = (epsilon @ self._follower_indicators) * covariate
            predictor += offset
        for index in np.flatnonzero(~(score * step < NEWTON_TOLERANCE).all(axis=1)):
            design = (self._score_weights.T > 0) * covariate[0 if is_weighted else index]
            weights = self._training_weights * clever[index] if is_weighted else self._training_weights
            epsilon[index] = fluctuate(outcome, offset, design, weights).coefficients[0]
        return epsilon

    def _compute_totals(self, predictor: FloatArray, clever: FloatArray) -> tuple[FloatArray, FloatArray]:
        """The (m, K) training means and the (m, 2, 2 + T) totals. Every curve is centered at those means."""
        outcome = self.data.scaled_outcome
        if not self.targeting.is_linear:
            predictor = np.maximum(predictor, -700.0)  # keeps the log of the fitted value finite
        fitted = self._invert_link(predictor)
        means = fitted @ self._training_weights
        losses = self.criterion.compute_losses(outcome, *map(self.select_observed_arm, (predictor, fitted)))
        curves = outcome - fitted
        curves *= clever
        curves *= self._follower_indicators
        curves += fitted
        curves -= means[:, :, None]
        curves = self.criterion.compute_gradients(means) @ curves
        squares = np.einsum("mtn,mtn->mn", curves, curves) @ self._squared_weights
        return means, np.dstack([losses @ self._loss_weights, squares, (curves @ self._curve_weights).mT])
