"""The projection of the regimen means onto the working model of an MSM, and its influence curve.

With c a regimen and horizon, V_c the values that an algorithm averages and phi_c their uncentered influence curve:

    beta solves   sum_i w_i sum_c h_c x_c (V_c - mean(x_c' beta)) = 0
    D = w M^-1 sum_c h_c x_c (phi_c - mean(x_c' beta)),    M = E sum_c h_c mean'(x_c' beta) x_c x_c'
"""

import math
from collections.abc import Sequence
from itertools import product

import numpy as np

from cleverly.data.arrays import FloatArray, scatter_rows
from cleverly.exceptions import CapabilityError
from cleverly.inference import Estimates, InferenceOptions
from cleverly.inference.status import INFLUENCE_CURVE, WITHHELD_REASONS
from cleverly.longitudinal.core.problem import Problem, RegimenMeans
from cleverly.longitudinal.core.trace import FitTrace
from cleverly.longitudinal.core.working_model import MSMDesign
from cleverly.optimization import IDENTITY, LOG, LOGIT, Likelihood, Link, maximize_likelihood

LINKS: dict[str, Link] = {"identity": IDENTITY, "log": LOG, "logit": LOGIT}


def estimate_coefficients(
    problem: Problem, model: MSMDesign, means: RegimenMeans, level_statuses: Sequence[str], options: InferenceOptions
) -> tuple[Estimates, FitTrace]:
    """Project each cause separately. A cell with positive weight and no interval passes its status to the cause."""
    units, causes, terms = problem.data.units, problem.data.outcomes.causes, model.msm.terms
    mask, count = units.included_mask, units.included_count
    design, weights = model.design, model.weights * units.weights
    if count < len(mask):
        design, weights = design.compress(mask, axis=-1), weights.compress(mask, axis=-1)
    matrix, weights, link = design.reshape(len(terms), -1), weights / weights.sum(), LINKS[model.msm.link]
    estimates, initial_estimates = np.empty((2, len(causes), len(terms)))
    influence, statuses, cell_means = np.empty((len(causes), len(terms), count)), [], []
    for j, cause in enumerate(causes):
        indices = [index for index, endpoint in enumerate(problem.endpoints) if endpoint.cause == cause]
        initial_values, values, uncentered = (
            problem.scale.from_unit(array.take(indices, axis=1)) for array in means[:3]
        )
        coefficients = _solve_projection(Likelihood(matrix, values.reshape(1, -1), weights.ravel(), link))
        if np.isnan(coefficients).any():
            raise CapabilityError(
                f"The MSM has no finite coefficients under the {model.msm.link} link, because estimated means "
                "lie at or beyond the end of its range. Use link='identity', or fewer terms."
            )
        initial = _solve_projection(
            Likelihood(matrix, initial_values.reshape(1, -1), weights.ravel(), link), coefficients
        )
        estimates[j], initial_estimates[j] = coefficients @ model.basis, initial @ model.basis
        fitted = link.invert(coefficients @ matrix)
        information = Likelihood(matrix, fitted, weights.ravel(), link).compute_derivatives(coefficients)[1]
        fitted = fitted.reshape(weights.shape)
        scores = np.einsum("prhn,rhn->pn", design, weights * (uncentered - fitted))
        influence[j] = count * model.basis.T @ np.linalg.inv(information) @ scores
        cell_statuses = np.reshape(level_statuses, (len(weights), -1))[:, indices][weights.any(axis=-1)].tolist()
        statuses += [next(filter(WITHHELD_REASONS.__contains__, cell_statuses), INFLUENCE_CURVE)] * len(terms)
        pairs = (np.stack([fitted, uncentered], axis=2) @ units.weights[mask] / count).reshape(-1, 2).tolist()
        cells = product(problem.regimens, model.horizons)
        for (regimen, horizon), (modelled, unrestricted) in zip(cells, pairs, strict=True):
            cell_means.append((regimen, cause, horizon, modelled, unrestricted))
    names = tuple(f"msm_regimen[{term}{'' if cause is None else f', {cause}'}]" for cause in causes for term in terms)
    curves = scatter_rows(influence.reshape(len(names), -1), mask.nonzero()[0], len(mask))
    return (
        Estimates.from_influence(
            names, estimates.ravel(), initial_estimates.ravel(), curves, tuple(statuses), units, options
        ),
        means.trace._replace(cell_means=tuple(cell_means)),
    )


def _solve_projection(likelihood: Likelihood, start: FloatArray | None = None) -> FloatArray:
    """(1, p): the coefficients of orthonormal terms, or NaN if there is no finite solution."""
    if likelihood.link is IDENTITY:  # one Newton step is exact
        return maximize_likelihood(likelihood, None, math.inf).coefficients
    if likelihood.link is LOG:  # solved in units of the overall mean, so that the tolerance is relative
        if (mean := float(likelihood.target[0] @ likelihood.weights)) <= 0:
            return np.full((1, len(likelihood.design)), np.nan)
        offset = np.full(len(likelihood.weights), -math.log(mean))
        likelihood = likelihood._replace(target=likelihood.target / mean, offset=offset)
        start = math.log(mean) * (likelihood.design @ likelihood.weights)[None] if start is None else start
    with np.errstate(all="ignore"):
        coefficients, converged, separated = maximize_likelihood(likelihood, start)
    return coefficients if converged and not separated else np.full_like(coefficients, np.nan)
