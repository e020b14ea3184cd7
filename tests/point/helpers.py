"""Assertions, reference fits and a finite distribution whose estimands are known exactly."""

from itertools import product

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression

ROLES = {"outcome": "Y", "treatment": "A", "covariates": ["W1", "W2"]}

SHAPE = (2, 2, 3, 3)  # stratum, covariate, arm, and an outcome that is 0, 1 or missing
EXACT_MASS = np.random.default_rng(0).uniform(0.2, 1, SHAPE)
EXACT_MASS /= EXACT_MASS.sum()
EXACT_FRAME = pd.DataFrame(product(*map(range, SHAPE)), columns=["S", "W", "A", "Y"]).assign(mass=EXACT_MASS.ravel())
EXACT_FRAME = EXACT_FRAME.assign(Delta=EXACT_FRAME.Y < 2, Y=EXACT_FRAME.Y.where(EXACT_FRAME.Y < 2))
EXACT_ROLES = {
    "outcome": "Y",
    "treatment": "A",
    "covariates": ["W"],
    "delta": "Delta",
    "strata": "S",
    "weights": "mass",
}
EXACT_FAMILIES = ("ey", "ate", "rr", "att", "atc", "ey_obs", "par", "paf")


class FailingLearner:
    """Fails the test if it is fitted."""

    def cross_predict(self, task):
        raise AssertionError("A learner ran.")


def fit_logistic(predictors, response, weights):
    model = LogisticRegression(alpha=0, solver="newton-cholesky", tol=1e-13)
    return model.fit(predictors, response, sample_weight=weights)


def compute_true_values(mass, gamma=(0, 0, 0)):
    """With arm 1 as the reference, and the odds among non-respondents multiplied by exp(gamma)."""
    true_values = {}
    for suffix, stratum_mass in {"": mass, "[S=0]": mass[:1], "[S=1]": mass[1:]}.items():
        odds, joint = stratum_mass[..., 1] / stratum_mass[..., 0] * np.exp(gamma), stratum_mass.sum(axis=-1)
        q = (stratum_mass[..., 1] + stratum_mass[..., 2] * odds / (1 + odds)) / joint

        def compute_mean(arm, conditioning_arm=slice(None), q=q, joint=joint):
            weights = joint[..., conditioning_arm].reshape(*joint.shape[:2], -1).sum(axis=-1)
            return (weights * q[..., arm]).sum() / weights.sum()

        natural, reference = (joint * q).sum() / joint.sum(), compute_mean(1)
        values = {"ey_obs": natural, "par": natural - reference, "paf": 1 - reference / natural, "ey[1]": reference}
        for arm in (0, 2):
            values[f"ey[{arm}]"] = compute_mean(arm)
            values[f"ate[{arm} vs 1]"] = compute_mean(arm) - reference
            values[f"rr[{arm} vs 1]"] = compute_mean(arm) / reference
            values[f"att[{arm} vs 1]"] = compute_mean(arm, arm) - compute_mean(1, arm)
            values[f"atc[{arm} vs 1]"] = compute_mean(arm, 1) - compute_mean(1, 1)
        true_values |= {name + suffix: value for name, value in values.items()}
    return true_values


def assert_matches_functional(estimate, functional, mass=EXACT_MASS):
    """Check the value, and the influence curve as the complex-step derivative towards each row's point mass."""
    point_masses = np.eye(mass.size).reshape(-1, *mass.shape)
    derivatives = np.array([functional(mass + 1e-30j * (point - mass)).imag for point in point_masses]) / 1e-30
    np.testing.assert_allclose(estimate.estimate, functional(mass), rtol=0, atol=1e-10)
    scale_factor = estimate.estimate if estimate.scale == "log" else 1
    curve = estimate.influence_curve / (mass.ravel() * mass.size) * scale_factor
    np.testing.assert_allclose(curve, derivatives, atol=1e-9)


def assert_results_equal(first, second, tolerance=1e-9):
    tables = [result.to_frame().select_dtypes("number").to_numpy() for result in (first, second)]
    np.testing.assert_allclose(*tables, rtol=0, atol=tolerance, equal_nan=False)
