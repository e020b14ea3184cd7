"""Cross-fitted SDR is accurate and sequentially doubly robust where LTMLE is not, and agrees with R's lmtp."""

from cleverly import LTMLE, SDR
from cleverly import evidence as ev
from registry.panels import persistent
from registry.sequential import LEARNERS, STATIC, draw_seed, get_roles, make_estimator, make_lmtp_sdr_comparator

ALWAYS = ["ey_regimen[always]"]
MISSPECIFIED = dict.fromkeys(["first_regression", "last_regression", "first_mechanism", "last_mechanism"], "constant")
CROSSED = ["first_mechanism", "last_regression"]


def fit_sdr(
    data,
    rng,
    first_regression="saturated",
    last_regression="saturated",
    first_mechanism="saturated",
    last_mechanism="saturated",
    transform=True,
):
    """Saturated learners on five folds. "constant" fits an intercept only. With `transform` off, it is LTMLE."""
    regressions = [LEARNERS[first_regression], LEARNERS[last_regression]]
    mechanism = [LEARNERS[first_mechanism], LEARNERS[last_mechanism]]
    estimator = make_estimator(
        STATIC, regressions, mechanism, SDR if transform else LTMLE, n_folds=5, random_state=draw_seed(rng)
    )
    return estimator.fit(data, **get_roles(data))


study = ev.Study(
    laws=[persistent],
    subject=ev.Method(fit_sdr, name="SDR"),
    comparators=[
        make_lmtp_sdr_comparator(
            ALWAYS,
            about="It has the same folds. Its training rows read out-of-fold ratios, and ours their own fold's.",
        )
    ],
    n=2000,
    seed=66,
    claims=[
        ev.Accuracy(comparators=False, replications=2400),
        ev.Agreement(),
        ev.Efficiency(estimands=ALWAYS, replications=5000),
        ev.Robustness(
            MISSPECIFIED,
            survives=[CROSSED, ["first_regression", "last_mechanism"]],
            breaks=[["first_regression", "first_mechanism"], ["last_regression", "last_mechanism"]],
            estimands=ALWAYS,
            replications=800,
        ),
        ev.Necessity(
            "the transform",
            {"transform": False},
            at=dict.fromkeys(CROSSED, "constant"),
            estimands=ALWAYS,
            replications=800,
        ),
    ],
    limits=["Two nodes with light ratios. Under heavy cumulative ratios the interval has no evidence here."],
)
