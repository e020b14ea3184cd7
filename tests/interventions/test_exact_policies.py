"""On the exact distribution of a discrete law, each policy recovers the truth and the efficient influence curve."""

import numpy as np
import pytest
from scipy.special import expit, softmax

from cleverly import LTMLE, MSM, SDR, TMLE, DynamicRegimen, Repeated
from cleverly import evidence as ev
from cleverly.interventions import (
    JointPolicy,
    ModifiedPolicy,
    Piece,
    Piecewise,
    Randomizer,
    RiskRatioTilt,
    Scale,
    Shift,
    Stochastic,
    Support,
    each_node,
)
from cleverly.learners import CellMeans, Constant

pytestmark = pytest.mark.filterwarnings("error", "ignore::cleverly.SparseInfluenceWarning")
RATIO_METHODS = ["levels", "classifier", "density"]
RANDOMIZER = Randomizer(["move", "stay"], [0.3, 0.7])


def compute_level_probabilities(tilt):
    return list(softmax([0 * tilt, 0.3 + tilt, 0.1 - 0.7 * tilt], axis=0))


def make_known_policy(**arguments):
    return ModifiedPolicy("custom", **arguments, policy_kind="known")


def increment(a):
    return np.minimum(a + 1, 2)


def mix_levels(a, assigned, probability):
    return [probability * (assigned == level) + (1 - probability) * (a == level) for level in range(3)]


def apply_at_both_nodes(step):
    return {"A1": lambda A1: step(A1), "A2": lambda A2: step(A2)}


def assert_matches_law(result, law, names, check_curves=True):
    for estimate, name in zip(result.values(), names, strict=False):
        assert estimate.estimate == pytest.approx(law.truth(name).value, abs=1e-10)
        if check_curves:
            expected = law.efficient_curve(name) * result.units.weights
            np.testing.assert_allclose(estimate.influence_curve, expected, rtol=0, atol=1e-10)


def make_estimator(
    estimator_class, regimens, ratio_method, outcome_model=CellMeans, treatment_model=CellMeans, **settings
):
    learners = {"outcome_learner": outcome_model(), "pseudo_learner": outcome_model()}
    learners |= {"treatment_learner": treatment_model(), "censoring_learner": treatment_model()}
    ratio = "density" if ratio_method == "density" else "classifier"
    return estimator_class(regimens, **learners, **{"n_folds": 1, "g_bounds": 1e-9, "ratio": ratio} | settings)


# Each plan is stated twice: for the estimator, and for the law.
PLANS = {
    "natural": (Shift(0), {}),
    "cap": (Shift(1, cap=2), apply_at_both_nodes(increment)),
    "floor": (Shift(-1, floor=0), apply_at_both_nodes(lambda a: np.maximum(a - 1, 0))),
    "scale": (Scale(2, cap=2), apply_at_both_nodes(lambda a: 2 * (a > 0))),
    "cap of the history": (
        Shift(1, each_node(lambda h, t: 1 + h["W" if t == 1 else "L2"]), policy_kind="known"),
        {"A1": lambda A1, W: A1 + (A1 <= W), "A2": lambda A2, L2: A2 + (A2 <= L2)},
    ),
    "piecewise": (
        Piecewise([(0, 1, Shift(2)), (2, 3, Scale(0.5))]),
        apply_at_both_nodes(lambda a: np.where(a == 0, 2, 1)),
    ),
    "pieces": (
        make_known_policy(pieces=[Piece(1, 3, lambda a, h: 3 - a, lambda a, h: 3 - a)]),
        apply_at_both_nodes(lambda a: (3 - a) % 3),
    ),
    "randomized": (
        make_known_policy(
            pieces={"move": [Piece(0, 2, lambda a, h: a + 1, lambda a, h: a - 1)], "stay": []},
            randomizer=RANDOMIZER,
        ),
        {
            "A1": ev.Categorical(lambda A1: mix_levels(A1, increment(A1), 0.3)),
            "A2": ev.Categorical(lambda A2: mix_levels(A2, increment(A2), 0.3)),
        },
    ),
    "cap of the assigned treatment": (
        (Shift(1, cap=2), Shift(1, lambda h: h["A1"], policy_kind="known")),
        {"A1": lambda A1: increment(A1), "A2": lambda A2, A1: A2 + (A2 < A1)},
    ),
}
NODES = {
    "W": ev.Bernoulli(0.45),
    "A1": ev.Categorical(lambda W: compute_level_probabilities(0.8 * W - 0.3)),
    "C1": ev.Bernoulli(lambda W, A1: expit(2 - 0.4 * A1 + 0.3 * W)),
    "Y1": ev.Bernoulli(lambda W, A1: expit(0.5 * A1 - W - 1), when="C1"),
}


def make_law(targets, survival=False):
    is_at_risk = (lambda C1, Y1: (C1 == 1) & (Y1 == 0)) if survival else "C1"
    return ev.Law(
        **NODES,
        L2=ev.Bernoulli(lambda W, A1: expit(0.7 * A1 - 0.5 * W - 0.4), when=is_at_risk),
        A2=ev.Categorical(lambda A1, L2: compute_level_probabilities(0.6 * L2 - 0.4 * A1), when=is_at_risk),
        Y2=ev.Bernoulli(
            lambda W, A1, L2, A2: expit(0.4 * A2**2 - 0.5 * A1 + L2 * (1 - A2) + 0.3 * W - 0.4),
            when=is_at_risk,
            otherwise=(lambda Y1: Y1) if survival else np.nan,
        ),
        targets=targets,
    )


ROLES = {"treatment": ["A1", "A2"], "baseline": "W", "time_varying": [[], "L2"], "censoring": ["C1", None]}
ROLES |= {"weights": "weight"}
LAW = make_law({name: ev.mean("Y2", C1=1, **plan) for name, (_, plan) in PLANS.items()})
REGIMENS = {name: plan for name, (plan, _) in PLANS.items()}


@pytest.mark.parametrize("ratio_method", RATIO_METHODS)
@pytest.mark.parametrize("estimator_class", [LTMLE, SDR])
@pytest.mark.parametrize("misspecified", [{}, {"outcome_model": Constant}, {"treatment_model": Constant}], ids=str)
def test_scalar_policies_recover_truth(estimator_class, ratio_method, misspecified):
    estimator = make_estimator(estimator_class, REGIMENS, ratio_method, **misspecified)
    result = estimator.fit(LAW.exact_data(), outcome="Y2", **ROLES, continuous_treatment=ratio_method != "levels")
    assert_matches_law(result, LAW, PLANS, check_curves=not misspecified)


@pytest.mark.parametrize("ratio_method", RATIO_METHODS)
@pytest.mark.parametrize("estimator_class", [LTMLE, SDR])
@pytest.mark.parametrize("misspecified", [{}, {"outcome_model": Constant}], ids=str)
def test_msm_over_policies_recovers_projection(estimator_class, ratio_method, misspecified):
    """Three terms for eight cells, so the coefficients are those of a projection."""
    steps = {"floor": -1, "natural": 0, "randomized": 0.3, "cap": 1}
    cells = [(name, level) for name in steps for level in (0, 1)]
    terms = {"one": 1, "step": [steps[name] for name, _ in cells], "W": [level for _, level in cells]}
    targets = ev.projection(
        [ev.mean("Y2", C1=1, **PLANS[name][1]).given(W=level) for name, level in cells],
        terms,
        "logit",
        [ev.share(W=level) for _, level in cells],
    )
    law = make_law(targets)
    model = MSM(lambda name, _, covariates: [1, steps[name], covariates["W"]], terms, link="logit", design_kind="known")
    estimator = make_estimator(
        estimator_class, {name: REGIMENS[name] for name in steps}, ratio_method, **misspecified, msm=model
    )
    result = estimator.fit(law.exact_data(), outcome="Y2", **ROLES, continuous_treatment=ratio_method != "levels")
    assert len(result) == len(terms)
    assert_matches_law(result, law, terms, check_curves=not misspecified)


@pytest.mark.parametrize("ratio_method", RATIO_METHODS)
def test_estimate_is_biased_when_both_nuisance_models_are_misspecified(ratio_method):
    estimator = make_estimator(LTMLE, {"cap": Shift(1, cap=2)}, ratio_method, Constant, Constant)
    result = estimator.fit(LAW.exact_data(), outcome="Y2", **ROLES, continuous_treatment=ratio_method != "levels")
    assert abs(result.estimates[0] - LAW.truth("cap").value) > 1e-3


@pytest.mark.parametrize("ratio_method", RATIO_METHODS)
@pytest.mark.parametrize("estimator_class", [LTMLE, SDR])
def test_cross_fitting_on_copies_of_the_law_recovers_truth(estimator_class, ratio_method):
    table = LAW.exact_data()
    copies = table.iloc[np.tile(np.arange(len(table)), 2)]
    result = make_estimator(estimator_class, REGIMENS, ratio_method, Constant).fit(
        copies,
        outcome="Y2",
        **ROLES,
        continuous_treatment=ratio_method != "levels",
        folds=np.arange(len(copies)) // len(table),
    )
    assert_matches_law(result, LAW, PLANS, check_curves=False)


@pytest.mark.parametrize("ratio_method", RATIO_METHODS)
@pytest.mark.parametrize("estimator_class", [LTMLE, SDR])
@pytest.mark.parametrize("survival", [True, False], ids=["survival", "repeated"])
def test_time_indexed_outcomes_recover_truth(estimator_class, ratio_method, survival):
    law = make_law(
        {
            "1": ev.mean("Y1", C1=1, A1=lambda A1: increment(A1)),
            "2": ev.mean("Y2", C1=1, **apply_at_both_nodes(increment)),
        },
        survival,
    )
    outcome = ["Y1", "Y2"] if survival else Repeated(["Y1", "Y2"])
    result = make_estimator(estimator_class, {"up": Shift(1, cap=2)}, ratio_method).fit(
        law.exact_data(), outcome=outcome, **ROLES, continuous_treatment=ratio_method != "levels"
    )
    assert_matches_law(result, law, ["1", "2"])


@pytest.mark.parametrize("estimator_class", [LTMLE, SDR])
def test_noninvertible_map_combines_with_other_interventions(estimator_class):
    stochastic = Stochastic(lambda h: np.tile([0.2, 0.5, 0.3], (len(h), 1)), density_kind="known")
    policy = make_known_policy(
        apply=lambda a, h, draw: np.where(h["W"] == (draw == "move"), 1, a), randomizer=RANDOMIZER
    )
    assigned = ev.Categorical(lambda A2, W: mix_levels(A2, 1 + 0 * A2, np.where(W, 0.3, 0.7)))
    law = make_law(
        {
            "label": ev.mean("Y2", A1=2, C1=1, A2=assigned),
            "density": ev.mean("Y2", A1=ev.Categorical([0.2, 0.5, 0.3]), C1=1, A2=assigned),
        }
    )
    for doses in ((), "A2"):
        estimator = make_estimator(
            estimator_class, {"label": (2, policy), "density": (stochastic, policy)}, "classifier"
        )
        assert_matches_law(
            estimator.fit(law.exact_data(), outcome="Y2", **ROLES, continuous_treatment=doses),
            law,
            ["label", "density"],
        )


@pytest.mark.parametrize("ratio_method", RATIO_METHODS)
def test_held_dose_is_shifted_once(ratio_method):
    second_outcome = ev.Bernoulli(
        lambda W, A1: expit(A1 - W), when=lambda C1, Y1: (C1 == 1) & (Y1 == 0), otherwise=lambda Y1: Y1
    )
    law = ev.Law(**NODES, Y2=second_outcome, targets={"up": ev.mean("Y2", C1=1, A1=lambda A1: increment(A1))})
    roles = {"outcome": ["Y1", "Y2"], "treatment": "A1", "baseline": "W", "censoring": ["C1", None]}
    estimator = make_estimator(LTMLE, {"up": Shift(1, cap=2)}, ratio_method, horizons=[2])
    assert_matches_law(
        estimator.fit(law.exact_data(), **roles, weights="weight", continuous_treatment=ratio_method != "levels"),
        law,
        ["up"],
    )


def make_joint_policy(t, flag, dose, **options):
    return JointPolicy("joint", {f"F{t}": flag, f"D{t}": dose}, policy_kind="known", **options)


def make_gated_shift(t):
    return Shift(1, lambda h: 2 * h[f"F{t}"], policy_kind="known")


def make_first_node_plan(plan):
    return {"F1": plan, "D1": lambda D1: increment(D1)}


VECTORS = {
    "the dose reads the natural flag": (
        [make_joint_policy(t, 1, make_gated_shift(t)) for t in (1, 2)],
        [
            {"F1": 1, "D1": lambda D1, F1: np.where(F1, increment(D1), D1)},
            {"F2": 1, "D2": lambda D2, F2: np.where(F2, increment(D2), D2)},
        ],
    ),
    "tilt down": (
        [make_joint_policy(1, RiskRatioTilt(0.6), Shift(1, cap=2)), make_joint_policy(2, None, None)],
        [make_first_node_plan(ev.Bernoulli(lambda F1: 0.6 * F1))],
    ),
    "tilt up": (
        [make_joint_policy(1, RiskRatioTilt(4), Shift(1, cap=2)), make_joint_policy(2, lambda f, h: 1 - f, None)],
        [
            make_first_node_plan(ev.Bernoulli(lambda F1: 0.75 + 0.25 * F1)),
            {"F2": lambda F2: 1 - F2, "D2": lambda D2: D2},
        ],
    ),
    "all moved": (
        [make_joint_policy(1, 1, Shift(1, cap=2)), make_joint_policy(2, None, None)],
        [make_first_node_plan(1)],
    ),
    "none moved": ([make_joint_policy(t, None, None) for t in (1, 2)], []),
}
VECTOR_NODES = {
    "W": ev.Bernoulli(0.45),
    "F1": ev.Bernoulli(lambda W: expit(W - 0.3)),
    "D1": ev.Categorical(lambda W, F1: compute_level_probabilities(0.5 * W - 0.8 * F1)),
    "C1": ev.Bernoulli(lambda F1, D1: expit(2 - 0.4 * D1 + 0.5 * F1)),
    "F2": ev.Bernoulli(lambda F1, D1: expit(F1 - 0.5 * D1), when="C1"),
    "D2": ev.Categorical(lambda D1, F2: compute_level_probabilities(0.4 * D1 - 0.7 * F2), when="C1"),
    "Y": ev.Bernoulli(lambda W, F1, D1, F2, D2: expit(0.5 * D2 * F2 + 0.4 * D1 - F1 + 0.3 * W - 0.2 * D2), when="C1"),
}
VECTOR_LAW = ev.Law(**VECTOR_NODES, targets={name: ev.mean("Y", *plan, C1=1) for name, (_, plan) in VECTORS.items()})
VECTOR_ROLES = {"outcome": "Y", "treatment": [["F1", "D1"], ["F2", "D2"]], "baseline": "W"}
VECTOR_ROLES |= {"censoring": ["C1", None], "weights": "weight"}


def get_dose_declaration(ratio_method):
    return () if ratio_method == "levels" else {"D1": Support(0, 2), "D2": None}


@pytest.mark.parametrize("ratio_method", RATIO_METHODS)
@pytest.mark.parametrize("estimator_class", [LTMLE, SDR])
@pytest.mark.parametrize("outcome_model", [CellMeans, Constant])
def test_vector_policies_recover_truth(estimator_class, ratio_method, outcome_model):
    estimator = make_estimator(
        estimator_class, {name: plan for name, (plan, _) in VECTORS.items()}, ratio_method, outcome_model
    )
    result = estimator.fit(
        VECTOR_LAW.exact_data(), **VECTOR_ROLES, continuous_treatment=get_dose_declaration(ratio_method)
    )
    assert_matches_law(result, VECTOR_LAW, VECTORS, check_curves=outcome_model is CellMeans)


@pytest.mark.parametrize("ratio_method", RATIO_METHODS)
def test_shared_randomizer_modifies_components_jointly(ratio_method):
    first_policy = make_joint_policy(
        1,
        lambda f, h, draw: np.where(draw == "move", 1, f),
        {"move": Shift(1, cap=2), "stay": None},
        randomizer=RANDOMIZER,
    )
    mixture = 0.3 * ev.mean("Y", make_first_node_plan(1), C1=1) + 0.7 * ev.mean("Y", C1=1)
    law = ev.Law(**VECTOR_NODES, targets={"mixture": mixture})
    estimator = make_estimator(SDR, {"mixture": [first_policy, make_joint_policy(2, None, None)]}, ratio_method)
    assert_matches_law(
        estimator.fit(law.exact_data(), **VECTOR_ROLES, continuous_treatment=get_dose_declaration(ratio_method)),
        law,
        ["mixture"],
    )


@pytest.mark.parametrize("ratio_method", ["classifier", "density"])
def test_dose_maps_follow_declared_order(ratio_method):
    components = {"D1": Shift(1, cap=2), "F1": Shift(1, lambda h: 1 * (h["D1"] == 0), policy_kind="known")}
    plan = {"F1": lambda F1, D1: np.where(D1 == 0, 1, F1), "D1": lambda D1: increment(D1)}
    law = ev.Law(**VECTOR_NODES, targets={"ordered": ev.mean("Y", plan, C1=1)})
    estimator = make_estimator(
        LTMLE,
        {"ordered": [JointPolicy("ordered", components, order=["D1", "F1"]), make_joint_policy(2, None, None)]},
        ratio_method,
    )
    assert_matches_law(estimator.fit(law.exact_data(), **VECTOR_ROLES, continuous_treatment=True), law, ["ordered"])


def test_deterministic_regimen_on_categorical_vector_recovers_truth():
    rule = DynamicRegimen("rule", [(1, 2), lambda h: np.column_stack([h["W"], 2 * h["W"]])], "known")
    law = ev.Law(**VECTOR_NODES, targets={"rule": ev.mean("Y", F1=1, D1=2, C1=1, F2=lambda W: W, D2=lambda W: 2 * W)})
    assert_matches_law(make_estimator(LTMLE, [rule], "levels").fit(law.exact_data(), **VECTOR_ROLES), law, ["rule"])


def make_point_estimator(policies, ratio_method, outcome=CellMeans, **settings):
    learners = {
        "outcome_learner": outcome(),
        "treatment_learner": CellMeans(),
        "missingness_learner": CellMeans(),
    }
    ratio = "density" if ratio_method == "density" else "classifier"
    return TMLE(policies=policies, ratio=ratio, n_folds=1, g_bounds=1e-9, **learners, **settings)


@pytest.mark.parametrize("ratio_method", RATIO_METHODS)
@pytest.mark.parametrize("outcome", [CellMeans, Constant])
@pytest.mark.parametrize("fluctuation", ["logistic", "linear"])
def test_point_policies_recover_truth(ratio_method, outcome, fluctuation):
    plans = {name: pair for name, pair in PLANS.items() if not isinstance(pair[0], tuple)}
    means = {name: ev.mean("Y1", C1=1, **{"A1": plan["A1"]} if plan else {}) for name, (_, plan) in plans.items()}
    law = ev.Law(**NODES, targets=means | {"ate": means["cap"] - means["natural"]})
    result = make_point_estimator(
        {name: pair[0] for name, pair in plans.items()}, ratio_method, outcome, fluctuation=fluctuation
    ).fit(
        law.exact_data(),
        outcome="Y1",
        treatment="A1",
        covariates="W",
        delta="C1",
        weights="weight",
        continuous_treatment=ratio_method != "levels",
    )
    assert result.names[len(plans)] == "ate_policy[cap vs natural]"
    assert_matches_law(result, law, [*plans, "ate"], check_curves=outcome is CellMeans)


@pytest.mark.parametrize("ratio_method", RATIO_METHODS)
def test_point_vector_policies_recover_truth(ratio_method):
    nodes = {name: VECTOR_NODES[name] for name in ("W", "F1", "D1", "C1")}
    law = ev.Law(**nodes, targets={name: ev.mean("C1", *plan[:1]) for name, (_, plan) in VECTORS.items()})
    result = make_point_estimator({name: plan[0] for name, (plan, _) in VECTORS.items()}, ratio_method).fit(
        law.exact_data(),
        outcome="C1",
        treatment=["F1", "D1"],
        covariates="W",
        weights="weight",
        continuous_treatment=() if ratio_method == "levels" else "D1",
    )
    assert_matches_law(result, law, VECTORS)


def test_point_categorical_interventions_recover_truth():
    policies = {
        "label": 2,
        "rule": DynamicRegimen("rule", lambda h: h["W"], "known"),
        "draw": Stochastic(lambda h: np.tile([0.2, 0.5, 0.3], (len(h), 1)), density_kind="known"),
    }
    plans = {"label": 2, "rule": lambda W: W, "draw": ev.Categorical([0.2, 0.5, 0.3])}
    law = ev.Law(**NODES, targets={name: ev.mean("Y1", A1=plan, C1=1) for name, plan in plans.items()})
    table = law.exact_data()
    for known_probabilities in (None, law.oracle("A1").predict_proba(table)):
        roles = {"outcome": "Y1", "treatment": "A1", "covariates": "W", "delta": "C1", "weights": "weight"}
        assert_matches_law(
            make_point_estimator(policies, "levels").fit(table, **roles, treatment_probabilities=known_probabilities),
            law,
            plans,
        )
