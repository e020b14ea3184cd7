"""In-sample TMLE with GLMs is accurate, efficient and valid with continuous covariates, and matches R's own fit."""

import numpy as np

from cleverly import TMLE
from cleverly import evidence as ev
from cleverly.learners import GLM
from registry.confounded import clustered, logistic

OUTCOMES = {"logistic": GLM(), "linear": GLM(family="gaussian"), "omits W1": GLM(formula="A + W2")}


def fit_tmle(data, rng, law, outcome="logistic", targeted=True, clusters=True, resamples=0):
    """Both nuisances are main-terms GLMs fitted in sample. With `targeted` off, the estimate is the plug-in of the
    initial regression. With `resamples`, the interval is the percentile interval of that many full refits.
    """
    estimands = ("ate",) if resamples else tuple(law.targets)
    estimator = TMLE(outcome_learner=OUTCOMES[outcome], treatment_learner=GLM(), estimands=estimands, n_folds=1)
    roles = law.roles() | ({} if clusters else {"id": None})
    result = estimator.fit(data, **roles)
    if resamples:
        counts = rng.multinomial(len(data), np.full(len(data), 1 / len(data)), resamples)
        refits = [estimator.fit(data.assign(w=w), **roles, weights="w")["ate"].estimate for w in counts]
        limits = np.quantile(refits, [0.025, 0.975], method="weibull")
        return {"ate": ev.Estimate(result["ate"].estimate, np.std(refits, ddof=1), limits)}
    return result if targeted else {"ate": ev.Estimate(result["ate"].initial_estimate, result["ate"].std_error)}


study = ev.Study(
    laws=[logistic],
    subject=ev.Method(fit_tmle, name="TMLE"),
    comparators=[
        ev.RFunction(
            "tmle.R",
            packages={"tmle": "2.1.1"},
            same_targeting=True,
            about="It is given only the data, and fits the same GLMs itself.",
        )
    ],
    n=1000,
    seed=2,
    claims=[
        ev.Accuracy(replications=1200),
        ev.Agreement(replications=1200),
        ev.RootN([250, 1000, 4000], estimands=["ate"]),
        ev.Efficiency(estimands=["ate", "rr"]),
        ev.Testing(null={"effect": 0}, estimands=["ate"]),
        ev.Necessity("targeting", without={"targeted": False}, at={"outcome": "omits W1"}, estimands=["ate"]),
        ev.Clusters(independent={"clusters": False}, laws=[clustered], at={"outcome": "linear"}, estimands=["ate"]),
        ev.BootstrapInterval(at={"n": 250, "resamples": 79}, estimands=["ate"]),
    ],
    limits=[
        "Two covariates, good overlap, and GLMs that are right except where a cell says otherwise.",
        "The clusters are many and of one size.",
        "The bootstrap interval is this study's own resampling of `TMLE`, and uses few resamples.",
    ],
)
