"""An estimate is supported only if a passing study fitted exactly its configuration."""

import numpy as np
import pandas as pd
import pytest
from sklearn.tree import DecisionTreeClassifier

from cleverly import LTMLE, TMLE, DynamicRegimen, load
from cleverly.datasets import make_longitudinal_survival
from cleverly.inference import validation_status
from cleverly.learners import GLM

ROLES = {"outcome": "Y", "treatment": "A", "covariates": ["W"]}


def fit_tmle(seed=0, roles=None, **settings):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"W": rng.normal(size=200), "w": rng.uniform(1, 2, 200), "site": np.arange(200) // 2})
    frame = frame.assign(A=rng.integers(2, size=200), Y=rng.integers(2, size=200))
    learners = {"outcome_learner": GLM(), "treatment_learner": GLM()}
    return TMLE(**learners | settings).fit(frame, **ROLES | (roles or {}))


@pytest.fixture
def single_study(monkeypatch):
    """Register one study, which supports only the ATE of the default fit."""
    configurations = {validation_status.sort_traits(fit_tmle()["ate"].configuration): ("one",)}
    monkeypatch.setattr(validation_status, "load_supported_configurations", lambda: configurations)


@pytest.mark.parametrize("is_loaded", [False, True])
def test_label_names_the_study_despite_neutral_settings(single_study, tmp_path, is_loaded):
    result = fit_tmle(seed=1, random_state=5, n_folds=3, missingness_learner=GLM("gaussian"), estimands=("ate", "att"))
    if is_loaded:
        result.save(tmp_path / "result")
        result = load(tmp_path / "result")
    assert (result["ate"].support, result["ate"].supported_by) == ("supported", ("one",))
    assert (result["att"].support, result["att"].supported_by) == ("experimental", ())
    assert "Supported by one: ate." in result.summary()


@pytest.mark.parametrize(
    "change",
    [
        {"n_folds": 1},
        {"repeats": 2},
        {"g_bounds": 0.3},
        {"target_weights": True},
        {"alpha_sig": 0.01},
        {"outcome_learner": GLM(formula="A * W")},
        {"treatment_learner": DecisionTreeClassifier(max_depth=1)},
        {"roles": {"weights": "w"}},
        {"roles": {"id": "site"}},
        {"roles": {"outcome": "w"}},
        {"roles": {"treatment_probabilities": np.full(200, 0.5)}},
    ],
)
def test_any_other_configuration_is_experimental(single_study, change):
    assert fit_tmle(**change)["ate"].support == "experimental"


def test_lookup_ignores_the_order_of_traits():
    result = fit_tmle()
    reordered = result.with_traits(tuple(traits[::-1] for traits in result.traits))
    assert reordered["ate"].configuration != result["ate"].configuration
    assert reordered["ate"].supported_by == result["ate"].supported_by != ()


def test_configuration_has_the_text_that_evidence_stores():
    assert fit_tmle(g_bounds=(0.01, 0.99), outcome_by_arm=True)["ate"].configuration == (
        "TMLE; cross-fitted; binary; outcome_learner=GLM; treatment_learner=GLM; outcome_by_arm=True; "
        "g_bounds=[0.01, 0.99]; ate; influence_curve"
    )


def test_learner_settings_are_traits():
    deep, shallow = (fit_tmle(treatment_learner=DecisionTreeClassifier(max_depth=depth))["ate"] for depth in (2, 1))
    assert deep.configuration != shallow.configuration


def test_fitted_state_of_a_learner_is_not_a_trait():
    learner = GLM()
    learner.fit(np.arange(6.0)[:, None], np.array([0, 1, 0, 1, 1, 0]))
    assert fit_tmle(treatment_learner=learner)["ate"].configuration == fit_tmle()["ate"].configuration


def test_user_defined_contrast_is_experimental_under_any_name(single_study):
    assert fit_tmle().contrast({"ey1": 2.0}, name="ate").support == "experimental"


def test_estimate_has_the_intervention_types_of_its_regimens():
    frame, _ = make_longitudinal_survival(n=400, seed=0)
    rule = DynamicRegimen("rule", (1, lambda history: history["L2"] > 0), rule_kind="known")
    learners = {f"{role}_learner": GLM() for role in ("outcome", "treatment", "censoring")}
    result = LTMLE({"always": 1, "rule": rule}, **learners, n_folds=1).fit(
        frame, outcome=["Y1", "Y2"], treatment=["A1", "A2"], time_varying=[[], ["L2"]], censoring=["C1", "C2"]
    )
    assert "Rule" not in result["risk_regimen[always @ t=2]"].traits
    assert "Rule" in result["risk_regimen[rule @ t=2]"].traits
    assert "Rule" in result.rmst("always", 3, reference="rule").traits


def test_label_excludes_the_bootstrap(single_study):
    assert "Supported by one, apart from the bootstrap." in fit_tmle(estimands="ate", n_bootstrap=3).summary()


def test_unknown_keyword_suggests_its_equivalent():
    with pytest.raises(TypeError, match="n_folds"):
        TMLE(cross_fit=False)
