"""Laws of treatment over time. Node t holds L_t, A_t, C_t (1 is still observed) and any outcome.

L_t responds to the last treatment and drives the next one, so no single regression removes the confounding.
"""

import numpy as np
from scipy.special import expit

from cleverly.evidence import Bernoulli, Categorical, Computed, Law, Normal, mean, reading


def make_plan(regimen, node_count):
    """The regimen "rule" treats exactly when L_t is 1. Every regimen prevents censoring."""
    arms = {
        f"A{t}": reading(lambda L: L, f"L{t}") if regimen == "rule" else int(regimen == "always")
        for t in range(1, node_count + 1)
    }
    return arms | {f"C{t}": 1 for t in range(1, node_count + 1)}


def make_targets(family, columns, plans):
    """Make each plan's mean of each column, and its difference from "never". `columns` is keyed by name suffix."""
    targets = {}
    for suffix, column in columns.items():
        means = {regimen: mean(column, **steps) for regimen, steps in plans.items()}
        targets |= {f"{family}_regimen[{regimen}{suffix}]": target for regimen, target in means.items()}
        for regimen in (label for label in means if label != "never"):
            targets[f"ate_regimen[{regimen} vs never{suffix}]"] = means[regimen] - means["never"]
    return targets


def make_time_point_nodes(t, when, persistence, earlier_outcome=False):
    """L_t, A_t and C_t. `persistence` is the log odds ratio of repeating the last treatment."""
    L, A, previous_treatment = f"L{t}", f"A{t}", f"A{t - 1}"
    retention_node = Bernoulli(reading(lambda L, A: expit(3.2 - 0.9 * L + 0.2 * A), L, A), when=when)
    if t == 1:
        return {L: Bernoulli(0.5), A: Bernoulli(lambda L1: expit(1.4 * L1 - 0.7)), "C1": retention_node}

    def compute_propensity(L, A, Y=0.5):
        return expit(1.4 * (L - 0.5) + persistence * (A - 0.5) + 1.0 * (Y - 0.5))

    return {
        L: Bernoulli(reading(lambda L, A: expit(1.6 * L - 0.7 * A - 0.4), f"L{t - 1}", previous_treatment), when=when),
        A: Bernoulli(reading(compute_propensity, L, previous_treatment, *[f"Y{t - 1}"] * earlier_outcome), when=when),
        f"C{t}": retention_node,
    }


def make_history_nodes(node_count, persistence):
    return {
        name: node
        for t in range(1, node_count + 1)
        for name, node in make_time_point_nodes(t, f"C{t - 1}" if t > 1 else None, persistence).items()
    }


def make_plans(node_count, regimens=("always", "never")):
    return {regimen: make_plan(regimen, node_count) for regimen in regimens}


def make_end_of_study_law(node_count, persistence, regimens=("always", "never")):
    outcome = reading(lambda L, A: expit(1.8 * L - 0.6 * A - 0.8), f"L{node_count}", f"A{node_count}")
    return Law(
        f"{node_count} nodes",
        about="The future depends on the past only through the last covariate and treatment.",
        **make_history_nodes(node_count, persistence),
        Y=Bernoulli(outcome, when=f"C{node_count}"),
        targets=make_targets("ey", {"": "Y"}, make_plans(node_count, regimens)),
    )


def make_event_law(node_count, persistence, competing=False, regimens=("always", "never")):
    """Y_t is the event, and D_t a competing one. Both are carried forward."""
    letters, nodes = "YD" if competing else "Y", {}
    for t in range(1, node_count + 1):
        previous_columns = [f"{letter}{t - 1}" for letter in letters]
        nodes |= make_time_point_nodes(
            t, reading(lambda *values: sum(values) == 0, *previous_columns) if t > 1 else None, persistence
        )
        hazards = [
            reading(lambda L, A: expit(1.5 * L - 0.6 * A - 2.3), f"L{t}", f"A{t}"),
            reading(lambda L, A, Y: (1 - Y) * expit(0.8 * L + 0.3 * A - 2.2), f"L{t}", f"A{t}", f"Y{t}"),
        ]
        for letter, previous, hazard in zip(letters, previous_columns, hazards, strict=False):
            carried_forward = reading(
                lambda previous, *values: np.where(sum(values) == 1, previous, np.nan), previous, *previous_columns
            )
            nodes[f"{letter}{t}"] = Bernoulli(hazard, when=f"C{t}", otherwise=carried_forward if t > 1 else np.nan)
    causes = {", relapse": "Y", ", death": "D"} if competing else {"": "Y"}
    columns = {f"{cause} @ t={t}": f"{letter}{t}" for cause, letter in causes.items() for t in range(1, node_count + 1)}
    targets = make_targets("cif" if competing else "risk", columns, make_plans(node_count, regimens))
    if not competing:
        time_lost = sum(targets[f"ate_regimen[always vs never @ t={t}]"] for t in range(1, node_count + 1))
        targets[f"rmst_regimen[always vs never @ t={node_count + 1}]"] = time_lost * -1
    return Law(f"{'two causes' if competing else 'one cause'}, {node_count} nodes", **nodes, targets=targets)


def make_repeated_outcome_law(node_count, persistence):
    """Each outcome drives the next treatment and the next outcome."""
    nodes = {}
    for t in range(1, node_count + 1):
        nodes |= make_time_point_nodes(t, f"C{t - 1}" if t > 1 else None, persistence, earlier_outcome=True)
        parents = [f"L{t}", f"A{t}", *[f"Y{t - 1}"] * (t > 1)]
        outcome = reading(lambda L, A, Y=0.5: expit(1.0 * L - 0.6 * A + 2.0 * Y - 1.2), *parents)
        nodes[f"Y{t}"] = Bernoulli(outcome, when=f"C{t}")
    columns = {f" @ t={t}": f"Y{t}" for t in range(1, node_count + 1)}
    return Law(f"repeated, {node_count} nodes", **nodes, targets=make_targets("ey", columns, make_plans(node_count)))


two_nodes = make_end_of_study_law(2, persistence=1.0, regimens=("always", "never", "rule"))

persistent = Law(
    "persistent confounder",
    about="The first covariate acts on the outcome directly, so both treatments are strongly confounded.",
    **make_history_nodes(2, persistence=1.0),
    Y=Bernoulli(lambda L1, L2, A1, A2: expit(1.5 * L1 + 1.2 * L2 - 0.3 * A1 - 0.5 * A2 - 1.0), when="C2"),
    targets=make_targets("ey", {"": "Y"}, make_plans(2)),
)

continuous = Law(
    "continuous covariates",
    about='The regimen "rule" treats exactly when the covariate is positive.',
    L1=Normal(breaks=[0]),
    A1=Bernoulli(lambda L1: expit(0.5 * L1)),
    C1=Bernoulli(lambda L1: expit(3 - 0.3 * L1)),
    L2=Normal(lambda L1, A1: 0.5 * L1 - 0.4 * A1, breaks=[0], when="C1"),
    A2=Bernoulli(lambda L2, A1: expit(0.5 * L2 + A1 - 0.5), when="C1"),
    C2=Bernoulli(lambda L2: expit(3 - 0.3 * L2), when="C1"),
    Y=Bernoulli(lambda L1, L2, A2: expit(0.3 * L1 + 0.6 * L2 - 0.5 * A2), when="C2"),
    targets=make_targets(
        "ey",
        {"": "Y"},
        make_plans(2) | {"rule": {"A1": lambda L1: L1 > 0, "A2": lambda L2: L2 > 0, "C1": 1, "C2": 1}},
    ),
)

DOSES, STEPS = ["high", "low", "standard"], ["keep", "raise", "stop"]

categorical = Law(
    "three arms",
    about="The two nodes have different levels. The second policy reads the arm that the first one drew.",
    L1=Bernoulli(0.5),
    A1=Categorical(lambda L1: [0.15 + 0.25 * L1, 0.55 - 0.25 * L1, 0.3], DOSES),
    C1=Bernoulli(lambda L1: expit(3.2 - 0.9 * L1)),
    L2=Bernoulli(lambda L1, A1: expit(1.2 * L1 - 0.8 * (A1 == "high") + 0.3 * (A1 == "low") - 0.4), when="C1"),
    A2=Categorical(lambda L2: [0.3, 0.2 + 0.3 * L2, 0.5 - 0.3 * L2], STEPS, when="C1"),
    C2=Bernoulli(lambda L2: expit(3.2 - 0.9 * L2), when="C1"),
    Y=Bernoulli(
        lambda L1, A1, L2, A2: expit(L1 + 1.2 * L2 - 0.4 * (A1 == "high") - 0.9 * (A2 == "raise") - 0.7),
        when="C2",
    ),
    targets=make_targets(
        "ey",
        {"": "Y"},
        {
            "never": {"A1": "low", "A2": "stop", "C1": 1, "C2": 1},
            "rule": {"A1": "standard", "A2": lambda L2: np.where(L2 == 1, "raise", "keep"), "C1": 1, "C2": 1},
            "mix": {
                "A1": Categorical([0.5, 0.25, 0.25], DOSES),
                "A2": Categorical(
                    lambda A1: [
                        0.25 + 0.25 * (A1 == "high"),
                        0.5 * (A1 != "high"),
                        0.25 + 0.25 * (A1 == "high"),
                    ],
                    STEPS,
                ),
                "C1": 1,
                "C2": 1,
            },
        },
    ),
)

weighted = Law(
    "weighted",
    about="Units with V = 1 are undersampled, weigh four times as much, and gain more from treatment.",
    V=Bernoulli(0.3, latent=True),
    weight=Computed(lambda V: 1 + 3 * V),
    **make_history_nodes(2, persistence=1.0),
    Y=Bernoulli(lambda V, L2, A2: expit(1.8 * L2 - (0.2 + V) * A2 - 0.6 * V - 0.4), when="C2"),
    weighted_Y=Computed(lambda weight, Y: weight * Y, when="C2", latent=True),
    targets={
        name: (target / mean("weight")).on_scale("identity")
        for name, target in make_targets("ey", {"": "weighted_Y"}, make_plans(2)).items()
    },
)

trial = Law(
    "sequential trial",
    about="The columns p1, p2, r1 and r2 hold the true probabilities of treatment and of staying.",
    L1=Bernoulli(0.5),
    p1=Computed(lambda L1: 0.3 + 0.4 * L1),
    A1=Bernoulli(lambda p1: p1),
    r1=Computed(lambda L1: 0.95 - 0.1 * L1),
    C1=Bernoulli(lambda r1: r1),
    L2=Bernoulli(lambda L1, A1: expit(1.6 * L1 - 0.7 * A1 - 0.4), when="C1"),
    p2=Computed(lambda L2: 0.3 + 0.4 * L2, when="C1"),
    A2=Bernoulli(lambda p2: p2, when="C1"),
    r2=Computed(lambda L2: 0.95 - 0.1 * L2, when="C1"),
    C2=Bernoulli(lambda r2: r2, when="C1"),
    Y=Bernoulli(lambda L1, L2, A2: expit(0.8 * L1 + 1.4 * L2 - 0.6 * A2 - 1.0), when="C2"),
    targets=make_targets("ey", {"": "Y"}, make_plans(2, ("always", "never", "rule"))),
)


def make_clustered_law(name, sizes):
    return Law(
        name,
        about="A latent effect U of each cluster changes how much the last treatment helps.",
        cluster_size=sizes,
        U=Normal(latent=True, cluster=True),
        **make_history_nodes(2, persistence=1.0),
        Y=Bernoulli(lambda U, L2, A2: expit(1.2 * L2 - 0.5 * A2 + 1.4 * U * (A2 - 0.5) - 0.4), when="C2"),
        targets=make_targets("ey", {"": "Y"}, make_plans(2)),
    )
