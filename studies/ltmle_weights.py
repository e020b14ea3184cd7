"""With observation weights LTMLE estimates the weighted population's mean, and matches R's ltmle."""

from cleverly import evidence as ev
from registry.panels import weighted
from registry.sequential import fit_static_regimens, make_ltmle_comparator

ATE = ["ate_regimen[always vs never]"]


def fit_ltmle(data, rng, weights="weight", n_folds=1, plug_in=False):
    """Main-terms GLMs. The weights depend on a variable that no learner sees.

    `plug_in` also fits the untargeted g-formula, against which the agreement with R is measured.
    """
    return fit_static_regimens(data, rng, n_folds, plug_in, weights=weights)


study = ev.Study(
    laws=[weighted],
    subject=ev.Method(fit_ltmle, name="LTMLE"),
    comparators=[make_ltmle_comparator(100)],
    n=2000,
    seed=67,
    claims=[
        ev.Accuracy(comparators=False, replications=1200),
        ev.Accuracy(at={"n_folds": 5}, estimands=ATE, comparators=False, replications=1000),
        ev.Agreement(at={"plug_in": True}),
        ev.Calibration(estimands=ATE, replications=4000),
        ev.Necessity("weights", {"weights": None}, estimands=ATE, replications=600),
    ],
    limits=["Two nodes, and known weights of 1 and 4."],
)
