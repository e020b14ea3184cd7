"""With two GLMs, stacking their equations restores the calibration of outcome-adaptive TMLE."""

from dataclasses import dataclass

from cleverly import CTMLE
from cleverly import evidence as ev
from cleverly.collaborative import uncorrected
from cleverly.learners import GLM
from registry.adaptive import OUTCOME_FORMULA, instrumented, surveyed

VARIANTS = {
    "in sample": {"n_folds": 1, "estimands": ("ey1", "ate", "rr", "par", "paf")},
    "five folds": {"n_folds": 5},
    "three splits": {"n_folds": 5, "repeats": 3},
    "cubic, bounded": {
        "n_folds": 1,
        "treatment_learner": GLM(formula="poly(logit(Q), 3)"),
        "g_bounds": (0.45, 0.55),
    },
    "band": {"n_folds": 5, "estimands": ("ey[0]", "ate")},
}


def fit_stacked(data, rng, variant="in sample"):
    """The outcome GLM is right, and holds the instrument. Each row also has the plug-in curve's standard error."""
    settings = {"outcome_learner": GLM(formula=OUTCOME_FORMULA), "treatment_learner": GLM(), "estimands": ("ate",)}
    result = CTMLE(strategy="oat", random_state=int(rng.integers(2**31)), **settings | VARIANTS[variant]).fit(
        data,
        outcome="Y",
        treatment="A",
        covariates=["W1", "W2", "W3"],
        weights="weight" if "weight" in data else None,
    )
    uncorrected_result, band = (
        uncorrected(result),
        {"critical_value": result.band.critical_value} if variant == "band" else {},
    )
    return {
        name: ev.Estimate.of(estimate, uncorrected=uncorrected_result[name].plugin_std_error, **band)
        for name, estimate in result.items()
    }


def with_uncorrected_std_error(draws):
    return draws.altered(stretch=draws.extras["uncorrected"] / draws.std_error)


@dataclass(frozen=True, kw_only=True)
class Correction(ev.Calibration):
    """The stacked interval is calibrated. The control is the same fits' uncorrected curve, which must be short."""

    def cells(self, source):
        yield next(super().cells(source))
        control_clause = ev.Clause(ev.measures.se_ratio, self.se_ratio[0], outside=True)
        yield ev.Cell(
            [source.but(extras=("uncorrected",), transform=with_uncorrected_std_error)],
            [control_clause],
            "uncorrected",
            "control",
        )


class JointCoverage(ev.Claim):
    """The band covers all the estimands at once. The control reads pointwise intervals jointly, and must not."""

    def scenario_cells(self, sources, comparators):
        band_sources = [source.but(extras=("critical_value",)) for source in sources]
        yield ev.Cell(band_sources, [ev.Clause(ev.measures.band_coverage, 0.92, 0.98)], "band", estimand="all")
        pointwise_clause = ev.Clause(ev.measures.pointwise_coverage, 0.95, outside=True)
        yield ev.Cell(sources, [pointwise_clause], "pointwise", "control", "all")


THREE_ARMS = {"laws": [surveyed], "at": {"variant": "band", "n": 1500}}

study = ev.Study(
    laws=[instrumented],
    subject=ev.Method(fit_stacked, name="stacked interval"),
    n=1000,
    seed=73,
    replications=5000,
    claims=[
        ev.Accuracy(estimands=["ey1", "ate", "rr", "par", "paf"]),
        ev.Accuracy(**THREE_ARMS),
        Correction(estimands=["ey1", "ate", "rr", "par", "paf"]),
        *(Correction(estimands=["ate"], at={"variant": name}) for name in list(VARIANTS)[1:4]),
        ev.Calibration(**THREE_ARMS),
        JointCoverage(**THREE_ARMS),
        ev.Testing(null={"effect": 0}, estimands=["ate"], replications=1000),
    ],
    limits=[
        "The outcome GLM is right. Under a wrong one the interval is for the estimator's own limit, which no cell "
        "measures.",
        "A binary outcome, at most three arms, and one or five folds.",
        "The band's critical value is not compared with a limit, since the curve is not the efficient one.",
    ],
)
