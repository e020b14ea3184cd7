"""Laws whose targets are projections, each beside the estimators' statement of the same working model."""

from itertools import product

import numpy as np

from cleverly import MSM, Incremental
from cleverly.evidence import Law, mean, projection, share
from registry import panels, tilts
from registry.sequential import get_roles

REGIMENS = {f"{first}{second}": (first, second) for first, second in product((0, 1), repeat=2)}
PLANS = [{"A1": first, "A2": second, "C1": 1, "C2": 1} for first, second in REGIMENS.values()]
DOSES = np.array([0, 1, 1, 2])


def make_projection_law(name, nodes, about, means, terms, link, weights=None):
    term_values = {f"msm_regimen[{term}]": values for term, values in terms.items()}
    return Law(name, about=about, **nodes, targets=projection(means, term_values, link, weights))


def make_msm(link, terms, design, weights=None):
    return MSM(design, terms, weights, link, design_kind="known", weights_kind="known")


def count_treated_nodes(regimen, horizon):
    return regimen[:horizon].count("1")


logit_dose = make_projection_law(
    "logit in the dose",
    panels.persistent.nodes,
    "The dose counts the treated nodes. The two regimens of dose one differ, so the model is not true.",
    [mean("Y", **plan) for plan in PLANS],
    {"intercept": 1, "dose": DOSES},
    "logit",
)
log_dose = make_projection_law(
    "log in the dose",
    panels.persistent.nodes,
    "A regimen's weight is one more than its dose.",
    [mean("Y", **plan) for plan in PLANS],
    {"intercept": 1, "dose": DOSES},
    "log",
    list(1.0 + DOSES),
)
modified = make_projection_law(
    "linear with a modifier",
    panels.persistent.nodes,
    "The first covariate modifies the slope.",
    [mean("Y", **plan).given(L1=level) for level in (0, 1) for plan in PLANS],
    {"intercept": 1, "dose": [*DOSES, *DOSES], "L1": np.repeat([0, 1], 4), "dose:L1": [0, 0, 0, 0, *DOSES]},
    "identity",
    [share(L1=level) for level in (0, 1) for _ in PLANS],
)
survival = make_projection_law(
    "logit risk over time",
    panels.make_event_law(2, persistence=1.0).nodes,
    "The dose counts the treated nodes up to the horizon.",
    [mean(column, **plan) for column in ("Y1", "Y2") for plan in PLANS],
    {"intercept": 1, "dose": [0, 0, 1, 1, *DOSES], "time": np.repeat([1, 2], 4)},
    "logit",
)
log_delta = make_projection_law(
    "linear in log delta",
    panels.persistent.nodes,
    "The plans multiply the odds of both treatments by 0.5, 1, 2 and 4.",
    [mean("Y", **plan) for plan in tilts.make_tilt_plans(panels.persistent.nodes, tilts.GRID).values()],
    {"intercept": 1, "log delta": np.log(list(tilts.GRID.values()))},
    "identity",
)

MODELS = {
    logit_dose.name: make_msm("logit", ["intercept", "dose"], lambda d, t, _: [1, count_treated_nodes(d, t)]),
    log_dose.name: make_msm(
        "log",
        ["intercept", "dose"],
        lambda d, t, _: [1, count_treated_nodes(d, t)],
        lambda d, t, _: 1 + count_treated_nodes(d, t),
    ),
    modified.name: make_msm(
        "identity",
        ["intercept", "dose", "L1", "dose:L1"],
        lambda d, t, V: [1, count_treated_nodes(d, t), V["L1"], count_treated_nodes(d, t) * V["L1"]],
    ),
    survival.name: make_msm("logit", ["intercept", "dose", "time"], lambda d, t, _: [1, count_treated_nodes(d, t), t]),
    log_delta.name: make_msm("identity", ["intercept", "log delta"], lambda d, t, _: [1, np.log(tilts.GRID[d])]),
}


def make_regimens(law):
    return [Incremental(delta) for delta in tilts.GRID.values()] if law.name == log_delta.name else REGIMENS


def get_roles_with_baseline(data):
    return get_roles(data) | {"baseline": ["L1"], "time_varying": [[], ["L2"]]}
