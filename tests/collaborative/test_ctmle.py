"""The constructor of CTMLE follows scikit-learn's conventions."""

import inspect

import numpy as np
import pytest
from sklearn.base import clone

from cleverly import CTMLE
from cleverly.learners import GLM

ROLES = {"outcome": "Y", "treatment": "A", "covariates": ["C", "I", "P"]}


@pytest.fixture
def estimator():
    options = {"strategy": "discrete", "candidates": [["C"], ["I"]], "n_folds": 1}
    return CTMLE(outcome_learner=GLM(), treatment_learner=GLM(), **options)


def test_signature_starts_with_statistical_parameters():
    expected = ["strategy", "outcome_learner", "treatment_learner", "missingness_learner", "estimands"]
    assert list(inspect.signature(CTMLE).parameters)[:5] == expected


def test_clone_gives_same_estimates(estimator, simulate_frame):
    original, cloned = (model.fit(simulate_frame(), **ROLES) for model in (estimator, clone(estimator)))
    np.testing.assert_array_equal(cloned.estimates, original.estimates)


def test_set_params_changes_search(estimator, simulate_frame):
    estimator.set_params(candidates=[["P"], []])
    assert estimator.fit(simulate_frame(), **ROLES).selection.path == (("P",), ())


def test_set_params_does_not_change_earlier_result(estimator, simulate_frame):
    result = estimator.fit(simulate_frame(), **ROLES)
    estimator.set_params(outcome_learner__formula="A")
    assert estimator.get_params()["outcome_learner__formula"] == "A"
    assert result.estimator.outcome_learner.formula is None
