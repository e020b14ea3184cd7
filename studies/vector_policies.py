"""Joint policies of a flag and a dose, or of two flags, are estimated accurately, and match R's lmtp."""

import numpy as np

from cleverly import evidence as ev
from cleverly.interventions import JointPolicy, RiskRatioTilt, Shift
from registry.policies import flag_and_dose, flag_and_level, make_estimator, make_lmtp_comparator

ROLES = {"outcome": "Y", "treatment": [["F1", "D1"], ["F2", "D2"]], "baseline": "W"}
GATED, EFFECT = ["ey_regimen[gated]"], ["ate_regimen[gated vs natural]"]
CLASSIFIER, MIXED, LEVELS = {"ratio": "classifier"}, [flag_and_dose.name], [flag_and_level.name]


def make_regimens(doses):
    """In "gated" the flag is turned on a quarter of the time, and the dose moves where it was on by nature."""

    def make_components(flag, dose):
        gated_shift = Shift(0.4, lambda h: np.where(h[flag], np.inf, -np.inf), policy_kind="known")
        components = {
            "natural": {},
            "gated": {flag: RiskRatioTilt(4 / 3), dose: gated_shift if doses else lambda a, h: a | h[flag]},
        }
        return components | ({"shift": {dose: Shift(0.3)}} if doses else {})

    nodes = [make_components(*names) for names in ROLES["treatment"]]
    return {
        label: [JointPolicy(label, node_components[label], policy_kind="known") for node_components in nodes]
        for label in nodes[0]
    }


def fit(data, rng, law, estimator="LTMLE", ratio="density", regressions="linear", mechanism="logistic", n_folds=3):
    """Main-terms GLMs. "constant" fits an intercept only, and "saturated" a mean for every cell."""
    doses = ["D1", "D2"] if law.name in MIXED else []
    model = make_estimator(make_regimens(doses), estimator, regressions, mechanism, rng, ratio=ratio, n_folds=n_folds)
    return model.fit(data, **ROLES, continuous_treatment=doses)


SDR = {"estimator": "SDR"}
MISSPECIFIED = {"regressions": "constant", "mechanism": "constant"}
SATURATED = {"regressions": "saturated", "mechanism": "saturated", "n_folds": 1}

study = ev.Study(
    laws=[flag_and_dose, flag_and_level],
    subject=ev.Method(fit, name="cleverly"),
    comparators=[
        make_lmtp_comparator("vector_shift", "ey_regimen[shift]", 100, name="lmtp", laws=MIXED, same_targeting=True)
    ],
    n=1000,
    seed=82,
    replications=1000,
    claims=[
        *(ev.Accuracy(laws=MIXED, at=at, comparators=False) for at in ({}, CLASSIFIER, SDR, SDR | CLASSIFIER)),
        ev.Calibration(laws=MIXED, at={"n_folds": 1}, estimands=EFFECT, replications=3000),
        ev.Agreement(laws=MIXED, at=CLASSIFIER | {"n_folds": 1}),
        ev.Robustness(MISSPECIFIED, laws=MIXED, at=CLASSIFIER, estimands=["ey_regimen[shift]"], replications=800),
        ev.Necessity(
            "the chain of densities",
            without=CLASSIFIER | {"mechanism": "constant"},
            laws=MIXED,
            at={"regressions": "constant", "n": 3000},
            estimands=GATED,
            replications=800,
        ),
        ev.Accuracy(laws=LEVELS, at=SATURATED | {"n": 3000}, comparators=False),
        ev.Robustness(MISSPECIFIED, laws=LEVELS, at=SATURATED | {"n": 3000}, estimands=GATED, replications=800),
    ],
    limits=[
        "Two nodes, each with two components, and no censoring.",
        "Where the flag moves too, the classifier's main terms and the first regression are only nearly right.",
        "lmtp is compared where the flag stays, since only there is its classifier the same as ours.",
    ],
)
