"""LTMLE, SDR and IPSI give valid intervals for a working model's coefficients, and LTMLE matches R's ltmleMSM."""

from cleverly import IPSI, LTMLE, SDR
from cleverly import evidence as ev
from registry.sequential import MISSPECIFIED, draw_seed, make_estimator, with_plug_in_estimates
from registry.working_models import (
    MODELS,
    get_roles_with_baseline,
    log_delta,
    log_dose,
    logit_dose,
    make_regimens,
    modified,
    survival,
)

SLOPE = ["msm_regimen[dose]"]
ESTIMATOR_CLASSES = {"LTMLE": LTMLE, "SDR": SDR, "IPSI": IPSI}


def fit(data, rng, law, kind="LTMLE", n_folds=1, regressions="saturated", mechanism="saturated"):
    """Cell means. "constant" fits an intercept only, and "glm" the main terms.

    Beside GLMs the untargeted g-formula is fitted too, against which the agreement with R is measured.
    """

    def fit_with_mechanism(mechanism):
        settings = {"msm": MODELS[law.name], "n_folds": n_folds, "random_state": draw_seed(rng)}
        estimator = make_estimator(make_regimens(law), regressions, mechanism, ESTIMATOR_CLASSES[kind], **settings)
        return estimator.fit(data, **get_roles_with_baseline(data))

    return (
        with_plug_in_estimates(fit_with_mechanism(mechanism), fit_with_mechanism("constant"))
        if regressions == "glm"
        else fit_with_mechanism(mechanism)
    )


def make_msm_comparator(name, law, about, **options):
    return ev.RFunction(
        "ltmle_msm.R",
        packages={"ltmle": "1.3-0"},
        name=name,
        laws=[law.name],
        replications=100,
        about=about,
        **options,
    )


study = ev.Study(
    laws=[logit_dose],
    subject=ev.Method(fit, name="MSM"),
    comparators=[
        make_msm_comparator(
            "R ltmleMSM", logit_dose, "The adapter fits the pooled mechanism in R.", same_targeting=True
        ),
        make_msm_comparator(
            "R ltmleMSM by horizon", survival, "It fluctuates each horizon apart, where ours pools them."
        ),
    ],
    n=2000,
    seed=83,
    replications=1000,
    claims=[
        ev.Accuracy(laws=[logit_dose, log_dose, modified, survival], comparators=False),
        ev.Accuracy(laws=[logit_dose, survival], at={"n_folds": 5}, comparators=False),
        ev.Accuracy(laws=[logit_dose, modified], at={"kind": "SDR", "n_folds": 5}, comparators=False),
        ev.Accuracy(laws=[log_delta], at={"kind": "IPSI", "n_folds": 5}, comparators=False),
        ev.Agreement(laws=[logit_dose, survival], at={"regressions": "glm", "mechanism": "glm"}),
        ev.Calibration(estimands=SLOPE, replications=6000),
        ev.Efficiency(estimands=SLOPE, replications=4000),
        ev.Robustness(MISSPECIFIED, estimands=SLOPE, replications=800),
    ],
    limits=[
        "Two nodes with one binary covariate each, and four regimens or tilts.",
        "Every truth is a projection with fixed weights. R's default weights, the regimens' sample shares, "
        "are not offered.",
    ],
)
