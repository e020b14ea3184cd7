"""Strata, repeats, known propensity scores and the other options, on samples where targeting moves."""

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import brentq
from scipy.special import expit, logit

from cleverly import CapabilityError, DataError, DataWarning, Predictions, load
from cleverly.learners import GLM, CellMeans, Constant, Lasso
from tests.point.helpers import FailingLearner, assert_results_equal


def test_att_matches_the_reference_under_a_binding_bound(frame, fit):
    result = fit(frame, estimands=["att", "ey_obs"], g_bounds=0.3, weights="w")
    q, g, treated, w = result.predictions.outcome[:, 0], result.predictions.treatment, frame.A == 1, frame.w
    clever = g[:, 1] / g[:, 0].clip(0.3)
    step = brentq(lambda e: (w * ~treated * clever * (frame.Y - expit(logit(q) + e * clever))).sum(), -1, 1)
    expected = np.average((frame.Y - expit(logit(q) + step * clever))[treated], weights=w[treated])
    assert abs(step) > 1e-3 and g[:, 0].min() < 0.3
    assert result["att"].estimate == pytest.approx(expected, abs=1e-9)
    assert result["ey_obs"].estimate == pytest.approx(np.average(frame.Y, weights=w), abs=1e-10)


def test_a_stratified_fit_is_the_mixture_of_separately_targeted_strata(frame, fit):
    frame["S"] = np.where(frame.W2 > 0.3, "high", "low")
    options = {"g_bounds": 0.1, "estimands": ["ate", "att"]}
    result, mixture = fit(frame, strata="S", **options), 0
    assert result.epsilon.shape == (2, 2)
    np.testing.assert_allclose(result.predictions.outcome, fit(frame, covariates=["S", "W1", "W2"]).predictions.outcome)
    assert fit(frame, covariates=["S", "W1", "W2"], strata="S", **options).estimates == pytest.approx(result.estimates)
    for level, rows in frame.groupby("S"):
        predictions = Predictions(result.predictions.outcome[rows.index], result.predictions.treatment[rows.index])
        for name, separate in fit(rows, predictions=predictions, **options).items():
            assert result[f"{name}[S={level}]"].estimate == pytest.approx(separate.estimate)
            assert result[f"{name}[S={level}]"].std_error == pytest.approx(separate.std_error, rel=0.01)
        mixture += len(rows) / len(frame) * result[f"ate[S={level}]"].estimate
    assert result["ate"].estimate == pytest.approx(mixture)


def test_a_small_stratum_withholds_only_its_own_interval(frame, fit):
    frame = frame.assign(site=frame.index // 5, S=frame.index < 50)
    statuses = fit(frame, strata="S", id="site", estimands="ate").to_frame().status.tolist()
    assert statuses == ["influence_curve", "influence_curve", "few_cluster_plugin"]
    with pytest.warns(DataWarning, match=r"arm 1\[S=True\] is 0"):
        result = fit(frame.assign(Y=frame.Y.mask(frame.S & (frame.A == 1), 0)), strata="S", estimands="ey1")
    assert result.statuses == ("influence_curve", "influence_curve", "constant_node_plugin")


def test_repeats_report_the_median_of_complete_fits(frame, fit):
    result = fit(frame.assign(A=pd.cut(frame.A, 2)), repeats=3, n_jobs=2)
    assert_results_equal(result.repeats[0], fit(frame))
    assert_results_equal(result.repeats[2], fit(frame, folds=result.repeats[2].folds))
    values = [entry["ate"].estimate for entry in result.repeats]
    assert len(set(values)) == 3 and result["ate"].estimate == np.median(values)


def test_repeats_survive_saving(frame, fit, tmp_path):
    result = fit(frame.assign(A=pd.cut(frame.A, 2)), repeats=3, n_jobs=2)
    result.save(tmp_path / "file")
    loaded = load(tmp_path / "file")
    assert_results_equal(loaded, result, tolerance=0)
    assert loaded.sensitivity.omitted_variable().ci == result.sensitivity.omitted_variable().ci


def test_treatment_covariates_restrict_the_propensity_score(frame, fit):
    actual = fit(frame, treatment_covariates=["W1"], outcome_by_arm=True).predictions
    np.testing.assert_allclose(actual.treatment, fit(frame, covariates=["W1"]).predictions.treatment)


def test_outcome_by_arm_equals_a_fully_interacted_regression(frame, fit):
    actual = fit(frame, treatment_covariates=["W1"], outcome_by_arm=True).predictions
    interacted = fit(frame, outcome_learner=GLM(formula="A * (W1 + W2)")).predictions
    np.testing.assert_allclose(actual.outcome, interacted.outcome, atol=1e-8)
    assert np.abs(actual.treatment - interacted.treatment).max() > 1e-3


@pytest.mark.parametrize(
    "probabilities", [0.3, "p", np.full(300, 0.3), {0: 0.7, 1: "p"}, np.tile([0.7, 0.3], (300, 1))]
)
def test_forms_of_a_known_propensity(frame, fit, probabilities):
    result = fit(frame.assign(p=0.3), treatment_probabilities=probabilities, treatment_learner="never used")
    assert_results_equal(result, fit(frame, predictions=Predictions(treatment=np.full(300, 0.3))))
    assert "known mechanism" in result.summary()


def test_the_default_bound_does_not_truncate_a_known_propensity(frame, fit):
    result = fit(frame, treatment_probabilities=0.02)
    assert result.g_bounds == (0.02, 1)
    assert result.diagnostics.truncation_curve().to_frame().lower.max() == 0.02
    with pytest.raises(CapabilityError, match="would truncate"):
        result.diagnostics.truncation_curve([0.1])


def test_a_result_outlives_changes_to_the_frame(frame, fit):
    result = fit(frame)
    before = result.diagnostics.balance().to_frame()
    frame.loc[:99, ["W1", "A", "Y"]] = 0
    pd.testing.assert_frame_equal(result.diagnostics.balance().to_frame(), before)


MISSING_TREATMENT = {"treatment": "B", "treatment_delta": "Delta"}


@pytest.mark.parametrize(
    ("error", "options", "message"),
    [
        (DataError, {"fluctuation": "probit"}, "'logistic', 'linear'"),
        (DataError, {"repeats": 0}, "repeats must"),
        (DataError, {"repeats": 2, "n_folds": 1}, "redraws"),
        (DataError, {"repeats": 2, "folds": "w"}, "redraws"),
        (DataError, {"n_jobs": 0}, "n_jobs"),
        (DataError, {"strata": "W1"}, "300 values"),
        (DataError, {"strata": "Y"}, "listed as outcome"),
        (DataError, {"strata": ["w", "Delta"]}, "one name"),
        (DataError, {"strata": "twin"}, r"in the stratum \[twin=0\]"),
        (DataError, {"treatment_covariates": ["w"]}, "covariates does not"),
        (DataError, {"treatment": "B"}, r"missing in \d+ rows.*treatment_delta="),
        (DataError, {"treatment_delta": "Delta"}, "1 means that 'A' is observed"),
        (DataError, {"treatment_probabilities": 1.5}, "Give probabilities"),
        (DataError, {"treatment_probabilities": {0: 0.5, 1: 0.4}}, "sum to one"),
        (DataError, {"treatment_probabilities": 1}, "that received it"),
        (DataError, {"treatment_probabilities": 0.5, "treatment_covariates": ["W1"]}, "fixes the propensity score"),
        (DataError, {"predictions": Predictions(recorded=np.ones(300))}, "without treatment_delta"),
        (CapabilityError, {"treatment_probabilities": "twin"}, "not identified"),
        (CapabilityError, {"treatment_probabilities": 0.05, "g_bounds": 0.1}, "would truncate"),
        (CapabilityError, {**MISSING_TREATMENT, "treatment_probabilities": 0.5}, "cannot be used with"),
        (CapabilityError, {**MISSING_TREATMENT, "estimands": ["att", "par"]}, "att, par cannot be identified"),
        (CapabilityError, {"outcome": "Z", "estimands": ["paf"]}, "never negative"),
    ],
)
def test_rejected_before_any_learner_runs(frame, fit, error, options, message):
    with pytest.raises(error, match=message):
        fit(
            frame.assign(B=frame.A.where(frame.Delta == 1), twin=frame.A),
            outcome_learner=FailingLearner(),
            **options,
        )


@pytest.mark.parametrize(
    "arms", [("untreated", "treated"), ("placebo", "drug"), ("Not exposed", "Exposed"), ("control", "sham")]
)
@pytest.mark.parametrize("dtype", ["str", "category"])
def test_a_text_that_names_the_control_is_the_first_arm(frame, fit, arms, dtype):
    options = {"estimands": ["ey", "ate", "att", "par"]}
    labelled_data = fit(frame.assign(A=pd.Series(np.take(arms, frame.A), dtype=dtype)), **options)
    assert labelled_data.arms == arms
    assert_results_equal(labelled_data, fit(frame, **options))


def test_a_categorical_of_numbers_is_in_their_order(frame, fit):
    assert_results_equal(fit(frame.assign(A=pd.Categorical(frame.A, [1, 0]))), fit(frame))


def test_a_known_propensity_must_name_arms_that_are_text(frame, fit):
    labelled_data = frame.assign(A=np.take(["surgery", "medicine"], frame.A))
    with pytest.raises(DataError, match="does not say which of the arms"):
        fit(labelled_data, treatment_probabilities=0.7)
    for by_label, probability in ({"medicine": 0.7, "surgery": 0.3}, 0.7), (0.5, 0.5):
        actual = fit(labelled_data, treatment_probabilities=by_label)
        assert -actual["ate"].estimate == pytest.approx(fit(frame, treatment_probabilities=probability)["ate"].estimate)


@pytest.mark.parametrize(
    "excluded_values",
    [{"A": 2}, {"T": "a"}, {"F": -1}, *({name: np.nan} for name in ("A", "Y", "W1", "T", "F", "site"))],
)
def test_nothing_in_a_row_of_weight_zero_is_read(frame, fit, excluded_values):
    rows = np.arange(len(frame))
    frame = frame.assign(T=np.take(list("bcd"), rows % 3), F=rows % 2, site=rows)
    options = {"covariates": ["W1", "T"], "weights": "w", "folds": "F", "id": "site"}
    padded = pd.concat([frame.head(3).assign(w=0, **excluded_values), frame])
    actual, expected = (fit(entry, **options, outcome_learner=Lasso(0.02)) for entry in (padded, frame))
    assert_results_equal(actual, expected)
    assert actual.method == expected.method


def test_predictions_by_position_are_rejected_when_the_arms_are_not_sorted(frame, fit):
    labelled_data = frame.assign(A=np.take(["placebo", "drug"], frame.A))
    result = fit(labelled_data)
    with pytest.raises(DataError, match="not in sorted order"):
        fit(labelled_data, predictions=Predictions(treatment=result.predictions.treatment))
    labelled = pd.DataFrame(result.predictions.treatment, columns=result.arms)
    assert_results_equal(fit(labelled_data, predictions=Predictions(treatment=labelled)), result)


def test_the_default_alpha_keeps_a_right_regression_of_a_rare_outcome(fit):
    w, a, y = np.indices((2, 2, 2)).reshape(3, -1)
    treated, risk = 0.2 + 0.6 * w, 1e-4 * (1 + 3 * w + a)
    mass = np.where(a, treated, 1 - treated) * np.where(y, risk, 1 - risk)
    law = pd.DataFrame({"W": w, "A": a, "Y": y, "mass": mass})
    learners = {"outcome_learner": CellMeans(), "treatment_learner": Constant()}
    options = {"covariates": ["W"], "weights": "mass", "n_folds": 1, "g_bounds": 1e-6, **learners}
    assert fit(law, **options)["ate"].estimate == pytest.approx(1e-4, rel=1e-6)
    assert fit(law, alpha=0.9995, **options)["ate"].estimate > 2e-4
