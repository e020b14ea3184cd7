"""A supplied censoring probability is excluded from the clever covariate, but included in the truncated product."""

import numpy as np
import pandas as pd
import pytest

from cleverly import LTMLE
from cleverly.learners import CellMeans, Constant

G_BOUNDS, RETENTION_PROBABILITIES = (0.3, 0.7), np.array([0.6, 0.9, 0.95, 0.7])


def test_g_bounds_clip_product_of_propensity_with_supplied_retention():
    """With one node, the influence curves of followers with equal W and different Y differ by 1 / clip(g G)."""
    rng = np.random.default_rng(0)
    w = rng.integers(4, size=1200)
    a = rng.binomial(1, np.array([0.4, 0.5, 0.85, 0.85])[w])
    c, y = rng.binomial(1, [RETENTION_PROBABILITIES[w], 0.15 + 0.1 * w + 0.3 * a])
    frame = pd.DataFrame({"W": w, "A": a, "C": c, "Y": np.where(c, y, np.nan)})
    product = frame.groupby("W")["A"].mean().to_numpy() * RETENTION_PROBABILITIES
    assert product.min() < G_BOUNDS[0] and product.max() > G_BOUNDS[1]

    learners = {"outcome_learner": Constant(), "treatment_learner": CellMeans()}
    actual = LTMLE({"on": 1}, survival_model="hazard", **learners, n_folds=1, g_bounds=G_BOUNDS).fit(
        frame,
        outcome=["Y"],
        treatment="A",
        baseline=["W"],
        censoring=["C"],
        predictions={"C": RETENTION_PROBABILITIES[w]},
    )["risk_regimen[on @ t=1]"]
    curves = frame.assign(D=actual.influence_curve).query("A == 1").pivot_table("D", "W", "Y")
    assert abs(actual.estimate - actual.initial_estimate) > 0.005
    assert (curves[1] - curves[0]).to_numpy() == pytest.approx(1 / product.clip(*G_BOUNDS), abs=1e-9)
