"""Observation weights recover the population's effects from a sample whose selection depends on the outcome."""

from cleverly import TMLE
from cleverly import evidence as ev
from cleverly.learners import GLM
from registry.sampling import survey


def fit_tmle(data, rng, weights=True):
    """Five folds of GLMs, which are right in the population and wrong in the unweighted sample."""
    return TMLE(
        outcome_learner=GLM(),
        treatment_learner=GLM(),
        outcome_by_arm=True,
        estimands=("ate", "att", "par"),
        n_folds=5,
        random_state=int(rng.integers(2**31)),
    ).fit(data, outcome="Y", treatment="A", covariates=["S", "W"], weights="weight" if weights else None)


study = ev.Study(
    laws=[survey],
    subject=ev.Method(fit_tmle, name="TMLE"),
    n=1000,
    seed=53,
    claims=[
        ev.Accuracy(replications=1200),
        ev.Calibration(replications=4000, estimands=["ate"]),
        ev.Necessity("weights", without={"weights": False}),
    ],
    limits=["The weights are known, and rows are sampled independently, with no design strata."],
)
