"""Invalid input is rejected with a specific message before any fit. The learners here raise if they are called."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

from cleverly import SDR, CapabilityError, DataError, DynamicRegimen, LongitudinalData
from cleverly.interventions import Stochastic
from cleverly.learners import GLM


def replace_at_risk_value(data, column, value):
    return data.assign(**{column: data[column].mask(data.index == data.dropna().index[0], value)})


INVALID_FRAMES = {
    "node 2.*'L2' is missing in 1 row": lambda data: replace_at_risk_value(data, "L2", np.nan),
    "node 2.*'A2' is missing in 1 row": lambda data: replace_at_risk_value(data, "A2", np.nan),
    "'Y' is missing in 1 row still under observation": lambda data: replace_at_risk_value(data, "Y", np.nan),
    "'C2' is missing, or neither 0 nor 1, in 1 row": lambda data: replace_at_risk_value(data, "C2", 2),
    "censoring must be monotone": lambda data: replace_at_risk_value(data, "C1", 0),
    "already censored.*1 means still observed": lambda data: replace_at_risk_value(data, "C2", 0),
    "1 means still observed": lambda data: data.assign(C1=1 - data["C1"], C2=1 - data["C2"]),
    "Group a dose": lambda data: data.assign(A1=data["W1"]),
    "'always' at node 2 is followed by 0 units": lambda data: data.assign(A2=1 - data["A1"] * 1.0).pipe(
        lambda updated: updated.assign(A2=updated["A2"] * (updated["W1"] > 0))
    ),
}


@pytest.mark.parametrize("message", INVALID_FRAMES)
def test_invalid_frame_is_rejected(build_estimator, estimator_type, end_of_study, message):
    with pytest.raises(DataError, match=message):
        build_estimator(estimator_type, learners=None).fit(
            INVALID_FRAMES[message](end_of_study.frame), **end_of_study.roles
        )


INVALID_ROLES = {
    "treatment has 2, censoring has 1": {"censoring": ["C1"]},
    "nearest column is 'L2'": {"time_varying": [[], ["l2"]]},
    "listed as outcome and again as covariate": {"baseline": ["Y"]},
    "contains None": {"treatment": ["A1", None]},
    "as many for each cause": {"outcome": {"a": ["Y"], "b": "Y"}},
    "closest name is 'A1'": {"treatment_probabilities": {"a1": 0.5}},
    r"outside \[0, 1\]": {"treatment_probabilities": {"A1": "W1"}},
    "does not sum to one": {"treatment_probabilities": {"A1": {0: 0.5, 1: 0.4}}},
    r"no probability for \[0\]": {"treatment_probabilities": {"A1": {1: 0.4, 2: 0.6}}},
    "is zero for the observed level": {"censoring_probabilities": {"C1": 0.0}},
    "is missing in": {"censoring_probabilities": {"C1": "L2"}},
    r"starts with \(600, 2\)": {"treatment_probabilities": np.full((600, 3), 0.5)},
    "predictions contains 'Y'": {"predictions": {"Y": 0.5}},
}


@pytest.mark.parametrize("message", INVALID_ROLES)
def test_invalid_roles_are_rejected(build_estimator, end_of_study, message):
    with pytest.raises(DataError, match=message):
        build_estimator(learners=None).fit(end_of_study.frame, **end_of_study.roles | INVALID_ROLES[message])


def make_stochastic_regimens(density, density_kind="known"):
    return {"plan": Stochastic(density, "draw", density_kind)}


def make_rule_regimens(function, rule_kind="known"):
    return [DynamicRegimen("plan", function, rule_kind)]


INVALID_OPTIONS = {
    "3 entries for 2": {"regimens": {"plan": [1, 1, 1]}},
    "assigns 2": {"regimens": {"plan": [1, 2]}},
    "iterator": {"regimens": {"plan": iter([1, 1])}},
    "regimens is empty": {"regimens": {}},
    "must map labels": {"regimens": [0, 1]},
    "Two regimens": {"regimens": [DynamicRegimen("a", 0), DynamicRegimen("a", 1)]},
    r"node 1 reads 'L2', but its history has only the columns \['W1', 'W2'\]": {
        "regimens": make_rule_regimens(lambda history: history["L2"] > 0)
    },
    "node 2 reads 'A1'": {"regimens": make_rule_regimens((1, lambda history: history["A1"]))},
    "one label for each row": {"regimens": make_rule_regimens(lambda history: [0, 1])},
    "assigns nan": {"regimens": make_rule_regimens(lambda history: history["W1"] * np.nan)},
    r"expected \(600, 2\)": {"regimens": make_stochastic_regimens(lambda history: np.ones(len(history)))},
    "not a probability distribution": {
        "regimens": make_stochastic_regimens(lambda history: np.full((len(history), 2), 0.6))
    },
    "expected the levels": {
        "regimens": make_stochastic_regimens(lambda history: pd.DataFrame({"a": history["W1"], "b": 0}))
    },
    "closest name is 'never'": {"reference": "nevr"},
    "no horizons": {"horizons": [1]},
    "lists 1 learners for 2": {"outcome_learner": [GLM()]},
    "never clipped": {"q_bounds": (0, 0.5)},
    "alpha must": {"alpha": 0.2},
}


@pytest.mark.parametrize("message", INVALID_OPTIONS)
def test_invalid_options_are_rejected(build_estimator, end_of_study, message):
    with pytest.raises(DataError, match=message):
        build_estimator(learners=None, **INVALID_OPTIONS[message]).fit(end_of_study.frame, **end_of_study.roles)


UNSUPPORTED_OPTIONS = {
    "function without a rule_kind": {"regimens": {"plan": [1, lambda history: 1]}},
    "declare rule_kind='known'": {"regimens": make_rule_regimens(lambda history: 1, None)},
    "rule_kind='estimated'": {"regimens": make_rule_regimens(lambda history: 1, "estimated")},
    "declare density_kind='known'": {"regimens": make_stochastic_regimens(lambda history: 1, None)},
    "a classifier or a logistic model cannot": {"estimator_type": SDR, "pseudo_learner": LogisticRegression()},
}


@pytest.mark.parametrize("message", UNSUPPORTED_OPTIONS)
def test_unsupported_options_are_rejected(build_estimator, end_of_study, message):
    with pytest.raises(CapabilityError, match=message):
        build_estimator(learners=None, **UNSUPPORTED_OPTIONS[message]).fit(end_of_study.frame, **end_of_study.roles)


def test_invalid_event_outcome_is_rejected(build_estimator, survival):
    data, roles = survival
    for message, frame, settings in [
        ("changes after the event", data.assign(Y2=data["Y2"].mask(data["Y1"] == 1, 0)), {}),
        ("neither 0 nor 1", replace_at_risk_value(data, "Y1", 0.5), {}),
        ("horizons contains 3. The nodes are 1, 2", data, {"horizons": [3]}),
        ("does not apply to an event", data, {"q_bounds": (0, 2)}),
    ]:
        with pytest.raises(DataError, match=message):
            build_estimator(learners=None, **settings).fit(frame, **roles)


def test_two_causes_for_one_unit_are_rejected(build_estimator, competing):
    with pytest.raises(DataError, match="two causes are recorded in 1 row"):
        build_estimator(learners=None).fit(
            replace_at_risk_value(replace_at_risk_value(competing.frame, "R2", 1), "D2", 1), **competing.roles
        )


def test_switching_a_held_treatment_is_rejected(build_estimator, survival):
    data, roles = survival
    with pytest.raises(DataError, match="held over 2 nodes"):
        build_estimator(regimens={"switch": [0, 1]}, learners=None).fit(data, **roles | {"treatment": "A1"})


def test_level_absent_from_training_fold_is_rejected(build_estimator, end_of_study):
    data, roles = end_of_study
    with pytest.raises(DataError, match=r"Level 2.0 of 'A2' has 1 row.*n_folds=1"):
        build_estimator(learners=None, n_folds=3).fit(replace_at_risk_value(data, "A2", 2), **roles)


def test_level_without_followers_is_rejected(build_estimator, end_of_study):
    data, roles = end_of_study
    policy = Stochastic(lambda history: np.full((len(history), 3), 1 / 3), "draw", "known")
    data = data.assign(A2=data["A2"].mask((data["A1"] == 0) & (data["W1"] > 0), 2))
    with pytest.raises(DataError, match=r"0 followers with 'A2' = 2"):
        build_estimator(regimens={"plan": [1, policy]}, learners=None).fit(data, **roles)


@pytest.fixture
def trial(end_of_study):
    """A sequential trial with known probabilities, in which responders keep their arm."""
    data, roles = end_of_study
    is_responder = data["L2"] > 0
    data = data.assign(A2=data["A2"].mask(is_responder, data["A1"]), p=np.where(is_responder, data["A1"], 0.5))
    return LongitudinalData.from_frame(data, **roles, treatment_probabilities={"A1": 0.5, "A2": "p"})


def test_regimen_of_known_probability_zero_is_rejected(build_estimator, trial):
    with pytest.raises(CapabilityError, match=r"'switch' at node 2 .* not identified"):
        build_estimator(regimens={"switch": [1, 0]}, learners=None).fit(trial)


def test_known_probabilities_are_reported_as_known(build_estimator, trial):
    result = build_estimator().fit(trial)
    assert (
        result.diagnostics.nuisance_models().to_frame().query("model == 'treatment'")["status"].tolist()
        == ["known"] * 2
    )


def test_truncating_known_probabilities_is_rejected(build_estimator, trial):
    result = build_estimator().fit(trial)
    with pytest.raises(CapabilityError, match="g_bounds"):
        result.diagnostics.truncation_curve([0.01, 0.3])


def test_roles_with_longitudinal_data_are_rejected(build_estimator, trial):
    with pytest.raises(DataError, match="already has its roles"):
        build_estimator().fit(trial, outcome="Y")


def test_point_treatment_keyword_is_rejected(build_estimator, end_of_study):
    data, roles = end_of_study
    with pytest.raises(CapabilityError, match="last censoring column"):
        build_estimator().fit(data, **roles, delta="C2")
