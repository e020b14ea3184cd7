"""Every estimator follows scikit-learn's parameter conventions."""

import inspect

import numpy as np
import pytest
from sklearn.base import clone

from cleverly import DataError
from cleverly.learners import GLM

pytestmark = pytest.mark.filterwarnings("ignore::cleverly.DataWarning")


@pytest.fixture
def estimator(subject):
    return subject.build(GLM(), (0, 1), n_folds=2)


def test_get_params_returns_the_constructor_arguments(estimator):
    assert list(estimator.get_params(deep=False)) == list(inspect.signature(type(estimator)).parameters)


def test_a_clone_gives_the_same_estimates(subject, estimator, frame):
    expected, actual = (item.fit(frame, **subject.roles).estimates for item in (estimator, clone(estimator)))
    np.testing.assert_array_equal(actual, expected)


def test_set_params_equals_constructing_with_the_value(subject, estimator, frame):
    expected = subject.build(GLM(), (0, 1), n_folds=1).fit(frame, **subject.roles)
    assert estimator.set_params(n_folds=1) is estimator
    np.testing.assert_array_equal(estimator.fit(frame, **subject.roles).estimates, expected.estimates)


def test_set_params_on_a_clone_leaves_the_original_learner_unchanged(estimator):
    key = next(name for name in estimator.get_params() if name.endswith("_learner__formula"))
    duplicate = clone(estimator).set_params(**{key: "W1"})
    assert (duplicate.get_params()[key], estimator.get_params()[key]) == ("W1", None)


def test_set_params_rejects_an_unknown_name(estimator):
    with pytest.raises(DataError, match=r"no parameter 'n_fold'\. The closest match is 'n_folds'"):
        estimator.set_params(n_fold=3)


def test_every_result_has_influence_diagnostics(subject, estimator, frame):
    result = estimator.fit(frame, **subject.roles)
    assert list(result.diagnostics.influence()["estimand"]) == list(result)
