"""G-computation and IPW: exact values, reference values, and the sandwich as a derivative in the weights."""

import numpy as np
import pandas as pd
import pytest

from cleverly import IPW, TMLE, CapabilityError, DataError, DataWarning, GComputation
from cleverly.learners import GLM, CellMeans
from tests.point.helpers import (
    EXACT_FAMILIES,
    EXACT_FRAME,
    EXACT_ROLES,
    ROLES,
    assert_matches_functional,
    compute_true_values,
    fit_logistic,
)

SATURATED = {"formula": "S * W * A"}


@pytest.mark.parametrize(
    ("estimator_class", "settings"),
    [
        (GComputation, {"outcome_learner": GLM(**SATURATED)}),
        (GComputation, {"outcome_learner": GLM("gaussian", "S * W"), "outcome_by_arm": True}),
        (
            IPW,
            {
                "treatment_learner": GLM(formula="S * W"),
                "missingness_learner": GLM(**SATURATED),
                "g_bounds": 1e-6,
            },
        ),
    ],
)
def test_saturated_models_match_the_g_formula_functional(estimator_class, settings):
    result = estimator_class(estimands=EXACT_FAMILIES, reference=1, **settings).fit(EXACT_FRAME, **EXACT_ROLES)
    assert len(result) == 42
    for name, actual in result.items():
        assert_matches_functional(actual, lambda mass, name=name: compute_true_values(mass)[name])
        assert actual.status == "influence_curve"


def test_misspecified_models_match_the_reference_under_a_binding_bound(frame):
    roles, observed_mask, w = ROLES | {"outcome": "M", "delta": "Delta", "weights": "w"}, frame.Delta == 1, frame.w
    x, treated = frame[["A", "W1", "W2"]], frame[["A", "W1", "W2"]].assign(A=1)
    outcome = fit_logistic(x[observed_mask], frame.M[observed_mask], w[observed_mask]).predict_proba(treated)[:, 1]
    g = fit_logistic(x[["W1", "W2"]], frame.A, w).predict_proba(x[["W1", "W2"]])[:, 1]
    product = g * fit_logistic(x, frame.Delta, w).predict_proba(treated)[:, 1]
    assert 10 < np.count_nonzero(product[observed_mask & (frame.A == 1)] < 0.3) < 100
    weight = w * frame.A * frame.Delta / product.clip(0.3, 1)
    assert GComputation().fit(frame, **roles)["ey1"].estimate == pytest.approx(np.average(outcome, weights=w))
    assert IPW(g_bounds=0.3).fit(frame, **roles)["ey1"].estimate == pytest.approx(np.average(frame.Y, weights=weight))


def test_linear_g_computation_equals_robust_least_squares(frame):
    x, n = frame[["A", "W1", "W2"]].assign(one=1).to_numpy(), len(frame)
    solver = np.linalg.pinv(x)
    residual = frame.Z.to_numpy() - x @ solver @ frame.Z.to_numpy()
    actual = GComputation(outcome_learner=GLM("gaussian")).fit(frame, **ROLES | {"outcome": "Z"})["ate"]
    assert actual.estimate == pytest.approx(solver[0] @ frame.Z)
    assert actual.std_error == pytest.approx(np.linalg.norm(solver[0] * residual) * np.sqrt(n / (n - 1)))


@pytest.mark.parametrize("n_folds", [1, 3])
@pytest.mark.parametrize(("estimator_class", "settings"), [(GComputation, {}), (IPW, {"g_bounds": 0.15})])
@pytest.mark.parametrize("has_missing_treatments", [False, True], ids=["recorded", "treatment missing"])
def test_the_sandwich_is_the_derivative_in_the_weights(
    draw, estimator_class, settings, n_folds, has_missing_treatments
):
    frame, roles = draw(400, arms=3), ROLES | {"outcome": "M", "delta": "Delta", "weights": "w"}
    if has_missing_treatments:
        recorded = np.random.default_rng(2).logistic(size=400) < 2 + frame.W1
        frame, roles = frame.assign(R=recorded, A=frame.A.where(recorded)), roles | {"treatment_delta": "R"}
    estimator = estimator_class(
        estimands=("ey", "ate") if has_missing_treatments else ("ey", "att", "par"), n_folds=n_folds, **settings
    )
    direction = np.random.default_rng(1).normal(size=len(frame))
    up, down = (estimator.fit(frame.assign(w=frame.w * (1 + h * direction)), **roles) for h in (1e-4, -1e-4))
    slope = estimator.fit(frame, **roles).influence @ direction / len(frame)
    np.testing.assert_allclose((up.estimates - down.estimates) / 2e-4, slope, atol=2e-6)
    assert np.abs(slope).max() > 5e-3


def test_a_known_propensity_adds_no_term_to_the_curve(frame):
    actual = IPW().fit(frame, **ROLES, treatment_probabilities=0.4)["ey1"]
    assert actual.influence_curve == pytest.approx(frame.A * (frame.Y - frame.Y[frame.A == 1].mean()) / frame.A.mean())


@pytest.mark.parametrize("estimator", [GComputation(outcome_learner=CellMeans()), IPW(treatment_learner=CellMeans())])
def test_any_other_learner_withholds_the_interval(frame, estimator):
    frame = frame.assign(W1=frame.W1 > 0, W2=frame.W2 > 0)
    result = estimator.fit(frame, **ROLES)
    targeted = TMLE(outcome_learner=CellMeans(), treatment_learner=CellMeans(), n_folds=1).fit(frame, **ROLES)
    assert result.estimates == pytest.approx(targeted.estimates)
    assert set(result.statuses) == {"learned_nuisance_plugin"}
    with pytest.raises(CapabilityError, match="only if every learner is a GLM"):
        _ = result["ate"].ci


def test_a_separated_model_withholds_the_interval(frame):
    with pytest.warns(DataWarning, match="separate"), pytest.warns(DataWarning, match="failed model"):
        result = GComputation().fit(frame.assign(W1=frame.Y - 0.5), **ROLES)
    assert pd.isna(result.to_frame().std_error).all() and result["ate"].status == "stack_failure_plugin"


@pytest.mark.parametrize("zero_event_query", ["W1 == 'rare'", "W1 == 'rare' and A == 0"])
def test_a_rare_level_with_no_event_keeps_the_efficient_curve(frame, zero_event_query):
    frame = frame.assign(W1=np.where(np.arange(len(frame)) < 20, "rare", np.where(frame.W1 > 0, "a", "b")))
    frame, roles = frame.assign(Y=frame.Y.mask(frame.eval(zero_event_query), 0)), ROLES | {"covariates": ["W1"]}
    with pytest.warns(DataWarning, match="separate"):
        result = GComputation(outcome_learner=GLM(formula="A * W1")).fit(frame, **roles)
    cells = {"outcome_learner": CellMeans(), "treatment_learner": CellMeans()}
    targeted = TMLE(**cells, n_folds=1, fluctuation="linear", g_bounds=1e-3).fit(frame, **roles)
    assert set(result.statuses) == {"influence_curve"}
    np.testing.assert_allclose(result.influence, targeted.influence, atol=1e-6)


@pytest.mark.parametrize("roles", [{"treatment_probabilities": 0.5}, {"treatment_covariates": ["W1"]}])
def test_g_computation_rejects_propensity_roles(frame, roles):
    with pytest.raises(DataError, match="no propensity score"):
        GComputation().fit(frame, **ROLES, **roles)


def test_a_bound_that_binds_in_most_rows_is_warned_of(frame):
    with pytest.warns(DataWarning, match="below g_bounds in 300 of 300 rows"):
        IPW(g_bounds=0.6).fit(frame, **ROLES)


@pytest.mark.parametrize("label", [-1, 0.5, 2])
@pytest.mark.parametrize("estimator", [IPW(), TMLE(outcome_learner=GLM(), treatment_learner=GLM(), n_folds=1)])
def test_an_arm_seen_only_at_weight_zero_is_absent(frame, estimator, label):
    padded = pd.concat([frame.head(3).assign(A=label, w=0.0), frame])
    actual, expected = (estimator.fit(data, **ROLES, weights="w") for data in (padded, frame))
    assert actual.arms == (0, 1)
    pd.testing.assert_frame_equal(actual.to_frame(), expected.to_frame())
