"""Cross-fitted LTMLE is accurate, keeps a flexible learner's intervals valid, and agrees with R's lmtp."""

from sklearn.tree import DecisionTreeRegressor

from cleverly import evidence as ev
from registry.panels import continuous, two_nodes
from registry.sequential import MISSPECIFIED, WITH_RULE, draw_seed, get_roles, make_estimator, make_lmtp_sdr_comparator

ALWAYS = ["ey_regimen[always]"]


def fit_ltmle(data, rng, regressions="saturated", mechanism="saturated", n_folds=5, only=None):
    """Saturated learners on five folds. "tree" is fully grown, and `only` fits a single regimen."""
    learner = DecisionTreeRegressor() if regressions == "tree" else regressions
    regimens = WITH_RULE if only is None else {only: WITH_RULE[only]}
    return make_estimator(regimens, learner, mechanism, n_folds=n_folds, random_state=draw_seed(rng)).fit(
        data, **get_roles(data)
    )


study = ev.Study(
    laws=[two_nodes],
    subject=ev.Method(fit_ltmle, name="LTMLE"),
    comparators=[
        make_lmtp_sdr_comparator(
            ALWAYS,
            kind="different estimator",
            about="Its SDR on the same folds, which solves the same held-out score equation.",
        )
    ],
    n=2000,
    seed=63,
    claims=[
        ev.Accuracy(comparators=False, replications=1200),
        ev.Agreement(),
        ev.Robustness(MISSPECIFIED, estimands=ALWAYS, at={"only": "always"}, replications=600),
        ev.Accuracy(
            laws=[continuous],
            at={"regressions": "glm", "mechanism": "glm", "only": "rule", "n": 1000},
            estimands=["ey_regimen[rule]"],
            comparators=False,
            replications=1200,
        ),
        ev.Overfitting(
            {"n_folds": 1},
            laws=[continuous],
            at={"regressions": "tree", "mechanism": "glm", "only": "rule", "n": 1000, "n_folds": 3},
            estimands=["ey_regimen[rule]"],
            replications=1000,
        ),
    ],
    limits=[
        "lmtp 1.5.3's own cross-fitted TMLE is not compared: it fluctuates within each training fold.",
        "Two nodes with good overlap. The flexible learner fits the regressions, and GLMs fit the mechanism.",
    ],
)
