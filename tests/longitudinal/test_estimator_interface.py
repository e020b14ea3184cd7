"""The constructor and the diagnostics that every longitudinal estimator shares."""

import inspect
import re
import warnings

import numpy as np
import pytest
from sklearn.base import clone

from cleverly import IPSI, LTMLE, SDR, DataWarning, SequentialGComputation, SequentialIPW
from cleverly.learners import GLM

ESTIMATOR_TYPES = [LTMLE, SDR, IPSI, SequentialGComputation, SequentialIPW]
REGIMENS = {"never": 0, "always": 1}


@pytest.mark.parametrize("estimator_type", ESTIMATOR_TYPES)
def test_signature_starts_with_regimens_then_learners(estimator_type):
    first, *names = inspect.signature(estimator_type).parameters
    learner_names = [name for name in names if name.endswith("_learner")]
    assert [first, *names[: len(learner_names)]] == ["regimens", *learner_names]


@pytest.mark.parametrize("estimator_type", ESTIMATOR_TYPES)
def test_docstring_lists_exactly_the_parameters(estimator_type):
    entries = re.findall(r"^(\w[\w, ]*) : ", inspect.getdoc(estimator_type), re.MULTILINE)
    assert ", ".join(entries).split(", ") == list(inspect.signature(estimator_type).parameters)


@pytest.mark.parametrize("estimator_type", ESTIMATOR_TYPES)
def test_set_params_on_a_clone_matches_the_constructor(estimator_type, end_of_study):
    frame, roles = end_of_study
    names = [name for name in inspect.signature(estimator_type).parameters if name.endswith("_learner")]
    learners = {name: GLM("gaussian" if name == "pseudo_learner" else "binomial") for name in names}
    original = estimator_type(REGIMENS, **learners, n_folds=1)
    modified = clone(original).set_params(n_folds=3)
    expected = estimator_type(REGIMENS, **learners, n_folds=3).fit(frame, **roles)
    np.testing.assert_array_equal(modified.fit(frame, **roles).estimates, expected.estimates)
    assert original.get_params()["n_folds"] == 1


def test_gcomputation_reports_the_losses_of_its_regressions(build_estimator, survival):
    """Cross-fitted LTMLE starts from the same untargeted recursion."""
    frame, roles = survival
    keys = ["regimen", "horizon", "node"]
    actual, expected = (
        estimator.fit(frame, **roles).diagnostics.nuisance_models().to_frame()
        for estimator in (SequentialGComputation(REGIMENS, n_folds=3), build_estimator(LTMLE, n_folds=3))
    )
    expected = expected[expected["model"].isin(["outcome", "pseudo"])]
    assert len(actual) == 6
    np.testing.assert_allclose(actual.sort_values(keys)["loss"], expected.sort_values(keys)["loss"], rtol=1e-6)


def test_truncation_curve_does_not_repeat_the_clipping_warning(build_estimator, end_of_study):
    frame, roles = end_of_study
    with pytest.warns(DataWarning, match="large fraction of the total weight"):
        result = build_estimator(LTMLE, g_bounds=0.5).fit(frame, **roles)
    with warnings.catch_warnings(action="error"):
        assert len(result.diagnostics.truncation_curve([0.5, 0.6]).to_frame()) == 6
