import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from cleverly import TMLE
from cleverly.learners import GLM


@pytest.fixture(scope="session")
def draw():
    def draw(n=300, arms=2, seed=0):
        """Y is binary, Z is continuous, and M is Y where Delta is 1. No main-terms model is right."""
        rng = np.random.default_rng(seed)
        w1, w2 = rng.normal(size=(2, n))
        a = np.argmax(rng.gumbel(size=(n, arms)) + np.outer(w1, np.linspace(0, 1.5, arms)), axis=1)
        y = rng.binomial(1, expit(0.5 * a - 0.6 * w2 + 0.8 * a * w1 - 0.3 * w1**2))
        delta = rng.binomial(1, expit(1 + 0.7 * w2 - 0.3 * a))
        z = 3 + a + w1 + np.sin(2 * w2) + rng.normal(size=n)
        columns = {"W1": w1, "W2": w2, "A": a, "Y": y, "Z": z, "Delta": delta}
        return pd.DataFrame(columns).assign(M=np.where(delta, y, np.nan), w=rng.integers(1, 4, n))

    return draw


@pytest.fixture
def frame(draw):
    return draw()


@pytest.fixture(scope="session")
def fit():
    def fit(frame, **options):
        """Each keyword goes to `TMLE` or to its `fit`, whichever takes it. The learners are GLMs."""
        settings = {name: options.pop(name) for name in list(options) if name in TMLE.__dataclass_fields__}
        roles = {"outcome": "Y", "treatment": "A", "covariates": ["W1", "W2"]}
        linear = pd.Series(np.asarray(frame[options.get("outcome", "Y")])).nunique() > 2
        learners = {
            "outcome_learner": GLM("gaussian" if linear else "binomial"),
            "treatment_learner": GLM(),
            "missingness_learner": GLM(),
        }
        return TMLE(**{"n_folds": 3, **learners, **settings}).fit(frame, **roles | options)

    return fit
