import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from cleverly import CTMLE
from cleverly.learners import GLM


@pytest.fixture(scope="session")
def simulate_frame():
    def simulate(row_count=240, arm_count=2, seed=0, instrument_strength=1):
        """C is a confounder, I an instrument and P an outcome predictor.

        The outcome Y is binary, Z is continuous, and M is Y with missing values.
        """
        rng = np.random.default_rng(seed)
        c, i, p = rng.normal(size=(3, row_count))
        utilities = np.outer(0.8 * c + instrument_strength * i, np.linspace(0, 1, arm_count))
        a = np.argmax(rng.gumbel(size=(row_count, arm_count)) + utilities, axis=1)
        y, delta = rng.binomial(1, expit([0.5 * a + c + 0.7 * p, 1.5 + 0.6 * p - 0.3 * a]))
        z = 5 + a + 1.5 * c + 0.5 * p + rng.normal(size=row_count)
        frame = pd.DataFrame({"C": c, "I": i, "P": p, "A": a, "Y": y, "Z": z, "Delta": delta})
        return frame.assign(M=np.where(delta, y, np.nan), w=rng.integers(1, 4, row_count))

    return simulate


@pytest.fixture(scope="session")
def fit_estimator():
    def fit(frame, estimator_class=CTMLE, **options):
        """Pass each keyword to the constructor or to `fit`. The default is an in-sample fit with GLMs."""
        parameters = {name: options.pop(name) for name in list(options) if name in estimator_class.__dataclass_fields__}
        learners = dict.fromkeys(("outcome_learner", "treatment_learner", "missingness_learner"), GLM())
        roles = {"outcome": "Y", "treatment": "A", "covariates": ["C", "I", "P"]}
        return estimator_class(**{"n_folds": 1, **learners, **parameters}).fit(frame, **roles | options)

    return fit
