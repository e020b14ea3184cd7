"""With known treatment and censoring probabilities, LTMLE is valid under a wrong regression, as R's ltmle is."""

from cleverly import evidence as ev
from registry.panels import trial
from registry.sequential import WITH_RULE, get_roles, make_estimator, make_ltmle_comparator, with_plug_in_estimates

ATE = ["ate_regimen[always vs never]"]
KNOWN = {
    "treatment_probabilities": {"A1": "p1", "A2": "p2"},
    "censoring_probabilities": {"C1": "r1", "C2": "r2"},
}


def fit_ltmle(data, regressions="glm", declared=True, plug_in=False):
    """The mechanism learner is an intercept only, so it is wrong wherever `declared` is off.

    `plug_in` also fits the untargeted g-formula, against which the agreement with R is measured.
    """
    result = make_estimator(WITH_RULE, regressions, "constant").fit(
        data, **get_roles(data), **(KNOWN if declared else {})
    )
    return with_plug_in_estimates(result, fit_ltmle(data, declared=False)) if plug_in else result


study = ev.Study(
    laws=[trial],
    subject=ev.Method(fit_ltmle, name="LTMLE"),
    comparators=[make_ltmle_comparator(100, regimens=["always", "rule"])],
    n=1000,
    seed=68,
    claims=[
        ev.Accuracy(comparators=False, replications=1200),
        ev.Agreement(at={"plug_in": True}),
        ev.Calibration(at={"regressions": "constant"}, estimands=ATE, replications=8000),
        ev.Necessity(
            "the known mechanism",
            {"declared": False},
            at={"regressions": "constant"},
            estimands=ATE,
            replications=600,
        ),
    ],
    limits=["Two nodes, with every treatment and censoring probability declared."],
)
