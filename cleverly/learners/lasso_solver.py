"""The lasso along a path of penalties, solved to a checked optimality residual.

The objective is glmnet's: the weighted mean of half the deviance, plus the penalty times the absolute slopes of
the predictors, standardized by their weighted population standard deviations. The intercept is not penalized.
Three or more levels use the symmetric multinomial, in which every level has its own penalized slopes.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cleverly.data.arrays import BoolArray, FloatArray, IndexArray
from cleverly.exceptions import CapabilityError
from cleverly.learners.ridge import add_intercept
from cleverly.optimization import LOGIT, Likelihood, Link, solve_symmetric_systems

type Derivatives = tuple[FloatArray, FloatArray]  # the score and the information

DAMPING = 1e-11  # makes dependent columns solvable; it shortens steps and changes no solution
KKT_TOLERANCE = 1e-10  # the largest violation of the Karush-Kuhn-Tucker conditions that counts as solved
MAX_BATCH_STEPS = 12
MAX_BATCH_TERMS = 100  # with more terms than this, solving one penalty at a time is faster
WARM_START_STRIDE = 8  # on a long path, penalties this far apart are solved first, and the rest start between them


@dataclass(frozen=True, eq=False)
class LassoPath:
    """The lasso's solutions at L penalties.

    Parameters
    ----------
    penalties : ndarray of shape (L,)
        The values of glmnet's lambda.
    coefficients : ndarray of shape (L, C, 1 + p)
        The intercept and the slopes on the predictors' scale. With several levels they are relative to the first.
    residuals : ndarray of shape (L,)
        The largest violation of the Karush-Kuhn-Tucker conditions, which is at most 1e-10.
    link : Link
        The logit or the identity link.
    """

    penalties: FloatArray
    coefficients: FloatArray
    residuals: FloatArray
    link: Link

    def predict(self, predictors: FloatArray) -> FloatArray:
        """Predict the mean at every penalty.

        Parameters
        ----------
        predictors : ndarray of shape (p, m)
            One column for each new observation.

        Returns
        -------
        ndarray of shape (L, C, m)
            The means.
        """
        return self.link.invert(self.coefficients @ add_intercept(predictors))


class LassoProblem:
    """The lasso problem of (p, n) predictors, a (C, n) target and (n,) weights of any scale."""

    def __init__(self, predictors: FloatArray, target: FloatArray, weights: FloatArray, link: Link = LOGIT) -> None:
        weights = weights / weights.sum()
        self.center = predictors.dot(weights)
        centered = predictors - self.center[:, None]
        self.scale = np.where(np.ptp(predictors, axis=1) > 0, np.sqrt((centered**2).dot(weights)), np.inf)
        self.likelihood = Likelihood(add_intercept(centered / self.scale[:, None]), target, weights, link)
        level_count, term_count = len(target), 1 + len(predictors)
        is_symmetric = level_count > 1 and link is LOGIT
        self.penalized_mask = np.tile(np.arange(term_count) > 0, level_count + is_symmetric)
        # The likelihood takes each level's symmetric coefficients minus those of the first level.
        self.contrasts = (
            np.kron(np.c_[-np.ones(level_count), np.eye(level_count)], np.eye(term_count)) if is_symmetric else None
        )

    @property
    def largest_penalty(self) -> float:
        """The smallest penalty at which every slope is zero."""
        scores = (self.likelihood.target * self.likelihood.weights) @ self.likelihood.design[1:].T
        if self.contrasts is not None:
            scores = np.vstack([scores, scores.sum(axis=0)])
        return float(np.abs(scores).max(initial=0))

    def make_penalty_grid(self, count: int) -> FloatArray:
        """Return glmnet's grid: log-spaced down to 1e-4 of the largest penalty, or to 1e-2 when p exceeds n."""
        term_count, row_count = self.likelihood.design.shape
        return self.largest_penalty * np.geomspace(1, 1e-2 if row_count < term_count - 1 else 1e-4, count)

    def solve(self, penalties: Sequence[float] | FloatArray) -> LassoPath:
        """Solve at decreasing `penalties`.

        A binomial path is first tried as a batch. A penalty that remains unsolved starts from the previous solution.
        """
        grid = np.array(penalties, dtype=float)
        path, residuals = self._solve_batch(grid)
        last_index = -2
        for index in np.flatnonzero(~(residuals <= KKT_TOLERANCE)).tolist():
            if index != last_index + 1:
                beta = path[index - 1] if index else np.zeros(len(self.penalized_mask))
                derivatives = self._compute_derivatives(beta)
            beta, derivatives, residual = self._solve_penalty(beta, derivatives, self.penalized_mask * grid[index])
            if not residual <= KKT_TOLERANCE:
                raise CapabilityError(
                    f"The lasso's optimality residual is {residual:.1e} at penalty {grid[index]:g}, above "
                    f"{KKT_TOLERANCE:g}. The predictors may separate the response: use a larger penalty."
                )
            path[index], residuals[index], last_index = beta, residual, index
        path = path if self.contrasts is None else path @ self.contrasts.T
        coefficients = path.reshape(len(grid), len(self.likelihood.target), -1)
        coefficients[:, :, 1:] /= self.scale
        coefficients[:, :, 0] -= coefficients[:, :, 1:] @ self.center
        return LassoPath(grid, coefficients, residuals, self.likelihood.link)

    def _solve_batch(self, grid: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the coefficients and residual at each penalty. The residual is infinite where none was tried."""
        path, residuals = np.zeros((len(grid), len(self.penalized_mask))), np.full(len(grid), np.inf)
        is_binomial = self.likelihood.link is LOGIT and self.contrasts is None
        if not is_binomial or len(grid) < 4 or path.shape[1] > MAX_BATCH_TERMS or (np.diff(grid) > 0).any():
            return path, residuals
        penalties = grid[:, None] * self.penalized_mask
        if len(grid) > 2 * WARM_START_STRIDE:
            coarse = np.append(np.arange(0, len(grid) - 1, WARM_START_STRIDE), len(grid) - 1)
            coarse_path, coarse_residuals = _run_proximal_newton(self.likelihood, path[coarse], penalties[coarse], 1e-5)
            if not (coarse_residuals <= 1e-5).all():
                return path, residuals
            path = np.array([np.interp(-grid, -grid[coarse], term) for term in coarse_path.T]).T.copy()
        return _run_proximal_newton(self.likelihood, path, penalties, KKT_TOLERANCE)

    def _apply_contrasts(self, beta: FloatArray) -> FloatArray:
        return (beta if self.contrasts is None else self.contrasts @ beta).reshape(len(self.likelihood.target), -1)

    def _compute_derivatives(self, beta: FloatArray) -> Derivatives:
        score, information = self.likelihood.compute_derivatives(self._apply_contrasts(beta))
        if self.contrasts is None:
            return score, information
        return score @ self.contrasts, self.contrasts.T @ information @ self.contrasts

    def _solve_penalty(
        self, beta: FloatArray, derivatives: Derivatives, penalty: FloatArray
    ) -> tuple[FloatArray, Derivatives, float]:
        """Take proximal Newton steps. As in `maximize_likelihood`, one that changes no logit by more than 1 is safe."""
        design, is_logistic = self.likelihood.design, self.likelihood.link is LOGIT
        for _ in range(200):
            if (residual := float(_compute_kkt_residual(beta, derivatives[0], penalty))) <= KKT_TOLERANCE:
                break
            step = _solve_quadratic_lasso(beta, *derivatives, penalty) - beta
            logit_change = np.abs(self._apply_contrasts(step) @ design).max() if is_logistic else 0
            while True:
                proposal = beta + step
                derivatives = self._compute_derivatives(proposal)
                increase_bound = penalty.dot(np.abs(proposal) - np.abs(beta)) - derivatives[0].dot(step)
                if not logit_change > 1 or increase_bound <= 0:
                    break
                step, logit_change = step / 2, logit_change / 2
            beta = proposal
        return beta, derivatives, residual


def _compute_kkt_residual(beta: FloatArray, score: FloatArray, penalty: FloatArray) -> FloatArray:
    """An active coefficient needs score = penalty * sign, and one at zero needs |score| <= penalty."""
    violations = np.where(beta != 0, np.abs(score - penalty * np.sign(beta)), np.abs(score) - penalty)
    return violations.max(axis=-1, initial=0)


def _run_proximal_newton(
    likelihood: Likelihood, start: FloatArray, penalties: FloatArray, tolerance: float
) -> tuple[FloatArray, FloatArray]:
    """Take full steps at all penalties at once. Return the path and its residuals, which alone prove a solution.

    Each step guesses the signs, solves with them fixed, and corrects the guess from the solution a few times.
    """
    path, residuals = start.copy(), np.full(len(start), np.inf)
    pending: IndexArray = np.arange(len(path))
    with np.errstate(all="ignore"):
        for _ in range(MAX_BATCH_STEPS):
            beta, penalty = path[pending], penalties[pending]
            updates_information = not residuals[pending].max() < 1e-4
            score, new_information = likelihood.compute_derivatives(beta[:, None], updates_information)
            if updates_information:
                information = new_information
            residuals[pending] = _compute_kkt_residual(beta, score, penalty)
            unsolved_mask = residuals[pending] > tolerance
            if not unsolved_mask.any():
                break
            pending, beta, penalty = pending[unsolved_mask], beta[unsolved_mask], penalty[unsolved_mask]
            score, information = score[unsolved_mask], information[unsolved_mask]
            linear_term = score + (information @ beta[:, :, None])[:, :, 0] + DAMPING * beta
            signs = np.where(beta != 0, np.sign(beta), _get_entering_signs(score, penalty))
            for _ in range(6):
                active_mask = (signs != 0) | (penalty == 0)
                right_hand_sides = ((linear_term - penalty * signs) * active_mask)[:, None]
                beta = solve_symmetric_systems(_restrict_systems(information, active_mask), right_hand_sides)[0][:, 0]
                gradient = linear_term - (information @ beta[:, :, None])[:, :, 0]
                retained_signs = signs * (beta * signs * penalty >= 0)
                previous_signs = signs
                signs = np.where(active_mask, retained_signs, _get_entering_signs(gradient, penalty))
                if (previous_signs == signs).all():
                    break
            path[pending] = beta
    return path, residuals


def _restrict_systems(information: FloatArray, active_mask: BoolArray) -> FloatArray:
    """Return (B, q, q) systems whose solutions are zero outside the (B, q) mask, if their right-hand sides are."""
    systems = np.multiply(information, active_mask[:, :, None] & active_mask[:, None, :], order="C")
    systems.reshape(len(systems), -1)[:, :: active_mask.shape[1] + 1] += DAMPING + ~active_mask
    return systems


def _get_entering_signs(gradient: FloatArray, penalty: FloatArray) -> FloatArray:
    """Return the sign that a coefficient at zero should take, which is zero while |gradient| <= penalty."""
    return np.sign(gradient) * (np.abs(gradient) - penalty > KKT_TOLERANCE / 10)


def _solve_quadratic_lasso(
    start: FloatArray, score: FloatArray, information: FloatArray, penalty: FloatArray
) -> FloatArray:
    """Return the exact minimum of the penalized quadratic approximation at `start`, by an active-set method.

    Solve for the active coefficients with their signs fixed. If one would cross zero, stop there and drop it.
    Otherwise add the coefficient that most violates its condition. Every step lowers the objective.
    """
    hessian = information + DAMPING * np.eye(len(start))
    beta, unpenalized_mask = start.copy(), penalty == 0
    signs = np.where(start != 0, np.sign(start), _get_entering_signs(score, penalty))
    for _ in range(20 * len(start)):
        active = np.flatnonzero(unpenalized_mask | (signs != 0))
        gradient = score - hessian.dot(beta - start) - penalty * signs
        step = np.linalg.solve(hessian[active][:, active], gradient[active])
        crossing = np.flatnonzero(((beta[active] + step) * signs[active] < 0) & ~unpenalized_mask[active])
        if len(crossing):
            fractions = -beta[active[crossing]] / step[crossing]
            beta[active] += fractions.min() * step
            first_zero = active[crossing[fractions.argmin()]]
            beta[first_zero] = signs[first_zero] = 0
            continue
        beta[active] += step
        gradient = score - hessian.dot(beta - start)
        violations = np.abs(gradient) - penalty
        violations[active] = 0
        if violations[worst := violations.argmax()] <= KKT_TOLERANCE / 10:
            break
        signs[worst] = np.sign(gradient[worst])
    return beta
