"""A law with ten covariates and an unbounded outcome, on which no main-terms model is right."""

import numpy as np
from scipy.special import expit

from cleverly.evidence import Bernoulli, Law, Normal, Uniform, mean

treated, untreated = mean("Y", A=1), mean("Y", A=0)


def compute_propensity(W1, W2, W3, W4):
    return expit(0.5 * W1 + 0.5 * (W2**2 - 4 / 3) - 0.6 * (W3 > 0.5) + 0.25 * W1 * W4)


def compute_outcome_mean(W1, W2, W3, W4, W5, A):
    return A * (1 + 0.5 * W1) + W1 + 0.8 * W2**2 + np.sin(2 * W3) + 0.5 * W1 * W4 + 0.5 * np.abs(W5)


nonlinear = Law(
    "nonlinear",
    **{f"W{j}": Uniform(-2, 2, breaks={3: [0.5], 5: [0]}.get(j, ())) for j in range(1, 11)},
    A=Bernoulli(compute_propensity),
    Y=Normal(compute_outcome_mean),
    targets={"ey0": untreated, "ey1": treated, "ate": treated - untreated},
    about="A square, a step, a sine, a kink and two products confound a normal outcome. Five covariates are noise.",
)
