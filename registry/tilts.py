"""Laws with incremental targets, and the estimator that their studies share."""

import numpy as np
from scipy.special import expit

from cleverly import IPSI, Incremental
from cleverly.evidence import Bernoulli, Categorical, Law, Normal, Tilt, mean
from cleverly.learners import GLM
from registry import panels
from registry.sequential import LEARNERS

NATURAL = "natural course"
GRID = {NATURAL: 1.0, "odds x0.5": 0.5, "odds x2": 2.0, "odds x4": 4.0}
DOUBLED = {NATURAL: 1.0, "odds x2": 2.0}
BY_LEVEL = {NATURAL: 1.0, "up": {"high": 3.0, "low": 0.5}, "down": {"low": 2.0}}


def make_tilt_plans(nodes, deltas):
    """For each label, the plan that tilts every treatment of these nodes and prevents dropout."""
    treatments, censoring_nodes = ([name for name in nodes if name[0] == letter] for letter in "AC")
    return {
        label: dict.fromkeys(censoring_nodes, 1) | ({} if delta == 1 else dict.fromkeys(treatments, Tilt(delta)))
        for label, delta in deltas.items()
    }


def make_targets(plans, family="ey", columns=None):
    """Each plan's mean of each column, and its difference from the natural course."""
    targets = {}
    for suffix, column in (columns or {"": "Y"}).items():
        means = {label: mean(column, **plan) for label, plan in plans.items()}
        targets |= {f"{family}_regimen[{label}{suffix}]": target for label, target in means.items()}
        natural = means.pop(NATURAL)
        targets |= {f"ate_regimen[{label} vs {NATURAL}{suffix}]": target - natural for label, target in means.items()}
    return targets


def make_tilted_law(name, nodes, deltas=DOUBLED, family="ey", columns=None, **options):
    return Law(name, **nodes, targets=make_targets(make_tilt_plans(nodes, deltas), family, columns), **options)


def make_horizon_columns(count, causes=None):
    causes = causes or {"": "Y"}
    return {f"{cause} @ t={t}": f"{letter}{t}" for cause, letter in causes.items() for t in range(1, count + 1)}


complete = make_tilted_law(
    "three nodes",
    {
        "L1": Bernoulli(0.5),
        "A1": Bernoulli(lambda L1: expit(2 * L1 - 1)),
        "L2": Bernoulli(lambda L1, A1, effect=1.0: 0.2 + 0.4 * L1 + 0.2 * effect * A1),
        "A2": Bernoulli(lambda L2, A1: expit(2 * L2 + 0.6 * A1 - 1.3)),
        "L3": Bernoulli(lambda L2, A2, effect=1.0: 0.2 + 0.4 * L2 + 0.2 * effect * A2),
        "A3": Bernoulli(lambda L3, A2: expit(2 * L3 + 0.6 * A2 - 1.3)),
        "Y": Normal(lambda L1, L2, L3, A1, A2, A3, effect=1.0: 0.4 * (L1 + L2 + L3) + effect * (A1 + A2 + A3)),
    },
    GRID,
    about="Every treatment is confounded. At effect = 0 none acts on a covariate or on the outcome.",
)


def compute_dose_probabilities(covariate, previous_outcome=0):
    """The probabilities of high, low and standard, which follow a multinomial logit."""
    odds = [np.exp(1.2 * covariate + 0.5 * previous_outcome - 0.8), np.exp(0.4 - 0.8 * covariate), 1.0]
    return [level_odds / sum(odds) for level_odds in odds]


def compute_dose_effect(arm):
    return 1.0 * (arm == "high") - 0.6 * (arm == "low")


three_levels = make_tilted_law(
    "three levels",
    {
        "L1": Bernoulli(0.5),
        "A1": Categorical(lambda L1: compute_dose_probabilities(L1), panels.DOSES),
        "C1": Bernoulli(lambda L1, A1: expit(2.8 - 1.4 * L1 - 0.4 * (A1 == "high"))),
        "Y1": Bernoulli(lambda L1, A1: 0.3 + 0.3 * L1 + 0.3 * compute_dose_effect(A1), when="C1"),
        "L2": Bernoulli(lambda L1, Y1: 0.2 + 0.4 * L1 + 0.2 * Y1, when="C1"),
        "A2": Categorical(lambda L2, Y1: compute_dose_probabilities(L2, Y1), panels.DOSES, when="C1"),
        "C2": Bernoulli(lambda L2, Y1: expit(3 - 1.4 * L2 - 0.6 * Y1), when="C1"),
        "Y2": Bernoulli(lambda L2, Y1, A2: 0.23 + 0.25 * L2 + 0.15 * Y1 + 0.3 * compute_dose_effect(A2), when="C2"),
    },
    BY_LEVEL,
    columns=make_horizon_columns(2),
    about="An outcome at both nodes. About a third drop out, mostly those whose outcome would be high.",
)

CAUSES = {", relapse": "Y", ", death": "D"}
competing = make_tilted_law(
    "two causes",
    panels.make_event_law(2, 1.0, competing=True).nodes,
    family="cif",
    columns=make_horizon_columns(2, CAUSES),
)
trial = make_tilted_law("sequential trial", panels.trial.nodes, about=panels.trial.about)
clustered = make_tilted_law("clusters of 20", panels.make_clustered_law("clusters", 20).nodes, cluster_size=20)

point = make_tilted_law(
    "one node",
    {
        "L1": Categorical([0.2, 0.4, 0.4]),
        "A1": Bernoulli(lambda L1: 0.35 * L1),
        "Y": Bernoulli(lambda L1, A1: 0.1 + 0.1 * L1 + 0.6 * A1),
    },
    about="Nobody with L1 = 0 is treated, so treating everyone is not identified.",
)

baseline_treatment = make_tilted_law(
    "one held decision",
    {
        "L1": Bernoulli(0.5),
        "A1": Bernoulli(lambda L1: expit(1.4 * L1 - 0.7)),
        "Y1": Bernoulli(lambda L1, A1: 0.3 + 0.2 * L1 - 0.25 * A1),
        "C2": Bernoulli(lambda L1: expit(2 - L1), when=lambda Y1: Y1 == 0),
        "Y2": Bernoulli(
            lambda L1, A1: 0.4 + 0.2 * L1 - 0.3 * A1, when="C2", otherwise=lambda Y1: np.where(Y1, 1, np.nan)
        ),
    },
    family="risk",
    columns=make_horizon_columns(2),
)
BASELINE_TREATMENT_ROLES = {"outcome": ["Y1", "Y2"], "treatment": "A1", "baseline": "L1", "censoring": [None, "C2"]}

weighted = Law(
    "weighted",
    about=panels.weighted.about,
    **panels.weighted.nodes,
    targets={
        f"ey_regimen[{label}]": (mean("weighted_Y", **plan) / mean("weight")).on_scale("identity")
        for label, plan in make_tilt_plans(panels.weighted.nodes, DOUBLED).items()
    },
)


def make_estimator(deltas, regressions="linear", mechanism="glm", retention="glm", kind=IPSI, **settings):
    """The estimator's side of `make_tilt_plans`. By default, linear regressions and logistic mechanisms on two folds."""
    learners = LEARNERS | {"linear": GLM("gaussian")}
    learner_names = {"outcome": regressions, "pseudo": regressions, "treatment": mechanism, "censoring": retention}
    return kind(
        {label: Incremental(delta) for label, delta in deltas.items()},
        **{f"{role}_learner": learners[name] for role, name in learner_names.items()} | {"n_folds": 2} | settings,
    )
