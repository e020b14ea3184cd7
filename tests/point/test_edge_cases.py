"""Samples that get an answer with a status or a warning, and requests that are rejected."""

import numpy as np
import pytest
from scipy import stats
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import LinearSVC

from cleverly import CapabilityError, DataError, DataWarning, Predictions
from cleverly.learners import GLM
from cleverly.optimization import Solution
from tests.point.helpers import FailingLearner, assert_results_equal


def test_an_arm_with_no_event_withholds_only_dependent_intervals(draw, fit):
    frame = draw(arms=3)
    frame.loc[frame.A == 2, "Y"] = 0
    with pytest.warns(DataWarning, match="Every observed 'Y' in arm 2 is 0"):
        result = fit(frame, estimands=("ey", "ate", "rr", "or"), outcome_learner=LogisticRegression())
    assert result["ey[2]"].estimate == result["rr[2 vs 0]"].estimate == 0
    table = result.to_frame().set_index("estimand")
    assert list(table.status == "constant_node_plugin") == ["2" in name for name in result]
    assert list(table.std_error.isna()) == ["2" in name for name in result]
    assert list(result.band) == [name for name in result if "2" not in name]
    assert 1.96 < result.band.critical_value < 3


@pytest.mark.parametrize("value", [0, 1, 7.5])
def test_a_constant_outcome_reaches_no_learner(frame, fit, value):
    with pytest.warns(DataWarning, match="Every observed"):
        result = fit(frame.assign(Y=value), outcome_learner=FailingLearner())
    assert (result["ey1"].estimate, result["ate"].estimate) == (value, 0)
    assert result["ate"].status == "constant_node_plugin"


def test_a_delta_of_all_ones_changes_nothing(frame, fit):
    assert_results_equal(fit(frame.assign(Delta=1), delta="Delta", missingness_learner=FailingLearner()), fit(frame))


@pytest.mark.parametrize("separated", ["A", "Y"])
@pytest.mark.parametrize("n_folds", [1, 3])
def test_separation_gives_a_finite_estimate_with_a_warning(frame, fit, separated, n_folds):
    with pytest.warns(DataWarning, match=f"separate '{separated}'") as caught:
        result = fit(frame.assign(**{separated: frame.W1 > 0}), n_folds=n_folds)
    assert np.isfinite([result["ate"].estimate, result["ate"].std_error]).all()
    assert "/cleverly/point/" not in caught[0].filename


def test_predictions_outside_the_unit_interval_are_clipped_with_a_warning(frame, fit):
    with pytest.warns(DataWarning, match=r"treatment predictions leave \[0, 1\]"):
        result = fit(frame, treatment_learner=LinearRegression())
    assert result.predictions.treatment.min() < 0 < result["ey0"].estimate < 1


def test_an_unsolved_score_withholds_the_interval(frame, fit, monkeypatch):
    monkeypatch.setattr("cleverly.point.targeting.fluctuate", lambda *_: Solution(np.zeros((1, 2)), False, False))
    with pytest.warns(DataWarning, match="did not solve"):
        assert fit(frame)["ate"].status == "unsolved_score_plugin"


def test_no_covariates_gives_the_difference_of_means(frame, fit):
    result = fit(frame, covariates=[], n_folds=1, treatment_learner=LogisticRegression())
    assert result["ate"].estimate == pytest.approx(frame.groupby("A").Y.mean().diff()[1])


@pytest.mark.parametrize(("clusters", "distribution"), [(20, stats.t(18)), (39, stats.t(37)), (40, stats.norm)])
def test_cluster_count_sets_the_reference(frame, fit, clusters, distribution):
    ate = fit(frame.assign(site=np.arange(300) % clusters), id="site", alpha_sig=0.1)["ate"]
    assert ate.status == "influence_curve"
    assert ate.ci.upper == pytest.approx(ate.estimate + distribution.ppf(0.95) * ate.std_error)
    assert ate.pvalue == pytest.approx(2 * distribution.sf(abs(ate.estimate) / ate.std_error))


def test_few_clusters_report_only_the_plugin_interval(frame, fit):
    result = fit(frame.assign(site=np.arange(300) % 19), id="site")
    ate = result["ate"]
    assert ate.status == "few_cluster_plugin"
    for attribute in ("ci", "std_error", "pvalue"):
        with pytest.raises(CapabilityError, match="fewer than 20 clusters"):
            getattr(ate, attribute)
    assert ate.plugin_interval.lower == pytest.approx(ate.estimate - stats.t.ppf(0.975, 17) * ate.plugin_std_error)
    assert result.to_frame()[["std_error", "ci_lower", "ci_upper", "pvalue"]].isna().all(axis=None)
    assert "300 rows in 19 clusters" in result.summary() and "fewer than 20" in result.summary()
    with pytest.raises(CapabilityError, match="40 clusters"):
        _ = result.band


HALF = np.full((300, 2), 0.5)
BAD_REQUESTS = [
    ({"covariates": ["W1", "A"]}, "'A' is listed as treatment and again as covariate"),
    ({"covariates": ["Y"]}, "'Y' is listed as outcome"),
    ({"covariates": ["w_1"]}, "nearest column is 'W1'"),
    ({"outcome": "M"}, r"'M' is missing in \d+ rows.*delta="),
    ({"treatment": "W1"}, "300 distinct values"),
    ({"estimands": ["atee"]}, "nearest is 'ate'"),
    ({"estimands": []}, "empty"),
    ({"reference": "placebo"}, r"not one of the arms \[0, 1\]"),
    ({"n_folds": 0}, "n_folds"),
    ({"alpha": 0.05}, "alpha must"),
    ({"alpha_sig": 95}, "alpha_sig"),
    ({"random_state": -1}, "random_state"),
    ({"g_bounds": 0}, "g_bounds"),
    ({"g_bounds": (0.9, 0.1)}, "g_bounds"),
    ({"outcome": "Z", "q_bounds": (0, 1)}, "never clipped"),
    ({"treatment_learner": GLM}, r"instance: GLM\(\)"),
    ({"treatment_learner": "glm"}, "no fit method"),
    ({"predictions": {"treatment": HALF}}, "must be a cleverly.Predictions"),
    ({"predictions": Predictions(treatment=HALF.T)}, r"needs \(300, 2\)"),
    ({"predictions": Predictions(treatment=HALF * 3)}, r"outside \[0, 1\] in 300 rows"),
    ({"predictions": Predictions(treatment=HALF * np.nan)}, "missing or infinite"),
    ({"predictions": Predictions(treatment={"a": 1, "b": 2})}, r"arms are \[0, 1\]"),
    ({"predictions": Predictions(response=HALF)}, "without delta="),
]
UNSUPPORTED = [
    ({"outcome": "Z", "estimands": ["or"]}, "odds ratio needs"),
    ({"treatment_learner": KNeighborsClassifier(), "weights": "w"}, "treatment_learner.*no sample_weight"),
    ({"treatment_learner": LinearSVC()}, "no probabilities"),
]


@pytest.mark.parametrize(
    ("error", "options", "message"),
    [(DataError, *case) for case in BAD_REQUESTS] + [(CapabilityError, *case) for case in UNSUPPORTED],
)
def test_rejected_before_any_learner_runs(frame, fit, error, options, message):
    with pytest.raises(error, match=message):
        fit(frame, outcome_learner=FailingLearner(), **options)


def test_a_one_unit_arm_is_rejected(frame, fit):
    with pytest.raises(DataError, match="in 1 cluster"):
        fit(frame, id="A")
    frame.loc[0, "A"] = 2
    with pytest.raises(DataError, match=r"Arm 2 of 'A' .* 1 row"):
        fit(frame)


def test_respondents_all_in_one_fold_are_rejected(frame, fit):
    with pytest.raises(DataError, match="has no training data"):
        fit(frame, outcome="M", delta="Delta", folds="Delta")


def test_a_ratio_of_means_with_opposite_signs_is_rejected(frame, fit):
    with pytest.raises(CapabilityError, match="log scale"):
        fit(frame.assign(Y=frame.Z + 4 * frame.A - 5), estimands=["rr"])
