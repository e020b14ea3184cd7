"""LTMLE's cluster-robust intervals hold down to 20 clusters, in sample and cross-fitted, and match R's ltmle."""

from cleverly import evidence as ev
from registry.panels import make_clustered_law
from registry.sequential import fit_static_regimens, make_ltmle_comparator

ATE = ["ate_regimen[always vs never]"]
equal, unequal = make_clustered_law("clusters of 40", 40), make_clustered_law("clusters of 20 and 60", [20, 60])


def fit_ltmle(data, rng, id="cluster", n_folds=1, plug_in=False):
    """Main-terms GLMs. n = 800 is 20 clusters and n = 1,200 is 30, so both use the t reference.

    `plug_in` also fits the untargeted g-formula, against which the agreement with R is measured.
    """
    return fit_static_regimens(data, rng, n_folds, plug_in, id=id)


study = ev.Study(
    laws=[equal],
    subject=ev.Method(fit_ltmle, name="LTMLE"),
    comparators=[make_ltmle_comparator(100)],
    n=1200,
    seed=69,
    claims=[
        ev.Accuracy(comparators=False, replications=1600),
        ev.Accuracy(at={"n": 800}, estimands=ATE, comparators=False, replications=2400),
        ev.Accuracy(laws=[unequal], at={"n": 800, "n_folds": 5}, estimands=ATE, comparators=False, replications=2400),
        ev.Agreement(at={"plug_in": True}),
        ev.Clusters({"id": None}, estimands=ATE, replications=4000),
    ],
    limits=["Two nodes and parametric learners. A cluster's size says nothing about its outcomes."],
)
