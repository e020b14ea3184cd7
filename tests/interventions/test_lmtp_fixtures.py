"""Frozen values of R lmtp 1.5.3.

A shift with no censoring is the same algorithm on both sides. Elsewhere lmtp learns treatment and censoring
in one classifier, so its ratio is computed here and supplied, and the rest is compared.
"""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from cleverly import LTMLE, SDR
from cleverly.interventions import ModifiedPolicy, Shift
from cleverly.learners import GLM

FIXTURES = Path(__file__).parents[2] / "canonical" / "fixtures"
ROLES = {"treatment": ["A1", "A2", "A3"], "baseline": ["W1", "W2"], "time_varying": [[], ["L2"], ["L3"]]}
CENSORING = ["C1", "C2", "C3"]
NO_CENSORING = dict.fromkeys(CENSORING, 1 - 1e-12)  # the supplied ratio already allows for censoring
HISTORY = ["W1", "W2", "A1", "L2", "A2", "L3", "A3"]

pytestmark = pytest.mark.parametrize("method", ["tmle", "sdr"])


def load_fixture(case, method):
    expected = json.loads((FIXTURES / case / "expected.json").read_text())
    value = expected["values"][method]
    expected_values = pytest.approx((value["estimate"], value["std_error"]), abs=expected["tolerance"])
    return pd.read_csv(FIXTURES / case / "data.csv"), expected["settings"], expected_values


def make_estimator(method, policy, outcome_family="binomial", **settings):
    learners = {"outcome_learner": GLM(outcome_family), "pseudo_learner": GLM("gaussian"), "treatment_learner": GLM()}
    settings |= {"alpha": 1 - 1e-5} if method == "tmle" else {}
    return (LTMLE if method == "tmle" else SDR)({"policy": policy}, **learners, n_folds=1, g_bounds=1e-12, **settings)


def compute_lmtp_ratios(data, policy_map, is_categorical=False):
    """Return the odds, (3, n), of a shifted row at risk against an uncensored row in the policy's image."""
    ratios = np.zeros((3, len(data)))
    for t, (treatment_name, censoring_name) in enumerate(zip(ROLES["treatment"], CENSORING, strict=True)):
        history = data.loc[data[treatment_name].notna(), HISTORY[: 2 * t + 3]]
        shifted = history.assign(**{treatment_name: policy_map(history[treatment_name])})
        observed = history[
            (data.loc[history.index, censoring_name] == 1)
            & (history[treatment_name].isin(shifted[treatment_name]) | (not is_categorical))
        ]
        stacked = pd.get_dummies(
            pd.concat([observed, shifted]), columns=ROLES["treatment"][: t + 1] * is_categorical, drop_first=True
        )
        X, label = stacked.assign(one=1).to_numpy(float), np.arange(len(stacked)) >= len(observed)
        beta = np.zeros(X.shape[1])
        for _ in range(20):
            p = expit(X @ beta)
            beta += np.linalg.solve(X.T * (p * (1 - p)) @ X, X.T @ (label - p))
        ratios[t, observed.index] = np.exp(X[: len(observed)] @ beta)
    return ratios


def test_shift_matches_lmtp(method):
    data, settings, expected_values = load_fixture("lmtp_shift", method)
    estimator = make_estimator(method, Shift(settings["policy"]["amount"]), "gaussian", ratio="classifier")
    estimate = estimator.fit(data, outcome="Y", **ROLES, continuous_treatment=True)["ey_regimen[policy]"]
    assert (estimate.estimate, estimate.std_error) == expected_values


def test_censored_shift_matches_lmtp(method):
    data, settings, expected_values = load_fixture("lmtp_shift_censored", method)
    delta = settings["policy"]["amount"]
    ratios = compute_lmtp_ratios(data, lambda a: a + delta)
    supplied_ratios = dict(zip(ROLES["treatment"], ratios.clip(max=np.quantile(ratios, settings["trim"])), strict=True))
    estimate = make_estimator(method, Shift(delta)).fit(
        data,
        outcome="Y",
        **ROLES,
        censoring=CENSORING,
        continuous_treatment=True,
        predictions=supplied_ratios | NO_CENSORING,
    )["ey_regimen[policy]"]
    assert (estimate.estimate, estimate.std_error) == expected_values


def test_categorical_policy_matches_lmtp(method):
    data, _, expected_values = load_fixture("lmtp_categorical", method)
    # lmtp's ratio falls below one at level 0, which no propensity score produces. So the levels are declared as doses,
    # whose ratio can be supplied, and the regressions make them factors again.
    ratios = dict(
        zip(ROLES["treatment"], compute_lmtp_ratios(data, lambda a: 1.0 * (a == 2), is_categorical=True), strict=True)
    )
    terms = [f"C({name})" if name in ratios else name for name in HISTORY]
    learners = [
        GLM(family, "+".join(terms[:count])) for family, count in (("gaussian", 3), ("gaussian", 5), ("binomial", 7))
    ]
    policy = ModifiedPolicy("down", apply=lambda a, h: np.maximum(a - 1, 0), policy_kind="known")
    estimate = replace(make_estimator(method, policy), outcome_learner=learners, pseudo_learner=learners).fit(
        data,
        outcome="Y",
        **ROLES,
        censoring=CENSORING,
        continuous_treatment=True,
        predictions=ratios | NO_CENSORING,
    )["ey_regimen[policy]"]
    assert (estimate.estimate, estimate.std_error) == expected_values


def test_competing_risks_match_lmtp(method):
    data, _, expected_values = load_fixture("lmtp_competing_risks", method)
    ratios = compute_lmtp_ratios(data, lambda a: 1.0, is_categorical=True).clip(1 + 1e-12)
    supplied_ratios = dict(zip(ROLES["treatment"], 1 / ratios, strict=True))
    policy = ModifiedPolicy("treat", apply=lambda a, h: 1, policy_kind="known")  # unlike a label, it pools the arms
    estimate = make_estimator(method, policy, horizons=[3]).fit(
        data,
        outcome={"event": ["Y1", "Y2", "Y3"], "death": ["D1", "D2", "D3"]},
        **ROLES,
        censoring=CENSORING,
        predictions=supplied_ratios | NO_CENSORING,
    )["cif_regimen[policy, event @ t=3]"]
    assert (1 - estimate.estimate, estimate.std_error) == expected_values
