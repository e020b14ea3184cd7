import numpy as np

from cleverly import LTMLE, SDR, TMLE
from cleverly.interventions import RiskRatioTilt, Shift
from cleverly.learners import GLM
from tests.battery.adapter import Adapter
from tests.battery.adapters import longitudinal, tmle

DOSES = {"test_invariance_to_the_treatment_dtype": "a dose has no arms to recode"}


def with_doses(draw, names):
    def draw_with_doses(seed):
        frame, rng = draw(seed), np.random.default_rng(seed + 1)
        return frame.assign(**{name: frame[name] + rng.normal(size=len(frame)) for name in names})

    return draw_with_doses


def make_policies(arms, ratio):
    return {"natural": Shift(0), "moved": Shift(0.3, cap=1.5) if ratio else RiskRatioTilt(2, treated=arms[1])}


def make_point_adapter(ratio):
    def build(learner, arms, **settings):
        learners = dict.fromkeys(("outcome_learner", "treatment_learner", "missingness_learner"), learner)
        return TMLE(policies=make_policies(arms, ratio), ratio=ratio or "classifier", **learners, **settings)

    return Adapter(
        f"TMLE policies by {ratio or 'levels'}",
        build,
        with_doses(tmle.make_sampler(False), ["A"] if ratio else []),
        tmle.ROLES | ({"continuous_treatment": True} if ratio else {}),
        "ey_policy[moved]",
        "ate_policy[moved vs natural]",
        indicator="delta",
        exempt=DOSES if ratio else {},
    )


def make_sequential_adapter(estimator_class, ratio):
    def build(learner, arms, **settings):
        learners = dict.fromkeys(("outcome_learner", "treatment_learner", "censoring_learner"), learner)
        settings |= {"pseudo_learner": GLM("gaussian") if estimator_class is SDR else learner}
        return estimator_class(make_policies(arms, ratio), ratio=ratio or "classifier", **learners, **settings)

    return Adapter(
        f"{estimator_class.__name__} policies by {ratio or 'levels'}",
        build,
        with_doses(lambda seed: longitudinal.make_sampler(False)(seed, 450), ["A1", "A2"] if ratio else []),
        longitudinal.ROLES | {"outcome": "Y"} | ({"continuous_treatment": True} if ratio else {}),
        "ey_regimen[moved]",
        "ate_regimen[moved vs natural]",
        baseline="baseline",
        indicator="censoring",
        exempt=DOSES if ratio else {},
    )


ADAPTERS = [
    make_point_adapter(None),
    make_point_adapter("classifier"),
    make_sequential_adapter(LTMLE, None),
    make_sequential_adapter(LTMLE, "density"),
    make_sequential_adapter(SDR, "classifier"),
]
