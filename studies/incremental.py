"""IPSI gives valid intervals, band and tests of no effect for odds tilts over time, and matches R's npcausal."""

from dataclasses import dataclass

from cleverly import evidence as ev
from cleverly.inference import Contrast, identity
from registry.sequential import MISSPECIFIED, draw_seed, get_roles, with_folds
from registry.tilts import GRID, complete, make_estimator

MEANS = [f"ey_regimen[{label}]" for label in GRID]
DOUBLED, LARGEST = ["ey_regimen[odds x2]"], ["ey_regimen[odds x4]"]
EFFECT = ["ate_regimen[odds x4 vs natural course]"]
TEST_SIZES = {"band": {"high": 0.05}, "contrasts": {"low": 0.02, "high": 0.10}}  # Kennedy's test is conservative


def fit(data, rng, regressions="linear", mechanism="glm", n_folds=5, report="intervals"):
    """Linear regressions and logistic mechanisms on five folds. "constant" fits an intercept only.

    `report` adds the band over the four means, or a test of no effect. "declared" passes off the sample's
    shares of treatment as a known mechanism, which drops the mechanism term from the curve.
    """
    columns = get_roles(data) | {"censoring": None}
    if report == "declared":
        parents = {"A1": data["L1"], "A2": 2 * data["L2"] + data["A1"], "A3": 2 * data["L3"] + data["A2"]}
        shares = {name: data[name].groupby(cell).transform("mean") for name, cell in parents.items()}
        columns["treatment_probabilities"] = shares
    result = make_estimator(GRID, regressions, mechanism, n_folds=n_folds, random_state=draw_seed(rng)).fit(
        data, **columns
    )
    extras = {}
    if report == "band":
        means = result.map({name: Contrast(identity, (name,)) for name in MEANS})
        extras = {"critical_value": means.band.critical_value}
    elif report == "tests":
        extras = {method: result.no_effect_test(method).pvalue for method in ("band", "contrasts")}
    if not extras:
        return result
    return {name: ev.Estimate.of(estimate, **extras) for name, estimate in result.items()}


@dataclass(frozen=True, kw_only=True)
class MechanismTerm(ev.Claim):
    """Calibration needs the mechanism term. The control treats a fitted mechanism as known, and must be caught."""

    def cells(self, source):
        too_small = ev.Clause(ev.measures.se_ratio, 0.93, outside=True)
        yield ev.Cell([source.at(report="declared")], [too_small], "without the term", "control")


@dataclass(frozen=True, kw_only=True)
class NoEffect(ev.Claim):
    """A test keeps its size at a sharp null. Controls: it rejects a small effect, and unadjusted confounding."""

    rejects: bool = False

    def cells(self, source):
        for test, size in TEST_SIZES.items():
            rate = ev.measures.share(
                "rejection", "rejection rate", lambda draws, *_, test=test: draws.extras[test] < 0.05
            )
            clause, role = (ev.Clause(rate, 0.80), "control") if self.rejects else (ev.Clause(rate, **size), "positive")
            yield ev.Cell([source.at(report="tests").but(extras=(test,))], [clause], f"{test} test", role)


BAND = {"report": "band", "n": 2000}
study = ev.Study(
    laws=[complete],
    subject=ev.Method(fit, name="IPSI"),
    comparators=[
        ev.RFunction(
            "npcausal.R",
            packages={"npcausal": "0.1.0"},
            settings={"deltas": list(GRID.values()), "labels": list(GRID)},
            send=with_folds,
            estimands=MEANS,
            replications=60,
            same_targeting=True,
            about="It has the same folds and models, so the two must make the same one-step correction.",
        )
    ],
    n=1000,
    seed=81,
    claims=[
        ev.Accuracy(at=BAND, comparators=False, replications=1600),
        ev.Agreement(at={"n": 500, "n_folds": 2}),
        ev.Calibration(at=BAND, estimands=DOUBLED + EFFECT, replications=5000),
        ev.Efficiency(at=BAND, estimands=LARGEST, replications=5000),
        ev.SimultaneousCoverage(at=BAND, estimands=MEANS, replications=5000),
        MechanismTerm(estimands=DOUBLED, replications=3000),
        NoEffect(at={"effect": 0.0}, estimands=EFFECT, replications=3000),
        NoEffect(at={"effect": 0.3}, rejects=True, estimands=EFFECT, replications=400),
        NoEffect(at={"effect": 0.0, "n": 4000} | MISSPECIFIED, rejects=True, estimands=EFFECT, replications=200),
        ev.Robustness(
            MISSPECIFIED,
            survives=[["regressions"]],
            breaks=[["mechanism"]],
            estimands=LARGEST,
            replications=800,
        ),
    ],
    limits=[
        "Three nodes with one binary covariate each, and no dropout. The mechanism's GLMs are right, and the "
        "regressions' nearly so.",
        "The band and the tests cover four declared factors, and no factor between them.",
        "A wrong mechanism is the control, even beside right regressions: the estimator is not doubly robust.",
    ],
)
