from typing import NamedTuple

import pandas as pd
import pytest

from cleverly import LTMLE, SDR
from cleverly.datasets import make_longitudinal, make_longitudinal_competing, make_longitudinal_survival
from cleverly.learners import GLM

ROLES = {
    "treatment": ["A1", "A2"],
    "baseline": ["W1", "W2"],
    "time_varying": [[], ["L2"]],
    "censoring": ["C1", "C2"],
}


class Sample(NamedTuple):
    """A wide data frame, and the column roles to pass to `fit`."""

    frame: pd.DataFrame
    roles: dict


class FailingLearner:
    """Fails the test if it is fitted."""

    def cross_predict(self, regression):
        raise AssertionError(f"{regression.context} was fitted")


@pytest.fixture(params=[LTMLE, SDR])
def estimator_type(request):
    return request.param


@pytest.fixture
def build_estimator():
    """Return a factory of estimators with GLMs and `n_folds=1`. With `learners=None`, fitting any learner fails."""

    def build(estimator_type=LTMLE, regimens=None, learners=GLM, **settings):
        role_learners = {
            f"{role}_learner": (learners or FailingLearner)()
            for role in ("outcome", "pseudo", "treatment", "censoring")
        }
        if estimator_type is SDR and learners is GLM:
            role_learners["pseudo_learner"] = GLM("gaussian")
        return estimator_type(
            {"never": 0, "always": 1} if regimens is None else regimens,
            **({"n_folds": 1} | role_learners | settings),
        )

    return build


@pytest.fixture
def end_of_study():
    return Sample(make_longitudinal(600, seed=1)[0], ROLES | {"outcome": "Y"})


@pytest.fixture
def survival():
    return Sample(make_longitudinal_survival(900, seed=2)[0], ROLES | {"outcome": ["Y1", "Y2"]})


@pytest.fixture
def competing():
    outcome = {"relapse": ["R1", "R2"], "death": ["D1", "D2"]}
    return Sample(make_longitudinal_competing(1200, seed=3)[0], ROLES | {"outcome": outcome})
