"""Stacked CV-TMLE gives valid intervals and bands for arm means and contrasts, with outcomes missing at random.

The tables of the laws are in `registry/missing_outcomes.py`. Arm contrasts are against arm 0, or against
`high`. The `oracle` setting of a nuisance is its true table. The `wrong` one is a fixed other table, and for
the outcome one minus the true mean. A `grown` tree has no limit on its depth or its leaves.
"""

from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from cleverly import TMLE, Predictions
from cleverly import evidence as ev
from registry.missing_outcomes import DESIGNS, SUPPORT, make_law

G_BOUNDS = (0.01, 0.99)
MISSPECIFIED_LAWS = {design: make_law(design, wrong=True) for design in DESIGNS}


def make_tree(kind, binary=True):
    model = DecisionTreeClassifier if binary else DecisionTreeRegressor
    return model() if kind == "grown" else model(max_depth=5, min_samples_leaf=25)


def get_oracle_predictions(kind, node, law, data):
    if kind not in ("oracle", "wrong"):
        return None
    oracle = (law if kind == "oracle" else MISSPECIFIED_LAWS[law.name]).oracle(node)
    if node == "A":
        return dict(zip(oracle.classes_.tolist(), oracle.predict_proba(data).T, strict=True))
    return {arm: oracle.predict(data[["W"]].assign(A=arm)) for arm in law.nodes["A"].levels.tolist()}


def fit_stacked(data, rng, law, outcome="tree", treatment="tree", response="tree", n_folds=10):
    """Each nuisance is predicted out of fold over one unstratified split, by its own scikit-learn tree of limited
    depth. One logistic fluctuation with a column for each arm then pools all rows. Intervals are Wald, and the band
    is a Rademacher multiplier band over all of a law's estimands.
    """
    binary = law.nodes["Y"].finite
    kinds = {"Y": outcome, "A": treatment, "Delta": response}
    supplied = [get_oracle_predictions(kind, node, law, data) for node, kind in kinds.items()]
    return TMLE(
        outcome_learner=make_tree(outcome, binary),
        treatment_learner=make_tree(treatment),
        missingness_learner=make_tree(response),
        estimands=tuple(law.targets),
        reference=0 if "ate" in law.targets else "high",
        n_folds=n_folds,
        g_bounds=G_BOUNDS,
        q_bounds=None if binary else SUPPORT,
        random_state=int(rng.integers(2**31)),
    ).fit(data, **law.roles(), predictions=Predictions(*supplied))


def get_stitched_predictions(data, result):
    predictions = result.predictions
    return {
        "y": data["Y"],
        "arm": 1 + data["A"].astype("category").cat.codes,
        **{name: getattr(predictions, name) for name in ("outcome", "treatment", "response")},
        "bounds": result.q_bounds,
        "gbound": G_BOUNDS[0],
        "labels": [str(arm) for arm in result.arms],
    }


r_options = {"packages": {"tmle": "2.1.1"}, "send": get_stitched_predictions}
comparator = ev.RFunction(
    "tmle_stitched.R",
    name="R tmle",
    about="""It targets the subject's stitched out-of-fold predictions. Two arms take its own two-arm path. Three
    arms take its population-mean path once for each arm, and the adapter forms contrasts from the curves. R scales
    a continuous outcome by its range, so the adapter plants the ends of the support in two rows with no response.""",
    kind={"*vs high]": "related target"},
    same_targeting=True,
    **r_options,
)
probe = ev.RFunction(
    "tmle_stitched.R",
    "probe",
    name="R scale probe",
    about="""It checks the planted rows. With them R's scale is the support, and without them it is not. Moving them
    changes no estimate or curve, and a fluctuation written out with no planted row gives the same values.""",
    interval="none",
    **r_options,
)
PROBE_BOUNDS = {
    "planted_scale_error": 0,
    "scale_right_unplanted": 0,
    "change_when_rows_move": 0,
    "gap_to_rebuild": 1e-12,
}
ORACLES = {"outcome": "oracle", "treatment": "oracle", "response": "oracle"}

study = ev.Study(
    laws=[make_law(design) for design in DESIGNS],
    subject=ev.Method(fit_stacked, name="stacked CV-TMLE"),
    comparators=[comparator],
    n=2000,
    seed=1,
    claims=[
        ev.Accuracy(replications=1600),
        ev.Agreement(replications=1600),
        ev.Probe(probe, PROBE_BOUNDS, laws=["L2", "L4"], estimands=["ey1", "ey[high]"]),
        ev.Calibration(replications=6000),
        ev.SimultaneousCoverage(replications=6000),
        ev.Robustness(
            dict.fromkeys(ORACLES, "wrong"),
            breaks=[["outcome", "response"]],
            at=ORACLES,
            estimands=["ate", "ate[low vs high]", "ate[mid vs high]"],
            replications=1200,
        ),
        ev.Overfitting(
            in_sample={"n_folds": 1},
            laws=[make_law(design, noise=8) for design in DESIGNS],
            at={**ORACLES, "outcome": "grown", "n": 500},
            estimands=["ate", "ate[low vs high]"],
            replications=1600,
        ),
    ],
    limits=[
        "The laws are finite, with one covariate of three levels and good overlap. No claim is made near a bound.",
        "A limited tree can fit every cell of these laws, so only the overfitting cells use a misspecified learner, "
        "and they use the true mechanisms.",
        "R is given our predictions. It checks targeting, curves and covariance, and not the training of learners.",
        "The efficient standard errors describe the laws. No cell here claims that they are attained.",
        "No weights, clusters, supplied folds or ratios of continuous outcomes.",
    ],
)
