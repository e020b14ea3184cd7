"""LTMLE is accurate for labels, rules and known stochastic policies over three arms, and matches R's lmtp."""

from cleverly import evidence as ev
from registry.panels import categorical
from registry.sequential import MISSPECIFIED, THREE_ARMS, draw_seed, get_roles, make_estimator, make_lmtp_comparator

MIX = ["ey_regimen[mix]"]


def fit_ltmle(data, rng, regressions="saturated", mechanism="saturated", n_folds=1):
    """Saturated learners, in sample unless `n_folds` says otherwise. "constant" fits an intercept only."""
    estimator = make_estimator(THREE_ARMS, regressions, mechanism, n_folds=n_folds, random_state=draw_seed(rng))
    return estimator.fit(data, **get_roles(data))


study = ev.Study(
    laws=[categorical],
    subject=ev.Method(fit_ltmle, name="LTMLE"),
    comparators=[
        make_lmtp_comparator(
            "categorical",
            100,
            ["ey_regimen[rule]", *MIX],
            about="Four copies of each unit realise the policy exactly.",
        )
    ],
    n=3000,
    seed=64,
    claims=[
        ev.Accuracy(comparators=False, replications=1200),
        ev.Accuracy(at={"n_folds": 5}, estimands=MIX, comparators=False, replications=1000),
        ev.Agreement(),
        ev.Robustness(MISSPECIFIED, estimands=["ate_regimen[mix vs never]"], replications=600),
    ],
    limits=["Two nodes. A saturated fit in sample does not move, so agreement says nothing of the targeting step."],
)
