"""For a point-treatment policy, g_bounds clips the product of the treatment and response probabilities."""

import numpy as np
import pandas as pd
import pytest

from cleverly import TMLE
from cleverly.interventions import Stochastic
from cleverly.learners import CellMeans, Constant

LOWER_BOUND = 0.25


def test_g_bounds_clips_product_of_treatment_probability_with_response_probability():
    """The initial fit is a constant, so the targeted mean is the outcome mean weighted by the clever covariate."""
    rng = np.random.default_rng(0)
    w = rng.integers(3, size=600)
    a = rng.binomial(1, 0.35 + 0.15 * w)
    is_observed, y = rng.binomial(1, [0.45 + 0.2 * w, 0.15 + 0.25 * w + 0.2 * a])
    frame = pd.DataFrame({"W": w, "A": a, "observed": is_observed, "Y": np.where(is_observed, y, np.nan)})
    propensity = frame.groupby("W")["A"].transform("mean").to_numpy()
    g = np.where(a, propensity, 1 - propensity)
    response_probability = frame.groupby(["W", "A"])["observed"].transform("mean").to_numpy()
    assert min(g.min(), response_probability.min()) > LOWER_BOUND
    assert (g * response_probability < LOWER_BOUND).mean() > 0.1
    clever_covariate = is_observed * np.where(a, 0.7, 0.3) / (g * response_probability).clip(LOWER_BOUND)
    expected_mean = np.average(y, weights=clever_covariate)

    policy = Stochastic(lambda history: np.tile([0.3, 0.7], (len(history), 1)), "coin", "known")
    learners = {
        "outcome_learner": Constant(),
        "treatment_learner": CellMeans(),
        "missingness_learner": CellMeans(),
    }
    estimate = TMLE(policies=[policy], **learners, n_folds=1, g_bounds=LOWER_BOUND).fit(
        frame, outcome="Y", treatment="A", covariates=["W"], delta="observed"
    )["ey_policy[coin]"]
    assert abs(estimate.estimate - estimate.initial_estimate) > 0.01
    assert estimate.estimate == pytest.approx(expected_mean, abs=1e-9)
    np.testing.assert_allclose(estimate.influence_curve, clever_covariate * (y - expected_mean), rtol=0, atol=1e-8)
