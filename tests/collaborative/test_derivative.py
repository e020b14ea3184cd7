"""C-TMLE0: R's values, a reference implementation, the three sources of its propensity pair, and invalid options."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import root
from scipy.special import expit, logit

import cleverly
from cleverly import CTMLE, TMLE, CapabilityError, DataError, Predictions
from cleverly.data import Folds, Units
from cleverly.learners import GLM, CellMeans, Constant, Lasso, lasso_path
from cleverly.random import RandomStream
from registry.adaptive import finite

FIXTURES = Path(__file__).parents[2] / "canonical" / "fixtures"
COVARIATES = ["W1", "W2", "W3"]
ROLES = {"outcome": "Y", "treatment": "A", "covariates": COVARIATES}


def simulate_frame(n=300, arm_count=2):
    rng = np.random.default_rng(4)
    w = rng.normal(size=(3, n))
    a = np.argmax(rng.gumbel(size=(n, arm_count)) + np.outer(w[0] + w[1] / 2, np.linspace(0, 1.3, arm_count)), axis=1)
    y, observed = rng.logistic(size=(2, n)) < [a / 2 + a * w[0] - w[1] ** 2 / 2, 1.2 + w[2]]
    columns = {
        "A": a,
        "Y": y * 1,
        "M": np.where(observed, y, np.nan),
        "Delta": observed * 1,
        "w": rng.uniform(1, 3, n),
    }
    return pd.DataFrame(w.T, columns=COVARIATES).assign(**columns)


def make_estimator(**settings):
    learners = {"outcome_learner": GLM(), "missingness_learner": GLM()}
    return CTMLE(strategy="derivative", **{"n_folds": 1, **learners, **settings})


@pytest.mark.parametrize("name", ["ctmle0_binary", "ctmle0_continuous"])
def test_estimates_match_r_ctmle(name):
    case, data = (
        json.loads((FIXTURES / name / "expected.json").read_text()),
        pd.read_csv(FIXTURES / name / "data.csv"),
    )
    bound = case["settings"]["gbound"]
    result = make_estimator(
        treatment_candidates=(data.g, data.g_partner),
        g_bounds=(bound, 1 - bound),
        alpha=case["settings"]["alpha"],
    ).fit(data, **ROLES, predictions=Predictions(outcome=data[["Q0", "Q1"]]))
    actual = {"estimate": result["ate"].estimate, "std_error": result["ate"].std_error}
    assert actual == pytest.approx(case["values"]["ATE"], abs=case["tolerance"])
    expected = [case["diagnostics"][f"epsilon_arm{arm}"] for arm in (0, 1)]
    np.testing.assert_allclose(result.record.epsilon, expected, atol=1e-6)


def test_estimate_is_efficient_on_exact_law_data():
    law = finite
    result = make_estimator(outcome_learner=CellMeans(), treatment_candidates=(CellMeans(), GLM()), g_bounds=1e-6).fit(
        data := law.exact_data(), outcome="Y", treatment="A", covariates=["W", "Z"], weights="weight"
    )
    assert result["ate"].estimate == pytest.approx(law.truth("ate").value, abs=1e-10)
    weights = data.weight / data.weight.mean()
    np.testing.assert_allclose(result["ate"].influence_curve / weights, law.efficient_curve("ate"), atol=1e-9)


@pytest.mark.parametrize("linear", [False, True])
def test_estimates_match_reference(linear):
    """Three arms, weights, missing outcomes and a binding bound."""
    data, roles = simulate_frame(arm_count=3), ROLES | {"outcome": "M", "delta": "Delta", "weights": "w"}
    options = {"n_folds": 3, "g_bounds": 0.08, "fluctuation": "linear" if linear else "logistic"}
    result = make_estimator(treatment_candidates=(GLM(), Lasso(0.03)), **options).fit(data, **roles)
    tmle, partner_tmle = (
        TMLE(outcome_learner=GLM(), treatment_learner=learner, missingness_learner=GLM(), **options).fit(data, **roles)
        for learner in (GLM(), Lasso(0.03))
    )
    q, response = tmle.predictions.outcome, tmle.predictions.response
    g, partner = ((fit.predictions.treatment * response).clip(0.08) for fit in (tmle, partner_tmle))
    assert (g == 0.08).any()
    y, w = data.M.fillna(0).to_numpy(), (data.w / data.w.mean()).to_numpy()
    for arm in range(3):
        follower_mask = ((arm == data.A) & (data.Delta == 1)).to_numpy()
        columns = np.array([1 / g[:, arm], (g - partner)[:, arm] / g[:, arm] ** 2])

        def predict_targeted(epsilon, q=q[:, arm], columns=columns):
            return q + epsilon @ columns if linear else expit(logit(q) + epsilon @ columns)

        epsilon = root(
            lambda e, c=columns, f=follower_mask: c @ (w * f * (y - predict_targeted(e))), [0, 0], tol=1e-13
        ).x
        value, actual = np.mean(w * predict_targeted(epsilon)), result[f"ey[{arm}]"]
        curve = w * (follower_mask * (y - predict_targeted(epsilon)) / g[:, arm] + predict_targeted(epsilon) - value)
        assert actual.estimate == pytest.approx(value, abs=1e-9)
        assert abs(value - tmle[actual.name].estimate) > 1e-4
        np.testing.assert_allclose(actual.influence_curve, curve, atol=1e-8)
        np.testing.assert_allclose(result.record.epsilon[arm], epsilon, atol=1e-7)
    scores = result.record.to_frame()
    assert scores.derivative_score.abs().max() < 1e-10 < 1e-4 < scores.initial_derivative_score.abs().max()


@pytest.mark.parametrize("lambdas", [(0.02, 0.03), (0.03, 0.02), (0, 0.01)])
def test_lambdas_equal_lasso_learners(lambdas):
    roles = ROLES | {"weights": "w", "treatment_covariates": ["W1", "W3"]}
    by_penalty = make_estimator(lambdas=lambdas, n_folds=3).fit(simulate_frame(), **roles)
    learners = make_estimator(treatment_candidates=[Lasso(penalty) for penalty in lambdas], n_folds=3).fit(
        simulate_frame(), **roles
    )
    np.testing.assert_allclose(by_penalty.influence, learners.influence, atol=1e-6)
    assert by_penalty.estimates != pytest.approx(
        make_estimator(lambdas=lambdas, n_folds=3).fit(simulate_frame(), **ROLES).estimates
    )


def test_default_penalties_minimize_deviance_in_each_training_set():
    data = simulate_frame()
    result = make_estimator(n_folds=2, learner_folds=3).fit(data, **ROLES, weights="w")
    pair, x, a, w = result.record.pair, data[COVARIATES].to_numpy(), data.A.to_numpy(), data.w.to_numpy()
    np.testing.assert_allclose(pair.grid, [*lasso_path(x, a, weights=w).penalties, 0])
    for fold in range(2):
        rows, risk = np.flatnonzero(result.folds != fold), 0
        inner_labels = Folds.draw(
            Units.from_row_count(len(rows)), 3, RandomStream.INNER_FOLDS.draw_seeds(0, 1)[0]
        ).labels
        for inner_fold in range(3):
            train, test = rows[inner_labels != inner_fold], rows[inner_labels == inner_fold]
            p = lasso_path(x[train], a[train], pair.grid, weights=w[train]).predict(x[test].T)[:, 0]
            risk -= 2 * np.log(np.where(a[test], p, 1 - p)) @ w[test] / w[rows].sum()
        np.testing.assert_allclose(pair.risk[fold], risk, atol=1e-7)
        best = risk.argmin()
        assert 0 < best < 99 and list(pair.penalties[fold]) == list(pair.grid[[best, best + 1]])
        path = lasso_path(x[rows], a[rows], pair.penalties[fold], weights=w[rows])
        validation_mask = result.folds == fold
        actual = [pair.mechanism[1, validation_mask], pair.partner[1, validation_mask]]
        np.testing.assert_allclose(actual, path.predict(x[validation_mask].T)[:, 0], atol=1e-7)
    assert "chosen by cross-validation" in result.summary() and "derivative_score" in repr(result.record)


@pytest.fixture
def loaded(tmp_path):
    """The estimator, and its result after a round trip through a file."""
    estimator = make_estimator(lambdas=(0.01, 0.02), n_folds=2, repeats=2, estimands=["ate"])
    estimator.fit(simulate_frame(), **ROLES).save(tmp_path / "fit")
    return estimator, cleverly.load(tmp_path / "fit")


def test_truncation_curve_of_loaded_fit_matches_refits(loaded):
    estimator, result = loaded
    expected = [replace(estimator, g_bounds=b).fit(simulate_frame(), **ROLES)["ate"].estimate for b in (0.1, 0.3)]
    assert list(result.diagnostics.truncation_curve([0.1, 0.3]).table.estimate) == pytest.approx(expected)
    assert abs(expected[0] - expected[1]) > 1e-3


def test_loaded_fit_supports_omitted_variable_bound(loaded):
    _, result = loaded
    assert 0 < result.sensitivity.omitted_variable().robustness_value < 1


def test_clustered_fit_has_status_of_tmle():
    data, estimator = simulate_frame(), make_estimator(lambdas=(0.01, 0.02), n_folds=2)
    many, few = (estimator.fit(data.assign(id=data.index % count), **ROLES, id="id") for count in (50, 10))
    assert (many["ate"].status, few["ate"].status) == ("influence_curve", "few_cluster_plugin")


CONSTANT_PROPENSITY = np.full(300, 0.5)


@pytest.mark.parametrize(
    ("settings", "error", "message"),
    [
        ({"lambdas": (0.1, 0.1)}, DataError, "two different penalties"),
        ({"lambdas": (0.1, -1)}, DataError, "not negative"),
        ({"lambdas": (0.3, 0.2, 0.1)}, DataError, "is a pair"),
        ({"lambdas": 0.1}, DataError, "is a pair"),
        ({"learner_folds": 1}, DataError, "learner_folds"),
        ({"lambdas": (0.1, 0.2), "treatment_candidates": (GLM(), GLM())}, DataError, "Pass one"),
        (
            {"treatment_candidates": (CONSTANT_PROPENSITY, GLM()), "n_folds": 2},
            CapabilityError,
            "cannot be cross-fitted",
        ),
        ({"treatment_candidates": (GLM(), CONSTANT_PROPENSITY[:9])}, DataError, r"treatment_candidates\[1\] has shape"),
        ({"treatment_candidates": (GLM(), GLM())}, CapabilityError, "arm 0 is zero"),
        (
            {"treatment_candidates": (CONSTANT_PROPENSITY + 0.2, Constant())},
            CapabilityError,
            "a multiple of the clever",
        ),
        ({"target_weights": True}, DataError, "target_weights"),
    ],
)
def test_invalid_options_raise(settings, error, message):
    with pytest.raises(error, match=message):
        make_estimator(**settings).fit(simulate_frame(), **ROLES)


def test_arrays_cannot_be_refitted():
    result = make_estimator(treatment_candidates=(GLM(), CONSTANT_PROPENSITY)).fit(simulate_frame(), **ROLES)
    with pytest.raises(CapabilityError, match="refitted"):
        result.sensitivity.refute("random_common_cause")


@pytest.mark.filterwarnings("ignore:The probability of some arm")
@pytest.mark.parametrize(("unclipped_count", "reason"), [(0, "is zero within g_bounds"), (1, "separates the outcomes")])
def test_arm_with_clipped_followers_gets_ordinary_update(unclipped_count, reason):
    data = simulate_frame()
    g = expit(data.W1.to_numpy() / 4 - 2)
    g[data.A.idxmax()] += unclipped_count / 2
    settings = {"outcome_learner": GLM(), "g_bounds": 0.3, "n_folds": 1}
    result = make_estimator(treatment_candidates=(g, g**1.1), **settings).fit(data, **ROLES)
    tmle = TMLE(**settings).fit(data, **ROLES, predictions=Predictions(treatment=g))
    np.testing.assert_allclose(result["ey1"].influence_curve, tmle["ey1"].influence_curve, atol=1e-10)
    assert result["ey0"].estimate != pytest.approx(tmle["ey0"].estimate)
    assert list(result.record.epsilon[1]) == pytest.approx([tmle.epsilon[1], 0])
    assert f"Arm 1 has the ordinary update, since its derivative column {reason}" in result.summary()


def test_summary_reports_treatment_covariates():
    estimator = make_estimator(lambdas=(0.01, 0.02))
    assert "use only ['W1']" in estimator.fit(simulate_frame(), **ROLES, treatment_covariates=["W1"]).summary()
    assert "use only" not in estimator.fit(simulate_frame(), **ROLES).summary()
