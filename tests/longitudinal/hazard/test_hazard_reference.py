"""Hazard TMLE against the published formulas, with explicit clever covariates, and against R survtmle."""

import json
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from cleverly import LongitudinalData
from cleverly.learners import GLM
from cleverly.longitudinal.hazard.submodel import HazardBlock, ObservedBlock
from registry.hazards import POLICIES, compute_policy_probabilities, make_estimator, policies

FIXTURES = Path(__file__).parents[3] / "canonical" / "fixtures"


def compute_incidence(hazards):
    """Return the survival, shape (K, ...), and the cumulative incidences of `hazards`, shape (K, J, ...)."""
    survival = np.cumprod(1 - hazards.sum(axis=1), axis=0)
    previous_survival = np.concatenate([np.ones_like(survival[:1]), survival[:-1]])
    return survival, np.cumsum(previous_survival[:, None] * hazards, axis=0)


def compute_clever_covariate(hazards, ratio, cause, horizon):
    """Return h_l(k) of Moore and van der Laan (2009), shape (K, J, ...). `horizon` counts from 0."""
    survival, risk = compute_incidence(hazards)
    h = np.zeros_like(hazards)
    for k, event_cause in product(range(horizon + 1), range(hazards.shape[1])):
        h[k, event_cause] = ratio[k] * ((event_cause == cause) - (risk[horizon, cause] - risk[k, cause]) / survival[k])
    return h


def test_recursions_equal_sums_over_clever_covariates():
    rng, (K, J, R, b) = np.random.default_rng(0), (4, 3, 2, 30)
    probabilities = rng.dirichlet(np.ones(J + 1), (K, b)).transpose(0, 2, 1)
    hazards, policy, inverse_probability = probabilities[:, 1:].copy(), rng.random((R, b)), 1 + rng.random((K, b))
    events, loss, weights = rng.integers(2, size=(K, J, b)) * 1.0, rng.random((K, b)), rng.random(b)
    block = HazardBlock(np.arange(b), policy, hazards, probabilities[:, 0], inverse_probability)
    observed = ObservedBlock(weights, events, loss * inverse_probability / weights, loss)
    h = [
        compute_clever_covariate(hazards, inverse_probability * policy[r], j, t)
        for t, j, r in product(range(K), range(J), range(R))
    ]
    h = np.diff(np.reshape(h, (K, J, R, K, J, b)), axis=0, prepend=0)
    covariance = np.einsum("klb,lm->klmb", hazards, np.eye(J)) - hazards[:, :, None] * hazards[:, None]
    epsilon = rng.normal(size=(K, J, R))
    assert block.compute_logit_shifts(epsilon) == pytest.approx(np.einsum("sjr,sjrklb->klb", epsilon, h))
    assert observed.compute_score(block) == pytest.approx(np.einsum("sjrklb,klb,kb->sjr", h, events - hazards, loss))
    information = np.einsum("sjrklb,klmb,kb,tiqkmb->sjrtiq", h, covariance, loss, h, optimize=True)
    assert observed.compute_information(block) == pytest.approx(information)


class FixedLogisticLearner:
    """A misspecified logistic model with fixed coefficients, independent of the training data."""

    def __init__(self, shift):
        self.shift = shift

    def compute_probability(self, W1, A):
        return expit(self.shift + 0.4 * W1 - 0.3 * A)

    def cross_predict(self, regression):
        frames = [query.to_frame() for query in regression.queries]
        return np.array([[self.compute_probability(frame["W1"].to_numpy(), frame["A"].to_numpy())] for frame in frames])


@pytest.mark.parametrize("targeting", ["iterative", "one_step"])
def test_targeting_matches_small_step_reference(targeting):
    """The reference is the algorithm of Rytgaard and van der Laan, with a diagonal metric, truncation and weights."""
    n, lower_bound = 500, 0.25
    data = policies.sample(n, 4).assign(w=lambda frame: 1 + frame.index % 3)
    W1, A, w = data["W1"].to_numpy(), data["A"].to_numpy(), (data["w"] / data["w"].mean()).to_numpy()
    arms, rows, g = (
        np.arange(3)[:, None],
        np.arange(n),
        np.array([0.45 - 0.1 * W1, 0.35 + 0 * W1, 0.2 + 0.1 * W1]),
    )
    hazard_learner, retention_learner = FixedLogisticLearner(-2.2), FixedLogisticLearner(1.5)
    roles = {"outcome": {"relapse": ["Y1", "Y2"], "death": ["D1", "D2"]}, "censoring": [None, "C2"]}
    result = make_estimator(
        POLICIES,
        outcome_learner=hazard_learner,
        censoring_learner=retention_learner,
        g_bounds=lower_bound,
        targeting=targeting,
    ).fit(data, **roles, treatment="A", baseline=["W1", "W2"], weights="w", predictions={"A": g.T})

    inverse_probability = 1 / np.array([g, g * retention_learner.compute_probability(W1, arms)]).clip(lower_bound, 1)
    q = np.array([arms == 0 * W1, arms == 2 - W1, compute_policy_probabilities(data).T]) * 1.0
    at_risk = np.array([np.ones(n), data["C2"] == 1])[:, None]
    events = np.array([[data[f"{letter}{t}"] == 1 for letter in "YD"] for t in (1, 2)])
    first = hazard_learner.compute_probability(W1, arms)
    for horizons in [(0, 1)] if targeting == "one_step" else [(0,), (1,)]:
        hazards, targets = (
            np.array([[first, first * (1 - first)]] * 2),
            list(product(range(3), (0, 1), horizons)),
        )
        for step in range(3000):
            h = np.array([compute_clever_covariate(hazards, inverse_probability * q[r], j, t) for r, j, t in targets])
            terms = (h[..., A, rows] * at_risk * (events - hazards[..., A, rows])).sum(axis=(1, 2))
            plug_in = np.array([(q[r] * compute_incidence(hazards)[1][t, j]).sum(axis=0) for r, j, t in targets])
            values, scores = plug_in @ w / n, terms @ w / n
            curves = w * (terms + plug_in - values[:, None])
            if step == 0:
                initial_values, variances = values, (curves**2).mean(axis=1)
            if np.abs(scores).max() < 2e-5:
                break
            odds = hazards / (1 - hazards.sum(axis=1, keepdims=True))
            odds *= np.exp(np.tensordot(0.15 * scores / variances, h, 1))
            hazards = odds / (1 + odds.sum(axis=1, keepdims=True))
        actual = [
            result[f"cif_regimen[{list(POLICIES)[r]}, {('relapse', 'death')[j]} @ t={t + 1}]"] for r, j, t in targets
        ]
        assert [estimate.initial_estimate for estimate in actual] == pytest.approx(initial_values, abs=1e-12)
        assert np.abs(values - initial_values).max() > 0.03
        for estimate, value, curve in zip(actual, values, curves, strict=True):
            assert abs(estimate.estimate - value) < 0.02 * estimate.std_error
            assert np.std(estimate.influence_curve - curve) < 0.02 * np.std(curve)
    assert (inverse_probability == 1 / lower_bound).mean() > 0.1


@pytest.mark.parametrize(("case", "relative_tolerance"), [("survtmle_one_cause", 0.005), ("survtmle_two_causes", 0.05)])
def test_matches_survtmle(case, relative_tolerance):
    """The initial fits are equal. The targeting paths differ, and with two causes R does not solve the scores."""
    expected, frame = (
        json.loads((FIXTURES / case / "expected.json").read_text()),
        pd.read_csv(FIXTURES / case / "data.csv"),
    )
    r_settings, n = expected["settings"], len(frame)
    data = LongitudinalData.from_time_to_event(
        frame,
        time="time",
        event="cause",
        treatment="A",
        baseline=r_settings["treatment_regressors"],
        causes={code: code for code in range(1, frame["cause"].max() + 1)},
    )
    settings = {"horizons": [r_settings["t0"]], "g_bounds": r_settings["gtol"]}
    settings["censoring_learner"] = GLM(formula=" + ".join(r_settings["censoring_regressors"]))
    fits = {
        "initial": make_estimator({0: 0, 1: 1}, tol=10.0, **settings),
        "targeted": make_estimator({0: 0, 1: 1}, **settings),
    }
    fits = {stage: estimator.fit(data) for stage, estimator in fits.items()}
    for key, value in expected["values"].items():
        stage, cause, arm = key.split("_")
        name = f"cif_regimen[{arm[-1]}, {cause[-1]} @ t={r_settings['t0']}]"
        actual = fits[stage][name]
        tolerance = expected["tolerance"] if stage == "initial" else relative_tolerance * value["std_error"]
        assert actual.estimate == pytest.approx(value["estimate"], abs=tolerance)
        assert np.linalg.norm(actual.influence_curve) / n == pytest.approx(value["std_error"], abs=tolerance)
        assert fits["targeted"][name].initial_estimate == pytest.approx(fits["initial"][name].estimate, abs=1e-12)
