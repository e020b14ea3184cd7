"""The likelihood ascent that solves the score equations of every regimen and cause at a set of horizons.

Each step adds epsilon h to the hazards' logits, with epsilon along information^-1 score, and then recomputes h. A
step that would lower the likelihood is halved, so the ascent can only end where the scores vanish.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cleverly.data.arrays import FloatArray, IndexArray
from cleverly.longitudinal.hazard.submodel import HazardBlock, ObservedBlock

LIKELIHOOD_TOLERANCE = 1e-14  # a smaller decrease of the mean log likelihood is rounding error
MIN_STEP_LENGTH = 1e-14
RANK_TOLERANCE = 1e-13  # a smaller relative eigenvalue of the scores' correlation matrix is a redundant equation
MAX_SCORE_RATIO = 0.6  # the information is recomputed when a step leaves more than this fraction of the score


class StoppingRule(NamedTuple):
    tolerance: float  # on the relative score
    max_steps: int
    first_step_length: float  # in the metric of the information. The limit doubles with each step


class HazardSolution(NamedTuple):
    """The final state of the solver. Scores are (H, J, R), for H horizons."""

    blocks: Sequence[HazardBlock]
    steps: Sequence[FloatArray]  # each step's coefficients, (K, J, R)
    initial_scores: FloatArray
    scores: FloatArray
    largest_scores: Sequence[float]  # relative, before the first step and after each
    likelihood_gains: Sequence[float]  # zero, and then that of each step
    failure: str | None

    def apply_steps(self, block: HazardBlock) -> HazardBlock:
        """Fluctuate a block that the solver did not read by the same steps."""
        for coefficients in self.steps:
            block = block.shift_logits(block.compute_logit_shifts(coefficients))[0]
        return block


def solve_score_equations(
    blocks: Sequence[HazardBlock],
    observations: Sequence[ObservedBlock],
    horizons: IndexArray,
    score_scale: FloatArray,
    rule: StoppingRule,
) -> HazardSolution:
    """Target `blocks`, which end at the last of `horizons`. A score over `score_scale` is relative.

    The equations are those of the incidence increments between consecutive horizons. They span the same space as the
    equations of the incidences, and are far less correlated.
    """
    starts, widths = np.append(0, horizons[:-1]), np.diff(horizons, prepend=0)

    def compute_score() -> FloatArray:
        return np.add.reduceat(
            sum(map(ObservedBlock.compute_score, observations, blocks, strict=True), np.zeros(())), starts
        )

    def find_largest_score() -> float:
        return float(np.abs(score.cumsum(axis=0) / score_scale).max())

    initial_score = score = compute_score()
    largest_scores, gains, length_limit = [find_largest_score()], [0.0], rule.first_step_length
    steps: list[FloatArray] = []
    inverse, failure = None, None
    while not largest_scores[-1] <= rule.tolerance:
        if len(steps) == rule.max_steps:
            failure = "step_limit"
            break
        if inverse is None or not score.ravel() @ inverse @ score.ravel() > 0:
            information = sum(map(ObservedBlock.compute_information, observations, blocks, strict=True), np.zeros(()))
            information = np.add.reduceat(np.add.reduceat(information, starts), starts, axis=3)
            inverse = _invert_information(information.reshape(score.size, -1))
        direction = inverse @ score.ravel()
        length = math.sqrt(max(float(direction @ score.ravel()), 0))
        direction *= length_limit / length if length > length_limit else 1
        step = direction.reshape(score.shape).repeat(widths, axis=0)
        if (accepted_step := _search_line(blocks, observations, step, min(length, length_limit))) is None:
            failure = "stalled"
            break
        blocks, fraction, gain = accepted_step
        previous_score, score = score, compute_score()
        steps.append(fraction * step)
        gains.append(gain)
        largest_scores.append(find_largest_score())
        is_slow = fraction < 1 or (length <= length_limit and largest_scores[-1] > MAX_SCORE_RATIO * largest_scores[-2])
        inverse = None if is_slow else _update_inverse(inverse, direction, (previous_score - score).ravel())
        length_limit *= 2
    return HazardSolution(
        blocks, steps, initial_score.cumsum(axis=0), score.cumsum(axis=0), largest_scores, gains, failure
    )


def _search_line(
    blocks: Sequence[HazardBlock], observations: Sequence[ObservedBlock], step: FloatArray, length: float
) -> tuple[list[HazardBlock], float, float] | None:
    """Halve `step` until the likelihood does not decrease. Return the new blocks, the step fraction and the gain."""
    fraction = 1.0
    while fraction * length >= MIN_STEP_LENGTH:
        shifted_blocks, gain = [], 0.0
        for block, observed in zip(blocks, observations, strict=True):
            shifts = block.compute_logit_shifts(fraction * step)
            shifted_block, normalizer = block.shift_logits(shifts)
            shifted_blocks.append(shifted_block)
            gain += observed.compute_likelihood_gain(shifts, normalizer)
        if gain >= -LIKELIHOOD_TOLERANCE:
            return shifted_blocks, fraction, gain
        fraction /= 2
    return None


def _invert_information(information: FloatArray) -> FloatArray:
    """Return a generalized inverse: an empty cell has no equation, and a mixture of arms repeats those of its arms."""
    variance = information.diagonal()
    scale = np.where(variance > 1e-100, variance, np.inf) ** -0.5
    values, vectors = np.linalg.eigh(information * scale * scale[:, None])
    vectors *= scale[:, None]
    return (vectors / np.where(values > RANK_TOLERANCE * values[-1], values, np.inf)) @ vectors.T


def _update_inverse(inverse: FloatArray, step: FloatArray, score_decrease: FloatArray) -> FloatArray | None:
    """Apply Broyden's update, which accounts for the change of h. Return None if the curvature is not positive."""
    predicted_step = inverse @ score_decrease
    if not (curvature := score_decrease @ predicted_step) > 0:
        return None
    return inverse + np.outer(step - predicted_step, predicted_step / curvature)
