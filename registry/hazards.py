"""Laws of one baseline treatment and a few visits, and the hazard TMLE's regimens and column roles for them.

Y_t is the event and D_t a competing one, both carried forward. C_t is 1 while the unit is observed.
Unless a law says otherwise, main-terms logistic models are correctly specified for every nuisance.
"""

import re

import numpy as np
from scipy.special import expit

from cleverly import LTMLE, DynamicRegimen
from cleverly.evidence import Bernoulli, Categorical, Computed, Law, Normal, mean, reading
from cleverly.interventions import Stochastic
from registry.panels import make_targets
from registry.sequential import LEARNERS, STATIC

CAUSES = {"Y": "relapse", "D": "death"}


def make_baseline_nodes():
    return {
        "W1": Categorical([0.3, 0.4, 0.3]),
        "W2": Bernoulli(0.5),
        "A": Bernoulli(lambda W1, W2: expit(0.7 * W1 + 0.5 * W2 - 0.95)),
    }


def compute_relapse_hazard(W1, W2, A):
    return expit(0.8 * W1 + 0.5 * W2 - 0.5 * A - 2.6)


def compute_retention_probability(W1, A):
    return expit(2.8 - 0.5 * W1 + 0.3 * A)


def make_visit_nodes(hazards, competing=False, stays=compute_retention_probability):
    """One visit for each hazard of Y. Nobody is censored before the first."""
    letters, nodes = "YD" if competing else "Y", {}
    for t, hazard in enumerate(hazards, start=1):
        previous_columns = [f"{letter}{t - 1}" for letter in letters]
        death = reading(lambda W1, A, Y: (1 - Y) * expit(0.6 * W1 + 0.3 * A - 2.7), "W1", "A", f"Y{t}")
        if t > 1:
            nodes[f"C{t}"] = Bernoulli(stays, when=reading(lambda *values: sum(values) == 0, *previous_columns))
        for letter, previous, probability in zip(letters, previous_columns, (hazard, death), strict=False):
            carried_forward = reading(
                lambda previous, *values: np.where(sum(values) == 1, previous, np.nan), previous, *previous_columns
            )
            nodes[f"{letter}{t}"] = Bernoulli(
                probability, **({"when": f"C{t}", "otherwise": carried_forward} if t > 1 else {})
            )
    return nodes


def make_curve_targets(count, competing=False, arms=STATIC):
    plans = {name: {"A": arm} | {f"C{t}": 1 for t in range(2, count + 1)} for name, arm in arms.items()}
    causes = {f", {cause}": letter for letter, cause in CAUSES.items()} if competing else {"": "Y"}
    columns = {f"{suffix} @ t={t}": f"{letter}{t}" for suffix, letter in causes.items() for t in range(1, count + 1)}
    return make_targets("cif" if competing else "risk", columns, plans)


def with_restricted_mean(targets, count):
    time_lost = sum(targets[f"ate_regimen[always vs never @ t={t}]"] for t in range(1, count + 1))
    return targets | {f"rmst_regimen[always vs never @ t={count + 1}]": time_lost * -1}


one_cause = Law(
    "one cause",
    **make_baseline_nodes(),
    **make_visit_nodes([compute_relapse_hazard] * 3),
    targets=make_curve_targets(3),
)
two_causes = Law(
    "two causes",
    **make_baseline_nodes(),
    **make_visit_nodes([compute_relapse_hazard] * 3, True),
    targets=make_curve_targets(3, True),
)
four_visits = Law(
    "four visits",
    **make_baseline_nodes(),
    **make_visit_nodes([compute_relapse_hazard] * 4),
    targets=with_restricted_mean(make_curve_targets(4), 4),
)


def _compute_arm_probabilities(W1):
    odds = [np.ones(np.shape(W1)), np.exp(0.3 * W1 - 0.3), np.exp(0.6 * W1 - 0.5)]
    return [arm_odds / sum(odds) for arm_odds in odds]


policies = Law(
    "three arms",
    about='The regimen "rule" gives arm 2 - W1, and "draw" draws an arm with chances that read W2.',
    **make_baseline_nodes() | {"A": Categorical(_compute_arm_probabilities)},
    **make_visit_nodes([lambda W1, W2, A: expit(0.8 * W1 + 0.5 * W2 - 0.25 * A - 2.4)] * 2, True),
    targets=make_curve_targets(
        2,
        True,
        {
            "never": 0,
            "rule": lambda W1: 2 - W1,
            "draw": Categorical(lambda W2: [0.5 - 0.5 * W2, 0.3, 0.2 + 0.5 * W2]),
        },
    ),
)

weighted = Law(
    "weighted",
    about="Units with V = 1 are undersampled, weigh four times as much, and gain more from treatment.",
    V=Bernoulli(0.3, latent=True),
    weight=Computed(lambda V: 1 + 3 * V),
    **make_baseline_nodes(),
    **make_visit_nodes([lambda V, W1, A: expit(0.8 * W1 - (0.1 + 1.2 * V) * A - 2.0)] * 2),
    weighted_Y=Computed(lambda weight, Y2: weight * Y2, latent=True),
    targets={
        "ate_regimen[always vs never @ t=2]": (
            (mean("weighted_Y", A=1, C2=1) - mean("weighted_Y", A=0, C2=1)) / mean("weight")
        ).on_scale("identity")
    },
)

clustered = Law(
    "clusters of 20",
    about="A latent effect U of each cluster changes how much the treatment helps.",
    cluster_size=20,
    U=Normal(latent=True, cluster=True),
    **make_baseline_nodes(),
    **make_visit_nodes([lambda U, W1, A: expit(0.6 * W1 - 0.4 * A + 1.4 * U * (A - 0.5) - 1.8)] * 2),
    targets=make_curve_targets(2),
)

nearly_flat = Law(
    "nearly flat",
    about="A trial with random censoring. Prognosis decides the first visit, and the second has few events.",
    **make_baseline_nodes() | {"A": Bernoulli(0.5)},
    **make_visit_nodes([lambda W1, W2, A: expit(2.6 * W1 + W2 - 0.5 * A - 3.4), 0.016, 0.15], stays=0.95),
    targets=make_curve_targets(3),
)


def compute_policy_probabilities(history):
    w2 = history["W2"].to_numpy()
    return np.column_stack([0.5 - 0.5 * w2, np.full(len(w2), 0.3), 0.2 + 0.5 * w2])


POLICIES = {
    "never": 0,
    "rule": DynamicRegimen("rule", lambda history: 2 - history["W1"], "known"),
    "draw": Stochastic(compute_policy_probabilities, "draw", "known"),
}


def get_roles(data):
    def find_columns(letter):
        return [name for name in data.columns if re.fullmatch(rf"{letter}\d+", name)]

    outcome = (
        {cause: find_columns(letter) for letter, cause in CAUSES.items()} if find_columns("D") else find_columns("Y")
    )
    return {
        "outcome": outcome,
        "treatment": "A",
        "baseline": find_columns("W"),
        "censoring": [None, *find_columns("C")],
    }


def make_estimator(regimens=STATIC, hazards="glm", mechanism="glm", **settings):
    """The hazard TMLE, in sample unless the settings say otherwise."""
    learners = dict.fromkeys(("treatment_learner", "censoring_learner"), LEARNERS[mechanism])
    defaults = {"survival_model": "hazard", "n_folds": 1, "outcome_learner": LEARNERS[hazards]}
    return LTMLE(regimens, **(defaults | learners | settings))


def make_nonmonotone_estimator(**settings):
    """Iterated means whose first horizon adjusts for the baseline while the later ones do not.

    In a trial each is consistent, and their errors differ by enough to make a flat curve decrease.
    """
    iterated = {"survival_model": "iterated_mean", "pseudo_learner": LEARNERS["constant"]}
    return make_estimator(mechanism="constant", **iterated, **settings)


MISSPECIFIED = {"hazards": "constant", "mechanism": "constant"}
