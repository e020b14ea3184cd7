import numpy as np
import pandas as pd

from cleverly import TMLE
from cleverly.learners import GLM
from tests.battery.adapter import Adapter

ROLES = {"outcome": "Y", "treatment": "A", "covariates": ["W1", "W2"], "delta": "Delta"}


def make_sampler(binary):
    def draw(seed, n=300):
        rng = np.random.default_rng(seed)
        w1, w2 = rng.normal(size=(2, n))
        a, observed = rng.logistic(size=(2, n)) < [0.7 * w1, 1.5 + 0.5 * w2]
        y = 0.5 * a + 0.6 * w1 * (1 + a) + np.sin(w2) + rng.logistic(size=n)
        y = np.where(observed, y > 0 if binary else y, np.nan)
        return pd.DataFrame({"W1": w1, "W2": w2, "A": a * 1, "Delta": observed * 1, "Y": y})

    return draw


def make_adapter(name, binary, learner, exempt=(), **fixed_settings):
    def build(learner, arms, **settings):
        learners = dict.fromkeys(("outcome_learner", "treatment_learner", "missingness_learner"), learner)
        return TMLE(**learners, **fixed_settings, **settings)

    return Adapter(
        name,
        build,
        make_sampler(binary),
        ROLES,
        "ey1",
        "ate",
        indicator="delta",
        learner=learner,
        exempt=dict(exempt),
    )


ADAPTERS = [
    make_adapter("TMLE", True, GLM(), estimands=("ey", "ate", "att", "atc", "ey_obs", "par")),
    make_adapter("TMLE by arm", False, GLM(), outcome_by_arm=True, fluctuation="linear", target_weights=True),
    make_adapter(
        "TMLE default",
        False,
        None,
        {"test_integer_weights_are_repeated_rows": "inner folds split the repeated rows"},
    ),
]
