"""LTMLE is accurate for an outcome measured at every node, and matches R's ltmle at each horizon."""

from cleverly import SDR
from cleverly import evidence as ev
from cleverly.learners import GLM
from registry.panels import make_repeated_outcome_law
from registry.sequential import STATIC, get_roles, make_estimator, make_ltmle_comparator, with_plug_in_estimates

LAST = ["ate_regimen[always vs never @ t=3]"]


def fit_ltmle(data, history=True, kind="LTMLE", plug_in=False):
    """Main-terms GLMs in sample. With `history` off, the last outcome is fitted without the earlier ones.

    `plug_in` also fits the untargeted g-formula, against which the agreement with R is measured.
    """
    columns = get_roles(data, repeated=True)
    if not history:
        last = make_estimator(STATIC).fit(data, **columns | {"outcome": "Y3"})
        return {LAST[0]: last["ate_regimen[always vs never]"]}
    changes = {"kind": SDR, "pseudo_learner": GLM("gaussian")} if kind == "SDR" else {}
    result = make_estimator(STATIC, **changes).fit(data, **columns)
    if plug_in:
        return with_plug_in_estimates(result, make_estimator(STATIC, mechanism="constant").fit(data, **columns))
    return result


study = ev.Study(
    laws=[make_repeated_outcome_law(3, persistence=2.5)],
    subject=ev.Method(fit_ltmle, name="LTMLE"),
    comparators=[make_ltmle_comparator(100, ["ate_regimen[always vs never @ t=2]", *LAST], horizons=[2, 3])],
    n=2000,
    seed=70,
    claims=[
        ev.Accuracy(comparators=False, replications=1200),
        ev.Accuracy(at={"kind": "SDR"}, estimands=LAST, comparators=False, replications=1000),
        ev.Agreement(at={"plug_in": True}),
        ev.Necessity("earlier outcomes in the history", {"history": False}, estimands=LAST, replications=600),
    ],
    limits=["A binary outcome at three nodes. The mechanism's GLMs are right, and the regressions' nearly so."],
)
