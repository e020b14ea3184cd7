"""What an estimator inherits from the shared components, shown on `trial_aipw.AIPW`."""

import inspect

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

from cleverly import TMLE, load
from cleverly.learners import GLM, CellMeans
from tests.point.helpers import (
    EXACT_FAMILIES,
    EXACT_FRAME,
    EXACT_ROLES,
    ROLES,
    assert_matches_functional,
    assert_results_equal,
    compute_true_values,
    fit_logistic,
)
from tests.point.trial_aipw import AIPW

LEARNERS = {"outcome_learner": GLM(), "treatment_learner": GLM(), "missingness_learner": GLM()}
MISSING_ROLES = ROLES | {"outcome": "M", "delta": "Delta", "weights": "w"}
LOWER_BOUND = 0.15


def compute_reference_terms(frame, folds):
    """Return the (2, n) uncentered influence functions of the arm means, from scikit-learn's fits."""
    terms, observed, predictors = np.empty((2, len(frame))), frame.Delta == 1, frame[["A", "W1", "W2"]]
    for fold in np.unique(folds):
        validation, training = folds == fold, folds != fold
        outcome = fit_logistic(*(values[training & observed] for values in (predictors, frame.M, frame.w)))
        response = fit_logistic(*(values[training] for values in (predictors, frame.Delta, frame.w)))
        treatment = fit_logistic(*(values[training] for values in (frame[["W1", "W2"]], frame.A, frame.w)))
        for arm in (0, 1):
            q = outcome.predict_proba(predictors.assign(A=arm))[:, 1]
            g = treatment.predict_proba(frame[["W1", "W2"]])[:, arm]
            g = g * response.predict_proba(predictors.assign(A=arm))[:, 1]
            assert (g[validation] < LOWER_BOUND).any()
            residuals = (observed & (arm == frame.A)) * (frame.Y - q) / g.clip(LOWER_BOUND)
            terms[arm, validation] = (q + residuals)[validation]
    return terms


@pytest.mark.parametrize("id", [None, "site"])
def test_cross_fitted_weighted_fit_with_missing_outcomes_matches_the_reference(frame, id):
    frame = frame.assign(site=frame.index // 5)
    result = AIPW(**LEARNERS, n_folds=3, g_bounds=LOWER_BOUND).fit(frame, **MISSING_ROLES, id=id)
    terms = compute_reference_terms(frame, result.folds)
    estimate = np.average(terms[1] - terms[0], weights=frame.w)
    curve = frame.w / frame.w.mean() * (terms[1] - terms[0] - estimate)
    sums = curve.groupby(frame.site if id else frame.index).sum()
    assert len(np.unique(result.folds)) == 3
    assert abs(estimate - result["ate"].initial_estimate) > 1e-3
    assert result["ate"].estimate == pytest.approx(estimate, abs=1e-9)
    assert result["ate"].influence_curve == pytest.approx(curve.to_numpy(), abs=1e-8)
    assert result["ate"].std_error == pytest.approx(sums.std() * np.sqrt(len(sums)) / len(frame), abs=1e-9)


def test_folds_keep_clusters_whole(frame):
    result = AIPW(**LEARNERS, n_folds=3).fit(frame.assign(site=frame.index // 5), **ROLES, id="site")
    assert np.ptp(result.folds.reshape(-1, 5), axis=1).max() == 0


def test_every_builtin_estimand_has_its_efficient_curve():
    learners = dict.fromkeys(LEARNERS, CellMeans())
    estimator = AIPW(**learners, estimands=EXACT_FAMILIES, reference=1, n_folds=1, g_bounds=1e-6)
    result = estimator.fit(EXACT_FRAME, **EXACT_ROLES)
    assert len(result) == 42
    for name, estimate in result.items():
        assert_matches_functional(estimate, lambda mass, name=name: compute_true_values(mass)[name])


def test_contrast_after_fitting_equals_the_requested_estimand(frame):
    result = AIPW(**LEARNERS, estimands=("ey", "rr")).fit(frame, **ROLES)
    assert result["rr"].estimate == pytest.approx(result["ey1"].estimate / result["ey0"].estimate)
    assert result.ratio("ey1", "ey0").ci == pytest.approx(result["rr"].ci)


def test_bootstrap_standard_error_is_close_to_the_wald_one(frame):
    ate = AIPW(**LEARNERS, n_folds=1, n_bootstrap=200).fit(frame, **ROLES)["ate"]
    assert ate.bootstrap.std_error == pytest.approx(ate.std_error, rel=0.2)


@pytest.mark.parametrize("report", ["support", "overlap", "balance", "nuisance_fit"])
def test_diagnostics_equal_those_of_tmle(frame, report):
    results = [estimator_class(**LEARNERS, n_folds=3).fit(frame, **MISSING_ROLES) for estimator_class in (AIPW, TMLE)]
    pd.testing.assert_frame_equal(*(getattr(result.diagnostics, report)().to_frame() for result in results))


def test_loaded_result_keeps_its_estimates(frame, tmp_path):
    result = AIPW(**LEARNERS).fit(frame, **MISSING_ROLES)
    result.save(tmp_path / "result")
    loaded = load(tmp_path / "result")
    assert loaded.summary() == result.summary()
    assert_results_equal(loaded, result, tolerance=0)
    pd.testing.assert_frame_equal(loaded.diagnostics.influence(), result.diagnostics.influence())


def test_clone_is_independent_of_the_original(frame):
    estimator = AIPW(outcome_learner=GLM(), treatment_learner=GLM(), n_folds=3)
    copy = clone(estimator)
    assert_results_equal(copy.fit(frame, **ROLES), estimator.fit(frame, **ROLES), tolerance=0)
    copy.set_params(outcome_learner__formula="A * W1")
    assert estimator.outcome_learner.formula is None
    assert copy.fit(frame, **ROLES)["ate"].estimate != estimator.fit(frame, **ROLES)["ate"].estimate


def test_signature_starts_with_the_learners():
    assert list(inspect.signature(AIPW).parameters)[:4] == [*LEARNERS, "estimands"]


def test_label_is_experimental_where_that_of_tmle_is_supported(frame):
    trial, released = (
        estimator_class(**LEARNERS, n_folds=1).fit(frame, **ROLES)["ate"] for estimator_class in (AIPW, TMLE)
    )
    assert (trial.support, released.support) == ("experimental", "supported")
    assert trial.configuration == released.configuration.replace("TMLE", "AIPW")
