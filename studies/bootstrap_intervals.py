"""The full-refit bootstrap gives valid percentile and BCa intervals for ratios and RMST, and a valid band."""

from cleverly import evidence as ev
from registry.resampled import (
    CURVES,
    DERIVED,
    BcaInterval,
    NoCureForBias,
    PercentileInterval,
    StudentisedBand,
    compute_bca_distances,
    two_periods,
)
from registry.sequential import STATIC, draw_seed, make_estimator

# With 119 draws the percentile limits are, on average, the 3.3% and 96.7% points. So the count is sized for a
# coverage of 0.931, not 0.95.
REPLICATIONS = 2200
SMALLEST_RISK = "risk_regimen[always @ t=1]"


def fit_bootstrap(data, rng, learner="saturated", draws=119):
    """In-sample LTMLE, refitted on each resample of rows.

    A ratio or restricted mean reports the bootstrap's standard error and percentile interval. A point of a
    curve reports its Wald standard error, with the critical value of the bootstrap band.
    """
    settings = {"n_bootstrap": draws, "simultaneous": True, "random_state": draw_seed(rng), "progress": False}
    result = make_estimator(STATIC, learner, learner, **settings).fit(
        data, outcome=["Y1", "Y2"], treatment="A", baseline=["W"]
    )
    critical_value = result.bootstrap_band.critical_value
    derived = [
        result.ratio("risk_regimen[always @ t=2]", "risk_regimen[never @ t=2]"),
        result.rmst("always", 3),
        result.rmst("always", 3, reference="never"),
    ]
    uncertainties = [(estimate, estimate.std_error, None) for estimate in result.values()]
    uncertainties += [(estimate, estimate.bootstrap.std_error, estimate.bootstrap.ci) for estimate in derived]
    return {
        estimate.name: ev.Estimate(
            estimate.estimate, *uncertainty, critical_value=critical_value, **compute_bca_distances(estimate)
        )
        for estimate, *uncertainty in uncertainties
    }


study = ev.Study(
    laws=[two_periods],
    subject=ev.Method(fit_bootstrap, name="LTMLE bootstrap"),
    n=400,
    seed=91,
    replications=REPLICATIONS,
    claims=[
        ev.Accuracy(estimands=list(DERIVED)),
        PercentileInterval(estimands=list(DERIVED)),
        BcaInterval(estimands=[*DERIVED, SMALLEST_RISK]),
        StudentisedBand(estimands=list(CURVES)),
        NoCureForBias(at={"learner": "constant", "draws": 39}, estimands=list(DERIVED)[:1], replications=100),
    ],
    limits=[
        "400 rows, one binary covariate, one decision and two periods, with saturated learners in sample.",
        "119 draws for each fit, far fewer than an analysis should use. That alone costs the percentile "
        "interval about 0.016 of coverage.",
        "Rows are resampled. The cluster bootstrap, cross-fitting and data-adaptive learners have no evidence here.",
    ],
)
