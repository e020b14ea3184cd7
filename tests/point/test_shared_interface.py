"""What the point-treatment estimators and the policy fits have in common."""

import inspect

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

from cleverly import IPW, TMLE, CapabilityError, GComputation, Predictions, load
from cleverly.interventions import Shift
from cleverly.learners import GLM
from cleverly.point.reading import Roles
from tests.point.helpers import ROLES, assert_results_equal

MISSING_OUTCOME = {"outcome": "M", "delta": "Delta", "weights": "w"}
POLICIES = [Shift(0), Shift(1, cap=2)]


@pytest.mark.parametrize(
    ("estimator_class", "learners"),
    [
        (TMLE, ["outcome_learner", "treatment_learner", "missingness_learner"]),
        (IPW, ["treatment_learner", "missingness_learner"]),
        (GComputation, ["outcome_learner"]),
    ],
)
def test_signature_starts_with_learners_then_estimands(estimator_class, learners):
    assert list(inspect.signature(estimator_class).parameters)[: len(learners) + 1] == [*learners, "estimands"]


def test_roles_are_the_keywords_of_fit():
    assert list(inspect.signature(TMLE.fit).parameters)[2:] == list(Roles._fields)


@pytest.mark.parametrize("estimator", [TMLE(outcome_learner=GLM(), treatment_learner=GLM()), IPW(), GComputation()])
def test_clone_with_set_params_equals_the_constructor(frame, estimator):
    expected = type(estimator)(**estimator.get_params(deep=False) | {"n_folds": 2}).fit(frame, **ROLES)
    assert_results_equal(clone(estimator).set_params(n_folds=2).fit(frame, **ROLES), expected, tolerance=0)
    assert estimator.n_folds != 2


def test_result_is_unaffected_by_a_later_set_params(frame):
    estimator = TMLE(outcome_learner=GLM(), treatment_learner=GLM())
    result = estimator.fit(frame, **ROLES)
    estimator.set_params(outcome_learner__formula="A")
    assert result.estimator.outcome_learner.formula is None


@pytest.mark.parametrize("report", ["support", "overlap", "balance"])
def test_ipw_reports_the_propensity_diagnostics_of_tmle(frame, fit, report):
    results = IPW(n_folds=3).fit(frame, **ROLES | MISSING_OUTCOME), fit(frame, **MISSING_OUTCOME)
    pd.testing.assert_frame_equal(*(getattr(result.diagnostics, report)().to_frame() for result in results))


def test_baselines_report_the_nuisance_fit_of_tmle(frame, fit):
    results = [
        estimator_class(n_folds=3).fit(frame, **ROLES | MISSING_OUTCOME) for estimator_class in (GComputation, IPW)
    ]
    table = pd.concat([result.diagnostics.nuisance_fit().to_frame() for result in results], ignore_index=True)
    pd.testing.assert_frame_equal(table, fit(frame, **MISSING_OUTCOME).diagnostics.nuisance_fit().to_frame())


@pytest.mark.parametrize("report", ["support", "overlap", "balance"])
def test_g_computation_has_no_propensity_diagnostics(frame, report):
    with pytest.raises(CapabilityError, match="no propensity score"):
        getattr(GComputation().fit(frame, **ROLES).diagnostics, report)()


@pytest.mark.parametrize("estimator_class", [IPW, GComputation])
def test_baselines_reject_supplied_predictions(frame, estimator_class):
    with pytest.raises(CapabilityError, match="takes no predictions="):
        estimator_class().fit(frame, **ROLES, predictions=Predictions(treatment=np.full(len(frame), 0.5)))


@pytest.mark.parametrize(
    ("estimator", "holds_rows"),
    [(IPW(), False), (GComputation(), False), (TMLE(outcome_learner=GLM(), treatment_learner=GLM()), True)],
)
def test_only_a_saved_tmle_result_holds_the_rows(frame, estimator, holds_rows, tmp_path):
    estimator.fit(frame, **ROLES | {"outcome": "Z"}).save(tmp_path / "result")
    content = (tmp_path / "result").read_bytes()  # the archive is uncompressed
    for name in ("W1", "W2", "Z"):
        assert (frame[name].to_numpy().tobytes() in content) == holds_rows
    assert (b'"point.data"' in content) == holds_rows


@pytest.mark.parametrize("estimator_class", [IPW, GComputation])
def test_loaded_baseline_result_has_no_nuisance_diagnostics(frame, estimator_class, tmp_path):
    result = estimator_class().fit(frame, **ROLES)
    result.save(tmp_path / "result")
    with pytest.raises(CapabilityError, match="keeps no sample"):
        load(tmp_path / "result").diagnostics.nuisance_fit()
    assert len(result.diagnostics.nuisance_fit().to_frame()) == 1


def test_static_policies_equal_the_weighted_fluctuation_of_the_arms(frame, fit):
    policies = fit(frame, **MISSING_OUTCOME, policies={"control": 0, "treated": 1})
    assert_results_equal(policies, fit(frame, **MISSING_OUTCOME, target_weights=True))


def test_policy_score_equations_are_solved(draw, fit):
    table = fit(draw(arms=3), **MISSING_OUTCOME, policies=POLICIES).diagnostics.score_equations().to_frame()
    assert len(table) == 2
    assert table.score.abs().max() < 1e-10 < table.initial_score.abs().min()


def test_policy_truncation_curve_equals_refitting(draw, fit):
    frame, bounds = draw(arms=3), [0.01, 0.3]
    table = fit(frame, policies=POLICIES).diagnostics.truncation_curve(bounds).to_frame()
    refits = pd.concat(
        [fit(frame, policies=POLICIES, g_bounds=bound).to_frame() for bound in bounds], ignore_index=True
    )
    assert refits.query("estimand == 'ey_policy[+1]'").estimate.nunique() == 2
    pd.testing.assert_frame_equal(table[refits.columns], refits, rtol=1e-12)


def test_loaded_policy_result_keeps_only_its_policy_report(draw, fit, tmp_path):
    result = fit(draw(arms=3), policies=POLICIES)
    result.save(tmp_path / "result")
    diagnostics = load(tmp_path / "result").diagnostics
    pd.testing.assert_frame_equal(diagnostics.policies().to_frame(), result.diagnostics.policies().to_frame())
    with pytest.raises(CapabilityError, match="keeps no sample"):
        diagnostics.score_equations()
