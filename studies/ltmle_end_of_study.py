"""In-sample LTMLE over five nodes is accurate, efficient and doubly robust, and matches R's ltmle."""

from cleverly import evidence as ev
from registry.panels import make_end_of_study_law
from registry.sequential import (
    MISSPECIFIED,
    STATIC,
    get_roles,
    make_estimator,
    make_ltmle_comparator,
    with_plug_in_estimates,
)

ATE = ["ate_regimen[always vs never]"]


def fit_ltmle(data, regressions="glm", mechanism="glm", plug_in=False):
    """Main-terms GLMs, which are correctly specified, fitted in sample. "constant" fits an intercept only.

    `plug_in` also fits the untargeted g-formula, against which the agreement with R is measured.
    """
    result = make_estimator(STATIC, regressions, mechanism).fit(data, **get_roles(data))
    return with_plug_in_estimates(result, fit_ltmle(data, mechanism="constant")) if plug_in else result


study = ev.Study(
    laws=[make_end_of_study_law(5, persistence=3.4)],
    subject=ev.Method(fit_ltmle, name="LTMLE"),
    comparators=[make_ltmle_comparator(100)],
    n=2000,
    seed=61,
    claims=[
        ev.Accuracy(comparators=False, replications=2400),
        ev.Agreement(at={"plug_in": True}),
        ev.Efficiency(estimands=ATE, replications=2400),
        ev.Robustness(MISSPECIFIED, estimands=ATE, replications=600),
    ],
    limits=["One binary covariate at each node, and a treatment that mostly persists, so no bound binds."],
)
