"""Special cases that must equal a simpler fit, and the nodes that fit no model."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression, LogisticRegression

from cleverly import LTMLE, TMLE, CapabilityError, DataWarning, DynamicRegimen, Repeated
from cleverly.datasets import make_point_survival
from cleverly.interventions import RiskRatioTilt, Stochastic, each_node
from cleverly.learners import GLM, CellMeans
from cleverly.longitudinal.core import problem
from registry import panels
from registry.sequential import THREE_ARMS, get_roles

parametrize_folds = pytest.mark.parametrize("n_folds", [1, 3])


def assert_results_equal(first, second, atol=0.0):
    np.testing.assert_allclose(first.estimates, second.estimates, rtol=0, atol=atol)
    np.testing.assert_allclose(first.influence, second.influence, rtol=0, atol=atol)


@parametrize_folds
def test_single_cause_equals_survival(build_estimator, estimator_type, survival, n_folds):
    data, roles = survival
    fit = build_estimator(estimator_type, n_folds=n_folds).fit
    assert_results_equal(fit(data, **roles), fit(data, **roles | {"outcome": {"death": ["Y1", "Y2"]}}))


@parametrize_folds
def test_last_node_event_equals_end_of_study_outcome(build_estimator, estimator_type, end_of_study, n_folds):
    data, roles = end_of_study
    event = build_estimator(estimator_type, n_folds=n_folds, horizons=[2]).fit(
        data.assign(Y1=0), **roles | {"outcome": ["Y1", "Y"]}
    )
    assert_results_equal(event, build_estimator(estimator_type, n_folds=n_folds).fit(data, **roles))


@parametrize_folds
def test_one_hot_policy_equals_deterministic_rule(build_estimator, estimator_type, end_of_study, n_folds):
    def evaluate_rule(history, node):
        return history["W1" if node == 1 else "L2"] > 0

    policy = Stochastic(
        each_node(lambda *arguments: np.column_stack([~evaluate_rule(*arguments), evaluate_rule(*arguments)])),
        "hot",
        "known",
    )
    plans = DynamicRegimen("plan", each_node(evaluate_rule), "known"), {"plan": policy}
    assert_results_equal(
        *(
            build_estimator(estimator_type, plan, n_folds=n_folds).fit(end_of_study.frame, **end_of_study.roles)
            for plan in plans
        )
    )


@parametrize_folds
@pytest.mark.parametrize("horizon", [1, 2, 3])
def test_repeated_outcome_equals_end_of_truncated_panel(build_estimator, estimator_type, horizon, n_folds):
    data = panels.make_repeated_outcome_law(3, 2.0).sample(900, 5)
    full = build_estimator(estimator_type, n_folds=n_folds).fit(data, **get_roles(data, repeated=True))
    truncated_roles = {role: names[:horizon] for role, names in get_roles(data).items()}
    truncated_roles |= {"outcome": f"Y{horizon}", "time_varying": [["L1"], ["Y1", "L2"], ["Y2", "L3"]][:horizon]}
    for name, actual in build_estimator(estimator_type, n_folds=n_folds).fit(data, **truncated_roles).items():
        np.testing.assert_allclose(
            full[f"{name[:-1]} @ t={horizon}]"].influence_curve, actual.influence_curve, atol=1e-11
        )


def test_a_repeated_outcome_has_one_scale(build_estimator):
    data = panels.make_repeated_outcome_law(2, 2.0).sample(500, 5)
    data = data.assign(Y1=data["Y1"] * 3 - 1, Y2=data["Y2"] * 5 + data["L2"])
    result = build_estimator().fit(data, **get_roles(data) | {"outcome": Repeated(("Y1", "Y2"))})
    assert result.q_bounds == (-1, 6)
    assert set(result.curve()["view"]) == {"mean"}


def test_endpoint_batching_does_not_change_results(build_estimator, estimator_type, competing, monkeypatch):
    joint = build_estimator(estimator_type, n_folds=3).fit(competing.frame, **competing.roles)
    monkeypatch.setattr(problem, "MAX_SWEEP_ENTRIES", 1)
    assert_results_equal(
        joint, build_estimator(estimator_type, n_folds=3).fit(competing.frame, **competing.roles), atol=1e-11
    )


class UnbatchedLearner:
    """Exposes only `cross_predict` of a built-in learner, which disables batching over folds."""

    def __init__(self, learner):
        self.cross_predict = learner.cross_predict


@pytest.mark.filterwarnings("ignore::cleverly.DataWarning")
@pytest.mark.parametrize("learner", [GLM(), GLM("gaussian"), GLM("gaussian", formula="L1"), CellMeans()], ids=repr)
def test_fold_batching_does_not_change_results(build_estimator, estimator_type, learner):
    if estimator_type is not LTMLE and learner == GLM():
        pytest.skip("SDR rejects a logistic pseudo learner")
    data = panels.categorical.sample(700, 3)
    data["rare"] = np.arange(len(data)) == data.query("A1 == 'low' and C1 == 1").index[0]
    roles = get_roles(data) | {"baseline": ["rare"] if learner != GLM() else []}
    fits = (
        build_estimator(estimator_type, THREE_ARMS, lambda variant=variant: variant, n_folds=4).fit(data, **roles)
        for variant in (learner, UnbatchedLearner(learner))
    )
    assert_results_equal(*fits, atol=1e-7)


def test_sklearn_learners_match_builtin_learners(build_estimator, estimator_type, survival):
    builtin_estimator = build_estimator(estimator_type, n_folds=3, pseudo_learner=GLM("gaussian"))
    logistic_model = LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-12)
    sklearn_estimator = build_estimator(
        estimator_type, learners=lambda: logistic_model, n_folds=3, pseudo_learner=LinearRegression()
    )
    assert_results_equal(
        builtin_estimator.fit(survival.frame, **survival.roles),
        sklearn_estimator.fit(survival.frame, **survival.roles),
        atol=1e-6,
    )


class RecordingLearner:
    def __init__(self):
        self.design_columns = []

    def cross_predict(self, regression):
        self.design_columns.append([column.name for column in regression.design.columns])
        return 0.25 + GLM().cross_predict(regression) / 2  # Shrunk away from 0 and 1.


def test_held_treatment_is_modelled_once(build_estimator):
    data = make_point_survival(700, seed=1, layout="wide")[0]
    roles = {"outcome": ["Y1", "Y2", "Y3"], "baseline": ["W1", "W2"], "censoring": ["C1", "C2", "C3"]}
    treatment, censoring = RecordingLearner(), RecordingLearner()
    held_result = build_estimator(treatment_learner=treatment, censoring_learner=censoring).fit(
        data, treatment="A", **roles
    )
    assert treatment.design_columns == [["W1", "W2"]]
    assert censoring.design_columns == [["W1", "W2", "A"]] * 2  # Node 1 has no censoring.
    models = held_result.diagnostics.nuisance_models().to_frame()
    assert models["status"][:6].tolist() == ["fitted", "no_censoring", "held", "fitted", "held", "fitted"]

    copied_sample = data.assign(A2=data["A"], A3=data["A"]), roles | {"treatment": ["A", "A2", "A3"]}
    with pytest.warns(DataWarning, match="separate"):
        copied_result = build_estimator(treatment_learner=treatment, censoring_learner=censoring).fit(
            copied_sample[0], **copied_sample[1]
        )
    assert (
        abs(copied_result["risk_regimen[always @ t=3]"].std_error - held_result["risk_regimen[always @ t=3]"].std_error)
        > 1e-3
    )
    saturated = build_estimator(learners=CellMeans)
    assert_results_equal(
        saturated.fit(data, **roles | {"treatment": "A", "baseline": "W2"}),
        saturated.fit(copied_sample[0], **copied_sample[1] | {"baseline": "W2"}),
    )


def test_held_end_of_study_fit_equals_missing_outcome_tmle(build_estimator, end_of_study):
    data = end_of_study.frame.assign(observed=end_of_study.frame["Y"].notna())
    held_result = build_estimator(learners=CellMeans).fit(
        data, outcome="Y", treatment="A1", baseline="W2", censoring=["C1", "C2"]
    )
    learners = {f"{role}_learner": CellMeans() for role in ("outcome", "treatment", "missingness")}
    point = TMLE(**learners, n_folds=1).fit(data, outcome="Y", treatment="A1", covariates=["W2"], delta="observed")
    assert_results_equal(held_result, point, atol=1e-10)


@parametrize_folds
def test_event_free_node_has_zero_risk_without_interval(build_estimator, estimator_type, survival, n_folds):
    data, roles = survival
    data = data[~((data["A1"] == 1) & (data["Y1"] == 1))]
    with pytest.warns(DataWarning, match=r"1 level.*risk_regimen\[always @ t=1\]"):
        result = build_estimator(estimator_type, n_folds=n_folds).fit(data, **roles)
    zero_risk = result["risk_regimen[always @ t=1]"]
    assert zero_risk.estimate == 0  # Fluctuating the shrunk offset would give a positive value.
    assert not zero_risk.influence_curve.any()
    withheld = {name for name, estimate in result.items() if estimate.status == "constant_node_plugin"}
    assert withheld == {zero_risk.name, "ate_regimen[always vs never @ t=1]"} == set(result) - set(result.band)
    assert result.rmst("always", 3).withheld
    assert not result.rmst("never", 3).withheld
    assert result.curve().set_index("estimand").loc[zero_risk.name, ["std_error", "band_lower"]].isna().all()
    assert "constant_target" in set(result.diagnostics.nuisance_models().to_frame()["status"])
    with pytest.raises(CapabilityError, match="constant_node_plugin"):
        _ = zero_risk.ci
    with pytest.warns(DataWarning):
        estimator = build_estimator(
            estimator_type, {"always": 1}, None, treatment_learner=GLM(), censoring_learner=GLM(), horizons=[1]
        )
        assert estimator.fit(data, **roles).estimates == 0


def test_event_free_last_node_carries_risk_forward_without_interval(build_estimator, estimator_type, survival):
    data, roles = survival
    with pytest.warns(DataWarning, match="2 levels"):
        linear = dict.fromkeys(["outcome_learner", "pseudo_learner"], GLM("gaussian"))
        result = build_estimator(estimator_type, **linear).fit(data.assign(Y2=data["Y2"] * data["Y1"]), **roles)
    first, last = (result[f"risk_regimen[always @ t={t}]"] for t in (1, 2))
    assert last.estimate == pytest.approx(first.estimate, abs=1e-12)
    assert (first.withheld, last.withheld) == (False, True)


@parametrize_folds
@pytest.mark.filterwarnings("ignore::cleverly.DataWarning")
def test_risk_is_one_when_all_followers_have_event(build_estimator, estimator_type, survival, n_folds):
    data, roles = survival
    treated_uncensored = (data["A1"] == 1) & (data["C1"] == 1)
    data.loc[treated_uncensored, ["Y1", "Y2"]] = 1
    result = build_estimator(estimator_type, n_folds=n_folds).fit(data, **roles)
    assert result["risk_regimen[always @ t=2]"].estimate == 1
    assert result.diagnostics.support().to_frame()["at_risk"].iloc[-1] == 0


@parametrize_folds
def test_constant_censoring_column_equals_no_censoring(build_estimator, estimator_type, end_of_study, n_folds):
    data, roles = end_of_study.frame.dropna(), end_of_study.roles
    fit = build_estimator(estimator_type, n_folds=n_folds, censoring_learner=LogisticRegression()).fit
    assert_results_equal(fit(data, **roles), fit(data, **roles | {"censoring": None}))


@pytest.mark.filterwarnings("ignore::cleverly.DataWarning")
def test_constant_training_fold_bypasses_classifier(build_estimator, estimator_type, end_of_study):
    data, roles = end_of_study
    data = pd.concat([data.dropna(), data[data["C1"] == 0].head(1)])
    result = build_estimator(estimator_type, n_folds=3, censoring_learner=LogisticRegression()).fit(data, **roles)
    assert np.isfinite(result.influence).all()


def test_mechanism_is_cross_fitted_by_cluster(build_estimator, end_of_study):
    data, roles = end_of_study.frame.assign(site=np.arange(600) // 12), end_of_study.roles
    estimator = replace(build_estimator(LTMLE), n_folds=5)
    flipped = data.assign(A1=np.where(data.index == 0, 1 - data["A1"], data["A1"]))
    fits = [estimator.fit(frame, **roles, id="site") for frame in (data, flipped)]
    first, second = (next(iter(result.diagnostics.fit.problem.mechanism.values()))[0, 1] for result in fits)
    assert (pd.Series(fits[0].folds).groupby(data["site"]).nunique() == 1).all()
    np.testing.assert_allclose(first[:12], second[:12], atol=1e-9)
    assert np.abs(first - second).max() > 1e-4


@pytest.mark.parametrize("n_folds", [1, 3])
def test_shared_regressions_do_not_change_results(build_estimator, estimator_type, survival, n_folds):
    def make_random_policy(probability):
        return Stochastic(lambda history: np.tile([1 - probability, probability], (len(history), 1)), "coin", "known")

    frame, roles = survival
    plans = {
        "a": (1, 1),
        "b": (1, 0),
        "c": (0, 0),
        "d": make_random_policy(0.3),
        "e": make_random_policy(0.6),
        "f": (make_random_policy(0.5), 1),
    }
    plans |= {"g": RiskRatioTilt(0.5), "h": RiskRatioTilt(0.8), "i": RiskRatioTilt(2)}
    joint = build_estimator(estimator_type, plans, n_folds=n_folds).fit(frame, **roles)
    representatives = [
        "".join(stage.representative for stage in stages) for stages in joint.diagnostics.fit.problem.regimens.values()
    ]
    assert representatives == ["aa", "ab", "cc", "dd", "dd", "df", "gg", "gg", "ii"]
    for label, plan in plans.items():
        for name, separate in (
            build_estimator(estimator_type, {label: plan}, n_folds=n_folds).fit(frame, **roles).items()
        ):
            assert joint[name].estimate == pytest.approx(separate.estimate, abs=1e-10)
            np.testing.assert_allclose(joint[name].influence_curve, separate.influence_curve, atol=1e-9)
