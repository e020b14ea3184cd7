"""Laws with doses and vector treatments. Each policy is stated here for the law, and again in its study."""

import numpy as np
from scipy.special import expit

from cleverly import LTMLE, SDR
from cleverly import evidence as ev
from cleverly.learners import GLM, CellMeans, Constant

LEARNERS = {"linear": GLM("gaussian"), "logistic": GLM(), "saturated": CellMeans(), "constant": Constant()}


def make_policy_targets(family, means):
    """Each policy's mean, and its difference from the natural course."""
    return {f"ey_{family}[{label}]": mean for label, mean in means.items()} | {
        f"ate_{family}[{label} vs natural]": mean - ev.mean("Y") for label, mean in means.items()
    }


def apply_capped_shift(dose, delta, cap):
    return np.where(dose + delta <= cap, dose + delta, dose)


two_doses = ev.Law(
    "two doses",
    W=ev.Bernoulli(0.5),
    A1=ev.Normal(lambda W: 2.6 + 0.8 * W, breaks=[3.5]),
    L2=ev.Normal(lambda W, A1: 0.5 * A1 - 0.4 * W - 1.3),
    A2=ev.Normal(lambda A1, L2: 2.1 + 0.3 * A1 + 0.4 * L2),
    Y=ev.Normal(lambda W, A1, L2, A2: 0.6 * W + 0.3 * A1 + 0.5 * L2 + 0.4 * A2),
    targets=make_policy_targets(
        "regimen",
        {
            "shift": ev.mean("Y", A1=lambda A1: A1 + 0.3, A2=lambda A2: A2 + 0.3),
            "capped": ev.mean("Y", A1=lambda A1: apply_capped_shift(A1, 0.5, 4), A2=lambda A2: A2 + 0.2),
            "scale": ev.mean("Y", A1=lambda A1: 0.92 * A1, A2=lambda A2: 0.92 * A2),
        },
    ),
)


def make_vector_plans(flag, dose):
    """One vector plan for both nodes, from functions of the node's natural flag and dose."""
    return (
        {"F1": ev.Bernoulli(lambda F1: flag(F1)), "D1": lambda F1, D1: dose(F1, D1)},
        {"F2": ev.Bernoulli(lambda F2: flag(F2)), "D2": lambda F2, D2: dose(F2, D2)},
    )


FIRST_FLAG = {"W": ev.Bernoulli(0.5), "F1": ev.Bernoulli(lambda W: expit(0.8 * W - 0.4))}
flag_and_dose = ev.Law(
    "flag and dose",
    **FIRST_FLAG,
    D1=ev.Normal(lambda W, F1: 0.5 * W + 0.5 * F1 - 0.5),
    F2=ev.Bernoulli(lambda F1, D1: expit(0.6 * F1 + 0.4 * D1 - 0.3)),
    D2=ev.Normal(lambda D1, F2: 0.4 * D1 + 0.5 * F2),
    Y=ev.Normal(lambda W, F1, D1, F2, D2: 0.6 * W + 0.4 * F1 + 0.3 * D1 + 0.5 * F2 + 0.4 * D2),
    targets=make_policy_targets(
        "regimen",
        {
            "shift": ev.mean("Y", *make_vector_plans(lambda f: f, lambda f, d: d + 0.3)),
            "gated": ev.mean("Y", *make_vector_plans(lambda f: 0.25 + 0.75 * f, lambda f, d: d + 0.4 * f)),
        },
    ),
)
flag_and_level = ev.Law(
    "flag and level",
    **FIRST_FLAG,
    D1=ev.Bernoulli(lambda W, F1: expit(0.5 * W - 0.6 * F1)),
    F2=ev.Bernoulli(lambda F1, D1: expit(0.6 * F1 + 0.4 * D1 - 0.5)),
    D2=ev.Bernoulli(lambda D1, F2: expit(0.5 * D1 - 0.5 * F2)),
    Y=ev.Normal(lambda W, F1, D1, F2, D2: 0.6 * W + 0.4 * F1 + 0.5 * D1 * F1 + 0.5 * F2 + 0.6 * D2),
    targets=make_policy_targets(
        "regimen",
        {"gated": ev.mean("Y", *make_vector_plans(lambda f: 0.25 + 0.75 * f, lambda f, d: np.maximum(d, f)))},
    ),
)


def make_dose_law(name, dose):
    """An outcome that no linear model fits, under a shift of one half that stops at four."""
    return ev.Law(
        name,
        W=ev.Uniform(-1.5, 1.5),
        **{f"Z{j}": ev.Normal() for j in (1, 2, 3)},  # covariates that do nothing
        A=dose,
        Y=ev.Normal(lambda W, A: np.sin(1.5 * A) + 0.3 * A * (1 + W) + W**2),
        targets=make_policy_targets("policy", {"capped": ev.mean("Y", A=lambda A: apply_capped_shift(A, 0.5, 4))}),
    )


ONE_DOSE = [
    make_dose_law("normal dose", ev.Normal(lambda W: 2.5 + 0.6 * W, breaks=[3.5])),
    make_dose_law("curved dose", ev.Normal(lambda W: 1.8 + W**2, lambda W: np.exp(0.25 * W), breaks=[3.5])),
    make_dose_law("skewed dose", ev.Beta(lambda W: expit(0.4 * W - 0.7), 7, (0, 7), breaks=[3.5])),
]


def make_estimator(regimens, estimator, regressions, mechanism, rng, **settings):
    """The natural course comes first, so it is the reference."""
    learners = dict.fromkeys(("outcome_learner", "pseudo_learner"), LEARNERS[regressions])
    return {"LTMLE": LTMLE, "SDR": SDR}[estimator](
        regimens,
        **learners,
        treatment_learner=LEARNERS[mechanism],
        simultaneous=False,
        random_state=int(rng.integers(2**31)),
        **settings,
    )


def make_lmtp_comparator(function, estimand, replications, **options):
    return ev.RFunction(
        "lmtp_policies.R",
        function,
        packages={"lmtp": "1.5.3"},
        estimands=[estimand],
        replications=replications,
        **options,
    )
