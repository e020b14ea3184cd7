"""IPSI is accurate with dropout, three levels and repeated outcomes, and in the other designs that it takes."""

from cleverly import IPSI, LTMLE, SDR
from cleverly import evidence as ev
from registry import tilts
from registry.sequential import draw_seed, get_roles

UP, UP_EFFECT = ["ey_regimen[up @ t=2]"], ["ate_regimen[up vs natural course @ t=2]"]
DOUBLED, EFFECT = ["ey_regimen[odds x2]"], ["ate_regimen[odds x2 vs natural course]"]
DESIGNS = {
    tilts.trial.name: {"treatment_probabilities": {"A1": "p1", "A2": "p2"}},
    tilts.weighted.name: {"weights": "weight"},
    tilts.clustered.name: {"id": "cluster"},
    tilts.point.name: {"censoring": None},
}


def fit(data, rng, law, regressions="linear", retention="glm", kind="IPSI", ignore=""):
    """Linear regressions and logistic mechanisms on two folds, but cell means at the single node.

    "constant" fits an intercept only. `ignore` names a role that is left out.
    """
    has_three_levels = law.name == tilts.three_levels.name
    columns = get_roles(data, repeated=has_three_levels) | DESIGNS.get(law.name, {})
    columns = tilts.BASELINE_TREATMENT_ROLES if law.name == tilts.baseline_treatment.name else columns
    estimator = tilts.make_estimator(
        tilts.BY_LEVEL if has_three_levels else tilts.DOUBLED,
        regressions,
        "saturated" if law.name == tilts.point.name else "glm",
        retention,
        {"IPSI": IPSI, "LTMLE": LTMLE, "SDR": SDR}[kind],
        random_state=draw_seed(rng),
    )
    return estimator.fit(data, **{role: value for role, value in columns.items() if role != ignore})


study = ev.Study(
    laws=[tilts.three_levels],
    subject=ev.Method(fit, name="IPSI"),
    n=2000,
    seed=82,
    replications=1000,
    claims=[
        ev.Accuracy(replications=1600),
        ev.Calibration(estimands=UP_EFFECT, replications=4000),
        ev.Efficiency(estimands=UP, replications=4000),
        ev.Robustness({"regressions": "constant", "retention": "constant"}, estimands=UP, replications=3200),
        ev.Accuracy(laws=[tilts.competing], estimands=[name for name in tilts.competing.targets if "t=2" in name]),
        ev.Accuracy(laws=[tilts.point, tilts.trial, tilts.clustered, tilts.weighted], estimands=DOUBLED + EFFECT),
        ev.Accuracy(
            laws=[tilts.baseline_treatment],
            estimands=[name for name in tilts.baseline_treatment.targets if "t=2" in name],
        ),
        ev.Accuracy(laws=[tilts.trial], at={"kind": "LTMLE"}, estimands=EFFECT),
        ev.Accuracy(laws=[tilts.trial], at={"kind": "SDR"}, estimands=EFFECT),
        ev.Necessity("weights", {"ignore": "weights"}, laws=[tilts.weighted], estimands=DOUBLED, replications=800),
    ],
    amendments=[
        ev.Amendment(
            "extension",
            "Unresolved at 800.",
            cells="robustness *regressions=constant / *regressions wrong",
            to=3200,
        )
    ],
    limits=[
        "At most two nodes. The mechanisms' models are right, and the regressions' nearly so.",
        "LTMLE and SDR appear only where the tilted mechanism is known. They refuse an estimated one.",
        "There is no comparator: npcausal takes neither dropout nor a third level.",
    ],
)
