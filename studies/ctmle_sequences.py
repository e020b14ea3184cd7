"""C-TMLE over a sequence of mechanisms is accurate, adjusts when it must, and builds what R ctmle builds."""

from cleverly import evidence as ev
from cleverly.learners import GLM, Constant
from registry.confounded import logistic
from registry.instruments import binary, fit_selector

NO_INSTRUMENT, INSTRUMENT = [logistic.name], [binary.name]
LAMBDAS = [0.1, 0.05, 0.02, 0.01, 0.001]


def fit_ctmle(data, rng, law, strategy="lasso", outcome="right", search=True):
    """GLMs in sample. "lasso" has five penalties, and "learners" has the intercept, the first covariate and all
    of them. Coverage and SE ratios are those of the plug-in diagnostic.
    """
    candidates = [Constant(), GLM(formula=law.roles()["covariates"][0])]
    strategy_settings = {"lambdas": LAMBDAS} if strategy == "lasso" else {"treatment_candidates": candidates}
    return fit_selector(data, rng, law, outcome, search, strategy=strategy, **strategy_settings)


def with_selection(data, result):
    return {"data": data, "selected": result.selection.selected + 1}


def make_ctmle_comparator(**options):
    arguments = {"strategy": "lasso", "outcome": "right", "lambdas": LAMBDAS}
    return ev.RFunction(
        "ctmle_selectors.R",
        "sequence",
        packages={"ctmle": "0.1.2"},
        settings=arguments,
        replications=100,
        **options,
    )


study = ev.Study(
    laws=[logistic, binary],
    subject=ev.Method(fit_ctmle, name="CTMLE", interval="plugin"),
    comparators=[
        make_ctmle_comparator(
            name="R ctmle at our selection",
            send=with_selection,
            same_targeting=True,
            about="R fits its own arrays, builds its own path and takes the final step. It is told the position.",
        ),
        make_ctmle_comparator(
            name="R ctmle",
            laws=NO_INSTRUMENT,
            kind="different estimator",
            descriptive=True,
            interval="none",
            about="R also selects. Its cross-validation fluctuates on the validation rows too.",
        ),
    ],
    n=1000,
    grid={"strategy": ["lasso", "learners"]},
    seed=72,
    claims=[
        ev.Accuracy(laws=NO_INSTRUMENT, estimands=["ate"], comparators=False, replications=1200),
        ev.Agreement(laws=NO_INSTRUMENT, estimands=["ate"], replications=100),
        ev.Agreement(laws=INSTRUMENT, at={"outcome": "constant"}, replications=100),
        ev.Necessity("the search", {"search": False}, laws=INSTRUMENT, at={"outcome": "constant"}, replications=600),
    ],
    limits=[
        "Two or three covariates, two arms, a binary outcome, the ATE and GLMs in sample.",
        "No interval is claimed. The plug-in diagnostic is measured to show what it is worth.",
        "R's glmnet is made to solve each penalty exactly, where ctmleGlmnet would interpolate.",
    ],
)
