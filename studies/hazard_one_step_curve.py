"""The one-step hazard TMLE gives a curve that never decreases, with a valid band, in sample and cross-fitted."""

from cleverly import evidence as ev
from registry.hazards import (
    MISSPECIFIED,
    four_visits,
    get_roles,
    make_estimator,
    make_nonmonotone_estimator,
    nearly_flat,
    two_causes,
)
from registry.monotone import NeverDecreases, compute_largest_decrease
from registry.sequential import draw_seed

CURVES = [name for name in four_visits.targets if not name.startswith("rmst")]
EFFECT = ["ate_regimen[always vs never @ t=4]"]
FIRST_RISK = ["risk_regimen[never @ t=1]"]


def fit_one_step(data, rng, hazards="glm", mechanism="glm", n_folds=1, iterated=False):
    """Main-terms GLMs at each visit. The band is the result's own, over both curves and their difference.

    `iterated` fits the iterated means instead, with a constant pseudo learner.
    """
    settings = {"n_folds": n_folds, "random_state": draw_seed(rng)}
    estimator = make_estimator(hazards=hazards, mechanism=mechanism, targeting="one_step", **settings)
    result = (make_nonmonotone_estimator() if iterated else estimator).fit(data, **get_roles(data))
    estimates, extras = list(result.values()), {"fall": compute_largest_decrease(result)}
    if "Y4" in data:
        estimates.append(result.rmst("always", 5, reference="never"))
        extras["critical_value"] = result.band.critical_value
    return {estimate.name: ev.Estimate.of(estimate, **extras) for estimate in estimates}


study = ev.Study(
    laws=[four_visits],
    subject=ev.Method(fit_one_step, name="one-step hazard TMLE"),
    n=1500,
    grid={"n_folds": [1, 5]},
    seed=92,
    claims=[
        ev.Accuracy(replications=1200),
        ev.SimultaneousCoverage(estimands=CURVES, replications=4000),
        ev.Accuracy(laws=[two_causes], at={"n_folds": 5}, replications=1000),
        ev.Robustness(MISSPECIFIED, at={"n_folds": 1}, estimands=EFFECT, replications=800),
        NeverDecreases(
            {"iterated": True},
            "iterated means",
            laws=[nearly_flat],
            at={"n": 4000, "n_folds": 1},
            estimands=FIRST_RISK,
            replications=300,
        ),
    ],
    limits=[
        "At most four visits, two discrete covariates and parametric learners. No cell is empty or full.",
        "There is no comparator.",
    ],
)
