"""Intervals hold with clusters of unequal and informative size, when there are many and when there are few."""

from cleverly import TMLE
from cleverly import evidence as ev
from cleverly.learners import GLM
from registry.sampling import unequal

MANY, FEW, FEWEST = 1800, 360, 240  # rows on average: 150, 30 and 20 clusters


def fit_tmle(data, rng, clusters=True):
    """Five folds of whole clusters. Below 40 clusters the reference is Student's t."""
    return TMLE(
        outcome_learner=GLM(family="gaussian"),
        treatment_learner=GLM(),
        estimands=("ey1", "ate"),
        n_folds=5,
        random_state=int(rng.integers(2**31)),
    ).fit(data, outcome="Y", treatment="A", covariates=["W"], id="cluster" if clusters else None)


study = ev.Study(
    laws=[unequal],
    subject=ev.Method(fit_tmle, name="TMLE"),
    n=[FEWEST, FEW, MANY],
    seed=54,
    claims=[
        ev.Accuracy(replications=3000),
        ev.Clusters(independent={"clusters": False}, at={"n": MANY}, estimands=["ate"], replications=6000),
    ],
    limits=[
        "The sizes are 20, 30 and 150 clusters. Below 20 no interval is reported.",
        "With 20 or 30 clusters, intervals are held to the accuracy margins and not to those of calibration.",
        "Rows are treated one by one. Treating whole clusters leaves each arm fewer of them.",
    ],
)
