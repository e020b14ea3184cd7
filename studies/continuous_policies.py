"""LTMLE and SDR are accurate for shifts and scalings of a dose over time, by both ratio routes, and match R's lmtp."""

from cleverly import evidence as ev
from cleverly.interventions import Scale, Shift
from registry.policies import make_estimator, make_lmtp_comparator, two_doses

REGIMENS = {
    "natural": Shift(0),
    "shift": Shift(0.3),
    "capped": [Shift(0.5, cap=4), Shift(0.2)],
    "scale": Scale(0.92),
}
ROLES = {"outcome": "Y", "treatment": ["A1", "A2"], "baseline": "W", "time_varying": [[], "L2"]}
EFFECTS = [f"ate_regimen[{label} vs natural]" for label in ("shift", "capped", "scale")]
CAPPED = ["ey_regimen[capped]"]
CLASSIFIER = {"ratio": "classifier"}


def fit(data, rng, estimator="LTMLE", ratio="density", regressions="linear", mechanism="logistic", n_folds=3):
    """Main-terms GLMs. "constant" fits an intercept only, and a constant classifier ignores the policy."""
    model = make_estimator(REGIMENS, estimator, regressions, mechanism, rng, ratio=ratio, n_folds=n_folds)
    return model.fit(data, **ROLES, continuous_treatment=True)


study = ev.Study(
    laws=[two_doses],
    subject=ev.Method(fit, name="cleverly"),
    comparators=[
        make_lmtp_comparator(
            "shift",
            "ey_regimen[shift]",
            100,
            name="lmtp",
            settings={"estimator": "LTMLE"},
            same_targeting=True,
        ),
        make_lmtp_comparator("scaling", "ey_regimen[scale]", 800, name="lmtp's classifier", kind="different estimator"),
    ],
    n=1000,
    seed=81,
    claims=[
        *(
            ev.Accuracy(
                at={"estimator": estimator, "ratio": ratio},
                estimands=CAPPED + EFFECTS,
                comparators=False,
                replications=1000,
            )
            for estimator in ("LTMLE", "SDR")
            for ratio in ("density", "classifier")
        ),
        *(ev.Calibration(at=at, estimands=EFFECTS[1:2], replications=3000) for at in ({}, CLASSIFIER)),
        *(
            ev.Agreement(at=CLASSIFIER | {"estimator": estimator, "n_folds": 1}, estimands=["ey_regimen[shift]"])
            for estimator in ("LTMLE", "SDR")
        ),
        ev.Agreement(at={"n_folds": 1}, estimands=["ey_regimen[scale]"]),
        ev.Robustness(
            {"regressions": "constant", "mechanism": "constant"},
            at=CLASSIFIER,
            estimands=CAPPED,
            replications=800,
        ),
        ev.Necessity(
            "the binned density",
            without=CLASSIFIER | {"mechanism": "constant"},
            at={"regressions": "constant", "n": 3000},
            estimands=CAPPED,
            replications=800,
        ),
    ],
    limits=[
        "Two nodes with normal doses, linear regressions and no censoring. Both routes' models hold for a shift, "
        "and the classifier's only nearly for a scaling.",
        "lmtp learns a cap's jumps and the censoring within its classifier, so only uncapped policies are compared.",
        "With wrong regressions the density's bins leave a bias that falls more slowly than the standard error. "
        "That cell holds at this size, and says nothing of a much larger one.",
    ],
)
