"""LTMLE is accurate for each cause's cumulative incidence, and matches R's lmtp."""

import numpy as np

from cleverly import evidence as ev
from registry.panels import make_event_law
from registry.sequential import MISSPECIFIED, STATIC, draw_seed, get_roles, make_estimator, make_lmtp_comparator

RELAPSE = ["cif_regimen[always, relapse @ t=2]"]


def fit_ltmle(data, rng, regressions="saturated", mechanism="saturated", n_folds=1, competing=True):
    """Saturated learners. With `competing` off, a death is treated as censoring, which is another estimand."""
    columns = get_roles(data)
    if not competing:
        for t in (1, 2):
            data = data.assign(**{f"C{t}": np.where(data[f"D{t}"] == 1, 0, data[f"C{t}"])})
        columns["outcome"].pop("death")
    return make_estimator(STATIC, regressions, mechanism, n_folds=n_folds, random_state=draw_seed(rng)).fit(
        data, **columns
    )


study = ev.Study(
    laws=[make_event_law(2, persistence=1.0, competing=True)],
    subject=ev.Method(fit_ltmle, name="LTMLE"),
    comparators=[make_lmtp_comparator("competing", 100, RELAPSE, about="The other cause is passed as `compete`.")],
    n=3000,
    seed=65,
    claims=[
        ev.Accuracy(comparators=False, replications=1200),
        ev.Accuracy(at={"n_folds": 5}, estimands=RELAPSE, comparators=False, replications=1000),
        ev.Agreement(),
        ev.Robustness(MISSPECIFIED, estimands=RELAPSE, replications=600),
        ev.Necessity("the competing cause", {"competing": False}, estimands=RELAPSE, replications=600),
    ],
    limits=["Two nodes. A saturated fit in sample does not move, so agreement says nothing of the targeting step."],
)
