"""C-TMLE0 has the ordinary TMLE's valid interval, removes the lasso's shrinkage bias, and matches R ctmle."""

from cleverly import CTMLE, TMLE
from cleverly import evidence as ev
from cleverly.learners import GLM, Constant, Lasso
from registry.adaptive import sparse
from registry.sampling import unequal

BOUND = 0.025
OUTCOMES = {"right": GLM(), "constant": Constant(), "linear": GLM("gaussian")}


def fit_ctmle0(
    data, rng, source="penalties", penalty=0.01, n_folds=1, outcome="right", mechanism="right", clusters=True
):
    """The lasso at `penalty` with a partner at 1.2 times it, or the cross-validated pair, or a GLM with that
    lasso as its partner. With the source "none" it is plain TMLE on the lasso. A wrong mechanism omits W1.
    """
    covariates = [name for name in data if name.startswith("W")]
    shared = {
        "outcome_learner": OUTCOMES[outcome],
        "estimands": ("ate",),
        "n_folds": n_folds,
        "g_bounds": (BOUND, 1 - BOUND),
        "random_state": int(rng.integers(2**31)),
    }
    sources = {
        "penalties": {"lambdas": (penalty, 1.2 * penalty)},
        "cross-validation": {},
        "learners": {"treatment_candidates": (GLM(), Lasso(penalty))},
    }
    if source == "none":
        estimator = TMLE(treatment_learner=Lasso(penalty), **shared)
    else:
        estimator = CTMLE(strategy="derivative", **sources[source], **shared)
    return estimator.fit(
        data,
        outcome="Y",
        treatment="A",
        covariates=covariates,
        treatment_covariates=covariates if mechanism == "right" else covariates[1:],
        id="cluster" if clusters and "cluster" in data else None,
    )


study = ev.Study(
    laws=[sparse],
    subject=ev.Method(fit_ctmle0, name="C-TMLE0", estimands=["ate"]),
    comparators=[
        ev.RFunction(
            "ctmle_derivative.R",
            name="R ctmle",
            packages={"ctmle": "0.1.2"},
            settings={"penalty": 0.01, "partner": 0.012, "gbound": BOUND},
            estimands=["ate"],
            replications=100,
            same_targeting=True,
            about="`ctmleGlmnet(ctmletype = 3)`. It is given only the data, and fits the GLM and glmnet itself.",
        )
    ],
    n=1000,
    seed=71,
    claims=[
        ev.Accuracy(comparators=False, replications=1200),
        ev.Accuracy(comparators=False, replications=1200, at={"source": "cross-validation"}),
        ev.Accuracy(comparators=False, replications=1200, at={"source": "learners", "n_folds": 5}),
        ev.Agreement(replications=100),
        ev.Calibration(replications=18000),
        ev.Efficiency(replications=6000),
        ev.RootN([250, 1000, 4000]),
        ev.Testing(null={"effect": 0}, replications=1000),
        ev.Robustness(wrong={"outcome": "constant", "mechanism": "omits W1"}),
        ev.Necessity("the derivative", without={"source": "none"}, at={"outcome": "constant", "penalty": 0.02}),
        ev.Clusters(
            independent={"clusters": False},
            laws=[unequal],
            at={"n": 1800, "outcome": "linear"},
            replications=5000,
        ),
    ],
    amendments=[
        ev.Amendment("extension", "The SE ratio was unresolved at 6,000, at 0.952.", cells="calibration *", to=18000)
    ],
    limits=[
        "The curve reads the shrunken weights, and the update undoes the shrinkage. So a fixed penalty leaves the "
        "standard error short: by about 3% of the efficiency bound at 0.01, and by more at a larger one.",
        "Two arms, at most four covariates, and good overlap.",
        "With a wrong outcome regression only the bias is claimed, and not the interval.",
        "R is compared in sample and at given penalties. Its own choice of penalty is not ours.",
    ],
)
