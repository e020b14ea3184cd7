"""C-TMLE's covariate searches are accurate, agree with R ctmle, gain on TMLE, and adjust when they must."""

from dataclasses import dataclass

from cleverly import TMLE
from cleverly import evidence as ev
from registry.confounded import logistic
from registry.instruments import continuous, fit_selector, make_settings

NO_INSTRUMENT, INSTRUMENT = [logistic.name], [continuous.name]
CONSTANT_OUTCOME = {"laws": INSTRUMENT, "at": {"outcome": "constant"}, "replications": 1000}

UNDERCOVERAGE = ev.Reporting(
    "The search drops most of the mechanism, and the plug-in curve then leaves out the variance of the outcome "
    "regression. That is why the interval is withheld.",
    {"coverage": 0.85, "se_ratio": 0.72},
)
RESIDUAL_BIAS = ev.Reporting(
    "At this size the greedy search now and then stops before the confounder, or takes the instrument too.",
    {"bias": 0.4},
    cells="*outcome=constant / ate / CTMLE / with the search",
)
NO_RESTART = ev.Reporting(
    "Each listed candidate fluctuates the initial fit once. From a constant, that fits the outcome worse with "
    "the confounder than without, so the empty set is chosen. The other searches fluctuate again.",
    {"bias": 8.0},
    cells="*strategy=discrete / ate / CTMLE / with the search",
)
NO_RESTART_GAIN = ev.Reporting(NO_RESTART.reason, {"rmse_ratio": 1.1}, cells="*strategy=discrete*")


@dataclass(frozen=True, kw_only=True)
class BeatsTheEmptyPath(ev.Claim):
    """On the same samples, the search has at most half the root mean squared error of selecting nothing."""

    def cells(self, source):
        yield ev.Cell([source, source.at(search=False)], [ev.Clause(ev.measures.rmse_ratio, high=0.5)])


def fit_ctmle(data, rng, law, strategy="greedy", outcome="right", search=True):
    """GLMs in sample. "ordered" has the logistic preorder, and "discrete" compares the nested sets of the
    covariates in their given order. Coverage and SE ratios are those of the plug-in diagnostic.
    """
    names = list(law.roles()["covariates"])
    nested = {"candidates": [names[:k] for k in range(len(names) + 1)]} if strategy == "discrete" else {}
    return fit_selector(data, rng, law, outcome, search, strategy=strategy, **nested)


def fit_tmle(data, law):
    """The same regressions, with every covariate in the mechanism."""
    return {"ate": ev.Estimate(TMLE(**make_settings(law, "right")).fit(data, **law.roles())["ate"].estimate)}


comparator_options = {"kind": "different estimator", "interval": "none"}
study = ev.Study(
    laws=[logistic, continuous],
    subject=ev.Method(fit_ctmle, name="CTMLE", interval="plugin"),
    comparators=[
        ev.RFunction(
            "ctmle_selectors.R",
            "forward",
            name="R ctmleDiscrete",
            packages={"ctmle": "0.1.2"},
            settings={"strategy": "greedy", "outcome": "right"},
            laws=NO_INSTRUMENT,
            replications=100,
            about="It has one clever covariate and its own folds. Outside `greedy` it keeps the given order.",
            **comparator_options,
        ),
        ev.Method(fit_tmle, name="TMLE", laws=INSTRUMENT, **comparator_options),
    ],
    n=1000,
    grid={"strategy": ["greedy", "ordered", "discrete"]},
    seed=71,
    claims=[
        ev.Accuracy(laws=NO_INSTRUMENT, estimands=["ate"], comparators=False, replications=1200),
        ev.Agreement(laws=NO_INSTRUMENT, estimands=["ate"], replications=100),
        ev.Accuracy(laws=INSTRUMENT, comparators=False, replications=1500, reporting=UNDERCOVERAGE),
        ev.Agreement(laws=INSTRUMENT, rmse_ratio=0.9, replications=1500),
        ev.Necessity("the search", {"search": False}, **CONSTANT_OUTCOME, reporting=[RESIDUAL_BIAS, NO_RESTART]),
        BeatsTheEmptyPath(**CONSTANT_OUTCOME, reporting=NO_RESTART_GAIN),
    ],
    limits=[
        "Two or three covariates, two arms, the ATE and GLMs in sample.",
        "No interval is claimed. The plug-in diagnostic is measured to show what it is worth.",
    ],
)
