"""Laws with a confounder, an instrument and a pure predictor of the outcome, and C-TMLE's selectors on them."""

from scipy.special import expit

from cleverly import CTMLE
from cleverly.evidence import Bernoulli, Law, Normal, mean
from cleverly.learners import GLM, Constant

baseline_nodes = {
    "confounder": Normal(),
    "instrument": Normal(),
    "predictor": Normal(),
    "A": Bernoulli(lambda confounder, instrument: expit(0.8 * confounder + 1.5 * instrument)),
}
ate = {"ate": mean("Y", A=1) - mean("Y", A=0)}

continuous = Law(
    "instrument",
    **baseline_nodes,
    Y=Normal(lambda confounder, predictor, A: A + 1.5 * confounder + 0.8 * predictor),
    targets=ate,
    about="The instrument is the strongest cause of treatment, and does not affect the continuous outcome.",
)

binary = Law(
    "binary instrument",
    **baseline_nodes,
    Y=Bernoulli(lambda confounder, predictor, A: expit(A - 0.5 + 2 * confounder + 0.5 * predictor)),
    targets=ate,
    about="The instrument is the strongest cause of treatment, and does not affect the binary outcome.",
)


def make_settings(law, outcome):
    """In sample, at R's default bounds. The outcome regression is "right", or a "constant"."""
    correct_learner = GLM("gaussian" if law.name == continuous.name else "binomial")
    return {
        "outcome_learner": correct_learner if outcome == "right" else Constant(),
        "treatment_learner": GLM(),
        "estimands": ("ate",),
        "n_folds": 1,
        "g_bounds": (0.025, 0.975),
    }


def fit_selector(data, rng, law, outcome, search, **strategy_settings):
    """With `search` off, the path holds only the mechanism with no covariate."""
    empty = {"strategy": "discrete", "candidates": [[]], "selection_folds": 2}
    options = make_settings(law, outcome) | (strategy_settings if search else empty)
    return CTMLE(**options, random_state=int(rng.integers(2**32))).fit(data, **law.roles())
