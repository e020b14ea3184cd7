"""Sequential g-computation and IPW: exact distributions, reference implementations and sandwich variances."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from cleverly import CapabilityError, DataError, DynamicRegimen, LongitudinalData, SequentialGComputation, SequentialIPW
from cleverly.interventions import Shift, Stochastic
from cleverly.learners import GLM, CellMeans
from registry import panels
from registry.sequential import STATIC, THREE_ARMS, WITH_RULE, get_roles

pytestmark = pytest.mark.filterwarnings("ignore::cleverly.SparseInfluenceWarning")
ESTIMATOR_TYPES = [SequentialGComputation, SequentialIPW]
RANDOM_POLICY = Stochastic(
    lambda history: np.where((history["W1"] > 0).to_numpy()[:, None], [0.3, 0.7], [0.6, 0.4]), "coin", "known"
)
REGIMENS = STATIC | {
    "coin": RANDOM_POLICY,
    "rule": DynamicRegimen("rule", (1, lambda history: history["L2"] > 0), "known"),
}


def make_baseline_estimator(estimator_type, regimens, learner, **settings):
    learner_roles = ("outcome",) if estimator_type is SequentialGComputation else ("treatment", "censoring")
    return estimator_type(regimens, **{f"{role}_learner": learner for role in learner_roles}, **settings)


def fit_logistic(x, y, weights=1.0):
    """Fit a logistic regression, expanding each fractional `y` into a weighted 1 and a weighted 0."""
    weights = np.concatenate([weights * y, weights * (1 - y)])
    model = LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-13)
    model.fit(np.concatenate([x, x]), np.repeat([1, 0], len(y)), sample_weight=weights)
    return lambda query: model.predict_proba(np.asarray(query))[:, 1]


@pytest.mark.parametrize("estimator_type", ESTIMATOR_TYPES)
@pytest.mark.parametrize(
    ("law", "regimens", "repeated"),
    [
        (panels.two_nodes, WITH_RULE, False),
        (panels.categorical, THREE_ARMS, False),
        (panels.make_event_law(3, 1.0, competing=True), STATIC, False),
        (panels.make_repeated_outcome_law(2, 1.0), STATIC, True),
    ],
    ids=["end of study", "three arms and a policy", "competing risks", "repeated"],
)
def test_saturated_fits_equal_g_formula_without_interval(estimator_type, law, regimens, repeated):
    data, bounds = law.exact_data(), {"g_bounds": 1e-9} if estimator_type is SequentialIPW else {}
    result = make_baseline_estimator(estimator_type, regimens, CellMeans(), **bounds).fit(
        data, **get_roles(data, repeated), weights="weight"
    )
    assert result.estimates == pytest.approx([law.truth(name).value for name in result], abs=1e-10)
    assert set(result.statuses) == {"learned_nuisance_plugin"}


def make_glms(*formulas):
    return [GLM(formula=formula) for formula in formulas]


@pytest.mark.parametrize(
    "estimator",
    [
        SequentialGComputation(STATIC, outcome_learner=make_glms("L1", "L1 * L2")),
        SequentialIPW(
            STATIC,
            treatment_learner=make_glms("L1", "L1 * A1 * L2"),
            censoring_learner=make_glms("L1 * A1", "L1 * A1 * L2 * A2"),
        ),
    ],
    ids=["g-computation", "IPW"],
)
@pytest.mark.parametrize(
    "law", [panels.persistent, panels.make_event_law(2, 1.0, competing=True)], ids=["mean", "incidence"]
)
def test_saturated_sandwich_equals_efficient_influence_curve(estimator, law):
    data = law.exact_data()
    for name, actual in estimator.fit(data, **get_roles(data), weights="weight").items():
        assert (actual.status, actual.estimate) == (
            "influence_curve",
            pytest.approx(law.truth(name).value, abs=1e-10),
        )
        curve = actual.influence_curve / (len(data) * data["weight"])
        np.testing.assert_allclose(curve, law.efficient_curve(name), atol=1e-9)


def test_gcomputation_matches_reference(survival):
    frame, roles = survival
    first = frame[(frame.A1 == 1) & (frame.C1 == 1)]
    event_free = first[first.Y1 == 0]
    second, history = event_free[(event_free.A2 == 1) & (event_free.C2 == 1)], ["W1", "W2", "L2"]
    target = first.Y1.copy()
    target[event_free.index] = fit_logistic(second[history], second.Y2)(event_free[history])
    expected = fit_logistic(first[history[:2]], target)(frame[history[:2]]).mean()
    result = SequentialGComputation(STATIC).fit(frame, **roles)
    assert result["risk_regimen[always @ t=2]"].estimate == pytest.approx(expected, abs=1e-9)


def test_ipw_matches_truncated_product_limit_reference(survival):
    frame, roles = survival
    rows, predictors, product, survival_probability = frame, ["W1", "W2"], 1.0, 1.0
    for t in (1, 2):
        predictors = [*predictors, "L2"] if t == 2 else predictors
        for name in (f"A{t}", f"C{t}"):
            product = product * fit_logistic(rows[predictors], rows[name])(rows[predictors]) * (rows[name] == 1)
            predictors = list(dict.fromkeys([*predictors, f"A{t}"]))
        weight = (product > 0) / product.clip(0.25, 1)
        survival_probability *= 1 - np.average(rows[f"Y{t}"].fillna(0), weights=weight)
        rows = rows[(rows[f"C{t}"] == 1) & (rows[f"Y{t}"] == 0)]
        truncated_fraction, product = product.between(1e-9, 0.25).mean(), product[rows.index]
    result = SequentialIPW(STATIC, g_bounds=0.25).fit(frame, **roles)
    assert truncated_fraction > 0.02
    assert result["risk_regimen[always @ t=2]"].estimate == pytest.approx(1 - survival_probability, abs=1e-9)


def test_ipw_has_no_constant_node_diagnostic(survival):
    frame, roles = survival
    with pytest.raises(CapabilityError, match="constant_node_parameters"):
        SequentialIPW(STATIC).fit(frame, **roles).diagnostics.constant_nodes()


def test_ipw_truncation_curve_matches_refit(survival):
    frame, roles = survival
    result = SequentialIPW(STATIC, g_bounds=0.25).fit(frame, **roles)
    replayed = SequentialIPW(STATIC).fit(frame, **roles).diagnostics.truncation_curve([0.25]).table
    assert replayed["estimate"].to_numpy() == pytest.approx(result.estimates)


@pytest.mark.parametrize("n_folds", [1, 2])
@pytest.mark.parametrize(
    ("estimator_type", "settings"),
    [(SequentialGComputation, {}), (SequentialIPW, {"g_bounds": 0.15})],
    ids=["g-computation", "IPW"],
)
@pytest.mark.parametrize("fixture_name", ["end_of_study", "competing"])
def test_sandwich_equals_derivative_in_weights(request, fixture_name, estimator_type, settings, n_folds):
    frame, roles = request.getfixturevalue(fixture_name)
    weight, direction = (
        np.random.default_rng(0).integers(0, 4, len(frame)),
        np.random.default_rng(1).normal(size=len(frame)),
    )
    estimator = estimator_type(REGIMENS, n_folds=n_folds, **settings)
    increased, decreased, result = (
        estimator.fit(frame.assign(w=weight * (1 + step * direction)), **roles, weights="w")
        for step in (1e-4, -1e-4, 0)
    )
    derivative = result.influence @ direction / result.units.included_count
    np.testing.assert_allclose((increased.estimates - decreased.estimates) / 2e-4, derivative, atol=2e-6)
    assert np.abs(derivative).max() > 5e-3 and set(result.statuses) == {"influence_curve"}


def test_ipw_interval_requires_known_rather_than_supplied_probabilities(end_of_study):
    frame, roles = end_of_study
    probabilities = dict.fromkeys(["A1", "A2"], 0.5)
    known = SequentialIPW(STATIC).fit(
        LongitudinalData.from_frame(frame, **roles, treatment_probabilities=probabilities)
    )
    supplied = SequentialIPW(STATIC).fit(frame, **roles, predictions=probabilities)
    assert supplied.estimates == pytest.approx(known.estimates)
    assert (set(known.statuses), set(supplied.statuses)) == ({"influence_curve"}, {"learned_nuisance_plugin"})


def test_linear_regressions_are_not_clipped(end_of_study):
    frame, roles = end_of_study
    frame = frame.assign(Y=frame.Y * 0 + 3 * frame.W1)
    frame.loc[frame.A1 == 0, "W1"] += 20
    frame.loc[frame.A1 == 0, "Y"] *= 0
    with pytest.warns(UserWarning, match="outside"):
        result = SequentialGComputation({"always": 1}, outcome_learner=GLM("gaussian")).fit(frame, **roles)
    assert result.estimates == pytest.approx([3 * frame.W1.mean()])


def test_unused_learner_keyword_is_rejected():
    for estimator_type, unused_keyword in zip(ESTIMATOR_TYPES, ["treatment_learner", "outcome_learner"], strict=True):
        with pytest.raises(TypeError, match=unused_keyword):
            estimator_type(STATIC, **{unused_keyword: GLM()})


@pytest.mark.parametrize("estimator_type", ESTIMATOR_TYPES)
def test_modified_treatment_policy_is_rejected(end_of_study, estimator_type):
    frame, roles = end_of_study
    with pytest.raises(CapabilityError, match="Use LTMLE or SDR"):
        estimator_type({"more": Shift(1)}).fit(frame, **roles)


def test_gcomputation_rejects_mechanism_probabilities(end_of_study):
    frame, roles = end_of_study
    with pytest.raises(DataError, match="no mechanism"):
        SequentialGComputation(STATIC).fit(frame, **roles, predictions={"A1": 0.5})
    for keyword, column in (("treatment_probabilities", "A2"), ("censoring_probabilities", "C1")):
        with pytest.raises(CapabilityError, match=f"that of '{column}'. Leave out {keyword}="):
            SequentialGComputation(STATIC).fit(frame, **roles, **{keyword: {column: 0.5}})


def test_gcomputation_has_no_support_diagnostic(end_of_study):
    frame, roles = end_of_study
    with pytest.raises(CapabilityError, match="no mechanism"):
        SequentialGComputation(STATIC).fit(frame, **roles).diagnostics.support()


@pytest.mark.parametrize("row_count", [300, 400, 500, 600])
def test_constant_follower_outcome_withholds_interval(end_of_study, row_count):
    frame, roles = end_of_study
    frame = frame.assign(Y=frame.Y.mask((frame.A1 == 1) & frame.Y.notna(), 1)).head(row_count)
    with pytest.warns(UserWarning, match="is constant"):
        actual = SequentialIPW(STATIC).fit(frame, **roles)["ey_regimen[always]"]
    assert (actual.estimate, actual.status) == (1, "constant_node_plugin")
