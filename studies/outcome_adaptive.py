"""Outcome-adaptive TMLE is unbiased and matches R drtmle, and its plug-in standard error is too short."""

from dataclasses import dataclass

import numpy as np

from cleverly import CTMLE, TMLE, Predictions
from cleverly import evidence as ev
from cleverly.collaborative import uncorrected
from cleverly.learners import GLM, Constant
from registry.adaptive import OUTCOME_FORMULA, compute_risk, doubly_missing, instrumented

BOUND = 0.01


def fit_outcome_adaptive(data, rng, design="per_arm", outcome="right", mechanism="right", n_folds=1):
    """GLMs, with the plug-in curve's standard error read as if it were an interval. A "pinned" outcome regression
    is the true one, and a wrong one omits W1. The design "covariates" is plain TMLE with the full mechanism.
    """
    roles = {"outcome": "Y", "treatment": "A", "covariates": ["W1", "W2", "W3"]}
    formula = OUTCOME_FORMULA if outcome == "right" else "A * (W2 + W3)"
    if "S" in data:
        roles |= {"strata": "S", "delta": "Delta", "treatment_delta": "Recorded"}
        formula += " + A * S"
    if outcome == "pinned":
        roles["predictions"] = Predictions(np.array([compute_risk(data.W1, data.W2, arm) for arm in (0, 1)]).T)
    settings = {
        "outcome_learner": GLM(formula=formula),
        "treatment_learner": GLM() if mechanism == "right" else Constant(),
        "missingness_learner": GLM(),
        "n_folds": n_folds,
        "g_bounds": BOUND,
        "random_state": int(rng.integers(2**31)),
    }
    if design == "covariates":
        result = TMLE(**settings).fit(data, **roles)
    else:
        result = uncorrected(CTMLE(strategy="oat", oat_design=design, **settings).fit(data, **roles))
    return {
        name: ev.Estimate(estimate.estimate, estimate.plugin_std_error, initial_estimate=estimate.initial_estimate)
        for name, estimate in result.items()
    }


class PointEstimate(ev.Claim):
    """Estimates centre on the truth, whatever their standard errors do."""

    def cells(self, source):
        yield ev.Cell([source], [ev.Clause(ev.measures.bias, -0.25, 0.25)])


@dataclass(frozen=True, kw_only=True)
class Precision(ev.Claim):
    """Leaving the instrument out of the mechanism gives a smaller error than plain TMLE has."""

    def cells(self, source):
        yield ev.Cell([source, source.at(design="covariates")], [ev.Clause(ev.measures.rmse_ratio, high=0.99)])


UNDERCOVERAGE_REASON = (
    "The plug-in curve treats the outcome regression as fixed where it makes the mechanism's design, and so omits "
    "a first-order term. With that regression pinned to the truth the same curve is calibrated. `CTMLE` withholds "
    "this interval, and the study outcome-adaptive-stacked measures the corrected one."
)
UNDERCOVERAGE = ev.Reporting(UNDERCOVERAGE_REASON, {"se_ratio": 0.78, "coverage": 0.86})
UNDERCOVERAGE_CELLS = ev.Reporting(UNDERCOVERAGE_REASON, UNDERCOVERAGE.worst, cells="*TMLE")
MEANS = ["ey0", "ey1"]

study = ev.Study(
    laws=[instrumented],
    subject=ev.Method(fit_outcome_adaptive, name="outcome-adaptive TMLE"),
    comparators=[
        ev.RFunction(
            "drtmle_adaptive.R",
            name="R drtmle",
            packages={"drtmle": "1.1.2"},
            settings={"design": "per_arm", "formula": OUTCOME_FORMULA, "tolg": BOUND},
            estimands=[*MEANS, "ate"],
            replications=100,
            same_targeting=True,
            about="`drtmle(adapt_g = TRUE)`, called once for each arm or once for both. It is given only the data.",
        )
    ],
    n=1000,
    seed=72,
    claims=[
        ev.Accuracy(comparators=False, estimands=["ate"], replications=2400, reporting=UNDERCOVERAGE),
        ev.Agreement(estimands=MEANS, replications=100),
        ev.Agreement(estimands=[*MEANS, "ate"], replications=100, at={"design": "shared"}),
        ev.Calibration(estimands=["ate"], replications=2400, reporting=UNDERCOVERAGE_CELLS),
        ev.Calibration(estimands=["ate"], replications=1600, reporting=UNDERCOVERAGE_CELLS, at={"n": 4000}),
        ev.Calibration(estimands=["ate"], replications=4000, at={"outcome": "pinned"}),
        PointEstimate(estimands=[*MEANS, "ate"], replications=800),
        PointEstimate(estimands=["ate"], replications=800, at={"design": "shared", "n_folds": 5}),
        PointEstimate(laws=[doubly_missing], replications=800, at={"n": 2000, "n_folds": 2}),
        Precision(estimands=["ate"], replications=2400),
        ev.Robustness(
            wrong={"outcome": "omits W1", "mechanism": "constant"},
            survives=[["mechanism"]],
            breaks=[["outcome"]],
            estimands=["ate"],
        ),
    ],
    limits=[
        "The learners are GLMs, so that R fits the same ones. The curve is the one that any learner would get.",
        "The instrument was made strong enough to show the shortfall, whose size depends on the law.",
        "The estimate needs a right outcome regression. It is not doubly robust.",
    ],
)
