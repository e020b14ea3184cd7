"""TMLE of the ATT, the ATC, the observed mean and attributable risks is accurate and doubly robust."""

from cleverly import TMLE
from cleverly import evidence as ev
from cleverly.learners import GLM, Constant
from registry.populations import incomplete, modified


def fit_tmle(data, rng, law, outcome="right", propensity="right"):
    """Five folds. The right outcome model is a GLM in each arm, and a wrong model is a constant."""
    learners = {"right": GLM(), "constant": Constant()}
    return TMLE(
        outcome_learner=learners[outcome],
        treatment_learner=learners[propensity],
        missingness_learner=GLM(),
        outcome_by_arm=True,
        estimands=tuple(law.targets),
        n_folds=5,
        random_state=int(rng.integers(2**31)),
    ).fit(data, outcome="Y", treatment="A", covariates=["S", "W"], delta="Delta" if "Delta" in data else None)


study = ev.Study(
    laws=[modified, incomplete],
    subject=ev.Method(fit_tmle, name="TMLE"),
    n=1000,
    seed=52,
    claims=[
        ev.Accuracy(replications=1200),
        ev.Calibration(laws=["modified"], replications=6000, estimands=["att", "atc", "paf"]),
        ev.Robustness(
            wrong={"outcome": "constant", "propensity": "constant"},
            laws=["modified"],
            estimands=["att", "atc", "par"],
            replications=3000,
        ),
    ],
    limits=["Two arms, a binary outcome, two covariates and parametric learners."],
)
