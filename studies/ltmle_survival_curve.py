"""LTMLE gives a survival curve with valid intervals, band and restricted mean, and matches R's ltmle."""

from cleverly import evidence as ev
from cleverly.inference import Contrast, identity
from registry.panels import make_event_law
from registry.sequential import (
    MISSPECIFIED,
    STATIC,
    draw_seed,
    get_roles,
    make_estimator,
    make_ltmle_comparator,
    with_plug_in_estimates,
)

CURVE = [f"ate_regimen[always vs never @ t={t}]" for t in (1, 2, 3)]
LAST = ["risk_regimen[always @ t=3]", "risk_regimen[never @ t=3]", CURVE[-1]]


def fit_ltmle(data, rng, regressions="glm", mechanism="glm", plug_in=False):
    """Main-terms GLMs, which are correctly specified, fitted in sample. The band is over the three contrasts.

    `plug_in` also fits the untargeted g-formula, against which the agreement with R is measured.
    """
    settings = {"simultaneous": True, "random_state": draw_seed(rng)}
    result = make_estimator(STATIC, regressions, mechanism, **settings).fit(data, **get_roles(data))
    if plug_in:
        return with_plug_in_estimates(result, make_estimator(STATIC, mechanism="constant").fit(data, **get_roles(data)))
    critical_value = result.map({name: Contrast(identity, (name,)) for name in CURVE}).band.critical_value
    return {
        estimate.name: ev.Estimate.of(estimate, critical_value=critical_value)
        for estimate in [*result.values(), result.rmst("always", 4, reference="never")]
    }


study = ev.Study(
    laws=[make_event_law(3, persistence=3.0)],
    subject=ev.Method(fit_ltmle, name="LTMLE"),
    comparators=[make_ltmle_comparator(100, [CURVE[1], *LAST], horizons=[2, 3], survival=True)],
    n=2000,
    seed=62,
    claims=[
        ev.Accuracy(comparators=False, replications=1200),
        ev.Agreement(at={"plug_in": True}),
        ev.SimultaneousCoverage(estimands=CURVE, replications=4000),
        ev.Robustness(MISSPECIFIED, estimands=CURVE[-1:], replications=600),
    ],
    limits=["Three nodes with one binary covariate each, and events at every node."],
)
