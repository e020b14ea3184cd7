"""Laws with an instrument, which affects the treatment and not the outcome."""

import numpy as np
from scipy.special import expit

from cleverly.evidence import Bernoulli, Categorical, Law, Normal, Sampler, Uniform, mean

treated, untreated = mean("Y", A=1), mean("Y", A=0)
differences = {"ey0": untreated, "ey1": treated, "ate": treated - untreated}

finite = Law(
    "finite instrument",
    W=Categorical([0.3, 0.4, 0.3]),
    Z=Bernoulli(0.5),
    A=Bernoulli(lambda W, Z: expit(0.4 * W**2 + 1.5 * Z - 1.4)),
    Y=Bernoulli(lambda W, A: expit(0.7 * W + 0.6 * A - 1)),
    targets=differences,
    about="A confounder with three levels, and a binary instrument.",
)

OUTCOME_FORMULA = "A * (W1 + W2 + W3)"  # correctly specified for the laws below; it does not exclude the instrument
covariates = {"W1": Uniform(-1.5, 1.5), "W2": Uniform(-1.5, 1.5), "W3": Uniform(-1.5, 1.5)}


def compute_propensity(W1, W2, W3):
    return expit(0.6 * W1 - 0.3 * W2 + 1.5 * W3)


def compute_risk(W1, W2, A, effect=1.0):
    return expit(-0.4 + 0.9 * W1 + 0.5 * W2 + effect * A * (0.7 - 0.3 * W1 + 0.5 * W2))


instrumented = Law(
    "instrumented",
    **covariates,
    A=Bernoulli(compute_propensity),
    Y=Bernoulli(compute_risk),
    targets={
        **differences,
        "rr": treated / untreated,
        "par": mean("Y") - untreated,
        "paf": 1 - (untreated / mean("Y")).on_scale("identity"),
    },
    about="W3 is a strong instrument. Each arm has its own outcome index in the confounders W1 and W2.",
)

_effect = mean("Y", A=1, Delta=1) - mean("Y", A=0, Delta=1)
_incomplete = Law(
    "incomplete",
    S=Bernoulli(0.45),
    **covariates,
    A=Bernoulli(lambda S, W1, W2, W3: compute_propensity(W1 - S, W2, W3)),
    Delta=Bernoulli(lambda A, W1, W3: expit(1.4 + 0.3 * A - 0.6 * W1 + 0.3 * W3)),
    Y=Bernoulli(lambda S, W1, W2, A: compute_risk(W1 + S / 2, W2, A), when="Delta"),
    targets={"ate": _effect, "ate[S=0]": _effect.given(S=0), "ate[S=1]": _effect.given(S=1)},
)


def draw_missing_treatments(rng, n):
    frame, _ = _incomplete.draw(rng, n)
    recorded = rng.random(n) < expit(1.8 - 0.7 * frame.W2)
    return frame.assign(A=frame.A.where(recorded), Recorded=recorded * 1)


doubly_missing = Sampler(
    draw_missing_treatments,
    {name: _incomplete.truth(name).value for name in _incomplete.targets},
    name="gappy",
    about="The same in two strata, with outcomes and treatments both missing at random.",
)


def _compute_arm_probabilities(W1, W2, W3):
    odds = np.exp(np.array([0 * W1, 0.5 * W1 + 0.9 * W3, 0.4 * W2 - 0.3 * W1 - 0.7 * W3]))
    return list(odds / odds.sum(axis=0))


_three_arms = Law(
    "three arms",
    **covariates,
    A=Categorical(_compute_arm_probabilities),
    Y=Bernoulli(lambda W1, W2, A: compute_risk(W1, W2, A / 2)),
    targets={
        "ey[0]": untreated,
        "ate[1 vs 0]": treated - untreated,
        "ate[2 vs 0]": mean("Y", A=2) - untreated,
    },
)


def draw_survey_sample(rng, n):
    population, _ = _three_arms.draw(rng, 3 * n)
    probability = expit(0.4 + 0.5 * population.W2.to_numpy() - 0.9 * population.Y.to_numpy())
    return population.assign(weight=1 / probability).iloc[np.flatnonzero(rng.random(3 * n) < probability)[:n]]


surveyed = Sampler(
    draw_survey_sample,
    {name: _three_arms.truth(name).value for name in _three_arms.targets},
    name="three arms, surveyed",
    about="Three arms and an instrument. People are sampled with a chance that depends on W2 and the outcome, "
    "and the weight is its inverse.",
)

sparse = Law(
    "sparse",
    W1=Normal(),
    W2=Uniform(-1.5, 1.5),
    W3=Normal(),
    W4=Normal(),
    A=Bernoulli(lambda W1, W2, W3: expit(0.7 * W1 - 0.3 * W2 + 0.3 * W3)),
    Y=Bernoulli(lambda W1, W2, A, effect=0.6: expit(-0.4 + effect * A + 1.1 * W1 - 0.5 * W2)),
    targets=differences,
    about="Two confounders, a weak instrument W3 and noise W4. Both nuisances are logistic in the main terms.",
)
