"""TMLE against a reference implementation that shares no code with it, and against the formulas on a finite distribution."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import brentq
from scipy.special import expit, logit
from sklearn.linear_model import LinearRegression, LogisticRegression

from cleverly import Predictions
from cleverly.learners import CellMeans, Constant

BOUNDS, ALPHA = (0.15, 0.6), 0.8


def compute_reference(frame, continuous):
    """Three arms, missing outcomes, weights, clusters and supplied folds, one step at a time."""
    n, a, observed_mask = len(frame), frame.A.to_numpy(), frame.Delta.to_numpy() == 1
    w, covariates = (frame.w / frame.w.mean()).to_numpy(), frame[["W1", "W2"]].to_numpy()
    low, high = frame.M.min(), frame.M.max()
    y = ((frame.M - low) / (high - low)).fillna(0).to_numpy()

    def build_design(arm):
        return np.column_stack([np.broadcast_to(arm == 1, n), np.broadcast_to(arm == 2, n), covariates])

    def fit_logistic(x, target, rows):
        model = LogisticRegression(alpha=0, solver="newton-cholesky", tol=1e-13)
        return model.fit(x[rows], target[rows], sample_weight=w[rows])

    q, g = np.empty((2, 3, n))
    for fold in frame.fold.unique():
        validation_mask = (frame.fold == fold).to_numpy()
        rows = ~validation_mask & observed_mask
        treatment, response = (
            fit_logistic(covariates, a, ~validation_mask),
            fit_logistic(build_design(a), observed_mask, ~validation_mask),
        )
        for arm in range(3):
            x = build_design(arm)[validation_mask]
            if continuous:
                q[arm, validation_mask] = LinearRegression().fit(build_design(a)[rows], y[rows], w[rows]).predict(x)
            else:
                q[arm, validation_mask] = fit_logistic(build_design(a), y, rows).predict_proba(x)[:, 1]
            g[arm, validation_mask] = (
                treatment.predict_proba(covariates[validation_mask])[:, arm] * response.predict_proba(x)[:, 1]
            )
    assert (g < BOUNDS[0]).any() and (g > BOUNDS[1]).any() and (np.abs(q - 0.5) > ALPHA - 0.5).any()

    means, curves = [], []
    for arm in range(3):
        h, offset = 1 / np.clip(g[arm], *BOUNDS), logit(np.clip(q[arm], 1 - ALPHA, ALPHA))
        clever = observed_mask * (a == arm) * h
        epsilon = brentq(lambda e, c=clever, o=offset, h=h: w @ (c * (y - expit(o + e * h))), -5, 5, xtol=1e-14)
        assert abs(epsilon) > 1e-4
        targeted = expit(offset + epsilon * h)
        mean = np.average(targeted, weights=w)
        means.append(low + (high - low) * mean)
        curves.append((high - low) * w * (clever * (y - targeted) + targeted - mean))
    return means, curves


@pytest.mark.filterwarnings("ignore:The outcome predictions leave")
@pytest.mark.parametrize("continuous", [False, True])
def test_matches_the_reference_under_binding_bounds(draw, fit, continuous):
    frame = draw(500, arms=3)
    site = np.random.default_rng(1).integers(60, size=500)
    frame = frame.assign(site=site, fold=site % 4)
    if continuous:
        frame["M"] = frame.Z.where(frame.Delta == 1)
    m, d = compute_reference(frame, continuous)
    expected = {
        "ey[0]": (m[0], d[0]),
        "ey[1]": (m[1], d[1]),
        "ey[2]": (m[2], d[2]),
        "ate[2 vs 1]": (m[2] - m[1], d[2] - d[1]),
        "rr[0 vs 1]": (m[0] / m[1], d[0] / m[0] - d[1] / m[1]),
    }
    if not continuous:
        curve = d[2] / (m[2] * (1 - m[2])) - d[1] / (m[1] * (1 - m[1]))
        expected["or[2 vs 1]"] = (np.exp(logit(m[2]) - logit(m[1])), curve)
    roles = {"outcome": "M", "delta": "Delta", "weights": "w", "id": "site", "folds": "fold"}
    result = fit(frame, **roles, estimands=list(expected), reference=1, g_bounds=BOUNDS, alpha=ALPHA)
    for name, (value, curve) in expected.items():
        sums = pd.Series(curve).groupby(site).sum()
        assert result[name].estimate == pytest.approx(value, abs=1e-9)
        assert result[name].influence_curve == pytest.approx(curve, abs=1e-8)
        assert result[name].std_error == pytest.approx(sums.std() * np.sqrt(len(sums)) / 500, abs=1e-9)


P_W = np.array([0.5, 0.3, 0.2])
G = np.array([[0.6, 0.4], [0.3, 0.7], [0.8, 0.2]])
PI = np.array([[0.3, 0.5], [0.9, 0.6], [0.7, 0.4]])
Q = np.array([[0.4, 0.8], [0.2, 0.5], [0.6, 0.1]])


@pytest.fixture
def exact_frame():
    rows = []
    for w, a in product(range(3), range(2)):
        observed_mask = P_W[w] * G[w, a] * PI[w, a]
        masses = {
            1.0: observed_mask * Q[w, a],
            0.0: observed_mask * (1 - Q[w, a]),
            np.nan: P_W[w] * G[w, a] - observed_mask,
        }
        rows += [(w, a, y, not np.isnan(y), mass) for y, mass in masses.items()]
    return pd.DataFrame(rows, columns=["W", "A", "Y", "Delta", "mass"])


@pytest.fixture
def fit_exact(fit, exact_frame):
    def fit_exact(outcome, propensity, **options):
        learners = {
            "outcome_learner": outcome,
            "treatment_learner": propensity,
            "missingness_learner": propensity,
        }
        roles = {"covariates": ["W"], "delta": "Delta", "weights": "mass"}
        return fit(exact_frame, **learners, **roles, n_folds=1, g_bounds=1e-6, **options)

    return fit_exact


def test_saturated_fit_matches_the_efficient_influence_function(exact_frame, fit_exact):
    result, w = fit_exact(CellMeans(), CellMeans()), exact_frame.W
    for arm in (0, 1):
        truth, follower_mask = P_W @ Q[:, arm], (arm == exact_frame.A) & exact_frame.Delta
        residual = np.where(follower_mask, exact_frame.Y - Q[w, arm], 0)
        efficient = residual / (G * PI)[w, arm] + Q[w, arm] - truth
        assert result[f"ey{arm}"].estimate == pytest.approx(truth, abs=1e-12)
        curve = result[f"ey{arm}"].influence_curve / (exact_frame.mass * len(exact_frame))
        np.testing.assert_allclose(curve, efficient, rtol=0, atol=1e-10)


def test_one_correct_nuisance_gives_the_true_value(fit_exact):
    truth = P_W @ (Q[:, 1] - Q[:, 0])
    repaired = fit_exact(Constant(), CellMeans())["ate"]
    assert repaired.initial_estimate == pytest.approx(0)
    assert repaired.estimate == pytest.approx(truth, abs=1e-11)
    assert fit_exact(CellMeans(), Constant())["ate"].estimate == pytest.approx(truth, abs=1e-11)
    assert abs(fit_exact(Constant(), Constant())["ate"].estimate - truth) > 0.01


def test_supplied_true_propensities_correct_a_misspecified_outcome_regression(exact_frame, fit_exact):
    true = Predictions(treatment=G[exact_frame.W], response=PI[exact_frame.W])
    result = fit_exact(Constant(), Constant(), predictions=true)
    assert result["ey1"].estimate == pytest.approx(P_W @ Q[:, 1], abs=1e-11)
