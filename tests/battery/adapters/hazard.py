import numpy as np
import pandas as pd

from cleverly import LTMLE
from tests.battery.adapter import Adapter

ROLES = {"outcome": ["Y1", "Y2"], "treatment": "A", "baseline": ["W1", "W2"], "censoring": ["C1", "C2"]}


def draw_frame(seed, n=600):
    rng = np.random.default_rng(seed)
    w1, w2 = rng.normal(size=(2, n))
    a, c1 = rng.logistic(size=(2, n)) < [0.5 * w1, 1.8 + 0.3 * w2]
    risk = 0.4 * w1 + np.sin(w2) - 0.4 * a - 1
    y1, c2, y2 = rng.logistic(size=(3, n)) < [risk, 1.8 - 0.3 * w1, risk]
    return pd.DataFrame({"W1": w1, "W2": w2, "A": a * 1, "C1": c1 * 1}).assign(
        Y1=np.where(c1, y1, np.nan),
        C2=np.where(c1, c2 | y1, np.nan),
        Y2=np.where(c1 & (c2 | y1), y1 | y2, np.nan),
    )


def make_adapter(name, **options):
    def build(learner, arms, **settings):
        learners = dict.fromkeys(("outcome_learner", "treatment_learner", "censoring_learner"), learner)
        return LTMLE({"never": arms[0], "always": arms[1]}, **learners, **options, **settings)

    return Adapter(
        name,
        build,
        draw_frame,
        ROLES,
        "risk_regimen[always @ t=2]",
        "ate_regimen[always vs never @ t=2]",
        baseline="baseline",
        indicator="censoring",
        exempt={"test_equivariance_to_an_affine_outcome_transform": "an event is 0 or 1"},
    )


ADAPTERS = [
    make_adapter("hazard per horizon", survival_model="hazard"),
    make_adapter("hazard one step", survival_model="hazard", targeting="one_step"),
    make_adapter("isotonic", isotonic=True),
]
