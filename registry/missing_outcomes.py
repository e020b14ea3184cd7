"""Four finite laws whose outcome is missing at random. Each table has a row for each level of W."""

import numpy as np

from cleverly.evidence import Bernoulli, Beta, Categorical, Law, Normal, Table, mean, odds

SUPPORT = (-2, 8)  # of a continuous outcome
TWO_ARMS = {
    "arms": [0, 1],
    "treatment": [[0.6, 0.4], [0.4, 0.6], [0.75, 0.25]],
    "response": [[0.25, 0.3], [0.5, 0.6], [0.9, 0.8]],
    "outcome": [[0.4, 0.8], [0.2, 0.5], [0.6, 0.2]],
    "wrong treatment": [[0.35, 0.65], [0.65, 0.35], [0.45, 0.55]],
    "wrong response": [[0.8, 0.75], [0.55, 0.45], [0.3, 0.25]],
}
THREE_ARMS = {
    "arms": ["low", "mid", "high"],
    "treatment": [[0.5, 0.3, 0.2], [0.25, 0.5, 0.25], [0.2, 0.2, 0.6]],
    "response": [[0.3, 0.5, 0.7], [0.55, 0.65, 0.45], [0.85, 0.75, 0.6]],
    "outcome": [[0.4, 0.75, 0.55], [0.2, 0.35, 0.8], [0.6, 0.3, 0.85]],
    "wrong treatment": [[0.25, 0.35, 0.4], [0.45, 0.2, 0.35], [0.4, 0.4, 0.2]],
    "wrong response": [[0.8, 0.45, 0.35], [0.3, 0.4, 0.85], [0.35, 0.6, 0.9]],
}
DESIGNS = {
    "L1": (TWO_ARMS, True),
    "L2": (TWO_ARMS, False),
    "L3": (THREE_ARMS, True),
    "L4": (THREE_ARMS, False),
}


def make_targets(arms, binary):
    means = {arm: mean("Y", A=arm, Delta=1) for arm in arms}
    has_two_arms = len(arms) == 2
    targets = {f"ey{arm}" if has_two_arms else f"ey[{arm}]": value for arm, value in means.items()}
    reference = arms[0] if has_two_arms else arms[-1]
    for arm in (arm for arm in arms if arm != reference):
        arm_mean, reference_mean, suffix = (
            means[arm],
            means[reference],
            "" if has_two_arms else f"[{arm} vs {reference}]",
        )
        targets[f"ate{suffix}"] = arm_mean - reference_mean
        if binary:
            targets |= {f"rr{suffix}": arm_mean / reference_mean, f"or{suffix}": odds(arm_mean) / odds(reference_mean)}
    return targets


def make_law(design, noise=0, wrong=False):
    """A design with `noise` irrelevant covariates. The `wrong` twin of a law supplies its wrong nuisances."""
    tables, binary = DESIGNS[design]
    prefix = "wrong " * wrong
    outcome = Table(1 - np.array(tables["outcome"]) if wrong else tables["outcome"], "W", "A")
    return Law(
        f"{design} with noise" if noise else design,
        W=Categorical([0.5, 0.3, 0.2]),
        **{f"X{k}": Normal() for k in range(noise)},
        A=Categorical(Table(tables[f"{prefix}treatment"], "W"), levels=tables["arms"]),
        Delta=Bernoulli(Table(tables[f"{prefix}response"], "W", "A")),
        Y=Bernoulli(outcome, when="Delta") if binary else Beta(outcome, 4, SUPPORT, when="Delta"),
        targets=make_targets(tables["arms"], binary),
        about=f"{len(tables['arms'])} arms, and {'a binary outcome' if binary else f'an outcome on {SUPPORT}'}.",
    )
