"""Inputs that every estimator must reject before any learner runs, or handle with a status or a warning."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsRegressor

from cleverly import CapabilityError, DataError, DataWarning
from cleverly.learners import GLM, Constant, SuperLearner


class FailingLearner:
    def cross_predict(self, task):
        raise AssertionError("A learner ran.")


def assert_raises_data_error(subject, frame, message, **options):
    with pytest.raises(DataError, match=message):
        subject.fit(frame, learner=FailingLearner(), **options)


@pytest.mark.parametrize("role", ["baseline", "treatment"])
def test_missing_values_are_rejected_with_their_count(subject, frame, role):
    name = subject.get_columns(subject.baseline if role == "baseline" else role)[0]
    assert_raises_data_error(subject, frame.assign(**{name: frame[name].mask(frame.index < 7)}), f"'{name}'.* 7 rows")


def test_a_missing_outcome_needs_its_indicator(subject, frame):
    if subject.indicator is None:
        name = subject.get_columns("outcome")[-1]
        assert_raises_data_error(
            subject, frame.assign(**{name: frame[name].mask(frame.index < 7)}), f"'{name}'.* 7 rows"
        )
    else:
        assert_raises_data_error(subject, frame, r"missing in \d+ rows", **{subject.indicator: None})


def test_a_reverse_coded_indicator_is_rejected(subject, frame):
    if subject.indicator is None:
        pytest.skip("it takes no indicator")
    assert_raises_data_error(
        subject,
        frame.assign(**{name: 1 - frame[name] for name in subject.get_columns(subject.indicator)}),
        "1 means",
    )


@pytest.mark.parametrize("role", ["treatment", "outcome"])
def test_a_column_with_two_roles_is_rejected(subject, frame, role):
    name = subject.get_columns(role)[0]
    assert_raises_data_error(
        subject,
        frame,
        f"'{name}' is listed",
        **{subject.baseline: [*subject.get_columns(subject.baseline), name]},
    )


def test_a_misspelled_column_suggests_the_closest_name(subject, frame):
    assert_raises_data_error(
        subject,
        frame.assign(income=1),
        "'incme'.*nearest column is 'income'",
        **{subject.baseline: ["incme"]},
    )


def test_an_arm_with_one_unit_is_rejected(subject, frame):
    name = subject.get_columns("treatment")[0]
    cause = "to an unobserved value of" if subject.roles.get("continuous_treatment") else r"\b1 (row|unit|follower)"
    assert_raises_data_error(subject, frame.assign(**{name: (frame.index == 0) * 1}), f"(?=.*'{name}').*{cause}")


def test_a_learner_without_sample_weight_is_rejected(subject, frame):
    for learner in (KNeighborsRegressor(), SuperLearner([Constant(), KNeighborsRegressor()])):
        with pytest.raises(CapabilityError, match="sample_weight"):
            subject.fit(frame.assign(weight=1 + frame.index % 2), weights="weight", learner=learner)


def test_an_outcome_with_no_event_withholds_the_interval(subject, frame):
    with pytest.warns(DataWarning):
        mean = subject.fit(frame.assign(**{name: 0 * frame[name] for name in subject.get_columns("outcome")}))[
            subject.mean
        ]
    assert (mean.estimate, mean.status) == (0, "constant_node_plugin")


@pytest.mark.filterwarnings("ignore::cleverly.DataWarning")
def test_one_event_in_the_whole_sample_crashes_no_learner(subject, frame):
    name = subject.get_columns("outcome")[-1]
    frame = frame.assign(**{item: 0 * frame[item] for item in subject.get_columns("outcome")})
    frame.loc[frame[name].first_valid_index(), name] = 1
    for learner in (None, SuperLearner([LogisticRegression()], n_folds=2)):
        assert abs(subject.fit(frame, learner=learner)[subject.mean].estimate) < 0.1


def test_separation_warns_with_a_finite_estimate(subject, frame):
    leak = {subject.baseline: ["leak"]}
    with pytest.warns(DataWarning, match="separate"):
        result = subject.fit(frame.assign(leak=frame[subject.get_columns("treatment")[0]]), learner=GLM(), **leak)
    assert np.isfinite([result[subject.effect].estimate, result[subject.effect].plugin_std_error]).all()


def test_fewer_clusters_than_folds(subject, frame):
    with pytest.warns(DataWarning, match="each unit is one fold"):
        result = subject.fit(frame.assign(site=frame.index % 4), id="site", n_folds=10)
    assert result[subject.effect].status == "few_cluster_plugin"


def test_a_classifier_takes_a_fractional_target(subject, frame):
    exact = LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-12)
    actual, expected = (subject.fit(frame, learner=learner).estimates for learner in (exact, GLM()))
    assert actual == pytest.approx(expected, abs=1e-6)


def test_a_failing_library_member_is_dropped(subject, frame):
    with pytest.warns(DataWarning, match="FailingLearner was dropped"):
        result = subject.fit(frame, learner=SuperLearner([FailingLearner(), GLM()], n_folds=2))
    assert result.estimates == pytest.approx(subject.fit(frame, learner=GLM()).estimates)
    assert "A learner ran." in result.summary()
