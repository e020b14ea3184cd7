"""Strata, repeated splits, the other fluctuations and a missing treatment each keep TMLE accurate."""

from cleverly import TMLE
from cleverly import evidence as ev
from cleverly.learners import GLM
from registry.populations import stratified
from registry.sampling import unrecorded

VARIANTS = {
    "plain": {},
    "three splits": {"repeats": 3},
    "linear": {"fluctuation": "linear"},
    "weighted": {"target_weights": True},
}


def fit_tmle(data, rng, variant="plain", complete_cases=False):
    """Five folds of GLMs. The outcome's has main terms only, so targeting must find how effects differ."""
    roles = {"treatment_delta": "Recorded"} if "Recorded" in data else {"strata": "S"}
    if complete_cases:
        data, roles = data.dropna(), {}
    return TMLE(
        outcome_learner=GLM(family="gaussian"),
        treatment_learner=GLM(),
        missingness_learner=GLM(),
        estimands=("ate",),
        n_folds=5,
        random_state=int(rng.integers(2**31)),
        **VARIANTS[variant],
    ).fit(data, outcome="Y", treatment="A", covariates=["S", "W"], **roles)


study = ev.Study(
    laws=[stratified, unrecorded],
    subject=ev.Method(fit_tmle, name="TMLE"),
    n=1000,
    seed=55,
    replications=1200,
    claims=[
        ev.Accuracy(),
        *(ev.Accuracy(laws=["stratified"], at={"variant": name}) for name in list(VARIANTS)[1:]),
        ev.Necessity("the recording model", without={"complete_cases": True}, laws=["unrecorded"]),
    ],
    limits=["Two strata, two arms and parametric learners. The treatment is missing at random given W alone."],
)
