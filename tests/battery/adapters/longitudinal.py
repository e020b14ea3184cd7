import numpy as np
import pandas as pd

from cleverly import LTMLE, SDR
from cleverly.learners import GLM
from tests.battery.adapter import Adapter

ROLES = {
    "treatment": ["A1", "A2"],
    "baseline": ["W1", "W2"],
    "time_varying": [[], ["L2"]],
    "censoring": ["C1", "C2"],
}


def make_sampler(survival):
    def draw(seed, n=700):
        rng = np.random.default_rng(seed)
        w1, w2, l2 = rng.normal(size=(3, n))
        a1, c1, y1 = rng.logistic(size=(3, n)) < [0.5 * w1, 1.8 + 0.3 * w2, 0.4 * w1 - 1.3]
        l2 += 0.5 * w1 - 0.5 * a1
        a2, c2 = rng.logistic(size=(2, n)) < [0.5 * l2 + 3 * a1 - 1.5, 1.8 - 0.3 * l2]
        y, has_event = 0.4 * a2 + 0.5 * l2 + np.sin(w2) + rng.logistic(size=n), c1 & y1 & survival
        second = pd.DataFrame({"L2": l2, "A2": a2 * 1, "C2": (c2 | has_event) * 1}).where(pd.Series(c1), axis=0)
        frame = pd.DataFrame({"W1": w1, "W2": w2, "A1": a1 * 1, "C1": c1 * 1}).join(second)
        if survival:
            return frame.assign(
                Y1=np.where(c1, y1, np.nan), Y2=np.where(has_event, 1, np.where(c1 & c2, y > 0.5, np.nan))
            )
        return frame.assign(Y=np.where(c1 & c2, y, np.nan))

    return draw


def make_adapter(name, estimator_class, survival, exempt=()):
    def build(learner, arms, **settings):
        learners = dict.fromkeys(("outcome_learner", "treatment_learner", "censoring_learner"), learner)
        pseudo = GLM("gaussian") if estimator_class is SDR else learner
        return estimator_class({"never": arms[0], "always": arms[1]}, **learners, pseudo_learner=pseudo, **settings)

    suffix = " @ t=2]" if survival else "]"
    return Adapter(
        name,
        build,
        make_sampler(survival),
        ROLES | {"outcome": ["Y1", "Y2"] if survival else "Y"},
        f"{'risk' if survival else 'ey'}_regimen[always{suffix}",
        f"ate_regimen[always vs never{suffix}",
        baseline="baseline",
        indicator="censoring",
        exempt=dict(exempt),
    )


ADAPTERS = [
    make_adapter("LTMLE", LTMLE, False),
    make_adapter("SDR", SDR, False),
    make_adapter(
        "LTMLE survival", LTMLE, True, {"test_equivariance_to_an_affine_outcome_transform": "an event is 0 or 1"}
    ),
]
