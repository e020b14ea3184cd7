"""The fluctuation: a regression on the clever covariates with no intercept, offset by the initial fit."""

import numpy as np

from cleverly.data.arrays import FloatArray
from cleverly.optimization import LOGIT, Likelihood, Link, Solution, maximize_likelihood


def get_constant_value(target: FloatArray) -> float | None:
    """Return 0 or 1 if every target equals it, else None. Its logit is infinite, so callers must skip the solver."""
    first = float(target[0])
    return first if first in (0, 1) and not np.count_nonzero(target != first) else None


def fluctuate(
    target: FloatArray, offset: FloatArray, design: FloatArray, weights: FloatArray, link: Link = LOGIT
) -> Solution:
    """Solve sum_i w_i H_i (y_i - mean(offset_i + epsilon H_i)) = 0 for the (1, p) coefficients epsilon.

    `design` is H, (p, n), and the other arrays are (n,). A clever covariate that is all zero gets epsilon = 0.
    """
    return maximize_likelihood(Likelihood(design, target[None], weights / weights.sum(), link, offset))
