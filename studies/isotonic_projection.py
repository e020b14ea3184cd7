"""The isotonic projection removes every decrease, costs no accuracy, and keeps the band's coverage."""

from dataclasses import dataclass

import numpy as np

from cleverly import evidence as ev
from registry.hazards import get_roles, make_nonmonotone_estimator, nearly_flat
from registry.monotone import NeverDecreases, compute_largest_decrease
from registry.sequential import draw_seed

FIRST_RISK = ["risk_regimen[never @ t=1]"]


def fit_ltmle(data, rng, law, isotonic=True):
    """Iterated means with a GLM at each horizon and a constant before it, so that the horizons' errors differ.

    It also reports what the projection did to the band, and to the largest error over the levels.
    """
    result = make_nonmonotone_estimator(isotonic=isotonic, random_state=draw_seed(rng)).fit(data, **get_roles(data))
    extras = {"fall": compute_largest_decrease(result)}
    if isotonic:
        truths = np.array([law.truth(name).value for name in result])
        lower, upper = np.array(list(result.band.values())).T
        margins = result.band.critical_value * np.array([estimate.std_error for estimate in result.values()])
        levels = [parameter.reference is None for parameter in result.parameters.values()]
        before, after = np.abs([result.unprojected - truths, result.estimates - truths])
        extras |= {
            "covers": float(((lower <= truths) & (truths <= upper)).all()),
            "covered_before": float((before <= margins).all()),
            "added_width": (upper - lower).sum() - 2 * margins.sum(),
            "added_error": after[levels].max() - before[levels].max(),
            "added_squares": (after[levels] ** 2).sum() - (before[levels] ** 2).sum(),
        }
    return {name: ev.Estimate.of(estimate, **extras) for name, estimate in result.items()}


@dataclass(frozen=True, kw_only=True)
class ProjectedBand(ev.Claim):
    """The projected band covers all estimands at once. The control reads pointwise intervals jointly."""

    def scenario_cells(self, sources, comparators):
        covers = ev.measures.share(
            "joint_coverage", "joint coverage", lambda draws: draws.extras["covers"] == 1, ideal=0.95
        )
        estimand_label = f"all {len(sources)}"
        yield ev.Cell(
            [sources[0].but(extras=("covers",))], [ev.Clause(covers, 0.92, 0.98)], "band", estimand=estimand_label
        )
        pointwise_clause = ev.Clause(ev.measures.pointwise_coverage, 0.95, outside=True)
        yield ev.Cell(sources, [pointwise_clause], "pointwise", "control", estimand_label)


@dataclass(frozen=True, kw_only=True)
class NeverWorse(ev.Claim):
    """No replication loses coverage, widens its band or adds to its largest error; squared error falls."""

    def cells(self, source):
        def make_maximum_clause(name, label):
            return ev.Clause(ev.measures.largest(name, label, lambda draws: draws.extras[name]), high=1e-12)

        coverage_loss = ev.measures.largest(
            "lost", "coverage lost", lambda draws: draws.extras["covered_before"] - draws.extras["covers"]
        )
        squares = ev.measures.average(
            "added_squares", "added squared error", lambda draws: draws.extras["added_squares"]
        )
        clauses = [
            ev.Clause(coverage_loss, high=0.0),
            make_maximum_clause("added_width", "most added to the band's width"),
            make_maximum_clause("added_error", "most added to the largest error"),
            ev.Clause(squares, high=-1e-7),
        ]
        extra_names = ("covers", "covered_before", "added_width", "added_error", "added_squares")
        yield ev.Cell([source.but(extras=extra_names)], clauses, estimand="every curve")


study = ev.Study(
    laws=[nearly_flat],
    subject=ev.Method(fit_ltmle, name="projected LTMLE"),
    n=4000,
    seed=93,
    replications=2400,
    claims=[
        ev.Accuracy(),
        ProjectedBand(),
        NeverWorse(estimands=FIRST_RISK),
        NeverDecreases({"isotonic": False}, "no projection", estimands=FIRST_RISK),
    ],
    limits=[
        "The true curve rises strictly, though by under a standard error at the second visit. Where it is "
        "exactly flat the node has no event, and the interval is withheld.",
        "The learners are chosen to make decreases common. With one GLM throughout they are rare.",
    ],
)
