"""An estimate as a function of gamma, when the mean outcome of a non-respondent is T(Q) in place of Q.

In arm a, T adds gamma times the arm's multiplier to the log odds of a binary outcome, and to the mean of any
other. With p the probability of response and d = T(Q*) - Q*, each mean changes by the mean of (1 - p) d over its
population B. The one-step estimate of that change is the mean of

    u = w (B (1 - p) d  +  I H (1 - p) (T'(Q*) - 1) (Y - Q*)  +  1{A = a} p H (p - observed) d) / P(B)

whose last two terms correct for the errors in Q* and p. The influence curve changes by u - w B mean(u) / P(B).
"""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from cleverly.data.arrays import FloatArray
from cleverly.inference import Estimates
from cleverly.inference.contrasts import linearize_contrast
from cleverly.inference.status import WITHHELD_REASONS, combine_statuses
from cleverly.optimization import split_into_blocks
from cleverly.point.estimands import Mean
from cleverly.point.fit import PointFit

BLOCK_SIZE = 2**15  # values of u computed at a time, so that they stay in the CPU cache

type ArmCorrection = Callable[[FloatArray], FloatArray]  # from (G,) gammas to one arm's (G, n) values of u


def build_missingness_tilt(fit: PointFit, multipliers: FloatArray, name: str) -> Callable[[FloatArray], Estimates]:
    """Return the function from G gammas to G estimates of the estimand `name`, on one split.

    `multipliers` is (K,): the multiple of gamma in each arm. The estimand's m means have one population.
    """
    means, contrast, estimates = fit.plan.estimands[name].means, fit.plan.contrasts[name], fit.compute_means()
    indices, units = [estimates.get_index(mean.name) for mean in means], fit.data.units
    status = combine_statuses(estimates.statuses[index] for index in indices)
    group, _ = fit.find_targeted_mean(means[-1].name)
    # (m + 1, n): the influence curves of the means, and then w B / P(B)
    basis = np.vstack([estimates.influence[indices], group.weights * group.population_mask])
    corrections = [
        (index, correction)
        for index, mean in enumerate(means)
        for correction in _build_corrections(fit, mean, multipliers)
    ]

    def evaluate_tilt(gammas: FloatArray) -> Estimates:
        terms, count = [(index, correction(gammas)) for index, correction in corrections], len(gammas)
        changes, coefficients = np.zeros((len(means), count)), np.empty((len(basis), count))
        for index, term in terms:
            changes[index] += term.sum(axis=1) / units.included_count
        with np.errstate(divide="ignore", invalid="ignore"):  # a ratio with a constant arm
            tilted_means = estimates.estimates[indices, None] + changes
            values, gradient = linearize_contrast(name, contrast, tilted_means, status not in WITHHELD_REASONS)
            for index, derivative in enumerate(gradient):
                coefficients[index] = derivative
            coefficients[-1] = -(coefficients[:-1] * changes).sum(axis=0)
            curves = coefficients.T @ basis
            for index, term in terms:
                term *= coefficients[index, :, None]
                curves += term
        scales, statuses = (contrast.scale,) * count, (status,) * count
        return Estimates((name,) * count, values, values, curves, scales, statuses, units, fit.inference)

    return evaluate_tilt


def _build_corrections(fit: PointFit, mean: Mean, multipliers: FloatArray) -> Iterator[ArmCorrection]:
    """Yield the correction of the mean's arm or, under the natural course, of every arm on its rows."""
    data, outcome, probabilities = fit.data, fit.data.outcome, fit.response_probabilities
    assert probabilities is not None  # the caller rejects a fit with no response model
    group, index = fit.find_targeted_mean(mean.name)
    for arm, multiplier in enumerate(multipliers.tolist()):
        if not multiplier or mean.arm not in (None, arm):
            continue
        response = probabilities[arm].clip(0, 1)
        arm_mask = data.arm_masks[arm] & data.stratum_masks.get(mean.stratum, data.units.included_mask)
        population_mask = group.population_mask & arm_mask if mean.arm is None else group.population_mask
        nonresponse, covariate = 1 - response, group.clever_covariates[index] * arm_mask
        response_term = covariate * response * (response - outcome.observed_mask)
        shift_factor = (nonresponse * population_mask + response_term) * group.weights  # the coefficient of d
        if not outcome.is_binary:
            yield partial(_compute_shift_correction, multiplier * shift_factor)
            continue
        risk, width = group.targeted[index].clip(0, 1), outcome.scale.width
        residuals = covariate * outcome.observed_mask * nonresponse * (data.scaled_outcome - group.targeted[index])
        factors = shift_factor * risk * (1 - risk) * width, residuals * (group.weights * width)
        yield partial(_compute_odds_correction, multiplier, risk, 1 - risk, *factors)


def _compute_shift_correction(slopes: FloatArray, gammas: FloatArray) -> FloatArray:
    """Return u for an outcome that is not binary, where it is linear in gamma."""
    return gammas[:, None] * slopes


def _compute_odds_correction(
    multiplier: float,
    risk: FloatArray,
    complement: FloatArray,
    shift_factor: FloatArray,
    slope_factor: FloatArray,
    gammas: FloatArray,
) -> FloatArray:
    """Return u for a binary outcome. With odds ratio r and s = 1 - Q + r Q, d = (r - 1) Q (1 - Q) / s and T' = r / s^2.

    `shift_factor` is the coefficient of d times Q (1 - Q), and `slope_factor` is the coefficient of T' - 1.
    """
    odds_ratios = np.exp((multiplier * gammas[:, None]).clip(-300, 300))
    terms = np.empty((len(gammas), len(risk)))
    for rows in split_into_blocks(len(risk), 1 + BLOCK_SIZE // len(gammas)):
        inverse = 1 / (odds_ratios * risk[rows] + complement[rows])
        scaled = odds_ratios * slope_factor[rows] * inverse + (odds_ratios - 1) * shift_factor[rows]
        np.subtract(scaled * inverse, slope_factor[rows], out=terms[:, rows])
    return terms
