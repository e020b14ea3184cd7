"""`TMLE()` with every default is accurate on a nonlinear law with an unbounded outcome, where GLMs are biased."""

from cleverly import TMLE
from cleverly import evidence as ev
from cleverly.learners import GLM
from registry.nonlinear import nonlinear

GLMS = {"outcome_learner": GLM(family="gaussian"), "treatment_learner": GLM()}


def fit_tmle(data, rng, law, learners="default"):
    """Nothing is set but the seed: ten folds, the default library, and the sample's range as the scale."""
    settings = {} if learners == "default" else GLMS
    return TMLE(**settings, random_state=int(rng.integers(2**31))).fit(data, **law.roles())


study = ev.Study(
    laws=[nonlinear],
    subject=ev.Method(fit_tmle, name="TMLE"),
    n=1000,
    seed=51,
    replications=1000,
    claims=[ev.Accuracy(), ev.Necessity("flexible learners", without={"learners": "GLM"}, estimands=["ate"])],
    limits=[
        "One law, at one size, with good overlap and independent covariates.",
        "Its terms are smooth curves, a step and products of two covariates, which the library can represent.",
        "Intervals are held to the accuracy margins, and not to the tighter ones of calibration.",
    ],
)
